//! What a pool needs of the process, and what it leaves behind.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;

use usm_pools::{Account, AllocOptions, Allocation, Pool, PoolOptions, Provider, Request};

use crate::{Addresses, KIB, MIB, Rig, pointer};

impl Rig {
    /// A pool holds its provider until it is freed, so the provider's count of references counts the pools.
    fn pools_alive(&self) -> usize {
        Arc::strong_count(&self.provider) - 1
    }

    fn used_pool(&self) -> (Arc<Pool>, [usize; 2]) {
        let mut options = PoolOptions::default();
        options.label = 1;
        let pool = self.heap.add_pool(self.provider.clone(), Arc::new(Account::new(None, None)), options).unwrap();
        let blocks =
            [100, 4 * MIB].map(|size| self.heap.allocate(&pool, size, AllocOptions::new()).unwrap().addr().get());
        (pool, blocks)
    }

    /// Another test's thread may be in a look-up, which puts the freeing off until the next call.
    fn settles_at(&self, pools: usize) -> bool {
        (0..1_000_000).any(|_| (self.heap.pools(), thread::yield_now(), self.pools_alive() == pools).2)
    }
}

#[test]
fn a_pool_is_freed_once_it_has_no_handle_and_no_block() {
    let rig = Rig::new();
    let pools: Vec<_> = (0..100).map(|_| rig.used_pool()).collect();
    let mut blocks = Vec::new();
    for (pool, own) in pools {
        rig.heap.remove_pool(pool).unwrap();
        blocks.extend(own);
    }
    assert_eq!(rig.pools_alive(), 101);

    blocks.iter().for_each(|&block| rig.free(block));

    assert!(rig.settles_at(1));
    assert!(blocks.iter().all(|&block| crate::free(&rig.heap, block).is_err()));
}

#[test]
fn queries_of_stale_pointers_are_safe_while_pools_come_and_go() {
    let (rig, done) = (Rig::new(), AtomicBool::new(false));
    let cycle = || {
        let (pool, blocks) = rig.used_pool();
        blocks.into_iter().for_each(|block| rig.free(block));
        rig.heap.remove_pool(pool).unwrap();
        blocks
    };
    let [small, large] = cycle();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                assert!(matches!(rig.heap.small_bytes_from(pointer(small)), None | Some(100)));
                assert!(rig.heap.block_info(pointer(large)).is_none_or(|block| block.size == 4 * MIB));
            }
        });
        let same_addresses = (0..500).all(|_| cycle() == [small, large]);
        done.store(true, Ordering::Relaxed);
        assert!(same_addresses);
    });
    assert!(rig.settles_at(1));
}

#[test]
#[cfg_attr(debug_assertions, ignore = "the frames of a debug build are several times larger")]
fn the_first_allocations_fit_a_stack_of_16_kib() {
    let work = || [100, 4 * MIB].map(|size| Rig::new().allocate(size));
    thread::Builder::new().stack_size(16 * KIB).spawn(work).unwrap().join().unwrap();
}

/// Lets no allocation return until two are under way.
struct InPairs(Addresses, Barrier);

impl Provider for InPairs {
    fn allocate(&self, request: Request) -> usm_pools::Result<Box<dyn Allocation>> {
        self.1.wait();
        self.0.allocate(request)
    }
}

#[test]
fn a_thread_that_is_blocked_in_the_provider_holds_up_no_other() {
    let rig = Rig::with(InPairs(Addresses::new(), Barrier::new(2)), None, |_| {});
    thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(|| rig.allocate(2 * MIB)))));
    assert_eq!(rig.provider.0.allocations(), 2);
}
