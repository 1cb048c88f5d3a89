//! Decides how a request is served.

use crate::class::{Class, GRANULE, LARGEST, PAGE};
use crate::ranges::Area;
use crate::{AllocOptions, Error, PoolOptions, Result, Strategy};

/// Above any address space, and low enough that no sum of sizes and alignments overflows.
pub(crate) const MAX_SIZE: usize = 1 << 56;
/// The largest segment that holds more than one block. Intel's copy engines cut the offset of a 2D or 3D copy from its
/// allocation's base to 32 bits, and the kernels of some cards address no further by default.
pub(super) const SHAREABLE: usize = (4 << 30) - PAGE;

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
    block_align: usize,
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
        let (large, align) = (Self::large(requested), wishes.align.max(GRANULE));
        let (large, size) = (Self { align, block_align: align, exportable: wishes.exportable, ..large }, large.size);
        if wishes.exclusive || wishes.exportable || requested > pool.max_poolable {
            return Ok(large.direct());
        }
        Ok(match pool.strategy {
            Strategy::Disjoint if size <= LARGEST && align <= PAGE => {
                let class = Class::of((size + align - 1) & !(align - 1));
                // Mapped chunks serve every size, so that what is idle for one is at hand for the others.
                let area = if pool.maps_chunks() { Area::Large } else { Area::Slabs };
                Self { class: Some(class), area, size: class.slab_size(), align: PAGE, ..large }
            }
            Strategy::Disjoint if size <= SHAREABLE || pool.maps_chunks() => large,
            Strategy::Disjoint => large.alone(),
            Strategy::Whole => {
                let size = if size <= LARGEST { Class::of(size).block_size() } else { size.next_multiple_of(PAGE) };
                let least = pool.min_segment.min(MAX_SIZE).next_multiple_of(GRANULE);
                Self { area: Area::Whole, size: size.max(least), ..large }
            }
            Strategy::Proxy => large.direct(),
        })
    }

    /// A block of default alignment that shares a segment.
    #[inline(always)]
    pub(super) fn large(requested: usize) -> Self {
        let (size, align) = ((requested + GRANULE - 1) & !(GRANULE - 1), GRANULE);
        Self { requested, class: None, area: Area::Large, size, align, block_align: align, exportable: false }
    }

    /// The same block in a segment of its own, which is kept for another of about its size.
    pub(crate) fn alone(&self) -> Self {
        Self { area: Area::Whole, size: self.requested.next_multiple_of(PAGE), ..self.direct() }
    }

    /// The same block in a segment of its own and of its very size, which goes back with it.
    #[inline]
    pub(crate) fn direct(&self) -> Self {
        let size = self.requested.next_multiple_of(GRANULE);
        Self { class: None, area: Area::Direct, size, align: self.block_align, ..*self }
    }

    /// Whether one segment may hold this and other blocks.
    pub(crate) fn shares_segments(&self) -> bool {
        matches!(self.area, Area::Slabs | Area::Large)
    }

    /// Whether it is so large that it shares nothing but mapped chunks.
    pub(crate) fn is_huge(&self) -> bool {
        self.area == Area::Large && self.size > SHAREABLE
    }

    /// What the block would take without a pool. A driver spends whole pages on the smallest.
    #[inline(always)]
    pub(super) fn unpooled_size(&self) -> usize {
        self.class.map_or(self.size, |class| class.block_size().next_multiple_of(PAGE))
    }
}
