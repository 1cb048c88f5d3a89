//! Typed buffers, and the safe commands on them.
//!
//! Soundness rests on three rules. Every command that touches a buffer is recorded in the buffer itself before the
//! borrow ends, so no guard exists to be forgotten. A write needs an exclusive borrow, so it cannot race with the
//! recording of another use. And the device never touches a caller's slice, only staging memory of ours.
//!
//! A graph shares the ownership of its buffers' blocks, and its replays record their uses without a borrow. So no use of
//! such a block replaces another, and the host views it only while it borrows that graph too.

mod block;
mod commands;
#[cfg(doctest)]
mod misuse;
mod slice;
mod transfer;

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, slice as std_slice};

pub(super) use block::{Block, BlockUse, submit_using_blocks};
use bytemuck::Pod;
pub(super) use commands::BufferCommand;
pub use slice::{BufferArg, Slice, SliceMut};

use crate::{Context, Device, Error, MemoryKind, Place, Pool, Queue, Result};

/// An array of plain data in pooled memory.
///
/// It starts as zeros, which are only written if something could see them. Commands on it run in the order of the
/// calls wherever their bytes conflict, on any queues of its context. It may be dropped with commands in flight: its
/// memory is reused once they have finished.
///
/// If a write is accepted and later reported as failed, the bytes that it was to write may have any value. In a new
/// buffer, those need not be zeros.
pub struct Buffer<T> {
    block: Arc<Block>,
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
        Self::allocate(context, None, None, place, len)
    }

    /// Allocates `len` elements, and may take memory that earlier commands of `queue` still use. That saves memory in
    /// a loop which runs ahead of the device. Other queues and the host wait for those commands by themselves.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn for_queue(queue: &Queue, place: Place<'_>, len: usize) -> Result<Self> {
        Self::allocate(queue.context(), None, Some(queue), place, len)
    }

    /// Allocates `len` elements from a given pool.
    ///
    /// # Errors
    ///
    /// As [`Pool::allocate`], or `T` has no size.
    pub fn in_pool(pool: &Pool, place: Place<'_>, len: usize) -> Result<Self> {
        Self::allocate(pool.context(), Some(pool), None, place, len)
    }

    /// A buffer over `len` elements of memory that the context already has: a raw block, a
    /// [`GrowableBuffer`](crate::GrowableBuffer), or opened [`IpcMemory`](crate::IpcMemory). Their contents are kept.
    ///
    /// When the buffer and its graphs have gone, the last drop waits for its commands, and then drops `owner`.
    ///
    /// # Errors
    ///
    /// The elements are not within one block of the context, or are not aligned for `T`.
    ///
    /// # Safety
    ///
    /// The memory stays valid until `owner` is dropped, and nothing else touches it while a command or a host view of
    /// the buffer does. If the host is to view it, it is initialised.
    pub unsafe fn over(
        context: &Context,
        start: *mut T,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let (size, base) = (size_of_elements::<T>(len)?, start.cast::<u8>());
        let invalid = |reason| Error::InvalidPointer { address: start.addr(), reason };
        context.scope().check_process()?;
        let (found, base) =
            context.block_info(base).zip(NonNull::new(base)).ok_or_else(|| invalid("is not this context's"))?;
        if !start.is_aligned() {
            return Err(invalid("is not aligned for the buffer's elements"));
        }
        if size > found.size - (start.addr() - found.base.addr().get()) {
            return Err(invalid("is too near the end of its block for so many elements"));
        }
        let place = found.device.as_ref().map_or(Place::Host, |device| Place::new(found.kind, device));
        // SAFETY: The caller vouches for the memory.
        let block = unsafe { Block::over(context, place, base, size, Box::new(owner)) };
        Ok(Self { block: Arc::new(block), len, _elements: PhantomData })
    }

    /// The same bytes as elements of another type. [`Slice::cast`] and [`SliceMut::cast`] do so for one command.
    ///
    /// # Errors
    ///
    /// Gives the buffer back if its bytes are not a whole number of `U`, or are not aligned for it.
    pub fn cast<U: Pod>(self) -> Result<Buffer<U>, Self> {
        match self.slice(..).cast::<U>().map(|elements| elements.len()) {
            Ok(len) => Ok(Buffer { block: self.block, len, _elements: PhantomData }),
            Err(_) => Err(self),
        }
    }

    fn allocate(
        context: &Context,
        pool: Option<&Pool>,
        queue: Option<&Queue>,
        place: Place<'_>,
        len: usize,
    ) -> Result<Self> {
        let size = size_of_elements::<T>(len)?;
        let base = match queue {
            _ if size == 0 => {
                place.device().map_or(Ok(()), |device| context.scope().check_device(device))?;
                NonNull::<T>::dangling().cast()
            }
            Some(queue) => queue.allocate_in_order(context.memory().default_pools(), place, size, align_of::<T>())?,
            None => match pool {
                Some(pool) => pool.allocate(place, size, align_of::<T>())?,
                None => context.allocate(place, size, align_of::<T>())?,
            },
        };
        // SAFETY: The block is ours, or empty. Only a queue can have lent one that is still in use.
        let block = unsafe { Block::new(context, place, base, size, queue) };
        Ok(Self { block: Arc::new(block), len, _elements: PhantomData })
    }

    /// Waits for every command on the buffer, and shows its elements to the host.
    ///
    /// # Errors
    ///
    /// It is device memory, which [`Queue::read`] and [`Queue::write`] reach. Or a graph uses it, and
    /// [`Graph::host_view`](crate::Graph::host_view) must show it. Or the wait fails.
    pub fn host_view(&mut self) -> Result<&mut [T]> {
        // SAFETY: No graph is allowed for.
        unsafe { self.host_view_beside(0) }
    }

    /// So many references to its block are of a graph that cannot be replayed during the view.
    pub(super) unsafe fn host_view_beside(&mut self, idle_holders: usize) -> Result<&mut [T]> {
        // SAFETY: The buffer is borrowed exclusively, and the caller vouches for the graph.
        let base = unsafe { self.block.claim_for_host(idle_holders) }?.cast::<T>();
        let base = if self.len == 0 { NonNull::dangling() } else { base };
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

    pub(super) fn block(&self) -> &Arc<Block> {
        &self.block
    }
}

fn size_of_elements<T>(len: usize) -> Result<usize> {
    if size_of::<T>() == 0 {
        return Err(Error::invalid("element type", "it has no size"));
    }
    let too_large = Error::InvalidSize { size: usize::MAX, reason: "the buffer's size overflows" };
    len.checked_mul(size_of::<T>()).filter(|&size| isize::try_from(size).is_ok()).ok_or(too_large)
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
        self.block.kind()
    }

    /// The device that owns its memory, which host memory lacks.
    pub fn device(&self) -> Option<&Device> {
        self.block.device()
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.block.context()
    }

    /// Its address. The buffer knows nothing of commands that use it, so its zeros are written first: before this
    /// returns or, where a buffer [for a queue](Buffer::for_queue) still awaits that queue's work, in that queue's order.
    pub fn as_ptr(&self) -> *const T {
        if let Err(error) = self.block.initialise_for_raw_use() {
            tracing::warn!(%error, "a buffer's zeros are left to its first command");
        }
        self.block.base().as_ptr().cast()
    }

    /// Names its block in the trace, as [`Context::label`] does.
    pub fn label(&self, name: &str) {
        self.context().label(self.block.base().as_ptr(), name);
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Buffer");
        fields.field("address", &self.block.base()).field("len", &self.len).field("kind", &self.kind()).finish()
    }
}
