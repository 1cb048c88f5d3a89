//! `zectx devices`: the tree of devices, with their engines, their memory and their place in the machine.

use std::iter;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use ur_context::Device;
use zectx_drivers::DriverName;

use crate::device_list::DeviceId;
use crate::driver::{Driver, DriverSummary};
use crate::environment::{self, Environment};
use crate::identity::{self, Identity};
use crate::output::{self, Format, printable};

#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    driver: DriverSummary,
    driver_version: String,
    host: String,
    #[serde(flatten)]
    environment: Environment,
    devices: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    id: String,
    name: String,
    #[serde(flatten)]
    identity: Identity,
    total_memory: u64,
    /// With what the driver keeps for itself, as SYCL reports it.
    physical_memory: Option<u64>,
    execution_units: Option<u32>,
    max_allocation: u64,
    free_memory: u64,
    free_memory_source: String,
    free_memory_is_estimate: bool,
    engines: Vec<Engines>,
    sub_devices: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Engines {
    ordinal: u32,
    kind: String,
    count: u32,
}

pub(crate) fn run(driver: DriverName, format: Format) -> Result<()> {
    format.print(&Listing::of(&Driver::open(driver)?), Listing::text)
}

impl Listing {
    pub(crate) fn of(driver: &Driver) -> Self {
        let (mut devices, mut identities) = (Vec::<Entry>::new(), identity::of_all(driver));
        for (id, device) in driver.numbered() {
            let entry = Entry::new(id, &device, identities.remove(&id).unwrap_or_default());
            match devices.last_mut().filter(|_| id.sub_device.is_some()) {
                Some(parent) => parent.sub_devices.push(entry),
                None => devices.push(entry),
            }
        }
        let (host, environment) = (environment::host_name(), Environment::now());
        Self { driver: driver.summary(), driver_version: driver.version(), host, environment, devices }
    }

    pub(crate) fn text(&self) -> String {
        let entries = self.devices.iter().flat_map(|entry| iter::once(entry).chain(&entry.sub_devices));
        let sizes =
            output::table(&["Device", "Name", "EUs", "Engines", "Memory", "Free"], 6, entries.clone().map(Entry::row));
        let places = identity::table(entries.map(|entry| (entry.indented_id(), entry.identity.clone())));
        let (host, date) = (printable(&self.host), self.environment.date.as_deref().unwrap_or_default());
        let heading = format!("Driver: {}, version {}\nHost: {host}, {date}", self.driver.name, self.driver_version);
        format!("{heading}\n{}\n{sizes}\n\n{places}", self.environment.settings_line())
    }
}

impl Entry {
    fn new(id: DeviceId, device: &Device, identity: Identity) -> Self {
        let (properties, free) = (device.properties(), device.free_memory());
        let engines = device.queue_groups().iter().map(|group| Engines {
            ordinal: group.ordinal,
            kind: match (group.compute, group.copy) {
                (true, _) => "compute",
                (false, true) => "copy",
                (false, false) => "other",
            }
            .into(),
            count: group.engines,
        });
        Self {
            id: id.to_string(),
            name: properties.name.clone(),
            identity,
            total_memory: properties.total_memory,
            physical_memory: device.native().physical_memory().ok(),
            execution_units: device.native().eu_count().ok(),
            max_allocation: properties.max_allocation,
            free_memory: free.free as u64,
            free_memory_source: free.source.to_string(),
            free_memory_is_estimate: free.is_estimate(),
            engines: engines.collect(),
            sub_devices: Vec::new(),
        }
    }

    fn indented_id(&self) -> String {
        format!("{}{}", if self.id.contains('.') { "  " } else { "" }, self.id)
    }

    fn row(&self) -> Vec<String> {
        let engines: Vec<_> = self.engines.iter().map(|group| format!("{} {}", group.count, group.kind)).collect();
        vec![
            self.indented_id(),
            self.name.clone(),
            self.execution_units.map_or("-".into(), |count| count.to_string()),
            engines.join(" + "),
            output::bytes(self.total_memory),
            format!("{} ({})", output::bytes(self.free_memory), self.free_memory_source),
        ]
    }
}
