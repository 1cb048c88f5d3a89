//! What a lane holds in the driver, and how it learns that work has finished.
//!
//! A command takes an event only if its caller wants one. The lane appends markers of its own, every so often and on
//! demand, and a signalled marker, event or fence retires all that came before it. Whatever an unfinished command needs
//! is pinned until then.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cmdlist_cache::Lent;
use event_cache::Supply;
use level_zero::{Appender, CommandList, Events, Fence, ListKind};

use super::batches::Batches;
use super::command::Op;
use super::composite::Scratch;
use super::handle::NativeQueue;
use super::lane::Lane;
use super::record::{Record, Ring};
use super::stamp::Signal;
use super::waits::Waits;
use super::{Event, KEPT_EVENTS, KEPT_LISTS};
use crate::Result;
use crate::config::QueueSettings;

/// An immediate lane appends a marker after so many commands, or sooner after pinning so many things.
const MARKER_PERIOD: u64 = 256;
const PINS_PER_MARKER: usize = 32;
/// A stalled device gets no more periodic markers than this, and no more idle ones are kept.
const MOST_MARKERS: usize = 8;
/// A lane makes this many events before it asks the driver whether it can reuse one, so that one answer frees many.
const EVENTS_BEFORE_POLLING: usize = 32;
/// The most unused events that stay with a lane after a wait.
const MOST_EVENTS: usize = 4 * KEPT_EVENTS;

/// What a command is to signal.
pub(super) enum Want {
    Nothing,
    /// One of the lane's markers, because another lane is about to wait for the command.
    Marker,
    /// One of the lane's recycled events.
    Event,
    /// The caller's own.
    Signal(Arc<Signal>),
}

/// Something that unfinished commands need.
#[expect(dead_code, reason = "each is held only to be dropped later")]
pub(super) enum Pin {
    Signal(Arc<Signal>),
    Scratch(Arc<Scratch>),
}

/// Something that the host can wait on without the lane's lock.
pub(super) enum WaitTarget {
    Marker(Arc<Signal>),
    Fence(Arc<Fence>),
}

impl WaitTarget {
    pub(super) fn wait(&self, limit: Duration) -> level_zero::Result<bool> {
        match self {
            Self::Marker(signal) => signal.wait(limit),
            Self::Fence(fence) => fence.wait(limit),
        }
    }
}

pub(super) enum Lists {
    Immediate {
        list: Arc<Lent<CommandList>>,
        /// Whether the driver can wait on the list itself.
        waitable: bool,
    },
    Batched(Batches),
}

/// The lists come first, so that they are gone before the events that they name.
pub(super) struct Stream {
    lists: Lists,
    /// Whether the lists order their commands themselves. If not, a barrier precedes each.
    in_order: bool,
    supply: Supply,
    /// The markers that have not retired, oldest first.
    markers: VecDeque<(u64, Arc<Signal>)>,
    idle_markers: VecDeque<Arc<Signal>>,
    /// By rising number.
    pins: VecDeque<(u64, Pin)>,
    pins_since_marker: usize,
    next_marker: u64,
    /// `None` if only waits retire commands.
    events_before_polling: Option<usize>,
    cache_events: bool,
    /// The latest command at the last tidying.
    tidied_at: u64,
}

impl Stream {
    pub(super) fn new(lists: Lists, in_order: bool, supply: Supply, settings: &QueueSettings) -> Self {
        Self {
            lists,
            in_order,
            supply,
            markers: VecDeque::new(),
            idle_markers: VecDeque::new(),
            pins: VecDeque::new(),
            pins_since_marker: 0,
            next_marker: MARKER_PERIOD,
            events_before_polling: settings.event_cleanup_threshold.map(|most| most.min(EVENTS_BEFORE_POLLING)),
            cache_events: settings.cache_events,
            tidied_at: 0,
        }
    }

    /// The list that takes plain commands, and the number of the first command that needs more than its append.
    pub(super) fn plain_path(&self) -> Option<(Appender, u64)> {
        match &self.lists {
            _ if !self.in_order => None,
            Lists::Immediate { list, .. } => Some((list.appender(), self.next_marker)),
            Lists::Batched(batches) => batches.open_list(),
        }
    }

    /// As [`horizon`](Self::horizon), if the records below it need neither a reset nor a timing.
    pub(super) fn plain_horizon(&self, lane: &Lane) -> u64 {
        if lane.event_mode.counter_based.is_some() && !lane.event_mode.timestamps { Self::horizon(lane) } else { 0 }
    }

    /// Unused records below this number may be reused. An immediate list rebinds a counter-based event as it takes it.
    fn horizon(lane: &Lane) -> u64 {
        let rebinds = lane.event_mode.counter_based == Some(ListKind::Immediate) && !lane.event_mode.timestamps;
        if rebinds { u64::MAX } else { lane.retired() + 1 }
    }

