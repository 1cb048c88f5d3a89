//! Each call of the back-end trait, with its checks.

use std::any::Any;
use std::ffi::{CStr, CString, c_void};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use level_zero_sys::*;
use zectx_front::*;

use super::{Checked, Home, List, ListParts, Tracked};
use crate::Rule;
use crate::calls::{CURRENT, OWED, releases};
use crate::ledger::{Id, Origin};

const NOT_WHOLE_PAGES: &str = "the address, size or offset is not whole pages within its range and memory";

fn ids<T>(objects: &[&Tracked<T>]) -> Vec<Id> {
    objects.iter().map(|object| object.id).collect()
}

fn inners<'a, T>(objects: &[&'a Tracked<T>]) -> Vec<&'a T> {
    objects.iter().map(|object| &object.inner).collect()
}

fn inner_lists<'a, B: Backend>(lists: &[&'a List<B>]) -> Vec<&'a B::List> {
    lists.iter().map(|list| &list.inner.list).collect()
}

impl<B: Backend> Backend for Checked<B> {
    type Context = Tracked<Arc<Home<B>>>;
    type PhysicalMemory = Tracked<B::PhysicalMemory>;
    type Queue = Tracked<(B::Queue, QueueDesc)>;
    type List = Tracked<ListParts<B>>;
    type Fence = Tracked<B::Fence>;
    type EventPool = Tracked<B::EventPool>;
    type Event = Tracked<B::Event>;
    type Module = Tracked<B::Module>;
    type Kernel = Tracked<B::Kernel>;

    const CHECKS_HANDLES: bool = true;

    fn info(&self) -> &DriverInfo {
        self.inner.info()
    }

    fn enter(&self, call: &'static str) -> Result {
        let shared = &self.monitor.0;
        shared.total_calls.fetch_add(1, Ordering::Relaxed);
        if shared.process != std::process::id() {
            self.monitor.report(Rule::Fork, call, "the object belongs to the parent process".into());
            return Err(Error::UNINITIALIZED);
        }
        shared.before_call.get().inspect(|hook| hook(call));
        CURRENT.set(call);
        let mut fault = shared.calls.count(call);
        if fault.take_if(|error| *error == Error::DEVICE_LOST).is_some() {
            self.monitor.lose_device();
        }
        let lost = shared.lost.load(Ordering::Acquire);
        OWED.set(fault.take_if(|_| releases(call)));
        match fault {
            _ if lost && !releases(call) => Err(Error::DEVICE_LOST),
            Some(error) => Err(error),
            None => self.inner.enter(call),
        }
    }

    fn misused(&self, call: &'static str, misuse: Misuse) {
        let rule = match misuse {
            Misuse::Destroyed => Rule::Lifetime,
            Misuse::ForeignHandle => Rule::Ownership,
            _ => Rule::Argument,
        };
        self.monitor.report(rule, call, misuse.to_string());
        self.inner.misused(call, misuse);
    }

    fn handed_out(&self, object: &dyn Any, handle: *mut c_void) {
        let name = |id: Id, inner: &dyn Any| {
            self.ledger().name_object(id, handle.expose_provenance());
            self.inner.handed_out(inner, handle);
        };
        if let Some(list) = object.downcast_ref::<Self::List>() {
            name(list.id, &list.inner.list);
        } else if let Some(pool) = object.downcast_ref::<Self::EventPool>() {
            name(pool.id, &pool.inner);
        } else if let Some(event) = object.downcast_ref::<Self::Event>() {
            name(event.id, &event.inner);
        } else if let Some(&device) = object.downcast_ref() {
            self.ledger().name_device(device, handle.expose_provenance());
            self.inner.handed_out(object, handle);
        }
    }

    fn device_status(&self, device: DeviceId) -> Result {
        let status = self.inner.device_status(device);
        self.ledger().learn(Vec::new(), status);
        status
    }

    fn global_timestamps(&self, device: DeviceId) -> Result<(u64, u64)> {
        self.inner.global_timestamps(device)
    }

