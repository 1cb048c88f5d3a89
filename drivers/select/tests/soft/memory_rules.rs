//! Each rule about memory and contexts, tripped.

use std::ptr::{null, null_mut};

use level_zero_sys::*;
use zectx_drivers::{Peers, SoftDriver, SoftOptions};

use crate::rig::*;

#[test]
fn malformed_allocations_are_refused() {
    let rig = Rig::new();
    let allocate = |desc| status!(rig, zeMemAllocDevice(rig.context, desc, 8, 0, rig.device, &mut null_mut()));
    let unknown = context_desc();

    refused!(rig, Argument, rig.try_device(0, 0));
    refused!(rig, Argument, rig.try_device(8, 3));
    refused!(rig, Argument, rig.try_device(8, 48));
    refused!(rig, Argument, allocate(null()));
    for desc in [
        ze_device_mem_alloc_desc_t { flags: 0x8000, ..device_desc() },
        ze_device_mem_alloc_desc_t { ordinal: 1, ..device_desc() },
        ze_device_mem_alloc_desc_t { stype: ZE_STRUCTURE_TYPE_FENCE_DESC, ..device_desc() },
        ze_device_mem_alloc_desc_t { pNext: (&raw const unknown).cast(), ..device_desc() },
    ] {
        refused!(rig, Argument, allocate(&desc));
    }
}

#[test]
fn a_device_outside_the_context_gets_no_memory_or_queue() {
    let mut rig = Rig::with(SoftOptions::new().devices(2));
    rig.context = get!(rig, zeContextCreateEx(rig.linked.handle(), &context_desc(), 1, &mut rig.driver.device(1)));

    refused!(rig, Ownership, rig.try_device(8, 0));
    refused!(
        rig,
        Ownership,
        status!(rig, zeCommandQueueCreate(rig.context, rig.device, &queue_desc(0, 0), &mut null_mut()))
    );
}

#[test]
fn only_a_live_base_pointer_can_be_freed() {
    let rig = Rig::new();
    let memory = rig.on_device(64);

    refused!(rig, Bounds, rig.free(memory.wrapping_byte_add(8)));
    refused!(rig, Lifetime, rig.free([0u8; 8].as_mut_ptr().cast()));
    assert_eq!(rig.free(memory), ZE_RESULT_SUCCESS);
    refused!(rig, Lifetime, rig.free(memory));
}

#[test]
fn objects_of_different_contexts_do_not_mix() {
    let mut rig = Rig::new();
    let (memory, event) = (rig.on_host(8), rig.event());
    let recorded = rig.filling_list(memory, NO_EVENT);
    rig.switch_context();
    let list = rig.immediate(0);

    refused!(rig, Ownership, rig.try_fill(list, memory, &[1], 8, NO_EVENT, &[]));
    refused!(rig, Ownership, rig.barrier(list, NO_EVENT, &[event]));
    refused!(rig, Ownership, rig.execute(rig.queue(), recorded, null_mut()));
    refused!(rig, Ownership, rig.free(memory));
}

#[test]
fn a_context_outlives_its_objects() {
    let rig = Rig::new();
    let memory = rig.on_host(8);

    refused!(rig, Lifetime, status!(rig, zeContextDestroy(rig.context)));
    assert_eq!(rig.free(memory), ZE_RESULT_SUCCESS);
    ok!(rig, zeContextDestroy(rig.context));
}

#[test]
fn memory_stays_in_flight_until_the_host_has_seen_its_work_end() {
    let rig = Rig::new();
    let (list, memory) = (rig.immediate(0), rig.on_device(8));
    rig.fill(list, memory, 1, NO_EVENT, &[]);
    rig.driver.wait_until_idle();

    refused!(rig, Lifetime, rig.free(memory));
    refused!(rig, Lifetime, status!(rig, zeContextEvictMemory(rig.context, rig.device, memory, 8)));
    refused!(rig, Lifetime, status!(rig, zeCommandListDestroy(list)));
    rig.finish(list);
    assert_eq!(rig.free(memory), ZE_RESULT_SUCCESS);
}

