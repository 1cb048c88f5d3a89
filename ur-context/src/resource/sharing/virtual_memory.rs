//! Addresses that the caller reserves and maps, named by bare pointers.
//!
//! Reservations do not overlap, nor do mappings, and each mapping lies in one reservation. Every call is checked
//! against both before the driver sees it. What is left when the context ends is unmapped and freed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use level_zero::{MemoryAccess, VirtualRange};
use process_sync::{Mutex, MutexGuard};
use rangemap::RangeMap;

use super::PhysicalMemory;
use super::physical::Mapping;
use crate::memory::Listed;
use crate::{Context, Error, Result, ranks};

/// Mappings and reservations are keyed by their first address.
#[derive(Default)]
struct AddressSpace {
    mappings: BTreeMap<usize, (Listed, Mapping)>,
    reservations: BTreeMap<usize, Arc<VirtualRange>>,
    /// The access that pages have been given. Intel's driver remembers only one for a whole reservation.
    access: RangeMap<usize, MemoryAccess>,
}

impl Context {
    /// Reserves `size` bytes of addresses, a multiple of the least [`page_size`](Self::page_size), from `hint` if that is free
    /// and not null. They take no memory, and are inaccessible until they are mapped.
    ///
    /// # Errors
    ///
    /// The size is not whole pages, or the driver refuses.
    pub fn reserve_virtual(&self, hint: *const u8, size: usize) -> Result<NonNull<u8>> {
        let range = Arc::new(VirtualRange::reserve(self.native(), hint, self.size_to_reserve(size)?)?);
        let base = range.base();
        self.address_space()?.reservations.insert(base.addr().get(), range);
        Ok(base)
    }

    /// Callers ask for the granularity once, although the driver's grows with the size.
    fn size_to_reserve(&self, size: usize) -> Result<usize> {
        let device = &self.devices()[0];
        let rounded = size.checked_next_multiple_of(self.page_size(device, size)?);
        let is_whole_pages = size.is_multiple_of(self.page_size(device, 1)?);
        rounded
            .filter(|_| is_whole_pages)
            .ok_or(Error::InvalidSize { size, reason: "it is not a multiple of the page size" })
    }

    /// Gives up a whole reservation, and unmaps what is still mapped in it.
    ///
    /// # Errors
    ///
    /// `start` and `size` are not those of a reservation.
    ///
    /// # Safety
    ///
    /// No unfinished command uses the addresses, and no later one will.
    pub unsafe fn free_virtual(&self, start: *const u8, size: usize) -> Result<()> {
        let size = self.size_to_reserve(size).unwrap_or(size);
        let mut space = self.address_space()?;
        let (reservation, addresses) = space.locate(start, size)?;
        if reservation.size() != size {
            return Err(invalid(start, "and its size are only a part of a reservation"));
        }
        space.access.remove(addresses.clone());
        space.mappings.extract_if(addresses, |_, _| true).for_each(drop);
        space.reservations.remove(&start.addr());
        Ok(())
    }

    /// Maps `size` bytes of `memory`, from `offset`, at reserved addresses. They then count as device memory.
    ///
    /// # Errors
    ///
    /// The addresses are not all in one reservation, or some are mapped; the bytes are not all in `memory`, or it is
    /// another context's; a number is not a multiple of the smallest page size; or the driver refuses.
    ///
    /// # Safety
    ///
    /// The reservation is the caller's.
    pub unsafe fn map_virtual(
        &self,
        start: *const u8,
        size: usize,
        memory: &PhysicalMemory,
        offset: usize,
        access: MemoryAccess,
    ) -> Result<()> {
        if memory.context() != self || offset.checked_add(size).is_none_or(|end| end > memory.size()) {
            return Err(Error::invalid("physical memory", "it must be this context's, and hold every mapped byte"));
        }
        let page = self.page_size(memory.device(), 1)?;
        if [start.addr(), size, offset].iter().any(|number| !number.is_multiple_of(page)) {
            return Err(Error::invalid("mapping", format!("its address, size and offset must be multiples of {page}")));
        }
        // Intel's driver takes the memory only now, and refuses a second attempt.
        memory.device().make_room_for_a_first_use();
        let mut space = self.address_space()?;
        let (reservation, addresses) = space.locate(start, size)?;
        if space.mapping_across(addresses.start) || space.mappings.range(addresses.clone()).next().is_some() {
            return Err(invalid(start, "starts addresses of which some are already mapped"));
        }
        let start = address_in(reservation, start);
        // SAFETY: The bounds were checked above, and the calls that unmap make their callers vouch for the rest.
        let mapping = unsafe { memory.map(reservation, start, size, offset, access) }?;
        let listed = self.memory().outside().list(start, size, Some(memory.device()));
        space.mappings.insert(start.addr().get(), (listed, mapping));
        space.access.insert(addresses, access);
        Ok(())
    }