    fn usable_memory(&self, device: DeviceId) -> Result<u64> {
        self.inner.usable_memory(device)
    }

    fn module_free_memory(&self, device: usize, module: usize) -> Result<u64> {
        self.inner.module_free_memory(device, module)
    }

    fn create_context(&self, devices: &[DeviceId]) -> Result<Self::Context> {
        let home = Home { context: self.inner.create_context(devices)?, latches: Default::default() };
        Ok(Tracked::new(self.ledger().create_context(devices), Arc::new(home)))
    }

    fn destroy_context(&self, context: &Self::Context) -> Result {
        self.destroy(context, |home| {
            home.latches.lock().clear();
            self.inner.destroy_context(&home.context)
        })
    }

    fn context_status(&self, context: &Self::Context) -> Result {
        self.inner.context_status(&context.inner.context)
    }

    fn allocate(&self, context: &Self::Context, desc: &AllocationDesc) -> Result<Address> {
        self.judge(|ledger| ledger.check_allocation(context.id, desc))?;
        let base = self.inner.allocate(&context.inner.context, desc)?;
        let (origin, size) = match (desc.import_host, desc.import_fd) {
            (Some((_, size)), _) => (Origin::ImportedHost, size),
            (_, Some(_)) => (Origin::ImportedDescriptor, desc.size),
            _ => (Origin::Allocated { exportable: desc.export != 0 }, desc.size),
        };
        self.ledger().add_block(context.id, origin, (desc.kind, desc.device), (base, size));
        Ok(base)
    }

    fn free(&self, context: &Self::Context, address: Address, policy: FreePolicy) -> Result {
        let free = || self.inner.free(&context.inner.context, address, policy);
        self.give_back(
            |ledger, fails| ledger.free(context.id, address, policy, fails),
            |awaited| {
                let result = if awaited.is_empty() { free() } else { self.monitor.0.calls.blocking(free) };
                self.ledger().learn(awaited, result);
                result
            },
        )
    }

    fn allocation(&self, context: &Self::Context, address: Address) -> Option<AllocationInfo> {
        self.inner.allocation(&context.inner.context, address)
    }

    fn export_fd(
        &self,
        context: &Self::Context,
        address: Address,
        types: ze_external_memory_type_flags_t,
    ) -> Result<RawFd> {
        self.judge(|ledger| ledger.check_descriptor_export(context.id, address))?;
        self.inner.export_fd(&context.inner.context, address, types)
    }

    fn make_resident(&self, context: &Self::Context, device: DeviceId, address: Address, size: usize) -> Result {
        self.judge(|ledger| ledger.set_resident(context.id, device, (address, size), true))?;
        self.inner.make_resident(&context.inner.context, device, address, size)
    }

    fn evict(&self, context: &Self::Context, device: DeviceId, address: Address, size: usize) -> Result {
        self.judge(|ledger| ledger.set_resident(context.id, device, (address, size), false))?;
        self.inner.evict(&context.inner.context, device, address, size)
    }

    fn get_ipc_handle(&self, context: &Self::Context, address: Address) -> Result<IpcHandle> {
        let block = self.judge(|ledger| ledger.check_export(context.id, address))?;
        let handle = self.inner.get_ipc_handle(&context.inner.context, address)?;
        self.ledger().add_export(context.id, block, handle);
        Ok(handle)
    }

    fn put_ipc_handle(&self, context: &Self::Context, handle: &IpcHandle) -> Result {
        let put = |()| self.inner.put_ipc_handle(&context.inner.context, handle);
        self.give_back(|ledger, fails| ledger.put(handle, fails), put)
    }

    fn open_ipc_handle(&self, context: &Self::Context, device: DeviceId, handle: &IpcHandle) -> Result<Address> {
        self.judge(|ledger| ledger.check_device(context.id, device))?;
        let address = self.inner.open_ipc_handle(&context.inner.context, device, handle)?;
        let info = self.inner.allocation(&context.inner.context, address).ok_or(Error::UNKNOWN)?;
        let mut ledger = self.ledger();
        let origin = ledger.opened_from(handle);
        ledger.add_block(context.id, origin, (info.kind, info.device), (address, info.size));
        Ok(address)
    }

