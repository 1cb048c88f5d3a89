//! What a lane holds in the driver: its lists, its markers, and all that its unfinished commands need.
//!
//! Commands reach the lists in the order of their numbers, of which `appended` is the last. Those after it are held.
//! A held command leaves the number before its own unused, so that a marker always fits in after `appended`: another
//! lane may need one for the appended commands meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use level_zero::sys::ze_event_handle_t;
use level_zero::{Appender, Events, ListKind};

use super::KEPT_LISTS;
use super::kept::KeptSignals;
use super::lists::{Lists, WaitTarget};
use super::markers::Markers;
use super::op::{Op, SavedOp};
use super::profiled::ProfiledCommands;
use super::signals::Signals;
use super::waits::{MOST_WAITS, Waits};
use crate::config::QueueSettings;
use crate::profiler::Cache;
use crate::threads::{HeapCopies, HeldCopy};
use crate::timeline::{Dependency, Signal, Timeline};
use crate::{Device, Error, Result};

/// An immediate lane appends a marker after so many commands without a wait, or sooner after keeping so many things. On
/// Intel's driver the marker and its poll cost as much as ten appends.
const MARKER_PERIOD: u64 = 1024;
const KEPT_PER_MARKER: usize = 32;
/// A stalled device gets no more markers than this, except those that someone needs.
const MOST_MARKERS: usize = 8;

/// Something that commands use, and whose drop may block in the driver.
pub(crate) type Keepalive = Arc<dyn Send + Sync>;

/// A command that has its number, but waits on the host.
struct Held {
    number: u64,
    op: SavedOp,
    signal: Option<Arc<Signal>>,
    device_waits: Vec<Arc<Signal>>,
    host_waits: Vec<Dependency>,
    _copy: Option<HeldCopy>,
}

/// The lists come first, so that they are gone before the events that they name.
pub(super) struct Stream {
    lists: Lists,
    /// Whether the lists order their commands themselves. If not, a barrier precedes each.
    is_in_order: bool,
    appended: u64,
    held: VecDeque<Held>,
    markers: Markers,
    /// Each of these stays until its number has retired.
    kept_signals: KeptSignals,
    keepalives: VecDeque<(u64, Keepalive)>,
    kept_since_marker: usize,
    next_marker: u64,
    /// Whether it looks for finished work by itself. If not, only waits retire commands.
    polls: bool,
    /// What had been appended at the last successful wait on the list itself.
    synchronised: u64,
    /// Set if the lane is being profiled.
    profiled: Option<Box<ProfiledCommands>>,
    signals: Signals,
    timeline: Arc<Timeline>,
    device: Device,
}

impl Stream {
    pub(super) fn new(
        lists: Lists,
        is_in_order: bool,
        signals: Signals,
        profiled: Option<Box<ProfiledCommands>>,
        timeline: &Arc<Timeline>,
        device: &Device,
        settings: &QueueSettings,
    ) -> Self {
        let ties_events = lists.kind() == ListKind::Immediate && device.card().ties_events_to_lists();
        Self {
            lists,
            is_in_order,
            appended: 0,
            held: VecDeque::new(),
            markers: Markers::new(settings.cache_events),
            kept_signals: KeptSignals::new(ties_events),
            keepalives: VecDeque::new(),
            kept_since_marker: 0,
            next_marker: MARKER_PERIOD,
            polls: settings.event_cleanup_threshold.is_some(),
            synchronised: 0,
            profiled,
            signals,
            timeline: Arc::clone(timeline),
            device: device.clone(),
        }
    }

    pub(super) fn lists(&mut self) -> &mut Lists {
        &mut self.lists
    }

    pub(super) fn signals(&mut self) -> &mut Signals {
        &mut self.signals
    }

    #[inline]
    pub(super) fn profiled(&mut self) -> Option<&mut ProfiledCommands> {
        self.profiled.as_deref_mut()
    }

    /// The list that takes plain commands directly, and the number of the command after which upkeep is due.
    #[inline]
    pub(super) fn shortcut(&self) -> Option<(Appender, u64)> {
        match &self.lists {
            _ if !self.is_in_order || self.is_holding() || self.profiled.is_some() => None,
            Lists::Immediate { list, .. } => Some((list.appender(), self.next_marker)),
            Lists::Batched(batches) => batches.open_list(),
        }
    }

