//! What can go wrong in a pool.

use bytesize::ByteSize;

/// The result of a pool's operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A provider's own error, which its maker can downcast.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a request failed. A refused request changes nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The size is zero, or beyond any address space.
    #[error("cannot allocate {0} bytes: a size is at least 1 byte and at most 64 PiB")]
    InvalidSize(usize),
    /// The alignment is not zero or a power of two.
    #[error("cannot align to {0} bytes: an alignment is 0 or a power of two of at most 64 PiB")]
    InvalidAlignment(usize),
    /// No pool of this heap holds the address.
    #[error("{0:#x} is in none of this context's pools")]
    Foreign(usize),
    /// The address is in a pool, but in no live block.
    #[error("{0:#x} is not allocated; it may have been freed already")]
    NotLive(usize),
    /// The address is inside a block, and not its start.
    #[error("{address:#x} points into the block at {base:#x}; free a block by its first byte")]
    Interior {
        /// What was passed.
        address: usize,
        /// The start of the block.
        base: usize,
    },
    /// The block was [revived](crate::Heap::revive), so the work that it waited for may still be unfinished.
    #[error("{0:#x} was revived, and must be freed through defer_free")]
    Revived(usize),
    /// The block lies in [mapped chunks](crate::Growth::Mapped), so no one allocation holds it.
    #[error("{0:#x} lies in mapped chunks; allocate a block as exclusive or exportable to export it")]
    Mapped(usize),
    /// The provider cannot supply a pool of [`Growth::Mapped`](crate::Growth::Mapped).
    #[error("mapped growth needs a provider that has virtual memory")]
    NoVirtualMemory,
    /// More memory would exceed a budget.
    #[error("the budget of {} is used up", ByteSize(*allowed as u64))]
    OverBudget {
        /// The budget.
        allowed: usize,
    },
    /// The provider has no room.
    #[error(transparent)]
    OutOfMemory(Cause),
    /// The provider cannot align that far. A pool then asks for more and rounds up, so callers do not see this.
    #[error(transparent)]
    UnsupportedAlignment(Cause),
    /// The provider failed for another reason.
    #[error(transparent)]
    Provider(Cause),
    /// The heap belongs to the parent of this process.
    #[error("the pools were used after fork; a child must create its own context")]
    UsedAfterFork,
}

impl Error {
    /// Whether freeing memory could make the request succeed.
    pub fn is_exhaustion(&self) -> bool {
        matches!(self, Self::OverBudget { .. } | Self::OutOfMemory(_))
    }
}
