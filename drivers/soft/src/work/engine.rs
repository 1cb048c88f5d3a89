//! The threads that run submitted work, one for each queue group of each device that has been given any.
//!
//! One lock covers all pipelines, and is not held while a job runs. An engine with nothing to do sleeps, and ends after
//! a while, so an idle driver has no threads.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use process_sync::unranked::{Condvar, Mutex, MutexGuard};
use zectx_front::{DeviceId, Error, Result, Timeout};

use super::Machine;
use super::event::Signal;
use super::pipeline::{Pipeline, Started, Step};

const IDLE_LIFETIME: Duration = Duration::from_secs(2);
/// How long one wait lasts before Intel's driver asks whether the device has hung.
const HANG_CHECK: Duration = Duration::from_millis(500);

/// A device and one of its queue groups.
pub(super) type EngineId = (DeviceId, u32);

#[derive(Clone, Copy)]
pub(super) struct PipelineId {
    pub(super) engine: EngineId,
    pub(super) number: u64,
    /// Pipelines with the same one start their steps in the order of submission.
    pub(super) order: u64,
}

#[derive(Default)]
struct Engine {
    /// The pipelines that have work.
    pipelines: BTreeMap<u64, Pipeline>,
    /// For each start order, the pipeline of each step that has not started.
    turns: BTreeMap<u64, VecDeque<u64>>,
    /// The pipeline whose job ran last, so that each gets its turn.
    last_served: u64,
    wake: Arc<Condvar>,
    /// It sleeps, and nothing has happened since that could give it work.
    asleep: bool,
    thread: Option<JoinHandle<()>>,
}

struct State {
    engines: HashMap<EngineId, Engine>,
    random: Option<(fastrand::Rng, Duration)>,
    running_jobs: usize,
    /// Host threads that must be woken after each job, even one that signals nothing.
    watching_jobs: usize,
    halted: bool,
    hung: bool,
}

impl State {
    fn pipeline(&mut self, engine: EngineId, number: u64) -> Option<&mut Pipeline> {
        self.engines.get_mut(&engine)?.pipelines.get_mut(&number)
    }
}

pub(crate) struct Scheduler {
    state: Mutex<State>,
    /// Host threads wait on this.
    progress: Condvar,
}

impl Scheduler {
    pub(crate) fn new(random_delays: Option<(u64, Duration)>) -> Self {
        let random = random_delays.map(|(seed, longest)| (fastrand::Rng::with_seed(seed), longest));
        let state =
            State { engines: HashMap::new(), random, running_jobs: 0, watching_jobs: 0, halted: false, hung: false };
        Self { state: Mutex::new(state), progress: Condvar::new() }
    }

    /// Blocks until `done`, which is tried under the lock after each signal.
    fn wait_until(&self, timeout: Timeout, done: impl Fn() -> bool) -> Result {
        let start = Instant::now();
        let deadline = timeout.and_then(|timeout| start.checked_add(timeout));
        let mut state = self.state.lock();
        loop {
            let hang_check = state.hung.then(|| start + HANG_CHECK);
            let has_passed = |moment: Option<Instant>| moment.is_some_and(|moment| Instant::now() >= moment);
            if !state.halted && done() {
                return Ok(());
            }
            if state.halted || has_passed(hang_check) {
                return self.lost(state);
            }
            if has_passed(deadline) {
                return Err(Error::NOT_READY);
            }
            state = self.progress.wait(state, deadline.into_iter().chain(hang_check).min());
        }
    }

    /// Gives the device as lost, once no engine touches memory any more.
    fn lost(&self, state: MutexGuard<'_, State>) -> Result {
        drop(self.progress.wait_while(state, None, |state| state.running_jobs > 0));
        Err(Error::DEVICE_LOST)
    }

    pub(crate) fn status(&self) -> Result {
        let state = self.state.lock();
        if state.halted || state.hung { self.lost(state) } else { Ok(()) }
    }

    pub(crate) fn hang(&self) {
        self.state.lock().hung = true;
        self.progress.notify_all();
    }

