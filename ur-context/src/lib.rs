//! Contexts, pooled memory and queues over a Level Zero driver.
//!
//! ```
//! use ur_context::{Buffer, Context, Place, Platform, Queue, QueueOptions};
//!
//! // On a machine with a GPU: `let platform = Platform::all()?.remove(0);`
//! let driver = zectx_drivers::SoftDriver::default();
//! let platform = Platform::linked(driver.linked())?;
//!
//! let devices = platform.devices();
//! let context = Context::new(&devices)?;
//! let queue = Queue::new(&context, &devices[0], &QueueOptions::new())?;
//!
//! let mut buffer = Buffer::new(&context, Place::Device(&devices[0]), 4)?;
//! queue.write(buffer.slice_mut(..2), &[1_u32, 2])?;
//! queue.fill(buffer.slice_mut(2..), 7)?;
//! assert_eq!(queue.read_to_vec(&buffer)?, [1, 2, 7, 7]);
//! # Ok::<(), ur_context::Error>(())
//! ```
//!
//! There are two layers over the same pools and queues, and a program may mix them:
//!
//! | | Safe | Raw, for a runtime that tracks lifetimes itself |
//! |---|---|---|
//! | Memory | [`Buffer`] | [`Context::allocate`], [`Context::free`], [`Queue::allocate`], [`Queue::free`] |
//! | Commands | [`Queue::copy`], [`Queue::fill`], [`Queue::write`], [`Queue::read`] | [`Queue::submit`] |
//! | Order between queues | inserted wherever two uses of a buffer conflict | the caller's lists of [`Event`]s |
//!
//! Loading and launching kernels ([`Module`], [`Kernel`], [`Launch`]) and adopting native handles are `unsafe` in both.
//! [`Config`] holds every setting. Handles may be dropped in any order, from any thread, and with work in flight.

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
pub use level_zero::{self, DeviceProperties, FreePolicy, Ownership, QueueGroup};
pub use memory::*;
pub use migrating::*;
pub use place::{MemoryKind, Place};
pub use platform::Platform;
pub use queue::*;
pub use sharing::*;
