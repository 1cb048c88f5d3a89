//! Finds each device of an earlier run among those of a later one.
//!
//! Numbers shift when a card drops out, so a device is followed by its UUID, and then by its slot. Failing both it goes
//! by its number. The last two set a replaced card against its predecessor.

use std::hash::Hash;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use indexmap::IndexMap;
use ustr::Ustr;

use super::report::group_by;
use super::roster::Physical;
use crate::policy::HIERARCHY_VARIABLE;

/// A host, and a device's number on it.
pub(super) type Position = (Ustr, Ustr);
/// The devices of each host, once for each process that measured them.
pub(super) type Nodes = IndexMap<Ustr, Vec<Physical>>;

#[derive(Default)]
pub(super) struct Counterparts {
    /// Where each earlier device is now.
    pub(super) successors: HashMap<Position, Position>,
    /// Describes those that have vanished from a node which is still there.
    pub(super) missing_devices: Vec<String>,
    pub(super) missing_nodes: Vec<Ustr>,
}

/// Two runs of one node each are matched whatever the nodes' names.
pub(super) fn find(before: Nodes, mut after: Nodes) -> Result<Counterparts> {
    let only_host = after.keys().next().copied().filter(|_| before.len() == 1 && after.len() == 1);
    let mut found = Counterparts::default();
    for (old_host, earlier) in before {
        let host = only_host.unwrap_or(old_host);
        let Some(later) = after.swap_remove(&host) else {
            found.missing_nodes.push(old_host);
            continue;
        };
        check_comparable(host, &earlier, &later)?;
        let [earlier, later] = [earlier, later].map(|devices| each_once(&devices));
        // Intel's UUIDs are often made from the PCI address, so like nodes have the same ones. If only some are the
        // same, that is chance.
        let needed = if host == old_host { 0 } else { earlier.len().min(later.len()) };
        let mut pairing = Pairing { earlier, later, pairs: HashMap::default() };
        pairing.pair_by(needed, |device| device.uuid);
        pairing.pair_by(needed, |device| Some((device.pci_address?, device.tile)));
        pairing.pair_by(0, |device| Some(device.number));
        found.successors.extend(pairing.pairs.iter().map(|(&old, &new)| ((old_host, old), (host, new))));
        found.missing_devices.extend(pairing.earlier.iter().map(|device| describe(device, host, old_host)));
    }
    Ok(found)
}

fn each_once(devices: &[Physical]) -> Vec<Physical> {
    group_by(devices, |device| device.number).into_values().map(|same| *same[0]).collect()
}

/// Fails if matching a node's devices by number could set different things against each other.
fn check_comparable(host: Ustr, earlier: &[Physical], later: &[Physical]) -> Result<()> {
    let are_all = |devices: &[Physical], tiles: bool| {
        !devices.is_empty() && devices.iter().all(|device| device.uuid.is_some() && device.model.is_tile == tiles)
    };
    ensure!(
        ![true, false].into_iter().any(|tiles| are_all(earlier, tiles) && are_all(later, !tiles)),
        "on {host}, one run measured whole cards and the other tiles; use the same {HIERARCHY_VARIABLE} and --devices"
    );
    let count = each_once(earlier).len();
    let is_blurred = count < earlier.len() && earlier.iter().all(|device| device.uuid.is_none());
    ensure!(
        !is_blurred || each_once(later).len() <= count,
        "the earlier run does not say which devices of {host} its ranks had: several gave theirs the same number, as \
         they did under masks in the first release"
    );
    Ok(())
}

/// The devices of one node that have no counterpart yet, and the numbers of those that have.
struct Pairing {
    earlier: Vec<Physical>,
    later: Vec<Physical>,
    pairs: HashMap<Ustr, Ustr>,
}

impl Pairing {
    /// Pairs the devices whose key is that of just one on each side, if that gives at least `needed` pairs.
    fn pair_by<K: Eq + Hash>(&mut self, needed: usize, key: impl Fn(&Physical) -> Option<K>) {
        let [earlier, later] = [&self.earlier, &self.later].map(|devices| group_by(devices, |device| key(device)));
        let pairs = earlier.iter().filter_map(|(key, old)| match (key, &old[..], &later.get(key)?[..]) {
            (Some(_), [old], [new]) => Some((new.number, old.number)),
            _ => None,
        });
        let predecessors: HashMap<_, _> = pairs.collect();
        if predecessors.len() >= needed {
            self.pairs.extend(predecessors.iter().map(|(&new, &old)| (old, new)));
            self.earlier.retain(|device| !self.pairs.contains_key(&device.number));
            self.later.retain(|device| !predecessors.contains_key(&device.number));
        }
    }
}

/// Gives the address too, since another device may have taken the number.
fn describe(device: &Physical, host: Ustr, old_host: Ustr) -> String {
    let address = device.pci_address.map(|address| format!(" at {address}")).unwrap_or_default();
    let numbering = if host == old_host { String::new() } else { format!(", as numbered on {old_host}") };
    format!("device {} of {host}{address}{numbering}", device.number)
}
