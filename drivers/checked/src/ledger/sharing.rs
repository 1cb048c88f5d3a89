//! The rules about exported, opened, virtual and physical memory.

use zectx_front::{Address, DeviceId, IpcHandle, MemoryKind, Quirk};

use super::memory::Block;
use super::{Id, Ledger, Origin, Verdict, refusal, require};
use crate::{AllocationKind, ObjectKind};

pub(super) struct Export {
    pub(super) id: Id,
    pub(super) block: Id,
    handle: IpcHandle,
}

impl Ledger {
    pub(crate) fn check_descriptor_export(&self, context: Id, address: Address) -> Verdict {
        let Some((_, block)) = self.block_at(address) else { return Ok(()) };
        let asked = block.origin != Origin::Allocated { exportable: false };
        require!(asked, Sharing, UNSUPPORTED_FEATURE, "export was not asked for when the memory was allocated");
        self.check_same_context(context, block.id)
    }

    pub(crate) fn check_export(&self, context: Id, address: Address) -> Verdict<Id> {
        Ok(self.block_based_at(context, address)?.id)
    }

    pub(crate) fn add_export(&mut self, context: Id, block: Id, handle: IpcHandle) {
        let id = self.create(ObjectKind::IpcExport, Some(context));
        self.exports.push(Export { id, block, handle });
    }

    pub(crate) fn put(&mut self, handle: &IpcHandle, fails: bool) -> Verdict {
        let matching = self.exports.iter().enumerate().filter(|(_, export)| export.handle == *handle);
        let (index, &Export { id, .. }) = matching
            .min_by_key(|(_, export)| self.objects[&export.id].written_off)
            .ok_or_else(|| refusal!(Sharing, INVALID_ARGUMENT, "the handle was put already, or its memory freed"))?;
        self.end(id, fails);
        if !fails {
            self.exports.swap_remove(index);
        }
        Ok(())
    }

    /// The origin of memory opened from this handle. An importer replaces its first four bytes, the descriptor.
    pub(crate) fn opened_from(&self, handle: &IpcHandle) -> Origin {
        Origin::Opened(self.exports.iter().find(|export| export.handle[4..] == handle[4..]).map(|export| export.block))
    }

    pub(crate) fn close(&mut self, context: Id, address: Address, fails: bool) -> Verdict {
        if let Some(block) = self.blocks.get_mut(&address).filter(|block| block.reopened > 0) {
            block.reopened -= 1;
            return Ok(());
        }
        let &Block { id, origin, .. } = self.block_based_at(context, address)?;
        require!(matches!(origin, Origin::Opened(_)), Sharing, INVALID_ARGUMENT, "the memory was not opened by IPC");
        self.check_idle(id)?;
        self.end_block(address, fails);
        Ok(())
    }

    pub(crate) fn add_physical(&mut self, context: Id, device: Option<DeviceId>, size: usize) -> Id {
        let id = self.create(ObjectKind::PhysicalMemory, Some(context));
        self.count_bytes(
            id,
            if device.is_some() { AllocationKind::Device } else { AllocationKind::Host },
            device,
            size,
        );
        id
    }

    pub(crate) fn add_range(&mut self, context: Id, address: Address, size: usize) {
        let id = self.create(ObjectKind::VirtualRange, Some(context));
        self.ranges.insert(address, (id, size));
    }

    pub(crate) fn free_range(&mut self, context: Id, address: Address, size: usize, fails: bool) -> Verdict {
        let range = self.ranges.get(&address).filter(|(_, reserved)| *reserved == size);
        let &(id, _) = range.ok_or_else(|| refusal!(Bounds, INVALID_ARGUMENT, "no such range is reserved"))?;
        self.check_same_context(context, id)?;
        self.release(id, fails)?;
        if !fails {
            self.ranges.remove(&address);
            self.blocks.extract_if(address..address + size, |_, _| true).for_each(drop);
        }
        Ok(())
    }

    /// Checks that `physical` may be mapped here, and gives the range.
    pub(crate) fn check_mapping(&self, context: Id, address: Address, size: usize, physical: Id) -> Verdict<Id> {
        let end = address.saturating_add(size);
        let range = self.ranges.range(..=address).next_back().filter(|(base, (_, size))| end - **base <= *size);
        let (_, &(id, _)) = range.ok_or_else(|| refusal!(Bounds, INVALID_ARGUMENT, "no reserved range holds it"))?;
        let free = self.block_at(address).is_none() && self.blocks.range(address..end).next().is_none();
        require!(free, Bounds, INVALID_ARGUMENT, "a part of the {size} bytes at {address:#x} is mapped already");
        let taken = self.info.has_quirk(Quirk::SingleMapping) && self.is_mapped(physical);
        require!(!taken, Sharing, INVALID_ARGUMENT, "the physical memory is mapped elsewhere already");
        self.check_same_context(context, physical)?;
        self.check_same_context(context, id).map(|()| id)
    }

    pub(crate) fn add_mapping(&mut self, range: Id, physical: Id, address: Address, size: usize) {
        let device = self.objects[&physical].bytes.and_then(|(_, device, _)| device);
        let kind = if device.is_some() { MemoryKind::Device } else { MemoryKind::Host };
        self.add_block(range, Origin::Mapped(physical), (kind, device), (address, size));
    }

    pub(crate) fn unmap(&mut self, context: Id, address: Address, size: usize, fails: bool) -> Verdict {
        let (mut bases, mut next) = (Vec::new(), address);
        while next - address < size {
            let block = self.block_based_at(context, next)?;
            require!(matches!(block.origin, Origin::Mapped(_)), Bounds, INVALID_ARGUMENT, "{next:#x} is no mapping");
            self.check_idle(block.id)?;
            bases.push(next);
            next += block.size;
        }
        require!(next - address == size, Bounds, INVALID_ARGUMENT, "the range ends inside a mapping");
        bases.into_iter().for_each(|base| self.end_block(base, fails));
        Ok(())
    }
}
