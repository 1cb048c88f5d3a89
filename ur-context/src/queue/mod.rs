//! Queues, their lanes, and events.
//!
//! One mechanism answers "may this be reused yet?". A lane is an in-order stream on one engine, a queue is one lane or
//! a few, and the last use of anything is a [`Stamp`]: a lane and the number of a command on it.
//!
//! A submission is planned (`plan`), ordered against the queue's other lanes (`sequence`), given its wait list (`waits`)
//! and appended (`lane`, `stream`). This file has what a context keeps for all of its queues.

mod batches;
mod closing;
mod command;
mod composite;
mod engine;
mod event;
mod handle;
mod initial;
mod lane;
mod lanes;
mod options;
mod plan;
mod profile;
mod record;
mod region;
mod retiring;
mod sequence;
mod spare;
mod stamp;
mod stream;
mod waits;
mod watcher;
mod workers;

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cmdlist_cache::ListCache;
pub use command::{Advice, Command};
pub use event::{Event, EventStatus};
use event_cache::EventCache;
pub use handle::{NativeQueue, Queue};
use lane::Lane;
use lanes::Lanes;
pub use level_zero::Priority;
pub use options::{Engine, Order, QueueOptions, Submission};
use process_sync::Mutex;
pub use profile::Profile;
pub use region::Region;
use smallvec::SmallVec;
use spare::Spares;
use stamp::Signal;
pub(crate) use stamp::Stamp;
use watcher::Watcher;

use crate::Result;
use crate::context::{ContextInner, Parts};

/// The idle events that a lane or a supply keeps for good, and the idle lists of one kind.
const KEPT_EVENTS: usize = 256;
const KEPT_LISTS: usize = 8;
/// How many dropped queues' lanes are looked at when a new lane is about to need a list.
const ORPHANS_PER_LANE: usize = 4;

/// The order of this module's locks, outermost first. No thread holds two lanes' locks.
mod rank {
    use process_sync::Rank;

    pub(super) const INITIAL: Rank = Rank::LANES;
    pub(super) const ORDER: Rank = Rank::LANES.plus(1);
    pub(super) const REGISTRY: Rank = Rank::LANES.plus(2);
    pub(super) const WATCHER: Rank = Rank::LANES.plus(3);
    pub(super) const WORKERS: Rank = Rank::LANES.plus(4);
    pub(super) const LANE: Rank = Rank::LANES.plus(5);
    pub(super) const SPARES: Rank = Rank::LANES.plus(6);
    pub(super) const OWNER: Rank = Rank::LANES.plus(7);
}

/// A number that the process has not used before.
fn next_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// A context's part in running work. It stays empty until there is some.
pub(crate) struct State(OnceLock<Box<Shared>>);

impl State {
    pub(crate) fn new(_parts: &Parts<'_>) -> Result<Self> {
        Ok(Self(OnceLock::new()))
    }
}

struct Shared {
    initial: Mutex<Vec<Arc<Lanes>>>,
    spares: Spares,
    registry: Mutex<Registry>,
    watcher: Arc<Watcher>,
    lists: ListCache,
    events: EventCache,
    /// Spreads work over engines.
    turns: AtomicU64,
    tidying_is_due: AtomicBool,
}

#[derive(Default)]
struct Registry {
    /// Every lane that has not closed.
    lanes: BTreeMap<u64, Arc<Lane>>,
    /// Those of them whose queue has gone.
    orphans: VecDeque<Arc<Lane>>,
    /// Adopted events that are ours to destroy, but were dropped unsignalled.
    adopted: Vec<Arc<Signal>>,
}

impl Shared {
    fn of(context: &ContextInner) -> &Self {
        context.work.0.get_or_init(|| {
            let (settings, mut options) = (&context.config.queues, event_cache::Options::default());
            options.events_per_pool = NonZeroU32::new(settings.events_per_pool).unwrap_or(options.events_per_pool);
            if !settings.cache_events {
                options.max_idle = 0;
            }
            Box::new(Self {
                initial: Mutex::new(rank::INITIAL, Vec::new()),
                spares: Spares::new(),
                registry: Mutex::new(rank::REGISTRY, Registry::default()),
                watcher: Arc::new(Watcher::new(&context.scheduler)),
                lists: ListCache::new(&context.native),
                events: EventCache::new(&context.native, options),
                turns: AtomicU64::new(0),
                tidying_is_due: AtomicBool::new(false),
            })
        })
    }

