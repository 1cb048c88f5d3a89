//! Runs mixed operations on several threads against the software driver, and fails if anything keeps growing.
//!
//! Usage: `soak [OPERATIONS]`, with 100 million by default. An operation is one call that allocates, frees, submits,
//! waits, trims or creates something.
//!
//! Two contexts live from start to end. One decays and is trimmed. The other is neither, because a trim would also
//! sweep away what had piled up. Each round runs on new threads, which take over the blocks, queues and unfinished work
//! of the last.

mod blocks;
mod commands;
mod gauges;
mod worker;

use std::error::Error;
use std::time::{Duration, Instant};
use std::{env, thread};

use gauges::Readings;
use ur_context::{Config, Platform};
use worker::{Shared, Tally, Worker};
use zectx_drivers::{SoftDriver, SoftOptions};

const ROUNDS: u64 = 100;
const THREADS: u64 = 6;
/// The caches of a shorter run are still filling at its end.
const LEAST_TO_JUDGE: u64 = 20_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    let operations: u64 = match env::args().nth(1) {
        Some(text) => text.parse().map_err(|_| format!("{text} is not a number of operations"))?,
        None => 100_000_000,
    };
    let started = Instant::now();
    let driver = SoftDriver::new(SoftOptions::new().devices(2));
    let readings = run(&driver, operations)?;
    println!("{} driver calls in {:.0?}", driver.total_calls(), started.elapsed());
    // This panics if a rule was broken or an object is left.
    drop(driver);
    println!("every check of data passed, no rule was broken, and no driver object is left");

    if operations < LEAST_TO_JUDGE {
        println!("growth is not judged below {LEAST_TO_JUDGE} operations");
        return Ok(());
    }
    match readings.judge()[..] {
        [] => Ok(()),
        ref growing => Err(format!("not flat: {}", growing.join(", ")).into()),
    }
}

fn run(driver: &SoftDriver, operations: u64) -> Result<Readings, Box<dyn Error>> {
    let devices = Platform::linked(driver.linked())?.devices();
    let kernels = driver.test_module().bytes;
    let shared = [
        Shared::new(&devices, Config::default().with_decay(None), kernels, false)?,
        Shared::new(&devices, Config::default().with_decay(Duration::from_millis(200)), kernels, true)?,
    ];
    let workers = (0..THREADS).map(|seed| Worker::new(&shared[seed as usize % 2], seed));
    let mut workers = workers.collect::<Result<Vec<_>, _>>()?;

    let mut readings = Readings::default();
    for round in 1..=ROUNDS {
        let goal = (operations / THREADS + 1).saturating_mul(round).div_ceil(ROUNDS);
        thread::scope(|scope| {
            let threads: Vec<_> = workers.iter_mut().map(|worker| scope.spawn(move || worker.run_to(goal))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a check failed"))
        })?;
        readings.take(driver, shared.each_ref().map(|shared| &shared.context))?;
        if round % 10 == 0 {
            readings.print_latest(workers.iter().map(|worker| worker.tally.total()).sum());
        }
    }

    Tally::print_sum(&workers.into_iter().map(Worker::end).collect::<Result<Vec<_>, _>>()?);
    for shared in shared {
        shared.end()?;
    }
    Ok(readings)
}
