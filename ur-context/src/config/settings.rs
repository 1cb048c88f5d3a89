//! The values that the pools and the queues read.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use level_zero::FreePolicy;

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
    pub(crate) free_policy: FreePolicy,
    pub(crate) host_residency: Residency,
    pub(crate) shared_residency: Residency,
    pub(crate) device_residency: Residency,
    pub(crate) track_indirect_access: bool,
    pub(crate) native_copy_2d: bool,
    /// Prints each pool's settings and counts.
    pub(crate) print_pools: bool,
    /// Where allocations are recorded.
    pub(crate) trace_file: Option<PathBuf>,
}

/// One section of the pool string. `None` leaves the choice to the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PoolLimits {
    pub(crate) max_poolable: Option<usize>,
    pub(crate) capacity: Option<usize>,
    pub(crate) slab_min: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Residency {
    None,
    Owner,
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
            free_policy: FreePolicy::Default,
            host_residency: Residency::None,
            shared_residency: Residency::None,
            device_residency: Residency::Owner,
            track_indirect_access: false,
            native_copy_2d: false,
            print_pools: false,
            trace_file: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct QueueSettings {
    pub(crate) events_per_pool: u32,
    pub(crate) cache_events: bool,
    /// Whether a queue that does not choose is immediate, where the driver can be.
    pub(crate) immediate_lists: bool,
    /// Batches even the queues that ask to be immediate.
    pub(crate) force_batched: bool,
    pub(crate) in_order_lists: bool,
    pub(crate) counter_based_events: bool,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CopyEngines {
    /// The variable is unset.
    Default,
    None,
    /// Index 0 is the main engine.
    Range(RangeInclusive<u32>),
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            events_per_pool: 256,
            cache_events: true,
            immediate_lists: true,
            force_batched: false,
            in_order_lists: true,
            counter_based_events: true,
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
