//! What every part of a context knows of it.

use std::sync::Arc;

use process_sync::Birth;

use crate::threads::Scheduler;
use crate::{Config, Device, Error, Platform, Result};

/// A context's devices, settings and driver context. It keeps none of the context's parts alive.
#[derive(Clone)]
pub(crate) struct Scope {
    birth: Birth,
    platform: Platform,
    /// As listed, without duplicates.
    devices: Arc<[Device]>,
    config: Arc<Config>,
    housekeeping: Scheduler,
    native: level_zero::Context,
}

impl Scope {
    /// There is at least one device, and all are of one platform.
    pub(crate) fn new(native: level_zero::Context, listed: &[Device], config: Arc<Config>) -> Self {
        let firsts = listed.iter().enumerate().filter(|&(index, device)| !listed[..index].contains(device));
        let devices = firsts.map(|(_, device)| device.clone()).collect();
        let (platform, housekeeping) = (listed[0].platform().clone(), Scheduler::housekeeping());
        Self { birth: Birth::now(), platform, devices, config, housekeeping, native }
    }

    /// Whether this is a forked child, which must take none of the context's locks: a thread of its parent may have
    /// held them.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.birth.is_inherited()
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn platform(&self) -> &Platform {
        &self.platform
    }

    pub(crate) fn devices(&self) -> &[Device] {
        &self.devices
    }

    #[inline]
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Runs the context's background jobs, until the context ends.
    pub(crate) fn housekeeping(&self) -> &Scheduler {
        &self.housekeeping
    }

    pub(crate) fn native(&self) -> &level_zero::Context {
        &self.native
    }

    pub(crate) fn admits(&self, device: &Device) -> bool {
        self.devices.iter().any(|listed| device.is_within(listed))
    }

    /// Fails in a forked child too.
    pub(crate) fn check_device(&self, device: &Device) -> Result<()> {
        self.check_process()?;
        if self.admits(device) { Ok(()) } else { Err(Error::InvalidDevice { name: device.name().into() }) }
    }

    /// Whether the context may use a device's native handle, for the device itself or for one of its compute slices.
    pub(crate) fn covers(&self, device: &Device) -> bool {
        self.admits(device) || self.devices.iter().any(|listed| listed.slot() == device.slot())
    }

    /// One device for each native handle that the context may use.
    pub(crate) fn whole_devices(&self) -> impl Iterator<Item = Device> {
        self.platform.whole_devices().filter(|device| self.covers(device))
    }
}
