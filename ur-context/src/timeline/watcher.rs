//! What the host does when work passes a point: start a callback, append held commands, or open a gate.
//!
//! The watching thread polls the points, ever less often while nothing happens. A thread that itself ends a wait looks
//! at once. Threads that wait for held commands sleep here. No driver call is made under the lock.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use process_sync::{Condvar, Mutex};

use super::dependency::Dependency;
use super::progress::{Timeline, next_id};
use super::signal::Signal;
use super::stamp::{ATTEMPTS, Stamp};
use crate::threads::{self, Job, Promise, Scheduler, Workers};
use crate::{Error, Result, ranks};

const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// How often a waiting thread makes sure that the watches are still being attended to, and that the device is not
/// lost. Intel's driver notices a hang only in a wait of over half a second, and only of a list's main engine.
const LONGEST_SLEEP: Duration = Duration::from_millis(750);

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

/// How far a command must have come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Until {
    /// It is no longer held.
    Appended,
    Finished,
}

pub(crate) enum Action {
    /// Appends the held commands of the timeline with this id.
    Resume(Job, u64),
    /// Runs a host task, which is told whether the work before it succeeded. It has the timeline with this id.
    Task(Promise, Callback, u64),
    /// Runs a completion callback. It alone gives up on work that cannot be polled, since no command follows it.
    Notify(Promise, Callback),
    /// The same for a callback that only wakes a future, and so needs no thread of its own.
    Wake(Promise, Callback),
    /// Signals a gate: a plain event that this command waits for on the device. The command inherits any failure.
    Open(Arc<Signal>, Stamp),
}

struct Watch {
    awaited: Dependency,
    action: Action,
    failed_polls: u32,
}

/// A timeline's id, what is awaited of which command, and the order of arrival.
type Key = (u64, Until, u64, u64);

pub(crate) struct Watcher {
    agenda: Mutex<Agenda>,
    changed: Condvar,
    shut_gates: AtomicUsize,
    workers: Arc<Workers>,
    scheduler: Scheduler,
}

#[derive(Default)]
struct Agenda {
    watches: BTreeMap<Key, Watch>,
    /// How many watches have been taken out, and are being acted on.
    acting: usize,
    /// The waits that are under way, by ticket.
    waits: BTreeMap<u64, Wait>,
    /// The pause before the next round, if one is scheduled.
    pause: Option<Duration>,
    sleepers: usize,
}

/// A thread's wait for a timeline, with the errors of the calls that have failed to move that timeline on.
struct Wait {
    timeline: u64,
    failures: u32,
    last_error: Option<Error>,
}

impl Agenda {
    /// A timeline's id, and those of all that wait for it on the host. `None` if a gate is among them, since that may
    /// stall any lane of its engine.
    fn held_up_by(&self, timeline: u64) -> Option<BTreeSet<u64>> {
        let (mut found, mut unvisited) = (BTreeSet::from([timeline]), vec![timeline]);
        while let Some(id) = unvisited.pop() {
            for until in [Until::Appended, Until::Finished] {
                for (_, watch) in self.watches.range(keys_of(id, until)) {
                    match watch.action {
                        Action::Resume(_, next) | Action::Task(.., next) if found.insert(next) => unvisited.push(next),
                        Action::Open(..) => return None,
                        _ => {}
                    }
                }
            }
        }
        Some(found)
    }
}

impl Watcher {
    pub(crate) fn new() -> Arc<Self> {
        let scheduler = Scheduler::watching();
        Arc::new(Self {
            agenda: Mutex::new(ranks::WATCHES, Agenda::default()),
            changed: Condvar::new(),
            shut_gates: AtomicUsize::new(0),
            workers: Workers::new(scheduler.clone()),
            scheduler,
        })
    }

    /// Makes sure of a thread for a user's code.
    pub(crate) fn promise(&self) -> Result<Promise> {
        self.workers.promise()
    }

    pub(crate) fn watch(self: &Arc<Self>, awaited: Dependency, until: Until, action: Action) {
        if let Action::Open(..) = action {
            self.shut_gates.fetch_add(1, Ordering::Relaxed);
        }
        let timeline = Arc::clone(awaited.stamp().timeline());
        self.insert(until, Watch { awaited, action, failed_polls: 0 });
        self.note_progress(&timeline);
        threads::attend_to_watches();
    }

    fn insert(self: &Arc<Self>, until: Until, watch: Watch) {
        let stamp = watch.awaited.stamp();
        let key = (stamp.timeline().id(), until, stamp.number(), next_id());
        let mut agenda = self.agenda.lock();
        agenda.watches.insert(key, watch);
        if agenda.pause.replace(SHORTEST_PAUSE).is_none() {
            self.schedule_round(&mut agenda, SHORTEST_PAUSE);
        }
    }

    /// Notes a failed attempt to append a timeline's held commands, and has it made again shortly.
    pub(crate) fn retry(self: &Arc<Self>, timeline: &Timeline, error: Error, resume: Job) {
        self.note_failure(timeline.id(), error);
        let watcher = Arc::clone(self);
        self.scheduler.after(LONGEST_PAUSE, move || {
            watcher.agenda.lock().acting += 1;
            watcher.resume(resume);
        });
    }

