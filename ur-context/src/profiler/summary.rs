//! Time by kernel, and how often the caches spared the driver a call.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use super::Record;
use super::names::Names;

const ROWS: usize = 20;
/// Kernels beyond so many share a row.
const MOST_NAMES: usize = 1 << 14;
const LONGEST_NAME: usize = 120;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cache {
    Memory,
    Events,
    Lists,
}

impl Cache {
    pub(super) const ALL: [Self; 3] = [Self::Memory, Self::Events, Self::Lists];

    /// The cache that a driver call shows to have missed.
    fn missed_by(call: &str) -> Option<Self> {
        match call {
            "zeMemAllocDevice" | "zeMemAllocHost" | "zeMemAllocShared" | "zePhysicalMemCreate" => Some(Self::Memory),
            "zeEventCreate" => Some(Self::Events),
            "zeCommandListCreate" | "zeCommandListCreateImmediate" => Some(Self::Lists),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Summary {
    /// The count and the nanoseconds of each kind of command.
    commands: HashMap<String, (u64, u64)>,
    /// By [`Cache`].
    misses: [u64; Cache::ALL.len()],
}

impl Summary {
    pub(super) fn add(&mut self, record: &Record, names: &mut Names) {
        match record {
            Record::Command { span, work, .. } => {
                let mut name = &*names.of(work).text;
                if !self.commands.contains_key(name) {
                    name = if self.commands.len() < MOST_NAMES { name } else { "other kernels" };
                    self.commands.entry(name.into()).or_default();
                }
                let (count, time) = self.commands.get_mut(name).expect("it was added above");
                (*count, *time) = (*count + 1, *time + span.length());
            }
            Record::DriverCall { name, .. } => {
                Cache::missed_by(name).into_iter().for_each(|it| self.misses[it as usize] += 1)
            }
            _ => {}
        }
    }

    pub(super) fn print(self, requests: [u64; Cache::ALL.len()]) {
        let mut rows: Vec<_> =
            self.commands.into_iter().map(|(name, (count, time))| (Reverse(time), name, count)).collect();
        rows.sort();
        let total: u64 = rows.iter().map(|(Reverse(time), ..)| time).sum();
        let mut text = format!("zectx: summary of process {}\n", std::process::id());
        text += &format!("  {:>11} {:>6} {:>9} {:>10}  Command\n", "Device time", "Share", "Count", "Mean");
        for (Reverse(time), name, count) in rows.iter().take(ROWS) {
            let [sum, mean] = [*time, time / count].map(Duration::from_nanos);
            let name: String = name.escape_debug().take(LONGEST_NAME).collect();
            text += &format!("  {sum:>11.1?} {:>5.1}% {count:>9} {mean:>10.1?}  {name}\n", percent(*time, total));
        }
        if rows.len() > ROWS {
            text += &format!("  and {} more, which take less time\n", rows.len() - ROWS);
        }
        text += &format!("  {:>11} {:>9} {:>12}  Cache\n", "Hit rate", "Requests", "Driver calls");
        for ((name, requests), misses) in ["memory", "events", "command lists"].iter().zip(requests).zip(self.misses) {
            let rate = percent(requests.saturating_sub(misses), requests);
            text += &format!("  {rate:>10.1}% {requests:>9} {misses:>12}  {name}\n");
        }
        // If this fails there is nowhere left to say so.
        drop(io::stderr().write_all(text.as_bytes()));
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}
