//! Events and fences.
//!
//! A plain event has one signal for life. A counter-based event gets a new one from each append that signals it,
//! while waits that were appended earlier keep the old one.

use std::sync::Arc;

use process_sync::unranked::Mutex;

/// Something that commands complete and others wait for. It changes only under the scheduler's lock, or before any
/// waiter can care, so no wake-up is lost.
#[derive(Default)]
pub(crate) struct Signal(Mutex<Progress>);

#[derive(Default)]
struct Progress {
    /// How often a regular list has submitted it. Only counter-based signals count this.
    submitted: u64,
    completed: u64,
    times: Option<(u64, u64)>,
}

impl Signal {
    pub(crate) fn new(complete: bool) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Progress { completed: complete.into(), ..Progress::default() })))
    }

    /// What to wait for, in order to follow its latest submission or else its first.
    pub(crate) fn target(&self) -> u64 {
        self.0.lock().submitted.max(1)
    }

    pub(crate) fn has_reached(&self, target: u64) -> bool {
        self.0.lock().completed >= target
    }

    pub(super) fn count_submission(&self) {
        self.0.lock().submitted += 1;
    }

    pub(crate) fn complete(&self, times: (u64, u64)) {
        let mut progress = self.0.lock();
        progress.completed = progress.submitted.max(1);
        progress.times = Some(times);
    }

    pub(crate) fn reset(&self) {
        self.0.lock().completed = 0;
    }
}

/// Behind `ze_fence_handle_t`.
pub struct Fence(pub(crate) Arc<Signal>);

/// Behind `ze_event_pool_handle_t`.
pub struct EventPool {
    pub(crate) counter_based: bool,
}

/// Behind `ze_event_handle_t`.
pub struct Event {
    pub(super) counter_based: bool,
    state: Mutex<EventState>,
}

struct EventState {
    signal: Arc<Signal>,
    /// The latest append that signals it was to an in-order immediate list, so a host reset has no effect yet.
    ignores_reset: bool,
    reset_owed: bool,
}

impl Event {
    pub(crate) fn new(pool: &EventPool) -> Self {
        let state = EventState { signal: Signal::new(pool.counter_based), ignores_reset: false, reset_owed: false };
        Self { counter_based: pool.counter_based, state: Mutex::new(state) }
    }

    pub(crate) fn signal(&self) -> Arc<Signal> {
        self.state.lock().signal.clone()
    }

    /// The signal for a command that is being appended.
    pub(super) fn bind(&self, ignores_reset: bool) -> Arc<Signal> {
        let mut state = self.state.lock();
        if self.counter_based {
            let times = state.signal.0.lock().times;
            state.signal = Arc::new(Signal(Mutex::new(Progress { times, ..Progress::default() })));
        } else if std::mem::take(&mut state.reset_owed) {
            state.signal.reset();
        }
        state.ignores_reset = ignores_reset;
        state.signal.clone()
    }

    pub(crate) fn host_reset(&self) {
        let mut state = self.state.lock();
        state.reset_owed = state.ignores_reset;
        if !state.ignores_reset {
            state.signal.reset();
        }
    }

    /// The ticks of its command. With `stale`, an unfinished event shows those of its last use.
    pub(crate) fn times(&self, stale: bool) -> Option<(u64, u64)> {
        let signal = self.signal();
        let finished = signal.has_reached(signal.target());
        let times = signal.0.lock().times;
        if finished { times.or(Some((0, 0))) } else { times.filter(|_| stale) }
    }
}
