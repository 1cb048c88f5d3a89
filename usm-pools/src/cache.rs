//! One thread's idle blocks of one pool, and its share of that pool's statistics.

use std::ptr;
use std::sync::Arc;

use crate::biased::BiasedLock;
use crate::class::{CLASSES, Class, LARGEST};
use crate::map::AddressMap;
use crate::pool::Pool;
use crate::slab::SmallBlock;
use crate::stats::Tally;
use crate::thread_index::Entry;

/// A bin holds this many bytes, within these numbers of blocks.
const BIN_BYTES: usize = 32 << 20;
const DEPTHS: (usize, usize) = (64, 256);
/// How many blocks move between a bin and the slabs at a time.
pub(crate) const BATCH: usize = 16;

#[repr(C, align(128))]
pub(crate) struct ThreadCache {
    pub(crate) blocks: BiasedLock<CachedBlocks>,
    /// The index of the thread that owns it.
    pub(crate) thread: usize,
    /// Its place among its pool's caches, from 1. Slabs are filed under this number.
    pub(crate) home: u32,
}

impl ThreadCache {
    pub(crate) fn new(pool: &Pool, thread: usize, home: u32) -> Arc<Self> {
        let bins = [const { Bin { blocks: Vec::new(), allocations: 0 } }; CLASSES];
        let (label, small_limit) = (pool.label, pool.small_limit());
        let (pool, last, last_class) = (ptr::from_ref(pool).addr(), SmallBlock::placeholder(), Class::of(1));
        let cached = CachedBlocks { pool, label, small_limit, last, last_class, tally: Tally::default(), bins };
        Arc::new(Self { blocks: BiasedLock::new(cached), thread, home })
    }
}

#[repr(C)]
pub(crate) struct CachedBlocks {
    /// The address of its pool, and copies of that pool's label and limit.
    pool: usize,
    label: u64,
    /// At most `LARGEST`.
    small_limit: usize,
    /// The block that was taken last. It is often the next to be freed, and that free then needs no look-up.
    last: SmallBlock,
    last_class: Class,
    /// What this thread has changed since it last held the pool's lock.
    pub(crate) tally: Tally,
    pub(crate) bins: [Bin; CLASSES],
}

impl CachedBlocks {
    /// Serves a request of default alignment, if it is for this pool and a slab's block would do.
    #[inline(always)]
    pub(crate) fn allocate_for(&mut self, label: u64, size: usize) -> Option<usize> {
        if self.label != label || size.wrapping_sub(1) >= self.small_limit {
            return None;
        }
        // SAFETY: `small_limit` is at most `LARGEST`.
        unsafe { std::hint::assert_unchecked(size - 1 < LARGEST) };
        self.allocate(Class::of(size), size)
    }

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
    pub(crate) fn free_at(&mut self, map: &AddressMap, thread: &'static Entry, address: usize) -> Option<()> {
        if let Some(size) = self.last.live_size_at(address) {
            return self.free(self.last_class, self.last, size);
        }
        let lookup = thread.begin_lookup();
        let slab = map.slab(address, &lookup).filter(|slab| ptr::from_ref(slab.pool()).addr() == self.pool)?;
        let block = slab.block_around(address)?;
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

/// A stack of idle blocks of one class. It never grows on the hot path.
pub(crate) struct Bin {
    blocks: Vec<SmallBlock>,
    pub(crate) allocations: u64,
}

impl Bin {
    /// Gives a bin its room, when its class is first used.
    #[inline]
    pub(crate) fn prepare(&mut self, class: Class) {
        if self.blocks.capacity() == 0 {
            self.blocks.reserve_exact((BIN_BYTES / class.block_size()).clamp(DEPTHS.0, DEPTHS.1));
        }
    }

    /// Frees the room of an empty bin.
    pub(crate) fn shrink(&mut self) {
        self.blocks.shrink_to_fit();
    }

    pub(crate) fn len(&self) -> usize {
        self.blocks.len()
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<SmallBlock> {
        self.blocks.pop()
    }

    /// Returns `None` if the bin is full.
    #[inline(always)]
    pub(crate) fn push(&mut self, block: SmallBlock) -> Option<()> {
        if self.blocks.len() == self.blocks.capacity() {
            return None;
        }
        self.blocks.push(block);
        Some(())
    }
}
