//! zectx as a guest in another program's process: its threads, stacks, signals, sandbox, forks and exit.
//!
//! Each test changes or measures its whole process, so each runs in one of its own.

mod callbacks;
mod exit;
mod footprint;
mod fork;
mod messages;
mod process;
mod sandbox;
mod signals;
mod stacks;
mod timeline;

use std::thread;
use std::time::{Duration, Instant};

use ur_context::{Context, Place, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

/// Two devices that are no peers, so that the host passes signals between them.
fn two_devices() -> TestBed {
    TestBed::soft(SoftOptions::new().devices(2))
}

fn queue_on(context: &Context, device: usize) -> Result<Queue> {
    Queue::new(context, &context.devices()[device], &QueueOptions::new())
}

fn allocate_and_free(context: &Context, size: usize) -> Result<()> {
    let block = context.allocate(Place::Device(&context.devices()[0]), size, 0)?;
    // SAFETY: Nothing has used the block.
    unsafe { context.free(block.as_ptr()) }
}

/// Waits for another thread to bring something about, without calling zectx.
fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < process::PATIENCE / 2, "it never happened that {what}");
        thread::sleep(Duration::from_millis(1));
    }
}