    fn next_turn(&self) -> u64 {
        self.turns.fetch_add(1, Ordering::Relaxed)
    }

    fn register(&self, lane: &Arc<Lane>) {
        self.registry.lock().lanes.insert(lane.id, Arc::clone(lane));
    }

    fn lanes(&self) -> Vec<Arc<Lane>> {
        self.registry.lock().lanes.values().cloned().collect()
    }

    /// Closes a lane whose queue has gone, now or once its work has finished.
    fn take_over(&self, context: &ContextInner, lane: &Arc<Lane>) {
        let closed = lane.try_close();
        let mut registry = self.registry.lock();
        if !closed || registry.lanes.len() > KEPT_LISTS {
            self.tidy_later(context);
        }
        if closed {
            registry.lanes.remove(&lane.id);
        } else {
            registry.orphans.push_back(Arc::clone(lane));
        }
    }

    fn close_some_orphans(&self) {
        self.close_orphans(ORPHANS_PER_LANE);
    }

    /// Looks at up to `most` orphans in turn, and says whether any is left.
    fn close_orphans(&self, most: usize) -> bool {
        let mut registry = self.registry.lock();
        for _ in 0..most.min(registry.orphans.len()) {
            match registry.orphans.pop_front_if(|lane| lane.try_close()) {
                Some(lane) => drop(registry.lanes.remove(&lane.id)),
                None => registry.orphans.rotate_left(1),
            }
        }
        !registry.orphans.is_empty()
    }

    /// Puts off the end of an adopted event for as long as a command may be about to signal it.
    fn keep_until_signalled(&self, signal: &Arc<Signal>) {
        let is_pending = |signal: &Arc<Signal>| signal.wait(Duration::ZERO) != Ok(true);
        if is_pending(signal) {
            let adopted = &mut self.registry.lock().adopted;
            if adopted.len() == adopted.capacity() {
                adopted.retain(is_pending);
                adopted.reserve(adopted.len());
            }
            adopted.push(Arc::clone(signal));
        }
    }

    /// Has the service thread give back what a burst left behind, after the delay that idle memory has.
    fn tidy_later(&self, context: &ContextInner) {
        if let Some(delay) = context.config.memory.decay
            && !self.tidying_is_due.load(Ordering::Relaxed)
            && !self.tidying_is_due.swap(true, Ordering::Relaxed)
        {
            context.scheduler.after(delay.max(Duration::from_millis(10)), |context| {
                let shared = Self::of(context);
                shared.tidying_is_due.store(false, Ordering::Relaxed);
                if shared.tidy(context, true) {
                    shared.tidy_later(context);
                }
            });
        }
    }

    /// See [`Lane::tidy`].
    fn tidy(&self, context: &ContextInner, patiently: bool) -> bool {
        self.spares.release(context);
        let orphans = self.close_orphans(usize::MAX);
        let lanes = self.lanes().iter().filter(|lane| lane.tidy(patiently)).count() > 0;
        orphans | lanes | self.events.decay(KEPT_EVENTS) | self.lists.decay(KEPT_LISTS)
    }
}

/// The unfinished work of all the context's queues, dropped ones included. It makes no driver call.
pub(crate) fn all_stamps(context: &ContextInner) -> SmallVec<[Stamp; 2]> {
    let stamps = |shared: &Shared| shared.registry.lock().lanes.values().filter_map(Lane::latest).collect();
    context.work.0.get().map(|shared| stamps(shared)).unwrap_or_default()
}

/// Frees the staging memory of finished commands, and gives back the events and lists that a burst left behind.
pub(crate) fn reclaim(context: &ContextInner) {
    // The first pass learns what is idle, and the second lets it go.
    if let Some(shared) = context.work.0.get()
        && shared.tidy(context, false)
    {
        shared.tidy(context, false);
    }
}

/// Waits for all of the context's work. The service thread still runs its jobs meanwhile.
pub(crate) fn drain(context: &ContextInner) {
    let Some(shared) = context.work.0.get() else { return };
    shared.watcher.end_host_task();
    shared.spares.release(context);
    shared.lanes().iter().for_each(|lane| lane.wait_and_close());
    shared.watcher.close();
}

/// Destroys the cached events and lists.
pub(crate) fn shut_down(context: &ContextInner) {
    let Some(shared) = context.work.0.get() else { return };
    shared.initial.lock().clear();
    let registry = mem::take(&mut *shared.registry.lock());
    drop(registry);
    shared.events.clear();
    shared.lists.clear();
}
