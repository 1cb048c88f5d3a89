//! How a card's [`Quirk`]s change what an append does.

use std::sync::atomic::Ordering;

use zectx_front::{Command, ListDesc, MemoryKind, Quirk, Region, Result};

use super::{After, Event, List, Machine, Queue, Recorded, Step};
use crate::module::Kernel;

impl Machine {
    pub(crate) fn has(&self, quirk: Quirk) -> bool {
        self.topology.info.has_quirk(quirk)
    }

    /// Whether an in-order list emits nothing for this command, and only gives its event the list's progress so far.
    pub(super) fn skips(
        &self,
        list: &List,
        command: Command<'_, Event, Kernel>,
        signal: Option<&Event>,
        waits: &[&Event],
    ) -> bool {
        self.has(Quirk::FirstBarrierIsDropped)
            && list.desc.in_order
            && matches!(command, Command::Barrier | Command::Signal)
            && waits.is_empty()
            && signal.is_none_or(|event| event.kind.counter_based && !event.kind.timed && !event.kind.interrupts)
    }

    /// A regular list has made no progress before its first command, so the event is complete now.
    pub(super) fn drop_first_barrier(&self, list: &List, barrier: &mut Recorded) {
        if let Some(signal) = barrier.signal.take() {
            self.scheduler.host_signal(&signal, (0, 0));
        }
        // One tile still runs lists one after another.
        if self.topology.tiles[list.desc.device].len() > 1 {
            barrier.after = After::Nothing;
        }
    }

    /// Whether the host does this command itself, inside its append to an immediate list.
    pub(super) fn host_copies(&self, list: &List, command: Command<'_, Event, Kernel>, waits: &[&Event]) -> bool {
        let Command::Copy { destination, source, size } = command else { return false };
        if !self.has(Quirk::HostCopies) && !self.has(Quirk::StagedDownloads) {
            return false;
        }
        let kind = |address| self.memory.find(address).map(|owner| (owner.info.kind, owner.is_imported()));
        // Pinned memory goes this way only if the list has had no barrier, and the host has seen all that it waits for.
        let is_clear = !list.has_dependencies.load(Ordering::Relaxed) && waits.iter().all(|event| event.was_seen());
        let (heap, pinned, device) = (None, Some((MemoryKind::Host, false)), Some((MemoryKind::Device, false)));
        match (kind(source), kind(destination)) {
            ends if self.has(Quirk::StagedDownloads) => ends == (device, heap) && waits.is_empty(),
            ends if ends == (heap, device) => size <= 4 << 20,
            ends if ends == (device, heap) => size <= 1 << 10,
            ends if ends == (pinned, device) => size <= 50 << 10 && is_clear,
            ends if ends == (device, pinned) => size <= 128 && is_clear,
            _ => false,
        }
    }

    /// Waits for all that a copy follows, and does it on this thread.
    pub(super) fn copy_on_host(&self, list: &List, queue: &Queue, step: Step) -> Result {
        step.waits.iter().try_for_each(|(signal, target)| self.scheduler.wait_target(signal, *target, None))?;
        if list.has_dependencies.swap(false, Ordering::Relaxed) || list.desc.in_order {
            self.scheduler.wait_pipeline(queue.pipeline, None)?;
        }
        let times = step.job.map(|job| job.run(self, false));
        if let Some((signal, times)) = step.signal.zip(times) {
            self.scheduler.host_signal(&signal, times);
        }
        Ok(())
    }

    /// The region that a list's engine really copies from or to.
    pub(super) fn as_copied(&self, list: &ListDesc, region: Region) -> Region {
        let Some(owner) = self.memory.find(region.base).filter(|_| self.cuts_offsets(list)) else { return region };
        let [x, y, z] = region.origin;
        let offset = (region.base - owner.info.base + x) as u32;
        Region { base: owner.info.base, origin: [offset as usize, y, z], ..region }
    }

    fn cuts_offsets(&self, list: &ListDesc) -> bool {
        let group = self.topology.info.devices[list.device].queue_groups.get(list.ordinal as usize);
        let is_offloaded = list.hints_copy_offload() && self.has(Quirk::CopyOffload);
        let on_copy_engine = group.is_some_and(|group| !group.compute) || is_offloaded;
        on_copy_engine && self.has(Quirk::NarrowRegionOffsets)
    }

    /// Whether a host wait that finds this event signalled also waits for its whole engine.
    pub(super) fn drains_at(&self, event: &Event) -> bool {
        let timed = event.kind.timed && self.has(Quirk::TimedCounterWaitDrains);
        event.kind.counter_based && (timed || self.has(Quirk::CounterWaitDrains))
    }
}
