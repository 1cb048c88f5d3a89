//! `zectx replay`: plays a trace with and without pooling.
//!
//! The whole trace is read and checked first. Each pass over it then has a fresh context and ends before the next
//! starts, so the passes do not compete for device memory, and verifying and plotting change no figure.

mod arena;
mod plot;
mod script;
mod verify;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use ur_context::{Config, Device};
use zectx_drivers::DriverName;

use self::arena::{Arena, Blocks};
use self::script::Script;
use self::verify::Verification;
use crate::device_list::DeviceList;
use crate::driver::{Driver, DriverSummary};
use crate::output::{self, Format};
use crate::trace::Totals;

#[derive(clap::Args)]
#[command(after_help = "Limits: 64 KiB in a row, and 4,000,000 blocks live at once.")]
pub(crate) struct Arguments {
    /// A CSV trace or an RMM log, plain or gzip; - is standard input
    trace: PathBuf,

    /// Check that no live blocks overlap, and that both ends of each block keep a stamp until its free
    #[arg(long)]
    verify: bool,

    /// Draw requested and reserved bytes over time
    #[arg(long, value_name = "FILE.svg", value_parser = output::plot_path)]
    plot: Option<PathBuf>,

    /// Where to allocate, such as 1 or 0.0,0.1; a recorded trace's devices take these in turn
    #[arg(long, value_name = "LIST", default_value = "0")]
    devices: DeviceList,

    /// Leave out the replay without pooling, which is slow on hardware
    #[arg(long)]
    pooled_only: bool,
}

#[derive(Serialize)]
struct Report {
    trace: String,
    driver: DriverSummary,
    devices: Vec<String>,
    #[serde(flatten)]
    totals: Totals,
    #[serde(flatten)]
    pooled: Figures,
    unpooled: Option<Figures>,
    unpooled_error: Option<String>,
    verification: Option<Verification>,
}

/// What one pass cost.
#[derive(Serialize)]
struct Figures {
    peak_reserved: u64,
    driver_allocations: u64,
    driver_frees: u64,
    seconds: f64,
}

pub(crate) fn run(arguments: &Arguments, driver: DriverName, format: Format) -> Result<()> {
    // Recording the replay would overwrite the very trace that the user has just recorded.
    let config = Config::from_env()?.with_trace_file(None);
    let (input, trace) = output::open_input(&arguments.trace)?;
    let driver = Driver::open(driver)?;
    let (ids, devices): (Vec<_>, Vec<_>) = driver.select(&arguments.devices)?.into_iter().unzip();
    let mut script = Script::read(input).with_context(|| trace.clone())?;

    let pooled = measure(&mut script, "replaying", &devices, &config).with_context(|| trace.clone())?;
    // Without pooling a trace may exhaust the driver, and that is a result too.
    let unpooled = (!arguments.pooled_only)
        .then(|| measure(&mut script, "without pooling", &devices, &config.clone().with_pooling(false)));
    let verification = arguments.verify.then(|| Arena::run(&devices, &config, |arena| verify::run(&mut script, arena)));
    let report = Report {
        driver: driver.summary(),
        devices: ids.iter().map(ToString::to_string).collect(),
        totals: script.totals.clone(),
        pooled,
        unpooled_error: unpooled.as_ref().and_then(|pass| Some(format!("{:#}", pass.as_ref().err()?))),
        unpooled: unpooled.and_then(Result::ok),
        verification: verification.transpose().with_context(|| format!("{trace} failed verification"))?,
        trace,
    };
    if let Some(path) = &arguments.plot {
        draw(&mut script, &devices, &config, &report, path)?;
    }
    driver.check_rules()?;
    format.print(&report, text)?;
    ensure!(
        report.verification.is_none_or(|verification| verification.stamps_checked),
        "cannot verify: this driver accepts copies but moves no data, so only the addresses were checked"
    );
    Ok(())
}

fn measure(script: &mut Script, task: &'static str, devices: &[Device], config: &Config) -> Result<Figures> {
    Arena::run(devices, config, |arena| {
        let mut time = Duration::ZERO;
        script.play(task, |steps| {
            let start = Instant::now();
            steps.iter().try_for_each(|step| arena.apply(step))?;
            time += start.elapsed();
            Ok(())
        })?;
        let stats = arena.context().memory_stats();
        Ok(Figures {
            peak_reserved: stats.peak_reserved as u64,
            driver_allocations: stats.driver_allocations,
            driver_frees: stats.driver_frees,
            seconds: time.as_secs_f64(),
        })
    })
}

fn draw(script: &mut Script, devices: &[Device], config: &Config, report: &Report, path: &Path) -> Result<()> {
    let (mut timeline, mut requested) = (plot::Timeline::new(script.len()), 0);
    Arena::run(devices, config, |arena| {
        script.play("plotting", |steps| {
            for step in steps {
                arena.apply(step)?;
                requested = if step.place.is_some() { requested + step.size } else { requested - step.size };
                timeline.record(arena.context().reserved_bytes() as u64, requested);
            }
            Ok(())
        })
    })?;
    let name = Path::new(&report.trace).file_name().unwrap_or_default().to_string_lossy();
    let (rows, allocations) = (output::count(report.totals.rows), output::count(report.pooled.driver_allocations));
    timeline
        .save(path, [&name, &format!("{rows} rows, {allocations} driver allocations, {} driver", report.driver.name)])
}

fn text(report: &Report) -> String {
    let (totals, count) = (&report.totals, output::count);
    let column = |figures: &Figures| {
        let ratio = figures.peak_reserved as f64 / totals.peak_requested as f64;
        [
            output::bytes(totals.peak_requested),
            output::bytes(figures.peak_reserved),
            if ratio.is_finite() { format!("{ratio:.3}") } else { "-".into() },
            count(figures.driver_allocations),
            count(figures.driver_frees),
            output::nanoseconds(figures.seconds * 1e9),
        ]
    };
    let columns: Vec<_> = [&report.pooled].into_iter().chain(&report.unpooled).map(column).collect();
    let labels =
        ["Peak requested", "Peak reserved", "Reserved / requested", "Driver allocations", "Driver frees", "Time"];
    let rows = labels.iter().enumerate().map(|(row, &label)| {
        [label.to_owned()].into_iter().chain(columns.iter().map(|column| column[row].clone())).collect()
    });
    let mut lines = vec![
        format!("Trace:  {}", report.trace),
        format!(
            "Rows:   {} ({} allocations, {} frees, {} skipped), with up to {} blocks live",
            count(totals.rows),
            count(totals.allocations),
            count(totals.frees),
            count(totals.skipped_rows),
            count(totals.peak_live_blocks)
        ),
        format!("Driver: {}\n", report.driver),
        output::table(&["", "Pooled", "Unpooled"][..=columns.len()], 1, rows) + "\n",
    ];
    lines.extend(report.unpooled_error.iter().map(|error| format!("Without pooling the replay failed: {error}")));
    lines.extend(report.verification.map(|Verification { blocks, stamps_checked }| match stamps_checked {
        true => format!("Verified {} blocks: none overlapped, and each kept the stamps at its ends.", count(blocks)),
        false => format!("None of {} blocks overlapped. Their contents could not be checked.", count(blocks)),
    }));
    lines.join("\n")
}
