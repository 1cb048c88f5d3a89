//! `zectx replay`: plays a trace with and without pooling.
//!
//! The whole trace is read and checked first. Each pass over it then has a fresh context and ends before the next
//! starts, so the passes do not compete for device memory, and verifying and plotting change no figure.

mod arena;
mod peaks;
mod plot;
mod report;
mod script;
mod settings;
mod smallest;
mod verify;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use tracing::subscriber::{self, NoSubscriber};
use ur_context::{Config, Device, ErrorKind};
use zectx_drivers::DriverName;

use self::arena::{Arena, Blocks};
use self::peaks::Peaks;
use self::plot::Plot;
use self::report::{Compared, Figures, PlaceFigures, Report, Retried};
use self::script::Script;
use self::settings::Settings;
use crate::device_list::DeviceList;
use crate::driver::{Driver, config_without_trace};
use crate::output::{self, Format};
use crate::trace_file::TraceFile;

#[derive(clap::Args)]
#[command(after_help = "Limits: 64 KiB in a row, 4,000,000 blocks live at once, and 1 GiB in a snapshot.")]
pub(crate) struct Arguments {
    /// Check that no live blocks overlap, and that both ends of each block keep a stamp until its free
    #[arg(long)]
    verify: bool,

    /// Draw requested and reserved bytes over time
    #[arg(long, value_name = "FILE.svg", value_parser = output::plot_path)]
    plot: Option<PathBuf>,

    /// Where to allocate, such as 1 or 0.0,0.1; a recorded trace's devices take these in turn [default: one for each]
    #[arg(long, value_name = "LIST")]
    devices: Option<DeviceList>,

    /// Leave out the replay without pooling, which is slow on hardware
    #[arg(long)]
    pooled_only: bool,

    /// Also replay with these variables, such as 'ZECTX_GROWTH=mapped ZECTX_BUDGET=8G'; each use adds a column
    #[arg(long, value_name = "SETTINGS")]
    compare: Vec<Settings>,

    /// Find the least device memory on which the trace completes, on the software driver
    #[arg(long)]
    smallest_device: bool,

    #[command(flatten)]
    trace: TraceFile,
}

pub(crate) fn run(arguments: &Arguments, driver: DriverName, format: Format) -> Result<()> {
    let config = config_without_trace()?;
    let (input, trace) = output::open_input(&arguments.trace.path)?;
    let driver = Driver::open(driver)?;
    let mut chosen = driver.select(arguments.devices.as_ref().unwrap_or(&DeviceList::All))?;
    let mut script = Script::read(input, arguments.trace.other_lines()).with_context(|| trace.clone())?;
    let mut remarks = script.notes.remarks();
    if arguments.devices.is_none() {
        chosen.truncate(script.device_count());
    }
    if chosen.len() < script.device_count() {
        let (recorded, here) = (script.device_count(), chosen.len());
        remarks.push(format!("the trace has {recorded} devices and the replay has {here}, so some share one memory"));
    }
    remarks.iter().for_each(|remark| output::remark(format_args!("{trace}: {remark}")));
    let (ids, devices): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();

    let search = || smallest::find(&mut script, &config, !arguments.pooled_only).with_context(|| trace.clone());
    let smallest_device = arguments.smallest_device.then(|| quietly(search)).transpose()?;
    script.keep_device_numbers(arguments.devices.is_some());
    let (pooled, outcome) = measure(&mut script, "replaying", &devices, &config)?;
    let mut report = Report {
        driver: driver.summary(),
        devices: ids.iter().map(ToString::to_string).collect(),
        totals: script.totals.clone(),
        other_lines: script.notes.other_lines,
        remarks,
        pooled,
        error: outcome.as_ref().err().map(|error| format!("{error:#}")),
        unpooled: None,
        unpooled_error: None,
        compared: Vec::new(),
        recorded_failures: Vec::new(),
        smallest_device,
        failed_requests: script.notes.failures.clone(),
        verification: None,
        trace,
    };
    if !arguments.pooled_only {
        // Without pooling a trace may exhaust the driver, and that is a result too.
        match quietly(|| measure(&mut script, "without pooling", &devices, &config.clone().with_pooling(false))) {
            Ok((figures, Ok(()))) => report.unpooled = Some(figures),
            Ok((_, Err(error))) | Err(error) => report.unpooled_error = Some(format!("{error:#}")),
        }
    }
    report.recorded_failures = quietly(|| retry_failures(&mut script, &devices, &config, outcome.is_ok()))?;
    for settings in &arguments.compare {
        let compared = quietly(|| compare(&mut script, &devices, settings, &config, arguments));
        report.compared.push(compared.with_context(|| format!("{}, with {settings}", report.trace))?);
    }
    if outcome.is_ok() {
        let verify = || Arena::run(&devices, &config, |arena| verify::run(&mut script, arena));
        let verification = arguments.verify.then(verify).transpose();
        report.verification = verification.with_context(|| format!("{} failed verification", report.trace))?;
    }
    if let Some(path) = &arguments.plot {
        quietly(|| draw(&mut script, &devices, &config, &report, path))?;
    }
    driver.check_rules()?;
    // For a person the error says all, unless there is a size or a setting that might have done.
    if outcome.is_ok() || format == Format::Json || arguments.smallest_device || !arguments.compare.is_empty() {
        format.print(&report, Report::text)?;
    }
    outcome.with_context(|| report.trace.clone())?;
    ensure!(
        report.verification.is_none_or(|verification| verification.stamps_checked),
        "cannot verify: this driver accepts copies but moves no data, so only the addresses were checked"
    );
    Ok(())
}

