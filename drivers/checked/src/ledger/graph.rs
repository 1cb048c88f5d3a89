//! The work in flight, as the host knows it.
//!
//! A node stays here until the host has seen it end, or has seen the end of a node that is ordered after it. How far
//! the device has really got plays no part, so a missing wait is found on every run. An id that is absent is either
//! finished or not yet submitted; an event takes its id early, so that a wait may come before its signal.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use zectx_front::{Address, DeviceId};

use super::Id;

pub(crate) type NodeId = u64;

#[derive(Clone)]
pub(super) struct Access {
    pub(super) bytes: Range<Address>,
    pub(super) writes: bool,
}

#[derive(Default)]
pub(super) struct Node {
    pub(super) after: Vec<NodeId>,
    /// The objects that the device refers to until it ends.
    pub(super) uses: Vec<Id>,
    pub(super) device: DeviceId,
    pub(super) accesses: Vec<Access>,
}

#[derive(Default)]
pub(super) struct Graph {
    pub(super) nodes: FxHashMap<NodeId, Node>,
    /// Ids that something may wait for, but that no submission has taken yet.
    pub(super) promised: FxHashSet<NodeId>,
    /// How many nodes use each object.
    users: FxHashMap<Id, usize>,
    ids_taken: NodeId,
}

impl Graph {
    pub(super) fn new_id(&mut self) -> NodeId {
        self.ids_taken += 1;
        self.ids_taken
    }

    pub(super) fn add(&mut self, id: NodeId, node: Node) {
        self.promised.remove(&id);
        node.uses.iter().for_each(|&object| *self.users.entry(object).or_default() += 1);
        if let Some(replaced) = self.nodes.insert(id, node) {
            self.release(&replaced.uses);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.nodes.shrink_to_fit();
        self.promised.shrink_to_fit();
        self.users.shrink_to_fit();
    }

    pub(super) fn is_used(&self, object: Id) -> bool {
        self.users.contains_key(&object)
    }

    pub(super) fn users_of(&self, object: Id) -> impl Iterator<Item = (NodeId, &Node)> {
        let nodes = self.is_used(object).then_some(&self.nodes).into_iter().flatten();
        nodes.filter(move |(_, node)| node.uses.contains(&object)).map(|(&id, node)| (id, node))
    }

    /// The host has seen these nodes end, and so all that precedes them.
    pub(super) fn finish(&mut self, mut pending: Vec<NodeId>) {
        while let Some(id) = pending.pop() {
            if let Some(node) = self.nodes.remove(&id) {
                self.release(&node.uses);
                pending.extend(node.after);
            }
        }
    }

    /// The back end refused this node. It stays, to pass on the order, but refers to nothing.
    pub(super) fn void(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.accesses.clear();
            let uses = std::mem::take(&mut node.uses);
            self.release(&uses);
        }
    }

    fn release(&mut self, objects: &[Id]) {
        for object in objects {
            match self.users.get_mut(object) {
                Some(users @ 2..) => *users -= 1,
                _ => drop(self.users.remove(object)),
            }
        }
    }

    /// A node and all that precedes it, or `None` if some of that is still to be submitted.
    pub(super) fn history(&self, id: NodeId) -> Option<FxHashSet<NodeId>> {
        let (mut seen, mut pending) = (FxHashSet::default(), vec![id]);
        while let Some(id) = pending.pop() {
            if self.promised.contains(&id) {
                return None;
            }
            if let Some(node) = self.nodes.get(&id).filter(|_| seen.insert(id)) {
                pending.extend(&node.after);
            }
        }
        Some(seen)
    }

    /// An address at which this node certainly races with another.
    pub(super) fn race(&self, id: NodeId) -> Option<Address> {
        let accesses = &self.nodes.get(&id)?.accesses;
        let conflict = |other: &Node| {
            let mut pairs = accesses.iter().flat_map(|ours| other.accesses.iter().map(move |theirs| (ours, theirs)));
            pairs.find_map(|(ours, theirs)| {
                let shared = ours.bytes.start.max(theirs.bytes.start)..ours.bytes.end.min(theirs.bytes.end);
                ((ours.writes || theirs.writes) && !shared.is_empty()).then_some(shared.start)
            })
        };
        let before = self.history(id).filter(|_| !accesses.is_empty())?;
        self.nodes.iter().filter(|(other, _)| !before.contains(other)).find_map(|(&other, node)| {
            conflict(node).filter(|_| self.history(other).is_some_and(|theirs| !theirs.contains(&id)))
        })
    }
}
