//! The short way for a large block, which is often a temporary that is freed before its pool does anything else.
//!
//! The latest block is counted at once, but is cut from its free range only when the pool is next locked for something
//! else. If its free comes first there is nothing to join again. Either way the pool ends up the same.

use super::placement::Fit;
use super::{Locked, Pool, Shape};
use crate::class::GRANULE;
use crate::map::AddressMap;
use crate::ranges::{Area, Search, Status};

/// A live block whose range is still free.
#[derive(Clone, Copy)]
pub(super) struct Latest {
    fit: Fit,
    address: usize,
    requested: usize,
}

impl Pool {
    /// Serves a request that [`is_plainly_large`](Self::is_plainly_large), if the best fit will do.
    #[inline(always)]
    pub(crate) fn allocate_plainly_large(&self, map: &AddressMap, requested: usize) -> Option<usize> {
        let mut locked = self.lock(map);
        let fit = locked.place_at_once(&Shape::large(requested), Area::Large, Search::Quick)?;
        let address = locked.range(fit.range).start;
        locked.state.latest = Some(Latest { fit, address, requested });
        locked.count_block(fit.range, address, requested);
        Some(address)
    }

    /// Frees the latest block if it is at this address. Otherwise it gives the pool, as [`lock`](Self::lock) does.
    #[inline(always)]
    pub(crate) fn free_latest_or_lock<'a>(&'a self, map: &'a AddressMap, address: usize) -> Option<Locked<'a>> {
        let mut locked = Locked { pool: self, map, state: self.state.lock() };
        let Some(Latest { fit, requested, .. }) = locked.state.latest.take_if(|latest| latest.address == address)
        else {
            locked.cut_latest();
            return Some(locked);
        };
        locked.tally().live.subtract(requested);
        locked.state.counts.large_frees += 1;
        locked.note_passing_use(fit);
        None
    }
}

impl Locked<'_> {
    /// Brings the ranges up to date, which everything but the two functions above relies on.
    #[inline(always)]
    pub(super) fn cut_latest(&mut self) {
        if self.state.latest.is_some() {
            self.cut_out_of_line();
        }
    }

    #[inline(never)]
    fn cut_out_of_line(&mut self) {
        if let Some(Latest { fit, requested, .. }) = self.state.latest.take() {
            self.take_range(fit, GRANULE, Status::Live, requested);
        }
    }
}
