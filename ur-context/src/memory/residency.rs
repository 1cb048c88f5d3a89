//! Keeps every driver allocation resident where the settings and the peer grants want it.
//!
//! A platform has one ledger for all its contexts, because a grant is between devices. Unless a grant is changing, each
//! entry is resident on exactly the devices that [`Entry::wanted`] names. An entry leaves before its memory is freed, so a
//! grant never touches freed memory. Residency changes under an entry's own lock, and never under the ledger's.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use level_zero::sys::ZE_RESULT_ERROR_INVALID_ARGUMENT;
use process_sync::Mutex;
use smallvec::SmallVec;

use super::Address;
use crate::platform::Reserved;
use crate::scope::Scope;
use crate::{Device, Error, MemoryKind, Platform, ResidentOn, Result, ranks};

type Devices = SmallVec<[Device; 2]>;

/// An address, and a serial number that no other allocation of this process has had.
type Key = (usize, u64);

/// One context's view of the ledger. It does not keep the context alive.
pub(crate) struct Residency {
    /// The context's devices, with each compute slice replaced by its whole.
    devices: Devices,
    scope: Scope,
}

#[derive(Default)]
struct Ledger {
    grants: Vec<Grant>,
    /// A change of grants may still hold one that has left, and is then empty.
    entries: BTreeMap<Key, Arc<Mutex<Option<Entry>>>>,
}

/// Held by the one change of a platform's grants that is under way.
struct Changing(Mutex<()>);

/// Two slots: the first device may use the memory of the second.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Grant {
    accessor: usize,
    owner: usize,
}

struct Entry {
    context: Arc<Residency>,
    /// The owner of device memory, which is all that grants cover.
    granted_by: Option<Device>,
    base: Address,
    size: usize,
    /// Where the settings want it, whatever the grants.
    by_setting: Devices,
    resident: Devices,
}

/// An allocation's place in the ledger. Drop it just before the memory goes back to the driver.
pub(crate) struct Admitted {
    platform: Platform,
    key: Key,
    reserved: Option<Reserved>,
}

fn ledger(platform: &Platform) -> &Mutex<Ledger> {
    platform.attachments().get(|| Mutex::new(ranks::RESIDENCY, Ledger::default()))
}

fn changing(platform: &Platform) -> &Mutex<()> {
    &platform.attachments().get(|| Changing(Mutex::new(ranks::PEER_ACCESS, ()))).0
}

impl Residency {
    pub(super) fn new(scope: &Scope) -> Self {
        let mut devices = Devices::new();
        for device in scope.devices().iter().map(Device::whole) {
            if !devices.contains(&device) {
                devices.push(device);
            }
        }
        Self { devices, scope: scope.clone() }
    }

    /// Makes a new driver allocation resident, and counts it as reserved. If that fails, the caller frees it.
    pub(crate) fn admit(
        self: &Arc<Self>,
        kind: MemoryKind,
        owner: Option<&Device>,
        base: NonNull<u8>,
        size: usize,
    ) -> Result<Admitted> {
        let mut admitted = self.enter(kind, owner, base, size)?;
        admitted.reserved = owner.filter(|_| kind != MemoryKind::Host).map(|owner| Reserved::new(owner, size));
        Ok(admitted)
    }

    /// As [`admit`](Self::admit), for a mapping of memory that is counted elsewhere.
    pub(crate) fn enter(
        self: &Arc<Self>,
        kind: MemoryKind,
        owner: Option<&Device>,
        base: NonNull<u8>,
        size: usize,
    ) -> Result<Admitted> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let owner = owner.filter(|_| kind != MemoryKind::Host).map(Device::whole);
        let mut entry = Entry {
            context: Arc::clone(self),
            by_setting: self.wanted_by_setting(kind, owner.as_ref())?,
            granted_by: owner.filter(|_| kind == MemoryKind::Device),
            base: Address(base),
            size,
            resident: Devices::new(),
        };
        // The slow calls are made outside the lock, and again if a grant has changed meanwhile.
        loop {
            let mut ledger = ledger(self.scope.platform()).lock();
            let wanted = entry.wanted(&ledger.grants)?;
            if wanted.len() == entry.resident.len() && wanted.iter().all(|device| entry.resident.contains(device)) {
                let key = (base.addr().get(), SERIALS.fetch_add(1, Ordering::Relaxed));
                ledger.entries.insert(key, Arc::new(Mutex::new(ranks::RESIDENCY, Some(entry))));
                return Ok(Admitted { platform: self.scope.platform().clone(), key, reserved: None });
            }
            drop(ledger);
            if let Err(error) = entry.move_to(&wanted) {
                // The cause may be a grant that is about to be withdrawn, for the same reason.
                let _settled = changing(self.scope.platform()).lock();
                if entry.wanted(&self::ledger(self.scope.platform()).lock().grants)? == wanted {
                    return Err(error);
                }
            }
        }
    }

    fn wanted_by_setting(&self, kind: MemoryKind, owner: Option<&Device>) -> Result<Devices> {
        let setting = match kind {
            MemoryKind::Host => self.scope.config().memory.host_residency,
            MemoryKind::Device => self.scope.config().memory.device_residency,
            MemoryKind::Shared | MemoryKind::SharedReadOnly => self.scope.config().memory.shared_residency,
        };
        let owner = match (setting, owner) {
            (ResidentOn::Nothing, _) => return Ok(Devices::new()),
            (_, None) => return Ok(self.devices.clone()),
            (_, Some(owner)) => owner,
        };
        let mut wanted = Devices::from_iter([owner.clone()]);
        for device in self.devices.iter().filter(|&device| setting == ResidentOn::Peers && device != owner) {
            if device.can_access_peer(owner)? {
                wanted.push(device.clone());
            }
        }
        Ok(wanted)
    }

    /// Tells the driver allocation at `base` from every other that has been, or will be, at that address.
    pub(crate) fn serial_of(&self, base: NonNull<u8>) -> Option<u64> {
        let (ledger, base) = (ledger(self.scope.platform()).lock(), base.addr().get());
        ledger.entries.range((base, 0)..=(base, u64::MAX)).next_back().map(|(&(_, serial), _)| serial)
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        if !self.platform.native().is_inherited() {
            let shared = ledger(&self.platform).lock().entries.remove(&self.key);
            drop(shared.and_then(|entry| entry.lock().take()));
        }
    }
}

