//! `zectx compare`: what has changed between two stored runs.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use serde::Serialize;
use ustr::Ustr;

use super::counterparts::{self, Counterparts, Nodes, Position};
use super::report::{Case, Failure, Measurement, Report, to_peer};
use super::roster::Roster;
use super::text;
use crate::driver::DriverSummary;
use crate::output::{self, Format, count, counted};

/// How many changes in each direction the text lists.
const MAX_LISTED: usize = 200;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The results to compare with, from `zectx bench` or `zectx report --json`; - is standard input
    before: PathBuf,

    /// The results to judge
    after: PathBuf,

    /// How much a figure may change, beyond the spread of its samples
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = super::percentage)]
    tolerance: f64,
}

#[derive(Default, Serialize)]
struct Comparison {
    tolerance: f64,
    /// Whether anything became slower, failed or vanished.
    regressed: bool,
    compared: usize,
    /// The largest change comes first.
    regressions: Vec<Change>,
    improvements: Vec<Change>,
    failures: Vec<Failure>,
    /// Those that a node of both runs no longer has.
    missing_devices: Vec<String>,
    /// Those that only the earlier run has.
    missing_nodes: Vec<Ustr>,
    /// How many results have no counterpart.
    only_before: usize,
    only_after: usize,
    /// Such as another driver release, which may explain the changes.
    differences: Vec<String>,
}

#[derive(Serialize)]
struct Change {
    #[serde(flatten)]
    case: Case,
    host: Ustr,
    device: Ustr,
    peer: Option<Ustr>,
    before: f64,
    after: f64,
    /// Of the figure, as a share of what it was before.
    change: f64,
}

struct Side {
    report: Report,
    roster: Roster,
}

pub(crate) fn run(arguments: &Arguments, format: Format) -> ExitCode {
    let outcome = compare(arguments).and_then(|comparison| format.print(&comparison, render).map(|()| comparison));
    match outcome {
        Ok(comparison) => ExitCode::from(u8::from(comparison.regressed)),
        Err(error) => {
            output::remark(format_args!("{error:#}"));
            ExitCode::from(2)
        }
    }
}

fn compare(arguments: &Arguments) -> Result<Comparison> {
    let (before, after) = (Side::read(&arguments.before)?, Side::read(&arguments.after)?);
    let (old, new) = (&before.report.driver, &after.report.driver);
    ensure!(
        old == new || after.report.hardware.is_empty(),
        "results from the drivers {old} and {new} cannot be compared"
    );
    let mut comparison = Comparison { tolerance: arguments.tolerance, ..Comparison::default() };
    let Counterparts { successors, missing_devices, missing_nodes } =
        counterparts::find(before.nodes(), after.nodes())?;
    let is_whole = missing_devices.is_empty() && missing_nodes.is_empty();
    comparison.add_results(&before, &after, &successors);
    (comparison.missing_devices, comparison.missing_nodes) = (missing_devices, missing_nodes);
    comparison.differences = differences(&before.report, &after.report);
    comparison.failures = after.report.failures;
    comparison.regressed = !(comparison.regressions.is_empty() && comparison.failures.is_empty() && is_whole);
    ensure!(comparison.compared > 0 || !comparison.failures.is_empty(), "the two have no case on any device in common");
    Ok(comparison)
}

impl Side {
    fn read(path: &Path) -> Result<Self> {
        let mut report = Report::empty(DriverSummary::default());
        report.read_file(path)?;
        report.finish_merging()?;
        let roster = Roster::new(&report);
        ensure!(roster.runs == 1, "{} holds {} runs on the same devices; give one", path.display(), roster.runs);
        Ok(Self { report, roster })
    }

    fn position(&self, process: usize, id: Ustr) -> Position {
        (self.roster.host(process), self.roster.device(process, id).number)
    }

    fn nodes(&self) -> Nodes {
        let mut nodes = Nodes::new();
        for (index, process) in self.report.hardware.iter().enumerate() {
            let devices = process.devices.iter().map(|device| self.roster.device(index, device.id));
            nodes.entry(process.host).or_default().extend(devices);
        }
        nodes
    }
}

