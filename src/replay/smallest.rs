//! Finds the least device memory on which a script completes, by playing it on software devices of different sizes.

use anyhow::{Result, ensure};
use serde::Serialize;
use ur_context::{Config, ErrorKind, Platform};
use zectx_drivers::{SoftDriver, SoftOptions};

use super::arena::{Arena, Blocks};
use super::script::Script;

/// A device's page, and so the search's resolution.
const PAGE: u64 = 64 << 10;
/// The largest memory that the software driver can have.
const LARGEST: u64 = 1 << 46;
const MOST_DEVICES: usize = 64;

/// Capacities in bytes, which each device of the trace has.
#[derive(Serialize)]
pub(super) struct SmallestDevice {
    pub(super) pooled: u64,
    pub(super) unpooled: Option<u64>,
}

pub(super) fn find(script: &mut Script, config: &Config, with_unpooled: bool) -> Result<SmallestDevice> {
    // What decays depends on the machine's speed.
    let config = config.clone().with_decay(None);
    let pooled = search(script, &config)?;
    let unpooled = with_unpooled.then(|| search(script, &config.with_pooling(false))).transpose()?;
    Ok(SmallestDevice { pooled, unpooled })
}

/// A capacity on which the script completes, while it fails on one that is a page smaller.
fn search(script: &mut Script, config: &Config) -> Result<u64> {
    let peak = script.places().filter(|(place, _)| place.has_device()).map(|(_, peak)| peak).max().unwrap_or(0);
    if peak == 0 {
        return Ok(0);
    }
    let (mut too_few, mut step) = (peak.div_ceil(PAGE) - 1, (peak / PAGE / 64).max(1));
    while !completes(script, config, too_few + step)? {
        (too_few, step) = (too_few + step, 2 * step);
    }
    let mut enough = too_few + step;
    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        if completes(script, config, middle)? { enough = middle } else { too_few = middle }
    }
    Ok(enough * PAGE)
}

fn completes(script: &mut Script, config: &Config, pages: u64) -> Result<bool> {
    ensure!(pages <= LARGEST / PAGE, "the trace completes on no device of up to 64 TiB");
    let devices = script.device_count();
    ensure!(devices <= MOST_DEVICES, "--smallest-device takes traces of up to {MOST_DEVICES} devices");
    let options = SoftOptions::new().devices(devices as u32).capacity(pages * PAGE).host_capacity(LARGEST);
    let driver = SoftDriver::new(options);
    let outcome = Arena::run(&Platform::linked(driver.linked())?.devices(), config, |arena| {
        script.play("searching", |steps| steps.iter().try_for_each(|step| arena.apply(step)))
    });
    match outcome.as_ref().map_err(anyhow::Error::downcast_ref::<ur_context::Error>) {
        // No device is large enough for what a budget refuses.
        Err(Some(ur_context::Error::OutOfMemory(error))) if error.budget.is_some() => outcome.map(|()| false),
        Err(Some(error)) if error.kind() == ErrorKind::OutOfDeviceMemory => Ok(false),
        _ => outcome.map(|()| true),
    }
}
