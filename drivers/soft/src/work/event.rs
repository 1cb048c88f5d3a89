//! Events and fences.
//!
//! A plain event has one signal for life. A counter-based event gets a new one from each append that signals it,
//! while waits that were appended earlier keep the old one.

use std::sync::Arc;

use level_zero_sys::*;
use process_sync::unranked::Mutex;
use zectx_front::EventPoolDesc;

use super::Queue;
use super::engine::PipelineId;
use super::output::Printers;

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
    /// Where it was last submitted, if it is counter-based.
    pipeline: Option<PipelineId>,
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

    pub(super) fn count_submission(&self, pipeline: PipelineId) {
        let mut progress = self.0.lock();
        progress.submitted += 1;
        progress.pipeline = Some(pipeline);
    }

    pub(super) fn pipeline(&self) -> Option<PipelineId> {
        self.0.lock().pipeline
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
pub struct Fence {
    pub(crate) signal: Arc<Signal>,
    /// Those of its queue.
    pub(super) printers: Arc<Printers>,
}

impl Fence {
    pub(crate) fn new(queue: &Queue, signalled: bool) -> Self {
        Self { signal: Signal::new(signalled), printers: queue.printers.clone() }
    }
}

/// Behind `ze_event_pool_handle_t`: the kind of its events.
#[derive(Clone, Copy)]
pub struct EventPool {
    pub(super) counter_based: bool,
    pub(super) timed: bool,
    pub(super) interrupts: bool,
}

impl EventPool {
    pub(crate) fn new(desc: &EventPoolDesc) -> Self {
        Self {
            counter_based: desc.counter_based.is_some(),
            timed: desc.flags & (ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP) != 0,
            interrupts: desc.sync_mode & ZE_EVENT_SYNC_MODE_FLAG_SIGNAL_INTERRUPT != 0,
        }
    }
}

/// Behind `ze_event_handle_t`.
pub struct Event {
    pub(super) kind: EventPool,
    /// The kernel whose launch signals it, if there is one.
    pub(super) printers: Printers,
    state: Mutex<EventState>,
}

struct EventState {
    signal: Arc<Signal>,
    /// The latest append that signals it was to an in-order immediate list, so a host reset has no effect yet.
    ignores_reset: bool,
    reset_owed: bool,
    /// A host wait or query has found it signalled since its last append or reset.
    seen: bool,
}

impl Event {
    pub(crate) fn new(pool: &EventPool) -> Self {
        let state = EventState {
            signal: Signal::new(pool.counter_based),
            ignores_reset: false,
            reset_owed: false,
            seen: false,
        };
        Self { kind: *pool, printers: Printers::default(), state: Mutex::new(state) }
    }

    pub(crate) fn signal(&self) -> Arc<Signal> {
        self.state.lock().signal.clone()
    }

    /// The signal for a command that is being appended.
    pub(super) fn bind(&self, ignores_reset: bool) -> Arc<Signal> {
        let mut state = self.state.lock();
        if self.kind.counter_based {
            let times = state.signal.0.lock().times;
            state.signal = Arc::new(Signal(Mutex::new(Progress { times, ..Progress::default() })));
        } else if std::mem::take(&mut state.reset_owed) {
            state.signal.reset();
        }
        (state.ignores_reset, state.seen) = (ignores_reset, false);
        self.printers.clear();
        state.signal.clone()
    }

    pub(crate) fn host_reset(&self) {
        let mut state = self.state.lock();
        (state.reset_owed, state.seen) = (state.ignores_reset, false);
        if !state.ignores_reset {
            state.signal.reset();
        }
    }

    pub(super) fn mark_seen(&self) {
        self.state.lock().seen = true;
    }

    pub(super) fn was_seen(&self) -> bool {
        self.state.lock().seen
    }

    /// The ticks of its command. With `stale`, an unfinished event shows those of its last use.
    pub(crate) fn times(&self, stale: bool) -> Option<(u64, u64)> {
        let signal = self.signal();
        let finished = signal.has_reached(signal.target());
        let times = signal.0.lock().times;
        if finished { times.or(Some((0, 0))) } else { times.filter(|_| stale) }
    }
}
