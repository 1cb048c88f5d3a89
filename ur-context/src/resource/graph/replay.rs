//! A finished graph, and the lists that run it.
//!
//! A list cannot be submitted while it runs. So a graph that is replayed ahead of the device has a few equal lists, and
//! takes them in turn. An update writes new ones, and leaves the old ones to finish.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use bytemuck::Pod;
use level_zero::sys::ze_command_list_handle_t;
use smallvec::SmallVec;

use super::nodes::{KeptUse, NewNode, Node, Nodes};
use crate::resource::buffer::{BlockUse, submit_using_blocks};
use crate::resource::command::indirect_launches;
use crate::resource::migrating::KeptBufferUse;
use crate::submit::{QueueLanes, Recording, Request, Tracked};
use crate::threads;
use crate::timeline::Stamps;
use crate::{Buffer, BufferUse, Command, Context, Device, Error, Event, EventStatus, Queue, Result};

/// With so many replays on the device, the next waits for the first of them.
const MOST_IN_FLIGHT: usize = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Commands that are submitted together, as often as needed, for the price of about one.
///
/// It comes from [`Queue::capture`] or a [`GraphBuilder`](crate::GraphBuilder), and keeps its kernels and buffers
/// alive. Its replays follow each other on whatever queues, and order themselves against other commands on its buffers.
/// It may be dropped with replays in flight.
pub struct Graph {
    /// The one that ran longest ago comes first.
    lists: VecDeque<List>,
    /// What the latest replay may still be running.
    latest: Stamps,
    /// `None` after an update, until the next replay.
    summary: Option<Summary>,
    nodes: Nodes,
}

/// What a replay needs to know of the nodes.
struct Summary {
    uses: Vec<KeptUse>,
    migrating: Vec<KeptBufferUse>,
    is_indirect: bool,
}

struct List {
    recording: Arc<Recording>,
    /// Its last run, and the event of that if it has one.
    run: Stamps,
    event: Option<Event>,
}

impl List {
    fn new(recording: Recording) -> Self {
        Self { recording: Arc::new(recording), run: Stamps::default(), event: None }
    }

    fn of(nodes: &Nodes) -> Result<Self> {
        nodes.device().with_room(|| nodes.write()?.close()).map(Self::new)
    }

    fn is_idle(&self) -> Result<bool> {
        match &self.event {
            Some(event) if !self.run.are_retired() => Ok(event.status()? == EventStatus::Complete),
            _ => self.run.poll(),
        }
    }

    fn is_held(&self) -> bool {
        self.run.iter().any(|stamp| stamp.timeline().is_held(stamp.number()))
    }
}

impl Graph {
    pub(super) fn new(nodes: Nodes, recording: Recording) -> Self {
        Self { lists: [List::new(recording)].into(), latest: Stamps::default(), summary: None, nodes }
    }

    /// Submits all of its commands, as one command of `queue`. It waits for the device only when four earlier replays
    /// are still there. Behind a host callback it never waits, and each replay takes a list of its own.
    ///
    /// # Errors
    ///
    /// The queue is of another device or context, or the driver refuses. On a batched queue, or one on a copy engine, the
    /// graph may then run all the same.
    pub fn replay(&mut self, queue: &Queue) -> Result<()> {
        // An event shows when the list is free. A caller who keeps step with the device needs none, and if it then
        // runs ahead after all, another list stands in for this one. No poll may append a marker to a caller's list.
        let needs_event = !self.latest.are_retired() || !self.nodes.can_be_copied() || queue.lanes()?.is_exposed();
        self.submit(queue, &[], needs_event).map(drop)
    }

    /// As [`replay`](Self::replay), after `waits`, and with an event for its end. A profile covers the whole graph.
    ///
    /// # Errors
    ///
    /// As [`replay`](Self::replay).
    pub fn replay_with_event(&mut self, queue: &Queue, waits: &[Event]) -> Result<Event> {
        self.submit(queue, waits, true).map(Request::expect_event)
    }

