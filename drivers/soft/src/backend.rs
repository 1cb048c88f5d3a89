//! The back-end trait, in terms of the machine. Objects need no clean-up beyond being dropped.

use std::ffi::{CStr, CString};
use std::os::fd::RawFd;

use level_zero_sys::*;
use zectx_front::*;

use crate::clock::{host_time, wrap};
use crate::memory::{PhysicalMemory, descriptor_of, handle_for, page_size};
use crate::module::{Kernel, Module};
use crate::topology::{MODULES_PER_TILE, module_share};
use crate::work::{Event, EventPool, Fence, List, PrintBuffer, Queue};
use crate::{Soft, Sysman};

impl Backend for Soft {
    type Context = ();
    type PhysicalMemory = PhysicalMemory;
    type Queue = Queue;
    type List = List;
    type Fence = Fence;
    type EventPool = EventPool;
    type Event = Event;
    type Module = Module;
    type Kernel = Kernel;

    fn info(&self) -> &DriverInfo {
        &self.machine.topology.info
    }

    fn device_status(&self, _: DeviceId) -> Result {
        self.machine.scheduler.status()
    }

    fn global_timestamps(&self, _: DeviceId) -> Result<(u64, u64)> {
        Ok((host_time(), wrap(self.machine.clock.ticks(), self.machine.options.timestamp_bits)))
    }

    fn usable_memory(&self, device: DeviceId) -> Result<u64> {
        Ok(self.machine.topology.tiles[device].iter().map(|&tile| self.machine.memory.free_on(tile)).sum())
    }

    fn module_free_memory(&self, device: usize, module: usize) -> Result<u64> {
        let options = &self.machine.options;
        let free = match options.sysman {
            Sysman::Denied => return Err(Error::INSUFFICIENT_PERMISSIONS),
            Sysman::PartlyDenied if module % MODULES_PER_TILE == 1 => return Err(Error::INSUFFICIENT_PERMISSIONS),
            Sysman::AllFree => options.tile_capacity(),
            Sysman::MoreFreeThanTotal => options.tile_capacity() * 2,
            _ => self.machine.memory.free_on(options.tile_of_module(device, module)),
        };
        Ok(module_share(free, module))
    }

    fn create_context(&self, _: &[DeviceId]) -> Result {
        Ok(())
    }

    fn allocate(&self, _: &(), desc: &AllocationDesc) -> Result<Address> {
        self.machine.memory.allocate(desc)
    }

    fn free(&self, _: &(), address: Address, policy: FreePolicy) -> Result {
        let allocation = self.machine.memory.remove(address)?;
        if policy == FreePolicy::Blocking {
            self.machine.scheduler.wait_for_jobs(|| allocation.strong_count() == 0);
        }
        Ok(())
    }

    fn allocation(&self, _: &(), address: Address) -> Option<AllocationInfo> {
        self.machine.memory.query(address)
    }

    fn export_fd(&self, _: &(), address: Address, types: ze_external_memory_type_flags_t) -> Result<RawFd> {
        if types != ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF {
            return Err(Error::UNSUPPORTED_ENUMERATION);
        }
        descriptor_of(&self.machine.memory.export(address)?)
    }

    fn make_resident(&self, _: &(), _: DeviceId, _: Address, _: usize) -> Result {
        Ok(())
    }

    fn evict(&self, _: &(), _: DeviceId, _: Address, _: usize) -> Result {
        Ok(())
    }

    fn get_ipc_handle(&self, _: &(), address: Address) -> Result<IpcHandle> {
        self.machine.memory.export(address)
    }

    fn put_ipc_handle(&self, _: &(), handle: &IpcHandle) -> Result {
        self.machine.memory.put(handle)
    }

    fn open_ipc_handle(&self, _: &(), device: DeviceId, handle: &IpcHandle) -> Result<Address> {
        self.machine.memory.open(device, handle)
    }

