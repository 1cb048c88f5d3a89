//! Numbers for the devices of a node whose processes could not see one another's.
//!
//! Under a mask, a process knows which of the node's devices it has. In a container, or under a job's device cgroup, the
//! others are not there at all, and each process calls its own device 0.

use std::collections::BTreeSet;

use foldhash::HashMap;
use ustr::Ustr;

use super::roster::Physical;

/// Where a device is, in the order in which drivers list them. A sub-device goes by its card.
type Slot = (Option<&'static str>, Option<u32>, Option<&'static str>);

fn slot(device: &Physical) -> Slot {
    let tile = device.tile.filter(|_| !device.number.contains('.'));
    let uuid = device.uuid.filter(|_| device.pci_address.is_none());
    (device.pci_address.map(|address| address.as_str()), tile, uuid.map(|uuid| uuid.as_str()))
}

/// Numbers one node's devices anew, by their slots, if different ones have the same number.
pub(super) fn tell_apart(devices: &mut [Physical]) {
    let (mut first_slots, is_known) =
        (HashMap::default(), |device: &Physical| device.uuid.or(device.pci_address).is_some());
    let is_contested = |device: &Physical| *first_slots.entry(device.number).or_insert(slot(device)) != slot(device);
    if !(devices.iter().all(is_known) && devices.iter().any(is_contested)) {
        return;
    }
    let slots: Vec<Slot> = devices.iter().map(slot).collect::<BTreeSet<_>>().into_iter().collect();
    for device in devices {
        let position = slots.partition_point(|other| *other < slot(device));
        let sub_device = device.number.find('.').map_or("", |dot| &device.number.as_str()[dot..]);
        device.number = Ustr::from(&format!("{position}{sub_device}"));
    }
}