#[test]
fn a_wait_shows_the_end_of_all_that_is_ordered_before_it_and_of_nothing_else() {
    let rig = Rig::new();
    let (first, second) = (rig.immediate(0), rig.immediate(0));
    let (ordered, beside, link, end) = (rig.on_device(8), rig.on_device(8), rig.event(), rig.event());
    assert_eq!(rig.barrier(second, end, &[link]), ZE_RESULT_SUCCESS);
    rig.fill(first, beside, 1, NO_EVENT, &[]);
    rig.fill(first, ordered, 1, link, &[]);

    ok!(rig, zeEventHostSynchronize(end, FOREVER));

    assert_eq!(rig.free(ordered), ZE_RESULT_SUCCESS);
    refused!(rig, Lifetime, rig.free(beside));
}

#[test]
fn commands_stay_within_live_allocations() {
    let rig = Rig::new();
    let (list, small, large) = (rig.immediate(0), rig.on_device(100), rig.on_host(200));

    refused!(rig, Bounds, rig.copy(list, small, large, 101));
    refused!(rig, Bounds, rig.copy(list, large, small.wrapping_byte_add(1), 100));
    refused!(rig, Argument, rig.copy(list, null_mut(), large, 8));
    assert_eq!([rig.free(small), rig.free(large)], [ZE_RESULT_SUCCESS; 2]);
    refused!(rig, Lifetime, rig.try_fill(list, small, &[1], 8, NO_EVENT, &[]));
    refused!(rig, Bounds, rig.copy(list, large, [0u8; 8].as_mut_ptr().cast(), 8));
    ok!(rig, zeCommandListDestroy(list));
}

#[test]
fn fills_take_driver_memory_and_whole_patterns_that_the_engine_supports() {
    let rig = Rig::new();
    let (compute, memory) = (rig.immediate(0), rig.on_device(1024));
    let copier = get!(rig, zeCommandListCreateImmediate(rig.context, rig.device, &queue_desc(1, 0)));

    refused!(rig, Fills, rig.try_fill(compute, [0u8; 8].as_mut_ptr().cast(), &[1], 8, NO_EVENT, &[]));
    for (list, offset, pattern, size) in
        [(compute, 0, 3, 6), (compute, 0, 256, 256), (compute, 0, 4, 6), (compute, 2, 4, 8), (copier, 0, 2, 8)]
    {
        refused!(
            rig,
            Fills,
            rig.try_fill(list, memory.wrapping_byte_add(offset), &vec![1; pattern], size, NO_EVENT, &[])
        );
    }
}

#[test]
fn a_device_reaches_its_roots_and_peers_memory_only() {
    let mut rig = Rig::with(SoftOptions::new().devices(3).tiles(2).peers(Peers::Pairs(vec![(0, 1)])));
    let owners = [rig.driver.device(0), rig.driver.device(1), rig.driver.device(2), rig.driver.sub_device(0, 0)];
    let [own, linked, unlinked, tiles] = owners.map(|owner| {
        rig.device = owner;
        rig.on_device(8)
    });
    rig.fill(rig.immediate(0), own, 1, NO_EVENT, &[]);
    rig.device = owners[0];
    let list = rig.immediate(0);

    rig.fill(list, linked, 1, NO_EVENT, &[]);
    refused!(rig, Ownership, rig.try_fill(list, unlinked, &[1], 8, NO_EVENT, &[]));
    refused!(rig, Ownership, rig.try_fill(list, tiles, &[1], 8, NO_EVENT, &[]));
    refused!(rig, Ownership, status!(rig, zeContextMakeMemoryResident(rig.context, rig.device, unlinked, 8)));
}

