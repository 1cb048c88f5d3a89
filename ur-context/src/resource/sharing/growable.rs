//! A buffer that grows and shrinks at a fixed address.
//!
//! It is a reservation whose start is mapped in equal chunks, exactly as many as its size needs. Equal chunks let it
//! shrink to any size without copying.

use std::fmt;
use std::ptr;
use std::sync::Arc;

use level_zero::{MemoryAccess, VirtualRange};

use super::PhysicalMemory;
use super::physical::Mapping;
use crate::memory::Listed;
use crate::{Context, Device, Error, Result};

/// Each chunk costs three driver calls, so where pages are small a chunk is several of them.
const CHUNK: usize = 2 << 20;

/// Device memory whose size can change while its address and its contents stay.
///
/// It holds less than 2 MiB more than its size, or less than a page where pages are larger.
///
/// No unfinished command may use bytes that a [`resize`](Self::resize) or the drop takes away.
pub struct GrowableBuffer {
    size: usize,
    capacity: usize,
    chunk_size: usize,
    listed: Option<Listed>,
    chunks: Vec<Mapping>,
    range: Arc<VirtualRange>,
    device: Device,
    context: Context,
}

impl GrowableBuffer {
    /// An empty buffer that can grow to `capacity` bytes. So far it takes only addresses.
    ///
    /// # Errors
    ///
    /// The device is not this context's, the capacity is 0 or too large, or the driver has no virtual memory.
    pub fn new(context: &Context, device: &Device, capacity: usize) -> Result<Self> {
        let too_large = || Error::InvalidSize { size: capacity, reason: "it exceeds the address space" };
        let chunk_size = whole_pages(context, device, capacity.min(CHUNK))?.ok_or_else(too_large)?;
        let in_chunks = capacity.checked_next_multiple_of(chunk_size).ok_or_else(too_large)?;
        let addresses = whole_pages(context, device, in_chunks)?.ok_or_else(too_large)?;
        let range = Arc::new(VirtualRange::reserve(context.native(), ptr::null(), addresses)?);
        let (device, context) = (device.clone(), context.clone());
        Ok(Self { size: 0, capacity, chunk_size, listed: None, chunks: Vec::new(), range, device, context })
    }

    /// Changes the size. Bytes below both sizes keep their values, and new ones are undefined.
    ///
    /// # Errors
    ///
    /// The size exceeds the capacity, or memory or the budget has run out. The buffer is then as it was.
    pub fn resize(&mut self, size: usize) -> Result<()> {
        self.context.scope().check_process()?;
        if size > self.capacity {
            return Err(Error::InvalidSize { size, reason: "it exceeds the growable buffer's capacity" });
        }
        let needed = size.div_ceil(self.chunk_size);
        let added = (self.chunks.len()..needed).map(|index| self.map_chunk(index)).collect::<Result<Vec<_>>>()?;
        let outside = self.context.memory().outside();
        self.listed = (size > 0).then(|| outside.list(self.range.base(), size, Some(&self.device)));
        self.chunks.extend(added);
        self.chunks.truncate(needed);
        self.size = size;
        Ok(())
    }

    fn map_chunk(&self, index: usize) -> Result<Mapping> {
        let memory = PhysicalMemory::new(&self.context, &self.device, self.chunk_size)?;
        let start = self.range.base().map_addr(|base| base.saturating_add(index * self.chunk_size));
        // SAFETY: The reservation has room for this chunk, which is not mapped yet. Users hold only raw pointers, whose
        // use in commands is unsafe and must end before the chunk does.
        unsafe { memory.map(&self.range, start, self.chunk_size, 0, MemoryAccess::ReadWrite) }
    }

    /// The first byte, for commands. It never changes.
    pub fn as_ptr(&self) -> *mut u8 {
        self.range.base().as_ptr()
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The most that it can grow to.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The bytes of device memory that it holds.
    pub fn physical_size(&self) -> usize {
        self.chunks.len() * self.chunk_size
    }
}

/// The least size from `size` on that is a multiple of its own page size, unless that overflows.
fn whole_pages(context: &Context, device: &Device, mut size: usize) -> Result<Option<usize>> {
    loop {
        match size.checked_next_multiple_of(context.page_size(device, size)?) {
            Some(rounded) if rounded > size => size = rounded,
            rounded => return Ok(rounded),
        }
    }
}

impl fmt::Debug for GrowableBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("GrowableBuffer");
        fields.field("start", &self.as_ptr()).field("size", &self.size).field("capacity", &self.capacity).finish()
    }
}
