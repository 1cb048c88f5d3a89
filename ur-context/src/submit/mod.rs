//! From a command to its lanes.
//!
//! A command is checked and given a [`Plan`] (`plan`), which says where it runs and in how many steps. The plan is
//! ordered against the queue's other lanes (`sequence`), and each step goes to a lane, which appends or holds it. A
//! graph gives its plans to a regular list instead (`recording`).

mod composite;
mod plan;
mod queue_lanes;
mod read_only;
mod recording;
mod region;
mod sequence;
mod shortcuts;
mod spares;

pub(crate) use plan::{MOST_FOR_THE_CPU, Plan};
pub(crate) use queue_lanes::QueueLanes;
pub(crate) use read_only::{has_a_read_only_end, is_mishandled_source};
pub(crate) use recording::{Recorder, Recording, SavedPlan};
pub use region::Region;
pub(crate) use sequence::{Request, Tracked};
pub(crate) use spares::Spares;
