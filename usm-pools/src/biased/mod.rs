//! A biased lock: one thread uses a value at no cost, and any other can take it away at a high one.

#[cfg(test)]
mod loom_tests;
mod protocol;
mod sync;

pub(crate) use protocol::BiasedLock;
pub(crate) use sync::{can_open, heavy_fence, light_fence};
