//! Samples one workload on each device, in step, so that the devices' timed parts really run side by side.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

const MIN_SAMPLES: usize = 3;
const MAX_SAMPLES: usize = 200;

pub(super) trait Workload {
    /// Sets up the next sample's data.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes one sample, and leaves no work unfinished.
    fn measure(&mut self) -> Result<f64>;

    /// Checks the sample's data.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Gives each assignment a thread that makes its workload and samples it for about `time`. The first sample warms up and is
/// dropped, and the time counts from its end. An assignment that fails keeps step with the others, which go on.
pub(super) fn side_by_side<L: Sync>(
    assignments: &[L],
    time: Duration,
    make: impl Fn(&L) -> Result<Box<dyn Workload>> + Sync,
) -> Vec<Result<Vec<f64>>> {
    let (barrier, stop) = (Barrier::new(assignments.len()), AtomicBool::new(false));
    let working = AtomicUsize::new(assignments.len());
    let sample = |assignment: &L| {
        let (mut state, mut samples, mut has_failed) = (guarded(|| make(assignment)), Vec::new(), false);
        let mut start = Instant::now();
        for round in 0.. {
            if round == 1 {
                start = Instant::now();
            }
            let is_done = round > MAX_SAMPLES || round > MIN_SAMPLES && start.elapsed() >= time;
            if !is_done {
                state = advance(state, |workload| workload.prepare());
            }
            let was_last = state.is_err() && !mem::replace(&mut has_failed, true) && working.fetch_sub(1, Relaxed) == 1;
            // `stop` is written only before the first barrier and read only between the two, so all assignments agree.
            stop.fetch_or(is_done || was_last, Relaxed);
            barrier.wait();
            if stop.load(Relaxed) {
                break;
            }
            state = advance(state, |workload| workload.measure().map(|value| samples.push(value)));
            barrier.wait();
            state = advance(state, |workload| workload.check());
        }
        state.map(|_| samples.into_iter().skip(1).collect())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = assignments.iter().map(|assignment| scope.spawn(|| sample(assignment))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Takes a step with a workload that has not failed yet.
fn advance(
    state: Result<Box<dyn Workload>>,
    step: impl FnOnce(&mut dyn Workload) -> Result<()>,
) -> Result<Box<dyn Workload>> {
    let mut workload = state?;
    guarded(|| step(&mut *workload)).map(|()| workload)
}

/// An assignment that unwound would leave the others waiting at the barrier for ever.
fn guarded<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|_| Err(anyhow!("the benchmark panicked")))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use anyhow::ensure;

    use super::*;

    /// Counts its samples, the first of which ends only when all assignments that were made take one too.
    struct Counter {
        count: u32,
        fails_at: u32,
        meeting: Arc<Barrier>,
    }

    impl Workload for Counter {
        fn measure(&mut self) -> Result<f64> {
            if self.count == 0 {
                self.meeting.wait();
            }
            self.count += 1;
            Ok(self.count.into())
        }

        fn check(&mut self) -> Result<()> {
            ensure!(self.count != self.fails_at, "wrong data");
            Ok(())
        }
    }

    fn sample(fails_at: [u32; 2]) -> Vec<Result<Vec<f64>>> {
        let meeting = Arc::new(Barrier::new(fails_at.iter().filter(|&&sample| sample > 0).count()));
        side_by_side(&fails_at, Duration::ZERO, |&fails_at| {
            ensure!(fails_at > 0, "no memory");
            Ok(Box::new(Counter { count: 0, fails_at, meeting: meeting.clone() }))
        })
    }

    #[test]
    fn assignments_run_at_once_and_drop_their_first_sample() {
        for samples in sample([99, 99]) {
            assert_eq!(samples.unwrap(), [2.0, 3.0, 4.0]);
        }
    }

    #[test]
    fn an_assignment_that_fails_at_any_point_costs_the_others_no_sample() {
        for fails_at in 0..=4 {
            let outcomes = sample([99, fails_at]);
            assert!(outcomes[1].is_err());
            assert_eq!(outcomes[0].as_ref().unwrap(), &[2.0, 3.0, 4.0]);
            assert!(sample([1, fails_at]).iter().all(Result::is_err));
        }
    }
}
