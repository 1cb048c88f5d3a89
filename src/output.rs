//! What every subcommand writes: results on standard output, remarks and progress on standard error.
//!
//! Nothing here panics when the reader has gone away.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context as _, Result};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints `report` as one JSON object, or as `text` words it.
    pub(crate) fn print<T: Serialize>(self, report: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let written = match self {
            // One write, so that the output of several ranks does not mix within a line.
            Self::Text => io::stdout().write_all(format!("{}\n", text(report).trim_end()).as_bytes()),
            Self::Json => write_json(io::stdout(), report),
        };
        match written {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write to standard output"),
        }
    }
}

/// Writes a line to standard error.
pub(crate) fn remark(message: impl Display) {
    // If this fails there is nowhere left to say so.
    let _ = io::stderr().write_all(format!("zectx: {message}\n").as_bytes());
}

pub(crate) fn write_file(path: &Path, content: &str) -> Result<()> {
    std::fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn write_json_file(path: &Path, value: &impl Serialize) -> Result<()> {
    let written = std::fs::File::create(path).and_then(|file| write_json(file, value));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Writes in pieces of a mebibyte, since a cluster's report can be larger as text than the memory at hand.
fn write_json(destination: impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut writer = io::BufWriter::with_capacity(1 << 20, destination);
    serde_json::to_writer_pretty(&mut writer, value)?;
    writer.write_all(b"\n")?;
    writer.flush()
}

/// Parses a time that a user gives in seconds.
pub(crate) fn seconds(text: &str) -> Result<std::time::Duration, &'static str> {
    let seconds = text.trim().trim_end_matches('s').trim_end().parse().ok();
    let time = seconds.and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("give seconds, such as 30 or 0.5")
}

/// Parses the path of a file to be written, so that a mistyped folder is found before a long run.
pub(crate) fn output_path(text: &str) -> Result<std::path::PathBuf, String> {
    let path = Path::new(text);
    match path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        _ if path.is_dir() || text.is_empty() => Err("give the name of a file".into()),
        Some(folder) if !folder.is_dir() => Err(format!("there is no folder {}", folder.display())),
        _ => Ok(path.into()),
    }
}

/// Parses the path of a plot. Insisting on the ending keeps `--plot trace.csv` from overwriting the input.
pub(crate) fn plot_path(text: &str) -> Result<std::path::PathBuf, String> {
    let is_svg = Path::new(text).extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
    if is_svg { output_path(text) } else { Err("plots are SVG, so give a name that ends in .svg".into()) }
}

/// A bar that shows only on a terminal, and vanishes when dropped. Without a length it counts rows.
pub(crate) fn progress(task: &'static str, length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{msg:18} {wide_bar} {percent:>3}% {eta:>3}"),
        None => (ProgressBar::no_length(), "{msg:18} {human_pos} rows"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_message(task).with_finish(ProgressFinish::AndClear)
}

/// A table in which the columns after the first `labels` hold figures.
pub(crate) fn table<S: AsRef<str>>(header: &[S], labels: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(|cell| printable(cell.as_ref())));
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= labels {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Text from outside, without the characters that a terminal would obey or XML forbids.
pub(crate) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

/// A size in binary units, such as `4 KiB` or `5.8 GiB`.
pub(crate) fn bytes(size: u64) -> String {
    bytesize::ByteSize(size).display().iec().to_string().replace(".0 ", " ")
}

/// A count with thousands separators.
pub(crate) fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// A count and its noun, such as `1 case` or `1,200 cases`.
pub(crate) fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number as u64), if number == 1 { "" } else { "s" })
}

/// A share in percent, with up to two decimals.
pub(crate) fn percent(share: f64) -> String {
    format!("{}%", (share * 1e4).round() / 1e2)
}

/// A figure with at least three significant digits.
pub(crate) fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize } else { 0 };
    format!("{value:.decimals$}")
}

/// A time in the unit that suits it.
pub(crate) fn nanoseconds(time: f64) -> String {
    let (scale, unit) =
        [(1e9, "s"), (1e6, "ms"), (1e3, "µs")].into_iter().find(|&(scale, _)| time >= scale).unwrap_or((1.0, "ns"));
    format!("{} {unit}", figure(time / scale))
}

/// Opens a file that the user named, or standard input for `-`, and gives its name for messages.
pub(crate) fn open_input(path: &Path) -> Result<(Box<dyn io::Read>, String)> {
    if path == Path::new("-") {
        return Ok((Box::new(io::stdin()), "standard input".into()));
    }
    let name = printable(&path.to_string_lossy());
    let file = std::fs::File::open(path).with_context(|| format!("cannot open {name}"))?;
    Ok((Box::new(file), name))
}
