//! Queues and events. The driver's checker fails any test that breaks one of Level Zero's rules or leaks an object.

mod batches;
mod bounds;
mod callbacks;
mod commands;
mod devices;
mod engines;
mod events;
mod failure;
mod heap;
mod held;
mod model;
mod native;
mod order;
mod process;
mod support;
