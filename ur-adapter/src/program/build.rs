//! Building, compiling and linking. A failure stays with its device, as the status and the log.

use std::ffi::CStr;
use std::ptr;

use ur_context::{Module, ModuleSource};
use ur_sys::*;

use super::{Linked, Program, State, Target, text};
use crate::abi::{Array, Failure, Object, Out, Result, check_flags, ensure};
use crate::context::Context;
use crate::device::{self, Device};

type Devices<'a> = [&'a Object<Device>];

impl State {
    /// What is known of the program on this device, which may be a part of one that it was created for.
    fn target_for(&self, device: &Object<Device>) -> Target {
        let known = device.choose(&self.targets, |target| &target.device.core);
        known.map_or_else(|_| Target::new(device), |target| Target { device: device.hold(), ..target.clone() })
    }

    fn set(&mut self, target: Target) {
        match self.targets.iter_mut().find(|known| known.device.core == target.device.core) {
            Some(known) => *known = target,
            None => self.targets.push(target),
        }
    }

    /// Records how a build ended, and passes its failure on.
    fn record(&mut self, target: Target, outcome: Result<Linked>) -> Result {
        match outcome {
            Ok(linked) => {
                self.set(target.built(linked));
                Ok(())
            }
            Err(failure) => {
                let log = failure.message().to_owned();
                self.set(Target { status: UR_PROGRAM_BUILD_STATUS_ERROR, log, ..target });
                Err(failure)
            }
        }
    }
}

fn source<'a>(program: &'a Program, target: &'a Target, constants: &[(u32, u64)]) -> Result<ModuleSource<'a>> {
    let source = match (&program.spirv, &target.binary) {
        (Some(spirv), _) => ModuleSource::spirv(spirv),
        (None, Some(binary)) => ModuleSource::native(binary),
        (None, None) => return Err(Failure::new(UR_RESULT_ERROR_INVALID_PROGRAM, "it has no code for this device")),
    };
    Ok(constants
        .iter()
        .fold(source.with_options(&target.options), |source, &(id, bits)| source.with_constant(id, bits)))
}

/// An input of a build: a program, its target on the device, and its constants.
type Part<'a> = (&'a Program, Target, Vec<(u32, u64)>);

fn make(context: &Context, device: &Device, parts: &[Part<'_>], flags: u32) -> Result<Linked> {
    let (mut spirv, mut native) = (Vec::new(), Vec::new());
    for (program, target, constants) in parts {
        if program.spirv.is_some() { &mut spirv } else { &mut native }.push(source(program, target, constants)?);
    }
    Linked::build(context, device, &spirv, &native, flags)
}

fn own_devices(program: &Program) -> Result<Vec<&'static Object<Device>>> {
    let platform = program.context.platform;
    Ok(program.state()?.targets.iter().map(|target| platform.device(&target.device.core)).collect())
}

fn build_on(program: &Program, devices: &Devices<'_>, flags: u32, options: Option<&CStr>) -> Result {
    check_flags(flags, UR_EXP_PROGRAM_FLAGS_MASK)?;
    let (options, mut state) = (text(options.unwrap_or_default())?, program.state()?);
    for device in devices {
        let target = Target { options: options.to_owned(), ..state.target_for(device) };
        let is_adopted_or_linked = target.linked.is_some() && target.binary.is_none() && program.spirv.is_none();
        if !is_adopted_or_linked {
            let outcome = make(&program.context, device, &[(program, target.clone(), state.constants.clone())], flags);
            state.record(target, outcome)?;
        }
    }
    Ok(())
}

fn compile_on(program: &Program, devices: &Devices<'_>, flags: u32, options: Option<&CStr>) -> Result {
    check_flags(flags, UR_EXP_PROGRAM_FLAGS_MASK)?;
    let (options, mut state) = (text(options.unwrap_or_default())?, program.state()?);
    for device in devices {
        let (status, kind) = (UR_PROGRAM_BUILD_STATUS_SUCCESS, UR_PROGRAM_BINARY_TYPE_COMPILED_OBJECT);
        let target = Target { options: options.to_owned(), status, kind, ..state.target_for(device) };
        source(program, &target, &[])?;
        state.set(target);
    }
    Ok(())
}

/// Gives the caller a program even if linking fails, since that is where the log is.
fn link_on(
    context: &Object<Context>,
    devices: &Devices<'_>,
    flags: u32,
    inputs: &[&Object<Program>],
    options: Option<&CStr>,
    mut created: Out<ur_program_handle_t>,
) -> Result {
    check_flags(flags, UR_EXP_PROGRAM_FLAGS_MASK)?;
    let options = text(options.unwrap_or_default())?;
    let mut state = State::default();
    let outcome = devices.iter().try_for_each(|device| {
        let target = Target { options: options.to_owned(), ..Target::new(device) };
        state.record(target, link_for_device(context, device, flags, inputs, options))
    });
    created.set(Object::create(Program::new(context, None, state.targets)))?;
    outcome.map_err(as_link_failure)
}