    /// Takes note of the commands that went by the shortcut.
    #[inline]
    pub(super) fn note_shortcut_commands(&mut self) {
        if !self.is_holding() {
            self.appended = self.timeline.submitted();
        }
    }

    /// Counts the commands up to the next marker afresh, if all have retired.
    #[inline]
    pub(super) fn put_off_marker_if_idle(&mut self) {
        if self.has_all_retired() {
            self.next_marker = self.appended + MARKER_PERIOD;
        }
    }

    /// The list for the next command. A lost device has none, since Intel's driver can block for ever in an append to it.
    #[inline]
    pub(super) fn list(&mut self) -> Result<Appender> {
        self.timeline.check_known_loss()?;
        let batches = match &mut self.lists {
            Lists::Immediate { list, .. } => return Ok(list.appender()),
            Lists::Batched(batches) => batches,
        };
        if let Some((list, _)) = batches.open_list() {
            return Ok(list);
        }
        self.profiled.iter().for_each(|profiled| profiled.count_request(Cache::Lists));
        // An in-order list orders only its own commands. A barrier also covers the earlier lists of the driver queue.
        // SAFETY: The list is open and ours alone.
        let begin = |list: Appender| if self.is_in_order { unsafe { list.barrier(Events::NONE) } } else { Ok(()) };
        Ok(batches.open_next(&self.timeline, self.appended, begin)?)
    }

    /// Appends the next command, when none is held. `list` is from [`list`](Self::list), and the caller vouches for the
    /// command and keeps `signal`.
    #[inline]
    pub(super) unsafe fn append(
        &mut self,
        list: Appender,
        op: &Op<'_>,
        waits: &mut Waits<'_>,
        signal: ze_event_handle_t,
    ) -> Result<()> {
        // The number is spent even if the append fails, since a first part of it may be waiting on the events.
        self.appended += 1;
        self.timeline.mark_submitted(self.appended);
        // SAFETY: The caller vouches for the command, and the waits are kept below.
        let outcome = unsafe { self.append_in_order(list, op, Events { signal, waits: waits.handles() }) };
        waits.take_kept().for_each(|signal| self.keep_awaited(self.appended, signal));
        outcome
    }

    /// The contract is that of [`Appender`].
    #[inline]
    unsafe fn append_in_order(&self, list: Appender, op: &Op<'_>, events: Events<'_>) -> Result<()> {
        // A barrier with wait events waits for those alone, so only one without them orders itself.
        let orders_itself = self.is_in_order || (matches!(op, Op::Nothing) && events.waits.is_empty());
        // A barrier is never put off, and the command then has no wait list to be put off for.
        let most = if !orders_itself && self.device.card().reorders_each_tile() { 0 } else { MOST_WAITS };
        let (on_barriers, waits) = events.waits.split_at(events.waits.len().saturating_sub(most));
        // SAFETY: The caller keeps the contract.
        unsafe {
            if !orders_itself {
                list.barrier(Events::NONE)?;
            }
            on_barriers.chunks(MOST_WAITS).try_for_each(|waits| list.barrier(Events { waits, ..Events::NONE }))?;
            op.append(list, (&self.device, self.lists.kind()), Events { waits, ..events })
        }
    }

    #[inline]
    pub(super) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Takes the next command, for a later append, and gives its number. The caller vouches for the command.
    pub(super) unsafe fn hold(&mut self, op: SavedOp, waits: &mut Waits<'_>, signal: Option<Arc<Signal>>) -> u64 {
        let number = self.timeline.submitted() + 2;
        let (device_waits, host_waits) = (waits.take_all_signals(), waits.take_on_host());
        let is_copy = matches!(op.as_op(), Op::Copy { .. } | Op::CopyRegion { .. });
        let _copy = self.device.heap_copies(self.lists.kind()).filter(|_| is_copy).map(HeapCopies::hold);
        self.held.push_back(Held { number, op, signal, device_waits, host_waits, _copy });
        self.mark_held();
        self.timeline.mark_submitted(number);
        number
    }

    /// The number of the first held command, and what the host had to wait for when it was submitted.
    pub(super) fn first_held(&self) -> Option<(u64, Vec<Dependency>)> {
        self.held.front().map(|command| (command.number, command.host_waits.clone()))
    }

