//! Fills in `{rank}` and `{pid}` in the names of the files that the command writes.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::launcher::Launch;

pub(crate) const RANK: &str = "{rank}";
pub(crate) const PID: &str = "{pid}";

pub(crate) fn has(pattern: &Path, placeholder: &str) -> bool {
    pattern.to_string_lossy().contains(placeholder)
}

/// The rank is 0 outside a launcher.
pub(crate) fn fill_in(pattern: &Path) -> Result<PathBuf> {
    let launch = if has(pattern, RANK) { Launch::from_env()? } else { None };
    let (rank, pid) = (launch.map_or(0, |launch| launch.rank).to_string(), std::process::id().to_string());
    Ok(pattern.to_str().map_or(pattern.into(), |text| text.replace(RANK, &rank).replace(PID, &pid).into()))
}
