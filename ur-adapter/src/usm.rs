//! Unified shared memory: allocation and free, at once or in a queue's order, and pointer queries.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use ur_context::level_zero::MemoryType;
use ur_context::{Command, MemoryKind, Place};
use ur_sys::*;

use crate::abi::{Failure, Info, Memory, Object, Out, Result, Tail, allocation_failure, check_flags, find_chained};
use crate::context::Context;
use crate::device::Device;
use crate::enqueue::{Order, check_range};
use crate::pool::{self, Pool};
use crate::queue::Queue;

type Block<'a> = Out<'a, *mut c_void>;

#[inline(always)]
fn allocate(
    context: &Object<Context>,
    place: Place<'_>,
    description: Option<&ur_usm_desc_t>,
    pool: Option<&Object<Pool>>,
    size: usize,
    mut block: Block<'_>,
) -> Result {
    let (hints, align) = description.map_or((0, 0), |description| (description.hints, description.align as usize));
    check_flags(hints, UR_USM_ADVICE_FLAGS_MASK)?;
    let allocated = match pool {
        None => context.core.allocate(place, size, align).map_err(allocation_failure),
        Some(pool) => pool.allocate(context, place, size, align),
    };
    // Some callers look only at the pointer.
    block.set(allocated.as_ref().map_or(ptr::null_mut(), |start| start.as_ptr().cast()))?;
    allocated.map(drop)
}

#[inline(always)]
pub(crate) fn host_alloc(
    context: &Object<Context>,
    description: Option<&ur_usm_desc_t>,
    pool: Option<&Object<Pool>>,
    size: usize,
    block: Block<'_>,
) -> Result {
    allocate(context, Place::Host, description, pool, size, block)
}

#[inline(always)]
pub(crate) fn device_alloc(
    context: &Object<Context>,
    device: &Object<Device>,
    description: Option<&ur_usm_desc_t>,
    pool: Option<&Object<Pool>>,
    size: usize,
    block: Block<'_>,
) -> Result {
    allocate(context, Place::Device(&device.core), description, pool, size, block)
}

#[inline(always)]
pub(crate) fn shared_alloc(
    context: &Object<Context>,
    device: &Object<Device>,
    description: Option<&ur_usm_desc_t>,
    pool: Option<&Object<Pool>>,
    size: usize,
    block: Block<'_>,
) -> Result {
    let chain = description.map_or(ptr::null(), |description| description.pNext);
    // SAFETY: The caller's contract, and the tag is that of this structure.
    let on_device = unsafe { find_chained::<ur_usm_device_desc_t>(chain, UR_STRUCTURE_TYPE_USM_DEVICE_DESC) };
    let read_only = on_device.is_some_and(|given| given.flags & UR_USM_DEVICE_MEM_FLAG_DEVICE_READ_ONLY != 0);
    let place = if read_only { Place::SharedReadOnly(&device.core) } else { Place::Shared(&device.core) };
    allocate(context, place, description, pool, size, block)
}

#[inline(always)]
pub(crate) fn free(context: &Object<Context>, Memory(block): Memory) -> Result {
    // SAFETY: The caller's contract: nothing uses the block any more.
    Ok(unsafe { context.core.free(block) }?)
}

fn enqueue_alloc(
    queue: &Queue,
    place: Place<'_>,
    command: ur_command_t,
    pool: Option<&Object<Pool>>,
    size: usize,
    properties: Option<&ur_exp_async_usm_alloc_properties_t>,
    order: Order<'_>,
    mut block: Block<'_>,
) -> Result {
    check_flags(properties.map_or(0, |properties| properties.flags), UR_EXP_ASYNC_USM_ALLOC_FLAGS_MASK)?;
    block.set(ptr::null_mut())?;
    let start = match pool {
        None => queue.core.allocate(place, size, 0).map_err(allocation_failure),
        Some(pool) => queue.core.allocate_from(&pool.core, place, size, 0).map_err(allocation_failure),
    }?;
    if !order.is_plain()
        && let Err(failure) = order.submit(queue, command, Command::Marker)
    {
        // SAFETY: The caller never saw the block.
        drop(unsafe { queue.core.free(start.as_ptr()) });
        return Err(failure);
    }
    block.set(start.as_ptr().cast())
}

/// Defines a queue-ordered allocation. Its wait list is not at the end of its arguments, as in other commands.
macro_rules! enqueue_alloc {
    ($name:ident, $kind:ident, $command:ident) => {
        pub(crate) fn $name(
            queue: &Object<Queue>,
            pool: Option<&Object<Pool>>,
            size: usize,
            properties: Option<&ur_exp_async_usm_alloc_properties_t>,
            count: u32,
            waits: *const ur_event_handle_t,
            block: Block<'_>,
            event: *mut ur_event_handle_t,
        ) -> Result {
            // SAFETY: The caller's contract.
            let order = unsafe { Order::check(count, waits, event) }?;
            let place = Place::new(MemoryKind::$kind, &queue.device.core);
            enqueue_alloc(queue, place, $command, pool, size, properties, order, block)
        }
    };
}

