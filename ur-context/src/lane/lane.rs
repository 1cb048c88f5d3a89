//! A lane's lock, and the two ways by which a command gets its number, its event and its place in a list.
//!
//! The shortcut takes a command of one append, for which nothing has to be kept, and does nothing else. Whatever makes
//! that wrong closes it through one word, `shortcut_limit`, which is worked out anew each time that the lock is released
//! after any other use. Only the loss of the device is tested apart, since any lane may learn of it.
//!
//! The lock covers appends, which may block in the driver, and polls. It is never held while the host waits for work.
//! Threads that are not submitting only try it, through [`Lane::visit`].

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{hint, thread};

use level_zero::{Appender, Events, ListKind};
use process_sync::{BriefGuard, BriefMutex, Mutex, MutexGuard};

use super::engine::EngineId;
use super::event::{Event, EventBody};
use super::op::Op;
use super::origin::Origin;
use super::profile::Timing;
use super::profiled::Begun;
use super::ring::{Ring, Vacant};
use super::signals::Purpose;
use super::stream::{Keepalive, Stream, raw_or_null};
use super::waits::{Waiter, Waits};
use super::{KEPT_EVENTS, KEPT_LISTS};
use crate::config::QueueSettings;
use crate::profiler::Cache;
use crate::timeline::{Dependency, Patience, SharedStamps, Signal, Timeline, Watcher};
use crate::{Device, Result, ranks};

/// A lane makes this many events before it asks the driver whether it can reuse one, so that one answer frees many.
const EVENTS_BEFORE_POLLING: usize = 32;
/// How long a visitor tries the lock. An append that does not block takes a few microseconds.
const VISITORS_PATIENCE: Duration = Duration::from_micros(50);
/// How long a visitor waits for another, which may only have been descheduled, before it takes it to be blocked.
const LONGEST_VISIT: Duration = Duration::from_millis(250);

pub(super) type EventRing = Ring<EventBody>;

/// What a command is to give its caller.
#[derive(Clone, Copy)]
pub(crate) enum Wanted<'a> {
    Nothing,
    Event,
    TimedEvent(&'a Timing),
}

/// One command for [`Lane::append`].
#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub(crate) op: &'a Op<'a>,
    pub(crate) wanted: Wanted<'a>,
    /// Where its stamp is recorded before the driver sees it.
    pub(crate) record_in: Option<&'a SharedStamps>,
    pub(crate) has_order_lock: bool,
}

/// A command that a lane has taken.
pub(crate) struct Placed {
    pub(crate) number: u64,
    pub(crate) event: Option<Event>,
    /// Whether the lane now holds more events or lists than it would keep when idle.
    pub(crate) has_surplus: bool,
}

/// What an attempt under the lock came to.
enum Attempt {
    Appended(Placed),
    /// If no earlier command is held, this is what the host has to wait for first.
    Held(Placed, Option<Dependency>),
    NeedsOrderLock,
    /// It would have to be held, and cannot be.
    NeedsGates,
}

/// When a recycled event may stand for another command.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reuse {
    /// As soon as nothing refers to it: an immediate list rebinds a counter-based event as it takes it.
    AtOnce,
    /// Once its last command has retired, too.
    Retired,
}

#[repr(C, align(64))]
pub(crate) struct Lane {
    /// Commands up to this number may take the shortcut, and after this one upkeep is due. 0 closes it.
    shortcut_limit: AtomicU64,
    waiter: Waiter,
    reuse: Reuse,
    locked: BriefMutex<Locked>,
    /// Whether the next command must go through its queue's order lock, because one on another lane comes first.
    needs_order_lock: AtomicBool,
    /// Whether the caller has the native handle, and may append to it at any time outside its calls on the queue.
    is_exposed: AtomicBool,
    /// Visitors queue here, so that one finds the lane's lock taken only by a submission or a wait.
    visitors: Mutex<()>,
    /// Whether the present visitor has outlasted [`LONGEST_VISIT`], so that others give up at once.
    is_visitor_blocked: AtomicBool,
    /// When the device's status was last asked for, in milliseconds since `opened`.
    last_status_check: AtomicU64,
    opened: Instant,
    this: Weak<Self>,
    origin: Arc<Origin>,
    device: Device,
    engine: EngineId,
    /// `None` if the ring is unused.
    ring_purpose: Option<Purpose>,
    purpose_without_work: Purpose,
    /// `None` if only waits retire commands.
    events_before_polling: Option<usize>,
}

