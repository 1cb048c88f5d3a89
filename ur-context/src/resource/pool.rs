//! The handle to the default pool or to a user-made one, and the query that leads to it.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use usm_pools::{AllocOptions, PoolStats};

use crate::memory::{Memory, PoolSet};
use crate::{Context, Device, MemoryKind, Place, PoolOptions, Result};

/// What a pointer points into.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BlockInfo {
    /// The block's first byte.
    pub base: NonNull<u8>,
    /// The size that was asked for.
    pub size: usize,
    /// Its kind of memory.
    pub kind: MemoryKind,
    /// Its owner, which host memory lacks. For a compute slice this is the device that it is a slice of.
    pub device: Option<Device>,
    /// The user-made pool that it came from, while a handle to that exists.
    pub pool: Option<Pool>,
}

// SAFETY: `base` is only an address to this type, and the other fields are `Send`.
unsafe impl Send for BlockInfo {}
// SAFETY: `base` is only an address to this type, and the other fields are `Sync`.
unsafe impl Sync for BlockInfo {}

/// Pooled memory of every kind, on every device of a context. Its blocks are freed with [`Context::free`].
///
/// Clones are the same pool. When the last clone of a user-made pool is dropped its idle memory goes back to the
/// driver. Its live blocks stay valid, and their memory follows as they are freed.
#[derive(Clone)]
pub struct Pool {
    /// `None` is the default pool.
    user_made: Option<Arc<PoolSet>>,
    context: Context,
}

impl Context {
    /// The pool that [`allocate`](Self::allocate) uses.
    pub fn default_pool(&self) -> Pool {
        Pool { user_made: None, context: self.clone() }
    }

    /// Makes a pool that shares no driver allocation with any other. It takes no memory until it is used.
    ///
    /// # Errors
    ///
    /// The context was inherited through `fork`.
    pub fn create_pool(&self, options: &PoolOptions) -> Result<Pool> {
        Ok(Pool { user_made: Some(self.memory().create_pools(*options)?), context: self.clone() })
    }

    /// Describes the block that holds any byte, or returns `None` if no block of this context does.
    ///
    /// Growable buffers, and memory that was opened or imported, count as blocks.
    pub fn block_info(&self, any_byte: *const u8) -> Option<BlockInfo> {
        let found = self.memory().find(any_byte)?;
        let pool = self.memory().user_pools_of(&found).map(|set| Pool { user_made: Some(set), context: self.clone() });
        Some(BlockInfo { base: found.base, size: found.size, kind: found.kind, device: found.device, pool })
    }
}

impl Pool {
    #[inline]
    pub(crate) fn set(&self) -> &PoolSet {
        self.user_made.as_deref().unwrap_or(self.memory().default_pools())
    }

    #[inline]
    fn memory(&self) -> &Memory {
        self.context.memory()
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// As [`Context::allocate`], from this pool.
    ///
    /// # Errors
    ///
    /// As [`Context::allocate`].
    #[inline]
    pub fn allocate(&self, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        self.zeroed_if_asked(self.memory().allocate(self.set(), place, size, align)?, place, size)
    }

    /// As [`Context::allocate_with`], from this pool.
    ///
    /// # Errors
    ///
    /// As [`Context::allocate`].
    pub fn allocate_with(&self, place: Place<'_>, size: usize, options: &AllocOptions) -> Result<NonNull<u8>> {
        self.zeroed_if_asked(self.memory().allocate_with(self.set(), place, size, *options, &|_| None)?, place, size)
    }

    #[inline]
    fn zeroed_if_asked(&self, block: NonNull<u8>, place: Place<'_>, size: usize) -> Result<NonNull<u8>> {
        // SAFETY: The block has just been allocated with this place and size.
        if self.set().zeroes() { unsafe { self.context.zero_or_free(block, place, size) } } else { Ok(block) }
    }

    /// As [`Context::trim`], for this pool alone.
    ///
    /// # Errors
    ///
    /// As [`Context::trim`].
    pub fn trim(&self, keep: usize) -> Result<usize> {
        self.memory().trim(Some(self.set()), None, keep)
    }

    /// As [`Context::trim`], for this pool's memory in one place.
    ///
    /// # Errors
    ///
    /// As [`Context::trim`], or the device is not this context's.
    pub fn trim_place(&self, place: Place<'_>, keep: usize) -> Result<usize> {
        place.device().map_or(Ok(()), |device| self.context.scope().check_device(device))?;
        self.memory().trim(Some(self.set()), Some(place), keep)
    }

    /// The sum of its figures over all places.
    pub fn stats(&self) -> PoolStats {
        self.memory().pool_stats(self.set(), None)
    }

    /// Its figures in one place, which are zero if it has never been used there.
    pub fn place_stats(&self, place: Place<'_>) -> PoolStats {
        let admitted = place.device().is_none_or(|device| self.context.admits(device));
        if admitted { self.memory().pool_stats(self.set(), Some(place)) } else { PoolStats::default() }
    }

    /// The release threshold, if it has one.
    pub fn release_threshold(&self) -> Option<usize> {
        self.set().threshold()
    }

    /// Sets how many bytes may stay reserved, for each device and kind of memory, when a queue finishes. Idle memory
    /// beyond that then goes back to the driver, and decay stops once it is down to that. `None` returns nothing at a finish.
    pub fn set_release_threshold(&self, bytes: Option<usize>) {
        self.set().set_threshold(self.memory(), bytes);
    }
}

impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.set(), other.set())
    }
}

impl Eq for Pool {}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("id", &self.set().id()).finish_non_exhaustive()
    }
}
