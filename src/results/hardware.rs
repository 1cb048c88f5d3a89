//! The head of a report's text: when it was measured, with which settings, and on what.

use std::collections::HashSet;

use super::report::{Report, group_by};
use super::roster::Roster;
use super::tables::MAX_DEVICE_ROWS;
use crate::identity;
use crate::output::{self, counted, printable};

pub(super) fn describe(report: &Report, roster: &Roster, processes: &[usize]) -> String {
    let environments = processes.iter().map(|&index| &report.hardware[index].environment);
    let mut text = String::new();
    if let Some(date) = environments.clone().filter_map(|environment| environment.date.as_ref()).min() {
        text += &format!("Date: {}\n", printable(date));
    }
    // What differs between ranks, such as the mask, is left to the JSON.
    if let Some(mut common) = environments.clone().next().cloned() {
        for settings in environments.filter_map(|environment| environment.settings.as_ref()) {
            common
                .settings
                .iter_mut()
                .for_each(|common| common.retain(|name, value| settings.get(name) == Some(value)));
        }
        text += &common.settings_line();
    }
    let devices = processes.iter().flat_map(|&index| {
        let process = &report.hardware[index];
        process.devices.iter().map(move |device| (index, process, device))
    });
    if devices.clone().count() > MAX_DEVICE_ROWS {
        let kinds = group_by(devices, |&(_, process, device)| (device.name, &process.driver_version, device.memory));
        let rows = kinds.into_iter().map(|((name, version, memory), devices)| {
            let hosts: HashSet<_> = devices.iter().map(|(_, process, _)| process.host).collect();
            let example = devices[0].1.host;
            let count = format!("{} on {}", counted(devices.len(), "device"), counted(hosts.len(), "node"));
            vec![count, example.to_string(), name.to_string(), version.clone(), output::bytes(memory)]
        });
        return text + "\n" + &output::table(&["Hardware", "Such as", "Name", "Driver version", "Memory"], 4, rows);
    }
    let rows = devices.clone().map(|(index, process, device)| {
        let (number, version) = (roster.device(index, device.id).number, process.driver_version.clone());
        let (name, memory) = (device.name.to_string(), output::bytes(device.memory));
        vec![roster.process_label(index), number.to_string(), name, version, memory, process.seed.to_string()]
    });
    text += &format!("\n{}", output::table(&["Host", "Device", "Name", "Driver version", "Memory", "Seed"], 4, rows));
    if devices.clone().any(|(_, _, device)| device.identity.uuid.is_some()) {
        let identities = devices
            .map(|(index, _, device)| (roster.device_label(index, device.id), device.identity.with_physical_peers()));
        text += &format!("\n\n{}", identity::table(identities));
    }
    text
}
