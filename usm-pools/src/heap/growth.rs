//! What happens when a pool has no room: it grows, and if that fails, everything reclaimable goes back first.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Heap;
use crate::pool::{Extent, Locked, Pool, Shape};
use crate::ranges::{Area, Search};
use crate::{Account, AllocOptions, Request, Result};

/// How often a request is tried again while other threads keep making memory idle.
const RECLAIM_ROUNDS: usize = 4;

#[derive(Clone, Copy)]
enum Growth {
    /// By the usual rules, after returning this many idle bytes.
    Usual { returned: usize },
    /// By no more than the request needs, and only if no area has room.
    Exact,
}

impl Heap {
    #[cold]
    pub(super) fn grow(&self, pool: &Pool, shape: &Shape) -> Result<usize> {
        let mut locked = pool.lock(&self.map);
        let found = locked.scavenge(shape);
        let returned = if found.is_none() { locked.shed_outgrown(shape.area) } else { 0 };
        self.unlock_quietly(locked);
        match found.map_or_else(|| self.try_growing(pool, shape, Growth::Usual { returned }), Ok) {
            Err(error) if error.is_exhaustion() => self.grow_when_exhausted(pool, shape),
            result => result,
        }
    }

    fn grow_when_exhausted(&self, pool: &Pool, shape: &Shape) -> Result<usize> {
        tracing::debug!(requested = shape.requested, "out of memory; reclaiming");
        let source = pool.lock(&self.map).state.source.clone();
        let result = self.retry_reclaiming(&source.account, || self.try_growing(pool, shape, Growth::Exact));
        // A slab, or the rounding of a whole block, may be all that does not fit.
        let bare = Shape::new(
            shape.requested,
            AllocOptions::new().with_align(shape.block_align).with_exclusive(true),
            &source.options,
        )?;
        match result {
            Err(error) if error.is_exhaustion() && bare.size < shape.size => {
                self.try_growing(pool, &bare, Growth::Exact)
            }
            result => result,
        }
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

    fn try_growing(&self, pool: &Pool, shape: &Shape, growth: Growth) -> Result<usize> {
        // A new segment that others can share is worth their waiting for.
        let shared = matches!(shape.area, Area::Slabs | Area::Large);
        let _growing = shared.then(|| pool.growing.lock());
        let mut locked = pool.lock(&self.map);
        let size = match growth {
            Growth::Usual { returned } => locked.next_segment_size(shape, returned),
            Growth::Exact => shape.size,
        };
        let areas = match growth {
            Growth::Exact if shared => &[shape.area, Area::Large, Area::Slabs][..],
            _ => &[shape.area],
        };
        if let Some(address) = areas.iter().find_map(|&area| locked.allocate(shape, area, Search::Thorough)) {
            return Ok(address);
        }
        let source = locked.state.source.clone();
        drop(locked);

        let (align, _transfer) = (shape.align, source.account.transfer());
        let extent = source.obtain(Request { size, align, exportable: shape.exportable }, |misaligned| {
            let mut locked = self.count_extent(pool, &misaligned);
            locked.state.outgoing.push(misaligned);
            self.unlock(locked).map(drop)
        })?;
        tracing::debug!(size = extent.size, requested = shape.requested, area = ?shape.area, "a pool grew");
        let mut locked = self.count_extent(pool, &extent);
        let address = locked.allocate_in_new_segment(shape, extent, size, align);
        self.unlock_quietly(locked);
        Ok(address)
    }

    fn count_extent<'a>(&'a self, pool: &'a Pool, extent: &Extent) -> Locked<'a> {
        let mut locked = pool.lock(&self.map);
        self.count_reserved(&mut locked, extent.size);
        locked
    }

    pub(super) fn count_reserved(&self, locked: &mut Locked<'_>, bytes: usize) {
        locked.count_reserved(bytes);
        let reserved = self.totals.reserved.fetch_add(bytes, Relaxed) + bytes;
        self.totals.peak_reserved.fetch_max(reserved, Relaxed);
        self.totals.driver_allocations.fetch_add(1, Relaxed);
    }
}
