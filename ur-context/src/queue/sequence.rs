//! Submission in general: of a command that needs waits, a second lane, or a lane that is not open yet.
//!
//! A command on one home lane needs only that lane's lock. Anything else is a [`Sequence`] under the queue's order
//! lock, and it diverts the home lanes that must follow it, which sends their next command here too.
//!
//! - In an in-order queue, a sequence starts after the latest command of every lane.
//! - In an out-of-order queue, it starts after the latest barrier, and a join after the latest command of every lane.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use event_cache::EventKey;
use process_sync::MutexGuard;
use smallvec::SmallVec;

use super::command::Op;
use super::composite::{Composite, Runner};
use super::engine::{self, Unit};
use super::lane::Lane;
use super::lanes::{Lanes, OrderState};
use super::plan::Plan;
use super::profile::Timing;
use super::record::Record;
use super::stamp::{Signal, Stamp};
use super::stream::{Pin, Want};
use super::waits::Waits;
use super::watcher::Gate;
use super::{Command, Event, Shared};
use crate::{Context, Result};

/// What a caller asks for besides the command.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub(super) context: &'a Context,
    pub(super) waits: &'a [Event],
    pub(super) after: &'a [Stamp],
    pub(super) wants_event: bool,
}

/// Where a command ended up.
pub(super) struct Submitted<'a> {
    lane: &'a Arc<Lane>,
    number: u64,
    pub(super) event: Option<Event>,
}

impl Submitted<'_> {
    pub(super) fn stamp(&self) -> Stamp {
        Stamp { lane: Arc::clone(self.lane), number: self.number }
    }
}

impl Lanes {
    /// Submits a command, for whose memory the caller vouches.
    #[inline]
    pub(super) unsafe fn submit<'a>(&'a self, command: &Command<'_>, request: Request<'a>) -> Result<Submitted<'a>> {
        request.context.inner().check_process()?;
        if let Command::Launch(launch) = command
            && launch.is_tracked()
        {
            // SAFETY: The caller vouches for the memory.
            return unsafe { self.plan_and_submit(command, request) }
                .inspect(|submitted| launch.used_at(&submitted.stamp()));
        }
        // SAFETY: As above.
        unsafe { self.plan_and_submit(command, request) }
    }

    unsafe fn plan_and_submit<'a>(&'a self, command: &Command<'_>, request: Request<'a>) -> Result<Submitted<'a>> {
        // It is matched in place: moving a plan that has just been written stalls the processor.
        let planned = self.plan(request.context, command, !request.waits.is_empty());
        let timing = || self.start_timing(request.wants_event, matches!(command, Command::Timestamp));
        // SAFETY: The caller vouches for the memory.
        unsafe {
            match planned {
                Ok(Plan::Home(ref op)) => self.submit_home(op, request, timing()?),
                Ok(plan) => self.submit_elsewhere(plan, request, timing()?),
                Err(error) => Err(error),
            }
        }
    }

    #[inline]
    fn start_timing(&self, wants_event: bool, is_timestamp: bool) -> Result<Option<Timing>> {
        if !(wants_event && (is_timestamp || self.options.profiling)) {
            return Ok(None);
        }
        let (_, submitted) = self.device.native().global_timestamps()?;
        Ok(Some(Timing { submitted, first_step: None }))
    }

    #[inline]
    unsafe fn submit_home<'a>(
        &'a self,
        op: &Op<'_>,
        request: Request<'a>,
        timing: Option<Timing>,
    ) -> Result<Submitted<'a>> {
        let (position, mut timing) = (self.choose(request.waits), timing);
        if let Some(lane) = self.home(position).filter(|lane| !lane.diverted.load(Ordering::Relaxed)) {
            let mut waits = Waits::default();
            if !request.waits.is_empty() || !request.after.is_empty() {
                waits.add(request.context, lane, request.waits, request.after)?;
            }
            // SAFETY: The caller vouches for the memory. A hint takes several appends, so it is not plain.
            unsafe {
                let is_plain = waits.handles().is_empty() && timing.is_none() && !matches!(op, Op::Hint { .. });
                let append = |list, events: level_zero::Events<'_>| op.append(list, &lane.device, events);
                if is_plain && let Some(appended) = lane.try_append(request.wants_event, append) {
                    return appended.map(|(number, event)| Submitted { lane, number, event });
                }
                if let Some(submitted) = append_last(lane, op, &mut waits, request, &mut timing, false)? {
                    return Ok(submitted);
                }
            }
        }
        // SAFETY: As above.
        unsafe { Sequence::begin(self, request, position, false).end_at_home(op, &[], timing) }
    }

    #[inline(never)]
    unsafe fn submit_elsewhere<'a>(
        &'a self,
        plan: Plan<'_>,
        request: Request<'a>,
        timing: Option<Timing>,
    ) -> Result<Submitted<'a>> {
        let begin = || Sequence::begin(self, request, self.choose(request.waits), false);
        // SAFETY: The caller vouches for the memory.
        unsafe {
            match plan {
                Plan::Home(op) => begin().end_at_home(&op, &[], timing),
                Plan::Offload(op, unit) => {
                    let mut sequence = Sequence::begin(self, request, 0, false);
                    sequence.end(self.open_side(request.context.inner(), &self.device, unit)?, &op, &[], timing)
                }
                Plan::Join { is_barrier } => {
                    let mut sequence = Sequence::begin(self, request, 0, true);
                    let submitted = sequence.end_at_home(&Op::Nothing, &[], timing)?;
                    if is_barrier {
                        sequence.order.barrier = Some(submitted.stamp());
                        self.homes()
                            .filter(|lane| !Arc::ptr_eq(lane, submitted.lane))
                            .for_each(|lane| lane.divert(true));
                    }
                    Ok(submitted)
                }
                Plan::Composite(composite) => begin().run(&composite, timing),
            }
        }
    }

    /// Has `task` run on the host in the queue's order.
    pub(super) fn submit_host_task(&self, request: Request<'_>, task: Box<dyn FnOnce() + Send>) -> Result<Event> {
        request.context.inner().check_process()?;
        let mut timing = self.start_timing(true, false)?;
        let mut sequence = Sequence::begin(self, request, self.choose(request.waits), false);
        let start = sequence.mark_start(&mut timing)?;
        let point = start.lane.point(start.number)?;
        let gate = Gate::new(Shared::of(request.context.inner()), &start.lane)?;
        sequence.waits.add_signal(gate.signal());
        // SAFETY: The command names no memory.
        let event = unsafe { sequence.end_at_home(&Op::Nothing, &[], timing) }?.event;
        drop(sequence);
        // Without a point the start has retired, and a poll of this one never looks at the signal.
        let (lane, number) = (Some(Arc::clone(&start.lane)), start.number);
        let point = point.unwrap_or_else(|| super::stamp::Point { lane, number, signal: gate.signal() });
        start.lane.watcher.host_task(point, task, gate);
        Ok(event.expect("the request wants an event"))
    }
}

