//! One thread's idle blocks of one pool, and its share of that pool's statistics.

use std::mem::MaybeUninit;
use std::sync::Arc;

use crate::class::{CLASSES, Class};
use crate::gate::Gate;
use crate::slab::SmallBlock;
use crate::stats::Tally;

/// With its header, a bin of this depth fills nine cache lines. An odd number spreads bins over the cache's sets.
const DEPTH: usize = 35;
/// Bins of blocks above this size are shallower.
const BULKY: usize = 256 << 10;
const BULKY_DEPTH: usize = 16;

#[repr(C, align(128))]
pub(crate) struct ThreadCache {
    pub(crate) gate: Gate<Shelves>,
    /// Its place among its pool's caches, from 1. Slabs are filed under this number.
    pub(crate) home: u32,
}

impl ThreadCache {
    pub(crate) fn new(home: u32) -> Arc<Self> {
        let mut bins =
            [const { Bin { len: 0, depth: 0, allocations: 0, blocks: [MaybeUninit::uninit(); DEPTH] } }; CLASSES];
        for (bin, class) in bins.iter_mut().zip(Class::all()) {
            bin.depth = if class.block_size() > BULKY { BULKY_DEPTH } else { DEPTH } as u32;
        }
        Arc::new(Self { gate: Gate::new(Shelves { tally: Tally::default(), bins }), home })
    }
}

#[repr(C)]
pub(crate) struct Shelves {
    /// What this thread has changed since it last held the pool's lock.
    pub(crate) tally: Tally,
    pub(crate) bins: [Bin; CLASSES],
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
