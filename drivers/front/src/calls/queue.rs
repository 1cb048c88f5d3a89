//! Queues, lists and fences.

use std::ffi::c_void;
use std::time::Duration;

use level_zero_sys::*;

use crate::call::{Call, chain, entry_points, timeout};
use crate::handle::{List, Queue};
use crate::{Backend, Error, Extension, ListDesc, QueueDesc, Result};

/// The type of Intel's own descriptor for the copy-offload hint, which predates the standard flags.
const INTEL_OFFLOAD_DESC: ze_structure_type_t = 0x0003_001b;

#[repr(C)]
struct OffloadDesc {
    stype: ze_structure_type_t,
    next: *const c_void,
    enabled: ze_bool_t,
}

entry_points! {
    fn zeCommandQueueCreate(
        call, context: ze_context_handle_t, device: ze_device_handle_t, desc: *const ze_command_queue_desc_t,
        output: *mut ze_command_queue_handle_t,
    ) {
        let desc = queue_desc(call, device, desc)?;
        call.create(output, || Ok(Queue { inner: call.backend().create_queue(call.get(context)?, &desc)?, desc }))
    }

    fn zeCommandQueueDestroy(call, queue: ze_command_queue_handle_t) {
        call.destroy(queue, |queue| call.backend().destroy_queue(&queue.inner))
    }

    fn zeCommandQueueExecuteCommandLists(
        call, queue: ze_command_queue_handle_t, count: u32, lists: *mut ze_command_list_handle_t, fence: ze_fence_handle_t,
    ) {
        let lists = call.all(lists, count, |list| &list.inner)?;
        call.backend().execute(&call.get(queue)?.inner, &lists, call.optional(fence)?)
    }

    fn zeCommandQueueSynchronize(call, queue: ze_command_queue_handle_t, nanoseconds: u64) {
        call.backend().wait_queue(&call.get(queue)?.inner, timeout(nanoseconds))
    }

    fn zeCommandQueueGetOrdinal(call, queue: ze_command_queue_handle_t, output: *mut u32) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(queue)?.desc.ordinal))
    }

    fn zeCommandQueueGetIndex(call, queue: ze_command_queue_handle_t, output: *mut u32) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(queue)?.desc.index))
    }

    fn zeCommandListCreate(
        call, context: ze_context_handle_t, device: ze_device_handle_t, desc: *const ze_command_list_desc_t,
        output: *mut ze_command_list_handle_t,
    ) {
        let desc = call.descriptor(desc, ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC)?;
        let offload = if hints_offload(call, desc.pNext) { ZE_COMMAND_LIST_FLAG_COPY_OFFLOAD_HINT } else { 0 };
        let desc = ListDesc {
            device: call.device(device)?,
            ordinal: desc.commandQueueGroupOrdinal,
            flags: call.at_most(desc.flags, 0x3f)? | offload,
            in_order: desc.flags & ZE_COMMAND_LIST_FLAG_IN_ORDER != 0,
            immediate: None,
        };
        call.create(output, || Ok(List { inner: call.backend().create_list(call.get(context)?, &desc)?, desc, context }))
    }

    fn zeCommandListCreateImmediate(
        call, context: ze_context_handle_t, device: ze_device_handle_t, desc: *const ze_command_queue_desc_t,
        output: *mut ze_command_list_handle_t,
    ) {
        let queue = queue_desc(call, device, desc)?;
        let desc = ListDesc {
            device: queue.device,
            ordinal: queue.ordinal,
            flags: 0,
            in_order: queue.flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER != 0,
            immediate: Some(queue),
        };
        call.create(output, || Ok(List { inner: call.backend().create_list(call.get(context)?, &desc)?, desc, context }))
    }

    fn zeCommandListDestroy(call, list: ze_command_list_handle_t) {
        call.destroy(list, |list| call.backend().destroy_list(&list.inner))
    }

    fn zeCommandListClose(call, list: ze_command_list_handle_t) {
        call.backend().close_list(&call.get(list)?.inner)
    }

    fn zeCommandListReset(call, list: ze_command_list_handle_t) {
        call.backend().reset_list(&call.get(list)?.inner)
    }

    fn zeCommandListHostSynchronize(call, list: ze_command_list_handle_t, nanoseconds: u64) {
        call.since(6)?;
        call.backend().wait_list(&call.get(list)?.inner, timeout(nanoseconds))
    }

    fn zeCommandListGetDeviceHandle(call, list: ze_command_list_handle_t, output: *mut ze_device_handle_t) {
        call.since(9)?;
        call.answer(output, || Ok(call.instance.device(call.get(list)?.desc.device)))
    }

    fn zeCommandListGetContextHandle(call, list: ze_command_list_handle_t, output: *mut ze_context_handle_t) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(list)?.context))
    }

    fn zeCommandListGetOrdinal(call, list: ze_command_list_handle_t, output: *mut u32) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(list)?.desc.ordinal))
    }

    fn zeCommandListImmediateGetIndex(call, list: ze_command_list_handle_t, output: *mut u32) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(list)?.desc.immediate.ok_or(Error::INVALID_ARGUMENT)?.index))
    }

    fn zeCommandListIsImmediate(call, list: ze_command_list_handle_t, output: *mut ze_bool_t) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(list)?.desc.immediate.is_some().into()))
    }

    fn zeFenceCreate(call, queue: ze_command_queue_handle_t, desc: *const ze_fence_desc_t, output: *mut ze_fence_handle_t) {
        let flags = call.at_most(call.descriptor(desc, ZE_STRUCTURE_TYPE_FENCE_DESC)?.flags, ZE_FENCE_FLAG_SIGNALED)?;
        call.create(output, || call.backend().create_fence(&call.get(queue)?.inner, flags != 0))
    }

    fn zeFenceDestroy(call, fence: ze_fence_handle_t) {
        call.destroy(fence, |fence| call.backend().destroy_fence(fence))
    }

    fn zeFenceHostSynchronize(call, fence: ze_fence_handle_t, nanoseconds: u64) {
        call.backend().wait_fence(call.get(fence)?, timeout(nanoseconds))
    }

    fn zeFenceQueryStatus(call, fence: ze_fence_handle_t) {
        call.backend().wait_fence(call.get(fence)?, Some(Duration::ZERO))
    }

    fn zeFenceReset(call, fence: ze_fence_handle_t) {
        call.backend().reset_fence(call.get(fence)?)
    }
}

