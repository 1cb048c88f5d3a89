//! The address ranges that an allocator holds from its driver.

use std::collections::BTreeMap;

/// Ranges that never overlap. A release may cover several, or part of one, as an unmapping does.
#[derive(Default)]
pub(crate) struct Segments {
    /// The end of each, by its base.
    ends: BTreeMap<u64, u64>,
    bytes: u64,
}

impl Segments {
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The base and size of each, by address.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.ends.iter().map(|(&base, &end)| (base, end - base))
    }

    /// Adds a range, in place of whatever it overlaps.
    pub(crate) fn add(&mut self, base: u64, size: u64) {
        self.release(base, size);
        self.insert(base, base.saturating_add(size));
    }

    pub(crate) fn release(&mut self, base: u64, size: u64) {
        let end = base.saturating_add(size);
        while let Some((&first, &last)) =
            self.ends.range(..end).next_back().filter(|(_, last)| **last > base && base < end)
        {
            self.ends.remove(&first);
            self.bytes -= last - first;
            self.insert(first, base);
            self.insert(end, last);
        }
    }

    fn insert(&mut self, base: u64, end: u64) {
        if base < end {
            self.ends.insert(base, end);
            self.bytes += end - base;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_cuts_through_the_segments_that_it_covers() {
        let mut segments = Segments::default();
        [(0, 10), (10, 10), (20, 10), (40, 10), (u64::MAX - 1, 9)].into_iter().for_each(|(at, n)| segments.add(at, n));

        [(5, 20), (44, 2), (42, 0), (30, 10)].into_iter().for_each(|(base, size)| segments.release(base, size));

        assert_eq!(segments.iter().collect::<Vec<_>>(), [(0, 5), (25, 5), (40, 4), (46, 4), (u64::MAX - 1, 1)]);
        assert_eq!(segments.bytes(), 19);
    }
}
