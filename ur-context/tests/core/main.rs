//! Contexts, the safe layer, kernels and queue-ordered memory.

mod buffers;
mod context;
mod graphs;
mod kernels;
mod ordered;
mod spirv;
mod tensors;

use ur_context::{Context, Device, Kernel, Module, Order, Queue, QueueOptions, Result, Submission};
use zectx_testkit::TestBed;

const MIB: usize = 1 << 20;

/// In-order and out-of-order, each immediate and batched.
fn modes() -> impl Iterator<Item = QueueOptions> {
    in_order_modes().flat_map(|options| [options, options.with_order(Order::OutOfOrder)])
}

fn in_order_modes() -> impl Iterator<Item = QueueOptions> {
    [Submission::Immediate, Submission::Batched].into_iter().map(|mode| QueueOptions::new().with_submission(mode))
}

fn queue(bed: &TestBed, options: &QueueOptions) -> Result<Queue> {
    Queue::new(bed.context(), bed.device(), options)
}

fn test_kernel(bed: &TestBed, context: &Context, device: &Device, name: &str) -> Result<Kernel> {
    // SAFETY: The driver's own test module.
    Kernel::new(&unsafe { Module::new(context, device, &bed.test_kernels()) }?, name)
}