/// Runs a pass without the library's messages. Only the first replay's shortage is news, and the report has the rest.
fn quietly<T>(pass: impl FnOnce() -> T) -> T {
    subscriber::with_default(NoSubscriber::new(), pass)
}

/// The figures of one pass, up to the row that failed if one did.
fn measure(
    script: &mut Script,
    task: &'static str,
    devices: &[Device],
    config: &Config,
) -> Result<(Figures, Result<()>)> {
    Arena::run(devices, config, |arena| {
        let (mut time, mut replayed) = (Duration::ZERO, Peaks::default());
        let outcome = script.play(task, |steps| {
            let (start, mut done) = (Instant::now(), 0);
            let outcome = steps.iter().try_for_each(|step| arena.apply(step).map(|()| done += 1));
            time += start.elapsed();
            steps[..done].iter().for_each(|step| replayed.record(step));
            outcome
        });
        let stats = arena.context().memory_stats();
        let places = script.places().map(|(place, peak_requested)| PlaceFigures {
            place: place.to_string(),
            peak_requested,
            peak_replayed: replayed.of(script.as_played(place)),
            peak_reserved: stats.of(arena::stand_in_for(arena.context(), script.as_played(place))).peak.reserved as u64,
        });
        let figures = Figures {
            peak_replayed: replayed.total(),
            peak_reserved: stats.peak_reserved as u64,
            driver_allocations: stats.driver_allocations,
            driver_frees: stats.driver_frees,
            chunk_moves: stats.total().chunk_moves,
            seconds: time.as_secs_f64(),
            places: places.collect(),
        };
        Ok((figures, outcome))
    })
}

/// The passes with other settings. That they run out of memory is a result, and no error.
fn compare(
    script: &mut Script,
    devices: &[Device],
    settings: &Settings,
    base: &Config,
    arguments: &Arguments,
) -> Result<Compared> {
    let config = settings.over(base)?;
    let (figures, outcome) = measure(script, "comparing", devices, &config)?;
    let recorded_failures = retry_failures(script, devices, &config, outcome.is_ok())?;
    script.keep_device_numbers(false);
    let smallest = arguments.smallest_device.then(|| smallest::find(script, &config, false));
    script.keep_device_numbers(arguments.devices.is_some());
    let smallest_device = match smallest {
        // A budget that is too small fails on a device of any size.
        Some(Err(_)) if outcome.is_err() => None,
        smallest => smallest.transpose()?.map(|smallest| smallest.pooled),
    };
    let error = outcome.err().map(|error| format!("{error:#}"));
    Ok(Compared { settings: settings.to_string(), figures, error, recorded_failures, smallest_device })
}

/// Plays the script again, and asks for each allocation that failed in the recording where it did. A script that is
/// known not to complete is played as far as it goes.
fn retry_failures(script: &mut Script, devices: &[Device], config: &Config, completes: bool) -> Result<Vec<Retried>> {
    let failures: Vec<_> =
        script.notes.failures.iter().map(|failure| (*failure, script.as_played(failure.place))).collect();
    if failures.is_empty() {
        return Ok(Vec::new());
    }
    let mut retried = Vec::new();
    let mut retry_before = |arena: &Arena, line: u64| {
        for &(failure, place) in failures[retried.len()..].iter().take_while(|(failure, _)| failure.line < line) {
            let granted = match arena.allocate_and_free(place, failure.size) {
                Ok(()) => true,
                Err(error) if is_refusal(&error) => false,
                Err(error) => return Err(error).with_context(|| format!("line {}", failure.line)),
            };
            retried.push(Retried { line: failure.line, size: failure.size, place: failure.place, granted });
        }
        Ok(())
    };
    let played = Arena::run(devices, config, |arena| {
        script.play("retrying failures", |steps| {
            steps.iter().try_for_each(|step| retry_before(arena, step.line).and_then(|()| arena.apply(step)))
        })?;
        retry_before(arena, u64::MAX)
    });
    if completes {
        played?;
    }
    Ok(retried)
}

fn is_refusal(error: &ur_context::Error) -> bool {
    matches!(error.kind(), ErrorKind::OutOfDeviceMemory | ErrorKind::OutOfHostMemory)
        || matches!(error, ur_context::Error::InvalidSize { .. })
}

/// Plots each place, up to the row that failed if one did.
fn draw(script: &mut Script, devices: &[Device], config: &Config, report: &Report, path: &Path) -> Result<()> {
    let places: Vec<_> = script.places().map(|(place, _)| (place, script.as_played(place))).collect();
    let mut plot = Plot::new(&places, script.len(), &report.recorded_failures);
    let played = Arena::run(devices, config, |arena| {
        script.play("plotting", |steps| {
            steps.iter().try_for_each(|step| arena.apply(step).map(|()| plot.record(step, arena.context())))
        })
    });
    if report.error.is_none() {
        played?;
    }
    let name = Path::new(&report.trace).file_name().unwrap_or_default().to_string_lossy();
    let (rows, allocations) = (output::count(report.totals.rows), output::count(report.pooled.driver_allocations));
    let mut details = format!("{rows} rows, {allocations} driver allocations, {} driver", report.driver.name);
    details.extend((places.len() > plot::MAX_PANELS).then(|| format!(", the first {} places", plot::MAX_PANELS)));
    details.extend(report.error.as_ref().map(|_| ", up to the row that failed"));
    plot.save(path, [&name, &details])
}
