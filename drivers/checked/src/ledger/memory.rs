//! The rules about memory: bounds, reach, residency and release.

use level_zero_sys::*;
use zectx_front::{Address, AllocationDesc, DeviceId, FreePolicy, MemoryKind};

use super::{Id, Ledger, NodeId, Verdict, refusal, require};
use crate::{AllocationInfo, AllocationKind, MemoryUse, ObjectKind};

/// How a block came to be, which says how it must end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Allocated {
        exportable: bool,
    },
    ImportedHost,
    ImportedDescriptor,
    /// From an IPC handle, with the exporter's block if this driver has it.
    Opened(Option<Id>),
    /// Physical memory in a virtual range.
    Mapped(Id),
}

pub(super) struct Block {
    pub(super) id: Id,
    pub(super) kind: MemoryKind,
    pub(super) size: usize,
    device: Option<DeviceId>,
    pub(super) origin: Origin,
    resident_on: Vec<DeviceId>,
    /// Opens that gave this very address again, as CUDA does within one process.
    pub(super) reopened: usize,
}

fn public(kind: MemoryKind) -> AllocationKind {
    match kind {
        MemoryKind::Host => AllocationKind::Host,
        MemoryKind::Device => AllocationKind::Device,
        MemoryKind::Shared => AllocationKind::Shared,
    }
}

impl Ledger {
    pub(crate) fn check_allocation(&self, context: Id, desc: &AllocationDesc) -> Verdict {
        let AllocationDesc { size, alignment, ordinal, .. } = *desc;
        require!(size > 0, Argument, UNSUPPORTED_SIZE, "the size is 0");
        let aligned = alignment == 0 || alignment.is_power_of_two();
        require!(aligned, Argument, UNSUPPORTED_ALIGNMENT, "the alignment {alignment} is no power of two");
        require!(ordinal == 0, Argument, INVALID_ARGUMENT, "the device has no memory of ordinal {ordinal}");
        desc.device.map_or(Ok(()), |device| self.check_device(context, device))
    }

    /// Enters memory that commands can name. Its parent is a context, or for a mapping its range.
    pub(crate) fn add_block(
        &mut self,
        parent: Id,
        origin: Origin,
        (kind, device): (MemoryKind, Option<DeviceId>),
        (base, size): (Address, usize),
    ) {
        if let (Origin::Opened(_), Some(block)) = (origin, self.blocks.get_mut(&base)) {
            block.reopened += 1;
            return;
        }
        let id = match origin {
            Origin::Allocated { .. } | Origin::ImportedDescriptor => self.create(ObjectKind::Allocation, Some(parent)),
            Origin::ImportedHost => self.create(ObjectKind::HostImport, Some(parent)),
            Origin::Opened(_) => self.create(ObjectKind::IpcMapping, Some(parent)),
            Origin::Mapped(_) => self.create(ObjectKind::VirtualMapping, Some(parent)),
        };
        if let Origin::Allocated { .. } = origin {
            self.count_bytes(id, public(kind), device, size);
        }
        self.blocks.insert(base, Block { id, kind, size, device, origin, resident_on: Vec::new(), reopened: 0 });
    }

    fn totals(&mut self, kind: AllocationKind, device: Option<DeviceId>, change: impl Fn(&mut MemoryUse)) {
        let keys = [(None, None), (Some(kind), None)].into_iter().chain(device.map(|_| (Some(kind), device)));
        keys.for_each(|key| change(self.memory.entry(key).or_default()));
    }

    pub(super) fn count_bytes(&mut self, id: Id, kind: AllocationKind, device: Option<DeviceId>, size: usize) {
        self.object_mut(id).bytes = Some((kind, device, size));
        self.totals(kind, device, |total| {
            total.allocations += 1;
            total.bytes += size;
            total.peak_bytes = total.peak_bytes.max(total.bytes);
        });
    }

    pub(super) fn uncount_bytes(&mut self, kind: AllocationKind, device: Option<DeviceId>, size: usize) {
        self.totals(kind, device, |total| {
            total.allocations -= 1;
            total.bytes -= size;
        });
    }

    pub(crate) fn memory_use(&self, kind: Option<AllocationKind>, device: Option<DeviceId>) -> MemoryUse {
        self.memory.get(&(kind, device)).copied().unwrap_or_default()
    }

    pub(super) fn block_at(&self, address: Address) -> Option<(Address, &Block)> {
        let (&base, block) = self.blocks.range(..=address).next_back()?;
        (address - base < block.size).then_some((base, block))
    }

    pub(crate) fn allocation_info(&self, address: Address) -> Option<AllocationInfo> {
        let (base, block) = self.block_at(address)?;
        Some(AllocationInfo {
            base,
            size: block.size,
            kind: public(block.kind),
            device: block.device.map_or(std::ptr::null_mut(), |device| self.device_handle(device)),
            resident_on: block.resident_on.iter().map(|&device| self.device_handle(device)).collect(),
        })
    }

    /// The context's block that starts at `address`.
    pub(super) fn block_based_at(&self, context: Id, address: Address) -> Verdict<&Block> {
        let unknown = || refusal!(Lifetime, INVALID_ARGUMENT, "{address:#x} was freed already, or never allocated");
        let (base, block) = self.block_at(address).ok_or_else(unknown)?;
        require!(base == address, Bounds, INVALID_ARGUMENT, "{address:#x} is inside the allocation at {base:#x}");
        self.check_same_context(context, block.id)?;
        Ok(block)
    }

