//! The size classes of small blocks.
//!
//! Classes are 256 bytes apart up to 2 KiB, and four to each doubling from there to 1 MiB. A size that is a multiple
//! of some power of two therefore has a class that is a multiple of it too, which is how slabs honour alignment.

/// Every block's address and capacity are multiples of this, so no two blocks share a device cache line.
pub(crate) const GRANULE: usize = 256;
/// Every slab's address and size are multiples of this.
pub(crate) const PAGE: usize = 64 << 10;
/// The largest block that comes from a slab.
pub(crate) const LARGEST: usize = 1 << 20;
pub(crate) const CLASSES: usize = index_of(LARGEST / GRANULE - 1) + 1;

const STEP_BITS: usize = 2;

/// Whether an alignment is valid, and one that every block has anyway.
#[inline(always)]
pub(crate) fn is_default_alignment(align: usize) -> bool {
    align <= GRANULE && align & align.wrapping_sub(1) == 0
}

/// The class of a block whose last granule has this number.
const fn index_of(last_granule: usize) -> usize {
    let shift = (last_granule | 1 << STEP_BITS).ilog2() as usize - STEP_BITS;
    (shift << STEP_BITS) + (last_granule >> shift)
}

static BY_LAST_GRANULE: [u8; LARGEST / GRANULE] = {
    let mut table = [0; LARGEST / GRANULE];
    let mut granule = 0;
    while granule < table.len() {
        table[granule] = index_of(granule) as u8;
        granule += 1;
    }
    table
};

const fn block_size(index: usize) -> usize {
    let shift = (index >> STEP_BITS).saturating_sub(1);
    ((index - (shift << STEP_BITS) + 1) << shift) * GRANULE
}

/// For each class, the fewest pages that leave no more than a sixteenth unused.
static SLAB_SIZES: [usize; CLASSES] = {
    let mut sizes = [PAGE; CLASSES];
    let mut index = 0;
    while index < CLASSES {
        while sizes[index] % block_size(index) > sizes[index] / 16 {
            sizes[index] += PAGE;
        }
        index += 1;
    }
    sizes
};

/// A size class. Its index is below [`CLASSES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Class(u8);

impl Class {
    /// The smallest class that holds `size`, which is from 1 to [`LARGEST`].
    #[inline(always)]
    pub(crate) fn of(size: usize) -> Self {
        debug_assert!((1..=LARGEST).contains(&size));
        Self(BY_LAST_GRANULE[(size - 1) / GRANULE % BY_LAST_GRANULE.len()])
    }

    /// The class with this [`index`](Self::index).
    #[inline]
    pub(crate) fn at(index: usize) -> Self {
        assert!(index < CLASSES);
        Self(index as u8)
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES as u8).map(Self)
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        let index = usize::from(self.0);
        // SAFETY: Only `of`, `at` and `all` make classes, and `index_of` rises to `CLASSES - 1` over the table.
        unsafe { std::hint::assert_unchecked(index < CLASSES) };
        index
    }

    #[inline]
    pub(crate) fn block_size(self) -> usize {
        block_size(self.index())
    }

    #[inline]
    pub(crate) fn slab_size(self) -> usize {
        SLAB_SIZES[self.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_takes_the_smallest_class_that_holds_it() {
        for size in (1..=LARGEST).step_by(85).chain([256, 257, LARGEST]) {
            assert_eq!(Some(Class::of(size)), Class::all().find(|class| class.block_size() >= size), "{size}");
        }
    }

    #[test]
    fn a_class_keeps_the_alignment_of_its_sizes() {
        for size in (GRANULE..=LARGEST).step_by(GRANULE) {
            assert!(Class::of(size).block_size().trailing_zeros() >= size.trailing_zeros(), "{size}");
        }
    }

    #[test]
    fn no_slab_holds_more_blocks_than_the_first() {
        assert!(Class::all().all(|class| class.slab_size() / class.block_size() <= PAGE / GRANULE));
    }
}
