//! Command lists. An immediate one is a stream, and a regular one keeps its steps on the host until it is executed.

use std::sync::Arc;

use process_sync::unranked::Mutex;
use smallvec::SmallVec;
use zectx_front::{Command, Error, ListDesc, Result};

use crate::context::Context;
use crate::event::{Event, Signal};
use crate::gpu::{Current, Gpu};
use crate::graph;
use crate::kernel::Kernel;
use crate::mark::Deadline;
use crate::stream::{CudaStream, Step};
use crate::sys::Handle;
use crate::work::Work;

#[derive(Default)]
struct Recording {
    steps: Vec<Step>,
    is_closed: bool,
    /// How often it has been executed since it was reset.
    runs: u64,
}

impl Recording {
    /// The steps for one more run. A list that is run again is worth the making of graphs.
    fn run(&mut self, gpu: &'static Gpu) -> &[Step] {
        self.runs += 1;
        if self.runs == 2 {
            self.steps = graph::with_graphs(gpu, &self.steps);
        }
        &self.steps
    }
}

enum Target {
    Immediate(Arc<CudaStream>),
    Regular(Mutex<Recording>),
}

/// A regular or immediate list.
pub struct List {
    context: Arc<Context>,
    gpu: &'static Gpu,
    target: Target,
}

impl List {
    pub(crate) fn new(context: &Arc<Context>, desc: &ListDesc) -> Result<Self> {
        let target = match &desc.immediate {
            Some(queue) => Target::Immediate(context.new_stream(queue)?),
            None if desc.ordinal == 0 => Target::Regular(Mutex::default()),
            None => return Err(Error::INVALID_ARGUMENT),
        };
        Ok(Self { context: context.clone(), gpu: context.gpu(desc.device), target })
    }

    fn stream(&self) -> Result<&Arc<CudaStream>> {
        match &self.target {
            Target::Immediate(stream) => Ok(stream),
            Target::Regular(_) => Err(Error::INVALID_ARGUMENT),
        }
    }

    fn recording(&self) -> Option<&Mutex<Recording>> {
        match &self.target {
            Target::Immediate(_) => None,
            Target::Regular(recording) => Some(recording),
        }
    }

    pub(crate) fn close(&self) {
        if let Some(recording) = self.recording() {
            recording.lock().is_closed = true;
        }
    }

    pub(crate) fn reset(&self) {
        if let Some(mut recording) = self.recording().map(Mutex::lock) {
            recording.steps.clear();
            (recording.is_closed, recording.runs) = (false, 0);
        }
    }

    #[inline]
    pub(crate) fn wait(&self, deadline: Deadline) -> Result {
        self.stream()?.wait(deadline)
    }

    /// # Safety
    ///
    /// The command's memory stays valid until it has run.
    #[inline(always)]
    pub(crate) unsafe fn append(
        &self,
        command: Command<Event, Kernel>,
        signal: Option<&Event>,
        waits: &[&Event],
    ) -> Result {
        if let (Target::Immediate(stream), None, []) = (&self.target, signal, waits)
            && let Some(raw) = stream.raw_if_clear()
        {
            // SAFETY: The stream is alive and its GPU current, the caller vouches for the memory, and Level Zero
            // lets no thread change a kernel during its append.
            return unsafe {
                let current = self.gpu.enter()?;
                match command {
                    Command::Launch { kernel, groups, cooperative } => kernel.issue(groups, cooperative, &current, raw),
                    Command::Copy { destination, source, size } => {
                        Work::Copy { destination, source, size }.issue(&current, raw)
                    }
                    _ => self.issue_other(command, &current, raw),
                }
            };
        }
        // SAFETY: By this function's contract.
        unsafe { self.append_step(command, signal, waits) }
    }

    /// Has the contract of [`Work::issue`].
    #[inline(never)]
    unsafe fn issue_other(&self, command: Command<Event, Kernel>, current: &Current, stream: Handle) -> Result {
        // SAFETY: By this function's contract.
        unsafe { self.translate(command)?.issue(current, stream) }
    }