    /// Appends a command, for which the caller vouches.
    pub(super) unsafe fn append(
        &mut self,
        lane: &Arc<Lane>,
        ring: &mut Ring,
        op: &Op<'_>,
        waits: &mut Waits,
        want: Want,
    ) -> Result<(u64, Option<Event>)> {
        let list = self.appender(lane)?;
        let (record, signal) = match &want {
            Want::Nothing => (None, None),
            Want::Event => (Some(self.take_record(lane, ring)?), None),
            Want::Marker => (None, Some(self.take_marker(lane)?)),
            Want::Signal(signal) => (None, Some(Arc::clone(signal))),
        };
        // SAFETY: The record is the ring's front, and stays so.
        let native = record.map(|record| unsafe { record.as_ref() }.native);
        let native = native.or(signal.as_ref().map(|signal| signal.raw())).unwrap_or(Events::NONE.signal);
        let events = Events { signal: native, waits: waits.handles() };

        // The number is spent even if the append fails, since a first part of it may be waiting on the events.
        let number = lane.submitted() + 1;
        // SAFETY: The lock keeps other threads off the list, and the events are pinned below.
        let appended = unsafe { self.append_in_order(lane, list, op, events) };
        lane.mark_submitted(number);
        waits.take_pins().for_each(|signal| self.pin(number, Pin::Signal(signal)));
        appended?;

        match (signal, want) {
            (Some(marker), Want::Marker) => self.markers.push_back((number, marker)),
            (Some(signal), _) => self.pin(number, Pin::Signal(signal)),
            (None, _) => {}
        }
        // SAFETY: As above. Issuing it counts the handle.
        let issue = |record| unsafe {
            ring.issue(record, number);
            Event::from_record(record)
        };
        Ok((number, record.map(issue)))
    }

    fn appender(&mut self, lane: &Lane) -> Result<Appender> {
        match &mut self.lists {
            Lists::Immediate { list, .. } => Ok(list.appender()),
            Lists::Batched(batches) => Ok(batches.appender(lane, self.in_order)?),
        }
    }

    /// The contract is that of [`Appender`].
    unsafe fn append_in_order(&self, lane: &Lane, list: Appender, op: &Op<'_>, events: Events<'_>) -> Result<()> {
        // A barrier with wait events waits for those alone, so only one without them orders itself.
        let orders_itself = self.in_order || (matches!(op, Op::Nothing) && events.waits.is_empty());
        // SAFETY: The caller keeps the contract.
        unsafe {
            if !orders_itself {
                list.barrier(Events::NONE)?;
            }
            op.append(list, &lane.device, events)
        }
    }

    /// Makes the ring's front record one that can be signalled.
    fn take_record(&mut self, lane: &Arc<Lane>, ring: &mut Ring) -> Result<NonNull<Record>> {
        let mut found = ring.search(Self::horizon(lane));
        if found.is_none() && self.events_before_polling.is_some_and(|least| ring.len() >= least) {
            self.poll_events(lane, ring)?;
            self.release_retired(lane);
            found = ring.search(Self::horizon(lane));
        }
        let Some(record) = found else { return Ok(ring.grow(self.acquire()?, lane)) };
        if lane.event_mode.counter_based.is_none() {
            // SAFETY: The record is the ring's. Its command has retired, and no other waits on it.
            unsafe {
                record.as_ref().number.store(0, Ordering::Relaxed);
                record.as_ref().signal.reset()?;
            }
        }
        Ok(record)
    }

    /// Asks about the oldest event and, if that has been signalled, about the newest.
    fn poll_events(&mut self, lane: &Lane, ring: &Ring) -> Result<()> {
        if let Lists::Batched(batches) = &mut self.lists {
            return Ok(batches.reclaim(lane)?);
        }
        for record in ring.front().into_iter().chain(ring.tail()) {
            if record.number() < Self::horizon(lane) || !record.signal.wait(Duration::ZERO)? {
                break;
            }
            lane.retire(record.number());
        }
        Ok(())
    }

    fn acquire(&self) -> Result<Arc<Signal>> {
        Ok(Arc::new(Signal::Cached(self.supply.acquire()?)))
    }

    fn take_marker(&mut self, lane: &Lane) -> Result<Arc<Signal>> {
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

    pub(super) fn release_retired(&mut self, lane: &Lane) {
        let retired = lane.retired();
        while self.pins.pop_front_if(|(number, _)| *number <= retired).is_some() {}
        while let Some((_, marker)) = self.markers.pop_front_if(|(number, _)| *number <= retired) {
            self.idle_markers.push_back(marker);
            if !self.cache_events || self.idle_markers.len() > MOST_MARKERS + 2 * PINS_PER_MARKER {
                self.idle_markers.pop_front();
            }
        }
    }

    /// Submits a batch that is full, or appends a marker that is due. The command before has been accepted, so a
    /// failure here is not its failure: the next operation on the lane meets it again.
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

    pub(super) fn flush_through(&mut self, lane: &Lane, number: u64) -> Result<()> {
        match &mut self.lists {
            Lists::Batched(batches) if !lane.is_flushed(number) => Ok(batches.submit(lane)?),
            _ => Ok(()),
        }
    }

    /// Retires what the driver can say has finished, without giving it anything new.
    fn observe(&mut self, lane: &Lane) -> Result<()> {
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
        ring.shrink(MOST_EVENTS, lane.retired() + 1, MOST_MARKERS);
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

    pub(super) fn native(&self) -> NativeQueue {
        match &self.lists {
            Lists::Immediate { list, .. } => NativeQueue::Immediate(list.raw()),
            Lists::Batched(batches) => NativeQueue::Batched(batches.queue.queue().raw()),
        }
    }

    /// Gives up on a batch that the driver keeps refusing.
    pub(super) fn abandon_open_batch(&mut self, lane: &Lane) {
        if let Lists::Batched(batches) = &mut self.lists {
            tracing::warn!("dropping a batch of commands that the driver refuses");
            batches.abandon_open();
            lane.mark_flushed(lane.submitted());
        }
    }

    /// Has the lists destroyed instead of cached.
    pub(super) fn disown_lists(&mut self) {
        match &mut self.lists {
            Lists::Immediate { list, .. } => Arc::get_mut(list).into_iter().for_each(Lent::disown),
            Lists::Batched(batches) => batches.queue.disown(),
        }
    }
}
