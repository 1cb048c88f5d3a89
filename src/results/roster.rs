//! Who measured: which device each result is of, which run each process belongs to, and which ranks and devices
//! are missing.

use std::collections::BTreeSet;
use std::fmt;

use foldhash::{HashMap, HashMapExt};
use indexmap::IndexMap;
use serde::Serialize;
use ustr::Ustr;

use super::report::{DeviceSummary, Failure, Measurement, Report, group_by, to_peer};
use super::{numbering, runs};
use crate::output::{counted, printable};

pub(super) struct Roster {
    /// At least 1.
    pub(super) runs: usize,
    /// By the index of the process.
    members: Vec<Member>,
    devices: HashMap<(usize, Ustr), Physical>,
    /// By run and host.
    nodes: IndexMap<(usize, Ustr), Node>,
}

/// What all the processes on one host measured in one run.
struct Node {
    processes: usize,
    /// By their numbers.
    devices: IndexMap<Ustr, Model>,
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
    pub(super) tile: Option<u32>,
}

/// Devices of one model should be equally fast.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Model {
    name: Ustr,
    pub(super) is_tile: bool,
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
    /// In a report of several runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<usize>,
    first: u32,
    last: u32,
}

impl fmt::Display for MissingRanks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last, .. } = self;
        let ranks = if first == last { format!("rank {first} is") } else { format!("ranks {first} to {last} are") };
        write!(f, "{ranks} missing")?;
        self.launch.iter().try_for_each(|launch| write!(f, " from launch {}", printable(launch)))?;
        f.write_str(&in_run(self.run))
    }
}

/// A node with fewer devices of one model than its fellows have.
#[derive(Serialize)]
pub(super) struct ShortNode {
    pub(super) host: Ustr,
    /// In a report of several runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<usize>,
    name: Ustr,
    pub(super) devices: usize,
    pub(super) typical: usize,
}

impl fmt::Display for ShortNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, name, devices) = (printable(&self.host), printable(&self.name), counted(self.devices, "device"));
        write!(f, "node {host} has {devices} ({name}) where its fellows have {}{}", self.typical, in_run(self.run))
    }
}

/// The words that end a finding in a report of several runs.
pub(super) fn in_run(run: Option<usize>) -> String {
    run.map(|run| format!(" in run {}", run + 1)).unwrap_or_default()
}

fn host_and_rank(host: Ustr, rank: Option<u32>) -> String {
    format!("{host}{}", rank.map(|rank| format!(" rank {rank}")).unwrap_or_default())
}

impl Physical {
    fn of(device: &DeviceSummary) -> Self {
        let (identity, parent) = (&device.identity, device.id.split_once('.').map(|(card, _)| card));
        Self {
            number: device.number(),
            model: Model { name: device.name, is_tile: identity.tile.is_some() || parent.is_some() },
            uuid: identity.uuid.as_deref().map(Ustr::from),
            pci_address: identity.pci_address.as_deref().map(Ustr::from),
            card: identity.card.or_else(|| parent?.parse().ok()),
            tile: identity.tile,
        }
    }
}

impl Roster {
    pub(super) fn new(report: &Report) -> Self {
        let mut roster = Self { runs: 1, members: Vec::new(), devices: HashMap::new(), nodes: IndexMap::new() };
        for (process, run) in report.hardware.iter().zip(runs::assign(&report.hardware)) {
            roster.runs = roster.runs.max(run + 1);
            roster.members.push(Member { host: process.host, rank: process.rank, run });
        }
        let nodes = group_by(report.hardware.iter().enumerate(), |(index, process)| (roster.run(*index), process.host));
        for (key, processes) in nodes {
            let listed = processes.iter().flat_map(|&(index, process)| {
                process.devices.iter().map(move |device| ((index, device.id), Physical::of(device)))
            });
            let (names, mut devices): (Vec<_>, Vec<_>) = listed.unzip();
            numbering::tell_apart(&mut devices);
            let models = devices.iter().map(|device| (device.number, device.model)).collect();
            roster.nodes.insert(key, Node { processes: processes.len(), devices: models });
            roster.devices.extend(names.into_iter().zip(devices));
        }
        roster
    }

