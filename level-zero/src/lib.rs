//! Owned Level Zero handles, and errors that name the failed call. There is no policy here, and no caching.
//!
//! A handle keeps its parent alive, so the driver sees children destroyed first. A forked child never destroys what
//! it inherited.
//!
//! ```
//! use level_zero::{Context, Driver};
//!
//! match Driver::all() {
//!     Ok(drivers) => {
//!         let context = Context::new(&drivers[0])?;
//!         println!("{:?} has {} devices", context.driver(), drivers[0].devices()?.len());
//!     }
//!     Err(error) => println!("{error}"),
//! }
//! # Ok::<(), level_zero::Error>(())
//! ```

#[macro_use]
mod call;
mod context;
mod costly_calls;
mod device;
mod device_extensions;
mod driver;
mod error;
mod kernel;
mod memory;
mod module;
mod release;
mod sharing;
mod sysman;
mod work;

pub use context::{Context, Ownership, TeardownLog};
pub use costly_calls::observe_costly_calls;
pub use device::{Device, DeviceProperties, QueueGroup};
pub use device_extensions::{BlockAccess, XeTopology};
pub use driver::{ApiVersion, DiscoveryError, Driver};
pub use error::{Error, Result};
pub use kernel::Kernel;
pub use level_zero_sys as sys;
pub use memory::{AllocationProperties, AllocationRequest, FreePolicy, MemoryType};
pub use module::{Module, ModuleFormat, ModuleInput};
pub use release::DriverRelease;
pub use sharing::*;
pub use work::*;
