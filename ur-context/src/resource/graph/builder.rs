//! A graph that takes nodes.

use std::fmt;

use bytemuck::Pod;
use level_zero::sys::ze_command_list_handle_t;

use super::nodes::{NewNode, Node, Nodes, Writer};
use super::replay::Graph;
use crate::resource::buffer::{BlockUse, BufferCommand};
use crate::{BufferUse, Command, Context, Device, Launch, Order, Result, Slice, SliceMut};

/// Collects the commands of a [`Graph`]. Nothing runs until that is replayed.
///
/// A node follows the nodes that it names, and earlier ones with which it shares a buffer that either writes. In an
/// in-order graph it follows all earlier ones. A node that is refused is left out, and the builder stays usable,
/// unless the driver refused it and the graph has a node that rules out [`Graph::update`].
///
/// ```
/// # let bed = zectx_testkit::TestBed::soft(Default::default());
/// # let (context, device) = (bed.context(), bed.device());
/// use ur_context::{Buffer, GraphBuilder, Order, Place, Queue, QueueOptions};
///
/// let mut a = Buffer::<u32>::new(context, Place::Device(device), 2)?;
/// let mut b = Buffer::<u32>::new(context, Place::Host, 2)?;
/// let mut builder = GraphBuilder::new(context, device, Order::OutOfOrder)?;
/// let filled = builder.fill(&mut a, 7, &[])?;
/// builder.copy(&mut b, &a, &[filled])?;
/// let mut graph = builder.finish()?;
///
/// graph.replay(&Queue::new(context, device, &QueueOptions::new())?)?;
/// assert_eq!(graph.host_view(&mut b)?, [7, 7]);
/// # Ok::<(), ur_context::Error>(())
/// ```
pub struct GraphBuilder {
    writer: Box<Writer>,
    nodes: Nodes,
}

impl GraphBuilder {
    /// Starts a graph for the queues of one device.
    ///
    /// # Errors
    ///
    /// The device is not the context's, or the driver cannot run one list from another.
    pub fn new(context: &Context, device: &Device, order: Order) -> Result<Self> {
        let nodes = Nodes::new(context, device, order)?;
        Ok(Self { writer: device.with_room(|| nodes.write())?, nodes })
    }

    /// Adds a copy between two buffers, or parts of them.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add), or the lengths differ.
    pub fn copy<'a, T: Pod>(
        &mut self,
        dst: impl Into<SliceMut<'a, T>>,
        src: impl Into<Slice<'a, T>>,
        after: &[Node],
    ) -> Result<Node> {
        let copy = BufferCommand::copy(&dst.into(), &src.into())?;
        // SAFETY: The command touches only these buffers, which the graph keeps.
        unsafe { self.add_node(&copy.command, &copy.uses, &[], after) }
    }

    /// Adds a fill of a buffer, or of a part of one.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add).
    pub fn fill<'a, T: Pod>(&mut self, dst: impl Into<SliceMut<'a, T>>, value: T, after: &[Node]) -> Result<Node> {
        let fill = BufferCommand::fill(&dst.into(), &value, (self.context(), self.device()))?;
        // SAFETY: The command touches only this buffer, which the graph keeps.
        unsafe { self.add_node(&fill.command, &fill.uses, &[], after) }
    }

    /// Adds a launch, with a copy of its arguments.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add).
    ///
    /// # Safety
    ///
    /// As [`Queue::launch`](crate::Queue::launch), for every replay.
    pub unsafe fn launch(&mut self, launch: &Launch<'_>, after: &[Node]) -> Result<Node> {
        // SAFETY: The caller vouches for the kernel.
        unsafe { self.add(Command::Launch(launch), after) }
    }

    /// Adds any command but a timestamp. Patterns and arguments are copied now, and memory is read at each replay.
    ///
    /// # Errors
    ///
    /// The command is malformed, names memory that the graph's device cannot reach, or is refused by the driver. Or a
    /// node is of another graph.
    ///
    /// # Safety
    ///
    /// As [`Queue::submit`](crate::Queue::submit), for every replay. The memory stays allocated until the last one has
    /// finished, or the node has been [updated](Graph::update).
    pub unsafe fn add(&mut self, command: Command<'_>, after: &[Node]) -> Result<Node> {
        // SAFETY: The caller vouches for the command.
        unsafe { self.add_using(command, &[], after) }
    }

    /// As [`add`](Self::add), for a command that uses migrating buffers. Each replay first brings their bytes to the
    /// device. The caller orders the nodes that share one.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add), or a buffer is another context's.
    ///
    /// # Safety
    ///
    /// As [`Queue::submit_using`](crate::Queue::submit_using), for every replay.
    pub unsafe fn add_using(&mut self, command: Command<'_>, uses: &[BufferUse<'_>], after: &[Node]) -> Result<Node> {
        // SAFETY: The caller vouches for the command.
        unsafe { self.add_node(&command, &command.buffer_uses(), uses, after) }
    }

    /// The command touches these bytes of blocks, and memory that the caller vouches for.
    pub(super) unsafe fn add_node(
        &mut self,
        command: &Command<'_>,
        uses: &[BlockUse<'_>],
        migrating: &[BufferUse<'_>],
        after: &[Node],
    ) -> Result<Node> {
        let new = NewNode { command, uses, migrating, after };
        self.mend_writer()?;
        // SAFETY: The caller vouches for the command.
        let add = |builder: &mut Self| unsafe { builder.nodes.add(&new, &mut builder.writer) };
        add(self).or_else(|error| {
            let device = self.device().clone();
            let again = || self.mend_writer().map_err(|_| error.clone()).and_then(|()| add(self));
            device.retry_with_room(error.clone(), again)
        })
    }

    /// Has `append` put commands of its own on the [native](Self::native) list, after all nodes so far and before all
    /// later ones. Such a graph cannot be updated, and a replay of it first waits on the host for the one before.
    ///
    /// # Errors
    ///
    /// The driver refuses a barrier.
    ///
    /// # Safety
    ///
    /// `append` leaves the list open, and vouches for its commands as for those of [`add`](Self::add).
    pub unsafe fn add_native(&mut self, append: impl FnOnce(ze_command_list_handle_t)) -> Result<Node> {
        self.mend_writer()?;
        self.nodes.add_native(&mut self.writer, |recorder| append(recorder.native()))
    }

    /// The regular list that has the nodes so far. It stays the graph's. The caller may append to it, so from now
    /// on the graph is as one with a [native command](Self::add_native).
    ///
    /// # Errors
    ///
    /// The driver refuses to make a new one.
    pub fn native(&mut self) -> Result<ze_command_list_handle_t> {
        self.mend_writer()?;
        self.nodes.expose_list();
        Ok(self.writer.native())
    }

    /// Sees to it that the list has all nodes and nothing else.
    #[inline]
    fn mend_writer(&mut self) -> Result<()> {
        self.context().scope().check_process()?;
        if self.writer.is_broken() {
            self.writer = self.device().with_room(|| self.nodes.write())?;
        }
        Ok(())
    }

    /// Makes the graph ready to replay.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn finish(mut self) -> Result<Graph> {
        self.mend_writer()?;
        let Self { nodes, writer } = self;
        let recording = writer.close().or_else(|error| {
            nodes.device().retry_with_room(error.clone(), || nodes.write().map_err(|_| error)?.close())
        })?;
        Ok(Graph::new(nodes, recording))
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.nodes.context()
    }

    /// The device whose queues can replay it.
    pub fn device(&self) -> &Device {
        self.nodes.device()
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphBuilder").field("device", self.device()).field("nodes", &self.nodes.all().len()).finish()
    }
}
