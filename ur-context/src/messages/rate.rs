//! Keeps a message that repeats from flooding the output, and from drowning the others.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use tracing::Metadata;

/// Each place in the code may print so many messages at once, and earns one more in each period.
const BURST: u64 = 5;
const PERIOD_SECONDS: u64 = 10;
/// More than the places that warn. Any further ones share the last limit.
const PLACES: usize = 64;

pub(super) struct RateLimits {
    start: Instant,
    limits: [Limit; PLACES],
}

#[derive(Default)]
struct Limit {
    /// The address of the metadata, or 0.
    place: AtomicUsize,
    /// The second at which the whole burst will have been earned again.
    paid_off_at: AtomicU64,
    left_out: AtomicU64,
}

impl RateLimits {
    pub(super) fn new() -> Self {
        Self { start: Instant::now(), limits: std::array::from_fn(|_| Limit::default()) }
    }

    /// If the message may be printed, how many of its kind were left out since the last one.
    pub(super) fn admit(&self, metadata: &Metadata<'_>) -> Option<u64> {
        let place = ptr::from_ref(metadata).addr();
        let claim = |limit: &&Limit| {
            limit.place.compare_exchange(0, place, Relaxed, Relaxed).err().is_none_or(|other| other == place)
        };
        self.limits.iter().find(claim).unwrap_or(&self.limits[PLACES - 1]).admit(self.start.elapsed().as_secs())
    }
}

impl Limit {
    fn admit(&self, now: u64) -> Option<u64> {
        let borrow = |at: u64| Some(at.max(now) + PERIOD_SECONDS).filter(|at| at - now <= BURST * PERIOD_SECONDS);
        if self.paid_off_at.fetch_update(Relaxed, Relaxed, borrow).is_ok() {
            return Some(self.left_out.swap(0, Relaxed));
        }
        self.left_out.fetch_add(1, Relaxed);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_one_message_passes_in_each_period_and_counts_the_rest() {
        let limit = Limit::default();

        let admitted = [0, 0, 0, 0, 0, 0, 9, 10, 10, 1000].map(|now| limit.admit(now));

        assert_eq!(admitted, [Some(0), Some(0), Some(0), Some(0), Some(0), None, None, Some(2), None, Some(1)]);
    }
}