    fn close_ipc_handle(&self, context: &Self::Context, address: Address) -> Result {
        let close = |()| self.inner.close_ipc_handle(&context.inner.context, address);
        self.give_back(|ledger, fails| ledger.close(context.id, address, fails), close)
    }

    fn ipc_handle_to_fd(&self, context: &Self::Context, handle: &IpcHandle) -> Result<RawFd> {
        self.inner.ipc_handle_to_fd(&context.inner.context, handle)
    }

    fn ipc_handle_from_fd(&self, context: &Self::Context, fd: RawFd) -> Result<IpcHandle> {
        self.inner.ipc_handle_from_fd(&context.inner.context, fd)
    }

    fn virtual_page_size(&self, context: &Self::Context, device: DeviceId, size: usize) -> Result<usize> {
        self.judge(|ledger| ledger.check_device(context.id, device))?;
        self.inner.virtual_page_size(&context.inner.context, device, size)
    }

    fn reserve_virtual(&self, context: &Self::Context, hint: Address, size: usize) -> Result<Address> {
        let reserved = self.inner.reserve_virtual(&context.inner.context, hint, size);
        let address = self.blaming_caller(Rule::Argument, NOT_WHOLE_PAGES, reserved)?;
        self.ledger().add_range(context.id, address, size);
        Ok(address)
    }

    fn free_virtual(&self, context: &Self::Context, address: Address, size: usize) -> Result {
        let free = |()| self.inner.free_virtual(&context.inner.context, address, size);
        self.give_back(|ledger, fails| ledger.free_range(context.id, address, size, fails), free)
    }

    fn create_physical(
        &self,
        context: &Self::Context,
        device: Option<DeviceId>,
        size: usize,
    ) -> Result<Self::PhysicalMemory> {
        self.judge(|ledger| device.map_or(Ok(()), |device| ledger.check_device(context.id, device)))?;
        let created = self.inner.create_physical(&context.inner.context, device, size);
        let memory = self.blaming_caller(Rule::Argument, NOT_WHOLE_PAGES, created)?;
        Ok(Tracked::new(self.ledger().add_physical(context.id, device, size), memory))
    }

    fn destroy_physical(&self, context: &Self::Context, memory: &Self::PhysicalMemory) -> Result {
        self.judge(|ledger| ledger.check_same_context(context.id, memory.id))?;
        self.destroy(memory, |memory| self.inner.destroy_physical(&context.inner.context, memory))
    }

    fn map_virtual(
        &self,
        context: &Self::Context,
        address: Address,
        size: usize,
        memory: &Self::PhysicalMemory,
        offset: usize,
        access: ze_memory_access_attribute_t,
    ) -> Result {
        let range = self.judge(|ledger| ledger.check_mapping(context.id, address, size, memory.id))?;
        let mapped = self.inner.map_virtual(&context.inner.context, address, size, &memory.inner, offset, access);
        self.blaming_caller(Rule::Argument, NOT_WHOLE_PAGES, mapped)?;
        self.ledger().add_mapping(range, memory.id, address, size);
        Ok(())
    }

    fn unmap_virtual(&self, context: &Self::Context, address: Address, size: usize) -> Result {
        let unmap = |()| self.inner.unmap_virtual(&context.inner.context, address, size);
        self.give_back(|ledger, fails| ledger.unmap(context.id, address, size, fails), unmap)
    }

    fn set_virtual_access(
        &self,
        context: &Self::Context,
        address: Address,
        size: usize,
        access: ze_memory_access_attribute_t,
    ) -> Result {
        let set = self.inner.set_virtual_access(&context.inner.context, address, size, access);
        self.blaming_caller(Rule::Argument, NOT_WHOLE_PAGES, set)
    }

    fn virtual_access(
        &self,
        context: &Self::Context,
        address: Address,
        size: usize,
    ) -> Result<(ze_memory_access_attribute_t, usize)> {
        self.inner.virtual_access(&context.inner.context, address, size)
    }

