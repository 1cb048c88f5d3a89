//! Contexts, pooled memory and queues over a Level Zero driver.

mod buffer;
mod config;
mod context;
mod device;
mod error;
mod kernel;
mod memory;
mod migrating;
mod ordered;
mod place;
mod platform;
mod queue;
mod service;
mod sharing;

pub use buffer::*;
pub use config::*;
pub use context::Context;
pub use device::Device;
pub use error::{Error, ErrorKind, OutOfMemory, Result};
pub use kernel::*;
pub use level_zero::{self, FreePolicy, Ownership};
pub use memory::*;
pub use migrating::*;
pub use place::{MemoryKind, Place};
pub use platform::Platform;
pub use queue::*;
pub use sharing::*;
