//! Copies between buffers and ordinary slices.
//!
//! They go through pinned staging memory, as a driver's own copies of pageable memory do. The device therefore never
//! holds the address of a borrowed slice, whatever fails. Two pieces take turns, so that the host's copy of one
//! overlaps the device's copy of the other.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::Pod;

use super::commands::{BufferCommand, check_lengths};
use super::slice::Span;
use super::{Buffer, Slice, SliceMut};
use crate::submit::Request;
use crate::{Place, Queue, Result};

/// Large enough to reach the bus's full speed, and small enough to stay in the host's cache.
const PIECE: usize = 1 << 20;
/// Writes that run this far ahead of the device wait for it, so that pinned memory does not pile up.
const MOST_STAGED: usize = 32 << 20;

/// All that the writes of a context have staged so far, wrapping around.
struct StagedBytes(AtomicUsize);

type Reading<T> = Pin<Box<dyn Future<Output = Result<Vec<T>>> + Send>>;

impl Queue {
    /// Copies a slice into a buffer, or into a part of one. The slice is free again on return, while the device may
    /// still be copying. It waits for the queue's earlier work only for a slice of more than 2 MiB, or when more
    /// than 32 MiB of host memory already awaits the device.
    ///
    /// # Errors
    ///
    /// The lengths differ, the buffer is another context's, or a submission fails.
    pub fn write<'a, T: Pod>(&self, dst: impl Into<SliceMut<'a, T>>, src: &[T]) -> Result<()> {
        let (dst, src) = (dst.into().span, bytemuck::cast_slice::<T, u8>(src));
        check_lengths::<T>(dst.size, src.len())?;
        let mut stages = self.stages(src.len())?;
        let mut write = || {
            src.chunks(PIECE).enumerate().try_for_each(|(index, piece)| {
                let stage = &mut stages[index % 2].block;
                Arc::get_mut(stage).expect("no graph has staging memory").stage(piece)?;
                // SAFETY: The spans are of one size, and `dst` came from an exclusive borrow.
                unsafe {
                    copy_span(self, dst.part(index * PIECE, piece.len()), Span::whole(stage).part(0, piece.len()))
                }
            })
        };
        let written = dst.written();
        if written.replaces_all && src.len() > PIECE { written.block.replace_in_pieces(write) } else { write() }?;
        if self.is_far_behind(src.len())? {
            stages[0].host_view()?;
        }
        Ok(())
    }

    /// Copies a buffer, or a part of one, into a slice, and waits for that.
    ///
    /// # Errors
    ///
    /// The lengths differ, the buffer is another context's, or a submission or the wait fails.
    pub fn read<'a, T: Pod>(&self, dst: &mut [T], src: impl Into<Slice<'a, T>>) -> Result<()> {
        let (dst, src) = (bytemuck::cast_slice_mut::<T, u8>(dst), src.into().span);
        check_lengths::<T>(dst.len(), src.size)?;
        let mut stages = self.stages(dst.len())?;
        let request = |stage: &mut Buffer<u8>, index: usize| {
            let offset = (index * PIECE).min(src.size);
            let size = PIECE.min(src.size - offset);
            // SAFETY: The spans are of one size, and the stage is borrowed exclusively.
            unsafe { copy_span(self, Span::whole(&stage.block).part(0, size), src.part(offset, size)) }
        };
        request(&mut stages[0], 0)?;
        for (index, piece) in dst.chunks_mut(PIECE).enumerate() {
            request(&mut stages[(index + 1) % 2], index + 1)?;
            piece.copy_from_slice(&stages[index % 2].host_view()?[..piece.len()]);
        }
        Ok(())
    }

    /// A buffer's elements, or some of them, in a new vector.
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read).
    pub fn read_to_vec<'a, T: Pod>(&self, src: impl Into<Slice<'a, T>>) -> Result<Vec<T>> {
        let src = src.into();
        let mut elements = vec![T::zeroed(); src.span.size / size_of::<T>()];
        self.read(&mut elements, src)?;
        Ok(elements)
    }

    /// As [`read_to_vec`](Self::read_to_vec), for any executor. The copy is submitted now, into pinned memory of the
    /// whole size, so the buffer is free for later commands at once.
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read), now or from the future.
    pub fn read_async<'a, T: Pod + Send>(&self, src: impl Into<Slice<'a, T>>) -> Result<Reading<T>> {
        let src = src.into();
        let mut stage = Buffer::new(self.context(), Place::Host, src.len())?;
        let copied = self.copy_with_event(&mut stage, src)?;
        Ok(Box::pin(async move {
            copied.await?;
            Ok(stage.host_view()?.to_vec())
        }))
    }

    /// Counts a write, and now and then looks at how much staging memory still awaits the device.
    fn is_far_behind(&self, written: usize) -> Result<bool> {
        let (context, written) = (self.context(), written.next_multiple_of(256));
        let StagedBytes(total) = context.attachments()?.get(|| StagedBytes(AtomicUsize::new(0)));
        if total.fetch_add(written, Ordering::Relaxed) % PIECE + written < PIECE {
            return Ok(false);
        }
        context.work()?.releases().release_retired();
        Ok(context.default_pool().place_stats(Place::Host).current.waiting > MOST_STAGED)
    }

    /// Staging for the first two pieces of `size` bytes.
    fn stages(&self, size: usize) -> Result<[Buffer<u8>; 2]> {
        let stage = |size: usize| Buffer::new(self.context(), Place::Host, size.min(PIECE));
        Ok([stage(size)?, stage(size.saturating_sub(PIECE))?])
    }
}

/// The spans are of one size, and `dst` is borrowed exclusively.
unsafe fn copy_span(queue: &Queue, dst: Span<'_>, src: Span<'_>) -> Result<()> {
    // SAFETY: The caller vouches for the spans.
    unsafe { BufferCommand::copy_span(dst, src) }.submit(queue, Request::default()).map(drop)
}
