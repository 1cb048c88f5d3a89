//! The devices' clock, which follows the host's until a test stops it.

use process_sync::unranked::Mutex;
use rustix::time::{ClockId, clock_gettime};

pub(crate) struct Clock {
    frequency: u64,
    started: u64,
    /// Once it is stopped: its reading, and what each command adds.
    stopped: Mutex<Option<(u64, u64)>>,
}

/// The host's nanoseconds, on the clock that Intel's driver reports.
pub(crate) fn host_time() -> u64 {
    let time = clock_gettime(ClockId::MonotonicRaw);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// What a counter of so many bits shows.
pub(crate) fn wrap(ticks: u64, bits: u32) -> u64 {
    ticks & u64::MAX >> (64 - bits)
}

impl Clock {
    pub(crate) fn new(frequency: u64) -> Self {
        // It starts at one second, since callers take a timestamp of 0 for one that is not yet written.
        Self { frequency, started: host_time().saturating_sub(1_000_000_000), stopped: Mutex::new(None) }
    }

    pub(crate) fn ticks(&self) -> u64 {
        match *self.stopped.lock() {
            Some((ticks, _)) => ticks,
            None => (u128::from(host_time() - self.started) * u128::from(self.frequency) / 1_000_000_000) as u64,
        }
    }

    pub(crate) fn stop_at(&self, ticks: u64, ticks_per_command: u64) {
        *self.stopped.lock() = Some((ticks, ticks_per_command));
    }

    pub(crate) fn count_command(&self) {
        if let Some((ticks, step)) = &mut *self.stopped.lock() {
            *ticks = ticks.wrapping_add(*step);
        }
    }
}
