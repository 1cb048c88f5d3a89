//! Events and fences with Level Zero's meaning.
//!
//! Both come down to a [`Signal`], which knows whether the command that sets it has been issued to CUDA yet. A fence
//! or a plain event is one signal, which is cleared for reuse. A counter-based event takes a new signal each time it
//! is appended, so that earlier waits keep the old one.

use std::sync::{Arc, Weak};

use level_zero_sys::*;
use process_sync::unranked::{Condvar, Mutex};
use zectx_front::{Error, EventPoolDesc, Result};

use crate::mark::{Deadline, Mark, MarkKind};
use crate::stream::{self, CudaStream};

/// How a signal was set: at a place in a stream, by the host (`None`), or by a failure.
pub(crate) type Outcome = Result<Option<Arc<Mark>>>;

#[derive(Default)]
struct State {
    outcome: Option<Outcome>,
    /// Streams whose next command waits for the signal to be set.
    held: Vec<Weak<CudaStream>>,
}

/// What a command sets and others wait for. Its lock is taken after a stream's, never before.
pub struct Signal {
    pub(crate) kind: MarkKind,
    /// It stands for one append of a counter-based event.
    pub(crate) is_counter: bool,
    state: Mutex<State>,
    changed: Condvar,
}

impl Signal {
    pub(crate) fn new(kind: MarkKind, is_counter: bool, is_set: bool) -> Arc<Self> {
        let state = Mutex::new(State { outcome: is_set.then_some(Ok(None)), held: Vec::new() });
        Arc::new(Self { kind, is_counter, state, changed: Condvar::new() })
    }

    /// The outcome. Without one yet, `stream` will be resumed when there is.
    pub(crate) fn outcome_or_hold(&self, stream: &Arc<CudaStream>) -> Option<Outcome> {
        let mut state = self.state.lock();
        if state.outcome.is_none() {
            state.held.push(Arc::downgrade(stream));
        }
        state.outcome.clone()
    }

    /// Sets the signal, unless it is set already, and adds the streams that it held to `released`.
    pub(crate) fn set(&self, outcome: Outcome, released: &mut Vec<Weak<CudaStream>>) {
        let mut state = self.state.lock();
        state.outcome.get_or_insert(outcome);
        released.append(&mut state.held);
        self.changed.notify_all();
    }

    pub(crate) fn clear(&self) {
        self.state.lock().outcome = None;
    }

    /// Waits until the signal is set and its mark, if it has one, is reached.
    pub(crate) fn wait(&self, deadline: Deadline) -> Outcome {
        let state = deadline.wait_while(&self.changed, &self.state, |state| state.outcome.is_none())?;
        let mark = state.outcome.clone().unwrap_or(Ok(None))?;
        drop(state);
        mark.as_ref().map_or(Ok(()), |mark| mark.wait(deadline))?;
        Ok(mark)
    }
}

/// An event pool, which only describes its events.
pub struct EventPool {
    kind: MarkKind,
    counter_based: bool,
    count: u32,
}

impl EventPool {
    pub(crate) fn new(desc: &EventPoolDesc) -> Result<Self> {
        if desc.count == 0 {
            return Err(Error::INVALID_SIZE);
        }
        if desc.flags & ZE_EVENT_POOL_FLAG_IPC != 0 {
            return Err(Error::UNSUPPORTED_FEATURE);
        }
        let kind = MarkKind {
            timed: desc.flags & (ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP) != 0,
            sleeps: desc.sync_mode & ZE_EVENT_SYNC_MODE_FLAG_LOW_POWER_WAIT != 0,
        };
        Ok(Self { kind, counter_based: desc.counter_based.is_some(), count: desc.count })
    }

    pub(crate) fn create(&self, index: u32) -> Result<Event> {
        if index >= self.count {
            return Err(Error::INVALID_ARGUMENT);
        }
        Ok(Event(Mutex::new(Signal::new(self.kind, self.counter_based, self.counter_based))))
    }
}

/// An event, with the signal that it stands for now.
pub struct Event(Mutex<Arc<Signal>>);

impl Event {
    pub(crate) fn signal(&self) -> Arc<Signal> {
        self.0.lock().clone()
    }

    /// The signal for a command that is about to be appended. [`Self::stand_for`] follows if the append succeeds.
    pub(crate) fn next_signal(&self) -> Arc<Signal> {
        let signal = self.0.lock();
        if signal.is_counter { Signal::new(signal.kind, true, false) } else { signal.clone() }
    }

    pub(crate) fn stand_for(&self, signal: Arc<Signal>) {
        *self.0.lock() = signal;
    }

    /// The signal of a plain event. A counter-based one is never reset, nor signalled by the host.
    pub(crate) fn plain_signal(&self) -> Result<Arc<Signal>> {
        Some(self.signal()).filter(|signal| !signal.is_counter).ok_or(Error::UNSUPPORTED_FEATURE)
    }

    pub(crate) fn signal_from_host(&self) -> Result {
        let mut released = Vec::new();
        self.plain_signal()?.set(Ok(None), &mut released);
        stream::resume(released);
        Ok(())
    }

    /// An event that no command has signalled has times of 0.
    pub(crate) fn times(&self) -> Result<(u64, u64)> {
        self.signal().wait(Deadline::Now)?.map_or(Ok((0, 0)), |mark| mark.times())
    }
}