    /// Appends the first held command if it has this number. `waits` stand for its host waits, and `failure` is theirs.
    ///
    /// A command that cannot run is reduced to its waits and its signal, which keep the order. If the driver refuses
    /// even those, this fails, and the command stays held.
    pub(super) fn append_held(&mut self, number: u64, mut waits: Waits<'_>, failure: Option<Error>) -> Result<()> {
        let Some(mut command) = self.held.pop_front_if(|command| command.number == number) else { return Ok(()) };
        if let Some(error) = failure {
            self.timeline.fail(number, &error);
            command.op = SavedOp::Plain(Op::Nothing);
        }
        command.device_waits.iter().for_each(|signal| waits.add_signal(Arc::clone(signal)));
        let (op, signal) = (command.op.as_op(), raw_or_null(command.signal.as_ref()));
        let list = self.keep_from_staging(&op, &mut waits).and_then(|()| self.list());
        let events = Events { signal, waits: waits.handles() };
        // SAFETY: The caller of `hold` vouched for the command, and its events are kept below.
        let outcome = list.and_then(|list| unsafe { self.append_in_order(list, &op, events) });
        // A first part of a command that has failed may be waiting on them too.
        waits.take_kept().for_each(|signal| self.keep_awaited(number, signal));
        match self.timeline.noting_loss(outcome) {
            Ok(()) => {}
            Err(error) if error.is_final() => self.timeline.retire(number),
            Err(error) if matches!(command.op.as_op(), Op::Nothing) => {
                self.held.push_front(command);
                return Err(error);
            }
            Err(error) => {
                self.timeline.fail(number, &error);
                self.held.push_front(Held { op: SavedOp::Plain(Op::Nothing), ..command });
                return Ok(());
            }
        }
        command.signal.into_iter().for_each(|signal| self.keep_signal(number, signal));
        self.appended = number;
        self.mark_held();
        self.do_upkeep();
        Ok(())
    }

    /// Gives a held copy a wait list, if it needs one to follow the lane's earlier commands. See
    /// [`Card::stages_heap_copies`](crate::card::Card::stages_heap_copies).
    fn keep_from_staging(&mut self, op: &Op<'_>, waits: &mut Waits<'_>) -> Result<()> {
        let is_staged = matches!((op, self.lists.kind()), (Op::Copy { .. }, ListKind::Immediate))
            && self.device.card().stages_heap_copies()
            && waits.handles().is_empty();
        if is_staged && let Some((_, marker)) = self.marker_from(self.appended)? {
            waits.add_signal(marker);
        }
        Ok(())
    }

    fn mark_held(&self) {
        self.timeline.mark_held_from(self.held.front().map(|command| command.number));
    }

    fn keep_awaited(&mut self, number: u64, signal: Arc<Signal>) {
        self.kept_signals.keep_awaited(number, signal);
        self.kept_since_marker += 1;
    }

    /// Keeps an event that this command signals.
    pub(super) fn keep_signal(&mut self, number: u64, signal: Arc<Signal>) {
        self.kept_signals.keep_own(number, signal);
        self.kept_since_marker += 1;
    }

    /// Takes over an event of a retired command from the ring.
    pub(super) fn let_go(&mut self, signal: &Arc<Signal>) {
        self.kept_signals.let_go(signal);
    }

    /// Keeps something until all commands so far have retired.
    pub(super) fn keep_alive(&mut self, keepalive: Keepalive) {
        self.keepalives.push_back((self.timeline.submitted(), keepalive));
        // It holds memory, which is dearer than an event.
        self.kept_since_marker += 2;
    }

    #[inline]
    pub(super) fn keeps_anything(&self) -> bool {
        !self.kept_signals.is_empty() || !self.keepalives.is_empty()
    }

    /// Lets go of the events of retired commands.
    #[inline]
    pub(super) fn release_signals(&mut self) {
        if !self.kept_signals.is_empty() || self.markers.pending() > 0 {
            let retired = self.timeline.retired();
            let reported = self.profiled.as_mut().map_or(retired, |it| it.report_through(retired, Duration::ZERO));
            self.markers.recycle_through(retired, &mut self.kept_signals);
            self.kept_signals.release_through(reported, Duration::ZERO);
        }
    }

    /// Lets go of every event while the list is still there. The device is done with the lane, and the caller may block.
    pub(super) fn release_all_signals(&mut self) {
        self.markers.give_up_all(&mut self.kept_signals);
        self.kept_signals.release_through(u64::MAX, Duration::MAX);
    }

