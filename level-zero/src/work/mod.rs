//! Events, command lists, driver queues and fences.
//!
//! Dropping one of these destroys it at once. Whoever submits work that names an object promises, through the
//! `unsafe` call that does so, to keep it until the device is done.

mod append;
mod event;
mod list;
mod queue;

use std::time::Duration;

pub use append::{Appender, CopyRegion, Events};
pub use event::{Event, EventMode, EventPool};
pub use list::{CommandList, ListKind};
pub use queue::{CommandQueue, Fence, Priority, QueueDescriptor};

use crate::{Result, sys};

/// A time limit as the driver takes it: nanoseconds, of which the largest number means no limit.
#[inline]
fn nanoseconds(limit: Duration) -> u64 {
    limit.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Whether a wait or a query found its object ready.
#[inline]
fn readiness(result: Result<()>) -> Result<bool> {
    match result {
        Err(error) if error.result() == sys::ZE_RESULT_NOT_READY => Ok(false),
        other => other.map(|()| true),
    }
}
