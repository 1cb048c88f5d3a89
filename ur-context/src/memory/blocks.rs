//! Allocate, free and the pointer query.
//!
//! A small block that this thread's cache can serve is inlined into the caller, and all else is one call away.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use usm_pools::AllocOptions;

use super::exhaustion::is_exhaustion;
use super::pool_set::{DEFAULT_ID, Label, PoolSet};
use super::source::translate;
use super::{Memory, Waiting};
use crate::{Device, MemoryKind, Place, Result};

/// The largest block that 32-bit offsets cover.
const MOST_FOR_32_BITS: usize = 1 << 32;

/// A block, or a range of memory that no pool holds.
pub(crate) struct Found {
    pub(crate) base: NonNull<u8>,
    pub(crate) size: usize,
    pub(crate) kind: MemoryKind,
    pub(crate) device: Option<Device>,
    /// The id of its [`PoolSet`], if a pool holds it.
    pub(super) set: Option<u64>,
}

impl Memory {
    #[inline(always)]
    pub(crate) fn allocate(&self, pools: &PoolSet, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        if let Some(block) = self.allocate_cached(pools, place, size, align) {
            return Ok(block);
        }
        std::hint::cold_path();
        self.allocate_uncached(pools, place, size, align)
    }

    /// Large blocks come this way, so its arguments and its result stay in registers.
    #[inline(never)]
    fn allocate_uncached(&self, pools: &PoolSet, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        match self.allocate_large(pools, place, size, align) {
            Some(block) => Ok(block),
            None => self.allocate_with(pools, place, size, AllocOptions::new().with_align(align), &|_| None),
        }
    }

    /// A small block from this thread's cache.
    #[inline(always)]
    pub(crate) fn allocate_cached(
        &self,
        pools: &PoolSet,
        place: Place<'_>,
        size: usize,
        align: usize,
    ) -> Option<NonNull<u8>> {
        let is_ours = place.device().is_none_or(|device| device.platform() == self.scope.platform());
        if is_ours { self.heap.allocate_cached(Label::new(pools.id(), place).pack(), size, align) } else { None }
    }

    /// A large block from what the pool already has, unless something has to be noted of it.
    #[inline(always)]
    pub(crate) fn allocate_large(
        &self,
        pools: &PoolSet,
        place: Place<'_>,
        size: usize,
        align: usize,
    ) -> Option<NonNull<u8>> {
        self.recover_decay();
        let is_noted = self.recorder.is_some() || size > MOST_FOR_32_BITS;
        self.heap.allocate_large(pools.existing(self, place).filter(|_| !is_noted)?, size, align)
    }

    /// If memory runs out, `lend` may still come up with a block. It is asked before work is waited for, and with `true`
    /// after that.
    #[inline(never)]
    pub(crate) fn allocate_with(
        &self,
        pools: &PoolSet,
        place: Place<'_>,
        size: usize,
        options: AllocOptions,
        lend: &dyn Fn(bool) -> Option<NonNull<u8>>,
    ) -> Result<NonNull<u8>> {
        if size > MOST_FOR_32_BITS {
            self.has_had_oversized.store(true, Relaxed);
        }
        let pool = pools.pool(self, place)?;
        let reserved = self.reserved();
        let block = match self.recorder.is_none().then(|| self.allocate_in(pool, size, options)) {
            Some(Ok(block)) => block,
            attempt => self.allocate_with_care(pool, place, size, options, attempt.and_then(Result::err), lend)?,
        };
        if self.reserved() != reserved {
            self.note_growth_on(place.device());
        }
        Ok(block)
    }

    /// Asking the driver what has finished costs far less than asking it for memory.
    fn allocate_in(
        &self,
        pool: &usm_pools::Pool,
        size: usize,
        options: AllocOptions,
    ) -> usm_pools::Result<NonNull<u8>> {
        let release = || self.reclaimers().iter().for_each(|part| part.release_finished_blocks());
        self.heap.allocate_or_release(pool, size, options, &release)
    }

    /// An allocation that is being recorded, or whose first attempt has failed.
    #[cold]
    fn allocate_with_care(
        &self,
        pool: &usm_pools::Pool,
        place: Place<'_>,
        size: usize,
        options: AllocOptions,
        failure: Option<usm_pools::Error>,
        lend: &dyn Fn(bool) -> Option<NonNull<u8>>,
    ) -> Result<NonNull<u8>> {
        let _call = self.recorder.as_ref().map(|recorder| recorder.begin_allocation(size));
        let attempt = || self.allocate_in(pool, size, options);
        let mut result =
            failure.map_or_else(attempt, Err).or_else(|error| self.retry_making_room(place, error, attempt));
        if is_exhaustion(&result)
            && let Some(block) = lend(false)
        {
            return Ok(block);
        }
        result = result.or_else(|error| self.retry_waiting(place, error, attempt));
        if is_exhaustion(&result) {
            result = self.heap.allocate_in_any_gap(pool, size, options).map_or(result, Ok);
        }
        if is_exhaustion(&result)
            && let Some(block) = lend(true)
        {
            return Ok(block);
        }
        let result = result.map_err(|error| self.explain(place, size, error));
        if let Some(recorder) = &self.recorder {
            recorder.allocation(place, size, &result);
        }
        result
    }

