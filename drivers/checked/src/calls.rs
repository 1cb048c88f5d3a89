//! Counts calls, fails chosen ones, and keeps threads inside them.

use std::cell::Cell;
use std::time::{Duration, Instant};

use process_sync::unranked::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use zectx_front::Error;

/// How long a test waits for another thread to get somewhere, before it fails instead of hanging.
const PATIENCE: Duration = Duration::from_secs(30);

thread_local! {
    /// The call that this thread is in.
    pub(crate) static CURRENT: Cell<&'static str> = const { Cell::new("") };
    /// The injected result of this thread's release call, which is checked before it fails.
    pub(crate) static OWED: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Whether a call gives something back. Such calls still work on a lost device.
pub(crate) fn releases(call: &str) -> bool {
    call.ends_with("Destroy")
        || matches!(
            call,
            "zeMemFree"
                | "zeMemFreeExt"
                | "zeMemPutIpcHandle"
                | "zeMemCloseIpcHandle"
                | "zeVirtualMemFree"
                | "zeVirtualMemUnmap"
        )
}

/// Whether a call claims its object for one thread. A held thread stops only once it has done so.
pub(crate) fn claims_its_object(call: &str) -> bool {
    call.starts_with("zeCommandListAppend")
        || matches!(call, "zeCommandListClose" | "zeCommandListReset" | "zeEventCreate" | "zeKernelSetArgumentValue")
}

pub(crate) struct Fault {
    /// `None` matches any call.
    pub(crate) call: Option<String>,
    /// The matching calls that remain, the failing one included. `None` fails them all.
    pub(crate) countdown: Option<u64>,
    /// How many more calls to the entry point at which it strikes fail after that one.
    pub(crate) repeats: u64,
    pub(crate) error: Error,
}

struct Stop {
    id: u64,
    call: String,
    entered: bool,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) counts: FxHashMap<&'static str, u64>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) struck: Vec<&'static str>,
    stops: Vec<Stop>,
    stops_made: u64,
    blocked: usize,
}

#[derive(Default)]
pub(crate) struct Calls {
    pub(crate) state: Mutex<State>,
    changed: Condvar,
}

impl Calls {
    /// Counts a call, and gives the error that is to be injected into it.
    pub(crate) fn count(&self, call: &'static str) -> Option<Error> {
        let mut state = self.state.lock();
        *state.counts.entry(call).or_default() += 1;
        if !state.stops.is_empty() && !claims_its_object(call) {
            state = self.stop(state, call);
        }
        // The front ends a build log by itself, so no failure could be delivered with the log written off.
        if state.faults.is_empty() || call == "zeModuleBuildLogDestroy" {
            return None;
        }
        let mut error = None;
        for fault in state.faults.iter_mut().filter(|fault| fault.call.as_ref().is_none_or(|name| name == call)) {
            fault.countdown = fault.countdown.map(|calls| calls - 1);
            if fault.countdown.unwrap_or(0) == 0 {
                error = Some(fault.error);
                if fault.repeats > 0 {
                    (fault.call, fault.countdown, fault.repeats) = (Some(call.into()), Some(1), fault.repeats - 1);
                }
            }
        }
        state.faults.retain(|fault| fault.countdown != Some(0));
        state.struck.extend(error.map(|_| call));
        error
    }

    pub(crate) fn stop_if_held(&self) {
        drop(self.stop(self.state.lock(), CURRENT.get()));
    }

    fn stop<'a>(&self, mut state: MutexGuard<'a, State>, call: &str) -> MutexGuard<'a, State> {
        let Some(stop) = state.stops.iter_mut().find(|stop| !stop.entered && stop.call == call) else { return state };
        stop.entered = true;
        let id = stop.id;
        self.changed.notify_all();
        self.changed.wait_while(state, None, |state| state.stops.iter().any(|stop| stop.id == id))
    }

    pub(crate) fn add_stop(&self, call: &str) -> u64 {
        let mut state = self.state.lock();
        state.stops_made += 1;
        let id = state.stops_made;
        state.stops.push(Stop { id, call: call.into(), entered: false });
        id
    }

    pub(crate) fn remove_stop(&self, id: u64) {
        self.state.lock().stops.retain(|stop| stop.id != id);
        self.changed.notify_all();
    }

    pub(crate) fn was_entered(&self, id: u64) -> bool {
        self.eventually(|state| state.stops.iter().any(|stop| stop.id == id && stop.entered))
    }

    /// Runs a call of the back end that is known to block.
    pub(crate) fn blocking<T>(&self, call: impl FnOnce() -> T) -> T {
        self.state.lock().blocked += 1;
        self.changed.notify_all();
        let result = call();
        self.state.lock().blocked -= 1;
        result
    }

    pub(crate) fn became_blocked(&self, threads: usize) -> bool {
        self.eventually(|state| state.blocked >= threads)
    }

    fn eventually(&self, holds: impl Fn(&State) -> bool) -> bool {
        holds(&self.changed.wait_while(self.state.lock(), Some(Instant::now() + PATIENCE), |state| !holds(state)))
    }
}
