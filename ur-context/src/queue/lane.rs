//! A lane: one in-order stream of commands on one engine, in which each command has the next number.
//!
//! `retired <= submitted`, and every command up to `retired` is known to have finished. The lock covers appends and
//! polls, and is never held while the host waits. This file has what other threads see, and the path of a plain
//! command. [`Stream`] has all the rest, behind the lock.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use level_zero::{Appender, Events, ListKind};
use process_sync::{Birth, BriefGuard, BriefMutex};

use super::command::Op;
use super::engine::Unit;
use super::handle::NativeQueue;
use super::lanes::Owner;
use super::record::Ring;
use super::stamp::{Point, Stamp, is_final};
use super::stream::{Pin, Stream, Want};
use super::waits::Waits;
use super::watcher::Watcher;
use super::{Event, Shared};
use crate::context::ContextInner;
use crate::{Context, Device, Error, Result};

#[repr(C, align(64))]
pub(super) struct Lane {
    pub(super) progress: Progress,
    pub(super) core: BriefMutex<Core>,
    /// Whether commands must go through the queue's order lock, because one on another lane comes first.
    pub(super) diverted: AtomicBool,
    /// From this number on, commands were lost, or ran without work that they waited for, because of this error.
    pub(super) fault: OnceLock<(AtomicU64, level_zero::Error)>,
    pub(super) birth: Birth,
    pub(super) id: u64,
    pub(super) owner: Arc<Owner>,
    pub(super) context: Weak<ContextInner>,
    pub(super) watcher: Arc<Watcher>,
    pub(super) device: Device,
    pub(super) unit: Unit,
    pub(super) kind: ListKind,
    /// The devices that can wait on its events.
    pub(super) audience: Vec<level_zero::Device>,
    pub(super) event_mode: level_zero::EventMode,
}

/// How far a lane's commands have come.
#[repr(C)]
pub(super) struct Progress {
    /// Changed only under the lock.
    submitted: AtomicU64,
    /// The last command that the device has been given. It is the largest number if that happens at once.
    flushed: AtomicU64,
    retired: AtomicU64,
}

#[repr(C)]
pub(super) struct Core {
    /// Commands up to this number need nothing but their own append, and after this one a marker or the batch is due.
    /// Unless it is 0, `appender` is set.
    pub(super) limit: u64,
    pub(super) appender: MaybeUninit<Appender>,
    /// An unused record whose number is below this can be signalled again as it is.
    pub(super) horizon: u64,
    pub(super) ring: Ring,
    /// `None` once the lane has closed.
    pub(super) stream: Option<Stream>,
}

impl Progress {
    pub(super) fn new(kind: ListKind) -> Self {
        let flushed = if kind == ListKind::Immediate { u64::MAX } else { 0 };
        Self { submitted: AtomicU64::new(0), flushed: AtomicU64::new(flushed), retired: AtomicU64::new(0) }
    }

    #[inline(always)]
    pub(super) fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub(super) fn mark_submitted(&self, number: u64) {
        self.submitted.store(number, Ordering::Release);
    }

    pub(super) fn mark_flushed(&self, number: u64) {
        self.flushed.store(number, Ordering::Release);
    }

    #[inline]
    pub(super) fn retired(&self) -> u64 {
        self.retired.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn has_retired(&self, number: u64) -> bool {
        number <= self.retired()
    }

    #[inline]
    pub(super) fn retire(&self, number: u64) {
        // Not `fetch_max`, which the thread sanitizer does not see, and which writes even if nothing changes.
        let _ = self.retired.fetch_update(Ordering::AcqRel, Ordering::Acquire, |old| (old < number).then_some(number));
    }
}

impl std::ops::Deref for Lane {
    type Target = Progress;

