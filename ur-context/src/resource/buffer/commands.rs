//! Commands whose operands are all buffers.

use bytemuck::Pod;
use smallvec::{SmallVec, smallvec};

use super::block::BlockUse;
use super::slice::Span;
use super::{Slice, SliceMut};
use crate::resource::graph::Capture;
use crate::submit::Request;
use crate::{Command, Context, Device, Error, Event, Queue, Result};

/// A command that touches only these bytes of blocks, of which it borrows the written ones exclusively.
pub(crate) struct BufferCommand<'a> {
    pub(crate) command: Command<'a>,
    pub(crate) uses: SmallVec<[BlockUse<'a>; 2]>,
}

impl<'a> BufferCommand<'a> {
    pub(crate) fn copy<T>(dst: &SliceMut<'a, T>, src: &Slice<'a, T>) -> Result<Self> {
        check_lengths::<T>(dst.span.size, src.span.size)?;
        // SAFETY: `dst` came from an exclusive borrow.
        Ok(unsafe { Self::copy_span(dst.span, src.span) })
    }

    /// The spans are of one size, and `dst` is borrowed exclusively.
    pub(super) unsafe fn copy_span(dst: Span<'a>, src: Span<'a>) -> Self {
        let uses = if dst.size == 0 { SmallVec::new() } else { smallvec![dst.written(), src.read()] };
        Self { command: Command::Copy { dst: dst.address(), src: src.address(), size: dst.size }, uses }
    }

    /// A fill by this device of this context.
    pub(crate) fn fill<T: Pod>(
        dst: &SliceMut<'a, T>,
        value: &'a T,
        (context, device): (&Context, &Device),
    ) -> Result<Self> {
        let dst = dst.span;
        let uses: SmallVec<[_; 2]> = (dst.size > 0).then(|| dst.written()).into_iter().collect();
        uses.iter().try_for_each(|used| used.block.check_reach(context, device))?;
        Ok(Self {
            command: Command::Fill { dst: dst.address(), pattern: bytemuck::bytes_of(value), size: dst.size },
            uses,
        })
    }

    /// Submits it to a queue that is not being captured.
    pub(super) fn submit(&self, queue: &Queue, request: Request<'_>) -> Result<Option<Event>> {
        if self.uses.is_empty() && !request.wants_event {
            return Ok(None);
        }
        // SAFETY: The command touches only what `uses` says, and borrows what it writes exclusively.
        unsafe { self.command.submit_using(queue, &self.uses, request) }.outcome
    }

    fn submit_or_capture(&self, queue: &Queue, request: Request<'_>) -> Result<Option<Event>> {
        match Capture::of(queue) {
            // SAFETY: The command touches only what `uses` says.
            Some(capture) => unsafe { capture.take(&self.command, &self.uses, &request) },
            None => self.submit(queue, request),
        }
    }
}

/// These return without waiting for the device. [`barrier`](Self::barrier) puts other work before them.
impl Queue {
    /// Copies between two buffers, or parts of them, of any kinds and devices.
    ///
    /// # Errors
    ///
    /// The lengths differ, a buffer is another context's, or the submission fails.
    pub fn copy<'a, T: Pod>(&self, dst: impl Into<SliceMut<'a, T>>, src: impl Into<Slice<'a, T>>) -> Result<()> {
        BufferCommand::copy(&dst.into(), &src.into())?.submit_or_capture(self, Request::default()).map(drop)
    }

    /// As [`copy`](Self::copy), with an event that has the copy's own profile if the queue has profiling.
    ///
    /// # Errors
    ///
    /// As [`copy`](Self::copy).
    pub fn copy_with_event<'a, T: Pod>(
        &self,
        dst: impl Into<SliceMut<'a, T>>,
        src: impl Into<Slice<'a, T>>,
    ) -> Result<Event> {
        BufferCommand::copy(&dst.into(), &src.into())?.submit(self, Request::with_event()).map(Request::expect_event)
    }

    /// Sets every element of a buffer, or of a part of one.
    ///
    /// # Errors
    ///
    /// The buffer is another context's or out of this device's reach, or the submission fails.
    pub fn fill<'a, T: Pod>(&self, dst: impl Into<SliceMut<'a, T>>, value: T) -> Result<()> {
        let fill = BufferCommand::fill(&dst.into(), &value, (self.context(), self.device()))?;
        fill.submit_or_capture(self, Request::default()).map(drop)
    }

    /// As [`fill`](Self::fill), with an event that has the fill's own profile if the queue has profiling.
    ///
    /// # Errors
    ///
    /// As [`fill`](Self::fill).
    pub fn fill_with_event<'a, T: Pod>(&self, dst: impl Into<SliceMut<'a, T>>, value: T) -> Result<Event> {
        let fill = BufferCommand::fill(&dst.into(), &value, (self.context(), self.device()))?;
        fill.submit(self, Request::with_event()).map(Request::expect_event)
    }
}

pub(super) fn check_lengths<T>(dst_bytes: usize, src_bytes: usize) -> Result<()> {
    if dst_bytes == src_bytes {
        return Ok(());
    }
    let (dst, src) = (dst_bytes / size_of::<T>(), src_bytes / size_of::<T>());
    Err(Error::invalid("length", format!("cannot copy {src} elements into {dst}")))
}
