//! The rules about submitting lists, and the order that the specification gives submitted commands.
//!
//! A submission is entered before the back end sees it, so that a wait that it ends finds it here.

use zectx_front::QueueDesc;

use super::events::{EventState, FenceState};
use super::graph::Node;
use super::lists::{Append, Binding, Shape};
use super::{Id, Ledger, NodeId, Verdict, require};
use crate::Rule;

/// A queue or an immediate list.
pub(super) struct QueueState {
    desc: QueueDesc,
    /// Commands start in order: this node ends when the next may start.
    started: NodeId,
    /// The jobs that nothing in this queue is ordered after yet.
    open: Vec<NodeId>,
    /// The latest command of the list that is being submitted.
    previous: NodeId,
}

impl QueueState {
    pub(super) fn new(desc: QueueDesc) -> Self {
        Self { desc, started: 0, open: Vec::new(), previous: 0 }
    }
}

/// What a call changed, in case the back end refuses it.
#[derive(Default)]
pub(crate) struct Submission {
    nodes: Vec<NodeId>,
    pub(super) events: Vec<(Id, EventState)>,
    fence: Option<(Id, FenceState)>,
    pub(super) recorded_in: Option<Id>,
}

impl Ledger {
    pub(crate) fn undo(&mut self, submission: Submission) {
        submission.nodes.into_iter().for_each(|node| self.graph.void(node));
        self.events.extend(submission.events.into_iter().rev());
        self.fences.extend(submission.fence);
        if let Some(list) = submission.recorded_in {
            self.list_mut(list).recorded.pop();
        }
    }

    fn queue_mut(&mut self, id: Id) -> &mut QueueState {
        self.queues.get_mut(&id).expect("the front lends only live queues and lists")
    }

    /// Nodes that end only once all that the queue holds has.
    pub(crate) fn all_submitted(&mut self, id: Id) -> Vec<NodeId> {
        if self.queues[&id].open.len() > 1 {
            let join = self.graph.new_id();
            let after = std::mem::replace(&mut self.queue_mut(id).open, vec![join]);
            self.graph.add(join, Node { after, ..Node::default() });
        }
        let queue = &self.queues[&id];
        queue.open.iter().copied().chain([queue.started]).collect()
    }

    fn check_runnable(&self, queue: Id, lists: &[Id]) -> Verdict {
        let desc = self.queues[&queue].desc;
        require!(!lists.is_empty(), Argument, INVALID_SIZE, "there are no lists");
        for (position, id) in lists.iter().enumerate() {
            let list = &self.lists[id];
            require!(list.desc.immediate.is_none(), Lists, INVALID_ARGUMENT, "an immediate list never goes to a queue");
            require!(list.closed, Lists, INVALID_ARGUMENT, "the list is not closed");
            self.check_same_context(queue, *id)?;
            let served = self.serves(list.desc.device, desc.device);
            require!(served, Ownership, INVALID_ARGUMENT, "the list is for another device than the queue");
            let (ours, theirs) = (list.desc.ordinal, desc.ordinal);
            require!(
                ours == theirs,
                Lists,
                INVALID_COMMAND_LIST_TYPE,
                "a list of group {ours} is on a queue of {theirs}"
            );
            let idle = !self.in_flight(*id) && !lists[..position].contains(id);
            require!(idle, Lists, HANDLE_OBJECT_IN_USE, "the list runs again before its last run is known to be done");
            let whole = list.recorded.iter().flat_map(Append::needs).all(|needed| self.objects.contains_key(&needed));
            require!(whole, Lifetime, INVALID_ARGUMENT, "memory, an event or a kernel that the list names is gone");
        }
        Ok(())
    }

    pub(crate) fn execute(&mut self, queue: Id, lists: &[Id], fence: Option<Id>) -> Verdict<Submission> {
        self.check_runnable(queue, lists)?;
        if let Some(fence) = fence {
            let own = self.objects[&fence].parent == Some(queue);
            require!(own, Fences, INVALID_SYNCHRONIZATION_OBJECT, "the fence belongs to another queue");
            let fresh = !self.fences[&fence].signalled;
            require!(fresh, Fences, INVALID_SYNCHRONIZATION_OBJECT, "the fence is submitted again without a reset");
        }
        let mut submission = Submission::default();
        self.submit_lists(queue, lists, &mut submission);
        if let Some(fence) = fence {
            let state = self.fences[&fence];
            let after = self.all_submitted(queue);
            self.graph.add(state.node, Node { after, uses: vec![fence, queue], ..Node::default() });
            self.queue_mut(queue).open = vec![state.node];
            self.fences.insert(fence, FenceState { signalled: true, ..state });
            submission.nodes.push(state.node);
            submission.fence = Some((fence, state));
        }
        Ok(submission)
    }

