//! The part of a slab that is read without a lock: where it is, and one state word for each block.
//!
//! A descriptor keeps its pool and its class for as long as the heap lives, and only moves to other addresses. A
//! reader that comes with a bad pointer may see it move, but never sees it freed.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crate::class::Class;
use crate::pool::Pool;

const CACHE_LINE: usize = 64;
// A state word is `IDLE` or the requested size, with one of two bits set if the block is waiting or was revived.
const WAITING: u32 = 1 << 31;
const REVIVED: u32 = 1 << 30;
const IDLE: u32 = 0;

/// The state words follow the header in the same allocation, so that a slab of few blocks is one cache line.
#[repr(C)]
pub(crate) struct Header {
    base: AtomicUsize,
    pool: NonNull<Pool>,
    block_size: u32,
    /// `2^32 / block_size`, rounded up, which divides the offset of any block's start exactly.
    reciprocal: u32,
    id: u32,
    blocks: u16,
    class: Class,
}

/// A pointer to a descriptor. Like [`SmallBlock`], it is held only by its heap or while its heap is borrowed.
#[derive(Clone, Copy)]
pub(crate) struct Slab(pub(crate) NonNull<Header>);

// SAFETY: A descriptor is constants and atomics, and `Pool` is `Sync`.
unsafe impl Send for Slab {}

impl Slab {
    pub(crate) fn new(pool: &Pool, class: Class, id: u32) -> Self {
        let block_size = class.block_size() as u32;
        let blocks = (class.slab_size() / class.block_size()) as u16;
        let reciprocal = (1_u64 << 32).div_ceil(block_size.into()) as u32;
        let layout = Self::layout(blocks);
        // SAFETY: The layout is not empty.
        let memory = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        let header = memory.unwrap_or_else(|| alloc::handle_alloc_error(layout)).cast();
        // SAFETY: The allocation starts with room for a header. The zeros after it are idle state words.
        unsafe {
            header.write(Header { base: 0.into(), pool: pool.into(), block_size, reciprocal, id, blocks, class })
        };
        Self(header)
    }

    /// # Safety
    ///
    /// No copy of this pointer, and none of its blocks, is used again.
    pub(crate) unsafe fn destroy(self) {
        // SAFETY: `new` made the allocation with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr().cast(), Self::layout(self.header().blocks)) };
    }

    fn layout(blocks: u16) -> Layout {
        let size = size_of::<Header>() + usize::from(blocks) * size_of::<AtomicU32>();
        Layout::from_size_align(size, CACHE_LINE).expect("a descriptor is small").pad_to_align()
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: Descriptors live as long as their heap.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn pool(&self) -> &Pool {
        // SAFETY: Pools live as long as their heap.
        unsafe { self.header().pool.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn class(self) -> Class {
        self.header().class
    }

    #[inline]
    pub(crate) fn id(self) -> u32 {
        self.header().id
    }

    #[inline]
    pub(crate) fn blocks(self) -> usize {
        self.header().blocks.into()
    }

    #[inline]
    pub(crate) fn block_size(self) -> usize {
        self.header().block_size as usize
    }

    pub(crate) fn move_to(self, base: usize) {
        self.header().base.store(base, Relaxed);
    }

    /// The index of the block that starts at `address`. For any other address it means nothing.
    #[inline(always)]
    pub(crate) fn index_of(self, address: usize) -> usize {
        let header = self.header();
        address.wrapping_sub(header.base.load(Relaxed)).wrapping_mul(header.reciprocal as usize) >> 32
    }

    #[inline(always)]
    pub(crate) fn block(self, index: usize) -> Option<SmallBlock> {
        (index < self.blocks()).then(|| SmallBlock {
            address: self.header().base.load(Relaxed) + index * self.block_size(),
            // SAFETY: `blocks` state words follow the header.
            state: unsafe { self.0.add(1).cast().add(index) },
        })
    }

    #[inline(always)]
    pub(crate) fn block_at(self, address: usize) -> Option<SmallBlock> {
        // The caller's copy of the address is kept, so that its next use does not wait for this arithmetic.
        self.block(self.index_of(address))
            .filter(|block| block.address == address)
            .map(|block| SmallBlock { address, ..block })
    }

    pub(crate) fn block_around(self, address: usize) -> Option<SmallBlock> {
        self.block(address.wrapping_sub(self.header().base.load(Relaxed)) / self.block_size())
    }
}

/// A block of a slab.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SmallBlock {
    pub(crate) address: usize,
    state: NonNull<AtomicU32>,
}

// SAFETY: It points to an atomic.
unsafe impl Send for SmallBlock {}

impl SmallBlock {
    #[inline(always)]
    fn state(&self) -> &AtomicU32 {
        // SAFETY: Descriptors live as long as their heap.
        unsafe { self.state.as_ref() }
    }

    /// The requested size, if the block is live and was not revived.
    #[inline(always)]
    pub(crate) fn live_size(self) -> Option<usize> {
        let word = self.state().load(Relaxed);
        (1..REVIVED).contains(&word).then_some(word as usize)
    }

    #[inline(always)]
    pub(crate) fn revived_size(self) -> Option<usize> {
        let word = self.state().load(Relaxed);
        (word & REVIVED != 0).then_some((word & !REVIVED) as usize)
    }

    /// The requested size, if the block is live or waiting.
    #[inline]
    pub(crate) fn size(self) -> Option<usize> {
        let word = self.state().load(Relaxed);
        (word != IDLE).then_some((word & !(WAITING | REVIVED)) as usize)
    }

    #[inline(always)]
    pub(crate) fn set_live(self, size: usize) {
        self.state().store(size as u32, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn set_waiting(self, size: usize) {
        self.state().store(size as u32 | WAITING, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn set_revived(self, size: usize) {
        self.state().store(size as u32 | REVIVED, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn set_idle(self) {
        self.state().store(IDLE, Relaxed);
    }
}