    /// Blocks until its replays so far have finished or `limit` has passed, and says whether they have. The end of one
    /// without an event may show only with that of the commands which its queue has taken since.
    ///
    /// # Errors
    ///
    /// As [`Event::wait`], for the last replay.
    pub fn wait_timeout(&self, limit: Duration) -> Result<bool> {
        let start = Instant::now();
        // A list's event says so sooner than a marker that is appended now.
        let has_finished = || Ok::<_, Error>(self.lists.back().map_or(Ok(true), List::is_idle)? && self.latest.poll()?);
        while !has_finished()? {
            threads::attend_to_watches();
            if start.elapsed() >= limit {
                return Ok(false);
            }
            thread::sleep((start.elapsed() / 16).min(LONGEST_PAUSE));
        }
        self.latest.wait().map(|()| true)
    }

    fn submit(&mut self, queue: &Queue, waits: &[Event], wants_event: bool) -> Result<Option<Event>> {
        queue.lanes()?;
        if queue.context() != self.context() || queue.device().slot() != self.device().slot() {
            return Err(Error::invalid("queue", "it is of another device or context than the graph"));
        }
        match waits.is_empty().then(|| self.try_shortcut(queue, wants_event)).flatten() {
            Some(Ok(event)) => return Ok(event),
            Some(Err(error)) => self.device().make_room_after(error)?,
            None => {}
        }
        self.submit_after_uses(queue, waits, wants_event)
    }

    /// Gives `None`, having submitted nothing, unless the replay follows nothing and is one append to its queue's lane.
    #[inline(always)]
    fn try_shortcut(&mut self, queue: &Queue, wants_event: bool) -> Option<Result<Option<Event>>> {
        let summary = self.summary.as_ref().filter(|it| it.uses.is_empty() && it.migrating.is_empty())?;
        let is_plain = indirect_launches(queue.context(), summary.is_indirect).is_none() && self.latest.are_settled();
        let has_surplus = self.lists.len() > MOST_IN_FLIGHT;
        let list = self.lists.front_mut().filter(|list| is_plain && !has_surplus && list.run.are_settled())?;
        // SAFETY: The list is idle, and is kept until this run has ended. Whoever added a node vouched for it.
        let outcome = unsafe { queue.lanes_unchecked().try_replay(&list.recording, wants_event, &mut list.run) }?;
        if let Ok(event) = &outcome {
            self.latest.merge(&list.run);
            list.event.clone_from(event);
            self.lists.rotate_left(1);
        }
        Some(outcome)
    }

