//! Allocation and free in a queue's order.

use std::ptr::NonNull;

use crate::{Command, Error, Place, Pool, Queue, Result};

impl Queue {
    /// Allocates a block for the commands submitted to this queue from now on, without waiting for the device.
    ///
    /// On an in-order queue this may be a block that [`free`](Self::free) took while earlier commands still use it. So
    /// the host and other queues may use the block only after waiting for this queue to get here. An out-of-order
    /// queue takes such a block only once it would have failed, and submits a barrier then. Either kind of free may release it.
    /// `align` is a power of two, or 0 for the default.
    ///
    /// # Errors
    ///
    /// As [`Context::allocate`](crate::Context::allocate).
    #[inline(always)]
    pub fn allocate(&self, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        self.allocate_in_order(self.context().memory().default_pools(), place, size, align)
    }

    /// As [`allocate`](Self::allocate), from a given pool.
    ///
    /// # Errors
    ///
    /// As [`Pool::allocate`], or the pool is another context's.
    pub fn allocate_from(&self, pool: &Pool, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        if pool.context() != self.context() {
            return Err(Error::invalid("pool", "it belongs to another context than the queue"));
        }
        let block = self.allocate_in_order(pool.set(), place, size, align)?;
        if pool.set().zeroes() {
            let fill = Command::Fill { dst: block.as_ptr(), pattern: &[0], size };
            // SAFETY: The block is this queue's, and nothing else knows it. The barrier holds back an out-of-order
            // queue, and the fill's error is the one to report.
            unsafe {
                let zeroed = self.submit(fill, &[]).and_then(|()| self.submit(Command::Barrier, &[]));
                zeroed.inspect_err(|_| drop(self.free(block.as_ptr())))?;
            }
        }
        Ok(block)
    }

    /// Frees a block after the commands submitted to this queue so far, without waiting for the device.
    ///
    /// An in-order queue can [`allocate`](Self::allocate) the block again at once. Anything else gets it only once
    /// those commands have finished. A null pointer is accepted.
    ///
    /// # Errors
    ///
    /// As [`Context::free`](crate::Context::free).
    ///
    /// # Safety
    ///
    /// The block is not used again. Every unfinished use of it is a command of this queue or its native handle, or
    /// one that such a command waits for. No other thread frees it at the same time.
    #[inline(always)]
    pub unsafe fn free(&self, block: *mut u8) -> Result<()> {
        let _recorded = self.context().memory().in_order_of(self.id());
        let lanes = self.lanes_unchecked();
        let is_idle = || !lanes.is_exposed() && lanes.timelines().all(|timeline| timeline.is_idle());
        if block.is_null() || (is_idle() && self.capture_target().is_none()) {
            // SAFETY: The caller gives the block up, and no command of this queue is unfinished.
            return unsafe { self.context().free(block) };
        }
        // SAFETY: The caller gives the block up.
        unsafe { self.free_behind_work(block) }
    }

    #[inline(never)]
    unsafe fn free_behind_work(&self, block: *mut u8) -> Result<()> {
        self.context().end_loans_of(block);
        let (lanes, releases) = (self.lanes()?, self.context().work()?.releases());
        lanes.mark_callers_work().or_else(|error| if error.is_final() { Ok(()) } else { Err(error) })?;
        // SAFETY: The caller gives the block up.
        let block = unsafe { self.context().memory().defer_free(block) }?;
        releases.free_after_uses(block, |stamps| lanes.add_unfinished_to(stamps));
        Ok(())
    }
}
