//! The source of a pool's segments.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::{Error, Result};

/// What a pool asks of its provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The size in bytes.
    pub size: usize,
    /// A power of two. The pool checks that it was honoured.
    pub align: usize,
    /// Whether the memory may be exported to other drivers.
    pub exportable: bool,
}

/// Supplies memory of one kind, in pieces that do not overlap. Pools never read or write it.
pub trait Provider: Send + Sync {
    /// Makes one allocation.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] makes the pool give back what it can and ask again.
    fn allocate(&self, request: Request) -> Result<Box<dyn Allocation>>;

    /// The largest size that a pool should ask for when it has the choice.
    fn max_allocation(&self) -> usize {
        usize::MAX
    }

    /// What each allocation really spends is its size, rounded up to this. Budgets count that.
    fn granularity(&self) -> usize {
        1
    }

    /// Reserves addresses for [`Growth::Mapped`](crate::Growth::Mapped). The size is a multiple of 32 MiB.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] makes the pool use a plain allocation for this request.
    fn reserve(&self, size: usize) -> Result<Arc<dyn AddressRange>> {
        let _ = size;
        Err(Error::NoVirtualMemory)
    }
}

/// Reserved addresses, which are given up once this and all its chunks have been dropped.
pub trait AddressRange: Send + Sync {
    /// The first address, a multiple of the page size.
    fn base(&self) -> NonNull<u8>;

    /// A power of two, of which each chunk's size and address are multiples.
    fn page_size(&self) -> usize;

    /// Takes physical memory that can be mapped in this range.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] makes the pool give back what it can and ask again.
    fn make_chunk(&self, size: usize) -> Result<Box<dyn Chunk>>;
}

/// Physical memory. Dropping it unmaps it and gives it back.
pub trait Chunk: Send {
    /// Unmaps it if it is mapped, and maps it at an address of its range.
    ///
    /// # Errors
    ///
    /// The provider failed, and the chunk is only good for dropping.
    ///
    /// # Safety
    ///
    /// Nothing is mapped at the new addresses, and nothing uses the old ones.
    unsafe fn map_at(&mut self, address: NonNull<u8>) -> Result<()>;
}

/// One allocation of a provider. Dropping it without [`free`](Self::free) leaks the memory.
pub trait Allocation: Send {
    /// Its first byte.
    fn base(&self) -> NonNull<u8>;

    /// Gives the memory back.
    ///
    /// # Errors
    ///
    /// The provider failed. The allocation is not freed a second time.
    ///
    /// # Safety
    ///
    /// The memory is not used again.
    unsafe fn free(self: Box<Self>) -> Result<()>;
}
