//! The provider whose allocations are a Level Zero driver's.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use level_zero::{AllocationRequest, Context, Device, FreePolicy, MemoryType, sys};

use crate::class::{GRANULE, PAGE};
use crate::ze_chunks::DriverAddresses;
use crate::{AddressRange, Allocation, Error, Provider, Request, Result};

/// The largest allocation that a driver with pools of its own carves from them.
const POOLED_BY_DRIVER: usize = 2 << 20;

/// Supplies one type of memory of one context.
///
/// A request above the device's limit for a single allocation carries the relaxed-limits descriptor, if the driver
/// has that extension. So does every request for host memory, which Intel's driver limits by its first device.
#[derive(Debug)]
pub struct LevelZeroProvider {
    context: Context,
    memory: MemoryType,
    device: Option<Device>,
    ordinal: u32,
    resident_on: Vec<Device>,
    free_policy: FreePolicy,
    avoids_driver_pools: bool,
    page_size: OnceLock<usize>,
}

impl LevelZeroProvider {
    /// Supplies pinned host memory.
    pub fn host(context: &Context) -> Self {
        Self::new(context, MemoryType::Host, None)
    }

    /// Supplies a device's own memory.
    pub fn device(context: &Context, device: &Device) -> Self {
        Self::new(context, MemoryType::Device, Some(device))
    }

    /// Supplies memory that migrates between the host and a device.
    pub fn shared(context: &Context, device: &Device) -> Self {
        Self::new(context, MemoryType::Shared, Some(device))
    }

    fn new(context: &Context, memory: MemoryType, device: Option<&Device>) -> Self {
        Self {
            context: context.clone(),
            memory,
            device: device.cloned(),
            ordinal: 0,
            resident_on: Vec::new(),
            free_policy: FreePolicy::Default,
            avoids_driver_pools: false,
            page_size: OnceLock::new(),
        }
    }

    /// Allocates from this one of the device's memory modules, and not from the first.
    #[must_use]
    pub fn ordinal(self, ordinal: u32) -> Self {
        Self { ordinal, ..self }
    }

    /// Makes each new allocation resident on these devices, in order.
    #[must_use]
    pub fn resident_on(self, devices: &[Device]) -> Self {
        Self { resident_on: devices.to_vec(), ..self }
    }

    /// For a driver that carves host and device allocations of up to 2 MiB from pools of its own, whose IPC descriptors
    /// cover the whole pool and are closed by a neighbour's free. Such allocations are then kept out of those pools:
    /// host memory by asking for export, and device memory by an alignment that the pools lack. Export would cost it its
    /// compression, and small copies to it would then wait inside their appends.
    #[must_use]
    pub fn avoid_driver_pools(self, avoids_driver_pools: bool) -> Self {
        Self { avoids_driver_pools: avoids_driver_pools && self.memory != MemoryType::Shared, ..self }
    }

    /// Sets what the driver does about commands that still use an allocation when it is freed.
    ///
    /// # Errors
    ///
    /// The driver has only the default policy.
    pub fn free_policy(self, free_policy: FreePolicy) -> Result<Self> {
        if free_policy != FreePolicy::Default && !self.context.driver().has_free_policies() {
            level_zero::Error::check(&"zeMemFreeExt", sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)?;
        }
        Ok(Self { free_policy, ..self })
    }

    /// The smallest page size of this memory. The first call finds it by allocating one byte.
    ///
    /// # Errors
    ///
    /// The driver fails.
    pub fn page_size(&self) -> Result<usize> {
        if let Some(&known) = self.page_size.get() {
            return Ok(known);
        }
        let probe = self.allocate_from_driver(Request { size: 1, align: GRANULE, exportable: false })?;
        let page_size = self.page_size_at(probe.base.as_ptr());
        // SAFETY: Nothing else knows the address.
        unsafe { probe.free() }?;
        page_size.map(|found| *self.page_size.get_or_init(|| found))
    }

