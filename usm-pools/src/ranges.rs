//! Best fit with splitting and coalescing, as arithmetic on addresses.
//!
//! The ranges of a segment are a chain in address order that covers it exactly, and no two neighbours are both free.
//! Each free range is also in one bin of its area. Bins are sixteen to each doubling of size, and a bitmap says which
//! hold anything, so the time that a search takes does not depend on the number of ranges. The
//! exception is each area's newest free range, which stays loose because the next operation is likely to change it.
//!
//! Which bins are empty follows no pattern that a processor can learn, so they are kept up without branches.

use std::hint::select_unpredictable;
use std::iter;

use crate::class::GRANULE;
use crate::table::{NONE, Table};

const STEP_BITS: u32 = 4;
const WORDS: usize = 14;
const BINS: usize = WORDS * 64;
/// How many ranges of one bin a quick search compares.
const GLANCE: usize = 4;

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
    /// Reserved addresses without memory.
    Unmapped,
    /// Addresses that one thread is mapping or unmapping.
    Changing,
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
    /// A free range without neighbours.
    #[inline]
    fn free(segment: u32, area: Area, start: usize, size: usize) -> Self {
        let (status, before, after) = (Status::Free, NONE, NONE);
        Self {
            start,
            size,
            requested: 0,
            segment,
            status,
            area,
            bin: 0,
            before,
            after,
            previous_free: NONE,
            next_free: NONE,
        }
    }

    #[inline]
    pub(crate) fn covers_segment(&self) -> bool {
        self.before & self.after == NONE
    }

    pub(crate) fn end(&self) -> usize {
        self.start + self.size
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
    fn holds(&self, size: usize, align: usize) -> bool {
        self.size >= size + self.padding_for(align)
    }

    /// By size, and then by address.
    #[inline]
    pub(crate) fn rank(&self) -> u128 {
        (self.size as u128) << 64 | self.start as u128
    }

    /// Whether every range of this one's bin is larger than the other.
    pub(crate) fn is_in_bin_above(&self, other: &Self) -> bool {
        Bins::of(self.size) > Bins::of(other.size)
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
    /// Thorough, for a request that takes any range rather than fail.
    LastResort,
}

/// A request, and the range of the lowest rank so far that holds it.
struct Best {
    size: usize,
    align: usize,
    id: u32,
    rank: u128,
}

impl Best {
    #[inline(always)]
    fn new(size: usize, align: usize) -> Self {
        Self { size, align, id: NONE, rank: u128::MAX }
    }

    #[inline(always)]
    fn consider(&mut self, id: u32, range: &Range) {
        let is_better = range.holds(self.size, self.align) & (range.rank() < self.rank);
        self.id = select_unpredictable(is_better, id, self.id);
        self.rank = select_unpredictable(is_better, range.rank(), self.rank);
    }
}

struct Bins {
    loose: u32,
    occupied_words: u64,
    occupied: [u64; WORDS],
    /// Empty until the first range is put in a bin.
    heads: Vec<u32>,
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
        let bins = [const { Bins { loose: NONE, occupied_words: 0, occupied: [0; WORDS], heads: Vec::new() } }; 4];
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
        let id = self.ranges.insert(Range::free(segment, area, start, size));
        self.link(id, area);
        self.free_bytes += size;
        id
    }

    /// Adds a segment as one unmapped range.
    pub(crate) fn add_unmapped_segment(&mut self, segment: u32, area: Area, start: usize, size: usize) -> u32 {
        self.ranges.insert(Range { status: Status::Unmapped, ..Range::free(segment, area, start, size) })
    }

    /// Forgets a segment that is one free range.
    pub(crate) fn remove_segment(&mut self, id: u32) {
        debug_assert!(self[id].status == Status::Free && self[id].covers_segment());
        self.unlink(id, self[id].area);
        self.free_bytes -= self[id].size;
        self.vacate(id);
    }

    /// The smallest free range that holds `size` bytes at `align`. Of equals, the lowest wins, which lets the others'
    /// segments drain.
    #[inline(always)]
    pub(crate) fn find(&self, area: Area, size: usize, align: usize, search: Search) -> Option<u32> {
        let bins = &self.bins[area as usize];
        let mut best = Best::new(size, align);
        if bins.occupied_words != 0 {
            self.find_in_bins(bins, &mut best, search);
        }
        self.get(bins.loose).inspect(|loose| best.consider(bins.loose, loose));
        (best.id != NONE).then_some(best.id)
    }

    /// The free ranges that hold `size` bytes at `align`, among the loose one and then the first `most` in the bins,
    /// the smallest bin first.
    pub(crate) fn holding(&self, area: Area, size: usize, align: usize, most: usize) -> impl Iterator<Item = u32> {
        let bins = &self.bins[area as usize];
        let occupied =
            iter::successors(bins.first_occupied_from(Bins::of(size)), |bin| bins.first_occupied_from(bin + 1));
        let linked = |id: u32| Some(id).filter(|&id| id != NONE);
        let binned = occupied
            .flat_map(move |bin| iter::successors(linked(bins.heads[bin]), move |&id| linked(self[id].next_free)));
        linked(bins.loose).into_iter().chain(binned.take(most)).filter(move |&id| self[id].holds(size, align))
    }

    #[inline(always)]
    fn find_in_bins(&self, bins: &Bins, best: &mut Best, search: Search) {
        let limit = if search == Search::Quick { GLANCE } else { usize::MAX };
        let mut from = Bins::of(best.size);
        while best.id == NONE
            && let Some(bin) = bins.first_occupied_from(from)
        {
            let (mut id, mut seen) = (bins.heads[bin], 0);
            while let Some(range) = self.get(id).filter(|_| seen < limit) {
                best.consider(id, range);
                (id, seen) = (range.next_free, seen + 1);
            }
            from = bin + 1;
        }
    }

    /// Takes `size` bytes at `align` from a free range that holds them, and leaves the rest free. Returns the taken
    /// range's id and start.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        mut id: u32,
        size: usize,
        align: usize,
        status: Status,
        requested: usize,
    ) -> (u32, usize) {
        let (area, padding) = (self[id].area, self[id].padding_for(align));
        self.unlink(id, area);
        if padding != 0 {
            id = self.split_off_free(id, padding);
        }
        let range = &mut self.ranges[id];
        (range.status, range.requested) = (status, requested);
        let start = range.start;
        if range.size > size {
            let rest = self.split(id, size);
            self.link(rest, area);
        }
        self.free_bytes -= size;
        (id, start)
    }

    /// Leaves the first `size` bytes of a range that is not linked free, and returns the rest.
    #[cold]
    fn split_off_free(&mut self, id: u32, size: usize) -> u32 {
        let rest = self.split(id, size);
        self.link(id, self[id].area);
        rest
    }

    /// Frees a range, and returns the free range that it has become part of.
    #[inline(always)]
    pub(crate) fn give_back(&mut self, mut id: u32) -> u32 {
        let Range { before, mut after, mut size, area, .. } = self[id];
        self.free_bytes += size;
        if let Some(next) = self.ranges.get_mut(after).filter(|next| next.status == Status::Free) {
            let absorbed = after;
            (size, after, next.status) = (size + next.size, next.after, Status::Vacant);
            self.ranges.vacate(absorbed);
            self.unlink(absorbed, area);
        }
        if let Some(previous) = self.get(before).filter(|previous| previous.status == Status::Free) {
            size += previous.size;
            self.vacate(id);
            self.unlink(before, area);
            id = before;
        }
        if let Some(next) = self.ranges.get_mut(after) {
            next.before = id;
        }
        self.link(id, area);
        let range = &mut self.ranges[id];
        (range.size, range.after, range.status) = (size, after, Status::Free);
        id
    }

    /// Makes a range start at an address, by cutting the free or unmapped one that holds it. `from` is that range or an
    /// earlier one. The caller sees to it that the two parts do not both stay as they are.
    fn cut_at(&mut self, from: u32, address: usize) -> u32 {
        let (id, &Range { start, status, area, .. }) =
            self.chain(from).find(|(_, range)| range.contains(address)).expect("the address is in the segment");
        if start == address {
            return id;
        }
        debug_assert!(matches!(status, Status::Free | Status::Unmapped));
        if status == Status::Unmapped {
            let rest = self.split(id, address - start);
            self.ranges[rest].status = status;
            return rest;
        }
        self.unlink(id, area);
        let rest = self.split_off_free(id, address - start);
        self.link(rest, area);
        rest
    }

    /// Makes one changing range of free and unmapped addresses, which lie in or after `from` and before their
    /// segment's end.
    pub(crate) fn begin_change(&mut self, from: u32, start: usize, size: usize) -> u32 {
        let id = self.cut_at(from, start);
        let end = self.cut_at(id, start + size);
        self.withdraw(id);
        while self[id].after != end {
            self.withdraw(self[id].after);
            self.absorb_next(id);
        }
        self.ranges[id].status = Status::Changing;
        id
    }

    /// Ends a change that left no memory, and returns the unmapped range that it has become part of.
    pub(crate) fn mark_unmapped(&mut self, id: u32) -> u32 {
        let Range { before, after, .. } = self[id];
        let [joins_before, joins_after] =
            [before, after].map(|id| self.get(id).is_some_and(|range| range.status == Status::Unmapped));
        self.ranges[id].status = Status::Unmapped;
        if joins_after {
            self.absorb_next(id);
        }
        if joins_before {
            self.absorb_next(before);
        }
        if joins_before { before } else { id }
    }

    /// Stops offering a range, if it is free.
    fn withdraw(&mut self, id: u32) {
        if self[id].status == Status::Free {
            self.unlink(id, self[id].area);
            self.free_bytes -= self[id].size;
        }
    }

    /// Joins two ranges of which neither is offered.
    fn absorb_next(&mut self, id: u32) {
        let next = self[id].after;
        let Range { size, after, .. } = self[next];
        self.vacate(next);
        self.ranges[id].size += size;
        self.ranges[id].after = after;
        if let Some(following) = self.ranges.get_mut(after) {
            following.before = id;
        }
    }

    #[inline]
    pub(crate) fn mark(&mut self, id: u32, status: Status, requested: usize) {
        let range = &mut self.ranges[id];
        (range.status, range.requested) = (status, requested);
    }

    /// Cuts a range after `size` bytes, and returns the second part, which is free but not yet linked.
    #[inline(always)]
    fn split(&mut self, id: u32, size: usize) -> u32 {
        let rest = self.ranges.next_id();
        let first = &mut self.ranges[id];
        let second = Range {
            before: id,
            after: first.after,
            ..Range::free(first.segment, first.area, first.start + size, first.size - size)
        };
        (first.size, first.after) = (size, rest);
        if let Some(next) = self.ranges.get_mut(second.after) {
            next.before = rest;
        }
        self.ranges.insert(second)
    }

    #[inline]
    pub(crate) fn vacate(&mut self, id: u32) {
        self.ranges[id].status = Status::Vacant;
        self.ranges.vacate(id);
    }

    #[inline(always)]
    fn link(&mut self, id: u32, area: Area) {
        let older = std::mem::replace(&mut self.bins[area as usize].loose, id);
        if older != NONE {
            self.put_in_bin(older);
        }
    }

    #[inline(always)]
    fn unlink(&mut self, id: u32, area: Area) {
        match &mut self.bins[area as usize].loose {
            loose if *loose == id => *loose = NONE,
            _ => self.take_from_bin(id),
        }
    }

    #[inline]
    fn put_in_bin(&mut self, id: u32) {
        let range = &self.ranges[id];
        let (bins, bin) = (&mut self.bins[range.area as usize], Bins::of(range.size));
        if bins.heads.is_empty() {
            bins.heads = vec![NONE; BINS];
        }
        let head = std::mem::replace(&mut bins.heads[bin], id);
        bins.occupied[bin / 64] |= 1 << (bin % 64);
        bins.occupied_words |= 1 << (bin / 64);
        self.ranges[linked_or(head, id)].previous_free = id;
        let range = &mut self.ranges[id];
        (range.bin, range.previous_free, range.next_free) = (bin as u16, NONE, head);
    }

    #[inline]
    fn take_from_bin(&mut self, id: u32) {
        let Range { previous_free, next_free, area, bin, .. } = self[id];
        self.ranges[linked_or(next_free, id)].previous_free = previous_free;
        self.ranges[linked_or(previous_free, id)].next_free = next_free;
        let (bins, bin) = (&mut self.bins[area as usize], usize::from(bin));
        bins.heads[bin] = select_unpredictable(previous_free == NONE, next_free, bins.heads[bin]);
        bins.occupied[bin / 64] &= !(u64::from(bins.heads[bin] == NONE) << (bin % 64));
        bins.occupied_words &= !(u64::from(bins.occupied[bin / 64] == 0) << (bin / 64));
    }
}

/// The range that a link leads to, or else one whose links do not matter.
#[inline(always)]
fn linked_or(link: u32, other: u32) -> u32 {
    select_unpredictable(link == NONE, other, link)
}

impl std::ops::Index<u32> for Ranges {
    type Output = Range;

    #[inline]
    fn index(&self, id: u32) -> &Range {
        &self.ranges[id]
    }
}
