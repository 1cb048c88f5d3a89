//! Carries a plan out, in order with the queue's other commands.
//!
//! A command on one home lane needs only that lane's lock. Anything else is a [`Sequence`] under the queue's order
//! lock. Home lanes that must follow it then require that lock too, which sends their next command here.
//!
//! - In an in-order queue, a sequence starts after the latest command of every lane.
//! - In an out-of-order queue, it starts after the latest barrier, and a join after the latest command of every lane.

use std::sync::Arc;

use level_zero::ListKind;
use smallvec::SmallVec;

use super::composite::{Composite, Runner};
use super::plan::Plan;
use super::queue_lanes::{OrderLock, QueueLanes};
use crate::lane::{Lane, Op, Placed, Step, Timing, Waits, Wanted};
use crate::threads::Job;
use crate::timeline::{HostTask, SharedStamps, Stamp, Stamps};
use crate::{Error, Event, Result};

/// What a caller asks for besides the command.
#[derive(Clone, Copy, Default)]
pub(crate) struct Request<'a> {
    pub(crate) waits: &'a [Event],
    /// What a tracker says that it must follow.
    pub(crate) after: &'a [Stamp],
    pub(crate) wants_event: bool,
    /// Whether the event has a profile even on a queue without profiling.
    pub(crate) wants_profile: bool,
    /// Where its stamp is recorded before the driver sees it.
    pub(crate) record_in: Option<&'a SharedStamps>,
}

impl Request<'_> {
    pub(crate) fn with_event() -> Self {
        Self { wants_event: true, ..Self::default() }
    }

    pub(crate) fn expect_event(event: Option<Event>) -> Event {
        event.expect("the request wants an event")
    }
}

/// The outcome of a submission, and the commands until whose end it may touch memory. A submission that failed may have
/// left some of its steps on any of the queue's lanes.
pub(crate) struct Tracked {
    pub(crate) outcome: Result<Option<Event>>,
    pub(crate) stamps: Stamps,
}

/// The step that the caller's event and stamp stand for.
struct Ended<'a> {
    lane: &'a Lane,
    placed: Placed,
}

impl Ended<'_> {
    fn stamp(&self) -> Stamp {
        Stamp::new(self.lane.timeline(), self.placed.number)
    }
}

impl QueueLanes {
    /// Submits a command, for whose memory the caller vouches.
    #[inline]
    pub(crate) unsafe fn submit(&self, plan: &Plan<'_>, request: &Request<'_>) -> Result<Option<Event>> {
        // SAFETY: The caller vouches for the memory.
        unsafe { self.carry_out(plan, request) }.map(|ended| ended.placed.event)
    }

    /// Submits a copy that needs no plan and waits for nothing, whose home lane has been chosen.
    pub(crate) unsafe fn submit_copy_on(&self, lane: &Lane, op: &Op<'_>, wants_event: bool) -> Result<Option<Event>> {
        let request = Request { wants_event, ..Request::default() };
        let timing = self.start_timing(&request)?;
        let step = Step { op, wanted: wanted(&request, &timing), record_in: None, has_order_lock: false };
        // SAFETY: The caller vouches for the memory.
        let ended = match unsafe { lane.append_or_hold(&step, &mut Waits::default()) } {
            Ok(Some(placed)) => Ok(self.ended(lane, placed)),
            // SAFETY: The caller vouches for the memory.
            Ok(None) => unsafe {
                self.carry_out_in_sequence(&Plan::Home(*op), &request, timing, self.position_of(lane))
            },
            Err(error) => Err(error),
        };
        // SAFETY: The caller vouches for the memory.
        let again = || unsafe { self.attempt(&Plan::Home(*op), &request) };
        let ended = ended.or_else(|error| self.retry(error, &request, Some(again)))?;
        Ok(ended.placed.event)
    }

    /// As [`submit`](Self::submit), for a caller who tracks the memory's uses.
    pub(crate) unsafe fn submit_tracked(&self, plan: Result<Plan<'_>>, request: &Request<'_>) -> Tracked {
        // SAFETY: The caller vouches for the memory.
        match plan.and_then(|plan| unsafe { self.carry_out(&plan, request) }) {
            Ok(ended) => Tracked { stamps: ended.stamp().into(), outcome: Ok(ended.placed.event) },
            Err(error) => Tracked { stamps: self.unfinished(), outcome: Err(error) },
        }
    }

    fn unfinished(&self) -> Stamps {
        let mut stamps = Stamps::default();
        self.add_unfinished_to(&mut stamps);
        stamps
    }

