//! How a lock is released by a plain store without missing a thread that goes to sleep on it.
//!
//! The holder clears `locked` and then reads `contention`. A waiter sets `contention` and then tries `locked`. One of
//! them must see the other, which takes a fence between the two steps on each side:
//!
//! - While `contention` is zero, releases pay for no fence. The one waiter that raises it from zero pays for both
//!   sides, with the kernel's heavy fence.
//! - While it is above zero, each release counts it down. Both sides then change the same word, which orders them, and
//!   the lock costs what an ordinary mutex does.
//!
//! `contention` is [`SLEEPERS`] while the next release has to wake a thread. That thread sets it again before it takes
//! the lock, so its own release wakes the next one.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicBool, AtomicU32, SLEEPERS, SPINS, heavy_fence, light_fence, nap, sleep, spin_loop, wake_one};

pub(super) struct RawLock {
    pub(super) locked: AtomicBool,
    pub(super) contention: AtomicU32,
}

impl RawLock {
    #[inline(always)]
    pub(super) fn try_lock(&self) -> bool {
        self.locked.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    #[inline(always)]
    pub(super) fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[cold]
    fn lock_contended(&self) {
        if self.spin() {
            return;
        }
        let mut holder_may_miss_us = false;
        loop {
            if self.contention.swap(SLEEPERS, AcqRel) == 0 {
                holder_may_miss_us = !heavy_fence();
            }
            if self.try_lock() {
                return;
            }
            if holder_may_miss_us {
                nap(&self.contention, SLEEPERS);
            } else {
                sleep(&self.contention, SLEEPERS);
            }
            self.watch_for_release();
        }
    }

    /// A thread that has just woken often finds the lock taken again, for a moment only. To go straight back to sleep
    /// would lose it its turn, time after time.
    fn watch_for_release(&self) {
        for _ in 0..SPINS {
            if !self.locked.load(Relaxed) {
                break;
            }
            spin_loop();
        }
    }

    /// Tries for the lock for a moment, unless others have already given that up. Spinning on would starve those.
    fn spin(&self) -> bool {
        for _ in 0..SPINS {
            if self.contention.load(Relaxed) == SLEEPERS {
                break;
            }
            if !self.locked.load(Relaxed) {
                return self.try_lock();
            }
            spin_loop();
        }
        false
    }

    /// Only the holder may call this.
    #[inline(always)]
    pub(super) fn unlock(&self) {
        self.locked.store(false, Release);
        light_fence();
        if self.contention.load(Relaxed) != 0 {
            self.unlock_contended();
        }
    }

    #[cold]
    fn unlock_contended(&self) {
        if self.contention.fetch_update(AcqRel, Relaxed, |left| left.checked_sub(1)) == Ok(SLEEPERS) {
            wake_one(&self.contention);
        }
    }
}
