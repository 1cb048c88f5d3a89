//! Allocations, their sharing, and virtual memory.

use std::ffi::c_void;
use std::ptr::{self, with_exposed_provenance_mut as pointer_to};

use level_zero_sys::*;

use crate::call::{Call, chain, entry_points};
use crate::{AllocationDesc, Backend, Error, Extension, FreePolicy, IpcHandle, MemoryKind, Misuse, Result};

entry_points! {
    fn zeMemAllocHost(
        call, context: ze_context_handle_t, host: *const ze_host_mem_alloc_desc_t, size: usize, alignment: usize,
        output: *mut *mut c_void,
    ) {
        let mut desc = AllocationDesc::new(MemoryKind::Host, size, alignment);
        desc.read_host(call, host)?;
        call.answer(output, || call.backend().allocate(call.get(context)?, &desc).map(pointer_to))
    }

    fn zeMemAllocDevice(
        call, context: ze_context_handle_t, on_device: *const ze_device_mem_alloc_desc_t, size: usize, alignment: usize,
        device: ze_device_handle_t, output: *mut *mut c_void,
    ) {
        let mut desc = AllocationDesc::new(MemoryKind::Device, size, alignment);
        desc.device = Some(call.device(device)?);
        desc.read_device(call, on_device)?;
        call.answer(output, || call.backend().allocate(call.get(context)?, &desc).map(pointer_to))
    }

    fn zeMemAllocShared(
        call, context: ze_context_handle_t, on_device: *const ze_device_mem_alloc_desc_t,
        host: *const ze_host_mem_alloc_desc_t, size: usize, alignment: usize, device: ze_device_handle_t,
        output: *mut *mut c_void,
    ) {
        let mut desc = AllocationDesc::new(MemoryKind::Shared, size, alignment);
        desc.device = call.optional(device)?.copied();
        desc.read_device(call, on_device)?;
        desc.read_host(call, host)?;
        call.answer(output, || call.backend().allocate(call.get(context)?, &desc).map(pointer_to))
    }

    fn zeMemFree(call, context: ze_context_handle_t, memory: *mut c_void) {
        call.backend().free(call.get(context)?, call.address(memory)?, FreePolicy::Default)
    }

    fn zeMemFreeExt(call, context: ze_context_handle_t, desc: *const ze_memory_free_ext_desc_t, memory: *mut c_void) {
        call.needs(Extension::FreePolicies)?;
        let policy = match call.at_most(call.descriptor(desc, ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC)?.freePolicy, 3)? {
            0 => FreePolicy::Default,
            ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE => FreePolicy::Deferred,
            _ => FreePolicy::Blocking,
        };
        call.backend().free(call.get(context)?, call.address(memory)?, policy)
    }

    fn zeMemGetAllocProperties(
        call, context: ze_context_handle_t, memory: *const c_void, output: *mut ze_memory_allocation_properties_t,
        device: *mut ze_device_handle_t,
    ) {
        let (context, address) = (call.get(context)?, call.address(memory)?);
        let found = call.backend().allocation(context, address);
        call.properties(output, ze_memory_allocation_properties_t {
            type_: found.map_or(ZE_MEMORY_TYPE_UNKNOWN, |found| memory_type(found.kind)),
            id: found.map_or(0, |found| found.id),
            pageSize: found.map_or(0, |found| found.page_size),
            ..Default::default()
        })?;
        if !device.is_null() {
            device.write(found.and_then(|found| found.device).map_or(ptr::null_mut(), |id| call.instance.device(id)));
        }
        // Like Intel's driver, look at the first structure of the chain only.
        if let Some((ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD, next)) = chain((*output).pNext).next() {
            let export = &mut *next.cast::<ze_external_memory_export_fd_t>();
            export.fd = call.backend().export_fd(context, address, export.flags)?;
        }
        Ok(())
    }

    fn zeMemGetAddressRange(
        call, context: ze_context_handle_t, memory: *const c_void, base: *mut *mut c_void, size: *mut usize,
    ) {
        let found = call.backend().allocation(call.get(context)?, call.address(memory)?).ok_or(Error::INVALID_ARGUMENT)?;
        if !base.is_null() {
            base.write(pointer_to(found.base));
        }
        if !size.is_null() {
            size.write(found.size);
        }
        Ok(())
    }

    fn zeContextMakeMemoryResident(
        call, context: ze_context_handle_t, device: ze_device_handle_t, memory: *mut c_void, size: usize,
    ) {
        call.backend().make_resident(call.get(context)?, call.device(device)?, call.address(memory)?, size)
    }

    fn zeContextEvictMemory(call, context: ze_context_handle_t, device: ze_device_handle_t, memory: *mut c_void, size: usize) {
        call.backend().evict(call.get(context)?, call.device(device)?, call.address(memory)?, size)
    }

    fn zeMemGetIpcHandle(call, context: ze_context_handle_t, memory: *const c_void, output: *mut ze_ipc_mem_handle_t) {
        call.answer(output, || call.backend().get_ipc_handle(call.get(context)?, call.address(memory)?).map(to_c))
    }

    fn zeMemPutIpcHandle(call, context: ze_context_handle_t, handle: ze_ipc_mem_handle_t) {
        call.since(6)?;
        call.backend().put_ipc_handle(call.get(context)?, &from_c(handle))
    }

    fn zeMemOpenIpcHandle(
        call, context: ze_context_handle_t, device: ze_device_handle_t, handle: ze_ipc_mem_handle_t,
        flags: ze_ipc_memory_flags_t, output: *mut *mut c_void,
    ) {
        call.at_most(flags, 0x3)?;
        let (context, device) = (call.get(context)?, call.device(device)?);
        call.answer(output, || call.backend().open_ipc_handle(context, device, &from_c(handle)).map(pointer_to))
    }

    fn zeMemCloseIpcHandle(call, context: ze_context_handle_t, memory: *const c_void) {
        call.backend().close_ipc_handle(call.get(context)?, call.address(memory)?)
    }

    fn zeMemGetFileDescriptorFromIpcHandleExp(call, context: ze_context_handle_t, handle: ze_ipc_mem_handle_t, fd: *mut u64) {
        call.since(6)?;
        call.answer(fd, || Ok(call.backend().ipc_handle_to_fd(call.get(context)?, &from_c(handle))? as u64))
    }

    fn zeMemGetIpcHandleFromFileDescriptorExp(call, context: ze_context_handle_t, fd: u64, output: *mut ze_ipc_mem_handle_t) {
        call.since(6)?;
        let fd = fd.try_into().map_err(|_| Error::INVALID_ARGUMENT)?;
        call.answer(output, || call.backend().ipc_handle_from_fd(call.get(context)?, fd).map(to_c))
    }

    fn zeVirtualMemQueryPageSize(
        call, context: ze_context_handle_t, device: ze_device_handle_t, size: usize, output: *mut usize,
    ) {
        call.answer(output, || call.backend().virtual_page_size(call.get(context)?, call.device(device)?, size))
    }

    fn zeVirtualMemReserve(call, context: ze_context_handle_t, hint: *const c_void, size: usize, output: *mut *mut c_void) {
        call.answer(output, || call.backend().reserve_virtual(call.get(context)?, hint.addr(), size).map(pointer_to))
    }

    fn zeVirtualMemFree(call, context: ze_context_handle_t, memory: *const c_void, size: usize) {
        call.backend().free_virtual(call.get(context)?, call.address(memory)?, size)
    }

    fn zeVirtualMemMap(
        call, context: ze_context_handle_t, memory: *const c_void, size: usize, physical: ze_physical_mem_handle_t,
        offset: usize, access: ze_memory_access_attribute_t,
    ) {
        let access = call.at_most(access, ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY)?;
        call.backend().map_virtual(call.get(context)?, call.address(memory)?, size, call.get(physical)?, offset, access)
    }

    fn zeVirtualMemUnmap(call, context: ze_context_handle_t, memory: *const c_void, size: usize) {
        call.backend().unmap_virtual(call.get(context)?, call.address(memory)?, size)
    }

    fn zeVirtualMemSetAccessAttribute(
        call, context: ze_context_handle_t, memory: *const c_void, size: usize, access: ze_memory_access_attribute_t,
    ) {
        let access = call.at_most(access, ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY)?;
        call.backend().set_virtual_access(call.get(context)?, call.address(memory)?, size, access)
    }

    fn zeVirtualMemGetAccessAttribute(
        call, context: ze_context_handle_t, memory: *const c_void, size: usize,
        access: *mut ze_memory_access_attribute_t, length: *mut usize,
    ) {
        let found = call.backend().virtual_access(call.get(context)?, call.address(memory)?, size)?;
        call.answer(access, || Ok(found.0))?;
        call.answer(length, || Ok(found.1))
    }

    fn zePhysicalMemCreate(
        call, context: ze_context_handle_t, device: ze_device_handle_t, desc: *mut ze_physical_mem_desc_t,
        output: *mut ze_physical_mem_handle_t,
    ) {
        let desc = call.descriptor(desc, ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC)?;
        let device = match call.at_most(desc.flags, 0x3)? {
            ZE_PHYSICAL_MEM_FLAG_ALLOCATE_ON_HOST => None,
            _ => Some(call.device(device)?),
        };
        call.create(output, || call.backend().create_physical(call.get(context)?, device, desc.size))
    }

    fn zePhysicalMemDestroy(call, context: ze_context_handle_t, physical: ze_physical_mem_handle_t) {
        call.destroy(physical, |physical| call.backend().destroy_physical(call.get(context)?, physical))
    }
}

