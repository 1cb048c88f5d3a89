//! Decides how a request is served, and how much a pool grows by.

use super::Locked;
use crate::class::{Class, GRANULE, LARGEST, PAGE};
use crate::ranges::Area;
use crate::{AllocOptions, Error, PoolOptions, Result, Strategy};

const MIB: usize = 1 << 20;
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
    #[inline]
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
    pub(crate) fn next_segment_size(&self, shape: &Shape, returned: usize) -> usize {
        let (source, held) = (&self.state.source, self.state.counts.held[shape.area as usize]);
        let options = &source.options;
        let (first, usual) = match (shape.area, options.scarce) {
            (Area::Whole | Area::Direct, _) => return shape.size,
            (Area::Slabs, false) => (2 * MIB, 8 * MIB),
            (Area::Slabs, true) => (MIB / 2, 8 * MIB),
            (Area::Large, false) => (32 * MIB, 32 * MIB),
            (Area::Large, true) => (4 * MIB, 32 * MIB),
        };
        let headroom = source.headroom();
        // What is taken ahead of need is lost to other requests while one block lives in it.
        let ahead = held.clamp(first, usual).max(held / 32).min(1 << 30).min(headroom / 8);
        let keepable = if self.keeps_idle() { options.idle_limit.unwrap_or(usize::MAX) } else { 0 };
        let wanted = ahead.min(keepable).max(returned).max(options.min_segment);
        let allowed = wanted.min(headroom).min(source.provider.max_allocation()).min(MAX_SIZE);
        shape.size.max(allowed / PAGE * PAGE)
    }
}
