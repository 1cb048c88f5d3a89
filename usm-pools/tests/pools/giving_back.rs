//! When idle memory goes back to the provider.

use std::sync::Arc;
use std::time::{Duration, Instant};

use usm_pools::{Account, AllocOptions, PoolOptions};

use crate::{Addresses, KIB, MIB, Rig, pointer};

const DELAY: Duration = Duration::from_secs(4);

fn decay_at(rig: &Rig, start: Instant, seconds: u64) -> usize {
    rig.heap.decay(&rig.pool, start + Duration::from_secs(seconds), DELAY, 0).unwrap()
}

#[test]
fn memory_decays_only_after_it_has_been_idle_for_the_whole_delay() {
    for size in [100, 8 * MIB] {
        let (rig, start) = (Rig::new(), Instant::now());
        rig.free(rig.allocate(size));
        let reserved = rig.provider.bytes();
        assert_eq!(decay_at(&rig, start, 0) + decay_at(&rig, start, 3), 0);

        rig.free(rig.allocate(size));

        assert_eq!(decay_at(&rig, start, 4) + decay_at(&rig, start, 7), 0);
        assert_eq!(decay_at(&rig, start, 8), reserved);
    }
}

#[test]
fn decay_leaves_live_blocks_and_what_it_is_told_to_keep() {
    let (rig, start) = (Rig::new(), Instant::now());
    let [live, first, second] = [40 * MIB; 3].map(|size| rig.allocate(size));
    rig.free(first);
    rig.free(second);
    decay_at(&rig, start, 0);

    assert_eq!(rig.heap.decay(&rig.pool, start + DELAY, DELAY, 80 * MIB).unwrap(), 40 * MIB);
    assert_eq!(decay_at(&rig, start, 100), 40 * MIB);
    assert!(rig.provider.holding(live).is_some());
}

#[test]
fn a_trim_spares_a_large_segment_when_a_small_one_is_enough() {
    let rig = Rig::new();
    [40 * MIB, 400 * MIB].map(|size| rig.allocate(size)).into_iter().for_each(|block| rig.free(block));

    assert_eq!(rig.trim(410 * MIB), 40 * MIB);
}

#[test]
fn a_pinned_segment_goes_back_only_when_it_is_unpinned() {
    let rig = Rig::new();
    let block = rig.heap.allocate(&rig.pool, MIB, AllocOptions::new().with_exclusive(true)).unwrap().addr().get();
    let pin = rig.heap.pin(pointer(block)).unwrap();
    rig.free(block);
    assert_eq!((rig.trim(0), rig.provider.bytes()), (0, MIB));

    rig.heap.unpin(pin);

    assert_eq!(rig.provider.bytes(), 0);
}

#[test]
fn a_closed_pool_keeps_its_live_blocks_and_then_returns_their_memory() {
    let rig = Rig::new();
    let add = || rig.heap.add_pool(rig.provider.clone(), Arc::new(Account::new(None, None)), PoolOptions::default());
    for _ in 0..3 {
        let pool = add().unwrap();
        assert_eq!(rig.heap.stats(&pool), Default::default());
        let blocks = [100, 100, 4 * MIB].map(|size| rig.heap.allocate(&pool, size, AllocOptions::new()).unwrap());
        rig.free(blocks[0].addr().get());

        rig.heap.close_pool(&pool).unwrap();

        blocks[1..].iter().for_each(|block| rig.free(block.addr().get()));
        assert_eq!(rig.provider.bytes(), 0);
    }
}

/// The only test with an idle limit, since that counts over the whole process.
#[test]
fn the_idle_limit_counts_every_heap_and_follows_trims() {
    let limited = |limit| Rig::with(Addresses::new(), None, |options| options.idle_limit = Some(limit));
    let (first, second) = (limited(50 * MIB), limited(50 * MIB));
    first.free(first.allocate(40 * MIB));
    second.free(second.allocate(40 * MIB));
    assert_eq!((first.provider.bytes(), second.provider.bytes()), (40 * MIB, 0));

    first.trim(0);
    second.free(second.allocate(40 * MIB));
    assert_eq!(second.provider.bytes(), 40 * MIB);
    drop(second);

    let tight = limited(256 * KIB);
    [128 * KIB; 40].map(|size| tight.allocate(size)).into_iter().for_each(|block| tight.free(block));
    assert!((1..=256 * KIB).contains(&tight.provider.bytes()));
}

#[test]
fn dropping_the_heap_returns_live_blocks_too() {
    let rig = Rig::new();
    for size in [100, 4 * MIB] {
        rig.allocate(size);
    }
    drop(rig.heap);
    assert_eq!(rig.provider.bytes(), 0);
}
