//! `zectx bench` and `zectx report`: the harness for a machine with several devices, and its stored results.

mod arguments;
mod gather;
mod pattern;
mod plan;
mod plot;
mod report;
mod sampler;
mod text;
mod workloads;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use ur_context::{Config, Context, Device};
use zectx_drivers::DriverName;

pub(crate) use self::arguments::{Arguments, ReportArguments};
use self::gather::Gathering;
use self::report::{DeviceSummary, FORMAT_VERSION, Process, Report};
use self::workloads::Rig;
use crate::device_list::{DeviceId, DeviceList};
use crate::driver::{self, Driver};
use crate::launcher::Launch;
use crate::output::{self, Format};

const RANK_PLACEHOLDER: &str = "{rank}";

pub(crate) fn run(arguments: &Arguments, driver: DriverName, format: Format) -> Result<()> {
    arguments.sizes()?;
    let launch = Launch::from_env()?;
    if arguments.policy.is_some_and(|policy| policy.needs_sub_devices()) {
        // SAFETY: No driver has started, so this is the only thread.
        unsafe { driver::show_sub_devices() };
    }
    let is_separate = arguments.output.as_ref().is_some_and(|path| path.to_string_lossy().contains(RANK_PLACEHOLDER));
    // A rank that cannot start still joins, so that the others learn of it and do not wait in vain.
    let ready = Driver::open(driver).and_then(|driver| Ok((choose(arguments, &driver, launch.as_ref())?, driver)));
    let gathering = match &launch {
        Some(Launch { rank, size: Some(size @ 2..), job, .. }) if !is_separate => {
            let folder = arguments.gather.join(format!(".zectx-bench-{job}").trim_end_matches('-'));
            Some(Gathering::join(&folder, *rank, *size, arguments.wait)?)
        }
        Some(Launch { rank: 1, size: None, .. }) if !is_separate => {
            output::remark("the launcher does not give the number of ranks, so each reports alone; see --output");
            None
        }
        _ => None,
    };
    let outcome = ready.and_then(|(devices, driver)| measure(arguments, &driver, &devices, launch.as_ref()));
    let report = match gathering {
        Some(gathering) => gathering.finish(outcome)?,
        None => Some(outcome?),
    };
    let Some(report) = report else { return Ok(()) };

    let rank = launch.map_or(0, |launch| launch.rank);
    let own = |path: &PathBuf| PathBuf::from(path.to_string_lossy().replace(RANK_PLACEHOLDER, &rank.to_string()));
    let stored =
        arguments.output.as_ref().map(|path| output::write_file(&own(path), &serde_json::to_string_pretty(&report)?));
    if rank == 0 || !is_separate {
        present(&report, arguments.plot.as_deref(), format)?;
    }
    stored.unwrap_or(Ok(()))
}

pub(crate) fn report(arguments: &ReportArguments, format: Format) -> Result<()> {
    let mut reports = Vec::new();
    for path in &arguments.files {
        let (input, name) = output::open_input(path)?;
        reports.extend(Report::read_all(input).context(name)?);
    }
    present(&Report::merge(reports)?, arguments.plot.as_deref(), format)
}

fn present(report: &Report, plot: Option<&Path>, format: Format) -> Result<()> {
    format.print(report, text::render)?;
    plot.map_or(Ok(()), |path| plot::save(report, path))
}

/// This process's devices: all that are listed, or as one of several ranks its share of them.
fn choose(arguments: &Arguments, driver: &Driver, launch: Option<&Launch>) -> Result<Vec<(DeviceId, Device)>> {
    let has_company = launch.is_some_and(|launch| launch.size != Some(1));
    let local_rank = launch.map_or(0, |launch| launch.local_rank);
    match (&arguments.devices, arguments.policy) {
        (Some(list), _) if has_company => {
            let mut listed = driver.select(list)?;
            Ok(vec![listed.swap_remove(local_rank as usize % listed.len())])
        }
        (Some(list), _) => driver.select(list),
        (None, None) if !has_company => driver.select(&DeviceList::All),
        (None, policy) => {
            driver.select(&DeviceList::Some(policy.unwrap_or_default().pick(local_rank, driver.counts())?))
        }
    }
}

fn measure(
    arguments: &Arguments,
    driver: &Driver,
    chosen: &[(DeviceId, Device)],
    launch: Option<&Launch>,
) -> Result<Report> {
    let devices: Vec<Device> = chosen.iter().map(|(_, device)| device.clone()).collect();
    let config = Config::from_env()?;
    let rig = Rig {
        context: Context::with_config(&devices, config.clone())?,
        unpooled: Context::with_config(&devices, config.with_pooling(false).with_trace_file(None))?,
        checks: !arguments.no_check,
    };
    for (id, device) in chosen.iter().filter(|_| rig.checks) {
        ensure!(
            driver::moves_data(&rig.context, device)?,
            "device {id} accepts copies but moves no data, so transfers cannot be checked; --no-check times them anyway"
        );
    }
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let shrunk = driver.summary().software.then(|| arguments.for_software_devices(chosen.len()));
    let results = plan::run(shrunk.as_ref().unwrap_or(arguments), seed, &rig, chosen)?;
    rig.unpooled.release()?;
    rig.context.release()?;
    driver.check_rules()?;

    let summarise = |(id, device): &(DeviceId, Device)| DeviceSummary {
        id: id.to_string(),
        name: device.name().to_owned(),
        memory: device.properties().total_memory,
    };
    let process = Process {
        run: format!("{:016x}", fastrand::u64(..)),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        rank: launch.map(|launch| launch.rank),
        local_rank: launch.map(|launch| launch.local_rank),
        zectx_version: env!("CARGO_PKG_VERSION").into(),
        driver_version: driver.version(),
        seed,
        devices: chosen.iter().map(summarise).collect(),
    };
    Ok(Report { format_version: FORMAT_VERSION, driver: driver.summary(), hardware: vec![process], results })
}
