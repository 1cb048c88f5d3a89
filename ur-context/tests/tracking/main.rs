//! Who uses which bytes: no write is lost, nothing runs or is reused too early, and nothing waits without a reason.

mod background_releases;
mod bystanders;
mod failed_polls;
mod fresh_buffers;
mod indirect_launches;
mod migrations;
mod overlapping_calls;
mod refused_commands;

use std::time::Duration;

use ur_context::{Event, Kernel, Module, ModuleSource, Order, Queue, QueueOptions, Result, Submission};
use zectx_testkit::TestBed;

/// It only turns a hang into a message.
const PATIENCE: Duration = Duration::from_secs(30);

/// In order and out of order, each immediate and batched.
fn modes() -> [QueueOptions; 4] {
    let batched = QueueOptions::new().with_submission(Submission::Batched);
    let immediate = batched.with_submission(Submission::Immediate);
    [immediate, batched, immediate.with_order(Order::OutOfOrder), batched.with_order(Order::OutOfOrder)]
}

fn queue_on(bed: &TestBed, device: usize, options: QueueOptions) -> Result<Queue> {
    Queue::new(bed.context(), &bed.devices()[device], &options)
}

/// A test kernel for the first device.
fn kernel(bed: &TestBed, name: &str) -> Result<Kernel> {
    let source = ModuleSource::native(bed.driver().test_module().expect("the driver has test kernels").bytes);
    // SAFETY: The driver's own test module.
    Kernel::new(&unsafe { Module::new(bed.context(), bed.device(), &source) }?, name)
}

/// Whether the command is still unfinished once the devices have run all that they can.
fn is_held_back(bed: &TestBed, event: &Event) -> Result<bool> {
    // Asking submits the command's batch.
    event.status()?;
    bed.monitor().wait_until_idle();
    Ok(!event.wait_timeout(Duration::ZERO)?)
}
