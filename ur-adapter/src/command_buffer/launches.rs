//! Launches in a command buffer, and their updates.
//!
//! An update names only what changes, while the core takes a whole launch. So an updatable one keeps its arguments here.

use std::ptr;

use smallvec::SmallVec;
use ur_context::{Access, Arg, Command, MigratingBuffer, Node};
use ur_sys::*;

use super::{CommandBuffer, Placement, lock};
use crate::abi::{Argument, Array, Failure, Object, Owned, Result, ensure, handled, list_of};
use crate::device::Device;
use crate::kernel::{Arguments, Kernel, Shape, with_settings};

pub(crate) const UPDATE_CAPABILITIES: u32 = UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_KERNEL_ARGUMENTS
    | UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_LOCAL_WORK_SIZE
    | UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_GLOBAL_WORK_SIZE
    | UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_GLOBAL_WORK_OFFSET
    | UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_KERNEL_HANDLE;

/// What a command's handle points to: the position of its launch in its buffer.
pub(crate) struct Updatable(usize);

handled!(Updatable, ur_exp_command_buffer_command_handle_t_);

#[derive(Clone)]
pub(super) struct UpdatableLaunch {
    node: Node,
    kernel: Owned<Kernel>,
    /// The first kernel and its alternatives.
    allowed_kernels: Vec<Owned<Kernel>>,
    dimensions: u32,
    shape: Shape,
    arguments: KeptArguments,
}

#[derive(Clone, Default)]
struct KeptArguments {
    positional: Vec<KeptArg>,
    buffers: Vec<(MigratingBuffer, Access)>,
}

#[derive(Clone)]
enum KeptArg {
    Value(SmallVec<[u8; 16]>),
    Pointer(usize),
    Local(usize),
    Unset,
}

impl KeptArguments {
    /// A buffer is kept only while some argument is its address.
    fn of(arguments: &Arguments<'_>, device: &Device) -> Self {
        let keep = |arg: &Arg<'_>| match *arg {
            Arg::Value(bytes) => KeptArg::Value(bytes.into()),
            Arg::Pointer(address) => KeptArg::Pointer(address.expose_provenance()),
            Arg::Local(size) => KeptArg::Local(size),
            _ => KeptArg::Unset,
        };
        let is_named = |buffer: &MigratingBuffer| {
            let is_at = |address: *const u8| buffer.address_on(&device.core).is_ok_and(|own| address == own.as_ptr());
            arguments.positional.iter().any(|arg| matches!(*arg, Arg::Pointer(address) if is_at(address)))
        };
        let mut buffers: Vec<(MigratingBuffer, Access)> = Vec::new();
        for used in arguments.buffers.iter().filter(|used| is_named(used.buffer())) {
            let place = |buffer: &MigratingBuffer| (buffer.address_on(&device.core).ok(), buffer.size());
            if !buffers.iter().any(|(kept, access)| place(kept) == place(used.buffer()) && *access == used.access()) {
                buffers.push((used.buffer().clone(), used.access()));
            }
        }
        Self { positional: arguments.positional.iter().map(keep).collect(), buffers }
    }

    fn borrowed(&self) -> Result<Arguments<'_>> {
        let mut arguments = Arguments::new();
        arguments.positional.extend(self.positional.iter().map(|arg| match arg {
            KeptArg::Value(bytes) => Arg::Value(bytes),
            KeptArg::Pointer(address) => Arg::Pointer(ptr::with_exposed_provenance(*address)),
            KeptArg::Local(size) => Arg::Local(*size),
            KeptArg::Unset => Arg::Keep,
        }));
        for (buffer, access) in &self.buffers {
            arguments.buffers.push(buffer.using(0..buffer.size(), *access)?);
        }
        Ok(arguments)
    }
}

/// # Safety
///
/// The caller passed the list with that length.
#[inline(always)]
unsafe fn entries<'a, T>(list: Option<Array<T>>, count: u32) -> Result<&'a [T]> {
    // SAFETY: The caller passed the list with that length.
    unsafe { list_of((count, list), UR_RESULT_ERROR_INVALID_NULL_POINTER, "a list with entries is null") }
}

/// A launch, without its arguments.
struct NewLaunch<'a> {
    kernel: &'a Object<Kernel>,
    alternatives: &'a [ur_kernel_handle_t],
    dimensions: u32,
    shape: Shape,
}

/// The dimensions, the offset, the global size and the group size, as a call passes them.
type RawShape = (u32, Option<Array<usize>>, Array<usize>, Option<Array<usize>>);

