//! Sorts the work that a command depends on into what its device can wait for, and what the host must.
//!
//! Work on the command's own lane, or that has retired, needs no wait. Any other is first sent on its way, so that a
//! command never waits on an open batch. A device waits only for signals that it can see, of commands that another
//! list already has. Lists share their engine, so a wait for anything else could stall every queue there.

use std::cmp::Reverse;
use std::sync::Arc;

use level_zero::ListKind;
use level_zero::sys::ze_event_handle_t;
use smallvec::SmallVec;

use super::event::Event;
use crate::Result;
use crate::timeline::{Dependency, Marker, Patience, Signal, Stamp, Timeline, Until, Viewer};

/// The longest wait list of one append. Intel's driver makes too little room for a long one, and can then abort.
pub(super) const MOST_WAITS: usize = 16;

/// The lane that is to wait.
pub(crate) struct Waiter {
    pub(super) timeline: Arc<Timeline>,
    pub(super) viewer: Viewer,
    pub(super) kind: ListKind,
    pub(super) sees_peers_timed_events: bool,
}

impl Waiter {
    fn sees(&self, source: &Timeline, signal: Option<&Arc<Signal>>) -> bool {
        let is_for_its_own_device = !self.sees_peers_timed_events && signal.is_some_and(|it| it.mode().timestamps);
        if is_for_its_own_device { source.runs_on(self.viewer) } else { source.is_visible_to(self.viewer) }
    }

    /// The last of these events whose command is on the lane's own immediate list, and is not known to have finished.
    #[inline]
    pub(crate) fn own_unfinished<'a>(&self, events: &'a [Event]) -> Option<&'a Event> {
        let own = &self.timeline;
        let is_in_flight =
            |number| self.kind == ListKind::Immediate && !own.has_retired(number) && !own.is_held(number);
        events.iter().rfind(|event| Arc::ptr_eq(event.timeline(), own) && is_in_flight(event.number()))
    }

    /// Whether a wait for this event needs it only during the append. An immediate list takes note of what a
    /// counter-based event stands for.
    #[inline]
    pub(crate) fn only_borrows(&self, event: &Event) -> bool {
        event.signal().mode().counter_based == Some(ListKind::Immediate) && self.kind == ListKind::Immediate
    }

    /// What the host watches for, if it has to wait for this.
    pub(super) fn awaits(&self, dependency: &Dependency) -> Until {
        if self.sees(dependency.stamp().timeline(), dependency.signal()) { Until::Appended } else { Until::Finished }
    }
}

/// What one command waits for.
#[derive(Default)]
pub(crate) struct Waits<'a> {
    /// The wait list: the handles of `kept` and of `borrowed`.
    handles: SmallVec<[ze_event_handle_t; 4]>,
    /// The events that must stay as they are until the command has finished.
    kept: SmallVec<[Arc<Signal>; 4]>,
    /// Those that must stay only until it has been appended.
    borrowed: SmallVec<[&'a Arc<Signal>; 4]>,
    on_host: Vec<Dependency>,
}

impl<'a> Waits<'a> {
    /// Whether the command can be appended at once and alone, and nothing has to be kept for it afterwards.
    #[inline]
    pub(super) fn need_no_upkeep(&self) -> bool {
        self.kept.is_empty() && self.on_host.is_empty() && self.handles.len() <= MOST_WAITS
    }

