//! A context's memory. Tests that need no made-up topology and no driver's counters run on any test driver.

mod blocks;
mod drivers_own;
mod exhaustion;
mod faults;
mod freed_early;
mod giving_back;
mod mapped;
mod processes;
mod recording;
mod settings;
mod statistics;
mod stranding;
mod waiting;

use std::ptr;

use ur_context::{Config, Context, MemoryKind, Place, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const KINDS: [MemoryKind; 4] = [MemoryKind::Host, MemoryKind::Device, MemoryKind::Shared, MemoryKind::SharedReadOnly];

fn pointer(address: usize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address)
}

fn try_allocate(context: &Context, place: Place<'_>, size: usize) -> Result<usize> {
    context.allocate(place, size, 0).map(|block| block.as_ptr().expose_provenance())
}

#[track_caller]
fn allocate(context: &Context, place: Place<'_>, size: usize) -> usize {
    try_allocate(context, place, size).unwrap()
}

fn try_free(context: &Context, address: usize) -> Result<()> {
    // SAFETY: These tests free no block that work still uses, and none on two threads.
    unsafe { context.free(pointer(address)) }
}

#[track_caller]
fn free(context: &Context, address: usize) {
    try_free(context, address).unwrap();
}

/// Allocates all the sizes, and then frees them all.
#[track_caller]
fn cycle(context: &Context, place: Place<'_>, sizes: &[usize]) {
    let blocks: Vec<_> = sizes.iter().map(|&size| allocate(context, place, size)).collect();
    blocks.into_iter().for_each(|block| free(context, block));
}

fn new_queue(bed: &TestBed) -> Queue {
    Queue::new(bed.context(), bed.device(), &QueueOptions::default()).unwrap()
}

fn with_pool_string(text: &str) -> Config {
    Config::from_vars([("UR_L0_USM_ALLOCATOR", text)]).unwrap().with_decay(None)
}