    #[inline]
    unsafe fn carry_out(&self, plan: &Plan<'_>, request: &Request<'_>) -> Result<Ended<'_>> {
        // SAFETY: The caller vouches for the memory.
        let attempt = || unsafe { self.attempt(plan, request) };
        // The first steps of a composite may have been taken.
        attempt().or_else(|error| self.retry(error, request, (!matches!(plan, Plan::Composite(_))).then_some(attempt)))
    }

    /// Makes room after a submission that the driver has refused for lack of it, and makes `attempt` if there is one.
    #[cold]
    fn retry<T>(&self, error: Error, request: &Request<'_>, attempt: Option<impl FnOnce() -> Result<T>>) -> Result<T> {
        // The error may then be that of earlier work, which is reported only once.
        let named = request.waits.iter().map(Event::timeline).chain(request.after.iter().map(Stamp::timeline));
        let follows_a_failure = named.chain(self.timelines()).any(|timeline| timeline.has_ever_failed());
        match attempt.filter(|_| !follows_a_failure) {
            Some(attempt) => self.device().retry_with_room(error, attempt),
            None => Err(self.device().give_up_after(error)),
        }
    }

    #[inline]
    unsafe fn attempt(&self, plan: &Plan<'_>, request: &Request<'_>) -> Result<Ended<'_>> {
        let timing = self.start_timing(request)?;
        let Plan::Home(op) = plan else {
            // SAFETY: The caller vouches for the memory.
            return unsafe { self.carry_out_in_sequence(plan, request, timing, None) };
        };
        let position = self.choose(request.waits);
        if let Some(lane) = self.home(position) {
            let step =
                Step { op, wanted: wanted(request, &timing), record_in: request.record_in, has_order_lock: false };
            let mut waits = Waits::default();
            if !request.waits.is_empty() || !request.after.is_empty() {
                self.add_requested(&mut waits, lane, op, request)?;
            }
            // SAFETY: The caller vouches for the memory.
            if let Some(placed) = unsafe { lane.append(&step, &mut waits) }? {
                return Ok(self.ended(lane, placed));
            }
        }
        // SAFETY: The caller vouches for the memory.
        unsafe { self.carry_out_in_sequence(plan, request, timing, Some(position)) }
    }

    fn add_requested<'a>(&self, waits: &mut Waits<'a>, lane: &Lane, op: &Op<'_>, request: &Request<'a>) -> Result<()> {
        waits.add(lane.waiter(), request.waits, request.after)?;
        if let Op::Copy { dst, src, .. } = *op
            && let Some(event) = self.wait_to_show(lane, dst, src, request.waits)
        {
            waits.add_event(lane.waiter(), event);
        }
        Ok(())
    }

    #[inline]
    fn start_timing(&self, request: &Request<'_>) -> Result<Option<Timing>> {
        let is_timed = request.wants_event && (request.wants_profile || self.options().profiling);
        is_timed.then(|| Timing::now(self.device())).transpose()
    }

    #[inline]
    fn ended<'a>(&self, lane: &'a Lane, placed: Placed) -> Ended<'a> {
        if placed.has_surplus {
            self.registry().tidy_later();
        }
        Ended { lane, placed }
    }

    /// `home` is the position of its home lane, if that has been chosen.
    #[inline(never)]
    unsafe fn carry_out_in_sequence(
        &self,
        plan: &Plan<'_>,
        request: &Request<'_>,
        timing: Option<Timing>,
        home: Option<usize>,
    ) -> Result<Ended<'_>> {
        let position = match plan {
            Plan::Offload(..) | Plan::Join { .. } => 0,
            Plan::Home(_) | Plan::Composite(_) => home.unwrap_or_else(|| self.choose(request.waits)),
        };
        let mut sequence = Sequence::begin(self, request, position, matches!(plan, Plan::Join { .. }), timing);
        // SAFETY: The caller vouches for the memory.
        unsafe {
            match plan {
                Plan::Home(op) => sequence.end_at_home(op, &[]),
                Plan::Offload(op, engine) => {
                    sequence.end(self.open_side(&sequence.order, self.device(), *engine, self.kind())?, op, &[])
                }
                Plan::Join { is_barrier } => sequence.join(*is_barrier),
                Plan::Composite(composite) => sequence.run(composite),
            }
        }
    }

    /// Has `task` run on the host in the order of the queue with this id.
    pub(crate) fn submit_host_task(&self, waits: &[Event], task: Job, queue: u64) -> Result<Event> {
        let request = Request { waits, wants_event: true, ..Request::default() };
        let host_task = HostTask::new(self.registry().watcher(), queue)?;
        let attempt = || {
            let mut sequence = Sequence::begin(self, &request, self.choose(waits), false, self.start_timing(&request)?);
            let start = sequence.start(true)?.placed.event.expect("the start was asked for an event");
            // SAFETY: The step names no memory.
            Ok((start, unsafe { sequence.end_at_home(&Op::Nothing, &[host_task.stamp()]) }?))
        };
        let (start, end) = attempt().or_else(|error| self.retry(error, &request, Some(attempt)))?;
        host_task.run_after(start.dependency(), task);
        Ok(end.placed.event.expect("the request wants an event"))
    }
}

#[inline]
fn wanted<'a>(request: &Request<'_>, timing: &'a Option<Timing>) -> Wanted<'a> {
    match timing {
        Some(timing) => Wanted::TimedEvent(timing),
        None if request.wants_event => Wanted::Event,
        None => Wanted::Nothing,
    }
}

