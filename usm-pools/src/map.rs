//! Finds a block's pool from its address alone.
//!
//! Two sparse maps answer a free without a lock. One leads to slabs, and is exact. The other remembers where other
//! blocks start; it is only a hint, which the pool checks under its lock. Driver allocations may lie 512 bytes apart,
//! so several can share a hint, and the directory of segments has the last word.

use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use process_sync::Mutex;

use crate::class::{LARGEST, PAGE};
use crate::pool::Pool;
use crate::ranks;
use crate::slab::{Header, Slab, SmallBlock};
use crate::sparse::{SparseMap, Zeroed};
use crate::thread_index::Lookup;

struct Hint {
    pool: AtomicPtr<Pool>,
    range: AtomicU32,
}

// SAFETY: Zero is a null pointer and a number.
unsafe impl Zeroed for Hint {}

struct Listing {
    end: usize,
    pool: AtomicPtr<Pool>,
    segment: u32,
}

/// A pool is freed only after it has left the map, and every [`Lookup`] that could have found it has ended.
pub(crate) struct AddressMap {
    slabs: SparseMap<AtomicPtr<Header>, { PAGE.ilog2() }>,
    hints: SparseMap<Hint, { LARGEST.ilog2() }>,
    segments: Mutex<BTreeMap<usize, Listing>>,
}

impl AddressMap {
    pub(crate) fn new() -> Self {
        Self {
            slabs: SparseMap::new(),
            hints: SparseMap::new(),
            segments: Mutex::new(ranks::DIRECTORY, BTreeMap::new()),
        }
    }

    #[inline(always)]
    pub(crate) fn slab(&self, address: usize, _: &Lookup) -> Option<Slab> {
        NonNull::new(self.slabs.get(address)?.load(Acquire)).map(Slab)
    }

    /// The slab of a block that is lent, which keeps it.
    #[inline]
    pub(crate) fn slab_of(&self, block: SmallBlock) -> Slab {
        let header = self.slabs.get(block.address()).and_then(|slab| NonNull::new(slab.load(Acquire)));
        Slab(header.expect("a lent block's slab is in the map"))
    }

    #[inline]
    pub(crate) fn set_slab(&self, base: usize, size: usize, slab: Option<Slab>) {
        let header = slab.map_or(ptr::null_mut(), |slab| slab.0.as_ptr());
        for page in 0..size / PAGE {
            self.slabs.get_or_make(base + page * PAGE).store(header, Release);
        }
    }

    /// The pool and the range of the last block that started near this address.
    #[inline(always)]
    pub(crate) fn hint<'a>(&'a self, address: usize, _: &'a Lookup) -> Option<(&'a Pool, u32)> {
        let hint = self.hints.get(address)?;
        // SAFETY: The pool was in the map during the look-up, and so outlives it.
        Some((unsafe { hint.pool.load(Acquire).as_ref() }?, hint.range.load(Relaxed)))
    }

    #[inline(always)]
    pub(crate) fn set_hint(&self, address: usize, pool: &Pool, range: u32) {
        let hint = self.hints.get_or_make(address);
        hint.range.store(range, Relaxed);
        hint.pool.store(ptr::from_ref(pool).cast_mut(), Release);
    }

    /// The range of the last block that started near this address, in whichever pool.
    pub(crate) fn hinted_range(&self, address: usize) -> Option<u32> {
        self.hints.get(address).map(|hint| hint.range.load(Relaxed))
    }

    /// Removes a pool's hints for addresses that it gives up.
    pub(crate) fn clear_hints(&self, base: usize, size: usize, pool: &Pool) {
        let pool = ptr::from_ref(pool).cast_mut();
        let hints = (base / LARGEST..=(base + size - 1) / LARGEST).filter_map(|leaf| self.hints.get(leaf * LARGEST));
        for hint in hints.filter(|hint| hint.pool.load(Relaxed) == pool) {
            // A neighbour in another pool may have taken the hint meanwhile.
            let _ = hint.pool.compare_exchange(pool, ptr::null_mut(), Release, Relaxed);
        }
    }

    /// The pool and the segment that held this address a moment ago.
    pub(crate) fn segment<'a>(&'a self, address: usize, _: &'a Lookup) -> Option<(&'a Pool, u32)> {
        let segments = self.segments.lock();
        let (_, listing) = segments.range(..=address).next_back().filter(|(_, listing)| address < listing.end)?;
        // SAFETY: The pool was in the map during the look-up, and so outlives it.
        Some((unsafe { &*listing.pool.load(Relaxed) }, listing.segment))
    }

    pub(crate) fn add_segment(&self, base: usize, size: usize, pool: &Pool, segment: u32) {
        let pool = AtomicPtr::new(ptr::from_ref(pool).cast_mut());
        self.segments.lock().insert(base, Listing { end: base + size, pool, segment });
    }

    /// Leaks the directory, which a forked child must not walk.
    pub(crate) fn forget_directory(&mut self) {
        std::mem::forget(std::mem::take(self.segments.get_mut()));
    }

    pub(crate) fn remove_segment(&self, base: usize) {
        self.segments.lock().remove(&base);
    }
}
