//! The handle by which a caller follows one command.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fmt, process};

use level_zero::Ownership;
use level_zero::sys::ze_event_handle_t;

use super::lane::Lane;
use super::profile::{Profile, Timing};
use super::record::{DETACHED, Record};
use super::stamp::{Point, Signal};
use super::{Queue, Shared};
use crate::{Context, Error, Result};

/// Where a command stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventStatus {
    /// The device has it, and has not finished it.
    Submitted,
    /// It has finished, and the host sees what it wrote.
    Complete,
}

/// The end of one command. Clones stand for the same command, and keep its context alive.
///
/// It is one non-null pointer to a recycled record, so making and dropping one allocates nothing, and a slice of the
/// pointers of [`into_raw`](Self::into_raw) has the layout of a slice of events.
#[repr(transparent)]
pub struct Event(NonNull<Record>);

// SAFETY: A handle uses only the record's atomic fields, and those that do not change while there is a handle.
unsafe impl Send for Event {}
// SAFETY: As above.
unsafe impl Sync for Event {}

impl Event {
    /// Takes over one of the record's counted handles.
    #[inline(always)]
    pub(super) unsafe fn from_record(record: NonNull<Record>) -> Self {
        Self(record)
    }

    /// Wraps a Level Zero event that was made elsewhere. It is never cached, reset or signalled. An owned one that is
    /// dropped unsignalled is destroyed once it has been signalled, or else with the context.
    ///
    /// # Errors
    ///
    /// The handle is null.
    ///
    /// # Safety
    ///
    /// `raw` is a host-visible event of `context`, whose pool outlives it. Nobody resets or destroys it while the result
    /// lives or a command or a callback waits on it, nor at all if it is [`Ownership::Owned`].
    pub unsafe fn adopt(context: &Context, raw: ze_event_handle_t, ownership: Ownership) -> Result<Self> {
        context.inner().check_process()?;
        if raw.is_null() {
            return Err(Error::invalid("native event", "the handle is null"));
        }
        // SAFETY: The caller vouches for the handle.
        let native = unsafe { level_zero::Event::adopt(context.native(), raw, ownership) };
        Ok(Self(Record::detached(context, Arc::new(Signal::Adopted(native, ownership)), None)))
    }

