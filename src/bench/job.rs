//! Runs cases, each on its devices side by side. A failure costs only its own result.

use std::time::{Duration, Instant};

use anyhow::Result;
use ur_context::{Device, MemoryKind};
use ustr::Ustr;

use super::sampler::{self, Workload};
use super::workloads::{Allocations, LaunchPlan, Launches, Rig, TransferPlan, Transfers};
use crate::output;
use crate::results::{Case, Failure, Measurement, Report, Spread};

/// A device to measure.
pub(super) struct Chosen {
    pub(super) id: Ustr,
    /// Its number on the node, whatever the mask.
    pub(super) number: Ustr,
    pub(super) device: Device,
}

pub(super) struct Job<'a> {
    pub(super) case: Case,
    pub(super) assignments: Vec<Assignment<'a>>,
}

/// What one thread does, which gives one result.
pub(super) struct Assignment<'a> {
    pub(super) chosen: &'a Chosen,
    /// The second device of a pair.
    pub(super) other: Option<&'a Chosen>,
    pub(super) work: Work,
}

pub(super) enum Work {
    Allocate { kind: MemoryKind, pooled: bool },
    Transfer(TransferPlan),
    Launch(LaunchPlan),
}

/// Shares `time` among the results to come, and adds their results and failures to `report`.
pub(super) fn run_all(jobs: &[Job<'_>], rig: &Rig, seed: u64, time: Duration, report: &mut Report) {
    let (progress, start) = (output::progress("measuring", Some(jobs.len() as u64)), Instant::now());
    let mut to_come: usize = jobs.iter().map(|job| job.assignments.len()).sum();
    let all = to_come;
    for (done, job) in jobs.iter().enumerate() {
        let share = share_of(time, start.elapsed(), to_come, all) * job.assignments.len() as u32;
        to_come -= job.assignments.len();
        job.run(rig, seed.wrapping_add((done as u64) << 32), share, report);
        // Idle blocks of one case must not stand in the way of the next.
        if let Err(error) = rig.context.trim(0) {
            report
                .failures
                .push(Failure { error: format!("freeing memory after {}: {error}", job.case), ..Failure::default() });
        }
        progress.inc(1);
    }
}

/// The time for one of the results still to come. Large transfers overrun theirs, which must not leave a later latency
/// with only its first few samples, so each has at least half of an equal share.
fn share_of(time: Duration, spent: Duration, to_come: usize, all: usize) -> Duration {
    (time.saturating_sub(spent) / to_come as u32).max(time / all as u32 / 2)
}

impl Job<'_> {
    fn run(&self, rig: &Rig, seed: u64, time: Duration, report: &mut Report) {
        // Each device has data of its own, so that a transfer that reaches the wrong one is noticed.
        let assignments: Vec<_> =
            (0..).zip(&self.assignments).map(|(index, assignment)| (assignment, seed.wrapping_add(index))).collect();
        let outcomes =
            sampler::side_by_side(&assignments, time, |(assignment, seed)| self.workload(rig, assignment, *seed));
        for (outcome, Assignment { chosen, other, work }) in outcomes.into_iter().zip(&self.assignments) {
            let (other_id, is_matrix) = (other.map(|other| other.id), self.case.benchmark == "matrix");
            match outcome {
                Ok(samples) => report.results.push(Measurement {
                    case: self.case,
                    process: 0,
                    device: chosen.id,
                    peer: other_id.filter(|_| is_matrix),
                    partner: other_id.filter(|_| !is_matrix),
                    spread: Spread::of(samples),
                    checked: rig.checks && !matches!(work, Work::Allocate { .. }),
                    lags: false,
                    speed: f32::NAN,
                }),
                Err(error) => report.failures.push(Failure {
                    device: Some(chosen.number),
                    peer: other.map(|other| other.number),
                    case: Some(self.case),
                    ..super::failure(&error)
                }),
            }
        }
    }

    fn workload(&self, rig: &Rig, assignment: &Assignment<'_>, seed: u64) -> Result<Box<dyn Workload>> {
        let device = &assignment.chosen.device;
        Ok(match &assignment.work {
            &Work::Allocate { kind, pooled } => {
                let (context, pairs) = if pooled { (rig.context.clone(), 1000) } else { (rig.unpooled.clone(), 4) };
                Box::new(Allocations { context, device: device.clone(), kind, size: self.case.size as usize, pairs })
            }
            Work::Transfer(plan) => Box::new(Transfers::new(rig, plan, seed)?),
            Work::Launch(plan) => Box::new(Launches::new(rig, *plan, device, seed)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_gets_its_part_of_what_is_left_and_never_nothing() {
        let share = |spent| share_of(Duration::from_secs(10), Duration::from_secs(spent), 2, 10).as_millis();

        assert_eq!([0, 8, 10, 60].map(share), [5000, 1000, 500, 500]);
    }
}
