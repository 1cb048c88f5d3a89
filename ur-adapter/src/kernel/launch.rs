//! Launches, and the sizes that suit them.

use ur_context::{Arg, Command, Launch};
use ur_sys::layouts::{
    UR_KERNEL_LAUNCH_PROPERTY_ID_COOPERATIVE, UR_KERNEL_LAUNCH_PROPERTY_ID_IGNORE, ur_kernel_launch_property_t,
};
use ur_sys::*;

use super::Kernel;
use super::arguments::{Arguments, with_settings};
use crate::abi::{Array, Failure, Object, Out, Result, check_flags, ensure, list_of};
use crate::device::Device;
use crate::enqueue::Order;
use crate::queue::Queue;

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

const ONLY_COOPERATIVE: &str = "the only launch property on Level Zero is the cooperative one";

#[inline(always)]
fn is_cooperative(properties: Option<&ur_kernel_launch_ext_properties_t>) -> Result<bool> {
    let Some(properties) = properties else { return Ok(false) };
    check_flags(properties.flags, UR_KERNEL_LAUNCH_FLAGS_MASK)?;
    let known = properties.pNext.is_null() && properties.flags & !UR_KERNEL_LAUNCH_FLAG_COOPERATIVE == 0;
    ensure(known, UR_RESULT_ERROR_INVALID_OPERATION, ONLY_COOPERATIVE)?;
    Ok(properties.flags != 0)
}

/// The work-items of a launch.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    global: [usize; 3],
    offset: [usize; 3],
    group: Option<[u32; 3]>,
    cooperative: bool,
}

impl Shape {
    /// # Safety
    ///
    /// The caller passed each array with that many dimensions.
    #[inline(always)]
    pub(crate) unsafe fn new(
        dimensions: u32,
        offset: Option<Array<usize>>,
        global: Array<usize>,
        group: Option<Array<usize>>,
        cooperative: bool,
    ) -> Result<Self> {
        // SAFETY: The caller passed each array with that many dimensions.
        let padded = |sizes, unused| unsafe { padded(dimensions, sizes, unused) };
        let global = padded(global, 1)?;
        // The specification refuses an empty range, but SYCL allows one, and its runtime passes that on as it is.
        let group = group.filter(|_| global[0].min(global[1]).min(global[2]) > 0);
        let group = group.map(|group| group_size(padded(group, 1)?)).transpose()?;
        Ok(Self { global, offset: offset.map_or(Ok([0; 3]), |offset| padded(offset, 0))?, group, cooperative })
    }

    /// This shape with the arrays that are given. A new global size without a group size leaves that to the driver.
    ///
    /// # Safety
    ///
    /// As [`new`](Self::new).
    pub(crate) unsafe fn updated(
        self,
        dimensions: u32,
        offset: Option<Array<usize>>,
        global: Option<Array<usize>>,
        group: Option<Array<usize>>,
    ) -> Result<Self> {
        // SAFETY: The caller passed each array with that many dimensions.
        let padded = |sizes, unused| unsafe { padded(dimensions, sizes, unused) };
        let group = group.map(|group| group_size(padded(group, 1)?)).transpose()?;
        Ok(Self {
            global: global.map_or(Ok(self.global), |global| padded(global, 1))?,
            offset: offset.map_or(Ok(self.offset), |offset| padded(offset, 0))?,
            group: group.or(self.group.filter(|_| global.is_none())),
            ..self
        })
    }

    #[inline(always)]
    pub(crate) fn of<'a>(self, kernel: &'a Kernel, device: &Device, args: &'a [Arg<'a>]) -> Result<Launch<'a>> {
        let launch = Launch::new(kernel.on(device)?, self.global, args)
            .with_offset(self.offset)
            .with_cooperative(self.cooperative);
        Ok(self.group.map_or(launch, |group| launch.with_group_size(group)))
    }

    #[inline(always)]
    fn launch(self, queue: &Queue, kernel: &Kernel, arguments: &Arguments<'_>, order: Order<'_>) -> Result {
        let launch = self.of(kernel, queue.device, &arguments.positional)?;
        if arguments.buffers.is_empty() {
            order.submit(queue, UR_COMMAND_KERNEL_LAUNCH, Command::Launch(&launch))
        } else {
            order.submit_using(queue, UR_COMMAND_KERNEL_LAUNCH, Command::Launch(&launch), &arguments.buffers)
        }
    }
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
    // SAFETY: The caller's contract.
    let given = unsafe { list_of((count, given), UR_RESULT_ERROR_INVALID_NULL_POINTER, "the arguments are null") }?;
    // SAFETY: The caller's contract.
    let shape = unsafe { Shape::new(dimensions, offset, global, group, is_cooperative(properties)?) }?;
    let mut arguments = Arguments::new();
    for given in given {
        arguments.add(given, queue.device)?;
    }
    shape.launch(queue, kernel, &arguments, order)
}

/// Launches with the arguments that have been set one by one.
pub(crate) fn launch_as_set(
    queue: &Object<Queue>,
    kernel: &Object<Kernel>,
    dimensions: u32,
    offset: Option<Array<usize>>,
    global: Array<usize>,
    group: Option<Array<usize>>,
    properties: Option<&ur_kernel_launch_ext_properties_t>,
    order: Order<'_>,
) -> Result {
    // SAFETY: The caller's contract.
    let shape = unsafe { Shape::new(dimensions, offset, global, group, is_cooperative(properties)?) }?;
    with_settings(kernel, queue.device, |arguments| shape.launch(queue, kernel, arguments, order))
}

/// As [`launch_as_set`], for release 2025.3, which gives the properties as a list.
pub(crate) fn launch_as_set_with_list(
    queue: &Object<Queue>,
    kernel: &Object<Kernel>,
    dimensions: u32,
    offset: Option<Array<usize>>,
    global: Array<usize>,
    group: Option<Array<usize>>,
    count: u32,
    list: Option<Array<ur_kernel_launch_property_t>>,
    order: Order<'_>,
) -> Result {
    let mut properties = ur_kernel_launch_ext_properties_t::default();
    // SAFETY: The caller's contract.
    for property in unsafe { list_of((count, list), UR_RESULT_ERROR_INVALID_NULL_POINTER, "the properties are null") }?
    {
        match property.id {
            // SAFETY: The identifier says which member of the union is set.
            UR_KERNEL_LAUNCH_PROPERTY_ID_COOPERATIVE if unsafe { property.value.cooperative } != 0 => {
                properties.flags = UR_KERNEL_LAUNCH_FLAG_COOPERATIVE;
            }
            UR_KERNEL_LAUNCH_PROPERTY_ID_COOPERATIVE | UR_KERNEL_LAUNCH_PROPERTY_ID_IGNORE => {}
            _ => return Err(Failure::new(UR_RESULT_ERROR_UNSUPPORTED_FEATURE, ONLY_COOPERATIVE)),
        }
    }
    launch_as_set(queue, kernel, dimensions, offset, global, group, Some(&properties), order)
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
