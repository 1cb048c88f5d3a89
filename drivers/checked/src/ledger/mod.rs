//! Everything that callers have made and submitted, and the rules about it. It never calls the back end.
//!
//! A method that refuses a call has changed nothing. A breach that a driver could carry on from is a note instead.

mod events;
mod graph;
mod lists;
mod memory;
mod quirks;
mod sharing;
mod submit;

use std::collections::BTreeMap;

use level_zero_sys::*;
use rustc_hash::{FxHashMap, FxHashSet};
use zectx_front::{Address, DeviceId, DriverInfo, Error, Quirk};

use self::events::{EventState, FenceState, Pool};
use self::graph::Graph;
pub(crate) use self::graph::NodeId;
use self::lists::{KernelState, ListState};
use self::memory::Block;
pub(crate) use self::memory::Origin;
use self::sharing::Export;
use self::submit::QueueState;
pub(crate) use self::submit::Submission;
use crate::{AllocationKind, MemoryUse, ObjectKind, Rule};

/// An object's identity, which is never used again.
pub(crate) type Id = u64;

pub(crate) struct Refusal {
    pub(crate) rule: Rule,
    pub(crate) error: Error,
    pub(crate) detail: String,
}

pub(crate) type Verdict<T = ()> = Result<T, Refusal>;

/// Refuses the call, with a rule, a result and a formatted detail, unless the condition holds.
macro_rules! require {
    ($holds:expr, $rule:ident, $error:ident, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::ledger::refusal!($rule, $error, $($detail)+));
        }
    };
}

macro_rules! refusal {
    ($rule:ident, $error:ident, $($detail:tt)+) => {
        $crate::ledger::Refusal {
            rule: $crate::Rule::$rule,
            error: zectx_front::Error::$error,
            detail: format!($($detail)+),
        }
    };
}

pub(crate) use {refusal, require};

struct Object {
    kind: ObjectKind,
    context: Id,
    /// What must outlive it.
    parent: Option<Id>,
    children: usize,
    /// Host threads that are waiting on it or querying it.
    waiters: usize,
    /// Its release was failed on purpose, so it no longer counts.
    written_off: bool,
    /// The memory that it adds to the statistics.
    bytes: Option<(AllocationKind, Option<DeviceId>, usize)>,
    handle: usize,
}

#[derive(Default)]
pub(crate) struct Count {
    pub(crate) now: usize,
    pub(crate) peak: usize,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) info: DriverInfo,
    pub(crate) notes: Vec<(Rule, String)>,
    pub(crate) census: BTreeMap<ObjectKind, Count>,
    pub(crate) lists: BTreeMap<Id, ListState>,
    pub(crate) pools: BTreeMap<Id, Pool>,
    pub(crate) events: FxHashMap<Id, EventState>,
    pub(crate) last_used_list: Option<Id>,
    /// Nothing is in flight any more, whatever the graph says.
    pub(crate) lost: bool,
    pub(crate) detects_races: bool,
    pub(crate) has_reset_defect: bool,
    objects: FxHashMap<Id, Object>,
    ids_taken: Id,
    graph: Graph,
    device_handles: FxHashMap<DeviceId, usize>,
    contexts: FxHashMap<Id, Vec<DeviceId>>,
    queues: FxHashMap<Id, QueueState>,
    fences: FxHashMap<Id, FenceState>,
    kernels: FxHashMap<Id, KernelState>,
    /// The modules whose kernels cannot address an allocation of over 4 GiB.
    narrow_modules: FxHashSet<Id>,
    blocks: BTreeMap<Address, Block>,
    ranges: BTreeMap<Address, (Id, usize)>,
    exports: Vec<Export>,
    memory: FxHashMap<(Option<AllocationKind>, Option<DeviceId>), MemoryUse>,
}

impl Ledger {
    pub(crate) fn new(info: DriverInfo) -> Self {
        Self { info, ..Self::default() }
    }

    fn note(&mut self, rule: Rule, detail: impl Into<String>) {
        self.notes.push((rule, detail.into()));
    }

    fn object_mut(&mut self, id: Id) -> &mut Object {
        self.objects.get_mut(&id).expect("the front lends only live objects")
    }

    /// Enters an object. Only a context has no parent.
    pub(crate) fn create(&mut self, kind: ObjectKind, parent: Option<Id>) -> Id {
        self.ids_taken += 1;
        let id = self.ids_taken;
        let context = parent.map_or(id, |parent| {
            let parent = self.object_mut(parent);
            parent.children += 1;
            parent.context
        });
        let object =
            Object { kind, context, parent, children: 0, waiters: 0, written_off: false, bytes: None, handle: 0 };
        self.objects.insert(id, object);
        let count = self.census.entry(kind).or_default();
        count.now += 1;
        count.peak = count.peak.max(count.now);
        id
    }

    pub(crate) fn create_context(&mut self, devices: &[DeviceId]) -> Id {
        let id = self.create(ObjectKind::Context, None);
        self.contexts.insert(id, devices.to_vec());
        id
    }

    fn in_flight(&self, id: Id) -> bool {
        !self.lost && self.graph.is_used(id)
    }