    /// Adds events that the caller named, and stamps that it did not. It fails if one of them is known to have failed.
    pub(crate) fn add(&mut self, waiter: &Waiter, events: &'a [Event], stamps: &[Stamp]) -> Result<()> {
        let mut on_device = SmallVec::<[&Event; 4]>::new();
        for event in events.iter().filter(|event| !Arc::ptr_eq(event.timeline(), &waiter.timeline)) {
            let (source, signal) = (event.timeline(), event.signal());
            source.check_process()?;
            if self.classify(waiter, source, event.number(), Some(signal), Patience::GiveUp)?.is_some() {
                on_device.push(event);
            }
            source.report(event.number())?;
        }
        // The latest command of a timeline stands for the earlier ones.
        on_device.sort_unstable_by_key(|event| (event.timeline().id(), Reverse(event.number())));
        on_device.dedup_by_key(|event| event.timeline().id());
        on_device.into_iter().for_each(|event| self.add_event(waiter, event));
        for stamp in stamps.iter().filter(|stamp| !stamp.is_on(&waiter.timeline)) {
            self.classify(waiter, stamp.timeline(), stamp.number(), None, Patience::GiveUp)?;
            stamp.timeline().report_news(stamp.number())?;
        }
        Ok(())
    }

    /// Has the device wait for an event of a command that a list already has.
    pub(crate) fn add_event(&mut self, waiter: &Waiter, event: &'a Event) {
        let signal = event.signal();
        if waiter.only_borrows(event) {
            self.handles.push(signal.raw());
            self.borrowed.push(signal);
        } else {
            self.add_signal(Arc::clone(signal));
        }
    }

    /// Sorts something again that was left to the host.
    pub(super) fn add_again(&mut self, waiter: &Waiter, dependency: &Dependency) -> Result<()> {
        let stamp = dependency.stamp();
        if let Some(signal) =
            self.classify(waiter, stamp.timeline(), stamp.number(), dependency.signal(), Patience::Wait)?
        {
            self.add_signal(Arc::clone(signal));
        }
        Ok(())
    }

    /// Deals with one command, unless the device is to wait on the command's own signal, which is then given back.
    fn classify<'s>(
        &mut self,
        waiter: &Waiter,
        source: &Arc<Timeline>,
        number: u64,
        signal: Option<&'s Arc<Signal>>,
        patience: Patience,
    ) -> Result<Option<&'s Arc<Signal>>> {
        if source.has_retired(number) {
            return Ok(None);
        }
        let dependency = |number, signal: Option<&Arc<Signal>>| Dependency::new(Stamp::new(source, number), signal);
        if source.is_held(number) {
            self.on_host.push(dependency(number, signal));
        } else if signal.is_none() {
            let marker = source.source().map_or(Ok(Marker::Needless), |lane| lane.marker(number, patience));
            match source.noting_loss(marker)? {
                Marker::Needless => {}
                Marker::Busy => self.on_host.push(dependency(number, None)),
                Marker::Flushed(_, marker) if waiter.sees(source, Some(&marker)) => self.add_signal(marker),
                Marker::Flushed(marked, marker) => self.leave_to_host(dependency(marked, Some(&marker)))?,
            }
        } else if !source.flush(number, patience)? {
            self.on_host.push(dependency(number, signal));
        } else if waiter.sees(source, signal) {
            return Ok(signal);
        } else {
            self.leave_to_host(dependency(number, signal))?;
        }
        Ok(None)
    }

    fn leave_to_host(&mut self, dependency: Dependency) -> Result<()> {
        if !dependency.poll()? {
            self.on_host.push(dependency);
        }
        Ok(())
    }

    pub(super) fn add_signal(&mut self, signal: Arc<Signal>) {
        self.handles.push(signal.raw());
        self.kept.push(signal);
    }

    #[inline]
    pub(super) fn handles(&self) -> &[ze_event_handle_t] {
        &self.handles
    }

    #[inline]
    pub(super) fn on_host(&self) -> &[Dependency] {
        &self.on_host
    }

    pub(super) fn take_on_host(&mut self) -> Vec<Dependency> {
        std::mem::take(&mut self.on_host)
    }

    /// The events to keep for a command that has been appended.
    pub(super) fn take_kept(&mut self) -> impl Iterator<Item = Arc<Signal>> {
        self.kept.drain(..)
    }

    /// The events to keep for a command that is held.
    pub(super) fn take_all_signals(&mut self) -> Vec<Arc<Signal>> {
        self.kept.drain(..).chain(self.borrowed.drain(..).cloned()).collect()
    }
}
