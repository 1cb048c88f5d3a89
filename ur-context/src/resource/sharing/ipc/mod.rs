//! Blocks shared between processes.
//!
//! The driver shares whole allocations. So a handle names a driver allocation and a range in it, and all blocks of one
//! allocation share one driver handle on the exporting side and one mapping on the other.

mod export;
mod handle;
mod loans;
mod open;
mod physical;
mod socket;

pub(super) use export::Exportable;
pub use export::IpcExport;
pub use handle::IpcHandle;
pub use open::IpcMemory;

use crate::Context;

impl Context {
    /// Whether the driver can share memory with other processes.
    pub fn supports_ipc(&self) -> bool {
        self.scope().check_process().is_ok() && self.platform().native().shares_memory().unwrap_or(false)
    }
}
