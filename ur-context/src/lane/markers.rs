//! A lane's own events, by which it learns that work has finished.
//!
//! A command takes an event only if its caller wants one. So the lane appends markers, every so often and on demand.
//! Each has a number of its own, and one that is seen signalled retires all before it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use level_zero::Result;

use super::kept::KeptSignals;
use crate::timeline::{Signal, Timeline};

/// Commands that wait across lanes take a marker each, and the lane keeps enough for a burst of them.
const MOST_IDLE: usize = 72;

pub(super) struct Markers {
    /// Those that have not retired, oldest first.
    pending: VecDeque<(u64, Arc<Signal>)>,
    idle: VecDeque<Arc<Signal>>,
    keeps_idle: bool,
}

impl Markers {
    pub(super) fn new(keeps_idle: bool) -> Self {
        Self { pending: VecDeque::new(), idle: VecDeque::new(), keeps_idle }
    }

    #[inline]
    pub(super) fn pending(&self) -> usize {
        self.pending.len()
    }

    /// A retired marker that may be signalled again.
    pub(super) fn take_idle(&mut self) -> Result<Option<Arc<Signal>>> {
        let Some(marker) = self.idle.pop_front_if(|marker| Arc::get_mut(marker).is_some()) else { return Ok(None) };
        // SAFETY: The marker has retired, and nobody else holds it.
        unsafe { marker.prepare_for_reuse() }?;
        Ok(Some(marker))
    }

    pub(super) fn push(&mut self, number: u64, marker: Arc<Signal>) {
        self.pending.push_back((number, marker));
    }

    /// The first at or after this command.
    pub(super) fn first_from(&self, number: u64) -> Option<&(u64, Arc<Signal>)> {
        self.pending.get(self.pending.partition_point(|&(marked, _)| marked < number))
    }

    /// Whether every number after `retired`, up to `last`, is a marker's.
    pub(super) fn fill_range(&self, retired: u64, last: u64) -> bool {
        let up_to = |number| self.pending.partition_point(|&(marked, _)| marked <= number);
        retired >= last || (up_to(last) - up_to(retired)) as u64 == last - retired
    }

    /// Retires all up to the last marker that has been signalled.
    pub(super) fn poll(&self, timeline: &Timeline) -> Result<()> {
        for (number, marker) in self.pending.iter().filter(|&&(number, _)| !timeline.has_retired(number)) {
            if !marker.wait(Duration::ZERO)? {
                break;
            }
            timeline.retire(*number);
        }
        Ok(())
    }

    pub(super) fn recycle_through(&mut self, retired: u64, surplus: &mut KeptSignals) {
        while let Some((_, marker)) = self.pending.pop_front_if(|(number, _)| *number <= retired) {
            self.idle.push_back(marker);
            if !self.keeps_idle || self.idle.len() > MOST_IDLE {
                self.idle.pop_front().inspect(|marker| surplus.let_go(marker));
            }
        }
    }

    pub(super) fn give_up_all(&mut self, surplus: &mut KeptSignals) {
        let pending = self.pending.drain(..).map(|(_, marker)| marker);
        pending.chain(self.idle.drain(..)).for_each(|marker| surplus.let_go(&marker));
    }
}
