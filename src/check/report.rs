//! What `zectx check` prints, which is meant to be all that a bug report needs.

use std::fmt::Write as _;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Step;
use super::protocol::Site;
use crate::config::{self, DeviceChoices};
use crate::devices::Listing;
use crate::environment::{self, Environment};
use crate::output::{self, counted, printable};
use crate::results::group_by;

/// What the driver says.
#[derive(Serialize, Deserialize)]
pub(super) struct Machine {
    pub(super) listing: Listing,
    pub(super) extensions: Vec<String>,
    pub(super) choices: Vec<DeviceChoices>,
    /// The devices to check, each by the driver's number and by its number on the node, which a mask does not change.
    pub(super) checked: Vec<[String; 2]>,
}

impl Machine {
    /// A whole line, or nothing if the driver's numbers are those on the node.
    fn numbering(&self) -> String {
        let shifted = self.checked.iter().filter(|[id, number]| id != number);
        let shifts: Vec<_> = shifted.map(|[id, number]| format!("{id} above is {number}")).collect();
        if shifts.is_empty() {
            String::new()
        } else {
            format!("Devices go by their numbers without the mask: {}.\n", shifts.join(", "))
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Passed,
    Failed,
    NotRun,
}

/// How one step went on one device or pair. Devices go by their numbers on the node.
#[derive(Serialize)]
pub(super) struct Finding {
    pub(super) step: String,
    pub(super) device: Option<String>,
    /// Whose memory `device` worked on, if not its own.
    pub(super) peer: Option<String>,
    pub(super) outcome: Outcome,
    pub(super) message: Option<String>,
    pub(super) seconds: f64,
    /// The part of the step that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) doing: Option<String>,
    /// What the failed process had printed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) log: Vec<String>,
}

impl Finding {
    pub(super) fn new(step: String, site: Option<Site>, outcome: Outcome, message: Option<String>) -> Self {
        let device = site.map(|site| site.device.to_string());
        let peer = site.filter(|site| site.owner != site.device).map(|site| site.owner.to_string());
        Self { step, device, peer, outcome, message, seconds: 0.0, doing: None, log: Vec::new() }
    }

    fn site(&self) -> Option<String> {
        let peer = self.peer.as_ref().map(|peer| format!(" with {peer}")).unwrap_or_default();
        Some(format!("{}{peer}", self.device.as_ref()?))
    }

    fn sentence(&self) -> String {
        let site = self.site().map(|site| format!(" on device {site}")).unwrap_or_default();
        let doing = self.doing.as_ref().map(|doing| format!(", while {doing}")).unwrap_or_default();
        printable(&format!("{}{site}{doing}: {}", self.step, self.message.as_deref().unwrap_or_default()))
    }
}

#[derive(Serialize)]
pub(super) struct Report {
    passed: bool,
    zectx_version: &'static str,
    command: Vec<String>,
    system: String,
    seed: u64,
    timeout_seconds: f64,
    seconds: f64,
    #[serde(flatten)]
    setting: Setting,
    extensions: Vec<String>,
    choices: Vec<DeviceChoices>,
    steps: Vec<Finding>,
    /// Says which listed device each number in `steps` stands for, if a mask makes them differ.
    #[serde(skip)]
    numbering: String,
}

/// The keys of `zectx devices`, or those of them that need no driver.
#[derive(Serialize)]
#[serde(untagged)]
enum Setting {
    Started(Listing),
    NotStarted {
        host: String,
        #[serde(flatten)]
        environment: Environment,
    },
}

impl Report {
    pub(super) fn new(
        machine: Option<Machine>,
        steps: Vec<Finding>,
        seed: u64,
        timeout: Duration,
        time: Duration,
    ) -> Self {
        let numbering = machine.as_ref().map(Machine::numbering).unwrap_or_default();
        let (setting, extensions, choices) = match machine {
            Some(machine) => (Setting::Started(machine.listing), machine.extensions, machine.choices),
            None => {
                let (host, environment) = (environment::host_name(), Environment::now());
                (Setting::NotStarted { host, environment }, Vec::new(), Vec::new())
            }
        };
        let system = rustix::system::uname();
        let mut report = Self {
            passed: false,
            zectx_version: env!("CARGO_PKG_VERSION"),
            command: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
            system: [system.sysname(), system.release(), system.machine()].map(|word| word.to_string_lossy()).join(" "),
            seed,
            timeout_seconds: timeout.as_secs_f64(),
            seconds: time.as_secs_f64(),
            setting,
            extensions,
            choices,
            steps,
            numbering,
        };
        report.passed = report.verdict().is_ok();
        report
    }

    fn with(&self, outcome: Outcome) -> impl Iterator<Item = &Finding> {
        self.steps.iter().filter(move |finding| finding.outcome == outcome)
    }

    pub(super) fn verdict(&self) -> Result<()> {
        if let Some(first) = self.with(Outcome::Failed).next() {
            bail!("{} failed; the first is {}", counted(self.with(Outcome::Failed).count(), "step"), first.sentence());
        }
        ensure!(self.with(Outcome::Passed).any(|finding| finding.device.is_some()), "no step could run on any device");
        Ok(())
    }

    pub(super) fn text(&self) -> String {
        let (version, system, command) = (self.zectx_version, &self.system, self.command.join(" "));
        let mut text = printable(&format!("zectx {version} on {system}, seed {}: {command}", self.seed)) + "\n";
        text += &match &self.setting {
            Setting::Started(listing) => {
                let choices = config::choices_text(&self.choices);
                format!("{}{choices}\n\n{}{}\n", listing.text(), self.numbering, self.table())
            }
            Setting::NotStarted { host, environment } => {
                format!("Host: {}\n{}", printable(host), environment.settings_line())
            }
        };
        let details = self.with(Outcome::Passed).filter(|finding| finding.message.is_some()).map(Finding::sentence);
        let excuses = group_by(self.with(Outcome::NotRun), |&finding| finding.message.as_deref()).into_iter();
        let excuses = excuses.map(|(reason, findings)| {
            let steps: Vec<_> = group_by(findings, |&finding| finding.step.as_str()).into_keys().collect();
            printable(&format!("{}: {}", steps.join(", "), reason.unwrap_or_default()))
        });
        let failures = self
            .with(Outcome::Failed)
            .map(|finding| finding.log.iter().fold(finding.sentence(), |text, line| text + "\n    | " + line));
        let lists: [(_, Vec<_>); 3] =
            [("Covered", details.collect()), ("Not run", excuses.collect()), ("Failed", failures.collect())];
        for (heading, lines) in lists.iter().filter(|(_, lines)| !lines.is_empty()) {
            let _ = writeln!(text, "\n{heading}\n  {}", lines.join("\n  "));
        }
        let [passed, failed, not_run] =
            [Outcome::Passed, Outcome::Failed, Outcome::NotRun].map(|outcome| self.with(outcome).count());
        let verdict = if self.passed { "PASSED" } else { "FAILED" };
        text + &format!(
            "\n{verdict}: {passed} passed, {failed} failed and {not_run} not run, in {:.1} s.",
            self.seconds
        )
    }

    /// A row for each device and pair, and a column for each step.
    fn table(&self) -> String {
        let names: Vec<_> = Step::value_variants().iter().map(|step| step.name()).collect();
        let rows = group_by(&self.steps, |finding| finding.site()).into_iter().filter_map(|(site, findings)| {
            let cells = names.iter().map(|name| {
                match findings.iter().find(|finding| finding.step == *name).map(|f| f.outcome) {
                    Some(Outcome::Passed) => "ok",
                    Some(Outcome::Failed) => "FAILED",
                    Some(Outcome::NotRun) => "not run",
                    None => "",
                }
            });
            Some([site?].into_iter().chain(cells.map(String::from)).collect())
        });
        let header: Vec<_> = ["Device"].into_iter().chain(names.iter().map(String::as_str)).collect();
        output::table(&header, header.len(), rows)
    }
}
