//! Blocks that are ranges of their own: large, whole and direct ones.

use super::{Locked, Shape};
use crate::class::{GRANULE, LARGEST};
use crate::ranges::{Area, Range, Search, Status};

/// How many mebibytes before an address are searched for a hint, before its segment is walked instead.
const HINTS_TRIED: usize = 16;

impl Locked<'_> {
    /// Serves a request from the free ranges of `area`.
    #[inline(always)]
    pub(crate) fn allocate_large(&mut self, shape: &Shape, area: Area, search: Search) -> Option<usize> {
        if area == Area::Direct {
            return None;
        }
        let id = self.state.ranges.find(area, shape.size, shape.align, search)?;
        if area == Area::Whole {
            let free = &self.state.ranges[id];
            if free.size > shape.size + shape.size / 4 || !free.start.is_multiple_of(shape.align) {
                return None;
            }
        }
        Some(self.allocate_from(id, shape))
    }

    /// Serves a request from a free range that holds it.
    #[inline(always)]
    pub(crate) fn allocate_from(&mut self, free: u32, shape: &Shape) -> usize {
        let size = if shape.area == Area::Whole { self.state.ranges[free].size } else { shape.size };
        self.take_block(free, size, shape.align, shape.requested)
    }

    /// Serves a request that [`Pool::is_plainly_large`](super::Pool::is_plainly_large).
    #[inline(always)]
    pub(crate) fn allocate_plainly_large(&mut self, requested: usize) -> Option<usize> {
        let size = (requested + GRANULE - 1) & !(GRANULE - 1);
        let free = self.state.ranges.find(Area::Large, size, GRANULE, Search::Quick)?;
        Some(self.take_block(free, size, GRANULE, requested))
    }

    #[inline(always)]
    fn take_block(&mut self, free: u32, size: usize, align: usize, requested: usize) -> usize {
        let (id, address) = self.take_range(free, size, align, Status::Live, requested);
        self.tally().live.add(requested);
        self.state.counts.large_allocations += 1;
        self.map.set_hint(address, self.pool, id);
        address
    }

    /// Frees the range with this id, if it is a live block that starts at the address and was not revived.
    #[inline(always)]
    pub(crate) fn free_large(&mut self, id: u32, address: usize) -> Option<()> {
        let range = self.state.ranges.get(id).filter(|range| range.start == address && range.status == Status::Live)?;
        let requested = range.requested;
        self.tally().live.subtract(requested);
        self.end_block(id);
        Some(())
    }

    #[inline(always)]
    fn end_block(&mut self, id: u32) {
        self.state.counts.large_frees += 1;
        self.give_range_back(id);
    }

    /// The range with this id, if it is a live or waiting block that holds the address.
    #[inline]
    pub(crate) fn block_holding(&self, id: u32, address: usize) -> Option<&Range> {
        self.state.ranges.get(id).filter(|range| range.is_block() && range.contains(address))
    }

    /// The block of a segment that holds an address.
    pub(crate) fn search_segment(&self, segment: u32, address: usize) -> Option<u32> {
        let first = self.segment_holding(segment, address)?.first;
        let hints = (0..HINTS_TRIED).filter_map(|back| self.map.hint(address.checked_sub(back * LARGEST)?));
        let chain = self.state.ranges.chain(first).map(|(id, _)| id);
        let mut candidates = [first].into_iter().chain(hints.map(|(_, id)| id)).chain(chain);
        candidates.find(|&id| self.block_holding(id, address).is_some())
    }

    #[inline]
    pub(crate) fn range(&self, id: u32) -> &Range {
        &self.state.ranges[id]
    }

    /// Moves a live or waiting block to another status, and keeps the tally.
    #[inline(always)]
    pub(crate) fn change_large(&mut self, id: u32, to: Status, requested: usize) {
        let Range { status: from, requested: previous, .. } = self.state.ranges[id];
        let tally = self.tally();
        if from == Status::Waiting { &mut tally.waiting } else { &mut tally.live }.subtract(previous);
        match to {
            Status::Revived => tally.live.add(requested),
            Status::Waiting => tally.waiting.add(requested),
            _ => return self.end_block(id),
        }
        self.state.ranges.mark(id, to, requested);
    }
}
