//! Mapped growth over a Level Zero driver's virtual and physical memory.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use level_zero::{Context, Device, MemoryAccess, PhysicalMemory, VirtualMapping, VirtualRange};

use crate::pool::LARGEST_CHUNK;
use crate::{AddressRange, Chunk, Error, Result};

/// Smaller chunks would cost a device its large pages.
const LEAST_PAGE: usize = 2 << 20;
/// A driver takes reserved addresses from the process's own, of which all pools together leave it most.
const MOST_ADDRESSES: usize = 16 << 40;

static RESERVED_ADDRESSES: AtomicUsize = AtomicUsize::new(0);

/// A part of [`MOST_ADDRESSES`], until it is dropped.
struct Quota(usize);

impl Quota {
    fn take(size: usize) -> Result<Self> {
        let within_limit = |reserved: usize| reserved.checked_add(size).filter(|&total| total <= MOST_ADDRESSES);
        match RESERVED_ADDRESSES.fetch_update(Relaxed, Relaxed, within_limit) {
            Ok(_) => Ok(Self(size)),
            Err(_) => Err(Error::OutOfMemory("the pools have reserved all the addresses that they may".into())),
        }
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        RESERVED_ADDRESSES.fetch_sub(self.0, Relaxed);
    }
}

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
    _quota: Quota,
}

impl DriverAddresses {
    pub(crate) fn reserve(context: &Context, device: &Device, resident_on: &[Device], size: usize) -> Result<Self> {
        let _quota = Quota::take(size)?;
        let page_size = context.page_size(device, LARGEST_CHUNK)?.max(LEAST_PAGE);
        let range = Arc::new(VirtualRange::reserve(context, ptr::null(), size)?);
        let shared = Arc::new(Shared { range, resident_on: resident_on.to_vec(), context: context.clone(), _quota });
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
        let Shared { range, resident_on, context, .. } = &*self.shared;
        // SAFETY: The caller vouches for the addresses, and a pool moves or drops only a chunk that holds no block.
        let mapping =
            unsafe { VirtualMapping::new(range, address, self.size, &self.memory, 0, MemoryAccess::ReadWrite) };
        self.mapping = Some(mapping?);
        // SAFETY: The addresses have just been mapped.
        Ok(resident_on.iter().try_for_each(|device| unsafe { context.make_resident(device, address, self.size) })?)
    }
}
