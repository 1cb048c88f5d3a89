//! The rules about event pools, events and fences, and what the host learns by waiting.

use level_zero_sys::*;
use rustc_hash::FxHashSet;
use zectx_front::{DeviceId, Error, EventDesc, EventPoolDesc, ListDesc, Result};

use super::{Id, Ledger, NodeId, Verdict, require};
use crate::{EventPoolInfo, ObjectKind, Rule};

pub(crate) struct Pool {
    desc: EventPoolDesc,
    taken: FxHashSet<u32>,
}

#[derive(Clone, Copy)]
pub(crate) struct EventState {
    pub(crate) pool: Id,
    desc: EventDesc,
    pub(super) counter_based: bool,
    /// The node that signals it, or that will. A reset, or an append of a counter-based event, takes a new one.
    pub(super) node: NodeId,
    /// Whether a plain event's signal was submitted or given since its last reset.
    pub(super) signalled: bool,
    /// The list of that signal, and its device.
    pub(super) source: Option<(Id, DeviceId)>,
    /// The immediate list that Intel's driver has it point at.
    pub(super) tied_to: Option<Id>,
    /// That signal's command writes memory that the host can read.
    pub(super) writes_host_memory: bool,
    /// What that command writes is still in a cache when the event is signalled.
    pub(super) leaves_data_cached: bool,
    pub(super) defect: Defect,
}

/// Where an event stands with the defect that makes a host reset wait for the next append.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Defect {
    Unaffected,
    WouldIgnoreReset,
    IgnoredReset,
}

#[derive(Clone, Copy)]
pub(super) struct FenceState {
    pub(super) node: NodeId,
    pub(super) signalled: bool,
}

impl Ledger {
    pub(crate) fn check_pool(&self, context: Id, desc: &EventPoolDesc) -> Verdict {
        require!(desc.count > 0, Argument, INVALID_SIZE, "the pool has no slots");
        desc.devices.iter().try_for_each(|&device| self.check_device(context, device))
    }

    pub(crate) fn add_pool(&mut self, context: Id, desc: &EventPoolDesc) -> Id {
        let id = self.create(ObjectKind::EventPool, Some(context));
        self.pools.insert(id, Pool { desc: desc.clone(), taken: FxHashSet::default() });
        id
    }

    pub(crate) fn pool_info(&self, id: Id) -> EventPoolInfo {
        let Pool { desc, taken } = &self.pools[&id];
        EventPoolInfo {
            handle: self.handle(id),
            slots: desc.count,
            events: taken.len() as u32,
            devices: desc.devices.iter().map(|&device| self.device_handle(device)).collect(),
            host_visible: desc.flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE != 0,
            timestamps: desc.flags & TIMESTAMPS != 0,
            counter_based: desc.counter_based.is_some(),
            interrupt_based: desc.sync_mode != 0,
        }
    }

    pub(crate) fn check_slot(&self, pool: Id, index: u32) -> Verdict {
        let Pool { desc, taken } = &self.pools[&pool];
        require!(index < desc.count, Argument, INVALID_ARGUMENT, "slot {index} is past the pool's {}", desc.count);
        require!(!taken.contains(&index), Events, INVALID_ARGUMENT, "slot {index} already holds an event");
        Ok(())
    }

    pub(crate) fn add_event(&mut self, pool: Id, desc: &EventDesc) -> Id {
        let id = self.create(ObjectKind::Event, Some(pool));
        let slots = self.pools.get_mut(&pool).expect("the front lends only live pools");
        slots.taken.insert(desc.index);
        let event = EventState {
            pool,
            desc: *desc,
            counter_based: slots.desc.counter_based.is_some(),
            node: self.graph.new_id(),
            signalled: false,
            source: None,
            tied_to: None,
            writes_host_memory: false,
            leaves_data_cached: false,
            defect: Defect::Unaffected,
        };
        self.events.insert(id, event);
        id
    }

    pub(super) fn vacate_slot(&mut self, id: Id) {
        if let Some(event) = self.events.get(&id)
            && let Some(pool) = self.pools.get_mut(&event.pool)
        {
            pool.taken.remove(&event.desc.index);
        }
    }

    pub(super) fn event_mut(&mut self, id: Id) -> &mut EventState {
        self.events.get_mut(&id).expect("the front lends only live events")
    }

    fn pool_behind(&self, event: Id) -> &EventPoolDesc {
        &self.pools[&self.events[&event].pool].desc
    }

    pub(super) fn note_if_invisible(&mut self, device: DeviceId, event: Id) {
        let devices = &self.pool_behind(event).devices;
        if !devices.is_empty() && !devices.iter().any(|&owner| self.serves(owner, device)) {
            self.note(Rule::Ownership, "the event's pool was not created for the list's device");
        }
    }

    pub(super) fn check_signaller(&self, list: &ListDesc, event: Id) -> Verdict {
        let Some(kinds) = self.pool_behind(event).counter_based else { return Ok(()) };
        require!(list.in_order, Events, INVALID_ARGUMENT, "only an in-order list signals a counter-based event");
        let (kind, name) = match list.immediate {
            Some(_) => (ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_IMMEDIATE, "immediate"),
            None => (ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_NON_IMMEDIATE, "regular"),
        };
        require!(kinds & kind != 0, Events, INVALID_ARGUMENT, "the counter-based pool is not for {name} lists");
        Ok(())
    }