#[repr(C)]
struct Locked {
    /// It is set unless `shortcut_limit` is 0.
    shortcut: MaybeUninit<Appender>,
    ring: EventRing,
    /// `None` once the lane has closed.
    stream: Option<Stream>,
}

impl Lane {
    pub(super) fn new(
        this: &Weak<Self>,
        (waiter, origin): (Waiter, Origin),
        (device, engine): (&Device, EngineId),
        mut stream: Stream,
        is_profiling: bool,
        settings: &QueueSettings,
    ) -> Self {
        let rebinds = stream.signals().mode(Purpose::Command).counter_based == Some(ListKind::Immediate);
        let reuse = if rebinds && !is_profiling { Reuse::AtOnce } else { Reuse::Retired };
        let purpose_without_work = stream.signals().purpose_without_work();
        let locked = Locked { shortcut: MaybeUninit::uninit(), ring: Ring::new(), stream: Some(stream) };
        Self {
            shortcut_limit: AtomicU64::new(0),
            waiter,
            reuse,
            locked: BriefMutex::new(ranks::LANE, locked).favouring_sleepers(),
            needs_order_lock: AtomicBool::new(true),
            is_exposed: AtomicBool::new(false),
            visitors: Mutex::new(ranks::LANE_VISITORS, ()),
            is_visitor_blocked: AtomicBool::new(false),
            last_status_check: AtomicU64::new(0),
            opened: Instant::now(),
            this: this.clone(),
            origin: Arc::new(origin),
            device: device.clone(),
            engine,
            ring_purpose: settings.cache_events.then_some(if is_profiling {
                Purpose::Profile
            } else {
                Purpose::Command
            }),
            purpose_without_work,
            events_before_polling: settings.event_cleanup_threshold.map(|most| most.min(EVENTS_BEFORE_POLLING)),
        }
    }

