//! Pools of Level Zero unified shared memory.
//!
//! A [`Heap`] is a set of pools, each of which takes segments from a [`Provider`] and serves blocks from them:
//!
//! | Block | Served by | Cost of a hit |
//! |---|---|---|
//! | up to 1 MiB | size classes in slabs, behind a cache for each thread | no lock, no atomic read-modify-write |
//! | larger | best fit with splitting and coalescing | the pool's lock |
//! | of a [`Strategy::Whole`] pool | an allocation of its own, kept for reuse | the pool's lock |
//! | of a [`Strategy::Proxy`] pool, or exclusive | an allocation of its own | a call to the provider |
//!
//! What live blocks can strand in segments that they share stays within a [`StrandingLimit`]. With [`Growth::Mapped`],
//! blocks lie in physical chunks that are mapped where they are needed, and strand next to nothing.
//!
//! All bookkeeping is in host memory. The pools never read or write the memory that they hand out.
//!
//! ```
//! use std::sync::Arc;
//!
//! use usm_pools::{Account, AllocOptions, Heap, LevelZeroProvider, PoolOptions};
//! use zectx_drivers::{SoftDriver, SoftOptions};
//!
//! let soft = SoftDriver::new(SoftOptions::new());
//! let driver = level_zero::Driver::linked(soft.linked())?;
//! let context = level_zero::Context::new(&driver)?;
//! let provider = LevelZeroProvider::device(&context, &driver.devices()?[0]);
//!
//! let heap = Heap::new();
//! let budget = Account::new(None, Some(1 << 30));
//! let pool = heap.add_pool(Arc::new(provider), Arc::new(budget), PoolOptions::default())?;
//! for _ in 0..1000 {
//!     let block = heap.allocate(&pool, 4096, AllocOptions::new())?;
//!     // SAFETY: Nothing uses the block.
//!     unsafe { heap.free(block.as_ptr()) }?;
//! }
//! assert_eq!(heap.totals().driver_allocations, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod account;
mod biased;
mod cache;
mod class;
mod error;
mod heap;
mod map;
mod options;
mod pool;
mod provider;
mod ranges;
mod slab;
mod slabs;
mod sparse;
mod stats;
mod stranding;
mod table;
mod thread_index;
mod ze_chunks;
mod ze_provider;

use process_sync::ranks;

pub use account::Account;
pub use error::{Cause, Error, Result};
/// The first name of [`SegmentPin`].
pub use heap::SegmentPin as Pin;
pub use heap::{BlockInfo, Charge, Heap, SegmentPin, Totals, Waiting};
pub use options::{AllocOptions, Growth, PoolOptions, Strategy};
pub use pool::Pool;
pub use provider::{AddressRange, Allocation, Chunk, Provider, Request};
pub use stats::{ClassStats, PoolStats, Usage};
pub use stranding::StrandingLimit;
pub use ze_provider::LevelZeroProvider;