    /// Frees a block into this thread's cache, if that is all that it takes. The caller gives the block up.
    #[inline(always)]
    pub(crate) unsafe fn free_cached(&self, block: *mut u8) -> bool {
        // SAFETY: The caller's promise is the same.
        unsafe { self.heap.free_cached(block) }
    }

    /// Frees any block, which the caller gives up. It comes back waiting if work that the caller does not know of may
    /// still use it.
    #[inline]
    pub(crate) unsafe fn free(&self, block: *mut u8) -> Result<Option<Waiting>> {
        if block.is_null() {
            return Ok(None);
        }
        if !self.watches_frees {
            // SAFETY: The caller gives the block up.
            match unsafe { self.heap.free(block) } {
                Err(usm_pools::Error::Revived(_)) => {}
                Ok(()) => {
                    self.leave_room_after_free();
                    return Ok(None);
                }
                Err(error) => return Err(translate(error)),
            }
        }
        // SAFETY: The caller gives the block up, and the heap has not taken it.
        unsafe { self.defer_free(block) }.map(Some)
    }

    /// Whether a free of this block has to outlast the work in flight. Intel's adapter leaves such blocks to the driver,
    /// which keeps them for that work, and programs have come to rely on it.
    pub(crate) fn outlasts_work(&self, block: *const u8) -> bool {
        self.heap.block_info(block).is_some_and(|found| match Label::unpack(found.label).kind {
            MemoryKind::Device | MemoryKind::SharedReadOnly => found.size > 4 << 20,
            MemoryKind::Host => found.size > 2 << 20,
            MemoryKind::Shared => true,
        })
    }

    /// The bytes from any byte of a small pooled block to its end. It takes no lock.
    #[inline(always)]
    pub(crate) fn small_bytes_from(&self, any_byte: *const u8) -> Option<usize> {
        self.heap.small_bytes_from(any_byte)
    }

    #[inline(always)]
    pub(crate) fn small_bytes_from_both(&self, first: *const u8, second: *const u8) -> [Option<usize>; 2] {
        self.heap.small_bytes_from_both(first, second)
    }

    /// Whether either address could be the heap's, by a quick test that some other memory passes too.
    #[inline(always)]
    pub(crate) fn could_be_heap(&self, first: *const u8, second: *const u8) -> bool {
        !(is_a_devices(first) & is_a_devices(second)) && self.could_be_heap_after_a_look(first, second)
    }

    #[inline(never)]
    fn could_be_heap_after_a_look(&self, first: *const u8, second: *const u8) -> bool {
        [first, second].into_iter().any(|end| !is_a_devices(end) && self.small_bytes_from(end).is_none())
    }

    /// The pools' block that holds a byte.
    pub(crate) fn find_block(&self, any_byte: *const u8) -> Option<Found> {
        self.scope.check_process().ok()?;
        let block = self.heap.block_info(any_byte)?;
        let label = Label::unpack(block.label);
        let device = label.device(self.scope.platform());
        Some(Found { base: block.base, size: block.size, kind: label.kind, device, set: Some(label.set) })
    }

    /// Whether a block of over 4 GiB has ever been asked for. It takes no lock.
    #[inline]
    pub(crate) fn has_had_oversized_blocks(&self) -> bool {
        self.has_had_oversized.load(Relaxed)
    }

    pub(crate) fn is_in_oversized_block(&self, any_byte: *const u8) -> bool {
        self.find_block(any_byte).is_some_and(|block| block.size > MOST_FOR_32_BITS)
    }

    /// The block, or the mapped, opened or imported range, that holds a byte.
    pub(crate) fn find(&self, any_byte: *const u8) -> Option<Found> {
        self.find_block(any_byte).or_else(|| self.outside.find(any_byte.addr()))
    }

    /// The user-made pools that a block came from, while a handle to them exists.
    pub(crate) fn user_pools_of(&self, found: &Found) -> Option<Arc<PoolSet>> {
        self.user_set(found.set.filter(|&id| id != DEFAULT_ID)?)
    }
}

/// No address of the host's has its top bit set.
#[inline(always)]
fn is_a_devices(address: *const u8) -> bool {
    address.addr().cast_signed() < 0
}