impl Comparison {
    fn add_results(&mut self, before: &Side, after: &Side, successors: &HashMap<Position, Position>) {
        // Taken one node at a time, the index stays small however large the cluster.
        let mut later = super::group_by(&after.report.results, |result| after.roster.host(result.process));
        let successor = |result: &Measurement, id| successors.get(&before.position(result.process, id)).copied();
        let earlier = super::group_by(&before.report.results, |result| Some(successor(result, result.device)?.0));
        for (host, results) in earlier {
            let candidates = host.and_then(|host| later.swap_remove(&host)).unwrap_or_default();
            // Ranks that share a device each have a result for it. Those are paired in their order.
            let mut index = super::group_by(candidates.into_iter().rev(), |result| {
                let number = |id| after.position(result.process, id).1;
                (without_route(result), Some(number(result.device)), result.other().map(|id| Some(number(id))))
            });
            for old in results {
                let number = |id| successor(old, id).map(|(_, number)| number);
                let key = (without_route(old), number(old.device), old.other().map(number));
                if let Some(new) = index.get_mut(&key).and_then(Vec::pop) {
                    self.add_result(old, new, after);
                }
            }
        }
        self.only_before = before.report.results.len() - self.compared;
        self.only_after = after.report.results.len() - self.compared;
        let speed = |change: &Change| change.case.speed(change.after, change.before);
        self.regressions.sort_by(|a, b| speed(a).total_cmp(&speed(b)));
        self.improvements.sort_by(|a, b| speed(b).total_cmp(&speed(a)));
    }

    fn add_result(&mut self, old: &Measurement, new: &Measurement, side: &Side) {
        self.compared += 1;
        if new.spread.differs_from(&old.spread, self.tolerance) {
            let (before, after, (host, device)) =
                (old.spread.median, new.spread.median, side.position(new.process, new.device));
            let peer = new.other().map(|id| side.position(new.process, id).1);
            let list = if new.case.speed(after, before) < 1.0 { &mut self.regressions } else { &mut self.improvements };
            list.push(Change { case: new.case, host, device, peer, before, after, change: after / before - 1.0 });
        }
    }
}

/// A pair's variant is its route. A link that has come to go through the host is still set against its old speed.
fn without_route(result: &Measurement) -> Case {
    Case { variant: if result.other().is_some() { Ustr::default() } else { result.case.variant }, ..result.case }
}

fn differences(before: &Report, after: &Report) -> Vec<String> {
    let has_settings = |report: &Report| report.hardware.iter().all(|process| process.environment.settings.is_some());
    let with_settings = has_settings(before) && has_settings(after);
    let facts = |report: &Report| {
        let mut facts = BTreeSet::new();
        for process in &report.hardware {
            facts.extend([format!("zectx {}", process.zectx_version), format!("driver {}", process.driver_version)]);
            facts.extend(process.devices.iter().map(|device| device.name.to_string()));
            let settings = process.environment.settings.iter().flatten().filter(|_| with_settings);
            facts.extend(settings.map(|(name, value)| format!("{name}={value}")));
        }
        facts
    };
    let (old, new) = (facts(before), facts(after));
    let gone = old.difference(&new).map(|fact| format!("only before: {fact}"));
    gone.chain(new.difference(&old).map(|fact| format!("only after: {fact}"))).collect()
}

fn render(comparison: &Comparison) -> String {
    let Comparison { regressions, improvements, only_before, only_after, .. } = comparison;
    let mut text = text::list("Differences in the set-up", &comparison.differences);
    for (heading, changes) in [("Better", improvements), ("Worse", regressions)] {
        let rows = changes.iter().take(MAX_LISTED).map(|Change { case, host, device, peer, before, after, change }| {
            let devices = format!("{device}{}", to_peer(*peer));
            let change = format!("{:+.0}%", change * 100.0);
            vec![host.to_string(), devices, case.to_string(), case.value(*before), case.value(*after), change]
        });
        if !changes.is_empty() {
            let table = output::table(&["Host", "Device", "Case", "Before", "After", "Change"], 3, rows);
            let part = if changes.len() > MAX_LISTED {
                format!(" (the {MAX_LISTED} largest; --json lists all)")
            } else {
                String::new()
            };
            let _ = writeln!(text, "\n{heading}{part}\n{table}");
        }
    }
    text += &text::list("Missing nodes", &comparison.missing_nodes);
    text += &(text::list("Missing devices", &comparison.missing_devices) + &text::list("Failed", &comparison.failures));
    let _ = write!(
        text,
        "\n{}: of {}, {} worse and {} better by more than {} and their spread.",
        if comparison.regressed { "REGRESSED" } else { "No regression" },
        counted(comparison.compared, "result"),
        count(regressions.len() as u64),
        count(improvements.len() as u64),
        output::percent(comparison.tolerance),
    );
    if only_before + only_after > 0 {
        let _ = write!(
            text,
            "\nNot compared: {} only before, {} only after.",
            count(*only_before as u64),
            count(*only_after as u64)
        );
    }
    text.trim_start().to_owned()
}
