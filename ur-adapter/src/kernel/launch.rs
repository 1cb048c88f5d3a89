//! Launches, and the sizes that suit them.

use smallvec::SmallVec;
use ur_context::{Access, Arg, BufferUse, Command, Launch};
use ur_sys::*;

use super::Kernel;
use crate::abi::{Array, Failure, Object, Out, Result, check_flags, ensure};
use crate::buffer::Buffer;
use crate::device::Device;
use crate::enqueue::Order;
use crate::queue::Queue;

/// Above what any device's space for arguments holds. It bounds the memory that a wild index can cost.
const MAX_ARGUMENTS: usize = 1 << 16;

/// Three sizes from the caller's `dimensions`, with `unused` for the others.
///
/// # Safety
///
/// The caller passed `sizes` with that many dimensions.
#[inline(always)]
unsafe fn padded(dimensions: u32, sizes: Array<usize>, unused: usize) -> Result<[usize; 3]> {
    ensure((1..=3).contains(&dimensions), UR_RESULT_ERROR_INVALID_WORK_DIMENSION, "there are 1 to 3 dimensions")?;
    // SAFETY: The caller's contract.
    let sizes = unsafe { sizes.slice(dimensions as usize) };
    Ok([sizes[0], *sizes.get(1).unwrap_or(&unused), *sizes.get(2).unwrap_or(&unused)])
}

#[inline(always)]
fn group_size([x, y, z]: [usize; 3]) -> Result<[u32; 3]> {
    let fit = x.min(y).min(z) > 0 && (x | y | z) <= u32::MAX as usize;
    ensure(fit, UR_RESULT_ERROR_INVALID_WORK_GROUP_SIZE, "a group size is 0 or too large")?;
    Ok([x as u32, y as u32, z as u32])
}

struct Arguments<'a> {
    positional: SmallVec<[Arg<'a>; 16]>,
    buffers: Vec<BufferUse<'a>>,
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    fn add(&mut self, given: &'a ur_exp_kernel_arg_properties_t, device: &Device) -> Result {
        // SAFETY: The caller's contract: the type says which member of the union is set, and a value has `size` bytes.
        let arg = unsafe {
            match given.type_ {
                UR_EXP_KERNEL_ARG_TYPE_VALUE if given.value.value.is_null() => Arg::Pointer(std::ptr::null()),
                UR_EXP_KERNEL_ARG_TYPE_VALUE => {
                    Arg::Value(std::slice::from_raw_parts(given.value.value.cast(), given.size))
                }
                UR_EXP_KERNEL_ARG_TYPE_POINTER => Arg::Pointer(given.value.pointer.cast()),
                UR_EXP_KERNEL_ARG_TYPE_LOCAL => Arg::Local(given.size),
                UR_EXP_KERNEL_ARG_TYPE_MEM_OBJ => Arg::Pointer(self.add_buffer(given.value.memObjTuple, device)?),
                UR_EXP_KERNEL_ARG_TYPE_SAMPLER => {
                    return Err(Failure::new(UR_RESULT_ERROR_UNSUPPORTED_FEATURE, "zectx has no samplers"));
                }
                _ => return Err(Failure::new(UR_RESULT_ERROR_INVALID_ENUMERATION, "no such type of argument")),
            }
        };
        if given.index as usize == self.positional.len() {
            self.positional.push(arg);
            return Ok(());
        }
        self.place(given.index as usize, arg)
    }

    #[cold]
    fn place(&mut self, index: usize, arg: Arg<'a>) -> Result {
        ensure(
            index < MAX_ARGUMENTS,
            UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX,
            "an argument's index is too large",
        )?;
        self.positional.resize(self.positional.len().max(index + 1), Arg::Keep);
        self.positional[index] = arg;
        Ok(())
    }

    #[inline(never)]
    fn add_buffer(&mut self, given: ur_exp_kernel_arg_mem_obj_tuple_t, device: &Device) -> Result<*const u8> {
        if given.hMem.is_null() {
            return Ok(std::ptr::null());
        }
        // SAFETY: The caller's contract: the handle is live.
        let buffer = &unsafe { Object::<Buffer>::from_handle(given.hMem) }?.core;
        // A kernel that only writes may still leave bytes as they were.
        let access = if given.flags == UR_MEM_FLAG_READ_ONLY { Access::Read } else { Access::Modify };
        self.buffers.push(buffer.using(0..buffer.size(), access)?);
        Ok(buffer.address_on(&device.core)?.as_ptr())
    }
}

