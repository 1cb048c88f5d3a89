//! A lock for hot paths. Taking it costs one atomic exchange, and releasing it a plain store.
//!
//! An ordinary mutex pays a second exchange to release, so that it cannot miss a thread that is just going to sleep.
//! This one may miss it, so a sleeper also wakes by itself: after a millisecond, and then ever less often.

use std::cell::UnsafeCell;
use std::hint;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use rustix::io::Errno;
use rustix::thread::futex;

use crate::{Held, Rank};

const SPINS: u32 = 100;
const FIRST_SLEEP_NANOS: i64 = 1_000_000;
const LONGEST_SLEEP_NANOS: i64 = 32 * FIRST_SLEEP_NANOS;

/// A mutex for short sections that are seldom contended. It has a place in the lock order, and is not poisoned.
#[repr(C)]
pub struct BriefMutex<T> {
    locked: AtomicU32,
    /// Whether the next release should wake a thread.
    contended: AtomicBool,
    rank: Rank,
    value: UnsafeCell<T>,
}

// SAFETY: The value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for BriefMutex<T> {}

impl<T> BriefMutex<T> {
    /// Makes an unlocked mutex.
    pub const fn new(rank: Rank, value: T) -> Self {
        Self { locked: AtomicU32::new(0), contended: AtomicBool::new(false), rank, value: UnsafeCell::new(value) }
    }

    /// Blocks until the mutex is ours.
    ///
    /// # Panics
    ///
    /// In a debug build, if this breaks the lock order.
    #[inline(always)]
    #[track_caller]
    pub fn lock(&self) -> BriefGuard<'_, T> {
        let _held = self.rank.enter();
        if !self.acquire() {
            self.acquire_contended();
        }
        BriefGuard { lock: self, _held }
    }

    /// Takes the mutex if it is free. The order does not apply, since this never waits.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<BriefGuard<'_, T>> {
        self.acquire().then(|| BriefGuard { lock: self, _held: self.rank.enter_without_blocking() })
    }

    /// The value, which an exclusive borrow needs no lock for.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline(always)]
    fn acquire(&self) -> bool {
        self.locked.swap(1, Ordering::Acquire) == 0
    }

    #[cold]
    fn acquire_contended(&self) {
        let spin = |_| {
            hint::spin_loop();
            self.locked.load(Ordering::Relaxed) == 0 && self.acquire()
        };
        if (0..SPINS).any(spin) {
            return;
        }
        let mut sleep = futex::Timespec { tv_sec: 0, tv_nsec: FIRST_SLEEP_NANOS };
        loop {
            // It stays set when we get the lock, so that our own release wakes the next sleeper.
            self.contended.store(true, Ordering::SeqCst);
            if self.acquire() {
                return;
            }
            let timed_out = futex::wait(&self.locked, futex::Flags::PRIVATE, 1, Some(&sleep)) == Err(Errno::TIMEDOUT);
            // Hundreds of sleepers that all woke every millisecond would keep a descheduled holder from running.
            sleep.tv_nsec = if timed_out { (2 * sleep.tv_nsec).min(LONGEST_SLEEP_NANOS) } else { FIRST_SLEEP_NANOS };
        }
    }

    #[cold]
    fn wake(&self) {
        self.contended.store(false, Ordering::SeqCst);
        // Nobody may be asleep, and whoever is wakes by itself in the end.
        let _ = futex::wake(&self.locked, futex::Flags::PRIVATE, 1);
    }
}

/// Holds a [`BriefMutex`] until it is dropped.
#[must_use]
pub struct BriefGuard<'a, T> {
    lock: &'a BriefMutex<T>,
    _held: Held,
}

impl<T> Deref for BriefGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: We hold the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for BriefGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: We hold the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for BriefGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.locked.store(0, Ordering::Release);
        if self.lock.contended.load(Ordering::Relaxed) {
            self.lock.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn no_update_is_lost_even_when_holders_are_descheduled() {
        let lock = BriefMutex::new(Rank::LEAVES, 0);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for round in 0..5_000 {
                        let mut guard = lock.lock();
                        let seen = *guard;
                        if round % 500 == 0 {
                            thread::yield_now();
                        }
                        *guard = seen + 1;
                    }
                });
            }
        });
        assert_eq!(*lock.lock(), 20_000);
    }
}
