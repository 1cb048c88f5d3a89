//! Plans that go into a regular list, which is then run many times.
//!
//! The list holds no event. What must be ordered in it is ordered by the list itself, or by a barrier.

use std::ptr;
use std::sync::Arc;

use cmdlist_cache::LentRegular;
use level_zero::sys::ze_command_list_handle_t;
use level_zero::{Appender, Events, ListKind, QueueDescriptor};
use smallvec::SmallVec;

use super::composite::{Runner, Scratch};
use super::plan::Plan;
use super::queue_lanes::QueueLanes;
use crate::lane::{EngineId, Keepalive, Launcher, Op, SavedOp};
use crate::profiler::Activity;
use crate::timeline::DeviceLoss;
use crate::{Device, Error, Order, Result};

/// A plan whose steps own their arguments.
pub(crate) struct SavedPlan {
    steps: SmallVec<[SavedOp; 1]>,
    /// What a list that has the steps must keep alive.
    scratch: Option<Arc<Scratch>>,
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
/// The list comes first, so that it is emptied before what it names is gone.
pub(crate) struct Recording {
    list: LentRegular,
    kept: Vec<Keepalive>,
    engine: EngineId,
    loss: DeviceLoss,
}

impl SavedPlan {
    /// Copies the steps of any plan but a launch's.
    pub(crate) fn of(plan: &Plan<'_>, device: &Device) -> Result<Self> {
        let mut saved = Self { steps: SmallVec::new(), scratch: None };
        match plan {
            Plan::Home(Op::Nothing) | Plan::Join { .. } => {}
            Plan::Home(op) | Plan::Offload(op, _) => saved.add(op)?,
            Plan::Composite(composite) => {
                saved.scratch = composite.scratch().cloned();
                composite.submit((), |runner, op, _| match runner {
                    Runner::Side(other, _) if other != device => {
                        Err(Error::invalid("memory", "the graph's device cannot reach it; enable peer access"))
                    }
                    _ => saved.add(&op),
                })?;
            }
        }
        Ok(saved)
    }

    fn add(&mut self, op: &Op<'_>) -> Result<()> {
        // SAFETY: Only a launch has arguments to vouch for.
        self.steps.push(unsafe { op.save() }?.expect("only a launch can depend on the driver"));
        Ok(())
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
        let list = self.registry().lists().regular(device.native(), &descriptor)?;
        let recording = Recording { list, kept: Vec::new(), engine, loss: self.registry().loss_of(device) };
        Ok(Recorder { recording, device: device.clone(), is_in_order: descriptor.in_order, is_unfenced: false })
    }
}

impl Recorder {
    /// Makes later commands follow all so far.
    #[inline]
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
        plan.scratch.iter().for_each(|scratch| self.keep(scratch));
        for (position, step) in plan.steps.iter().enumerate() {
            if position > 0 {
                self.fence()?;
            }
            // SAFETY: The list is open and ours alone, and the caller vouches for the step.
            unsafe { step.as_op().append(self.appender(), (&self.device, ListKind::Regular), Events::NONE) }?;
        }
        Ok(())
    }

    /// Has the list keep something alive.
    #[inline]
    pub(crate) fn keep(&mut self, resource: &Arc<impl Send + Sync + 'static>) {
        if !self.recording.kept.last().is_some_and(|last| ptr::addr_eq(&**last, &**resource)) {
            self.recording.kept.push(Arc::clone(resource) as Keepalive);
        }
    }

    /// The list, for the next command.
    #[inline]
    pub(crate) fn appender(&mut self) -> Appender {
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

impl Drop for Recording {
    /// A lost device's commands retire without having finished.
    fn drop(&mut self) {
        if self.loss.get().is_some() {
            self.list.disown();
        }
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

    fn activity(&self) -> Activity {
        Activity::Graph
    }
}