    /// Acts on what is known of a timeline, without asking the driver, and wakes the threads that wait for it.
    pub(crate) fn note_progress(self: &Arc<Self>, timeline: &Timeline) {
        for until in [Until::Appended, Until::Finished] {
            let first_if_due = || {
                let agenda = self.agenda.lock();
                agenda
                    .watches
                    .range(keys_of(timeline.id(), until))
                    .next()
                    .map(|(&key, _)| key)
                    .filter(|&key| is_known_due(timeline, key))
            };
            while first_if_due().is_some_and(|key| self.act(key, Ok(()))) {}
        }
        self.wake_sleepers(&self.agenda.lock());
    }

    fn schedule_round(self: &Arc<Self>, agenda: &mut Agenda, pause: Duration) {
        let watcher = Arc::clone(self);
        let round_and_again = move || {
            let has_acted = watcher.round();
            let mut agenda = watcher.agenda.lock();
            let last = agenda.pause.take().unwrap_or(SHORTEST_PAUSE);
            if !agenda.watches.is_empty() {
                watcher
                    .schedule_round(&mut agenda, if has_acted { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(2 * last) });
            }
        };
        agenda.pause = self.scheduler.after(pause, round_and_again).then_some(pause);
    }

    /// Acts on every watch that is due, asking about one unfinished command of each timeline. Says whether it acted.
    fn round(self: &Arc<Self>) -> bool {
        let first_after = |bound: Bound<Key>| {
            let agenda = self.agenda.lock();
            agenda.watches.range((bound, Bound::Unbounded)).next().map(|(&key, watch)| (key, watch.awaited.clone()))
        };
        let (mut bound, mut has_acted) = (Bound::Unbounded, false);
        while let Some((key @ (id, until, ..), awaited)) = first_after(bound) {
            let is_due = match until {
                Until::Appended => Ok(is_known_due(awaited.stamp().timeline(), key)),
                Until::Finished => awaited.poll(),
            };
            let acted = match is_due {
                Ok(is_due) => is_due && self.act(key, Ok(())),
                // The device is lost, which the action learns from the timeline.
                Err(_) if awaited.stamp().is_retired() => self.act(key, Ok(())),
                Err(error) => self.gives_up_after_failed_poll(key, &error) && self.act(key, Err(error)),
            };
            bound = Bound::Excluded(if acted { key } else { (id, until, u64::MAX, u64::MAX) });
            has_acted |= acted;
        }
        has_acted
    }

    /// A failed poll says nothing about the work, so whatever comes after that work goes on waiting.
    fn gives_up_after_failed_poll(&self, key: Key, error: &Error) -> bool {
        if let Some(Watch { action: Action::Notify(..) | Action::Wake(..), failed_polls, .. }) =
            self.agenda.lock().watches.get_mut(&key)
        {
            *failed_polls += 1;
            return *failed_polls >= ATTEMPTS;
        }
        self.note_failure(key.0, error.clone());
        false
    }

    /// Carries out a watch, unless another thread has. Returns false if it has to be tried again.
    fn act(self: &Arc<Self>, key: Key, polled: Result<()>) -> bool {
        let mut agenda = self.agenda.lock();
        let Some(Watch { awaited, action, .. }) = agenda.watches.remove(&key) else { return true };
        agenda.acting += 1;
        drop(agenda);
        let (timeline, number) = (Arc::clone(awaited.stamp().timeline()), awaited.stamp().number());
        let mut is_done = true;
        match action {
            Action::Resume(job, _) => {
                drop(awaited);
                self.resume(job);
                return true;
            }
            Action::Task(thread, task, _) => {
                drop(awaited);
                thread.run_task(Box::new(move || task(timeline.fault_at(number))));
            }
            Action::Notify(thread, callback) => {
                drop(awaited);
                thread.run_callback(Box::new(move || callback(polled.and_then(|()| timeline.report(number)))));
            }
            Action::Wake(thread, callback) => {
                drop(awaited);
                thread.run_brief(Box::new(move || callback(polled.and_then(|()| timeline.report(number)))));
            }
            Action::Open(gate, behind) => is_done = self.open(awaited, gate, behind),
        }
        self.stop_acting();
        is_done
    }

    /// The caller has counted it as acting.
    fn resume(self: &Arc<Self>, job: Job) {
        let watcher = Arc::clone(self);
        self.workers.run_now(Box::new(move || {
            threads::run_guarded(job);
            watcher.stop_acting();
        }));
    }

