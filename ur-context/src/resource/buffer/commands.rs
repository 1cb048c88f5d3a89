//! Commands whose operands are all buffers.

use bytemuck::Pod;

use super::block::submit_using_blocks;
use super::slice::Span;
use super::{Slice, SliceMut};
use crate::submit::{QueueLanes, Request};
use crate::{Error, Queue, Result};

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
        dst.block.check_reach(self)?;
        let fill = |lanes: &QueueLanes| lanes.plan_fill(dst.address(), bytemuck::bytes_of(&value), dst.size);
        // SAFETY: The fill writes only the span, which came from an exclusive borrow.
        unsafe { submit_using_blocks(self, fill, &[dst.written()], Request::default()) }.outcome.map(drop)
    }
}

/// The spans are of one size, and the block of `dst` is borrowed exclusively.
pub(super) unsafe fn copy_span(queue: &Queue, dst: Span<'_>, src: Span<'_>) -> Result<()> {
    if dst.size == 0 {
        return Ok(());
    }
    let copy = |lanes: &QueueLanes| lanes.plan_copy(dst.address(), src.address(), dst.size);
    // SAFETY: The copy touches only the spans, which the exclusive borrow keeps apart.
    unsafe { submit_using_blocks(queue, copy, &[dst.written(), src.read()], Request::default()) }.outcome.map(drop)
}

pub(super) fn check_lengths<T>(dst_bytes: usize, src_bytes: usize) -> Result<()> {
    if dst_bytes == src_bytes {
        return Ok(());
    }
    let (dst, src) = (dst_bytes / size_of::<T>(), src_bytes / size_of::<T>());
    Err(Error::invalid("length", format!("cannot copy {src} elements into {dst}")))
}
