//! Level Zero types, and a table of entry points that is filled at run time.
//!
//! Nothing links against a loader. An [`Api`] comes from the system's loader, through [`Api::load`], or from a driver
//! that is linked into the program, as part of a [`LinkedDriver`].
//!
//! ```
//! use level_zero_sys::Api;
//!
//! match Api::load() {
//!     Ok(api) => println!("the loader has zeInitDrivers: {}", api.zeInitDrivers.is_some()),
//!     Err(error) => println!("{error}"),
//! }
//! ```

mod api;
#[rustfmt::skip]
#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;
mod linked;

pub use api::{Api, LoadError};
pub use bindings::*;
pub use linked::LinkedDriver;
