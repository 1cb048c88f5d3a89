//! `zectx explain`: who holds a trace's memory at its peak and at each failure, and what leaked.
//!
//! The trace is read once, into a journal in which each block has its holder. The moments of interest are known only
//! then, so the journal is played again to look at them. No driver is involved.

mod history;
mod holders;
mod journal;
mod map;
mod origin;
mod page;
mod report;
mod sites;
mod survey;
mod symbols;
mod tally;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use self::history::History;
use self::report::Report;
use crate::output::{self, Format};
use crate::trace_file::TraceFile;

#[derive(clap::Args)]
#[command(after_help = "For call sites, record with ZECTX_TRACE=FILE and ZECTX_TRACE_DETAIL=stacks or python.")]
pub(crate) struct Arguments {
    /// Also write one page with memory over time by holder, and the map of segments at any moment
    #[arg(long, value_name = "FILE.html", value_parser = page_path)]
    html: Option<PathBuf>,

    /// How many holders each list names
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    top: u16,

    #[command(flatten)]
    trace: TraceFile,
}

pub(crate) fn run(arguments: &Arguments, format: Format) -> Result<()> {
    let (input, trace) = output::open_input(&arguments.trace.path)?;
    let mut history = History::read(input, arguments.trace.other_lines()).with_context(|| trace.clone())?;
    let report = Report::new(trace, &mut history, arguments.top.into())?;
    report.remarks.iter().for_each(|remark| output::remark(format_args!("{}: {remark}", report.trace)));
    if let Some(path) = &arguments.html {
        output::write_file(path, &page::render(&report.trace, &mut history)?)?;
    }
    format.print(&report, Report::text)
}

/// Insisting on the ending keeps `--html trace.csv` from overwriting the input.
fn page_path(text: &str) -> Result<PathBuf, String> {
    let ending = Path::new(text).extension().unwrap_or_default().to_ascii_lowercase();
    if ending == "html" || ending == "htm" {
        output::output_path(text)
    } else {
        Err("give a name that ends in .html".into())
    }
}
