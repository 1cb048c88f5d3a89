//! Virtual ranges and physical memory. All physical memory is cut from one memory file, so it costs one descriptor.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use level_zero_sys::*;
use process_sync::unranked::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use zectx_front::{Address, AllocationInfo, DeviceId, Error, MemoryKind, Result};

use super::capacity::Charge;
use super::pages::{POISON, Pages, exhausted, memory_file};
use super::{Allocation, DEVICE_TAG, LARGE_PAGE, Memory, PAGE};

/// The unit of a reservation, a mapping or physical memory of this size.
pub(crate) fn page_size(size: usize) -> usize {
    if size < LARGE_PAGE { PAGE } else { LARGE_PAGE }
}

fn whole_pages(size: usize) -> Result {
    if size > 0 && size.is_multiple_of(page_size(size)) { Ok(()) } else { Err(Error::UNSUPPORTED_SIZE) }
}

pub(super) struct PhysicalFile {
    file: File,
    length: Mutex<u64>,
}

/// Behind `ze_physical_mem_handle_t`.
pub struct PhysicalMemory {
    file: Arc<PhysicalFile>,
    offset: u64,
    size: usize,
    device: DeviceId,
    _charge: Charge,
}

impl Drop for PhysicalMemory {
    fn drop(&mut self) {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(&self.file.file, punch, self.offset, self.size as u64);
    }
}

struct Mapping {
    device: DeviceId,
    /// The access to each of its small pages.
    access: Vec<ze_memory_access_attribute_t>,
}

/// What is mapped into one virtual range, by address.
#[derive(Default)]
pub(super) struct Mappings(BTreeMap<Address, Mapping>);

impl Mappings {
    fn holding(&self, address: Address) -> Option<(Address, &Mapping)> {
        let (&base, mapping) = self.0.range(..=address).next_back()?;
        ((address - base) / PAGE < mapping.access.len()).then_some((base, mapping))
    }

    fn access(&self, address: Address) -> Option<ze_memory_access_attribute_t> {
        self.holding(address).map(|(base, mapping)| mapping.access[(address - base) / PAGE])
    }

    pub(super) fn allow(&self, range: Range<Address>, writes: bool) -> bool {
        (range.start / PAGE * PAGE..range.end).step_by(PAGE).all(|page| match self.access(page) {
            Some(ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE) => true,
            Some(ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY) => !writes,
            _ => false,
        })
    }

    pub(super) fn query(&self, address: Address, range: AllocationInfo) -> Option<AllocationInfo> {
        let (base, mapping) = self.holding(address)?;
        let size = mapping.access.len() * PAGE;
        Some(AllocationInfo { device: Some(mapping.device), base, size, page_size: page_size(size) as u64, ..range })
    }
}

fn host_range(address: Address, size: usize) -> Range<usize> {
    address & !DEVICE_TAG..(address & !DEVICE_TAG) + size
}

impl Memory {
    pub(crate) fn create_physical(&self, device: DeviceId, size: usize) -> Result<PhysicalMemory> {
        whole_pages(size)?;
        let charge = self.charge(Some(device), size)?;
        let file = self.physical_file()?;
        let mut length = file.length.lock();
        let offset = *length;
        file.file.set_len(offset.saturating_add(size as u64)).map_err(exhausted)?;
        *length += size as u64;
        drop(length);
        file.file.write_all_at(&[POISON; 4096], offset).map_err(exhausted)?;
        Ok(PhysicalMemory { file, offset, size, device, _charge: charge })
    }

    fn physical_file(&self) -> Result<Arc<PhysicalFile>> {
        let mut current = self.physical_file.lock();
        if let Some(file) = current.upgrade() {
            return Ok(file);
        }
        let file = Arc::new(PhysicalFile { file: memory_file(0)?, length: Mutex::new(0) });
        *current = Arc::downgrade(&file);
        Ok(file)
    }

    pub(crate) fn reserve(&self, size: usize) -> Result<Address> {
        whole_pages(size)?;
        let pages = self.space.reserve(size, page_size(size))?;
        let info = self.describe(MemoryKind::Device, None, pages.range.start, size);
        let mappings = Some(Mutex::default());
        Ok(self.insert(Allocation { info, pages: Some(Arc::new(pages)), mappings, _charge: None }))
    }

    /// Runs `action` on the virtual range that holds all these whole pages.
    fn in_range<T>(
        &self,
        address: Address,
        size: usize,
        action: impl FnOnce(&mut Mappings, &Pages) -> Result<T>,
    ) -> Result<T> {
        if !(address | size).is_multiple_of(PAGE) {
            return Err(Error::UNSUPPORTED_ALIGNMENT);
        }
        let range = self.find(address).ok_or(Error::INVALID_ARGUMENT)?;
        match (&range.mappings, &range.pages) {
            (Some(mappings), Some(pages)) if size <= range.info.size - (address - range.info.base) => {
                action(&mut mappings.lock(), pages)
            }
            _ => Err(Error::INVALID_ARGUMENT),
        }
    }

    pub(crate) fn map(
        &self,
        address: Address,
        size: usize,
        memory: &PhysicalMemory,
        offset: usize,
        access: ze_memory_access_attribute_t,
    ) -> Result {
        whole_pages(size)?;
        if !(address | offset).is_multiple_of(page_size(size)) {
            return Err(Error::UNSUPPORTED_ALIGNMENT);
        }
        if offset.saturating_add(size) > memory.size {
            return Err(Error::INVALID_ARGUMENT);
        }
        self.in_range(address, size, |mappings, pages| {
            let file_offset = memory.offset + offset as u64;
            pages.reservation().map_file(host_range(address, size), memory.file.file.as_fd(), file_offset)?;
            mappings.0.insert(address, Mapping { device: memory.device, access: vec![access; size / PAGE] });
            Ok(())
        })
    }

    pub(crate) fn unmap(&self, address: Address, size: usize) -> Result {
        let _engines_paused = self.in_place.write();
        self.in_range(address, size, |mappings, pages| {
            mappings.0.retain(|base, _| !(address..address + size).contains(base));
            pages.reservation().clear(host_range(address, size))
        })
    }

    pub(crate) fn set_access(&self, address: Address, size: usize, access: ze_memory_access_attribute_t) -> Result {
        self.in_range(address, size, |mappings, _| {
            let range = address..address + size;
            if range.clone().step_by(PAGE).any(|page| mappings.access(page).is_none()) {
                return Err(Error::INVALID_ARGUMENT);
            }
            for (&base, mapping) in mappings.0.range_mut(..range.end) {
                let pages = (base..).step_by(PAGE).zip(&mut mapping.access);
                pages.filter(|(page, _)| range.contains(page)).for_each(|(_, old)| *old = access);
            }
            Ok(())
        })
    }

    /// The access at `address`, and for how many of the `size` bytes it holds.
    pub(crate) fn access(&self, address: Address, size: usize) -> Result<(ze_memory_access_attribute_t, usize)> {
        self.in_range(address, size, |mappings, _| {
            let at = |page| mappings.access(page).unwrap_or(ZE_MEMORY_ACCESS_ATTRIBUTE_NONE);
            let alike = (address..address + size).step_by(PAGE).take_while(|&page| at(page) == at(address)).count();
            Ok((at(address), alike * PAGE))
        })
    }
}
