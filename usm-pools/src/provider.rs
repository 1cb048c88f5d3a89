//! The source of a pool's segments.

use std::ptr::NonNull;

use crate::Result;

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
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) makes the pool give back what it can and ask again.
    fn allocate(&self, request: Request) -> Result<Box<dyn Allocation>>;

    /// The largest size that a pool should ask for when it has the choice.
    fn max_allocation(&self) -> usize {
        usize::MAX
    }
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
