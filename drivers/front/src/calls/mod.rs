//! The entry points, by subject.

mod append;
mod device;
mod event;
mod memory;
mod module;
mod queue;
mod sysman;

pub(crate) use {append::*, device::*, event::*, memory::*, module::*, queue::*, sysman::*};
