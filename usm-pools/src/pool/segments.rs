//! A pool's segments: adding them, knowing which are idle, and setting those aside that have to go back.
//!
//! A segment is idle when it is one free range. `Counts::idle` is the sum of those, whether or not they are pinned.

use std::cmp::Reverse;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::small::GROWTH_COST;
use super::{Extent, Locked};
use crate::ranges::{Area, Status};

/// Idle whole blocks are kept across growth up to this many bytes, or as many as are in use if that is more.
const WHOLE_ALLOWANCE: usize = 32 << 20;

/// The idle bytes of all pools of the process that have an idle limit.
static LIMITED_IDLE: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Segment {
    pub(super) extent: Extent,
    area: Area,
    /// The range at its start.
    pub(super) first: u32,
    /// The bytes that its ranges cover.
    size: usize,
    pins: usize,
    /// When decay first saw it idle.
    idle_since: Option<Instant>,
    /// Whether its size is in `LIMITED_IDLE`.
    limited: bool,
}

impl Segment {
    #[inline]
    fn end_idleness(&mut self) {
        self.idle_since = None;
        if self.limited {
            self.limited = false;
            LIMITED_IDLE.fetch_sub(self.size, Relaxed);
        }
    }
}

impl Locked<'_> {
    #[inline]
    pub(super) fn keeps_idle(&self) -> bool {
        self.state.source.options.keep_idle && !self.state.closed
    }

    #[inline(always)]
    fn segment_mut(&mut self, id: u32) -> &mut Segment {
        self.state.segments[id].as_mut().expect("ranges and pins belong to segments that exist")
    }

    pub(super) fn segment_size(&mut self, id: u32) -> usize {
        self.segment_mut(id).size
    }

    /// The segment with this id, if it still holds the address.
    pub(super) fn segment_holding(&self, id: u32, address: usize) -> Option<&Segment> {
        let segment = self.state.segments.get(id)?.as_ref()?;
        (address.wrapping_sub(segment.extent.base) < segment.extent.size).then_some(segment)
    }

    pub(crate) fn count_reserved(&mut self, bytes: usize) {
        let counts = &mut self.state.counts;
        counts.reserved += bytes;
        counts.driver_allocations += 1;
        counts.peak.reserved = counts.peak.reserved.max(counts.reserved);
    }

    pub(crate) fn count_returned(&mut self, bytes: usize) {
        self.state.counts.reserved -= bytes;
        self.state.counts.driver_frees += 1;
    }

    /// Adds `size` bytes of an extent, from its first multiple of `align`. Returns their range.
    pub(crate) fn add_segment(&mut self, extent: Extent, area: Area, size: usize, align: usize) -> u32 {
        let (base, extent_size) = (extent.base, extent.size);
        let state = &mut *self.state;
        let id = state.segments.insert(None);
        let first = state.ranges.add_segment(id, area, base.next_multiple_of(align), size);
        state.segments[id] = Some(Segment { extent, area, first, size, pins: 0, idle_since: None, limited: false });
        state.counts.held[area as usize] += size;
        state.counts.idle[area as usize] += size;
        state.counts.sweep_debt = state.counts.sweep_debt.saturating_sub(GROWTH_COST);
        self.map.add_segment(base, extent_size, self.pool, id);
        first
    }

    /// Takes part of a free range.
    #[inline(always)]
    pub(super) fn take_range(
        &mut self,
        id: u32,
        size: usize,
        align: usize,
        status: Status,
        requested: usize,
    ) -> (u32, usize) {
        let free = &self.state.ranges[id];
        if free.covers_segment() {
            let (segment, area, bytes) = (free.segment, free.area, free.size);
            self.state.counts.idle[area as usize] -= bytes;
            self.segment_mut(segment).end_idleness();
        }
        self.state.ranges.take(id, size, align, status, requested)
    }

    #[inline(always)]
    pub(super) fn give_range_back(&mut self, id: u32) {
        let state = &mut *self.state;
        let free = state.ranges.give_back(id);
        if free.covers_segment() {
            state.counts.idle[free.area as usize] += free.size;
            let segment = free.segment;
            self.keep_or_detach(segment);
        }
        let state = &mut *self.state;
        state.counts.peak.cached = state.counts.peak.cached.max(state.ranges.free_bytes());
    }

    /// A request can be served elsewhere while its new segment is being allocated, which leaves that idle.
    pub(super) fn judge_if_idle(&mut self, first: u32) {
        let range = &self.state.ranges[first];
        if range.status == Status::Free && range.covers_segment() {
            self.keep_or_detach(range.segment);
        }
    }

    /// Decides the fate of a segment that has just fallen idle, or lost its last pin.
    #[inline(always)]
    fn keep_or_detach(&mut self, id: u32) {
        let (keeps_idle, limit) = (self.keeps_idle(), self.state.source.options.idle_limit);
        let segment = self.segment_mut(id);
        let mut keep = keeps_idle && segment.area != Area::Direct;
        if keep
            && let Some(limit) = limit
            && !segment.limited
        {
            let within_limit = |idle: usize| Some(idle + segment.size).filter(|&total| total <= limit);
            keep = LIMITED_IDLE.fetch_update(Relaxed, Relaxed, within_limit).is_ok();
            segment.limited = keep;
        }
        if !keep && segment.pins == 0 {
            self.detach(id);
        }
    }

    /// Sets an idle segment aside to be returned.
    #[cold]
    fn detach(&mut self, id: u32) -> usize {
        let state = &mut *self.state;
        let Segment { area, first, size, .. } = *state.segments[id].as_ref().expect("the segment exists");
        state.ranges.remove_segment(first);
        state.counts.held[area as usize] -= size;
        state.counts.idle[area as usize] -= size;
        self.set_aside(id)
    }

    fn set_aside(&mut self, id: u32) -> usize {
        let state = &mut *self.state;
        let Some(mut segment) = state.segments[id].take() else { return 0 };
        state.segments.vacate(id);
        segment.end_idleness();
        self.map.remove_segment(segment.extent.base);
        let bytes = segment.extent.size;
        state.outgoing.push(segment.extent);
        bytes
    }

    /// Sets every segment aside, with whatever it holds. The pool is not used afterwards.
    pub(crate) fn abandon(&mut self) {
        let ids: Vec<_> = self.state.segments.iter().map(|(id, _)| id).collect();
        for id in ids {
            self.set_aside(id);
        }
    }

    fn is_returnable(&self, segment: &Segment) -> bool {
        let first = &self.state.ranges[segment.first];
        segment.pins == 0 && first.status == Status::Free && first.covers_segment()
    }

    /// The ids and sizes of the idle segments that are not pinned and that `wanted` accepts, largest first.
    fn returnable(&self, wanted: impl Fn(&Segment) -> bool) -> Vec<(u32, usize)> {
        if self.state.counts.idle == [0; 4] {
            return Vec::new();
        }
        let segments = self.state.segments.iter().filter_map(|(id, segment)| Some((id, segment.as_ref()?)));
        let chosen = segments.filter(|(_, segment)| self.is_returnable(segment) && wanted(segment));
        let mut found: Vec<_> = chosen.map(|(id, segment)| (id, segment.extent.size)).collect();
        found.sort_by_key(|&(_, size)| Reverse(size));
        found
    }

    /// Detaches at least `bytes` of the candidates if it can, passing over a segment when the smaller ones suffice.
    fn detach_some(&mut self, candidates: Vec<(u32, usize)>, bytes: usize) -> usize {
        let mut smaller: usize = candidates.iter().map(|(_, size)| size).sum();
        let mut detached = 0;
        for (id, size) in candidates {
            smaller -= size;
            if detached + smaller < bytes {
                detached += self.detach(id);
            }
        }
        detached
    }

    /// Detaches idle segments of at least `bytes` in all, or all that there are.
    pub(crate) fn shed(&mut self, bytes: usize) -> usize {
        self.detach_some(self.returnable(|_| true), bytes)
    }

    /// Detaches the idle segments of an area that has to grow, since they have just proved too small.
    pub(crate) fn shed_outgrown(&mut self, area: Area) -> usize {
        let (held, idle) = (self.state.counts.held[area as usize], self.state.counts.idle[area as usize]);
        let allowance = if area == Area::Whole { WHOLE_ALLOWANCE.max(held - idle) } else { 0 };
        if area == Area::Direct || idle <= allowance {
            return 0;
        }
        self.detach_some(self.returnable(|segment| segment.area == area), idle - allowance / 2)
    }

    /// Detaches segments that every call has seen idle for `delay`, while more than `keep` bytes are reserved.
    pub(crate) fn shed_stale(&mut self, now: Instant, delay: Duration, keep: usize) {
        for (id, _) in self.returnable(|_| true) {
            self.segment_mut(id).idle_since.get_or_insert(now);
        }
        let stale =
            self.returnable(|segment| segment.idle_since.is_some_and(|since| now.duration_since(since) >= delay));
        self.detach_some(stale, self.reserved().saturating_sub(keep));
    }

    /// Keeps a segment from going back, and gives its extent.
    pub(crate) fn pin(&mut self, id: u32, address: usize) -> Option<&Extent> {
        self.segment_holding(id, address)?;
        let segment = self.segment_mut(id);
        segment.pins += 1;
        Some(&segment.extent)
    }

    pub(crate) fn unpin(&mut self, id: u32) {
        let segment = self.segment_mut(id);
        segment.pins -= 1;
        let first = segment.first;
        self.judge_if_idle(first);
    }
}
