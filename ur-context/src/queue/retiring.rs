//! How a lane learns that work has finished, and what it then lets go of.
//!
//! A command takes an event only if its caller wants one. The lane appends markers of its own, every so often and on
//! demand, and a signalled marker, event or fence retires all that came before it. Whatever an unfinished command needs
//! is pinned until then.

use std::sync::Arc;
use std::time::Duration;

use cmdlist_cache::Lent;
use level_zero::{CommandList, Events, Fence, ListKind};

use super::lane::Lane;
use super::record::Ring;
use super::stamp::Signal;
use super::stream::{Lists, Pin, Stream};
use super::{KEPT_EVENTS, KEPT_LISTS};
use crate::Result;

/// An immediate lane appends a marker after so many commands, or sooner after pinning so many things.
pub(super) const MARKER_PERIOD: u64 = 256;
const PINS_PER_MARKER: usize = 32;
/// A stalled device gets no more periodic markers than this.
const MOST_MARKERS: usize = 8;
/// The most unused events that stay with a lane after a wait.
const MOST_EVENTS: usize = 4 * KEPT_EVENTS;
/// Commands that wait across lanes take a marker each, between two periodic ones.
const MOST_IDLE_MARKERS: usize = MOST_MARKERS + 2 * PINS_PER_MARKER;
/// After a wait, the search for surplus events passes only so many that are in use, so that it takes constant time.
const HELD_EVENTS_PASSED: usize = 8;

/// Something that the host can wait on without the lane's lock.
pub(super) enum WaitTarget {
    Marker(Arc<Signal>),
    Fence(Arc<Fence>),
    List(Arc<Lent<CommandList>>),
}

impl WaitTarget {
    pub(super) fn wait(&self, limit: Duration) -> level_zero::Result<bool> {
        match self {
            Self::Marker(signal) => signal.wait(limit),
            Self::Fence(fence) => fence.wait(limit),
            Self::List(list) => list.wait(limit),
        }
    }
}

impl Stream {
    pub(super) fn take_marker(&mut self, lane: &Lane) -> Result<Arc<Signal>> {
        let Some(marker) = self.idle_markers.pop_front_if(|marker| Arc::get_mut(marker).is_some()) else {
            return self.acquire();
        };
        if lane.event_mode.counter_based.is_none() {
            // SAFETY: The marker has retired, and nobody else holds it.
            unsafe { marker.reset() }?;
        }
        Ok(marker)
    }

    fn append_marker(&mut self, lane: &Lane) -> Result<()> {
        let (list, marker) = (self.appender(lane)?, self.take_marker(lane)?);
        // SAFETY: The lock keeps other threads off the list, and the marker is kept until it has retired.
        unsafe { list.barrier(Events { signal: marker.raw(), waits: &[] }) }?;
        let number = lane.submitted() + 1;
        lane.mark_submitted(number);
        self.markers.push_back((number, marker));
        Ok(())
    }

    /// The first marker at or after this command, on its way to the device, unless the command has retired.
    pub(super) fn marker_for(&mut self, lane: &Lane, number: u64) -> Result<Option<(u64, Arc<Signal>)>> {
        if lane.has_retired(number) {
            return Ok(None);
        }
        let position = self.markers.partition_point(|&(marked, _)| marked < number);
        if position == self.markers.len() {
            self.append_marker(lane)?;
        }
        let (marked, marker) = self.markers[position].clone();
        self.flush_through(lane, marked)?;
        Ok(Some((marked, marker)))
    }

    pub(super) fn pin(&mut self, number: u64, pin: Pin) {
        self.pins.push_back((number, pin));
        self.pins_since_marker += 1;
    }

    #[inline]
    pub(super) fn release_retired(&mut self, lane: &Lane) {
        if !self.pins.is_empty() || !self.markers.is_empty() {
            self.release_pins_and_markers(lane);
        }
    }

    fn release_pins_and_markers(&mut self, lane: &Lane) {
        let retired = lane.retired();
        while self.pins.pop_front_if(|(number, _)| *number <= retired).is_some() {}
        while let Some((_, marker)) = self.markers.pop_front_if(|(number, _)| *number <= retired) {
            self.idle_markers.push_back(marker);
            if !self.cache_events || self.idle_markers.len() > MOST_IDLE_MARKERS {
                self.idle_markers.pop_front();
            }
        }
    }

