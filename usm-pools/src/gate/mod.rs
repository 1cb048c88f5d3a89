//! Lets one thread use a value without a lock, and any other take it away.

#[cfg(test)]
mod loom_tests;
mod protocol;
mod sync;

pub(crate) use protocol::Gate;
pub(crate) use sync::can_open;
