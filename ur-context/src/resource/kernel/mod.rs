//! Modules, kernels and launches.
//!
//! A launch leaves no mark on its kernel, which keeps it cheap. Instead, a dropped kernel or module outlives all the
//! work that its context had in flight at the time.

mod arguments;
mod function;
mod geometry;
mod large_buffers;
mod launch;
mod module;
mod saved;
mod state;

use std::ffi::CString;

pub use function::{CachePreference, Kernel};
pub use launch::{Arg, Launch};
pub use module::{Module, ModuleSource};
pub(crate) use saved::{ArgumentStore, SavedLaunch};
pub use state::KernelProperties;

use crate::{Error, Result};

fn c_string(argument: &'static str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid(argument, format!("{text:?} contains a NUL")))
}
