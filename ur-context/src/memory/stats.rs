//! A context's memory statistics, which are always kept.

use usm_pools::PoolStats;

use super::{Memory, PoolSet};
use crate::{Device, MemoryKind, Place};

/// A reading of a context's memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The bytes held from the driver.
    pub reserved: usize,
    /// The highest that `reserved` has been. It is exact.
    pub peak_reserved: usize,
    /// Allocations that the driver has granted.
    pub driver_allocations: u64,
    /// Allocations given back to the driver.
    pub driver_frees: u64,
    /// Each device and kind of memory that has been used, in order of first use.
    pub places: Vec<PlaceStats>,
}

/// The figures of one kind of memory on one device, summed over the default pool and the user-made ones.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlaceStats {
    /// The kind of memory.
    pub kind: MemoryKind,
    /// The owner, which host memory lacks.
    pub device: Option<Device>,
    /// The figures.
    pub stats: PoolStats,
}

impl PlaceStats {
    fn is(&self, kind: MemoryKind, device: Option<&Device>) -> bool {
        let native = |device| (Device::platform(device), Device::slot(device));
        self.kind == kind && self.device.as_ref().map(native) == device.map(native)
    }
}

impl MemoryStats {
    /// The figures of one place, which are zero if it has never been used.
    pub fn of(&self, place: Place<'_>) -> PoolStats {
        let found = self.places.iter().find(|entry| entry.is(place.kind(), place.device()));
        found.map(|entry| entry.stats.clone()).unwrap_or_default()
    }

    /// The sum over all places.
    pub fn total(&self) -> PoolStats {
        self.places.iter().map(|entry| entry.stats.clone()).sum()
    }
}

impl Memory {
    pub(crate) fn stats(&self) -> MemoryStats {
        let mut places: Vec<PlaceStats> = Vec::new();
        for (label, pool) in self.all_pools() {
            let (kind, device, stats) = (label.kind, label.device(self.scope.platform()), self.heap.stats(&pool));
            match places.iter_mut().find(|entry| entry.is(kind, device.as_ref())) {
                Some(entry) => entry.stats = [std::mem::take(&mut entry.stats), stats].into_iter().sum(),
                None => places.push(PlaceStats { kind, device, stats }),
            }
        }
        let usm_pools::Totals { reserved, peak_reserved, driver_allocations, driver_frees, .. } = self.heap.totals();
        MemoryStats { reserved, peak_reserved, driver_allocations, driver_frees, places }
    }

    /// The figures of one set of pools, in all places or in one.
    pub(crate) fn pool_stats(&self, pools: &PoolSet, place: Option<Place<'_>>) -> PoolStats {
        if self.scope.is_inherited() {
            return PoolStats::default();
        }
        pools.pools().iter().filter(|(label, _)| label.is_of(None, place)).map(|(_, pool)| self.heap.stats(pool)).sum()
    }

    #[inline]
    pub(crate) fn reserved(&self) -> usize {
        self.heap.totals().reserved
    }

    pub(crate) fn reset_peaks(&self) {
        self.heap.reset_peaks();
    }
}
