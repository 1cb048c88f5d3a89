//! Reserved addresses, physical memory, and the mappings between them.
//!
//! A mapping keeps its range and its memory alive, so the driver sees it unmapped first.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::Address;
use crate::{Context, Device, Error, Result, sys};

const OPAQUE_FD: sys::ze_external_memory_type_flags_t = sys::ZE_EXTERNAL_MEMORY_TYPE_FLAG_OPAQUE_FD;

/// What devices may do with mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryAccess {
    /// Nothing.
    None,
    /// Read it.
    ReadOnly,
    /// Read and write it.
    ReadWrite,
}

impl MemoryAccess {
    fn raw(self) -> sys::ze_memory_access_attribute_t {
        match self {
            Self::None => sys::ZE_MEMORY_ACCESS_ATTRIBUTE_NONE,
            Self::ReadOnly => sys::ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY,
            Self::ReadWrite => sys::ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE,
        }
    }
}

/// A device's memory that has no address of its own.
#[derive(Debug)]
pub struct PhysicalMemory {
    raw: sys::ze_physical_mem_handle_t,
    context: Context,
}

// SAFETY: Any thread may map the handle, and only `drop` destroys it.
unsafe impl Send for PhysicalMemory {}
// SAFETY: A shared reference only reads the handle, which never changes.
unsafe impl Sync for PhysicalMemory {}

impl PhysicalMemory {
    /// Takes `size` bytes, a multiple of [`Context::page_size`], from a device.
    ///
    /// # Errors
    ///
    /// `zePhysicalMemCreate` fails, or the device is of another driver.
    pub fn new(context: &Context, device: &Device, size: usize) -> Result<Self> {
        // SAFETY: Nothing is chained.
        unsafe { Self::create(context, device, size, ptr::null()) }
    }

    /// As [`new`](Self::new), for memory that has a [`descriptor`](Self::descriptor).
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn exportable(context: &Context, device: &Device, size: usize) -> Result<Self> {
        let export =
            tagged!(ze_external_memory_export_desc_t, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC, flags: OPAQUE_FD);
        // SAFETY: The structure is tagged, and outlives the call.
        unsafe { Self::create(context, device, size, (&raw const export).cast()) }
    }

    /// The memory behind a copy of another's [`descriptor`](Self::descriptor), which may be closed afterwards.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn import(context: &Context, device: &Device, size: usize, descriptor: BorrowedFd<'_>) -> Result<Self> {
        let import = tagged!(
            ze_external_memory_import_fd_t,
            ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD,
            flags: OPAQUE_FD,
            fd: descriptor.as_raw_fd(),
        );
        // SAFETY: The structure is tagged, and outlives the call.
        unsafe { Self::create(context, device, size, (&raw const import).cast()) }
    }

    /// `chain` is null, or a structure that may follow a `ze_physical_mem_desc_t`.
    unsafe fn create(context: &Context, device: &Device, size: usize, chain: *const c_void) -> Result<Self> {
        let (api, device, mut raw) = (context.api(), context.own(&"zePhysicalMemCreate", device)?, ptr::null_mut());
        let mut descriptor =
            tagged!(ze_physical_mem_desc_t, ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC, pNext: chain, size: size);
        // SAFETY: The handles are live and of one driver, and the output is writable.
        unsafe { call!(api.zePhysicalMemCreate(context.raw(), device, &mut descriptor, &mut raw)) }?;
        Ok(Self { raw, context: context.clone() })
    }

    /// The file descriptor of exportable memory. It is the driver's, which closes it with the memory.
    ///
    /// # Errors
    ///
    /// `zePhysicalMemGetProperties` fails, or gives none.
    pub fn descriptor(&self) -> Result<RawFd> {
        let mut export = tagged!(ze_external_memory_export_fd_t, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD, flags: OPAQUE_FD, fd: -1);
        let (api, chain) = (self.context.api(), (&raw mut export).cast());
        let mut properties =
            tagged!(ze_physical_mem_properties_t, ZE_STRUCTURE_TYPE_PHYSICAL_MEM_PROPERTIES, pNext: chain);
        // SAFETY: The handles are live, and both structures are tagged and outlive the call.
        unsafe { call!(api.zePhysicalMemGetProperties(self.context.raw(), self.raw, &mut properties)) }?;
        let absent = Error::new(&"zePhysicalMemGetProperties", sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
        if export.fd < 0 { Err(absent) } else { Ok(export.fd) }
    }

    /// The native handle.
    pub fn raw(&self) -> sys::ze_physical_mem_handle_t {
        self.raw
    }
}

impl Drop for PhysicalMemory {
    fn drop(&mut self) {
        // SAFETY: The handle is ours, and nothing maps it, since each mapping held a reference.
        self.context.release(|api| unsafe { call!(api.zePhysicalMemDestroy(self.context.raw(), self.raw)) });
    }
}

/// Reserved addresses.
#[derive(Debug)]
pub struct VirtualRange {
    base: Address,
    size: usize,
    context: Context,
}

