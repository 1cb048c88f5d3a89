//! The protocol between a gate's owner and the threads that shut it.
//!
//! Every gate has one owner at a time, and one lock that belongs to its user. The owner says that it is busy and then
//! looks whether the gate is open. Another thread, holding the lock, shuts the gate and then looks whether the owner
//! is busy. A fence between the two steps on each side means that at least one sees the other. Only the owner opens
//! the gate again, under the lock, so shutting the gate of a thread that has done nothing since costs nothing.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicBool, UnsafeCell, heavy_fence, light_fence, yield_now};

#[repr(C)]
pub(crate) struct Gate<T> {
    busy: AtomicBool,
    open: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: The protocol gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Gate<T> {}

impl<T> Gate<T> {
    /// A shut gate.
    pub(crate) fn new(value: T) -> Self {
        Self { busy: AtomicBool::new(false), open: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// Runs `f` if the gate is open. `f` must neither block nor panic, since another thread may be waiting for it.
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
                    // SAFETY: Whoever shuts the gate from now on sees `busy`, and waits.
                    f(unsafe { &mut *value })
                },
            )
        } else {
            None
        };
        self.busy.store(false, Release);
        result
    }

    /// Runs `f` whether or not the gate is open.
    ///
    /// # Safety
    ///
    /// This thread holds the lock and is not using the value already. It is the owner, or the gate is shut.
    #[inline]
    pub(crate) unsafe fn with_lock<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: The lock keeps out all but the owner's `enter`, which the caller rules out.
        self.value.with_mut(|value| f(unsafe { &mut *value }))
    }

    /// # Safety
    ///
    /// This thread is the owner and holds the lock.
    pub(crate) unsafe fn open(&self) {
        self.open.store(true, Relaxed);
    }

    /// Shuts every gate and waits for the owners to leave. Returns false, with nothing changed, if the kernel refuses
    /// the fence. `own` is this thread's gate, which needs none.
    ///
    /// # Safety
    ///
    /// This thread holds the lock of all the gates, and owns `own`.
    pub(crate) unsafe fn shut<'a>(gates: impl Iterator<Item = &'a Self>, own: Option<&Self>) -> bool
    where
        T: 'a,
    {
        let were_open: smallvec::SmallVec<[&Self; 16]> = gates.filter(|gate| gate.open.load(Relaxed)).collect();
        were_open.iter().for_each(|gate| gate.open.store(false, Relaxed));
        let only_own = were_open.iter().all(|&gate| own.is_some_and(|own| std::ptr::eq(own, gate)));
        if !only_own && !heavy_fence() {
            were_open.iter().for_each(|gate| gate.open.store(true, Relaxed));
            return false;
        }
        for gate in were_open {
            while gate.busy.load(Acquire) {
                yield_now();
            }
        }
        true
    }
}
