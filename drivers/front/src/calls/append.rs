//! The appends, each of which becomes one [`Command`].

use std::ffi::c_void;
use std::ptr::null_mut;

use level_zero_sys::*;

use crate::call::{Call, chain, entry_points};
use crate::{Argument, Backend, Command, Error, Extension, Region, Result};

entry_points! {
    fn zeCommandListAppendMemoryCopy(
        call, list: ze_command_list_handle_t, destination: *mut c_void, source: *const c_void, size: usize,
        signal: ze_event_handle_t, count: u32, waits: *mut ze_event_handle_t,
    ) {
        let command = Command::Copy { destination: call.address(destination)?, source: call.address(source)?, size };
        append(call, list, command, signal, count, waits)
    }

    fn zeCommandListAppendMemoryCopyRegion(
        call, list: ze_command_list_handle_t, destination: *mut c_void, to: *const ze_copy_region_t, to_pitch: u32,
        to_slice_pitch: u32, source: *const c_void, from: *const ze_copy_region_t, from_pitch: u32,
        from_slice_pitch: u32, signal: ze_event_handle_t, count: u32, waits: *mut ze_event_handle_t,
    ) {
        let command = Command::CopyRegion {
            destination: region(call.address(destination)?, call.read(to)?, to_pitch, to_slice_pitch),
            source: region(call.address(source)?, call.read(from)?, from_pitch, from_slice_pitch),
        };
        append(call, list, command, signal, count, waits)
    }

    fn zeCommandListAppendMemoryFill(
        call, list: ze_command_list_handle_t, destination: *mut c_void, pattern: *const c_void, pattern_size: usize,
        size: usize, signal: ze_event_handle_t, count: u32, waits: *mut ze_event_handle_t,
    ) {
        let pattern = call.slice(pattern.cast(), pattern_size)?;
        append(call, list, Command::Fill { destination: call.address(destination)?, pattern, size }, signal, count, waits)
    }

    fn zeCommandListAppendMemoryPrefetch(call, list: ze_command_list_handle_t, memory: *const c_void, size: usize) {
        append(call, list, Command::Prefetch { address: call.address(memory)?, size }, null_mut(), 0, null_mut())
    }

    fn zeCommandListAppendMemAdvise(
        call, list: ze_command_list_handle_t, device: ze_device_handle_t, memory: *const c_void, size: usize,
        advice: ze_memory_advice_t,
    ) {
        let advice = call.at_most(advice, ZE_MEMORY_ADVICE_CLEAR_SYSTEM_MEMORY_PREFERRED_LOCATION)?;
        let command = Command::Advise { device: call.device(device)?, address: call.address(memory)?, size, advice };
        append(call, list, command, null_mut(), 0, null_mut())
    }

    fn zeCommandListAppendBarrier(
        call, list: ze_command_list_handle_t, signal: ze_event_handle_t, count: u32, waits: *mut ze_event_handle_t,
    ) {
        append(call, list, Command::Barrier, signal, count, waits)
    }

    fn zeCommandListAppendMemoryRangesBarrier(
        call, list: ze_command_list_handle_t, _ranges: u32, sizes: *const usize, starts: *mut *const c_void,
        signal: ze_event_handle_t, count: u32, waits: *mut ze_event_handle_t,
    ) {
        call.address(sizes)?;
        call.address(starts)?;
        append(call, list, Command::Barrier, signal, count, waits)
    }

    fn zeCommandListAppendSignalEvent(call, list: ze_command_list_handle_t, event: ze_event_handle_t) {
        call.get(event)?;
        append(call, list, Command::Signal, event, 0, null_mut())
    }

    fn zeCommandListAppendWaitOnEvents(call, list: ze_command_list_handle_t, count: u32, waits: *mut ze_event_handle_t) {
        call.address(waits)?;
        append(call, list, Command::Wait, null_mut(), count, waits)
    }

    fn zeCommandListAppendEventReset(call, list: ze_command_list_handle_t, event: ze_event_handle_t) {
        append(call, list, Command::Reset(&call.get(event)?.inner), null_mut(), 0, null_mut())
    }

    fn zeCommandListAppendWriteGlobalTimestamp(
        call, list: ze_command_list_handle_t, destination: *mut u64, signal: ze_event_handle_t, count: u32,
        waits: *mut ze_event_handle_t,
    ) {
        append(call, list, Command::Timestamp { destination: call.address(destination)? }, signal, count, waits)
    }

    fn zeCommandListAppendLaunchKernel(
        call, list: ze_command_list_handle_t, kernel: ze_kernel_handle_t, groups: *const ze_group_count_t,
        signal: ze_event_handle_t, count: u32, waits: *mut ze_event_handle_t,
    ) {
        append(call, list, launch(&call.get(kernel)?.inner, call.read(groups)?, false), signal, count, waits)
    }

    fn zeCommandListAppendLaunchCooperativeKernel(
        call, list: ze_command_list_handle_t, kernel: ze_kernel_handle_t, groups: *const ze_group_count_t,
        signal: ze_event_handle_t, count: u32, waits: *mut ze_event_handle_t,
    ) {
        append(call, list, launch(&call.get(kernel)?.inner, call.read(groups)?, true), signal, count, waits)
    }

    fn zeCommandListAppendLaunchKernelWithArguments(
        call, list: ze_command_list_handle_t, kernel: ze_kernel_handle_t, groups: ze_group_count_t,
        size: ze_group_size_t, arguments: *mut *mut c_void, next: *const c_void, signal: ze_event_handle_t, count: u32,
        waits: *mut ze_event_handle_t,
    ) {
        call.since(14)?;
        let (backend, kernel, mut cooperative) = (call.backend(), &call.get(kernel)?.inner, false);
        for (stype, next) in chain(next) {
            if stype != ZE_STRUCTURE_TYPE_COMMAND_LIST_APPEND_PARAM_COOPERATIVE_DESC {
                return Err(Error::UNSUPPORTED_FEATURE);
            }
            cooperative = (*next.cast::<ze_command_list_append_launch_kernel_param_cooperative_desc_t>()).isCooperative != 0;
        }
        backend.set_group_size(kernel, [size.groupSizeX, size.groupSizeY, size.groupSizeZ])?;
        for (index, &value) in (0..).zip(call.slice(arguments, backend.kernel_info(kernel)?.arguments as usize)?) {
            backend.set_argument(kernel, index, match backend.argument_size(kernel, index)? {
                None => Argument::Empty(*call.read(value.cast::<usize>())?),
                Some(size) if value.is_null() => Argument::Empty(size),
                Some(size) => Argument::Bytes(call.slice(value.cast(), size)?),
            })?;
        }
        append(call, list, launch(kernel, &groups, cooperative), signal, count, waits)
    }

    fn zeCommandListImmediateAppendCommandListsExp(
        call, list: ze_command_list_handle_t, list_count: u32, lists: *mut ze_command_list_handle_t,
        signal: ze_event_handle_t, count: u32, waits: *mut ze_event_handle_t,
    ) {
        call.needs(Extension::AppendLists)?;
        let lists = call.all(lists, list_count, |list| &list.inner)?;
        let signal = call.optional(signal)?.map(|event| &event.inner);
        call.backend().append_lists(&call.get(list)?.inner, &lists, signal, &call.all(waits, count, |event| &event.inner)?)
    }
}

