//! Whole driver allocations: making, describing and freeing them, and their residency.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use crate::sys::{self, ze_device_handle_t};
use crate::{Context, Device, Error, Result};

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryType {
    /// Pinned host memory, which every device can reach.
    Host,
    /// Memory of one device, which the host cannot touch.
    Device,
    /// Memory that migrates between the host and a device.
    Shared,
}

/// What the driver does about commands that still use memory when it is freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FreePolicy {
    /// Nothing: it neither checks nor waits.
    #[default]
    Default,
    /// The call waits for them.
    Blocking,
    /// The call returns, and the memory is freed after them.
    Deferred,
}

/// The arguments of one driver allocation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AllocationRequest<'a> {
    /// The type of memory.
    pub memory: MemoryType,
    /// The owner of device or shared memory.
    pub device: Option<&'a Device>,
    /// The size in bytes.
    pub size: usize,
    /// A power of two, or 0 for the driver's choice. A driver may ignore a large one and still succeed.
    pub alignment: usize,
    /// Which of the device's memory modules to use.
    pub ordinal: u32,
    /// Lifts the limit on a single allocation.
    pub relaxed_limits: bool,
    /// Asks for memory that can be exported as a dma-buf.
    pub exportable: bool,
}

impl<'a> AllocationRequest<'a> {
    /// A plain request.
    pub fn new(memory: MemoryType, device: Option<&'a Device>, size: usize, alignment: usize) -> Self {
        Self { memory, device, size, alignment, ordinal: 0, relaxed_limits: false, exportable: false }
    }
}

/// What the driver knows of an allocation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AllocationProperties {
    /// The type of memory.
    pub memory: MemoryType,
    /// The owner, or null.
    pub device: ze_device_handle_t,
    /// The size of its pages.
    pub page_size: usize,
}

impl Context {
    /// Makes a driver allocation, which is the caller's to [`free`](Self::free).
    ///
    /// # Errors
    ///
    /// The driver refuses, or the device is missing or of another driver.
    pub fn allocate(&self, request: &AllocationRequest<'_>) -> Result<NonNull<u8>> {
        let &AllocationRequest { memory, size, alignment, ordinal, .. } = request;
        let device = request.device.map_or(Ok(ptr::null_mut()), |device| self.own(&"zeMemAlloc", device))?;
        if memory == MemoryType::Device && device.is_null() {
            return Err(Error::new(&"zeMemAllocDevice", sys::ZE_RESULT_ERROR_INVALID_NULL_HANDLE));
        }

        let mut chain: *const c_void = ptr::null();
        let export = tagged!(
            ze_external_memory_export_desc_t,
            ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
            flags: sys::ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF
        );
        if request.exportable {
            chain = (&raw const export).cast();
        }
        // Intel's driver refuses this descriptor's newer `_ext_` form.
        let relaxed = tagged!(
            ze_relaxed_allocation_limits_exp_desc_t,
            ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            pNext: chain,
            flags: sys::ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE
        );
        if request.relaxed_limits {
            chain = (&raw const relaxed).cast();
        }
        let host = |chain| tagged!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, pNext: chain);
        let local = tagged!(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, pNext: chain, ordinal: ordinal);

