//! One context on the first GPU. The tests leave their objects to the end of the process.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use level_zero_sys::*;

/// Makes a call, and gives its result.
macro_rules! attempt {
    ($rig:expr, $name:ident($($argument:expr),*)) => {{
        let call = $rig.driver.api().$name.unwrap();
        // SAFETY: The tests pass the rig's own handles, and memory that outlives its commands.
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
        unsafe { call($($argument),*) }
    }};
}

/// Makes a call that must succeed. With `, ..` it passes one more argument for the output, and gives that.
macro_rules! ze {
    ($rig:expr, $name:ident($($argument:expr),*), ..) => {{
        let mut output = Default::default();
        ze!($rig, $name($($argument,)* &mut output));
        output
    }};
    ($rig:expr, $name:ident($($argument:expr),*)) => {
        assert_eq!(attempt!($rig, $name($($argument),*)), ZE_RESULT_SUCCESS, stringify!($name))
    };
}

pub(crate) type List = ze_command_list_handle_t;
pub(crate) type Event = ze_event_handle_t;
pub(crate) type Memory = *mut c_void;

pub(crate) const FOREVER: u64 = u64::MAX;

pub(crate) struct Rig {
    pub(crate) driver: LinkedDriver,
    pub(crate) device: ze_device_handle_t,
    pub(crate) context: ze_context_handle_t,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let mut rig = Self { driver: zectx_cuda::open().unwrap(), device: null_mut(), context: null_mut() };
        rig.device = ze!(rig, zeDeviceGet(rig.driver.handle(), &mut 1), ..);
        rig.context = ze!(rig, zeContextCreate(rig.driver.handle(), &Default::default()), ..);
        rig
    }

    pub(crate) fn immediate(&self) -> List {
        let desc = ze_command_queue_desc_t { flags: ZE_COMMAND_QUEUE_FLAG_IN_ORDER, ..Default::default() };
        ze!(self, zeCommandListCreateImmediate(self.context, self.device, &desc), ..)
    }

    pub(crate) fn regular(&self) -> List {
        let desc = ze_command_list_desc_t { flags: ZE_COMMAND_LIST_FLAG_IN_ORDER, ..Default::default() };
        ze!(self, zeCommandListCreate(self.context, self.device, &desc), ..)
    }

    pub(crate) fn event(&self) -> Event {
        self.event_of(0, null())
    }

    pub(crate) fn counter_event(&self) -> Event {
        let stype = ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC;
        let counter = ze_event_pool_counter_based_exp_desc_t { stype, flags: 3, ..Default::default() };
        self.event_of(0, (&raw const counter).cast())
    }

    pub(crate) fn event_of(&self, flags: ze_event_pool_flags_t, next: *const c_void) -> Event {
        let flags = flags | ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
        let desc = ze_event_pool_desc_t { pNext: next, flags, count: 1, ..Default::default() };
        let pool = ze!(self, zeEventPoolCreate(self.context, &desc, 0, null_mut()), ..);
        ze!(self, zeEventCreate(pool, &Default::default()), ..)
    }

    pub(crate) fn on_device(&self, size: usize) -> Memory {
        ze!(self, zeMemAllocDevice(self.context, &Default::default(), size, 0, self.device), ..)
    }

    /// Device, pinned and managed memory.
    pub(crate) fn each_kind(&self, size: usize, alignment: usize) -> [Memory; 3] {
        let (on_device, host) = (Default::default(), Default::default());
        [
            ze!(self, zeMemAllocDevice(self.context, &on_device, size, alignment, self.device), ..),
            ze!(self, zeMemAllocHost(self.context, &host, size, alignment), ..),
            ze!(self, zeMemAllocShared(self.context, &on_device, &host, size, alignment, self.device), ..),
        ]
    }

    pub(crate) fn copy(&self, list: List, to: Memory, from: Memory, size: usize, signal: Event, waits: &[Event]) {
        let (count, waits) = (waits.len() as u32, waits.as_ptr().cast_mut());
        ze!(self, zeCommandListAppendMemoryCopy(list, to, from, size, signal, count, waits));
    }

    pub(crate) fn fill(&self, list: List, to: Memory, pattern: &[u8], size: usize, signal: Event, waits: &[Event]) {
        let (count, waits) = (waits.len() as u32, waits.as_ptr().cast_mut());
        ze!(
            self,
            zeCommandListAppendMemoryFill(list, to, pattern.as_ptr().cast(), pattern.len(), size, signal, count, waits)
        );
    }

    /// Reads memory after the list's earlier commands.
    pub(crate) fn read(&self, list: List, from: Memory, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        self.copy(list, bytes.as_mut_ptr().cast(), from, size, null_mut(), &[]);
        ze!(self, zeCommandListHostSynchronize(list, FOREVER));
        bytes
    }

    pub(crate) fn is_signalled(&self, event: Event) -> bool {
        attempt!(self, zeEventQueryStatus(event)) == ZE_RESULT_SUCCESS
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        attempt!(self, zeContextDestroy(self.context));
    }
}