fn memory_type(kind: MemoryKind) -> ze_memory_type_t {
    match kind {
        MemoryKind::Host => ZE_MEMORY_TYPE_HOST,
        MemoryKind::Device => ZE_MEMORY_TYPE_DEVICE,
        MemoryKind::Shared => ZE_MEMORY_TYPE_SHARED,
    }
}

fn to_c(handle: IpcHandle) -> ze_ipc_mem_handle_t {
    ze_ipc_mem_handle_t { data: handle.map(|byte| byte as _) }
}

fn from_c(handle: ze_ipc_mem_handle_t) -> IpcHandle {
    handle.data.map(|byte| byte as _)
}

/// The unsafe methods have the contract of [`Call`]'s helpers.
impl AllocationDesc {
    fn new(kind: MemoryKind, size: usize, alignment: usize) -> Self {
        Self {
            kind,
            device: None,
            size,
            alignment,
            device_flags: 0,
            ordinal: 0,
            host_flags: 0,
            relaxed_limits: false,
            export: 0,
            import_fd: None,
            import_host: None,
        }
    }

    unsafe fn read_host<B: Backend>(&mut self, call: Call<B>, desc: *const ze_host_mem_alloc_desc_t) -> Result {
        // SAFETY: The caller's pointer is null or a descriptor with a valid chain.
        unsafe {
            let desc = call.descriptor(desc, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC)?;
            self.host_flags = call.at_most(desc.flags, 0x1f)?;
            self.read_chain(call, desc.pNext)
        }
    }

