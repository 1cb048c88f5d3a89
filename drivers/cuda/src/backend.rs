//! The back-end trait, passed on to the objects that do the work.

use std::ffi::{CStr, CString};
use std::os::fd::RawFd;
use std::sync::Arc;

use level_zero_sys::*;
use rustix::time::{ClockId, clock_gettime};
use zectx_front::{
    Address, AllocationDesc, AllocationInfo, Argument, Backend, Command, DeviceId, DriverInfo, Error, EventDesc,
    EventPoolDesc, FreePolicy, IpcHandle, KernelInfo, ListDesc, ModuleDesc, QueueDesc, Result, Timeout,
};

use crate::context::Context;
use crate::event::{Event, EventPool, Signal};
use crate::kernel::Kernel;
use crate::list::{self, List};
use crate::mapping::PhysicalMemory;
use crate::mark::{Deadline, MarkKind};
use crate::module::Module;
use crate::stream::CudaStream;
use crate::{Cuda, ipc};

impl Backend for Cuda {
    type Context = Arc<Context>;
    type PhysicalMemory = PhysicalMemory;
    type Queue = Arc<CudaStream>;
    type List = List;
    type Fence = Arc<Signal>;
    type EventPool = EventPool;
    type Event = Event;
    type Module = Arc<Module>;
    type Kernel = Kernel;

    #[inline]
    fn info(&self) -> &DriverInfo {
        &self.info
    }

    fn device_status(&self, device: DeviceId) -> Result {
        self.gpus[device].status()
    }

    fn global_timestamps(&self, device: DeviceId) -> Result<(u64, u64)> {
        let stream = match self.clock_streams[device].get() {
            Some(stream) => stream,
            None => {
                CudaStream::new(&self.gpus[device], None).map(|new| self.clock_streams[device].get_or_init(|| new))?
            }
        };
        let ticks = stream.read_clock()?;
        let host = clock_gettime(ClockId::MonotonicRaw);
        Ok((host.tv_sec as u64 * 1_000_000_000 + host.tv_nsec as u64, ticks))
    }

    fn usable_memory(&self, device: DeviceId) -> Result<u64> {
        self.gpus[device].free_memory()
    }

    fn module_free_memory(&self, device: usize, _: usize) -> Result<u64> {
        self.gpus[device].free_memory()
    }

    fn create_context(&self, devices: &[DeviceId]) -> Result<Arc<Context>> {
        Ok(Arc::new(Context::new(self.gpus, devices)))
    }

    fn context_status(&self, context: &Arc<Context>) -> Result {
        context.gpus.iter().try_for_each(|gpu| gpu.status())
    }

    fn allocate(&self, context: &Arc<Context>, desc: &AllocationDesc) -> Result<Address> {
        context.allocate(desc)
    }

    fn free(&self, context: &Arc<Context>, address: Address, policy: FreePolicy) -> Result {
        context.free(address, policy)
    }

    fn allocation(&self, context: &Arc<Context>, address: Address) -> Option<AllocationInfo> {
        context.find(address)
    }

    fn export_fd(
        &self,
        context: &Arc<Context>,
        address: Address,
        types: ze_external_memory_type_flags_t,
    ) -> Result<RawFd> {
        context.export_fd(address, types)
    }

    /// CUDA's memory is always resident, and peers that are in use can always reach it.
    fn make_resident(&self, context: &Arc<Context>, _: DeviceId, address: Address, _: usize) -> Result {
        context.find(address).map(drop).ok_or(Error::INVALID_ARGUMENT)
    }

    fn evict(&self, context: &Arc<Context>, device: DeviceId, address: Address, size: usize) -> Result {
        self.make_resident(context, device, address, size)
    }

    fn get_ipc_handle(&self, context: &Arc<Context>, address: Address) -> Result<IpcHandle> {
        context.get_ipc_handle(address)
    }

    fn put_ipc_handle(&self, context: &Arc<Context>, handle: &IpcHandle) -> Result {
        context.put_ipc_handle(handle)
    }

    fn open_ipc_handle(&self, context: &Arc<Context>, device: DeviceId, handle: &IpcHandle) -> Result<Address> {
        context.open_ipc_handle(device, handle)
    }

    fn close_ipc_handle(&self, context: &Arc<Context>, address: Address) -> Result {
        context.close_ipc_handle(address)
    }

    fn ipc_handle_to_fd(&self, _: &Arc<Context>, handle: &IpcHandle) -> Result<RawFd> {
        Ok(ipc::fd_of(handle))
    }

    fn ipc_handle_from_fd(&self, _: &Arc<Context>, fd: RawFd) -> Result<IpcHandle> {
        Ok(ipc::handle_of(fd))
    }

    fn virtual_page_size(&self, _: &Arc<Context>, device: DeviceId, _: usize) -> Result<usize> {
        self.gpus[device].virtual_page_size()
    }

    fn reserve_virtual(&self, context: &Arc<Context>, hint: Address, size: usize) -> Result<Address> {
        context.any_gpu().reserve(hint, size)
    }

    fn free_virtual(&self, context: &Arc<Context>, address: Address, size: usize) -> Result {
        context.any_gpu().unreserve(address, size)
    }

    fn create_physical(&self, _: &Arc<Context>, device: Option<DeviceId>, size: usize) -> Result<PhysicalMemory> {
        PhysicalMemory::new(&self.gpus[device.ok_or(Error::UNSUPPORTED_FEATURE)?], size)
    }

    fn map_virtual(
        &self,
        context: &Arc<Context>,
        address: Address,
        size: usize,
        memory: &PhysicalMemory,
        offset: usize,
        access: ze_memory_access_attribute_t,
    ) -> Result {
        let mut mappings = context.mappings.lock();
        mappings.map(address, size, memory, offset)?;
        mappings.set_access(address, size, access, &context.gpus).inspect_err(|_| {
            let _ = mappings.unmap(address, size);
        })
    }

