//! Programs that fit without pooling, and that pooling must not make run out.

use ur_context::{Context, ErrorKind, MemoryKind, Place, PoolOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{GIB, KIB, MIB, allocate, cycle, free, try_allocate};

fn device_of(bytes: usize) -> SoftOptions {
    SoftOptions::new().capacity(bytes as u64).host_capacity(bytes as u64)
}

#[test]
fn a_small_block_does_not_pin_a_large_one_that_was_freed() {
    for kind in [MemoryKind::Device, MemoryKind::Host, MemoryKind::SharedReadOnly] {
        let bed = TestBed::soft(device_of(16 * GIB));
        let (context, place) = (bed.context(), Place::new(kind, bed.device()));
        cycle(context, place, &[10 * GIB]);
        allocate(context, place, 2 * MIB);

        assert!(try_allocate(context, place, 11 * GIB).is_ok(), "{kind}");
    }
}

#[test]
fn scattered_blocks_of_all_contexts_and_pools_strand_an_eighth_together() {
    let bed = TestBed::soft(device_of(512 * MIB));
    let place = Place::Device(bed.device());
    let contexts: Vec<Context> = (0..3).map(|_| bed.new_context(bed.devices())).collect();
    let pools: Vec<_> = contexts
        .iter()
        .flat_map(|context| [context.default_pool(), context.create_pool(&PoolOptions::new()).unwrap()])
        .collect();
    for pool in &pools {
        let blocks: Vec<_> = (0..1000).map(|_| pool.allocate(place, 64 * KIB, 0).unwrap().addr().get()).collect();
        blocks
            .iter()
            .enumerate()
            .filter(|(index, _)| index % 32 != 0)
            .for_each(|(_, &block)| free(pool.context(), block));
    }
    let live = pools.len() * 32 * 64 * KIB;

    assert!(try_allocate(bed.context(), place, 512 * MIB - 512 * MIB / 8 - 8 * MIB - live).is_ok());
}

#[test]
fn a_growing_cache_beside_small_temporaries_gets_as_far_as_without_pooling() {
    let steps = |pooling| {
        let bed = TestBed::soft(device_of(GIB)).configure(|config| config.with_pooling(pooling));
        let (context, place, mut cache) = (bed.context(), Place::Device(bed.device()), 0);
        let fits = |&step: &usize| {
            let Ok(larger) = try_allocate(context, place, step * 16 * MIB) else { return false };
            free(context, std::mem::replace(&mut cache, larger));
            try_allocate(context, place, 2 * MIB).is_ok()
        };
        (1..).take_while(fits).count()
    };

    assert!(8 * steps(true) >= 7 * steps(false));
}

#[test]
fn a_budget_counts_the_whole_pages_that_the_driver_spends() {
    let bed = TestBed::soft(device_of(GIB)).configure(|config| config.with_budget(MIB));

    while try_allocate(bed.context(), Place::Shared(bed.device()), 64).is_ok() {}

    assert_eq!(bed.device().free_memory().free, GIB - MIB);
}

#[test]
fn the_free_memory_query_counts_what_was_just_freed_in_any_context() {
    let bed = TestBed::soft(device_of(4 * GIB));
    let (place, other) = (Place::Device(bed.device()), bed.new_context(bed.devices()));
    let keeper = other.create_pool(&PoolOptions::new().with_release_threshold(usize::MAX)).unwrap();
    free(&other, keeper.allocate(place, GIB, 0).unwrap().addr().get());
    cycle(bed.context(), place, &[GIB, 100]);
    cycle(&other, place, &[GIB]);

    assert_eq!((bed.device().free_memory().free, bed.monitor().memory().bytes), (3 * GIB, GIB));
}

#[test]
fn a_request_larger_than_the_device_is_out_of_memory() {
    let bed = TestBed::soft(device_of(GIB));
    for kind in [MemoryKind::Device, MemoryKind::Shared] {
        let error = try_allocate(bed.context(), Place::new(kind, bed.device()), 2 * GIB).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfDeviceMemory, "{error}");
    }
}
