//! Commands that take several appends: fills that the engine cannot do, and copies that it cannot do at once.
//!
//! Their steps are all submitted before the call returns, and wait for one another on the devices.

use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use super::command::Op;
use super::region::{End, Transfer};
use super::sequence::Sequence;
use super::stamp::Stamp;
use crate::context::ContextInner;
use crate::sharing::{self, Route};
use crate::{Context, Device, Place, Result, memory};

/// A copy through the host moves so many bytes at a time, through two buffers so that both devices are busy.
const STAGE_SIZE: usize = 16 << 20;
/// An odd fill starts from so many bytes of its pattern, and doubles them on the device.
const SEED_SIZE: usize = 64 << 10;

/// Pooled host memory, which is freed when the last lane that uses it lets go.
pub(super) struct Scratch {
    start: NonNull<u8>,
    context: Weak<ContextInner>,
}

// SAFETY: The host writes the memory only before it is shared, and any thread may free it.
unsafe impl Send for Scratch {}
// SAFETY: As above.
unsafe impl Sync for Scratch {}

impl Scratch {
    fn new(context: &Context, size: usize) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { start: context.allocate(Place::Host, size, 0)?, context: context.inner().downgrade() }))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A plain free could wait for kernels, which cannot be done under a lane's lock.
        let free = |context: Arc<ContextInner>| {
            // SAFETY: The block is ours, and no command needs it any more.
            unsafe { memory::defer_free(&context, self.start.as_ptr()) }.map(|block| block.release(&context))
        };
        if let Some(Err(error)) = self.context.upgrade().map(free) {
            tracing::warn!(%error, "cannot free a staging buffer");
        }
    }
}

/// Which device does a step.
pub(super) enum Runner {
    Home,
    /// The owner of memory that the queue's device cannot reach.
    Owner(Device),
}

pub(super) enum Composite {
    Copy { transfer: Transfer, runner: Runner },
    StagedCopy { transfer: Transfer, reader: Runner, writer: Runner, stages: Arc<Scratch> },
    Fill { dst: *mut u8, size: usize, runner: Runner, seed: Arc<Scratch>, seed_size: usize },
}

impl Composite {
    pub(super) fn copy(transfer: Transfer, runner: Runner) -> Box<Self> {
        Box::new(Self::Copy { transfer, runner })
    }

    /// A copy with an end that the queue's device cannot reach.
    pub(super) fn routed_copy(context: &Context, transfer: Transfer, route: Route) -> Result<Box<Self>> {
        let reaches_both = |owner: &&Device| {
            sharing::route(context.inner(), owner, transfer.dst.first, transfer.src.first).is_direct()
        };
        if let Some(owner) = route.src_owner.iter().chain(&route.dst_owner).find(reaches_both) {
            return Ok(Self::copy(transfer, Runner::Owner(owner.clone())));
        }
        let stages =
            Scratch::new(context, if transfer.size() > STAGE_SIZE { 2 * STAGE_SIZE } else { transfer.size() })?;
        let [reader, writer] =
            [route.src_owner, route.dst_owner].map(|owner| owner.map_or(Runner::Home, Runner::Owner));
        Ok(Box::new(Self::StagedCopy { transfer, reader, writer, stages }))
    }

    /// The pattern's length divides `size`.
    pub(super) fn fill(
        context: &Context,
        dst: *mut u8,
        pattern: &[u8],
        size: usize,
        runner: Runner,
    ) -> Result<Box<Self>> {
        let seed_size = SEED_SIZE.next_multiple_of(pattern.len()).min(size);
        let seed = Scratch::new(context, seed_size)?;
        for offset in (0..seed_size).step_by(pattern.len()) {
            // SAFETY: The block is new host memory, whose size is a multiple of the pattern's.
            unsafe { seed.start.add(offset).copy_from_nonoverlapping(NonNull::from(pattern).cast(), pattern.len()) };
        }
        Ok(Box::new(Self::Fill { dst, size, runner, seed, seed_size }))
    }

    pub(super) fn scratch(&self) -> Option<&Arc<Scratch>> {
        match self {
            Self::Copy { .. } => None,
            Self::StagedCopy { stages: scratch, .. } | Self::Fill { seed: scratch, .. } => Some(scratch),
        }
    }

    /// Submits the steps, to start after `start`, and gives the one that ends last. The caller vouches for the memory.
    pub(super) unsafe fn submit(&self, sequence: &mut Sequence<'_>, start: Stamp) -> Result<Stamp> {
        let piece_op = |piece: Transfer| piece.op().expect("a piece takes one append");
        let mut step = |runner: &Runner, op: Op<'_>, after: &[Stamp]| {
            // SAFETY: Each step stays within the caller's memory and the scratch, which the sequence pins.
            unsafe { sequence.step(runner, &op, after) }
        };
        match self {
            Self::Copy { transfer, runner } => {
                transfer.pieces(usize::MAX).try_fold(start, |before, piece| step(runner, piece_op(piece), &[before]))
            }
            Self::StagedCopy { transfer, reader, writer, stages } => {
                let stage_count = if transfer.size() > STAGE_SIZE { 2 } else { 1 };
                let (mut emptied, mut stage) = ([start.clone(), start], 0);
                for piece in transfer.pieces(STAGE_SIZE) {
                    stage = (stage + 1) % stage_count;
                    let staged = End::packed(stages.start.as_ptr().wrapping_add(stage * STAGE_SIZE), piece.extent);
                    let filled = step(reader, piece_op(Transfer { dst: staged, ..piece }), &emptied[stage..=stage])?;
                    emptied[stage] = step(writer, piece_op(Transfer { src: staged, ..piece }), &[filled])?;
                }
                Ok(emptied[stage].clone())
            }
            &Self::Fill { dst, size, ref runner, ref seed, seed_size } => {
                let mut last = step(runner, Op::Copy { dst, src: seed.start.as_ptr(), size: seed_size }, &[start])?;
                let mut filled = seed_size;
                while filled < size {
                    let more = filled.min(size - filled);
                    last = step(runner, Op::Copy { dst: dst.wrapping_add(filled), src: dst, size: more }, &[])?;
                    filled += more;
                }
                Ok(last)
            }
        }
    }
}
