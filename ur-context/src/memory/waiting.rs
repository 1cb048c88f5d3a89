//! Blocks that have been freed, and that unfinished work may still use.

use std::ptr::NonNull;

use super::source::translate;
use super::{Memory, PoolSet};
use crate::{Place, Result};

/// Dropping one leaks it until the context ends.
pub(crate) use usm_pools::Waiting;

/// What an allocation asks for.
#[derive(Clone, Copy)]
pub(crate) struct Wish<'a> {
    pub(crate) pools: &'a PoolSet,
    pub(crate) place: Place<'a>,
    pub(crate) size: usize,
    pub(crate) align: usize,
}

impl Memory {
    /// Turns a live block into a waiting one. The caller gives it up, and no other thread frees it at the same time.
    #[inline(always)]
    pub(crate) unsafe fn defer_free(&self, block: *mut u8) -> Result<Waiting> {
        // SAFETY: The caller's promise is the same.
        let waiting = unsafe { self.heap.defer_free(block) }.map_err(translate)?;
        if let Some(recorder) = &self.recorder {
            recorder.free(block.addr());
        }
        Ok(waiting)
    }

    /// Whether a block could serve a request with little waste. An invalid request fits nothing.
    #[inline(always)]
    pub(crate) fn fits(&self, block: &Waiting, wish: Wish<'_>) -> bool {
        wish.pools.existing(self, wish.place).is_some_and(|pool| block.fits(pool, wish.size, wish.align))
    }

    /// As [`fits`](Self::fits), however much of the block would be wasted.
    pub(crate) fn could_serve(&self, block: &Waiting, wish: Wish<'_>) -> bool {
        wish.pools.existing(self, wish.place).is_some_and(|pool| block.holds(pool, wish.size, wish.align))
    }

    /// Hands a block out again, for a request that it could serve. [`free`](Self::free) then gives it back waiting.
    #[inline(always)]
    pub(crate) fn revive(&self, block: Waiting, size: usize) -> NonNull<u8> {
        self.heap.revive(block, size)
    }

    /// Follows [`revive`](Self::revive) once no lock is held, since recording a stack can wait for Python's.
    #[inline(always)]
    pub(crate) fn record_revival(&self, block: NonNull<u8>) {
        if let Some(recorder) = &self.recorder {
            recorder.revival(&self.heap, block);
        }
    }

    /// Gives a block back to its pool, which may block in the driver. The work that it waited for has finished.
    #[inline]
    pub(crate) fn release(&self, block: Waiting) {
        // SAFETY: Its user gave it up in `defer_free`, and the device is done with it.
        unsafe { self.heap.release(block) };
        self.leave_room_after_free();
    }
}
