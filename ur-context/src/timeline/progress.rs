//! A timeline: commands that run one after another, each with a higher number than the last.
//!
//! A command is submitted, may be held on the host, is appended to a list, is flushed to the device, and at last
//! retires: the host knows that it has finished. Each of those stages is a prefix of the numbers. Reading them takes no
//! lock. What takes a driver call is left to the timeline's [`Source`].

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use level_zero::ListKind;
use process_sync::{Birth, Mutex};

use super::faults::Faults;
use super::signal::Signal;
use crate::{Error, Result, ranks};

/// Once frees of so many bytes await the latest commands, a marker goes before the next, so that later work does not
/// hide their end.
const WORTH_A_MARKER: usize = 1 << 20;
const NOTHING_HELD: u64 = u64::MAX;

/// A number that the process has not used before.
pub(crate) fn next_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

/// How a device was lost, if it was. Its timelines share this, since Intel's driver takes seconds to say so each time.
pub(crate) type DeviceLoss = Arc<OnceLock<Error>>;

/// A device, as one context uses it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Viewer {
    pub(crate) context: u64,
    pub(crate) slot: usize,
}

/// What to do if another thread is submitting, since its driver call may last as long as the device's work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Wait,
    GiveUp,
}

/// The answer to a request for something that is signalled after a command.
pub(crate) enum Marker {
    /// The command has retired.
    Needless,
    /// Another thread is submitting.
    Busy,
    /// On its way to the device, with its own number.
    Flushed(u64, Arc<Signal>),
}

/// What runs a timeline's commands. Only [`poll`](Self::poll), [`wait`](Self::wait) and
/// [`release_behind_gates`](Self::release_behind_gates) are given the number of a held command.
pub(crate) trait Source: Send + Sync {
    /// Gives the command to the device. Returns false if it gave up.
    fn flush(&self, number: u64, patience: Patience) -> Result<bool>;
    /// Retires what has finished, and sees to it that a later poll can find this command finished. It never blocks.
    fn poll(&self, number: u64) -> Result<()>;
    /// Blocks until the command has retired.
    fn wait(&self, number: u64) -> Result<()>;
    fn marker(&self, number: u64, patience: Patience) -> Result<Marker>;
    /// Appends the held commands up to this one now, and has the device wait for the host instead.
    fn release_behind_gates(&self, number: u64) -> Result<()>;
    /// Fails if the device is lost, for a caller that has just found work unfinished.
    fn check_device(&self) -> Result<()>;
    /// Has the next submission look at [`Timeline::take_marker_request`].
    fn interrupt(&self);
    /// Lets go of what retired commands needed.
    fn collect(&self);
}

#[repr(C)]
pub(crate) struct Timeline {
    submitted: AtomicU64,
    retired: AtomicU64,
    first_held: AtomicU64,
    flushed: AtomicU64,
    /// The bytes of freed memory that await commands which no marker follows. It is only a hint.
    unmarked_bytes: AtomicUsize,
    has_faults: AtomicBool,
    /// Whether the source keeps anything for unfinished commands.
    has_leftovers: AtomicBool,
    /// Whether a wait in the driver can go on for ever although the device is lost.
    waits_miss_hangs: bool,
    birth: Birth,
    id: u64,
    /// Those whose commands can wait on its signals, its own device first.
    viewers: Box<[Viewer]>,
    /// It outlives the last unretired command. A host task and an adopted event have none.
    source: Option<Weak<dyn Source>>,
    faults: Mutex<Faults>,
    device_loss: DeviceLoss,
    /// Why the source gave up on its unfinished commands, if it did. Those never retire.
    abandoned: OnceLock<Error>,
}

impl Timeline {
    /// An empty timeline. On an immediate list, a command is with the device once it has been appended.
    pub(crate) fn new(
        source: Weak<dyn Source>,
        viewers: Box<[Viewer]>,
        kind: ListKind,
        waits_miss_hangs: bool,
        loss: DeviceLoss,
    ) -> Arc<Self> {
        let flushed = AtomicU64::new(if kind == ListKind::Regular { 0 } else { u64::MAX });
        Arc::new(Self { source: Some(source), flushed, waits_miss_hangs, ..Self::empty(viewers, loss) })
    }

