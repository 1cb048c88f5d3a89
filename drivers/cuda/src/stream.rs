//! A CUDA stream behind each queue and immediate list, with the commands that cannot be issued to it yet.
//!
//! Level Zero lets a wait come before its signal. CUDA's event waits do not, and its scheduler can deadlock on
//! wait-value operations, whose order it does not see. So a command is issued only when every signal that it waits for
//! has been, and until then it is held on the host with all that follows it. Whoever sets a signal issues what that
//! releases. Hence **work that CUDA has been given never waits for the host**, and any CUDA call that blocks will end.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use level_zero_sys::*;
use process_sync::unranked::{Condvar, Mutex};
use smallvec::SmallVec;
use zectx_front::{Address, Error, QueueDesc, Result};

use crate::event::{Outcome, Signal};
use crate::gpu::{Current, Gpu};
use crate::mark::{Deadline, Mark, MarkKind};
use crate::sys::{self, Handle, output};
use crate::work::Work;

/// One command with its events.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) waits: SmallVec<[Arc<Signal>; 2]>,
    pub(crate) work: Work,
    pub(crate) signal: Option<Arc<Signal>>,
}

impl Step {
    /// A step that only waits and signals.
    pub(crate) fn link(waits: SmallVec<[Arc<Signal>; 2]>, signal: Option<Arc<Signal>>) -> Self {
        Self { waits, work: Work::Nothing, signal }
    }
}

#[derive(Default)]
struct Backlog {
    held: VecDeque<Step>,
    /// CUDA refused a step that had been accepted. Later steps are dropped, and their signals carry the error.
    failure: Option<Error>,
}

/// A queue, or the queue behind an immediate list.
pub struct CudaStream {
    pub(crate) gpu: &'static Gpu,
    raw: Handle,
    synchronous: bool,
    backlog: Mutex<Backlog>,
    /// Whether that has neither a step nor a failure. Only a submission, of which there is one at a time, clears it.
    is_clear: AtomicBool,
    progressed: Condvar,
}

/// Issues what the signals that were just set have released, and what that releases in turn.
#[inline]
pub(crate) fn resume(mut released: Vec<Weak<CudaStream>>) {
    while let Some(stream) = released.pop() {
        if let Some(stream) = stream.upgrade() {
            stream.drain(&mut stream.backlog.lock(), &mut released);
        }
    }
}

impl CudaStream {
    pub(crate) fn new(gpu: &'static Gpu, desc: Option<&QueueDesc>) -> Result<Arc<Self>> {
        let _current = gpu.enter()?;
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: A context is current, and the outputs are valid.
        unsafe { (gpu.cu.cuCtxGetStreamPriorityRange)(&mut least, &mut greatest) }.check()?;
        // CUDA's default priority is its least, so low and normal are the same.
        let is_urgent = desc.is_some_and(|desc| desc.priority == ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH);
        let priority = if is_urgent { greatest } else { least };
        // SAFETY: A context is current, the output is valid, and the priority is one that CUDA named.
        let raw =
            output(|raw| unsafe { (gpu.cu.cuStreamCreateWithPriority)(raw, sys::CU_STREAM_NON_BLOCKING, priority) })?;
        let synchronous = desc.is_some_and(|desc| desc.synchronous);
        Ok(Arc::new(Self {
            gpu,
            raw,
            synchronous,
            backlog: Mutex::default(),
            is_clear: true.into(),
            progressed: Condvar::new(),
        }))
    }

    /// Submits one step. If CUDA refuses it at once, nothing has changed and the stream stays usable.
    ///
    /// # Safety
    ///
    /// The step's memory stays valid until it has run.
    #[inline]
    pub(crate) unsafe fn submit(self: &Arc<Self>, step: Step) -> Result {
        let mut released = Vec::new();
        let mut backlog = self.backlog.lock();
        backlog.failure.map_or(Ok(()), Err)?;
        match backlog.held.is_empty().then(|| self.try_issue(&step)).flatten() {
            Some(outcome) => {
                let mark = outcome?;
                if let Some(signal) = &step.signal {
                    signal.set(Ok(mark), &mut released);
                }
            }
            None => {
                backlog.held.push_back(step);
                self.is_clear.store(false, Ordering::Relaxed);
            }
        }
        drop(backlog);
        resume(released);
        self.finish_if_synchronous()
    }

    /// The stream, if a submission may issue work to it without a lock, because none is held or has to be waited for.
    #[inline(always)]
    pub(crate) fn raw_if_clear(&self) -> Option<Handle> {
        (self.is_clear.load(Ordering::Acquire) && !self.synchronous).then_some(self.raw)
    }

