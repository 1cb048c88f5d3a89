//! When, and with which variables, a command ran.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::launcher;
use crate::mask::MASK_VARIABLE;
use crate::output::printable;
use crate::policy::HIERARCHY_VARIABLE;

/// How the variables that steer zectx, Level Zero and the drivers begin.
const PREFIXES: [&str; 10] =
    ["ZECTX_", "UR_", "SYCL_PI_", "ZE_", "ZES_", "ZET_", "ZEX_", "NEO", "CUDA_VISIBLE_", "CUDA_DEVICE_"];

/// Results of the first release have none of this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Environment {
    /// In UTC, as RFC 3339 writes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) date: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mask: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hierarchy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) settings: Option<BTreeMap<String, String>>,
}

impl Environment {
    pub(crate) fn now() -> Self {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let ours = names.filter(|name| PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
        Self {
            date: Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
            mask: launcher::variable(MASK_VARIABLE),
            hierarchy: launcher::variable(HIERARCHY_VARIABLE),
            settings: Some(ours.filter_map(|name| launcher::variable(&name).map(|value| (name, value))).collect()),
        }
    }

    /// A whole line that lists the variables, or nothing if none is set.
    pub(crate) fn settings_line(&self) -> String {
        let words: Vec<_> = self.settings.iter().flatten().map(|(name, value)| format!("{name}={value}")).collect();
        if words.is_empty() { String::new() } else { format!("Settings: {}\n", printable(&words.join(" "))) }
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
