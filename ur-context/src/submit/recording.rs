//! Plans that go into a regular list, which is then run many times.
//!
//! The list holds no event. What must be ordered in it is ordered by the list itself, or by a barrier.

use std::sync::Arc;

use level_zero::sys::ze_command_list_handle_t;
use level_zero::{Appender, CommandList, Events, QueueDescriptor};
use smallvec::SmallVec;

use super::composite::Runner;
use super::plan::Plan;
use super::queue_lanes::QueueLanes;
use crate::lane::{EngineId, Launcher, Op, Resource, SavedOp};
use crate::profiler::Work;
use crate::{Device, Error, Order, Result};

/// A plan whose steps own their arguments.
#[derive(Default)]
pub(crate) struct SavedPlan {
    steps: SmallVec<[SavedOp; 1]>,
    /// What a list that has the steps must keep alive.
    kept: Option<Resource>,
}

/// A regular list that takes commands.
pub(crate) struct Recorder {
    recording: Recording,
    device: Device,
    /// Whether the list orders its commands itself.
    is_in_order: bool,
    /// Whether a command has been appended since the last barrier.
    is_unfenced: bool,
}

/// A closed list. It must not be run again before its last run has finished: Intel's driver rewrites its end each time.
///
/// The list comes first, so that it is gone before what it names.
pub(crate) struct Recording {
    list: CommandList,
    kept: Vec<Resource>,
    engine: EngineId,
}

impl SavedPlan {
    /// Copies the steps into this empty plan. Says no to a launch that depends on what only the driver knows. The
    /// caller vouches for its arguments.
    #[inline]
    pub(crate) unsafe fn take(&mut self, plan: &Plan<'_>, device: &Device, kernel: Option<Resource>) -> Result<bool> {
        self.kept = kernel;
        // SAFETY: The caller vouches for the arguments.
        unsafe {
            match plan {
                Plan::Home(Op::Nothing) | Plan::Join { .. } => {}
                Plan::Home(op) | Plan::Offload(op, _) => return self.add(op),
                Plan::Composite(composite) => {
                    self.kept = composite.scratch().map(|scratch| Arc::clone(scratch) as Resource);
                    composite.submit((), |runner, op, _| match runner {
                        Runner::Side(other, _) if other != device => {
                            Err(Error::invalid("memory", "the graph's device cannot reach it; enable peer access"))
                        }
                        _ => self.add(&op).map(|is_saved| assert!(is_saved, "a composite's steps can be saved")),
                    })?;
                }
            }
        }
        Ok(true)
    }

    #[inline(always)]
    unsafe fn add(&mut self, op: &Op<'_>) -> Result<bool> {
        // SAFETY: The caller vouches for the arguments.
        Ok(unsafe { op.save() }?.map(|saved| self.steps.push(saved)).is_some())
    }
}

impl QueueLanes {
    /// Opens a list for the engine of the home lanes, which computes.
    pub(crate) fn start_recording(&self, order: Order) -> Result<Recorder> {
        let (context, device, engine) = (self.memory().scope().native(), self.device(), self.engine());
        if !context.driver().has_nested_lists() {
            return Err(Error::Unsupported { feature: "replaying a graph" });
        }
        let mut descriptor = QueueDescriptor::default();
        descriptor.ordinal = engine.ordinal;
        descriptor.in_order =
            order == Order::InOrder && device.card().uses_in_order_lists(context.driver(), self.settings());
        let list = CommandList::regular(context, device.native(), &descriptor)?;
        let recording = Recording { list, kept: Vec::new(), engine };
        Ok(Recorder { recording, device: device.clone(), is_in_order: descriptor.in_order, is_unfenced: false })
    }
}

impl Recorder {
    /// Makes later commands follow all so far.
    pub(crate) fn fence(&mut self) -> Result<()> {
        if self.is_unfenced && !self.is_in_order {
            // SAFETY: The list is open and ours alone.
            unsafe { self.recording.list.appender().barrier(Events::NONE) }?;
        }
        self.is_unfenced = false;
        Ok(())
    }

    /// Appends the steps, each after the one before. The caller vouches for their memory, for as long as the list runs.
    pub(crate) unsafe fn append(&mut self, plan: &SavedPlan) -> Result<()> {
        let is_new = |kept: &&Resource| !self.recording.kept.last().is_some_and(|last| Arc::ptr_eq(last, kept));
        let new = plan.kept.as_ref().filter(is_new).cloned();
        self.recording.kept.extend(new);
        for (position, step) in plan.steps.iter().enumerate() {
            if position > 0 {
                self.fence()?;
            }
            self.is_unfenced = true;
            // SAFETY: The list is open and ours alone, and the caller vouches for the step.
            unsafe { step.as_op().append(self.recording.list.appender(), &self.device, Events::NONE) }?;
        }
        Ok(())
    }

    /// The list, for appends that cannot be saved. It keeps `kept` alive.
    pub(crate) fn appender(&mut self, kept: Option<Resource>) -> Appender {
        self.recording.kept.extend(kept);
        self.is_unfenced = true;
        self.recording.list.appender()
    }

    pub(crate) fn native(&self) -> ze_command_list_handle_t {
        self.recording.native()
    }

    pub(crate) fn close(mut self) -> Result<Recording> {
        self.fence()?;
        self.recording.list.close()?;
        Ok(self.recording)
    }
}

impl Recording {
    pub(crate) fn native(&self) -> ze_command_list_handle_t {
        self.list.raw()
    }

    #[inline]
    pub(super) fn engine(&self) -> EngineId {
        self.engine
    }
}

impl Launcher for Arc<Recording> {
    /// The list is an immediate one of the recording's engines.
    unsafe fn append(&self, list: Appender, events: Events<'_>) -> Result<()> {
        // SAFETY: The caller vouches for the list, and that the recording's last run has finished.
        Ok(unsafe { list.run_list(self.list.raw(), events) }?)
    }

    unsafe fn save(&self) -> Result<Option<Box<dyn Launcher + Send>>> {
        Ok(Some(Box::new(Arc::clone(self))))
    }

    fn work(&self) -> Work {
        Work::Graph
    }
}