    fn unmap_virtual(&self, context: &Arc<Context>, address: Address, size: usize) -> Result {
        context.mappings.lock().unmap(address, size)
    }

    fn set_virtual_access(
        &self,
        context: &Arc<Context>,
        address: Address,
        size: usize,
        access: ze_memory_access_attribute_t,
    ) -> Result {
        context.mappings.lock().set_access(address, size, access, &context.gpus)
    }

    fn virtual_access(
        &self,
        context: &Arc<Context>,
        address: Address,
        size: usize,
    ) -> Result<(ze_memory_access_attribute_t, usize)> {
        let page_size = context.any_gpu().virtual_page_size()?;
        Ok(context.mappings.lock().access(address, size, page_size))
    }

    fn create_queue(&self, context: &Arc<Context>, desc: &QueueDesc) -> Result<Arc<CudaStream>> {
        context.new_stream(desc)
    }

    unsafe fn execute(&self, queue: &Arc<CudaStream>, lists: &[&List], fence: Option<&Arc<Signal>>) -> Result {
        // SAFETY: The contracts are the same.
        unsafe { list::execute(queue, lists, &[], fence.cloned()) }
    }

    fn wait_queue(&self, queue: &Arc<CudaStream>, timeout: Timeout) -> Result {
        queue.wait(Deadline::after(timeout))
    }

    fn create_list(&self, context: &Arc<Context>, desc: &ListDesc) -> Result<List> {
        List::new(context, desc)
    }

    fn close_list(&self, list: &List) -> Result {
        list.close();
        Ok(())
    }

    fn reset_list(&self, list: &List) -> Result {
        list.reset();
        Ok(())
    }

    #[inline]
    fn wait_list(&self, list: &List, timeout: Timeout) -> Result {
        list.wait(Deadline::after(timeout))
    }

    #[inline(always)]
    unsafe fn append(
        &self,
        list: &List,
        command: Command<Event, Kernel>,
        signal: Option<&Event>,
        waits: &[&Event],
    ) -> Result {
        // SAFETY: The contracts are the same.
        unsafe { list.append(command, signal, waits) }
    }

    unsafe fn append_lists(&self, list: &List, lists: &[&List], signal: Option<&Event>, waits: &[&Event]) -> Result {
        // SAFETY: The contracts are the same.
        unsafe { list.append_lists(lists, signal, waits) }
    }

    fn create_fence(&self, _: &Arc<CudaStream>, signalled: bool) -> Result<Arc<Signal>> {
        Ok(Signal::new(MarkKind::default(), false, signalled))
    }

    fn wait_fence(&self, fence: &Arc<Signal>, timeout: Timeout) -> Result {
        fence.wait(Deadline::after(timeout)).map(drop)
    }

    fn reset_fence(&self, fence: &Arc<Signal>) -> Result {
        fence.clear();
        Ok(())
    }

    fn create_event_pool(&self, _: &Arc<Context>, desc: &EventPoolDesc) -> Result<EventPool> {
        EventPool::new(desc)
    }

    fn create_event(&self, pool: &EventPool, desc: &EventDesc) -> Result<Event> {
        pool.create(desc.index)
    }

    fn signal_event(&self, event: &Event) -> Result {
        event.signal_from_host()
    }

    fn reset_event(&self, event: &Event) -> Result {
        event.plain_signal().map(|signal| signal.clear())
    }

    fn wait_event(&self, event: &Event, timeout: Timeout) -> Result {
        event.signal().wait(Deadline::after(timeout)).map(drop)
    }

    fn event_timestamps(&self, event: &Event) -> Result<(u64, u64)> {
        event.times()
    }

    unsafe fn create_module(&self, _: &Arc<Context>, desc: &ModuleDesc, log: &mut String) -> Result<Arc<Module>> {
        // SAFETY: Code that is sound to load is whole.
        unsafe { Module::new(&self.gpus[desc.device], desc, log) }.map(Arc::new)
    }

    /// A module with imports does not load, so there is never anything left to link.
    fn link_modules(&self, _: &[&Arc<Module>], _: &mut String) -> Result {
        Ok(())
    }

    fn native_binary(&self, module: &Arc<Module>) -> Result<Vec<u8>> {
        Ok(module.binary.clone())
    }

    fn module_global(&self, module: &Arc<Module>, name: &CStr) -> Result<(Address, usize)> {
        module.global(name)
    }

    fn kernel_names(&self, module: &Arc<Module>) -> Result<Vec<CString>> {
        module.kernel_names()
    }

    fn create_kernel(&self, module: &Arc<Module>, name: &CStr) -> Result<Kernel> {
        Kernel::new(module, name)
    }

    fn kernel_info(&self, kernel: &Kernel) -> Result<KernelInfo> {
        Ok(kernel.info())
    }

    fn set_argument(&self, kernel: &Kernel, index: u32, value: Argument) -> Result {
        kernel.set_argument(index as usize, value)
    }

    fn argument_size(&self, kernel: &Kernel, index: u32) -> Result<Option<usize>> {
        kernel.parameter_size(index as usize).map(Some)
    }

    fn set_group_size(&self, kernel: &Kernel, size: [u32; 3]) -> Result {
        kernel.set_group_size(size)
    }

    fn max_cooperative_groups(&self, kernel: &Kernel) -> Result<u32> {
        kernel.max_cooperative_groups()
    }

    fn set_global_offset(&self, kernel: &Kernel, offset: [u32; 3]) -> Result {
        kernel.set_global_offset(offset)
    }
}
