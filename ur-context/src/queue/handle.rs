//! The queue as its callers see it.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, hint};

use level_zero::sys::{ze_command_list_handle_t, ze_command_queue_handle_t};
use level_zero::{Appender, CommandList, CommandQueue, Events, ListKind, Ownership};
use smallvec::SmallVec;

use super::command::Op;
use super::engine::Unit;
use super::lane::Lane;
use super::lanes::Lanes;
use super::sequence::Request;
use super::stream::Want;
use super::{Command, Event, QueueOptions, Shared, Stamp, Submission};
use crate::{Context, Device, Error, Result, memory};

/// The driver object behind a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NativeQueue {
    /// An immediate command list.
    Immediate(ze_command_list_handle_t),
    /// A command queue, which runs regular lists.
    Batched(ze_command_queue_handle_t),
}

/// Runs commands on one device. Clones share the queue, and any thread may use it.
///
/// It takes lists and events from its context on first use. Dropping it does not wait: its work goes on, and the
/// context's last drop waits for that.
///
/// ```
/// # let bed = zectx_testkit::TestBed::soft(Default::default());
/// # let (context, device) = (bed.context(), bed.device());
/// use ur_context::{Command, Place, Queue, QueueOptions};
///
/// let queue = Queue::new(context, device, &QueueOptions::new())?;
/// let block = context.allocate(Place::Device(device), 6, 0)?.as_ptr();
/// let mut text = [0; 6];
/// // SAFETY: Both ranges have six bytes, and are left alone until the copy has finished.
/// unsafe {
///     queue.submit(Command::Fill { dst: block, pattern: b"abc", size: 6 }, &[])?;
///     queue.submit_with_event(Command::Copy { dst: text.as_mut_ptr(), src: block, size: 6 }, &[])?.wait()?;
///     context.free(block)?;
/// }
/// assert_eq!(&text, b"abcabc");
/// # Ok::<(), ur_context::Error>(())
/// ```
#[derive(Clone)]
pub struct Queue(Arc<QueueInner>);

#[repr(C)]
pub(super) struct QueueInner {
    lanes: ManuallyDrop<Lanes>,
    context: Context,
    tag: AtomicUsize,
}

impl Queue {
    /// Makes a queue. Nothing is created in the driver until the first command.
    ///
    /// # Errors
    ///
    /// The device is not the context's, or lacks the engine.
    pub fn new(context: &Context, device: &Device, options: &QueueOptions) -> Result<Self> {
        context.inner().check_process()?;
        let spare = Shared::of(context.inner()).spares.take(device, options);
        Ok(Self::assemble(context, spare.map_or_else(|| Lanes::new(context.inner(), device, *options), Ok)?))
    }

    /// Makes a queue over a list or a driver queue that was made elsewhere, and that is never cached. If this fails, the
    /// handle stays the caller's. If it is borrowed, the queue's last drop waits for its work.
    ///
    /// The handle decides between immediate and batched. A driver before version 1.9 cannot say which engines it has,
    /// so [`QueueOptions::engine`] must name one of that group.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new), or the handle is null.
    ///
    /// # Safety
    ///
    /// The handle is of `context` and `device`. Others append to it only as [`native`](Self::native) allows, and nobody
    /// destroys it while the queue lives, nor at all if it is [`Ownership::Owned`].
    pub unsafe fn adopt(
        context: &Context,
        device: &Device,
        native: NativeQueue,
        ownership: Ownership,
        options: &QueueOptions,
    ) -> Result<Self> {
        let (submission, is_null) = match native {
            NativeQueue::Immediate(list) => (Submission::Immediate, list.is_null()),
            NativeQueue::Batched(queue) => (Submission::Batched, queue.is_null()),
        };
        if is_null {
            return Err(Error::invalid("native queue", "the handle is null"));
        }
        let mut lanes = Lanes::new(context.inner(), device, options.with_submission(submission))?;
        // SAFETY: The caller vouches for the handle.
        unsafe {
            let ordinal = match native {
                NativeQueue::Immediate(list) => {
                    CommandList::adopt(context.native(), list, Ownership::Borrowed).ordinal()
                }
                NativeQueue::Batched(queue) => {
                    CommandQueue::adopt(context.native(), queue, Ownership::Borrowed).ordinal()
                }
            }?;
            let unit = ordinal.and_then(|ordinal| Unit::in_group(device, ordinal)).unwrap_or(lanes.unit());
            lanes.adopt(context.inner(), native, unit, ownership);
        }
        Ok(Self::assemble(context, lanes))
    }

