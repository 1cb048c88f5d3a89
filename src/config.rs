//! `zectx config`: each setting, its value and where it came from.

use anyhow::Result;
use serde::Serialize;
use ur_context::Config;

use crate::output::{self, Format};

#[derive(Serialize)]
struct Listing {
    settings: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    value: String,
    source: String,
    note: Option<String>,
}

pub(crate) fn run(format: Format) -> Result<()> {
    let settings = Config::from_env()?.describe().into_iter().map(|setting| Entry {
        name: setting.name.to_string(),
        value: setting.value,
        source: setting.source.to_string(),
        note: setting.note.map(|note| note.to_string()),
    });
    format.print(&Listing { settings: settings.collect() }, |listing| {
        let rows = listing.settings.iter().map(|Entry { name, value, source, note }| {
            vec![name.clone(), value.clone(), source.clone(), note.clone().unwrap_or_default()]
        });
        output::table(&["Setting", "Value", "Source", "Note"], 4, rows)
    })
}
