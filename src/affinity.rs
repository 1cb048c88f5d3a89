//! `zectx affinity`: becomes another program, with `ZE_AFFINITY_MASK` set for this process's local rank.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::num::NonZeroU32;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use zectx_drivers::DriverName;

use crate::device_list::DeviceList;
use crate::driver::{self, Driver};
use crate::launcher::{self, Launch};
use crate::mask::{MASK_VARIABLE, Mask};
use crate::output::Format;
use crate::placement::Placement;
use crate::policy::{Counts, HIERARCHY_VARIABLE, Hierarchy, Policy};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How ranks take devices, with r the local rank
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    policy: Policy,

    /// The number of devices on the node [default: ask the driver]
    #[arg(long, value_name = "D")]
    device_count: Option<NonZeroU32>,

    /// The number of sub-devices of each device [default: ask the driver]
    #[arg(long, value_name = "S", value_parser = clap::value_parser!(u32).range(1..=1024))]
    subdevice_count: Option<u32>,

    /// This process's rank on its node [default: from the launcher]
    #[arg(long, value_name = "r")]
    local_rank: Option<u32>,

    /// Also bind to the cores and the memory nearest the device, among those that the job was given
    #[arg(long)]
    bind: bool,

    /// The program and its arguments; without one, print the mask
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Choice {
    mask: String,
    policy: String,
    local_rank: u32,
    device_count: NonZeroU32,
    subdevice_count: Option<NonZeroU32>,
    /// The mask that the new one was chosen within.
    inherited_mask: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    binding: Option<Placement>,
}

/// The program did not start.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}")]
pub(crate) struct CannotRun {
    pub(crate) program: OsString,
    pub(crate) source: std::io::Error,
}

impl CannotRun {
    /// The codes that a shell gives.
    pub(crate) fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.source.kind() == ErrorKind::NotFound { 127 } else { 126 })
    }
}

pub(crate) fn run(arguments: &Arguments, driver: DriverName, format: Format) -> Result<()> {
    let is_printing = arguments.command.is_empty();
    ensure!(is_printing || format == Format::Text, "--json describes the mask, so give it without a command");
    let users_hierarchy = std::env::var_os(HIERARCHY_VARIABLE);
    let choice = choose(arguments, driver)?;
    let [program, rest @ ..] = arguments.command.as_slice() else {
        return format.print(&choice, |choice| match &choice.binding {
            Some(binding) => format!("{}\n{binding}", choice.mask),
            None => choice.mask.clone(),
        });
    };
    choice.binding.as_ref().map_or(Ok(()), Placement::apply)?;
    let mut command = Command::new(program);
    command.args(rest).env(MASK_VARIABLE, choice.mask).env_remove(HIERARCHY_VARIABLE);
    command.envs(users_hierarchy.map(|value| (HIERARCHY_VARIABLE, value)));
    Err(CannotRun { program: program.clone(), source: command.exec() }.into())
}

fn choose(arguments: &Arguments, driver: DriverName) -> Result<Choice> {
    let (policy, hierarchy) = (arguments.policy, Hierarchy::from_env()?);
    let local_rank = match arguments.local_rank {
        Some(rank) => rank,
        None => Launch::from_env()?.map(|launch| launch.local_rank).with_context(|| {
            let variables = launcher::local_rank_variables();
            format!(
                "the local rank is unknown: start under a launcher that sets one of {variables}, or give --local-rank"
            )
        })?,
    };
    let (inherited_mask, inherited) = (launcher::variable(MASK_VARIABLE), Mask::from_env(hierarchy)?);
    let (counts, driver) = counts(arguments, driver)?;
    let no_sub_devices = "--subdevice-count is not given, and the driver shows none";
    let mut ids = policy.pick(local_rank, counts).context(no_sub_devices)?;
    if let Some(inherited) = inherited {
        let drivers_tiles = || driver.as_ref().filter(|_| hierarchy == Hierarchy::Composite)?.counts().sub_devices;
        let mut cards =
            inherited.cards(hierarchy, counts.sub_devices.or_else(drivers_tiles), policy.needs_sub_devices());
        // A count that was given may be that of the devices which the mask leaves.
        cards.retain(|tiles| arguments.device_count.is_some() || tiles[0].device < counts.devices.get());
        cards.truncate(counts.devices.get() as usize);
        let mask = inherited_mask.as_deref().unwrap_or_default();
        ensure!(!cards.is_empty(), "{MASK_VARIABLE}={mask} leaves none of this node's {} devices", counts.devices);
        ids = policy.pick_among(local_rank, &cards);
    }
    let binding = match driver.filter(|_| arguments.bind) {
        // A rank's devices are all on one card.
        Some(driver) => Placement::near(&driver.select(&DeviceList::Some(ids.clone()))?[0].1)?,
        None => None,
    };
    Ok(Choice {
        mask: hierarchy.mask(&ids, counts),
        policy: policy.name(),
        local_rank,
        device_count: counts.devices,
        subdevice_count: counts.sub_devices,
        inherited_mask,
        binding,
    })
}

/// The counts that were given, and the driver's for the rest. The driver starts only if those or `--bind` need it.
fn counts(arguments: &Arguments, driver: DriverName) -> Result<(Counts, Option<Driver>)> {
    let sub_devices = arguments.subdevice_count.and_then(NonZeroU32::new);
    let counts_cards = arguments.policy.needs_sub_devices() || sub_devices.is_some();
    if let Some(devices) = arguments.device_count
        && (sub_devices.is_some() || !counts_cards)
        && !arguments.bind
    {
        return Ok((Counts { devices, sub_devices }, None));
    }
    // SAFETY: No driver has started, so this is the only thread.
    unsafe {
        // Masks do not nest: the new one is in the numbers of the whole node, so the driver must show all of it.
        std::env::remove_var(MASK_VARIABLE);
        if counts_cards {
            driver::show_sub_devices();
        }
    }
    let driver = Driver::open_without_fallback(driver)?;
    let found = driver.counts();
    let counts = Counts {
        devices: arguments.device_count.unwrap_or(found.devices),
        sub_devices: sub_devices.or(found.sub_devices).filter(|_| counts_cards),
    };
    Ok((counts, Some(driver)))
}
