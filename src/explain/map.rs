//! Lays the segments of one moment end to end, with their blocks in them, in a bounded number of pieces.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::holders::HolderId;
use crate::trace::Segments;

/// The length of the line on which the pieces lie.
const LENGTH: f64 = 65_536.0;
/// Neighbours that together are shorter than this become one piece.
const GRAIN: f64 = 128.0;
/// The most pieces of segments, and the most of blocks.
pub(super) const MAX_PIECES: u64 = 2 * (LENGTH / GRAIN) as u64 + 1;
/// Where no segments are recorded, blocks that are no further apart count as one range.
const MAX_GAP: u64 = 2 << 20;

#[derive(Serialize)]
pub(super) struct Map {
    /// Each with its first address.
    pub(super) segments: Vec<Piece<Address>>,
    /// Each with the holder of its largest block.
    pub(super) blocks: Vec<Piece<HolderId>>,
}

/// One thing, or several small ones that are next to each other. As JSON it is `[start, end, bytes, count, of]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Piece<T> {
    start: f64,
    end: f64,
    bytes: u64,
    count: u64,
    pub(super) of: T,
}

/// As JSON it is text, since JavaScript's numbers have 53 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Address(u64);

impl Map {
    /// `blocks` has the size and holder of each block, by its address.
    pub(super) fn new(segments: &Segments, blocks: &BTreeMap<u64, (u64, HolderId)>) -> Self {
        let (mut recorded, mut ranges, mut is_recorded) = (segments.iter().peekable(), Vec::new(), false);
        let mut placed = Vec::with_capacity(blocks.len());
        for (&address, &(size, holder)) in blocks {
            while let Some((base, size)) = recorded.next_if(|&(base, _)| base <= address) {
                append(&mut ranges, base, size);
                is_recorded = true;
            }
            match ranges.last_mut().map(|range| (address - range.of.0, range)) {
                Some((offset, range)) if is_recorded && offset < range.bytes => {}
                Some((offset, range))
                    if !is_recorded && offset.checked_sub(range.bytes).is_some_and(|gap| gap <= MAX_GAP) =>
                {
                    range.bytes = offset.saturating_add(size);
                    range.end = range.start + range.bytes as f64;
                }
                // This also sets apart the blocks of a trace whose pointers are mere names, and so overlap.
                _ => {
                    append(&mut ranges, address, size);
                    is_recorded = false;
                }
            }
            let start = ranges.last().map_or(0.0, |range| range.start + (address - range.of.0) as f64);
            placed.push(Piece { start, end: start + size as f64, bytes: size, count: 1, of: holder });
        }
        recorded.for_each(|(base, size)| append(&mut ranges, base, size));
        let scale = LENGTH / ranges.last().map_or(1.0, |range| range.end);
        Self { segments: coarsened(ranges, scale, false), blocks: coarsened(placed, scale, true) }
    }
}

fn append(ranges: &mut Vec<Piece<Address>>, base: u64, bytes: u64) {
    let start = ranges.last().map_or(0.0, |range| range.end);
    ranges.push(Piece { start, end: start + bytes as f64, bytes, count: 1, of: Address(base) });
}

/// Scales the pieces to the line. If they are too many, it joins small neighbours, under the first or the largest.
fn coarsened<T: Copy>(pieces: Vec<Piece<T>>, scale: f64, by_largest: bool) -> Vec<Piece<T>> {
    let is_crowded = pieces.len() as u64 > MAX_PIECES;
    let (mut joined, mut largest) = (Vec::<Piece<T>>::new(), 0);
    for piece in pieces {
        // Blocks that overlap within a segment are cut, so that the pieces never do.
        let start = (piece.start * scale).max(joined.last().map_or(0.0, |last| last.end));
        let end = (piece.end * scale).min(LENGTH).max(start);
        match joined.last_mut().filter(|last| is_crowded && (end - last.start < GRAIN || end == last.end)) {
            Some(last) => {
                (last.end, last.bytes, last.count) = (end, last.bytes.saturating_add(piece.bytes), last.count + 1);
                if by_largest && piece.bytes > largest {
                    (last.of, largest) = (piece.of, piece.bytes);
                }
            }
            None => {
                joined.push(Piece { start, end, ..piece });
                largest = piece.bytes;
            }
        }
    }
    joined
}

impl<T: Serialize> Serialize for Piece<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.start as u32, self.end.ceil() as u32, self.bytes, self.count, &self.of).serialize(serializer)
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn map(segments: &[(u64, u64)], blocks: impl IntoIterator<Item = (u64, u64)>) -> Map {
        let mut held = Segments::default();
        segments.iter().for_each(|&(base, size)| held.add(base, size));
        Map::new(&held, &blocks.into_iter().zip(0..).map(|((at, size), holder)| (at, (size, holder))).collect())
    }

    fn drawn(segments: &[(u64, u64)], blocks: &[(u64, u64)]) -> Value {
        serde_json::to_value(map(segments, blocks.iter().copied())).unwrap()
    }

    #[test]
    fn segments_lie_end_to_end_and_a_block_may_span_two_that_touch() {
        let expected = json!({
            "segments": [[0, 16384, 256, 1, "0x100"], [16384, 32768, 256, 1, "0x200"], [32768, 65536, 512, 1, "0x900"]],
            "blocks": [[8192, 24576, 256, 1, 0]],
        });
        assert_eq!(drawn(&[(0x100, 256), (0x200, 256), (0x900, 512)], &[(0x180, 256)]), expected);
    }

    #[test]
    fn without_segments_near_blocks_share_a_range_and_overlapping_ones_do_not() {
        let far = drawn(&[], &[(0x100, 128), (0x200, 256), (1 << 40, 512)]);
        assert_eq!(far["segments"], json!([[0, 32768, 512, 1, "0x100"], [32768, 65536, 512, 1, "0x10000000000"]]));
        assert_eq!(
            drawn(&[], &[(1, 512), (2, 512)])["blocks"],
            json!([[0, 32768, 512, 1, 0], [32768, 65536, 512, 1, 1]])
        );
    }

    #[test]
    fn many_blocks_become_a_bounded_number_of_pieces_that_lose_no_byte() {
        for (spacing, size) in [(64, 48), (1, 1 << 20)] {
            let map = map(&[(0, 6_400_000)], (0..100_000).map(|block| (block * spacing, size)));

            assert!(map.blocks.len() as u64 <= MAX_PIECES);
            let sum = |part: fn(&Piece<HolderId>) -> u64| map.blocks.iter().map(part).sum::<u64>();
            assert_eq!((sum(|piece| piece.bytes), sum(|piece| piece.count)), (100_000 * size, 100_000));
        }
    }
}
