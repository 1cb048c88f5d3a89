//! A graph's commands, and how they are written into a list.
//!
//! They go in the order in which they were added, which every dependency agrees with. An out-of-order graph has a
//! barrier only before a node that depends on, or shares a written buffer with, one that came since the last barrier.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use crate::resource::buffer::{Block, BlockUse};
use crate::resource::migrating::KeptBufferUse;
use crate::submit::{QueueLanes, Recorder, Recording, SavedPlan};
use crate::timeline::next_id;
use crate::track::Touch;
use crate::{BufferUse, Command, Context, Device, Engine, Error, Order, QueueOptions, Result};

/// Names one command of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    graph: u64,
    index: usize,
}

/// A [`BlockUse`] that keeps its block alive.
#[derive(Clone)]
pub(super) struct KeptUse {
    block: Arc<Block>,
    range: Range<usize>,
    touch: Touch,
    replaces_all: bool,
}

#[derive(Default)]
pub(super) struct NodeBody {
    /// `None` if the command exists only in the list that first took it.
    pub(super) plan: Option<SavedPlan>,
    pub(super) uses: Vec<KeptUse>,
    pub(super) migrating: Vec<KeptBufferUse>,
    /// The last of the nodes that it depends on.
    pub(super) latest_dependency: Option<usize>,
    pub(super) is_indirect: bool,
}

pub(super) struct Nodes {
    bodies: Vec<NodeBody>,
    /// Whether each has a plan.
    can_be_rewritten: bool,
    /// Those of a queue that is never used, which plan the commands.
    lanes: QueueLanes,
    order: Order,
    id: u64,
    context: Context,
}

/// A list that takes a graph's nodes, from the first on.
pub(super) struct Writer {
    pub(super) recorder: Recorder,
    order: Order,
    written: usize,
    /// How many nodes come before the last barrier.
    fenced: usize,
    /// What the others do to each block, by its address.
    unfenced: HashMap<usize, Touch>,
}

impl KeptUse {
    pub(super) fn borrowed(&self) -> BlockUse<'_> {
        BlockUse { block: &self.block, range: self.range.clone(), touch: self.touch, replaces_all: self.replaces_all }
    }

    pub(super) fn is_of(&self, block: &Arc<Block>) -> bool {
        Arc::ptr_eq(&self.block, block)
    }

    fn key(&self) -> usize {
        Arc::as_ptr(&self.block).addr()
    }
}