/// The steps of one command, under the queue's order lock.
pub(super) struct Sequence<'a> {
    lanes: &'a Lanes,
    order: MutexGuard<'a, OrderState>,
    request: Request<'a>,
    /// The position of its home lane.
    position: usize,
    /// The queue's own work that it follows. The first step takes it, with the request's waits.
    earlier: Option<SmallVec<[Stamp; 2]>>,
    /// For the next step.
    waits: Waits,
}

impl<'a> Sequence<'a> {
    fn begin(lanes: &'a Lanes, request: Request<'a>, position: usize, joins: bool) -> Self {
        let order = lanes.order.lock();
        if lanes.is_in_order() {
            lanes.homes().for_each(|lane| lane.divert(true));
        }
        let earlier =
            if joins || lanes.is_in_order() { lanes.stamps() } else { order.barrier.iter().cloned().collect() };
        Self { lanes, order, request, position, earlier: Some(earlier), waits: Waits::default() }
    }

    fn home(&self) -> Result<&'a Arc<Lane>> {
        self.lanes.open_home(self.request.context.inner(), self.position)
    }

    fn waits_for(&mut self, lane: &Arc<Lane>, after: &[Stamp]) -> Result<Waits> {
        let (mut waits, context) = (std::mem::take(&mut self.waits), self.request.context);
        if let Some(earlier) = self.earlier.take() {
            waits.add(context, lane, self.request.waits, self.request.after)?;
            waits.add(context, lane, &[], &earlier)?;
        }
        waits.add(context, lane, &[], after)?;
        Ok(waits)
    }

    unsafe fn append(&mut self, lane: &Arc<Lane>, op: &Op<'_>, after: &[Stamp], want: Want) -> Result<Stamp> {
        let mut waits = self.waits_for(lane, after)?;
        // SAFETY: The caller vouches for the memory.
        let appended = unsafe { lane.append(self.request.context.inner(), op, Some(&mut waits), want, true) }?;
        Ok(Stamp { lane: Arc::clone(lane), number: appended.expect("it is our turn").0 })
    }

    /// Appends a step that does nothing but wait for all that the command follows.
    fn mark_start(&mut self, timing: &mut Option<Timing>) -> Result<Stamp> {
        let home = self.home()?;
        let want = match timing {
            Some(timing) => {
                Want::Signal(Arc::clone(timing.first_step.insert(lone_signal(self.request.context, home, true)?)))
            }
            None => Want::Marker,
        };
        // SAFETY: The step names no memory.
        unsafe { self.append(home, &Op::Nothing, &[], want) }
    }

    /// Appends one step of a composite command, for whose memory the caller vouches.
    pub(super) unsafe fn step(&mut self, runner: &Runner, op: &Op<'_>, after: &[Stamp]) -> Result<Stamp> {
        let context = self.request.context.inner();
        let lane = match runner {
            Runner::Home => self.home()?,
            Runner::Owner(device) => {
                let settings = &context.config.queues;
                let unit = Unit::home(device, engine::for_transfers(device, settings), settings, 0)?;
                self.lanes.open_side(context, device, unit)?
            }
        };
        // SAFETY: The caller vouches for the memory.
        unsafe { self.append(lane, op, after, Want::Nothing) }
    }

    unsafe fn run(mut self, composite: &Composite, mut timing: Option<Timing>) -> Result<Submitted<'a>> {
        let start = self.mark_start(&mut timing)?;
        // SAFETY: The caller vouches for the memory.
        let outcome = unsafe {
            composite.submit(&mut self, start).and_then(|last| self.end_at_home(&Op::Nothing, &[last], timing))
        };
        if let Some(scratch) = composite.scratch() {
            let keep = |lane: &Arc<Lane>| lane.keep(Pin::Scratch(Arc::clone(scratch)));
            match &outcome {
                Ok(submitted) => keep(submitted.lane),
                // No one step follows all the others.
                Err(_) => self.lanes.all().for_each(keep),
            }
            let context = self.request.context.inner();
            Shared::of(context).tidy_later(context);
        }
        outcome
    }

    /// Appends the step that the caller's event and stamp stand for.
    unsafe fn end(
        &mut self,
        lane: &'a Arc<Lane>,
        op: &Op<'_>,
        after: &[Stamp],
        mut timing: Option<Timing>,
    ) -> Result<Submitted<'a>> {
        let mut waits = self.waits_for(lane, after)?;
        // SAFETY: The caller vouches for the memory.
        Ok(unsafe { append_last(lane, op, &mut waits, self.request, &mut timing, true) }?.expect("it is our turn"))
    }

    /// As [`end`](Self::end), on the home lane, which has then caught up with the queue.
    unsafe fn end_at_home(&mut self, op: &Op<'_>, after: &[Stamp], timing: Option<Timing>) -> Result<Submitted<'a>> {
        let home = self.home()?;
        // SAFETY: The caller vouches for the memory.
        let submitted = unsafe { self.end(home, op, after, timing) }?;
        home.divert(false);
        Ok(submitted)
    }
}

