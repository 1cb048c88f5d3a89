//! What the sharing of memory needs from the pools: that an allocation stays, and that other memory is counted.

use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use process_sync::Birth;

use super::Memory;
use super::source::translate;
use crate::{Device, Place, Result};

/// A context's memory, for a value that the context itself may keep.
struct Issuer(Weak<Memory>, Birth);

impl Issuer {
    fn of(memory: &Memory) -> Self {
        Self(memory.this.clone(), Birth::now())
    }

    /// A forked child gets none, since a thread of its parent may have held a pool's lock.
    fn get(&self) -> Option<Arc<Memory>> {
        if self.1.is_inherited() { None } else { self.0.upgrade() }
    }
}

/// Keeps a driver allocation from going back while the context lives.
pub(crate) struct Pin(Option<usm_pools::Pin>, Issuer);

/// Memory from outside the pools that counts as live device memory, and against the budget, until this is dropped.
pub(crate) struct Charge(Option<usm_pools::Charge>, Issuer);

impl Memory {
    /// Pins the driver allocation that holds any byte of a block.
    pub(crate) fn pin(&self, any_byte: *const u8) -> Result<Pin> {
        Ok(Pin(Some(self.heap.pin(any_byte).map_err(translate)?), Issuer::of(self)))
    }

    /// Has `obtain` take `bytes` from the driver, making room as for a block. The caller holds no lock.
    pub(crate) fn charge<T>(
        &self,
        device: &Device,
        bytes: usize,
        obtain: impl Fn() -> level_zero::Result<T>,
    ) -> Result<(T, Charge)> {
        let place = Place::Device(device);
        let pool = self.default.pool(self, place)?;
        let attempt = || self.heap.charge(pool, bytes, || Ok(obtain()?));
        let (obtained, charge) = (attempt().or_else(|error| self.retry_making_room(place, error, attempt)))
            .or_else(|error| self.retry_waiting(place, error, attempt))
            .map_err(|error| self.explain(place, bytes, error))?;
        Ok((obtained, Charge(Some(charge), Issuer::of(self))))
    }
}

impl Pin {
    fn get(&self) -> &usm_pools::Pin {
        self.0.as_ref().expect("only the drop takes it")
    }

    pub(crate) fn base(&self) -> NonNull<u8> {
        self.get().base()
    }

    pub(crate) fn size(&self) -> usize {
        self.get().size()
    }

    pub(crate) fn exportable(&self) -> bool {
        self.get().exportable()
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Some((memory, pin)) = self.1.get().zip(self.0.take()) {
            memory.heap.unpin(pin);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some((memory, charge)) = self.1.get().zip(self.0.take()) {
            memory.heap.refund(charge);
        }
    }
}
