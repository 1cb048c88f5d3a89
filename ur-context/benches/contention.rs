//! A lane's lock against the standard library's mutex: alone, among eight threads, and under eight threads that submit to one
//! queue of the null driver. For the last, the standard mutex is put around the queue, whose own lock is then idle.
//!
//! The two take turns in many short rounds, so that both meet the same machine. It exits with an error if ours is the
//! slower alone, or has the longer 99.9th percentile, in over three quarters of the rounds.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Instant;

use process_sync::{BriefMutex, Rank};
use ur_context::{Command, Config, Context, Place, Platform, Queue, QueueOptions};
use zectx_drivers::DriverName;

const THREADS: usize = 8;
const ROUNDS: usize = 21;

/// Keeps a lock and its value in one cache line, and all else out of it.
#[repr(align(128))]
struct Apart<T>(T);

/// Takes a few cycles a step.
fn compute(value: &mut u64, steps: u32) {
    (0..steps).for_each(|_| *value = black_box(*value).wrapping_mul(3).wrapping_add(1));
}

/// Nanoseconds for one call.
fn alone(calls: u32, call: impl Fn()) -> f64 {
    let start = Instant::now();
    (0..calls).for_each(|_| call());
    start.elapsed().as_secs_f64() * 1e9 / f64::from(calls)
}

/// The mean time that the threads together take for a call, and percentiles 99.9 and 99.99 of one call, in nanoseconds.
fn crowded(calls: u32, call: &(impl Fn() + Sync)) -> [f64; 3] {
    let ready = Barrier::new(THREADS);
    let one_thread = || {
        let mut times = Vec::with_capacity(calls as usize);
        ready.wait();
        for _ in 0..calls {
            let start = Instant::now();
            call();
            times.push(start.elapsed());
        }
        times
    };
    let start = Instant::now();
    let times = thread::scope(|scope| [(); THREADS].map(|()| scope.spawn(one_thread)).map(|t| t.join().unwrap()));
    let (elapsed, mut times) = (start.elapsed(), times.concat());
    times.sort_unstable();
    let exceeded_by_one_in = |calls: usize| times[times.len() - 1 - times.len() / calls];
    [elapsed / times.len() as u32, exceeded_by_one_in(1_000), exceeded_by_one_in(10_000)].map(|t| t.as_nanos() as f64)
}

/// The lower quartile, the median and the upper quartile.
fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[(values.len() - 1) * quarter / 4])
}

/// Prints one figure of rounds of `[ours, std]`, and says whether ours was no worse in at least a quarter of them.
fn compare(name: &str, rounds: &[[f64; 2]]) -> bool {
    let [ours, std] = [0, 1].map(|side| quartiles(rounds.iter().map(|round| round[side]))[1]);
    let [low, ratio, high] = quartiles(rounds.iter().map(|[ours, std]| ours / std));
    println!("{name:<44} {ours:>11.1} {std:>11.1} {ratio:>6.2} ({low:.2} to {high:.2})");
    low <= 1.0
}

/// Prints the figures of eight threads, and says whether our 99.9th percentile is no worse.
fn compare_crowded(case: &str, calls: u32, ours: impl Fn() + Sync, std: impl Fn() + Sync) -> bool {
    let rounds = [(); ROUNDS].map(|()| [crowded(calls, &ours), crowded(calls, &std)]);
    let [_, no_worse, _] = [(0, "mean"), (1, "99.9%"), (2, "99.99%")].map(|(index, figure)| {
        compare(&format!("{THREADS} threads, {case}, {figure}"), &rounds.map(|round| round.map(|side| side[index])))
    });
    no_worse
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    // `cargo test --benches` runs it without this flag, unoptimised, only to see that they work.
    let measures = std::env::args().any(|argument| argument == "--bench");
    let scale = if measures { 1_000 } else { 1 };
    println!("{:<44} {:>11} {:>11} {:>6} (quartiles)", "median of the rounds, ns", "ours", "std", "ratio");

    let locks = (Apart(BriefMutex::new(Rank::LEAVES, 0).favouring_sleepers()), Apart(Mutex::new(0)));
    let (ours, std) = (&locks.0.0, &locks.1.0);
    let both_alone = |()| {
        let ours = alone(100 * scale, || *black_box(ours).lock() += 1);
        [ours, alone(100 * scale, || *black_box(std).lock().unwrap() += 1)]
    };
    let mut met = compare("alone", &[(); ROUNDS].map(both_alone));
    // They take about as long as an append to the null driver, and to a real one.
    for (case, steps, calls) in [("short section", 10, 50 * scale), ("long section", 1_000, 4 * scale)] {
        let (ours, std) = (|| compute(&mut ours.lock(), steps), || compute(&mut std.lock().unwrap(), steps));
        met &= compare_crowded(case, calls, ours, std);
    }

    let null = zectx_drivers::open(DriverName::Null)?.linked.expect("the null driver is linked in");
    let devices = Platform::linked(null)?.devices();
    let context = Context::with_config(&devices[..1], Config::default())?;
    let block = context.allocate(Place::Device(&devices[0]), 512, 0)?.as_ptr().expose_provenance();
    let submit = |queue: &Queue| {
        let [dst, src] = [block, block + 256].map(std::ptr::with_exposed_provenance_mut);
        // SAFETY: The null driver touches no memory.
        unsafe { queue.submit(Command::Copy { dst, src, size: 256 }, &[]) }.expect("the null driver refuses nothing");
    };
    let queue = Queue::new(&context, &devices[0], &QueueOptions::new())?;
    let guarded = Mutex::new(Queue::new(&context, &devices[0], &QueueOptions::new())?);
    met &= compare_crowded("one queue", 50 * scale, || submit(&queue), || submit(&guarded.lock().unwrap()));

    println!("{}", if met { "met" } else { "MISSED" });
    Ok(if met || !measures { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
