//! What queue-ordered frees and the sharing of memory need from the pools.

use std::ptr::NonNull;
use std::sync::Weak;

use super::source::translate;
use super::{Pool, exhaustion};
use crate::context::ContextInner;
use crate::{Device, Place, Result};

/// A block that has been freed, and that unfinished work may still use. Dropping it leaks it until the context ends.
pub(crate) struct Waiting(usm_pools::Waiting);

/// Turns a live block into a waiting one.
///
/// # Safety
///
/// The caller gives the block up, and no other thread frees it at the same time.
#[inline(always)]
pub(crate) unsafe fn defer_free(context: &ContextInner, block: *mut u8) -> Result<Waiting> {
    // SAFETY: The caller's promise is the same.
    let waiting = unsafe { context.memory.heap.defer_free(block) }.map_err(translate)?;
    if let Some(recorder) = &context.memory.recorder {
        recorder.free(block.addr());
    }
    Ok(Waiting(waiting))
}

impl Waiting {
    #[inline]
    pub(crate) fn as_ptr(&self) -> NonNull<u8> {
        self.0.as_ptr()
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Whether its last user had it from [`revive`](Self::revive).
    #[inline]
    pub(crate) fn was_revived(&self) -> bool {
        self.0.was_revived()
    }

    /// Whether it could serve this request. `None` is the default pool. An invalid request fits nothing.
    #[inline(always)]
    pub(crate) fn fits(
        &self,
        context: &ContextInner,
        pool: Option<&Pool>,
        place: Place<'_>,
        size: usize,
        align: usize,
    ) -> bool {
        let set = pool.map_or(&context.memory.default, Pool::set);
        set.existing(context, place).is_some_and(|pool| self.0.fits(pool, size, align))
    }

    /// As [`fits`](Self::fits), however much of the block would be wasted.
    pub(crate) fn holds(
        &self,
        context: &ContextInner,
        pool: Option<&Pool>,
        place: Place<'_>,
        size: usize,
        align: usize,
    ) -> bool {
        let set = pool.map_or(&context.memory.default, Pool::set);
        set.existing(context, place).is_some_and(|pool| self.0.holds(pool, size, align))
    }

    /// Hands it out again, for a request that it holds. A plain free then passes it to `ordered::free_later`.
    #[inline(always)]
    pub(crate) fn revive(self, context: &ContextInner, size: usize) -> NonNull<u8> {
        let block = context.memory.heap.revive(self.0, size);
        if let Some(recorder) = &context.memory.recorder {
            recorder.revival(context, block);
        }
        block
    }

    /// Gives it back to its pool. The work that it waited for has finished.
    #[inline]
    pub(crate) fn release(self, context: &ContextInner) {
        // SAFETY: Its user gave it up in `defer_free`, and the device is done with it.
        unsafe { context.memory.heap.release(self.0) };
    }
}

/// Keeps a driver allocation from going back while the context lives.
pub(crate) struct Pin {
    pin: Option<usm_pools::Pin>,
    context: Weak<ContextInner>,
}

/// Pins the driver allocation that holds any byte of a block.
pub(crate) fn pin(context: &ContextInner, any_byte: *const u8) -> Result<Pin> {
    let pin = context.memory.heap.pin(any_byte).map_err(translate)?;
    Ok(Pin { pin: Some(pin), context: context.downgrade() })
}

impl Pin {
    fn held(&self) -> &usm_pools::Pin {
        self.pin.as_ref().expect("only the drop takes it")
    }

    pub(crate) fn base(&self) -> NonNull<u8> {
        self.held().base()
    }

    pub(crate) fn size(&self) -> usize {
        self.held().size()
    }

    pub(crate) fn exportable(&self) -> bool {
        self.held().exportable()
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Some((context, pin)) = self.context.upgrade().zip(self.pin.take()) {
            context.memory.heap.unpin(pin);
        }
    }
}

/// Memory from outside the pools that counts as live device memory, and against the budget, until this is dropped.
pub(crate) struct Charge {
    charge: Option<usm_pools::Charge>,
    context: Weak<ContextInner>,
}

/// Has `obtain` take `bytes` from the driver, making room as for a block. The caller holds no lock.
pub(crate) fn charge<T>(
    context: &ContextInner,
    device: &Device,
    bytes: usize,
    obtain: impl Fn() -> level_zero::Result<T>,
) -> Result<(T, Charge)> {
    let place = Place::Device(device);
    let pool = context.memory.default.pool(context, place)?;
    let attempt = || context.memory.heap.charge(pool, bytes, || Ok(obtain()?));
    let (memory, charge) = attempt().or_else(|error| exhaustion::retry(context, place, bytes, error, attempt))?;
    Ok((memory, Charge { charge: Some(charge), context: context.downgrade() }))
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some((context, charge)) = self.context.upgrade().zip(self.charge.take()) {
            context.memory.heap.refund(charge);
        }
    }
}
