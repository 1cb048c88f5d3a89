//! Locks outside the lock order, for drivers, which are called under their client's locks and never call back.
//!
//! Like [`crate::Mutex`] they are the standard library's, so a forked child can make and use new ones, and a panic
//! does not poison them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{self, PoisonError};
pub use std::sync::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};
use std::time::Instant;

/// A mutex.
#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    /// Makes an unlocked one.
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    /// Blocks until it is ours.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The value, which an exclusive borrow needs no lock for.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A lock for many readers or one writer. A waiting writer holds back new readers, so no thread reads twice at once.
#[derive(Debug, Default)]
pub struct RwLock<T>(sync::RwLock<T>);

impl<T> RwLock<T> {
    /// Blocks until there is no writer.
    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Blocks until it is ours alone.
    #[inline]
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The value, which an exclusive borrow needs no lock for.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A condition variable whose notifications cost no system call while nobody waits.
#[derive(Debug, Default)]
pub struct Condvar {
    inner: sync::Condvar,
    /// Raised under the mutex, so whoever changes the condition under it afterwards sees the waiter.
    waiters: AtomicUsize,
}

impl Condvar {
    /// Makes one that nobody waits on.
    pub fn new() -> Self {
        Self::default()
    }

    /// Unlocks the mutex until notified, or until the deadline if there is one. It may also return for no reason.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>, deadline: Option<Instant>) -> MutexGuard<'a, T> {
        self.waiters.fetch_add(1, Ordering::Relaxed);
        let guard = match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(left) => self.inner.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0,
            None => self.inner.wait(guard).unwrap_or_else(PoisonError::into_inner),
        };
        self.waiters.fetch_sub(1, Ordering::Relaxed);
        guard
    }

    /// Waits while `blocked` holds and the deadline, if there is one, has not passed.
    pub fn wait_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        deadline: Option<Instant>,
        blocked: impl Fn(&T) -> bool,
    ) -> MutexGuard<'a, T> {
        while blocked(&guard) && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            guard = self.wait(guard, deadline);
        }
        guard
    }

    /// Wakes every waiter. The condition must have been changed under the mutex.
    #[inline]
    pub fn notify_all(&self) {
        if self.waiters.load(Ordering::Relaxed) > 0 {
            self.inner.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn two_threads_that_take_turns_miss_no_notification() {
        let (turn, changed) = (Mutex::new(0), Condvar::new());
        let play = |first: u32| {
            for mine in (first..2000).step_by(2) {
                *changed.wait_while(turn.lock(), None, |turn| *turn != mine) += 1;
                changed.notify_all();
            }
        };

        thread::scope(|scope| {
            scope.spawn(|| play(1));
            play(0);
        });

        assert_eq!(*turn.lock(), 2000);
    }

    #[test]
    fn a_panic_under_a_lock_leaves_it_usable() {
        let value = Mutex::new(1);
        let panic_under_it = || {
            let _held = value.lock();
            panic!("under the lock");
        };

        assert!(thread::scope(|scope| scope.spawn(panic_under_it).join()).is_err());

        assert_eq!(*value.lock(), 1);
    }
}
