//! Allocations, and the way from an address that callers hold to the host bytes behind it.
//!
//! A device address is the address of its host pages with a tag in the top bits, so it is unique in the process and
//! the host cannot use it. Unfinished commands share ownership of what they touch, so a free never pulls memory from
//! under an engine.

mod capacity;
mod ipc;
mod pages;
mod ranges;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use process_sync::unranked::{Mutex, RwLock};
use zectx_front::{Address, AllocationDesc, AllocationInfo, DeviceId, Error, MemoryKind, Quirk, Result};

use self::capacity::{Capacity, Charge};
use self::ipc::PoolExport;
pub(crate) use self::ipc::{descriptor_of, handle_for};
pub(crate) use self::pages::pointer;
use self::pages::{AddressSpace, Pages};
pub(crate) use self::ranges::PhysicalMemory;
pub(crate) use self::ranges::page_size;
use self::ranges::{Mappings, PhysicalFile};
use crate::SoftOptions;
use crate::topology::Topology;

const DEVICE_TAG: usize = 0xff00 << 48;
const PAGE: usize = 64 << 10;
const LARGE_PAGE: usize = 2 << 20;
/// The largest allocation that shares its pages with others, and the size of those pages.
const PACKING: (usize, usize) = (4096, PAGE);
/// The same for the pools of Intel's driver.
const POOLING: (usize, usize) = (2 << 20, 16 << 20);
const PACKED_ALIGNMENT: usize = 512;

/// An allocation, an opened or imported block, or a virtual range.
pub(crate) struct Allocation {
    pub(crate) info: AllocationInfo,
    /// `None` for imported host memory, which is the caller's.
    pages: Option<Arc<Pages>>,
    /// Set for a virtual range.
    mappings: Option<Mutex<Mappings>>,
    _charge: Option<Charge>,
}

/// Bytes that a command may touch.
pub(crate) struct Span {
    start: usize,
    /// `None` for the caller's ordinary memory.
    pub(crate) owner: Option<Arc<Allocation>>,
}

impl Span {
    /// The host pointer to `size` of the bytes, from `offset`.
    pub(crate) fn bytes(&self, offset: usize, size: usize, overwritten: bool) -> *mut u8 {
        let start = self.start + offset;
        if let Some(pages) = self.owner.as_ref().and_then(|owner| owner.pages.as_ref()) {
            pages.touch(start..start + size, overwritten);
        }
        pointer(start)
    }
}

/// Pages that small allocations of one kind and device share, and the offset of their unused part.
type Packs = HashMap<(MemoryKind, Option<DeviceId>), (Weak<Pages>, usize)>;

pub(crate) struct Memory {
    options: SoftOptions,
    topology: Arc<Topology>,
    capacity: Arc<Capacity>,
    space: Arc<AddressSpace>,
    allocations: RwLock<BTreeMap<Address, Arc<Allocation>>>,
    packs: Mutex<Packs>,
    pool_exports: Mutex<Vec<PoolExport>>,
    physical_file: Mutex<Weak<PhysicalFile>>,
    next_id: AtomicU64,
    /// Engines read-lock this while they touch memory, and whoever moves pages write-locks it.
    pub(crate) in_place: RwLock<()>,
}

impl Memory {
    pub(crate) fn new(options: &SoftOptions, topology: Arc<Topology>) -> Self {
        Self {
            options: options.clone(),
            topology,
            capacity: Capacity::new(options),
            space: AddressSpace::new(options.reuse_addresses),
            allocations: RwLock::default(),
            packs: Mutex::default(),
            pool_exports: Mutex::default(),
            physical_file: Mutex::default(),
            next_id: AtomicU64::new(1),
            in_place: RwLock::default(),
        }
    }

