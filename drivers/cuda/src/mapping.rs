//! Virtual and physical memory.
//!
//! CUDA maps a physical allocation only from its start, and unmaps only whole mappings, where Level Zero allows any
//! run of pages. So each page is a physical allocation and a mapping of its own.

use std::collections::BTreeMap;

use level_zero_sys::*;
use zectx_front::{Address, AllocationInfo, Error, MemoryKind, Result};

use crate::allocation::describe;
use crate::gpu::Gpu;
use crate::sys::{self, CUmemAccessDesc, CUmemAllocationProp, CUmemGenericAllocationHandle, CUmemLocation, output};

impl Gpu {
    fn location(&self) -> CUmemLocation {
        CUmemLocation { type_: sys::CU_MEM_LOCATION_TYPE_DEVICE, id: self.raw }
    }

    fn physical_properties(&self) -> CUmemAllocationProp {
        CUmemAllocationProp {
            type_: sys::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: self.location(),
            ..Default::default()
        }
    }

    pub(crate) fn virtual_page_size(&'static self) -> Result<usize> {
        let (_current, properties) = (self.enter()?, self.physical_properties());
        // SAFETY: Both pointers are valid.
        output(|size| unsafe {
            (self.cu.cuMemGetAllocationGranularity)(size, &properties, sys::CU_MEM_ALLOC_GRANULARITY_MINIMUM)
        })
    }

    pub(crate) fn reserve(&'static self, hint: Address, size: usize) -> Result<Address> {
        let (_current, page) = (self.enter()?, self.virtual_page_size()?);
        count_pages(size, page)?;
        // SAFETY: The output is valid, and a reservation replaces no mapping.
        output(|address| unsafe { (self.cu.cuMemAddressReserve)(address, size, page, hint / page * page, 0) })
    }

    pub(crate) fn unreserve(&'static self, address: Address, size: usize) -> Result {
        let _current = self.enter()?;
        // SAFETY: CUDA checks that this is a whole reservation.
        unsafe { (self.cu.cuMemAddressFree)(address, size) }.check()
    }
}

fn count_pages(size: usize, page: usize) -> Result<usize> {
    match size {
        0 => Err(Error::UNSUPPORTED_SIZE),
        _ if !size.is_multiple_of(page) => Err(Error::UNSUPPORTED_ALIGNMENT),
        _ => Ok(size / page),
    }
}

/// Device memory without an address.
pub struct PhysicalMemory {
    gpu: &'static Gpu,
    page_size: usize,
    pages: Vec<CUmemGenericAllocationHandle>,
}

impl PhysicalMemory {
    pub(crate) fn new(gpu: &'static Gpu, size: usize) -> Result<Self> {
        let (_current, properties) = (gpu.enter()?, gpu.physical_properties());
        let mut memory = Self { gpu, page_size: gpu.virtual_page_size()?, pages: Vec::new() };
        let count = count_pages(size, memory.page_size)?;
        // Without this, a request that cannot succeed would first take all that is free.
        if size as u64 > gpu.free_memory()? {
            return Err(Error::OUT_OF_DEVICE_MEMORY);
        }
        for _ in 0..count {
            // SAFETY: Both pointers are valid.
            memory.pages.push(output(|page| unsafe { (gpu.cu.cuMemCreate)(page, memory.page_size, &properties, 0) })?);
        }
        Ok(memory)
    }
}

impl Drop for PhysicalMemory {
    fn drop(&mut self) {
        let Ok(_current) = self.gpu.enter() else { return };
        for &page in &self.pages {
            // SAFETY: The page is ours, and CUDA keeps one that is still mapped until it is unmapped.
            let _ = unsafe { (self.gpu.cu.cuMemRelease)(page) };
        }
    }
}

struct MappedPage {
    gpu: &'static Gpu,
    size: usize,
    access: ze_memory_access_attribute_t,
    /// The whole range that was mapped in one call.
    mapping: AllocationInfo,
}

/// The mapped pages of one context, by address.
#[derive(Default)]
pub(crate) struct Mappings(BTreeMap<Address, MappedPage>);