    pub(super) fn run(&self, process: usize) -> usize {
        self.members[process].run
    }

    /// `None` if it is the only run, which then goes unmentioned.
    pub(super) fn run_among_several(&self, run: usize) -> Option<usize> {
        (self.runs > 1).then_some(run)
    }

    pub(super) fn host(&self, process: usize) -> Ustr {
        self.members[process].host
    }

    /// How many devices the node of a process has in its run.
    pub(super) fn devices_on_node(&self, process: usize) -> usize {
        self.nodes[&(self.run(process), self.host(process))].devices.len()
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
        host_and_rank(host, rank)
    }

    pub(super) fn device_label(&self, process: usize, id: Ustr) -> String {
        let Member { host, rank, .. } = self.members[process];
        self.numbered_label(host, rank, self.device(process, id).number)
    }

    fn numbered_label(&self, host: Ustr, rank: Option<u32>, number: Ustr) -> String {
        match self.members.len() {
            1 => format!("Device {number}"),
            _ => format!("{}: {number}", host_and_rank(host, rank)),
        }
    }

    /// Names the device, pair, process or file that failed.
    pub(super) fn failure_label(&self, failure: &Failure) -> String {
        let Failure { host, rank, device, peer, file, .. } = failure;
        let (host, peer) = (host.unwrap_or_default(), peer.filter(|peer| Some(*peer) != *device));
        match device {
            Some(number) => self.numbered_label(host, *rank, *number) + &to_peer(peer),
            None => file.clone().unwrap_or_else(|| host_and_rank(host, *rank)),
        }
    }

    /// Names the device of a result, or its two.
    pub(super) fn label(&self, result: &Measurement) -> String {
        let other = result.other().map(|other| self.device(result.process, other).number);
        self.device_label(result.process, result.device) + &to_peer(other)
    }

    /// A node's fellows have the same model and as many processes, since one that got fewer ranks measures fewer
    /// devices. The middle count is typical, or the larger of the middle two.
    pub(super) fn short_nodes(&self) -> Vec<ShortNode> {
        let stocks = self.nodes.iter().flat_map(|(&(run, host), node)| {
            let models = group_by(node.devices.values(), |model| **model).into_iter();
            models.map(move |(model, devices)| ((run, model, node.processes), host, devices.len()))
        });
        let mut short = Vec::new();
        for ((run, Model { name, .. }, _), mut fellows) in group_by(stocks, |&(kind, ..)| kind) {
            fellows.sort_by_key(|&(.., devices)| devices);
            let (run, (.., typical)) = (self.run_among_several(run), fellows[fellows.len() / 2]);
            let fewer = fellows.into_iter().take_while(|&(.., devices)| devices < typical);
            short.extend(fewer.map(|(_, host, devices)| ShortNode { host, run, name, devices, typical }));
        }
        short
    }

    /// Without the number of ranks, which the first release did not store, only gaps below the highest are known.
    pub(super) fn missing_ranks(&self, report: &Report) -> Vec<MissingRanks> {
        let failed: BTreeSet<u32> = report.failures.iter().filter_map(|failure| failure.rank).collect();
        let ranked = report.hardware.iter().zip(&self.members).filter(|(process, _)| process.rank.is_some());
        // Launches that have no name, or the name of the job that started them all, are told apart by their runs.
        let launches = group_by(ranked, |(process, member)| (process.launch, member.run, process.ranks));
        let mut missing = Vec::new();
        for ((launch, run, size), processes) in launches {
            let run = self.run_among_several(run);
            let mut present: BTreeSet<u32> = processes.iter().filter_map(|(process, _)| process.rank).collect();
            present.extend(failed.range(..size.unwrap_or(0)).chain(&size));
            let mut first = 0;
            for rank in present {
                missing.extend((first < rank).then(|| MissingRanks { launch, run, first, last: rank - 1 }));
                first = rank.saturating_add(1);
            }
        }
        missing
    }
}
