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
//! | Repeated commands | [`Queue::capture`], [`GraphBuilder`], [`Graph::replay`] | [`GraphBuilder::add`] |
//! | Order between queues | inserted wherever two uses of a buffer conflict | the caller's lists of [`Event`]s |
//!
//! Loading and launching kernels ([`Module`], [`Kernel`], [`Launch`]) and adopting native handles are `unsafe` in both.
//! [`Config`] holds every setting. Handles may be dropped in any order, from any thread, and with work in flight.

// Each module imports only from those before it. `tests/layers.rs` reads the order from here.

mod attachments;

mod memory_kind;

mod error;

mod messages;

mod output_file;

mod threads;

mod config;

mod card;

mod platform;

mod scope;

mod timeline;

mod profiler;

mod memory;

mod lane;

mod track;

mod submit;

mod handles;

mod resource;

mod api;

use process_sync::ranks;

pub use card::CardChoice;
pub use config::{Config, CopyEngines, ResidentOn, Setting, SettingSource, SizeError, TraceDetail, parse_size};
pub use error::{ConfigError, Error, ErrorKind, OutOfMemory, Result};
pub use handles::{Context, Queue};
pub use lane::{Advice, Engine, Event, EventStatus, NativeQueue, Order, Profile, QueueOptions, Submission};
pub use level_zero::{self, DeviceProperties, FreePolicy, MemoryAccess, Ownership, Priority, QueueGroup};
pub use memory::{MemoryStats, PlaceStats, PoolOptions};
pub use memory_kind::MemoryKind;
pub use messages::print_messages;
pub use platform::{Capabilities, Device, FreeMemory, FreeMemorySource, PciAddress, Place, Platform};
pub use resource::{
    Access, Arg, BlockInfo, Buffer, BufferArg, BufferUse, CachePreference, Command, DmaBuf, Graph, GraphBuilder,
    GrowableBuffer, ImportedHost, IpcExport, IpcHandle, IpcMemory, Kernel, KernelProperties, Launch, MigratingBuffer,
    Module, ModuleSource, Node, PhysicalMemory, Pool, Slice, SliceMut,
};
pub use submit::Region;
pub use usm_pools::{AllocOptions, ClassStats, Growth, PoolStats, Usage};