    pub(crate) fn allocate(&self, desc: &AllocationDesc) -> Result<Address> {
        if let Some((address, size)) = desc.import_host {
            return self.import_host(address, size);
        }
        if desc.kind == MemoryKind::Shared && (desc.export != 0 || desc.import_fd.is_some()) {
            return Err(Error::UNSUPPORTED_FEATURE);
        }
        if let Some((_, descriptor)) = desc.import_fd {
            return self.map_descriptor(descriptor, desc.kind, desc.device, 0, desc.size);
        }
        self.check_size(desc)?;
        let is_pooled = self.topology.info.has_quirk(Quirk::PooledAllocations) && desc.kind != MemoryKind::Shared;
        let packing = if is_pooled { Some(POOLING) } else { self.options.pack_small_allocations.then_some(PACKING) };
        let (pages, start, charge) = match packing {
            Some((limit, pack)) if desc.export == 0 && desc.size.max(desc.alignment) <= limit => {
                self.place_packed(desc, limit.max(PAGE), pack)?
            }
            _ => self.place_alone(desc)?,
        };
        let info = self.describe(desc.kind, desc.device, start, desc.size);
        Ok(self.insert(Allocation { info, pages: Some(pages), mappings: None, _charge: Some(charge) }))
    }

    fn check_size(&self, desc: &AllocationDesc) -> Result {
        let info = &self.topology.info;
        let limit = match desc.device.map(|device| &info.devices[device]) {
            None if !desc.relaxed_limits && info.has_quirk(Quirk::HostAllocationLimit) => {
                info.listed.first().map_or(0, |&first| info.devices[first].max_allocation)
            }
            Some(device) if !desc.relaxed_limits => device.max_allocation,
            Some(device) if !self.options.overcommit => device.memory_size,
            _ => isize::MAX as u64,
        };
        match desc.size as u64 {
            size if size == 0 || size > limit => Err(Error::UNSUPPORTED_SIZE),
            _ if desc.alignment != 0 && !desc.alignment.is_power_of_two() => Err(Error::UNSUPPORTED_ALIGNMENT),
            _ => Ok(()),
        }
    }

    fn place_alone(&self, desc: &AllocationDesc) -> Result<(Arc<Pages>, usize, Charge)> {
        let host = desc.kind == MemoryKind::Host;
        let charge = self.charge(desc.device, desc.size.next_multiple_of(if host { 4096 } else { PAGE }))?;
        let alignment = if host && self.options.ignore_host_alignment { PAGE } else { desc.alignment.max(PAGE) };
        let pages = self.fresh_pages(desc.kind, desc.size, alignment)?;
        if desc.export != 0 && host {
            // Later, other threads of the host might be writing to it.
            pages.share()?;
        }
        let start = pages.range.start;
        Ok((pages, start, charge))
    }

    fn place_packed(
        &self,
        desc: &AllocationDesc,
        alignment: usize,
        pack: usize,
    ) -> Result<(Arc<Pages>, usize, Charge)> {
        let size = desc.size.next_multiple_of(PACKED_ALIGNMENT);
        let charge = self.charge(desc.device, size)?;
        let mut packs = self.packs.lock();
        let (current, used) = packs.entry((desc.kind, desc.device)).or_default();
        let offset = used.next_multiple_of(desc.alignment.max(PACKED_ALIGNMENT));
        let (pages, offset) = match current.upgrade() {
            Some(pages) if offset + size <= pack => (pages, offset),
            _ => (self.fresh_pages(desc.kind, pack, alignment)?, 0),
        };
        if desc.kind == MemoryKind::Host && pack == POOLING.1 {
            // At an export, the host might be writing to the neighbours.
            pages.share()?;
        }
        (*current, *used) = (Arc::downgrade(&pages), offset + size);
        let start = pages.range.start + offset;
        Ok((pages, start, charge))
    }

    fn fresh_pages(&self, kind: MemoryKind, size: usize, alignment: usize) -> Result<Arc<Pages>> {
        let pages = self.space.reserve(size, alignment)?;
        pages.populate(self.tag(kind) != 0)?;
        Ok(Arc::new(pages))
    }