    /// Gives the profiler every retired command, for a caller that may block.
    pub(super) fn report_all_retired(&mut self) {
        if let Some(profiled) = &mut self.profiled {
            profiled.report_through(self.timeline.retired(), Duration::MAX);
        }
    }

    /// The keepalives of retired commands, for the caller to drop once it holds no lock.
    #[inline(always)]
    pub(super) fn take_retired_keepalives(&mut self) -> Option<Vec<Keepalive>> {
        let retired = self.keepalives.partition_point(|&(number, _)| self.timeline.has_retired(number));
        (retired > 0).then(|| self.keepalives.drain(..retired).map(|(_, keepalive)| keepalive).collect())
    }

    /// Submits a batch that is full, or appends a marker that is due. The command before has been accepted, so a
    /// failure here is not its failure: the next operation on the lane meets it again.
    #[inline]
    pub(super) fn do_upkeep(&mut self) {
        let outcome = match &self.lists {
            Lists::Batched(batches) if batches.is_full(self.appended) => self.flush(),
            Lists::Immediate { .. }
                if self.appended >= self.next_marker || self.kept_since_marker >= KEPT_PER_MARKER =>
            {
                self.renew_markers()
            }
            _ => Ok(()),
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "a batch or a marker will be tried again");
        }
    }

    /// A list that has finished gets no marker, for which the driver's next copy on the CPU would have to wait.
    fn renew_markers(&mut self) -> Result<()> {
        (self.next_marker, self.kept_since_marker) = (self.appended + MARKER_PERIOD, 0);
        if self.polls {
            self.observe(true)?;
            self.release_signals();
            if self.markers.pending() < MOST_MARKERS {
                self.mark_end()?;
            }
        }
        Ok(())
    }

    /// Sees to it that the end of the commands so far can be seen, whatever follows them.
    pub(super) fn mark_end(&mut self) -> Result<()> {
        match self.lists {
            Lists::Immediate { .. } => self.marker_from(self.appended).map(drop),
            Lists::Batched(_) => self.flush(),
        }
    }

    /// As [`mark_end`](Self::mark_end), with a new marker. Held commands leave room for only one, which they follow anyway.
    pub(super) fn mark_end_anew(&mut self) -> Result<()> {
        if !self.is_holding() {
            self.append_marker()?;
        }
        self.mark_end()
    }

    /// The first marker at or after an appended command, on its way to the device, unless the command has retired.
    pub(super) fn marker_from(&mut self, number: u64) -> Result<Option<(u64, Arc<Signal>)>> {
        if self.timeline.has_retired(number) {
            return Ok(None);
        }
        let (marked, marker) = match self.markers.first_from(number) {
            Some(found) => found.clone(),
            None => self.append_marker()?,
        };
        self.flush_through(marked)?;
        Ok(Some((marked, marker)))
    }

    fn append_marker(&mut self) -> Result<(u64, Arc<Signal>)> {
        let list = self.list()?;
        self.profiled.iter().for_each(|profiled| profiled.count_request(Cache::Events));
        let purpose = self.signals.purpose_without_work();
        let marker = self.markers.take_idle()?.map_or_else(|| self.signals.for_append(purpose), Ok)?;
        let is_immediate = matches!(self.lists, Lists::Immediate { .. });
        // SAFETY: The lane's lock keeps other threads off the list, and the marker is kept until it has retired.
        unsafe {
            if self.is_in_order && is_immediate && self.device.card().barriers_end_host_copies() {
                list.signal(marker.raw())
            } else {
                list.barrier(Events { signal: marker.raw(), waits: &[] })
            }
        }?;
        self.appended += 1;
        self.timeline.mark_submitted(self.timeline.submitted().max(self.appended));
        self.markers.push(self.appended, Arc::clone(&marker));
        Ok((self.appended, marker))
    }

    /// Submits the open batch.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.flush_through(self.appended)
    }

    /// Submits the open batch, if this command is in it.
    pub(super) fn flush_through(&mut self, number: u64) -> Result<()> {
        match &mut self.lists {
            Lists::Batched(batches) if !self.timeline.is_flushed(number) => {
                self.timeline.check_known_loss()?;
                Ok(batches.submit(&self.timeline, self.appended)?)
            }
            _ => Ok(()),
        }
    }

    /// Recycles the batches that have finished, and says whether this is a lane of batches.
    pub(super) fn reclaim_batches(&mut self) -> Result<bool> {
        let Lists::Batched(batches) = &mut self.lists else { return Ok(false) };
        batches.reclaim(&self.timeline)?;
        Ok(true)
    }

    /// Waits on an immediate list itself, if anything is new since the last time, and says whether it has finished.
    /// That is also when Intel's driver prints what kernels have written.
    pub(super) fn synchronise(&mut self, limit: Duration) -> Result<bool> {
        let Some(list) = self.lists.waitable() else { return Ok(false) };
        // Even a poll of a finished list can block for ever then.
        self.timeline.check_known_loss()?;
        let copies = self.device.heap_copies(self.lists.kind());
        if self.synchronised < self.appended && HeapCopies::wait(copies, limit, |limit| list.wait(limit))? {
            self.synchronised = self.appended;
            self.timeline.retire(self.appended);
        }
        Ok(self.synchronised == self.appended)
    }

    /// Whether all that has been appended has retired.
    pub(super) fn has_all_retired(&self) -> bool {
        self.timeline.has_retired(self.appended)
    }

    /// Whether the commands up to this number have retired. Markers that follow the last of them need not have.
    pub(super) fn have_commands_retired(&self, number: u64) -> bool {
        self.markers.fill_range(self.timeline.retired(), number)
    }

    /// Retires what the driver can say has finished, without giving it anything new.
    pub(super) fn observe(&mut self, may_wait_on_list: bool) -> Result<()> {
        if self.reclaim_batches()?
            || self.has_all_retired()
            || (may_wait_on_list && self.synchronise(Duration::ZERO)?)
        {
            return Ok(());
        }
        Ok(self.markers.poll(&self.timeline)?)
    }

    /// Retires what has finished, and sees to it that a later poll can find this command finished.
    pub(super) fn poll(&mut self, number: u64) -> Result<()> {
        let number = number.min(self.appended);
        self.flush_through(number)?;
        self.observe(true)?;
        let is_unmarked = matches!(self.lists, Lists::Immediate { .. }) && self.markers.first_from(number).is_none();
        if is_unmarked && self.markers.pending() < MOST_MARKERS && self.marker_from(number)?.is_some() {
            self.markers.poll(&self.timeline)?;
        }
        Ok(())
    }

    /// What to wait on for an appended command, and the number that has then retired.
    pub(super) fn wait_target(&mut self, number: u64, prefers_list: bool) -> Result<Option<(u64, WaitTarget)>> {
        self.flush_through(number)?;
        Ok(match &self.lists {
            Lists::Batched(batches) => batches.fence_for(number).map(|(last, fence)| (last, WaitTarget::Fence(fence))),
            Lists::Immediate { .. } if self.timeline.has_retired(number) => None,
            Lists::Immediate { list, is_waitable: true } if prefers_list => {
                Some((self.appended, WaitTarget::List(Arc::clone(list))))
            }
            Lists::Immediate { .. } => self.marker_from(number)?.map(|(at, marker)| (at, WaitTarget::Marker(marker))),
        })
    }

    /// Whether the device is done with all commands, and with their lists.
    pub(super) fn is_idle(&mut self) -> Result<bool> {
        let is_done = |stream: &Self| stream.has_all_retired() && stream.lists.batches_in_flight() == 0;
        if !is_done(self) {
            self.poll(self.appended)?;
        }
        Ok(!self.is_holding() && is_done(self))
    }

    /// Destroys the regular lists that have been idle since the last call, and says whether there may be more.
    pub(super) fn decay_lists(&mut self) -> bool {
        let Lists::Batched(batches) = &mut self.lists else { return false };
        batches.queue().decay(KEPT_LISTS)
    }

    /// Gives up on a batch that the driver keeps refusing.
    pub(super) fn abandon_open_batch(&mut self) {
        if let Lists::Batched(batches) = &mut self.lists {
            tracing::warn!("dropping a batch of commands that the driver refuses");
            batches.abandon_open();
            self.timeline.mark_flushed(self.appended);
        }
    }
}

pub(super) fn raw_or_null(signal: Option<&Arc<Signal>>) -> ze_event_handle_t {
    signal.map_or(Events::NONE.signal, |signal| signal.raw())
}