    fn assemble(context: &Context, lanes: Lanes) -> Self {
        let queue = Arc::new(QueueInner {
            lanes: ManuallyDrop::new(lanes),
            context: context.clone(),
            tag: AtomicUsize::new(0),
        });
        queue.lanes.owner.set(&queue);
        Self(queue)
    }

    pub(super) fn from_inner(queue: Arc<QueueInner>) -> Self {
        Self(queue)
    }

    /// Submits a command, to start after `waits`, which may be of any queue, device or context. It does not wait for
    /// the device.
    ///
    /// # Errors
    ///
    /// The command is malformed, or the driver refuses it. The queue stays usable, and the command does not run. Only a
    /// fill that the engine cannot do itself, and a copy that goes through another device, may have been begun:
    /// [`finish`](Self::finish) the queue before reusing their memory.
    ///
    /// # Safety
    ///
    /// The memory that the command names, a kernel's arguments included, is this context's or the host's. It stays
    /// allocated until the command has finished, and no access that conflicts with the command's overlaps with it.
    #[inline(always)]
    pub unsafe fn submit(&self, command: Command<'_>, waits: &[Event]) -> Result<()> {
        // SAFETY: The caller vouches for the memory.
        unsafe { self.submit_inline(command, waits, false) }.map(std::mem::forget)
    }

    /// As [`submit`](Self::submit), with an event for the command's end.
    ///
    /// # Errors
    ///
    /// As [`submit`](Self::submit).
    ///
    /// # Safety
    ///
    /// As [`submit`](Self::submit).
    #[inline(always)]
    pub unsafe fn submit_with_event(&self, command: Command<'_>, waits: &[Event]) -> Result<Event> {
        // SAFETY: The caller vouches for the memory. A submission that is asked for an event returns one.
        unsafe { self.submit_inline(command, waits, true).map(|event| event.unwrap_unchecked()) }
    }

    /// A small copy that waits for nothing is appended right here, and all else in a function of its own.
    #[inline(always)]
    unsafe fn submit_inline(&self, command: Command<'_>, waits: &[Event], with_event: bool) -> Result<Option<Event>> {
        let lanes = &self.0.lanes;
        let Command::Copy { dst, src, size } = command else {
            // SAFETY: The caller vouches for the memory.
            return unsafe { self.submit_any(&command, waits, with_event) };
        };
        if waits.is_empty()
            && size.wrapping_sub(1) < lanes.plain_copy_limit
            && !dst.is_null()
            && !src.is_null()
            && !lanes.birth.is_inherited()
            && let position = lanes.turn()
            && let Some(lane) = lanes.home(position)
        {
            lanes.pass_turn(position);
            // SAFETY: As above.
            let copy = |list: Appender, events: Events<'_>| unsafe { list.copy(dst, src, size, events) };
            if let Some(appended) = lane.try_append(with_event, copy) {
                return appended.map(|(_, event)| event).map_err(Error::Driver);
            }
            hint::cold_path();
            // SAFETY: As above.
            return unsafe { self.copy_with_upkeep(lane, dst, src, size, with_event) };
        }
        hint::cold_path();
        // SAFETY: As above.
        unsafe { self.submit_any(&Command::Copy { dst, src, size }, waits, with_event) }
    }

    /// A plain copy that its lane must do more for, such as to open or submit a batch.
    #[inline(never)]
    unsafe fn copy_with_upkeep(
        &self,
        lane: &Arc<Lane>,
        dst: *mut u8,
        src: *const u8,
        size: usize,
        with_event: bool,
    ) -> Result<Option<Event>> {
        let (context, want) = (self.0.context.inner(), if with_event { Want::Event } else { Want::Nothing });
        let is_special = with_event && (lane.event_mode.timestamps || !context.config.queues.cache_events);
        // SAFETY: The caller vouches for the memory.
        unsafe {
            if !is_special
                && let Some((_, event)) = lane.append(context, &Op::Copy { dst, src, size }, None, want, false)?
            {
                return Ok(event);
            }
            self.submit_any(&Command::Copy { dst, src, size }, &[], with_event)
        }
    }