enqueue_alloc!(enqueue_host_alloc, Host, UR_COMMAND_ENQUEUE_USM_HOST_ALLOC_EXP);
enqueue_alloc!(enqueue_device_alloc, Device, UR_COMMAND_ENQUEUE_USM_DEVICE_ALLOC_EXP);
enqueue_alloc!(enqueue_shared_alloc, Shared, UR_COMMAND_ENQUEUE_USM_SHARED_ALLOC_EXP);

/// The block finds its own pool: the SYCL runtime passes none, whichever pool the block came from.
pub(crate) fn enqueue_free(
    queue: &Object<Queue>,
    _: Option<&Object<Pool>>,
    Memory(block): Memory,
    order: Order<'_>,
) -> Result {
    let marker = (!order.is_plain()).then(|| queue.core.marker(&order.waits())).transpose()?;
    // SAFETY: The caller's contract: every use of the block is earlier in this queue, or among the waits.
    unsafe { queue.core.free(block) }?;
    marker.map_or(Ok(()), |marker| order.conclude(UR_COMMAND_ENQUEUE_USM_FREE_EXP, marker))
}

pub(crate) fn copy_now(context: &Object<Context>, Memory(dst): Memory, Memory(src): Memory, size: usize) -> Result {
    check_range(context, dst, size)?;
    check_range(context, src, size)?;
    let owner = [dst, src].into_iter().find_map(|end| context.core.block_info(end)?.device);
    // SAFETY: The caller's contract: both ends have `size` bytes, and no command uses them.
    Ok(unsafe { context.core.copy_now(owner.as_ref().unwrap_or(&context.core.devices()[0]), dst, src, size) }?)
}

/// What is known of the memory at some address.
struct Allocation {
    kind: ur_usm_type_t,
    base: NonNull<u8>,
    size: usize,
    device: Option<ur_context::Device>,
    pool: Option<ur_context::Pool>,
}

/// One of our blocks, or else memory that the program got from the driver itself.
fn find(context: &Object<Context>, address: *mut u8) -> Result<Option<Allocation>> {
    context.check_process()?;
    if let Some(block) = context.core.block_info(address) {
        let kind = match block.kind {
            MemoryKind::Host => UR_USM_TYPE_HOST,
            MemoryKind::Device => UR_USM_TYPE_DEVICE,
            _ => UR_USM_TYPE_SHARED,
        };
        return Ok(Some(Allocation {
            kind,
            base: block.base,
            size: block.size,
            device: block.device,
            pool: block.pool,
        }));
    }
    let Some(found) = context.core.native().allocation_properties(address)? else { return Ok(None) };
    let kind = match found.memory {
        MemoryType::Device => UR_USM_TYPE_DEVICE,
        MemoryType::Shared => UR_USM_TYPE_SHARED,
        _ => UR_USM_TYPE_HOST,
    };
    let (base, size) = context.core.native().address_range(address)?;
    let device = context.platform.core.device_from_native(found.device);
    Ok(NonNull::new(base).map(|base| Allocation { kind, base, size, device, pool: None }))
}

pub(crate) fn get_mem_alloc_info(
    context: &Object<Context>,
    Memory(address): Memory,
    name: ur_usm_alloc_info_t,
    info: Info,
) -> Result {
    match (name, find(context, address)?) {
        (UR_USM_ALLOC_INFO_TYPE, found) => info.value(found.map_or(UR_USM_TYPE_UNKNOWN, |found| found.kind)),
        (UR_USM_ALLOC_INFO_BASE_PTR, Some(found)) => info.value(found.base),
        (UR_USM_ALLOC_INFO_SIZE, Some(found)) => info.value(found.size),
        (UR_USM_ALLOC_INFO_DEVICE, Some(found)) => {
            info.value(found.device.map_or(ptr::null_mut(), |device| owner_in(context, &device).handle()))
        }
        (UR_USM_ALLOC_INFO_POOL, Some(found)) => info.value(pool::handle_of(context, found.pool.as_ref())),
        (..=UR_USM_ALLOC_INFO_POOL, None) => {
            Err(Failure::new(UR_RESULT_ERROR_INVALID_VALUE, "the pointer is not to unified shared memory"))
        }
        _ => info.unknown(name),
    }
}

/// Compute slices share their parent's memory, but a context of slices must name one of its own devices.
fn owner_in(context: &Context, owner: &ur_context::Device) -> &'static Object<Device> {
    let slice = context.core.devices().iter().find(|listed| listed.native() == owner.native());
    context.platform.device(slice.filter(|_| !context.core.admits(owner)).unwrap_or(owner))
}
