//! The short way for a large block, which is often a temporary that is freed before its pool does anything else.
//!
//! The latest block is counted at once, but is cut from its free range only when the pool is next locked for something
//! else. If its free comes first there is nothing to join again. Either way the pool ends up the same.

use super::placement::Fit;
use super::{Locked, Pool, Shape};
use crate::class::GRANULE;
use crate::map::AddressMap;
use crate::ranges::{Area, Search, Status};

/// A cut that was put off in vain costs more than one that was not, so after it this many are made at once.
const CUTS_AFTER_A_MISS: u8 = 16;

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
        if let Some(left) = locked.state.cuts_at_once.checked_sub(1) {
            locked.state.cuts_at_once = left;
            locked.take_range(fit, GRANULE, Status::Live, requested);
        } else {
            locked.state.latest = Some(Latest { fit, address, requested });
        }
        locked.count_block(fit.range, address, requested);
        Some(address)
    }

    /// As [`lock`](Self::lock), for a caller that goes on with [`free_hinted`](Locked::free_hinted).
    #[inline(always)]
    pub(crate) fn lock_to_free<'a>(&'a self, map: &'a AddressMap) -> Locked<'a> {
        Locked { pool: self, map, state: self.state.lock() }
    }
}

impl Locked<'_> {
    /// Frees the latest block if it is at this address, and is otherwise [`free_large`](Self::free_large).
    #[inline(always)]
    pub(crate) fn free_hinted(&mut self, id: u32, address: usize) -> Option<()> {
        let Some(Latest { fit, requested, .. }) = self.state.latest.take_if(|latest| latest.address == address) else {
            self.cut_latest();
            return self.free_large(id, address);
        };
        self.tally().live.subtract(requested);
        self.state.counts.large_frees += 1;
        self.note_passing_use(fit);
        Some(())
    }

    /// Brings the ranges up to date, which everything but the functions above relies on.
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
            self.state.cuts_at_once = CUTS_AFTER_A_MISS;
        }
    }
}
