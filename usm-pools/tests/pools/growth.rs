//! How much a pool takes from its provider, and when.

use usm_pools::{Error, Strategy};

use crate::{Addresses, KIB, MIB, Rig, random_size};

#[test]
fn freed_neighbours_coalesce_into_one_block() {
    let rig = Rig::new();
    let blocks = [2 * MIB; 8].map(|size| rig.allocate(size));
    [1, 3, 5, 7, 0, 6, 2, 4].into_iter().for_each(|index| rig.free(blocks[index]));

    assert_eq!(rig.allocate(16 * MIB), blocks[0]);
    assert_eq!(rig.provider.allocations(), 1);
}

#[test]
fn a_block_takes_the_smallest_gap_that_holds_it() {
    let rig = Rig::new();
    rig.free(rig.allocate(64 * MIB));
    let [wide, _, snug, _, narrow, _] = [9, 2, 5, 2, 3, 2].map(|size| rig.allocate(size * MIB));
    [wide, snug, narrow].into_iter().for_each(|block| rig.free(block));

    assert_eq!(rig.allocate(4 * MIB), snug);
}

#[test]
fn a_small_block_does_not_pin_a_huge_segment() {
    let rig = Rig::new();
    rig.free(rig.allocate(1024 * MIB));
    rig.allocate(100);

    assert_eq!(rig.trim(0), 1024 * MIB);
}

#[test]
fn blocks_cached_in_one_class_make_room_for_another() {
    let rig = Rig::new();
    for size in (64 * KIB..=MIB).step_by(64 * KIB) {
        rig.free(rig.allocate(size));
    }
    assert_eq!(rig.provider.allocations(), 1);
}

#[test]
fn a_cached_block_among_large_ones_makes_room_for_them() {
    let rig = Rig::new();
    rig.free(rig.allocate(16 * MIB));
    rig.free(rig.allocate(100));

    rig.allocate(16 * MIB);

    assert_eq!(rig.provider.allocations(), 1);
}

#[test]
fn a_cached_block_elsewhere_stays_while_the_pool_grows_for_a_large_one() {
    let rig = Rig::new();
    rig.free(rig.allocate(100));

    rig.allocate(16 * MIB);

    assert_eq!(rig.heap.returnable_bytes(&rig.pool), 0);
    assert_eq!(rig.trim(0), 2 * MIB);
}

#[test]
fn churn_stops_calling_the_provider() {
    let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
    let mut blocks: Vec<_> = (0..1000).map(|_| rig.allocate(random_size(&mut random, MIB))).collect();
    let mut churn = |steps| {
        for _ in 0..steps {
            rig.free(blocks.swap_remove(random.usize(..1000)));
            blocks.push(rig.allocate(random_size(&mut random, MIB)));
        }
        rig.provider.allocations()
    };

    let warm = churn(100_000);

    assert!(churn(100_000) <= warm + 2);
    let peak = rig.heap.stats(&rig.pool).peak;
    assert!(peak.reserved < 2 * peak.live, "{peak:?}");
}

#[test]
fn padding_stays_within_the_largest_allocation() {
    let mut provider = Addresses::new();
    provider.max_allocation = 5 * MIB;
    let rig = Rig::with(provider, None, |_| {});

    assert_eq!(rig.provider.holding(rig.allocate(2 * MIB)).unwrap().1, 4 * MIB);
}

#[test]
fn the_last_bytes_of_a_memory_can_be_allocated_in_any_size() {
    for size in [1, 300 * KIB, MIB, 3 * MIB] {
        let capacity = size.next_multiple_of(256);
        for strategy in [Strategy::Disjoint, Strategy::Whole] {
            let rig = Rig::with(Addresses::of_capacity(capacity), None, |options| options.strategy = strategy);
            rig.allocate(size);
            assert!(matches!(rig.try_allocate(1), Err(Error::OutOfMemory(_))), "{size} {strategy:?}");
        }
    }
}

#[test]
fn a_full_memory_still_serves_from_the_gaps_of_either_kind_of_segment() {
    let rig = Rig::with(Addresses::of_capacity(64 * MIB), None, |_| {});
    rig.free(rig.allocate(64 * MIB));
    rig.allocate(2 * MIB);
    rig.allocate(100);
    assert_eq!(rig.provider.allocations(), 1);

    let rig = Rig::with(Addresses::of_capacity(2 * MIB), None, |_| {});
    rig.allocate(100);
    rig.allocate(MIB + 1);
    assert_eq!(rig.provider.allocations(), 1);
}

#[test]
fn whole_blocks_of_alternating_sizes_are_all_kept() {
    let rig = Rig::with(Addresses::new(), None, |options| options.strategy = Strategy::Whole);
    for _ in 0..10 {
        [100, 64 * KIB, 3 * MIB].into_iter().for_each(|size| rig.free(rig.allocate(size)));
    }
    assert_eq!(rig.provider.allocations(), 3);
}

#[test]
fn one_threads_peak_of_live_bytes_is_exact() {
    let rig = Rig::new();
    for round in 1..=3 {
        let blocks: Vec<_> =
            [1000, 3 * MIB, 70 * KIB].repeat(round).into_iter().map(|size| rig.allocate(size)).collect();
        blocks.into_iter().rev().for_each(|block| rig.free(block));
    }
    assert_eq!(rig.heap.stats(&rig.pool).peak.live, 3 * (1000 + 3 * MIB + 70 * KIB));

    rig.trim(0);
    rig.heap.reset_peaks();
    assert_eq!((rig.heap.stats(&rig.pool).peak, rig.heap.totals().peak_reserved), Default::default());
}
