//! Programs: source code, and what has been built from it for each device.
//!
//! Level Zero has no objects between source and module. Compiling therefore only records the options, and the work is
//! done when the program is built or linked.

mod build;
mod linked;
mod symbols;

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::Arc;

use process_sync::{Mutex, MutexGuard, ranks};
use ur_context::{Module, Ownership};
use ur_sys::*;

pub(crate) use self::build::{build, build_for, compile, compile_for, link, link_dynamically, link_for};
pub(crate) use self::build::{build_without_flags, compile_without_flags, link_without_flags};
use self::linked::Linked;
pub(crate) use self::symbols::{get_function_pointer, get_global_variable_pointer, read_global, write_global};
use crate::abi::{Array, Failure, Info, Memory, Object, Out, Owned, Result, ensure, handled};
use crate::context::{Context, ownership};
use crate::device::{self, Device};

pub(crate) struct Program {
    state: Mutex<State>,
    /// The SPIR-V that the program was created from.
    spirv: Option<Arc<[u8]>>,
    pub(crate) context: Owned<Context>,
}

handled!(Program, ur_program_handle_t_);

#[derive(Default)]
struct State {
    targets: Vec<Target>,
    constants: Vec<(u32, u64)>,
    /// The addresses of the global variables that have been written to.
    written: BTreeSet<usize>,
}

/// The program on one device.
#[derive(Clone)]
struct Target {
    device: Owned<Device>,
    /// The native binary that the program was created from.
    binary: Option<Arc<[u8]>>,
    status: ur_program_build_status_t,
    kind: ur_program_binary_type_t,
    options: String,
    log: String,
    linked: Option<Linked>,
}

impl Target {
    fn new(device: &Object<Device>) -> Self {
        Self {
            device: device.hold(),
            binary: None,
            status: UR_PROGRAM_BUILD_STATUS_NONE,
            kind: UR_PROGRAM_BINARY_TYPE_NONE,
            options: String::new(),
            log: String::new(),
            linked: None,
        }
    }

    fn built(self, linked: Linked) -> Self {
        let (status, kind) = (UR_PROGRAM_BUILD_STATUS_SUCCESS, UR_PROGRAM_BINARY_TYPE_EXECUTABLE);
        Self { status, kind, log: linked.build_log(), linked: Some(linked), ..self }
    }

    /// What could be loaded again: the module's native binary, or else what the program was given.
    fn binary(&self) -> Result<Vec<u8>> {
        match &self.linked {
            Some(linked) => linked.binary(),
            None => Ok(self.binary.as_deref().unwrap_or_default().to_vec()),
        }
    }
}

impl Program {
    fn new(context: &Object<Context>, spirv: Option<Arc<[u8]>>, targets: Vec<Target>) -> Self {
        let state = Mutex::new(ranks::PROGRAM, State { targets, ..State::default() });
        Self { state, spirv, context: context.hold() }
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        self.context.check_process()?;
        Ok(self.state.lock())
    }

    /// What it has become on each device that it has been built for. There is at least one.
    pub(crate) fn builds(&self) -> Result<Vec<Linked>> {
        let builds: Vec<_> = self.state()?.targets.iter().filter_map(|target| target.linked.clone()).collect();
        ensure(!builds.is_empty(), UR_RESULT_ERROR_INVALID_PROGRAM_EXECUTABLE, "the program has not been built")?;
        Ok(builds)
    }

    fn build_for(&self, device: &Device) -> Result<Linked> {
        device.choose(&self.builds()?, Linked::device).cloned()
    }
}

fn check_properties(properties: Option<&ur_program_properties_t>) -> Result {
    let (count, listed) = properties.map_or((0, false), |given| (given.count, !given.pMetadatas.is_null()));
    ensure(listed || count == 0, UR_RESULT_ERROR_INVALID_NULL_POINTER, "the metadata is null")?;
    ensure(!listed || count > 0, UR_RESULT_ERROR_INVALID_SIZE, "the list of metadata is empty")
}

pub(crate) fn create_with_il(
    context: &Object<Context>,
    Memory(code): Memory,
    length: usize,
    properties: Option<&ur_program_properties_t>,
    mut created: Out<ur_program_handle_t>,
) -> Result {
    check_properties(properties)?;
    ensure(length > 0, UR_RESULT_ERROR_INVALID_SIZE, "the code is empty")?;
    // SAFETY: The caller's contract.
    let spirv = unsafe { std::slice::from_raw_parts(code, length) }.into();
    let targets = context.devices().into_iter().map(Target::new).collect();
    created.set(Object::create(Program::new(context, Some(spirv), targets)))
}

pub(crate) fn create_with_binary(
    context: &Object<Context>,
    count: u32,
    devices: Array<ur_device_handle_t>,
    lengths: Array<usize>,
    binaries: Array<*const u8>,
    properties: Option<&ur_program_properties_t>,
    mut created: Out<ur_program_handle_t>,
) -> Result {
    check_properties(properties)?;
    // SAFETY: The caller's contract.
    let (devices, lengths, binaries) =
        unsafe { (device::listed(count, devices)?, lengths.slice(count as usize), binaries.slice(count as usize)) };
    let mut targets = Vec::new();
    for ((device, &length), &binary) in devices.into_iter().zip(lengths).zip(binaries) {
        context.check_device(device)?;
        ensure(length > 0 && !binary.is_null(), UR_RESULT_ERROR_INVALID_NATIVE_BINARY, "a binary is empty")?;
        // SAFETY: The caller's contract.
        let binary = Some(unsafe { std::slice::from_raw_parts(binary, length) }.into());
        targets.push(Target { binary, ..Target::new(device) });
    }
    created.set(Object::create(Program::new(context, None, targets)))
}

