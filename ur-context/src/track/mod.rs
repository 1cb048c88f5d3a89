//! Who may still touch which bytes, and what is released once they have finished.

mod backlog;
mod releases;
mod uses;

pub(crate) use releases::Releases;
pub(crate) use uses::{Touch, Uses};
