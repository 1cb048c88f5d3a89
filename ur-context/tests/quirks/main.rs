//! zectx on the software driver's imitation of Intel's cards. Each test meets one quirk of Intel's driver, which the
//! driver reports as a breach, or which gives wrong data or a hang.

mod identity;
mod lifetimes;
mod memory;
mod native;
mod ordering;
#[path = "../sharing/restart.rs"]
mod restart;
mod sharing;
#[allow(dead_code, reason = "the sharing tests use the rest")]
#[path = "../sharing/siblings.rs"]
mod siblings;
mod waiting;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use ur_context::{
    Command, Device, Event, Kernel, Module, ModuleSource, Order, Place, Queue, QueueOptions, Result, Submission,
};
use zectx_testkit::drivers::Card;
use zectx_testkit::{SoftOptions, TestBed};

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

fn on(card: Card) -> SoftOptions {
    SoftOptions::new().card(card)
}

/// In order and out of order, each immediate and batched.
fn modes() -> impl Iterator<Item = QueueOptions> {
    let modes = [Submission::Immediate, Submission::Batched].map(|mode| QueueOptions::new().with_submission(mode));
    modes.into_iter().flat_map(|options| [options, options.with_order(Order::OutOfOrder)])
}

/// Runs `test` on a new driver for each card and each queue mode, and fails if one run hangs.
fn in_each_mode(cards: &[Card], test: fn(Card, QueueOptions) -> Result<()>) {
    for (card, options) in cards.iter().flat_map(|&card| modes().map(move |options| (card, options))) {
        println!("{card:?}, {options:?}");
        let (alive, ended) = mpsc::channel::<()>();
        let run = thread::spawn(move || {
            let _alive = alive;
            test(card, options).unwrap();
        });
        assert_ne!(ended.recv_timeout(Duration::from_secs(30)), Err(RecvTimeoutError::Timeout), "it hangs");
        run.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
    }
}

fn queue(bed: &TestBed, options: QueueOptions) -> Result<Queue> {
    Queue::new(bed.context(), bed.device(), &options)
}

/// Device memory that stays until its context ends.
fn on_device(bed: &TestBed, size: usize) -> Result<*mut u8> {
    Ok(bed.context().allocate(Place::Device(bed.device()), size, 0)?.as_ptr())
}

/// Fills eight bytes of [`on_device`] memory.
fn fill(queue: &Queue, dst: *mut u8, byte: u8, waits: &[Event]) -> Result<Event> {
    // SAFETY: The memory lasts as long as the context, and the driver checks its bounds.
    unsafe { queue.submit_with_event(Command::Fill { dst, pattern: &[byte], size: 8 }, waits) }
}

/// The first eight bytes of memory that no unfinished command writes.
fn read(bed: &TestBed, device: &Device, src: *const u8) -> Result<[u8; 8]> {
    let mut bytes = [0; 8];
    // SAFETY: The call waits, and the driver checks the source's bounds.
    unsafe { bed.context().copy_now(device, bytes.as_mut_ptr(), src, 8) }?;
    Ok(bytes)
}

fn kernel(bed: &TestBed, name: &str) -> Result<Kernel> {
    let source = ModuleSource::native(bed.driver().test_module().expect("the software driver has them").bytes);
    // SAFETY: These are the driver's own test kernels.
    Kernel::new(&unsafe { Module::new(bed.context(), bed.device(), &source) }?, name)
}