    #[inline(never)]
    unsafe fn submit_any(&self, command: &Command<'_>, waits: &[Event], wants_event: bool) -> Result<Option<Event>> {
        // SAFETY: The caller vouches for the memory.
        Ok(unsafe { self.0.lanes.submit(command, self.request(waits, &[], wants_event)) }?.event)
    }

    /// As [`submit`](Self::submit), also after `after`, and with the stamp of the command's end.
    pub(crate) unsafe fn submit_stamped(
        &self,
        command: Command<'_>,
        waits: &[Event],
        after: &[Stamp],
        wants_event: bool,
    ) -> Result<(Stamp, Option<Event>)> {
        // SAFETY: The caller vouches for the memory.
        let submitted = unsafe { self.0.lanes.submit(&command, self.request(waits, after, wants_event)) }?;
        Ok((submitted.stamp(), submitted.event))
    }

    #[inline]
    fn request<'a>(&'a self, waits: &'a [Event], after: &'a [Stamp], wants_event: bool) -> Request<'a> {
        Request { context: &self.0.context, waits, after, wants_event }
    }

    /// Submits [`Command::Barrier`].
    ///
    /// # Errors
    ///
    /// The driver refuses it.
    pub fn barrier(&self, waits: &[Event]) -> Result<Event> {
        // SAFETY: The command names no memory.
        unsafe { self.submit_with_event(Command::Barrier, waits) }
    }

    /// Submits [`Command::Marker`].
    ///
    /// # Errors
    ///
    /// The driver refuses it.
    pub fn marker(&self, waits: &[Event]) -> Result<Event> {
        // SAFETY: The command names no memory.
        unsafe { self.submit_with_event(Command::Marker, waits) }
    }

    /// Submits [`Command::Timestamp`].
    ///
    /// # Errors
    ///
    /// The driver refuses it.
    pub fn timestamp(&self, waits: &[Event]) -> Result<Event> {
        // SAFETY: The command names no memory.
        unsafe { self.submit_with_event(Command::Timestamp, waits) }
    }

    /// Runs `callback` on a background thread, as a command of this queue: it starts when any other command would, and
    /// the commands that follow it wait until it has returned or panicked.
    ///
    /// It may use the whole API, but must not wait for this queue. It is skipped if the work before it fails.
    ///
    /// # Errors
    ///
    /// The driver refuses it. The callback is then dropped.
    pub fn host_callback(&self, waits: &[Event], callback: impl FnOnce() + Send + 'static) -> Result<Event> {
        self.0.lanes.submit_host_task(self.request(waits, &[], true), Box::new(callback))
    }

    /// Gives the open batches to the device.
    ///
    /// # Errors
    ///
    /// The driver refuses one. It keeps its commands, and is offered again by the next call on the queue.
    pub fn flush(&self) -> Result<()> {
        self.0.context.inner().check_process()?;
        self.0.lanes.flush()
    }

    /// Blocks until all commands so far have finished. It blocks no other thread.
    ///
    /// # Errors
    ///
    /// The driver refuses a batch or the wait, or the device, or one that a command waited for, is lost.
    pub fn finish(&self) -> Result<()> {
        let context = self.0.context.inner();
        context.check_process()?;
        self.0.cover_callers_work()?;
        self.0.lanes.finish()?;
        memory::after_finish(context);
        Ok(())
    }

    /// Whether all commands so far have finished. Open batches are submitted.
    ///
    /// # Errors
    ///
    /// As [`finish`](Self::finish).
    pub fn is_empty(&self) -> Result<bool> {
        self.0.context.inner().check_process()?;
        self.0.lanes.all().try_fold(true, |empty, lane| {
            let number = lane.submitted();
            let finished = lane.has_retired(number) || lane.poll(number)?;
            lane.check_fault(number)?;
            Ok(empty && finished)
        })
    }

    /// The list or driver queue that runs the queue's commands, or the first of those of an out-of-order queue. Work
    /// that is put there now follows all commands so far, and [`finish`](Self::finish) waits for it. The handle is valid
    /// while the queue lives, and from now on no transfer goes to a copy engine.
    ///
    /// Appends to an immediate list must not overlap with a call on the queue, nor with a call that makes another queue
    /// or, before driver version 1.6, the host wait for a buffer that this queue used: that may add a marker here.
    ///
    /// # Errors
    ///
    /// The driver refuses to create it, or refuses the open batch.
    pub fn native(&self) -> Result<NativeQueue> {
        let lanes = &self.0.lanes;
        lanes.exposed.store(true, Ordering::Relaxed);
        self.0.cover_callers_work()?;
        lanes.flush()?;
        Ok(lanes.home(0).expect("a barrier opens the first lane").native())
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The device that runs its commands.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.lanes.device
    }

    /// The options in effect, in which [`Submission::Default`] has been replaced by what it stands for.
    pub fn options(&self) -> QueueOptions {
        self.0.lanes.options.with_submission(match self.0.lanes.kind {
            ListKind::Immediate => Submission::Immediate,
            ListKind::Regular => Submission::Batched,
        })
    }

    /// Stores a value of the embedder's, such as its own handle for the queue, which [`Event::queue`] then leads to.
    #[inline]
    pub fn set_tag(&self, word: usize) {
        self.0.tag.store(word, Ordering::Relaxed);
    }

    /// The value of [`set_tag`](Self::set_tag), or 0.
    pub fn tag(&self) -> usize {
        self.0.tag.load(Ordering::Relaxed)
    }

    /// A number that no other queue of the process has had.
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.lanes.owner.id()
    }

    /// The unfinished commands so far. It takes no lock and makes no driver call.
    #[inline]
    pub(crate) fn stamps(&self) -> SmallVec<[Stamp; 2]> {
        self.0.lanes.stamps()
    }

    /// Adds those to `stamps`, moving on in place any that is of the same lane.
    #[inline]
    pub(crate) fn add_stamps_to(&self, stamps: &mut SmallVec<[Stamp; 2]>) {
        for lane in self.0.lanes.all() {
            match stamps.iter_mut().find(|stamp| Arc::ptr_eq(&stamp.lane, lane)) {
                Some(stamp) => stamp.number = lane.submitted(),
                None => stamps.extend(lane.latest()),
            }
        }
    }

    /// Whether there are none.
    #[inline]
    pub(crate) fn is_known_idle(&self) -> bool {
        self.0.lanes.all().all(|lane| lane.has_retired(lane.submitted()))
    }

    /// Whether the queue's next command starts after this one anyway.
    #[inline]
    pub(crate) fn follows(&self, stamp: &Stamp) -> bool {
        self.0.lanes.is_in_order() && Arc::ptr_eq(&stamp.lane.owner, &self.0.lanes.owner)
    }
}

impl QueueInner {
    /// Submits a command after whatever the caller has put on the native handle, so that waiting for ours covers it.
    fn cover_callers_work(&self) -> Result<()> {
        if self.lanes.exposed.load(Ordering::Relaxed) {
            let request = Request { context: &self.context, waits: &[], after: &[], wants_event: false };
            // SAFETY: The command names no memory.
            unsafe { self.lanes.submit(&Command::Barrier, request) }?;
        }
        Ok(())
    }
}

impl Drop for QueueInner {
    fn drop(&mut self) {
        // A forked child leaves its parent's lanes alone.
        if !self.lanes.birth.is_inherited() {
            if let Err(error) = self.cover_callers_work() {
                tracing::warn!(%error, "cannot wait for the work on a queue's native handle");
            }
            // SAFETY: The field is taken once, and not used again.
            let (context, lanes) = (self.context.inner(), unsafe { ManuallyDrop::take(&mut self.lanes) });
            Shared::of(context).spares.put(context, lanes);
        }
    }
}

impl PartialEq for Queue {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Queue {}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("id", &self.id()).field("device", self.device()).finish_non_exhaustive()
    }
}
