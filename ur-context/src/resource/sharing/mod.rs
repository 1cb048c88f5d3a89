//! Memory across processes, and memory whose addresses the caller manages.

mod dma_buf;
mod growable;
mod host_import;
mod ipc;
mod physical;
mod virtual_memory;

pub use dma_buf::DmaBuf;
pub use growable::GrowableBuffer;
pub use host_import::ImportedHost;
pub use ipc::{IpcExport, IpcHandle, IpcMemory};
pub use physical::PhysicalMemory;
