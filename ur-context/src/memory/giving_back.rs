//! The ways in which idle memory goes back to the driver: trim, the release threshold, decay and the free-memory query.

use std::slice;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::Memory;
use super::exhaustion::each_context;
use super::pool_set::{DEFAULT_ID, Label, PoolSet};
use super::source::translate;
use crate::{Device, FreeMemory, FreeMemorySource, Place, Result};

/// Decay looks this many times in each delay, so memory goes back after at most one and a half delays.
const LOOKS_PER_DELAY: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

impl Memory {
    /// Trims all pools, or those of one set, in all places or in one.
    pub(crate) fn trim(&self, pools: Option<&PoolSet>, place: Option<Place<'_>>, keep: usize) -> Result<usize> {
        self.scope.check_process()?;
        self.release_finished();
        self.heap.trim(&self.pools_where(|label| label.is_of(pools, place)), keep).map_err(translate)
    }

    fn threshold_of(&self, label: Label) -> Option<usize> {
        match label.set {
            DEFAULT_ID => self.default.threshold(),
            id => self.user_set(id)?.threshold(),
        }
    }

    #[inline]
    pub(crate) fn has_thresholds(&self) -> bool {
        self.has_threshold.load(Relaxed)
    }

    /// Applies the release thresholds, when a queue has finished. The caller holds no lock.
    pub(crate) fn apply_thresholds(&self) {
        for (label, pool) in self.all_pools() {
            if let Some(threshold) = self.threshold_of(label) {
                // A free that fails has been logged, and the queue has finished all the same.
                drop(self.heap.trim(slice::from_ref(&pool), threshold));
            }
        }
    }

    /// Makes sure that the service thread will look at the pools. It keeps doing so while they hold memory, because a
    /// free into a thread's cache tells nobody.
    pub(super) fn keep_decaying(&self) {
        let Some((delay, memory)) = self.scope.config().memory.decay.zip(self.this.upgrade()) else { return };
        if self.is_decay_scheduled.swap(true, SeqCst) {
            return;
        }
        let look = move || {
            memory.decay(Instant::now(), delay);
            memory.is_decay_scheduled.store(false, SeqCst);
            if memory.allocations_held.load(SeqCst) != 0 {
                memory.keep_decaying();
            }
        };
        let is_scheduled = self.scope.housekeeping().after((delay / LOOKS_PER_DELAY).max(SHORTEST_PAUSE), look);
        self.is_decay_overdue.store(!is_scheduled, Relaxed);
        if !is_scheduled {
            self.is_decay_scheduled.store(false, SeqCst);
        }
    }

    /// Tries again to schedule decay, if there was no thread for it the last time.
    #[inline(always)]
    pub(super) fn recover_decay(&self) {
        if self.is_decay_overdue.load(Relaxed) && !self.scope.is_inherited() {
            std::hint::cold_path();
            self.keep_decaying();
        }
    }

    fn decay(&self, now: Instant, delay: Duration) {
        for (label, pool) in self.all_pools() {
            // A free that fails has been logged, and there is no caller to tell.
            drop(self.heap.decay(&pool, now, delay, self.threshold_of(label).unwrap_or(0)));
        }
    }
}

impl Device {
    /// The device's free memory, from the best source that gives a sound reading.
    ///
    /// Programs size their next request from it, and may make that of the driver itself. So every pool on the card first
    /// gives back its idle memory, down to its release threshold.
    pub fn free_memory(&self) -> FreeMemory {
        self.free_memory_from(FreeMemorySource::Sysman)
    }

    /// As [`free_memory`](Self::free_memory), but passes over the sources before `first`.
    pub fn free_memory_from(&self, first: FreeMemorySource) -> FreeMemory {
        each_context(|memory| {
            for pool in memory.pools_on_card(self.platform(), Some(self)) {
                let keep = memory.threshold_of(Label::unpack(pool.label())).unwrap_or(0);
                // A free that fails has been logged, and shows in the reading.
                drop(memory.heap.trim(slice::from_ref(&pool), keep));
            }
        });
        self.read_free_memory(first)
    }
}