/// Has the contract of [`Call`]'s helpers.
unsafe fn queue_desc<B: Backend>(
    call: Call<B>,
    device: ze_device_handle_t,
    desc: *const ze_command_queue_desc_t,
) -> Result<QueueDesc> {
    // SAFETY: The caller's pointers are null or valid.
    let (device, desc) =
        unsafe { (call.device(device)?, call.descriptor(desc, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC)?) };
    // SAFETY: The caller's chain is valid.
    let offload = if unsafe { hints_offload(call, desc.pNext) } { ZE_COMMAND_QUEUE_FLAG_COPY_OFFLOAD_HINT } else { 0 };
    Ok(QueueDesc {
        device,
        ordinal: desc.ordinal,
        index: desc.index,
        flags: call.at_most(desc.flags, 0x7)? | offload,
        synchronous: call.at_most(desc.mode, ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS)? == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS,
        priority: call.at_most(desc.priority, ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH)?,
    })
}

/// Whether a descriptor's chain asks for copy offload. Has the contract of [`Call`]'s helpers.
unsafe fn hints_offload<B: Backend>(call: Call<B>, first: *const c_void) -> bool {
    if !call.has(Extension::CopyOffloadHint) {
        return false;
    }
    // SAFETY: The chain is valid, and each `stype` names the type of its structure.
    unsafe {
        chain(first).any(|(stype, next)| stype == INTEL_OFFLOAD_DESC && (*next.cast::<OffloadDesc>()).enabled != 0)
    }
}