    /// Regular lists on an immediate one: a wait, the lists, and a barrier that signals.
    pub(crate) fn append_lists(
        &mut self,
        list: Id,
        lists: &[Id],
        signal: Option<Id>,
        waits: &[Id],
    ) -> Verdict<Submission> {
        require!(self.queues.contains_key(&list), Lists, INVALID_ARGUMENT, "only an immediate list runs other lists");
        self.check_runnable(list, lists)?;
        self.check_events(list, signal, waits)?;
        self.note_append_during_wait(list);
        let mut submission = Submission::default();
        let (mut first, mut last) = (Append::default(), Append { shape: Shape::FullBarrier, ..Append::default() });
        self.bind(list, &mut first, None, waits, &mut submission);
        self.submit_immediate(list, first, &mut submission);
        self.submit_lists(list, lists, &mut submission);
        self.bind(list, &mut last, signal, &[], &mut submission);
        self.submit_immediate(list, last, &mut submission);
        Ok(submission)
    }

    fn submit_lists(&mut self, queue: Id, lists: &[Id], submission: &mut Submission) {
        for &list in lists {
            self.list_mut(list).queue = Some(self.queues[&queue].desc);
            // In-order lists order their own commands, and say nothing of the lists before them.
            self.queue_mut(queue).previous = 0;
            self.submit(queue, list, Append::default(), submission);
            for append in self.lists[&list].recorded.clone() {
                self.submit(queue, list, append, submission);
            }
        }
    }

    pub(super) fn submit_immediate(&mut self, list: Id, append: Append, submission: &mut Submission) {
        self.submit(list, list, append, submission);
    }

    fn submit(&mut self, queue_id: Id, list: Id, append: Append, submission: &mut Submission) {
        let mut start = self.start_of(queue_id, list, &append);
        let device = start.device;
        let mut uses = [&[queue_id, list], &append.uses[..], append.reset.as_slice()].concat();
        let id = match append.signal {
            None => self.graph.new_id(),
            Some(Binding::Counter(node)) => node,
            Some(Binding::Plain(event)) => {
                uses.push(event);
                self.signal_plain(event, list, &append, submission)
            }
        };
        if append.shape == Shape::Job {
            let started = self.graph.new_id();
            self.graph.add(started, start);
            self.graph.add(id, Node { after: vec![started], uses, device, accesses: append.accesses });
            submission.nodes.push(started);
            self.add_job(queue_id, started, id);
        } else {
            start.uses.extend(uses);
            self.graph.add(id, start);
            self.queue_mut(queue_id).started = id;
        }
        self.queue_mut(queue_id).previous = id;
        submission.nodes.push(id);
        if let Some(event) = append.reset {
            self.device_reset(event, id, submission);
        }
        if let Some(address) = self.detects_races.then(|| self.graph.race(id)).flatten() {
            self.note(Rule::Ordering, format!("nothing orders this command and another, which meet at {address:#x}"));
        }
    }

    /// The node that ends when an append may start.
    fn start_of(&mut self, queue: Id, list: Id, append: &Append) -> Node {
        let in_order = self.lists[&list].desc.in_order;
        let queue = self.queue_mut(queue);
        let mut start = Node { after: vec![queue.started], device: queue.desc.device, ..Node::default() };
        if in_order {
            start.after.push(queue.previous);
            queue.open.pop_if(|last| *last == queue.previous);
        }
        if append.shape == Shape::FullBarrier {
            start.after.append(&mut queue.open);
        }
        for &wait in &append.waits {
            start.after.push(match wait {
                Binding::Counter(node) => node,
                Binding::Plain(id) => {
                    self.note_wait(list, id);
                    start.uses.push(id);
                    let event = self.events[&id];
                    self.graph.promised.extend((!event.signalled).then_some(event.node));
                    event.node
                }
            });
        }
        start
    }

    fn add_job(&mut self, queue: Id, started: NodeId, job: NodeId) {
        let queue = self.queues.get_mut(&queue).expect("the front lends only live queues and lists");
        queue.started = started;
        // Jobs that the host saw end are dropped whenever the vector would have to grow, at a constant average cost.
        if queue.open.len() == queue.open.capacity() {
            queue.open.retain(|node| self.graph.nodes.contains_key(node));
            queue.open.reserve(queue.open.len());
        }
        queue.open.push(job);
    }

    /// Gives the node that the command takes.
    fn signal_plain(&mut self, id: Id, list: Id, append: &Append, submission: &mut Submission) -> NodeId {
        submission.events.push((id, self.events[&id]));
        if self.events[&id].signalled {
            self.note(Rule::Events, "the event is signalled again without a reset");
            self.renew(id);
        }
        let device = self.lists[&list].desc.device;
        let event = self.event_mut(id);
        event.signalled = true;
        event.source = Some((list, device));
        event.writes_host_memory = append.writes_host_memory;
        event.node
    }

    fn device_reset(&mut self, event: Id, node: NodeId, submission: &mut Submission) {
        if self.events[&event].signalled
            && let Some(before) = self.graph.history(node)
            && self.graph.users_of(event).any(|(user, _)| !before.contains(&user))
        {
            self.note(Rule::Events, "the reset is not ordered after a command that signals the event or waits on it");
        }
        submission.events.push((event, self.events[&event]));
        self.renew(event);
    }
}
