//! Polling a lane and waiting for it.

use std::time::Duration;

use super::KEPT_EVENTS;
use super::lane::{EventRing, Lane};
use super::stream::Stream;
use crate::Result;
use crate::timeline::{Marker, Patience, Source};

/// The most unused events that stay with a lane after a wait.
const MOST_EVENTS: usize = 4 * KEPT_EVENTS;
/// After a wait, the search for surplus events passes only so many that are in use, so that it takes constant time.
const EVENTS_PASSED: usize = 8;
/// The longest that a wait on the list itself keeps other threads from appending.
const LOCKED_WAIT: Duration = Duration::from_micros(100);
const STATUS_CHECK_PERIOD: Duration = Duration::from_millis(250);

impl Lane {
    /// Submits the open batch.
    pub(crate) fn flush(&self) -> Result<()> {
        if self.timeline().is_flushed(self.timeline().submitted()) {
            return Ok(());
        }
        self.device().with_room(|| self.try_with_stream(|stream, _| stream.flush()))
    }

    /// Sees to it that the end of the commands so far can be seen, whatever follows them.
    pub(crate) fn mark_end(&self) -> Result<()> {
        self.try_with_stream(|stream, _| stream.mark_end())
    }

    /// As [`mark_end`](Self::mark_end), also of what the caller has appended since the lane's last marker.
    pub(crate) fn mark_end_anew(&self) -> Result<()> {
        let marked = self.device().with_room(|| self.try_with_stream(|stream, _| stream.mark_end_anew()));
        self.timeline().noting_loss(marked)
    }

    /// Whether a background job can learn that work has finished although no marker follows it.
    pub(crate) fn can_be_polled_from_outside(&self) -> bool {
        !self.is_exposed() || self.device().card().list_waits_may_overlap_appends()
    }

    /// Whether all commands so far have finished, and the caller's own too. It is a call on the queue, and never blocks.
    pub(crate) fn is_empty(&self) -> Result<bool> {
        let (timeline, number) = (self.timeline(), self.timeline().submitted());
        let poll =
            |stream: &mut Stream| {
                stream.poll(number)?;
                match self.is_exposed() {
                    true => Ok(timeline.has_retired(number)
                        && !stream.lists().is_busy(self.device().heap_copies(self.kind()))?),
                    false => Ok(stream.have_commands_retired(number)),
                }
            };
        let visit = || self.visit(Patience::GiveUp, |stream, _| poll(stream)).flatten().unwrap_or(Ok(false));
        let is_empty = (timeline.has_retired(number) && !self.is_exposed())
            || timeline.noting_loss(visit().map_err(|error| self.device().true_cause(error)))?;
        if !is_empty {
            crate::threads::attend_to_watches();
            timeline.check_device()?;
        }
        timeline.fault_at(number).map(|()| is_empty)
    }

    /// Blocks until all commands up to `number`, the latest when the caller began, have finished, their lists can be
    /// reused, and what their kernels printed is out.
    pub(crate) fn finish(&self, number: u64) -> Result<()> {
        self.watcher().wait_until_appended(self.timeline(), number, Duration::MAX)?;
        let finished = match self.device().card().list_waits_may_overlap_appends() {
            true => self.wait_unlocked(number, true),
            false => self.finish_between_appends(number),
        };
        self.timeline().noting_loss(finished)
    }

    /// Waits on the list itself only under the lock, and so only once that takes next to no time.
    fn finish_between_appends(&self, number: u64) -> Result<()> {
        self.timeline().check_known_loss()?;
        let is_finished = self.with_stream(|stream, ring| {
            let is_finished = stream.synchronise(Duration::ZERO);
            self.shrink_after_wait(stream, ring);
            is_finished
        });
        if is_finished.unwrap_or(Ok(true))? {
            return Ok(());
        }
        self.wait_unlocked(number, false)?;
        // If another thread has appended since, the list is that thread's to finish.
        let is_over = |stream: &mut Stream| {
            Ok(stream.lists().waitable().is_none() || !stream.has_all_retired() || stream.synchronise(LOCKED_WAIT)?)
        };
        while !self.with_stream(|stream, _| is_over(stream)).unwrap_or(Result::<bool>::Ok(true))? {
            // So short a wait never finds a loss, and a loss retires the commands without finishing the list.
            self.timeline().check_device()?;
        }
        Ok(())
    }