    fn close_ipc_handle(&self, _: &(), address: Address) -> Result {
        self.machine.memory.remove(address).map(drop)
    }

    fn ipc_handle_to_fd(&self, _: &(), handle: &IpcHandle) -> Result<RawFd> {
        descriptor_of(handle)
    }

    fn ipc_handle_from_fd(&self, _: &(), fd: RawFd) -> Result<IpcHandle> {
        handle_for(fd)
    }

    fn virtual_page_size(&self, _: &(), _: DeviceId, size: usize) -> Result<usize> {
        if size == 0 { Err(Error::UNSUPPORTED_SIZE) } else { Ok(page_size(size)) }
    }

    fn reserve_virtual(&self, _: &(), _hint: Address, size: usize) -> Result<Address> {
        self.machine.memory.reserve(size)
    }

    fn free_virtual(&self, _: &(), address: Address, _: usize) -> Result {
        self.machine.memory.remove(address).map(drop)
    }

    fn create_physical(&self, _: &(), device: Option<DeviceId>, size: usize) -> Result<PhysicalMemory> {
        self.machine.memory.create_physical(device.ok_or(Error::UNSUPPORTED_FEATURE)?, size)
    }

    fn map_virtual(
        &self,
        _: &(),
        address: Address,
        size: usize,
        memory: &PhysicalMemory,
        offset: usize,
        access: ze_memory_access_attribute_t,
    ) -> Result {
        self.machine.memory.map(address, size, memory, offset, access)
    }

    fn unmap_virtual(&self, _: &(), address: Address, size: usize) -> Result {
        self.machine.memory.unmap(address, size)
    }

    fn set_virtual_access(
        &self,
        _: &(),
        address: Address,
        size: usize,
        access: ze_memory_access_attribute_t,
    ) -> Result {
        self.machine.memory.set_access(address, size, access)
    }

    fn virtual_access(&self, _: &(), address: Address, size: usize) -> Result<(ze_memory_access_attribute_t, usize)> {
        self.machine.memory.access(address, size)
    }

    fn create_queue(&self, _: &(), desc: &QueueDesc) -> Result<Queue> {
        Ok(self.machine.create_queue(desc))
    }

    unsafe fn execute(&self, queue: &Queue, lists: &[&List], fence: Option<&Fence>) -> Result {
        self.machine.execute(queue, lists, fence)
    }

    fn wait_queue(&self, queue: &Queue, timeout: Timeout) -> Result {
        self.machine.wait_queue(queue, timeout)
    }

    fn create_list(&self, _: &(), desc: &ListDesc) -> Result<List> {
        Ok(self.machine.create_list(desc))
    }

    fn close_list(&self, _: &List) -> Result {
        Ok(())
    }

    fn reset_list(&self, list: &List) -> Result {
        list.reset();
        Ok(())
    }

    fn wait_list(&self, list: &List, timeout: Timeout) -> Result {
        self.machine.wait_queue(list.queue()?, timeout)
    }

    unsafe fn append(
        &self,
        list: &List,
        command: Command<'_, Event, Kernel>,
        signal: Option<&Event>,
        waits: &[&Event],
    ) -> Result {
        self.machine.append(list, command, signal, waits)
    }

    unsafe fn append_lists(&self, list: &List, lists: &[&List], signal: Option<&Event>, waits: &[&Event]) -> Result {
        self.machine.append(list, Command::Wait, None, waits)?;
        self.machine.execute(list.queue()?, lists, None)?;
        self.machine.append(list, Command::Barrier, signal, &[])
    }

    fn create_fence(&self, queue: &Queue, signalled: bool) -> Result<Fence> {
        Ok(Fence::new(queue, signalled))
    }

    fn wait_fence(&self, fence: &Fence, timeout: Timeout) -> Result {
        self.machine.wait_fence(fence, timeout)
    }

    fn reset_fence(&self, fence: &Fence) -> Result {
        fence.signal.reset();
        Ok(())
    }