impl<'a> NewLaunch<'a> {
    /// # Safety
    ///
    /// The caller passed the shape's arrays with that many dimensions, and the alternatives with their count.
    #[inline(always)]
    unsafe fn new(
        kernel: &'a Object<Kernel>,
        (dimensions, offset, global, group): RawShape,
        alternatives: (u32, Option<Array<ur_kernel_handle_t>>),
    ) -> Result<Self> {
        // SAFETY: The caller passed the list with that length.
        let alternatives =
            unsafe { list_of(alternatives, UR_RESULT_ERROR_INVALID_VALUE, "the alternatives are null") }?;
        // SAFETY: The caller passed each array with that many dimensions.
        let shape = unsafe { Shape::new(dimensions, offset, global, group, false) }?;
        for &other in alternatives {
            // SAFETY: The caller's alternatives are null or live kernels.
            let is_apart = !ptr::eq(unsafe { Object::from_handle(other) }?, kernel);
            ensure(is_apart, UR_RESULT_ERROR_INVALID_VALUE, "a kernel is among its own alternatives")?;
        }
        Ok(Self { kernel, alternatives, dimensions, shape })
    }

    #[inline(always)]
    fn add_to(
        &self,
        buffer: &Object<CommandBuffer>,
        arguments: &Arguments<'_>,
        mut placement: Placement<'_>,
    ) -> Result {
        let may_have_handle = placement.command.is_none() || buffer.description.isUpdatable != 0;
        ensure(may_have_handle, UR_RESULT_ERROR_INVALID_OPERATION, "the command buffer is not updatable")?;
        let launch = self.shape.of(self.kernel, buffer.device, &arguments.positional)?;
        let mut state = lock(buffer)?;
        let node = state.add(Command::Launch(&launch), &arguments.buffers, &mut placement)?;
        let Some(mut command) = placement.command else { return Ok(()) };
        // SAFETY: `new` was promised that they are live.
        let alternatives = unsafe { Object::from_handles(self.alternatives) }?;
        let handle = Object::new(Updatable(state.launches.len()));
        command.set(handle.handle())?;
        let launch = UpdatableLaunch {
            node,
            kernel: self.kernel.hold(),
            allowed_kernels: alternatives.iter().chain([&self.kernel]).map(|kernel| kernel.hold()).collect(),
            dimensions: self.dimensions,
            shape: self.shape,
            arguments: KeptArguments::of(arguments, buffer.device),
        };
        state.launches.push((handle, launch));
        Ok(())
    }
}

#[inline(always)]
pub(crate) fn launch(
    buffer: &Object<CommandBuffer>,
    kernel: &Object<Kernel>,
    dimensions: u32,
    offset: Option<Array<usize>>,
    global: Array<usize>,
    group: Option<Array<usize>>,
    count: u32,
    given: Option<Array<ur_exp_kernel_arg_properties_t>>,
    alternative_count: u32,
    alternatives: Option<Array<ur_kernel_handle_t>>,
    placement: Placement<'_>,
) -> Result {
    // SAFETY: The caller's contract.
    let launch =
        unsafe { NewLaunch::new(kernel, (dimensions, offset, global, group), (alternative_count, alternatives)) }?;
    let mut arguments = Arguments::new();
    // SAFETY: The caller's contract.
    for given in unsafe { entries(given, count) }? {
        arguments.add(given, buffer.device)?;
    }
    launch.add_to(buffer, &arguments, placement)
}

/// Adds a launch with the arguments that have been set one by one.
pub(crate) fn launch_as_set(
    buffer: &Object<CommandBuffer>,
    kernel: &Object<Kernel>,
    dimensions: u32,
    offset: Option<Array<usize>>,
    global: Array<usize>,
    group: Option<Array<usize>>,
    alternative_count: u32,
    alternatives: Option<Array<ur_kernel_handle_t>>,
    placement: Placement<'_>,
) -> Result {
    // SAFETY: The caller's contract.
    let launch =
        unsafe { NewLaunch::new(kernel, (dimensions, offset, global, group), (alternative_count, alternatives)) }?;
    with_settings(kernel, buffer.device, |arguments| launch.add_to(buffer, arguments, placement))
}

type Change = ur_exp_command_buffer_update_kernel_launch_desc_t;