    #[inline(never)]
    fn submit_after_uses(&mut self, queue: &Queue, waits: &[Event], wants_event: bool) -> Result<Option<Event>> {
        let nodes = &self.nodes;
        let summary = &*self.summary.get_or_insert_with(|| Summary {
            uses: nodes.merged_uses(),
            migrating: nodes.migrating_uses(),
            is_indirect: nodes.is_indirect(),
        });
        let mut list = take_idle(&mut self.lists, nodes)?;

        let uses: SmallVec<[BlockUse<'_>; 8]> = summary.uses.iter().map(KeptUse::borrowed).collect();
        let record_in = indirect_launches(queue.context(), summary.is_indirect);
        let migrating: SmallVec<[BufferUse<'_>; 8]> = summary.migrating.iter().map(KeptBufferUse::borrowed).collect();
        let submit = |mut after: Stamps| {
            after.merge(&self.latest);
            let request = Request { waits, after: after.as_slice(), record_in, wants_event, ..Request::default() };
            let plan = |lanes: &QueueLanes| Ok(lanes.plan_replay(&list.recording));
            // SAFETY: The list is idle, and is kept until this run has ended. Whoever added a node vouched for it.
            unsafe { submit_using_blocks(queue, plan, &uses, request) }
        };
        let submitted = (queue.with_migrations(&migrating, waits, submit))
            .unwrap_or_else(|error| Tracked { outcome: Err(error), stamps: Stamps::default() });

        if submitted.outcome.is_ok() {
            self.latest = Stamps::default();
        }
        self.latest.merge(&submitted.stamps);
        (list.run, list.event) = (submitted.stamps, submitted.outcome.as_ref().ok().cloned().flatten());
        self.lists.push_back(list);
        submitted.outcome
    }

    /// Gives a node another command, such as its launch with other arguments, sizes or kernel. Its dependencies stay.
    /// Replays so far are not changed or waited for, and the next one records the graph again. That sets its kernels'
    /// arguments, also for anyone who has their native handles.
    ///
    /// # Errors
    ///
    /// As [`GraphBuilder::add`](crate::GraphBuilder::add). Or the graph has a native command, or a launch that
    /// keeps an argument of a kernel whose native handle others have. The graph is then as it was. What the driver refuses only when it is
    /// appended, such as a launch that lacks an argument, is reported by the next replay.
    ///
    /// # Safety
    ///
    /// As [`GraphBuilder::add`](crate::GraphBuilder::add).
    pub unsafe fn update(&mut self, node: Node, command: Command<'_>) -> Result<()> {
        // SAFETY: The caller vouches for the command.
        unsafe { self.update_using(node, command, &[]) }
    }

    /// As [`update`](Self::update), for a command that uses migrating buffers.
    ///
    /// # Errors
    ///
    /// As [`update`](Self::update), or a buffer is another context's.
    ///
    /// # Safety
    ///
    /// As [`GraphBuilder::add_using`](crate::GraphBuilder::add_using).
    pub unsafe fn update_using(&mut self, node: Node, command: Command<'_>, uses: &[BufferUse<'_>]) -> Result<()> {
        let new = NewNode { command: &command, uses: &command.buffer_uses(), migrating: uses, after: &[] };
        // SAFETY: The caller vouches for the command.
        unsafe { self.nodes.replace(node, &new) }?;
        self.summary = None;
        self.release_lists();
        Ok(())
    }

    /// Leaves the lists to go back to their cache once they have finished.
    fn release_lists(&mut self) {
        for List { recording, run, .. } in self.lists.drain(..) {
            match self.nodes.context().work() {
                Ok(work) => {
                    work.releases().drop_after(recording, run);
                    work.registry().tidy_later();
                }
                Err(_) => std::mem::forget(recording),
            }
        }
    }

    /// As [`Buffer::host_view`], for a buffer that this graph uses. It cannot be replayed while the view lives.
    ///
    /// # Errors
    ///
    /// As [`Buffer::host_view`], or another graph uses the buffer too.
    pub fn host_view<'a, T: Pod>(&'a self, buffer: &'a mut Buffer<T>) -> Result<&'a mut [T]> {
        let merged = self.summary.iter().flat_map(|summary| &summary.uses);
        let holders = self.nodes.uses().chain(merged).filter(|used| used.is_of(buffer.block())).count();
        // SAFETY: A replay needs this graph exclusively, and it stays borrowed.
        unsafe { buffer.host_view_beside(holders) }
    }

    /// Its nodes, in the order in which they were added or captured.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = Node> + ExactSizeIterator + use<> {
        self.nodes.all()
    }

    /// A closed regular list that has its commands. It stays the graph's, and is valid until an update.
    ///
    /// # Errors
    ///
    /// The driver refuses to record the graph again after an update.
    pub fn native(&mut self) -> Result<ze_command_list_handle_t> {
        self.context().scope().check_process()?;
        if self.lists.is_empty() {
            self.lists.push_back(List::of(&self.nodes)?);
        }
        Ok(self.lists[0].recording.native())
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

/// The oldest list if it has finished, or else a new one, or else the oldest after a wait.
fn take_idle(lists: &mut VecDeque<List>, nodes: &Nodes) -> Result<List> {
    while lists.len() > MOST_IN_FLIGHT && lists[0].is_idle()? && lists[1].is_idle()? {
        lists.pop_front();
    }
    let Some(oldest) = lists.front() else { return List::of(nodes) };
    if !oldest.is_idle()? {
        // Replays follow each other, so the event of the next also shows the end of one that has none.
        let unwatched = usize::from(oldest.event.is_none() && lists.len() > 1);
        let awaited = &lists[unwatched];
        // A held replay may be waiting for this very thread, through a host callback.
        if nodes.can_be_copied() && (lists.len() - unwatched < MOST_IN_FLIGHT || awaited.is_held()) {
            return List::of(nodes);
        }
        awaited.event.as_ref().map_or_else(|| oldest.run.wait(), Event::wait)?;
    }
    Ok(lists.pop_front().expect("it has just been seen"))
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.release_lists();
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("device", self.device()).field("nodes", &self.nodes().len()).finish()
    }
}
