//! Decides how a request is served, and how much a pool grows by.

use super::Locked;
use crate::class::{Class, GRANULE, LARGEST, PAGE};
use crate::ranges::Area;
use crate::{AllocOptions, Error, PoolOptions, Result, Strategy};

const MIB: usize = 1 << 20;
pub(super) const USUAL_SEGMENT: usize = 32 * MIB;
const LARGEST_STEP: usize = 1024 * MIB;
/// Above any address space, and low enough that no sum of sizes and alignments overflows.
pub(crate) const MAX_SIZE: usize = 1 << 56;

/// A valid request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) requested: usize,
    /// The class of a block that comes from a slab.
    pub(crate) class: Option<Class>,
    pub(crate) area: Area,
    /// The size and alignment of the range that it needs: its own, or its slab's.
    pub(crate) size: usize,
    pub(crate) align: usize,
    pub(crate) block_align: usize,
    pub(crate) exportable: bool,
}

impl Shape {
    #[inline(always)]
    pub(crate) fn new(requested: usize, wishes: AllocOptions, pool: &PoolOptions) -> Result<Self> {
        if requested == 0 || requested > MAX_SIZE {
            return Err(Error::InvalidSize(requested));
        }
        if wishes.align & wishes.align.wrapping_sub(1) != 0 || wishes.align > MAX_SIZE {
            return Err(Error::InvalidAlignment(wishes.align));
        }
        let align = wishes.align.max(GRANULE);
        let size = requested.next_multiple_of(GRANULE);
        let direct = Self {
            requested,
            class: None,
            area: Area::Direct,
            size,
            align,
            block_align: align,
            exportable: wishes.exportable,
        };
        if wishes.exclusive || wishes.exportable || requested > pool.max_poolable {
            return Ok(direct);
        }
        Ok(match pool.strategy {
            Strategy::Disjoint if size <= LARGEST && align <= PAGE => {
                let class = Class::of((size + align - 1) & !(align - 1));
                Self { class: Some(class), area: Area::Slabs, size: class.slab_size(), align: PAGE, ..direct }
            }
            Strategy::Disjoint => Self { area: Area::Large, ..direct },
            Strategy::Whole => {
                let size = if size <= LARGEST { Class::of(size).block_size() } else { size.next_multiple_of(PAGE) };
                Self {
                    area: Area::Whole,
                    size: size.max(pool.min_segment.min(MAX_SIZE).next_multiple_of(GRANULE)),
                    ..direct
                }
            }
            Strategy::Proxy => direct,
        })
    }
}

impl Locked<'_> {
    /// The size of the next segment for a request, after `returned` bytes of idle segments have gone back.
    ///
    /// What is taken ahead of need is lost to every other pool while one block lives in it. So steps start small, grow
    /// with what the area holds, and shrink again as the memory or the budget fills.
    pub(crate) fn next_segment_size(&self, shape: &Shape, returned: usize) -> usize {
        let (source, held) = (&self.state.source, self.state.counts.held[shape.area as usize]);
        let (options, headroom) = (&source.options, source.headroom());
        let thrift = if options.scarce { 4 } else { 1 };
        let (step, unit) = match shape.area {
            Area::Slabs => ((held / 8).clamp(2 * MIB / thrift, 8 * MIB), PAGE),
            // Programs ask for many blocks of one size, and a remainder that holds none of them is seldom used.
            Area::Large => ((held / 4).clamp(16 * MIB / thrift, USUAL_SEGMENT), shape.size),
            Area::Whole | Area::Direct => return shape.size,
        };
        let keepable = if self.keeps_idle() { options.idle_limit.unwrap_or(usize::MAX) } else { 0 };
        let ahead = step.max(held / 64).min(LARGEST_STEP).min(headroom / 8).min(keepable);
        let wanted =
            (ahead.max(returned) / unit * unit).max(options.min_segment.min(MAX_SIZE).next_multiple_of(unit.min(PAGE)));
        let limit = headroom.min(source.provider.max_allocation());
        shape.size.max(if wanted <= limit { wanted } else { limit / unit * unit })
    }
}