fn is_cooperative(properties: &ur_kernel_launch_ext_properties_t) -> Result<bool> {
    check_flags(properties.flags, UR_KERNEL_LAUNCH_FLAGS_MASK)?;
    let known = properties.pNext.is_null() && properties.flags & !UR_KERNEL_LAUNCH_FLAG_COOPERATIVE == 0;
    ensure(known, UR_RESULT_ERROR_INVALID_OPERATION, "the only launch property on Level Zero is the cooperative one")?;
    Ok(properties.flags != 0)
}

#[inline(always)]
pub(crate) fn launch(
    queue: &Object<Queue>,
    kernel: &Object<Kernel>,
    dimensions: u32,
    offset: Option<Array<usize>>,
    global: Array<usize>,
    group: Option<Array<usize>>,
    count: u32,
    given: Option<Array<ur_exp_kernel_arg_properties_t>>,
    properties: Option<&ur_kernel_launch_ext_properties_t>,
    order: Order<'_>,
) -> Result {
    ensure(count == 0 || given.is_some(), UR_RESULT_ERROR_INVALID_NULL_POINTER, "the arguments are null")?;
    // SAFETY: The caller's contract.
    let global = unsafe { padded(dimensions, global, 1) }?;
    // The specification refuses an empty range, but SYCL allows one, and its runtime passes that on as it is.
    let group = group.filter(|_| global[0].min(global[1]).min(global[2]) > 0);

    let mut arguments = Arguments { positional: SmallVec::new(), buffers: Vec::new() };
    // SAFETY: The caller's contract.
    for given in given.map_or(&[][..], |given| unsafe { given.slice(count as usize) }) {
        arguments.add(given, queue.device)?;
    }
    let mut launch = Launch::new(kernel.on(queue.device)?, global, &arguments.positional);
    if let Some(offset) = offset {
        // SAFETY: As for the global size.
        launch = launch.with_offset(unsafe { padded(dimensions, offset, 0) }?);
    }
    if let Some(group) = group {
        // SAFETY: As for the global size.
        launch = launch.with_group_size(group_size(unsafe { padded(dimensions, group, 1) }?)?);
    }
    if let Some(properties) = properties {
        launch = launch.with_cooperative(is_cooperative(properties)?);
    }
    if arguments.buffers.is_empty() {
        order.submit(queue, UR_COMMAND_KERNEL_LAUNCH, Command::Launch(&launch))
    } else {
        order.submit_using(queue, UR_COMMAND_KERNEL_LAUNCH, Command::Launch(&launch), &arguments.buffers)
    }
}

pub(crate) fn get_suggested_local_work_size(
    kernel: &Object<Kernel>,
    queue: &Object<Queue>,
    dimensions: u32,
    _offset: Array<usize>,
    global: Array<usize>,
    suggested: Array<usize>,
) -> Result {
    // SAFETY: The caller's contract.
    let group = kernel.on(queue.device)?.suggest_group_size(unsafe { padded(dimensions, global, 1) }?)?;
    // SAFETY: The caller's contract: the result has as many dimensions.
    unsafe { suggested.write(&group.map(|size| size as usize)[..dimensions as usize]) };
    Ok(())
}

/// The arguments are not passed on, so the suggestion takes no account of their local memory.
pub(crate) fn get_suggested_local_work_size_with_args(
    kernel: &Object<Kernel>,
    queue: &Object<Queue>,
    dimensions: u32,
    offset: Array<usize>,
    global: Array<usize>,
    count: u32,
    arguments: Option<&ur_exp_kernel_arg_properties_t>,
    suggested: Array<usize>,
) -> Result {
    ensure(count == 0 || arguments.is_some(), UR_RESULT_ERROR_INVALID_NULL_POINTER, "the arguments are null")?;
    let known = arguments.filter(|_| count > 0).is_none_or(|first| first.type_ <= UR_EXP_KERNEL_ARG_TYPE_SAMPLER);
    ensure(known, UR_RESULT_ERROR_INVALID_ENUMERATION, "no such type of argument")?;
    get_suggested_local_work_size(kernel, queue, dimensions, offset, global, suggested)
}

pub(crate) fn suggest_max_cooperative_group_count(
    kernel: &Object<Kernel>,
    device: &Object<Device>,
    dimensions: u32,
    group: Array<usize>,
    _local_memory: usize,
    mut count: Out<u32>,
) -> Result {
    // SAFETY: The caller's contract.
    let group = group_size(unsafe { padded(dimensions, group, 1) }?)?;
    count.set(kernel.on(device)?.max_cooperative_groups(group)?)
}
