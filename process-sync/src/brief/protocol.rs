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
//! `contention` is [`SLEEPERS`] while the next release has to wake a thread. That thread sets it again before it
//! releases the lock or sleeps, so its own release wakes the next one.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{
    AtomicBool, AtomicU32, SLEEPERS, SPINS, has_many_cores, heavy_fence, light_fence, nap, sleep, spin_loop, wake_one,
};

pub(super) struct RawLock {
    pub(super) locked: AtomicBool,
    pub(super) contention: AtomicU32,
    /// Whether newcomers give up spinning sooner than they would at an ordinary mutex.
    pub(super) favours_sleepers: bool,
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
        // Newcomers that spin take the turns of those that have slept. On two cores only one can spin, and a sleep at
        // every meeting would cost more than that, so it spins for as long as a short section takes.
        let (spins, crowded) = match self.favours_sleepers {
            false => (SPINS, SLEEPERS),
            true if has_many_cores() => (SPINS, 1),
            true => (SPINS / 4, SLEEPERS),
        };
        if self.spin_while(spins, || self.contention.load(Relaxed) < crowded) {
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
            // It often finds the lock taken again, for a moment only, and would lose its turn time after time.
            if self.spin_while(SPINS, || true) {
                self.contention.swap(SLEEPERS, AcqRel);
                return;
            }
        }
    }

    /// Tries for the lock for a moment, and says whether it is ours.
    fn spin_while(&self, spins: u32, is_worth_it: impl Fn() -> bool) -> bool {
        (0..spins).take_while(|_| is_worth_it()).any(|_| {
            let is_ours = !self.locked.load(Relaxed) && self.try_lock();
            if !is_ours {
                spin_loop();
            }
            is_ours
        })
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
