//! Blocks that have been freed but may still be in use on a device.

use std::ptr::{self, NonNull};

use super::{Heap, pointer};
use crate::Result;
use crate::class::{Class, GRANULE};
use crate::pool::Pool;
use crate::ranges::{Area, Status};
use crate::slab::SmallBlock;
use crate::stats::Tally;
use crate::thread_index::Lookup;

/// A block that its user has given up and that no pool may hand out yet. Its holder passes it to [`Heap::revive`] or
/// [`Heap::release`]; if it is dropped, the block stays waiting until the heap ends.
#[derive(Debug)]
#[must_use]
pub struct Waiting {
    heap: u64,
    pool: NonNull<Pool>,
    address: usize,
    requested: usize,
    /// 0 for a block that has to go back to its provider.
    reusable: usize,
    // Whole words only. With a narrower field the compiler moves the value in overlapping pieces, and each load of one
    // then stalls on the stores before it.
    was_revived: usize,
    small: Option<SmallBlock>,
    /// A small block's class, or else the id of the range.
    number: usize,
}

// SAFETY: The pointers are followed only by the heap that made them, which is `Sync`.
unsafe impl Send for Waiting {}
// SAFETY: A shared reference only gives numbers.
unsafe impl Sync for Waiting {}

impl Waiting {
    /// The block's first byte.
    #[inline]
    pub fn as_ptr(&self) -> NonNull<u8> {
        pointer(self.address)
    }

    /// The largest request that it could serve, or its requested size if it has to go back to its provider.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.reusable.max(self.requested)
    }

    /// Whether its last user had it from [`Heap::revive`].
    #[inline]
    pub fn was_revived(&self) -> bool {
        self.was_revived != 0
    }

    /// Whether the block suits a valid request to `pool`, wasting no more than a fifth of itself.
    #[inline]
    pub fn fits(&self, pool: &Pool, size: usize, align: usize) -> bool {
        self.holds(pool, size, align) && self.reusable < size + size / 4 + GRANULE
    }

    /// Whether the block could serve a valid request to `pool`, however much of itself that wastes.
    #[inline]
    pub fn holds(&self, pool: &Pool, size: usize, align: usize) -> bool {
        let mask = align.saturating_sub(1);
        ptr::eq(self.pool.as_ptr(), pool) && (align | self.address) & mask == 0 && size.wrapping_sub(1) < self.reusable
    }
}

impl Heap {
    /// Frees a block for its user, but not yet for its pool.
    ///
    /// # Errors
    ///
    /// The pointer is not the start of a live block.
    ///
    /// # Safety
    ///
    /// No other thread frees the block at the same time.
    #[inline(always)]
    pub unsafe fn defer_free(&self, block: *mut u8) -> Result<Waiting> {
        self.check_process()?;
        let (heap, address, lookup) = (self.id, block.addr(), Lookup::begin());
        let Some(slab) = self.map.slab(address, &lookup) else { return self.defer_large(address, &lookup) };
        let found = slab.block_at(address).and_then(|block| Some((block, block.live_size()?)));
        let (block, (requested, was_revived)) = found.ok_or_else(|| self.refusal(address, &lookup))?;
        block.set_waiting(requested);
        self.tally(slab.pool(), |tally| {
            tally.live.subtract(requested);
            tally.waiting.add(requested);
        });
        let (pool, reusable, number) = (slab.pool().into(), slab.block_size(), slab.class().index());
        let (was_revived, small) = (was_revived.into(), Some(block));
        Ok(Waiting { heap, pool, address, requested, reusable, was_revived, small, number })
    }

    #[inline(always)]
    fn defer_large(&self, address: usize, lookup: &Lookup) -> Result<Waiting> {
        let (mut locked, id) = self.live_large_block(address, lookup)?;
        let range = *locked.range(id);
        locked.change_large(id, Status::Waiting, range.requested);
        let reusable = if range.area == Area::Direct { 0 } else { range.size };
        let (heap, pool, requested) = (self.id, locked.pool.into(), range.requested);
        let was_revived = (range.status == Status::Revived).into();
        Ok(Waiting { heap, pool, address, requested, reusable, was_revived, small: None, number: id as usize })
    }

    /// Makes a waiting block live again, for a request that it [holds](Waiting::holds). Only
    /// [`defer_free`](Self::defer_free) frees it again.
    ///
    /// # Panics
    ///
    /// If it is too small, or in a forked child.
    #[inline(always)]
    pub fn revive(&self, waiting: Waiting, size: usize) -> NonNull<u8> {
        assert!(size.wrapping_sub(1) < waiting.reusable, "the waiting block does not fit");
        let pool = self.pool_of(&waiting).expect("a child revives none of its parent's blocks");
        match waiting.small {
            Some(block) => {
                block.set_revived(size);
                self.tally(pool, |tally| {
                    tally.waiting.subtract(waiting.requested);
                    tally.live.add(size);
                });
            }
            None => pool.lock(&self.map).change_large(waiting.number as u32, Status::Revived, size),
        }
        waiting.as_ptr()
    }

    /// Gives a waiting block back to its pool. A provider's failure to free is logged.
    ///
    /// # Safety
    ///
    /// The block is not used afterwards.
    pub unsafe fn release(&self, waiting: Waiting) {
        let Ok(pool) = self.pool_of(&waiting) else { return };
        // This may be the last block of a closed pool.
        let _lookup = Lookup::begin();
        let small = waiting.small.map(|block| (Class::at(waiting.number), block));
        if let Some((class, block)) = small {
            let cached = pool.with_cache(|cached| {
                cached.bins[class.index()].push(block)?;
                cached.tally.waiting.subtract(waiting.requested);
                block.set_idle();
                Some(())
            });
            if cached.is_some() {
                return;
            }
        }
        let mut locked = pool.lock(&self.map);
        match small {
            Some((class, block)) => {
                locked.tally().waiting.subtract(waiting.requested);
                locked.free_small(class, block);
            }
            None => locked.change_large(waiting.number as u32, Status::Free, 0),
        }
        self.unlock_quietly(locked);
    }

    #[inline(always)]
    fn pool_of(&self, waiting: &Waiting) -> Result<&Pool> {
        self.check_token(waiting.heap)?;
        // SAFETY: The pool is this heap's, which keeps it while it has a block.
        Ok(unsafe { waiting.pool.as_ref() })
    }

    /// Changes this thread's share of a pool's tally.
    #[inline(always)]
    fn tally(&self, pool: &Pool, change: impl Fn(&mut Tally)) {
        let in_cache = pool.with_cache(|cached| {
            change(&mut cached.tally);
            Some(())
        });
        if in_cache.is_none() {
            self.tally_under_lock(pool, &change);
        }
    }

    #[cold]
    fn tally_under_lock(&self, pool: &Pool, change: &dyn Fn(&mut Tally)) {
        let mut locked = pool.lock(&self.map);
        locked.own_cache();
        change(locked.tally());
    }
}