    fn open(self: &Arc<Self>, awaited: Dependency, gate: Arc<Signal>, behind: Stamp) -> bool {
        // A command that has been appended cannot be withdrawn, so it runs all the same, and reports the failure.
        if let Err(error) = awaited.stamp().timeline().fault_at(awaited.stamp().number()) {
            behind.timeline().fail(behind.number(), &error);
        }
        match behind.timeline().noting_loss(gate.signal().map_err(Error::from)) {
            Err(error) if !error.is_final() => {
                let source = awaited.stamp().timeline().id();
                self.insert(Until::Finished, Watch { awaited, action: Action::Open(gate, behind), failed_polls: 0 });
                self.note_failure(source, error);
                false
            }
            _ => {
                self.shut_gates.fetch_sub(1, Ordering::Relaxed);
                true
            }
        }
    }

    fn stop_acting(&self) {
        let mut agenda = self.agenda.lock();
        agenda.acting -= 1;
        self.wake_sleepers(&agenda);
    }

    /// Tells the waits that depend on this timeline of a call that failed to move it on.
    fn note_failure(&self, timeline: u64, error: Error) {
        // A lost device holds nothing up, and a wait would take the loss for that of its own.
        if error.is_final() {
            return;
        }
        let mut agenda = self.agenda.lock();
        let held_up = agenda.held_up_by(timeline);
        for wait in agenda.waits.values_mut() {
            if held_up.as_ref().is_none_or(|held_up| held_up.contains(&wait.timeline)) {
                (wait.failures, wait.last_error) = (wait.failures.saturating_add(1), Some(error.clone()));
            }
        }
        self.wake_sleepers(&agenda);
    }

    fn wake_sleepers(&self, agenda: &Agenda) {
        if agenda.sleepers > 0 {
            self.changed.notify_all();
        }
    }

    /// Sleeps until a command is no longer held or `limit` has passed, and says whether it has been appended.
    #[inline]
    pub(crate) fn wait_until_appended(&self, timeline: &Timeline, number: u64, limit: Duration) -> Result<bool> {
        if !timeline.is_held(number) {
            return Ok(true);
        }
        self.wait_in_slices(timeline, limit, &|slice| {
            let mut agenda = self.agenda.lock();
            if timeline.is_held(number) && !slice.is_zero() {
                agenda.sleepers += 1;
                self.changed.wait_until(&mut agenda, Instant::now() + slice);
                agenda.sleepers -= 1;
            }
            Ok(!timeline.is_held(number))
        })
    }

    /// Calls `wait`, which blocks in the driver for at most the time that it is given, for up to `limit` in all.
    #[inline]
    pub(crate) fn wait_in_driver(
        &self,
        timeline: &Timeline,
        limit: Duration,
        wait: impl Fn(Duration) -> level_zero::Result<bool>,
    ) -> Result<bool> {
        let mut left = limit;
        if self.shut_gates.load(Ordering::Relaxed) == 0 {
            let first = if timeline.waits_miss_hangs() { limit.min(LONGEST_SLEEP) } else { limit };
            let is_over = wait(first)?;
            if is_over || first == limit {
                return Ok(is_over);
            }
            left -= first;
            timeline.check_device()?;
        }
        self.wait_in_slices(timeline, left, &|slice| Ok(wait(slice)? || timeline.check_device().map(|()| false)?))
    }

    /// Calls `wait` until it says yes or `limit` has passed. It fails, instead of hanging, if the calls that would end
    /// the wait keep failing.
    #[cold]
    fn wait_in_slices(
        &self,
        timeline: &Timeline,
        limit: Duration,
        wait: &dyn Fn(Duration) -> Result<bool>,
    ) -> Result<bool> {
        let (start, ticket) = (Instant::now(), next_id());
        self.agenda.lock().waits.insert(ticket, Wait { timeline: timeline.id(), failures: 0, last_error: None });
        let outcome = loop {
            let slice = if threads::attend_to_watches() { LONGEST_SLEEP } else { LONGEST_PAUSE };
            let left = limit.saturating_sub(start.elapsed());
            let outcome = wait(left.min(slice));
            if !matches!(outcome, Ok(false)) {
                break outcome;
            }
            if let Wait { failures: ATTEMPTS.., last_error: Some(error), .. } = &self.agenda.lock().waits[&ticket] {
                break Err(error.clone());
            }
            if left.is_zero() {
                break outcome;
            }
        };
        self.agenda.lock().waits.remove(&ticket);
        outcome
    }

    /// Starts the callbacks that are due, and lets go of every driver object, once the context's lanes have closed.
    pub(crate) fn close(self: &Arc<Self>) {
        self.scheduler.close();
        self.round();
        let mut agenda = self.agenda.lock();
        agenda.sleepers += 1;
        while agenda.acting > 0 {
            self.changed.wait(&mut agenda);
        }
        // What is left waits for events of others.
        let left = mem::take(&mut agenda.watches);
        drop(agenda);
        drop(left);
        self.workers.close();
    }
}

fn keys_of(timeline: u64, until: Until) -> RangeInclusive<Key> {
    (timeline, until, 0, 0)..=(timeline, until, u64::MAX, u64::MAX)
}

fn is_known_due(timeline: &Timeline, (_, until, number, _): Key) -> bool {
    match until {
        Until::Appended => !timeline.is_held(number),
        Until::Finished => timeline.has_retired(number),
    }
}
