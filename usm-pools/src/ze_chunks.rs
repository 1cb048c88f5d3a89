//! Mapped growth over a Level Zero driver's virtual and physical memory.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use level_zero::{Context, Device, MemoryAccess, PhysicalMemory, VirtualMapping, VirtualRange};

use crate::pool::LARGEST_CHUNK;
use crate::{AddressRange, Chunk, Result};

/// Smaller chunks would cost a device its large pages.
const LEAST_PAGE: usize = 2 << 20;

pub(crate) struct DriverAddresses {
    shared: Arc<Shared>,
    page_size: usize,
    device: Device,
}

/// What the chunks need too.
struct Shared {
    range: Arc<VirtualRange>,
    resident_on: Vec<Device>,
    context: Context,
}

impl DriverAddresses {
    pub(crate) fn reserve(context: &Context, device: &Device, resident_on: &[Device], size: usize) -> Result<Self> {
        let page_size = context.page_size(device, LARGEST_CHUNK)?.max(LEAST_PAGE);
        let range = Arc::new(VirtualRange::reserve(context, ptr::null(), size)?);
        let shared = Arc::new(Shared { range, resident_on: resident_on.to_vec(), context: context.clone() });
        Ok(Self { shared, page_size, device: device.clone() })
    }
}

impl AddressRange for DriverAddresses {
    fn base(&self) -> NonNull<u8> {
        self.shared.range.base()
    }

    fn page_size(&self) -> usize {
        self.page_size
    }

    fn make_chunk(&self, size: usize) -> Result<Box<dyn Chunk>> {
        let memory = Arc::new(PhysicalMemory::new(&self.shared.context, &self.device, size)?);
        Ok(Box::new(DriverChunk { mapping: None, memory, size, shared: self.shared.clone() }))
    }
}

struct DriverChunk {
    mapping: Option<VirtualMapping>,
    memory: Arc<PhysicalMemory>,
    size: usize,
    shared: Arc<Shared>,
}

impl Chunk for DriverChunk {
    unsafe fn map_at(&mut self, address: NonNull<u8>) -> Result<()> {
        // Intel's driver maps physical memory at one address at a time.
        self.mapping = None;
        let Shared { range, resident_on, context } = &*self.shared;
        // SAFETY: The caller vouches for the addresses, and a pool moves or drops only a chunk that holds no block.
        let mapping =
            unsafe { VirtualMapping::new(range, address, self.size, &self.memory, 0, MemoryAccess::ReadWrite) };
        self.mapping = Some(mapping?);
        // SAFETY: The addresses have just been mapped.
        Ok(resident_on.iter().try_for_each(|device| unsafe { context.make_resident(device, address, self.size) })?)
    }
}
