//! Blocks that are ranges of their own: large, whole and direct ones.

use super::placement::Fit;
use super::{Locked, Pool, Shape};
use crate::AllocOptions;
use crate::class::LARGEST;
use crate::map::AddressMap;
use crate::ranges::{Area, Range, Search, Status};

impl Pool {
    /// Serves a valid request from an idle whole block, if the best fit will do.
    #[inline(never)]
    pub(crate) fn allocate_whole(&self, map: &AddressMap, size: usize, align: usize) -> Option<usize> {
        let mut locked = self.lock(map);
        let shape = Shape::new(size, AllocOptions::new().with_align(align), &locked.state.source.options).ok()?;
        let fit = (shape.area == Area::Whole).then(|| locked.place_at_once(&shape, Area::Whole, Search::Quick))??;
        Some(locked.take_block(fit, &shape))
    }
}

impl Locked<'_> {
    /// Serves a request from the free range that has been chosen for it.
    #[inline(always)]
    pub(super) fn take_block(&mut self, fit: Fit, shape: &Shape) -> usize {
        let (id, address) = self.take_range(fit, shape.align, Status::Live, shape.requested);
        self.count_block(id, address, shape.requested);
        address
    }

    #[inline(always)]
    pub(super) fn count_block(&mut self, id: u32, address: usize, requested: usize) {
        self.tally().live.add(requested);
        self.state.counts.large_allocations += 1;
        self.map.set_hint(address, self.pool, id);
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
        let (first, ranges) = (self.segment_holding(segment, address)?.first, &self.state.ranges);
        // The nearest hint that names an earlier range spares a walk from the segment's start.
        let is_earlier =
            |range: &Range| range.segment == segment && range.status != Status::Vacant && range.start <= address;
        let leaves = (ranges[first].end() / LARGEST..=address / LARGEST).rev();
        let mut hinted = leaves.filter_map(|leaf| self.map.hinted_range(leaf * LARGEST));
        let from = hinted.find(|&id| ranges.get(id).is_some_and(is_earlier)).unwrap_or(first);
        let (id, range) = ranges.chain(from).find(|(_, range)| range.contains(address))?;
        range.is_block().then_some(id)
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
