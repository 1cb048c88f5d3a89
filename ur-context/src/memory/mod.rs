//! A context's memory: its pools, and the raw allocate and free.
//!
//! One `usm_pools::Heap` holds a pool for each [`Pool`], native device and kind of memory that has been used. This
//! module chooses among them, and connects them to the settings, the driver and the rest of the context.

mod blocks;
mod exhaustion;
mod giving_back;
mod hooks;
mod pool;
mod pool_set;
mod recording;
mod report;
mod source;
mod stats;

use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use process_sync::{Mutex, Rank};
use usm_pools::{Account, Heap};

pub use blocks::BlockInfo;
pub(crate) use giving_back::after_finish;
pub(crate) use hooks::{Charge, Pin, Waiting, charge, defer_free, pin};
pub use pool::{Pool, PoolOptions};
use pool_set::PoolSet;
use recording::Recorder;
pub use stats::{MemoryStats, PlaceStats};
pub use usm_pools::{AllocOptions, ClassStats, PoolStats, Usage};

use crate::context::{ContextInner, Parts};
use crate::{Error, FreePolicy, Result};

pub(crate) struct State {
    heap: Heap,
    default: PoolSet,
    /// Whether each free is recorded or tracked, and so may not take the short way.
    watches_frees: bool,
    recorder: Option<Recorder>,
    /// Whether any pool has ever had a release threshold.
    has_threshold: AtomicBool,
    /// Decay runs while the pools hold any driver allocation.
    allocations_held: Arc<AtomicUsize>,
    decay_scheduled: AtomicBool,
    registry: Mutex<Registry>,
    native: level_zero::Context,
}

/// What is needed only to make a pool, or to go over them all.
#[derive(Default)]
struct Registry {
    /// By slot, with `None` for the host.
    accounts: Vec<(Option<usize>, Arc<Account>)>,
    /// In the order of their ids.
    user_sets: Vec<(u64, Weak<PoolSet>)>,
    last_id: u64,
}

impl State {
    pub(crate) fn new(parts: &Parts<'_>) -> Result<Self> {
        let settings = &parts.config.memory;
        if settings.free_policy != FreePolicy::Default && !parts.native.driver().has_free_policies() {
            return Err(Error::Unsupported { feature: "a blocking or deferred free policy" });
        }
        let recorder = settings.trace_file.as_deref().map(Recorder::open).transpose()?;
        Ok(Self {
            heap: Heap::new(),
            default: PoolSet::new(pool_set::DEFAULT_ID, Weak::new(), parts.platform, PoolOptions::new(), settings),
            watches_frees: recorder.is_some() || settings.track_indirect_access,
            recorder,
            has_threshold: settings.release_threshold.is_some().into(),
            allocations_held: Arc::default(),
            decay_scheduled: false.into(),
            registry: Mutex::new(Rank::POOLS.plus(2), Registry::default()),
            native: parts.native.clone(),
        })
    }

    /// A user-made set, while a handle to it exists.
    fn user_set(&self, id: u64) -> Option<Arc<PoolSet>> {
        let registry = self.registry.lock();
        registry.user_sets[registry.user_sets.binary_search_by_key(&id, |&(id, _)| id).ok()?].1.upgrade()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(Error::Driver(error)) = self.heap.clear().err().map(source::translate) {
            self.native.release(|_| Err(error));
        }
    }
}

/// Reports on the pools, once the context's work has finished. Their memory goes back when the state is dropped.
pub(crate) fn shut_down(context: &ContextInner) {
    let was_used = !context.memory.registry.lock().accounts.is_empty();
    if was_used {
        exhaustion::withdraw(context);
        report::at_release(context);
        context.memory.recorder.iter().for_each(Recorder::finish);
    }
}
