//! A mutex and a condition variable that take part in the lock order.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Instant;

use crate::{Held, Rank};

/// A mutex with a place in the lock order. It is not poisoned by a panic.
pub struct Mutex<T> {
    rank: Rank,
    inner: parking_lot::Mutex<T>,
}

impl<T> Mutex<T> {
    /// Makes an unlocked mutex.
    pub const fn new(rank: Rank, value: T) -> Self {
        Self { rank, inner: parking_lot::Mutex::new(value) }
    }

    /// Blocks until the mutex is ours.
    ///
    /// # Panics
    ///
    /// In a debug build, if this breaks the lock order.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let held = self.rank.enter();
        MutexGuard { inner: self.inner.lock(), _held: held }
    }

    /// Takes the mutex if it is free. The order does not apply, since this never waits.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let inner = self.inner.try_lock()?;
        Some(MutexGuard { inner, _held: self.rank.enter_without_blocking() })
    }

    /// The value, which an exclusive borrow needs no lock for.
    pub fn get_mut(&mut self) -> &mut T {
        self.inner.get_mut()
    }

    /// Gives up the mutex for its value.
    pub fn into_inner(self) -> T {
        self.inner.into_inner()
    }
}

impl<T: fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

/// Holds a [`Mutex`] until it is dropped.
#[must_use]
pub struct MutexGuard<'a, T> {
    inner: parking_lot::MutexGuard<'a, T>,
    _held: Held,
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

/// A condition variable for [`Mutex`].
#[derive(Debug, Default)]
pub struct Condvar(parking_lot::Condvar);

impl Condvar {
    /// Makes one that nobody waits on.
    pub const fn new() -> Self {
        Self(parking_lot::Condvar::new())
    }

    /// Unlocks the mutex until notified.
    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        self.0.wait(&mut guard.inner);
    }

    /// Unlocks the mutex until notified or until the deadline. Returns whether the deadline passed.
    pub fn wait_until<T>(&self, guard: &mut MutexGuard<'_, T>, deadline: Instant) -> bool {
        self.0.wait_until(&mut guard.inner, deadline).timed_out()
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Mutex<()>, Mutex<()>) {
        (Mutex::new(Rank::LANES, ()), Mutex::new(Rank::POOLS, ()))
    }

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic(expected = "lock order: rank 32 taken under rank 80")]
    fn an_outer_lock_may_not_be_taken_under_an_inner_one() {
        let (outer, inner) = pair();
        let _inner = inner.lock();
        let _outer = outer.lock();
    }

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic(expected = "lock order")]
    fn trying_a_second_lock_of_a_rank_does_not_hide_the_first() {
        let ((outer, inner), (_, other)) = (pair(), pair());
        let _inner = inner.lock();
        drop(other.try_lock());
        let _outer = outer.lock();
    }

    #[test]
    fn an_outer_lock_may_be_tried_under_an_inner_one() {
        let (outer, inner) = pair();
        let _inner = inner.lock();
        assert!(outer.try_lock().is_some());
    }
}
