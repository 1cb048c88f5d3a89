//! The chunks of mapped growth, with what the rest of the context must know of each.

use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use usm_pools::{AddressRange, Chunk, Growth};

use super::pool_set::{DEFAULT_ID, Label};
use super::recording::RecordedSegment;
use super::source::{DecayTicket, for_the_pool};
use super::{Admitted, Memory, Residency};
use crate::platform::Reserved;
use crate::scope::Scope;
use crate::{Device, Error, ErrorKind, MemoryKind, Place, Result};

/// Refuses mapped growth at once on a driver that could not supply it.
pub(super) fn check_growth(scope: &Scope, growth: Growth) -> Result<()> {
    let ask = || scope.native().page_size(scope.devices()[0].native(), 1).map_err(Error::from);
    match (growth == Growth::Mapped).then(ask) {
        Some(Err(error)) if error.kind() == ErrorKind::Unsupported => {
            Err(Error::Unsupported { feature: "virtual memory, which mapped growth (ZECTX_GROWTH=mapped) needs," })
        }
        answer => answer.transpose().map(drop),
    }
}

pub(super) struct ResidentAddresses {
    pub(super) addresses: Arc<dyn AddressRange>,
    pub(super) owner: Weak<Memory>,
    pub(super) device: Device,
}

impl AddressRange for ResidentAddresses {
    fn base(&self) -> NonNull<u8> {
        self.addresses.base()
    }

    fn page_size(&self) -> usize {
        self.addresses.page_size()
    }

    fn make_chunk(&self, size: usize) -> usm_pools::Result<Box<dyn Chunk>> {
        let owner = self.owner.upgrade().expect("a pool grows only for a caller that holds its context");
        let chunk = self.addresses.make_chunk(size)?;
        Ok(Box::new(ResidentChunk {
            recorded: None,
            admitted: None,
            _reserved: Reserved::new(&self.device, size),
            _decay: DecayTicket::new(&owner),
            chunk,
            size,
            device: self.device.clone(),
            residency: Arc::clone(&owner.residency),
            owner: self.owner.clone(),
        }))
    }
}

/// The fields end in this order.
struct ResidentChunk {
    recorded: Option<RecordedSegment>,
    /// Its mapping's place in the residency ledger.
    admitted: Option<Admitted>,
    _reserved: Reserved,
    _decay: DecayTicket,
    chunk: Box<dyn Chunk>,
    size: usize,
    device: Device,
    residency: Arc<Residency>,
    owner: Weak<Memory>,
}

impl Chunk for ResidentChunk {
    unsafe fn map_at(&mut self, address: NonNull<u8>) -> usm_pools::Result<()> {
        (self.recorded, self.admitted) = (None, None);
        // SAFETY: The caller's promise is the same.
        unsafe { self.chunk.map_at(address) }?;
        let admitted = self.residency.enter(MemoryKind::Device, Some(&self.device), address, self.size);
        self.admitted = Some(admitted.map_err(for_the_pool)?);
        let (owner, label) = (self.owner.upgrade(), Label::new(DEFAULT_ID, Place::Device(&self.device)));
        self.recorded = owner.and_then(|owner| Some(owner.recorder.as_ref()?.segment(label, address, self.size)));
        Ok(())
    }
}
