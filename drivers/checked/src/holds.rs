//! Keeps work unfinished, and threads inside calls, for as long as a test wants.

use std::sync::Weak;

use crate::Monitor;
use crate::ledger::Id;

/// An event of the back end that held work waits for.
pub(crate) trait Opens: Send + Sync {
    fn open(&self);
}

/// The submissions that a hold catches.
pub(crate) enum Scope {
    All,
    Devices(Vec<zectx_front::DeviceId>),
    List(Id),
    Sealed,
}

pub(crate) struct Holding {
    pub(crate) id: u64,
    pub(crate) scope: Scope,
    /// The queues and immediate lists that already wait for it.
    pub(crate) caught: Vec<Id>,
    pub(crate) latches: Vec<Weak<dyn Opens>>,
}

#[derive(Default)]
pub(crate) struct Holds {
    pub(crate) active: Vec<Holding>,
    made: u64,
}

impl Holding {
    pub(crate) fn open(&self) {
        self.latches.iter().filter_map(Weak::upgrade).for_each(|latch| latch.open());
    }
}

/// Keeps work from starting until it is dropped.
#[derive(Debug)]
#[must_use = "the work is held only while this lives"]
pub struct Hold {
    monitor: Monitor,
    id: u64,
}

impl Hold {
    pub(crate) fn new(monitor: &Monitor, scope: Scope) -> Self {
        let mut holds = monitor.0.holds.lock();
        holds.made += 1;
        let id = holds.made;
        holds.active.push(Holding { id, scope, caught: Vec::new(), latches: Vec::new() });
        Self { monitor: monitor.clone(), id }
    }

    /// Stops catching other lists and queues. What is held stays held, and so does all that is submitted behind it.
    pub fn seal(&self) {
        if let Some(holding) = self.monitor.0.holds.lock().active.iter_mut().find(|holding| holding.id == self.id) {
            holding.scope = Scope::Sealed;
        }
    }

    /// Lets the work go, as dropping does.
    pub fn release(self) {}
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holds = self.monitor.0.holds.lock();
        holds.active.extract_if(.., |holding| holding.id == self.id).for_each(|holding| holding.open());
    }
}

/// Keeps one thread inside a call until it is dropped.
#[derive(Debug)]
#[must_use = "the thread is held only while this lives"]
pub struct CallHold {
    pub(crate) monitor: Monitor,
    pub(crate) id: u64,
}

impl CallHold {
    /// Returns once a thread is inside the call.
    ///
    /// # Panics
    ///
    /// None arrives within 30 seconds.
    #[track_caller]
    pub fn wait_until_entered(&self) {
        assert!(self.monitor.0.calls.was_entered(self.id), "no thread entered the held call");
    }

    /// Lets the thread go, as dropping does.
    pub fn release(self) {}
}

impl Drop for CallHold {
    fn drop(&mut self) {
        self.monitor.0.calls.remove_stop(self.id);
    }
}
