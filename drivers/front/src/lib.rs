//! The Level Zero C interface, written once over a [`Backend`] trait.

mod backend;
mod command;
mod error;
mod info;
mod request;

pub use backend::{Backend, Timeout};
pub use command::{Command, Region};
pub use error::{Error, Misuse, Result};
pub use info::{DeviceId, DeviceInfo, DriverInfo, Extension, MemoryModule, QueueGroup, SysmanDevice, api_version};
pub use request::{
    Address, AllocationDesc, AllocationInfo, Argument, EventDesc, EventPoolDesc, FreePolicy, IpcHandle, KernelInfo,
    ListDesc, MemoryKind, ModuleDesc, ModuleInput, QueueDesc,
};
