//! Trim, the release threshold and decay, and what stays pooled in spite of them.

use std::thread;
use std::time::{Duration, Instant};

use ur_context::{MemoryKind, Place, PoolOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{GIB, KIB, KINDS, MIB, allocate, cycle, free, new_queue};

#[test]
fn a_finish_and_each_trim_leave_no_more_than_they_say() {
    for (kind, size) in KINDS.into_iter().flat_map(|kind| [(kind, 2 * MIB), (kind, MIB)]) {
        let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_release_threshold(32 * MIB));
        let reserved = || bed.monitor().memory().bytes;
        cycle(bed.context(), Place::new(kind, bed.device()), &[size; 64]);
        assert!(reserved() >= 64 * size);

        new_queue(&bed).finish().unwrap();

        assert!((1..=32 * MIB).contains(&reserved()), "{kind} {size}");
        for keep in [8 * MIB, 0] {
            let before = reserved();
            assert_eq!(bed.context().trim(keep).unwrap(), before - reserved());
            assert!(reserved() <= keep, "{kind} {size}");
        }
    }
}

#[test]
fn a_threshold_and_a_trim_of_one_pool_leave_the_others_alone() {
    let bed = TestBed::new();
    let (context, place, queue) = (bed.context(), Place::Device(bed.device()), new_queue(&bed));
    let (default, pool) = (context.default_pool(), context.create_pool(&PoolOptions::new()).unwrap());
    cycle(context, place, &[100]);
    cycle(context, Place::Host, &[100]);
    free(context, pool.allocate(place, 100, 0).unwrap().addr().get());
    let kept = default.stats().current.reserved;

    pool.set_release_threshold(Some(0));
    queue.finish().unwrap();
    assert_eq!((pool.stats().current.reserved, default.stats().current.reserved), (0, kept));

    let returned = default.trim_place(Place::Host, 0).unwrap();
    assert_eq!((default.place_stats(Place::Host).current.reserved, context.reserved_bytes()), (0, kept - returned));
    assert_ne!(kept, returned);
}

#[test]
fn large_blocks_and_large_batches_cost_no_driver_call_after_the_first_round() {
    let batch_first = [&[128 * KIB; 128][..], &[64 * MIB]].concat();
    let block_first = [&[64 * MIB][..], &[128 * KIB; 128]].concat();
    for (kind, sizes) in KINDS.into_iter().flat_map(|kind| [(kind, &batch_first), (kind, &block_first)]) {
        let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_release_threshold(128 * MIB));
        let (monitor, queue) = (bed.monitor(), new_queue(&bed));
        let round = || {
            cycle(bed.context(), Place::new(kind, bed.device()), sizes);
            queue.finish().unwrap();
            (monitor.allocation_calls(), monitor.free_calls(), monitor.calls_to("zeContextMakeMemoryResident"))
        };

        let after_the_first = round();

        (1..100).for_each(|_| assert_eq!(round(), after_the_first, "{kind}"));
    }
}

#[test]
fn ever_larger_requests_do_not_pile_up() {
    for (kind, step) in KINDS.into_iter().flat_map(|kind| [(kind, MIB), (kind, 100 * KIB)]) {
        let bed = TestBed::soft(SoftOptions::new().capacity(3 * GIB as u64));
        for size in (step..=64 * MIB).step_by(step) {
            cycle(bed.context(), Place::new(kind, bed.device()), &[size]);
        }
        assert!(bed.monitor().memory().peak_bytes <= 192 * MIB, "{kind} {step}");
    }
}

#[test]
fn idle_memory_goes_back_with_no_further_call() {
    let bed = TestBed::new().configure(|config| config.with_decay(Duration::from_millis(5)));
    let context = bed.context();
    // The second time, decay has to start again after it had nothing to watch.
    for _ in 0..2 {
        for kind in KINDS {
            cycle(context, Place::new(kind, bed.device()), &[100, 3 * MIB]);
        }
        let deadline = Instant::now() + Duration::from_secs(60);
        while context.reserved_bytes() != 0 {
            assert!(Instant::now() < deadline, "the memory never went back");
            thread::sleep(Duration::from_millis(1));
        }
    }
}

#[test]
fn the_end_of_a_context_returns_its_live_blocks_too() {
    let bed = TestBed::soft(SoftOptions::new());
    let context = bed.new_context(bed.devices());
    allocate(&context, Place::new(MemoryKind::Device, bed.device()), 100);
    allocate(&context, Place::Host, 5 * MIB);

    context.release().unwrap();

    assert_eq!(bed.monitor().memory().bytes, 0);
}

#[test]
fn the_largest_release_threshold_keeps_everything_from_decay() {
    let bed = TestBed::new().configure(|config| config.with_decay(Duration::from_millis(5)));
    let (context, place) = (bed.context(), Place::Device(bed.device()));
    let keeper = context.create_pool(&PoolOptions::new().with_release_threshold(usize::MAX)).unwrap();
    free(context, keeper.allocate(place, 100, 0).unwrap().addr().get());
    cycle(context, place, &[100]);

    let deadline = Instant::now() + Duration::from_secs(60);
    while context.default_pool().stats().current.reserved != 0 {
        assert!(Instant::now() < deadline, "the memory never went back");
        thread::sleep(Duration::from_millis(1));
    }

    assert_eq!(keeper.release_threshold(), Some(usize::MAX));
    assert_ne!(keeper.stats().current.reserved, 0);
}
