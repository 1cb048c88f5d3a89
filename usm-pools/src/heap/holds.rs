//! Holds on memory from outside the pools: pinned segments, and bytes that count as a pool's without being in it.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Heap, pointer};
use crate::pool::Pool;
use crate::thread_index::Lookup;
use crate::{Error, Result};

/// Keeps one of a provider's allocations from going back, until it is passed to [`Heap::unpin`] or the heap ends.
#[derive(Debug)]
#[must_use]
pub struct SegmentPin {
    heap: u64,
    segment: u32,
    base: usize,
    size: usize,
    exportable: bool,
}

impl SegmentPin {
    /// The allocation's first byte.
    pub fn base(&self) -> NonNull<u8> {
        pointer(self.base)
    }

    /// The allocation's size.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether it was allocated for export.
    pub fn exportable(&self) -> bool {
        self.exportable
    }
}

/// Bytes that count as live in a pool, until they are passed to [`Heap::refund`].
#[derive(Debug)]
#[must_use]
pub struct Charge {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Heap {
    /// Pins the allocation that holds any byte of a block.
    ///
    /// # Errors
    ///
    /// No block holds the address, or that lies in mapped chunks.
    pub fn pin(&self, any_byte: *const u8) -> Result<SegmentPin> {
        self.check_process()?;
        let (address, lookup) = (any_byte.addr(), Lookup::begin());
        let (pool, segment) = self.map.segment(address, &lookup).ok_or(Error::Foreign(address))?;
        self.block_info(any_byte).ok_or(Error::NotLive(address))?;
        let mut locked = pool.lock(&self.map);
        let extent = locked.pin(segment, address)?;
        Ok(SegmentPin { heap: self.id, segment, base: extent.base, size: extent.size, exportable: extent.exportable })
    }

    /// Ends a pin.
    pub fn unpin(&self, pin: SegmentPin) {
        let lookup = Lookup::begin();
        if self.check_token(pin.heap).is_ok()
            && let Some((pool, _)) = self.map.segment(pin.base, &lookup)
        {
            let mut locked = pool.lock(&self.map);
            locked.unpin(pin.segment);
            self.unlock_quietly(locked);
        }
    }

    /// Counts the memory that `obtain` gets elsewhere against a pool's budgets, and as one of its driver allocations.
    /// As with a provider, `obtain` is called within the budgets, and again after idle memory has gone back.
    ///
    /// # Errors
    ///
    /// `obtain` fails, or there is no room even after everything idle has gone back. Nothing has been counted.
    pub fn charge<T>(&self, pool: &Arc<Pool>, bytes: usize, obtain: impl Fn() -> Result<T>) -> Result<(T, Charge)> {
        self.check_pool(pool)?;
        if bytes > crate::pool::MAX_SIZE {
            return Err(Error::InvalidSize(bytes));
        }
        let source = pool.lock(&self.map).source();
        let attempt = || {
            let _transfer = source.account.transfer();
            source.charge(bytes)?;
            obtain().inspect_err(|_| source.refund(bytes))
        };
        let memory = match attempt() {
            Err(error) if error.is_exhaustion() => self.retry_reclaiming(&source.account, attempt),
            result => result,
        }?;
        let mut locked = pool.lock(&self.map);
        self.count_reserved(&mut locked, bytes);
        locked.tally().live.add(bytes);
        Ok((memory, Charge { pool: pool.clone(), bytes }))
    }

    /// Ends a charge.
    pub fn refund(&self, Charge { pool, bytes }: Charge) {
        if self.check_pool(&pool).is_ok() {
            let mut locked = pool.lock(&self.map);
            locked.tally().live.subtract(bytes);
            locked.count_returned(bytes);
            locked.state.source.refund(bytes);
            self.totals.reserved.fetch_sub(bytes, Relaxed);
            self.totals.driver_frees.fetch_add(1, Relaxed);
            drop(locked);
            self.note_if_drained(&pool);
        }
    }
}
