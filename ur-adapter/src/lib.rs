//! `libur_adapter_zectx.so`: Intel's Unified Runtime interface, translated onto `ur-context`.
//!
//! The library has no Rust interface. Intel's SYCL runtime loads it in place of its own Level Zero adapter:
//!
//! ```sh
//! UR_ADAPTERS_FORCE_LOAD=$PWD/target/release/libur_adapter_zectx.so ./app
//! ```
//!
//! `tables` lists the entry points, `release` lays them out for the caller's release, `abi` checks their arguments and
//! reports their failures, and each other module serves one kind of handle. None of them has a policy of its own.

// The specification fixes each entry point's arguments.
#![allow(clippy::too_many_arguments)]

mod abi;
mod adapter;
mod buffer;
mod command_buffer;
mod context;
mod device;
mod enqueue;
mod event;
mod kernel;
mod platform;
mod pool;
mod program;
mod queue;
mod release;
mod sharing;
mod tables;
#[cfg(test)]
mod tests;
mod usm;
mod virtual_memory;
