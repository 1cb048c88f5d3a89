//! A software driver with one context. Tests leave their objects behind, but no breach that they did not expect.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use level_zero_sys::*;
use zectx_drivers::{SoftDriver, SoftOptions};

/// Makes a call and gives its result.
macro_rules! status {
    ($rig:expr, $name:ident($($argument:expr),*)) => {{
        let entry = $rig.linked.api().$name.unwrap();
        // SAFETY: Pointers are null or valid, memory outlives its commands, and the driver checks every handle.
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
        unsafe { entry($($argument),*) }
    }};
}

/// Makes a call that must succeed.
macro_rules! ok {
    ($rig:expr, $($call:tt)*) => { assert_eq!(status!($rig, $($call)*), ZE_RESULT_SUCCESS, stringify!($($call)*)) };
}

/// Makes a call that must succeed, and gives what it writes to its last argument.
macro_rules! get {
    ($rig:expr, $name:ident($($argument:expr),*)) => {{
        let mut output = Default::default();
        ok!($rig, $name($($argument,)* &mut output));
        output
    }};
}

/// Asserts that exactly one breach, of this rule, has happened since the last such assertion.
macro_rules! reported {
    ($rig:expr, $rule:ident) => {{
        let breaches = $rig.driver.take_breaches();
        assert!(matches!(&breaches[..], [one] if one.rule == zectx_drivers::Rule::$rule), "{breaches:?}");
    }};
}

/// Asserts that a result is an error, which was reported as a breach of this rule.
macro_rules! refused {
    ($rig:expr, $rule:ident, $result:expr) => {{
        assert!(![ZE_RESULT_SUCCESS, ZE_RESULT_NOT_READY].contains(&$result), "the call was accepted");
        reported!($rig, $rule);
    }};
}

/// A structure with its `stype`, some fields, and zeros.
macro_rules! tagged {
    ($type:ident, $stype:expr $(, $field:ident: $value:expr)*) => {
        $type { stype: $stype, $($field: $value,)* ..Default::default() }
    };
}

pub(crate) type List = ze_command_list_handle_t;
pub(crate) type Event = ze_event_handle_t;
pub(crate) type Memory = *mut c_void;

pub(crate) const FOREVER: u64 = u64::MAX;
pub(crate) const NO_EVENT: Event = null_mut();
pub(crate) const IN_ORDER: u32 = ZE_COMMAND_QUEUE_FLAG_IN_ORDER;
pub(crate) const VISIBLE: u32 = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
pub(crate) const MIB: usize = 1 << 20;

pub(crate) struct Rig {
    pub(crate) linked: LinkedDriver,
    pub(crate) context: ze_context_handle_t,
    /// The device that the helpers use.
    pub(crate) device: ze_device_handle_t,
    pub(crate) driver: SoftDriver,
}

// SAFETY: The handles may be used from any thread.
unsafe impl Sync for Rig {}

pub(crate) fn device_desc() -> ze_device_mem_alloc_desc_t {
    tagged!(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC)
}

pub(crate) fn host_desc() -> ze_host_mem_alloc_desc_t {
    tagged!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC)
}

pub(crate) fn context_desc() -> ze_context_desc_t {
    tagged!(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC)
}

pub(crate) fn queue_desc(ordinal: u32, flags: u32) -> ze_command_queue_desc_t {
    tagged!(ze_command_queue_desc_t, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, ordinal: ordinal, flags: flags)
}

pub(crate) fn list_desc(ordinal: u32, flags: u32) -> ze_command_list_desc_t {
    tagged!(ze_command_list_desc_t, ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC, commandQueueGroupOrdinal: ordinal, flags: flags)
}

pub(crate) fn pool_desc(flags: u32, count: u32) -> ze_event_pool_desc_t {
    tagged!(ze_event_pool_desc_t, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, flags: flags, count: count)
}

