//! Which physical device a listed one is, and how it is connected.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use ur_context::Device;

use crate::device_list::DeviceId;
use crate::driver::{Driver, NVIDIA};
use crate::mask::Mask;
use crate::policy::Hierarchy;
use crate::sysfs::{self, Slot};
use crate::{launcher, output};

/// What neither the driver nor the system tells is left out, and results of the first release have none of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The number that the device would have without a mask.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) physical_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pci_address: Option<String>,
    /// Counted over the whole node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) card: Option<u32>,
    /// Absent for a whole card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tile: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    numa_node: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_link: Option<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel_driver: Option<String>,
    /// The visible devices whose memory this one reaches directly.
    #[serde(skip_serializing_if = "Option::is_none")]
    peers: Option<Vec<String>>,
    /// The numbers that those would have without a mask, if they differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    physical_peers: Option<Vec<String>>,
}

/// A PCIe link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Link {
    generation: u32,
    lanes: u32,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gen{} x{}", self.generation, self.lanes)
    }
}

/// The identity of every device and sub-device.
pub(crate) fn of_all(driver: &Driver) -> HashMap<DeviceId, Identity> {
    let (all, numbering) = (driver.numbered(), Numbering::new(driver));
    let identify = |(id, device): &(DeviceId, Device)| {
        let (slot, physical) = (Slot::of(device), numbering.physical(*id));
        let on_card = physical.and_then(|physical| numbering.card_and_tile(physical, device));
        let link = |which| slot.as_ref()?.link(which).map(|(generation, lanes)| Link { generation, lanes });
        // A card and its own tiles are not each other's peers.
        let is_apart = |other: &DeviceId| {
            other != id && (other.device != id.device || other.sub_device.is_some() && id.sub_device.is_some())
        };
        let peers =
            all.iter().filter(|(other, owner)| is_apart(other) && matches!(device.can_access_peer(owner), Ok(true)));
        let (peers, physical_peers): (Vec<_>, Vec<_>) = peers
            .map(|&(other, _)| (other.to_string(), numbering.physical(other).unwrap_or(other).to_string()))
            .unzip();
        let identity = Identity {
            physical_id: physical.map(|id| id.to_string()),
            uuid: Some(format!("{:032x}", u128::from_be_bytes(device.properties().uuid))),
            pci_address: sysfs::pci_address(device),
            card: on_card.map(|id| id.device),
            tile: on_card.and_then(|id| id.sub_device),
            numa_node: slot.as_ref().and_then(Slot::numa_node),
            link: link("current"),
            max_link: link("max").or_else(|| drivers_max_link(device)),
            kernel_driver: slot.as_ref().and_then(Slot::kernel_driver),
            physical_peers: Some(physical_peers).filter(|physical| *physical != peers),
            peers: Some(peers),
        };
        (*id, identity)
    };
    all.iter().map(identify).collect()
}

/// The driver gives -1 for what it does not know.
fn drivers_max_link(device: &Device) -> Option<Link> {
    let speed = device.native().pci_properties().ok()?.maxSpeed;
    Some(Link { generation: speed.genVersion.try_into().ok()?, lanes: speed.width.try_into().ok()? })
}

/// The most tiles that the cards of these devices have, whatever a mask leaves of them.
fn most_tiles(listed: &[Device]) -> Option<u32> {
    let tiles = |device: &Device| {
        let on_card = device.sub_devices().first().unwrap_or(device).native().tile_of_card().ok()?;
        Some(on_card.map_or(1, |(_, tiles)| tiles))
    };
    listed.iter().try_fold(1, |most, device| Some(tiles(device)?.max(most)))
}

/// How the driver's numbers relate to the node's cards.
struct Numbering {
    visible: Visible,
    counts_cards: bool,
    /// Those of the listed devices, if each has one.
    addresses: Option<Vec<String>>,
}

enum Visible {
    All,
    Masked(Mask),
    /// The entries of `CUDA_VISIBLE_DEVICES`, whose order counts, and which may be UUIDs.
    Cuda(Vec<Option<u32>>),
    Unknown,
}