        let (api, raw, mut base) = (self.api(), self.raw(), ptr::null_mut());
        // SAFETY: The handles are live and of one driver, and every descriptor in the chain outlives the call.
        unsafe {
            match memory {
                MemoryType::Host => call!(api.zeMemAllocHost(raw, &host(chain), size, alignment, &mut base)),
                MemoryType::Device => call!(api.zeMemAllocDevice(raw, &local, size, alignment, device, &mut base)),
                MemoryType::Shared => {
                    call!(api.zeMemAllocShared(raw, &local, &host(ptr::null()), size, alignment, device, &mut base))
                }
            }
        }?;
        NonNull::new(base.cast()).ok_or(Error::new(&"zeMemAlloc", sys::ZE_RESULT_ERROR_UNKNOWN))
    }

    /// Frees a driver allocation, unless the context has been [abandoned](Self::abandon).
    ///
    /// # Errors
    ///
    /// The driver refuses, or lacks the policy.
    ///
    /// # Safety
    ///
    /// `base` came from [`allocate`](Self::allocate) on this context and is not used again. With the default policy,
    /// no unfinished command uses it.
    pub unsafe fn free(&self, base: NonNull<u8>, policy: FreePolicy) -> Result<()> {
        if self.is_abandoned() {
            return Ok(());
        }
        let (api, base) = (self.api(), base.as_ptr().cast());
        let flag = match policy {
            // SAFETY: The caller vouches for `base`.
            FreePolicy::Default => return unsafe { call!(api.zeMemFree(self.raw(), base)) },
            FreePolicy::Blocking => sys::ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE,
            FreePolicy::Deferred => sys::ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE,
        };
        let descriptor = tagged!(ze_memory_free_ext_desc_t, ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC, freePolicy: flag);
        // SAFETY: The caller vouches for `base`.
        unsafe { call!(api.zeMemFreeExt(self.raw(), &descriptor, base)) }
    }

    /// Describes the driver allocation that holds any address, or returns `None` for ordinary memory.
    ///
    /// # Errors
    ///
    /// `zeMemGetAllocProperties` fails.
    pub fn allocation_properties(&self, address: *const u8) -> Result<Option<AllocationProperties>> {
        let (api, address, mut device) = (self.api(), address.cast(), ptr::null_mut());
        let mut found = tagged!(ze_memory_allocation_properties_t, ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
        // SAFETY: The driver only looks the address up, and both outputs are writable.
        unsafe { call!(api.zeMemGetAllocProperties(self.raw(), address, &mut found, &mut device)) }?;
        let memory = match found.type_ {
            sys::ZE_MEMORY_TYPE_UNKNOWN => return Ok(None),
            sys::ZE_MEMORY_TYPE_DEVICE => MemoryType::Device,
            sys::ZE_MEMORY_TYPE_SHARED => MemoryType::Shared,
            _ => MemoryType::Host,
        };
        Ok(Some(AllocationProperties { memory, device, page_size: found.pageSize as usize }))
    }

    /// The base and size of the driver allocation that holds an address.
    ///
    /// # Errors
    ///
    /// No allocation holds it.
    pub fn address_range(&self, address: *const u8) -> Result<(*mut u8, usize)> {
        let (api, address, mut base, mut size) = (self.api(), address.cast(), ptr::null_mut(), 0);
        // SAFETY: The driver only looks the address up, and both outputs are writable.
        unsafe { call!(api.zeMemGetAddressRange(self.raw(), address, &mut base, &mut size)) }?;
        Ok((base.cast(), size))
    }

    /// Makes memory resident on a device.
    ///
    /// # Errors
    ///
    /// The device has no room, cannot reach the memory, or is of another driver.
    ///
    /// # Safety
    ///
    /// The range lies in one live allocation of this context.
    pub unsafe fn make_resident(&self, device: &Device, base: NonNull<u8>, size: usize) -> Result<()> {
        let (api, device) = (self.api(), self.own(&"zeContextMakeMemoryResident", device)?);
        // SAFETY: The caller vouches for the range.
        unsafe { call!(api.zeContextMakeMemoryResident(self.raw(), device, base.as_ptr().cast(), size)) }
    }

    /// Lets the driver evict memory from a device. Its contents are kept.
    ///
    /// # Errors
    ///
    /// The driver refuses, or the device is of another driver.
    ///
    /// # Safety
    ///
    /// The range lies in one live allocation of this context, which no unfinished command on that device uses.
    pub unsafe fn evict(&self, device: &Device, base: NonNull<u8>, size: usize) -> Result<()> {
        let (api, device) = (self.api(), self.own(&"zeContextEvictMemory", device)?);
        // SAFETY: The caller vouches for the range.
        unsafe { call!(api.zeContextEvictMemory(self.raw(), device, base.as_ptr().cast(), size)) }
    }
}
