//! Memory across devices and processes, and memory whose addresses the caller manages.

mod dma_buf;
mod free_memory;
mod growable;
mod host_import;
mod ipc;
mod links;
mod outside;
mod physical;
mod residency;
mod virtual_memory;

use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use level_zero::MemoryAccess;
use process_sync::{Birth, Mutex, Rank};

pub use self::dma_buf::DmaBuf;
pub use self::free_memory::{FreeMemory, FreeMemorySource};
pub use self::growable::GrowableBuffer;
pub use self::host_import::ImportedHost;
use self::ipc::{Exports, Mappings};
pub use self::ipc::{IpcExport, IpcHandle, IpcMemory};
use self::links::Answer;
pub(crate) use self::links::{Route, reaches, route};
use self::outside::OutsideRanges;
pub use self::physical::PhysicalMemory;
use self::residency::Ledger;
pub(crate) use self::residency::{Admitted, Residency};
use self::virtual_memory::AddressSpace;
use crate::Result;
use crate::context::{ContextInner, Parts};

/// What all contexts of a platform share. Tables are indexed by device slots.
pub(crate) struct PlatformState {
    /// Whether the row's device reaches the column's memory.
    links: Box<[Answer]>,
    /// The bytes held from the driver.
    reserved: Box<[AtomicUsize]>,
    ledger: Mutex<Ledger>,
}

impl PlatformState {
    pub(crate) fn new(slots: usize) -> Self {
        Self {
            links: Answer::table(slots * slots),
            reserved: (0..slots).map(|_| AtomicUsize::new(0)).collect(),
            ledger: Mutex::new(Rank::HANDLES.plus(15), Ledger::default()),
        }
    }
}

pub(crate) struct State {
    pub(crate) residency: Arc<Residency>,
    pub(crate) outside: Arc<OutsideRanges>,
    /// Whether the device in each slot reaches all memory of the context.
    reaches_all: Box<[Answer]>,
    exports: Mutex<Exports>,
    mappings: Mutex<Mappings>,
    address_space: Mutex<AddressSpace>,
    /// Held from an import's check for overlap until it is listed.
    importing: Mutex<()>,
}

impl State {
    pub(crate) fn new(parts: &Parts<'_>) -> Result<Self> {
        Ok(Self {
            residency: Arc::new(Residency::new(parts)),
            outside: Arc::new(OutsideRanges::new()),
            reaches_all: Answer::table(parts.platform.slots()),
            exports: Mutex::new(Rank::SHARING, Exports::default()),
            mappings: Mutex::new(Rank::SHARING, Mappings::default()),
            address_space: Mutex::new(Rank::SHARING, AddressSpace::default()),
            importing: Mutex::new(Rank::SHARING, ()),
        })
    }

    /// Closes the mappings of other processes' memory that nobody uses. The caller holds no lock.
    pub(crate) fn trim(&self) {
        self.mappings.lock().close_idle();
    }
}

/// Closes what is still opened or mapped, once the context's work has finished.
pub(crate) fn shut_down(context: &ContextInner) {
    context.sharing.trim();
    drop(mem::take(&mut *context.sharing.address_space.lock()));
}

/// An address that is kept, handed out and passed to the driver, but never read through.
#[derive(Clone, Copy, Debug)]
struct Address(NonNull<u8>);

// SAFETY: Nothing in this module dereferences it.
unsafe impl Send for Address {}
// SAFETY: As above.
unsafe impl Sync for Address {}

/// A value whose drop takes a pool's lock. A forked child leaks it, since a thread of the parent may have held that.
struct ParentOnly<T>(ManuallyDrop<T>, Birth);

impl<T> ParentOnly<T> {
    fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value), Birth::now())
    }
}

impl<T> Deref for ParentOnly<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for ParentOnly<T> {
    fn drop(&mut self) {
        if !self.1.is_inherited() {
            // SAFETY: The value is dropped once, and not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}