    /// The page size of the driver allocation that holds an address.
    ///
    /// # Errors
    ///
    /// None holds it, or the driver fails.
    pub fn page_size_at(&self, address: *const u8) -> Result<usize> {
        Ok(self.context.allocation_properties(address)?.ok_or(Error::Foreign(address.addr()))?.page_size)
    }

    fn allocate_from_driver(&self, request: Request) -> Result<Box<DriverAllocation>> {
        let mut arguments = AllocationRequest::new(self.memory, self.device.as_ref(), request.size, request.align);
        arguments.ordinal = self.ordinal;
        arguments.exportable = request.exportable;
        if self.avoids_driver_pools && request.size <= POOLED_BY_DRIVER {
            match self.memory {
                MemoryType::Device => arguments.alignment = request.align.max(2 * POOLED_BY_DRIVER),
                _ => arguments.exportable = true,
            }
        }
        let may_pass_limit = self.memory == MemoryType::Host || request.size > self.max_allocation();
        arguments.relaxed_limits = may_pass_limit && self.context.driver().has_relaxed_limits();
        let base = self.context.allocate(&arguments).map_err(|error| {
            // Drivers call more than the whole memory a bad size. Programs that halve their batch look for exhaustion.
            let memory = self.device.as_ref().map_or(0, |device| device.properties().total_memory);
            let exceeds_memory =
                error.result() == sys::ZE_RESULT_ERROR_UNSUPPORTED_SIZE && request.size as u64 > memory;
            if exceeds_memory { Error::OutOfMemory(error.into()) } else { error.into() }
        })?;
        Ok(Box::new(DriverAllocation { context: self.context.clone(), base, free_policy: self.free_policy }))
    }
}

impl Provider for LevelZeroProvider {
    fn allocate(&self, request: Request) -> Result<Box<dyn Allocation>> {
        let allocation = self.allocate_from_driver(request)?;
        // SAFETY: The range is the new allocation.
        let make_resident = |device| unsafe { self.context.make_resident(device, allocation.base, request.size) };
        if let Err(error) = self.resident_on.iter().try_for_each(make_resident) {
            // SAFETY: Nothing else knows the address.
            unsafe { allocation.free() }?;
            return Err(error.into());
        }
        Ok(allocation)
    }

    fn max_allocation(&self) -> usize {
        self.device.as_ref().map_or(usize::MAX, |device| device.properties().max_allocation as usize)
    }

    fn granularity(&self) -> usize {
        if self.memory == MemoryType::Host { 4096 } else { PAGE }
    }

    fn reserve(&self, size: usize) -> Result<Arc<dyn AddressRange>> {
        let device = self.device.as_ref().filter(|_| self.memory == MemoryType::Device);
        Ok(Arc::new(DriverAddresses::reserve(
            &self.context,
            device.ok_or(Error::NoVirtualMemory)?,
            &self.resident_on,
            size,
        )?))
    }
}

struct DriverAllocation {
    context: Context,
    base: NonNull<u8>,
    free_policy: FreePolicy,
}

// SAFETY: The address is only a name to us, and any thread may free it.
unsafe impl Send for DriverAllocation {}

impl Allocation for DriverAllocation {
    fn base(&self) -> NonNull<u8> {
        self.base
    }

    unsafe fn free(self: Box<Self>) -> Result<()> {
        // SAFETY: `base` came from this context, and the caller is done with it.
        match unsafe { self.context.free(self.base, self.free_policy) } {
            // At exit the driver may have shut down first, and taken its memory with it.
            Err(error) if error.is_uninitialized() => Ok(()),
            result => Ok(result?),
        }
    }
}

impl From<level_zero::Error> for Error {
    fn from(error: level_zero::Error) -> Self {
        if error.is_out_of_memory() {
            Self::OutOfMemory(error.into())
        } else if error.result() == sys::ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT {
            Self::UnsupportedAlignment(error.into())
        } else {
            Self::Provider(error.into())
        }
    }
}
