//! What a lane holds in the driver, and how a command gets its list and its event.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cmdlist_cache::Lent;
use event_cache::Supply;
use level_zero::{Appender, CommandList, Events, ListKind};

use super::Event;
use super::batches::Batches;
use super::command::Op;
use super::composite::Scratch;
use super::handle::NativeQueue;
use super::lane::Lane;
use super::record::{Record, Ring};
use super::retiring::MARKER_PERIOD;
use super::stamp::Signal;
use super::waits::Waits;
use crate::Result;
use crate::config::QueueSettings;

/// A lane makes this many events before it asks the driver whether it can reuse one, so that one answer frees many.
const EVENTS_BEFORE_POLLING: usize = 32;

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
    pub(super) lists: Lists,
    /// Whether the lists order their commands themselves. If not, a barrier precedes each.
    in_order: bool,
    supply: Supply,
    /// The markers that have not retired, oldest first.
    pub(super) markers: VecDeque<(u64, Arc<Signal>)>,
    pub(super) idle_markers: VecDeque<Arc<Signal>>,
    /// By rising number.
    pub(super) pins: VecDeque<(u64, Pin)>,
    pub(super) pins_since_marker: usize,
    pub(super) next_marker: u64,
    /// `None` if only waits retire commands.
    pub(super) events_before_polling: Option<usize>,
    pub(super) cache_events: bool,
    /// The latest command at the last tidying.
    pub(super) tidied_at: u64,
    /// Whether the caller has the handle, and may append to it at any time outside its calls on the queue.
    pub(super) exposed: bool,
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
            exposed: false,
        }
    }

    /// The list that takes plain commands, and the number of the command after which there is more to do.
    #[inline]
    pub(super) fn plain_path(&self) -> Option<(Appender, u64)> {
        match &self.lists {
            _ if !self.in_order => None,
            Lists::Immediate { list, .. } => Some((list.appender(), self.next_marker)),
            Lists::Batched(batches) => batches.open_list(),
        }
    }

    /// As [`horizon`](Self::horizon), if the records below it need neither a reset nor a timing.
    #[inline]
    pub(super) fn plain_horizon(&self, lane: &Lane) -> u64 {
        if lane.event_mode.counter_based.is_some() && !lane.event_mode.timestamps { Self::horizon(lane) } else { 0 }
    }

    /// Unused records below this number may be reused. An immediate list rebinds a counter-based event as it takes it.
    fn horizon(lane: &Lane) -> u64 {
        let rebinds = lane.event_mode.counter_based == Some(ListKind::Immediate) && !lane.event_mode.timestamps;
        if rebinds { u64::MAX } else { lane.retired() + 1 }
    }

    /// Appends a command, for which the caller vouches.
    #[inline]
    pub(super) unsafe fn append(
        &mut self,
        lane: &Arc<Lane>,
        ring: &mut Ring,
        op: &Op<'_>,
        waits: Option<&mut Waits>,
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
        let events = Events { signal: native, waits: waits.as_deref().map_or(&[], Waits::handles) };

        // The number is spent even if the append fails, since a first part of it may be waiting on the events.
        let number = lane.submitted() + 1;
        // SAFETY: The lock keeps other threads off the list, and the events are pinned below.
        let appended = unsafe { self.append_in_order(lane, list, op, events) };
        lane.mark_submitted(number);
        if let Some(waits) = waits {
            waits.take_pins().for_each(|signal| self.pin(number, Pin::Signal(signal)));
        }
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

    pub(super) fn appender(&mut self, lane: &Lane) -> Result<Appender> {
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

    pub(super) fn acquire(&self) -> Result<Arc<Signal>> {
        Ok(Arc::new(Signal::Cached(self.supply.acquire()?)))
    }

    pub(super) fn flush_through(&mut self, lane: &Lane, number: u64) -> Result<()> {
        match &mut self.lists {
            Lists::Batched(batches) if !lane.is_flushed(number) => Ok(batches.submit(lane)?),
            _ => Ok(()),
        }
    }

    pub(super) fn native(&mut self) -> NativeQueue {
        self.exposed = true;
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