impl UpdatableLaunch {
    /// # Safety
    ///
    /// The change is a caller's, with its pointers and handles.
    unsafe fn changed(&self, change: &Change, device: &Device) -> Result<Self> {
        let kernel = match change.hNewKernel {
            new if new.is_null() => Some(&self.kernel),
            new => self.allowed_kernels.iter().find(|allowed| allowed.handle() == new),
        };
        let kernel = kernel
            .ok_or_else(|| Failure::new(UR_RESULT_ERROR_INVALID_VALUE, "the kernel was not given as an alternative"))?;
        let dimensions = change.newWorkDim;
        ensure((1..=3).contains(&dimensions), UR_RESULT_ERROR_INVALID_WORK_DIMENSION, "there are 1 to 3 dimensions")?;
        let has_whole_shape = !change.pNewGlobalWorkSize.is_null() && !change.pNewGlobalWorkOffset.is_null();
        let fits = dimensions == self.dimensions || has_whole_shape;
        ensure(fits, UR_RESULT_ERROR_INVALID_VALUE, "other dimensions need a global size and an offset")?;

        let mut arguments =
            if ptr::eq(&**kernel, &*self.kernel) { self.arguments.borrowed()? } else { Arguments::new() };
        // SAFETY: The change's arrays have its number of dimensions.
        let shape = unsafe {
            change_arguments(&mut arguments, change, device)?;
            let [offset, global, group] =
                [change.pNewGlobalWorkOffset, change.pNewGlobalWorkSize, change.pNewLocalWorkSize]
                    .map(|sizes| <Option<Array<usize>>>::check(sizes));
            self.shape.updated(dimensions, offset?, global?, group?)?
        };
        let (arguments, allowed_kernels) = (KeptArguments::of(&arguments, device), self.allowed_kernels.clone());
        Ok(Self { node: self.node, kernel: kernel.hold(), allowed_kernels, dimensions, shape, arguments })
    }
}

/// # Safety
///
/// The change is a caller's, with its pointers and handles.
unsafe fn change_arguments<'a>(arguments: &mut Arguments<'a>, change: &'a Change, device: &Device) -> Result {
    // SAFETY: The change's lists have their lengths, and its handles are live. A pointer argument comes as the
    // address of the pointer.
    unsafe {
        for new in entries(Argument::check(change.pNewMemObjArgList)?, change.numNewMemObjArgs)? {
            let flags = new.pProperties.as_ref().map_or(UR_MEM_FLAG_READ_WRITE, |properties| properties.memoryAccess);
            let arg = match new.hNewMemObjArg {
                buffer if buffer.is_null() => Arg::Pointer(ptr::null()),
                buffer => Arg::Pointer(arguments.use_buffer(Object::from_handle(buffer)?, flags, device)?),
            };
            arguments.place(new.argIndex as usize, arg)?;
        }
        for new in entries(Argument::check(change.pNewPointerArgList)?, change.numNewPointerArgs)? {
            let holder = new.pNewPointerArg.cast::<*const u8>();
            let address = if holder.is_null() { ptr::null() } else { holder.read_unaligned() };
            arguments.place(new.argIndex as usize, Arg::Pointer(address))?;
        }
        for new in entries(Argument::check(change.pNewValueArgList)?, change.numNewValueArgs)? {
            let arg = match new.pNewValueArg {
                value if value.is_null() => Arg::Local(new.argSize),
                value => Arg::Value(std::slice::from_raw_parts(value.cast(), new.argSize)),
            };
            arguments.place(new.argIndex as usize, arg)?;
        }
    }
    Ok(())
}

/// Each change is made whole or not at all, and those before a refused one stay.
pub(crate) fn update(buffer: &Object<CommandBuffer>, count: u32, changes: Array<Change>) -> Result {
    ensure(
        buffer.description.isUpdatable != 0,
        UR_RESULT_ERROR_INVALID_OPERATION,
        "the command buffer is not updatable",
    )?;
    ensure(count > 0, UR_RESULT_ERROR_INVALID_SIZE, "there are no changes")?;
    let mut state = lock(buffer)?;
    state.graph()?;
    // SAFETY: The caller's contract.
    for change in unsafe { changes.slice(count as usize) } {
        // SAFETY: The caller's contract.
        let command: &Object<Updatable> = unsafe { Object::from_handle(change.hCommand) }?;
        let Some((_, old)) = state.launches.get(command.0).filter(|(handle, _)| ptr::eq(&**handle, command)) else {
            let code = UR_RESULT_ERROR_INVALID_COMMAND_BUFFER_COMMAND_HANDLE_EXP;
            return Err(Failure::new(code, "the command is of another command buffer"));
        };
        // SAFETY: The caller's contract.
        let new = unsafe { old.changed(change, buffer.device) }?;
        {
            let arguments = new.arguments.borrowed()?;
            let launch = new.shape.of(&new.kernel, buffer.device, &arguments.positional)?;
            // SAFETY: The caller's contract: the memory stays valid while the buffer is used.
            unsafe { state.graph()?.update_using(new.node, Command::Launch(&launch), &arguments.buffers) }?;
        }
        state.launches[command.0].1 = new;
    }
    Ok(())
}