impl VirtualRange {
    /// Reserves `size` bytes, a multiple of [`Context::page_size`], from `hint` if that is free and not null.
    ///
    /// # Errors
    ///
    /// `zeVirtualMemReserve` fails.
    pub fn reserve(context: &Context, hint: *const u8, size: usize) -> Result<Self> {
        let (api, mut base) = (context.api(), ptr::null_mut());
        // SAFETY: The driver does not read through the hint, and the output is writable.
        unsafe { call!(api.zeVirtualMemReserve(context.raw(), hint.cast(), size, &mut base)) }?;
        Ok(Self { base: Address::from_driver(&"zeVirtualMemReserve", base)?, size, context: context.clone() })
    }

    /// The first address.
    pub fn base(&self) -> NonNull<u8> {
        self.base.0
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for VirtualRange {
    fn drop(&mut self) {
        let (raw, base) = (self.context.raw(), self.base.raw());
        // SAFETY: The range is ours, and nothing is mapped in it, since each mapping held a reference.
        self.context.release(|api| unsafe { call!(api.zeVirtualMemFree(raw, base, self.size)) });
    }
}

/// Physical memory at an address, until this is dropped.
#[derive(Debug)]
pub struct VirtualMapping {
    start: Address,
    size: usize,
    range: Arc<VirtualRange>,
    _memory: Arc<PhysicalMemory>,
}

impl VirtualMapping {
    /// Maps `size` bytes of `memory`, from `offset`, at `start`.
    ///
    /// # Errors
    ///
    /// `zeVirtualMemMap` fails, or the range and the memory are of different contexts.
    ///
    /// # Safety
    ///
    /// The addresses lie in `range` and are not mapped, and the bytes lie in `memory`. No unfinished command uses the
    /// mapping when it is dropped.
    pub unsafe fn new(
        range: &Arc<VirtualRange>,
        start: NonNull<u8>,
        size: usize,
        memory: &Arc<PhysicalMemory>,
        offset: usize,
        access: MemoryAccess,
    ) -> Result<Self> {
        let (api, context, start) = (range.context.api(), range.context.raw(), Address(start));
        if context != memory.context.raw() {
            return Err(Error::new(&"zeVirtualMemMap", sys::ZE_RESULT_ERROR_INVALID_ARGUMENT));
        }
        // SAFETY: The handles are live and of one context, and the caller vouches for the bounds.
        unsafe { call!(api.zeVirtualMemMap(context, start.raw(), size, memory.raw, offset, access.raw())) }?;
        Ok(Self { start, size, range: Arc::clone(range), _memory: Arc::clone(memory) })
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for VirtualMapping {
    fn drop(&mut self) {
        let context = &self.range.context;
        // SAFETY: The mapping is ours, and its maker promised that no command still uses it.
        context.release(|api| unsafe { call!(api.zeVirtualMemUnmap(context.raw(), self.start.raw(), self.size)) });
    }
}

impl Context {
    /// The page size for a reservation or for physical memory of `size` bytes.
    ///
    /// # Errors
    ///
    /// `zeVirtualMemQueryPageSize` fails, or the device is of another driver.
    pub fn page_size(&self, device: &Device, size: usize) -> Result<usize> {
        const CALL: &str = "zeVirtualMemQueryPageSize";
        let (api, device, mut page) = (self.api(), self.own(&CALL, device)?, 0);
        // SAFETY: The handles are live and of one driver, and the output is writable.
        unsafe { call!(api.zeVirtualMemQueryPageSize(self.raw(), device, size, &mut page)) }?;
        if page == 0 { Err(Error::new(&CALL, sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)) } else { Ok(page) }
    }

    /// Changes what devices may do with reserved pages.
    ///
    /// # Errors
    ///
    /// `zeVirtualMemSetAccessAttribute` fails.
    ///
    /// # Safety
    ///
    /// The pages are reserved in this context, and no unfinished command needs an access that is taken away.
    pub unsafe fn set_access(&self, start: NonNull<u8>, size: usize, access: MemoryAccess) -> Result<()> {
        let api = self.api();
        // SAFETY: The caller vouches for the pages.
        unsafe { call!(api.zeVirtualMemSetAccessAttribute(self.raw(), start.as_ptr().cast(), size, access.raw())) }
    }

    /// What devices may do with the first of some reserved pages, and for how many of the bytes that holds.
    ///
    /// # Errors
    ///
    /// `zeVirtualMemGetAccessAttribute` fails.
    pub fn access(&self, start: NonNull<u8>, size: usize) -> Result<(MemoryAccess, usize)> {
        let (api, start, mut raw, mut extent) = (self.api(), start.as_ptr().cast(), 0, 0);
        // SAFETY: The driver only looks the address up, and both outputs are writable.
        unsafe { call!(api.zeVirtualMemGetAccessAttribute(self.raw(), start, size, &mut raw, &mut extent)) }?;
        let known = [MemoryAccess::ReadOnly, MemoryAccess::ReadWrite].into_iter().find(|access| access.raw() == raw);
        Ok((known.unwrap_or(MemoryAccess::None), extent))
    }
}
