//! The values that the pools and the queues read.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use level_zero::FreePolicy;
use usm_pools::Growth;

use super::variables::MAX_EVENTS_PER_POOL;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemorySettings {
    /// Off, every block is a driver allocation.
    pub(crate) pooling: bool,
    /// The most idle bytes that all pools of the process keep.
    pub(crate) total_idle: Option<usize>,
    /// Indexed by `MemoryKind as usize`.
    pub(crate) limits: [PoolLimits; 4],
    /// The most bytes reserved on each device.
    pub(crate) budget: Option<usize>,
    /// The most bytes that stay reserved and idle when a queue finishes.
    pub(crate) release_threshold: Option<usize>,
    /// How long memory stays wholly idle before it goes back. `None` keeps it.
    pub(crate) decay: Option<Duration>,
    /// How long an allocation waits for freed memory while the work that still uses it makes no progress.
    pub(crate) memory_wait: Duration,
    pub(crate) growth: Growth,
    pub(crate) free_policy: FreePolicy,
    pub(crate) host_residency: ResidentOn,
    pub(crate) shared_residency: ResidentOn,
    pub(crate) device_residency: ResidentOn,
    pub(crate) track_indirect_access: bool,
    pub(crate) native_copy_2d: bool,
    pub(crate) relaxed_allocation_limits: bool,
    /// Prints each pool's settings and counts.
    pub(crate) print_pools: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RecordingSettings {
    /// Where allocations are recorded.
    pub(crate) trace_file: Option<PathBuf>,
    pub(crate) trace_detail: TraceDetail,
    /// Where calls and commands are recorded.
    pub(crate) timeline_file: Option<PathBuf>,
    /// Prints time by kernel and the caches' hit rates at exit.
    pub(crate) summary: bool,
}

/// What a trace records of each allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TraceDetail {
    /// Its address, size and place.
    #[default]
    Plain,
    /// Also its time, thread, queue and native stack, and the driver allocations around it.
    Stacks,
    /// Also its Python stack. A Python thread takes the interpreter's lock for that, so no other thread may hold it while
    /// it waits for one that is allocating.
    Python,
}

/// One section of the pool string. `None` leaves the choice to the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PoolLimits {
    pub(crate) max_poolable: Option<usize>,
    pub(crate) capacity: Option<usize>,
    pub(crate) slab_min: Option<usize>,
}

/// A field that is given its default value is stored as `None`, so that spelling a default out changes nothing.
impl PoolLimits {
    const DEFAULT_CAPACITY: usize = 4;

    pub(super) fn set_max_poolable(&mut self, bytes: Option<usize>) {
        self.max_poolable = bytes.filter(|&bytes| bytes != usize::MAX);
    }

    pub(super) fn set_capacity(&mut self, slabs: usize) {
        self.capacity = (slabs != Self::DEFAULT_CAPACITY).then_some(slabs);
    }

    pub(super) fn set_slab_min(&mut self, bytes: usize) {
        self.slab_min = (bytes != 0).then_some(bytes);
    }
}

/// The devices on which new memory is made resident, so that kernels may reach it through any pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResidentOn {
    /// None. The driver still makes memory resident when a command names it.
    Nothing,
    /// Its owner. For host memory, every device of the context.
    Owner,
    /// Also each device of the context that can reach it.
    Peers,
}

impl Default for MemorySettings {
    fn default() -> Self {
        Self {
            pooling: true,
            total_idle: None,
            limits: [PoolLimits::default(); 4],
            budget: None,
            release_threshold: None,
            decay: Some(Duration::from_secs(5)),
            memory_wait: Duration::from_secs(2),
            growth: Growth::Plain,
            free_policy: FreePolicy::Default,
            host_residency: ResidentOn::Nothing,
            shared_residency: ResidentOn::Nothing,
            device_residency: ResidentOn::Owner,
            track_indirect_access: false,
            native_copy_2d: false,
            relaxed_allocation_limits: false,
            print_pools: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct QueueSettings {
    pub(crate) events_per_pool: u32,
    pub(crate) cache_events: bool,
    /// Whether a queue that does not choose is immediate. `None`, here and in the other two, leaves it to the card.
    pub(crate) immediate_lists: Option<bool>,
    pub(crate) counter_based_events: Option<bool>,
    pub(crate) copy_offload: Option<bool>,
    /// Batches every queue that does not ask to be immediate, whatever `immediate_lists` says.
    pub(crate) force_batched: bool,
    pub(crate) slices_by_affinity: bool,
    pub(crate) in_order_lists: bool,
    /// `None` is never.
    pub(crate) list_cleanup_threshold: Option<usize>,
    /// `None` is never.
    pub(crate) event_cleanup_threshold: Option<usize>,
    /// `None` lets batches size themselves.
    pub(crate) batch_size: Option<u32>,
    pub(crate) copy_batch_size: Option<u32>,
    pub(crate) copy_engines: CopyEngines,
    pub(crate) copy_engine_for_in_order: bool,
    pub(crate) copy_engine_for_fill: bool,
    pub(crate) copy_engine_for_device_copy: bool,
    /// `None` takes every compute engine in turn.
    pub(crate) compute_engine: Option<u32>,
}

/// The copy engines that queues may use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CopyEngines {
    /// The main engine for an immediate queue, and all for a batched one.
    Default,
    /// None: compute engines do the copies.
    None,
    /// Those with these indices. Index 0 is the main engine.
    Range(RangeInclusive<u32>),
}

impl CopyEngines {
    /// Every copy engine.
    pub const ALL: Self = Self::Range(0..=u32::MAX);
}

impl QueueSettings {
    pub(super) fn usable_events_per_pool(slots: u32) -> u32 {
        if slots == 0 { Self::default().events_per_pool } else { slots.min(MAX_EVENTS_PER_POOL) }
    }
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            events_per_pool: 256,
            cache_events: true,
            immediate_lists: None,
            counter_based_events: None,
            copy_offload: None,
            force_batched: false,
            slices_by_affinity: false,
            in_order_lists: true,
            list_cleanup_threshold: Some(20),
            event_cleanup_threshold: Some(1000),
            batch_size: None,
            copy_batch_size: None,
            copy_engines: CopyEngines::Default,
            copy_engine_for_in_order: true,
            copy_engine_for_fill: false,
            copy_engine_for_device_copy: false,
            compute_engine: Some(0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SharingSettings {
    /// How many closed mappings of other processes' memory are kept.
    pub(crate) ipc_cache: u32,
}

impl Default for SharingSettings {
    fn default() -> Self {
        Self { ipc_cache: 16 }
    }
}
