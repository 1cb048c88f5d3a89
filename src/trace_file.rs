//! The options with which `replay` and `explain` name their trace.

use std::path::PathBuf;

use crate::trace::OtherLines;

/// For a long trace, which is kept on disk.
pub(crate) const SPOOL_FAILED: &str = "cannot keep the trace in a temporary file; set TMPDIR to a folder that has room";

#[derive(clap::Args)]
pub(crate) struct TraceFile {
    /// A CSV trace, an RMM log or a PyTorch snapshot, plain or gzip; - is standard input
    #[arg(value_name = "TRACE")]
    pub(crate) path: PathBuf,

    /// Skip and count the lines that are no rows, as in a log that the program also printed to
    #[arg(long)]
    skip_other_lines: bool,
}

impl TraceFile {
    pub(crate) fn other_lines(&self) -> OtherLines {
        if self.skip_other_lines { OtherLines::Skip } else { OtherLines::Refuse }
    }
}