    /// A timeline without a source, whose only command has been submitted.
    pub(crate) fn of_one(viewers: Box<[Viewer]>) -> Arc<Self> {
        Arc::new(Self { submitted: AtomicU64::new(1), ..Self::empty(viewers, DeviceLoss::default()) })
    }

    fn empty(viewers: Box<[Viewer]>, device_loss: DeviceLoss) -> Self {
        Self {
            submitted: AtomicU64::new(0),
            retired: AtomicU64::new(0),
            first_held: AtomicU64::new(NOTHING_HELD),
            flushed: AtomicU64::new(u64::MAX),
            unmarked_bytes: AtomicUsize::new(0),
            has_faults: AtomicBool::new(false),
            has_leftovers: AtomicBool::new(false),
            waits_miss_hangs: false,
            birth: Birth::now(),
            id: next_id(),
            viewers,
            source: None,
            faults: Mutex::new(ranks::LEAF, Faults::default()),
            device_loss,
            abandoned: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.birth.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }

    pub(crate) fn is_visible_to(&self, viewer: Viewer) -> bool {
        self.viewers.contains(&viewer)
    }

    pub(crate) fn runs_on(&self, viewer: Viewer) -> bool {
        self.viewers.first() == Some(&viewer)
    }

    #[inline(always)]
    pub(crate) fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    /// Only one thread at a time marks anything.
    #[inline(always)]
    pub(crate) fn mark_submitted(&self, number: u64) {
        self.submitted.store(number, Release);
    }

    #[inline]
    pub(crate) fn is_held(&self, number: u64) -> bool {
        number >= self.first_held.load(Acquire)
    }

    /// A command is marked as held before it is marked as submitted.
    pub(crate) fn mark_held_from(&self, first: Option<u64>) {
        self.first_held.store(first.unwrap_or(NOTHING_HELD), Release);
    }

    #[inline]
    pub(crate) fn is_flushed(&self, number: u64) -> bool {
        number <= self.flushed.load(Acquire)
    }

    pub(crate) fn mark_flushed(&self, number: u64) {
        self.flushed.store(number, Release);
    }

    #[inline]
    pub(crate) fn retired(&self) -> u64 {
        self.retired.load(Acquire)
    }

    #[inline]
    pub(crate) fn has_retired(&self, number: u64) -> bool {
        number <= self.retired()
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.has_retired(self.submitted())
    }

    #[inline]
    pub(crate) fn retire(&self, number: u64) {
        // Not `fetch_max`, which the thread sanitizer does not see, and which writes even if nothing changes.
        let _ = self.retired.fetch_update(AcqRel, Acquire, |old| (old < number).then_some(number));
    }

    /// Retires a command whose own signal has been seen. An adopted event is its maker's, and is asked anew each time.
    #[inline]
    pub(crate) fn note_signalled(&self, number: u64) {
        if self.source.is_some() {
            self.retire(number);
        }
    }

    pub(crate) fn source(&self) -> Option<Arc<dyn Source>> {
        self.source.as_ref()?.upgrade()
    }

    /// Gives a command that is not held to the device. Returns false if it gave up.
    #[inline]
    pub(crate) fn flush(&self, number: u64, patience: Patience) -> Result<bool> {
        if self.is_flushed(number) {
            return Ok(true);
        }
        self.noting_loss(self.source().map_or(Ok(true), |source| source.flush(number, patience)))
    }

    /// Asks whether a command has finished. It never blocks.
    pub(crate) fn poll(&self, number: u64) -> Result<bool> {
        self.check_process()?;
        if !self.has_retired(number)
            && !self.is_held(number)
            && let Some(source) = self.source()
        {
            self.noting_loss(source.poll(number))?;
        }
        Ok(self.has_retired(number))
    }

    /// Fails if the device is lost, for a caller that has just found a signal unsignalled.
    pub(crate) fn check_device(&self) -> Result<()> {
        self.check_known_loss()?;
        self.noting_loss(self.source().map_or(Ok(()), |source| source.check_device()))
    }

    #[inline]
    pub(crate) fn waits_miss_hangs(&self) -> bool {
        self.waits_miss_hangs
    }

    #[inline(always)]
    pub(crate) fn is_known_lost(&self) -> bool {
        self.device_loss.get().is_some()
    }

    /// Fails if the device is known to be lost. It makes no driver call.
    #[inline]
    pub(crate) fn check_known_loss(&self) -> Result<()> {
        self.device_loss.get().map_or(Ok(()), |error| self.noting_loss(Err(error.clone())))
    }

    pub(crate) fn mark_leftovers(&self, any: bool) {
        self.has_leftovers.store(any, Relaxed);
    }

    /// Has the source let go of what retired commands needed.
    #[inline]
    pub(crate) fn collect(&self) {
        if self.has_leftovers.load(Relaxed)
            && let Some(source) = self.source()
        {
            source.collect();
        }
    }

    /// Notes that a freed block awaits the latest commands.
    #[inline]
    pub(crate) fn note_awaited_by(&self, bytes: usize) {
        let unmarked = self.unmarked_bytes.load(Relaxed).saturating_add(bytes);
        self.unmarked_bytes.store(unmarked, Relaxed);
        if unmarked >= WORTH_A_MARKER
            && let Some(source) = self.source()
        {
            source.interrupt();
        }
    }

    /// Notes that such a block has been taken again.
    #[inline]
    pub(crate) fn note_reused(&self, bytes: usize) {
        self.unmarked_bytes.store(self.unmarked_bytes.load(Relaxed).saturating_sub(bytes), Relaxed);
    }

    #[inline]
    pub(crate) fn wants_marker(&self) -> bool {
        self.unmarked_bytes.load(Relaxed) >= WORTH_A_MARKER
    }

    /// Whether a marker should go before the next command, which the caller now sees to.
    #[inline]
    pub(crate) fn take_marker_request(&self) -> bool {
        self.wants_marker() && self.unmarked_bytes.swap(0, Relaxed) > 0
    }

    /// Passes on the outcome of a wait or a poll. If the device has gone, nothing is in flight on it any more.
    #[inline]
    pub(crate) fn noting_loss<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome
            && error.is_final()
        {
            self.lose(error);
        }
        outcome
    }

