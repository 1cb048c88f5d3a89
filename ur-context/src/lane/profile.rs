//! Turns an event's ticks into nanoseconds.
//!
//! An event keeps only the low bits of the device's clock, which wrap around every few minutes. The clock's full
//! reading at submission supplies the rest.

use std::sync::Arc;

use crate::timeline::Signal;
use crate::{Device, Result};

/// The times of one command, in nanoseconds on the clock of its device's global timestamps. They never decrease from
/// one field to the next.
///
/// They are right across a wrap-around of the device's counters, provided that neither the wait for the start nor the
/// command itself lasts about a whole turn of [`kernel_timestamp_bits`](level_zero::DeviceProperties).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// When the queue took it.
    pub submitted: u64,
    /// When it started.
    pub started: u64,
    /// When it ended.
    pub ended: u64,
}

/// What a profile needs besides the command's own event.
#[derive(Clone)]
pub(crate) struct Timing {
    /// The device's clock at submission.
    submitted: u64,
    /// For a command of several steps, the event of the first.
    first_step: Option<Arc<Signal>>,
}

impl Timing {
    pub(crate) fn now(device: &Device) -> Result<Self> {
        let (_, submitted) = device.native().global_timestamps()?;
        Ok(Self { submitted, first_step: None })
    }

    pub(crate) fn start_at(&mut self, first_step: &Arc<Signal>) {
        self.first_step = Some(Arc::clone(first_step));
    }

    pub(super) fn submitted(&self, device: &Device) -> u64 {
        nanoseconds(self.submitted, device)
    }

    pub(super) fn read(&self, signal: &Signal, device: &Device) -> Result<Profile> {
        let (mut start, end) = signal.timestamps()?;
        if let Some(first_step) = &self.first_step {
            (_, start) = first_step.timestamps()?;
        }
        let ticks = unwrap(self.submitted, start, end, device.properties().kernel_timestamp_bits);
        let [submitted, started, ended] = ticks.map(|ticks| nanoseconds(ticks, device));
        Ok(Profile { submitted, started, ended })
    }
}

pub(super) fn nanoseconds(ticks: u64, device: &Device) -> u64 {
    (u128::from(ticks) * 1_000_000_000 / u128::from(device.properties().ticks_per_second)) as u64
}

/// The full readings at submission, start and end, given the low `bits` of the last two.
pub(super) fn unwrap(submitted: u64, start: u64, end: u64, bits: u32) -> [u64; 3] {
    let mask = u64::MAX >> (64 - bits.clamp(1, 64));
    let (wait, lead) = (start.wrapping_sub(submitted) & mask, submitted.wrapping_sub(start) & mask);
    // A start just before the submission is skew between two clocks, and not a wait of nearly a whole turn.
    let started = if lead <= (mask >> 6).min(submitted) { submitted - lead } else { submitted.saturating_add(wait) };
    [submitted.min(started), started, started.saturating_add(end.wrapping_sub(start) & mask)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_just_before_the_submission_is_not_taken_for_a_whole_turn() {
        let turn = 1 << 32;
        assert_eq!(unwrap(3 * turn + 2, turn - 1, 9, 32), [3 * turn - 1, 3 * turn - 1, 3 * turn + 9]);
        assert_eq!(unwrap(1000, 998, 1100, 64), [998, 998, 1100]);
    }
}
