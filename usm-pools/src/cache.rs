//! One thread's idle blocks of one pool, and its share of that pool's statistics.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use crate::class::{CLASSES, Class};
use crate::gate::Gate;
use crate::map::AddressMap;
use crate::pool::Pool;
use crate::slab::SmallBlock;
use crate::stats::Tally;

/// With its header, a bin of this depth fills nine cache lines. An odd number spreads bins over the cache's sets.
const DEPTH: usize = 70;
/// Bins of blocks above this size are shallower.
const BULKY: usize = 256 << 10;
const BULKY_DEPTH: usize = 32;

#[repr(C, align(128))]
pub(crate) struct ThreadCache {
    pub(crate) gate: Gate<Shelves>,
    /// Its place among its pool's caches, from 1. Slabs are filed under this number.
    pub(crate) home: u32,
}

impl ThreadCache {
    pub(crate) fn new(pool: &Pool, home: u32) -> Arc<Self> {
        let mut bins = [const { Bin { len: 0, depth: 0, allocations: 0, blocks: [MaybeUninit::uninit(); DEPTH] } }; CLASSES];
        for (bin, class) in bins.iter_mut().zip(Class::all()) {
            bin.depth = if class.block_size() > BULKY { BULKY_DEPTH } else { DEPTH } as u32;
        }
        let (pool, last, last_class) = (ptr::from_ref(pool).addr(), SmallBlock::placeholder(), Class::of(1));
        let shelves = Shelves { pool, label: 0, small_limit: 0, last, last_class, tally: Tally::default(), bins };
        Arc::new(Self { gate: Gate::new(shelves), home })
    }
}

#[repr(C)]
pub(crate) struct Shelves {
    /// The address of its pool, and what that pool's label and limit were when the gate was opened.
    pool: usize,
    pub(crate) label: u64,
    pub(crate) small_limit: usize,
    /// The block that was taken last. It is often the next to be freed, and that free then needs no look-up.
    last: SmallBlock,
    last_class: Class,
    /// What this thread has changed since it last held the pool's lock.
    pub(crate) tally: Tally,
    pub(crate) bins: [Bin; CLASSES],
}

impl Shelves {
    #[inline(always)]
    pub(crate) fn allocate(&mut self, class: Class, size: usize) -> Option<usize> {
        let bin = &mut self.bins[class.index()];
        let block = bin.pop()?;
        bin.allocations += 1;
        (self.last, self.last_class) = (block, class);
        self.tally.live.add(size);
        block.set_live(size);
        Some(block.address())
    }

    /// Frees the block at an address if it is a live one of this pool and its bin has room.
    #[inline(always)]
    pub(crate) fn free_at(&mut self, map: &AddressMap, address: usize) -> Option<()> {
        if let Some(size) = self.last.live_size_at(address) {
            return self.free(self.last_class, self.last, size);
        }
        let slab = map.slab(address).filter(|slab| ptr::from_ref(slab.pool()).addr() == self.pool)?;
        let block = slab.block_for(address)?;
        self.free(slab.class(), block, block.live_size_at(address)?)
    }

    #[inline(always)]
    pub(crate) fn free(&mut self, class: Class, block: SmallBlock, size: usize) -> Option<()> {
        self.bins[class.index()].push(block)?;
        self.tally.live.subtract(size);
        block.set_idle();
        Some(())
    }
}

/// A stack of idle blocks of one class. The first `len` are initialised, and `len <= depth <= DEPTH`.
#[repr(C)]
pub(crate) struct Bin {
    len: u32,
    depth: u32,
    pub(crate) allocations: u64,
    blocks: [MaybeUninit<SmallBlock>; DEPTH],
}

impl Bin {
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// How many blocks move between the bin and the slabs at a time.
    pub(crate) fn batch(&self) -> usize {
        self.depth as usize / 2
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<SmallBlock> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: The entry was below `len`.
        Some(unsafe { self.blocks.get_unchecked(self.len as usize).assume_init() })
    }

    /// Returns `None` if the bin is full.
    #[inline(always)]
    pub(crate) fn push(&mut self, block: SmallBlock) -> Option<()> {
        let len = self.len;
        (len < self.depth).then(|| {
            // SAFETY: `len < depth <= DEPTH`.
            unsafe { self.blocks.get_unchecked_mut(len as usize) }.write(block);
            self.len = len + 1;
        })
    }
}
