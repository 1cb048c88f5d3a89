//! Best fit with splitting and coalescing, as arithmetic on addresses.
//!
//! The ranges of a segment are a chain in address order that covers it exactly, and no two neighbours are both free.
//! Each free range is also in one bin of its area. Bins are sixteen to each doubling of size, and a bitmap says which
//! hold anything, so the time that a search takes does not depend on the number of ranges.

use std::iter;

use crate::class::GRANULE;
use crate::table::{NONE, Table};

const STEP_BITS: u32 = 4;
const WORDS: usize = 14;
const BINS: usize = WORDS * 64;
/// How many ranges of one bin a quick search compares.
const GLANCE: usize = 8;

/// What a segment is for. Each area has its own free ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    /// Carved into slabs.
    Slabs,
    /// Carved into large blocks.
    Large,
    /// One block, and kept for another of about its size.
    Whole,
    /// One block, and returned with it.
    Direct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    /// The record describes nothing.
    Vacant,
    Free,
    Slab,
    Live,
    /// Live again after waiting.
    Revived,
    Waiting,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub(crate) start: usize,
    pub(crate) size: usize,
    /// What the caller asked for, in a live or waiting block.
    pub(crate) requested: usize,
    pub(crate) segment: u32,
    pub(crate) status: Status,
    pub(crate) area: Area,
    bin: u16,
    before: u32,
    after: u32,
    previous_free: u32,
    next_free: u32,
}

impl Range {
    #[inline]
    pub(crate) fn covers_segment(&self) -> bool {
        self.before == NONE && self.after == NONE
    }

    #[inline]
    pub(crate) fn is_block(&self) -> bool {
        matches!(self.status, Status::Live | Status::Revived | Status::Waiting)
    }

    #[inline]
    pub(crate) fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.size
    }

    #[inline]
    fn padding_for(&self, align: usize) -> usize {
        self.start.wrapping_neg() & (align - 1)
    }
}

/// How hard to look among ranges of nearly the wanted size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    Quick,
    Thorough,
}

struct Bins {
    occupied_words: u64,
    occupied: [u64; WORDS],
    heads: [u32; BINS],
}

impl Bins {
    #[inline]
    fn of(size: usize) -> usize {
        let granules = size / GRANULE;
        let shift = (granules | 1 << STEP_BITS).ilog2() - STEP_BITS;
        ((shift as usize) << STEP_BITS) + (granules >> shift)
    }

    #[inline]
    fn first_occupied_from(&self, bin: usize) -> Option<usize> {
        let word = bin / 64;
        let here = self.occupied[word] >> (bin % 64);
        if here != 0 {
            return Some(bin + here.trailing_zeros() as usize);
        }
        let word = word + 1 + (self.occupied_words >> (word + 1)).trailing_zeros() as usize;
        self.occupied.get(word).map(|bits| word * 64 + bits.trailing_zeros() as usize)
    }
}

pub(crate) struct Ranges {
    ranges: Table<Range>,
    bins: [Bins; 4],
    free_bytes: usize,
}

impl Ranges {
    pub(crate) fn new() -> Self {
        let bins = [const { Bins { occupied_words: 0, occupied: [0; WORDS], heads: [NONE; BINS] } }; 4];
        Self { ranges: Table::default(), bins, free_bytes: 0 }
    }

    pub(crate) fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> Option<&Range> {
        self.ranges.get(id)
    }

    /// The ranges from `first` to the end of its segment.
    pub(crate) fn chain(&self, first: u32) -> impl Iterator<Item = (u32, &Range)> {
        let entry = |id| self.get(id).map(|range| (id, range));
        iter::successors(entry(first), move |(_, range)| entry(range.after))
    }

    /// Adds a segment as one free range. The range at the start of a segment keeps this id for good.
    pub(crate) fn add_segment(&mut self, segment: u32, area: Area, start: usize, size: usize) -> u32 {
        let (before, after, previous_free, next_free) = (NONE, NONE, NONE, NONE);
        let status = Status::Free;
        let range =
            Range { start, size, requested: 0, segment, status, area, bin: 0, before, after, previous_free, next_free };
        let id = self.ranges.insert(range);
        self.link(id);
        self.free_bytes += size;
        id
    }

    /// Forgets a segment that is one free range.
    pub(crate) fn remove_segment(&mut self, id: u32) {
        debug_assert!(self[id].status == Status::Free && self[id].covers_segment());
        self.unlink(id);
        self.free_bytes -= self[id].size;
        self.vacate(id);
    }

