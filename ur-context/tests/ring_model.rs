//! Runs the event ring, from its own source file, through the schedules and orders of memory operations that loom knows.
//!
//! A record passes from its handles back to its ring, or from a ring that ends to its handles. Loom fails a model if
//! the new owner's access is not ordered after the old one's. Each record must also be freed exactly once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize as Count, Ordering};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicUsize;
use loom::thread;

/// How many bodies and anchors exist. Loom does not see this count, so it orders nothing.
type Live = Arc<Count>;

/// Memory whose accesses loom checks. Its end counts as a write.
struct Watched(UnsafeCell<u64>, Live);

// SAFETY: Loom fails the model at any access that would be a race.
unsafe impl Sync for Watched {}

impl Watched {
    fn new(live: &Live) -> Self {
        live.fetch_add(1, Ordering::Relaxed);
        Self(UnsafeCell::new(0), Arc::clone(live))
    }

    fn get(&self) -> u64 {
        // SAFETY: Loom checks the access first.
        self.0.with(|value| unsafe { *value })
    }

    fn set(&self, new: u64) {
        // SAFETY: Loom checks the access first.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.set(0);
        self.1.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A driver event, with the count of those who rely on it without a handle, as an `Arc` keeps it.
struct Signal {
    command: Watched,
    sharers: AtomicUsize,
}

impl Signal {
    fn new(live: &Live) -> Self {
        Self { command: Watched::new(live), sharers: AtomicUsize::new(0) }
    }
}

fn check(model: impl Fn(&Live) + Send + Sync + 'static) {
    loom::model(move || {
        let live = Live::default();
        model(&live);
        assert_eq!(live.load(Ordering::Relaxed), 0, "a record or an anchor was leaked, or freed twice");
    });
}

macro_rules! ring_over {
    ($name:ident, { $($atomics:item)* }) => {
        #[path = "../src/lane"]
        #[allow(dead_code, reason = "the models use only what involves two threads")]
        mod $name {
            use super::*;

            mod atomic {
                pub(super) use loom::sync::atomic::{AtomicU32, AtomicU64};
                $($atomics)*
            }

            #[allow(clippy::duplicate_mod, reason = "the same source, over loom's types")]
            mod ring;
            use ring::{Body, Handle, Ring};

            impl Body for Signal {
                fn is_unshared(&self) -> bool {
                    self.sharers.load(Ordering::Relaxed) == 0
                }

                fn is_inherited(&self) -> bool {
                    false
                }
            }

            /// Gives a command a recycled record or else a new one, as a lane does.
            fn issue(ring: &mut Ring<Signal>, number: u64, live: &Live) -> Handle<Signal> {
                let is_found = ring.find_vacant(number);
                let record = if is_found { ring.vacant(number).unwrap() } else { ring.grow(Signal::new(live)) };
                record.body().command.set(number);
                record.issue(number)
            }

            fn use_and_drop(handle: Handle<Signal>, number: u64) -> thread::JoinHandle<()> {
                thread::spawn(move || assert_eq!((handle.number(), handle.body().command.get()), (number, number)))
            }

            fn end(mut ring: Ring<Signal>, live: &Live) {
                ring.dismantle(|_| Arc::new(Watched::new(live)), |_, _| ());
            }

            pub(super) fn reuse(live: &Live) {
                let mut ring = Ring::new();
                let first = issue(&mut ring, 1, live);
                let users = [use_and_drop(first.clone(), 1), use_and_drop(first, 1)];
                drop(issue(&mut ring, 2, live));
                users.into_iter().for_each(|user| user.join().unwrap());
                end(ring, live);
            }

            pub(super) fn share(live: &Live) {
                let mut ring = Ring::new();
                let handle = issue(&mut ring, 1, live);
                let sharer = thread::spawn(move || {
                    let signal: *const Signal = handle.body();
                    handle.body().sharers.fetch_add(1, Ordering::Relaxed);
                    drop(handle);
                    // SAFETY: The ring frees no record until this thread has been joined.
                    let signal = unsafe { &*signal };
                    assert_eq!(signal.command.get(), 1);
                    signal.sharers.fetch_sub(1, Ordering::Release);
                });
                drop(issue(&mut ring, 2, live));
                sharer.join().unwrap();
                end(ring, live);
            }

            pub(super) fn shrink(live: &Live) {
                let mut ring = Ring::new();
                let (first, second) = (issue(&mut ring, 1, live), issue(&mut ring, 2, live));
                let user = use_and_drop(first, 1);
                ring.shrink(0, 3, usize::MAX, |_| ());
                user.join().unwrap();
                ring.shrink(0, 3, usize::MAX, |_| ());
                assert_eq!((ring.len(), second.body().command.get()), (1, 2));
                end(ring, live);
            }

            pub(super) fn detach(live: &Live) {
                let mut ring = Ring::new();
                let handle = issue(&mut ring, 1, live);
                let other = use_and_drop(handle.clone(), 1);
                let cloner = thread::spawn(move || {
                    let clone = handle.clone();
                    drop(handle);
                    assert_eq!(clone.body().command.get(), 1);
                });
                end(ring, live);
                [other, cloner].into_iter().for_each(|user| user.join().unwrap());
            }
        }
    };
}

ring_over!(as_written, {
    pub(super) use loom::sync::atomic::{Ordering, fence};
});

ring_over!(without_its_fence, {
    pub(super) use loom::sync::atomic::Ordering;
    pub(super) fn fence(_: Ordering) {}
});

mod loom_tests {
    use super::*;

    #[test]
    fn a_record_is_reused_only_after_its_last_handle() {
        check(as_written::reuse);
    }

    #[test]
    fn a_record_is_not_reused_while_a_command_or_a_waiter_shares_its_signal() {
        check(as_written::share);
    }

    #[test]
    fn shrinking_frees_a_record_only_after_its_last_handle() {
        check(as_written::shrink);
    }

    #[test]
    fn when_the_ring_ends_either_it_or_the_last_handle_frees_the_record() {
        check(as_written::detach);
    }

    #[test]
    #[should_panic(expected = "Causality violation")]
    fn without_the_fence_the_model_finds_a_race() {
        check(without_its_fence::share);
    }
}