    /// The bases of the blocks that hold these bytes, all within `device`'s reach. None for ordinary host memory.
    pub(super) fn blocks_for(&self, device: DeviceId, address: Address, size: usize) -> Verdict<Vec<Address>> {
        let end = address.saturating_add(size);
        let (mut bases, mut next) = (Vec::new(), address);
        while let Some((base, block)) = self.block_at(next).filter(|_| next < end) {
            let owner = block.device.filter(|_| block.kind == MemoryKind::Device);
            let reachable = owner.is_none_or(|owner| self.reaches(device, owner));
            require!(reachable, Ownership, INVALID_ARGUMENT, "the device cannot reach the memory at {next:#x}");
            bases.push(base);
            next = base + block.size;
            // Only mappings continue in their neighbours.
            if !matches!(block.origin, Origin::Mapped(_)) {
                break;
            }
        }
        if bases.is_empty() && size > 0 {
            require!(address >> 56 == 0, Lifetime, INVALID_ARGUMENT, "no device memory is live at {address:#x}");
        } else {
            require!(next >= end, Bounds, INVALID_SIZE, "{size} bytes at {address:#x} pass the end at {next:#x}");
        }
        Ok(bases)
    }

    /// Checks a free, and gives the work that a blocking one waits for.
    pub(crate) fn free(
        &mut self,
        context: Id,
        address: Address,
        policy: FreePolicy,
        fails: bool,
    ) -> Verdict<Vec<NodeId>> {
        let &Block { id, origin, .. } = self.block_based_at(context, address)?;
        require!(!matches!(origin, Origin::Opened(_)), Sharing, INVALID_ARGUMENT, "opened memory is closed, not freed");
        require!(!matches!(origin, Origin::Mapped(_)), Argument, INVALID_ARGUMENT, "a mapping is unmapped, not freed");
        let open = self.any_block_from(ObjectKind::IpcMapping, Origin::Opened(Some(id)));
        require!(!open, Sharing, HANDLE_OBJECT_IN_USE, "an importer still has the memory open");
        if policy == FreePolicy::Default {
            self.check_idle(id)?;
        }
        let exports: Vec<_> = self.exports.extract_if(.., |export| export.block == id).collect();
        exports.into_iter().for_each(|export| self.end(export.id, false));
        self.end_block(address, fails);
        let waits = policy == FreePolicy::Blocking;
        Ok(self.graph.users_of(id).filter(|_| waits).map(|(node, _)| node).collect())
    }

    pub(super) fn end_block(&mut self, base: Address, fails: bool) {
        self.end(self.blocks[&base].id, fails);
        if !fails {
            self.blocks.remove(&base);
        }
    }

    /// Whether a block that still counts has this origin.
    fn any_block_from(&self, kind: ObjectKind, origin: Origin) -> bool {
        self.census.get(&kind).is_some_and(|count| count.now > 0)
            && self.blocks.values().any(|block| block.origin == origin && !self.objects[&block.id].written_off)
    }

    pub(super) fn is_mapped(&self, id: Id) -> bool {
        self.objects[&id].kind == ObjectKind::PhysicalMemory
            && self.any_block_from(ObjectKind::VirtualMapping, Origin::Mapped(id))
    }

    pub(crate) fn set_resident(
        &mut self,
        context: Id,
        device: DeviceId,
        (address, size): (Address, usize),
        resident: bool,
    ) -> Verdict {
        self.check_device(context, device)?;
        let bases = self.blocks_for(device, address, size)?;
        require!(!bases.is_empty(), Bounds, INVALID_ARGUMENT, "no allocation holds {size} bytes at {address:#x}");
        for id in bases.iter().map(|base| self.blocks[base].id) {
            self.check_same_context(context, id)?;
            let used = !resident && !self.lost && self.graph.users_of(id).any(|(_, node)| node.device == device);
            require!(!used, Lifetime, HANDLE_OBJECT_IN_USE, "the device may still refer to the memory at {address:#x}");
        }
        for base in bases {
            if let Some(block) = self.blocks.get_mut(&base) {
                block.resident_on.retain(|&other| other != device);
                block.resident_on.extend(resident.then_some(device));
            }
        }
        Ok(())
    }

    pub(crate) fn indirect_access(
        &self,
        device: DeviceId,
        flags: ze_kernel_indirect_access_flags_t,
        address: Address,
        size: usize,
    ) -> Verdict {
        let known = self.block_at(address).is_some();
        require!(known, Bounds, INVALID_ARGUMENT, "a kernel touched {address:#x}, which is in no live allocation");
        for block in self.blocks_for(device, address, size)?.iter().map(|base| &self.blocks[base]) {
            let flag = match block.kind {
                MemoryKind::Host => ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST,
                MemoryKind::Device => ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE,
                MemoryKind::Shared => ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED,
            };
            require!(
                flags & flag != 0 || block.resident_on.iter().any(|&owner| self.serves(owner, device)),
                Residency,
                INVALID_ARGUMENT,
                "a kernel reached {address:#x}, which is neither resident nor covered by its indirect-access flags"
            );
        }
        Ok(())
    }
}