    /// Blocks until `done`, which is tried after each job.
    pub(crate) fn wait_for_jobs(&self, done: impl Fn() -> bool) {
        self.state.lock().watching_jobs += 1;
        // It fails only on a lost device, which has no jobs left.
        let _ = self.wait_until(None, done);
        self.state.lock().watching_jobs -= 1;
    }

    pub(crate) fn wait_until_idle(&self) {
        let mut state = self.state.lock();
        state.watching_jobs += 1;
        state = self.progress.wait_while(state, None, |state| state.engines.values().any(|engine| !engine.asleep));
        state.watching_jobs -= 1;
    }

    pub(crate) fn wait_signal(&self, signal: &Signal, timeout: Timeout) -> Result {
        self.wait_target(signal, signal.target(), timeout)
    }

    pub(super) fn wait_target(&self, signal: &Signal, target: u64, timeout: Timeout) -> Result {
        self.wait_until(timeout, || signal.has_reached(target))
    }

    /// Waits for what the pipeline holds now, and not for what other threads add meanwhile.
    pub(super) fn wait_pipeline(&self, id: PipelineId, timeout: Timeout) -> Result {
        let mut state = self.state.lock();
        let drained = state.pipeline(id.engine, id.number).map_or_else(|| Signal::new(true), Pipeline::drained);
        drop(state);
        self.wait_signal(&drained, timeout)
    }

    /// Waits for what this pipeline, and all that share its start order, hold now.
    pub(super) fn wait_engine(&self, id: PipelineId) -> Result {
        let mut state = self.state.lock();
        let pipelines = state.engines.get_mut(&id.engine).into_iter().flat_map(|engine| engine.pipelines.values_mut());
        let drained: Vec<_> = pipelines.filter(|pipeline| pipeline.order == id.order).map(Pipeline::drained).collect();
        drop(state);
        drained.iter().try_for_each(|signal| self.wait_signal(signal, None))
    }

    pub(crate) fn host_signal(&self, signal: &Signal, times: (u64, u64)) {
        let mut state = self.state.lock();
        signal.complete(times);
        self.announce(&mut state);
    }

    /// Wakes all who might be waiting for a signal that has just completed.
    fn announce(&self, state: &mut State) {
        self.progress.notify_all();
        state.engines.values_mut().filter(|engine| !engine.pipelines.is_empty()).for_each(Engine::rouse);
    }

    /// Drops all unfinished work for good, and gives the engines' threads, which end after the jobs that they are in.
    pub(super) fn drop_work(&self) -> Vec<JoinHandle<()>> {
        let mut state = self.state.lock();
        state.halted = true;
        let engines = std::mem::take(&mut state.engines);
        self.progress.notify_all();
        drop(state);
        engines.values().for_each(|engine| engine.wake.notify_all());
        engines.into_values().filter_map(|engine| engine.thread).collect()
    }

    /// Drops all unfinished work for good, and returns once no engine touches memory any more.
    pub(crate) fn halt(&self) {
        self.drop_work().into_iter().for_each(|thread| _ = thread.join());
        let _ = self.wait_until(None, || false);
    }
}

impl Machine {
    pub(super) fn submit(self: &Arc<Self>, id: PipelineId, steps: Vec<Step>, fence: Option<Arc<Signal>>) -> Result {
        let mut state = self.scheduler.state.lock();
        if state.halted {
            drop(state);
            return self.scheduler.wait_until(None, || false);
        }
        let engine = state.engines.entry(id.engine).or_default();
        if engine.thread.is_none() {
            let machine = self.clone();
            let builder = thread::Builder::new().name("zectx-engine".into());
            let thread = process_sync::with_signals_blocked(|| builder.spawn(move || machine.serve(id.engine)));
            engine.thread = Some(thread.map_err(|_| Error::OUT_OF_HOST_MEMORY)?);
        }
        engine.turns.entry(id.order).or_default().extend(steps.iter().map(|_| id.number));
        let pipeline = engine.pipelines.entry(id.number).or_default();
        pipeline.order = id.order;
        pipeline.push(steps, fence);
        engine.rouse();
        Ok(())
    }