    /// Makes every unfinished command report this error for good, and retires those that are not held.
    #[cold]
    pub(crate) fn lose(&self, error: &Error) {
        self.device_loss.get_or_init(|| error.clone());
        self.faults.lock().lose(self.retired() + 1, error);
        self.has_faults.store(true, Release);
        self.retire(self.submitted().min(self.first_held.load(Acquire) - 1));
    }

    /// Notes that nobody will ever learn whether the unfinished commands have ended.
    pub(crate) fn abandon(&self, error: &Error) {
        self.abandoned.get_or_init(|| error.clone());
    }

    /// Fails if this command may still run although the source has given up on it.
    pub(crate) fn check_abandoned(&self, number: u64) -> Result<()> {
        self.abandoned.get().filter(|_| !self.has_retired(number)).cloned().map_or(Ok(()), Err)
    }

    /// Notes that a command did not do what was asked. See [`Faults`].
    #[cold]
    pub(crate) fn fail(&self, number: u64, error: &Error) {
        self.faults.lock().fail(number, error);
        self.has_faults.store(true, Release);
    }

    pub(crate) fn has_ever_failed(&self) -> bool {
        self.has_faults.load(Acquire)
    }

    /// Fails if the command is tainted, for code that has no caller to tell.
    #[inline]
    pub(crate) fn fault_at(&self, number: u64) -> Result<()> {
        self.if_faulty(|faults| faults.at(number).cloned())
    }

    /// Fails if the command is tainted. The caller is told.
    #[inline]
    pub(crate) fn report(&self, number: u64) -> Result<()> {
        self.if_faulty(|faults| faults.report(number, self.submitted()))
    }

    /// As [`report`](Self::report), for a command that the caller did not name, and may have given up on since.
    #[inline]
    pub(crate) fn report_news(&self, number: u64) -> Result<()> {
        self.if_faulty(|faults| faults.is_news(number).then(|| faults.report(number, self.submitted()))?)
    }

    /// Fails if any command up to this one has failed since the last such call, or the device is lost.
    #[inline]
    pub(crate) fn report_to_finish(&self, number: u64) -> Result<()> {
        self.if_faulty(|faults| faults.report_to_finish(number, self.submitted()))
    }

    #[inline]
    fn if_faulty(&self, find: impl FnOnce(&mut Faults) -> Option<Error>) -> Result<()> {
        if self.has_faults.load(Acquire) { find(&mut self.faults.lock()).map_or(Ok(()), Err) } else { Ok(()) }
    }
}