    fn create_queue(&self, context: &Self::Context, desc: &QueueDesc) -> Result<Self::Queue> {
        self.judge(|ledger| ledger.check_queue(context.id, desc))?;
        let queue = self.inner.create_queue(&context.inner.context, desc)?;
        Ok(Tracked::new(self.ledger().add_queue(context.id, desc), (queue, *desc)))
    }

    fn destroy_queue(&self, queue: &Self::Queue) -> Result {
        self.destroy(queue, |(queue, _)| self.inner.destroy_queue(queue))
    }

    unsafe fn execute(&self, queue: &Self::Queue, lists: &[&Self::List], fence: Option<&Self::Fence>) -> Result {
        let _shared = self.claim_as(queue, false)?;
        let submission = self.judge(|ledger| ledger.execute(queue.id, &ids(lists), fence.map(|fence| fence.id)))?;
        let ((inner, desc), first) = (&queue.inner, &lists[0].inner);
        self.pass_on(
            submission,
            Some((queue.id, desc)),
            || {
                self.hold_back((queue.id, desc), lists, |latch| {
                    latch.block_queue(&first.home.context, inner, &first.desc)
                })
            },
            // SAFETY: The caller makes the same promise.
            || unsafe { self.inner.execute(inner, &inner_lists(lists), fence.map(|fence| &fence.inner)) },
        )
    }

    fn wait_queue(&self, queue: &Self::Queue, timeout: Timeout) -> Result {
        self.wait(queue.id, timeout, |timeout| self.inner.wait_queue(&queue.inner.0, timeout))
    }

    fn create_list(&self, context: &Self::Context, desc: &ListDesc) -> Result<Self::List> {
        self.judge(|ledger| ledger.check_list(context.id, desc))?;
        let list = self.inner.create_list(&context.inner.context, desc)?;
        let parts = ListParts { list, desc: *desc, home: context.inner.clone() };
        Ok(Tracked::new(self.ledger().add_list(context.id, desc), parts))
    }

    fn destroy_list(&self, list: &Self::List) -> Result {
        self.destroy(list, |parts| self.inner.destroy_list(&parts.list))
    }

    fn close_list(&self, list: &Self::List) -> Result {
        let _claim = self.claim(list)?;
        self.judge(|ledger| ledger.close_list(list.id))?;
        self.inner.close_list(&list.inner.list)
    }

    fn reset_list(&self, list: &Self::List) -> Result {
        let _claim = self.claim(list)?;
        self.judge(|ledger| ledger.reset_list(list.id))?;
        self.inner.reset_list(&list.inner.list)
    }

    fn wait_list(&self, list: &Self::List, timeout: Timeout) -> Result {
        if list.claims.load(Ordering::Relaxed) < 0 {
            self.judge(|ledger| {
                ledger.note_overlap_of_wait_and_append();
                Ok(())
            })?;
        }
        self.wait(list.id, timeout, |timeout| self.inner.wait_list(&list.inner.list, timeout))
    }

    unsafe fn append(
        &self,
        list: &Self::List,
        command: Command<'_, Self::Event, Self::Kernel>,
        signal: Option<&Self::Event>,
        waits: &[&Self::Event],
    ) -> Result {
        let _kernel =
            if let Command::Launch { kernel, .. } = command { Some(self.claim_as(kernel, false)?) } else { None };
        let _claim = self.claim(list)?;
        let named = command.map(|event| &event.id, |kernel| &kernel.id);
        let submission =
            self.judge(|ledger| ledger.append(list.id, named, signal.map(|event| event.id), &ids(waits)))?;
        let (inner, queue) = (&list.inner.list, list.inner.desc.immediate.as_ref().map(|queue| (list.id, queue)));
        let command = command.map(|event| &event.inner, |kernel| &kernel.inner);
        self.pass_on(
            submission,
            queue,
            || queue.map_or(Ok(false), |queue| self.hold_back(queue, &[list], |latch| latch.block_list(inner))),
            // SAFETY: The caller makes the same promise.
            || unsafe { self.inner.append(inner, command, signal.map(|event| &event.inner), &inners(waits)) },
        )
    }

