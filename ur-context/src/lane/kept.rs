//! The driver events that a lane keeps until their commands have retired.
//!
//! The lane lets go of its own events only through here, so that none outlives the list still tied to it. See
//! [`Card::ties_events_to_lists`](crate::card::Card::ties_events_to_lists).

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::timeline::Signal;

struct Kept {
    number: u64,
    signal: Arc<Signal>,
    is_tied: bool,
}

pub(super) struct KeptSignals {
    /// Oldest first.
    kept: VecDeque<Kept>,
    /// Whether the driver ties the events that the lane signals to its list.
    ties: bool,
}

impl KeptSignals {
    pub(super) fn new(ties: bool) -> Self {
        Self { kept: VecDeque::new(), ties }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// An event that this command waits on.
    pub(super) fn keep_awaited(&mut self, number: u64, signal: Arc<Signal>) {
        self.kept.push_back(Kept { number, signal, is_tied: false });
    }

    /// An event that this command signals.
    pub(super) fn keep_own(&mut self, number: u64, signal: Arc<Signal>) {
        self.kept.push_back(Kept { number, signal, is_tied: self.ties });
    }

    /// An event of the lane's own, whose command has retired.
    pub(super) fn let_go(&mut self, signal: &Arc<Signal>) {
        if self.ties {
            self.kept.push_front(Kept { number: 0, signal: Arc::clone(signal), is_tied: true });
        }
    }

    /// Drops those of the commands up to `retired`. It stops at one that cannot be untied within `limit`.
    pub(super) fn release_through(&mut self, retired: u64, limit: Duration) {
        let is_free = |kept: &mut Kept| kept.number <= retired && (!kept.is_tied || kept.signal.untie(limit));
        while self.kept.pop_front_if(is_free).is_some() {}
    }
}