impl Nodes {
    pub(super) fn new(context: &Context, device: &Device, order: Order) -> Result<Self> {
        let lanes = context.work()?.new_lanes(device, QueueOptions::new().with_engine(Engine::Compute(0)))?;
        Ok(Self { bodies: Vec::new(), can_be_rewritten: true, lanes, order, id: next_id(), context: context.clone() })
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    pub(super) fn device(&self) -> &Device {
        self.lanes.device()
    }

    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = Node> + ExactSizeIterator + use<> {
        let graph = self.id;
        (0..self.bodies.len()).map(move |index| Node { graph, index })
    }

    fn index_of(&self, node: Node) -> Result<usize> {
        if node.graph == self.id { Ok(node.index) } else { Err(Error::invalid("node", "it is of another graph")) }
    }

    /// The position of the last of these.
    pub(super) fn latest_of(&self, nodes: &[Node]) -> Result<Option<usize>> {
        nodes.iter().try_fold(None, |latest: Option<usize>, &node| Ok(latest.max(Some(self.index_of(node)?))))
    }

    /// Checks a command that touches these bytes of blocks, and copies it into an empty body: moving one that has just been
    /// written stalls the processor. The caller vouches for a launch's arguments.
    pub(super) unsafe fn prepare(
        &self,
        body: &mut NodeBody,
        command: &Command<'_>,
        uses: &[BlockUse<'_>],
        migrating: &[BufferUse<'_>],
        after: &[Node],
    ) -> Result<()> {
        self.context.scope().check_process()?;
        if migrating.iter().any(|used| *used.buffer().context() != self.context) {
            return Err(Error::invalid("buffer", "it belongs to another context than the graph"));
        }
        uses.iter().try_for_each(|used| used.block.check_reach(&self.context, self.device()))?;
        let follows_all = match command {
            Command::Timestamp => return Err(Error::cannot_be_captured()),
            Command::Barrier => true,
            Command::Marker => after.is_empty(),
            _ => false,
        };
        let latest = self.latest_of(after)?;
        let launch = if let Command::Launch(launch) = command { Some(launch) } else { None };
        let (saved, kernel) = (body.plan.insert(SavedPlan::default()), launch.map(|launch| launch.native_kernel()));
        let is_saved = match command.plan(&self.context, &self.lanes, false) {
            // SAFETY: The caller vouches for the arguments.
            Ok(ref plan) => unsafe { saved.take(plan, self.device(), kernel) }?,
            Err(error) => return Err(error),
        };
        if !is_saved {
            body.plan = None;
        }
        let keep = |used: &BlockUse<'_>| KeptUse {
            block: used.block.share_with_graph(),
            range: used.range.clone(),
            touch: used.touch,
            replaces_all: used.replaces_all,
        };
        body.uses.extend(uses.iter().map(keep));
        body.migrating.extend(migrating.iter().map(BufferUse::kept));
        body.latest_dependency = if follows_all { self.bodies.len().checked_sub(1) } else { latest };
        body.is_indirect = launch.is_some_and(|launch| launch.is_indirect());
        Ok(())
    }

    pub(super) fn push(&mut self, body: NodeBody) -> Node {
        self.can_be_rewritten &= body.plan.is_some();
        self.bodies.push(body);
        Node { graph: self.id, index: self.bodies.len() - 1 }
    }

    /// Gives a node another command. Its dependencies stay.
    pub(super) fn replace(&mut self, node: Node, body: NodeBody) -> Result<()> {
        let index = self.index_of(node)?;
        if body.plan.is_none() || !self.can_be_rewritten {
            return Err(cannot_be_rewritten());
        }
        self.bodies[index] = NodeBody { latest_dependency: self.bodies[index].latest_dependency, ..body };
        Ok(())
    }

    pub(super) fn can_be_rewritten(&self) -> bool {
        self.can_be_rewritten
    }

    pub(super) fn is_indirect(&self) -> bool {
        self.bodies.iter().any(|body| body.is_indirect)
    }

    pub(super) fn uses(&self) -> impl Iterator<Item = &KeptUse> {
        self.bodies.iter().flat_map(|body| &body.uses)
    }

    /// One use for each block, which covers all of the nodes'. Only the first of those can make its zeros needless.
    pub(super) fn merged_uses(&self) -> Vec<KeptUse> {
        let (mut merged, mut positions) = (Vec::<KeptUse>::new(), HashMap::new());
        for body in &self.bodies {
            // A node's other uses of a block are not after the one that overwrites it.
            let earlier = merged.len();
            for used in &body.uses {
                match positions.entry(used.key()) {
                    Entry::Vacant(entry) => {
                        entry.insert(merged.len());
                        merged.push(used.clone());
                    }
                    Entry::Occupied(entry) => {
                        let all = &mut merged[*entry.get()];
                        all.range = all.range.start.min(used.range.start)..all.range.end.max(used.range.end);
                        all.touch = if used.touch == Touch::Write { Touch::Write } else { all.touch };
                        all.replaces_all &= *entry.get() < earlier;
                    }
                }
            }
        }
        merged
    }

    /// The nodes' uses of migrating buffers, without repeats.
    pub(super) fn migrating_uses(&self) -> Vec<KeptBufferUse> {
        let mut seen = HashSet::new();
        self.bodies.iter().flat_map(|body| &body.migrating).filter(|used| seen.insert(used.key())).cloned().collect()
    }

    /// A new list that has all nodes so far.
    pub(super) fn write(&self) -> Result<Box<Writer>> {
        let recorder = self.lanes.start_recording(self.order)?;
        let mut writer = Writer { recorder, order: self.order, written: 0, fenced: 0, unfenced: HashMap::new() };
        for body in &self.bodies {
            writer.start(body)?;
            // SAFETY: Whoever added the node vouched for its memory.
            unsafe { writer.recorder.append(body.plan.as_ref().ok_or_else(cannot_be_rewritten)?) }?;
        }
        Ok(Box::new(writer))
    }
}

impl Writer {
    /// Orders the next node after those that it must follow. The caller then appends it.
    pub(super) fn start(&mut self, body: &NodeBody) -> Result<()> {
        let conflicts = |used: &KeptUse| {
            self.unfenced.get(&used.key()).is_some_and(|&earlier| [earlier, used.touch].contains(&Touch::Write))
        };
        if self.order == Order::InOrder
            || body.latest_dependency >= Some(self.fenced)
            || body.uses.iter().any(conflicts)
        {
            self.recorder.fence()?;
            self.fenced = self.written;
            self.unfenced.clear();
        }
        for used in body.uses.iter().filter(|_| self.order != Order::InOrder) {
            let touch = self.unfenced.entry(used.key()).or_insert(used.touch);
            *touch = if used.touch == Touch::Write { Touch::Write } else { *touch };
        }
        self.written += 1;
        Ok(())
    }

    pub(super) fn close(self) -> Result<Recording> {
        self.recorder.close()
    }
}

fn cannot_be_rewritten() -> Error {
    let reason = "it has a native command, or a launch whose kernel or kept arguments only the driver knows, so it \
                  cannot be changed or recorded again";
    Error::invalid("graph", reason)
}
