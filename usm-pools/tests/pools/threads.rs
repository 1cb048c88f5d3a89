//! Threads' caches, and what other threads can do to them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use usm_pools::{Account, AllocOptions, PoolOptions};

use crate::{Addresses, MIB, Rig, free, random_size};

#[test]
fn no_block_is_handed_out_twice_while_threads_trade_blocks_and_trim() {
    let rig = Rig::with(Addresses::new(), Some(4096 * MIB), |_| {});
    let (live, traded) = (Mutex::new(HashSet::new()), Mutex::new(Vec::new()));
    let work = |seed| {
        let (mut random, mut own) = (fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..10_000 {
            let block = rig.allocate(random_size(&mut random, 4 * MIB));
            assert!(live.lock().unwrap().insert(block));
            own.push(block);
            match random.u16(..1000) {
                0..5 => drop(rig.trim(0)),
                5..10 => drop(rig.heap.stats(&rig.pool)),
                10..50 => std::mem::swap(&mut own, &mut traded.lock().unwrap()),
                _ => {}
            }
            while own.len() > random.usize(..200) {
                let block = own.swap_remove(random.usize(..own.len()));
                live.lock().unwrap().remove(&block);
                rig.free(block);
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || work(seed)))));

    let live = live.into_inner().unwrap();
    assert_eq!(rig.heap.stats(&rig.pool).blocks, live.len());
    live.into_iter().for_each(|block| rig.free(block));
    rig.trim(0);
    assert_eq!((rig.provider.bytes(), rig.heap.stats(&rig.pool).current), Default::default());
}

#[test]
fn exhaustion_empties_the_cache_of_a_thread_that_is_still_running() {
    let (rig, step) = (Rig::with(Addresses::of_capacity(4 * MIB), None, |_| {}), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            [MIB; 4].map(|size| rig.allocate(size)).into_iter().for_each(|block| rig.free(block));
            step.wait();
            step.wait();
        });
        step.wait();
        let result = rig.try_allocate(4 * MIB);
        step.wait();
        assert!(result.is_ok());
    });
}

#[test]
fn threads_that_come_and_go_strand_no_memory() {
    let rig = Rig::new();
    for _ in 0..200 {
        thread::scope(|scope| scope.spawn(|| rig.free(rig.allocate(MIB / 2))).join().unwrap());
    }
    assert_eq!(rig.provider.allocations(), 1);
}

#[test]
fn a_thread_local_destructor_can_allocate_and_free() {
    struct Late(Arc<Rig>, Option<usize>);
    impl Drop for Late {
        fn drop(&mut self) {
            self.1.into_iter().chain([self.0.allocate(100)]).for_each(|block| self.0.free(block));
        }
    }
    thread_local!(static LATE: RefCell<Option<Late>> = const { RefCell::new(None) });

    let rig = Arc::new(Rig::new());
    let late = Late(rig.clone(), None);
    // Destructors run in reverse order of first use, so this one runs after the thread has given up its caches.
    let work = || {
        LATE.with_borrow_mut(|slot| {
            let late = slot.insert(late);
            late.1 = Some(late.0.allocate(100));
        });
    };
    thread::spawn(work).join().unwrap();

    let stats = rig.heap.stats(&rig.pool);
    assert_eq!((stats.allocations, stats.blocks), (2, 0));
}

#[test]
fn more_threads_than_there_are_caches_are_all_served() {
    let (rig, together) = (Rig::new(), Barrier::new(600));
    let work = || {
        let block = rig.allocate(100);
        together.wait();
        rig.free(block);
        block
    };
    let blocks: HashSet<_> = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(MIB / 4).spawn_scoped(scope, work).unwrap();
        (0..600).map(spawn).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!((blocks.len(), rig.heap.stats(&rig.pool).blocks), (600, 0));
}

#[test]
fn a_pool_that_is_off_the_hot_path_stays_off_it_after_another_has_closed() {
    let Rig { heap, pool, provider } = Rig::new();
    for _ in 0..2 {
        free(&heap, heap.allocate(&pool, 100, AllocOptions::new()).unwrap().addr().get()).unwrap();
    }
    heap.close_pool(&pool).unwrap();
    drop(pool);
    let mut options = PoolOptions::default();
    options.hot_path = false;

    let watched = heap.add_pool(provider, Arc::new(Account::new(None, None)), options).unwrap();
    heap.allocate(&watched, 100, AllocOptions::new()).unwrap();

    assert_eq!(heap.allocate_cached(0, 100, 0), None);
}
