//! Runs the lock's protocol, from its own source file, through the schedules and orders of memory operations that loom
//! knows. `membarrier` and the holder's compiler fence are together modelled as two full fences.
//!
//! Loom fails a model if two threads can hold the lock at once, or if one sleeps for ever.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use loom::thread::{self, Thread};

/// What the kernel does when it is asked for the heavy fence.
#[derive(PartialEq)]
enum Kernel {
    Fences,
    Refuses,
    /// It says yes and does nothing, which is how a lock without the fence behaves.
    Pretends,
}

loom::lazy_static! {
    /// The threads asleep in the futex. Loom does not see this mutex, so it orders none of the lock's own accesses.
    static ref ASLEEP: std::sync::Mutex<Vec<Thread>> = Default::default();
}

/// Loom switches threads only before its own operations, so the check and the entry are one step, as in the kernel.
fn sleep(word: &AtomicU32, value: u32) {
    let asleep = &*ASLEEP;
    if word.fetch_add(0, Ordering::Relaxed) == value {
        asleep.lock().unwrap().push(thread::current());
        thread::park();
    }
}

fn wake_one(word: &AtomicU32) {
    let asleep = &*ASLEEP;
    // This tells loom that the order of a wake and a sleep matters.
    word.fetch_add(0, Ordering::Relaxed);
    let woken = asleep.lock().unwrap().pop();
    woken.inspect(|thread| thread.unpark());
}

macro_rules! lock_on_a_kernel_that {
    ($name:ident, $kernel:expr) => {
        #[path = "."]
        mod $name {
            use super::*;

            mod sync {
                pub(super) use loom::sync::atomic::{AtomicBool, AtomicU32};
                use loom::sync::atomic::{Ordering::SeqCst, fence};

                pub(super) use super::super::{sleep, wake_one};
                use super::Kernel;

                pub(super) const SPINS: u32 = 1;
                /// So small that a model sees the lock calm down and be contended again.
                pub(super) const SLEEPERS: u32 = 2;

                /// Loom's own would let the holder finish first, and then no thread would ever sleep.
                pub(super) fn spin_loop() {}

                pub(super) fn has_many_cores() -> bool {
                    true
                }

                pub(super) fn light_fence() {
                    if $kernel == Kernel::Fences {
                        fence(SeqCst);
                    }
                }

                pub(super) fn heavy_fence() -> bool {
                    light_fence();
                    $kernel != Kernel::Refuses
                }

                pub(super) fn nap(_: &AtomicU32, _: u32) {
                    loom::thread::yield_now();
                }
            }

            #[allow(clippy::duplicate_mod, reason = "the same source, over loom's types")]
            #[path = "protocol.rs"]
            mod protocol;

            /// Each thread adds to one counter as often as its entry says, on a lock that starts with this contention.
            pub(super) fn count(rounds: &'static [u32], contention: u32, preemptions: Option<usize>) {
                let mut model = loom::model::Builder::new();
                model.preemption_bound = preemptions;
                model.check(move || {
                    let _ = &*ASLEEP;
                    let (locked, contention) = (AtomicBool::new(false), AtomicU32::new(contention));
                    // To favour sleepers only leaves out spins, as if they had failed.
                    let lock = protocol::RawLock { locked, contention, favours_sleepers: false };
                    let shared = Arc::new((lock, UnsafeCell::new(0)));
                    let add = |rounds: u32| {
                        let shared = Arc::clone(&shared);
                        move || {
                            for _ in 0..rounds {
                                shared.0.lock();
                                // SAFETY: The lock is held, and loom checks that this suffices.
                                shared.1.with_mut(|count| unsafe { *count += 1 });
                                shared.0.unlock();
                            }
                        }
                    };
                    let others: Vec<_> = rounds[1..].iter().map(|&rounds| thread::spawn(add(rounds))).collect();
                    add(rounds[0])();
                    others.into_iter().for_each(|thread| thread.join().unwrap());
                    // SAFETY: The other threads have ended.
                    assert_eq!(shared.1.with(|count| unsafe { *count }), rounds.iter().sum::<u32>());
                });
            }
        }
    };
}

lock_on_a_kernel_that!(fences, Kernel::Fences);
lock_on_a_kernel_that!(refuses, Kernel::Refuses);
lock_on_a_kernel_that!(pretends, Kernel::Pretends);

#[test]
fn the_first_sleeper_is_woken() {
    fences::count(&[1, 1], 0, None);
}

#[test]
fn a_sleeper_is_woken_although_the_holder_takes_the_lock_again_and_it_calms_down() {
    fences::count(&[3, 2], 0, Some(3));
}

#[test]
fn each_of_two_sleepers_is_woken() {
    fences::count(&[2, 1, 1], 0, Some(2));
}

#[test]
fn a_lock_that_was_contended_lately_needs_no_fence() {
    pretends::count(&[1, 1], 2, None);
}

#[test]
fn nobody_sleeps_for_ever_if_the_fence_is_refused() {
    refuses::count(&[1, 1], 0, Some(3));
}

#[test]
#[should_panic(expected = "deadlock")]
fn without_the_fence_the_model_finds_a_lost_wake_up() {
    pretends::count(&[1, 1], 0, None);
}
