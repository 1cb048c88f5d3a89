//! The bytes that pools hold of one memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

use crate::{Error, Result, StrandingLimit};

/// One memory, such as a device's, that several pools draw on. When it runs out, all of them give back what they can.
///
/// Bytes are charged before the provider is asked and refunded after it has them back, so the provider never sees
/// more than the budget.
#[derive(Debug)]
pub struct Account {
    capacity: usize,
    budget: usize,
    charged: AtomicUsize,
    transfers: AtomicUsize,
    stranding: Vec<Arc<StrandingLimit>>,
}

/// Says that memory is on its way between a provider and a pool, where neither offers it to anybody.
pub(crate) struct Transfer<'a>(&'a Account);

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        self.0.transfers.fetch_sub(1, Release);
    }
}

impl Account {
    /// `budget` is a hard limit. `capacity` is the memory's size, and makes pools take less ahead of need as they
    /// come near it. The smaller of the two sets the account's own [`StrandingLimit`].
    pub fn new(capacity: Option<usize>, budget: Option<usize>) -> Self {
        let size = capacity.into_iter().chain(budget).min();
        Self {
            capacity: capacity.unwrap_or(usize::MAX),
            budget: budget.unwrap_or(usize::MAX),
            charged: 0.into(),
            transfers: 0.into(),
            stranding: size.map(|size| Arc::new(StrandingLimit::for_memory(size))).into_iter().collect(),
        }
    }

    /// Puts its pools under one more limit, which it shares with other accounts of the same memory.
    #[must_use]
    pub fn with_stranding_limit(mut self, limit: Arc<StrandingLimit>) -> Self {
        self.stranding.push(limit);
        self
    }

    pub(crate) fn stranding_limits(&self) -> &[Arc<StrandingLimit>] {
        &self.stranding
    }

    /// The most that its pools can expect to have.
    pub(crate) fn size(&self) -> usize {
        self.capacity.min(self.budget)
    }

    pub(crate) fn transfer(&self) -> Transfer<'_> {
        self.transfers.fetch_add(1, Relaxed);
        Transfer(self)
    }

    /// Waits for a moment without transfers. It gives up in the end, because a free may be waiting for the device.
    pub(crate) fn await_transfers(&self) {
        let deadline = Instant::now() + Duration::from_secs(2);
        while self.transfers.load(Acquire) != 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(50));
        }
    }

    pub(crate) fn headroom(&self) -> usize {
        let charged = self.charged.load(Relaxed);
        // A provider that has granted its whole capacity either refuses all else or overcommits.
        let limit = if charged < self.capacity { self.budget.min(self.capacity) } else { self.budget };
        limit.saturating_sub(charged)
    }

    pub(crate) fn charge(&self, bytes: usize) -> Result<()> {
        let within_budget = |charged: usize| charged.checked_add(bytes).filter(|&total| total <= self.budget);
        match self.charged.fetch_update(Relaxed, Relaxed, within_budget) {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::OverBudget { allowed: self.budget }),
        }
    }

    pub(crate) fn refund(&self, bytes: usize) {
        self.charged.fetch_sub(bytes, Relaxed);
    }
}
