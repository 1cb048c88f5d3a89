//! `zectx config`: each setting, its value and where it came from, and what each device then uses.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use ur_context::Config;
use zectx_drivers::DriverName;

use crate::driver::Driver;
use crate::output::{self, Format, printable};
use crate::results::group_by;

#[derive(Serialize)]
struct Listing {
    settings: Vec<Entry>,
    devices: Vec<DeviceChoices>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    value: String,
    source: String,
    note: Option<String>,
}

/// What the card, its driver and the settings together decide for one device.
#[derive(Serialize, Deserialize)]
pub(crate) struct DeviceChoices {
    id: String,
    name: String,
    choices: Vec<Choice>,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Choice {
    setting: String,
    choice: String,
    reason: String,
}

pub(crate) fn run(driver: DriverName, format: Format) -> Result<()> {
    let config = Config::from_env()?;
    // The settings are worth showing also on a machine whose driver does not start.
    let devices = Driver::open(driver).map(|driver| choices(&driver, &config)).unwrap_or_else(|error| {
        output::remark(format_args!("no device's choices are shown: {error:#}"));
        Vec::new()
    });
    let settings = config.describe().into_iter().map(|setting| Entry {
        name: setting.name.to_string(),
        value: setting.value,
        source: setting.source.to_string(),
        note: setting.note.map(|note| note.to_string()),
    });
    format.print(&Listing { settings: settings.collect(), devices }, |listing| {
        let rows = listing.settings.iter().map(|Entry { name, value, source, note }| {
            vec![name.clone(), value.clone(), source.clone(), note.clone().unwrap_or_default()]
        });
        output::table(&["Setting", "Value", "Source", "Note"], 4, rows) + &choices_text(&listing.devices)
    })
}

/// Those of every device and sub-device.
pub(crate) fn choices(driver: &Driver, config: &Config) -> Vec<DeviceChoices> {
    let all = driver.numbered().into_iter().map(|(id, device)| {
        let choices = device.card_choices(config).into_iter().map(|choice| Choice {
            setting: choice.setting.into(),
            choice: choice.choice.into(),
            reason: choice.reason.into(),
        });
        DeviceChoices { id: id.to_string(), name: device.name().into(), choices: choices.collect() }
    });
    all.collect()
}

/// A table for each set of like devices, every one after an empty line.
pub(crate) fn choices_text(devices: &[DeviceChoices]) -> String {
    let tables =
        group_by(devices, |&device| (&device.name, &device.choices)).into_iter().map(|((name, choices), devices)| {
            let ids: Vec<_> = devices.iter().map(|device| device.id.as_str()).collect();
            let rows = choices
                .iter()
                .map(|Choice { setting, choice, reason }| vec![setting.clone(), choice.clone(), reason.clone()]);
            let table = output::table(&["Subject", "Choice", "Reason"], 3, rows);
            format!("\n\nChoices for device {}: {}\n{table}", ids.join(", "), printable(name))
        });
    tables.collect()
}
