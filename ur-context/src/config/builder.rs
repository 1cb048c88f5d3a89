//! The typed way to change a setting. Each method names the variable that does the same.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use level_zero::FreePolicy;
use usm_pools::Growth;

use super::{Config, CopyEngines, QueueSettings, ResidentOn, TraceDetail};
use crate::MemoryKind;

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($argument:ident: $kind:ty) => $part:ident . $field:ident = $value:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $argument: $kind) -> Self {
            self.$part.$field = $value;
            self
        }
    )*};
}

impl Config {
    setters! {
        /// The most bytes that a context reserves on each device. Default: no limit. (`ZECTX_BUDGET`)
        with_budget(bytes: impl Into<Option<usize>>) => memory.budget = bytes.into();
        /// When a queue finishes, idle memory beyond this many bytes goes back to the driver. Default: no limit.
        /// (`ZECTX_RELEASE_THRESHOLD`)
        with_release_threshold(bytes: impl Into<Option<usize>>) => memory.release_threshold = bytes.into();
        /// How long memory stays wholly idle before it goes back, or `None` to keep it. Default: 5 s. (`ZECTX_DECAY`)
        with_decay(delay: impl Into<Option<Duration>>) => memory.decay = delay.into();
        /// How long an allocation that has run out waits for freed memory while the work that still uses it makes no
        /// progress. Default: 2 s. (`ZECTX_MEMORY_WAIT`)
        with_memory_wait(limit: Duration) => memory.memory_wait = limit;
        /// Where pools get device memory. Default: plain allocations. (`ZECTX_GROWTH`)
        with_growth(growth: Growth) => memory.growth = growth;
        /// How driver allocations are freed. (`ZECTX_FREE_POLICY`)
        with_free_policy(policy: FreePolicy) => memory.free_policy = policy;
        /// The file in which allocations are recorded for `zectx replay`. Default: none. (`ZECTX_TRACE`)
        with_trace_file(path: Option<PathBuf>) => recording.trace_file = path;
        /// What the trace records. Default: no times and no stacks. (`ZECTX_TRACE_DETAIL`)
        with_trace_detail(detail: TraceDetail) => recording.trace_detail = detail;
        /// The file in which calls and commands are recorded for Perfetto. A process has one, which the first context
        /// that asks for it or for the summary chooses. Default: none. (`ZECTX_TIMELINE`)
        with_timeline_file(path: Option<PathBuf>) => recording.timeline_file = path;
        /// Whether time by kernel and the caches' hit rates are printed at exit. Default: off. (`ZECTX_SUMMARY`)
        with_summary(on: bool) => recording.summary = on;
        /// How many mappings of other processes' memory are kept after their last close. Default: 16.
        /// (`ZECTX_IPC_CACHE`)
        with_ipc_cache(mappings: u32) => sharing.ipc_cache = mappings;
        /// Off, every block is a driver allocation. Default: on. (`UR_L0_DISABLE_USM_ALLOCATOR`)
        with_pooling(on: bool) => memory.pooling = on;
        /// The most idle bytes that all pools of the process keep. Default: no limit. (`total` in the pool string)
        with_idle_limit(bytes: impl Into<Option<usize>>) => memory.total_idle = bytes.into();
        /// Whether pools print their settings and counts. Default: off. (`UR_L0_USM_ALLOCATOR_TRACE`)
        with_pool_report(on: bool) => memory.print_pools = on;
        /// Whether a free waits, in the background, for kernels that might reach the block indirectly. Default: off.
        /// (`UR_L0_TRACK_INDIRECT_ACCESS_MEMORY`)
        with_indirect_access_tracking(on: bool) => memory.track_indirect_access = on;
        /// Sets [`native_copy_2d`](Self::native_copy_2d). Default: off. (`UR_L0_USE_NATIVE_USM_MEMCPY2D`)
        with_native_copy_2d(on: bool) => memory.native_copy_2d = on;
        /// Sets [`relaxed_allocation_limits`](Self::relaxed_allocation_limits). Default: off.
        /// (`UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS`)
        with_relaxed_allocation_limits(on: bool) => memory.relaxed_allocation_limits = on;
        /// Sets [`slices_by_affinity`](Self::slices_by_affinity). Default: off.
        /// (`UR_L0_EXPOSE_CSLICE_IN_AFFINITY_PARTITIONING`)
        with_slices_by_affinity(on: bool) => queues.slices_by_affinity = on;
        /// The slots of an event pool, at most 2^20. Default, also for 0: 256.
        /// (`UR_L0_MAX_NUMBER_OF_EVENTS_PER_EVENT_POOL`)
        with_events_per_pool(slots: u32) => queues.events_per_pool = QueueSettings::usable_events_per_pool(slots);
        /// Whether released events are kept for reuse. Default: on. (`UR_L0_DISABLE_EVENTS_CACHING`)
        with_event_caching(on: bool) => queues.cache_events = on;
        /// Whether a queue that does not choose is immediate rather than batched. Default: as suits the card.
        /// (`UR_L0_USE_IMMEDIATE_COMMANDLISTS`)
        with_immediate_lists(on: bool) => queues.immediate_lists = Some(on);
        /// Batches the queues that do not choose, whatever the setting above says. Default: off.
        /// (`UR_L0_V2_FORCE_BATCHED`)
        with_force_batched(on: bool) => queues.force_batched = on;
        /// Whether the driver's in-order lists are used, where it has them. Default: on.
        /// (`UR_L0_USE_DRIVER_INORDER_LISTS`)
        with_in_order_lists(on: bool) => queues.in_order_lists = on;
        /// Whether counter-based events are used, where the driver has them. Default: as suits the card.
        /// (`UR_L0_USE_DRIVER_COUNTER_BASED_EVENTS`)
        with_counter_based_events(on: bool) => queues.counter_based_events = Some(on);
        /// Whether the driver may move copies to a copy engine by itself, where it can. Default: as suits the card.
        /// (`UR_L0_V2_FORCE_DISABLE_COPY_OFFLOAD`)
        with_copy_offload(on: bool) => queues.copy_offload = Some(on);
        /// A queue that holds more regular lists than this reclaims the finished ones. Default: 20.
        /// (`UR_L0_COMMANDLISTS_CLEANUP_THRESHOLD`)
        with_list_cleanup_threshold(lists: impl Into<Option<usize>>) => queues.list_cleanup_threshold = lists.into();
        /// An immediate list that holds this many events drops the finished ones. Default: 1,000.
        /// (`UR_L0_IMMEDIATE_COMMANDLISTS_EVENT_CLEANUP_THRESHOLD`)
        with_event_cleanup_threshold(events: impl Into<Option<usize>>)
            => queues.event_cleanup_threshold = events.into();
        /// The commands in a batch. Default, also for 0: batches size themselves. (`UR_L0_BATCH_SIZE`)
        with_batch_size(commands: u32) => queues.batch_size = NonZeroU32::new(commands).map(u32::from);
        /// The same for copy engines. (`UR_L0_COPY_BATCH_SIZE`)
        with_copy_batch_size(commands: u32) => queues.copy_batch_size = NonZeroU32::new(commands).map(u32::from);
        /// The copy engines that queues may use. (`UR_L0_USE_COPY_ENGINE`)
        with_copy_engines(engines: CopyEngines) => queues.copy_engines = engines;
        /// Whether in-order queues may use a copy engine. Default: on. (`UR_L0_USE_COPY_ENGINE_FOR_IN_ORDER_QUEUE`)
        with_copy_engine_for_in_order(on: bool) => queues.copy_engine_for_in_order = on;
        /// Whether fills may go to a copy engine. Default: off. (`UR_L0_USE_COPY_ENGINE_FOR_FILL`)
        with_copy_engine_for_fill(on: bool) => queues.copy_engine_for_fill = on;
        /// Whether copies from device to device memory may go to a copy engine. Default: off.
        /// (`UR_L0_USE_COPY_ENGINE_FOR_D2D_COPY`)
        with_copy_engine_for_device_copy(on: bool) => queues.copy_engine_for_device_copy = on;
        /// The compute engine of a queue that does not choose, or `None` for each in turn. Default: 0.
        /// (`UR_L0_USE_COMPUTE_ENGINE`)
        with_compute_engine(index: impl Into<Option<u32>>) => queues.compute_engine = index.into();
    }