/// Appends a command's last step, with the event that was asked for. See [`Lane::append`].
unsafe fn append_last<'a>(
    lane: &'a Arc<Lane>,
    op: &Op<'_>,
    waits: &mut Waits,
    request: Request<'_>,
    timing: &mut Option<Timing>,
    in_turn: bool,
) -> Result<Option<Submitted<'a>>> {
    let context = request.context;
    let recycles = context.config().queues.cache_events && timing.is_some() == lane.event_mode.timestamps;
    let lone = (request.wants_event && !recycles).then(|| lone_signal(context, lane, timing.is_some())).transpose()?;
    let want = match &lone {
        Some(signal) => Want::Signal(Arc::clone(signal)),
        None if request.wants_event => Want::Event,
        None => Want::Nothing,
    };
    // SAFETY: The caller vouches for the memory. The event's handle is the first, whichever way it is made.
    unsafe {
        let Some((number, event)) = lane.append(context.inner(), op, Some(waits), want, in_turn)? else {
            return Ok(None);
        };
        let detach = |signal| Event::from_record(Record::detached(context, signal, Some((lane, number))));
        let event = event.or_else(|| lone.map(detach));
        if let (Some(event), Some(timing)) = (&event, timing.take()) {
            event.set_timing(timing);
        }
        Ok(Some(Submitted { lane, number, event }))
    }
}

/// An event for one command of `lane`, from outside its ring.
fn lone_signal(context: &Context, lane: &Lane, timestamps: bool) -> Result<Arc<Signal>> {
    let mut mode = lane.event_mode;
    mode.timestamps = timestamps;
    let supply =
        Shared::of(context.inner()).events.supply(&EventKey::new(lane.audience.clone(), mode, Some(lane.kind)));
    Ok(Arc::new(Signal::Cached(supply.acquire()?)))
}
