//! The rules that hold only on a driver with one of Intel's [`Quirk`]s. There such a call succeeds, and goes wrong on
//! the device now and then, so each breach is a note.

use zectx_front::{Address, DeviceId, ModuleDesc, Quirk};

use super::lists::{Append, Shape};
use super::{Id, Ledger};
use crate::{ObjectKind, Rule};

const WIDE_ADDRESSES: &[&str] =
    &["-ze-opt-greater-than-4GB-buffer-required", "-cl-intel-greater-than-4GB-buffer-required"];

impl Ledger {
    fn computes(&self, list: Id) -> bool {
        let desc = &self.lists[&list].desc;
        self.info.devices[desc.device].queue_groups[desc.ordinal as usize].compute
    }

    fn are_on_one_card(&self, first: DeviceId, second: DeviceId) -> bool {
        self.info.devices[first].pci_address == self.info.devices[second].pci_address
    }

    fn is_timed_counter(&self, event: Id) -> bool {
        self.info.has_quirk(Quirk::TimedCounterIsRecycled) && self.events[&event].counter_based && self.is_timed(event)
    }

    /// Whether what this append writes is still in a cache when its counter-based event is signalled.
    pub(super) fn leaves_data_cached(&self, list: Id, append: &Append) -> bool {
        self.info.has_quirk(Quirk::CounterFlushesNothing) && append.shape == Shape::Job && self.computes(list)
    }

    /// Notes what a card makes of a list's wait for a counter-based event.
    pub(super) fn note_counter_wait(&mut self, list: Id, append: &mut Append, id: Id) {
        let (event, desc) = (self.events[&id], self.lists[&list].desc);
        let Some((_, signaller)) = event.source.filter(|(source, _)| *source != list) else { return };
        let is_pending = self.graph.nodes.contains_key(&event.node) || self.graph.promised.contains(&event.node);
        if event.leaves_data_cached && is_pending && !self.computes(list) {
            self.note(Rule::Scopes, "this counter-based event flushes no cache, so the copy engine may read old data");
        }
        // An immediate list skips a wait for what the host has seen end.
        if self.is_timed_counter(id) && (is_pending || desc.immediate.is_none()) {
            append.uses.push(id);
            if !self.are_on_one_card(desc.device, signaller) {
                self.note(Rule::Ownership, "only its own card can wait for a counter-based event with timestamps");
            }
        }
    }

    pub(super) fn note_counter_reuse(&mut self, event: Id) {
        if self.is_timed_counter(event) && self.in_flight(event) {
            let detail = "another list may still wait for this counter-based event, and its timestamp, which that list \
                          watches, is recycled";
            self.note(Rule::Events, detail);
        }
    }

    /// For a reset of an event, or a wait that has found it signalled.
    pub(super) fn untie(&mut self, event: Id) {
        let list = self.event_mut(event).tied_to.take();
        if self.info.has_quirk(Quirk::EventsOutliveLists) && list.is_some_and(|list| !self.lists.contains_key(&list)) {
            self.note(Rule::Lifetime, "this writes to the immediate list that signalled the event, which is destroyed");
        }
    }

    pub(super) fn note_append_during_wait(&mut self, list: Id) {
        if self.objects[&list].waiters > 0 {
            self.note_overlap_of_wait_and_append();
        }
    }

    pub(crate) fn note_overlap_of_wait_and_append(&mut self) {
        if self.info.has_quirk(Quirk::ListWaitExcludesAppends) {
            self.note(
                Rule::Threads,
                "a host wait on a list, which recycles its fill patterns, overlaps an append to it",
            );
        }
    }

    pub(crate) fn add_module(&mut self, context: Id, desc: &ModuleDesc<'_>) -> Id {
        let id = self.create(ObjectKind::Module, Some(context));
        let is_wide = |flags: &str| flags.split_whitespace().any(|flag| WIDE_ADDRESSES.contains(&flag));
        if self.info.has_quirk(Quirk::NarrowKernelAddresses)
            && !desc.inputs.iter().any(|input| is_wide(&input.flags.to_string_lossy()))
        {
            self.narrow_modules.insert(id);
        }
        id
    }

    pub(super) fn note_narrow_addresses(&mut self, kernel: Id) {
        let is_narrow = self.objects[&kernel].parent.is_some_and(|module| self.narrow_modules.contains(&module));
        let is_large = |&pointer: &Address| self.block_at(pointer).is_some_and(|(_, block)| block.size > 4 << 30);
        let unreachable = self.kernels[&kernel].pointers().find(|pointer| is_narrow && is_large(pointer));
        if let Some(pointer) = unreachable {
            let flag = WIDE_ADDRESSES[0];
            self.note(Rule::Kernels, format!("{pointer:#x} is in an allocation of over 4 GiB, which needs {flag}"));
        }
    }
}
