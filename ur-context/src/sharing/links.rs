//! Which devices of a platform can reach each other's memory, and so which way a copy goes.
//!
//! The driver is asked about each pair once. Later answers are one relaxed load.

use std::sync::atomic::{AtomicU8, Ordering};

use level_zero::MemoryType;

use crate::context::ContextInner;
use crate::{Device, Error, Result};

const UNKNOWN: u8 = 0;
const NO: u8 = 1;
const YES: u8 = 2;

/// A yes-or-no answer that is worked out on first need. A failure is not remembered.
#[derive(Default)]
pub(super) struct Answer(AtomicU8);

impl Answer {
    pub(super) fn table(length: usize) -> Box<[Self]> {
        (0..length).map(|_| Self::default()).collect()
    }

    #[inline]
    fn get_or_ask(&self, ask: impl FnOnce() -> Result<bool>) -> Result<bool> {
        match self.0.load(Ordering::Relaxed) {
            UNKNOWN => ask().inspect(|&yes| self.0.store(if yes { YES } else { NO }, Ordering::Relaxed)),
            known => Ok(known == YES),
        }
    }
}

impl Device {
    /// Whether commands on this device can reach the memory of `owner` directly. A device reaches its own memory, and
    /// that of any device which it is part of.
    ///
    /// # Errors
    ///
    /// The driver fails to answer.
    pub fn can_access_peer(&self, owner: &Self) -> Result<bool> {
        let platform = self.platform();
        if platform != owner.platform() {
            return Ok(false);
        }
        platform.sharing().links[self.slot() * platform.slots() + owner.slot()].get_or_ask(|| {
            if platform.native().is_inherited() {
                return Err(Error::Forked);
            }
            Ok(self.is_within(&owner.whole()) || self.native().can_access(owner.native())?)
        })
    }

    /// The device whose native handle this one uses: itself, unless it is a compute slice.
    pub(super) fn whole(&self) -> Self {
        self.platform().device_at(self.slot())
    }
}

/// [`Device::can_access_peer`], for callers that have a way round: a failure to find out counts as no.
pub(crate) fn reaches(on: &Device, owner: &Device) -> bool {
    on.can_access_peer(owner).unwrap_or(false)
}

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

/// The way for a copy on the device `on`. A direct copy needs no residency call, since it names both ends.
#[inline]
pub(crate) fn route(context: &ContextInner, on: &Device, dst: *const u8, src: *const u8) -> Route {
    if context.sharing.reaches_all[on.slot()].get_or_ask(|| reaches_all(context, on)).unwrap_or(false) {
        return Route::default();
    }
    let unreachable = |address| owner_of(context, address).filter(|owner| !reaches(on, owner));
    Route { src_owner: unreachable(src), dst_owner: unreachable(dst) }
}

#[cold]
fn reaches_all(context: &ContextInner, on: &Device) -> Result<bool> {
    let devices = (0..context.platform.slots()).map(|slot| context.platform.device_at(slot));
    for owner in devices.filter(|device| context.sharing.residency.covers(device)) {
        if !on.can_access_peer(&owner)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The device that owns an address. Memory that an embedder took from the native context has one too.
fn owner_of(context: &ContextInner, address: *const u8) -> Option<Device> {
    if let Some(block) = context.handle()?.block_info(address) {
        return block.device;
    }
    let properties = context.native.allocation_properties(address).ok()??;
    context.platform.device_from_native(properties.device).filter(|_| properties.memory != MemoryType::Host)
}
