//! `zectx bench`: measures all the devices of a machine side by side, alone or as one of many ranks.

mod arguments;
mod gather;
mod job;
mod plan;
mod sampler;
mod workloads;

use anyhow::{Result, ensure};
use ur_context::{Context, Device};
use ustr::Ustr;
use zectx_drivers::DriverName;

pub(crate) use self::arguments::Arguments;
use self::gather::Gathering;
use self::job::Chosen;
use self::workloads::Rig;
use crate::device_list::{DeviceId, DeviceList};
use crate::driver::{self, Driver, DriverSummary};
use crate::environment::{self, Environment};
use crate::identity;
use crate::launcher::Launch;
use crate::mask::Mask;
use crate::output::{self, Format};
use crate::placeholders;
use crate::policy::{Hierarchy, Policy};
use crate::results::{DeviceSummary, Failure, Origin, Process, Report, Review, group_by};

pub(crate) fn run(arguments: &Arguments, driver: DriverName, format: Format) -> Result<()> {
    arguments.sizes()?;
    let launch = Launch::from_env()?;
    let rank = launch.as_ref().map(|launch| launch.rank);
    let is_separate = arguments.output.as_ref().is_some_and(|path| placeholders::has(path, placeholders::RANK));
    let own_output = arguments.output.as_deref().map(placeholders::fill_in).transpose()?;
    // A rank that cannot start still joins, so that the others learn of it and do not wait in vain.
    let ready = choose(arguments, driver, launch.as_ref());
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
    // A process that measured nothing still stores that, so that its node is not overlooked in a merged report.
    let mut report = ready
        .and_then(|(driver, devices)| measure(arguments, &driver, &devices, launch.as_ref()))
        .unwrap_or_else(|error| Report { failures: vec![failure(&error)], ..Report::empty(DriverSummary::default()) });
    let host = Ustr::from(&environment::host_name());
    report.failures.iter_mut().for_each(|failure| (failure.host, failure.rank) = (Some(host), rank));
    if let Some(gathering) = &gathering {
        report.hardware.iter_mut().for_each(|process| process.launch = Some(gathering.token().into()));
        if rank != Some(0) {
            gathering.hand_in(&report)?;
            return own_verdict(&report);
        }
        report = gathering.collect(report);
    }

    let mut review = Review::new(report, &arguments.review);
    if gathering.is_none() {
        review.expect_no_other_rank();
    }
    let stored = own_output.map_or(Ok(()), |path| output::write_json_file(&path, &review));
    let shown = if rank.unwrap_or(0) == 0 || !is_separate { review.present(format) } else { review.draw_own_plot() };
    stored.and(shown).and(review.verdict())
}

/// The exit code of a rank whose report rank 0 shows.
fn own_verdict(report: &Report) -> Result<()> {
    report.failures.first().map_or(Ok(()), |first| anyhow::bail!("{first}"))
}

fn failure(error: &anyhow::Error) -> Failure {
    Failure { error: format!("{error:#}"), ..Failure::default() }
}

/// Opens the driver, and gives this process's devices: all that are listed, or as one of several ranks its share.
fn choose(
    arguments: &Arguments,
    name: DriverName,
    launch: Option<&Launch>,
) -> Result<(Driver, Vec<(DeviceId, Device)>)> {
    let needs_tiles = arguments.policy.is_some_and(Policy::needs_sub_devices);
    // Under another hierarchy, the numbers of an inherited mask would select other devices.
    let stays_flat =
        needs_tiles && Hierarchy::from_env()? == Hierarchy::Flat && Mask::from_env(Hierarchy::Flat)?.is_some();
    if needs_tiles && !stays_flat {
        // SAFETY: No driver has started, so this is the only thread.
        unsafe { driver::show_sub_devices() };
    }
    let driver = Driver::open(name)?;
    let has_company = launch.is_some_and(|launch| launch.size != Some(1));
    let local_rank = launch.map_or(0, |launch| launch.local_rank);
    let devices = match (&arguments.devices, arguments.policy) {
        (Some(list), _) if has_company => {
            let mut listed = driver.select(list)?;
            vec![listed.swap_remove(local_rank as usize % listed.len())]
        }
        (Some(list), _) => driver.select(list)?,
        (None, None) if !has_company => driver.select(&DeviceList::All)?,
        (None, Some(policy)) if stays_flat || needs_tiles && Mask::from_env(Hierarchy::Composite)?.is_some() => {
            driver.select(&DeviceList::Some(policy.pick_among(local_rank, &tiles_by_card(&driver))))?
        }
        (None, policy) => {
            driver.select(&DeviceList::Some(policy.unwrap_or_default().pick(local_rank, driver.counts())?))?
        }
    };
    Ok((driver, devices))
}

