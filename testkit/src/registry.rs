//! The dma-bufs of test buffers, for a network library to look up.
//!
//! An entry is added and removed under one key, its allocation's base, and leaves before the memory is freed.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ur_context::DmaBuf;

/// Lists every live buffer that was made [with it](crate::BufferOptions::with_registry), except those on the heap. Clones
/// share the list.
#[derive(Clone, Debug, Default)]
pub struct DmaBufRegistry(Arc<Mutex<BTreeMap<usize, RegisteredBuffer>>>);

/// One entry of a [`DmaBufRegistry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegisteredBuffer {
    /// The address of the driver allocation.
    pub base: usize,
    /// Its size in bytes.
    pub size: usize,
    /// Its dma-buf, which is open until the buffer is dropped.
    pub descriptor: RawFd,
}

/// Keeps a dma-buf open and listed.
#[derive(Debug)]
pub(crate) struct Registration {
    registry: DmaBufRegistry,
    dma_buf: DmaBuf,
}

impl DmaBufRegistry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// The entry that holds an address.
    pub fn find(&self, address: *const u8) -> Option<RegisteredBuffer> {
        let entry = *self.lock().range(..=address.addr()).next_back()?.1;
        (address.addr() - entry.base < entry.size).then_some(entry)
    }

    /// Every entry, by address.
    pub fn entries(&self) -> Vec<RegisteredBuffer> {
        self.lock().values().copied().collect()
    }

    pub(crate) fn register(&self, dma_buf: DmaBuf) -> Registration {
        let (base, descriptor) = (dma_buf.base().addr().get(), dma_buf.as_fd().as_raw_fd());
        self.lock().insert(base, RegisteredBuffer { base, size: dma_buf.size(), descriptor });
        Registration { registry: self.clone(), dma_buf }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, RegisteredBuffer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.lock().remove(&self.dma_buf.base().addr().get());
    }
}