pub(crate) fn event_desc(index: u32, signal: u32) -> ze_event_desc_t {
    tagged!(ze_event_desc_t, ZE_STRUCTURE_TYPE_EVENT_DESC, index: index, signal: signal)
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(SoftOptions::new())
    }

    pub(crate) fn with(options: SoftOptions) -> Self {
        let driver = SoftDriver::new(options);
        driver.allow_leaks();
        let mut rig = Self { linked: driver.linked(), context: null_mut(), device: driver.device(0), driver };
        rig.switch_context();
        rig
    }

    pub(crate) fn switch_context(&mut self) {
        self.context = get!(self, zeContextCreate(self.linked.handle(), &context_desc()));
    }

    pub(crate) fn try_device(&self, size: usize, alignment: usize) -> ze_result_t {
        status!(self, zeMemAllocDevice(self.context, &device_desc(), size, alignment, self.device, &mut null_mut()))
    }

    pub(crate) fn on_device(&self, size: usize) -> Memory {
        get!(self, zeMemAllocDevice(self.context, &device_desc(), size, 0, self.device))
    }

    pub(crate) fn on_host(&self, size: usize) -> Memory {
        get!(self, zeMemAllocHost(self.context, &host_desc(), size, 0))
    }

    pub(crate) fn free(&self, memory: Memory) -> ze_result_t {
        status!(self, zeMemFree(self.context, memory))
    }

    pub(crate) fn free_with(&self, memory: Memory, policy: u32) {
        let desc = tagged!(ze_memory_free_ext_desc_t, ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC, freePolicy: policy);
        ok!(self, zeMemFreeExt(self.context, &desc, memory));
    }

    pub(crate) fn immediate(&self, flags: u32) -> List {
        get!(self, zeCommandListCreateImmediate(self.context, self.device, &queue_desc(0, flags)))
    }

    pub(crate) fn regular(&self, flags: u32) -> List {
        get!(self, zeCommandListCreate(self.context, self.device, &list_desc(0, flags)))
    }

    /// A closed regular list that fills eight bytes with ones.
    pub(crate) fn filling_list(&self, memory: Memory, signal: Event) -> List {
        let list = self.regular(0);
        self.fill(list, memory, 1, signal, &[]);
        ok!(self, zeCommandListClose(list));
        list
    }

    pub(crate) fn queue(&self) -> ze_command_queue_handle_t {
        get!(self, zeCommandQueueCreate(self.context, self.device, &queue_desc(0, 0)))
    }

    pub(crate) fn fence(&self, queue: ze_command_queue_handle_t) -> ze_fence_handle_t {
        get!(self, zeFenceCreate(queue, &tagged!(ze_fence_desc_t, ZE_STRUCTURE_TYPE_FENCE_DESC)))
    }

    pub(crate) fn execute(&self, queue: ze_command_queue_handle_t, mut list: List, fence: ze_fence_handle_t) -> u32 {
        status!(self, zeCommandQueueExecuteCommandLists(queue, 1, &mut list, fence))
    }

    pub(crate) fn pool(&self, flags: u32, next: *const c_void) -> ze_event_pool_handle_t {
        let desc = ze_event_pool_desc_t { pNext: next, ..pool_desc(flags, 2) };
        get!(self, zeEventPoolCreate(self.context, &desc, 0, null_mut()))
    }

    pub(crate) fn event_with(&self, flags: u32, scope: u32) -> Event {
        get!(self, zeEventCreate(self.pool(flags, null()), &event_desc(0, scope)))
    }

    pub(crate) fn event(&self) -> Event {
        self.event_with(VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP, ZE_EVENT_SCOPE_FLAG_HOST)
    }

    /// A counter-based event for immediate lists (1), regular ones (2) or both.
    pub(crate) fn counter(&self, kinds: u32) -> Event {
        let stype = ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC;
        let counter = tagged!(ze_event_pool_counter_based_exp_desc_t, stype, flags: kinds);
        let pool = self.pool(VISIBLE, (&raw const counter).cast());
        get!(self, zeEventCreate(pool, &event_desc(0, ZE_EVENT_SCOPE_FLAG_HOST)))
    }

    pub(crate) fn try_fill(
        &self,
        list: List,
        to: Memory,
        pattern: &[u8],
        size: usize,
        signal: Event,
        waits: &[Event],
    ) -> u32 {
        let (count, waits, bytes) = (waits.len() as u32, waits.as_ptr().cast_mut(), pattern.as_ptr().cast());
        status!(self, zeCommandListAppendMemoryFill(list, to, bytes, pattern.len(), size, signal, count, waits))
    }

    /// Fills eight bytes.
    pub(crate) fn fill(&self, list: List, to: Memory, byte: u8, signal: Event, waits: &[Event]) {
        assert_eq!(self.try_fill(list, to, &[byte], 8, signal, waits), ZE_RESULT_SUCCESS);
    }

    pub(crate) fn copy(&self, list: List, to: Memory, from: Memory, size: usize) -> ze_result_t {
        status!(self, zeCommandListAppendMemoryCopy(list, to, from, size, NO_EVENT, 0, null_mut()))
    }

    pub(crate) fn barrier(&self, list: List, signal: Event, waits: &[Event]) -> ze_result_t {
        status!(self, zeCommandListAppendBarrier(list, signal, waits.len() as u32, waits.as_ptr().cast_mut()))
    }

    pub(crate) fn finish(&self, list: List) {
        ok!(self, zeCommandListHostSynchronize(list, FOREVER));
    }

    pub(crate) fn is_signalled(&self, event: Event) -> bool {
        self.driver.wait_until_idle();
        status!(self, zeEventQueryStatus(event)) == ZE_RESULT_SUCCESS
    }

    /// Reads memory through a synchronous list, which no hold catches.
    pub(crate) fn read<T: Default + Clone>(&self, from: Memory, count: usize) -> Vec<T> {
        let desc = ze_command_queue_desc_t { mode: ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS, ..queue_desc(0, 0) };
        let list = get!(self, zeCommandListCreateImmediate(self.context, self.device, &desc));
        let mut values = vec![T::default(); count];
        assert_eq!(self.copy(list, values.as_mut_ptr().cast(), from, size_of_val(&values[..])), ZE_RESULT_SUCCESS);
        ok!(self, zeCommandListDestroy(list));
        values
    }

    pub(crate) fn byte(&self, at: Memory) -> u8 {
        self.read(at, 1)[0]
    }

    pub(crate) fn physical(&self, size: usize) -> ze_physical_mem_handle_t {
        let mut desc = tagged!(ze_physical_mem_desc_t, ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC, size: size);
        get!(self, zePhysicalMemCreate(self.context, self.device, &mut desc))
    }

    pub(crate) fn map(&self, at: Memory, size: usize, physical: ze_physical_mem_handle_t) -> ze_result_t {
        status!(self, zeVirtualMemMap(self.context, at, size, physical, 0, ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE))
    }
}
