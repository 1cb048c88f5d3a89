//! Lists and queues, and the machine that runs what they submit.

mod engine;
mod event;
mod job;
mod launch;
mod output;
mod pipeline;
mod quirks;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use level_zero_sys::ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW;
use process_sync::unranked::Mutex;
use zectx_front::{Command, Error, ListDesc, QueueDesc, Quirk, Result, Timeout};

use self::engine::{PipelineId, Scheduler};
use self::event::Signal;
pub(crate) use self::event::{Event, EventPool, Fence};
use self::job::{Job, Work, one_row};
pub use self::launch::IndirectAccess;
use self::launch::Launch;
pub use self::output::KernelOutput;
pub(crate) use self::output::PrintBuffer;
use self::output::Printers;
use self::pipeline::{After, Step};
use crate::SoftOptions;
use crate::clock::Clock;
use crate::memory::Memory;
use crate::module::Kernel;
use crate::topology::Topology;

type Judge = Box<dyn Fn(IndirectAccess) -> bool + Send + Sync>;

/// All that the back end shares with its engines' threads.
pub(crate) struct Machine {
    pub(crate) options: SoftOptions,
    pub(crate) topology: Arc<Topology>,
    pub(crate) memory: Memory,
    pub(crate) clock: Clock,
    pub(crate) scheduler: Scheduler,
    pub(crate) judge: OnceLock<Judge>,
    pub(crate) output: KernelOutput,
    next_pipeline: AtomicU64,
}

/// Behind `ze_command_queue_handle_t`.
pub struct Queue {
    pipeline: PipelineId,
    synchronous: bool,
    printers: Arc<Printers>,
}

/// Behind `ze_command_list_handle_t`.
pub struct List {
    desc: ListDesc,
    /// Set for an immediate list.
    queue: Option<Queue>,
    recorded: Mutex<Vec<Recorded>>,
    /// It has had a barrier or a wait since the host last did a copy for it.
    has_dependencies: AtomicBool,
}

/// One append. It names memory by address, so a list that is merely recorded keeps none alive.
struct Recorded {
    after: After,
    waits: Vec<Arc<Signal>>,
    work: Option<Arc<Work>>,
    reset: Option<Arc<Signal>>,
    signal: Option<Arc<Signal>>,
    counter_based: bool,
}

impl List {
    pub(crate) fn reset(&self) {
        self.recorded.lock().clear();
    }

    pub(crate) fn queue(&self) -> Result<&Queue> {
        self.queue.as_ref().ok_or(Error::INVALID_ARGUMENT)
    }
}

impl Recorded {
    /// Whether it does, awaits and signals nothing.
    fn is_empty(&self) -> bool {
        self.waits.is_empty() && self.work.is_none() && self.reset.is_none() && self.signal.is_none()
    }

    fn step(&self, queue: &Queue, job: Option<Job>) -> Step {
        let waits = self.waits.iter().map(|signal| (signal.clone(), signal.target())).collect();
        if let Some(signal) = self.signal.as_ref().filter(|_| self.counter_based) {
            signal.count_submission(queue.pipeline);
        }
        if let Some(Work::Launch(launch)) = self.work.as_deref() {
            queue.printers.add(&launch.printed);
        }
        Step { after: self.after, waits, job, reset: self.reset.clone(), signal: self.signal.clone() }
    }
}

impl Machine {
    pub(crate) fn new(options: SoftOptions, topology: Topology) -> Self {
        let topology = Arc::new(topology);
        Self {
            memory: Memory::new(&options, topology.clone()),
            clock: Clock::new(options.timer_frequency),
            scheduler: Scheduler::new(options.random_delays),
            judge: OnceLock::new(),
            output: KernelOutput::default(),
            next_pipeline: AtomicU64::new(0),
            options,
            topology,
        }
    }

    pub(crate) fn create_queue(&self, desc: &QueueDesc) -> Queue {
        let number = self.next_pipeline.fetch_add(1, Ordering::Relaxed);
        // Intel's driver gives the queues of low priority an engine of their own.
        let is_low = desc.priority == ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW;
        let shared = if is_low { u64::MAX } else { desc.index.into() };
        let order = if self.has(Quirk::SharedEngines) { shared } else { number };
        let pipeline = PipelineId { engine: (desc.device, desc.ordinal), number, order };
        Queue { pipeline, synchronous: desc.synchronous, printers: Arc::default() }
    }

    pub(crate) fn create_list(&self, desc: &ListDesc) -> List {
        let queue = desc.immediate.map(|queue| self.create_queue(&queue));
        List { desc: *desc, queue, recorded: Mutex::default(), has_dependencies: AtomicBool::new(false) }
    }

