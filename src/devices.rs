//! `zectx devices`: the tree of devices, with their engines and memory.

use anyhow::Result;
use serde::Serialize;
use ur_context::Device;
use zectx_drivers::DriverName;

use crate::driver::{Driver, DriverSummary};
use crate::output::{self, Format};

#[derive(Serialize)]
struct Listing {
    driver: DriverSummary,
    driver_version: String,
    devices: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    id: String,
    name: String,
    uuid: String,
    total_memory: u64,
    max_allocation: u64,
    free_memory: u64,
    free_memory_source: String,
    free_memory_is_estimate: bool,
    engines: Vec<Engines>,
    sub_devices: Vec<Entry>,
}

#[derive(Serialize)]
struct Engines {
    ordinal: u32,
    kind: &'static str,
    count: u32,
}

pub(crate) fn run(driver: DriverName, format: Format) -> Result<()> {
    let driver = Driver::open(driver)?;
    let devices = entries("", &driver.platform.devices());
    format.print(&Listing { driver: driver.summary(), driver_version: driver.version(), devices }, text)
}

fn entries(prefix: &str, devices: &[Device]) -> Vec<Entry> {
    let entry = |(position, device): (usize, &Device)| {
        let (id, properties, free) = (format!("{prefix}{position}"), device.properties(), device.free_memory());
        let engines = device.queue_groups().iter().map(|group| Engines {
            ordinal: group.ordinal,
            kind: match (group.compute, group.copy) {
                (true, _) => "compute",
                (false, true) => "copy",
                (false, false) => "other",
            },
            count: group.engines,
        });
        Entry {
            name: properties.name.clone(),
            uuid: format!("{:032x}", u128::from_be_bytes(properties.uuid)),
            total_memory: properties.total_memory,
            max_allocation: properties.max_allocation,
            free_memory: free.free as u64,
            free_memory_source: free.source.to_string(),
            free_memory_is_estimate: free.is_estimate(),
            engines: engines.collect(),
            sub_devices: entries(&format!("{id}."), &device.sub_devices()),
            id,
        }
    };
    devices.iter().enumerate().map(entry).collect()
}

fn text(listing: &Listing) -> String {
    let mut rows = Vec::new();
    add_rows(&mut rows, &listing.devices, 0);
    let table = output::table(&["Device", "Name", "Engines", "Memory", "Free"], 5, rows);
    format!("Driver: {}, version {}\n\n{table}", listing.driver.name, listing.driver_version)
}

fn add_rows(rows: &mut Vec<Vec<String>>, entries: &[Entry], depth: usize) {
    for entry in entries {
        let engines: Vec<_> = entry.engines.iter().map(|group| format!("{} {}", group.count, group.kind)).collect();
        rows.push(vec![
            format!("{}{}", "  ".repeat(depth), entry.id),
            entry.name.clone(),
            engines.join(" + "),
            output::bytes(entry.total_memory),
            format!("{} ({})", output::bytes(entry.free_memory), entry.free_memory_source),
        ]);
        add_rows(rows, &entry.sub_devices, depth + 1);
    }
}
