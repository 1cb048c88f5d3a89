//! Reads a pool's statistics.

use super::Locked;
use crate::class::{CLASSES, Class};
use crate::ranges::Status;
use crate::{ClassStats, PoolStats, Usage};

impl Locked<'_> {
    /// A consistent reading, taken with every thread shut out of its cache. No block moves.
    pub(crate) fn stats(&mut self) -> PoolStats {
        let mut in_caches = [0; CLASSES];
        self.visit_caches(|_, cached| in_caches.iter_mut().zip(&cached.bins).for_each(|(sum, bin)| *sum += bin.len()));
        let classes: Vec<_> =
            Class::all().filter_map(|class| self.class_stats(class, in_caches[class.index()])).collect();

        let idle_in_slabs: usize = classes.iter().map(|class| class.idle_blocks * class.block_size).sum();
        let cached = self.state.ranges.free_bytes() + idle_in_slabs;
        let counts = &mut self.state.counts;
        let (live, waiting, reserved) = (counts.tally.live.now(), counts.tally.waiting.now(), counts.reserved);
        let current =
            Usage { live, waiting, cached, overhead: reserved.saturating_sub(live + waiting + cached), reserved };
        // One thread's allocations can be counted before another's earlier frees.
        let bounded = |peak: usize| peak.min(counts.peak.reserved);
        let (live, waiting) = (bounded(counts.tally.live.peak()), bounded(counts.tally.waiting.peak()));
        counts.peak = counts.peak.max(current).max(Usage { live, waiting, ..current });
        PoolStats {
            current,
            peak: counts.peak,
            blocks: (counts.large_allocations - counts.large_frees) as usize
                + classes.iter().map(|class| class.blocks).sum::<usize>(),
            allocations: counts.large_allocations + classes.iter().map(|class| class.allocations).sum::<u64>(),
            driver_allocations: counts.driver_allocations,
            driver_frees: counts.driver_frees,
            chunk_moves: counts.chunk_moves,
            classes,
        }
    }

    /// The requested size of each live block that is in no slab.
    pub(crate) fn large_block_sizes(&self) -> Vec<usize> {
        let segments = self.state.segments.iter().filter_map(|(_, segment)| segment.as_ref());
        let ranges = segments.flat_map(|segment| self.state.ranges.chain(segment.first)).map(|(_, range)| range);
        ranges
            .filter(|range| matches!(range.status, Status::Live | Status::Revived))
            .map(|range| range.requested)
            .collect()
    }

    fn class_stats(&self, class: Class, in_caches: usize) -> Option<ClassStats> {
        let counts = Some(self.state.slabs.counts[class.index()]).filter(|counts| counts.allocations != 0)?;
        let (block_size, slab_size, blocks) = (class.block_size(), class.slab_size(), counts.lent - in_caches);
        Some(ClassStats {
            block_size,
            blocks,
            idle_blocks: counts.slabs * (slab_size / block_size) - blocks,
            allocations: counts.allocations,
            reserved: counts.slabs * slab_size,
            peak_reserved: counts.peak_slabs * slab_size,
        })
    }

    /// Starts every peak again from the current figure.
    pub(crate) fn reset_peaks(&mut self) {
        self.state.counts.peak = self.stats().current;
        self.state.counts.tally.reset_peaks();
        for counts in &mut self.state.slabs.counts {
            counts.peak_slabs = counts.slabs;
        }
    }
}
