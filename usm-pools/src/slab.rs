//! The part of a slab that is read without a lock: where it is, and a record for each block.
//!
//! A descriptor keeps its pool and its class for as long as the pool lives, and only moves to other addresses. A
//! reader that comes with a bad pointer may see it move, but its [`Lookup`](crate::thread_index::Lookup) keeps the pool.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crate::class::Class;
use crate::pool::Pool;

const CACHE_LINE: usize = 64;
// A state word is `IDLE` or the requested size. That of a waiting or revived block is marked, and is then negative.
const SIZE: u32 = (1 << 30) - 1;
const WAITING: u32 = 0b10 << 30;
const REVIVED: u32 = 0b11 << 30;
const IDLE: u32 = 0;

struct Record {
    address: AtomicUsize,
    state: AtomicU32,
}

/// Divides by a block's size with one multiplication.
#[derive(Clone, Copy)]
struct Reciprocal(usize);

impl Reciprocal {
    /// The quotient is exact while a slab's size times its blocks' is at most 2 to this power.
    const BITS: u32 = 48;

    fn of(class: Class) -> Self {
        Self((1_usize << Self::BITS).div_ceil(class.block_size()))
    }

    #[inline(always)]
    fn divide(self, offset: usize) -> usize {
        offset.wrapping_mul(self.0) >> Self::BITS
    }
}

/// The records follow the header directly, so that a slab of two blocks is one cache line.
#[repr(C)]
pub(crate) struct Header {
    base: AtomicUsize,
    pool: NonNull<Pool>,
    reciprocal: Reciprocal,
    id: u32,
    blocks: u16,
    class: Class,
}

/// A pointer to a descriptor. Like [`SmallBlock`], it is held only by its pool, for a block that is lent, or
/// during a look-up.
#[derive(Clone, Copy)]
pub(crate) struct Slab(pub(crate) NonNull<Header>);

// SAFETY: A descriptor is constants and atomics, and `Pool` is `Sync`.
unsafe impl Send for Slab {}

/// Owns a pool's descriptors, and packs them, so that a free among many live blocks touches few pages.
#[derive(Default)]
pub(crate) struct Descriptors {
    pages: Vec<NonNull<u8>>,
    /// The bytes at the start of the last page that are still unused.
    room: usize,
    count: u32,
}

// SAFETY: It owns its pages, which hold constants and atomics.
unsafe impl Send for Descriptors {}

impl Descriptors {
    /// From 8 KiB, which holds any descriptor, to 64 KiB.
    fn page_layout(number: usize) -> Layout {
        Layout::from_size_align((8 << 10) << number.min(3), CACHE_LINE).expect("a cache line is a power of two")
    }

    /// Makes a descriptor whose blocks are idle. Ids count from 0.
    pub(crate) fn add(&mut self, pool: &Pool, class: Class) -> Slab {
        let (reciprocal, blocks) = (Reciprocal::of(class), (class.slab_size() / class.block_size()) as u16);
        let size = (size_of::<Header>() + usize::from(blocks) * size_of::<Record>()).next_multiple_of(CACHE_LINE);
        if self.room < size {
            let layout = Self::page_layout(self.pages.len());
            // SAFETY: The layout is not empty.
            let page = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
            self.pages.push(page.unwrap_or_else(|| alloc::handle_alloc_error(layout)));
            self.room = layout.size();
        }
        self.room -= size;
        let header = Header { base: 0.into(), pool: pool.into(), reciprocal, id: self.count, blocks, class };
        self.count += 1;
        // SAFETY: `size` unused bytes follow this place in the page. The zeros after the header are idle records.
        unsafe {
            let place = self.pages[self.pages.len() - 1].add(self.room).cast();
            place.write(header);
            Slab(place)
        }
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        for (number, page) in self.pages.iter().enumerate() {
            // SAFETY: A pool is dropped only when no block, thread or look-up points into its pages.
            unsafe { alloc::dealloc(page.as_ptr(), Self::page_layout(number)) };
        }
    }
}

