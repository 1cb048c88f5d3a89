//! A graph's commands, and how they are written into a list.
//!
//! They go in the order in which they were added, which every dependency agrees with. An out-of-order graph has a
//! barrier only before a node that depends on, or shares a written buffer with, one that came since the last barrier.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use level_zero::Events;
use level_zero::sys::ze_command_list_handle_t;

use crate::resource::buffer::{Block, BlockUse};
use crate::resource::kernel::{ArgumentStore, SavedLaunch};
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
    has_gaps: bool,
}

/// A command that is to become a node, and what it touches besides memory that its caller vouches for.
pub(super) struct NewNode<'a> {
    pub(super) command: &'a Command<'a>,
    pub(super) uses: &'a [BlockUse<'a>],
    pub(super) migrating: &'a [BufferUse<'a>],
    pub(super) after: &'a [Node],
}

#[derive(Default)]
struct NodeBody {
    /// `None` if the command exists only in the list that first took it.
    command: Option<SavedCommand>,
    uses: Box<[KeptUse]>,
    migrating: Box<[KeptBufferUse]>,
    /// The last of the nodes that it depends on.
    latest_dependency: Option<usize>,
    is_indirect: bool,
    has_shared_kernel: bool,
}

enum SavedCommand {
    Launch(SavedLaunch),
    Other(Box<SavedPlan>),
}

pub(super) struct Nodes {
    bodies: Vec<NodeBody>,
    arguments: ArgumentStore,
    /// How many of those are of launches that updates have replaced.
    stale_arguments: usize,
    /// Whether each has its command, and the list has no others.
    can_be_rewritten: bool,
    /// Whether others have one of their kernels, whose arguments are then set again only after an update.
    has_shared_kernel: bool,
    /// Those of a queue that is never used, which plan the commands.
    lanes: QueueLanes,
    order: Order,
    id: u64,
    context: Context,
}

/// A list that takes a graph's nodes, from the first on.
pub(super) struct Writer {
    recorder: Recorder,
    order: Order,
    written: usize,
    /// How many nodes come before the last barrier.
    fenced: usize,
    /// What the others do to each block, by its address.
    unfenced: HashMap<usize, Touch>,
    /// Whether an append has failed, which may have left a part of a command in the list.
    is_broken: bool,
}

impl NodeBody {
    fn launch(&mut self) -> Option<&mut SavedLaunch> {
        if let Some(SavedCommand::Launch(launch)) = &mut self.command { Some(launch) } else { None }
    }
}

impl KeptUse {
    fn of(used: &BlockUse<'_>) -> Self {
        let (block, range) = (used.block.share_with_graph(), used.range.clone());
        Self { block, range, touch: used.touch, replaces_all: used.replaces_all, has_gaps: false }
    }

    pub(super) fn borrowed(&self) -> BlockUse<'_> {
        let Self { ref block, ref range, touch, replaces_all, has_gaps } = *self;
        BlockUse { block, range: range.clone(), touch, replaces_all, has_gaps }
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
        Ok(Self {
            bodies: Vec::new(),
            arguments: ArgumentStore::default(),
            stale_arguments: 0,
            can_be_rewritten: true,
            has_shared_kernel: false,
            lanes,
            order,
            id: next_id(),
            context: context.clone(),
        })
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

    /// Adds a node, and appends it to a list that has all others. The caller vouches for its command.
    #[inline]
    pub(super) unsafe fn add(&mut self, new: &NewNode<'_>, writer: &mut Writer) -> Result<Node> {
        // SAFETY: The caller vouches for the command.
        let body = unsafe { self.save(new, Some(writer)) }?;
        Ok(self.push(body))
    }

    /// Adds a node that follows all others and precedes all later ones, whose commands `append` puts on the list.
    pub(super) fn add_native(&mut self, writer: &mut Writer, append: impl FnOnce(&Recorder)) -> Result<Node> {
        let body = || NodeBody { latest_dependency: Some(usize::MAX), is_indirect: true, ..NodeBody::default() };
        writer.write(&body(), |recorder| {
            recorder.appender();
            append(recorder);
            // It counts as a node before the barrier, so that a list without it is never replayed.
            let node = self.push(body());
            recorder.fence().map(|()| node)
        })
    }

    /// Gives a node another command, for which the caller vouches. Its dependencies stay.
    pub(super) unsafe fn replace(&mut self, node: Node, new: &NewNode<'_>) -> Result<()> {
        let index = self.index_of(node)?;
        if !self.can_be_rewritten {
            return Err(cannot_be_rewritten());
        }
        // SAFETY: The caller vouches for the command.
        let mut body = unsafe { self.save(new, None) }?;
        body.command.as_ref().ok_or_else(cannot_be_rewritten)?;
        body.latest_dependency = self.bodies[index].latest_dependency;
        self.stale_arguments += self.bodies[index].launch().map_or(0, |launch| launch.argument_count());
        self.has_shared_kernel |= body.has_shared_kernel;
        self.bodies[index] = body;
        if self.stale_arguments > self.arguments.len() / 2 + self.bodies.len() {
            self.arguments.keep_only(self.bodies.iter_mut().filter_map(NodeBody::launch));
            self.stale_arguments = 0;
        }
        Ok(())
    }