fn link_for_device(
    context: &Context,
    device: &Object<Device>,
    flags: u32,
    inputs: &[&Object<Program>],
    options: &str,
) -> Result<Linked> {
    let mut parts = Vec::new();
    for input in inputs {
        let state = input.state()?;
        let mut target = state.target_for(device);
        target.options = [target.options.as_str(), options].join(" ").trim().to_owned();
        parts.push((&***input, target, state.constants.clone()));
    }
    make(context, device, &parts, flags)
}

fn as_link_failure(failure: Failure) -> Failure {
    failure.recode(UR_RESULT_ERROR_PROGRAM_BUILD_FAILURE, UR_RESULT_ERROR_PROGRAM_LINK_FAILURE)
}

/// # Safety
///
/// The caller passed `list` with the length `count`.
unsafe fn listed<'a>(count: u32, list: Array<ur_program_handle_t>) -> Result<Vec<&'a Object<Program>>> {
    ensure(count > 0, UR_RESULT_ERROR_INVALID_SIZE, "the list of programs is empty")?;
    // SAFETY: The caller's contract.
    unsafe { Object::from_handles(list.slice(count as usize)) }
        .map_err(|failure| failure.recode(UR_RESULT_ERROR_INVALID_NULL_HANDLE, UR_RESULT_ERROR_INVALID_PROGRAM))
}

pub(crate) fn build(_: &Object<Context>, program: &Object<Program>, options: Option<&CStr>) -> Result {
    build_on(program, &own_devices(program)?, 0, options)
}

pub(crate) fn build_for(
    program: &Object<Program>,
    count: u32,
    devices: Array<ur_device_handle_t>,
    flags: ur_exp_program_flags_t,
    options: Option<&CStr>,
) -> Result {
    // SAFETY: The caller's contract.
    build_on(program, &unsafe { device::listed(count, devices) }?, flags, options)
}

pub(crate) fn compile(_: &Object<Context>, program: &Object<Program>, options: Option<&CStr>) -> Result {
    compile_on(program, &own_devices(program)?, 0, options)
}

pub(crate) fn compile_for(
    program: &Object<Program>,
    count: u32,
    devices: Array<ur_device_handle_t>,
    flags: ur_exp_program_flags_t,
    options: Option<&CStr>,
) -> Result {
    // SAFETY: The caller's contract.
    compile_on(program, &unsafe { device::listed(count, devices) }?, flags, options)
}

pub(crate) fn link(
    context: &Object<Context>,
    count: u32,
    programs: Array<ur_program_handle_t>,
    options: Option<&CStr>,
    mut created: Out<ur_program_handle_t>,
) -> Result {
    created.set(ptr::null_mut())?;
    // SAFETY: The caller's contract.
    link_on(context, &context.devices(), 0, &unsafe { listed(count, programs) }?, options, created)
}

pub(crate) fn link_for(
    context: &Object<Context>,
    device_count: u32,
    devices: Array<ur_device_handle_t>,
    flags: ur_exp_program_flags_t,
    count: u32,
    programs: Array<ur_program_handle_t>,
    options: Option<&CStr>,
    mut created: Out<ur_program_handle_t>,
) -> Result {
    created.set(ptr::null_mut())?;
    // SAFETY: The caller's contract.
    let (devices, inputs) = unsafe { (device::listed(device_count, devices)?, listed(count, programs)?) };
    link_on(context, &devices, flags, &inputs, options, created)
}

pub(crate) fn build_without_flags(
    program: &Object<Program>,
    count: u32,
    devices: Array<ur_device_handle_t>,
    options: Option<&CStr>,
) -> Result {
    build_for(program, count, devices, 0, options)
}

pub(crate) fn compile_without_flags(
    program: &Object<Program>,
    count: u32,
    devices: Array<ur_device_handle_t>,
    options: Option<&CStr>,
) -> Result {
    compile_for(program, count, devices, 0, options)
}

pub(crate) fn link_without_flags(
    context: &Object<Context>,
    device_count: u32,
    devices: Array<ur_device_handle_t>,
    count: u32,
    programs: Array<ur_program_handle_t>,
    options: Option<&CStr>,
    created: Out<ur_program_handle_t>,
) -> Result {
    link_for(context, device_count, devices, 0, count, programs, options, created)
}

pub(crate) fn link_dynamically(_: &Object<Context>, count: u32, programs: Array<ur_program_handle_t>) -> Result {
    // SAFETY: The caller's contract.
    let programs = unsafe { listed(count, programs) }?;
    for first in programs[0].builds()? {
        let device = programs[0].context.platform.device(first.device());
        let builds = programs.iter().map(|program| program.build_for(device)).collect::<Result<Vec<_>>>()?;
        let modules: Vec<_> = builds.iter().flat_map(Linked::modules).cloned().collect();
        // SAFETY: A program with imports has no kernels yet, so nothing else uses its module.
        unsafe { Module::link(&modules) }.map_err(|error| as_link_failure(error.into()))?;
    }
    Ok(())
}