/// Level Zero does not say which device a module is for, so the program stands for it on each of the context's.
pub(crate) fn create_with_native_handle(
    native: ur_native_handle_t,
    context: &Object<Context>,
    properties: Option<&ur_program_native_properties_t>,
    mut created: Out<ur_program_handle_t>,
) -> Result {
    let mut ownership = ownership(properties.map(|properties| properties.isNativeHandleOwned));
    let mut targets = Vec::new();
    for device in context.devices() {
        let ownership = std::mem::replace(&mut ownership, Ownership::Borrowed);
        // SAFETY: The caller's contract: the handle is a module of this context. Its wrappers end together.
        let module = unsafe { Module::adopt(&context.core, &device.core, native as _, ownership) }?;
        targets.push(Target::new(device).built(module.into()));
    }
    created.set(Object::create(Program::new(context, None, targets)))
}

pub(crate) fn get_native_handle(program: &Object<Program>, mut native: Out<ur_native_handle_t>) -> Result {
    native.set(program.builds()?[0].modules()[0].native() as usize)
}

pub(crate) fn set_specialization_constants(
    program: &Object<Program>,
    count: u32,
    constants: Array<ur_specialization_constant_info_t>,
) -> Result {
    ensure(count > 0, UR_RESULT_ERROR_INVALID_SIZE, "the list of constants is empty")?;
    let read = |constant: &ur_specialization_constant_info_t| {
        let scalar = !constant.pValue.is_null() && matches!(constant.size, 1 | 2 | 4 | 8);
        ensure(scalar, UR_RESULT_ERROR_INVALID_VALUE, "a constant needs a value of 1, 2, 4 or 8 bytes")?;
        let mut bits = [0_u8; 8];
        // SAFETY: The caller's contract, and `bits` has room.
        unsafe { constant.pValue.copy_to_nonoverlapping(bits.as_mut_ptr().cast::<c_void>(), constant.size) };
        Ok((constant.id, u64::from_le_bytes(bits)))
    };
    // SAFETY: The caller's contract.
    let values: Vec<_> = unsafe { constants.slice(count as usize) }.iter().map(read).collect::<Result<_>>()?;
    let mut state = program.state()?;
    state.constants.retain(|(id, _)| values.iter().all(|(replaced, _)| replaced != id));
    state.constants.extend(values);
    Ok(())
}

pub(crate) fn get_info(program: &Object<Program>, name: ur_program_info_t, info: Info) -> Result {
    let targets = program.state()?.targets.clone();
    let binaries = || targets.iter().map(Target::binary).collect::<Result<Vec<_>>>();
    match name {
        UR_PROGRAM_INFO_REFERENCE_COUNT => info.value(program.references()),
        UR_PROGRAM_INFO_CONTEXT => info.value(program.context.handle()),
        UR_PROGRAM_INFO_NUM_DEVICES => info.value(targets.len() as u32),
        UR_PROGRAM_INFO_DEVICES => info.array(&targets.iter().map(|target| target.device.handle()).collect::<Vec<_>>()),
        UR_PROGRAM_INFO_IL => info.array(program.spirv.as_deref().unwrap_or_default()),
        UR_PROGRAM_INFO_BINARY_SIZES => info.array(&binaries()?.iter().map(Vec::len).collect::<Vec<_>>()),
        UR_PROGRAM_INFO_BINARIES => {
            let Some(places) = info.buffer(targets.len() * size_of::<*mut u8>())? else { return Ok(()) };
            for (index, binary) in binaries()?.iter().enumerate() {
                // SAFETY: The caller's contract: the buffer holds pointers, each null or with room for its binary.
                unsafe {
                    let place = places.cast::<*mut u8>().add(index).read_unaligned();
                    if !place.is_null() {
                        place.copy_from_nonoverlapping(binary.as_ptr(), binary.len());
                    }
                }
            }
            Ok(())
        }
        UR_PROGRAM_INFO_NUM_KERNELS => info.value(program.builds()?[0].kernel_names()?.len()),
        UR_PROGRAM_INFO_KERNEL_NAMES => info.text(program.builds()?[0].kernel_names()?.join(";")),
        _ => info.unknown(name),
    }
}

pub(crate) fn get_build_info(
    program: &Object<Program>,
    device: &Object<Device>,
    name: ur_program_build_info_t,
    info: Info,
) -> Result {
    let unbuilt = Target::new(device);
    let state = program.state()?;
    let target = device.choose(&state.targets, |target| &target.device.core).unwrap_or(&unbuilt);
    match name {
        UR_PROGRAM_BUILD_INFO_STATUS => info.value(target.status),
        UR_PROGRAM_BUILD_INFO_OPTIONS => info.text(&target.options),
        UR_PROGRAM_BUILD_INFO_LOG => info.text(&target.log),
        UR_PROGRAM_BUILD_INFO_BINARY_TYPE => info.value(target.kind),
        _ => info.unknown(name),
    }
}

fn text(text: &std::ffi::CStr) -> Result<&str> {
    text.to_str().map_err(|_| Failure::new(UR_RESULT_ERROR_INVALID_VALUE, format!("{text:?} is not UTF-8")))
}
