//! A lane's regular lists: the open batch, those in flight, and the size that a batch should reach.
//!
//! A batch that the driver refuses keeps its commands, since their submissions have succeeded. It takes no more, and
//! is offered again before anything else happens on the lane.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cmdlist_cache::{Batch, BatchQueue, Lent};
use level_zero::{Appender, Fence, Result};

use crate::timeline::Timeline;

pub(super) struct Batches {
    open: Option<OpenBatch>,
    /// Oldest first, each with the number of its last command.
    in_flight: VecDeque<(u64, Batch)>,
    queue: Lent<BatchQueue>,
    size: BatchSize,
    /// With more batches in flight than this, all finished ones are reclaimed when the next is opened.
    cleanup_threshold: usize,
}

struct OpenBatch {
    batch: Batch,
    /// The number of the last command before it.
    after: u64,
    /// The number of the command that fills it.
    full_at: u64,
    /// Whether it goes with its first command because the device had nothing to do.
    hurried: bool,
    refused: bool,
}

impl Batches {
    pub(super) fn new(queue: Lent<BatchQueue>, fixed_size: Option<u32>, cleanup_threshold: Option<usize>) -> Self {
        let (size, cleanup_threshold) = (BatchSize::new(fixed_size), cleanup_threshold.unwrap_or(usize::MAX));
        Self { open: None, in_flight: VecDeque::new(), queue, size, cleanup_threshold }
    }

    pub(super) fn queue(&mut self) -> &mut Lent<BatchQueue> {
        &mut self.queue
    }

    /// Opens a batch for the commands after number `after`, once `begin` has appended what ties it to earlier ones.
    pub(super) fn open_next(
        &mut self,
        timeline: &Timeline,
        after: u64,
        begin: impl FnOnce(Appender) -> Result<()>,
    ) -> Result<Appender> {
        // A batch that is still here has been refused.
        self.submit(timeline, after)?;
        let hurried = self.size.is_dynamic && timeline.has_retired(after);
        let batch = self.take(timeline)?;
        let appender = batch.appender();
        begin(appender)?;
        let full_at = after + if hurried { 1 } else { self.size.commands };
        self.open = Some(OpenBatch { batch, after, full_at, hurried, refused: false });
        Ok(appender)
    }

    fn take(&mut self, timeline: &Timeline) -> Result<Batch> {
        if self.in_flight.len() > self.cleanup_threshold {
            self.reclaim(timeline)?;
        }
        if let Some(batch) = self.queue.take_idle() {
            return Ok(batch);
        }
        self.reclaim_oldest(timeline)?;
        self.queue.take_idle().map_or_else(|| self.queue.create(), Ok)
    }

    /// The list that takes commands, if any does, and the number of the command that will fill it.
    #[inline]
    pub(super) fn open_list(&self) -> Option<(Appender, u64)> {
        self.open.as_ref().filter(|open| !open.refused).map(|open| (open.batch.appender(), open.full_at))
    }

    #[inline]
    pub(super) fn is_full(&self, appended: u64) -> bool {
        self.open.as_ref().is_some_and(|open| appended >= open.full_at)
    }

    /// Gives the open batch, if there is one, to the device. `last` is the number of its last command.
    pub(super) fn submit(&mut self, timeline: &Timeline, last: u64) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        open.refused = true;
        // SAFETY: The batch has not run, and stays in `in_flight` until its fence is signalled.
        unsafe { open.batch.submit() }?;
        if let Some(open) = self.open.take() {
            if !open.hurried {
                self.size.note(last - open.after, last >= open.full_at);
            }
            self.in_flight.push_back((last, open.batch));
        }
        timeline.mark_flushed(last);
        Ok(())
    }

    /// Forgets a batch that the driver keeps refusing.
    pub(super) fn abandon_open(&mut self) {
        self.open = None;
    }

    /// Recycles every batch that has finished.
    pub(super) fn reclaim(&mut self, timeline: &Timeline) -> Result<()> {
        while self.reclaim_oldest(timeline)? {}
        Ok(())
    }

    fn reclaim_oldest(&mut self, timeline: &Timeline) -> Result<bool> {
        let finished = self.in_flight.front().map(|(_, batch)| batch.fence().wait(Duration::ZERO)).transpose()?;
        let Some((last, batch)) = self.in_flight.pop_front_if(|_| finished == Some(true)) else { return Ok(false) };
        timeline.retire(last);
        // SAFETY: The batch is this queue's, and its fence is signalled.
        if let Err(error) = unsafe { self.queue.recycle(batch) } {
            tracing::warn!(%error, "discarding a command list");
        }
        Ok(true)
    }

    /// The fence of the batch in flight that holds this command, or else of the newest, and that batch's last number.
    pub(super) fn fence_for(&self, number: u64) -> Option<(u64, Arc<Fence>)> {
        let position = self.in_flight.partition_point(|&(last, _)| last < number);
        let (last, batch) = self.in_flight.get(position).or(self.in_flight.back())?;
        Some((*last, Arc::clone(batch.fence())))
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.len()
    }
}

/// How many commands make a batch. It doubles while batches fill up, and shrinks while waits cut them short. On Intel's
/// driver, closing, running and resetting a list costs as much as dozens of appends.
struct BatchSize {
    commands: u64,
    is_dynamic: bool,
    /// The batches since the last change that filled up.
    full: u64,
    /// Those that were cut short.
    early: u64,
}

impl BatchSize {
    const FIRST: u64 = 4;
    const LARGEST: u64 = 256;
    const FULL_TO_GROW: u64 = 8;
    const EARLY_TOLERATED: u64 = 3;

    fn new(fixed: Option<u32>) -> Self {
        let commands = fixed.map_or(Self::FIRST, |commands| commands.max(1).into());
        Self { commands, is_dynamic: fixed.is_none(), full: 0, early: 0 }
    }

    fn note(&mut self, commands: u64, was_full: bool) {
        if !self.is_dynamic {
            return;
        }
        if was_full {
            self.full += 1;
        } else {
            self.early += 1;
        }
        let commands = if self.full > Self::FULL_TO_GROW {
            // With too many early batches the size stays, but the counts start again, so that it can grow later.
            if self.early <= Self::EARLY_TOLERATED { 2 * self.commands } else { self.commands }
        } else if self.early > Self::EARLY_TOLERATED * (self.full + 1) {
            commands.saturating_sub(1)
        } else {
            return;
        };
        *self = Self { commands: commands.clamp(1, Self::LARGEST), is_dynamic: true, full: 0, early: 0 };
    }
}
