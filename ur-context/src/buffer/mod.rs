//! Typed buffers, and the safe commands on them.
//!
//! Soundness rests on three rules. Every command that touches a buffer is recorded in the buffer itself before the
//! borrow ends, so no guard exists to be forgotten. A write needs an exclusive borrow, so it cannot race with the
//! recording of another use. And the device never touches a caller's slice, only staging memory of ours.

mod commands;
#[cfg(doctest)]
mod misuse;
mod slice;
mod transfer;
mod uses;

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::ptr::NonNull;
use std::{fmt, slice as std_slice};

use bytemuck::Pod;
pub use slice::{BufferArg, Slice, SliceMut};
use uses::Block;

use crate::ordered::{self, Stamps};
use crate::{Context, Device, Error, MemoryKind, Place, Queue, Result};

/// An array of plain data in pooled memory.
///
/// It starts as zeros, which are only written if something could see them. Commands on it run in the order of the
/// calls wherever they conflict, on any queues of its context. It may be dropped with commands in flight: its memory is
/// reused once they have finished.
pub struct Buffer<T> {
    block: Block,
    len: usize,
    _elements: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// Allocates `len` elements.
    ///
    /// # Errors
    ///
    /// As [`Context::allocate`], or `T` has no size.
    pub fn new(context: &Context, place: Place<'_>, len: usize) -> Result<Self> {
        Self::allocate(context, place, len, |size, align| {
            Ok((context.allocate(place, size, align)?, Stamps::default()))
        })
    }

    /// Allocates `len` elements, and may take memory that earlier commands of `queue` still use. That saves memory in
    /// a loop which runs ahead of the device. Other queues and the host wait for those commands by themselves.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn for_queue(queue: &Queue, place: Place<'_>, len: usize) -> Result<Self> {
        Self::allocate(queue.context(), place, len, |size, align| {
            let base = queue.allocate(place, size, align)?;
            Ok((base, ordered::take_inherited(queue.context().inner(), base)))
        })
    }

    fn allocate(
        context: &Context,
        place: Place<'_>,
        len: usize,
        allocate: impl FnOnce(usize, usize) -> Result<(NonNull<u8>, Stamps)>,
    ) -> Result<Self> {
        if size_of::<T>() == 0 {
            return Err(Error::invalid("element type", "it has no size"));
        }
        let too_large = Error::InvalidSize { size: usize::MAX, reason: "the buffer's size overflows" };
        let size = len.checked_mul(size_of::<T>()).filter(|&size| isize::try_from(size).is_ok()).ok_or(too_large)?;
        let (base, earlier) = if size == 0 {
            place.device().map_or(Ok(()), |device| context.inner().check_device(device))?;
            (NonNull::<T>::dangling().cast(), Stamps::default())
        } else {
            allocate(size, align_of::<T>())?
        };
        // SAFETY: The block is new and ours alone, or empty, and `earlier` is all that may still touch it.
        let block = unsafe { Block::new(context, place, base, size, earlier) };
        Ok(Self { block, len, _elements: PhantomData })
    }

    /// Waits for every command on the buffer, and shows its elements to the host.
    ///
    /// # Errors
    ///
    /// It is device memory, which [`Queue::read`] and [`Queue::write`] reach, or the wait fails.
    pub fn host_view(&mut self) -> Result<&mut [T]> {
        let base = self.block.claim_for_host()?.cast::<T>();
        // SAFETY: The memory is the host's to touch, aligned for `T`, initialised and idle. No command can be submitted
        // while the buffer is borrowed, and any bytes are a valid `T`.
        Ok(unsafe { std_slice::from_raw_parts_mut(base.as_ptr(), self.len) })
    }

    /// Some of the elements, for a command to read.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds, as with a slice.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_, T> {
        Slice::new(self, range)
    }

    /// Some of the elements, for a command to write.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds, as with a slice.
    #[track_caller]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> SliceMut<'_, T> {
        SliceMut::new(self, range)
    }

    pub(crate) fn as_arg(&self, writes: bool) -> BufferArg<'_> {
        BufferArg::new(&self.block, writes)
    }
}

impl<T> Buffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements, and so no memory.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The kind of its memory.
    pub fn kind(&self) -> MemoryKind {
        self.block.kind
    }

    /// The device that owns its memory, which host memory lacks.
    pub fn device(&self) -> Option<&Device> {
        self.block.device.as_ref()
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.block.context
    }

    /// Its address. The buffer knows nothing of commands that use it, and its zeros may not be written yet.
    pub fn as_ptr(&self) -> *const T {
        self.block.base.as_ptr().cast()
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Buffer");
        fields.field("address", &self.as_ptr()).field("len", &self.len).field("kind", &self.kind()).finish()
    }
}

impl Context {
    /// As [`allocate`](Self::allocate), with every byte zero on return.
    ///
    /// # Errors
    ///
    /// As [`allocate`](Self::allocate), or the device cannot clear the memory.
    pub fn allocate_zeroed(&self, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        let block = self.allocate(place, size, align)?;
        // SAFETY: The block is new, of this place and size, and nothing else knows it.
        unsafe {
            uses::zero_now(self, place.kind(), place.device(), block, size).inspect_err(|_| {
                // Freeing a live block of ours cannot be refused, and the first error is the one to report.
                let _ = self.free(block.as_ptr());
            })?;
        }
        Ok(block)
    }
}
