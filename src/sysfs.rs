//! What Linux says about a card's slot and the machine's NUMA nodes. Whatever cannot be read is unknown.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ur_context::Device;

use crate::driver::{self, INTEL};
use crate::launcher;

/// Names a folder to read in place of `/sys`.
const ROOT_VARIABLE: &str = "ZECTX_SYSFS";
/// Above the number of any core or NUMA node.
const MAX_NUMBER: usize = 1 << 16;

fn root() -> PathBuf {
    launcher::variable(ROOT_VARIABLE).unwrap_or_else(|| "/sys".into()).into()
}

fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The address as `lspci -D` writes it.
pub(crate) fn pci_address(device: &Device) -> Option<String> {
    device.pci_address().map(|address| address.to_string())
}

/// A card's folder.
pub(crate) struct Slot {
    folder: PathBuf,
    /// The folder of the port that faces the host.
    port: PathBuf,
}

impl Slot {
    pub(crate) fn of(device: &Device) -> Option<Self> {
        // A software device's address is made up, and some real device may have it.
        if driver::is_software(device) && launcher::variable(ROOT_VARIABLE).is_none() {
            return None;
        }
        let folder = root().join("bus/pci/devices").join(pci_address(device)?);
        // Intel's discrete GPUs sit behind two bridges on their own card, and give 2.5 GT/s x1 for the inner link.
        let properties = device.properties();
        let has_bridges = properties.vendor_id == INTEL && !properties.integrated;
        let port = Some(folder.join("../..")).filter(|port| has_bridges && port.join("max_link_width").exists());
        Some(Self { port: port.unwrap_or_else(|| folder.clone()), folder })
    }

    /// Linux gives -1 where the firmware names no node.
    pub(crate) fn numa_node(&self) -> Option<usize> {
        read(&self.folder.join("numa_node"))?.parse().ok()
    }

    pub(crate) fn kernel_driver(&self) -> Option<String> {
        Some(fs::read_link(self.folder.join("driver")).ok()?.file_name()?.to_string_lossy().into_owned())
    }

    /// The PCIe generation and the number of lanes. `which` is `current` or `max`.
    pub(crate) fn link(&self, which: &str) -> Option<(u32, u32)> {
        let speed: f32 = read(&self.port.join(format!("{which}_link_speed")))?.split(' ').next()?.parse().ok()?;
        let generation = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0].iter().position(|&rate| rate == speed)?;
        let lanes = read(&self.port.join(format!("{which}_link_width")))?.parse().ok()?;
        (1..=32).contains(&lanes).then_some((generation as u32 + 1, lanes))
    }
}

/// The NUMA nodes, from `node` itself to the farthest.
pub(crate) fn nodes_by_distance(node: usize) -> Vec<usize> {
    let folder = root().join("devices/system/node");
    let distances = read(&folder.join(format!("node{node}/distance"))).unwrap_or_default();
    // There is one distance for each node that is online.
    let distances = distances.split_whitespace().filter_map(|distance| distance.parse::<u32>().ok());
    let others: BTreeSet<_> = distances.zip(read_list(&folder.join("online"))).collect();
    [node].into_iter().chain(others.into_iter().map(|(_, other)| other).filter(|&other| other != node)).collect()
}

pub(crate) fn cores_of(node: usize) -> Vec<usize> {
    read_list(&root().join(format!("devices/system/node/node{node}/cpulist")))
}

/// Reads a list such as `0-3,8`.
fn read_list(path: &Path) -> Vec<usize> {
    let range = |entry: &str| {
        let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(MAX_NUMBER))
    };
    read(path).unwrap_or_default().split(',').filter_map(range).flatten().collect()
}

/// Writes rising numbers as Linux does, such as `0-3,8`.
pub(crate) fn format_list(numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| b.checked_sub(*a) == Some(1)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
