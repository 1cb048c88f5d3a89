//! The `ZE_AFFINITY_MASK` that this process inherited: which of the node's devices it leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use anyhow::{Context as _, Result, ensure};

use crate::device_list::DeviceId;
use crate::launcher;
use crate::policy::{HIERARCHY_VARIABLE, Hierarchy};

pub(crate) const MASK_VARIABLE: &str = "ZE_AFFINITY_MASK";

/// Each device that a mask names, with the sub-devices that it is narrowed to, or `None` for all of it. The driver
/// lists them in rising order, whatever their order in the mask.
pub(crate) struct Mask(BTreeMap<u32, Option<BTreeSet<u32>>>);

impl Mask {
    /// `None` if all devices are visible.
    pub(crate) fn from_env(hierarchy: Hierarchy) -> Result<Option<Self>> {
        // Intel's driver takes `default` for no mask.
        let text = launcher::variable(MASK_VARIABLE).filter(|text| text != "default");
        text.map(|text| Self::parse(&text, hierarchy).with_context(|| format!("{MASK_VARIABLE}={text:?}"))).transpose()
    }

    fn parse(text: &str, hierarchy: Hierarchy) -> Result<Self> {
        let mut devices = BTreeMap::new();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let id: DeviceId = entry.parse().ok().context("a mask lists DEVICE or DEVICE.SUBDEVICE, with commas")?;
            let tiles = devices.entry(id.device).or_insert(Some(BTreeSet::new()));
            let Some(tile) = id.sub_device else {
                *tiles = None;
                continue;
            };
            ensure!(hierarchy == Hierarchy::Composite, "{id} needs {HIERARCHY_VARIABLE}=COMPOSITE");
            tiles.iter_mut().for_each(|tiles| tiles.extend([tile]));
        }
        Ok(Self(devices))
    }

    /// The number that a visible device would have without the mask.
    pub(crate) fn physical(&self, visible: DeviceId) -> Option<DeviceId> {
        let (&device, tiles) = self.0.iter().nth(visible.device as usize)?;
        let sub_device = match (tiles, visible.sub_device) {
            (None, same) => same,
            (Some(tiles), Some(position)) => Some(*tiles.iter().nth(position as usize)?),
            // A lone tile is shown in place of its card.
            (Some(tiles), None) => tiles.first().copied().filter(|_| tiles.len() == 1),
        };
        Some(DeviceId { device, sub_device })
    }

    /// Leaves out the sub-devices that cards with so many do not have, as the driver does.
    pub(crate) fn without_tiles_from(mut self, count: u32) -> Self {
        self.0.values_mut().flatten().for_each(|tiles| tiles.retain(|&tile| tile < count));
        self.0.retain(|_, tiles| tiles.as_ref().is_none_or(|tiles| !tiles.is_empty()));
        self
    }

    /// What is left of each card, which has `tiles` sub-devices if those are counted. With `as_tiles`, a card that is
    /// left whole is given as its sub-devices too. No entry is empty.
    pub(crate) fn cards(&self, hierarchy: Hierarchy, tiles: Option<NonZeroU32>, as_tiles: bool) -> Vec<Vec<DeviceId>> {
        let tile = |device, tile| DeviceId { device, sub_device: Some(tile) };
        let mut ids = Vec::new();
        for (&number, narrowed) in &self.0 {
            match (hierarchy, tiles, narrowed) {
                (Hierarchy::Flat, Some(tiles), _) => ids.push(tile(number / tiles, number % tiles)),
                (_, _, Some(narrowed)) => {
                    let exists = |index: &&u32| tiles.is_none_or(|tiles| **index < tiles.get());
                    ids.extend(narrowed.iter().filter(exists).map(|&index| tile(number, index)));
                }
                (_, Some(tiles), None) if as_tiles => ids.extend((0..tiles.get()).map(|index| tile(number, index))),
                _ => ids.push(DeviceId { device: number, sub_device: None }),
            }
        }
        ids.chunk_by(|a, b| a.device == b.device).map(<[_]>::to_vec).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visible_devices_map_back_to_the_nodes() {
        let mask = Mask::parse("5.3, 2,4.1,5.1,2.0", Hierarchy::Composite).unwrap();
        let physical = |id: &str| mask.physical(id.parse().unwrap()).map_or("none".into(), |id| id.to_string());
        assert_eq!(["0", "0.1", "1", "2", "2.1", "3"].map(physical), ["2", "2.1", "4.1", "5", "5.3", "none"]);
    }

    #[test]
    fn a_tile_that_no_card_has_shifts_no_other_device() {
        let mask = Mask::parse("0.5,1,2.1,2.2", Hierarchy::Composite).unwrap().without_tiles_from(2);
        assert_eq!(["0", "1"].map(|id| mask.physical(id.parse().unwrap()).unwrap().to_string()), ["1", "2.1"]);
    }
}