    pub(crate) fn append(
        self: &Arc<Self>,
        list: &List,
        command: Command<'_, Event, Kernel>,
        signal: Option<&Event>,
        waits: &[&Event],
    ) -> Result {
        let work = self.work(list, command)?.map(Arc::new);
        let job = self.job(work.as_ref().filter(|_| list.queue.is_some()))?;
        let on_host = list.queue.is_some() && self.host_copies(list, command, waits);
        let mut recorded = list.recorded.lock();
        let follows_another = list.queue.is_some() || !recorded.is_empty();
        let is_skipped = self.skips(list, command, signal, waits);
        let ignores_reset = self.options.reset_defect && list.desc.in_order && list.queue.is_some();
        let mut append = Recorded {
            after: match command {
                Command::Barrier if waits.is_empty() => After::Everything,
                _ if list.desc.in_order && follows_another => After::Previous,
                _ => After::Nothing,
            },
            // The waits come first: a command may wait for the last use of the counter-based event that it signals.
            waits: waits.iter().map(|event| event.signal()).collect(),
            work,
            reset: if let Command::Reset(event) = command { Some(event.signal()) } else { None },
            signal: signal.map(|event| event.bind(ignores_reset)),
            counter_based: signal.is_some_and(|event| event.kind.counter_based),
        };
        if let (Command::Launch { kernel, .. }, Some(event)) = (command, signal) {
            event.printers.add(&kernel.printed);
        }
        if matches!(command, Command::Barrier | Command::Wait) && !is_skipped {
            list.has_dependencies.store(true, Ordering::Relaxed);
        }
        if is_skipped && recorded.iter().all(Recorded::is_empty) && list.queue.is_none() {
            self.drop_first_barrier(list, &mut append);
        }
        let Some(queue) = &list.queue else {
            recorded.push(append);
            return Ok(());
        };
        drop(recorded);
        let step = append.step(queue, job);
        if on_host { self.copy_on_host(list, queue, step) } else { self.submit_to(queue, vec![step], None) }
    }

    pub(crate) fn execute(self: &Arc<Self>, queue: &Queue, lists: &[&List], fence: Option<&Fence>) -> Result {
        let mut steps = Vec::new();
        for list in lists {
            let recorded = list.recorded.lock();
            let jobs: Vec<_> = recorded.iter().map(|append| self.job(append.work.as_ref())).collect::<Result<_>>()?;
            steps.extend(recorded.iter().zip(jobs).map(|(append, job)| append.step(queue, job)));
        }
        self.submit_to(queue, steps, fence.map(|fence| fence.signal.clone()))
    }

    pub(crate) fn wait_queue(&self, queue: &Queue, timeout: Timeout) -> Result {
        self.scheduler.wait_pipeline(queue.pipeline, timeout).map(|()| queue.printers.show())
    }

    pub(crate) fn wait_fence(&self, fence: &Fence, timeout: Timeout) -> Result {
        self.scheduler.wait_signal(&fence.signal, timeout).map(|()| fence.printers.show())
    }

    pub(crate) fn query_event(&self, event: &Event) -> Result {
        self.scheduler.wait_signal(&event.signal(), Some(Duration::ZERO)).map(|()| event.mark_seen())
    }

    pub(crate) fn wait_event(&self, event: &Event, timeout: Timeout) -> Result {
        let signal = event.signal();
        self.scheduler.wait_signal(&signal, timeout)?;
        event.mark_seen();
        event.printers.show();
        let drained = signal.pipeline().filter(|_| self.drains_at(event));
        drained.map_or(Ok(()), |pipeline| self.scheduler.wait_engine(pipeline))
    }

    fn submit_to(self: &Arc<Self>, queue: &Queue, steps: Vec<Step>, fence: Option<Arc<Signal>>) -> Result {
        self.submit(queue.pipeline, steps, fence)?;
        if queue.synchronous { self.wait_queue(queue, None) } else { Ok(()) }
    }

    fn job(&self, work: Option<&Arc<Work>>) -> Result<Option<Job>> {
        work.map(|work| Job::new(work, &self.memory)).transpose()
    }

    fn work(&self, list: &List, command: Command<'_, Event, Kernel>) -> Result<Option<Work>> {
        Ok(Some(match command {
            Command::Copy { destination, source, size } => {
                Work::Copy { destination: one_row(destination, size), source: one_row(source, size) }
            }
            Command::CopyRegion { destination, source } if destination.extent == source.extent => Work::Copy {
                destination: self.as_copied(&list.desc, destination),
                source: self.as_copied(&list.desc, source),
            },
            Command::CopyRegion { .. } => return Err(Error::INVALID_ARGUMENT),
            Command::Fill { destination, pattern, size } => Work::Fill { destination, pattern: pattern.into(), size },
            Command::Timestamp { destination } => Work::Timestamp { destination, bits: self.options.timestamp_bits },
            Command::Launch { kernel, groups, .. } => Work::Launch(Launch::new(kernel, groups, list.desc.device)?),
            Command::Prefetch { .. } | Command::Advise { .. } => return Ok(None),
            Command::Barrier | Command::Signal | Command::Wait | Command::Reset(_) => return Ok(None),
            _ => return Err(Error::UNSUPPORTED_FEATURE),
        }))
    }
}
