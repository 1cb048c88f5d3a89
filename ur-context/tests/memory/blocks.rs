//! Allocation, free and the pointer query.

use ur_context::{AllocOptions, Error, MemoryKind, Place, PoolOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{EngineGroup, SoftOptions};

use crate::{KIB, KINDS, MIB, allocate, cycle, free, pointer, try_allocate, try_free};

const SIZES: [usize; 5] = [1, 1000, 300 * KIB, MIB + 1, 5 * MIB];

#[test]
fn a_query_on_any_byte_describes_the_callers_block() {
    let bed = TestBed::new();
    let context = bed.context();
    for (kind, size) in KINDS.into_iter().flat_map(|kind| SIZES.map(|size| (kind, size))) {
        let place = Place::new(kind, bed.device());
        let [_neighbour, block] = [size; 2].map(|size| allocate(context, place, size));
        for offset in [0, size / 2, size - 1] {
            let info = context.block_info(pointer(block + offset)).unwrap();
            assert_eq!((info.base.addr().get(), info.size, info.kind), (block, size, kind));
            assert_eq!((info.device.as_ref(), info.pool), (place.device(), None));
        }
        assert!(context.block_info(pointer(block + size)).is_none());
        free(context, block);
        assert!(context.block_info(pointer(block)).is_none());
    }
}

#[test]
fn every_power_of_two_alignment_is_honoured() {
    let bed = TestBed::new();
    for (kind, size) in KINDS.into_iter().flat_map(|kind| [(kind, 100), (kind, MIB + 100)]) {
        for align in (0..24).map(|bits| 1 << bits) {
            let blocks = [(); 2].map(|()| bed.context().allocate(Place::new(kind, bed.device()), size, align).unwrap());
            for block in blocks.map(|block| block.addr().get()) {
                assert!(block.is_multiple_of(align.max(256)), "{kind} {size} {align}");
                free(bed.context(), block);
            }
        }
    }
}

#[test]
fn bad_requests_are_refused_and_change_nothing() {
    let bed = TestBed::new();
    let context = bed.context();
    for place in KINDS.map(|kind| Place::new(kind, bed.device())) {
        cycle(context, place, &[100]);
        let before = context.memory_stats().total();
        for size in [0, usize::MAX, usize::MAX - 255, 1 << 63] {
            assert!(matches!(context.allocate(place, size, 0), Err(Error::InvalidSize { .. })), "{size}");
        }
        for align in [3, 48, 4097, usize::MAX] {
            assert!(matches!(context.allocate(place, 100, align), Err(Error::InvalidAlignment { .. })), "{align}");
        }
        assert!(matches!(context.allocate(place, 100, 1 << 63), Err(Error::InvalidSize { .. })));
        assert_eq!(context.memory_stats().total(), before);
    }
}

#[test]
fn double_interior_and_foreign_frees_are_refused_and_change_nothing() {
    for pooling in [true, false] {
        let bed = TestBed::new().configure(|config| config.with_pooling(pooling));
        let (context, other, on_the_stack) = (bed.context(), bed.new_context(bed.devices()), 0_u8);
        for (kind, size) in KINDS.into_iter().flat_map(|kind| [1000, 5 * MIB].map(|size| (kind, size))) {
            let place = Place::new(kind, bed.device());
            let (live, foreign, freed) =
                (allocate(context, place, size), allocate(&other, place, size), allocate(context, place, size));
            free(context, freed);
            let before = context.memory_stats().total();

            for address in [freed, live + 1, live + 256, foreign, (&raw const on_the_stack).addr(), usize::MAX] {
                assert!(matches!(try_free(context, address), Err(Error::InvalidPointer { .. })), "{kind} {size}");
            }

            assert_eq!(context.memory_stats().total(), before);
            free(context, live);
        }
        free(context, 0);
    }
}

#[test]
fn driver_allocations_that_lie_512_bytes_apart_are_told_apart() {
    let bed =
        TestBed::soft(SoftOptions::new().pack_small_allocations(true)).configure(|config| config.with_pooling(false));
    let place = |index: usize| Place::new(KINDS[index % 4], bed.device());
    let blocks: Vec<_> = (0..200).map(|index| allocate(bed.context(), place(index), 100 + index)).collect();

    for (index, block) in blocks.into_iter().enumerate() {
        let info = bed.context().block_info(pointer(block + 99)).unwrap();
        assert_eq!((info.size, info.kind), (100 + index, place(index).kind()));
        free(bed.context(), block);
    }
    assert_eq!(bed.monitor().memory().bytes, 0);
}

#[test]
fn only_listed_devices_and_their_parts_have_pools() {
    let (bed, elsewhere) =
        (TestBed::soft(SoftOptions::new().devices(2).tiles(2)), TestBed::soft(SoftOptions::new().devices(2)));
    let (tiles, other_tiles) = (bed.devices()[0].sub_devices(), bed.devices()[1].sub_devices());
    let context = bed.new_context(&[bed.devices()[0].clone(), other_tiles[0].clone()]);

    for device in [&bed.devices()[0], &tiles[0], &tiles[1], &other_tiles[0]] {
        let block = allocate(&context, Place::Device(device), 100);
        assert_eq!(bed.monitor().allocation_at(pointer(block)).unwrap().device, device.native().raw());
        free(&context, block);
    }
    for device in [&bed.devices()[1], &other_tiles[1], elsewhere.device()] {
        assert!(matches!(try_allocate(&context, Place::Device(device), 100), Err(Error::InvalidDevice { .. })));
    }
}

#[test]
fn compute_slices_share_the_pools_of_their_device() {
    let bed = TestBed::soft(SoftOptions::new().engine_groups([EngineGroup::compute(4)]));
    let slices = bed.device().compute_slices();
    let block = allocate(bed.context(), Place::Device(&slices[0]), 100);
    free(bed.context(), block);

    assert_eq!(allocate(bed.context(), Place::Device(&slices[3]), 100), block);
    assert_eq!(bed.context().memory_stats().of(Place::Device(bed.device())).allocations, 2);

    let of_one_slice = bed.new_context(&slices[..1]);
    cycle(&of_one_slice, Place::Device(&slices[0]), &[100]);
    assert!(try_allocate(&of_one_slice, Place::Device(&slices[1]), 100).is_err());
}

#[test]
fn ordinary_shared_blocks_are_kept_for_reuse_but_never_packed() {
    let bed = TestBed::soft(SoftOptions::new());
    for (kind, driver_allocations) in [(MemoryKind::Shared, 4), (MemoryKind::SharedReadOnly, 1)] {
        let before = bed.monitor().allocation_calls();
        (0..10).for_each(|_| cycle(bed.context(), Place::new(kind, bed.device()), &[100; 4]));
        assert_eq!(bed.monitor().allocation_calls() - before, driver_allocations, "{kind}");
    }
}

#[test]
fn an_exclusive_block_is_a_whole_driver_allocation_and_goes_back_with_its_free() {
    let bed = TestBed::soft(SoftOptions::new());
    for place in KINDS.map(|kind| Place::new(kind, bed.device())) {
        let block = bed.context().allocate_with(place, 4 * KIB, &AllocOptions::new().with_exclusive(true)).unwrap();
        let allocation = bed.monitor().allocation_at(block.as_ptr()).unwrap();
        assert_eq!((allocation.base, allocation.size), (block.addr().get(), 4 * KIB));

        free(bed.context(), allocation.base);

        assert_eq!(bed.monitor().memory().bytes, 0);
    }
}

#[test]
fn a_block_above_the_allocation_limit_needs_only_the_drivers_extension() {
    let limited = || SoftOptions::new().max_allocation(64 * MIB as u64);
    let with = TestBed::soft(limited());
    let without = TestBed::soft(limited().without_extension("ZE_experimental_relaxed_allocation_limits"));
    for kind in [MemoryKind::Device, MemoryKind::Shared] {
        assert!(try_allocate(with.context(), Place::new(kind, with.device()), 100 * MIB).is_ok());

        let place = Place::new(kind, without.device());
        let error = try_allocate(without.context(), place, 100 * MIB).unwrap_err();
        assert!(error.to_string().contains("UNSUPPORTED_SIZE"), "{error}");
        cycle(without.context(), place, &[60 * MIB; 3]);
        cycle(without.context(), place, &[64 * MIB]);
    }
}

#[test]
fn a_user_made_pool_has_its_own_memory_and_limits() {
    let bed = TestBed::new();
    let (context, place) = (bed.context(), Place::Device(bed.device()));
    let pool = context
        .create_pool(&PoolOptions::new().with_max_poolable(MIB).with_slab_min(4 * MIB).with_budget(8 * MIB))
        .unwrap();
    allocate(context, place, 100);

    let block = pool.allocate(place, 100, 0).unwrap();
    free(context, pool.allocate(place, 2 * MIB, 0).unwrap().addr().get());

    assert_eq!(context.block_info(block.as_ptr()).unwrap().pool.as_ref(), Some(&pool));
    assert_ne!(pool, context.default_pool());
    assert_eq!((pool.stats().current.reserved, pool.place_stats(place).current.live), (4 * MIB, 100));
    assert!(
        matches!(pool.allocate(place, 5 * MIB, 0), Err(Error::OutOfMemory(error)) if error.budget == Some(8 * MIB))
    );
}

#[test]
fn a_dropped_pool_returns_its_memory_as_its_blocks_are_freed() {
    let bed = TestBed::new();
    let (context, place) = (bed.context(), Place::Device(bed.device()));
    for _ in 0..3 {
        let pool = context.create_pool(&PoolOptions::new()).unwrap();
        let [small, large] = [100, 40 * MIB].map(|size| pool.allocate(place, size, 0).unwrap().addr().get());
        free(context, large);

        drop(pool);

        assert!(context.reserved_bytes() < 40 * MIB);
        assert_eq!(context.block_info(pointer(small)).unwrap().size, 100);
        free(context, small);
        assert_eq!(context.reserved_bytes(), 0);
    }
}
