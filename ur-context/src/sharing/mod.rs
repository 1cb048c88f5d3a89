//! Memory across devices and processes, and memory whose addresses the caller manages.

mod free_memory;
mod links;
mod outside;
mod residency;

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use process_sync::{Mutex, Rank};

pub use self::free_memory::{FreeMemory, FreeMemorySource};
use self::links::Answer;
pub(crate) use self::links::{Route, reaches, route};
pub(crate) use self::outside::Outside;
use self::outside::OutsideRanges;
use self::residency::Ledger;
pub(crate) use self::residency::{Admitted, Residency};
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
}

impl State {
    pub(crate) fn new(parts: &Parts<'_>) -> Result<Self> {
        Ok(Self {
            residency: Arc::new(Residency::new(parts)),
            outside: Arc::new(OutsideRanges::new()),
            reaches_all: Answer::table(parts.platform.slots()),
        })
    }

    /// Closes the mappings of other processes' memory that nobody uses. The caller holds no lock.
    pub(crate) fn trim(&self) {}
}

/// Closes what is still opened or mapped, once the context's work has finished.
pub(crate) fn shut_down(_context: &ContextInner) {}

/// An address that is kept, handed out and passed to the driver, but never read through.
#[derive(Clone, Copy, Debug)]
struct Address(NonNull<u8>);

// SAFETY: Nothing in this module dereferences it.
unsafe impl Send for Address {}
// SAFETY: As above.
unsafe impl Sync for Address {}