impl Numbering {
    fn new(driver: &Driver) -> Self {
        let (listed, hierarchy) = (driver.platform.devices(), Hierarchy::from_env().unwrap_or(Hierarchy::Flat));
        let is_cuda = listed[0].properties().vendor_id == NVIDIA;
        let visible = match (launcher::variable("CUDA_VISIBLE_DEVICES"), Mask::from_env(hierarchy)) {
            (Some(list), _) if is_cuda => {
                Visible::Cuda(list.split(',').map(|entry| entry.trim().parse().ok()).collect())
            }
            (None, _) if is_cuda => Visible::All,
            (_, Ok(None)) => Visible::All,
            (_, Ok(Some(mask))) => Visible::Masked(mask.without_tiles_from(most_tiles(&listed).unwrap_or(u32::MAX))),
            (_, Err(_)) => Visible::Unknown,
        };
        Self {
            visible,
            counts_cards: is_cuda || hierarchy == Hierarchy::Composite,
            addresses: listed.iter().map(sysfs::pci_address).collect(),
        }
    }

    fn physical(&self, id: DeviceId) -> Option<DeviceId> {
        match &self.visible {
            Visible::All => Some(id),
            Visible::Masked(mask) => mask.physical(id),
            Visible::Cuda(entries) => Some(DeviceId { device: (*entries.get(id.device as usize)?)?, ..id }),
            Visible::Unknown => None,
        }
    }

    /// The device's number in the `COMPOSITE` hierarchy, without a mask.
    fn card_and_tile(&self, physical: DeviceId, device: &Device) -> Option<DeviceId> {
        if self.counts_cards || physical.sub_device.is_some() || !device.sub_devices().is_empty() {
            return Some(physical);
        }
        if let (Visible::All, Some(addresses)) = (&self.visible, &self.addresses) {
            // Tiles share their card's address, and follow one another.
            let cards = (0..).zip(addresses.chunk_by(|a, b| a == b).map(|tiles| tiles.len() as u32));
            let mut flat = cards.flat_map(|(device, tiles)| {
                (0..tiles).map(move |tile| DeviceId { device, sub_device: (tiles > 1).then_some(tile) })
            });
            return flat.nth(physical.device as usize);
        }
        match device.native().tile_of_card().ok()? {
            Some((tile, tiles @ 2..)) => Some(DeviceId { device: physical.device / tiles, sub_device: Some(tile) }),
            _ => Some(physical),
        }
    }
}

impl Identity {
    const HEADER: [&str; 7] = ["Card", "Tile", "PCI address", "NUMA", "Link", "Peers", "UUID"];

    /// For a table that names devices by `physical_id`.
    pub(crate) fn with_physical_peers(&self) -> Self {
        Self { peers: self.physical_peers.clone().or_else(|| self.peers.clone()), ..self.clone() }
    }

    /// The cells under [`Self::HEADER`].
    fn cells(&self) -> [String; 7] {
        fn cell(value: Option<impl ToString>) -> String {
            value.map_or("-".into(), |value| value.to_string())
        }
        let link = match (self.link, self.max_link) {
            (Some(now), Some(most)) if now != most => Some(format!("{now} of {most}")),
            (None, Some(most)) => Some(format!("up to {most}")),
            (now, _) => now.map(|now| now.to_string()),
        };
        let peers =
            self.peers.as_ref().map(|peers| match peers.iter().map(|id| id.parse()).collect::<Result<Vec<_>, _>>() {
                Ok(numbers) if numbers.is_empty() => "none".into(),
                Ok(numbers) => sysfs::format_list(&numbers),
                Err(_) => peers.join(","),
            });
        let (address, uuid) = (self.pci_address.as_ref(), self.uuid.as_ref());
        [cell(self.card), cell(self.tile), cell(address), cell(self.numa_node), cell(link), cell(peers), cell(uuid)]
    }
}

/// A row for each device, which starts with its label.
pub(crate) fn table(devices: impl Iterator<Item = (String, Identity)>) -> String {
    let header: Vec<_> = ["Device"].into_iter().chain(Identity::HEADER).collect();
    let rows = devices.map(|(label, identity)| [label].into_iter().chain(identity.cells()).collect());
    output::table(&header, header.len(), rows)
}