impl Entry {
    fn wanted(&self, grants: &[Grant]) -> Result<Devices> {
        let mut wanted = self.by_setting.clone();
        let Some(owner) = &self.granted_by else { return Ok(wanted) };
        for grant in grants {
            let [accessor, granting] = [grant.accessor, grant.owner].map(|slot| owner.platform().device_at(slot));
            if owner.is_within(&granting)
                && accessor != *owner
                && self.context.scope.covers(&accessor)
                && !wanted.contains(&accessor)
                && accessor.can_access_peer(owner)?
            {
                wanted.push(accessor);
            }
        }
        Ok(wanted)
    }

    /// Evicts and makes resident as needed. `resident` stays true to the driver even if a call fails.
    fn move_to(&mut self, wanted: &[Device]) -> Result<()> {
        let native = self.context.scope.native();
        while let Some(index) = self.resident.iter().position(|device| !wanted.contains(device)) {
            // SAFETY: An entry's memory is live. Either it is new to this device, or the caller of
            // `disable_peer_access` has promised that the device is done with it.
            let evicted = unsafe { native.evict(self.resident[index].native(), self.base.0, self.size) };
            // Intel's driver does not find another card's memory, which then stays resident until it is freed.
            if let Err(error) = evicted
                && error.result() != ZE_RESULT_ERROR_INVALID_ARGUMENT
            {
                return Err(error.into());
            }
            self.resident.remove(index);
        }
        for device in wanted {
            if !self.resident.contains(device) {
                // SAFETY: An entry's memory is live.
                unsafe { native.make_resident(device.native(), self.base.0, self.size) }?;
                self.resident.push(device.clone());
            }
        }
        Ok(())
    }
}

/// Gives or withdraws a grant, and says whether that changed anything. A failure changes nothing.
fn set_grant(platform: &Platform, grant: Grant, given: bool) -> Result<bool> {
    let _changing = changing(platform).lock();
    let before = ledger(platform).lock().grants.clone();
    if before.contains(&grant) == given {
        return Ok(false);
    }
    let after = before.iter().copied().filter(|&other| other != grant).chain(given.then_some(grant)).collect();
    if let Some(error) = follow(platform, after).find_map(Result::err) {
        for error in follow(platform, before).filter_map(Result::err) {
            tracing::warn!(%error, "could not restore an allocation's residency");
        }
        return Err(error);
    }
    tracing::debug!(grant.accessor, grant.owner, given, "peer access changed");
    Ok(true)
}

/// Puts these grants in force for new entries. Each step of the result has one of the present entries follow them.
fn follow(platform: &Platform, grants: Vec<Grant>) -> impl Iterator<Item = Result<()>> {
    let mut ledger = ledger(platform).lock();
    ledger.grants.clone_from(&grants);
    let entries: Vec<_> = ledger.entries.values().cloned().collect();
    entries
        .into_iter()
        .filter_map(move |entry| entry.lock().as_mut().map(|entry| entry.move_to(&entry.wanted(&grants)?)))
}

impl Device {
    /// Makes the device memory of `owner` and its sub-devices resident on this device too, so that this device's
    /// kernels may use it. That covers live, cached and future memory, in every context that has both devices. It
    /// gives `owner` nothing in return.
    ///
    /// Returns false if the access was already enabled.
    ///
    /// # Errors
    ///
    /// The two are one device, the driver cannot connect them, or it refuses some of the memory. Nothing has changed.
    pub fn enable_peer_access(&self, owner: &Self) -> Result<bool> {
        let grant = self.grant_from(owner)?;
        if !self.can_access_peer(owner)? {
            return Err(Error::Unsupported { feature: "peer access between these two devices" });
        }
        set_grant(self.platform(), grant, true)
    }

    /// Undoes [`enable_peer_access`](Self::enable_peer_access), and evicts that memory from this device. Its contents
    /// are kept.
    ///
    /// Returns false if the access was not enabled.
    ///
    /// # Errors
    ///
    /// The two are one device, or the driver refuses. Nothing has changed.
    ///
    /// # Safety
    ///
    /// No unfinished command on this device uses memory of `owner`.
    pub unsafe fn disable_peer_access(&self, owner: &Self) -> Result<bool> {
        let grant = self.grant_from(owner)?;
        set_grant(self.platform(), grant, false)
    }

    fn grant_from(&self, owner: &Self) -> Result<Grant> {
        if self.platform().native().is_inherited() {
            return Err(Error::Forked);
        }
        if self.platform() != owner.platform() || self.slot() == owner.slot() {
            return Err(Error::invalid("peer", "it must be another device of the same platform"));
        }
        Ok(Grant { accessor: self.slot(), owner: owner.slot() })
    }
}