    fn check_idle(&self, id: Id) -> Verdict {
        require!(
            !self.in_flight(id),
            Lifetime,
            HANDLE_OBJECT_IN_USE,
            "the device may still refer to this {:?}: no wait or query has shown that its work is done",
            self.objects[&id].kind
        );
        Ok(())
    }

    /// Ends an object, or with `fails` only writes it off.
    pub(crate) fn release(&mut self, id: Id, fails: bool) -> Verdict {
        let Object { kind, children, waiters, .. } = self.objects[&id];
        require!(waiters == 0, Threads, HANDLE_OBJECT_IN_USE, "another thread is waiting on this {kind:?}");
        if kind == ObjectKind::Context && children > 0 && self.info.has_quirk(Quirk::ContextLeavesObjects) {
            // Written off, it stays in the ledger for its objects to refer to.
            self.end(id, true);
            return Ok(());
        }
        require!(children == 0, Lifetime, HANDLE_OBJECT_IN_USE, "this {kind:?} still has {}", self.children_of(id));
        require!(!self.is_mapped(id), Lifetime, HANDLE_OBJECT_IN_USE, "this physical memory is still mapped");
        self.check_idle(id)?;
        self.end(id, fails);
        Ok(())
    }

    fn children_of(&self, id: Id) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        let children = self.objects.values().filter(|child| child.parent == Some(id) && !child.written_off);
        children.for_each(|child| *counts.entry(child.kind).or_default() += 1);
        format!("{counts:?}")
    }

    fn end(&mut self, id: Id, fails: bool) {
        let object = self.object_mut(id);
        let Object { kind, parent, bytes, written_off, .. } = *object;
        object.written_off = true;
        if !written_off {
            self.census.entry(kind).or_default().now -= 1;
            if let Some(parent) = parent {
                self.object_mut(parent).children -= 1;
            }
            if let Some((kind, device, size)) = bytes {
                self.uncount_bytes(kind, device, size);
            }
            self.vacate_slot(id);
        }
        if fails {
            return;
        }
        self.objects.remove(&id);
        match kind {
            ObjectKind::Context => drop(self.contexts.remove(&id)),
            ObjectKind::Queue => drop(self.queues.remove(&id)),
            ObjectKind::RegularList | ObjectKind::ImmediateList => self.forget_list(id),
            ObjectKind::Fence => drop(self.fences.remove(&id)),
            ObjectKind::EventPool => drop(self.pools.remove(&id)),
            ObjectKind::Event => drop(self.events.remove(&id)),
            ObjectKind::Module => drop(self.narrow_modules.remove(&id)),
            ObjectKind::Kernel => drop(self.kernels.remove(&id)),
            _ => {}
        }
        if self.objects.is_empty() {
            self.shrink();
        }
    }

    /// Frees the tables' room once no object is left, so that it cannot be mistaken for a leak of the caller's.
    fn shrink(&mut self) {
        self.objects.shrink_to_fit();
        self.events.shrink_to_fit();
        self.queues.shrink_to_fit();
        self.fences.shrink_to_fit();
        self.graph.shrink();
    }

    pub(crate) fn check_same_context(&self, user: Id, used: Id) -> Verdict {
        let (user, used) = (&self.objects[&user], &self.objects[&used]);
        let kind = used.kind;
        require!(user.context == used.context, Ownership, INVALID_ARGUMENT, "the {kind:?} is of another context");
        Ok(())
    }

    /// Whether what was made for `owner` serves `device`.
    fn serves(&self, owner: DeviceId, device: DeviceId) -> bool {
        owner == device || self.info.devices[device].root == Some(owner)
    }

    fn reaches(&self, device: DeviceId, owner: DeviceId) -> bool {
        self.serves(owner, device) || self.info.devices[device].peers.contains(&owner)
    }

    pub(crate) fn check_device(&self, context: Id, device: DeviceId) -> Verdict {
        let members = &self.contexts[&context];
        // Where tiles are listed in place of their card, a context of all of them has the card too.
        let tiles = &self.info.devices[device].sub_devices;
        let whole =
            !tiles.is_empty() && tiles.iter().all(|tile| members.contains(tile) && self.info.listed.contains(tile));
        let member = whole || members.iter().any(|&member| self.serves(member, device));
        require!(member, Ownership, INVALID_ARGUMENT, "the device is outside the context");
        Ok(())
    }

    pub(crate) fn name_device(&mut self, device: DeviceId, handle: usize) {
        self.device_handles.insert(device, handle);
    }

    pub(crate) fn name_object(&mut self, id: Id, handle: usize) {
        self.object_mut(id).handle = handle;
    }

    pub(crate) fn device_handle(&self, device: DeviceId) -> ze_device_handle_t {
        std::ptr::with_exposed_provenance_mut(self.device_handles[&device])
    }

    fn handle<T>(&self, id: Id) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.objects[&id].handle)
    }

    pub(crate) fn device_behind(&self, handle: ze_device_handle_t) -> DeviceId {
        let found = self.device_handles.iter().find(|(_, known)| **known == handle.addr());
        *found.expect("the handle is one of this driver's devices").0
    }

    pub(crate) fn object_behind(&self, handle: usize) -> Option<Id> {
        self.objects.iter().find(|(_, object)| object.handle == handle && handle != 0).map(|(&id, _)| id)
    }
}
