//! Runs the biased lock's protocol, from its own source file, through every schedule and every order of memory operations
//! that loom knows. `membarrier` and the owner's compiler fence are together modelled as two full fences.
//!
//! The value is a bin of blocks, used as a pool uses it. Loom fails a test if two threads can touch it at once.

use std::sync::Arc;

use loom::sync::Mutex;
use loom::thread;

macro_rules! lock_with_fence {
    ($name:ident, $light_fence:literal) => {
        #[path = "."]
        mod $name {
            mod sync {
                pub(super) use loom::cell::UnsafeCell;
                pub(super) use loom::sync::atomic::AtomicBool;
                use loom::sync::atomic::{Ordering::SeqCst, fence};
                pub(super) use loom::thread::yield_now;

                pub(super) fn light_fence() {
                    if $light_fence {
                        fence(SeqCst);
                    }
                }

                pub(super) fn heavy_fence() -> bool {
                    fence(SeqCst);
                    true
                }
            }

            #[allow(clippy::duplicate_mod, reason = "the same source, over loom's types")]
            #[path = "protocol.rs"]
            mod protocol;

            /// A pool with one thread's cache.
            pub(super) struct Pool {
                slab: super::Mutex<Vec<u32>>,
                cache: protocol::BiasedLock<Vec<u32>>,
            }

            impl Pool {
                pub(super) fn with_cached(blocks: &[u32]) -> super::Arc<Self> {
                    let cache = protocol::BiasedLock::new(blocks.to_vec());
                    // SAFETY: No other thread exists yet.
                    unsafe { cache.open() };
                    super::Arc::new(Self { slab: super::Mutex::new(Vec::new()), cache })
                }

                /// For the owner alone.
                pub(super) fn use_cache<R>(&self, f: impl Fn(&mut Vec<u32>) -> R) -> R {
                    // SAFETY: The caller is the owner.
                    unsafe { self.cache.enter(|bin| Some(f(bin))) }.unwrap_or_else(|| {
                        let mut slab = self.slab.lock().unwrap();
                        // SAFETY: The caller is the owner, and holds the mutex.
                        unsafe {
                            self.cache.open();
                            self.cache.with_mutex(|bin| (bin.append(&mut slab), f(bin)).1)
                        }
                    })
                }

                /// Returns what the slab then holds.
                pub(super) fn sweep(&self) -> Vec<u32> {
                    let mut slab = self.slab.lock().unwrap();
                    // SAFETY: This thread holds the mutex, and shuts the owner out before it uses the value.
                    unsafe {
                        assert!(protocol::BiasedLock::shut([&self.cache].into_iter(), None));
                        self.cache.with_mutex(|bin| slab.append(bin));
                    }
                    slab.sort_unstable();
                    slab.clone()
                }
            }
        }
    };
}

lock_with_fence!(fenced, true);
lock_with_fence!(unfenced, false);

#[test]
fn a_block_goes_to_the_owner_or_to_a_sweep_but_never_to_both() {
    loom::model(|| {
        let pool = fenced::Pool::with_cached(&[1, 2]);
        let sweeper = thread::spawn({
            let pool = pool.clone();
            move || pool.sweep()
        });
        let taken = pool.use_cache(Vec::pop).unwrap();
        sweeper.join().unwrap();
        assert_eq!(pool.sweep(), [3 - taken]);
    });
}

#[test]
fn no_block_is_lost_when_frees_and_two_sweeps_interleave() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let pool = fenced::Pool::with_cached(&[1]);
        let sweepers = [pool.clone(), pool.clone()].map(|pool| thread::spawn(move || pool.sweep()));
        pool.use_cache(|bin| bin.push(2));
        pool.use_cache(|bin| bin.push(3));
        for sweeper in sweepers {
            assert!(sweeper.join().unwrap().contains(&1));
        }
        assert_eq!(pool.sweep(), [1, 2, 3]);
    });
}

#[test]
fn a_sweep_finds_a_block_that_was_freed_before_it_began() {
    loom::model(|| {
        let (pool, freed) = (fenced::Pool::with_cached(&[]), Arc::new(Mutex::new(false)));
        let sweeper = thread::spawn({
            let (pool, freed) = (pool.clone(), freed.clone());
            move || {
                let was_freed = *freed.lock().unwrap();
                assert!(pool.sweep().contains(&1) || !was_freed);
            }
        });
        pool.use_cache(|bin| bin.push(1));
        *freed.lock().unwrap() = true;
        pool.use_cache(|bin| bin.push(2));
        sweeper.join().unwrap();
    });
}

#[test]
#[should_panic(expected = "Causality violation")]
fn without_the_fence_the_model_finds_a_race() {
    loom::model(|| {
        let pool = unfenced::Pool::with_cached(&[1]);
        let sweeper = thread::spawn({
            let pool = pool.clone();
            move || pool.sweep()
        });
        pool.use_cache(Vec::pop);
        sweeper.join().unwrap();
    });
}