impl Mappings {
    /// Maps pages without access.
    pub(crate) fn map(&mut self, address: Address, size: usize, memory: &PhysicalMemory, offset: usize) -> Result {
        let (gpu, page_size) = (memory.gpu, memory.page_size);
        if !address.is_multiple_of(page_size) || !offset.is_multiple_of(page_size) {
            return Err(Error::UNSUPPORTED_ALIGNMENT);
        }
        let pages = memory.pages.get(offset / page_size..).unwrap_or_default();
        let pages = pages.get(..count_pages(size, page_size)?).ok_or(Error::INVALID_ARGUMENT)?;
        let (_current, mapping) = (gpu.enter()?, describe(MemoryKind::Device, Some(gpu.id), address, size));
        for (index, &page) in pages.iter().enumerate() {
            let at = address.wrapping_add(index * page_size);
            // SAFETY: The page is alive, and CUDA checks that the address is reserved and not mapped.
            if let Err(error) = unsafe { (gpu.cu.cuMemMap)(at, page_size, 0, page, 0) }.check() {
                let _ = self.unmap(address, index * page_size);
                return Err(error);
            }
            self.0.insert(at, MappedPage { gpu, size: page_size, access: ZE_MEMORY_ACCESS_ATTRIBUTE_NONE, mapping });
        }
        Ok(())
    }

    /// Checks that whole mapped pages make up the range, and gives them.
    fn pages(&mut self, address: Address, size: usize) -> Result<impl Iterator<Item = (&Address, &mut MappedPage)>> {
        let range = address..address.checked_add(size).ok_or(Error::UNSUPPORTED_SIZE)?;
        let end =
            self.0.range(range.clone()).try_fold(address, |next, (&at, page)| (at == next).then_some(at + page.size));
        if size == 0 || end != Some(range.end) { Err(Error::INVALID_ARGUMENT) } else { Ok(self.0.range_mut(range)) }
    }

    pub(crate) fn unmap(&mut self, address: Address, size: usize) -> Result {
        let pages: Vec<_> = self.pages(address, size)?.map(|(&at, page)| (at, page.size, page.gpu)).collect();
        for (at, size, gpu) in pages {
            let _current = gpu.enter()?;
            // SAFETY: This is exactly one of our mappings.
            unsafe { (gpu.cu.cuMemUnmap)(at, size) }.check()?;
            self.0.remove(&at);
        }
        Ok(())
    }

    /// Sets the access of the pages' own GPU, and of those among `users` that can reach it.
    pub(crate) fn set_access(
        &mut self,
        address: Address,
        size: usize,
        access: ze_memory_access_attribute_t,
        users: &[&Gpu],
    ) -> Result {
        let flags = match access {
            ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE => sys::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY => sys::CU_MEM_ACCESS_FLAGS_PROT_READ,
            _ => sys::CU_MEM_ACCESS_FLAGS_PROT_NONE,
        };
        for (&at, page) in self.pages(address, size)?.filter(|(_, page)| page.access != access) {
            let (owner, _current) = (page.gpu, page.gpu.enter()?);
            let peers = users.iter().copied().filter(|user| user.info.peers.contains(&owner.id));
            let grant = |gpu: &Gpu| CUmemAccessDesc { location: gpu.location(), flags };
            let grants: Vec<_> = peers.chain([owner]).map(grant).collect();
            // SAFETY: This is one of our mappings, and the count is the array's.
            unsafe { (owner.cu.cuMemSetAccess)(at, page.size, grants.as_ptr(), grants.len()) }.check()?;
            page.access = access;
        }
        Ok(())
    }

    /// The access at `address`, and for how many of `size` bytes it holds. A page that is not mapped has none.
    pub(crate) fn access(&self, address: Address, size: usize, page: usize) -> (ze_memory_access_attribute_t, usize) {
        let at = |offset| self.0.get(&address.wrapping_add(offset));
        let access = |offset| at(offset).map_or(ZE_MEMORY_ACCESS_ATTRIBUTE_NONE, |page| page.access);
        (access(0), (0..size).step_by(page).find(|&offset| access(offset) != access(0)).unwrap_or(size))
    }

    pub(crate) fn find(&self, address: Address) -> Option<AllocationInfo> {
        let (at, page) = self.0.range(..=address).next_back()?;
        (address - at < page.size).then_some(page.mapping)
    }
}
