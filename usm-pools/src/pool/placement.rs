//! Which free range a request may take, and how much a pool grows by when there is none.
//!
//! Both stay within the [`StrandingLimit`](crate::StrandingLimit)s. A pool keeps what they have granted it until its
//! next slow operation, so that a block which comes and goes touches nothing that other pools share.

use super::shape::{MAX_SIZE, SHAREABLE};
use super::{Locked, Shape};
use crate::class::{GRANULE, PAGE};
use crate::ranges::{Area, Range, Search};
use crate::stranding::Purpose;

const MIB: usize = 1 << 20;
pub(super) const USUAL_SEGMENT: usize = 32 * MIB;
const LARGEST_STEP: usize = 1024 * MIB;
/// A large block takes no segment of more than this many times its size, unless the pool's live blocks add up to half
/// of the segment. What it leaves of a segment is not split off if that is no more than this part of the block.
pub(super) const SIZE_RATIO: usize = 32;
/// How many free ranges are tried when the best fit may not be taken.
const CANDIDATES: usize = 256;

/// A pool's bytes at risk of being stranded.
#[derive(Default)]
pub(super) struct Risk {
    pub(super) bytes: usize,
    granted: usize,
    /// How many large blocks had been freed when the pool last grew for one.
    frees_at_growth: u64,
}

/// How a request would use a free range.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub(super) range: u32,
    /// The bytes that it takes.
    pub(super) size: usize,
    /// What it adds to the bytes at risk.
    pub(super) risk: usize,
}

/// A segment that may be allocated. Its `risk` counts already, so that no other thread spends the grant meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct NewSegment {
    pub(crate) size: usize,
    risk: usize,
}

impl Shape {
    /// Whether it would take all of an idle segment of this size, which holds it.
    #[inline(always)]
    fn nearly_fills(&self, segment: usize) -> bool {
        self.class.is_none() && segment - self.size <= self.size / SIZE_RATIO
    }

    fn purpose(&self, risk: usize) -> Purpose {
        match self.class {
            Some(_) => Purpose::Slabs,
            None if risk <= self.size => Purpose::Snug,
            None => Purpose::Roomy,
        }
    }
}

