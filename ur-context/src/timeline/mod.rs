//! How far work has come, and what the host does when it gets there. Nothing here knows a context or a driver list.
//!
//! A [`Timeline`] numbers commands that run one after another. A [`Stamp`] names one of them, and the last use of
//! anything is a few stamps. That one mechanism answers "may this be reused yet?" throughout the crate.

mod dependency;
mod faults;
mod host_task;
mod progress;
mod signal;
mod stamp;
mod watcher;

pub(crate) use dependency::Dependency;
pub(crate) use host_task::{HostTask, end_running_task};
pub(crate) use progress::{DeviceLoss, Marker, Patience, Source, Timeline, Viewer, next_id};
pub(crate) use signal::Signal;
pub(crate) use stamp::{ATTEMPTS, SharedStamps, Stamp, Stamps};
pub(crate) use watcher::{Action, Until, Watcher};
