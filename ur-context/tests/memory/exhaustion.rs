//! Budgets, and running out of memory.

use std::sync::Barrier;
use std::thread;

use ur_context::{Command, Error, ErrorKind, MemoryKind, Place, PoolOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{SoftOptions, Sysman};

use crate::{KIB, MIB, allocate, cycle, free, new_queue, pointer, try_allocate};

fn small_device() -> SoftOptions {
    SoftOptions::new().capacity(64 * MIB as u64).host_capacity(64 * MIB as u64)
}

#[test]
fn a_budget_is_a_hard_limit_for_threads_that_ask_at_once() {
    let kinds = [MemoryKind::Device, MemoryKind::Shared, MemoryKind::SharedReadOnly];
    let cases = [(16 * MIB, 8), (6 * MIB, 16), (MIB, 8), (256 * KIB, 3)];
    for (kind, (size, threads)) in kinds.into_iter().flat_map(|kind| cases.map(|case| (kind, case))) {
        let (room, options) = (threads / 2, SoftOptions::new().capacity(256 * MIB as u64).overcommit(true));
        let bed = TestBed::soft(options).configure(|config| config.with_budget(room * size));
        let (context, place, start) = (bed.context(), Place::new(kind, bed.device()), Barrier::new(threads));

        let ask = || (start.wait(), try_allocate(context, place, size)).1;
        let refusals: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..threads).map(|_| scope.spawn(ask)).collect();
            threads.into_iter().filter_map(|thread| thread.join().unwrap().err()).collect()
        });

        assert_eq!(refusals.len(), threads - room, "{kind} {size}");
        assert!(bed.monitor().memory().peak_bytes <= room * size);
        for refusal in refusals {
            assert!(
                refusal.kind() == ErrorKind::OutOfDeviceMemory && refusal.to_string().contains("budget"),
                "{refusal}"
            );
            let Error::OutOfMemory(error) = refusal else { panic!("{refusal}") };
            assert_eq!((error.requested, error.live, error.budget), (size, room * size, Some(room * size)));
        }
    }
}

#[test]
fn each_device_has_its_own_budget_and_the_host_has_none() {
    let bed = TestBed::soft(SoftOptions::new().devices(2)).configure(|config| config.with_budget(8 * MIB));
    for device in bed.devices() {
        allocate(bed.context(), Place::Device(device), 8 * MIB);
        assert!(try_allocate(bed.context(), Place::Shared(device), 1).is_err());
    }
    assert!(try_allocate(bed.context(), Place::Host, 32 * MIB).is_ok());
}

#[test]
fn every_pool_on_the_card_gives_back_before_an_allocation_fails() {
    let bed = TestBed::soft(small_device().tiles(2));
    let (context, device, other) = (bed.context(), bed.device(), bed.new_context(bed.devices()));
    for kind in [MemoryKind::Device, MemoryKind::Shared, MemoryKind::SharedReadOnly] {
        cycle(context, Place::new(kind, device), &[100, 2 * MIB]);
    }
    let pool = context.create_pool(&PoolOptions::new()).unwrap();
    free(context, pool.allocate(Place::Device(device), 100, 0).unwrap().addr().get());
    thread::scope(|scope| drop(scope.spawn(|| cycle(context, Place::Device(device), &[300 * KIB]))));
    cycle(context, Place::Device(&device.sub_devices()[1]), &[100]);
    cycle(&other, Place::Device(device), &[100]);

    assert!(try_allocate(context, Place::Device(device), 64 * MIB).is_ok());
}

#[test]
fn a_free_that_only_awaits_finished_work_is_reclaimed() {
    let bed = TestBed::soft(small_device());
    let (place, queue) = (Place::Device(bed.device()), new_queue(&bed));
    let block = pointer(allocate(bed.context(), place, 48 * MIB));
    let hold = bed.monitor().hold();
    // SAFETY: The block is live until the free that follows in queue order.
    unsafe {
        queue.submit(Command::Fill { dst: block, pattern: &[1], size: KIB }, &[]).unwrap();
        queue.free(block).unwrap();
    }
    assert!(try_allocate(bed.context(), place, 48 * MIB).is_err());

    hold.release();
    bed.monitor().wait_until_idle();

    assert!(try_allocate(bed.context(), place, 48 * MIB).is_ok());
}

#[test]
fn a_segment_is_asked_for_without_its_padding_when_that_is_all_that_fits() {
    let bed = TestBed::soft(SoftOptions::new().capacity(1024 * MIB as u64).used_by_others(1021 * MIB as u64));

    assert!(try_allocate(bed.context(), Place::Device(bed.device()), 3 * MIB).is_ok());
}

#[test]
fn the_error_gives_the_figures_and_the_context_stays_usable() {
    for sysman in [Sysman::Truthful, Sysman::NoModules] {
        let bed = TestBed::soft(small_device().sysman(sysman));
        let (context, place) = (bed.context(), Place::Device(bed.device()));
        cycle(context, place, &[40 * MIB]);
        allocate(context, place, 30 * MIB);

        let Err(Error::OutOfMemory(error)) = try_allocate(context, place, 25 * MIB) else { panic!("no error") };

        assert_eq!(
            (error.requested, error.live, error.idle, error.free),
            (25 * MIB, 30 * MIB, 10 * MIB, Some(24 * MIB))
        );
        assert_eq!((error.budget, error.free_is_estimate), (None, sysman != Sysman::Truthful));
        assert!(
            error.to_string().contains("zeMemAllocDevice returned ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"),
            "{error}"
        );
        cycle(context, place, &[24 * MIB, 10 * MIB]);
    }
}

#[test]
fn running_out_of_pinned_memory_is_a_host_error() {
    let bed = TestBed::soft(small_device());
    allocate(bed.context(), Place::Host, 60 * MIB);

    assert_eq!(try_allocate(bed.context(), Place::Host, 5 * MIB).unwrap_err().kind(), ErrorKind::OutOfHostMemory);
}
