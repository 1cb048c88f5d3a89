//! Allocate, free and the pointer query.
//!
//! A small block that this thread's cache can serve is inlined into the caller, and all else is one call away.

use std::ptr::NonNull;

use super::pool_set::{DEFAULT_ID, Label, PoolSet};
use super::source::translate;
use super::{AllocOptions, Pool, defer_free, exhaustion};
use crate::context::ContextInner;
use crate::{Context, Device, MemoryKind, Place, Result, ordered};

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

// SAFETY: `base` is only an address to this type.
unsafe impl Send for BlockInfo {}
// SAFETY: As above.
unsafe impl Sync for BlockInfo {}

impl Context {
    /// Allocates a block from the default pool. Its contents are undefined.
    ///
    /// `align` is a power of two, or 0 for the default. Every block is aligned to at least 256 bytes.
    ///
    /// # Errors
    ///
    /// The size is 0 or absurd, the alignment is no power of two, the device is not this context's, the driver fails,
    /// or there is no room even after everything reclaimable has gone back.
    #[inline(always)]
    pub fn allocate(&self, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        self.inner().memory.default.allocate(self.inner(), place, size, align)
    }

    /// As [`allocate`](Self::allocate), with more choices.
    ///
    /// # Errors
    ///
    /// As [`allocate`](Self::allocate).
    pub fn allocate_with(&self, place: Place<'_>, size: usize, options: &AllocOptions) -> Result<NonNull<u8>> {
        self.inner().memory.default.allocate_with(self.inner(), place, size, *options)
    }

    /// Frees a block of any of this context's pools. A null pointer is accepted.
    ///
    /// # Errors
    ///
    /// The pointer is already freed, inside a block or not this context's, and nothing changes. Or the block went
    /// straight back to the driver, which failed.
    ///
    /// # Safety
    ///
    /// The block is not used again, no unfinished command uses it, and no other thread frees it at the same time.
    #[inline(always)]
    pub unsafe fn free(&self, block: *mut u8) -> Result<()> {
        // SAFETY: The caller gives the block up.
        if unsafe { self.inner().memory.heap.free_cached(block) } {
            return Ok(());
        }
        std::hint::cold_path();
        // SAFETY: As above.
        unsafe { free_uncached(self.inner(), block) }
    }

    /// The bytes from any byte of a small pooled block to its end, for checking a command's range without a lock.
    /// Any other memory gives `None`; [`block_info`](Self::block_info) finds every block.
    #[inline(always)]
    pub fn bytes_from(&self, any_byte: *const u8) -> Option<usize> {
        self.inner().memory.heap.small_bytes_from(any_byte)
    }

    /// Describes the block that holds any byte, or returns `None` if no block of this context does.
    ///
    /// Growable buffers, and memory that was opened or imported, count as blocks.
    pub fn block_info(&self, any_byte: *const u8) -> Option<BlockInfo> {
        let context = self.inner();
        context.check_process().ok()?;
        let Some(block) = context.memory.heap.block_info(any_byte) else {
            let outside = context.sharing.outside.find(any_byte.addr())?;
            let (base, size, kind, device) = (outside.base, outside.size, outside.kind, outside.device);
            return Some(BlockInfo { base, size, kind, device, pool: None });
        };
        let label = Label::unpack(block.label);
        let pool = (label.set != DEFAULT_ID).then(|| Pool::find(self, label.set)).flatten();
        Some(BlockInfo {
            base: block.base,
            size: block.size,
            kind: label.kind,
            device: label.device(&context.platform),
            pool,
        })
    }
}

impl PoolSet {
    #[inline(always)]
    pub(super) fn allocate(
        &self,
        context: &ContextInner,
        place: Place<'_>,
        size: usize,
        align: usize,
    ) -> Result<NonNull<u8>> {
        if place.device().is_none_or(|device| *device.platform() == context.platform)
            && let Some(block) = context.memory.heap.allocate_cached(Label::new(self.id, place).pack(), size, align)
        {
            return Ok(block);
        }
        std::hint::cold_path();
        self.allocate_uncached(context, place, size, align)
    }

    /// Large blocks come this way, so its arguments and its result stay in registers.
    #[inline(never)]
    fn allocate_uncached(
        &self,
        context: &ContextInner,
        place: Place<'_>,
        size: usize,
        align: usize,
    ) -> Result<NonNull<u8>> {
        if context.memory.recorder.is_none()
            && let Some(pool) = self.existing(context, place)
            && let Some(block) = context.memory.heap.allocate_large(pool, size, align)
        {
            return Ok(block);
        }
        self.allocate_with(context, place, size, AllocOptions::new().with_align(align))
    }

    #[inline(never)]
    pub(super) fn allocate_with(
        &self,
        context: &ContextInner,
        place: Place<'_>,
        size: usize,
        options: AllocOptions,
    ) -> Result<NonNull<u8>> {
        let (memory, pool) = (&context.memory, self.pool(context, place)?);
        let attempt = || memory.heap.allocate(pool, size, options);
        let result = match attempt() {
            Ok(block) if memory.recorder.is_none() => return Ok(block),
            result => result.or_else(|error| exhaustion::retry(context, place, size, error, attempt)),
        };
        if let Some(recorder) = &memory.recorder {
            recorder.allocation(place, size, &result);
        }
        result
    }
}

#[inline(never)]
unsafe fn free_uncached(context: &ContextInner, block: *mut u8) -> Result<()> {
    if block.is_null() {
        return Ok(());
    }
    if !context.memory.watches_frees {
        // SAFETY: The caller gives the block up.
        match unsafe { context.memory.heap.free(block) } {
            Err(usm_pools::Error::Revived(_)) => {}
            result => return result.map_err(translate),
        }
    }
    // SAFETY: As above.
    ordered::free_later(context, unsafe { defer_free(context, block) }?);
    Ok(())
}