    /// Submits a batch that is full, or appends a marker that is due. The command before has been accepted, so a
    /// failure here is not its failure: the next operation on the lane meets it again.
    #[inline]
    pub(super) fn keep_house(&mut self, lane: &Lane) {
        let number = lane.submitted();
        let outcome = match &mut self.lists {
            Lists::Batched(batches) if batches.is_full(number) => batches.submit(lane).map_err(Into::into),
            Lists::Immediate { .. } if number >= self.next_marker || self.pins_since_marker >= PINS_PER_MARKER => {
                (self.next_marker, self.pins_since_marker) = (number + MARKER_PERIOD, 0);
                self.renew_markers(lane)
            }
            _ => Ok(()),
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "a batch or a marker will be tried again");
        }
    }

    fn renew_markers(&mut self, lane: &Lane) -> Result<()> {
        if self.events_before_polling.is_some() {
            self.poll_markers(lane)?;
            if self.markers.len() < MOST_MARKERS {
                self.append_marker(lane)?;
            }
        }
        Ok(())
    }

    fn poll_markers(&mut self, lane: &Lane) -> Result<()> {
        for (number, marker) in self.markers.iter().filter(|&&(number, _)| !lane.has_retired(number)) {
            if !marker.wait(Duration::ZERO)? {
                break;
            }
            lane.retire(*number);
        }
        self.release_retired(lane);
        Ok(())
    }

    /// Retires what the driver can say has finished, without giving it anything new.
    pub(super) fn observe(&mut self, lane: &Lane) -> Result<()> {
        match &mut self.lists {
            Lists::Batched(batches) => batches.reclaim(lane)?,
            Lists::Immediate { .. } if lane.has_retired(lane.submitted()) => {}
            Lists::Immediate { list, waitable: true } if list.wait(Duration::ZERO)? => lane.retire(lane.submitted()),
            Lists::Immediate { .. } => self.poll_markers(lane)?,
        }
        Ok(())
    }

    /// Retires what has finished, and sees to it that a later poll can find this command finished.
    pub(super) fn poll(&mut self, lane: &Lane, number: u64) -> Result<()> {
        self.flush_through(lane, number)?;
        self.observe(lane)?;
        let is_marked = self.markers.back().is_some_and(|&(marked, _)| marked >= number);
        let needs_marker = lane.kind == ListKind::Immediate && !is_marked && !lane.has_retired(number);
        if needs_marker && self.markers.len() < MOST_MARKERS {
            self.append_marker(lane)?;
            self.poll_markers(lane)?;
        }
        Ok(())
    }

    /// What to wait on for this command, and the number that has then retired.
    pub(super) fn wait_target(&mut self, lane: &Lane, number: u64) -> Result<Option<(u64, WaitTarget)>> {
        self.flush_through(lane, number)?;
        Ok(match &self.lists {
            Lists::Batched(batches) => batches.fence_for(number).map(|(last, fence)| (last, WaitTarget::Fence(fence))),
            // A marker could overlap with an append of the caller's.
            Lists::Immediate { list, waitable: true } if self.exposed => {
                Some((lane.submitted(), WaitTarget::List(Arc::clone(list))))
            }
            _ => self.marker_for(lane, number)?.map(|(marked, marker)| (marked, WaitTarget::Marker(marker))),
        })
    }

    pub(super) fn waitable_list(&self) -> Option<Arc<Lent<CommandList>>> {
        match &self.lists {
            Lists::Immediate { list, waitable: true } => Some(Arc::clone(list)),
            _ => None,
        }
    }

    pub(super) fn after_wait(&mut self, lane: &Lane, ring: &mut Ring) -> Result<()> {
        ring.shrink(MOST_EVENTS, lane.retired() + 1, HELD_EVENTS_PASSED);
        if let Lists::Batched(batches) = &mut self.lists {
            batches.reclaim(lane)?;
        }
        Ok(())
    }

    /// Whether the device is done with all commands, and with their lists.
    pub(super) fn is_idle(&mut self, lane: &Lane) -> Result<bool> {
        self.poll(lane, lane.submitted())?;
        let lists_in_use = matches!(&self.lists, Lists::Batched(batches) if batches.in_flight() > 0);
        Ok(!lists_in_use && lane.has_retired(lane.submitted()))
    }

    /// Whether the lane holds more than it would keep when idle.
    #[inline]
    pub(super) fn has_surplus(&self, ring: &Ring) -> bool {
        ring.len() > KEPT_EVENTS || matches!(&self.lists, Lists::Batched(batches) if batches.in_flight() > KEPT_LISTS)
    }

    /// See [`Lane::tidy`].
    pub(super) fn tidy(&mut self, lane: &Lane, ring: &mut Ring, patiently: bool) -> bool {
        let holds_something = self.has_surplus(ring) || !self.pins.is_empty();
        if holds_something && let Err(error) = self.observe(lane) {
            tracing::debug!(%error, "cannot tidy a queue");
            return false;
        }
        self.release_retired(lane);
        let idle_through = if patiently { self.tidied_at } else { u64::MAX };
        self.tidied_at = lane.submitted();
        // All of them go, since the few that stayed would be scattered over the pools, and keep each of those alive.
        if ring.len() > KEPT_EVENTS {
            ring.shrink(0, lane.retired().min(idle_through) + 1, usize::MAX);
        }
        let spare_lists = match &mut self.lists {
            Lists::Batched(batches) => {
                batches.queue.decay(KEPT_LISTS) && (patiently || batches.queue.decay(KEPT_LISTS))
            }
            Lists::Immediate { .. } => false,
        };
        spare_lists || self.has_surplus(ring) || !self.pins.is_empty()
    }
}
