//! The affinity policies, which deal a node's devices out to its ranks, and the masks that express them.

use std::num::NonZeroU32;

use anyhow::{Context as _, Result, bail};
use clap::ValueEnum;

use crate::device_list::DeviceId;
use crate::launcher;

pub(crate) const HIERARCHY_VARIABLE: &str = "ZE_FLAT_DEVICE_HIERARCHY";

/// With r the local rank, D the number of devices and S the number of sub-devices of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Policy {
    /// Device r mod D
    #[default]
    #[value(name = "CONTIGUOUS_DEVICE", alias = "contiguous-device")]
    Device,
    /// Sub-device r mod S of device (r / S) mod D
    #[value(name = "CONTIGUOUS_SUBDEVICE", alias = "contiguous-subdevice")]
    Subdevice,
    /// Sub-device 0 of device r mod D
    #[value(name = "CONTIGUOUS_SINGLE_SUBDEVICE", alias = "contiguous-single-subdevice")]
    SingleSubdevice,
    /// Every sub-device of device r mod D
    #[value(name = "CONTIGUOUS_MULTI_SUBDEVICE", alias = "contiguous-multi-subdevice")]
    MultiSubdevice,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Counts {
    pub(crate) devices: NonZeroU32,
    pub(crate) sub_devices: Option<NonZeroU32>,
}

impl Policy {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub(crate) fn needs_sub_devices(self) -> bool {
        self != Self::Device
    }

    /// The devices of one local rank.
    pub(crate) fn pick(self, rank: u32, counts: Counts) -> Result<Vec<DeviceId>> {
        let tiles = || {
            let missing = || format!("{} needs devices that have sub-devices, the same number each", self.name());
            counts.sub_devices.with_context(missing)
        };
        let id = |position: u32, sub_device| DeviceId { device: position % counts.devices, sub_device };
        Ok(match self {
            Self::Device => vec![id(rank, None)],
            Self::Subdevice => vec![id(rank / tiles()?, Some(rank % tiles()?))],
            Self::SingleSubdevice => tiles().map(|_| vec![id(rank, Some(0))])?,
            Self::MultiSubdevice => (0..tiles()?.get()).map(|tile| id(rank, Some(tile))).collect(),
        })
    }

    /// The devices of one local rank, where a mask leaves only some. `cards` lists what is left of each card, and
    /// neither it nor any entry is empty.
    pub(crate) fn pick_among(self, rank: u32, cards: &[Vec<DeviceId>]) -> Vec<DeviceId> {
        let (rank, tiles) = (rank as usize, cards.concat());
        match self {
            Self::Device | Self::MultiSubdevice => cards[rank % cards.len()].clone(),
            Self::Subdevice => vec![tiles[rank % tiles.len()]],
            Self::SingleSubdevice => vec![cards[rank % cards.len()][0]],
        }
    }
}

/// How the driver shows tiles, which decides what the numbers in a mask count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hierarchy {
    /// Masks count cards, and `0.1` is a tile.
    Composite,
    /// `FLAT` or `COMBINED`: masks count tiles, and `0.1` crashes Intel's driver.
    Flat,
}

impl Hierarchy {
    pub(crate) fn from_env() -> Result<Self> {
        match launcher::variable(HIERARCHY_VARIABLE).as_deref() {
            Some("COMPOSITE") => Ok(Self::Composite),
            None | Some("FLAT" | "COMBINED") => Ok(Self::Flat),
            // The driver reads this variable too, so a spelling that it would ignore cannot be forgiven.
            Some(other) => bail!("{HIERARCHY_VARIABLE}={other:?} is none of COMPOSITE, FLAT and COMBINED, in capitals"),
        }
    }

    /// The value of `ZE_AFFINITY_MASK` that selects `ids`.
    pub(crate) fn mask(self, ids: &[DeviceId], counts: Counts) -> String {
        let tiles = counts.sub_devices.map_or(1, NonZeroU32::get);
        let flat = |id: &DeviceId| {
            let first = u64::from(id.device) * u64::from(tiles);
            id.sub_device.map_or(0..tiles, |tile| tile..tile + 1).map(move |tile| (first + u64::from(tile)).to_string())
        };
        let entries: Vec<String> = match self {
            Self::Composite => ids.iter().map(DeviceId::to_string).collect(),
            Self::Flat => ids.iter().flat_map(flat).collect(),
        };
        entries.join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masks(policy: Policy, hierarchy: Hierarchy, devices: u32, sub_devices: u32) -> [String; 4] {
        let counts = Counts { devices: NonZeroU32::new(devices).unwrap(), sub_devices: NonZeroU32::new(sub_devices) };
        [0, 1, 2, 3].map(|rank| hierarchy.mask(&policy.pick(rank, counts).unwrap(), counts))
    }

    #[test]
    fn composite_masks_name_devices_and_sub_devices_in_full() {
        let composite = |policy| masks(policy, Hierarchy::Composite, 3, 2);
        assert_eq!(composite(Policy::Device), ["0", "1", "2", "0"]);
        assert_eq!(composite(Policy::Subdevice), ["0.0", "0.1", "1.0", "1.1"]);
        assert_eq!(composite(Policy::SingleSubdevice), ["0.0", "1.0", "2.0", "0.0"]);
        assert_eq!(composite(Policy::MultiSubdevice), ["0.0,0.1", "1.0,1.1", "2.0,2.1", "0.0,0.1"]);
        assert_eq!(masks(Policy::MultiSubdevice, Hierarchy::Composite, 2, 4)[1], "1.0,1.1,1.2,1.3");
    }

    #[test]
    fn flat_masks_select_the_same_tiles_by_their_flat_numbers() {
        let flat = |policy| masks(policy, Hierarchy::Flat, 3, 2);
        assert_eq!(flat(Policy::Device), ["0,1", "2,3", "4,5", "0,1"]);
        assert_eq!(flat(Policy::Subdevice), ["0", "1", "2", "3"]);
        assert_eq!(flat(Policy::SingleSubdevice), ["0", "2", "4", "0"]);
        assert_eq!(flat(Policy::MultiSubdevice), ["0,1", "2,3", "4,5", "0,1"]);
        assert_eq!(masks(Policy::Device, Hierarchy::Flat, 3, 0), ["0", "1", "2", "0"]);
    }
}
