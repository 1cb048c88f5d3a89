//! The wrapper itself, and the steps that its calls share: ask the ledger, call the back end, tell the ledger.
//!
//! The ledger's lock is never held across a call of the back end.

mod backend;
mod latch;

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;

use process_sync::unranked::{Mutex, MutexGuard};
use zectx_front::{Backend, Error, ListDesc, QueueDesc, Result, Timeout};

use self::latch::Latch;
use crate::calls::{CURRENT, OWED};
use crate::ledger::{Id, Ledger, Submission, Verdict};
use crate::{Monitor, Rule};

/// A back end whose calls are checked and counted, and can be held and failed through its [`Monitor`].
pub struct Checked<B: Backend> {
    inner: Arc<B>,
    monitor: Monitor,
}

/// An object of the back end, with its place in the ledger.
pub struct Tracked<T> {
    id: Id,
    inner: T,
    /// The threads that share it, or -1 while one has it alone.
    claims: AtomicIsize,
}

/// A context, which its lists share for the sake of its latches.
pub struct Home<B: Backend> {
    latches: Mutex<Vec<Arc<Latch<B>>>>,
    context: B::Context,
}

/// A list, and what holding it back takes.
pub struct ListParts<B: Backend> {
    list: B::List,
    desc: ListDesc,
    home: Arc<Home<B>>,
}

type List<B> = Tracked<ListParts<B>>;

/// A thread's claim to an object.
struct Claim<'a>(&'a AtomicIsize, isize);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Release);
    }
}

impl<T> Tracked<T> {
    fn new(id: Id, inner: T) -> Self {
        Self { id, inner, claims: AtomicIsize::new(0) }
    }
}

impl<B: Backend> Checked<B> {
    /// Wraps a back end.
    pub fn new(inner: Arc<B>) -> Self {
        Self { monitor: Monitor::new(inner.info().clone()), inner }
    }

    /// Says how to stop the back end's work and wake its waiters when the device is lost on purpose. Without this,
    /// submitted work runs to its end and only later calls fail.
    #[must_use]
    pub fn halted_by(self, halt: impl Fn() + Send + Sync + 'static) -> Self {
        let _ = self.monitor.0.halt.set(Box::new(halt));
        self
    }

    /// Says how to make the back end hang, for [`Monitor::hang_device`].
    #[must_use]
    pub fn hung_by(self, hang: impl Fn() + Send + Sync + 'static) -> Self {
        let _ = self.monitor.0.hang.set(Box::new(hang));
        self
    }

    /// Says how to wait until the back end has run all that it can, for [`Monitor::wait_until_idle`].
    #[must_use]
    pub fn settled_by(self, settle: impl Fn() + Send + Sync + 'static) -> Self {
        let _ = self.monitor.0.settle.set(Box::new(settle));
        self
    }

    /// Says whether a plain event that an in-order immediate list signalled ignores a host reset until its next
    /// append, which makes it a breach to query or wait on it in between.
    #[must_use]
    pub fn with_reset_defect(self, defect: bool) -> Self {
        self.ledger().has_reset_defect = defect;
        self
    }

    /// The handle through which a test sees and steers it.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.monitor.0.ledger.lock()
    }

    fn judge<T>(&self, question: impl FnOnce(&mut Ledger) -> Verdict<T>) -> Result<T> {
        self.monitor.judge(question)
    }

    fn claim_as<'a, T>(&self, object: &'a Tracked<T>, alone: bool) -> Result<Claim<'a>> {
        let step = if alone { -1 } else { 1 };
        let allowed = |claims| (claims == 0 || claims > 0 && !alone).then_some(claims + step);
        if object.claims.try_update(Ordering::Acquire, Ordering::Relaxed, allowed).is_err() {
            self.monitor.report(Rule::Threads, CURRENT.get(), "another thread is in a call on the same object".into());
            return Err(Error::HANDLE_OBJECT_IN_USE);
        }
        Ok(Claim(&object.claims, step))
    }

    /// Takes an object for this thread alone. This is where a held call stops.
    fn claim<'a, T>(&self, object: &'a Tracked<T>) -> Result<Claim<'a>> {
        let claim = self.claim_as(object, true)?;
        self.monitor.0.calls.stop_if_held();
        Ok(claim)
    }

    /// Runs a release call. `check` hears whether it is to fail, and the back end hears of it only if not.
    fn give_back<T>(
        &self,
        check: impl FnOnce(&mut Ledger, bool) -> Verdict<T>,
        release: impl FnOnce(T) -> Result,
    ) -> Result {
        let owed = OWED.take();
        let checked = self.judge(|ledger| check(ledger, owed.is_some()))?;
        owed.map_or_else(|| release(checked), Err)
    }

    fn destroy<T>(&self, object: &Tracked<T>, destroy: impl FnOnce(&T) -> Result) -> Result {
        let _claim = self.claim_as(object, true)?;
        self.give_back(|ledger, fails| ledger.release(object.id, fails), |()| destroy(&object.inner))
    }

    fn wait(&self, id: Id, timeout: Timeout, wait: impl Fn(Timeout) -> Result) -> Result {
        let nodes = self.judge(|ledger| ledger.begin_wait(id))?;
        let mut result = wait(Some(Duration::ZERO));
        if result == Err(Error::NOT_READY) && timeout != Some(Duration::ZERO) {
            result = self.monitor.0.calls.blocking(|| wait(timeout));
        }
        self.ledger().end_wait(id, nodes, result);
        result
    }

    /// Passes on an append or a submission that the ledger has entered. `queue` is `None` for a mere recording.
    fn pass_on(
        &self,
        submission: Submission,
        queue: Option<(Id, &QueueDesc)>,
        hold_back: impl FnOnce() -> Result<bool>,
        call: impl FnOnce() -> Result,
    ) -> Result {
        let synchronous = queue.filter(|(_, desc)| desc.synchronous);
        let nodes = synchronous.map_or_else(Vec::new, |(id, _)| self.ledger().all_submitted(id));
        let result = match hold_back() {
            Ok(true) if synchronous.is_some() => self.monitor.0.calls.blocking(call),
            Ok(_) => self.blaming_caller(Rule::Bounds, "its memory is freed, unmapped or protected", call()),
            Err(error) => Err(error),
        };
        let mut ledger = self.ledger();
        ledger.learn(nodes, result);
        if result.is_err() {
            ledger.undo(submission);
        }
        result
    }

    /// Reports a refusal of the back end that only the caller's arguments can have caused.
    fn blaming_caller<T>(&self, rule: Rule, detail: &str, result: Result<T>) -> Result<T> {
        if let Err(Error::INVALID_ARGUMENT | Error::UNSUPPORTED_SIZE | Error::UNSUPPORTED_ALIGNMENT) = result {
            self.monitor.report(rule, CURRENT.get(), detail.into());
        }
        result
    }
}
