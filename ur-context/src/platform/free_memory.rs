//! How much of a device's memory is free, and how that is known.
//!
//! No answer exceeds the total less what this process has reserved, and one that had to be cut is an estimate.

use std::fmt;
use std::sync::atomic::Ordering;

use super::Device;

/// The answer of [`Device::free_memory`], in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FreeMemory {
    /// What can still be allocated. Idle memory that a pool could not give back does not count.
    pub free: usize,
    /// What could be allocated if nothing were in use.
    pub total: usize,
    /// Where the figures came from.
    pub source: FreeMemorySource,
}

/// The ways to learn free memory, in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum FreeMemorySource {
    /// Sysman's readings, summed over the device's memory modules.
    Sysman,
    /// The driver's usable-memory extension.
    UsableMemory,
    /// The total, less what zectx has reserved in this process. It knows nothing of other users.
    Estimate,
}

impl FreeMemory {
    /// Whether the figure is worked out rather than measured.
    pub fn is_estimate(&self) -> bool {
        self.source == FreeMemorySource::Estimate
    }
}

impl fmt::Display for FreeMemorySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sysman => "sysman",
            Self::UsableMemory => "usable-memory",
            Self::Estimate => "estimate",
        })
    }
}

impl Device {
    /// The device's free memory as it is, from the first source that is not before `first` and gives a sound reading.
    pub(crate) fn read_free_memory(&self, first: FreeMemorySource) -> FreeMemory {
        let reserved_before = self.reserved();
        let sources = [FreeMemorySource::Sysman, FreeMemorySource::UsableMemory].into_iter();
        let may_ask = !self.platform().native().is_inherited();
        let reading = sources.filter(|&source| may_ask && source >= first).find_map(|source| self.read(source));
        let total = reading.map_or(self.properties().total_memory as usize, |reading| reading.total);
        // Only what was held throughout the reading is sure to show in it.
        let most = total.saturating_sub(reserved_before.min(self.reserved()));
        let estimate = FreeMemory { free: most, total, source: FreeMemorySource::Estimate };
        let answer = reading.filter(|reading| reading.free <= most).unwrap_or(estimate);
        tracing::debug!(device = self.name(), vendor = self.properties().vendor_id, ?reading, ?answer, "free memory");
        answer
    }

    /// One source's figures, unless it fails or contradicts itself.
    fn read(&self, source: FreeMemorySource) -> Option<FreeMemory> {
        let figures = if source == FreeMemorySource::Sysman {
            self.native().read_memory_modules().map(|modules| {
                modules.iter().try_fold((0u64, 0u64), |(free, total), module| {
                    Some((free.checked_add(module.free)?, total.checked_add(module.total)?))
                })
            })
        } else {
            self.native().usable_memory().map(|free| free.map(|free| (free, self.properties().total_memory)))
        };
        tracing::debug!(device = self.name(), vendor = self.properties().vendor_id, %source, ?figures, "asked for free memory");
        let (free, total) = figures.ok()?.filter(|&(free, total)| total > 0 && free <= total)?;
        // Sysman counts what the driver keeps back, which is 5% on Intel's cards and can never be allocated.
        let kept_back = total.saturating_sub(self.properties().total_memory);
        Some(FreeMemory { free: free.saturating_sub(kept_back) as usize, total: (total - kept_back) as usize, source })
    }

    /// What all contexts hold on this device and its parts, with an even share of what they hold on its ancestors.
    pub(crate) fn reserved(&self) -> usize {
        let (platform, this) = (self.platform(), self.whole());
        let share = |holder: Self| {
            let bytes = platform.reserved_on(&holder).load(Ordering::Relaxed);
            if holder.is_within(&this) {
                bytes
            } else if this.is_within(&holder) {
                let ancestors = this.lineage().skip(1).filter(|ancestor| ancestor.is_within(&holder));
                ancestors.fold(bytes, |bytes, ancestor| bytes / ancestor.sub_devices().len())
            } else {
                0
            }
        };
        platform.whole_devices().map(share).fold(0, usize::saturating_add)
    }
}

/// Counts bytes as reserved on a device until it is dropped.
pub(crate) struct Reserved {
    device: Device,
    bytes: usize,
}

impl Reserved {
    pub(crate) fn new(device: &Device, bytes: usize) -> Self {
        device.platform().reserved_on(device).fetch_add(bytes, Ordering::Relaxed);
        Self { device: device.clone(), bytes }
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.device.platform().reserved_on(&self.device).fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
