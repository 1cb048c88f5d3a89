//! The geometry of copies: checking it, and cutting it into pieces that an engine or a staging buffer can take.

use level_zero::CopyRegion;

use crate::card::Card;
use crate::lane::Op;
use crate::{Error, Result};

/// A box within two 2D or 3D arrays. Each triple counts bytes, rows and slices.
///
/// ```
/// // Ten rows of 16 bytes, from row 2 of an array whose rows are 64 bytes apart, to a packed array.
/// let region = ur_context::Region::new([16, 10, 1]).with_src([0, 2, 0], 64, 0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Region {
    extent: [usize; 3],
    dst: Layout,
    src: Layout,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Layout {
    origin: [usize; 3],
    row_pitch: usize,
    slice_pitch: usize,
}

impl Region {
    /// A box of this size, at the start of two packed arrays.
    pub fn new(extent: [usize; 3]) -> Self {
        Self { extent, dst: Layout::default(), src: Layout::default() }
    }

    /// Places the box in the destination, whose rows and slices are so many bytes apart. A pitch of 0 means packed.
    pub fn with_dst(self, origin: [usize; 3], row_pitch: usize, slice_pitch: usize) -> Self {
        Self { dst: Layout { origin, row_pitch, slice_pitch }, ..self }
    }

    /// Places the box in the source, as [`with_dst`](Self::with_dst) does in the destination.
    pub fn with_src(self, origin: [usize; 3], row_pitch: usize, slice_pitch: usize) -> Self {
        Self { src: Layout { origin, row_pitch, slice_pitch }, ..self }
    }

    /// The copy between these two arrays, unless it is empty.
    pub(super) fn between(&self, dst: *mut u8, src: *const u8) -> Result<Option<Transfer>> {
        if self.extent.contains(&0) {
            return Ok(None);
        }
        let (dst, src) = (self.dst.place(dst, self.extent)?, self.src.place(src.cast_mut(), self.extent)?);
        Ok(Some(Transfer { extent: self.extent, dst, src, stays_a_region: false }))
    }
}

impl Layout {
    fn place(self, array: *mut u8, extent @ [width, rows, slices]: [usize; 3]) -> Result<End> {
        let overflow = || Error::invalid("region", "it reaches past the end of the address space");
        let row = if self.row_pitch == 0 { width } else { self.row_pitch };
        let packed_slice = row.checked_mul(rows).ok_or_else(overflow)?;
        let slice = if self.slice_pitch == 0 { packed_slice } else { self.slice_pitch };
        if row < width || (slices > 1 && slice < packed_slice) {
            let reason = format!("pitches of {row} and {slice} bytes are too small for {width} x {rows} bytes");
            return Err(Error::invalid("region", reason));
        }
        let offset = |[x, y, z]: [usize; 3]| x.checked_add(y.checked_mul(row)?)?.checked_add(z.checked_mul(slice)?);
        let start = offset(self.origin).ok_or_else(overflow)?;
        let last = offset(extent.map(|length| length - 1)).and_then(|last| last.checked_add(start));
        last.and_then(|last| last.checked_add(array.addr())?.checked_add(1)).ok_or_else(overflow)?;
        Ok(End { first: array.wrapping_add(start), row, slice })
    }
}

/// One side of a transfer: its first byte, and its pitches.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub(super) first: *mut u8,
    row: usize,
    slice: usize,
}

impl End {
    pub(super) fn packed(first: *mut u8, [width, rows, _]: [usize; 3]) -> Self {
        Self { first, row: width, slice: width * rows }
    }

    fn at(self, [x, y, z]: [usize; 3]) -> Self {
        Self { first: self.first.wrapping_add(x + y * self.row + z * self.slice), ..self }
    }

    /// The address after its last byte.
    pub(super) fn past(self, extent: [usize; 3]) -> usize {
        self.at(extent.map(|length| length - 1)).first.addr() + 1
    }

    fn is_packed(self, [width, rows, slices]: [usize; 3]) -> bool {
        (rows == 1 || self.row == width) && (slices == 1 || self.slice == width * rows)
    }

    fn pitches(self, slices: usize) -> Option<[u32; 2]> {
        Some([self.row.try_into().ok()?, if slices == 1 { 0 } else { self.slice.try_into().ok()? }])
    }
}

