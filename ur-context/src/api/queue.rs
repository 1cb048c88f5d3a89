//! Making a queue, submitting to it, and waiting for it.

use std::{fmt, hint};

use level_zero::{Appender, CommandList, CommandQueue, Events, ListKind, Ownership};

use crate::lane::{Lane, Op};
use crate::profiler::Profiler;
use crate::submit::Request;
use crate::{Command, Context, Device, Error, Event, Launch, NativeQueue, Queue, QueueOptions, Result, Submission};

impl Queue {
    /// Makes a queue. Nothing is created in the driver until the first command.
    ///
    /// # Errors
    ///
    /// The device is not the context's, or lacks the engine.
    pub fn new(context: &Context, device: &Device, options: &QueueOptions) -> Result<Self> {
        let work = context.work()?;
        let spare = work.spares().take(device, options);
        Ok(Self::over(context, spare.map_or_else(|| work.new_lanes(device, *options), Ok)?))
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
        let mut lanes = context.work()?.new_lanes(device, options.with_submission(submission))?;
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
            lanes.adopt(native, ordinal, ownership);
        }
        Ok(Self::over(context, lanes))
    }

    /// Submits a command, to start after `waits`, which may be of any queue, device or context. It does not wait for
    /// the device.
    ///
    /// # Errors
    ///
    /// The command is malformed, or the driver refuses it. The queue stays usable, and the command does not run. Only a
    /// fill that the engine cannot do itself, and a copy that takes several steps, may have been begun:
    /// [`finish`](Self::finish) the queue before reusing their memory. A command that follows a host callback, or work
    /// that its device cannot see, reaches the driver later. Its event and `finish` then report a refusal.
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

    /// A small copy that waits for nothing takes its lane's shortcut right here, and all else is one call away.
    #[inline(always)]
    unsafe fn submit_inline(&self, command: Command<'_>, waits: &[Event], with_event: bool) -> Result<Option<Event>> {
        // SAFETY: The caller vouches for the memory.
        let (dst, src, size) = unsafe {
            match command {
                Command::Copy { dst, src, size }
                    if waits.is_empty() && self.lanes_unchecked().heap_copies_for(dst, src).is_none() =>
                {
                    (dst, src, size)
                }
                Command::Copy { dst, src, size } => return self.copy_after((dst, src, size), waits, with_event),
                Command::Fill { dst, pattern, size } => {
                    return self.fill_after((dst, pattern, size), waits, with_event);
                }
                Command::Launch(launch) => return self.launch_after(launch, waits, with_event),
                _ => return self.submit_any(&command, waits, with_event),
            }
        };
        if !dst.is_null()
            && !src.is_null()
            && let Some(lane) = self.lanes_unchecked().lane_for_plain_copy(src, size)
        {
            if let Some(appended) = lane.try_shortcut(
                with_event,
                #[inline(always)]
                // SAFETY: The caller vouches for the memory.
                move |list: Appender, events: Events<'_>| unsafe { list.copy(dst, src, size, events) },
            ) {
                return match appended {
                    Ok((_, event)) => Ok(event),
                    // SAFETY: The caller vouches for the memory.
                    Err(error) => unsafe {
                        self.retry(error.into(), &Command::Copy { dst, src, size }, &[], with_event)
                    },
                };
            }
            hint::cold_path();
            // SAFETY: The caller vouches for the memory.
            return unsafe { self.copy_on(lane, dst, src, size, with_event) };
        }
        hint::cold_path();
        // SAFETY: The caller vouches for the memory.
        unsafe { self.submit_any(&Command::Copy { dst, src, size }, waits, with_event) }
    }

    /// A plain copy whose lane, which has had its turn, must do more for it, such as to open a batch.
    #[inline(never)]
    unsafe fn copy_on(
        &self,
        lane: &Lane,
        dst: *mut u8,
        src: *const u8,
        size: usize,
        with_event: bool,
    ) -> Result<Option<Event>> {
        // SAFETY: The caller vouches for the memory.
        unsafe { self.lanes_unchecked().submit_copy_on(lane, &Op::Copy { dst, src, size }, with_event) }
    }

    #[inline(never)]
    unsafe fn copy_after(
        &self,
        copy @ (dst, src, size): (*mut u8, *const u8, usize),
        waits: &[Event],
        with_event: bool,
    ) -> Result<Option<Event>> {
        // SAFETY: The caller vouches for the memory.
        unsafe {
            let outcome = self.lanes_unchecked().try_copy(copy, waits, with_event);
            self.complete(outcome, || Command::Copy { dst, src, size }, waits, with_event)
        }
    }

    #[inline(never)]
    unsafe fn fill_after(
        &self,
        fill @ (dst, pattern, size): (*mut u8, &[u8], usize),
        waits: &[Event],
        with_event: bool,
    ) -> Result<Option<Event>> {
        // SAFETY: The caller vouches for the memory.
        unsafe {
            let outcome = self.lanes_unchecked().try_fill(fill, waits, with_event);
            self.complete(outcome, || Command::Fill { dst, pattern, size }, waits, with_event)
        }
    }

    /// Only a launch that nothing has to be noted for can take its lane's shortcut.
    #[inline(never)]
    unsafe fn launch_after(&self, launch: &Launch<'_>, waits: &[Event], with_event: bool) -> Result<Option<Event>> {
        let is_tracked = launch.has_buffers() || self.context().config().memory.track_indirect_access;
        let is_plain = !is_tracked && !launch.is_empty() && launch.check(self.context(), self.device()).is_ok();
        // SAFETY: The caller vouches for the memory.
        unsafe {
            let outcome = if is_plain { self.lanes_unchecked().try_launch(launch, waits, with_event) } else { None };
            self.complete(outcome, || Command::Launch(launch), waits, with_event)
        }
    }

    /// Goes on from what a shortcut has made of a command, which is `None` if it has not taken it.
    #[inline(always)]
    unsafe fn complete<'a>(
        &self,
        outcome: Option<Result<Option<Event>>>,
        command: impl FnOnce() -> Command<'a>,
        waits: &[Event],
        with_event: bool,
    ) -> Result<Option<Event>> {
        // SAFETY: The caller vouches for the memory.
        unsafe {
            match outcome {
                Some(Ok(event)) => Ok(event),
                Some(Err(error)) => self.retry(error, &command(), waits, with_event),
                None => self.submit_any(&command(), waits, with_event),
            }
        }
    }

    /// Submits a refused command again, if the driver lacked memory that the pools could give back.
    #[cold]
    #[inline(never)]
    unsafe fn retry(
        &self,
        error: Error,
        command: &Command<'_>,
        waits: &[Event],
        with_event: bool,
    ) -> Result<Option<Event>> {
        self.device().make_room_after(error)?;
        // SAFETY: The caller vouches for the memory.
        unsafe { self.submit_any(command, waits, with_event) }
    }

    #[inline(never)]
    unsafe fn submit_any(&self, command: &Command<'_>, waits: &[Event], wants_event: bool) -> Result<Option<Event>> {
        // SAFETY: The caller vouches for the memory.
        unsafe { command.submit(self, Request { waits, wants_event, ..Request::default() }) }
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
    /// It may use the whole API and wait for other queues, but not for this one. It holds up no other queue, unless
    /// this one's [`native`](Self::native) handle has been taken. It is skipped if the work before it fails.
    ///
    /// # Errors
    ///
    /// The driver refuses it, or no thread can be started. The callback is then dropped.
    pub fn host_callback(&self, waits: &[Event], callback: impl FnOnce() + Send + 'static) -> Result<Event> {
        let _call = Profiler::host_call("submit host task");
        let task = move || {
            let _call = Profiler::host_call("host task");
            callback();
        };
        self.lanes()?.submit_host_task(waits, Box::new(task), self.id())
    }

    /// Gives the open batches to the device.
    ///
    /// # Errors
    ///
    /// The driver refuses one. It keeps its commands, and is offered again by the next call on the queue.
    pub fn flush(&self) -> Result<()> {
        self.lanes()?.flush()
    }

    /// Blocks until all commands so far have finished. It blocks no other thread.
    ///
    /// # Errors
    ///
    /// The driver refuses a batch or the wait, or has refused a command that was held since the last call. Or the
    /// device, or one that a command waited for, is lost.
    pub fn finish(&self) -> Result<()> {
        let _call = Profiler::host_call("finish");
        self.cover_callers_work()?;
        let (lanes, releases, memory) = (self.lanes()?, self.context().work()?.releases(), self.context().memory());
        lanes.finish()?;
        releases.release_retired_on(lanes.timelines());
        if memory.has_thresholds() {
            releases.release_retired();
            memory.apply_thresholds();
        }
        Ok(())
    }

    /// Whether all commands so far have finished, and all that the caller has put on the native handle. Open batches
    /// are submitted. It never blocks.
    ///
    /// # Errors
    ///
    /// As [`finish`](Self::finish).
    pub fn is_empty(&self) -> Result<bool> {
        self.lanes()?.is_empty()
    }

    /// The list or driver queue that runs the queue's commands, or the first of those of an out-of-order queue. Work
    /// that is put there now follows all commands so far, and [`finish`](Self::finish) waits for it. The handle is valid
    /// while the queue lives, and from now on no transfer goes to another list. Nor is a command held on the host: the
    /// device waits for a host callback instead, and other queues on its engine may have to wait with it.
    ///
    /// Appends to an immediate list must not overlap with a call on the queue, nor with a call that makes another queue
    /// wait for a buffer that this queue used: that may add a marker here. On Intel's driver, and on any before version
    /// 1.6, so may a host wait for such a buffer.
    ///
    /// # Errors
    ///
    /// The driver refuses to create it, or refuses the open batch.
    pub fn native(&self) -> Result<NativeQueue> {
        let native = self.lanes()?.expose()?;
        self.cover_callers_work()?;
        self.flush().map(|()| native)
    }

    /// The device that runs its commands.
    #[inline]
    pub fn device(&self) -> &Device {
        self.lanes_unchecked().device()
    }

    /// The options in effect, in which [`Submission::Default`] has been replaced by what it stands for.
    pub fn options(&self) -> QueueOptions {
        let lanes = self.lanes_unchecked();
        lanes.options().with_submission(match lanes.kind() {
            ListKind::Immediate => Submission::Immediate,
            ListKind::Regular => Submission::Batched,
        })
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("id", &self.id()).field("device", self.device()).finish_non_exhaustive()
    }
}