    /// Has the contract of [`append`](Self::append), which is shorter for being apart from this.
    #[inline(never)]
    unsafe fn append_step(&self, command: Command<Event, Kernel>, signal: Option<&Event>, waits: &[&Event]) -> Result {
        let work = self.translate(command)?;
        signalling(signal, |signal| {
            let step = Step { waits: capture(waits), work, signal };
            match &self.target {
                // SAFETY: By this function's contract.
                Target::Immediate(stream) => unsafe { stream.submit(step) },
                Target::Regular(recording) => {
                    let mut recording = recording.lock();
                    (!recording.is_closed).then(|| recording.steps.push(step)).ok_or(Error::INVALID_ARGUMENT)
                }
            }
        })
    }

    /// # Safety
    ///
    /// The lists' memory stays valid until they have run.
    pub(crate) unsafe fn append_lists(&self, lists: &[&List], signal: Option<&Event>, waits: &[&Event]) -> Result {
        // SAFETY: By this function's contract.
        signalling(signal, |signal| unsafe { execute(self.stream()?, lists, waits, signal) })
    }

    #[inline]
    fn translate(&self, command: Command<Event, Kernel>) -> Result<Work> {
        Ok(match command {
            Command::Copy { destination, source, size } => Work::Copy { destination, source, size },
            Command::CopyRegion { destination, source } => Work::copy_region(destination, source)?,
            Command::Fill { destination, pattern, size } => Work::fill(destination, pattern, size)?,
            Command::Prefetch { address, size } if self.migrates(address, size) => Work::Prefetch { address, size },
            Command::Advise { device, address, size, advice } if self.migrates(address, size) => {
                Work::advise(address, size, advice, self.context.gpu(device).raw)
            }
            Command::Prefetch { .. } | Command::Advise { .. } => Work::Nothing,
            Command::Barrier | Command::Signal | Command::Wait => Work::Nothing,
            Command::Reset(event) => Work::Reset(event.plain_signal().map_err(|_| Error::INVALID_ARGUMENT)?),
            Command::Timestamp { destination } if destination.is_multiple_of(8) => Work::Timestamp { destination },
            Command::Timestamp { .. } => return Err(Error::UNSUPPORTED_ALIGNMENT),
            Command::Launch { kernel, groups, cooperative } => {
                Work::Launch(Box::new(kernel.launch(self.gpu, groups, cooperative)?))
            }
            _ => return Err(Error::UNSUPPORTED_FEATURE),
        })
    }

    /// Whether CUDA takes hints about a range, which it does only for managed memory that moves on demand.
    fn migrates(&self, address: usize, size: usize) -> bool {
        size != 0 && self.gpu.info.concurrent_shared_access && self.context.is_managed(address, size)
    }
}

#[inline]
fn capture(waits: &[&Event]) -> SmallVec<[Arc<Signal>; 2]> {
    waits.iter().map(|event| event.signal()).collect()
}

/// Runs an append with the signal that `event` stands for if the append succeeds.
#[inline]
fn signalling(event: Option<&Event>, append: impl FnOnce(Option<Arc<Signal>>) -> Result) -> Result {
    let signal = event.map(Event::next_signal);
    append(signal.clone())?;
    if let Some((event, signal)) = event.zip(signal) {
        event.stand_for(signal);
    }
    Ok(())
}

/// Submits closed regular lists after `waits`, and sets `signal` after them.
///
/// # Safety
///
/// The lists' memory stays valid until they have run.
pub(crate) unsafe fn execute(
    stream: &Arc<CudaStream>,
    lists: &[&List],
    waits: &[&Event],
    signal: Option<Arc<Signal>>,
) -> Result {
    let is_ready = |list: &&List| list.gpu.id == stream.gpu.id && list.recording().is_some_and(|r| r.lock().is_closed);
    if lists.is_empty() {
        return Err(Error::INVALID_SIZE);
    }
    if !lists.iter().all(is_ready) {
        return Err(Error::INVALID_ARGUMENT);
    }
    // SAFETY: By this function's contract.
    unsafe {
        stream.submit_all(|steps| {
            steps.extend((!waits.is_empty()).then(|| Step::link(capture(waits), None)));
            for recording in lists.iter().filter_map(|list| list.recording()) {
                for step in recording.lock().run(stream.gpu) {
                    // Each run of a list signals its counter-based events afresh.
                    if let Some(signal) = step.signal.as_ref().filter(|signal| signal.is_counter) {
                        signal.clear();
                    }
                    steps.push_back(step.clone());
                }
            }
            steps.extend(signal.map(|signal| Step::link(SmallVec::new(), Some(signal))));
        })
    }
}