    fn card_of(&self, (device, _): EngineId) -> u32 {
        self.topology.tiles[device][0] as u32 / self.options.tiles
    }

    /// The life of one engine's thread.
    fn serve(&self, id: EngineId) {
        let mut state = self.scheduler.state.lock();
        loop {
            let State { engines, random, hung, .. } = &mut *state;
            let Some(engine) = engines.get_mut(&id) else { return };
            let hung = *hung || self.options.hang == Some(self.card_of(id));
            let signalled = !hung && engine.advance(|| self.clock.ticks());
            let next = if hung { None } else { engine.pick(random.as_mut().map(|(random, _)| random)) };
            engine.asleep = next.is_none() && !signalled;
            let (wake, idle) = (engine.wake.clone(), engine.pipelines.is_empty());
            if signalled {
                self.scheduler.announce(&mut state);
            } else if state.watching_jobs > 0 {
                self.scheduler.progress.notify_all();
            }
            match next {
                Some((pipeline, job)) => state = self.run(state, id, pipeline, job),
                None if signalled => {}
                None if !idle => state = wake.wait(state, None),
                None => {
                    let end = Instant::now() + IDLE_LIFETIME;
                    state = wake.wait(state, Some(end));
                    if Instant::now() >= end && state.engines.get(&id).is_some_and(|engine| engine.pipelines.is_empty())
                    {
                        state.engines.remove(&id);
                        return;
                    }
                }
            }
        }
    }

    fn run<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        id: EngineId,
        pipeline: u64,
        started: Started,
    ) -> MutexGuard<'a, State> {
        let Started { number, job, signal } = started;
        let delay = state.random.as_mut().map(|(random, longest)| longest.mul_f64(random.f64()));
        state.running_jobs += 1;
        drop(state);
        let (card, options) = (self.card_of(id), &self.options);
        let slowness = options.slow.filter(|slow| slow.0 == card).map(|slow| slow.1);
        delay.into_iter().chain(slowness).for_each(thread::sleep);
        let times = job.run(self, options.corrupt == Some(card));
        let mut state = self.scheduler.state.lock();
        state.running_jobs -= 1;
        if let Some(pipeline) = state.pipeline(id, pipeline) {
            pipeline.finish(number);
        }
        if state.halted || state.hung {
            self.scheduler.progress.notify_all();
        }
        if let Some(signal) = signal {
            signal.complete(times);
            self.scheduler.announce(&mut state);
        }
        state
    }
}

impl Engine {
    fn rouse(&mut self) {
        self.asleep = false;
        self.wake.notify_all();
    }

    fn advance(&mut self, now: impl Fn() -> u64) -> bool {
        let mut signalled = false;
        self.turns.retain(|_, turns| {
            while let Some(pipeline) = turns.front().and_then(|number| self.pipelines.get_mut(number))
                && let Some(completed) = pipeline.start_next(&now)
            {
                signalled |= completed;
                turns.pop_front();
            }
            !turns.is_empty()
        });
        self.pipelines.retain(|_, pipeline| {
            signalled |= pipeline.complete_fences();
            !pipeline.is_idle()
        });
        signalled
    }

    /// Takes the newest started job of the next pipeline, which is the order most likely to expose a missing barrier.
    fn pick(&mut self, mut random: Option<&mut fastrand::Rng>) -> Option<(u64, Started)> {
        let ready =
            || self.pipelines.iter().filter(|(_, pipeline)| !pipeline.started.is_empty()).map(|(number, _)| *number);
        let number = match &mut random {
            Some(random) => random.choice(ready().collect::<Vec<_>>()),
            None => ready().rfind(|number| *number < self.last_served).or_else(|| ready().next_back()),
        }?;
        self.last_served = number;
        let started = &mut self.pipelines.get_mut(&number)?.started;
        let index = random.map_or(started.len() - 1, |random| random.usize(..started.len()));
        Some((number, started.swap_remove(index)))
    }
}
