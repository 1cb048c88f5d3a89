//! Commands that take several appends: fills that the engine cannot do, copies that it cannot do at once, and replays
//! that the home lane cannot run.
//!
//! Their steps are all submitted before the call returns, and each waits for those before it.

use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use process_sync::Mutex;

use super::recording::Recording;
use super::region::{End, Transfer};
use crate::lane::{EngineId, Op};
use crate::memory::{Address, Memory};
use crate::timeline::SharedStamps;
use crate::{Device, Place, Result, ranks};

/// A copy through the host moves so many bytes at a time, through two buffers so that both devices are busy.
const STAGE_SIZE: usize = 16 << 20;
/// An odd fill starts from so many bytes of its pattern, and doubles them on the device.
const SEED_SIZE: usize = 64 << 10;

/// Pooled host memory, which is freed when the last lane that uses it lets go.
pub(super) struct Scratch {
    start: Address,
    size: usize,
    /// The ends of the commands that have used it.
    uses: SharedStamps,
    memory: Weak<Memory>,
}

impl Scratch {
    fn new(memory: &Arc<Memory>, size: usize) -> Result<Arc<Self>> {
        let start = Address(memory.allocate(memory.default_pools(), Place::Host, size, 0)?);
        Ok(Arc::new(Self { start, size, uses: SharedStamps::new(), memory: Arc::downgrade(memory) }))
    }

    /// The start of a fill of `size` bytes, which the pattern's length divides.
    pub(super) fn repeating(memory: &Arc<Memory>, pattern: &[u8], size: usize) -> Result<Arc<Self>> {
        let seed = Self::new(memory, SEED_SIZE.next_multiple_of(pattern.len()).min(size))?;
        for offset in (0..seed.size).step_by(pattern.len()) {
            // SAFETY: The block is new host memory, whose size is a multiple of the pattern's.
            unsafe { seed.start.at(offset).copy_from_nonoverlapping(NonNull::from(pattern).cast(), pattern.len()) };
        }
        Ok(seed)
    }

    /// The bytes that a transfer reads, and the same transfer from there. The caller vouches that the host can read them.
    pub(super) unsafe fn with_source_of(memory: &Arc<Memory>, transfer: Transfer) -> Result<(Arc<Self>, Transfer)> {
        let scratch = Self::new(memory, transfer.size())?;
        let (packed, width) = (End::packed(scratch.start.0.as_ptr(), transfer.extent), transfer.extent[0]);
        for row in (Transfer { dst: packed, ..transfer }).pieces(width) {
            // SAFETY: The block is new host memory with room for every row, and the caller vouches for the source.
            unsafe { row.dst.first.copy_from_nonoverlapping(row.src.first, width) };
        }
        Ok((scratch, Transfer { src: packed, ..transfer }))
    }

    pub(super) fn copied_to(&self, dst: *mut u8) -> Transfer {
        Transfer::linear(dst, self.start.0.as_ptr(), self.size)
    }

    pub(super) fn uses(&self) -> &SharedStamps {
        &self.uses
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // No kernel knows its address, so it need not wait for any, as a plain free might.
        let free = |memory: Arc<Memory>| {
            // SAFETY: The block is ours, and no command needs it any more.
            unsafe { memory.defer_free(self.start.0.as_ptr()) }.map(|block| memory.release(block))
        };
        if let Some(Err(error)) = self.memory.upgrade().map(free) {
            tracing::warn!(%error, "cannot free a staging buffer");
        }
    }
}

/// The staging memory of a queue's latest copy through the host, while that is unfinished. Later ones share it.
pub(super) struct Staging(Mutex<Weak<Scratch>>);

impl Staging {
    pub(super) fn new() -> Self {
        Self(Mutex::new(ranks::LEAF, Weak::new()))
    }

    pub(super) fn for_transfer(&self, memory: &Arc<Memory>, transfer: &Transfer) -> Result<Arc<Scratch>> {
        let size = if transfer.size() > STAGE_SIZE { 2 * STAGE_SIZE } else { transfer.size() };
        let latest = self.0.lock().upgrade();
        if let Some(scratch) = latest.filter(|scratch| scratch.size >= size) {
            return Ok(scratch);
        }
        Scratch::new(memory, size).inspect(|scratch| *self.0.lock() = Arc::downgrade(scratch))
    }
}

