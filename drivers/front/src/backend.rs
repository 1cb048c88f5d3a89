//! The trait that a driver implements.

use std::any::Any;
use std::ffi::{CStr, CString, c_void};
use std::os::fd::RawFd;
use std::time::Duration;

use level_zero_sys::*;

use crate::{
    Address, AllocationDesc, AllocationInfo, Argument, Command, DeviceId, DriverInfo, Error, EventDesc, EventPoolDesc,
    FreePolicy, IpcHandle, KernelInfo, ListDesc, Misuse, ModuleDesc, QueueDesc, Result,
};

/// How long a host wait may take: `None` for ever, and zero for a query. A wait that runs out gives
/// [`Error::NOT_READY`].
pub type Timeout = Option<Duration>;

const fn unsupported<T>() -> Result<T> {
    Err(Error::UNSUPPORTED_FEATURE)
}

/// A Level Zero driver without its C interface.
///
/// The front owns each object that a `create_` method returns, and lends it to later calls, from any thread. It
/// drops the object as soon as the matching `destroy_` method has succeeded, and keeps it if that fails. Nothing ties
/// a child to its parent, so an object that needs another after that one's destruction must share ownership of it.
///
/// The front checks the form of a call (see [`Misuse`]), and that every [`DeviceId`] exists. All other rules are the
/// back end's to check or to assume. A panic becomes [`Error::UNKNOWN`].
#[allow(unused_variables)]
pub trait Backend: Send + Sync + Sized + 'static {
    /// Behind `ze_context_handle_t`.
    type Context: Send + Sync + 'static;
    /// Behind `ze_physical_mem_handle_t`.
    type PhysicalMemory: Send + Sync + 'static;
    /// Behind `ze_command_queue_handle_t`.
    type Queue: Send + Sync + 'static;
    /// Behind `ze_command_list_handle_t`, regular or immediate.
    type List: Send + Sync + 'static;
    /// Behind `ze_fence_handle_t`.
    type Fence: Send + Sync + 'static;
    /// Behind `ze_event_pool_handle_t`.
    type EventPool: Send + Sync + 'static;
    /// Behind `ze_event_handle_t`.
    type Event: Send + Sync + 'static;
    /// Behind `ze_module_handle_t`.
    type Module: Send + Sync + 'static;
    /// Behind `ze_kernel_handle_t`.
    type Kernel: Send + Sync + 'static;

    /// Makes the front keep the few bytes behind a destroyed handle, so that a second destroy or a later use comes
    /// to [`misused`](Self::misused) instead of touching freed memory. Those bytes are reused only after a thousand
    /// later destructions. It also makes the front check the `stype` of descriptors.
    const CHECKS_HANDLES: bool = false;

    /// The driver and its devices. The answer must never change.
    fn info(&self) -> &DriverInfo;

    /// Runs first in every call that has a handle, property queries included, with the call's Level Zero name. An
    /// error ends the call with that result.
    #[inline]
    fn enter(&self, call: &'static str) -> Result {
        Ok(())
    }

    /// Hears of a call that the front refuses. It cannot hear of one whose first handle is null.
    fn misused(&self, call: &'static str, misuse: Misuse) {}

    /// Hears which handle an object got, for back ends whose users name objects by handle. It runs for each
    /// [`DeviceId`] when the driver starts, and for each new list, event pool and event.
    fn handed_out(&self, object: &dyn Any, handle: *mut c_void) {}

    /// `zeDeviceGetStatus`.
    fn device_status(&self, device: DeviceId) -> Result {
        Ok(())
    }

    /// `zeDeviceGetGlobalTimestamps`: the host's nanoseconds and the device's ticks, at one moment.
    fn global_timestamps(&self, device: DeviceId) -> Result<(u64, u64)>;

    /// The free bytes of a device, for [`Extension::UsableMemory`](crate::Extension::UsableMemory).
    fn usable_memory(&self, device: DeviceId) -> Result<u64> {
        unsupported()
    }

    /// `zesMemoryGetState`: the free bytes of `info().sysman[device].modules[module]`.
    fn module_free_memory(&self, device: usize, module: usize) -> Result<u64> {
        unsupported()
    }

    /// `zeContextCreate` and `zeContextCreateEx`. With no devices named, the front passes all listed ones.
    fn create_context(&self, devices: &[DeviceId]) -> Result<Self::Context>;

    /// `zeContextDestroy`.
    fn destroy_context(&self, context: &Self::Context) -> Result {
        Ok(())
    }

    /// `zeContextGetStatus`.
    fn context_status(&self, context: &Self::Context) -> Result {
        Ok(())
    }

    /// `zeMemAllocHost`, `zeMemAllocDevice` and `zeMemAllocShared`.
    fn allocate(&self, context: &Self::Context, desc: &AllocationDesc) -> Result<Address>;

    /// `zeMemFree` and `zeMemFreeExt`.
    fn free(&self, context: &Self::Context, address: Address, policy: FreePolicy) -> Result;

    /// `zeMemGetAllocProperties` and `zeMemGetAddressRange`. `None` for memory that the driver does not know.
    fn allocation(&self, context: &Self::Context, address: Address) -> Option<AllocationInfo>;

    /// `zeMemGetAllocProperties` with an export structure first in its chain. The descriptor stays the driver's.
    fn export_fd(
        &self,
        context: &Self::Context,
        address: Address,
        types: ze_external_memory_type_flags_t,
    ) -> Result<RawFd> {
        unsupported()
    }

    /// `zeContextMakeMemoryResident`.
    fn make_resident(&self, context: &Self::Context, device: DeviceId, address: Address, size: usize) -> Result;

    /// `zeContextEvictMemory`.
    fn evict(&self, context: &Self::Context, device: DeviceId, address: Address, size: usize) -> Result;

    /// `zeMemGetIpcHandle`.
    fn get_ipc_handle(&self, context: &Self::Context, address: Address) -> Result<IpcHandle> {
        unsupported()
    }

    /// `zeMemPutIpcHandle`.
    fn put_ipc_handle(&self, context: &Self::Context, handle: &IpcHandle) -> Result {
        unsupported()
    }

    /// `zeMemOpenIpcHandle`.
    fn open_ipc_handle(&self, context: &Self::Context, device: DeviceId, handle: &IpcHandle) -> Result<Address> {
        unsupported()
    }

    /// `zeMemCloseIpcHandle`.
    fn close_ipc_handle(&self, context: &Self::Context, address: Address) -> Result {
        unsupported()
    }

    /// `zeMemGetFileDescriptorFromIpcHandleExp`.
    fn ipc_handle_to_fd(&self, context: &Self::Context, handle: &IpcHandle) -> Result<RawFd> {
        unsupported()
    }

    /// `zeMemGetIpcHandleFromFileDescriptorExp`.
    fn ipc_handle_from_fd(&self, context: &Self::Context, fd: RawFd) -> Result<IpcHandle> {
        unsupported()
    }

    /// `zeVirtualMemQueryPageSize`.
    fn virtual_page_size(&self, context: &Self::Context, device: DeviceId, size: usize) -> Result<usize> {
        unsupported()
    }

    /// `zeVirtualMemReserve`. `hint` may be 0.
    fn reserve_virtual(&self, context: &Self::Context, hint: Address, size: usize) -> Result<Address> {
        unsupported()
    }

    /// `zeVirtualMemFree`.
    fn free_virtual(&self, context: &Self::Context, address: Address, size: usize) -> Result {
        unsupported()
    }

    /// `zePhysicalMemCreate`. Without a device it is host memory.
    fn create_physical(
        &self,
        context: &Self::Context,
        device: Option<DeviceId>,
        size: usize,
    ) -> Result<Self::PhysicalMemory> {
        unsupported()
    }

    /// `zePhysicalMemDestroy`.
    fn destroy_physical(&self, context: &Self::Context, memory: &Self::PhysicalMemory) -> Result {
        Ok(())
    }

    /// `zeVirtualMemMap`.
    fn map_virtual(
        &self,
        context: &Self::Context,
        address: Address,
        size: usize,
        memory: &Self::PhysicalMemory,
        offset: usize,
        access: ze_memory_access_attribute_t,
    ) -> Result {
        unsupported()
    }

    /// `zeVirtualMemUnmap`.
    fn unmap_virtual(&self, context: &Self::Context, address: Address, size: usize) -> Result {
        unsupported()
    }

    /// `zeVirtualMemSetAccessAttribute`.
    fn set_virtual_access(
        &self,
        context: &Self::Context,
        address: Address,
        size: usize,
        access: ze_memory_access_attribute_t,
    ) -> Result {
        unsupported()
    }

    /// `zeVirtualMemGetAccessAttribute`: the access at `address`, and for how many bytes it holds.
    fn virtual_access(
        &self,
        context: &Self::Context,
        address: Address,
        size: usize,
    ) -> Result<(ze_memory_access_attribute_t, usize)> {
        unsupported()
    }

    /// `zeCommandQueueCreate`.
    fn create_queue(&self, context: &Self::Context, desc: &QueueDesc) -> Result<Self::Queue>;

    /// `zeCommandQueueDestroy`.
    fn destroy_queue(&self, queue: &Self::Queue) -> Result {
        Ok(())
    }

    /// `zeCommandQueueExecuteCommandLists`. `lists` may be empty.
    ///
    /// # Safety
    ///
    /// The memory that the lists name stays valid until they have run.
    unsafe fn execute(&self, queue: &Self::Queue, lists: &[&Self::List], fence: Option<&Self::Fence>) -> Result;

    /// `zeCommandQueueSynchronize`.
    fn wait_queue(&self, queue: &Self::Queue, timeout: Timeout) -> Result;

    /// `zeCommandListCreate` and `zeCommandListCreateImmediate`.
    fn create_list(&self, context: &Self::Context, desc: &ListDesc) -> Result<Self::List>;

    /// `zeCommandListDestroy`.
    fn destroy_list(&self, list: &Self::List) -> Result {
        Ok(())
    }

    /// `zeCommandListClose`.
    fn close_list(&self, list: &Self::List) -> Result;

    /// `zeCommandListReset`.
    fn reset_list(&self, list: &Self::List) -> Result;

    /// `zeCommandListHostSynchronize`.
    fn wait_list(&self, list: &Self::List, timeout: Timeout) -> Result;

    /// Every `zeCommandListAppend` call.
    ///
    /// # Safety
    ///
    /// The memory that the command names or reaches stays valid until it has run. As Level Zero demands, no other thread
    /// is appending to the list, or changing a kernel that is launched.
    unsafe fn append(
        &self,
        list: &Self::List,
        command: Command<'_, Self::Event, Self::Kernel>,
        signal: Option<&Self::Event>,
        waits: &[&Self::Event],
    ) -> Result;

    /// `zeCommandListImmediateAppendCommandListsExp`: runs regular `lists` on an immediate `list`.
    ///
    /// # Safety
    ///
    /// The memory that the lists name stays valid until they have run.
    unsafe fn append_lists(
        &self,
        list: &Self::List,
        lists: &[&Self::List],
        signal: Option<&Self::Event>,
        waits: &[&Self::Event],
    ) -> Result {
        unsupported()
    }

    /// `zeFenceCreate`.
    fn create_fence(&self, queue: &Self::Queue, signalled: bool) -> Result<Self::Fence>;

    /// `zeFenceDestroy`.
    fn destroy_fence(&self, fence: &Self::Fence) -> Result {
        Ok(())
    }

    /// `zeFenceHostSynchronize` and `zeFenceQueryStatus`.
    fn wait_fence(&self, fence: &Self::Fence, timeout: Timeout) -> Result;

    /// `zeFenceReset`.
    fn reset_fence(&self, fence: &Self::Fence) -> Result;

    /// `zeEventPoolCreate`.
    fn create_event_pool(&self, context: &Self::Context, desc: &EventPoolDesc) -> Result<Self::EventPool>;

    /// `zeEventPoolDestroy`.
    fn destroy_event_pool(&self, pool: &Self::EventPool) -> Result {
        Ok(())
    }

    /// `zeEventCreate`.
    fn create_event(&self, pool: &Self::EventPool, desc: &EventDesc) -> Result<Self::Event>;

    /// `zeEventDestroy`.
    fn destroy_event(&self, event: &Self::Event) -> Result {
        Ok(())
    }

    /// `zeEventHostSignal`.
    fn signal_event(&self, event: &Self::Event) -> Result;

    /// `zeEventHostReset`.
    fn reset_event(&self, event: &Self::Event) -> Result;

    /// `zeEventHostSynchronize`.
    fn wait_event(&self, event: &Self::Event, timeout: Timeout) -> Result;

    /// `zeEventQueryStatus`. The default is a wait with a timeout of zero.
    #[inline]
    fn query_event(&self, event: &Self::Event) -> Result {
        self.wait_event(event, Some(Duration::ZERO))
    }

    /// `zeEventQueryKernelTimestamp`: the ticks at which the event's command started and ended.
    fn event_timestamps(&self, event: &Self::Event) -> Result<(u64, u64)>;

    /// `zeModuleCreate`. What is written to `log` reaches the caller, also on failure.
    ///
    /// # Safety
    ///
    /// The inputs are code that is sound to load, and each constant's address holds a value of its type.
    unsafe fn create_module(
        &self,
        context: &Self::Context,
        desc: &ModuleDesc<'_>,
        log: &mut String,
    ) -> Result<Self::Module>;

    /// `zeModuleDestroy`.
    fn destroy_module(&self, module: &Self::Module) -> Result {
        Ok(())
    }

    /// `zeModuleDynamicLink`. `modules` is never empty.
    fn link_modules(&self, modules: &[&Self::Module], log: &mut String) -> Result {
        unsupported()
    }

    /// `zeModuleGetProperties`: whether the module needs linking.
    fn module_has_imports(&self, module: &Self::Module) -> Result<bool> {
        Ok(false)
    }

    /// `zeModuleGetNativeBinary`.
    fn native_binary(&self, module: &Self::Module) -> Result<Vec<u8>> {
        unsupported()
    }

    /// `zeModuleGetGlobalPointer`: the variable's address and size.
    fn module_global(&self, module: &Self::Module, name: &CStr) -> Result<(Address, usize)> {
        unsupported()
    }

    /// `zeModuleGetFunctionPointer`.
    fn module_function(&self, module: &Self::Module, name: &CStr) -> Result<Address> {
        unsupported()
    }

    /// `zeModuleGetKernelNames`. The front keeps the first answer.
    fn kernel_names(&self, module: &Self::Module) -> Result<Vec<CString>>;

    /// `zeKernelCreate`.
    fn create_kernel(&self, module: &Self::Module, name: &CStr) -> Result<Self::Kernel>;

    /// `zeKernelDestroy`.
    fn destroy_kernel(&self, kernel: &Self::Kernel) -> Result {
        Ok(())
    }

    /// `zeKernelGetProperties`.
    fn kernel_info(&self, kernel: &Self::Kernel) -> Result<KernelInfo>;

    /// `zeKernelSetArgumentValue`.
    fn set_argument(&self, kernel: &Self::Kernel, index: u32, value: Argument<'_>) -> Result;

    /// The bytes of an argument's value, or `None` if it is local memory. With it the front offers Intel's
    /// `zexKernelGetArgumentSize` and, from API 1.14, `zeCommandListAppendLaunchKernelWithArguments`, whose caller gives no sizes.
    fn argument_size(&self, kernel: &Self::Kernel, index: u32) -> Result<Option<usize>> {
        unsupported()
    }

    /// `zeKernelSetGroupSize`.
    fn set_group_size(&self, kernel: &Self::Kernel, size: [u32; 3]) -> Result;

    /// `zeKernelSuggestGroupSize`. The default divides each dimension, none of which is 0, with up to 256 items.
    fn suggest_group_size(&self, kernel: &Self::Kernel, global: [u32; 3]) -> Result<[u32; 3]> {
        let mut room = self.kernel_info(kernel)?.max_group_items.clamp(1, 256);
        let limits = self.info().devices[0].max_group_size;
        Ok(std::array::from_fn(|axis| {
            let largest = room.min(global[axis]).min(limits[axis]);
            let size = (1..=largest).rev().find(|&size| global[axis].is_multiple_of(size)).unwrap_or(1);
            room /= size;
            size
        }))
    }

    /// `zeKernelSuggestMaxCooperativeGroupCount`.
    fn max_cooperative_groups(&self, kernel: &Self::Kernel) -> Result<u32> {
        unsupported()
    }

    /// `zeKernelSetGlobalOffsetExp`.
    fn set_global_offset(&self, kernel: &Self::Kernel, offset: [u32; 3]) -> Result {
        unsupported()
    }

    /// `zeKernelSetIndirectAccess`. The front remembers the flags for `zeKernelGetIndirectAccess`.
    fn set_indirect_access(&self, kernel: &Self::Kernel, flags: ze_kernel_indirect_access_flags_t) -> Result {
        Ok(())
    }
}