    /// Submits steps that belong together. If CUDA refuses one, the stream has failed for good.
    ///
    /// # Safety
    ///
    /// The steps' memory stays valid until they have run.
    pub(crate) unsafe fn submit_all(self: &Arc<Self>, steps: impl FnOnce(&mut VecDeque<Step>)) -> Result {
        let mut released = Vec::new();
        let mut backlog = self.backlog.lock();
        let was_held = !backlog.held.is_empty();
        self.is_clear.store(false, Ordering::Relaxed);
        steps(&mut backlog.held);
        if !was_held {
            self.drain(&mut backlog, &mut released);
        }
        let failure = backlog.failure;
        drop(backlog);
        resume(released);
        failure.map_or_else(|| self.finish_if_synchronous(), Err)
    }

    #[inline]
    fn finish_if_synchronous(&self) -> Result {
        if self.synchronous { self.wait(Deadline::Never) } else { Ok(()) }
    }

    fn drain(self: &Arc<Self>, backlog: &mut Backlog, released: &mut Vec<Weak<CudaStream>>) {
        while let Some(step) = backlog.held.front() {
            let Some(outcome) = backlog.failure.map(Err).or_else(|| self.try_issue(step)) else { break };
            backlog.failure = outcome.as_ref().err().copied();
            if let Some(signal) = &step.signal {
                signal.set(outcome, released);
            }
            backlog.held.pop_front();
        }
        self.is_clear.store(backlog.held.is_empty() && backlog.failure.is_none(), Ordering::Release);
        self.progressed.notify_all();
    }

    /// Issues a step, or gives `None` and has the stream resumed later if one of its waits is not issued yet.
    #[inline]
    fn try_issue(self: &Arc<Self>, step: &Step) -> Option<Outcome> {
        let mut waits = SmallVec::<[Outcome; 4]>::new();
        for signal in &step.waits {
            waits.push(signal.outcome_or_hold(self)?);
        }
        Some(self.issue(&waits, step))
    }

    #[inline]
    fn issue(&self, waits: &[Outcome], step: &Step) -> Outcome {
        let current = self.gpu.enter()?;
        // SAFETY: The stream is alive and its GPU current, and whoever submitted the step vouched for its memory.
        unsafe {
            for wait in waits {
                if let Some(mark) = wait.as_ref().map_err(|error| *error)? {
                    mark.hold_back(self.raw)?;
                }
            }
            let work = || step.work.issue(&current, self.raw);
            let Some(signal) = &step.signal else { return work().map(|()| None) };
            let mark = Mark::new(&current, signal.kind)?;
            mark.place(&current, self.raw, work)?;
            Ok(Some(Arc::new(mark)))
        }
    }

    /// Waits until nothing is held and all that was issued has run.
    #[inline]
    pub(crate) fn wait(&self, deadline: Deadline) -> Result {
        let failure = match self.is_clear.load(Ordering::Acquire) {
            true => None,
            false => deadline.wait_while(&self.progressed, &self.backlog, |backlog| !backlog.held.is_empty())?.failure,
        };
        let (_current, cu) = (self.gpu.enter()?, self.gpu.cu);
        // SAFETY: The stream is alive.
        deadline.wait(|| unsafe { (cu.cuStreamSynchronize)(self.raw) }, || unsafe { (cu.cuStreamQuery)(self.raw) })?;
        failure.map_or(Ok(()), Err)
    }

    /// Waits until no held step may touch `range`.
    pub(crate) fn wait_until_issued(&self, range: &Range<Address>, deadline: Deadline) -> Result {
        let is_held = |backlog: &Backlog| backlog.held.iter().any(|step| step.work.may_touch(range));
        deadline.wait_while(&self.progressed, &self.backlog, is_held).map(drop)
    }

    /// The GPU's clock, read after all earlier work of this stream.
    pub(crate) fn read_clock(&self) -> Result<u64> {
        // SAFETY: The stream is alive, and its GPU is current.
        unsafe { read_clock(&self.gpu.enter()?, self.raw) }
    }
}

/// The GPU's clock, read after all earlier work of `stream`.
///
/// # Safety
///
/// `stream` is a live stream of the current GPU.
pub(crate) unsafe fn read_clock(current: &Current, stream: Handle) -> Result<u64> {
    let mark = Mark::new(current, MarkKind { timed: true, sleeps: false })?;
    // SAFETY: By this function's contract.
    unsafe { mark.place(current, stream, || Ok(())) }?;
    mark.wait(Deadline::Never)?;
    Ok(mark.times()?.1)
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: The stream is ours, and CUDA lets its work finish.
            let _ = unsafe { (self.gpu.cu.cuStreamDestroy_v2)(self.raw) };
        }
    }
}
