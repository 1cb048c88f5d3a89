//! A context's memory: its pools, where their allocations are resident, and the memory that no pool holds.
//!
//! One `usm_pools::Heap` has a pool for each [`PoolSet`], native device and kind of memory that has been used. This
//! module chooses among them, and connects them to the settings and the driver. It knows nothing of work in flight:
//! the modules that do give memory back through [`Reclaim`].

mod address;
mod blocks;
mod chunks;
mod exhaustion;
mod giving_back;
mod holds;
mod outside;
mod pool_options;
mod pool_set;
mod recording;
mod report;
mod residency;
mod room;
mod route;
mod shortage;
mod source;
mod stats;
mod stranding;
mod waiting;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use process_sync::Mutex;
use usm_pools::{Account, Heap};

pub(crate) use address::Address;
use exhaustion::Listing;
pub(crate) use holds::{Charge, Pin};
pub(crate) use outside::{Listed, OutsideRanges};
pub use pool_options::PoolOptions;
pub(crate) use pool_set::PoolSet;
use recording::{InQueueOrder, Recorder};
pub(crate) use residency::{Admitted, Residency};
pub(crate) use route::Route;
pub use stats::{MemoryStats, PlaceStats};
pub(crate) use waiting::{Waiting, Wish};

use crate::platform::Answer;
use crate::scope::Scope;
use crate::{Error, FreePolicy, Result, ranks};

/// A part of the context that keeps memory or driver objects for work, and can be asked to let go. No lock is held.
pub(crate) trait Reclaim: Send + Sync {
    /// Lets go of all that no unfinished work needs, without waiting.
    fn release_finished(&self);

    /// The same for what callers have freed or dropped, but for no cache. It precedes each growth of a pool.
    fn release_finished_blocks(&self) {}

    /// Waits until it has freed a block, and says whether it has. It gives up once work has stood still for `limit`.
    fn wait_for_a_free(&self, _limit: Duration) -> bool {
        false
    }
}

pub(crate) struct Memory {
    heap: Heap,
    default: PoolSet,
    /// Whether each free is recorded or tracked, and so may not take the short way.
    watches_frees: bool,
    recorder: Option<Recorder>,
    /// Whether any pool has ever had a release threshold.
    has_threshold: AtomicBool,
    /// Decay runs while the pools hold any driver allocation.
    allocations_held: Arc<AtomicUsize>,
    is_decay_scheduled: AtomicBool,
    /// Whether decay is needed, and could not be scheduled for lack of a thread.
    is_decay_overdue: AtomicBool,
    /// Whether its end, or that of the process, has printed the pools' counts.
    has_printed_counts: AtomicBool,
    registry: Mutex<Registry>,
    residency: Arc<Residency>,
    outside: Arc<OutsideRanges>,
    has_had_oversized: AtomicBool,
    /// The frees and growths until it next sees whether to leave the driver room. 0 while no device is nearly full.
    calls_until_a_look: AtomicUsize,
    has_loans: AtomicBool,
    /// Whether the device in each slot reaches all memory of the context.
    reaches_all: Box<[Answer]>,
    this: Weak<Self>,
    scope: Scope,
}

/// What is needed only to make a pool, or to go over them all.
#[derive(Default)]
struct Registry {
    /// By slot, with `None` for the host.
    accounts: Vec<(Option<usize>, Arc<Account>)>,
    user_sets: HashMap<u64, Weak<PoolSet>>,
    last_id: u64,
    reclaimers: Vec<Weak<dyn Reclaim>>,
    /// Its place among the process's contexts, once it has a pool.
    listing: Option<Listing>,
}

impl Memory {
    pub(crate) fn new(scope: Scope) -> Result<Arc<Self>> {
        let settings = &scope.config().memory;
        if settings.free_policy != FreePolicy::Default && !scope.native().driver().has_free_policies() {
            return Err(Error::Unsupported { feature: "a blocking or deferred free policy" });
        }
        chunks::check_growth(&scope, settings.growth)?;
        let recorder = Recorder::open(&scope.config().recording)?;
        let watches_frees = recorder.is_some() || settings.track_indirect_access;
        let has_threshold = settings.release_threshold.is_some().into();
        Ok(Arc::new_cyclic(|this| Self {
            heap: Heap::new(),
            default: PoolSet::new(pool_set::DEFAULT_ID, Weak::new(), &scope, PoolOptions::new()),
            watches_frees,
            recorder,
            has_threshold,
            allocations_held: Arc::default(),
            is_decay_scheduled: false.into(),
            is_decay_overdue: false.into(),
            has_printed_counts: false.into(),
            registry: Mutex::new(ranks::POOL_REGISTRY, Registry::default()),
            residency: Arc::new(Residency::new(&scope)),
            outside: Arc::new(OutsideRanges::new()),
            has_had_oversized: AtomicBool::new(false),
            calls_until_a_look: AtomicUsize::new(0),
            has_loans: AtomicBool::new(false),
            reaches_all: Answer::table(scope.platform().slots()),
            this: this.clone(),
            scope,
        }))
    }

    #[inline(always)]
    pub(crate) fn scope(&self) -> &Scope {
        &self.scope
    }

    #[inline(always)]
    pub(crate) fn default_pools(&self) -> &PoolSet {
        &self.default
    }

    pub(crate) fn residency(&self) -> &Arc<Residency> {
        &self.residency
    }

    pub(crate) fn outside(&self) -> &Arc<OutsideRanges> {
        &self.outside
    }

    /// Whether a free has to look for exports that end with its block.
    #[inline(always)]
    pub(crate) fn has_loans(&self) -> bool {
        self.has_loans.load(Relaxed)
    }

    pub(crate) fn note_loans(&self, any: bool) {
        self.has_loans.store(any, Relaxed);
    }

    /// Has the thread's allocations and frees recorded as this queue's, until the result is dropped.
    #[inline(always)]
    pub(crate) fn in_order_of(&self, queue: u64) -> Option<InQueueOrder> {
        self.recorder.as_ref().map(|_| InQueueOrder::begin(queue))
    }

    /// Names the block that holds a byte, if blocks are being recorded.
    pub(crate) fn name_block(&self, any_byte: *const u8, name: &str) {
        if let Some((recorder, block)) = self.recorder.as_ref().and_then(|it| Some((it, self.find_block(any_byte)?))) {
            recorder.name(block.base.addr().get(), name);
        }
    }

    /// Has this asked to let go, after those that were added before it.
    pub(crate) fn add_reclaimer(&self, reclaimer: Weak<dyn Reclaim>) {
        self.registry.lock().reclaimers.push(reclaimer);
    }

    fn reclaimers(&self) -> Vec<Arc<dyn Reclaim>> {
        self.registry.lock().reclaimers.iter().filter_map(Weak::upgrade).collect()
    }

    /// Reports on the pools, once the context's work has finished. Their memory goes back when this is dropped.
    pub(crate) fn shut_down(&self) {
        let listing = self.registry.lock().listing.take();
        if let Some(listing) = listing {
            listing.withdraw();
            report::at_release(self);
            self.recorder.iter().for_each(Recorder::finish);
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(Error::Driver(error)) = self.heap.clear().err().map(source::translate) {
            self.scope.native().release(|_| Err(error));
        }
    }
}