    unsafe fn append_lists(
        &self,
        list: &Self::List,
        lists: &[&Self::List],
        signal: Option<&Self::Event>,
        waits: &[&Self::Event],
    ) -> Result {
        let _claim = self.claim_as(list, true)?;
        let signal_id = signal.map(|event| event.id);
        let submission = self.judge(|ledger| ledger.append_lists(list.id, &ids(lists), signal_id, &ids(waits)))?;
        let (inner, queue) = (&list.inner.list, list.inner.desc.immediate.as_ref().map(|queue| (list.id, queue)));
        let (all, signal) = ([&[list], lists].concat(), signal.map(|event| &event.inner));
        self.pass_on(
            submission,
            queue,
            || queue.map_or(Ok(false), |queue| self.hold_back(queue, &all, |latch| latch.block_list(inner))),
            // SAFETY: The caller makes the same promise.
            || unsafe { self.inner.append_lists(inner, &inner_lists(lists), signal, &inners(waits)) },
        )
    }

    fn create_fence(&self, queue: &Self::Queue, signalled: bool) -> Result<Self::Fence> {
        let fence = self.inner.create_fence(&queue.inner.0, signalled)?;
        Ok(Tracked::new(self.ledger().add_fence(queue.id, signalled), fence))
    }

    fn destroy_fence(&self, fence: &Self::Fence) -> Result {
        self.destroy(fence, |fence| self.inner.destroy_fence(fence))
    }

    fn wait_fence(&self, fence: &Self::Fence, timeout: Timeout) -> Result {
        self.wait(fence.id, timeout, |timeout| self.inner.wait_fence(&fence.inner, timeout))
    }

    fn reset_fence(&self, fence: &Self::Fence) -> Result {
        self.judge(|ledger| ledger.reset_fence(fence.id))?;
        self.inner.reset_fence(&fence.inner)
    }

    fn create_event_pool(&self, context: &Self::Context, desc: &EventPoolDesc) -> Result<Self::EventPool> {
        self.judge(|ledger| ledger.check_pool(context.id, desc))?;
        let pool = self.inner.create_event_pool(&context.inner.context, desc)?;
        Ok(Tracked::new(self.ledger().add_pool(context.id, desc), pool))
    }

    fn destroy_event_pool(&self, pool: &Self::EventPool) -> Result {
        self.destroy(pool, |pool| self.inner.destroy_event_pool(pool))
    }

    fn create_event(&self, pool: &Self::EventPool, desc: &EventDesc) -> Result<Self::Event> {
        let _claim = self.claim(pool)?;
        self.judge(|ledger| ledger.check_slot(pool.id, desc.index))?;
        let event = self.inner.create_event(&pool.inner, desc)?;
        Ok(Tracked::new(self.ledger().add_event(pool.id, desc), event))
    }

    fn destroy_event(&self, event: &Self::Event) -> Result {
        self.destroy(event, |event| self.inner.destroy_event(event))
    }

    fn signal_event(&self, event: &Self::Event) -> Result {
        self.judge(|ledger| ledger.host_signal(event.id))?;
        self.inner.signal_event(&event.inner)
    }

    fn reset_event(&self, event: &Self::Event) -> Result {
        self.judge(|ledger| ledger.host_reset(event.id))?;
        self.inner.reset_event(&event.inner)
    }

    fn wait_event(&self, event: &Self::Event, timeout: Timeout) -> Result {
        self.wait(event.id, timeout, |timeout| self.inner.wait_event(&event.inner, timeout))
    }

    fn query_event(&self, event: &Self::Event) -> Result {
        self.wait(event.id, Some(Duration::ZERO), |_| self.inner.query_event(&event.inner))
    }

    fn event_timestamps(&self, event: &Self::Event) -> Result<(u64, u64)> {
        self.judge(|ledger| ledger.check_timestamps(event.id))?;
        self.inner.event_timestamps(&event.inner)
    }

