//! Event pools and events.

use std::ffi::c_void;

use level_zero_sys::*;

use crate::call::{chain, entry_points, timeout};
use crate::handle::{Event, EventPool};
use crate::{EventDesc, EventPoolDesc, Extension};

/// The type of Intel's own sync-mode descriptor, which predates the standard one.
const INTEL_SYNC_MODE_DESC: ze_structure_type_t = 0x0003_0016;

/// How both sync-mode descriptors begin.
#[repr(C)]
struct SyncModeDesc {
    stype: ze_structure_type_t,
    next: *const c_void,
    flags: ze_event_sync_mode_flags_t,
}

entry_points! {
    fn zeEventPoolCreate(
        call, context: ze_context_handle_t, pool: *const ze_event_pool_desc_t, count: u32,
        devices: *mut ze_device_handle_t, output: *mut ze_event_pool_handle_t,
    ) {
        let pool = call.descriptor(pool, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC)?;
        let flags = call.at_most(pool.flags, 0xf)?;
        let devices = call.all(devices, count, |&id| id)?.into_vec();
        let mut desc = EventPoolDesc { flags, count: pool.count, devices, counter_based: None, sync_mode: 0 };
        for (stype, next) in chain(pool.pNext) {
            match stype {
                ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC if call.has(Extension::CounterBasedEvents) => {
                    let lists = call.at_most((*next.cast::<ze_event_pool_counter_based_exp_desc_t>()).flags, 0x3)?;
                    desc.counter_based = Some(lists.max(ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_IMMEDIATE));
                }
                INTEL_SYNC_MODE_DESC | ZE_STRUCTURE_TYPE_EVENT_SYNC_MODE_DESC => {
                    desc.sync_mode = call.at_most((*next.cast::<SyncModeDesc>()).flags, 0x7)?;
                }
                _ => {}
            }
        }
        let create = || call.backend().create_event_pool(call.get(context)?, &desc);
        call.create(output, || Ok(EventPool { inner: create()?, flags, context }))
    }

    fn zeEventPoolDestroy(call, pool: ze_event_pool_handle_t) {
        call.destroy(pool, |pool| call.backend().destroy_event_pool(&pool.inner))
    }

    fn zeEventPoolGetContextHandle(call, pool: ze_event_pool_handle_t, output: *mut ze_context_handle_t) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(pool)?.context))
    }

    fn zeEventPoolGetFlags(call, pool: ze_event_pool_handle_t, output: *mut ze_event_pool_flags_t) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(pool)?.flags))
    }

    fn zeEventCreate(call, pool: ze_event_pool_handle_t, desc: *const ze_event_desc_t, output: *mut ze_event_handle_t) {
        let desc = call.descriptor(desc, ZE_STRUCTURE_TYPE_EVENT_DESC)?;
        let desc = EventDesc { index: desc.index, signal: call.at_most(desc.signal, 0x7)?, wait: call.at_most(desc.wait, 0x7)? };
        call.create(output, || Ok(Event { inner: call.backend().create_event(&call.get(pool)?.inner, &desc)?, desc, pool }))
    }

    fn zeEventDestroy(call, event: ze_event_handle_t) {
        call.destroy(event, |event| call.backend().destroy_event(&event.inner))
    }

    fn zeEventHostSignal(call, event: ze_event_handle_t) {
        call.backend().signal_event(&call.get(event)?.inner)
    }

    fn zeEventHostReset(call, event: ze_event_handle_t) {
        call.backend().reset_event(&call.get(event)?.inner)
    }

    fn zeEventHostSynchronize(call, event: ze_event_handle_t, nanoseconds: u64) {
        call.backend().wait_event(&call.get(event)?.inner, timeout(nanoseconds))
    }

    fn zeEventQueryStatus(call, event: ze_event_handle_t) {
        call.backend().query_event(&call.get(event)?.inner)
    }

    fn zeEventQueryKernelTimestamp(call, event: ze_event_handle_t, output: *mut ze_kernel_timestamp_result_t) {
        call.answer(output, || {
            let (start, end) = call.backend().event_timestamps(&call.get(event)?.inner)?;
            let span = ze_kernel_timestamp_data_t { kernelStart: start, kernelEnd: end };
            Ok(ze_kernel_timestamp_result_t { global: span, context: span })
        })
    }

    fn zeEventGetEventPool(call, event: ze_event_handle_t, output: *mut ze_event_pool_handle_t) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(event)?.pool))
    }

    fn zeEventGetSignalScope(call, event: ze_event_handle_t, output: *mut ze_event_scope_flags_t) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(event)?.desc.signal))
    }

    fn zeEventGetWaitScope(call, event: ze_event_handle_t, output: *mut ze_event_scope_flags_t) {
        call.since(9)?;
        call.answer(output, || Ok(call.get(event)?.desc.wait))
    }
}
