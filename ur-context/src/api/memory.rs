//! A context's raw memory: allocate, free, trim and statistics.

use std::ptr::NonNull;

use crate::handles::Work;
use crate::timeline::Stamps;
use crate::{AllocOptions, Context, MemoryStats, Place, Result};

/// From this length on, the lock that finding a large block takes is lost in the time of a transfer.
const LONG_RANGE: usize = 64 << 10;

/// `room` is what is left of a range's block, if it has one.
#[inline(always)]
fn fits(size: usize, room: Option<usize>) -> bool {
    size.wrapping_sub(1) < room.unwrap_or(isize::MAX as usize)
}

impl Context {
    /// Allocates a block from the default pool. Its contents are undefined.
    ///
    /// `align` is a power of two, or 0 for the default. Every block is aligned to at least 256 bytes.
    ///
    /// # Errors
    ///
    /// The size is 0 or absurd, the alignment is no power of two, the device is not this context's, the driver fails,
    /// or there is no room even after everything reclaimable has gone back. Freed memory that work still uses is
    /// waited for, until that work has made no progress for [`Config::with_memory_wait`](crate::Config::with_memory_wait).
    #[inline(always)]
    pub fn allocate(&self, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        self.memory().allocate(self.memory().default_pools(), place, size, align)
    }

    /// As [`allocate`](Self::allocate), with more choices.
    ///
    /// # Errors
    ///
    /// As [`allocate`](Self::allocate).
    pub fn allocate_with(&self, place: Place<'_>, size: usize, options: &AllocOptions) -> Result<NonNull<u8>> {
        self.memory().allocate_with(self.memory().default_pools(), place, size, *options, &|_| None)
    }

    /// Frees a block of any of this context's pools. A null pointer is accepted.
    ///
    /// A device block over 4 MiB, a host block over 2 MiB and any ordinary shared block is reused only after the work
    /// that the context has in flight. The call does not wait for that.
    ///
    /// # Errors
    ///
    /// The pointer is already freed, inside a block or not this context's, and nothing changes. Or the block went
    /// straight back to the driver, which failed.
    ///
    /// # Safety
    ///
    /// The block is not used again, no unfinished command uses it unless it is one of those, and no other thread frees it
    /// at the same time.
    #[inline(always)]
    pub unsafe fn free(&self, block: *mut u8) -> Result<()> {
        self.end_loans_of(block);
        // SAFETY: The caller gives the block up.
        if unsafe { self.memory().free_cached(block) } {
            return Ok(());
        }
        std::hint::cold_path();
        // SAFETY: The caller gives the block up, and the cache has not taken it.
        unsafe { self.free_uncached(block) }
    }

    #[inline(never)]
    unsafe fn free_uncached(&self, block: *mut u8) -> Result<()> {
        if let Some(work) = self.started_work()
            && let Some(in_flight) = self.work_to_outlast(work, block)
        {
            // SAFETY: The caller gives the block up.
            let waiting = unsafe { self.memory().defer_free(block) }?;
            work.releases().free_after_uses(waiting, |uses| uses.merge(&in_flight));
        // SAFETY: The caller gives the block up, and it was not deferred.
        } else if let Some(waiting) = unsafe { self.memory().free(block) }? {
            self.work()?.releases().free_after_uses(waiting, |_| ());
        }
        Ok(())
    }

    /// The work in flight, if there is any and the block is one that is kept for it.
    #[inline(never)]
    fn work_to_outlast(&self, work: &Work, block: *mut u8) -> Option<Stamps> {
        let may_be_kept = !block.is_null() && self.bytes_from(block).is_none();
        let in_flight = may_be_kept.then(|| work.registry().in_flight()).filter(|stamps| !stamps.are_retired());
        in_flight.filter(|_| self.memory().outlasts_work(block))
    }

    /// The bytes from any byte of a small pooled block to its end, for checking a command's range without a lock.
    /// Any other memory gives `None`; [`block_info`](Self::block_info) finds every block.
    #[inline(always)]
    pub fn bytes_from(&self, any_byte: *const u8) -> Option<usize> {
        self.memory().small_bytes_from(any_byte)
    }

    /// Whether a command may name these bytes: there is at least one, and they do not pass the end of a pooled block that
    /// they start in. Other memory has no known end, since mappings may adjoin. A short range in a large block passes too.
    #[inline(always)]
    pub fn holds_range(&self, start: *const u8, size: usize) -> bool {
        let room = if size < LONG_RANGE { self.bytes_from(start) } else { self.bytes_from_any_block(start) };
        fits(size, room)
    }

    /// As [`holds_range`](Self::holds_range) for both ends of a copy, in less time than two calls.
    #[inline(always)]
    pub fn holds_ranges(&self, first: *const u8, second: *const u8, size: usize) -> bool {
        let [first, second] = match size {
            ..LONG_RANGE => self.memory().small_bytes_from_both(first, second),
            _ => [self.bytes_from_any_block(first), self.bytes_from_any_block(second)],
        };
        fits(size, first) && fits(size, second)
    }

    #[inline(never)]
    fn bytes_from_any_block(&self, start: *const u8) -> Option<usize> {
        self.memory().find_block(start).map(|block| block.base.addr().get() + block.size - start.addr())
    }

    /// Names the block that holds a byte, until its free. `zectx explain` and out-of-memory reports then list it under
    /// that name. It does nothing unless a [trace](crate::Config::with_trace_file) is being recorded, nor for memory that
    /// is no block of this context's pools.
    pub fn label(&self, any_byte: *const u8, name: &str) {
        self.memory().name_block(any_byte, name);
    }

    /// Returns idle memory to the driver until all pools together reserve at most `keep` bytes, or nothing more can
    /// go. Gives the number of bytes that the driver got back.
    ///
    /// A driver allocation can go only if it holds no live block and is not exported. Every thread's cache is emptied,
    /// and queue-ordered frees whose work has finished are completed. It does not wait for unfinished work.
    ///
    /// # Errors
    ///
    /// The driver fails to free something. The rest has gone back all the same.
    pub fn trim(&self, keep: usize) -> Result<usize> {
        self.memory().trim(None, None, keep)
    }

    /// Reads the statistics of every pool. No block or driver allocation moves.
    pub fn memory_stats(&self) -> MemoryStats {
        self.memory().stats()
    }

    /// The bytes that all pools hold from the driver. This is one load.
    #[inline]
    pub fn reserved_bytes(&self) -> usize {
        self.memory().reserved()
    }

    /// Starts every peak in the statistics again from the current figure.
    pub fn reset_memory_peaks(&self) {
        self.memory().reset_peaks();
    }
}
