//! Types of the Unified Runtime adapter interface, as of Intel's release 2026.2.
//!
//! ```
//! let table = ur_sys::ur_dditable_t::default();
//! assert!(table.Context.pfnCreate.is_none());
//! ```

#[rustfmt::skip]
#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;

pub use bindings::*;
