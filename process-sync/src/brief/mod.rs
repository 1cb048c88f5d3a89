//! A lock for hot paths. While nobody waits for it, taking it costs one atomic exchange and releasing it a plain store,
//! where an ordinary mutex pays a second exchange. Waiters sleep in the kernel until they are woken.

#[cfg(test)]
mod loom_tests;
mod protocol;
mod sync;

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU32};

use self::protocol::RawLock;
use crate::{Held, Rank};

/// A mutex for short sections that are seldom contended. It has a place in the lock order, and is not poisoned.
#[repr(C)]
pub struct BriefMutex<T> {
    raw: RawLock,
    value: UnsafeCell<T>,
    /// Last, so that the start of the value shares the lock's cache line.
    rank: Rank,
}

// SAFETY: The value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for BriefMutex<T> {}

impl<T> BriefMutex<T> {
    /// Makes an unlocked mutex.
    pub const fn new(rank: Rank, value: T) -> Self {
        let raw = RawLock { locked: AtomicBool::new(false), contention: AtomicU32::new(0), favours_sleepers: false };
        Self { raw, value: UnsafeCell::new(value), rank }
    }

    /// For a lock that many threads may take back to back. Once it is contended, newcomers sleep without spinning,
    /// or on two cores with little, which shortens the longest waits. That slows threads that meet only now and then.
    #[must_use]
    pub const fn favouring_sleepers(mut self) -> Self {
        self.raw.favours_sleepers = true;
        self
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
        self.raw.lock();
        BriefGuard { lock: self, _held }
    }

    /// Takes the mutex if it is free. The order does not apply, since this never waits.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<BriefGuard<'_, T>> {
        self.raw.try_lock().then(|| BriefGuard { lock: self, _held: self.rank.enter_without_blocking() })
    }

    /// The value, which an exclusive borrow needs no lock for.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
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
        self.lock.raw.unlock();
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

    #[test]
    fn a_lock_can_be_tried_only_while_it_is_free() {
        let lock = BriefMutex::new(Rank::LEAVES, ());
        let guard = lock.try_lock().unwrap();
        assert!(lock.try_lock().is_none());
        drop(guard);
        assert!(lock.try_lock().is_some());
    }
}
