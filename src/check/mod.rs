//! `zectx check`: tests every device and pair, and says whether the machine is healthy.
//!
//! This process never starts a driver. Each step runs in a worker process, so that a hang or a crash is one finding
//! among others.

mod bed;
mod ipc;
mod memory;
mod ordering;
mod protocol;
mod report;
mod schedule;
mod transfers;
mod worker;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use zectx_drivers::DriverName;

use self::report::Report;
use self::schedule::Schedule;
pub(crate) use self::worker::serve;
use crate::device_list::DeviceList;
use crate::name_list::{NameList, is_listed};
use crate::output::{self, Format};
use crate::placeholders;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Devices and sub-devices, such as 0,1.0 or 0-3
    #[arg(long, value_name = "LIST", default_value = "all")]
    devices: DeviceList,

    /// Also write and read back most of each device's free memory
    #[arg(long)]
    memory: bool,

    /// Run only these steps
    #[arg(long, ignore_case = true, value_name = "LIST")]
    only: Vec<NameList<Step>>,

    /// Leave these steps out
    #[arg(long, ignore_case = true, value_name = "LIST")]
    skip: Vec<NameList<Step>>,

    /// How long a step may go without progress before it counts as hung
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = time_limit)]
    timeout: Duration,

    /// Makes the data repeatable [default: drawn, and shown in the report]
    #[arg(long, value_name = "NUMBER")]
    seed: Option<u64>,

    /// Also store the report as JSON; {rank} and {pid} are filled in
    #[arg(long, value_name = "FILE", value_parser = output::output_path)]
    output: Option<PathBuf>,
}

/// One kind of test, for a device or a pair.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
enum Step {
    #[value(alias = "copies")]
    Copy,
    #[value(alias = "fills")]
    Fill,
    #[value(alias = "engine")]
    Engines,
    #[value(alias = "kernels")]
    Kernel,
    #[value(alias = "event")]
    Events,
    #[value(aliases = ["host-tasks", "host_task", "host-task"])]
    HostTasks,
    #[value(alias = "queue")]
    Queues,
    Ipc,
    Memory,
}

impl Step {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

impl Arguments {
    /// Why a step is not to run, if it is not.
    fn excuse(&self, step: Step) -> Option<&'static str> {
        if is_listed(step, &self.skip) {
            Some("left out by --skip")
        } else if is_listed(step, &self.only) || step == Step::Memory && self.memory {
            None
        } else if step == Step::Memory {
            Some("runs only with --memory")
        } else {
            (!self.only.is_empty()).then_some("left out by --only")
        }
    }
}

pub(crate) fn run(arguments: &Arguments, driver: DriverName, format: Format) -> Result<()> {
    ensure!(Step::value_variants().iter().any(|&step| arguments.excuse(step).is_none()), "every step is left out");
    // This warns of misspelt settings, which the workers do only in their logs. A bad value fails the step `start`.
    let _ = ur_context::Config::from_env();
    let own_output = arguments.output.as_deref().map(placeholders::fill_in).transpose()?;
    let (seed, start) = (arguments.seed.unwrap_or_else(|| fastrand::u32(..).into()), Instant::now());
    let (machine, steps) = Schedule::new(arguments, driver, seed).run();
    let report = Report::new(machine, steps, seed, arguments.timeout, start.elapsed());
    let stored = own_output.map_or(Ok(()), |path| output::write_json_file(&path, &report));
    format.print(&report, Report::text).and(stored).and(report.verdict())
}

fn time_limit(text: &str) -> Result<Duration, &'static str> {
    let limit = output::seconds(text)?;
    if (1e-3..=1e6).contains(&limit.as_secs_f64()) { Ok(limit) } else { Err("give from 0.001 to 1000000 seconds") }
}
