//! The flags that have a program record what it does.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, ensure};

#[derive(clap::Args)]
pub(crate) struct Recording {
    /// Record each allocation with its stack, for `explain` and `replay`; {rank} and {pid} are filled in
    ///
    /// Each process starts the file afresh. If the command runs several, one after another, put {pid} in the name.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// What the trace records; python adds Python's frames
    #[arg(long, value_name = "DETAIL", requires = "trace", ignore_case = true, default_value = "stacks")]
    #[arg(value_parser = ["plain", "stacks", "python"])]
    trace_detail: String,

    /// Record calls, commands and memory, for Perfetto; {rank} and {pid} are filled in, as for --trace
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,

    /// Print time by kernel and the caches' hit rates at the end
    #[arg(long)]
    summary: bool,
}

impl Recording {
    pub(super) fn variables(&self) -> Result<Vec<(&'static str, OsString)>> {
        let mut variables = Vec::new();
        if let Some(file) = &self.trace {
            ensure!(self.trace != self.timeline, "the trace and the timeline need a file each");
            variables.push(("ZECTX_TRACE", in_existing_folder(file)?));
            variables.push(("ZECTX_TRACE_DETAIL", self.trace_detail.as_str().into()));
        }
        if let Some(file) = &self.timeline {
            variables.push(("ZECTX_TIMELINE", in_existing_folder(file)?));
        }
        variables.extend(self.summary.then(|| ("ZECTX_SUMMARY", "1".into())));
        Ok(variables)
    }
}

/// The whole path, since the program may change its folder before it records.
fn in_existing_folder(file: &Path) -> Result<OsString> {
    let file = path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    let is_pattern = folder.to_string_lossy().contains('{');
    ensure!(is_pattern || folder.is_dir(), "cannot record to {}: there is no such folder", file.display());
    Ok(file.into())
}
