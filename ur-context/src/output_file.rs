//! Creates the file that a trace or a timeline is written to.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{env, process};

use crate::{Error, Result, messages};

/// The variables in which launchers give the rank, from the innermost launcher outwards.
const RANK_VARIABLES: [&str; 8] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "FLUX_TASK_RANK",
    "JSM_NAMESPACE_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
];

/// Opens the file that `variable` names, emptied, and has `start` write its beginning. Gives the name that it got.
///
/// A full disk is no mistake in the settings. It is announced, and there is no file.
pub(crate) fn create(
    pattern: &Path,
    variable: &str,
    start: impl FnOnce(&File) -> io::Result<()>,
) -> Result<(Option<File>, PathBuf)> {
    let path = fill_in(pattern);
    let operation = format!("recording to {} ({variable})", path.display());
    match claim(path.clone()).and_then(|(file, path)| start(&file).map(|()| (Some(file), path))) {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            messages::announce(format_args!("there is no room for {operation}, so nothing is recorded: {error}"));
            Ok((None, path))
        }
        // A SYCL runtime shows no message when it cannot have a context.
        created => {
            created.map_err(|error| Error::system(operation, error)).inspect_err(|error| tracing::error!("{error}"))
        }
    }
}

fn fill_in(pattern: &Path) -> PathBuf {
    let Some(text) = pattern.to_str() else { return pattern.into() };
    let rank = RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.trim().parse::<u32>().ok());
    text.replace("{rank}", &rank.unwrap_or(0).to_string()).replace("{pid}", &process::id().to_string()).into()
}

/// Ranks and child processes inherit the variable. Whichever finds the file in use adds its process id to the name.
fn claim(path: PathBuf) -> io::Result<(File, PathBuf)> {
    let file = File::options().create(true).write(true).truncate(false).open(&path)?;
    if file.metadata()?.is_file() {
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return claim(path.with_added_extension(process::id().to_string()));
        }
        file.set_len(0)?;
    }
    Ok((file, path))
}
