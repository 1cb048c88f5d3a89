//! The handle by which a caller follows one command.

use std::cell::UnsafeCell;
use std::fmt;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use level_zero::sys::ze_event_handle_t;

use super::origin::{AnyHandle, Maker, Origin};
use super::profile::{Profile, Timing};
use super::ring::{Anchor, Body, Handle};
use crate::profiler::Profiler;
use crate::timeline::{Action, Dependency, Patience, Signal, Stamp, Timeline, Until};
use crate::{Device, Error, Result};

/// Where a command stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventStatus {
    /// Its queue has it, and it has not finished.
    Submitted,
    /// It has finished, and the host sees what it wrote.
    Complete,
}

/// The end of one command. Clones stand for the same command, and keep its context alive.
///
/// It is one non-null pointer to a recycled record, so making and dropping one allocates nothing, and a slice of the
/// pointers of [`into_raw`](Self::into_raw) has the layout of a slice of events.
#[derive(Clone, PartialEq)]
#[repr(transparent)]
pub struct Event(Handle<EventBody>);

#[repr(C)]
pub(super) struct EventBody {
    /// The embedder's. It comes first, since a Unified Runtime handle starts with a pointer to its table.
    tag: AtomicUsize,
    label: AtomicU32,
    native: ze_event_handle_t,
    /// Whoever else needs the driver's event as it is holds a clone.
    signal: Arc<Signal>,
    origin: Arc<Origin>,
    /// The last command for which the host has waited on this very event.
    waited_for: AtomicU64,
    /// Written only by a submission, before it returns the first handle.
    timing: UnsafeCell<Option<Timing>>,
    /// The queue of an event that is in no ring, whose lane may pass to another queue while it lives.
    queue: Option<Box<(u64, AnyHandle)>>,
}

// SAFETY: `native` is the handle of `signal`, which is `Send`.
unsafe impl Send for EventBody {}
// SAFETY: `timing` is written only while no other thread has a handle, and all else is atomic or never changes.
unsafe impl Sync for EventBody {}

impl EventBody {
    pub(super) fn new(signal: Arc<Signal>, origin: &Arc<Origin>) -> Self {
        Self {
            tag: AtomicUsize::new(0),
            label: AtomicU32::new(0),
            native: signal.raw(),
            signal,
            origin: Arc::clone(origin),
            waited_for: AtomicU64::new(0),
            timing: UnsafeCell::new(None),
            queue: None,
        }
    }

    #[inline(always)]
    pub(super) fn native(&self) -> ze_event_handle_t {
        self.native
    }

    #[inline]
    pub(super) fn signal(&self) -> &Arc<Signal> {
        &self.signal
    }

    /// The context, which the event or its queue is keeping alive.
    pub(super) fn anchor(&self) -> Anchor {
        self.origin.context.upgrade().expect("the context is kept alive")
    }

    fn queue(&self) -> Option<(u64, AnyHandle)> {
        match (&self.queue, &self.origin.maker) {
            (Some(queue), _) => Some((**queue).clone()),
            (None, Maker::Lane { owner, .. }) if !self.is_inherited() => owner.get(),
            (None, _) => None,
        }
    }
}

impl Body for EventBody {
    #[inline(always)]
    fn is_unshared(&self) -> bool {
        Arc::strong_count(&self.signal) == 1
    }

    fn is_inherited(&self) -> bool {
        self.origin.timeline.check_process().is_err()
    }
}

impl Drop for EventBody {
    fn drop(&mut self) {
        if let Maker::Caller(Some(unsignalled)) = &self.origin.maker {
            unsignalled.keep(&self.signal);
        }
    }
}

impl Event {
    #[inline(always)]
    pub(super) fn from_handle(handle: Handle<EventBody>) -> Self {
        Self(handle)
    }

    /// An event that is in no ring.
    pub(super) fn detached(signal: Arc<Signal>, origin: &Arc<Origin>, number: u64) -> Self {
        let mut body = EventBody::new(signal, origin);
        body.queue = body.queue().map(Box::new);
        let anchor = body.anchor();
        Self(Handle::detached(body, number, anchor))
    }

