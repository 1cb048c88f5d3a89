//! Commands whose operands are all buffers.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::slice::Span;
use super::{Slice, SliceMut, uses};
use crate::{Command, Error, Launch, Queue, Result};

/// These return without waiting for the device, and take no event. [`barrier`](Self::barrier) puts other work before
/// them, and [`marker`](Self::marker) gives an event for them.
impl Queue {
    /// Copies between two buffers, or parts of them, of any kinds and devices.
    ///
    /// # Errors
    ///
    /// The lengths differ, a buffer is another context's, or the submission fails.
    pub fn copy<'a, T: Pod>(&self, dst: impl Into<SliceMut<'a, T>>, src: impl Into<Slice<'a, T>>) -> Result<()> {
        let (dst, src) = (dst.into().span, src.into().span);
        check_lengths::<T>(dst.size, src.size)?;
        // SAFETY: `dst` came from an exclusive borrow.
        unsafe { copy_span(self, dst, src) }
    }

    /// Sets every element of a buffer, or of a part of one.
    ///
    /// # Errors
    ///
    /// The buffer is another context's or out of this device's reach, or the submission fails.
    pub fn fill<'a, T: Pod>(&self, dst: impl Into<SliceMut<'a, T>>, value: T) -> Result<()> {
        let dst = dst.into().span;
        if dst.size == 0 {
            return Ok(());
        }
        check_reach(self, dst)?;
        let fill = Command::Fill { dst: dst.address(), pattern: bytemuck::bytes_of(&value), size: dst.size };
        // SAFETY: The fill writes only the span, which came from an exclusive borrow.
        unsafe { uses::submit(self, fill, &[dst.written()], &[], false) }.map(drop)
    }

    /// Launches a kernel, in order with the other uses of the buffers among its arguments.
    ///
    /// # Errors
    ///
    /// The kernel or a buffer does not suit this queue, the sizes or the arguments do not suit the kernel, or the
    /// submission fails.
    ///
    /// # Safety
    ///
    /// The arguments have the types that the kernel expects. It stays within its buffers, and writes only those passed
    /// with [`Arg::write`](crate::Arg::write). Any other memory that it touches is live and free of conflicting uses
    /// until it ends.
    pub unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let blocks: SmallVec<[_; 8]> = launch.buffers().map(|buffer| (buffer.block, buffer.access)).collect();
        blocks.iter().try_for_each(|(block, _)| check_reach(self, Span::whole(block)))?;
        // SAFETY: The caller vouches for the kernel, and `Arg::write` borrows its buffer exclusively.
        unsafe { uses::submit(self, Command::Launch(launch), &blocks, &[], false) }.map(drop)
    }
}

/// The spans are of one size, and the block of `dst` is borrowed exclusively.
pub(super) unsafe fn copy_span(queue: &Queue, dst: Span<'_>, src: Span<'_>) -> Result<()> {
    if dst.size == 0 {
        return Ok(());
    }
    let copy = Command::Copy { dst: dst.address(), src: src.address(), size: dst.size };
    // SAFETY: The copy touches only the spans, which the exclusive borrow keeps apart.
    unsafe { uses::submit(queue, copy, &[dst.written(), src.read()], &[], false) }.map(drop)
}

pub(super) fn check_lengths<T>(dst_bytes: usize, src_bytes: usize) -> Result<()> {
    if dst_bytes == src_bytes {
        return Ok(());
    }
    let (dst, src) = (dst_bytes / size_of::<T>(), src_bytes / size_of::<T>());
    Err(Error::invalid("length", format!("cannot copy {src} elements into {dst}")))
}

fn check_reach(queue: &Queue, span: Span<'_>) -> Result<()> {
    queue.context().inner().check_process()?;
    if span.block.context != *queue.context() || span.block.is_reachable_from(queue) {
        return Ok(());
    }
    Err(Error::invalid("buffer", "the queue's device has no access to it; enable peer access, or copy it over"))
}
