//! What becomes of measurements: they are stored, merged, searched for outliers, shown and compared.

mod compare;
mod counterparts;
mod hardware;
mod numbering;
mod outliers;
mod plot;
mod report;
mod roster;
mod routes;
mod runs;
mod tables;
mod text;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;

pub(crate) use self::compare::{Arguments as CompareArguments, run as compare};
use self::outliers::Outlier;
use self::report::MixedDrivers;
pub(crate) use self::report::{
    Case, DeviceSummary, Failure, GIGABYTES_PER_SECOND, Measurement, NANOSECONDS, Origin, Process, Report, Spread,
    group_by,
};
use self::roster::{MissingRanks, Roster, ShortNode};
use crate::driver::DriverSummary;
use crate::output::{self, Format, counted, printable};
use crate::placeholders::{self, PID, RANK};

/// How many failures or gaps a message names. The JSON has them all.
const MAX_NAMED: usize = 10;

#[derive(clap::Args)]
pub(crate) struct ReportArguments {
    /// Files from `zectx bench --json` or `--output`; - is standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    review: ReviewArguments,
}

/// The options that `bench` and `report` share.
#[derive(Clone, clap::Args)]
pub(crate) struct ReviewArguments {
    /// Draw the results; {rank} and {pid} are filled in
    #[arg(long, value_name = "FILE.svg", value_parser = output::plot_path)]
    plot: Option<PathBuf>,

    /// How far a device, link or node may lag its fellows before it is flagged
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = percentage)]
    tolerance: f64,

    /// Exit with 1 if a device, link or node lags, or a rank or a device is missing
    #[arg(long)]
    fail_on_outliers: bool,
}

/// A report, with what is found by looking at all of it.
#[derive(Serialize)]
pub(crate) struct Review {
    #[serde(flatten)]
    report: Report,
    /// The worst comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    outliers: Vec<Outlier>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    missing_ranks: Vec<MissingRanks>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    short_nodes: Vec<ShortNode>,
    #[serde(skip)]
    roster: Roster,
    #[serde(skip)]
    arguments: ReviewArguments,
}

pub(crate) fn report(arguments: &ReportArguments, format: Format) -> Result<()> {
    let review = Review::new(merge(&arguments.files)?, &arguments.review);
    review.present(format)?;
    review.verdict()
}

/// Reads all that can be read. A file that cannot becomes a failure in the report, unless there is nothing else.
fn merge(files: &[PathBuf]) -> Result<Report> {
    let (mut report, progress) =
        (Report::empty(DriverSummary::default()), output::progress("reading", Some(files.len() as u64)));
    let mut unreadable = Vec::new();
    for path in files {
        match report.read_file(path) {
            Err(error) if error.is::<MixedDrivers>() => return Err(error),
            Err(error) => unreadable.push((path, error)),
            Ok(()) => {}
        }
        progress.inc(1);
    }
    if report.hardware.is_empty() && report.failures.is_empty() && !unreadable.is_empty() {
        return Err(unreadable.swap_remove(0).1);
    }
    report.failures.extend(unreadable.into_iter().map(|(path, error)| Failure {
        file: Some(path.to_string_lossy().into_owned()),
        error: format!("{error:#}"),
        ..Failure::default()
    }));
    report.finish_merging()?;
    Ok(report)
}

impl Review {
    pub(crate) fn new(mut report: Report, arguments: &ReviewArguments) -> Self {
        let roster = Roster::new(&report);
        for (index, process) in report.hardware.iter_mut().enumerate() {
            process.run_index = roster.run_among_several(roster.run(index));
        }
        let outliers = outliers::mark(&mut report.results, &roster, arguments.tolerance);
        let (missing_ranks, short_nodes) = (roster.missing_ranks(&report), roster.short_nodes());
        Self { missing_ranks, short_nodes, report, outliers, roster, arguments: arguments.clone() }
    }

    /// For the report of a rank that stores its own, where the others are not missing.
    pub(crate) fn expect_no_other_rank(&mut self) {
        self.missing_ranks.clear();
    }

    /// Prints and draws whatever was measured.
    pub(crate) fn present(&self, format: Format) -> Result<()> {
        if self.has_only_failures() {
            return Ok(());
        }
        if self.roster.runs > 1 {
            output::remark(
                "some devices were measured more than once, so the runs are kept apart; see `zectx compare`",
            );
        }
        self.missing_ranks.iter().take(MAX_NAMED).for_each(output::remark);
        self.short_nodes.iter().take(MAX_NAMED).for_each(output::remark);
        let printed = format.print(self, text::render);
        self.arguments.plot.as_ref().map_or(Ok(()), |pattern| self.draw(pattern)).and(printed)
    }

    /// For a rank that prints nothing. It draws only if the plot's name keeps it from overwriting that of rank 0.
    pub(crate) fn draw_own_plot(&self) -> Result<()> {
        let is_own = |pattern: &&PathBuf| [RANK, PID].iter().any(|placeholder| placeholders::has(pattern, placeholder));
        let pattern = self.arguments.plot.as_ref().filter(is_own).filter(|_| !self.has_only_failures());
        pattern.map_or(Ok(()), |pattern| self.draw(pattern))
    }

    fn draw(&self, pattern: &Path) -> Result<()> {
        plot::save(self, &placeholders::fill_in(pattern)?)
    }

    fn has_only_failures(&self) -> bool {
        self.report.hardware.is_empty() && !self.report.failures.is_empty()
    }

    /// Fails if anything did, or on request if anything lags or is missing.
    pub(crate) fn verdict(&self) -> Result<()> {
        let failures = &self.report.failures;
        let named: Vec<_> = failures.iter().take(MAX_NAMED).map(|failure| printable(&failure.to_string())).collect();
        ensure!(failures.len() != 1, "{}", named[0]);
        let more = if failures.len() > MAX_NAMED { "\n  ..." } else { "" };
        ensure!(failures.is_empty(), "{}:\n  {}{more}", counted(failures.len(), "failure"), named.join("\n  "));
        if self.arguments.fail_on_outliers {
            if let Some(worst) = self.outliers.first() {
                anyhow::bail!("{}; the worst is {}", counted(self.outliers.len(), "outlier"), printable(&worst.label));
            }
            ensure!(self.missing_ranks.is_empty(), "not every rank has results");
            ensure!(
                self.short_nodes.is_empty(),
                "devices are missing from {}",
                counted(self.short_nodes.len(), "node")
            );
        }
        Ok(())
    }

    /// The results of each run, in which no device is measured a second time.
    fn runs(&self) -> Vec<Vec<&Measurement>> {
        let mut runs = vec![Vec::new(); self.roster.runs];
        self.report.results.iter().for_each(|result| runs[self.roster.run(result.process)].push(result));
        runs
    }
}

/// Reads `10`, `10%` or `2.5 %` as a share.
fn percentage(text: &str) -> Result<f64, String> {
    let (text, advice) = (text.trim(), "give a percentage, such as 10% or 2.5%");
    let number: f64 = text.trim_end_matches('%').trim_end().parse().map_err(|_| advice)?;
    if number > 0.0 && number < 1.0 && !text.ends_with('%') {
        return Err(format!("this could be a share or a percentage; write {} or {text}%", output::percent(number)));
    }
    if (0.0..=1e6).contains(&number) { Ok(number / 100.0) } else { Err(advice.into()) }
}