    pub(super) fn check_counter_reach(&self, device: DeviceId, event: Id) -> Verdict {
        let EventState { counter_based, source, .. } = self.events[&event];
        let reachable = |(_, owner)| self.reaches(device, owner) || self.serves(device, owner);
        require!(
            !counter_based || source.is_none_or(reachable),
            Ownership,
            INVALID_ARGUMENT,
            "the device has no peer access to the one that signals this counter-based event"
        );
        Ok(())
    }

    /// Notes what is wrong with a list's wait for the event as it stands now.
    pub(super) fn note_wait(&mut self, list: Id, id: Id) {
        let event = self.events[&id];
        if event.desc.signal == 0 && event.source.is_some_and(|(source, _)| source != list) {
            self.note(Rule::Scopes, "an event of signal scope 0 orders nothing outside its own list");
        }
        self.note_defect(id);
    }

    fn note_defect(&mut self, id: Id) {
        if self.events[&id].defect == Defect::IgnoredReset {
            let detail = "an in-order immediate list signalled this event, so despite its host reset it reads as \
                          signalled until it is appended again";
            self.note(Rule::Events, detail);
        }
    }

    fn check_host_use(&self, event: Id) -> Verdict {
        let visible = self.pool_behind(event).flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE != 0;
        require!(visible, Scopes, INVALID_SYNCHRONIZATION_OBJECT, "the event's pool is not host-visible");
        Ok(())
    }

    fn check_host_change(&self, event: Id) -> Verdict {
        let plain = !self.events[&event].counter_based;
        require!(plain, Events, UNSUPPORTED_FEATURE, "the host never signals or resets a counter-based event");
        self.check_host_use(event)
    }

    pub(crate) fn host_signal(&mut self, id: Id) -> Verdict {
        self.check_host_change(id)?;
        let event = self.event_mut(id);
        event.signalled = true;
        if event.defect == Defect::IgnoredReset {
            event.defect = Defect::WouldIgnoreReset;
        }
        let node = event.node;
        self.graph.promised.remove(&node);
        Ok(())
    }

    pub(crate) fn host_reset(&mut self, id: Id) -> Verdict {
        self.check_host_change(id)?;
        let idle = !self.in_flight(id);
        require!(idle, Events, HANDLE_OBJECT_IN_USE, "a command may still signal this event or wait on it");
        self.untie(id);
        self.renew(id);
        let event = self.event_mut(id);
        if event.defect == Defect::WouldIgnoreReset {
            event.defect = Defect::IgnoredReset;
        }
        Ok(())
    }

    /// Starts a plain event's next use. One that was never signalled keeps its node, which waiters may know.
    pub(super) fn renew(&mut self, id: Id) {
        if self.events[&id].signalled {
            let node = self.graph.new_id();
            let event = self.event_mut(id);
            *event = EventState { node, signalled: false, source: None, writes_host_memory: false, ..*event };
        }
    }

    pub(super) fn is_timed(&self, event: Id) -> bool {
        self.pool_behind(event).flags & TIMESTAMPS != 0
    }

    pub(crate) fn check_timestamps(&self, event: Id) -> Verdict {
        require!(
            self.is_timed(event),
            Events,
            INVALID_SYNCHRONIZATION_OBJECT,
            "the event's pool has no timestamp flag"
        );
        self.check_host_use(event)
    }

    pub(crate) fn add_fence(&mut self, queue: Id, signalled: bool) -> Id {
        let id = self.create(ObjectKind::Fence, Some(queue));
        self.fences.insert(id, FenceState { node: self.graph.new_id(), signalled });
        id
    }

    pub(crate) fn reset_fence(&mut self, id: Id) -> Verdict {
        require!(!self.in_flight(id), Fences, HANDLE_OBJECT_IN_USE, "no wait or query has shown the fence signalled");
        if self.fences[&id].signalled {
            self.fences.insert(id, FenceState { node: self.graph.new_id(), signalled: false });
        }
        Ok(())
    }

    /// Starts a host wait on an event, a fence, a queue or a list, and gives the nodes that its success will show done.
    pub(crate) fn begin_wait(&mut self, id: Id) -> Verdict<Vec<NodeId>> {
        let nodes = match self.objects[&id].kind {
            ObjectKind::Event => {
                self.check_host_use(id)?;
                self.note_defect(id);
                let event = self.events[&id];
                if event.writes_host_memory && event.desc.signal & ZE_EVENT_SCOPE_FLAG_HOST == 0 {
                    self.note(Rule::Scopes, "the event's command writes for the host, but its scope is not HOST");
                }
                vec![event.node]
            }
            ObjectKind::Fence => vec![self.fences[&id].node],
            kind => {
                let immediate = kind != ObjectKind::RegularList;
                require!(immediate, Lists, INVALID_ARGUMENT, "the host cannot wait on a regular list");
                self.all_submitted(id)
            }
        };
        self.object_mut(id).waiters += 1;
        Ok(nodes)
    }

    pub(crate) fn end_wait(&mut self, id: Id, nodes: Vec<NodeId>, result: Result) {
        self.object_mut(id).waiters -= 1;
        if result.is_ok() && self.events.contains_key(&id) {
            self.untie(id);
        }
        self.learn(nodes, result);
    }

    /// Takes in the result of a call that succeeds only once these nodes are done.
    pub(crate) fn learn(&mut self, nodes: Vec<NodeId>, result: Result) {
        match result {
            Ok(()) => self.graph.finish(nodes),
            Err(error) => self.lost |= error == Error::DEVICE_LOST,
        }
    }
}

const TIMESTAMPS: ze_event_pool_flags_t =
    ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP;