    /// Checks a command, for which the caller vouches, and copies it. A writer is given it too.
    #[inline(always)]
    unsafe fn save(&mut self, new: &NewNode<'_>, writer: Option<&mut Writer>) -> Result<NodeBody> {
        let mut body = NodeBody::default();
        self.describe(new, &mut body)?;
        body.command = match new.command {
            Command::Launch(launch) if !launch.is_empty() => {
                launch.check(&self.context, self.device())?;
                // SAFETY: The caller vouches for the arguments.
                let mut ready = unsafe { launch.make_ready(true) }?;
                if let Some(writer) = writer {
                    writer.write(&body, |recorder| {
                        recorder.keep(launch.native_kernel());
                        // SAFETY: The list is open and ours alone, and keeps the kernel.
                        unsafe { ready.append(recorder.appender(), Events::NONE) }
                    })?;
                }
                body.has_shared_kernel = ready.is_shared();
                ready.save_for_graph(&mut self.arguments).map(SavedCommand::Launch)
            }
            command => {
                // SAFETY: The caller vouches for the memory.
                let plan = SavedPlan::of(&unsafe { command.plan(&self.context, &self.lanes, false) }?, self.device())?;
                // SAFETY: The caller vouches for the memory.
                writer.map(|writer| writer.write(&body, |recorder| unsafe { recorder.append(&plan) })).transpose()?;
                Some(SavedCommand::Other(Box::new(plan)))
            }
        };
        Ok(body)
    }

    /// Fills in a node's body, but for its command. Moving one that has just been written would stall the processor.
    #[inline(always)]
    fn describe(&self, &NewNode { command, uses, migrating, after }: &NewNode<'_>, body: &mut NodeBody) -> Result<()> {
        self.context.scope().check_process()?;
        if migrating.iter().any(|used| *used.buffer().context() != self.context) {
            return Err(Error::invalid("buffer", "it belongs to another context than the graph"));
        }
        uses.iter().try_for_each(|used| used.block.check_reach(&self.context, self.device()))?;
        body.latest_dependency = match command {
            Command::Timestamp => return Err(Error::cannot_be_captured()),
            Command::Barrier => self.bodies.len().checked_sub(1),
            Command::Marker if after.is_empty() => self.bodies.len().checked_sub(1),
            _ => None,
        };
        for &node in after {
            body.latest_dependency = body.latest_dependency.max(Some(self.index_of(node)?));
        }
        body.is_indirect = matches!(command, Command::Launch(launch) if launch.is_indirect());
        if !uses.is_empty() || !migrating.is_empty() {
            body.uses = uses.iter().map(KeptUse::of).collect();
            body.migrating = migrating.iter().map(BufferUse::kept).collect();
        }
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, body: NodeBody) -> Node {
        self.can_be_rewritten &= body.command.is_some();
        self.has_shared_kernel |= body.has_shared_kernel;
        self.bodies.push(body);
        Node { graph: self.id, index: self.bodies.len() - 1 }
    }

    /// Whether a replay may write another list, while the first is running.
    pub(super) fn can_be_copied(&self) -> bool {
        self.can_be_rewritten && !self.has_shared_kernel
    }

    /// Notes that the caller has the open list, and may append to it.
    pub(super) fn expose_list(&mut self) {
        self.can_be_rewritten = false;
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
                        all.has_gaps |= all.range != used.range;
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
        if !self.can_be_rewritten {
            return Err(cannot_be_rewritten());
        }
        let recorder = self.lanes.start_recording(self.order)?;
        let (order, unfenced) = (self.order, HashMap::new());
        let mut writer = Writer { recorder, order, written: 0, fenced: 0, unfenced, is_broken: false };
        for body in &self.bodies {
            // SAFETY: Whoever added the node vouched for its memory. The list is open and ours alone.
            writer.write(body, |recorder| unsafe {
                match body.command.as_ref().ok_or_else(cannot_be_rewritten)? {
                    SavedCommand::Launch(launch) => {
                        recorder.keep(launch.kernel());
                        launch.append(&self.arguments, recorder.appender(), Events::NONE)
                    }
                    SavedCommand::Other(plan) => recorder.append(plan),
                }
            })?;
        }
        Ok(Box::new(writer))
    }
}

impl Writer {
    /// Has `append` put the next node on the list, after those that it must follow.
    #[inline(always)]
    fn write<T>(&mut self, body: &NodeBody, append: impl FnOnce(&mut Recorder) -> Result<T>) -> Result<T> {
        self.is_broken = true;
        match self.order {
            Order::InOrder => self.recorder.fence()?,
            Order::OutOfOrder => self.fence_if_needed(body)?,
        }
        let outcome = append(&mut self.recorder)?;
        (self.written, self.is_broken) = (self.written + 1, false);
        Ok(outcome)
    }

    fn fence_if_needed(&mut self, body: &NodeBody) -> Result<()> {
        let conflicts = |used: &KeptUse| {
            self.unfenced.get(&used.key()).is_some_and(|&earlier| [earlier, used.touch].contains(&Touch::Write))
        };
        if body.latest_dependency >= Some(self.fenced) || body.uses.iter().any(conflicts) {
            self.recorder.fence()?;
            self.fenced = self.written;
            self.unfenced.clear();
        }
        for used in &body.uses {
            let touch = self.unfenced.entry(used.key()).or_insert(used.touch);
            *touch = if used.touch == Touch::Write { Touch::Write } else { *touch };
        }
        Ok(())
    }

    pub(super) fn is_broken(&self) -> bool {
        self.is_broken
    }

    pub(super) fn native(&self) -> ze_command_list_handle_t {
        self.recorder.native()
    }

    pub(super) fn close(self) -> Result<Recording> {
        self.recorder.close()
    }
}

fn cannot_be_rewritten() -> Error {
    let reason = "it has a native command, or a launch with arguments that only the driver knows, so it \
                  cannot be changed or recorded again";
    Error::invalid("graph", reason)
}
