//! What a submission costs above the driver's own append, on the null driver.
//!
//! It first prints each cost in `Arc` clone and drop pairs, from the fastest of many interleaved rounds, and exits with
//! an error if one is above its target. Criterion then measures the same cases.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::Criterion;
use ur_context::level_zero::{CommandList, Events, QueueDescriptor};
use ur_context::{Command, Config, Context, Order, Place, Platform, Queue, QueueOptions, Result, Submission};
use zectx_drivers::DriverName;

const ROUNDS: usize = 400;
const STEPS: u64 = 10_000;
const SIZE: usize = 256;

/// Something to time, which runs as many steps as it is told.
struct Case {
    name: String,
    /// The most `Arc` pairs that it may cost above the driver's append.
    target: Option<f64>,
    run: Box<dyn FnMut(u64)>,
}

impl Case {
    fn new(name: impl Into<String>, target: Option<f64>, mut step: impl FnMut() + 'static) -> Self {
        Self { name: name.into(), target, run: Box::new(move |steps| (0..steps).for_each(|_| step())) }
    }

    fn time(&mut self, steps: u64) -> Duration {
        let start = Instant::now();
        (self.run)(steps);
        start.elapsed()
    }
}

/// The `Arc` pair, the driver's append, and then our own cases.
fn cases(context: &Context, dst: *mut u8, src: *const u8) -> Result<Vec<Case>> {
    let device = &context.devices()[0];
    let copy = move || Command::Copy { dst: black_box(dst), src: black_box(src), size: black_box(SIZE) };
    let (shared, list) =
        (Arc::new(0), CommandList::immediate(context.native(), device.native(), &QueueDescriptor::default())?);
    let mut cases = vec![
        Case::new("Arc clone and drop", None, move || drop(black_box(Arc::clone(&shared)))),
        // SAFETY: The null driver touches no memory.
        Case::new("the driver's append", None, move || unsafe {
            list.appender().copy(black_box(dst), black_box(src), black_box(SIZE), Events::NONE).unwrap();
        }),
    ];
    let in_order = QueueOptions::new();
    for (mode, options) in [
        ("in order", in_order),
        ("out of order", in_order.with_order(Order::OutOfOrder)),
        ("batched", in_order.with_submission(Submission::Batched)),
    ] {
        let queue = Queue::new(context, device, &options)?;
        // SAFETY: The null driver touches no memory.
        cases
            .push(Case::new(format!("copy, {mode}"), Some(1.5), move || unsafe { queue.submit(copy(), &[]) }.unwrap()));
        let queue = Queue::new(context, device, &options)?;
        cases.push(Case::new(format!("copy with an event, {mode}"), Some(3.0), move || {
            // SAFETY: The null driver touches no memory.
            drop(black_box(unsafe { queue.submit_with_event(copy(), &[]) }.unwrap()));
        }));
    }

    let queue = Queue::new(context, device, &in_order)?;
    cases.push(Case::new("fill", None, move || {
        // SAFETY: The null driver touches no memory.
        unsafe { queue.submit(Command::Fill { dst, pattern: black_box(&[7]), size: SIZE }, &[]) }.unwrap();
    }));
    let queue = Queue::new(context, device, &in_order.with_order(Order::OutOfOrder))?;
    let mut last = [queue.marker(&[])?];
    cases.push(Case::new("copy that waits for the last, out of order", None, move || {
        // SAFETY: The null driver touches no memory.
        last = [unsafe { queue.submit_with_event(copy(), &last) }.unwrap()];
    }));
    let queue = Queue::new(context, device, &in_order)?;
    cases.push(Case::new("copy and finish", None, move || {
        // SAFETY: The null driver touches no memory.
        unsafe { queue.submit(copy(), &[]) }.and_then(|()| queue.finish()).unwrap();
    }));
    let context = context.clone();
    cases.push(Case::new("new queue, copy, finish and drop", None, move || {
        let queue = Queue::new(&context, &context.devices()[0], &in_order).unwrap();
        // SAFETY: The null driver touches no memory.
        unsafe { queue.submit(copy(), &[]) }.and_then(|()| queue.finish()).unwrap();
    }));
    Ok(cases)
}

/// Prints the table, and says whether every target is met.
fn print_ratios(cases: &mut [Case]) -> bool {
    let mut fastest = vec![f64::MAX; cases.len()];
    for _ in 0..ROUNDS {
        for (case, fastest) in cases.iter_mut().zip(&mut fastest) {
            *fastest = fastest.min(case.time(STEPS).as_secs_f64() * 1e9 / STEPS as f64);
        }
    }
    let (pair, append) = (fastest[0], fastest[1]);
    println!("{:<44} {:>8} {:>28}", "case", "ns", "Arc pairs above the append");
    let mut all_met = true;
    for (position, (case, &nanoseconds)) in cases.iter().zip(&fastest).enumerate() {
        let pairs = (nanoseconds - append) / pair;
        let ratio = if position < 2 { String::new() } else { format!("{pairs:.2}") };
        let met = case.target.is_none_or(|target| pairs <= target);
        let verdict = case.target.map(|target| format!("{} (at most {target})", if met { "met" } else { "MISSED" }));
        println!("{:<44} {nanoseconds:>8.1} {ratio:>28}  {}", case.name, verdict.unwrap_or_default());
        all_met &= met;
    }
    all_met
}

fn main() -> anyhow::Result<ExitCode> {
    let null = zectx_drivers::open(DriverName::Null)?.linked.expect("the null driver is linked in");
    let devices = Platform::linked(null)?.devices();
    let context = Context::with_config(&devices[..1], Config::default())?;
    let dst = context.allocate(Place::Device(&devices[0]), SIZE, 0)?.as_ptr();
    let src = context.allocate(Place::Host, SIZE, 0)?.as_ptr();
    let mut cases = cases(&context, dst, src)?;

    // `cargo test` runs benchmarks without this flag, unoptimised, only to see that they work.
    let has_flag = |flag| std::env::args().any(|argument| argument == flag);
    let all_met = !has_flag("--bench") || has_flag("--profile-time") || print_ratios(&mut cases);

    let second = Duration::from_secs(1);
    let mut criterion = Criterion::default().warm_up_time(second / 4).measurement_time(second).configure_from_args();
    for case in &mut cases {
        criterion
            .bench_function(&format!("submit/{}", case.name), |bencher| bencher.iter_custom(|steps| case.time(steps)));
    }
    criterion.final_summary();
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