    /// A larger block of this kind gets a driver allocation of its own. Default: no limit. (`max_poolable` in the pool
    /// string)
    pub fn with_max_poolable(mut self, kind: MemoryKind, bytes: impl Into<Option<usize>>) -> Self {
        self.memory.limits[kind as usize].set_max_poolable(bytes.into());
        self
    }

    /// With 0, a pool of this kind keeps nothing idle. Other values do not differ. (`capacity` in the pool string)
    pub fn with_capacity(mut self, kind: MemoryKind, slabs: usize) -> Self {
        self.memory.limits[kind as usize].set_capacity(slabs);
        self
    }

    /// The least that a pool of this kind takes from the driver at a time. Default: 0, which leaves it to the pool.
    /// (`slab_min` in the pool string)
    pub fn with_slab_min(mut self, kind: MemoryKind, bytes: usize) -> Self {
        self.memory.limits[kind as usize].set_slab_min(bytes);
        self
    }

    /// Where new memory of this kind is made resident. Both kinds of shared memory have one setting. Default: device
    /// memory on its owner, and other memory nowhere. (`UR_L0_USM_RESIDENT`)
    pub fn with_residency(mut self, kind: MemoryKind, residency: ResidentOn) -> Self {
        *match kind {
            MemoryKind::Host => &mut self.memory.host_residency,
            MemoryKind::Device => &mut self.memory.device_residency,
            MemoryKind::Shared | MemoryKind::SharedReadOnly => &mut self.memory.shared_residency,
        } = residency;
        self
    }
}
