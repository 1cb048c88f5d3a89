//! What happens when a pool has no room: it grows, and if that fails, everything reclaimable goes back first.
//!
//! A provider may block, so it is called with no lock held. Threads that find no room at the same moment each add a
//! segment, and none waits for another's.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Heap, pointer};
use crate::pool::{Extent, Locked, Outgoing, Pool, Shape};
use crate::ranges::{Area, Search};
use crate::{Account, AllocOptions, Request, Result};

/// How often a request is tried again while other threads keep making memory idle.
const RECLAIM_ROUNDS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// With room for later requests.
    Usual,
    /// By no more than the request needs, and only if no area has room.
    Exact,
}

impl Heap {
    /// Serves a request from any gap that holds it, whatever that may strand. It is for a request that would otherwise
    /// fail, from a pool whose [`last_resort`](crate::PoolOptions::last_resort) is off.
    pub fn allocate_in_any_gap(&self, pool: &Pool, size: usize, wishes: AllocOptions) -> Option<NonNull<u8>> {
        self.check_pool(pool).ok()?;
        let shape = Shape::new(size, wishes, &pool.lock(&self.map).state.source.options).ok()?;
        pool.lock(&self.map).allocate_in_any_area(&shape, Search::LastResort).map(pointer)
    }

    #[cold]
    pub(super) fn grow(&self, pool: &Pool, shape: &Shape) -> Result<usize> {
        let found = self.unlock_after(pool, |locked| locked.scavenge(shape));
        match found.map_or_else(|| self.try_growing(pool, shape, Step::Usual), Ok) {
            Err(error) if error.is_exhaustion() => self.grow_when_exhausted(pool, shape),
            result => result,
        }
    }

    fn grow_when_exhausted(&self, pool: &Pool, shape: &Shape) -> Result<usize> {
        tracing::debug!(requested = shape.requested, "out of memory; reclaiming");
        let source = pool.lock(&self.map).source();
        let mut result = self.retry_reclaiming(&source.account, || self.try_growing(pool, shape, Step::Exact));
        let is_exhausted = |result: &Result<usize>| result.as_ref().is_err_and(|error| error.is_exhaustion());
        // A slab, a chunk or the rounding of a whole block may be all that does not fit.
        let direct = shape.direct();
        if is_exhausted(&result) && (direct.size < shape.size || source.options.maps_chunks()) {
            result = self.try_growing(pool, &direct, Step::Exact);
        }
        if is_exhausted(&result) && source.options.last_resort {
            return pool.lock(&self.map).allocate_in_any_area(shape, Search::LastResort).map_or(result, Ok);
        }
        result
    }

    /// Has the pools on an account give back all they can, and makes an attempt.
    pub(super) fn retry_reclaiming<T>(&self, account: &Arc<Account>, attempt: impl Fn() -> Result<T>) -> Result<T> {
        self.reclaim(account);
        let mut result = attempt();
        for _ in 1..RECLAIM_ROUNDS {
            if !result.as_ref().is_err_and(|error| error.is_exhaustion()) || self.reclaim(account) == 0 {
                break;
            }
            result = attempt();
        }
        result
    }

    fn try_growing(&self, pool: &Pool, shape: &Shape, step: Step) -> Result<usize> {
        let (found, source) = self.unlock_after(pool, |locked| {
            let found = match step {
                Step::Usual => locked.allocate(shape, shape.area, Search::Thorough),
                Step::Exact => locked.allocate_in_any_area(shape, Search::Thorough),
            };
            (found, locked.source())
        });
        if let Some(address) = found {
            return Ok(address);
        }
        let maps = source.options.maps_chunks() && shape.area == Area::Large;
        if maps && let Some(address) = self.grow_by_mapping(pool, &source, shape)? {
            return Ok(address);
        }
        if shape.is_huge() {
            return self.try_growing(pool, &shape.alone(), step);
        }
        let plan = self.unlock_after(pool, |locked| {
            let plan = locked.plan_segment(shape, step == Step::Usual && !maps)?;
            locked.shed_outgrown(shape, plan.size);
            Some(plan)
        });
        let Some(plan) = plan else { return self.try_growing(pool, &shape.alone(), step) };

        let (size, align, _transfer) = (plan.size, shape.align, source.account.transfer());
        let extent = source.obtain(Request { size, align, exportable: shape.exportable }, |misaligned| {
            let mut locked = pool.lock(&self.map);
            self.count_reserved(&mut locked, misaligned.size);
            locked.state.outgoing.push(Outgoing::Segment(misaligned));
            self.unlock(locked).map(drop)
        });
        if let Ok(Extent { size, .. }) = extent {
            tracing::debug!(size, requested = shape.requested, area = ?shape.area, "a pool grew");
        }
        self.unlock_after(pool, |locked| {
            locked.end_plan(plan);
            let address = extent.map(|extent| {
                self.count_reserved(locked, extent.size);
                locked.allocate_in_new_segment(shape, extent, size)
            });
            locked.return_spare_grant();
            address
        })
    }

    /// Runs `f` under a pool's lock, and then returns what it has set aside.
    fn unlock_after<T>(&self, pool: &Pool, f: impl FnOnce(&mut Locked<'_>) -> T) -> T {
        let mut locked = pool.lock(&self.map);
        let outcome = f(&mut locked);
        self.unlock_quietly(locked);
        outcome
    }

    pub(super) fn count_reserved(&self, locked: &mut Locked<'_>, bytes: usize) {
        locked.count_reserved(bytes);
        let reserved = self.totals.reserved.fetch_add(bytes, Relaxed) + bytes;
        self.totals.peak_reserved.fetch_max(reserved, Relaxed);
        self.totals.driver_allocations.fetch_add(1, Relaxed);
    }
}