    fn create_event_pool(&self, _: &(), desc: &EventPoolDesc) -> Result<EventPool> {
        Ok(EventPool::new(desc))
    }

    fn create_event(&self, pool: &EventPool, _: &EventDesc) -> Result<Event> {
        Ok(Event::new(pool))
    }

    fn signal_event(&self, event: &Event) -> Result {
        let now = self.machine.clock.ticks();
        self.machine.scheduler.host_signal(&event.signal(), (now, now));
        Ok(())
    }

    fn reset_event(&self, event: &Event) -> Result {
        event.host_reset();
        Ok(())
    }

    fn wait_event(&self, event: &Event, timeout: Timeout) -> Result {
        self.machine.wait_event(event, timeout)
    }

    fn query_event(&self, event: &Event) -> Result {
        self.machine.query_event(event)
    }

    fn event_timestamps(&self, event: &Event) -> Result<(u64, u64)> {
        let options = &self.machine.options;
        let (start, end) = event.times(options.stale_timestamps).ok_or(Error::NOT_READY)?;
        Ok((wrap(start, options.kernel_timestamp_bits), wrap(end, options.kernel_timestamp_bits)))
    }

    unsafe fn create_module(&self, _: &(), desc: &ModuleDesc<'_>, log: &mut String) -> Result<Module> {
        // SAFETY: The caller makes the same promises.
        unsafe { Module::new(desc, &self.info().devices[desc.device], self.compiler.as_ref(), log) }
    }

    fn link_modules(&self, modules: &[&Module], log: &mut String) -> Result {
        let modules: Vec<_> = modules.iter().filter_map(|module| module.spirv()).collect();
        self.compiler.iter().try_for_each(|compiler| compiler.link(&modules)).map_err(|reason| {
            log.push_str(&reason);
            Error::MODULE_LINK_FAILURE
        })
    }

    fn module_has_imports(&self, module: &Module) -> Result<bool> {
        Ok(module.spirv().is_some_and(|module| module.has_imports()))
    }

    fn native_binary(&self, module: &Module) -> Result<Vec<u8>> {
        module.native_binary(self.compiler.as_ref())
    }

    fn module_global(&self, module: &Module, name: &CStr) -> Result<(Address, usize)> {
        module.global(name)
    }

    fn module_function(&self, module: &Module, name: &CStr) -> Result<Address> {
        module.function(name)
    }

    fn kernel_names(&self, module: &Module) -> Result<Vec<CString>> {
        Ok(module.kernel_names())
    }

    fn create_kernel(&self, module: &Module, name: &CStr) -> Result<Kernel> {
        Kernel::new(module, name, PrintBuffer::new(&self.machine))
    }

    fn kernel_info(&self, kernel: &Kernel) -> Result<KernelInfo> {
        Ok(kernel.info)
    }

    fn set_argument(&self, kernel: &Kernel, index: u32, value: Argument<'_>) -> Result {
        kernel.set_argument(index as usize, value)
    }

    fn argument_size(&self, kernel: &Kernel, index: u32) -> Result<Option<usize>> {
        kernel.argument_size(index as usize).ok_or(Error::INVALID_KERNEL_ARGUMENT_INDEX)
    }

    fn set_group_size(&self, kernel: &Kernel, size: [u32; 3]) -> Result {
        kernel.set_group_size(size)
    }

    /// Groups may run one after another, so no two can wait for each other.
    fn max_cooperative_groups(&self, _: &Kernel) -> Result<u32> {
        Ok(1)
    }

    fn set_global_offset(&self, kernel: &Kernel, offset: [u32; 3]) -> Result {
        kernel.settings.lock().offset = offset;
        Ok(())
    }

    fn set_indirect_access(&self, kernel: &Kernel, flags: ze_kernel_indirect_access_flags_t) -> Result {
        kernel.settings.lock().indirect_access = flags;
        Ok(())
    }
}
