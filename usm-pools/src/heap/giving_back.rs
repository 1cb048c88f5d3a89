//! Returns segments to their providers: on request, with time, when memory runs out and at the end.
//!
//! A provider may wait for the device while it frees, so no pool is locked during that call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Heap;
use crate::pool::{Extent, Leaving, Locked, Outgoing, Pool, Source};
use crate::{Account, Chunk, Result};

impl Heap {
    /// Returns idle memory until these pools together reserve at most `keep` bytes, or have no idle segment left.
    /// Gives the bytes that went back.
    ///
    /// # Errors
    ///
    /// The first failure of a provider, after all the rest has been returned.
    pub fn trim(&self, pools: &[Arc<Pool>], keep: usize) -> Result<usize> {
        self.check_process()?;
        pools.iter().try_for_each(|pool| self.check_pool(pool))?;
        let reserved: usize = pools.iter().map(|pool| pool.lock(&self.map).reserved()).sum();
        let mut excess = reserved.saturating_sub(keep);
        let mut result = Ok(0);
        for pool in pools {
            if excess == 0 {
                break;
            }
            let mut locked = pool.lock(&self.map);
            locked.sweep();
            excess = excess.saturating_sub(locked.shed(excess));
            result = sum(result, self.unlock(locked));
        }
        result
    }

    /// Empties the threads' caches, and returns the segments that have been idle at every call for at least `delay`,
    /// while the pool reserves more than `keep` bytes. Call it a few times in each `delay`.
    ///
    /// # Errors
    ///
    /// The first failure of the provider, after all the rest has been returned.
    pub fn decay(&self, pool: &Pool, now: Instant, delay: Duration, keep: usize) -> Result<usize> {
        self.check_pool(pool)?;
        let mut locked = pool.lock(&self.map);
        locked.sweep_and_shrink();
        locked.shed_stale(now, delay, keep);
        self.unlock(locked)
    }

    /// Returns all memory, live blocks included, and leaves a heap without pools. Dropping does the same and only logs
    /// an error.
    ///
    /// # Errors
    ///
    /// The first failure of a provider, after all the rest has been returned.
    pub fn clear(&mut self) -> Result<()> {
        let result = self.return_everything();
        *self = Self::new();
        result
    }

    fn return_everything(&mut self) -> Result<()> {
        if self.birth.is_inherited() {
            // One of the parent's threads may have been half-way through changing any of it.
            std::mem::forget(std::mem::take(self.pools.get_mut()));
            self.map.forget_directory();
            return Ok(());
        }
        let abandon = |pool: &Arc<Pool>| {
            let mut locked = pool.lock(&self.map);
            locked.abandon();
            self.unlock(locked)
        };
        let pools = self.pools.lock().all();
        pools.iter().map(abandon).fold(Ok(0), sum).map(drop)
    }

    /// Returns every idle segment on an account, and waits for the provider calls that other threads are in.
    pub(super) fn reclaim(&self, account: &Arc<Account>) -> usize {
        let mut returned = 0;
        for (_, pool) in self.pools() {
            let mut locked = pool.lock(&self.map);
            if Arc::ptr_eq(&locked.state.source.account, account) {
                locked.sweep();
                locked.shed(usize::MAX);
                returned += self.unlock_quietly(locked);
            }
        }
        account.await_transfers();
        returned
    }

    /// Releases a pool's lock, and then returns the segments that were set aside under it.
    #[inline(always)]
    pub(super) fn unlock(&self, locked: Locked<'_>) -> Result<usize> {
        if locked.state.outgoing.is_empty() { Ok(0) } else { self.return_outgoing(locked) }
    }

    /// For callers whose own request does not fail with the free of some other segment.
    pub(super) fn unlock_quietly(&self, locked: Locked<'_>) -> usize {
        self.unlock(locked).unwrap_or(0)
    }

    #[cold]
    pub(super) fn return_outgoing(&self, mut locked: Locked<'_>) -> Result<usize> {
        let (pool, outgoing) = (locked.pool, std::mem::take(&mut locked.state.outgoing));
        let source = locked.state.source.clone();
        let _transfer = source.account.transfer();
        drop(locked);
        let give_back = |outgoing| match outgoing {
            Outgoing::Segment(extent) => self.return_segment(pool, &source, extent),
            Outgoing::Chunk(Leaving { chunk, size, range }) => {
                self.return_chunk(pool, &source, chunk, size);
                let mut locked = pool.lock(&self.map);
                locked.note_unmapped(range);
                self.unlock(locked).map(|more| size + more)
            }
            Outgoing::Addresses(addresses) => {
                drop(addresses);
                Ok(0)
            }
        };
        let returned = outgoing.into_iter().map(give_back).fold(Ok(0), sum);
        self.note_if_drained(pool);
        returned
    }

    fn return_segment(&self, pool: &Pool, source: &Source, Extent { allocation, size, .. }: Extent) -> Result<usize> {
        // SAFETY: A segment is set aside when it holds no block, or when the heap ends.
        let result = self.count_return(pool, source, size, || unsafe { allocation.free() });
        match &result {
            Ok(()) => tracing::debug!(size, "a segment went back"),
            Err(error) => tracing::warn!(size, %error, "a segment could not be freed"),
        }
        result.map(|()| size)
    }

    pub(super) fn return_chunk(&self, pool: &Pool, source: &Source, chunk: Box<dyn Chunk>, size: usize) {
        self.count_return(pool, source, size, || drop(chunk));
        tracing::debug!(size, "a chunk went back");
    }

    fn count_return<T>(&self, pool: &Pool, source: &Source, size: usize, free: impl FnOnce() -> T) -> T {
        // No longer counted as reserved before the provider can hand it to another thread, which keeps peaks exact.
        pool.lock(&self.map).count_returned(size);
        self.totals.reserved.fetch_sub(size, Relaxed);
        let outcome = free();
        source.refund(source.cost_of(size));
        self.totals.driver_frees.fetch_add(1, Relaxed);
        outcome
    }
}

/// Keeps the first error.
fn sum(total: Result<usize>, next: Result<usize>) -> Result<usize> {
    Ok(total? + next?)
}

impl Drop for Heap {
    fn drop(&mut self) {
        // Each failure has been logged.
        drop(self.return_everything());
    }
}