/// A checked copy that is not empty.
#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub(super) extent: [usize; 3],
    pub(super) dst: End,
    pub(super) src: End,
    /// Whether it is appended as a region even if its rows lie end to end. It is then small enough for one append.
    pub(super) stays_a_region: bool,
}

impl Transfer {
    pub(super) fn linear(dst: *mut u8, src: *const u8, size: usize) -> Self {
        let extent = [size, 1, 1];
        Self { extent, dst: End::packed(dst, extent), src: End::packed(src.cast_mut(), extent), stays_a_region: false }
    }

    pub(super) fn size(&self) -> usize {
        self.extent.iter().product()
    }

    #[inline]
    pub(super) fn is_linear(&self) -> bool {
        !self.stays_a_region && self.dst.is_packed(self.extent) && self.src.is_packed(self.extent)
    }

    /// The most bytes of it that one append may give a copy engine of this card.
    pub(super) fn most_for_a_copy_engine(&self, card: &Card) -> usize {
        let rows = card.most_rows_for_a_copy_engine(self.extent, self.dst.row.max(self.src.row));
        if self.is_linear() { usize::MAX } else { rows.saturating_mul(self.extent[0]) }
    }

    /// The one append that does it, unless its shape does not fit the driver's 32-bit fields.
    pub(super) fn op(&self) -> Option<Op<'static>> {
        let (dst, src, [width, rows, slices]) = (self.dst.first, self.src.first.cast_const(), self.extent);
        if self.is_linear() {
            return Some(Op::Copy { dst, src, size: self.size() });
        }
        let depth = if slices == 1 { 0 } else { slices.try_into().ok()? };
        let extent = [width.try_into().ok()?, rows.try_into().ok()?, depth];
        let (dst_pitches, src_pitches) = (self.dst.pitches(slices)?, self.src.pitches(slices)?);
        Some(Op::CopyRegion { dst, src, shape: CopyRegion { extent, dst_pitches, src_pitches } })
    }

    /// Pieces of at most `limit` bytes that cover it. Each has an [`op`](Self::op), also with one side packed.
    pub(super) fn pieces(self, limit: usize) -> impl Iterator<Item = Self> {
        let [width, rows, slices] = self.extent;
        let bytes = width.min(limit);
        let lines = (limit / width).clamp(1, rows);
        let layers = (limit / (width * rows)).clamp(1, slices);
        let fits = |&extent: &[usize; 3]| Self { extent, ..self }.op().is_some();
        let step = [[bytes, lines, layers], [bytes, lines, 1]].into_iter().find(fits).unwrap_or([bytes, 1, 1]);

        let along = move |axis: usize| (0..self.extent[axis]).step_by(step[axis]);
        let corners = along(2).flat_map(move |z| along(1).flat_map(move |y| along(0).map(move |x| [x, y, z])));
        corners.map(move |corner| Self {
            extent: std::array::from_fn(|axis| step[axis].min(self.extent[axis] - corner[axis])),
            dst: self.dst.at(corner),
            src: self.src.at(corner),
            ..self
        })
    }
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use proptest::prelude::*;

    use super::*;

    fn byte_pairs(transfer: Transfer) -> Vec<(usize, usize)> {
        let [width, rows, slices] = transfer.extent;
        let corners = (0..slices).flat_map(|z| (0..rows).flat_map(move |y| (0..width).map(move |x| [x, y, z])));
        corners.map(|at| (transfer.dst.at(at).first.addr(), transfer.src.at(at).first.addr())).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pieces_cover_each_byte_once_within_the_limit(
            extent in [1..9usize, 1..6usize, 1..5usize],
            gap in prop_oneof![0..4usize, Just(1 << 32)],
            slice_gap in prop_oneof![0..4usize, Just(1 << 32)],
            limit in 1..200usize,
        ) {
            let row = extent[0] + gap;
            let region = Region::new(extent).with_src([1, 2, 3], row, row * extent[1] + slice_gap);
            let whole = region.between(ptr::without_provenance_mut(64), ptr::without_provenance(4096))?.unwrap();

            let pieces: Vec<_> = whole.pieces(limit).collect();

            prop_assert!(pieces.iter().all(|piece| piece.size() <= limit && piece.op().is_some()));
            prop_assert_eq!(pieces.into_iter().flat_map(byte_pairs).collect::<Vec<_>>(), byte_pairs(whole));
        }
    }
}