impl Slab {
    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: Descriptors live as long as their pool, which outlives every pointer to them.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn pool(&self) -> &Pool {
        // SAFETY: The descriptor is alive, and its pool owns it.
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
        self.class().block_size()
    }

    /// For a slab whose blocks are all idle.
    #[inline]
    pub(crate) fn move_to(self, base: usize) {
        if self.header().base.load(Relaxed) != base {
            self.header().base.store(base, Relaxed);
            let size = self.block_size();
            for (index, block) in (0..).map_while(|index| self.block(index)).enumerate() {
                block.record().address.store(base + index * size, Relaxed);
            }
        }
    }

    /// The index of the block around `address`. For an address outside the slab it means nothing.
    #[inline(always)]
    pub(crate) fn index_of(self, address: usize) -> usize {
        let header = self.header();
        header.reciprocal.divide(address.wrapping_sub(header.base.load(Relaxed)))
    }

    #[inline(always)]
    pub(crate) fn block(self, index: usize) -> Option<SmallBlock> {
        // SAFETY: `blocks` records follow the header.
        (index < self.blocks()).then(|| SmallBlock(unsafe { self.0.add(1).cast().add(index) }))
    }

    /// For an address outside the slab it may be any block.
    #[inline(always)]
    pub(crate) fn block_around(self, address: usize) -> Option<SmallBlock> {
        self.block(self.index_of(address))
    }

    #[inline(always)]
    pub(crate) fn block_at(self, address: usize) -> Option<SmallBlock> {
        self.block_around(address).filter(|block| block.address() == address)
    }
}

/// A block of a slab.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SmallBlock(NonNull<Record>);

// SAFETY: It points to atomics.
unsafe impl Send for SmallBlock {}

impl SmallBlock {
    /// A block that is always idle.
    pub(crate) fn placeholder() -> Self {
        static NOWHERE: Record = Record { address: AtomicUsize::new(0), state: AtomicU32::new(IDLE) };
        Self(NonNull::from(&NOWHERE))
    }

    #[inline(always)]
    fn record(&self) -> &Record {
        // SAFETY: Descriptors live as long as their pool, which outlives every pointer to them.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn state(&self) -> &AtomicU32 {
        &self.record().state
    }

    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        self.record().address.load(Relaxed)
    }

    /// The requested size, if the block starts at `address`, is live and was not revived.
    ///
    /// The state is read first. If the descriptor has moved and the block is live there, its new address is seen too.
    #[inline(always)]
    pub(crate) fn live_size_at(self, address: usize) -> Option<usize> {
        let word = self.state().load(Acquire).cast_signed();
        (self.address() == address && word > 0).then_some(word.cast_unsigned() as usize)
    }

    /// The requested size and whether the block was revived, if it is live.
    #[inline(always)]
    pub(crate) fn live_size(self) -> Option<(usize, bool)> {
        let word = self.state().load(Relaxed);
        (word != IDLE && word & !SIZE != WAITING).then_some(((word & SIZE) as usize, word & !SIZE == REVIVED))
    }

    /// The requested size, if the block is live or waiting.
    #[inline(always)]
    pub(crate) fn size(self) -> Option<usize> {
        let word = self.state().load(Relaxed);
        (word != IDLE).then_some((word & SIZE) as usize)
    }

    #[inline(always)]
    pub(crate) fn set_live(self, size: usize) {
        self.state().store(size as u32, Release);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_and_the_last_byte_of_every_block_find_it() {
        for class in Class::all() {
            let (reciprocal, size) = (Reciprocal::of(class), class.block_size());
            for index in 0..class.slab_size().div_ceil(size) {
                assert_eq!([index * size, (index + 1) * size - 1].map(|byte| reciprocal.divide(byte)), [index; 2]);
            }
        }
    }
}
