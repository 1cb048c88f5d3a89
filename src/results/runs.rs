//! Sorts processes into runs, in each of which no device is measured a second time.
//!
//! Processes that were stored or launched together form a batch, which is never split. A batch belongs to a later run
//! than any that has measured one of its devices before. Where that leaves a choice, it joins its nearest neighbour.

use std::hash::Hash;
use std::time::SystemTime;

use foldhash::{HashMap, HashSet};
use ustr::Ustr;

use super::report::{Process, group_by};

/// Processes, each with its index in the report.
type Batch<'a> = Vec<(usize, &'a Process)>;

/// The run of each process, counted from 0.
pub(super) fn assign(processes: &[Process]) -> Vec<usize> {
    let batches = processes.iter().enumerate().map(|member| vec![member]).collect();
    let batches = join_by(batches, |process| Some((process.origin.report, process.run_index)));
    let batches = join_by(batches, |process| Some((process.origin.file, process.run_index)));
    let batches = join_by(batches, |process| process.launch);

    let earliest = place(batches.iter(), |_| 0);
    let last_run = earliest.iter().copied().max().unwrap_or(0);
    let from_the_end = place(batches.iter().rev(), |_| 0);
    let latest: Vec<_> = from_the_end.iter().rev().map(|&steps| last_run.saturating_sub(steps)).collect();
    let moment = |index: usize| (seconds(batches[index][0].1), index);
    let mut settled: Vec<_> = (0..batches.len()).filter(|&i| earliest[i] == latest[i]).map(moment).collect();
    settled.sort_unstable();
    let chosen = place(batches.iter(), |index| {
        nearest(&settled, moment(index)).map_or(0, |neighbour| earliest[neighbour].min(latest[index]))
    });

    let mut runs = vec![0; processes.len()];
    for (batch, run) in batches.iter().zip(chosen) {
        batch.iter().for_each(|&(index, _)| runs[index] = run);
    }
    runs
}

/// Joins the batches that have the same key, unless they measure a device twice.
fn join_by<'a, K: Eq + Hash>(batches: Vec<Batch<'a>>, key: impl Fn(&Process) -> Option<K>) -> Vec<Batch<'a>> {
    let mut joined = Vec::new();
    for group in group_by(batches, |batch| key(batch[0].1).ok_or(batch[0].0)).into_values() {
        if group.len() > 1 && place(group.iter(), |_| 0).iter().all(|&run| run == 0) {
            joined.push(group.concat());
        } else {
            joined.extend(group);
        }
    }
    joined.sort_unstable_by_key(|batch| batch[0].0);
    joined
}

/// Gives each batch the run that `wanted` names for its index, or else the first later one that it can belong to.
fn place<'a>(batches: impl Iterator<Item = &'a Batch<'a>>, wanted: impl Fn(usize) -> usize) -> Vec<usize> {
    let mut latest = HashMap::<(Ustr, Ustr), Latest>::default();
    let place_one = |(index, batch): (usize, &Batch<'_>)| {
        let uses = batch.iter().flat_map(|&(_, process)| {
            process.devices.iter().map(move |device| ((process.host, device.number()), process))
        });
        let bounds = uses.clone().filter_map(|(device, process)| Some(latest.get(&device)?.next_for(process)));
        let run = bounds.fold(wanted(index), usize::max);
        for (device, process) in uses {
            let fresh = || Latest { run, launch: process.launch, ranks: HashSet::default() };
            let entry = latest.entry(device).or_insert_with(fresh);
            if entry.run != run {
                *entry = fresh();
            }
            entry.ranks.insert(process.rank);
        }
        run
    };
    batches.enumerate().map(place_one).collect()
}

/// The latest run that measured one device. Several ranks of one launch may share it.
struct Latest {
    run: usize,
    launch: Option<Ustr>,
    ranks: HashSet<Option<u32>>,
}

impl Latest {
    /// The first run that `process` can belong to.
    fn next_for(&self, process: &Process) -> usize {
        let is_new_rank = process.rank.is_some() && !self.ranks.contains(&process.rank) && !self.ranks.contains(&None);
        self.run + usize::from(!is_new_rank || process.launch != self.launch)
    }
}

/// When a process measured. One without a date is of the first release, and so older than all others.
fn seconds(process: &Process) -> u64 {
    let date = process.environment.date.as_ref().and_then(|date| humantime::parse_rfc3339(date).ok());
    date.and_then(|date| date.duration_since(SystemTime::UNIX_EPOCH).ok()).map_or(0, |time| time.as_secs())
}

/// Of batches given by their time and index, the index of the one nearest in time, and then in the order of the files.
fn nearest(sorted: &[(u64, usize)], (time, index): (u64, usize)) -> Option<usize> {
    let next = sorted.partition_point(|&other| other < (time, index));
    let neighbours = sorted[next.saturating_sub(1)..].iter().take(2);
    neighbours.min_by_key(|other| (other.0.abs_diff(time), other.1.abs_diff(index))).map(|other| other.1)
}