    unsafe fn create_module(
        &self,
        context: &Self::Context,
        desc: &ModuleDesc<'_>,
        log: &mut String,
    ) -> Result<Self::Module> {
        self.judge(|ledger| ledger.check_device(context.id, desc.device))?;
        // SAFETY: The caller makes the same promises.
        let module = unsafe { self.inner.create_module(&context.inner.context, desc, log) }?;
        Ok(Tracked::new(self.ledger().add_module(context.id, desc), module))
    }

    fn destroy_module(&self, module: &Self::Module) -> Result {
        self.destroy(module, |module| self.inner.destroy_module(module))
    }

    fn link_modules(&self, modules: &[&Self::Module], log: &mut String) -> Result {
        self.judge(|ledger| modules.iter().try_for_each(|module| ledger.check_same_context(modules[0].id, module.id)))?;
        self.inner.link_modules(&inners(modules), log)
    }

    fn module_has_imports(&self, module: &Self::Module) -> Result<bool> {
        self.inner.module_has_imports(&module.inner)
    }

    fn native_binary(&self, module: &Self::Module) -> Result<Vec<u8>> {
        self.inner.native_binary(&module.inner)
    }

    fn module_global(&self, module: &Self::Module, name: &CStr) -> Result<(Address, usize)> {
        self.inner.module_global(&module.inner, name)
    }

    fn module_function(&self, module: &Self::Module, name: &CStr) -> Result<Address> {
        self.inner.module_function(&module.inner, name)
    }

    fn kernel_names(&self, module: &Self::Module) -> Result<Vec<CString>> {
        self.inner.kernel_names(&module.inner)
    }

    fn create_kernel(&self, module: &Self::Module, name: &CStr) -> Result<Self::Kernel> {
        let kernel = self.inner.create_kernel(&module.inner, name)?;
        let arguments = self.inner.kernel_info(&kernel).map_or(0, |info| info.arguments);
        Ok(Tracked::new(self.ledger().add_kernel(module.id, arguments), kernel))
    }

    fn destroy_kernel(&self, kernel: &Self::Kernel) -> Result {
        self.destroy(kernel, |kernel| self.inner.destroy_kernel(kernel))
    }

    fn kernel_info(&self, kernel: &Self::Kernel) -> Result<KernelInfo> {
        self.inner.kernel_info(&kernel.inner)
    }

    fn set_argument(&self, kernel: &Self::Kernel, index: u32, value: Argument<'_>) -> Result {
        let _claim = self.claim(kernel)?;
        self.inner.set_argument(&kernel.inner, index, value)?;
        self.ledger().set_argument(kernel.id, index, value);
        Ok(())
    }

    fn argument_size(&self, kernel: &Self::Kernel, index: u32) -> Result<Option<usize>> {
        self.inner.argument_size(&kernel.inner, index)
    }

    fn set_group_size(&self, kernel: &Self::Kernel, size: [u32; 3]) -> Result {
        let _claim = self.claim_as(kernel, true)?;
        self.inner.set_group_size(&kernel.inner, size)
    }

    fn suggest_group_size(&self, kernel: &Self::Kernel, global: [u32; 3]) -> Result<[u32; 3]> {
        self.inner.suggest_group_size(&kernel.inner, global)
    }

    fn max_cooperative_groups(&self, kernel: &Self::Kernel) -> Result<u32> {
        self.inner.max_cooperative_groups(&kernel.inner)
    }

    fn set_global_offset(&self, kernel: &Self::Kernel, offset: [u32; 3]) -> Result {
        let _claim = self.claim_as(kernel, true)?;
        self.inner.set_global_offset(&kernel.inner, offset)
    }

    fn set_indirect_access(&self, kernel: &Self::Kernel, flags: ze_kernel_indirect_access_flags_t) -> Result {
        let _claim = self.claim_as(kernel, true)?;
        self.inner.set_indirect_access(&kernel.inner, flags)
    }
}
