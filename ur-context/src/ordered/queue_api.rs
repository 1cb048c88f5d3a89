//! Allocation and free in a queue's order.

use std::ptr::NonNull;

use super::{free_after_uses, reuse, reuse_rather_than};
use crate::{Place, Pool, Queue, Result, memory};

impl Queue {
    /// Allocates a block for the commands submitted to this queue from now on, without waiting for the device.
    ///
    /// On an in-order queue this may be a block that [`free`](Self::free) took while earlier commands still use it. So
    /// the host and other queues may use the block only after waiting for this queue to get here. Either kind of free
    /// may release it. `align` is a power of two, or 0 for the default.
    ///
    /// # Errors
    ///
    /// As [`Context::allocate`](crate::Context::allocate).
    #[inline(always)]
    pub fn allocate(&self, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        self.context().inner().check_process()?;
        self.reuse_or_allocate(None, place, size, align)
    }

    /// As [`allocate`](Self::allocate), from a given pool.
    ///
    /// # Errors
    ///
    /// As [`Pool::allocate`], or the pool is another context's.
    pub fn allocate_from(&self, pool: &Pool, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        self.context().inner().check_process()?;
        if pool.context() != self.context() {
            return Err(crate::Error::invalid("pool", "it belongs to another context than the queue"));
        }
        self.reuse_or_allocate(Some(pool), place, size, align)
    }

    /// `None` is the default pool.
    #[inline(always)]
    fn reuse_or_allocate(
        &self,
        pool: Option<&Pool>,
        place: Place<'_>,
        size: usize,
        align: usize,
    ) -> Result<NonNull<u8>> {
        if let Some(block) = reuse(self, pool, place, size, align) {
            return Ok(block);
        }
        let fresh = match pool {
            Some(pool) => pool.allocate(place, size, align),
            None => self.context().allocate(place, size, align),
        };
        fresh.or_else(|error| reuse_rather_than(error, self, pool, place, size, align))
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
    /// The block is not used again. Every unfinished use of it is a command of this queue, or one that such a command
    /// waits for. No other thread frees it at the same time.
    #[inline(always)]
    pub unsafe fn free(&self, block: *mut u8) -> Result<()> {
        if block.is_null() || self.is_known_idle() {
            // SAFETY: The caller gives the block up, and no command of this queue is unfinished.
            return unsafe { self.context().free(block) };
        }
        // SAFETY: The caller gives the block up.
        unsafe { self.free_behind_work(block) }
    }

    #[inline(never)]
    unsafe fn free_behind_work(&self, block: *mut u8) -> Result<()> {
        let context = self.context().inner();
        // SAFETY: The caller gives the block up.
        let block = unsafe { memory::defer_free(context, block) }?;
        free_after_uses(context, block, |stamps| stamps.add_work_of(self));
        Ok(())
    }
}
