//! Where the pools get their memory: the driver, with what the rest of the context must know of each allocation.

use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use usm_pools::{Allocation, LevelZeroProvider, Provider, Request};

use super::giving_back;
use super::pool_set::Label;
use crate::context::ContextInner;
use crate::sharing::Admitted;
use crate::{Device, Error, ErrorKind, MemoryKind, Result};

pub(super) struct Source {
    driver: LevelZeroProvider,
    context: Weak<ContextInner>,
    kind: MemoryKind,
    device: Option<Device>,
}

impl Source {
    pub(super) fn new(context: &ContextInner, label: Label) -> Result<Self> {
        let (kind, device) = (label.kind, label.device(&context.platform));
        let driver = match &device {
            None => LevelZeroProvider::host(&context.native),
            Some(device) if kind == MemoryKind::Device => LevelZeroProvider::device(&context.native, device.native()),
            Some(device) => LevelZeroProvider::shared(&context.native, device.native()),
        };
        let driver = driver.free_policy(context.config.memory.free_policy).map_err(translate)?;
        Ok(Self { driver, context: context.downgrade(), kind, device })
    }
}

impl Provider for Source {
    fn allocate(&self, request: Request) -> usm_pools::Result<Box<dyn Allocation>> {
        let context = self.context.upgrade().expect("a pool grows only for a caller that holds its context");
        let memory = self.driver.allocate(request)?;
        match context.sharing.residency.admit(self.kind, self.device.as_ref(), memory.base(), request.size) {
            Ok(admitted) => {
                let held = context.memory.allocations_held.clone();
                held.fetch_add(1, SeqCst);
                giving_back::keep_decaying(&context);
                Ok(Box::new(Resident { admitted, memory, held }))
            }
            Err(error) => {
                // SAFETY: No block has been made of it.
                unsafe { memory.free() }?;
                Err(match error.kind() {
                    ErrorKind::OutOfDeviceMemory | ErrorKind::OutOfHostMemory => {
                        usm_pools::Error::OutOfMemory(error.into())
                    }
                    _ => usm_pools::Error::Provider(error.into()),
                })
            }
        }
    }

    fn max_allocation(&self) -> usize {
        self.driver.max_allocation()
    }
}

struct Resident {
    admitted: Admitted,
    memory: Box<dyn Allocation>,
    held: Arc<AtomicUsize>,
}

impl Allocation for Resident {
    fn base(&self) -> NonNull<u8> {
        self.memory.base()
    }

    unsafe fn free(self: Box<Self>) -> usm_pools::Result<()> {
        drop(self.admitted);
        self.held.fetch_sub(1, SeqCst);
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
