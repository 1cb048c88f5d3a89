//! A lock for hot paths. Taking it costs one atomic exchange, and releasing it a plain store.
//!
//! An ordinary mutex pays a second exchange to release, so that it cannot miss a thread that is just going to sleep.
//! This one may miss it, and sleepers therefore wake by themselves every millisecond.

use std::cell::UnsafeCell;
use std::hint;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};

use rustix::thread::futex;

use crate::{Held, Rank};

const SPINS: u32 = 100;
const LONGEST_SLEEP: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

/// A mutex for short sections that are seldom contended. It has a place in the lock order, and is not poisoned.
#[repr(C)]
pub struct BriefMutex<T> {
    locked: AtomicU32,
    sleepers: AtomicU16,
    rank: Rank,
    value: UnsafeCell<T>,
}

// SAFETY: The value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for BriefMutex<T> {}

impl<T> BriefMutex<T> {
    /// Makes an unlocked mutex.
    pub const fn new(rank: Rank, value: T) -> Self {
        Self { locked: AtomicU32::new(0), sleepers: AtomicU16::new(0), rank, value: UnsafeCell::new(value) }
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
        loop {
            for _ in 0..SPINS {
                if self.locked.load(Ordering::Relaxed) == 0 && self.acquire() {
                    return;
                }
                hint::spin_loop();
            }
            self.sleepers.fetch_add(1, Ordering::SeqCst);
            // However the sleep ends, the next step is to try again.
            let _ = futex::wait(&self.locked, futex::Flags::PRIVATE, 1, Some(&LONGEST_SLEEP));
            // A waker clears the count, so that the holder makes one system call and not one for each command.
            let _ = self.sleepers.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1));
        }
    }

    #[cold]
    fn wake(&self) {
        self.sleepers.store(0, Ordering::Relaxed);
        let _ = futex::wake(&self.locked, futex::Flags::PRIVATE, i32::MAX as u32);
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
        if self.lock.sleepers.load(Ordering::Relaxed) != 0 {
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