    fn import_host(&self, address: Address, size: usize) -> Result<Address> {
        let end = address.checked_add(size).filter(|_| size > 0).ok_or(Error::UNSUPPORTED_SIZE)?;
        let mut allocations = self.allocations.write();
        let below_end = allocations.range(..end).next_back();
        let overlaps = below_end.is_some_and(|(base, other)| base + other.info.size > address);
        if overlaps || !(address | size).is_multiple_of(rustix::param::page_size()) {
            return Err(Error::INVALID_ARGUMENT);
        }
        let info = self.describe(MemoryKind::Host, None, address, size);
        allocations.insert(address, Arc::new(Allocation { info, pages: None, mappings: None, _charge: None }));
        Ok(address)
    }

    fn charge(&self, device: Option<DeviceId>, bytes: usize) -> Result<Charge> {
        self.capacity.charge(device.map(|device| &self.topology.tiles[device][..]), bytes as u64)
    }

    fn tag(&self, kind: MemoryKind) -> usize {
        if kind == MemoryKind::Device && self.options.tag_device_pointers && !self.options.spirv {
            DEVICE_TAG
        } else {
            0
        }
    }

    fn describe(&self, kind: MemoryKind, device: Option<DeviceId>, start: usize, size: usize) -> AllocationInfo {
        let page_size = match kind {
            MemoryKind::Host if size >= LARGE_PAGE => LARGE_PAGE,
            MemoryKind::Host => 4096,
            _ => PAGE,
        } as u64;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        AllocationInfo { kind, device, base: start | self.tag(kind), size, id, page_size }
    }

    fn insert(&self, allocation: Allocation) -> Address {
        let base = allocation.info.base;
        self.allocations.write().insert(base, Arc::new(allocation));
        base
    }

    /// Forgets an allocation. Its bytes come back when the last command that uses it has ended too.
    pub(crate) fn remove(&self, base: Address) -> Result<Weak<Allocation>> {
        let removed = self.allocations.write().remove(&base);
        if let Some(pool) = removed.as_deref().and_then(|allocation| self.pool_of(allocation)) {
            self.count_put(|export| export.is_of(pool));
        }
        removed.as_ref().map(Arc::downgrade).ok_or(Error::INVALID_ARGUMENT)
    }

    pub(crate) fn find(&self, address: Address) -> Option<Arc<Allocation>> {
        let allocations = self.allocations.read();
        let (base, allocation) = allocations.range(..=address).next_back()?;
        (address - base < allocation.info.size).then(|| allocation.clone())
    }

    pub(crate) fn query(&self, address: Address) -> Option<AllocationInfo> {
        let allocation = self.find(address)?;
        match &allocation.mappings {
            Some(mappings) => mappings.lock().query(address, allocation.info),
            None => Some(allocation.info),
        }
    }

    /// Finds the bytes at an address. What the driver never handed out is taken for the caller's ordinary memory.
    pub(crate) fn span(&self, address: Address, size: usize, writes: bool) -> Result<Span> {
        match self.find(address) {
            Some(owner) => owner.span(address, size, writes),
            None if size > 0 && (address & DEVICE_TAG != 0 || self.space.was_freed(address)) => {
                Err(Error::INVALID_ARGUMENT)
            }
            None => Ok(Span { start: address, owner: None }),
        }
    }

    pub(crate) fn free_on(&self, tile: usize) -> u64 {
        self.capacity.free_on(tile)
    }
}

impl Allocation {
    /// Whether it is memory of another owner, or a virtual range.
    pub(crate) fn is_imported(&self) -> bool {
        self._charge.is_none()
    }

    pub(crate) fn span(self: Arc<Self>, address: Address, size: usize, writes: bool) -> Result<Span> {
        let inside = address.checked_sub(self.info.base).and_then(|offset| self.info.size.checked_sub(offset));
        let allowed = |mappings: &Mutex<Mappings>| mappings.lock().allow(address..address + size, writes);
        if inside.is_some_and(|rest| size <= rest) && self.mappings.as_ref().is_none_or(allowed) {
            Ok(Span { start: address & !DEVICE_TAG, owner: Some(self) })
        } else {
            Err(Error::INVALID_ARGUMENT)
        }
    }
}
