//! What Intel's driver does on real cards, and what must hold in spite of it.
//!
//! Each test runs on the software driver, and on Intel's under `tools/with-stand-in-gpu`. There all lists of an engine
//! share one ring, and appends and waits can block.

mod host_tasks;
mod loss;
mod memory;
mod native;
mod order;
mod polls;
mod read_only;
mod regions;
mod rig;
mod shapes;
mod stand_in;
mod submissions;
#[expect(dead_code, reason = "the queue tests use the rest")]
#[path = "../queue/support.rs"]
mod support;
