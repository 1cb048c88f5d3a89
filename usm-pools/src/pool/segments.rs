//! A pool's segments: adding them, knowing which are idle, and setting those aside that have to go back.
//!
//! A segment is idle when it is one free range. `Counts::idle` is the sum of those, whether or not they are pinned.

use std::cmp::Reverse;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::placement::{Fit, SIZE_RATIO};
use super::small::GROWTH_COST;
use super::{Extent, Locked, Outgoing, Shape};
use crate::class::LARGEST;
use crate::ranges::{Area, Status};
use crate::{Error, Result, Strategy};

/// Idle whole blocks are kept across growth up to this many bytes, or as many as are in use if that is more.
const WHOLE_ALLOWANCE: usize = 32 << 20;
/// Under a steady load, the number of small blocks of each size swings by a few times its square root. Together that
/// takes about the geometric mean of the bytes in use and this.
const SWING: usize = 128 << 20;
const KEPT_AREAS: [Area; 3] = [Area::Slabs, Area::Large, Area::Whole];

/// The idle bytes of all pools of the process that have an idle limit.
static LIMITED_IDLE: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Segment {
    /// `None` for the addresses of mapped growth.
    extent: Option<Extent>,
    area: Area,
    /// The range at its start.
    pub(super) first: u32,
    /// The bytes that its ranges cover.
    size: usize,
    /// The most of it that can be at risk: all of it, or nothing if it is outside the stranding limits.
    most_at_risk: usize,
    /// That, less the smallest block that it has held since it was last idle.
    at_risk: usize,
    pins: usize,
    /// When decay first saw it idle.
    idle_since: Option<Instant>,
    /// Whether its size is in `LIMITED_IDLE`.
    limited: bool,
}

