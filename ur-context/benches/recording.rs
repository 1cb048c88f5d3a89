//! What the timeline and the stacks of a trace cost, on the null driver.
//!
//! `cargo bench -p ur-context --bench recording [-- FOLDER]` writes 4 GB into that folder, or a temporary one, and
//! removes them.

use std::hint::black_box;
use std::time::Instant;
use std::{env, fs};

use ur_context::{Command, Config, Context, Place, Platform, Queue, QueueOptions, Result, TraceDetail};
use zectx_drivers::DriverName;

const COMMANDS: usize = 10_000_000;
const ALLOCATIONS: usize = 200_000;
/// Those of a SYCL program's allocation are about as many.
const FRAMES: usize = 12;

fn main() -> Result<()> {
    let parent = env::args().skip(1).find(|argument| !argument.starts_with('-')).map_or_else(env::temp_dir, Into::into);
    let folder = tempfile::tempdir_in(parent).expect("the folder can be written to");
    let driver = zectx_drivers::open(DriverName::Null).expect("it needs nothing").linked.expect("it is linked");
    let devices = Platform::linked(driver)?.devices();
    let context = |config| Context::with_config(&devices, config);

    let traced =
        |name, detail| Config::default().with_trace_file(Some(folder.path().join(name))).with_trace_detail(detail);
    let plain = allocation(&context(traced("plain.csv", TraceDetail::Plain))?)?;
    let stacks = allocation(&context(traced("stacks.csv", TraceDetail::Stacks))?)?;
    println!(
        "allocate and free: {plain:.0} ns with a plain trace, {stacks:.0} ns with stacks: {:.0} more",
        stacks - plain
    );

    let bare = commands(&context(Config::default())?, COMMANDS)?;
    let recorded = context(Config::default().with_timeline_file(Some(folder.path().join("timeline.json"))))?;
    let (_, early) = (commands(&recorded, COMMANDS / 10)?, peak_memory());
    let timed = commands(&recorded, COMMANDS - COMMANDS / 10)?;
    println!("a copy: {bare:.0} ns, and {timed:.0} ns with the timeline: {:.0} more", timed - bare);
    println!("peak memory: {early} after a tenth of the {COMMANDS} commands, and {} after all", peak_memory());
    Ok(())
}

/// The nanoseconds of each.
fn commands(context: &Context, count: usize) -> Result<f64> {
    let device = &context.devices()[0];
    let (queue, block) =
        (Queue::new(context, device, &QueueOptions::new())?, context.allocate(Place::Device(device), 128, 0)?);
    let (copy, start) =
        (Command::Copy { dst: block.as_ptr(), src: block.as_ptr().wrapping_add(64), size: 64 }, Instant::now());
    // SAFETY: The null driver touches no memory.
    (0..count).try_for_each(|_| unsafe { queue.submit(copy, &[]) })?;
    queue.finish().map(|()| start.elapsed().as_nanos() as f64 / count as f64)
}

fn allocation(context: &Context) -> Result<f64> {
    let start = Instant::now();
    (0..ALLOCATIONS).try_for_each(|_| allocate_below(context, FRAMES))?;
    Ok(start.elapsed().as_nanos() as f64 / ALLOCATIONS as f64)
}

#[inline(never)]
fn allocate_below(context: &Context, frames: usize) -> Result<()> {
    if frames > 0 {
        return black_box(allocate_below(context, black_box(frames - 1)));
    }
    // SAFETY: Nothing uses the block.
    unsafe { context.free(context.allocate(Place::Device(&context.devices()[0]), 4096, 0)?.as_ptr()) }
}

fn peak_memory() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim().into()
}