    #[inline(always)]
    fn deref(&self) -> &Progress {
        &self.progress
    }
}

impl Lane {
    /// Appends a command that waits for nothing, if the lane has nothing else to do for it. Gives its number and, if
    /// `with_event`, its event. `append` makes one append, under the contract of [`Appender`].
    #[inline(always)]
    pub(super) fn try_append<E>(
        &self,
        with_event: bool,
        append: impl FnOnce(Appender, Events<'_>) -> Result<(), E>,
    ) -> Option<Result<(u64, Option<Event>), E>> {
        let mut core = self.core.try_lock()?;
        let number = self.submitted() + 1;
        if number > core.limit {
            return None;
        }
        let record = if with_event { Some(core.ring.ready(core.horizon)?) } else { None };
        // SAFETY: The limit is not 0, so the appender is set. The record is the ring's front, and stays so.
        unsafe {
            let signal = record.map_or(Events::NONE.signal, |record| record.as_ref().native);
            if let Err(error) = append(core.appender.assume_init(), Events { signal, waits: &[] }) {
                return Some(Err(error));
            }
            self.mark_submitted(number);
            let event = record.map(|record| {
                core.ring.issue(record, number);
                Event::from_record(record)
            });
            if number == core.limit {
                self.keep_house(core);
            }
            Some(Ok((number, event)))
        }
    }

    #[cold]
    fn keep_house(&self, guard: BriefGuard<'_, Core>) {
        self.with_locked(guard, |stream, _| stream.keep_house(self));
    }

    /// Appends any command. Gives `None`, having done nothing, if the lane is diverted and the caller is not
    /// `in_turn`, which means that it holds the queue's order lock.
    ///
    /// The caller vouches for what the command names.
    pub(super) unsafe fn append(
        self: &Arc<Self>,
        context: &ContextInner,
        op: &Op<'_>,
        waits: Option<&mut Waits>,
        want: Want,
        in_turn: bool,
    ) -> Result<Option<(u64, Option<Event>)>> {
        let appended = self.with_stream(|stream, ring| {
            if !in_turn && self.diverted.load(Ordering::Relaxed) {
                return Ok(None);
            }
            // SAFETY: The caller vouches for the command.
            let appended = unsafe { stream.append(self, ring, op, waits, want) }?;
            stream.keep_house(self);
            if stream.has_surplus(ring) {
                Shared::of(context).tidy_later(context);
            }
            Ok(Some(appended))
        });
        appended.expect("a queue's lanes are open")
    }

    /// Runs `action` under the lock, unless the lane has closed.
    #[inline]
    pub(super) fn with_stream<T>(&self, action: impl FnOnce(&mut Stream, &mut Ring) -> T) -> Option<T> {
        self.with_locked(self.core.lock(), action)
    }

    /// Whatever `action` did, what has retired is then released, and the plain path told what it may do.
    #[inline]
    fn with_locked<T>(
        &self,
        mut guard: BriefGuard<'_, Core>,
        action: impl FnOnce(&mut Stream, &mut Ring) -> T,
    ) -> Option<T> {
        let core = &mut *guard;
        let stream = core.stream.as_mut()?;
        core.limit = 0;
        let outcome = action(stream, &mut core.ring);
        stream.release_retired(self);
        if !self.diverted.load(Ordering::Relaxed)
            && let Some((appender, limit)) = stream.plain_path()
        {
            (core.appender, core.limit) = (MaybeUninit::new(appender), limit);
            core.horizon = stream.plain_horizon(self);
        }
        Some(outcome)
    }

    /// Sends the lane's commands through the queue's order lock, which the caller holds, or stops doing so.
    pub(super) fn divert(&self, diverted: bool) {
        if self.diverted.load(Ordering::Relaxed) != diverted {
            self.with_stream(|_, _| self.diverted.store(diverted, Ordering::Relaxed));
        }
    }

    #[inline]
    pub(super) fn check_process(&self) -> Result<()> {
        if self.birth.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }

    /// Fails if this command was lost, or ran without something that it waited for.
    #[inline]
    pub(super) fn check_fault(&self, number: u64) -> level_zero::Result<()> {
        let fault = self.fault.get().filter(|(from, _)| number >= from.load(Ordering::Acquire));
        fault.map_or(Ok(()), |&(_, error)| Err(error))
    }

    /// Makes this command and all later ones report an error: the first that the lane has met.
    pub(super) fn spoil(&self, from: u64, error: level_zero::Error) {
        self.fault.get_or_init(|| (AtomicU64::new(from), error)).0.fetch_min(from, Ordering::AcqRel);
    }

    /// The latest command, unless it has retired.
    #[inline]
    pub(super) fn latest(self: &Arc<Self>) -> Option<Stamp> {
        let number = self.submitted();
        (!self.has_retired(number)).then(|| Stamp { lane: Arc::clone(self), number })
    }

    /// Submits the open batch, if this command is in it.
    #[inline]
    pub(super) fn flush_through(&self, number: u64) -> Result<()> {
        if self.is_flushed(number) {
            return Ok(());
        }
        self.with_stream(|stream, _| stream.flush_through(self, number)).unwrap_or(Ok(()))
    }

    #[inline]
    pub(super) fn is_flushed(&self, number: u64) -> bool {
        number <= self.flushed.load(Ordering::Acquire)
    }

    /// Releases what has retired, unless another thread is in the lane and will.
    pub(super) fn collect(&self) {
        self.core.try_lock().and_then(|guard| self.with_locked(guard, |_, _| ()));
    }

    /// Keeps `pin` until all commands so far have retired.
    pub(super) fn keep(&self, pin: Pin) {
        self.with_stream(|stream, _| stream.pin(self.submitted(), pin));
    }

    /// A point at this command or a later one, on its way to the device, unless the command has retired.
    pub(super) fn point(self: &Arc<Self>, number: u64) -> Result<Option<Point>> {
        if self.has_retired(number) {
            return Ok(None);
        }
        let marker = self.with_stream(|stream, _| stream.marker_for(self, number)).transpose()?.flatten();
        Ok(marker.map(|(number, signal)| Point { lane: Some(Arc::clone(self)), number, signal }))
    }

    pub(super) fn poll(&self, number: u64) -> Result<bool> {
        self.noting_loss(self.with_stream(|stream, _| stream.poll(self, number)).unwrap_or(Ok(())))?;
        Ok(self.has_retired(number))
    }

    /// As [`poll`](Self::poll), outside a call on the lane's queue, when a list that the caller has takes no marker.
    pub(super) fn poll_from_outside(&self, number: u64) -> Result<bool> {
        let poll = |stream: &mut Stream, _: &mut Ring| match self.kind {
            ListKind::Immediate if stream.exposed => stream.observe(self),
            _ => stream.poll(self, number),
        };
        self.noting_loss(self.with_stream(poll).unwrap_or(Ok(())))?;
        Ok(self.has_retired(number))
    }

    /// Blocks until this command has finished.
    pub(super) fn wait(&self, number: u64) -> Result<()> {
        if self.has_retired(number) { Ok(()) } else { self.noting_loss(self.wait_for_lists(number)) }
    }

    /// As [`wait`](Self::wait), and until the batch that held the command can be reused.
    fn wait_for_lists(&self, number: u64) -> Result<()> {
        let target = self.with_stream(|stream, _| stream.wait_target(self, number)).transpose()?.flatten();
        if let Some((number, target)) = target {
            self.watcher.block(Duration::MAX, |slice| target.wait(slice))?;
            self.retire(number);
        }
        self.with_stream(|stream, ring| stream.after_wait(self, ring)).unwrap_or(Ok(()))
    }

    /// Blocks until all commands up to `number`, the latest when the caller began, have finished. The caller keeps
    /// the lane open meanwhile.
    pub(super) fn finish(&self, number: u64) -> Result<()> {
        // A wait on the list itself needs no marker.
        let Some(list) = self.core.lock().stream.as_ref().and_then(Stream::waitable_list) else {
            return self.wait_for_lists(number);
        };
        if !self.has_retired(number) {
            self.watcher.block(Duration::MAX, |slice| list.wait(slice))?;
            self.retire(number);
        }
        self.with_stream(|stream, ring| stream.after_wait(self, ring)).unwrap_or(Ok(()))
    }

    pub(super) fn native(&self) -> NativeQueue {
        self.with_stream(|stream, _| stream.native()).expect("a queue's lanes are open")
    }

    /// A handle to the context, which an event or the queue of this lane is keeping alive.
    pub(super) fn context_handle(&self) -> Context {
        self.context.upgrade().and_then(|context| context.handle()).expect("the context is kept alive")
    }

    /// Gives back what a burst left behind, and says whether there may be more. With `patiently`, it only takes what
    /// has been idle since the last time.
    pub(super) fn tidy(&self, patiently: bool) -> bool {
        let Some(guard) = self.core.try_lock() else { return true };
        self.with_locked(guard, |stream, ring| stream.tidy(self, ring, patiently)).unwrap_or(false)
    }

    /// Passes on the outcome of a wait or a poll. If the device has gone, nothing is in flight any more.
    pub(super) fn noting_loss<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            if matches!(error, Error::Driver(error) if is_final(error)) {
                self.note_failure(error);
                self.retire(self.submitted());
            }
        })
    }

    /// Makes the events of the unfinished commands report this error.
    pub(super) fn note_failure(&self, error: &Error) {
        if let Error::Driver(error) = error {
            self.spoil(self.retired() + 1, *error);
        }
    }
}