impl Locked<'_> {
    /// How a request would use a free range that holds it.
    #[inline(always)]
    pub(super) fn fit(&self, id: u32, shape: &Shape) -> Fit {
        let free = &self.state.ranges[id];
        if shape.nearly_fills(free.size) && free.covers_segment() && free.start & (shape.align - 1) == 0 {
            return Fit { range: id, size: free.size, risk: 0 };
        }
        let size = if shape.area == Area::Whole { free.size } else { shape.size };
        Fit { range: id, size, risk: self.segment(free.segment).risk_of(shape.unpooled_size()) }
    }

    /// Whether a fit is good enough, the limits apart.
    #[inline(always)]
    fn suits(&self, fit: Fit, shape: &Shape) -> bool {
        let free = &self.state.ranges[fit.range];
        match shape.area {
            Area::Large if fit.risk != 0 => {
                let segment = self.segment(free.segment).size();
                segment / SIZE_RATIO <= shape.size || segment / 2 <= self.state.counts.tally.live.now()
            }
            Area::Whole => suits_whole(free, shape),
            _ => true,
        }
    }

    /// The best fit, if it needs no new grant.
    #[inline(always)]
    pub(super) fn place_at_once(&self, shape: &Shape, area: Area, search: Search) -> Option<Fit> {
        let fit = self.fit(self.state.ranges.find(area, shape.size, shape.align, search)?, shape);
        let risk = &self.state.risk;
        ((fit.risk == 0 || risk.bytes + fit.risk <= risk.granted) && self.suits(fit, shape)).then_some(fit)
    }

    /// The smallest free range of an area that a request may take.
    #[inline(always)]
    pub(super) fn place(&mut self, shape: &Shape, area: Area, search: Search) -> Option<Fit> {
        if search == Search::LastResort && area != Area::Whole {
            return self.state.ranges.find(area, shape.size, shape.align, search).map(|id| self.fit(id, shape));
        }
        self.place_at_once(shape, area, search).or_else(|| self.place_within_limits(shape, area))
    }

    #[inline(never)]
    fn place_within_limits(&mut self, shape: &Shape, area: Area) -> Option<Fit> {
        let state = &*self.state;
        let is_allowed = |fit: &Fit| {
            let room = state.risk.granted + state.source.stranding_room(shape.purpose(fit.risk));
            (fit.risk == 0 || state.risk.bytes + fit.risk <= room) && self.suits(*fit, shape)
        };
        let mut best: Option<Fit> = None;
        for id in state.ranges.holding(area, shape.size, shape.align, CANDIDATES) {
            match best.map(|best| &state.ranges[best.range]) {
                Some(best) if state.ranges[id].is_in_bin_above(best) => break,
                Some(best) if state.ranges[id].rank() > best.rank() => {}
                _ => best = Some(self.fit(id, shape)).filter(is_allowed).or(best),
            }
        }
        let fit = best?;
        self.secure_grant(fit.risk, shape.purpose(fit.risk)).then_some(fit)
    }

    /// Sees to it that the limits allow `risk` more bytes, if they can.
    fn secure_grant(&mut self, risk: usize, purpose: Purpose) -> bool {
        let state = &mut *self.state;
        let missing = (state.risk.bytes + risk).saturating_sub(state.risk.granted);
        if risk == 0 || missing == 0 {
            return true;
        }
        let granted = state.source.try_grant_stranding(missing, purpose);
        state.risk.granted += if granted { missing } else { 0 };
        granted
    }

    /// Gives the limits back what the pool does not use.
    pub(crate) fn return_spare_grant(&mut self) {
        let state = &mut *self.state;
        let spare = state.risk.granted.saturating_sub(state.risk.bytes);
        state.source.return_stranding(spare);
        state.risk.granted -= spare;
    }

    /// The segment for a request: with room for later ones if that is wanted and allowed, or else of its own size.
    /// `None` if even a slab would put too much at risk.
    pub(crate) fn plan_segment(&mut self, shape: &Shape, with_room: bool) -> Option<NewSegment> {
        let least = if with_room { self.within_limits(shape, self.min_segment()) } else { shape.size };
        let usual = if with_room { self.within_limits(shape, self.step(shape)) } else { least };
        let least = if with_room { least.max(self.size_if_growing(shape)) } else { least };
        let frees = self.state.counts.large_frees;
        let purpose = match shape.class {
            Some(_) => Purpose::Slabs,
            None if std::mem::replace(&mut self.state.risk.frees_at_growth, frees) == frees => Purpose::Loading,
            None => Purpose::Roomy,
        };
        [usual.max(least), least].into_iter().find_map(|size| {
            let is_free = size <= self.min_segment() || shape.nearly_fills(size);
            let risk = if is_free { 0 } else { size - shape.unpooled_size() };
            self.secure_grant(risk, purpose).then(|| {
                self.state.risk.bytes += risk;
                NewSegment { size, risk }
            })
        })
    }

    /// A block that is a little too large for an idle segment may be one that keeps growing, as a cache of keys and
    /// values does. It gets all the room that counts as rounding.
    fn size_if_growing(&self, shape: &Shape) -> usize {
        let ranges = &self.state.ranges;
        let mut near = ranges.holding(Area::Large, shape.size - shape.size / 4, 1, CANDIDATES).map(|id| &ranges[id]);
        let is_growing = shape.area == Area::Large && near.any(|free| free.covers_segment() && free.size < shape.size);
        let room = if is_growing { shape.size / SIZE_RATIO / GRANULE * GRANULE } else { 0 };
        self.within_limits(shape, shape.size + room)
    }

    /// For when a planned segment has been allocated, or has failed.
    pub(crate) fn end_plan(&mut self, plan: NewSegment) {
        self.state.risk.bytes -= plan.risk;
    }

    /// A maker that sets a least size has chosen what a block may strand, so such segments are outside the limits.
    pub(super) fn min_segment(&self) -> usize {
        self.state.source.options.min_segment.min(MAX_SIZE).next_multiple_of(PAGE)
    }

    /// What is taken ahead of need is lost to every other pool while one block lives in it. So steps start small, grow
    /// with what the area holds, and shrink again as the memory or the budget fills.
    fn step(&self, shape: &Shape) -> usize {
        let (source, held) = (&self.state.source, self.state.counts.held[shape.area as usize]);
        let thrift = if source.options.scarce { 4 } else { 1 };
        let (step, most) = match shape.area {
            Area::Slabs => ((held / 8).clamp(2 * MIB / thrift, 8 * MIB), LARGEST_STEP),
            _ => ((held / 4).clamp(16 * MIB / thrift, USUAL_SEGMENT), LARGEST_STEP.min(shape.size * SIZE_RATIO)),
        };
        let keepable = if self.keeps_idle() { source.options.idle_limit.unwrap_or(usize::MAX) } else { 0 };
        step.max(held / 64).min(most).min(source.headroom() / 8).min(keepable) / unit(shape) * unit(shape)
    }

    /// As much of `wanted` as one segment can have, and no less than the request.
    fn within_limits(&self, shape: &Shape, wanted: usize) -> usize {
        let source = &self.state.source;
        let limit = source.headroom().min(source.provider.max_allocation()).min(SHAREABLE);
        match shape.area {
            Area::Slabs | Area::Large if wanted <= limit => shape.size.max(wanted),
            Area::Slabs | Area::Large => shape.size.max(limit / unit(shape) * unit(shape)),
            Area::Whole | Area::Direct => shape.size,
        }
    }
}

/// Programs ask for many large blocks of one size, and a remainder that holds none of them is seldom used.
fn unit(shape: &Shape) -> usize {
    if shape.area == Area::Slabs { PAGE } else { shape.size }
}

fn suits_whole(free: &Range, shape: &Shape) -> bool {
    free.size <= shape.size + shape.size / 4
        && free.start & (shape.align - 1) == 0
        && (free.size <= SHAREABLE || shape.size > SHAREABLE)
}
