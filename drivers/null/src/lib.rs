//! A Level Zero driver that does no work, so that a benchmark measures only the layers above it.
//!
//! It presents one tile of an Intel Data Center GPU Max with 64 GiB, which puts Intel's adapters on their fastest
//! paths. Every command is complete as soon as it is appended, and moves no data. Any bytes are a module, with any
//! kernel. Addresses are distinct and can be queried, and only those of host and shared memory can be touched.
//! Virtual ranges can be reserved and mapped, and always read as mapped for writing. No call takes a lock.
//!
//! ```
//! let driver = zectx_null::open();
//! assert!(driver.api().zeCommandListAppendMemoryCopy.is_some());
//! ```

mod addresses;
mod memory;

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::time::Instant;

use level_zero_sys::{LinkedDriver, ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE, ze_memory_access_attribute_t as Access};
use zectx_front::{
    Address, AllocationDesc, AllocationInfo, Argument, Backend, Command, DeviceId, DeviceInfo, DriverInfo, EventDesc,
    EventPoolDesc, Extension, FreePolicy, KernelInfo, ListDesc, ModuleDesc, QueueDesc, QueueGroup, Result, Timeout,
    api_version,
};

use crate::addresses::PAGE;
use crate::memory::{DEVICE_MEMORY, LARGE_PAGE, Memory, whole_pages};

/// Starts a null driver within this process.
pub fn open() -> LinkedDriver {
    zectx_front::link(Arc::new(Null::new()))
}

/// The back end behind [`open`].
pub struct Null {
    info: DriverInfo,
    memory: Memory,
    started: Instant,
}

impl Null {
    /// A new instance, which shares nothing with any other.
    pub fn new() -> Self {
        let mut device = DeviceInfo::default();
        device.name = "zectx null device".into();
        device.uuid = *b"zectx null gpu 0";
        // Ponte Vecchio's identifiers: Intel's adapters choose immediate lists by them.
        (device.vendor_id, device.device_id, device.ip_version) = (0x8086, 0x0bd5, 0x030f_0007);
        device.queue_groups = vec![QueueGroup::compute(1), QueueGroup::copy(1)];
        (device.memory_size, device.max_allocation) = (DEVICE_MEMORY as u64, DEVICE_MEMORY as u64);
        device.spirv = true;

        let mut info = DriverInfo::default();
        info.api_version = api_version(1, 13);
        info.driver_version = 1 << 24 | 6 << 16 | 33578;
        info.uuid = *b"zectx null drivr";
        info.extensions = vec![
            Extension::GlobalOffset,
            Extension::CounterBasedEvents,
            Extension::FreePolicies,
            Extension::RelaxedLimits,
            Extension::IpVersion,
            Extension::ModuleProgram,
            Extension::AppendLists,
        ];
        info.devices = vec![device];
        info.listed = vec![0];
        Self { info, memory: Memory::new(), started: Instant::now() }
    }

    fn now(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }
}

impl Default for Null {
    fn default() -> Self {
        Self::new()
    }
}

/// Defines methods that succeed and do nothing.
macro_rules! succeed {
    ($($($word:ident)+($($argument:ty),*);)*) => {
        $(#[inline] $($word)+(&self $(, _: $argument)*) -> Result { Ok(()) })*
    };
}

impl Backend for Null {
    type Context = ();
    type PhysicalMemory = ();
    type Queue = ();
    type List = ();
    type Fence = ();
    type EventPool = ();
    type Event = ();
    type Module = ();
    type Kernel = ();

    succeed! {
        fn create_context(&[DeviceId]);
        fn make_resident(&(), DeviceId, Address, usize);
        fn evict(&(), DeviceId, Address, usize);
        fn create_queue(&(), &QueueDesc);
        unsafe fn execute(&(), &[&()], Option<&()>);
        fn wait_queue(&(), Timeout);
        fn create_list(&(), &ListDesc);
        fn close_list(&());
        fn reset_list(&());
        fn wait_list(&(), Timeout);
        unsafe fn append(&(), Command<'_, (), ()>, Option<&()>, &[&()]);
        unsafe fn append_lists(&(), &[&()], Option<&()>, &[&()]);
        fn create_fence(&(), bool);
        fn wait_fence(&(), Timeout);
        fn reset_fence(&());
        fn create_event_pool(&(), &EventPoolDesc);
        fn create_event(&(), &EventDesc);
        fn signal_event(&());
        fn reset_event(&());
        fn wait_event(&(), Timeout);
        unsafe fn create_module(&(), &ModuleDesc<'_>, &mut String);
        fn link_modules(&[&()], &mut String);
        fn create_kernel(&(), &CStr);
        fn set_argument(&(), u32, Argument<'_>);
        fn set_group_size(&(), [u32; 3]);
        fn set_global_offset(&(), [u32; 3]);
    }

    #[inline]
    fn info(&self) -> &DriverInfo {
        &self.info
    }

    fn global_timestamps(&self, _: DeviceId) -> Result<(u64, u64)> {
        let now = self.now();
        Ok((now, now))
    }

    fn allocate(&self, _: &(), desc: &AllocationDesc) -> Result<Address> {
        self.memory.allocate(desc)
    }

    fn free(&self, _: &(), address: Address, _: FreePolicy) -> Result {
        self.memory.free(address)
    }

    fn allocation(&self, _: &(), address: Address) -> Option<AllocationInfo> {
        self.memory.find(address)
    }

    fn virtual_page_size(&self, _: &(), _: DeviceId, size: usize) -> Result<usize> {
        Ok(if size < LARGE_PAGE { PAGE } else { LARGE_PAGE })
    }

    fn reserve_virtual(&self, _: &(), _hint: Address, size: usize) -> Result<Address> {
        self.memory.reserve(size)
    }

    fn free_virtual(&self, _: &(), address: Address, _: usize) -> Result {
        self.memory.unreserve(address)
    }

    fn create_physical(&self, _: &(), _: Option<DeviceId>, size: usize) -> Result {
        whole_pages(size)
    }

    fn map_virtual(&self, _: &(), address: Address, size: usize, _: &(), _offset: usize, _: Access) -> Result {
        self.memory.check_reserved(address, size)
    }

    fn unmap_virtual(&self, _: &(), address: Address, size: usize) -> Result {
        self.memory.check_reserved(address, size)
    }

    fn set_virtual_access(&self, _: &(), address: Address, size: usize, _: Access) -> Result {
        self.memory.check_reserved(address, size)
    }

    fn virtual_access(&self, _: &(), address: Address, size: usize) -> Result<(Access, usize)> {
        self.memory.check_reserved(address, size).map(|()| (ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE, size))
    }

    fn event_timestamps(&self, _: &()) -> Result<(u64, u64)> {
        let now = self.now();
        Ok((now, now))
    }

    fn kernel_names(&self, _: &()) -> Result<Vec<CString>> {
        Ok(Vec::new())
    }

    /// Any kernel has 32 arguments, since callers refuse to set one past the count.
    fn kernel_info(&self, _: &()) -> Result<KernelInfo> {
        let mut info = KernelInfo::default();
        (info.arguments, info.max_group_items, info.sub_group_size) = (32, 1024, 32);
        Ok(info)
    }

    /// The largest power of two that divides the first dimension, up to 256, which takes no search.
    #[inline]
    fn suggest_group_size(&self, _: &(), global: [u32; 3]) -> Result<[u32; 3]> {
        Ok([1 << global[0].trailing_zeros().min(8), 1, 1])
    }

    fn max_cooperative_groups(&self, _: &()) -> Result<u32> {
        Ok(self.info.devices[0].compute_units)
    }
}
