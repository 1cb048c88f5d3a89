//! The protocol between a biased lock's owner and the threads that shut it out.
//!
//! Every biased lock has one owner at a time, and an ordinary mutex that its user supplies. The owner says that it is
//! busy and then looks whether the lock is open to it. Another thread, holding the mutex, shuts the lock and then looks
//! whether the owner is busy. A fence between the two steps on each side means that at least one sees the other. Only the
//! owner opens the lock again, under the mutex, so shutting out a thread that has done nothing since costs nothing.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicBool, UnsafeCell, heavy_fence, light_fence, yield_now};

#[repr(C)]
pub(crate) struct BiasedLock<T> {
    busy: AtomicBool,
    open: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: The protocol gives the value to one thread at a time.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    /// A shut lock.
    pub(crate) fn new(value: T) -> Self {
        Self { busy: AtomicBool::new(false), open: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// Runs `f` if the lock is open. `f` must neither block nor panic, since another thread may be waiting for it.
    ///
    /// # Safety
    ///
    /// This thread is the owner, and is not using the value already.
    #[inline(always)]
    pub(crate) unsafe fn enter<R>(&self, f: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        self.busy.store(true, Relaxed);
        light_fence();
        let result = if self.open.load(Relaxed) {
            self.value.with_mut(
                #[inline(always)]
                |value| {
                    // SAFETY: Whoever shuts the lock from now on sees `busy`, and waits.
                    f(unsafe { &mut *value })
                },
            )
        } else {
            None
        };
        self.busy.store(false, Release);
        result
    }

    /// Runs `f` whether or not the lock is open.
    ///
    /// # Safety
    ///
    /// This thread holds the mutex and is not using the value already. It is the owner, or the lock is shut.
    #[inline]
    pub(crate) unsafe fn with_mutex<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: The mutex keeps out all but the owner's `enter`, which the caller rules out.
        self.value.with_mut(|value| f(unsafe { &mut *value }))
    }

    /// # Safety
    ///
    /// This thread is the owner and holds the mutex.
    pub(crate) unsafe fn open(&self) {
        self.open.store(true, Relaxed);
    }

    /// Shuts every lock and waits for the owners to leave. Returns false, with nothing changed, if the kernel refuses
    /// the fence. `own` is this thread's lock, which needs none.
    ///
    /// # Safety
    ///
    /// This thread holds the mutex of all the locks, and owns `own`.
    pub(crate) unsafe fn shut<'a>(locks: impl Iterator<Item = &'a Self>, own: Option<&Self>) -> bool
    where
        T: 'a,
    {
        let were_open: smallvec::SmallVec<[&Self; 16]> = locks.filter(|lock| lock.open.load(Relaxed)).collect();
        were_open.iter().for_each(|lock| lock.open.store(false, Relaxed));
        let only_own = were_open.iter().all(|&lock| own.is_some_and(|own| std::ptr::eq(own, lock)));
        if !only_own && !heavy_fence() {
            were_open.iter().for_each(|lock| lock.open.store(true, Relaxed));
            return false;
        }
        for lock in were_open {
            while lock.busy.load(Acquire) {
                yield_now();
            }
        }
        true
    }
}
