//! Who measured: which device each result is of, which run each process belongs to, and which ranks are missing.

use std::collections::BTreeSet;
use std::fmt;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use serde::Serialize;
use ustr::Ustr;

use super::report::{DeviceSummary, Measurement, Process, Report, group_by};
use crate::output::printable;

pub(super) struct Roster {
    /// At least 1. A process belongs to a later run than any that has measured one of its devices before.
    pub(super) runs: usize,
    /// By the index of the process.
    members: Vec<Member>,
    devices: HashMap<(usize, Ustr), Physical>,
}

struct Member {
    host: Ustr,
    rank: Option<u32>,
    run: usize,
}

/// A device of a node, whatever one process calls it.
#[derive(Clone, Copy, Default)]
pub(super) struct Physical {
    /// Its number without a mask.
    pub(super) number: Ustr,
    pub(super) model: Model,
    pub(super) uuid: Option<Ustr>,
    pub(super) pci_address: Option<Ustr>,
    card: Option<u32>,
}

/// Devices of one model should be equally fast.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Model {
    name: Ustr,
    is_tile: bool,
}

/// How far apart the two devices of a pair are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    SameDevice,
    SameCard,
    OtherCard,
}

/// Neighbouring ranks of one launch that left neither results nor a failure.
#[derive(Serialize)]
pub(super) struct MissingRanks {
    launch: Option<Ustr>,
    first: u32,
    last: u32,
}

impl fmt::Display for MissingRanks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last, .. } = self;
        let ranks = if first == last { format!("rank {first} is") } else { format!("ranks {first} to {last} are") };
        write!(f, "{ranks} missing")?;
        self.launch.iter().try_for_each(|launch| write!(f, " from launch {}", printable(launch)))
    }
}

impl Physical {
    fn of(device: &DeviceSummary) -> Self {
        let (identity, parent) = (&device.identity, device.id.split_once('.').map(|(card, _)| card));
        Self {
            number: identity.physical_id.as_deref().map_or(device.id, Ustr::from),
            model: Model { name: device.name, is_tile: identity.tile.is_some() || parent.is_some() },
            uuid: identity.uuid.as_deref().map(Ustr::from),
            pci_address: identity.pci_address.as_deref().map(Ustr::from),
            card: identity.card.or_else(|| parent?.parse().ok()),
        }
    }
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

impl Roster {
    pub(super) fn new(report: &Report) -> Self {
        let mut roster = Self { runs: 1, members: Vec::new(), devices: HashMap::new() };
        let mut latest = HashMap::<(Ustr, Ustr), Latest>::new();
        for (index, process) in report.hardware.iter().enumerate() {
            roster.devices.extend(process.devices.iter().map(|device| ((index, device.id), Physical::of(device))));
            let keys = process.devices.iter().map(|device| (process.host, roster.device(index, device.id).number));
            let run = keys.clone().filter_map(|key| Some(latest.get(&key)?.next_for(process))).max().unwrap_or(0);
            for key in keys {
                let fresh = || Latest { run, launch: process.launch, ranks: HashSet::new() };
                let entry = latest.entry(key).or_insert_with(fresh);
                if entry.run != run {
                    *entry = fresh();
                }
                entry.ranks.insert(process.rank);
            }
            roster.runs = roster.runs.max(run + 1);
            roster.members.push(Member { host: process.host, rank: process.rank, run });
        }
        roster
    }

    pub(super) fn run(&self, process: usize) -> usize {
        self.members[process].run
    }

    pub(super) fn host(&self, process: usize) -> Ustr {
        self.members[process].host
    }

    /// The device that a process calls `id`.
    pub(super) fn device(&self, process: usize, id: Ustr) -> Physical {
        self.devices.get(&(process, id)).copied().unwrap_or_else(|| Physical { number: id, ..Physical::default() })
    }

    /// `None` for a result of one device.
    pub(super) fn reach(&self, result: &Measurement) -> Option<Reach> {
        let (other, card) = (result.other()?, |id| self.device(result.process, id).card);
        Some(match card(result.device) {
            _ if other == result.device => Reach::SameDevice,
            Some(ours) if card(other) == Some(ours) => Reach::SameCard,
            _ => Reach::OtherCard,
        })
    }

    pub(super) fn process_label(&self, process: usize) -> String {
        let Member { host, rank, .. } = self.members[process];
        format!("{host}{}", rank.map(|rank| format!(" rank {rank}")).unwrap_or_default())
    }

    pub(super) fn device_label(&self, process: usize, id: Ustr) -> String {
        let number = self.device(process, id).number;
        match self.members.len() {
            1 => format!("Device {number}"),
            _ => format!("{}: {number}", self.process_label(process)),
        }
    }

    /// Names the device of a result, or its two.
    pub(super) fn label(&self, result: &Measurement) -> String {
        let other = result.other().map(|other| format!(" to {}", self.device(result.process, other).number));
        self.device_label(result.process, result.device) + &other.unwrap_or_default()
    }

    /// Without the number of ranks, which the first release did not store, only gaps below the highest are known.
    pub(super) fn missing_ranks(&self, report: &Report) -> Vec<MissingRanks> {
        let failed: BTreeSet<u32> = report.failures.iter().filter_map(|failure| failure.rank).collect();
        let ranked = report.hardware.iter().zip(&self.members).filter(|(process, _)| process.rank.is_some());
        // A launch that has no name is told from another by its run.
        let launches = group_by(ranked, |(process, member)| (process.launch.ok_or(member.run), process.ranks));
        let mut missing = Vec::new();
        for ((launch, size), processes) in launches {
            let mut present: BTreeSet<u32> = processes.iter().filter_map(|(process, _)| process.rank).collect();
            present.extend(failed.range(..size.unwrap_or(0)).chain(&size));
            let mut first = 0;
            for rank in present {
                missing.extend((first < rank).then(|| MissingRanks { launch: launch.ok(), first, last: rank - 1 }));
                first = rank.saturating_add(1);
            }
        }
        missing
    }
}