    /// Asks whether the command has finished, and never blocks. If it is in an open batch, that batch is submitted.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait).
    pub fn status(&self) -> Result<EventStatus> {
        Ok(if self.wait_timeout(Duration::ZERO)? { EventStatus::Complete } else { EventStatus::Submitted })
    }

    /// Blocks until the command has finished. It blocks no other thread.
    ///
    /// # Errors
    ///
    /// The driver refuses the command's batch or the wait, or refused a command that had been held until then. Or the
    /// device, or one that the command waited for, is lost.
    pub fn wait(&self) -> Result<()> {
        let _call = Profiler::host_call("wait");
        self.wait_timeout(Duration::MAX).map(drop)
    }

    /// Blocks until the command has finished or `limit` has passed, and says whether it has finished.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait).
    pub fn wait_timeout(&self, limit: Duration) -> Result<bool> {
        let (body, timeline, number) = (self.0.body(), self.timeline(), self.number());
        timeline.check_process()?;
        if !timeline.has_retired(number) {
            if !timeline.noting_loss(self.wait_for_signal(limit))? {
                return timeline.check_device().map(|()| false);
            }
            timeline.note_signalled(number);
            timeline.collect();
        } else if body.waited_for.load(Ordering::Relaxed) != number
            && self.device().is_some_and(|device| device.card().prints_at_waits())
            && timeline.fault_at(number).is_ok()
            && !body.signal.acknowledge(limit)?
        {
            return timeline.report(number).map(|()| true);
        }
        body.waited_for.store(number, Ordering::Relaxed);
        timeline.report(number).map(|()| true)
    }

    fn wait_for_signal(&self, mut limit: Duration) -> Result<bool> {
        let (body, timeline, number) = (self.0.body(), self.timeline(), self.number());
        let watcher = &body.origin.watcher;
        if timeline.is_held(number) {
            let start = Instant::now();
            if !watcher.wait_until_appended(timeline, number, limit)? {
                return Ok(false);
            }
            limit = limit.saturating_sub(start.elapsed());
        }
        timeline.check_known_loss()?;
        Ok(timeline.has_retired(number)
            || (timeline.flush(number, if limit.is_zero() { Patience::GiveUp } else { Patience::Wait })?
                && watcher.wait_in_driver(timeline, limit, |slice| body.signal.wait(slice))?))
    }