impl Segment {
    fn new(extent: Option<Extent>, area: Area, first: u32, size: usize, most_at_risk: usize) -> Self {
        Self { extent, area, first, size, most_at_risk, at_risk: 0, pins: 0, idle_since: None, limited: false }
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// How many more of its bytes a block of this size would put at risk.
    #[inline]
    pub(super) fn risk_of(&self, block: usize) -> usize {
        (self.most_at_risk - self.at_risk).saturating_sub(block)
    }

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
    pub(super) fn segment(&self, id: u32) -> &Segment {
        self.state.segments[id].as_ref().expect("ranges and pins belong to segments that exist")
    }

    #[inline(always)]
    fn segment_mut(&mut self, id: u32) -> &mut Segment {
        self.state.segments[id].as_mut().expect("ranges and pins belong to segments that exist")
    }

    /// The segment with this id, if it still holds the address.
    pub(super) fn segment_holding(&self, id: u32, address: usize) -> Option<&Segment> {
        let segment = self.state.segments.get(id)?.as_ref()?;
        (address.wrapping_sub(self.state.ranges[segment.first].start) < segment.size).then_some(segment)
    }

    /// Adds `size` bytes of an extent, from its first address that suits a request. Returns their range.
    pub(super) fn add_segment(&mut self, extent: Extent, shape: &Shape, size: usize) -> u32 {
        let (base, extent_size, area) = (extent.base, extent.size, shape.area);
        let most_at_risk = if size <= self.min_segment() { 0 } else { size };
        let state = &mut *self.state;
        let id = state.segments.insert(None);
        let first = state.ranges.add_segment(id, area, base.next_multiple_of(shape.align), size);
        state.segments[id] = Some(Segment::new(Some(extent), area, first, size, most_at_risk));
        state.counts.held[area as usize] += size;
        state.counts.idle[area as usize] += size;
        state.counts.sweep_debt = state.counts.sweep_debt.saturating_sub(GROWTH_COST);
        self.map.add_segment(base, extent_size, self.pool, id);
        first
    }

    /// Adds addresses without memory. A block there strands nothing but parts of its own chunks.
    pub(super) fn add_unmapped_segment(&mut self, base: usize, size: usize) -> u32 {
        let state = &mut *self.state;
        let id = state.segments.insert(None);
        let first = state.ranges.add_unmapped_segment(id, Area::Large, base, size);
        state.segments[id] = Some(Segment::new(None, Area::Large, first, size, 0));
        self.map.add_segment(base, size, self.pool, id);
        id
    }

    /// Gives the id that its first range had.
    pub(super) fn remove_unmapped_segment(&mut self, id: u32) -> u32 {
        let first = self.segment(id).first;
        self.map.remove_segment(self.state.ranges[first].start);
        self.state.ranges.vacate(first);
        self.state.segments[id] = None;
        self.state.segments.vacate(id);
        first
    }

    /// Takes a fit from its free range. Returns the taken range's id and start.
    #[inline(always)]
    pub(super) fn take_range(&mut self, fit: Fit, align: usize, status: Status, requested: usize) -> (u32, usize) {
        let state = &mut *self.state;
        let free = &state.ranges[fit.range];
        let segment = state.segments[free.segment].as_mut().expect("a range's segment exists");
        if free.covers_segment() {
            state.counts.idle[free.area as usize] -= free.size;
            segment.end_idleness();
        }
        segment.at_risk += fit.risk;
        state.risk.bytes += fit.risk;
        state.ranges.take(fit.range, fit.size, align, status, requested)
    }

    #[inline(always)]
    pub(super) fn give_range_back(&mut self, id: u32) {
        let state = &mut *self.state;
        if let Some(chunks) = &mut state.chunks {
            chunks.note_use(&state.ranges[id], state.ranges[id].size);
        }
        let id = state.ranges.give_back(id);
        let free = &state.ranges[id];
        if free.covers_segment() {
            state.counts.idle[free.area as usize] += free.size;
            let segment = free.segment;
            self.keep_or_detach(segment);
        } else if state.closed {
            self.shed_chunks_in(id);
        }
        let state = &mut *self.state;
        state.counts.peak.cached = state.counts.peak.cached.max(state.ranges.free_bytes());
    }

    /// Tells decay that a fit was used, and freed without having been taken.
    #[inline(always)]
    pub(super) fn note_passing_use(&mut self, fit: Fit) {
        let state = &mut *self.state;
        let free = &state.ranges[fit.range];
        state.segments[free.segment].as_mut().expect("a range's segment exists").idle_since = None;
        if let Some(chunks) = &mut state.chunks {
            chunks.note_use(free, fit.size);
        }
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
        let state = &mut *self.state;
        let segment = state.segments[id].as_mut().expect("an idle range's segment exists");
        state.risk.bytes -= std::mem::take(&mut segment.at_risk);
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
        let Segment { area, first, size, .. } = *self.segment(id);
        let state = &mut *self.state;
        state.ranges.remove_segment(first);
        state.counts.held[area as usize] -= size;
        state.counts.idle[area as usize] -= size;
        self.set_aside(id)
    }

    fn set_aside(&mut self, id: u32) -> usize {
        let state = &mut *self.state;
        let Some(mut segment) = state.segments[id].take() else { return 0 };
        state.segments.vacate(id);
        state.risk.bytes -= segment.at_risk;
        segment.end_idleness();
        let Some(extent) = segment.extent else { return 0 };
        self.map.remove_segment(extent.base);
        self.map.clear_hints(extent.base, extent.size, self.pool);
        let bytes = extent.size;
        state.outgoing.push(Outgoing::Segment(extent));
        bytes
    }

    /// Sets every segment aside, with whatever it holds. The pool is not used afterwards.
    pub(crate) fn abandon(&mut self) {
        self.abandon_chunks();
        let ids: Vec<_> = self.state.segments.iter().map(|(id, _)| id).collect();
        for id in ids {
            self.set_aside(id);
        }
        self.return_spare_grant();
    }

    /// The ids and sizes of the idle segments of these areas that are not pinned.
    fn idle_segments(&self, areas: &[Area]) -> impl Iterator<Item = (u32, usize)> {
        let areas = areas.iter().filter(|&&area| self.state.counts.idle[area as usize] != 0);
        let free = areas.flat_map(|&area| self.state.ranges.holding(area, 0, 1, usize::MAX));
        let idle = free.map(|id| &self.state.ranges[id]).filter(|range| range.covers_segment());
        let returnable = |id: u32| {
            let segment = Some(self.segment(id)).filter(|segment| segment.pins == 0)?;
            Some((id, segment.extent.as_ref()?.size))
        };
        idle.filter_map(move |range| returnable(range.segment))
    }

    /// The same, largest first.
    fn returnable(&self, areas: &[Area]) -> Vec<(u32, usize)> {
        let mut found: Vec<_> = self.idle_segments(areas).collect();
        found.sort_unstable_by_key(|&(id, size)| (Reverse(size), id));
        found
    }

    /// The bytes of the idle segments that could go back now.
    pub(crate) fn returnable_bytes(&self) -> usize {
        self.idle_segments(&KEPT_AREAS).map(|(_, size)| size).sum()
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

    /// Detaches idle segments and chunks of at least `bytes` in all, or all that there are.
    pub(crate) fn shed(&mut self, bytes: usize) -> usize {
        self.return_spare_grant();
        let segments = self.detach_some(self.returnable(&KEPT_AREAS), bytes);
        segments + self.shed_chunks(bytes.saturating_sub(segments))
    }

    /// Detaches idle segments that have just proved useless, before one of `size` bytes is added for a request.
    pub(crate) fn shed_outgrown(&mut self, shape: &Shape, size: usize) {
        match shape.area {
            Area::Direct => {}
            Area::Slabs => {
                // Where each slab has a segment to itself, the idle ones are of other sizes, and not too small.
                let surplus = if size == shape.size { self.idle_beyond_swing(Area::Slabs) } else { usize::MAX };
                self.detach_some(self.returnable(&[Area::Slabs]), surplus);
            }
            Area::Whole if self.state.source.options.strategy == Strategy::Whole => {
                let [held, idle] = [self.state.counts.held, self.state.counts.idle].map(|by| by[Area::Whole as usize]);
                let allowance = WHOLE_ALLOWANCE.max(held - idle);
                if idle > allowance {
                    self.detach_some(self.returnable(&[Area::Whole]), idle - allowance / 2);
                }
            }
            Area::Whole if shape.size <= LARGEST && self.idle_beyond_swing(Area::Whole) == 0 => {}
            Area::Large | Area::Whole => self.shed_in_exchange(shape, size),
        }
    }

    /// The idle bytes of an area beyond those that a steady load of small blocks will want again.
    fn idle_beyond_swing(&self, area: Area) -> usize {
        let [held, idle] = [self.state.counts.held, self.state.counts.idle].map(|by| by[area as usize]);
        idle.saturating_sub((held - idle).isqrt() * SWING.isqrt())
    }

    /// Gives back as much as the new segment takes, unless the pool stays within a twentieth of its peak anyway. The
    /// largest go first, which costs the fewest calls. One that is far too large for the request stays, or a program
    /// that asks for the two sizes in turn would call the driver for ever.
    fn shed_in_exchange(&mut self, shape: &Shape, size: usize) {
        let peak = self.peak_with(shape);
        let wanted = (self.reserved() + size).saturating_sub(peak + peak / 20).min(size);
        let mut detached = 0;
        for (id, idle) in self.returnable(if wanted == 0 { &[] } else { &[Area::Large, Area::Whole] }) {
            if detached < wanted && idle / SIZE_RATIO < shape.size {
                detached += self.detach(id);
            }
        }
    }

    /// Detaches what every call has seen idle for `delay`, while more than `keep` bytes are reserved.
    pub(crate) fn shed_stale(&mut self, now: Instant, delay: Duration, keep: usize) {
        self.return_spare_grant();
        let mut stale = self.returnable(&KEPT_AREAS);
        stale.retain(|&(id, _)| now.duration_since(*self.segment_mut(id).idle_since.get_or_insert(now)) >= delay);
        let excess = self.reserved().saturating_sub(keep);
        let segments = self.detach_some(stale, excess);
        self.shed_stale_chunks(now, delay, excess.saturating_sub(segments));
    }

    /// Keeps a segment from going back, and gives its extent.
    pub(crate) fn pin(&mut self, id: u32, address: usize) -> Result<&Extent> {
        self.segment_holding(id, address).ok_or(Error::NotLive(address))?;
        let segment = self.segment_mut(id);
        let extent = segment.extent.as_ref().ok_or(Error::Mapped(address))?;
        segment.pins += 1;
        Ok(extent)
    }

    pub(crate) fn unpin(&mut self, id: u32) {
        let segment = self.segment_mut(id);
        segment.pins -= 1;
        let first = segment.first;
        self.judge_if_idle(first);
    }
}
