//! Lanes: streams of commands that run in order on one engine. A queue is one lane or a few.
//!
//! [`Lane`] has the lock and the two ways in: a shortcut for plain commands, and [`Lane::append`] for any. Behind the
//! lock, a `Stream` holds the driver's lists and a `Ring` recycles events. A command that would have to wait for the
//! host is held instead of appended, and `resuming` appends it later. [`LaneRegistry`] has a context's lanes.

mod adopted;
mod batches;
mod closing;
mod engine;
mod event;
mod kept;
#[expect(clippy::module_inception, reason = "the folder has all that a lane is made of, and this file the lane")]
mod lane;
mod lists;
mod markers;
mod op;
mod options;
mod origin;
mod profile;
mod profiled;
mod registry;
mod resuming;
mod ring;
mod signals;
mod stream;
mod waiting;
mod waits;

use std::sync::atomic;

pub(crate) use engine::{EngineId, engine_for_transfers};
pub use event::{Event, EventStatus};
pub(crate) use lane::{Lane, Placed, Step, Wanted};
pub use lists::NativeQueue;
pub use op::Advice;
pub(crate) use op::{Launcher, Op, SavedOp};
pub use options::{Engine, Order, QueueOptions, Submission};
pub(crate) use origin::{AnyHandle, Owner};
pub use profile::Profile;
pub(crate) use profile::Timing;
pub(crate) use registry::{LaneRegistry, LaneSpec};
pub(crate) use stream::Keepalive;
pub(crate) use waits::Waits;

/// The idle events that a lane or a supply keeps for good, and the idle lists of one kind.
const KEPT_EVENTS: usize = 256;
const KEPT_LISTS: usize = 8;