    /// Unmaps every mapping in a range of reserved addresses. The physical memory keeps its contents.
    ///
    /// # Errors
    ///
    /// The range is not in one reservation, holds no mapping, or holds only a part of one.
    ///
    /// # Safety
    ///
    /// No unfinished command uses the addresses.
    pub unsafe fn unmap_virtual(&self, start: *const u8, size: usize) -> Result<()> {
        let mut space = self.address_space()?;
        let (_, addresses) = space.locate(start, size)?;
        if space.mapping_across(addresses.start) || space.mapping_across(addresses.end) {
            return Err(invalid(start, "starts addresses that hold only a part of a mapping"));
        }
        if space.mappings.extract_if(addresses.clone(), |_, _| true).count() == 0 {
            return Err(invalid(start, "starts addresses of which none is mapped"));
        }
        space.access.remove(addresses);
        Ok(())
    }

    /// Changes what devices may do with reserved pages.
    ///
    /// # Errors
    ///
    /// The range is not in one reservation, or the driver refuses.
    ///
    /// # Safety
    ///
    /// No unfinished command needs an access that is taken away.
    pub unsafe fn set_virtual_access(&self, start: *const u8, size: usize, access: MemoryAccess) -> Result<()> {
        let mut space = self.address_space()?;
        let (reservation, addresses) = space.locate(start, size)?;
        // SAFETY: The pages stay reserved under the lock, and the caller vouches for the commands.
        unsafe { self.native().set_access(address_in(reservation, start), size, access) }?;
        space.access.insert(addresses, access);
        Ok(())
    }

    /// What devices may do with the first of some reserved pages, and for how many of the bytes that holds.
    ///
    /// # Errors
    ///
    /// The range is not in one reservation.
    pub fn virtual_access(&self, start: *const u8, size: usize) -> Result<(MemoryAccess, usize)> {
        let space = self.address_space()?;
        let (_, addresses) = space.locate(start, size)?;
        let mut accessible = space.access.overlapping(&addresses).filter(|(_, access)| **access != MemoryAccess::None);
        Ok(match accessible.next() {
            Some((pages, access)) if pages.start <= addresses.start => (*access, size.min(pages.end - addresses.start)),
            Some((pages, _)) => (MemoryAccess::None, pages.start - addresses.start),
            None => (MemoryAccess::None, size),
        })
    }

    fn address_space(&self) -> Result<MutexGuard<'_, AddressSpace>> {
        Ok(self.attachments()?.get(|| Mutex::new(ranks::SHARING, AddressSpace::default())).lock())
    }
}

impl AddressSpace {
    /// The reservation that holds all `size` bytes from `start`, and their addresses.
    fn locate(&self, start: *const u8, size: usize) -> Result<(&Arc<VirtualRange>, Range<usize>)> {
        let end = start.addr().checked_add(size).filter(|_| size > 0);
        match (self.reservations.range(..=start.addr()).next_back(), end) {
            (Some((base, range)), Some(end)) if end - base <= range.size() => Ok((range, start.addr()..end)),
            _ => Err(invalid(start, "and its size do not name addresses of one reservation")),
        }
    }

    /// Whether a mapping starts before an address and goes on to cover it.
    fn mapping_across(&self, address: usize) -> bool {
        self.mappings.range(..address).next_back().is_some_and(|(start, (_, mapping))| address - start < mapping.size())
    }
}

/// `address`, which lies in `reservation` and so is not null.
fn address_in(reservation: &VirtualRange, address: *const u8) -> NonNull<u8> {
    NonNull::new(address.cast_mut()).unwrap_or(reservation.base())
}

fn invalid(start: *const u8, reason: &'static str) -> Error {
    Error::InvalidPointer { address: start.addr(), reason }
}
