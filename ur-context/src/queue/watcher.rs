//! What the host does when a context's work passes a point: open a gate, or start a callback.
//!
//! The service thread polls the points, ever less often while nothing happens. A thread that waits for work polls them
//! too. That is quicker, and it still works while the process exits, when the service thread has stopped.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use event_cache::EventKey;
use level_zero::EventMode;
use process_sync::{Condvar, Mutex};

use super::lane::Lane;
use super::stamp::{ATTEMPTS, Point, Signal, is_final};
use super::workers::{self, Workers};
use super::{Shared, next_id, rank};
use crate::Result;
use crate::service::Scheduler;

const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

thread_local! {
    /// The arrival number of the host task that this thread ran last. It has no destructor, so it works at any time.
    static RUNNING: Cell<u64> = const { Cell::new(0) };
}

/// A plain event that a lane waits on and the host signals.
pub(super) struct Gate {
    signal: Arc<Signal>,
    lane: Arc<Lane>,
    /// The first command that may be behind it.
    from: u64,
}

impl Gate {
    pub(super) fn new(shared: &Shared, lane: &Arc<Lane>) -> Result<Self> {
        let mut mode = EventMode::default();
        mode.host_visible = true;
        let event = shared.events.supply(&EventKey::new(vec![lane.device.native().clone()], mode, None)).acquire()?;
        Ok(Self { signal: Arc::new(Signal::Cached(event)), lane: Arc::clone(lane), from: lane.submitted() + 1 })
    }

    pub(super) fn signal(&self) -> Arc<Signal> {
        Arc::clone(&self.signal)
    }

    /// Commands cannot be withdrawn, so those behind a failure run all the same, and their events report it.
    fn spoil(&self, error: level_zero::Error) {
        self.lane.spoil(self.from, error);
    }
}

enum Action {
    Bridge(Gate),
    /// Runs the callback, and then opens the gate.
    HostTask(Box<dyn FnOnce() + Send>, Gate),
    Notify(Box<dyn FnOnce(Result<()>) + Send>),
}

struct Watch {
    point: Point,
    action: Action,
    failures: u32,
}

pub(super) struct Watcher {
    agenda: Mutex<Agenda>,
    task_ended: Condvar,
    /// How many gates are shut. It changes only under the lock.
    shut_gates: AtomicUsize,
    workers: Arc<Workers>,
    scheduler: Scheduler,
}

#[derive(Default)]
struct Agenda {
    /// By lane, number and arrival, so that a round asks about only one unfinished point of each lane.
    watches: BTreeMap<[u64; 3], Watch>,
    /// The gates of the host tasks that a thread has been given, by arrival.
    started: BTreeMap<u64, Gate>,
    /// Gates that the driver refused to signal, to be tried again.
    stuck: Vec<Gate>,
    /// How many signals in a row it has refused, and its last answer.
    refusals: Option<(u32, level_zero::Error)>,
    /// The pause before the service thread's next round, if one is scheduled.
    pause: Option<Duration>,
}

impl Watcher {
    pub(super) fn new(scheduler: &Scheduler) -> Self {
        let (agenda, workers) = (Mutex::new(rank::WATCHER, Agenda::default()), Arc::new(Workers::new()));
        Self {
            agenda,
            task_ended: Condvar::new(),
            shut_gates: AtomicUsize::new(0),
            workers,
            scheduler: scheduler.clone(),
        }
    }

    pub(super) fn bridge(&self, point: Point, gate: Gate) {
        self.add(point, Action::Bridge(gate));
    }

    pub(super) fn host_task(&self, point: Point, task: Box<dyn FnOnce() + Send>, gate: Gate) {
        self.add(point, Action::HostTask(task, gate));
    }

    pub(super) fn notify(&self, point: Point, callback: Box<dyn FnOnce(Result<()>) + Send>) {
        self.add(point, Action::Notify(callback));
    }

    fn add(&self, point: Point, action: Action) {
        let arrival = next_id();
        let key = [point.lane.as_ref().map_or(arrival, |lane| lane.id), point.number, arrival];
        let mut agenda = self.agenda.lock();
        if !matches!(action, Action::Notify(_)) {
            self.shut_gates.fetch_add(1, Ordering::Relaxed);
        }
        agenda.watches.insert(key, Watch { point, action, failures: 0 });
        self.hurry(&mut agenda);
    }

    /// Has the service thread look soon, and then often.
    fn hurry(&self, agenda: &mut Agenda) {
        if agenda.pause.replace(SHORTEST_PAUSE).is_none() {
            self.schedule(agenda, SHORTEST_PAUSE);
        }
    }

    fn schedule(&self, agenda: &mut Agenda, pause: Duration) {
        agenda.pause = self.scheduler.after(pause, |context| Shared::of(context).watcher.serve()).then_some(pause);
    }

    fn serve(self: &Arc<Self>) {
        let mut agenda = self.agenda.lock();
        let progressed = self.round(&mut agenda);
        let last = agenda.pause.take().unwrap_or(SHORTEST_PAUSE);
        if !agenda.watches.is_empty() || !agenda.stuck.is_empty() {
            self.schedule(&mut agenda, if progressed { SHORTEST_PAUSE } else { (last * 2).min(LONGEST_PAUSE) });
        }
    }