#[test]
fn shared_memory_is_released_by_the_right_call_in_the_right_order() {
    let rig = Rig::new();
    let memory = rig.on_device(64);
    let inner = memory.wrapping_byte_add(8);
    refused!(rig, Bounds, status!(rig, zeMemGetIpcHandle(rig.context, inner, &mut Default::default())));
    let handle = get!(rig, zeMemGetIpcHandle(rig.context, memory));
    let opened = get!(rig, zeMemOpenIpcHandle(rig.context, rig.device, handle, 0));

    refused!(rig, Sharing, rig.free(opened));
    refused!(rig, Sharing, rig.free(memory));
    refused!(rig, Sharing, status!(rig, zeMemCloseIpcHandle(rig.context, memory)));
    ok!(rig, zeMemCloseIpcHandle(rig.context, opened));
    assert_eq!(rig.free(memory), ZE_RESULT_SUCCESS);
    refused!(rig, Sharing, status!(rig, zeMemPutIpcHandle(rig.context, handle)));
}

#[test]
fn a_dma_buf_must_be_asked_for_when_allocating() {
    let rig = Rig::new();
    let stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD;
    let mut export = tagged!(ze_external_memory_export_fd_t, stype, flags: ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF);
    let stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
    let mut properties = tagged!(ze_memory_allocation_properties_t, stype, pNext: (&raw mut export).cast());

    refused!(
        rig,
        Sharing,
        status!(rig, zeMemGetAllocProperties(rig.context, rig.on_device(8), &mut properties, null_mut()))
    );
}

#[test]
fn virtual_memory_is_whole_pages_mapped_once_and_unmapped_first() {
    let rig = Rig::new();
    let (range, physical): (Memory, _) =
        (get!(rig, zeVirtualMemReserve(rig.context, null(), 4 * MIB)), rig.physical(2 * MIB));
    let list = rig.immediate(0);

    refused!(rig, Argument, status!(rig, zeVirtualMemReserve(rig.context, null(), 3 * MIB, &mut null_mut())));
    refused!(rig, Argument, rig.map(range.wrapping_byte_add(MIB), 2 * MIB, physical));
    refused!(rig, Bounds, rig.map(range.wrapping_byte_add(4 * MIB), 2 * MIB, physical));
    assert_eq!(rig.map(range, 2 * MIB, physical), ZE_RESULT_SUCCESS);
    refused!(rig, Bounds, rig.map(range, MIB, physical));
    refused!(rig, Bounds, rig.try_fill(list, range, &[1], 3 * MIB, NO_EVENT, &[]));
    ok!(rig, zeVirtualMemSetAccessAttribute(rig.context, range, MIB, ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY));
    refused!(rig, Bounds, rig.try_fill(list, range, &[1], 8, NO_EVENT, &[]));
    refused!(rig, Bounds, status!(rig, zeVirtualMemUnmap(rig.context, range, MIB)));
    refused!(rig, Lifetime, status!(rig, zePhysicalMemDestroy(rig.context, physical)));
    refused!(rig, Lifetime, status!(rig, zeVirtualMemFree(rig.context, range, 4 * MIB)));
}

#[test]
fn a_forked_child_may_not_use_its_parents_driver() {
    let rig = Rig::new();

    // SAFETY: The child makes one refused call and leaves, and the parent only waits for it.
    let exit_status = unsafe {
        let child = libc::fork();
        if child == 0 {
            let refused = rig.try_device(8, 0) == ZE_RESULT_ERROR_UNINITIALIZED;
            let reported = rig.driver.breaches().first().is_some_and(|one| one.rule == zectx_drivers::Rule::Fork);
            libc::_exit(if refused && reported { 0 } else { 1 });
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };

    assert_eq!(exit_status, 0);
}

#[test]
#[should_panic = "zeMemAllocDevice broke the Argument rule"]
fn a_breach_fails_the_test() {
    Rig::new().try_device(0, 0);
}

#[test]
#[should_panic = "leaked 1 Context"]
fn a_leak_fails_the_test() {
    let driver = SoftDriver::default();
    let rig = Rig { linked: driver.linked(), context: null_mut(), device: null_mut(), driver };
    ok!(rig, zeContextCreate(rig.linked.handle(), &context_desc(), &mut null_mut()));
}