    /// Calls `callback` on a background thread once the command has finished, or with the error that a wait would give.
    /// Callbacks may use the whole API, and run in no particular order.
    ///
    /// # Errors
    ///
    /// The driver refuses the command's batch, or no thread can be started. The callback is then dropped.
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.send_on_its_way(Patience::GiveUp)?;
        let watcher = &self.0.body().origin.watcher;
        watcher.watch(self.dependency(), Until::Finished, Action::Notify(watcher.promise()?, Box::new(callback)));
        Ok(())
    }

    /// What a wait would give, once that is known.
    fn outcome_later(&self) -> Result<oneshot::Receiver<Result<()>>> {
        self.send_on_its_way(Patience::GiveUp)?;
        let (watcher, (sender, receiver)) = (&self.0.body().origin.watcher, oneshot::channel());
        // Nobody minds if the future has been dropped.
        let send = Box::new(move |outcome| drop(sender.send(outcome)));
        watcher.watch(self.dependency(), Until::Finished, Action::Wake(watcher.promise()?, send));
        Ok(receiver)
    }

    /// When the command was submitted, started and ended, or `None` while it is unfinished.
    ///
    /// # Errors
    ///
    /// The event is neither a timestamp nor of a queue with profiling, or a driver call fails.
    pub fn profile(&self) -> Result<Option<Profile>> {
        let (timing, device) = self.timing()?;
        // A reused driver event may show its last command's times until this one has ended.
        self.wait_timeout(Duration::ZERO)?.then(|| timing.read(self.signal(), device)).transpose()
    }

    /// When the queue took the command, on the clock of [`profile`](Self::profile). It answers at once.
    ///
    /// # Errors
    ///
    /// The event is neither a timestamp nor of a queue with profiling.
    pub fn submitted_at(&self) -> Result<u64> {
        self.timing().map(|(timing, device)| timing.submitted(device))
    }

    /// The driver's event, which stands for this command while a handle lives. An open batch is submitted first. The
    /// event may be counter-based, so wait on it, but neither signal nor reset it.
    ///
    /// # Errors
    ///
    /// The driver refuses the command's batch.
    pub fn native(&self) -> Result<ze_event_handle_t> {
        self.send_on_its_way(Patience::Wait).map(|()| self.0.body().native)
    }

    /// The [`Queue::id`](crate::Queue::id) of the queue that took the command, unless the event was adopted.
    pub fn queue_id(&self) -> Option<u64> {
        self.0.body().queue().map(|(id, _)| id)
    }

    /// How many handles there are, raw ones included.
    pub fn reference_count(&self) -> u32 {
        self.0.count()
    }

    /// Stores two values of the embedder's. The pointer of [`into_raw`](Self::into_raw) points at `word`. A new event
    /// starts with whatever its record last held.
    #[inline]
    pub fn set_tag(&self, word: usize, label: u32) {
        self.0.body().tag.store(word, Ordering::Relaxed);
        self.0.body().label.store(label, Ordering::Relaxed);
    }

    /// The values of [`set_tag`](Self::set_tag).
    #[inline]
    pub fn tag(&self) -> (usize, u32) {
        (self.0.body().tag.load(Ordering::Relaxed), self.0.body().label.load(Ordering::Relaxed))
    }

    /// Turns the handle into a pointer, which still counts as one. Clones give the same pointer.
    #[inline]
    pub fn into_raw(self) -> NonNull<()> {
        self.0.into_raw()
    }

    /// Turns the pointer of [`into_raw`](Self::into_raw) back into a handle.
    ///
    /// # Safety
    ///
    /// Over all pointers to one event, no more handles are dropped than were turned into pointers.
    #[inline]
    pub unsafe fn from_raw(raw: NonNull<()>) -> Self {
        // SAFETY: The caller's promise is the same.
        Self(unsafe { Handle::from_raw(raw) })
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.0.body().origin.timeline
    }

    #[inline]
    pub(crate) fn number(&self) -> u64 {
        self.0.number()
    }

    #[inline]
    pub(crate) fn signal(&self) -> &Arc<Signal> {
        self.0.body().signal()
    }

    pub(crate) fn dependency(&self) -> Dependency {
        Dependency::new(Stamp::new(self.timeline(), self.number()), Some(self.signal()))
    }

    pub(crate) fn any_context(&self) -> Anchor {
        self.0.body().anchor()
    }

    pub(crate) fn any_queue(&self) -> Option<Anchor> {
        self.timeline().check_process().ok()?;
        self.0.body().queue()?.1.upgrade()
    }

    /// No other handle to the event may have existed.
    pub(super) unsafe fn set_timing(&self, timing: Timing) {
        // SAFETY: The lane does not look at the field, and nobody else has a handle.
        unsafe { *self.0.body().timing.get() = Some(timing) };
    }

    fn timing(&self) -> Result<(&Timing, &Device)> {
        // SAFETY: It is not written while there is a handle.
        let timing = unsafe { &*self.0.body().timing.get() }.as_ref();
        let untimed = || Error::invalid("event", "it is neither a timestamp nor of a queue with profiling");
        timing.zip(self.device()).ok_or_else(untimed)
    }

    fn device(&self) -> Option<&Device> {
        match &self.0.body().origin.maker {
            Maker::Lane { device, .. } => Some(device),
            Maker::Caller(_) => None,
        }
    }

    /// Submits the command's batch. A held command goes by itself as soon as it has been appended.
    fn send_on_its_way(&self, patience: Patience) -> Result<()> {
        let (timeline, number) = (self.timeline(), self.number());
        timeline.check_process()?;
        if timeline.is_held(number) { Ok(()) } else { timeline.flush(number, patience).map(drop) }
    }
}

impl Eq for Event {}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("queue", &self.queue_id()).field("number", &self.number()).finish()
    }
}

/// `event.await` gives what [`wait`](Event::wait) would, under any executor. One thread wakes all of a context's futures.
impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            if self.wait_timeout(Duration::ZERO)? {
                return Ok(());
            }
            // The watch is only dropped unanswered with its context.
            self.outcome_later()?.await.unwrap_or_else(|_| self.wait())
        })
    }
}
