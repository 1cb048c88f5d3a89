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
    is_exportable: bool,
    native: Arc<level_zero::PhysicalMemory>,
    /// Another process's memory is on that one's accounts.
    _accounts: Option<(Reserved, Charge)>,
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
        Self::create(context, device, size, false)
    }

    /// As [`new`](Self::new), for memory that has an [`ipc_handle`](Self::ipc_handle).
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn exportable(context: &Context, device: &Device, size: usize) -> Result<Self> {
        Self::create(context, device, size, true)
    }

    fn create(context: &Context, device: &Device, size: usize, is_exportable: bool) -> Result<Self> {
        if !size.is_multiple_of(context.page_size(device, size)?) {
            return Err(Error::InvalidSize { size, reason: "it is not a multiple of the page size" });
        }
        let make = if is_exportable { level_zero::PhysicalMemory::exportable } else { level_zero::PhysicalMemory::new };
        let create = || make(context.native(), device.native(), size).map(Arc::new);
        let (native, charge) = context.memory().charge(device, size, create)?;
        let accounts = Some((Reserved::new(device, size), charge));
        let backing = Backing { device: device.clone(), size, is_exportable, native, _accounts: accounts };
        Ok(Self { backing: Arc::new(backing), context: context.clone() })
    }

    pub(super) fn opened(context: &Context, device: &Device, size: usize, native: level_zero::PhysicalMemory) -> Self {
        let (device, native) = (device.clone(), Arc::new(native));
        let backing = Backing { device, size, is_exportable: true, native, _accounts: None };
        Self { backing: Arc::new(backing), context: context.clone() }
    }

    /// Whether it was made [`exportable`](Self::exportable), or opened from memory that was.
    pub fn is_exportable(&self) -> bool {
        self.backing.is_exportable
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
