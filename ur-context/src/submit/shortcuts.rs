//! Commands that need no plan: one append to a home lane that already has all that they wait for.
//!
//! Each gives `None`, having submitted nothing, if the command is any other or the lane's shortcut is closed. The caller
//! vouches for the command, and then submits it the general way, which also says what is wrong with a malformed one.

use std::sync::Arc;

use level_zero::Events;

use super::plan::{is_range, native_pattern};
use super::queue_lanes::QueueLanes;
use super::recording::Recording;
use crate::lane::{Lane, Launcher};
use crate::threads::HeapCopies;
use crate::timeline::Stamps;
use crate::{Event, Result};

type Outcome = Option<Result<Option<Event>>>;

impl QueueLanes {
    #[inline(always)]
    pub(crate) unsafe fn try_launch(&self, launch: &impl Launcher, waits: &[Event], with_event: bool) -> Outcome {
        self.on_own_lane(waits, |lane| {
            // SAFETY: The lane keeps the list's contract, and the caller vouches for the launch.
            let append = |list, events: Events<'_>| unsafe { launch.append(list, events) };
            self.engine().computes.then(|| lane.try_shortcut(with_event, append))?
        })
    }

    /// The recording is of the queue's device, and its last run has finished. `runs` gets the stamp of this one.
    #[inline(always)]
    pub(crate) unsafe fn try_replay(&self, recording: &Arc<Recording>, with_event: bool, runs: &mut Stamps) -> Outcome {
        self.on_own_lane(&[], |lane| {
            // SAFETY: The lane keeps the list's contract, and the caller vouches for the recording.
            let append = |list, events: Events<'_>| unsafe { recording.append(list, events) };
            let appended = self.runs_at_home(recording).then(|| lane.try_shortcut(with_event, append))??;
            Some(appended.inspect(|&(number, _)| runs.add(lane.timeline(), number)))
        })
    }

    #[inline(always)]
    pub(crate) unsafe fn try_fill(
        &self,
        (dst, pattern, size): (*mut u8, &[u8], usize),
        waits: &[Event],
        with_event: bool,
    ) -> Outcome {
        if !self.is_plain_transfer(size) || !is_range(dst, size) || !size.is_multiple_of(pattern.len()) {
            return None;
        }
        let pattern = native_pattern(dst, pattern, self.engine())?;
        self.on_own_lane(waits, |lane| {
            // SAFETY: The lane keeps the list's contract, and the caller vouches for the memory.
            lane.try_shortcut(with_event, |list, events| Ok(unsafe { list.fill(dst, pattern, size, events) }?))
        })
    }

    #[inline(always)]
    pub(crate) unsafe fn try_copy(
        &self,
        (dst, src, size): (*mut u8, *const u8, usize),
        waits: &[Event],
        with_event: bool,
    ) -> Outcome {
        if !self.is_plain_copy(src, size) || !is_range(dst, size) || !is_range(src, size) {
            return None;
        }
        self.on_own_lane(waits, |lane| {
            let shown = match self.wait_to_show(lane, dst, src, waits) {
                Some(event) if !lane.waiter().only_borrows(event) => return None,
                event => event.map(|event| event.signal().raw()),
            };
            let (waits, copies) = (shown.as_slice(), self.heap_copies_for(dst, src));
            lane.try_shortcut(with_event, |list, events| {
                // SAFETY: The lane keeps the list's contract, the caller vouches for the memory, and the list needs the
                // event only during the append.
                Ok(HeapCopies::append(copies, || unsafe { list.copy(dst, src, size, Events { waits, ..events }) })?)
            })
        })
    }

    /// An event of the lane's own that a copy's wait list has to show, although the lane's order implies it. See
    /// [`Card::copies_inside_appends`](crate::card::Card::copies_inside_appends).
    #[inline(always)]
    pub(super) fn wait_to_show<'a>(
        &self,
        lane: &Lane,
        dst: *const u8,
        src: *const u8,
        waits: &'a [Event],
    ) -> Option<&'a Event> {
        let card = lane.device().card();
        let event = card.copies_inside_appends().then(|| lane.waiter().own_unfinished(waits))??;
        // To show any other event costs more than to find out whether that is needed.
        let is_shown_anyway = lane.waiter().only_borrows(event) || card.stages_heap_copies();
        (is_shown_anyway || self.could_block(event, dst, src)).then_some(event)
    }

    /// Whether the CPU could take a copy that follows `event`, and then have to wait for that event's lane.
    fn could_block(&self, event: &Event, dst: *const u8, src: *const u8) -> bool {
        let ends_the_list = !self.is_exposed() && event.timeline().submitted() == event.number();
        self.memory().is_between_device_and_pinned(dst, src)
            && !(ends_the_list && event.dependency().poll().unwrap_or(false))
    }
}
