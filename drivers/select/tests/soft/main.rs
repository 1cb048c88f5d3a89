//! The software driver and its checker, through Level Zero's C interface.

#[macro_use]
mod rig;

mod behaviour;
mod cards;
mod faults;
mod guest;
mod kernels;
mod memory;
mod memory_rules;
mod topology;
mod work_rules;
