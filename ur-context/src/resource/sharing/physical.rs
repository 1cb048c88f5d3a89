//! Device memory without an address, and the mappings that give it one.
//!
//! Physical memory counts against its device's budget from its creation until its last mapping ends.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use level_zero::{MemoryAccess, VirtualMapping, VirtualRange};

use crate::memory::{Admitted, Charge};
use crate::platform::Reserved;
use crate::{Context, Device, Error, MemoryKind, Result};

/// Memory of one device, for [`Context::map_virtual`]. Clones share it, and so does each mapping of it.
#[derive(Clone)]
pub struct PhysicalMemory {
    backing: Arc<Backing>,
    context: Context,
}

/// What a mapping keeps alive. It does not hold the context, which holds the mappings.
struct Backing {
    device: Device,
    size: usize,
    _reserved: Reserved,
    native: Arc<level_zero::PhysicalMemory>,
    _charge: Charge,
}

/// Physical memory at an address, resident like any device memory. The fields end in this order.
pub(super) struct Mapping {
    _resident: Admitted,
    native: VirtualMapping,
    _backing: Arc<Backing>,
}

impl Context {
    /// The granularity of virtual and physical memory of about `size` bytes on a device. It may grow with the size.
    ///
    /// # Errors
    ///
    /// The device is not this context's, the size is 0, or the driver has no virtual memory.
    pub fn page_size(&self, device: &Device, size: usize) -> Result<usize> {
        self.scope().check_device(device)?;
        if size == 0 {
            return Err(Error::InvalidSize { size, reason: "it takes at least one page" });
        }
        Ok(self.native().page_size(device.native(), size)?)
    }

    /// Whether the driver has virtual and physical memory.
    pub fn supports_virtual_memory(&self) -> bool {
        self.page_size(&self.devices()[0], 1).is_ok()
    }
}

impl PhysicalMemory {
    /// Takes `size` bytes, a multiple of [`Context::page_size`], from a device. Their contents are undefined.
    ///
    /// # Errors
    ///
    /// The device is not this context's, the size is not whole pages, or memory or the budget has run out.
    pub fn new(context: &Context, device: &Device, size: usize) -> Result<Self> {
        if !size.is_multiple_of(context.page_size(device, size)?) {
            return Err(Error::InvalidSize { size, reason: "it is not a multiple of the page size" });
        }
        let create = || level_zero::PhysicalMemory::new(context.native(), device.native(), size).map(Arc::new);
        let (native, charge) = context.memory().charge(device, size, create)?;
        let reserved = Reserved::new(device, size);
        let backing = Backing { device: device.clone(), size, _reserved: reserved, native, _charge: charge };
        Ok(Self { backing: Arc::new(backing), context: context.clone() })
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.backing.size
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.backing.device
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The driver's object, for its native handle.
    pub fn native(&self) -> &level_zero::PhysicalMemory {
        &self.backing.native
    }

    /// # Safety
    ///
    /// As [`VirtualMapping::new`].
    pub(super) unsafe fn map(
        &self,
        range: &Arc<VirtualRange>,
        start: NonNull<u8>,
        size: usize,
        offset: usize,
        access: MemoryAccess,
    ) -> Result<Mapping> {
        // SAFETY: The caller vouches for the bounds and for the mapping's end.
        let native = unsafe { VirtualMapping::new(range, start, size, &self.backing.native, offset, access) }?;
        let residency = self.context.memory().residency();
        let resident = residency.enter(MemoryKind::Device, Some(self.device()), start, size)?;
        Ok(Mapping { _resident: resident, native, _backing: Arc::clone(&self.backing) })
    }
}

impl Mapping {
    pub(super) fn size(&self) -> usize {
        self.native.size()
    }
}

impl fmt::Debug for PhysicalMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PhysicalMemory").field("device", self.device()).field("size", &self.size()).finish()
    }
}