    /// Acts on every point that has been passed, and says whether there was any.
    fn round(self: &Arc<Self>, agenda: &mut Agenda) -> bool {
        mem::take(&mut agenda.stuck).into_iter().for_each(|gate| self.open(agenda, gate));
        let (mut from, before) = ([0; 3], agenda.watches.len());
        while let Some((&key, watch)) = agenda.watches.range_mut(from..).next() {
            let acted = watch.outcome().is_some_and(|outcome| self.act(agenda, key, outcome));
            from = if acted { key } else { [key[0] + 1, 0, 0] };
        }
        agenda.watches.len() < before
    }

    /// Carries out a watch, unless it needs a thread that cannot be started now.
    fn act(self: &Arc<Self>, agenda: &mut Agenda, key: [u64; 3], outcome: level_zero::Result<()>) -> bool {
        let Entry::Occupied(watch) = agenda.watches.entry(key) else { return false };
        let action = &watch.get().action;
        if let (Action::Bridge(gate) | Action::HostTask(_, gate), Err(error)) = (action, outcome) {
            gate.spoil(error);
        }
        let vacancy = match action {
            Action::Bridge(_) => None,
            _ => match self.workers.vacancy() {
                None => return false,
                vacancy => vacancy,
            },
        };
        match (watch.remove().action, vacancy) {
            (Action::Notify(callback), Some(vacancy)) => vacancy.fill(move || callback(outcome.map_err(Into::into))),
            (Action::HostTask(task, gate), Some(vacancy)) => {
                let (watcher, [.., id]) = (Arc::clone(self), key);
                agenda.started.insert(id, gate);
                vacancy.fill(move || {
                    RUNNING.set(id);
                    workers::run_guarded(move || {
                        if outcome.is_ok() {
                            task()
                        }
                    });
                    watcher.end_host_task();
                });
            }
            (Action::Bridge(gate), _) => self.open(agenda, gate),
            (_, None) => unreachable!("a callback has a vacancy"),
        }
        true
    }

    /// Opens the gate of the host task that this thread is running, if it is. A task that drops the context's last
    /// handle gets here early, since the teardown would otherwise wait for the task that it is part of.
    pub(super) fn end_host_task(&self) {
        let mut agenda = self.agenda.lock();
        if let Some(gate) = agenda.started.remove(&RUNNING.get()) {
            self.open(&mut agenda, gate);
            self.task_ended.notify_all();
            if !agenda.watches.is_empty() || !agenda.stuck.is_empty() {
                self.hurry(&mut agenda);
            }
        }
    }

    /// As [`end_host_task`](Self::end_host_task), if the task is a command of `lane`, which it is about to wait for.
    pub(super) fn end_host_task_on(&self, lane: &Arc<Lane>) {
        let is_its_task =
            self.agenda.lock().started.get(&RUNNING.get()).is_some_and(|gate| Arc::ptr_eq(&gate.lane, lane));
        if is_its_task {
            self.end_host_task();
        }
    }

    fn open(&self, agenda: &mut Agenda, gate: Gate) {
        match gate.signal.signal() {
            Err(error) if !is_final(&error) => {
                agenda.refusals = Some((agenda.refusals.map_or(1, |(count, _)| count.saturating_add(1)), error));
                return agenda.stuck.push(gate);
            }
            Err(error) => gate.spoil(error),
            Ok(()) => {}
        }
        agenda.refusals = None;
        self.shut_gates.fetch_sub(1, Ordering::Relaxed);
    }

    /// Makes a round, unless another thread is making one. Fails if the driver keeps a gate shut, so that a waiter
    /// reports that instead of hanging.
    fn help(self: &Arc<Self>) -> level_zero::Result<bool> {
        let Some(mut agenda) = self.agenda.try_lock() else { return Ok(false) };
        let progressed = self.round(&mut agenda);
        agenda.refusals.filter(|&(count, _)| count >= ATTEMPTS).map_or(Ok(progressed), |(_, error)| Err(error))
    }

    /// Calls `wait`, which takes a time limit, until it says yes or `limit` has passed.
    pub(super) fn block(
        self: &Arc<Self>,
        limit: Duration,
        wait: impl Fn(Duration) -> level_zero::Result<bool>,
    ) -> level_zero::Result<bool> {
        let (mut pause, mut left) = (SHORTEST_PAUSE, limit);
        let start = (limit != Duration::MAX && !limit.is_zero()).then(Instant::now);
        loop {
            let mut slice = left;
            if self.shut_gates.load(Ordering::Relaxed) > 0 {
                pause = if self.help()? { SHORTEST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
                slice = left.min(pause);
            }
            if wait(slice)? {
                return Ok(true);
            }
            left = start.map_or(limit, |start| limit.saturating_sub(start.elapsed()));
            if left.is_zero() {
                return Ok(false);
            }
        }
    }

    /// Lets go of every driver object, after the context's lanes have closed.
    pub(super) fn close(self: &Arc<Self>) {
        let mut agenda = self.agenda.lock();
        self.round(&mut agenda);
        // A lost lane closes without waiting for its host tasks, which may still be using the context's memory.
        while !agenda.started.is_empty() {
            self.task_ended.wait(&mut agenda);
        }
        // What is left waits for events of others, or is behind lanes that were lost.
        let left = mem::take(&mut *agenda);
        drop(agenda);
        drop(left);
        self.workers.close();
    }
}

impl Watch {
    /// How the work before the point ended, if it has.
    fn outcome(&mut self) -> Option<level_zero::Result<()>> {
        let polled = self.point.poll();
        self.failures = if polled.is_err() { self.failures + 1 } else { 0 };
        match polled {
            Ok(passed) => passed.then_some(Ok(())),
            Err(error) => (is_final(&error) || self.failures >= ATTEMPTS).then_some(Err(error)),
        }
    }
}
