//! Built with `--cfg jitter`, threads stall at random as they take and release locks, as on a machine that is overloaded.
//! That opens windows which an ordinary run seldom meets.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::{Duration, Instant};

/// One call in so many stalls.
const ODDS: usize = 24;
/// The longest outlasts the delay of a context's first background job.
const STALLS_IN_MICROSECONDS: [u64; 8] = [100, 100, 100, 500, 500, 3_000, 3_000, 25_000];

thread_local! {
    /// A thread runs undisturbed for half as long as it has stalled, so that a test takes at most three times as long.
    static CALM_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(crate) fn maybe_stall() {
    if CALM_UNTIL.get().is_some_and(|end| Instant::now() < end) {
        return;
    }
    let draw = RandomState::new().hash_one(()) as usize % (ODDS * STALLS_IN_MICROSECONDS.len());
    if let Some(stall) = STALLS_IN_MICROSECONDS.get(draw).copied().map(Duration::from_micros) {
        thread::sleep(stall);
        CALM_UNTIL.set(Some(Instant::now() + stall / 2));
    }
}
