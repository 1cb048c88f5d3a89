//! Which way a copy goes, given who owns its ends.

use level_zero::MemoryType;

use super::Memory;
use super::pool_set::Label;
use crate::{Device, MemoryKind, Result};

/// The owners of those ends of a copy that the copying device cannot reach. Each must move its end through the host.
#[derive(Debug, Default)]
pub(crate) struct Route {
    pub(crate) src_owner: Option<Device>,
    pub(crate) dst_owner: Option<Device>,
}

impl Route {
    #[inline]
    pub(crate) fn is_direct(&self) -> bool {
        self.src_owner.is_none() && self.dst_owner.is_none()
    }
}

impl Memory {
    /// The way for a copy on the device `on`. A direct copy needs no residency call, since it names both ends.
    #[inline]
    pub(crate) fn route(&self, on: &Device, dst: *const u8, src: *const u8) -> Result<Route> {
        if self.is_all_within_reach(on) {
            return Ok(Route::default());
        }
        let unreachable = |address| self.owner_at(address).map(|owner| owner.filter(|owner| !on.reaches(owner)));
        Ok(Route { src_owner: unreachable(src)?, dst_owner: unreachable(dst)? })
    }

    /// Whether a device is known to reach all memory of the context.
    #[inline]
    pub(crate) fn is_all_within_reach(&self, on: &Device) -> bool {
        self.reaches_all[on.slot()].get_or_ask(|| self.ask_about_reach(on)).unwrap_or(false)
    }

    #[cold]
    fn ask_about_reach(&self, on: &Device) -> Result<bool> {
        for owner in self.scope.whole_devices() {
            if !on.can_access_peer(&owner)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether one of two addresses is in device memory, and the other in pinned host memory.
    pub(crate) fn is_between_device_and_pinned(&self, first: *const u8, second: *const u8) -> bool {
        let other = match self.type_at(first) {
            Some(MemoryType::Device) => MemoryType::Host,
            Some(MemoryType::Host) => MemoryType::Device,
            _ => return false,
        };
        self.type_at(second) == Some(other)
    }

    /// `None` for pageable memory, and if the driver will not say.
    #[inline]
    pub(crate) fn type_at(&self, address: *const u8) -> Option<MemoryType> {
        match self.heap.block_info(address) {
            Some(block) => Some(type_of(Label::unpack(block.label).kind)),
            None => self.locate_unpooled(address).ok()?.map(|(memory, _)| memory),
        }
    }

    /// The device that owns the memory at an address, if any does.
    fn owner_at(&self, address: *const u8) -> Result<Option<Device>> {
        match self.find_block(address) {
            Some(block) => Ok(block.device),
            None => Ok(self.locate_unpooled(address)?.and_then(|(_, owner)| owner)),
        }
    }

    /// The type and the owner of memory that no pool holds. Only the driver knows what an embedder took from the native
    /// context.
    fn locate_unpooled(&self, address: *const u8) -> Result<Option<(MemoryType, Option<Device>)>> {
        if let Some(found) = self.outside.find(address.addr()) {
            return Ok(Some((type_of(found.kind), found.device)));
        }
        let Some(properties) = self.scope.native().allocation_properties(address)? else { return Ok(None) };
        let owner = self.scope.platform().device_from_native(properties.device);
        Ok(Some((properties.memory, owner.filter(|_| properties.memory != MemoryType::Host))))
    }
}

fn type_of(kind: MemoryKind) -> MemoryType {
    match kind {
        MemoryKind::Device => MemoryType::Device,
        MemoryKind::Host => MemoryType::Host,
        MemoryKind::Shared | MemoryKind::SharedReadOnly => MemoryType::Shared,
    }
}
