//! The parts of a context that run work. A context that only allocates never makes them.

use std::sync::{Arc, Weak};

use process_sync::Mutex;

use crate::lane::{AnyHandle, LaneRegistry, engine_for_transfers};
use crate::memory::{Memory, Reclaim};
use crate::submit::{QueueLanes, Spares};
use crate::timeline::end_running_task;
use crate::track::Releases;
use crate::{Device, QueueOptions, Result, Submission, ranks};

pub(crate) struct Work {
    /// For transfers that belong to no queue, one for each device that has needed it.
    transfer_lanes: Mutex<Vec<Arc<QueueLanes>>>,
    spares: Arc<Spares>,
    releases: Arc<Releases>,
    registry: Arc<LaneRegistry>,
    memory: Arc<Memory>,
}

impl Work {
    pub(super) fn new(memory: &Arc<Memory>, context: AnyHandle) -> Self {
        let (spares, releases) = (Arc::new(Spares::new()), Releases::new(memory));
        let registry = LaneRegistry::new(memory.scope(), context, Arc::downgrade(&spares) as Weak<dyn Reclaim>);
        memory.add_reclaimer(Arc::downgrade(&registry) as Weak<dyn Reclaim>);
        memory.add_reclaimer(Arc::downgrade(&releases) as Weak<dyn Reclaim>);
        let transfer_lanes = Mutex::new(ranks::TRANSFER_LANES, Vec::new());
        Self { transfer_lanes, spares, releases, registry, memory: Arc::clone(memory) }
    }

    #[inline]
    pub(crate) fn releases(&self) -> &Releases {
        &self.releases
    }

    pub(crate) fn registry(&self) -> &Arc<LaneRegistry> {
        &self.registry
    }

    pub(crate) fn spares(&self) -> &Spares {
        &self.spares
    }

    pub(crate) fn new_lanes(&self, device: &Device, options: QueueOptions) -> Result<QueueLanes> {
        QueueLanes::new(&self.memory, &self.registry, device, options)
    }

    /// A device's lanes for transfers that belong to no queue, on its main copy engine if that may be used.
    pub(crate) fn transfer_lanes(&self, device: &Device) -> Result<Arc<QueueLanes>> {
        self.memory.scope().check_device(device)?;
        let mut all = self.transfer_lanes.lock();
        if let Some(lanes) = all.iter().find(|lanes| lanes.device().slot() == device.slot()) {
            return Ok(Arc::clone(lanes));
        }
        let engine = engine_for_transfers(device, &self.memory.scope().config().queues);
        let options = QueueOptions::new().with_submission(Submission::Immediate).with_engine(engine);
        Ok(Arc::clone(all.push_mut(Arc::new(self.new_lanes(device, options)?))))
    }

    /// Waits for all work. It fails if the driver will not say whether some has finished.
    pub(super) fn drain(&self) -> Result<()> {
        end_running_task(self.registry.watcher(), None);
        self.spares.release_finished();
        let transfer_lanes = std::mem::take(&mut *self.transfer_lanes.lock());
        transfer_lanes.iter().for_each(|lanes| lanes.release());
        self.registry.drain()
    }
}