/// Has the contract of [`Call`]'s helpers and of [`Backend::append`].
#[inline(always)]
unsafe fn append<B: Backend>(
    call: Call<B>,
    list: ze_command_list_handle_t,
    command: Command<B::Event, B::Kernel>,
    signal: ze_event_handle_t,
    count: u32,
    waits: *mut ze_event_handle_t,
) -> Result {
    // SAFETY: The caller's handles are null or valid, and its memory outlives the command.
    unsafe {
        let list = &call.get(list)?.inner;
        let signal = call.optional(signal)?.map(|event| &event.inner);
        if count == 0 {
            return call.backend().append(list, command, signal, &[]);
        }
        append_with_waits(call, list, command, signal, count, waits)
    }
}

/// Apart from [`append`], so that the common call needs no room for a wait list.
#[inline(never)]
unsafe fn append_with_waits<B: Backend>(
    call: Call<B>,
    list: &B::List,
    command: Command<B::Event, B::Kernel>,
    signal: Option<&B::Event>,
    count: u32,
    waits: *mut ze_event_handle_t,
) -> Result {
    // SAFETY: The caller's wait handles are null or valid, and its memory outlives the command.
    unsafe { call.backend().append(list, command, signal, &call.all(waits, count, |event| &event.inner)?) }
}

fn launch<'a, E, K>(kernel: &'a K, groups: &ze_group_count_t, cooperative: bool) -> Command<'a, E, K> {
    Command::Launch { kernel, groups: [groups.groupCountX, groups.groupCountY, groups.groupCountZ], cooperative }
}

/// A depth of 0 marks a 2D region, whose slice and slice pitch are ignored.
fn region(base: usize, region: &ze_copy_region_t, row_pitch: u32, slice_pitch: u32) -> Region {
    let (slice, slice_pitch) = if region.depth == 0 { (0, 0) } else { (region.originZ, slice_pitch) };
    Region {
        base,
        origin: [region.originX, region.originY, slice].map(|value| value as usize),
        extent: [region.width, region.height, region.depth.max(1)].map(|value| value as usize),
        row_pitch: row_pitch as usize,
        slice_pitch: slice_pitch as usize,
    }
}