/// The steps of one command, under the queue's order lock.
struct Sequence<'q, 'r> {
    lanes: &'q QueueLanes,
    order: OrderLock<'q>,
    request: &'r Request<'r>,
    timing: Option<Timing>,
    /// The position of its home lane.
    position: usize,
    /// The queue's own work that it follows. The first step takes it, with the request's waits.
    earlier: Option<SmallVec<[Stamp; 2]>>,
}

impl<'q, 'r> Sequence<'q, 'r> {
    fn begin(
        lanes: &'q QueueLanes,
        request: &'r Request<'r>,
        position: usize,
        joins: bool,
        timing: Option<Timing>,
    ) -> Self {
        let order = lanes.lock_order();
        if lanes.is_in_order() {
            lanes.homes().for_each(|lane| lane.require_order_lock(true));
        }
        let earlier = match joins || lanes.is_in_order() {
            true => lanes.timelines().map(Stamp::latest).collect(),
            false => order.iter().cloned().collect(),
        };
        Self { lanes, order, request, timing, position, earlier: Some(earlier) }
    }

    fn home(&self) -> Result<&'q Arc<Lane>> {
        self.lanes.open_home(&self.order, self.position)
    }

    /// Gives one step to a lane. The caller vouches for its memory.
    unsafe fn step(&mut self, lane: &'q Lane, op: &Op<'_>, after: &[Stamp], wants_event: bool) -> Result<Ended<'q>> {
        let mut waits = Waits::default();
        if let Some(earlier) = self.earlier.take() {
            self.lanes.add_requested(&mut waits, lane, op, self.request)?;
            waits.add(lane.waiter(), &[], &earlier)?;
        }
        waits.add(lane.waiter(), &[], after)?;
        let wanted = if wants_event { wanted(self.request, &self.timing) } else { Wanted::Nothing };
        let step = Step { op, wanted, record_in: self.request.record_in, has_order_lock: true };
        // SAFETY: The caller vouches for the memory.
        let placed = unsafe { lane.append(&step, &mut waits) }?;
        Ok(self.lanes.ended(lane, placed.expect("the order lock is ours")))
    }

    /// A first step that does nothing but wait for all that the command follows. A profile starts there.
    fn start(&mut self, needs_event: bool) -> Result<Ended<'q>> {
        // SAFETY: The step names no memory.
        let start = unsafe { self.step(self.home()?, &Op::Nothing, &[], needs_event || self.timing.is_some()) }?;
        if let Some((timing, event)) = self.timing.as_mut().zip(start.placed.event.as_ref()) {
            timing.start_at(event.signal());
        }
        Ok(start)
    }

    unsafe fn end(&mut self, lane: &'q Lane, op: &Op<'_>, after: &[Stamp]) -> Result<Ended<'q>> {
        // SAFETY: The caller vouches for the memory.
        unsafe { self.step(lane, op, after, self.request.wants_event) }
    }

    /// As [`end`](Self::end), on the home lane, which has then caught up with the queue.
    unsafe fn end_at_home(&mut self, op: &Op<'_>, after: &[Stamp]) -> Result<Ended<'q>> {
        // SAFETY: The caller vouches for the memory.
        unsafe { self.end(self.home()?, op, after) }.inspect(|ended| ended.lane.require_order_lock(false))
    }

    fn join(&mut self, is_barrier: bool) -> Result<Ended<'q>> {
        // SAFETY: The step names no memory.
        let ended = unsafe { self.end_at_home(&Op::Nothing, &[]) }?;
        if is_barrier {
            *self.order = Some(ended.stamp());
            self.lanes.homes().skip(1).for_each(|lane| lane.require_order_lock(true));
        }
        Ok(ended)
    }

    /// The caller vouches for the command's memory.
    unsafe fn run(&mut self, composite: &Composite) -> Result<Ended<'q>> {
        if let Some((earlier, scratch)) = self.earlier.as_mut().zip(composite.scratch()) {
            earlier.extend(scratch.uses().get().iter().cloned());
        }
        let start = self.start(false)?.stamp();
        let last = composite.submit(start, |runner, op, after| {
            let lane = match runner {
                Runner::Home => self.home()?,
                Runner::Side(device, engine) => {
                    self.lanes.open_side(&self.order, device, *engine, self.lanes.kind())?
                }
                Runner::Immediate(engine) => {
                    self.lanes.open_side(&self.order, self.lanes.device(), *engine, ListKind::Immediate)?
                }
            };
            // SAFETY: Each step stays within the caller's memory and the scratch, which is kept below.
            unsafe { self.step(lane, &op, after, false) }.map(|step| step.stamp())
        });
        // SAFETY: The step names no memory.
        let outcome = last.and_then(|last| unsafe { self.end_at_home(&Op::Nothing, &[last]) });
        if let Some(scratch) = composite.scratch() {
            // After a failure, no one step follows all the others.
            let is_user = |lane: &Lane| outcome.as_ref().map_or(true, |ended| std::ptr::eq(ended.lane, lane));
            for lane in self.lanes.all().filter(|lane| is_user(lane)) {
                scratch.uses().add(lane.timeline(), lane.timeline().submitted());
                lane.keep(scratch.clone());
            }
            self.lanes.registry().tidy_later();
        }
        outcome
    }
}
