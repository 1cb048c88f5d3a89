//! Runs mixed operations on several threads against the software driver, and fails if it uses more of anything than a
//! fixed cap.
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
#[cfg(test)]
mod tests;
mod worker;

use std::time::{Duration, Instant};
use std::{env, thread};

use gauges::{Reading, Stage};
use ur_context::{Config, Context, Platform};
use worker::{Shared, Tally, Worker};
use zectx_drivers::{SoftDriver, SoftOptions};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: u64 = 100;
const THREADS: u64 = 6;
const DECAY: Duration = Duration::from_millis(200);
/// Decay needs two periods, and idle threads end after a second. The rest is for a loaded machine.
const TIME_TO_SETTLE: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    let operations: u64 = match env::args().nth(1) {
        Some(text) => text.parse().map_err(|_| format!("{text} is not a number of operations"))?,
        None => 100_000_000,
    };
    let (started, driver) = (Instant::now(), new_driver());
    let excesses = soak(&driver, operations, |_| Ok(()))?;
    println!("{} driver calls in {:.0?}", driver.total_calls(), started.elapsed());
    if !excesses.is_empty() {
        driver.allow_leaks();
        return Err(format!("over the cap: {excesses:?}").into());
    }
    // This panics if a rule was broken or an object is left.
    drop(driver);
    println!("every check of data passed, no cap was exceeded, no rule was broken, and no driver object is left");
    Ok(())
}

fn new_driver() -> SoftDriver {
    SoftDriver::new(SoftOptions::new().devices(2))
}

/// Gives the gauges that exceeded their caps. `after_round` gets the context that decays.
fn soak(
    driver: &SoftDriver,
    operations: u64,
    mut after_round: impl FnMut(&Context) -> Result<()>,
) -> Result<Vec<(Stage, &'static str)>> {
    let devices = Platform::linked(driver.linked())?.devices();
    let start = Reading::take(driver)?;
    let read = || Result::Ok(Reading::take(driver)?.since(start));
    let settle = |stage| -> Result<Reading> {
        let deadline = Instant::now() + TIME_TO_SETTLE;
        loop {
            thread::sleep(3 * DECAY);
            let reading = read()?;
            if reading.excesses(stage).is_empty() || Instant::now() > deadline {
                return Ok(reading);
            }
        }
    };

    let kernels = driver.test_module().bytes;
    let hoarding = Shared::new(&devices, Config::default().with_decay(None), kernels, false)?;
    let decaying = Shared::new(&devices, Config::default().with_decay(DECAY), kernels, true)?;
    let workers = (0..THREADS).map(|seed| Worker::new([&hoarding, &decaying][seed as usize % 2], seed));
    let mut workers = workers.collect::<ur_context::Result<Vec<_>>>()?;

    Reading::print_heading();
    let mut peak = Reading::default();
    for round in 1..=ROUNDS {
        run_round(&mut workers, (operations / THREADS + 1).saturating_mul(round).div_ceil(ROUNDS))?;
        after_round(&decaying.context)?;
        let reading = read()?;
        peak = peak.max(reading);
        if round % 10 == 0 {
            reading.print(&workers.iter().map(|worker| worker.tally.total()).sum::<u64>().to_string());
        }
    }
    let mut excesses = peak.judge(Stage::Busy);

    let tallies = workers.into_iter().map(Worker::end).collect::<ur_context::Result<Vec<_>>>()?;
    hoarding.end()?;
    decaying.empty_mailbox()?;
    excesses.extend(settle(Stage::Settled)?.judge(Stage::Settled));
    decaying.end()?;
    excesses.extend(settle(Stage::Ended)?.judge(Stage::Ended));
    Tally::print_sum(&tallies);
    Ok(excesses)
}

/// Brings each worker to this many operations, on a new thread.
fn run_round(workers: &mut [Worker<'_>], goal: u64) -> ur_context::Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = workers.iter_mut().map(|worker| scope.spawn(move || worker.run_to(goal))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a check failed"))
    })
}
