//! Where the pools get their memory: the driver, with what the rest of the context must know of each allocation.

use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use usm_pools::{AddressRange, Allocation, LevelZeroProvider, Provider, Request};

use super::chunks::ResidentAddresses;
use super::pool_set::Label;
use super::recording::RecordedSegment;
use super::{Admitted, Memory};
use crate::{Device, Error, ErrorKind, MemoryKind, Result};

pub(super) struct SegmentSource {
    driver: LevelZeroProvider,
    owner: Weak<Memory>,
    label: Label,
    device: Option<Device>,
}

impl SegmentSource {
    pub(super) fn new(memory: &Memory, label: Label) -> Result<Self> {
        let (kind, device) = (label.kind, label.device(memory.scope.platform()));
        let driver = match &device {
            None => LevelZeroProvider::host(memory.scope.native()),
            Some(device) if kind == MemoryKind::Device => {
                LevelZeroProvider::device(memory.scope.native(), device.native())
            }
            Some(device) => LevelZeroProvider::shared(memory.scope.native(), device.native()),
        };
        let driver = driver.free_policy(memory.scope.config().memory.free_policy).map_err(translate)?;
        let card = device.as_ref().unwrap_or(&memory.scope.devices()[0]).card();
        let driver = driver.avoid_driver_pools(card.driver_pools_small_allocations());
        Ok(Self { driver, owner: memory.this.clone(), label, device })
    }
}

impl Provider for SegmentSource {
    fn allocate(&self, request: Request) -> usm_pools::Result<Box<dyn Allocation>> {
        let owner = self.owner.upgrade().expect("a pool grows only for a caller that holds its context");
        let memory = self.driver.allocate(request)?;
        match owner.residency.admit(self.label.kind, self.device.as_ref(), memory.base(), request.size) {
            Ok(admitted) => {
                let recorded = owner.recorder.as_ref().map(|it| it.segment(self.label, memory.base(), request.size));
                Ok(Box::new(Resident { recorded, admitted, memory, decay: DecayTicket::new(&owner) }))
            }
            Err(error) => {
                // SAFETY: No block has been made of it.
                unsafe { memory.free() }?;
                Err(for_the_pool(error))
            }
        }
    }

    fn max_allocation(&self) -> usize {
        self.driver.max_allocation()
    }

    fn granularity(&self) -> usize {
        self.driver.granularity()
    }

    fn reserve(&self, size: usize) -> usm_pools::Result<Arc<dyn AddressRange>> {
        let device = self.device.clone().ok_or(usm_pools::Error::NoVirtualMemory)?;
        Ok(Arc::new(ResidentAddresses { addresses: self.driver.reserve(size)?, owner: self.owner.clone(), device }))
    }
}

/// Keeps decay running for as long as a driver allocation or a chunk exists.
pub(super) struct DecayTicket(Arc<AtomicUsize>);

impl DecayTicket {
    pub(super) fn new(owner: &Memory) -> Self {
        owner.allocations_held.fetch_add(1, SeqCst);
        owner.keep_decaying();
        Self(Arc::clone(&owner.allocations_held))
    }
}

impl Drop for DecayTicket {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// This crate's error in a pool's terms.
pub(super) fn for_the_pool(error: Error) -> usm_pools::Error {
    match error.kind() {
        ErrorKind::OutOfDeviceMemory | ErrorKind::OutOfHostMemory => usm_pools::Error::OutOfMemory(error.into()),
        _ => usm_pools::Error::Provider(error.into()),
    }
}

struct Resident {
    recorded: Option<RecordedSegment>,
    admitted: Admitted,
    memory: Box<dyn Allocation>,
    decay: DecayTicket,
}

impl Allocation for Resident {
    fn base(&self) -> NonNull<u8> {
        self.memory.base()
    }

    unsafe fn free(self: Box<Self>) -> usm_pools::Result<()> {
        drop((self.recorded, self.admitted, self.decay));
        // SAFETY: The caller is done with the memory.
        unsafe { self.memory.free() }
    }
}

/// A pool's error in this crate's terms. Exhaustion gets its figures in [`super::exhaustion`].
#[cold]
pub(super) fn translate(error: usm_pools::Error) -> Error {
    use usm_pools::Error as Pools;
    let pointer = |address, reason| Error::InvalidPointer { address, reason };
    match error {
        Pools::InvalidSize(0) => Error::InvalidSize { size: 0, reason: "a block has at least one byte" },
        Pools::InvalidSize(size) => Error::InvalidSize { size, reason: "no address space is that large" },
        Pools::InvalidAlignment(size) if size.is_power_of_two() => {
            Error::InvalidSize { size, reason: "no address space is large enough for that alignment" }
        }
        Pools::InvalidAlignment(alignment) => Error::InvalidAlignment { alignment },
        Pools::Foreign(address) => pointer(address, "is in none of this context's pools"),
        Pools::NotLive(address) => pointer(address, "is not allocated; it may have been freed already"),
        Pools::Interior { address, .. } => pointer(address, "is inside a block, and not its start"),
        Pools::Mapped(address) => pointer(
            address,
            "lies in mapped chunks, which cannot be exported; allocate the block as exclusive or exportable, or from a \
             pool of plain growth (ZECTX_GROWTH=plain)",
        ),
        Pools::UsedAfterFork => Error::Forked,
        Pools::OutOfMemory(cause) | Pools::UnsupportedAlignment(cause) | Pools::Provider(cause) => {
            match cause.downcast::<level_zero::Error>() {
                Ok(error) => Error::Driver(*error),
                Err(cause) => *cause.downcast().expect("a source fails with the driver's error or with ours"),
            }
        }
        other => Error::invalid("request", other.to_string()),
    }
}