    unsafe fn read_device<B: Backend>(&mut self, call: Call<B>, desc: *const ze_device_mem_alloc_desc_t) -> Result {
        // SAFETY: The caller's pointer is null or a descriptor with a valid chain.
        unsafe {
            let desc = call.descriptor(desc, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC)?;
            self.device_flags = call.at_most(desc.flags, 0x7)?;
            self.ordinal = desc.ordinal;
            self.read_chain(call, desc.pNext)
        }
    }

    unsafe fn read_chain<B: Backend>(&mut self, call: Call<B>, first: *const c_void) -> Result {
        // SAFETY: The chain is valid, and each `stype` names the type of its structure.
        unsafe {
            for (stype, next) in chain(first) {
                match stype {
                    ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC if call.has(Extension::RelaxedLimits) => {
                        let flags = (*next.cast::<ze_relaxed_allocation_limits_exp_desc_t>()).flags;
                        self.relaxed_limits = call.at_most(flags, ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE)? != 0;
                    }
                    ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC => {
                        self.export = (*next.cast::<ze_external_memory_export_desc_t>()).flags;
                    }
                    ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD => {
                        let import = &*next.cast::<ze_external_memory_import_fd_t>();
                        self.import_fd = Some((import.flags, import.fd));
                    }
                    ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC if call.has(Extension::HostImport) => {
                        let import = &*next.cast::<ze_external_memmap_sysmem_ext_desc_t>();
                        self.import_host = Some((call.address(import.pSystemMemory)?, import.size as usize));
                    }
                    _ => return Err(call.refuse(Misuse::UnknownStructure)),
                }
            }
        }
        Ok(())
    }
}
