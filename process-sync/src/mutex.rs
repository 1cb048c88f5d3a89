//! A mutex and a condition variable that take part in the lock order.
//!
//! They are the standard library's, whose sleepers only the kernel knows. Locks that keep one table of sleepers for
//! the process, as `parking_lot`'s do, would leave a forked child with entries for threads that it does not have.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{self, PoisonError, TryLockError};
use std::time::Instant;

use crate::{Held, Rank};

/// A mutex with a place in the lock order. It is not poisoned by a panic.
pub struct Mutex<T> {
    rank: Rank,
    inner: sync::Mutex<T>,
}

impl<T> Mutex<T> {
    /// Makes an unlocked mutex.
    pub const fn new(rank: Rank, value: T) -> Self {
        Self { rank, inner: sync::Mutex::new(value) }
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
        MutexGuard { inner: Some(self.inner.lock().unwrap_or_else(PoisonError::into_inner)), _held: held }
    }

    /// Takes the mutex if it is free. The order does not apply, since this never waits.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let inner = match self.inner.try_lock() {
            Ok(inner) => inner,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(MutexGuard { inner: Some(inner), _held: self.rank.enter_without_blocking() })
    }

    /// The value, which an exclusive borrow needs no lock for.
    pub fn get_mut(&mut self) -> &mut T {
        self.inner.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives up the mutex for its value.
    pub fn into_inner(self) -> T {
        self.inner.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

const LOCKED: &str = "a guard lacks its lock only during a wait";

/// Holds a [`Mutex`] until it is dropped.
#[must_use]
pub struct MutexGuard<'a, T> {
    inner: Option<sync::MutexGuard<'a, T>>,
    _held: Held,
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.inner.as_ref().expect(LOCKED)
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.inner.as_mut().expect(LOCKED)
    }
}

/// A condition variable for [`Mutex`]. A wait may also end for no reason.
#[derive(Debug, Default)]
pub struct Condvar(sync::Condvar);

impl Condvar {
    /// Makes one that nobody waits on.
    pub const fn new() -> Self {
        Self(sync::Condvar::new())
    }

    /// Unlocks the mutex until notified.
    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        guard.inner = Some(self.0.wait(guard.inner.take().expect(LOCKED)).unwrap_or_else(PoisonError::into_inner));
    }

    /// Unlocks the mutex until notified or until the deadline. Returns whether the deadline passed.
    pub fn wait_until<T>(&self, guard: &mut MutexGuard<'_, T>, deadline: Instant) -> bool {
        let (inner, left) = (guard.inner.take().expect(LOCKED), deadline.saturating_duration_since(Instant::now()));
        let (inner, outcome) = self.0.wait_timeout(inner, left).unwrap_or_else(PoisonError::into_inner);
        guard.inner = Some(inner);
        outcome.timed_out()
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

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

    /// Wakes a new thread that is asleep on `wake`, after calling `meanwhile`.
    fn wake_a_sleeper(wake: &Condvar, meanwhile: impl FnOnce()) {
        let (woken, has_the_lock) = (Mutex::new(Rank::LEAVES, false), Barrier::new(2));
        thread::scope(|scope| {
            let sleeper = scope.spawn(|| {
                let mut woken = woken.lock();
                has_the_lock.wait();
                while !*woken {
                    wake.wait(&mut woken);
                }
            });
            has_the_lock.wait();
            drop(woken.lock());
            meanwhile();
            *woken.lock() = true;
            wake.notify_all();
            sleeper.join().unwrap();
        });
    }

    /// The child's threads get the stack and the thread-local storage of the one that sleeps in the parent.
    #[test]
    fn a_forked_child_can_wait_although_a_thread_of_its_parent_was_waiting() {
        let mut status = -1;
        // SAFETY: The child uses only locks of its own, and exits. The alarm ends it if it hangs.
        wake_a_sleeper(&Condvar::new(), || unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(30);
                [const { Condvar::new() }; 64].iter().for_each(|wake| wake_a_sleeper(wake, || ()));
                libc::_exit(0);
            }
            libc::waitpid(child, &mut status, 0);
        });
        assert_eq!(status, 0);
    }
}