    fn wait_unlocked(&self, number: u64, prefers_list: bool) -> Result<()> {
        let mut target = None;
        let mut find = |stream: &mut Stream| stream.wait_target(number, prefers_list).map(|found| target = found);
        self.device().with_room(|| self.try_with_stream(|stream, _| find(stream)))?;
        if let Some((last, target)) = &target {
            self.timeline().check_known_loss()?;
            self.watcher().wait_in_driver(self.timeline(), Duration::MAX, |slice| target.wait(slice))?;
            self.timeline().retire(*last);
        }
        drop(target);
        self.try_with_stream(|stream, ring| {
            self.shrink_after_wait(stream, ring);
            stream.reclaim_batches().map(drop)
        })
    }

    #[inline]
    fn shrink_after_wait(&self, stream: &mut Stream, ring: &mut EventRing) {
        ring.shrink(MOST_EVENTS, self.timeline().retired() + 1, EVENTS_PASSED, |body| stream.let_go(body.signal()));
    }

    /// As [`with_stream`](Self::with_stream), for an action that may fail and that a closed lane does not need.
    #[inline(always)]
    fn try_with_stream(&self, action: impl FnOnce(&mut Stream, &mut EventRing) -> Result<()>) -> Result<()> {
        // Only a failure is passed on: moving an outcome that has just been written stalls the processor.
        let mut failure = None;
        self.with_stream(|stream, ring| action(stream, ring).unwrap_or_else(|error| failure = Some(error)));
        if let Some(error) = failure { Err(error) } else { Ok(()) }
    }
}

impl Source for Lane {
    fn flush(&self, number: u64, patience: Patience) -> Result<bool> {
        let flush = || match self.visit(patience, |stream, _| stream.flush_through(number)) {
            Some(flushed) => flushed.transpose().map(|_| true),
            None => Ok(false),
        };
        // Giving memory back may block.
        if patience == Patience::Wait {
            self.device().with_room(flush)
        } else {
            flush().map_err(|error| self.device().true_cause(error))
        }
    }

    fn poll(&self, number: u64) -> Result<()> {
        let poll = |stream: &mut Stream| match self.is_exposed() {
            // A marker could overlap with an append of the caller's.
            true => stream.flush_through(number).and_then(|()| stream.observe(self.can_be_polled_from_outside())),
            false => stream.poll(number),
        };
        let polled = self.visit(Patience::GiveUp, |stream, _| poll(stream)).flatten().transpose();
        polled.map_err(|error| self.device().true_cause(error))?;
        if self.timeline().has_retired(number) { Ok(()) } else { self.check_device() }
    }

    fn wait(&self, number: u64) -> Result<()> {
        self.watcher().wait_until_appended(self.timeline(), number, Duration::MAX)?;
        self.wait_unlocked(number, self.is_exposed() && self.can_be_polled_from_outside())
    }

    fn marker(&self, number: u64, patience: Patience) -> Result<Marker> {
        // Giving up would leave the marker to a background job, which must not append to a caller's list.
        let patience = if self.is_exposed() { Patience::Wait } else { patience };
        let Some(marker) = self.visit(patience, |stream, _| stream.marker_from(number)) else {
            return Ok(Marker::Busy);
        };
        Ok(marker.transpose()?.flatten().map_or(Marker::Needless, |(marked, signal)| Marker::Flushed(marked, signal)))
    }

    fn release_behind_gates(&self, number: u64) -> Result<()> {
        self.append_held_behind_gates(number)
    }

    fn check_device(&self) -> Result<()> {
        if !self.device().card().polls_miss_hangs() || !self.is_status_check_due(STATUS_CHECK_PERIOD) {
            return Ok(());
        }
        self.device().ask_about_loss()
    }

    fn interrupt(&self) {
        self.close_shortcut();
    }

    fn collect(&self) {
        self.visit(Patience::GiveUp, |_, _| ());
    }
}
