//! The null driver's three kinds of memory.
//!
//! Device addresses are made up, with their top bits set as on Intel's driver. Host and shared memory is real, since
//! callers may touch it: one reservation that is made accessible piece by piece, and costs nothing until it is touched.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use zectx_front::{Address, AllocationDesc, AllocationInfo, Error, MemoryKind, Result};

use crate::addresses::{Arena, PAGE};

const DEVICE_BASE: usize = 0xff00 << 48;
const DEVICE_CLASS_BITS: u32 = 42;
pub(crate) const DEVICE_MEMORY: usize = 64 << 30;
const RESERVED_BASE: usize = 0xff80 << 48;
const RESERVED_CLASS_BITS: u32 = 50;
pub(crate) const LARGE_PAGE: usize = 2 << 20;
/// 16 GiB in each class, or 262,144 of the smallest allocations.
const HOST_CLASS_BITS: u32 = 34;

/// An arena over address space that the process really owns.
struct HostArena {
    arena: Arena,
    start: usize,
    /// For each class, the address up to which it is accessible.
    accessible: [AtomicUsize; 32],
}

impl HostArena {
    const LENGTH: usize = Arena::span(HOST_CLASS_BITS) + (1 << HOST_CLASS_BITS);

    fn reserve() -> Option<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: A new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), Self::LENGTH, ProtFlags::empty(), flags) }.ok()?;
        let start = start.expose_provenance();
        let arena = Arena::new(start.next_multiple_of(1 << HOST_CLASS_BITS), HOST_CLASS_BITS);
        Some(Self { arena, start, accessible: Default::default() })
    }

    fn allocate(&self, size: usize, alignment: usize) -> Option<Address> {
        let address = self.arena.allocate(size, alignment)?;
        let accessible = &self.accessible[(address >> HOST_CLASS_BITS) % self.accessible.len()];
        let class = address >> HOST_CLASS_BITS << HOST_CLASS_BITS;
        let from = accessible.load(Ordering::Acquire).max(class);
        if address + size > from {
            // Open up 64 MiB at a time, so that small allocations rarely make a system call.
            let to = (address + size).next_multiple_of(64 << 20);
            let access = MprotectFlags::READ | MprotectFlags::WRITE;
            // SAFETY: The range lies in our reservation, and only gains access.
            if unsafe { mprotect(ptr::with_exposed_provenance_mut(from), to - from, access) }.is_err() {
                self.arena.free(address);
                return None;
            }
            accessible.fetch_max(to, Ordering::Release);
        }
        Some(address)
    }
}

impl Drop for HostArena {
    fn drop(&mut self) {
        // SAFETY: The reservation is ours, and a driver's memory ends with the driver.
        let _ = unsafe { munmap(ptr::with_exposed_provenance_mut(self.start), Self::LENGTH) };
    }
}

pub(crate) struct Memory {
    device: Arena,
    /// Virtual ranges. Nothing records what is mapped in one, so it counts as one device allocation throughout.
    reserved: Arena,
    host: OnceLock<Option<HostArena>>,
    shared: OnceLock<Option<HostArena>>,
}

impl Memory {
    pub(crate) fn new() -> Self {
        let (device, reserved) =
            (Arena::new(DEVICE_BASE, DEVICE_CLASS_BITS), Arena::new(RESERVED_BASE, RESERVED_CLASS_BITS));
        Self { device, reserved, host: OnceLock::new(), shared: OnceLock::new() }
    }

    pub(crate) fn reserve(&self, size: usize) -> Result<Address> {
        whole_pages(size)?;
        self.reserved.allocate(size, LARGE_PAGE).ok_or(Error::OUT_OF_DEVICE_MEMORY)
    }

    pub(crate) fn unreserve(&self, address: Address) -> Result {
        self.reserved.free(address).ok_or(Error::INVALID_ARGUMENT)
    }

