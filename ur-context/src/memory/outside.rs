//! Memory of a context that no pool holds: opened handles, imported host memory and mapped pages.
//!
//! Pointer queries look here after the pools. A context with none of these answers without taking a lock.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use process_sync::{Birth, Mutex};

use super::Address;
use super::blocks::Found;
use crate::{Device, MemoryKind, ranks};

/// An address, and a number that tells apart two listings of it.
type Key = (usize, u64);

/// A base, a size and an owner.
type Extent = (Address, usize, Option<Device>);

pub(crate) struct OutsideRanges {
    birth: Birth,
    count: AtomicUsize,
    ranges: Mutex<BTreeMap<Key, Extent>>,
}

/// Keeps a range listed until it is dropped.
pub(crate) struct Listed {
    list: Arc<OutsideRanges>,
    key: Key,
}

impl OutsideRanges {
    pub(crate) fn new() -> Self {
        Self { birth: Birth::now(), count: AtomicUsize::new(0), ranges: Mutex::new(ranks::LEAF, BTreeMap::new()) }
    }

    /// Lists memory of a device, or host memory if there is no device.
    pub(crate) fn list(self: &Arc<Self>, base: NonNull<u8>, size: usize, device: Option<&Device>) -> Listed {
        let (mut ranges, start) = (self.ranges.lock(), base.addr().get());
        let key = (start, ranges.range((start, 0)..=(start, u64::MAX)).next_back().map_or(0, |(key, _)| key.1 + 1));
        ranges.insert(key, (Address(base), size, device.cloned()));
        self.count.store(ranges.len(), Ordering::Relaxed);
        Listed { list: Arc::clone(self), key }
    }

    /// The range that holds an address.
    pub(crate) fn find(&self, address: usize) -> Option<Found> {
        self.last_before(address).filter(|range| address - range.base.addr().get() < range.size)
    }

    /// Whether any of `size` bytes from `start` are listed. `size` is not 0.
    pub(crate) fn overlaps(&self, start: usize, size: usize) -> bool {
        self.last_before(start + (size - 1)).is_some_and(|range| range.base.addr().get() + range.size > start)
    }

    /// The last range that starts at or before an address.
    fn last_before(&self, address: usize) -> Option<Found> {
        if self.count.load(Ordering::Relaxed) == 0 || self.birth.is_inherited() {
            return None;
        }
        let (base, size, device) = self.ranges.lock().range(..=(address, u64::MAX)).next_back()?.1.clone();
        let kind = if device.is_some() { MemoryKind::Device } else { MemoryKind::Host };
        Some(Found { base: base.0, size, kind, device, set: None })
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        if !self.list.birth.is_inherited() {
            let mut ranges = self.list.ranges.lock();
            ranges.remove(&self.key);
            self.list.count.store(ranges.len(), Ordering::Relaxed);
        }
    }
}