    /// The smallest free range that holds `size` bytes at `align`. Of equals, the lowest wins, which lets the others'
    /// segments drain.
    #[inline]
    pub(crate) fn find(&self, area: Area, size: usize, align: usize, search: Search) -> Option<u32> {
        let bins = &self.bins[area as usize];
        let limit = if search == Search::Quick { GLANCE } else { usize::MAX };
        let mut bin = Bins::of(size);
        loop {
            bin = bins.first_occupied_from(bin)?;
            let (mut best, mut best_key) = (NONE, (usize::MAX, 0));
            let (mut id, mut seen) = (bins.heads[bin], 0);
            while let Some(range) = self.get(id).filter(|_| seen < limit) {
                if range.size >= size + range.padding_for(align) && (range.size, range.start) < best_key {
                    (best, best_key) = (id, (range.size, range.start));
                }
                (id, seen) = (range.next_free, seen + 1);
            }
            if best != NONE {
                return Some(best);
            }
            bin += 1;
        }
    }

    /// Takes `size` bytes at `align` from a free range that holds them, and leaves the rest free.
    #[inline]
    pub(crate) fn take(&mut self, mut id: u32, size: usize, align: usize, status: Status) -> u32 {
        self.unlink(id);
        let padding = self[id].padding_for(align);
        if padding != 0 {
            let rest = self.split(id, padding);
            self.link(id);
            id = rest;
        }
        if self[id].size > size {
            let rest = self.split(id, size);
            self.link(rest);
        }
        self.ranges[id].status = status;
        self.free_bytes -= size;
        id
    }

    /// Frees a range, and returns the free range that it has become part of.
    #[inline]
    pub(crate) fn give_back(&mut self, mut id: u32) -> u32 {
        let Range { before, after, size, .. } = self[id];
        self.free_bytes += size;
        if self.is_free(after) {
            self.unlink(after);
            self.absorb_next(id);
        }
        if self.is_free(before) {
            self.unlink(before);
            self.absorb_next(before);
            id = before;
        }
        self.ranges[id].status = Status::Free;
        self.link(id);
        id
    }

    #[inline]
    pub(crate) fn mark(&mut self, id: u32, status: Status, requested: usize) {
        let range = &mut self.ranges[id];
        (range.status, range.requested) = (status, requested);
    }

    #[inline]
    fn is_free(&self, id: u32) -> bool {
        self.get(id).is_some_and(|range| range.status == Status::Free)
    }

    /// Cuts a range after `size` bytes, and returns the second part.
    #[inline]
    fn split(&mut self, id: u32, size: usize) -> u32 {
        let whole = self[id];
        let rest =
            self.ranges.insert(Range { start: whole.start + size, size: whole.size - size, before: id, ..whole });
        if whole.after != NONE {
            self.ranges[whole.after].before = rest;
        }
        let first = &mut self.ranges[id];
        (first.size, first.after) = (size, rest);
        rest
    }

    #[inline]
    fn absorb_next(&mut self, id: u32) {
        let next = self[id].after;
        let Range { size, after, .. } = self[next];
        let range = &mut self.ranges[id];
        (range.size, range.after) = (range.size + size, after);
        if after != NONE {
            self.ranges[after].before = id;
        }
        self.vacate(next);
    }

    #[inline]
    fn vacate(&mut self, id: u32) {
        self.ranges[id].status = Status::Vacant;
        self.ranges.vacate(id);
    }

    #[inline]
    fn link(&mut self, id: u32) {
        let range = &mut self.ranges[id];
        let (bins, bin) = (&mut self.bins[range.area as usize], Bins::of(range.size));
        let head = std::mem::replace(&mut bins.heads[bin], id);
        (range.bin, range.previous_free, range.next_free) = (bin as u16, NONE, head);
        if head == NONE {
            bins.occupied[bin / 64] |= 1 << (bin % 64);
            bins.occupied_words |= 1 << (bin / 64);
        } else {
            self.ranges[head].previous_free = id;
        }
    }

    #[inline]
    fn unlink(&mut self, id: u32) {
        let Range { previous_free, next_free, area, bin, .. } = self[id];
        if next_free != NONE {
            self.ranges[next_free].previous_free = previous_free;
        }
        if previous_free != NONE {
            self.ranges[previous_free].next_free = next_free;
            return;
        }
        let (bins, bin) = (&mut self.bins[area as usize], usize::from(bin));
        bins.heads[bin] = next_free;
        if next_free == NONE {
            bins.occupied[bin / 64] &= !(1 << (bin % 64));
            if bins.occupied[bin / 64] == 0 {
                bins.occupied_words &= !(1 << (bin / 64));
            }
        }
    }
}

impl std::ops::Index<u32> for Ranges {
    type Output = Range;

    #[inline]
    fn index(&self, id: u32) -> &Range {
        &self.ranges[id]
    }
}
