//! The commands of one queue or immediate list, and the order in which they may run.
//!
//! Commands start in order: one that waits holds back all behind it. Started jobs finish in any order.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::event::Signal;
use super::job::Job;

/// The earlier commands of its pipeline that a command waits for.
#[derive(Clone, Copy)]
pub(super) enum After {
    Nothing,
    Previous,
    Everything,
}

pub(super) struct Step {
    pub(super) after: After,
    /// Each signal with the count that it must reach.
    pub(super) waits: Vec<(Arc<Signal>, u64)>,
    pub(super) job: Option<Job>,
    pub(super) reset: Option<Arc<Signal>>,
    pub(super) signal: Option<Arc<Signal>>,
}

/// A job that may run, with its number in its pipeline.
pub(super) struct Started {
    pub(super) number: u64,
    pub(super) job: Job,
    pub(super) signal: Option<Arc<Signal>>,
}

#[derive(Default)]
pub(super) struct Pipeline {
    /// The start order that its steps have their turns in.
    pub(super) order: u64,
    waiting: VecDeque<Step>,
    /// The number of the first waiting step.
    next: u64,
    pub(super) started: Vec<Started>,
    /// The numbers of the jobs that have started or are running.
    unfinished: BTreeSet<u64>,
    /// Each is completed once every step below its number is.
    fences: VecDeque<(u64, Arc<Signal>)>,
    /// The fence that the latest host wait added, so that polling does not pile them up.
    drained: Option<(u64, Arc<Signal>)>,
}

impl Pipeline {
    pub(super) fn push(&mut self, steps: impl IntoIterator<Item = Step>, fence: Option<Arc<Signal>>) {
        self.waiting.extend(steps);
        self.fences.extend(fence.map(|fence| (self.next + self.waiting.len() as u64, fence)));
    }

    /// A signal that completes once all that the pipeline holds now has finished.
    pub(super) fn drained(&mut self) -> Arc<Signal> {
        let end = self.next + self.waiting.len() as u64;
        match &self.drained {
            Some((number, signal)) if *number == end && !signal.has_reached(1) => signal.clone(),
            _ => {
                let signal = Signal::new(false);
                self.fences.push_back((end, signal.clone()));
                self.drained.insert((end, signal)).1.clone()
            }
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.unfinished.is_empty() && self.fences.is_empty()
    }

    pub(super) fn finish(&mut self, number: u64) {
        self.unfinished.remove(&number);
    }

    /// Starts the first waiting step if it may start, and then says whether that completed a signal.
    pub(super) fn start_next(&mut self, now: impl Fn() -> u64) -> Option<bool> {
        self.waiting.front().filter(|step| self.may_start(step))?;
        let Step { job, reset, signal, .. } = self.waiting.pop_front()?;
        let number = self.next;
        self.next += 1;
        if let Some(event) = reset {
            event.reset();
        }
        if let Some(job) = job {
            self.unfinished.insert(number);
            self.started.push(Started { number, job, signal });
        } else if let Some(signal) = signal {
            let now = now();
            signal.complete((now, now));
            return Some(true);
        }
        Some(false)
    }

    /// Completes the fences whose work is done. Returns whether there was one.
    pub(super) fn complete_fences(&mut self) -> bool {
        let oldest = self.unfinished.first().copied().unwrap_or(self.next);
        let mut signalled = false;
        while let Some((_, fence)) = self.fences.pop_front_if(|(end, _)| *end <= oldest) {
            fence.complete((0, 0));
            signalled = true;
        }
        signalled
    }

    fn may_start(&self, step: &Step) -> bool {
        let in_turn = match step.after {
            After::Nothing => true,
            After::Previous => self.unfinished.last().is_none_or(|last| last + 1 < self.next),
            After::Everything => self.unfinished.is_empty(),
        };
        in_turn && step.waits.iter().all(|(signal, target)| signal.has_reached(*target))
    }
}
