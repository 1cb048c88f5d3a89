//! The host's time for 100 launches: submitted one by one, recorded into a graph, and replayed.
//!
//! `cargo bench --bench graph`, on the driver that `ZECTX_TEST_DRIVER` names. The device is idle at the start of each
//! sample, and the three kinds take turns.

use std::time::Instant;

use ur_context::{Arg, Command, GraphBuilder, Kernel, Launch, Module, Order, Place, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;

const LAUNCHES: usize = 100;
const SAMPLES: usize = 201;

fn main() -> Result<()> {
    let bed = TestBed::new();
    let (context, device) = (bed.context(), bed.device());
    let queue = Queue::new(context, device, &QueueOptions::new())?;
    // SAFETY: The driver's own test module.
    let kernel = Kernel::new(&unsafe { Module::new(context, device, &bed.test_kernels()) }?, "scale")?;
    let block = context.allocate_zeroed(Place::Device(device), 256, 0)?;
    let args = [Arg::Pointer(block.as_ptr()), Arg::value(&1_u32)];
    let launch = Launch::new(&kernel, [64, 1, 1], &args);
    // SAFETY: The kernel touches the block's 64 elements, in order. The block lives as long as the context.
    let submit = || (0..LAUNCHES).try_for_each(|_| unsafe { queue.submit(Command::Launch(&launch), &[]) });
    let record = || {
        let mut builder = GraphBuilder::new(context, device, Order::InOrder)?;
        // SAFETY: The same launch, which the graph orders.
        (0..LAUNCHES).try_for_each(|_| unsafe { builder.launch(&launch, &[]) }.map(drop))?;
        builder.finish()
    };

    let (mut graph, mut samples) = (record()?, [const { Vec::new() }; 4]);
    for _ in 0..SAMPLES {
        let start = Instant::now();
        submit()?;
        samples[0].push(start.elapsed());
        queue.finish()?;

        let start = Instant::now();
        let recorded = record()?;
        samples[1].push(start.elapsed());
        drop(recorded);

        let start = Instant::now();
        graph.replay(&queue)?;
        samples[2].push(start.elapsed());
        queue.finish()?;
        samples[3].push(start.elapsed());
    }

    let [submitted, recorded, replayed, ended] =
        samples.map(|mut times| times.select_nth_unstable(SAMPLES / 2).1.as_secs_f64() * 1e6);
    println!("{LAUNCHES} launches on {}, median µs of {SAMPLES} samples", device.name());
    println!(
        "submit {submitted:.1}, record and finish {recorded:.1}, replay {replayed:.2}, replay and wait {ended:.1}"
    );
    println!("a replay takes 1/{:.0} of the host time of submitting", submitted / replayed);
    Ok(())
}