    /// Checks that these are whole pages of one virtual range.
    pub(crate) fn check_reserved(&self, address: Address, size: usize) -> Result {
        whole_pages(size)?;
        let holds =
            |&(base, reserved): &(usize, usize)| address.is_multiple_of(PAGE) && size <= base + reserved - address;
        self.reserved.find(address).filter(holds).map(drop).ok_or(Error::INVALID_ARGUMENT)
    }

    pub(crate) fn allocate(&self, desc: &AllocationDesc) -> Result<Address> {
        if desc.size == 0 {
            return Err(Error::UNSUPPORTED_SIZE);
        }
        let arena = match desc.kind {
            MemoryKind::Device if desc.size > DEVICE_MEMORY => return Err(Error::OUT_OF_DEVICE_MEMORY),
            MemoryKind::Device => {
                return self.device.allocate(desc.size, desc.alignment).ok_or(Error::OUT_OF_DEVICE_MEMORY);
            }
            MemoryKind::Host => &self.host,
            MemoryKind::Shared => &self.shared,
        };
        let arena = arena.get_or_init(HostArena::reserve).as_ref();
        arena.and_then(|arena| arena.allocate(desc.size, desc.alignment)).ok_or(Error::OUT_OF_HOST_MEMORY)
    }

    fn arenas(&self) -> impl Iterator<Item = (MemoryKind, &Arena)> {
        let real = [(MemoryKind::Host, &self.host), (MemoryKind::Shared, &self.shared)];
        let real = real.into_iter().filter_map(|(kind, arena)| Some((kind, &arena.get()?.as_ref()?.arena)));
        [(MemoryKind::Device, &self.device)].into_iter().chain(real)
    }

    pub(crate) fn free(&self, address: Address) -> Result {
        self.arenas().find_map(|(_, arena)| arena.free(address)).ok_or(Error::INVALID_ARGUMENT)
    }

    pub(crate) fn find(&self, address: Address) -> Option<AllocationInfo> {
        let mut arenas = self.arenas().chain([(MemoryKind::Device, &self.reserved)]);
        let (kind, (base, size)) = arenas.find_map(|(kind, arena)| Some((kind, arena.find(address)?)))?;
        let device = (kind != MemoryKind::Host).then_some(0);
        Some(AllocationInfo { kind, device, base, size, id: base as u64, page_size: PAGE as u64 })
    }
}

pub(crate) fn whole_pages(size: usize) -> Result {
    if size != 0 && size.is_multiple_of(PAGE) { Ok(()) } else { Err(Error::UNSUPPORTED_SIZE) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_pages_of_a_live_virtual_range_can_be_mapped() {
        let (memory, size) = (Memory::new(), 5 * DEVICE_MEMORY);
        let base = memory.reserve(size).unwrap();

        assert!(memory.check_reserved(base + size - PAGE, PAGE).is_ok());
        assert!(
            memory.check_reserved(base + size - PAGE, 2 * PAGE).is_err()
                && memory.check_reserved(base + 1, PAGE).is_err()
        );
        assert!(memory.free(base).is_err() && memory.unreserve(base).is_ok());
        assert!(memory.check_reserved(base, PAGE).is_err());
    }

    #[test]
    fn both_ends_of_host_allocations_of_any_size_keep_what_is_written() {
        let arena = HostArena::reserve().unwrap();
        let blocks = [1, 1, 100 << 20, 100 << 20, PAGE + 1].map(|size| (arena.allocate(size, 0).unwrap(), size));
        let ends =
            || blocks.iter().zip(1u8..).flat_map(|(&(base, size), mark)| [(base, mark), (base + size - 1, mark)]);

        // SAFETY: Each address lies in a live allocation.
        unsafe {
            ends().for_each(|(address, mark)| ptr::with_exposed_provenance_mut::<u8>(address).write(mark));
            assert!(ends().all(|(address, mark)| ptr::with_exposed_provenance::<u8>(address).read() == mark));
        }
    }
}
