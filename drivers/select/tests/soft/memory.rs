//! Capacity, addresses, contents and sharing.

use std::ptr::{null, null_mut};
use std::thread;

use level_zero_sys::*;
use zectx_drivers::{AllocationKind, ObjectKind, SoftOptions};

use crate::rig::*;

#[test]
fn a_device_fills_up_in_pages_unless_it_overcommits() {
    for (overcommit, beyond) in [(false, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY), (true, ZE_RESULT_SUCCESS)] {
        let rig = Rig::with(SoftOptions::new().capacity(4 << 20).used_by_others(1 << 20).overcommit(overcommit));
        let (large, _page) = (rig.on_device(3 * MIB - (64 << 10)), rig.on_device(1));

        assert_eq!(rig.try_device(1, 0), beyond);
        assert_eq!(rig.free(large), ZE_RESULT_SUCCESS);
        assert_eq!(rig.try_device(2 * MIB, 0), ZE_RESULT_SUCCESS);
    }
}

#[test]
fn relaxed_limits_lift_the_largest_allocation_to_the_memory_size() {
    let rig = Rig::with(SoftOptions::new().capacity(8 << 20).max_allocation(1 << 20));
    let stype = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC;
    let relaxed = tagged!(ze_relaxed_allocation_limits_exp_desc_t, stype, flags: 1);
    let desc = ze_device_mem_alloc_desc_t { pNext: (&raw const relaxed).cast(), ..device_desc() };
    let allocate = |size| status!(rig, zeMemAllocDevice(rig.context, &desc, size, 0, rig.device, &mut null_mut()));

    assert_eq!(rig.try_device(MIB + 1, 0), ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
    assert_eq!([allocate(usize::MAX), allocate(9 * MIB)], [ZE_RESULT_ERROR_UNSUPPORTED_SIZE; 2]);
    assert_eq!(allocate(8 * MIB), ZE_RESULT_SUCCESS);
}

#[test]
fn a_huge_allocation_is_usable_and_starts_as_poison() {
    let rig = Rig::new();
    let (size, list) = (24 << 30, rig.immediate(0));
    let last = rig.on_device(size).wrapping_byte_add(size - 16);

    rig.fill(list, last, 1, NO_EVENT, &[]);
    rig.finish(list);

    assert_eq!(rig.read::<u8>(last, 16), [[1; 8], [0xa5; 8]].concat());
    assert_eq!(rig.byte(rig.on_host(8)), 0xa5);
    assert_eq!(rig.driver.memory_on(rig.device, AllocationKind::Device).peak_bytes, size);
}

#[test]
fn addresses_show_the_real_drivers_quirks_only_when_asked_to() {
    for quirks in [true, false] {
        let options = SoftOptions::new().tag_device_pointers(quirks).ignore_host_alignment(quirks);
        let rig = Rig::with(options.reuse_addresses(quirks).pack_small_allocations(quirks));
        let host: Memory = get!(rig, zeMemAllocHost(rig.context, &host_desc(), 8, MIB));
        let device: Memory = get!(rig, zeMemAllocDevice(rig.context, &device_desc(), MIB, 16 * MIB, rig.device));
        let (first, second, freed) = (rig.on_device(8), rig.on_device(8), rig.on_device(MIB));
        rig.free(freed);

        assert!(device.addr().is_multiple_of(16 * MIB));
        assert_eq!(device.addr() >> 48 == 0xff00, quirks);
        assert_eq!(!host.addr().is_multiple_of(MIB), quirks);
        assert_eq!(second.addr().abs_diff(first.addr()) == 512, quirks);
        assert_eq!(rig.on_device(MIB) == freed, quirks);
    }
}

#[test]
fn a_deferred_free_returns_at_once_and_gives_the_memory_back_after_its_work() {
    let rig = Rig::with(SoftOptions::new().capacity(1 << 20));
    let (list, memory, hold) = (rig.immediate(0), rig.on_device(MIB), rig.driver.hold());
    rig.fill(list, memory, 1, NO_EVENT, &[]);

    rig.free_with(memory, ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE);

    assert_eq!(rig.try_device(1, 0), ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    hold.release();
    rig.finish(list);
    assert_eq!(rig.try_device(MIB, 0), ZE_RESULT_SUCCESS);
}

#[test]
fn a_blocking_free_waits_for_its_work() {
    let rig = Rig::new();
    let (list, memory, copy) = (rig.immediate(0), rig.on_device(8).addr(), rig.on_host(8));
    rig.fill(list, memory as Memory, 7, NO_EVENT, &[]);
    rig.finish(list);

    thread::scope(|scope| {
        let _hold = rig.driver.hold();
        rig.copy(list, copy, memory as Memory, 8);
        let freeing =
            scope.spawn(|| rig.free_with(memory as Memory, ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE));
        rig.driver.wait_until_blocked(1);
        assert!(!freeing.is_finished());
    });

    assert_eq!(rig.byte(copy), 7);
    assert_eq!(rig.free(copy), ZE_RESULT_SUCCESS);
}

#[test]
fn another_instance_shares_exported_bytes_in_both_directions() {
    for (packed, host) in [(false, false), (true, false), (false, true), (true, true)] {
        let (exporter, importer) = (Rig::with(SoftOptions::new().pack_small_allocations(packed)), Rig::new());
        let [_neighbour, memory] = [(); 2].map(|()| if host { exporter.on_host(16) } else { exporter.on_device(16) });
        let (ours, theirs) = (exporter.immediate(0), importer.immediate(0));
        exporter.fill(ours, memory, 3, NO_EVENT, &[]);
        exporter.finish(ours);

        let handle = get!(exporter, zeMemGetIpcHandle(exporter.context, memory));
        let opened: Memory = get!(importer, zeMemOpenIpcHandle(importer.context, importer.device, handle, 0));
        importer.fill(theirs, opened.wrapping_byte_add(8), 4, NO_EVENT, &[]);
        importer.finish(theirs);

        assert_eq!(importer.byte(opened), 3);
        assert_eq!(exporter.read::<u8>(memory, 16), [[3; 8], [4; 8]].concat());
    }
}

#[test]
fn physical_memory_keeps_its_bytes_from_one_mapping_to_the_next() {
    let rig = Rig::new();
    let range: Memory = get!(rig, zeVirtualMemReserve(rig.context, null(), 4 * MIB));
    let ([low, high], list) = ([(); 2].map(|()| rig.physical(2 * MIB)), rig.immediate(0));
    let middle = range.wrapping_byte_add(2 * MIB);
    assert_eq!([rig.map(range, 2 * MIB, low), rig.map(middle, 2 * MIB, high)], [ZE_RESULT_SUCCESS; 2]);
    rig.fill(list, middle.wrapping_byte_sub(4), 9, NO_EVENT, &[]);
    rig.finish(list);

    ok!(rig, zeVirtualMemUnmap(rig.context, range, 4 * MIB));
    assert_eq!(rig.map(range, 2 * MIB, high), ZE_RESULT_SUCCESS);

    assert_eq!(rig.read::<u8>(range, 5), [9, 9, 9, 9, 0xa5]);
    assert_eq!(rig.driver.memory_of(AllocationKind::Device).bytes, 4 * MIB);
}

#[test]
fn counts_fall_on_release_and_peaks_stay() {
    let rig = Rig::new();
    let (_kept, freed) = (rig.on_host(10), rig.on_device(100));

    rig.free(freed);

    assert_eq!((rig.driver.live(ObjectKind::Allocation), rig.driver.peak_live(ObjectKind::Allocation)), (1, 2));
    assert_eq!((rig.driver.memory().bytes, rig.driver.memory().peak_bytes), (10, 110));
}
