//! The process in which steps run. It answers requests until its standard input is closed.

use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context as _, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use zectx_drivers::DriverName;

use super::bed::{Bed, CannotRun, is_unsupported};
use super::protocol::{self, Reply, Request, Site};
use super::report::Machine;
use super::{Step, ipc, memory, ordering, transfers};
use crate::config;
use crate::device_list::{DeviceId, DeviceList};
use crate::devices::Listing;
use crate::driver::{self, Driver};
use crate::identity;

pub(crate) fn serve(name: DriverName) -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    ensure!(socket.local_addr().is_ok(), "only `zectx check` starts this");
    // A hung worker must not keep the device after `check` is interrupted.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let driver = Driver::open_without_fallback(name);
    for line in BufReader::new(&socket).lines() {
        let reply = match &driver {
            Ok(driver) => {
                answer(serde_json::from_str(&line?)?, driver, name, &socket).unwrap_or_else(|error| verdict(&error))
            }
            Err(error) => Reply::Failed(format!("{error:#}")),
        };
        protocol::send(&socket, &reply)?;
    }
    Ok(())
}

fn answer(request: Request, driver: &Driver, name: DriverName, socket: &UnixStream) -> Result<Reply> {
    let on_bed = |site: Site, seed, run: &dyn Fn(&mut Bed<'_>) -> Result<()>| {
        let mut bed = Bed::new(driver, site, seed, socket)?;
        run(&mut bed)?;
        let covered = bed.end()?;
        driver.check_rules().map(|()| Reply::Passed(covered))
    };
    match request {
        Request::Describe(wanted) => describe(driver, wanted),
        Request::Import { site, seed } => on_bed(site, seed, &|bed| ipc::import(bed, socket, seed)),
        Request::Run { step, site, seed, devices } => on_bed(site, seed, &|bed| match step {
            Step::Copy => transfers::copies(bed).map_err(as_failure),
            Step::Fill => transfers::fills(bed),
            Step::Engines => transfers::engines(bed),
            Step::Kernel => transfers::kernel(bed),
            Step::Events => ordering::events(bed),
            Step::HostTasks => ordering::host_tasks(bed),
            Step::Queues => ordering::queue_modes(bed),
            Step::Ipc => ipc::export(bed, name, site),
            Step::Memory => memory::most_of_it(bed, devices),
        }),
    }
}

fn describe(driver: &Driver, wanted: Option<Vec<String>>) -> Result<Reply> {
    let choices = config::choices(driver, &driver::config_without_trace()?);
    let list = wanted.map_or(Ok(DeviceList::All), |ids| ids.join(",").parse()).context("the list of devices")?;
    let identities = identity::of_all(driver);
    let number = |id: DeviceId| identities[&id].physical_id.clone().unwrap_or_else(|| id.to_string());
    let checked = driver.select(&list)?.iter().map(|&(id, _)| [id.to_string(), number(id)]).collect();
    let extensions = driver.platform.native().extensions().to_vec();
    Ok(Reply::Described(Box::new(Machine { listing: Listing::of(driver), extensions, choices, checked })))
}

/// For a step without which no program runs, so that a driver cannot be excused from it.
fn as_failure(error: anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("{error:#}")
}

/// What the driver says that it cannot do is no failure.
fn verdict(error: &anyhow::Error) -> Reply {
    if error.is::<CannotRun>() || is_unsupported(error) {
        Reply::NotRun(format!("{error:#}"))
    } else {
        Reply::Failed(format!("{error:#}"))
    }
}