    #[inline(always)]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.waiter.timeline
    }

    #[inline]
    pub(crate) fn waiter(&self) -> &Waiter {
        &self.waiter
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn engine(&self) -> EngineId {
        self.engine
    }

    pub(crate) fn kind(&self) -> ListKind {
        self.waiter.kind
    }

    pub(super) fn watcher(&self) -> &Arc<Watcher> {
        &self.origin.watcher
    }

    pub(super) fn downgrade(&self) -> Weak<Self> {
        self.this.clone()
    }

    /// Appends a command that needs nothing kept, if the shortcut is open. Gives its number and, if `with_event`, an
    /// event without a profile. `append` makes one append, under the contract of [`Appender`].
    #[inline(always)]
    pub(crate) fn try_shortcut<E: From<level_zero::Error>>(
        &self,
        with_event: bool,
        append: impl FnOnce(Appender, Events<'_>) -> Result<(), E>,
    ) -> Option<Result<(u64, Option<Event>), E>> {
        let mut guard = self.locked.lock();
        let (timeline, limit) = (self.timeline(), self.shortcut_limit.load(Relaxed));
        let number = timeline.submitted() + 1;
        if number > limit || timeline.is_known_lost() {
            return None;
        }
        // SAFETY: The limit is not 0, so the list is set.
        let (list, ring) = (unsafe { guard.shortcut.assume_init() }, &mut guard.ring);
        let record = match (with_event, self.reuse) {
            (false, _) => None,
            (true, Reuse::AtOnce) => Some(ring.vacant(self.reusable_below())?),
            (true, Reuse::Retired) => {
                let record =
                    ring.vacant(self.reusable_below()).filter(|_| self.ring_purpose == Some(Purpose::Command))?;
                // SAFETY: Its command has retired, and no other waits on it.
                if let Err(error) = unsafe { record.body().signal().prepare_for_reuse() } {
                    return Some(Err(error.into()));
                }
                Some(record)
            }
        };
        let signal = record.as_ref().map_or(Events::NONE.signal, |record| record.body().native());
        if let Err(error) = append(list, Events { signal, waits: &[] }) {
            return Some(Err(error));
        }
        timeline.mark_submitted(number);
        let event = record.map(|record| Event::from_handle(record.issue(number)));
        if number == limit {
            self.do_upkeep(guard);
        }
        Some(Ok((number, event)))
    }

    #[cold]
    fn do_upkeep(&self, guard: BriefGuard<'_, Locked>) {
        self.run_locked(guard, |stream, _| stream.do_upkeep());
    }

    /// Takes any command, for which the caller vouches. Gives `None`, having done nothing, if the lane needs its
    /// queue's order lock and the step lacks it.
    #[inline]
    pub(crate) unsafe fn append(&self, step: &Step<'_>, waits: &mut Waits<'_>) -> Result<Option<Placed>> {
        let is_plain = waits.need_no_upkeep() && step.record_in.is_none() && !matches!(step.op, Op::Hint { .. });
        // SAFETY: The caller vouches for the command, which is not a hint and so takes one append.
        let append = |list, events: Events<'_>| unsafe {
            step.op.append(list, (&self.device, self.kind()), Events { waits: waits.handles(), ..events })
        };
        let shortcut = match step.wanted {
            Wanted::Nothing if is_plain => self.try_shortcut(false, append),
            Wanted::Event if is_plain && self.purpose_for(step.op) == Purpose::Command => {
                self.try_shortcut(true, append)
            }
            _ => None,
        };
        match shortcut {
            Some(appended) => appended.map(|(number, event)| Some(Placed { number, event, has_surplus: false })),
            // SAFETY: The caller vouches for the command.
            None => unsafe { self.append_or_hold(step, waits) },
        }
    }

    /// Of a command's event that needs no timestamps.
    #[inline]
    fn purpose_for(&self, op: &Op<'_>) -> Purpose {
        if op.does_no_work() { self.purpose_without_work } else { Purpose::Command }
    }

    /// As [`append`](Self::append), without trying the shortcut.
    #[inline(never)]
    pub(crate) unsafe fn append_or_hold(&self, step: &Step<'_>, waits: &mut Waits<'_>) -> Result<Option<Placed>> {
        loop {
            // SAFETY: The caller vouches for the command.
            let attempt = self.with_stream(|stream, ring| unsafe { self.place(stream, ring, step, waits) });
            let placed = match attempt.expect("a queue's lanes are open")? {
                Attempt::Appended(placed) | Attempt::Held(placed, None) => placed,
                Attempt::Held(placed, Some(awaited)) => {
                    self.resume_after(awaited, placed.number);
                    placed
                }
                Attempt::NeedsOrderLock => return Ok(None),
                Attempt::NeedsGates => {
                    self.append_held_behind_gates(u64::MAX)?;
                    self.replace_host_waits_by_gates(waits, self.timeline().submitted() + 1)?;
                    continue;
                }
            };
            if let (Some(event), Wanted::TimedEvent(timing)) = (&placed.event, step.wanted) {
                // SAFETY: This is the event's first handle.
                unsafe { event.set_timing(timing.clone()) };
            }
            return Ok(Some(placed));
        }
    }

    unsafe fn place(
        &self,
        stream: &mut Stream,
        ring: &mut EventRing,
        step: &Step<'_>,
        waits: &mut Waits<'_>,
    ) -> Result<Attempt> {
        if !step.has_order_lock && self.needs_order_lock() {
            return Ok(Attempt::NeedsOrderLock);
        }
        if self.timeline().take_marker_request() {
            stream.mark_end()?;
        }
        let begun = stream.profiled().and_then(|profiled| profiled.begin(step.op));
        // `None` if the command takes no event at all.
        let purpose = match step.wanted {
            _ if begun.is_some() => Some(Purpose::Profile),
            Wanted::Nothing => None,
            Wanted::Event => Some(self.purpose_for(step.op)),
            Wanted::TimedEvent(_) => Some(Purpose::Profile),
        };
        if let Some(profiled) = stream.profiled().filter(|_| purpose.is_some()) {
            profiled.count_request(Cache::Events);
        }
        if stream.is_holding() || !waits.on_host().is_empty() {
            // SAFETY: The caller vouches for the command.
            return unsafe { self.hold(stream, step, waits, purpose, begun) };
        }

        let list = stream.list()?;
        let (record, detached) = match purpose {
            None => (None, None),
            Some(purpose) if self.ring_purpose == Some(purpose) && begun.is_none() => {
                (Some(self.take_record(stream, ring, purpose)?), None)
            }
            Some(purpose) => (None, Some(stream.signals().for_append(purpose)?)),
        };
        let signal = raw_or_null(record.as_ref().map(|record| record.body().signal()).or(detached.as_ref()));
        let number = self.timeline().submitted() + 1;
        step.record_in.inspect(|stamps| stamps.add(self.timeline(), number));
        // SAFETY: The caller vouches for the command. The ring keeps its record's event, and the stream a detached one.
        unsafe { stream.append(list, step.op, waits, signal) }?;
        let event = match detached {
            Some(signal) => {
                stream.keep_signal(number, Arc::clone(&signal));
                self.detached_event(stream, step, (number, signal), begun)
            }
            None => record.map(|record| Event::from_handle(record.issue(number))),
        };
        stream.do_upkeep();
        Ok(Attempt::Appended(Placed { number, event, has_surplus: has_surplus(stream, ring) }))
    }

    unsafe fn hold(
        &self,
        stream: &mut Stream,
        step: &Step<'_>,
        waits: &mut Waits<'_>,
        purpose: Option<Purpose>,
        begun: Option<Begun>,
    ) -> Result<Attempt> {
        // A caller who has the list expects every command to be there already.
        // SAFETY: The caller vouches for the command.
        let Some(op) = (if self.is_exposed() { None } else { unsafe { step.op.save() }? }) else {
            return Ok(Attempt::NeedsGates);
        };
        let signal = purpose.map(|purpose| stream.signals().for_held(purpose)).transpose()?;
        let awaited = waits.on_host().last().filter(|_| !stream.is_holding()).cloned();
        // SAFETY: The caller vouches for the command.
        let number = unsafe { stream.hold(op, waits, signal.clone()) };
        step.record_in.inspect(|stamps| stamps.add(self.timeline(), number));
        let event = signal.and_then(|signal| self.detached_event(stream, step, (number, signal), begun));
        Ok(Attempt::Held(Placed { number, event, has_surplus: false }, awaited))
    }

    /// Gives a signal that is in no ring to whoever wanted it: the profiler, the caller, or both.
    fn detached_event(
        &self,
        stream: &mut Stream,
        step: &Step<'_>,
        (number, signal): (u64, Arc<Signal>),
        begun: Option<Begun>,
    ) -> Option<Event> {
        if let Some((profiled, begun)) = stream.profiled().zip(begun) {
            profiled.submitted(begun, number, &signal);
        }
        (!matches!(step.wanted, Wanted::Nothing)).then(|| Event::detached(signal, &self.origin, number))
    }

    /// The events of commands below this number may stand for others.
    #[inline(always)]
    fn reusable_below(&self) -> u64 {
        if self.reuse == Reuse::AtOnce { u64::MAX } else { self.timeline().retired() + 1 }
    }

    /// A record whose event can be signalled.
    fn take_record<'a>(
        &self,
        stream: &mut Stream,
        ring: &'a mut EventRing,
        purpose: Purpose,
    ) -> Result<Vacant<'a, EventBody>> {
        let below = || self.reusable_below();
        let mut is_found = ring.find_vacant(below());
        if !is_found && self.events_before_polling.is_some_and(|least| ring.len() >= least) {
            if !stream.reclaim_batches()? {
                self.poll_events(ring, below())?;
            }
            stream.release_signals();
            is_found = ring.find_vacant(below());
        }
        if !is_found {
            return Ok(ring.grow(EventBody::new(stream.signals().for_append(purpose)?, &self.origin)));
        }
        let record = ring.vacant(below()).expect("only a handle can put a record to use");
        // SAFETY: Nothing waits on the event. Unless it needs no reset, its command has retired.
        unsafe { record.body().signal().prepare_for_reuse() }?;
        Ok(record)
    }

    /// Asks about an old event and, if that has been signalled, about the newest. The very oldest would free only itself.
    /// A lane with [`Reuse::AtOnce`] never needs this.
    fn poll_events(&self, ring: &EventRing, below: u64) -> Result<()> {
        for (number, body) in ring.old_and_newest(EVENTS_BEFORE_POLLING / 2, below) {
            if !body.signal().wait(Duration::ZERO)? {
                break;
            }
            self.timeline().retire(number);
        }
        Ok(())
    }

    /// Runs `action` under the lock, unless the lane has closed.
    #[inline]
    pub(super) fn with_stream<T>(&self, action: impl FnOnce(&mut Stream, &mut EventRing) -> T) -> Option<T> {
        self.run_locked(self.locked.lock(), action).0
    }

    /// As [`with_stream`](Self::with_stream), for a thread that is not submitting. The outer `None` means it gave up.
    pub(super) fn visit<T>(
        &self,
        patience: Patience,
        action: impl FnOnce(&mut Stream, &mut EventRing) -> T,
    ) -> Option<Option<T>> {
        if patience == Patience::Wait {
            return Some(self.with_stream(action));
        }
        let turn = self.visitors.try_lock().or_else(|| self.await_turn())?;
        self.is_visitor_blocked.store(false, Relaxed);
        let guard = self.locked.try_lock().or_else(|| self.keep_trying())?;
        let (outcome, keepalives) = self.run_locked(guard, action);
        drop((turn, keepalives));
        Some(outcome)
    }

    #[cold]
    fn await_turn(&self) -> Option<MutexGuard<'_, ()>> {
        let start = Instant::now();
        while !self.is_visitor_blocked.load(Relaxed) {
            if start.elapsed() > VISITORS_PATIENCE {
                thread::sleep(VISITORS_PATIENCE);
            }
            if let Some(turn) = self.visitors.try_lock() {
                return Some(turn);
            }
            if start.elapsed() > LONGEST_VISIT {
                self.is_visitor_blocked.store(true, Relaxed);
            }
        }
        None
    }

    #[cold]
    fn keep_trying(&self) -> Option<BriefGuard<'_, Locked>> {
        let start = Instant::now();
        while start.elapsed() < VISITORS_PATIENCE {
            hint::spin_loop();
            if let Some(guard) = self.locked.try_lock() {
                return Some(guard);
            }
        }
        None
    }

    /// Whatever `action` did, what has retired is then let go, and the shortcut opened if it can be. The lock is
    /// released before the caller drops the keepalives.
    #[inline]
    fn run_locked<T>(
        &self,
        mut guard: BriefGuard<'_, Locked>,
        action: impl FnOnce(&mut Stream, &mut EventRing) -> T,
    ) -> (Option<T>, Option<Vec<Keepalive>>) {
        let Locked { shortcut, ring, stream: Some(stream), .. } = &mut *guard else { return (None, None) };
        self.close_shortcut();
        stream.note_shortcut_commands();
        let outcome = action(stream, ring);
        stream.release_signals();
        stream.put_off_marker_if_idle();
        let keepalives = stream.take_retired_keepalives();
        self.timeline().mark_leftovers(stream.keeps_anything());
        if !self.needs_order_lock()
            && !self.timeline().wants_marker()
            && let Some((list, limit)) = stream.shortcut()
        {
            shortcut.write(list);
            self.shortcut_limit.store(limit, Relaxed);
        }
        (Some(outcome), keepalives)
    }

    /// Any thread may do this at any time.
    pub(super) fn close_shortcut(&self) {
        self.shortcut_limit.store(0, Relaxed);
    }

    /// Runs `action` under the lock, whether or not the lane has closed. It may close it, by taking the stream.
    pub(super) fn with_parts<T>(&self, action: impl FnOnce(&mut Option<Stream>, &mut EventRing) -> T) -> T {
        let Locked { stream, ring, .. } = &mut *self.locked.lock();
        self.close_shortcut();
        action(stream, ring)
    }

    #[inline]
    pub(crate) fn needs_order_lock(&self) -> bool {
        self.needs_order_lock.load(Relaxed)
    }

    /// Sends the lane's commands through the queue's order lock, which the caller holds, or stops doing so.
    pub(crate) fn require_order_lock(&self, is_required: bool) {
        if self.needs_order_lock() != is_required {
            self.with_stream(|_, _| self.needs_order_lock.store(is_required, Relaxed));
        }
    }

    pub(super) fn is_exposed(&self) -> bool {
        self.is_exposed.load(Relaxed)
    }

    pub(super) fn mark_exposed(&self) {
        self.with_stream(|_, _| self.is_exposed.store(true, Relaxed));
    }

    /// Whether `period` has passed since the last time that this said yes.
    pub(super) fn is_status_check_due(&self, period: Duration) -> bool {
        let now = self.opened.elapsed().as_millis() as u64;
        let advance = |last: u64| (now >= last + period.as_millis() as u64).then_some(now);
        self.last_status_check.fetch_update(Relaxed, Relaxed, advance).is_ok()
    }

    /// Keeps something until all commands so far have retired.
    pub(crate) fn keep(&self, keepalive: Keepalive) {
        self.with_stream(|stream, _| {
            stream.keep_alive(keepalive);
            stream.do_upkeep();
        });
    }
}

/// Whether a lane holds more than it would keep when idle.
#[inline]
pub(super) fn has_surplus(stream: &mut Stream, ring: &EventRing) -> bool {
    ring.len() > KEPT_EVENTS || stream.lists().batches_in_flight() > KEPT_LISTS
}
