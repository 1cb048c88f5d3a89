//! A lane's lock. Taking it costs one atomic exchange, and releasing it a plain store.
//!
//! An ordinary mutex pays a second exchange to release, so that it cannot miss a thread that is just going to sleep.
//! This one may miss it, and sleepers therefore wake by themselves every millisecond.

use std::cell::UnsafeCell;
use std::hint;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};

use process_sync::Held;
use rustix::thread::futex;

use super::rank;

const SPINS: u32 = 100;
const LONGEST_SLEEP: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

#[repr(C)]
pub(super) struct LaneLock<T> {
    locked: AtomicU32,
    sleepers: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: The value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for LaneLock<T> {}

impl<T> LaneLock<T> {
    pub(super) fn new(value: T) -> Self {
        Self { locked: AtomicU32::new(0), sleepers: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(super) fn lock(&self) -> LaneGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline(always)]
    pub(super) fn try_lock(&self) -> Option<LaneGuard<'_, T>> {
        let _held = rank::LANE.enter();
        (self.locked.swap(1, Ordering::Acquire) == 0).then(|| LaneGuard { lock: self, _held })
    }

    #[cold]
    fn lock_contended(&self) -> LaneGuard<'_, T> {
        loop {
            for _ in 0..SPINS {
                if self.locked.load(Ordering::Relaxed) == 0
                    && let Some(guard) = self.try_lock()
                {
                    return guard;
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

pub(super) struct LaneGuard<'a, T> {
    lock: &'a LaneLock<T>,
    _held: Held,
}

impl<T> Deref for LaneGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: We hold the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for LaneGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: We hold the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for LaneGuard<'_, T> {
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
        let lock = LaneLock::new(0);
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
