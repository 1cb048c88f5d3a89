//! The `zectx` command: lists devices, replays allocation traces, benchmarks a machine and pins ranks to devices.

mod affinity;
mod bench;
mod chart;
mod check;
mod config;
mod device_list;
mod devices;
mod driver;
mod environment;
mod explain;
mod identity;
mod kernel;
mod launcher;
mod mask;
mod name_list;
mod output;
mod pattern;
mod placeholders;
mod placement;
mod policy;
mod replay;
mod results;
mod start;
mod sysfs;
mod trace;
mod trace_file;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use zectx_drivers::DriverName;

use crate::output::Format;

/// Lists Level Zero devices, replays allocation traces and benchmarks multi-device machines
#[derive(Parser)]
#[command(name = "zectx", version)]
struct Arguments {
    /// auto, system, cuda, soft or null; auto takes real hardware if there is any
    #[arg(long, global = true, default_value = "auto", value_name = "NAME", help_heading = "Common options")]
    driver: DriverName,

    /// Print one JSON object, and nothing else, on standard output
    #[arg(long, global = true, help_heading = "Common options")]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a SYCL program on zectx; with --driver soft it needs no GPU
    Run(start::Arguments),
    /// Print the variables that `run` sets, for a job script: eval "$(zectx env)"
    Env(start::Recording),
    /// Show the tree of devices, with their engines, their memory and their place in the machine
    Devices,
    /// Test every device and pair, and exit with 1 if anything is wrong
    Check(check::Arguments),
    /// The process in which `check` runs its steps
    #[command(hide = true)]
    CheckWorker,
    /// Replay an allocation trace with and without pooling
    Replay(replay::Arguments),
    /// Show who holds the memory of a trace at its peak and at each failure, and what leaked
    Explain(explain::Arguments),
    /// Measure allocation, latency and bandwidth on all devices side by side
    Bench(bench::Arguments),
    /// Show stored results of `bench`, merged into one report
    Report(results::ReportArguments),
    /// List what changed between two stored runs; exit with 1 for a regression, and 2 for an error
    Compare(results::CompareArguments),
    /// Run a program with ZE_AFFINITY_MASK set for its local rank
    Affinity(affinity::Arguments),
    /// Show each setting, its value and where it came from, and what each device then uses
    Config,
}

fn main() -> ExitCode {
    let Arguments { driver, json, command } = Arguments::parse();
    let format = if json { Format::Json } else { Format::Text };
    ur_context::print_messages(|_, _| ());
    let outcome = match command {
        Command::Run(arguments) => start::run(&arguments, driver, format),
        Command::Env(recording) => start::print(&recording, driver, format),
        Command::Devices => devices::run(driver, format),
        Command::Replay(arguments) => replay::run(&arguments, driver, format),
        Command::Explain(arguments) => explain::run(&arguments, format),
        Command::Bench(arguments) => bench::run(&arguments, driver, format),
        Command::Report(arguments) => results::report(&arguments, format),
        Command::Compare(arguments) => return results::compare(&arguments, format),
        Command::Check(arguments) => check::run(&arguments, driver, format),
        Command::CheckWorker => check::serve(driver),
        Command::Affinity(arguments) => affinity::run(&arguments, driver, format),
        Command::Config => config::run(driver, format),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    output::remark(format_args!("{error:#}"));
    error.downcast_ref().map_or(ExitCode::FAILURE, affinity::CannotRun::exit_code)
}