/// Which lane does a step.
pub(super) enum Runner {
    Home,
    Side(Device, EngineId),
    /// An immediate list on the queue's device, whatever the queue's own kind.
    Immediate(EngineId),
}

pub(crate) struct Composite {
    steps: Steps,
    scratch: Option<Arc<Scratch>>,
}

enum Steps {
    Copy { transfer: Transfer, runner: Runner },
    StagedCopy { transfer: Transfer, reader: Runner, writer: Runner },
    Fill { upload: Transfer, size: usize, runner: Runner },
    Replay { recording: Arc<Recording>, runner: Runner },
}

impl Composite {
    pub(super) fn copy(transfer: Transfer, runner: Runner) -> Box<Self> {
        Box::new(Self { steps: Steps::Copy { transfer, runner }, scratch: None })
    }

    pub(super) fn staged_copy(transfer: Transfer, reader: Runner, writer: Runner, stages: Arc<Scratch>) -> Box<Self> {
        Box::new(Self { steps: Steps::StagedCopy { transfer, reader, writer }, scratch: Some(stages) })
    }

    pub(super) fn replay(recording: &Arc<Recording>, runner: Runner) -> Box<Self> {
        Box::new(Self { steps: Steps::Replay { recording: Arc::clone(recording), runner }, scratch: None })
    }

    /// `upload` copies the seed to the start of the `size` bytes.
    pub(super) fn fill(seed: Arc<Scratch>, upload: Transfer, size: usize, runner: Runner) -> Box<Self> {
        Box::new(Self { steps: Steps::Fill { upload, size, runner }, scratch: Some(seed) })
    }

    /// `transfer` reads `source`.
    pub(super) fn upload(source: Arc<Scratch>, transfer: Transfer, runner: Runner) -> Box<Self> {
        Box::new(Self { steps: Steps::Copy { transfer, runner }, scratch: Some(source) })
    }

    pub(super) fn scratch(&self) -> Option<&Arc<Scratch>> {
        self.scratch.as_ref()
    }

    /// Has `step` submit each step after some earlier ones, the first after `start`. Gives the one that ends last.
    ///
    /// Each step stays within the scratch and the command's memory.
    pub(super) fn submit<S: Clone>(
        &self,
        start: S,
        mut step: impl FnMut(&Runner, Op<'_>, &[S]) -> Result<S>,
    ) -> Result<S> {
        let piece_op = |piece: Transfer| piece.op().expect("a piece takes one append");
        let scratch = || self.scratch.as_ref().expect("these steps are made with scratch");
        let mut last = start;
        match self.steps {
            Steps::Copy { transfer, ref runner } => {
                let limit = match runner {
                    Runner::Side(device, engine) if !engine.computes => transfer.most_for_a_copy_engine(device.card()),
                    _ => usize::MAX,
                };
                for piece in transfer.pieces(limit) {
                    last = step(runner, piece_op(piece), &[last])?;
                }
            }
            Steps::StagedCopy { transfer, ref reader, ref writer } => {
                let stage_count = if transfer.size() > STAGE_SIZE { 2 } else { 1 };
                let mut emptied = [last.clone(), last.clone()];
                for (piece, stage) in transfer.pieces(STAGE_SIZE).zip((0..stage_count).cycle()) {
                    let staged = End::packed(scratch().start.at(stage * STAGE_SIZE).as_ptr(), piece.extent);
                    let filled = step(reader, piece_op(Transfer { dst: staged, ..piece }), &emptied[stage..=stage])?;
                    last = step(writer, piece_op(Transfer { src: staged, ..piece }), &[filled])?;
                    emptied[stage] = last.clone();
                }
            }
            Steps::Replay { ref recording, ref runner } => last = step(runner, Op::Launch(recording), &[last])?,
            Steps::Fill { upload, size, ref runner } => {
                let (dst, mut filled) = (upload.dst.first, upload.size());
                last = step(runner, piece_op(upload), &[last])?;
                while filled < size {
                    let more = filled.min(size - filled);
                    last = step(runner, Op::Copy { dst: dst.wrapping_add(filled), src: dst, size: more }, &[])?;
                    filled += more;
                }
            }
        }
        Ok(last)
    }
}