/// The visible devices that have no sub-devices, by the card that they are on.
fn tiles_by_card(driver: &Driver) -> Vec<Vec<DeviceId>> {
    let identities = identity::of_all(driver);
    let tiles = driver.numbered().into_iter().filter(|(_, device)| device.sub_devices().is_empty()).map(|(id, _)| id);
    group_by(tiles, |id| identities[id].pci_address.clone().ok_or(id.device)).into_values().collect()
}

fn measure(
    arguments: &Arguments,
    driver: &Driver,
    listed: &[(DeviceId, Device)],
    launch: Option<&Launch>,
) -> Result<Report> {
    let devices: Vec<Device> = listed.iter().map(|(_, device)| device.clone()).collect();
    let config = driver::config_without_trace()?;
    let rig = Rig {
        context: Context::with_config(&devices, config.clone())?,
        unpooled: Context::with_config(&devices, config.with_pooling(false))?,
        checks: !arguments.no_check,
    };
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let (process, mut report) = (describe(driver, listed, launch, seed), Report::empty(driver.summary()));
    let mut working = Vec::new();
    for (summary, device) in process.devices.iter().zip(devices) {
        let number = summary.number();
        let first_error = probe(&rig, &device).err();
        // One failed call must not cost all the device's results.
        if first_error.is_none() || probe(&rig, &device).is_ok() {
            working.push(Chosen { id: summary.id, number, device });
        }
        let Some(error) = first_error else { continue };
        if working.is_empty() && report.failures.len() + 1 == listed.len() {
            return Err(error.context(format!("device {number}")));
        }
        report.failures.push(Failure { device: Some(number), ..failure(&error) });
    }
    let shrunk = driver.summary().software.then(|| arguments.for_software_devices(listed.len()));
    let jobs = plan::jobs(shrunk.as_ref().unwrap_or(arguments), seed, &working)?;
    job::run_all(&jobs, &rig, seed, arguments.time, &mut report);
    report.hardware.push(process);
    let ends =
        [rig.unpooled.release().map_err(Into::into), rig.context.release().map_err(Into::into), driver.check_rules()];
    report.failures.extend(ends.iter().filter_map(|end| end.as_ref().err()).map(failure));
    Ok(report)
}

/// Finds a device on which every case would fail.
fn probe(rig: &Rig, device: &Device) -> Result<()> {
    ensure!(
        !rig.checks || driver::moves_data(&rig.context, device)?,
        "it accepts copies but moves no data, so transfers cannot be checked; --no-check times them anyway"
    );
    Ok(())
}

fn describe(driver: &Driver, listed: &[(DeviceId, Device)], launch: Option<&Launch>, seed: u64) -> Process {
    let mut identities = identity::of_all(driver);
    let summarise = |(id, device): &(DeviceId, Device)| DeviceSummary {
        id: id.to_string().into(),
        name: device.name().into(),
        memory: device.properties().total_memory,
        identity: identities.remove(id).unwrap_or_default(),
    };
    Process {
        run: format!("{:016x}", fastrand::u64(..)),
        host: environment::host_name().into(),
        rank: launch.map(|launch| launch.rank),
        local_rank: launch.map(|launch| launch.local_rank),
        ranks: launch.and_then(|launch| launch.size),
        launch: launch.filter(|launch| !launch.job.is_empty()).map(|launch| launch.job.as_str().into()),
        run_index: None,
        origin: Origin::default(),
        zectx_version: env!("CARGO_PKG_VERSION").into(),
        driver_version: driver.version(),
        found_no_gpu: driver.is_fallback,
        seed,
        environment: Environment::now(),
        devices: listed.iter().map(summarise).collect(),
    }
}