    /// Asks whether the command has finished. If it is in an open batch, that batch is submitted.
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
    /// The driver refuses the command's batch or the wait, or the device, or one that the command waited for, is lost.
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(Duration::MAX).map(drop)
    }

    /// Blocks until the command has finished or `limit` has passed, and says whether it has finished.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait).
    pub fn wait_timeout(&self, limit: Duration) -> Result<bool> {
        let record = self.record();
        let Some(lane) = &record.lane else {
            self.context().inner().check_process()?;
            return Ok(record.signal.wait(limit)?);
        };
        let number = record.number();
        lane.check_process()?;
        if !lane.has_retired(number) {
            let wait = |()| Ok(lane.watcher.block(limit, |slice| record.signal.wait(slice))?);
            if !lane.noting_loss(lane.flush_through(number).and_then(wait))? {
                return Ok(false);
            }
            lane.retire(number);
            lane.collect();
        }
        lane.check_fault(number)?;
        Ok(true)
    }

    /// Calls `callback` on a background thread once the command has finished, or with the error that a wait would give.
    /// Callbacks may use the whole API, and run in no particular order.
    ///
    /// # Errors
    ///
    /// The driver refuses the command's batch. The callback is then dropped.
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let context = self.context();
        context.inner().check_process()?;
        Shared::of(context.inner()).watcher.notify(self.point()?, Box::new(callback));
        Ok(())
    }

    /// When the command was submitted, started and ended, or `None` while it is unfinished.
    ///
    /// # Errors
    ///
    /// The event is neither a timestamp nor of a queue with profiling, or a driver call fails.
    pub fn profile(&self) -> Result<Option<Profile>> {
        let record = self.record();
        // SAFETY: It is not written while there is a handle.
        let (Some(timing), Some(lane)) = (unsafe { &*record.timing.get() }, &record.lane) else {
            return Err(Error::invalid("event", "it is neither a timestamp nor of a queue with profiling"));
        };
        // A reused driver event may show its last command's times until this one has ended.
        self.wait_timeout(Duration::ZERO)?.then(|| timing.read(&record.signal, &lane.device)).transpose()
    }

    /// The driver's event, which stands for this command while a handle lives. An open batch is submitted first. The
    /// event may be counter-based, so wait on it, but neither signal nor reset it.
    ///
    /// # Errors
    ///
    /// The driver refuses the command's batch.
    pub fn native(&self) -> Result<ze_event_handle_t> {
        Ok(self.point()?.signal.raw())
    }

    /// The context that it belongs to.
    pub fn context(&self) -> Context {
        let record = self.record();
        match &record.lane {
            Some(lane) => lane.context_handle(),
            // SAFETY: The field of an adopted event never changes.
            None => unsafe { (*record.context.get()).clone() }.expect("an adopted event has a context"),
        }
    }

    /// The queue that took the command, unless it has been dropped or the event was adopted.
    pub fn queue(&self) -> Option<Queue> {
        self.lane().filter(|lane| lane.check_process().is_ok())?.owner.queue().map(Queue::from_inner)
    }

    /// The [`Queue::id`] of the queue that took the command, unless the event was adopted.
    pub fn queue_id(&self) -> Option<u64> {
        self.lane().map(|lane| lane.owner.id())
    }

    /// How many handles there are, raw ones included.
    pub fn reference_count(&self) -> u32 {
        self.record().handles.load(Ordering::Relaxed) & !DETACHED
    }

    /// Stores two values of the embedder's. The pointer of [`into_raw`](Self::into_raw) points at `word`. A new event
    /// starts with whatever its record last held.
    #[inline]
    pub fn set_tag(&self, word: usize, label: u32) {
        self.record().tag.store(word, Ordering::Relaxed);
        self.record().label.store(label, Ordering::Relaxed);
    }

    /// The values of [`set_tag`](Self::set_tag).
    #[inline]
    pub fn tag(&self) -> (usize, u32) {
        (self.record().tag.load(Ordering::Relaxed), self.record().label.load(Ordering::Relaxed))
    }

    /// Turns the handle into a pointer, which still counts as one. Clones give the same pointer.
    #[inline]
    pub fn into_raw(self) -> NonNull<()> {
        ManuallyDrop::new(self).0.cast()
    }

    /// Turns the pointer of [`into_raw`](Self::into_raw) back into a handle.
    ///
    /// # Safety
    ///
    /// Over all pointers to one event, no more handles are dropped than were turned into pointers.
    #[inline]
    pub unsafe fn from_raw(raw: NonNull<()>) -> Self {
        Self(raw.cast())
    }

    #[inline(always)]
    pub(super) fn record(&self) -> &Record {
        // SAFETY: A record lives at least as long as its handles.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn lane(&self) -> Option<&Arc<Lane>> {
        self.record().lane.as_ref()
    }

    /// No other handle to the event may have existed.
    pub(super) unsafe fn set_timing(&self, timing: Timing) {
        // SAFETY: The lane does not look at the field, and nobody else has a handle.
        unsafe { *self.record().timing.get() = Some(timing) };
    }

    /// The command's end, on its way to the device.
    pub(super) fn point(&self) -> Result<Point> {
        let record = self.record();
        if let Some(lane) = &record.lane {
            lane.check_process()?;
            lane.flush_through(record.number())?;
        }
        Ok(Point { lane: record.lane.clone(), number: record.number(), signal: Arc::clone(&record.signal) })
    }

    /// Frees a detached record, whose last handle has gone.
    #[cold]
    unsafe fn free(record: NonNull<Record>) {
        // SAFETY: The record is still whole. The load does a fence's work, in a way that the thread sanitizer follows.
        unsafe { record.as_ref() }.handles.load(Ordering::Acquire);
        // SAFETY: Nobody else can reach it.
        let mut record = unsafe { Box::from_raw(record.as_ptr()) };
        // The context may end with this handle, and its events must be gone by then.
        let context = record.context.get_mut().take().expect("a detached record has a context");
        if context.inner().birth.is_inherited() {
            Box::leak(record);
            return;
        }
        if matches!(*record.signal, Signal::Adopted(_, Ownership::Owned)) {
            Shared::of(context.inner()).keep_until_signalled(&record.signal);
        }
        drop(record);
    }
}

impl Clone for Event {
    #[inline]
    fn clone(&self) -> Self {
        // Forgotten handles must not carry the count into the flag.
        if self.record().handles.fetch_add(1, Ordering::Relaxed) & !DETACHED > DETACHED / 2 {
            process::abort();
        }
        Self(self.0)
    }
}

impl Drop for Event {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The record lives until this handle is no longer counted, and is not touched after that.
        unsafe {
            if (*self.0.as_ptr()).handles.fetch_sub(1, Ordering::Release) == DETACHED | 1 {
                Self::free(self.0);
            }
        }
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Event {}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("queue", &self.queue_id()).field("number", &self.record().number()).finish()
    }
}
