//! Memory across processes, imported host memory, virtual memory, and readings of free memory.

mod free_memory;
mod host_import;
mod ipc;
mod tiles;
mod virtual_memory;

pub use free_memory::MemoryReading;
pub use host_import::HostImport;
pub use ipc::{IpcExport, IpcHandle, IpcMapping};
pub use virtual_memory::{MemoryAccess, PhysicalMemory, VirtualMapping, VirtualRange};

use std::ffi::c_void;
use std::ptr::NonNull;

use crate::{Error, Result, sys};

/// An address that an owned handle stands for. It is passed to the driver, and never read through.
#[derive(Clone, Copy, Debug)]
struct Address(NonNull<u8>);

// SAFETY: The driver takes an address from any thread, and nothing here dereferences it.
unsafe impl Send for Address {}
// SAFETY: A shared reference only reads the address.
unsafe impl Sync for Address {}

impl Address {
    /// What `call` returned with success, which is an error if it is null.
    fn from_driver(call: &'static &'static str, raw: *mut c_void) -> Result<Self> {
        NonNull::new(raw.cast()).map(Self).ok_or(Error::new(call, sys::ZE_RESULT_ERROR_UNKNOWN))
    }

    fn raw(self) -> *mut c_void {
        self.0.as_ptr().cast()
    }
}
