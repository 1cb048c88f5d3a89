//! Opens the chosen driver, and finds its devices by the numbers that users type.

use std::fmt;
use std::num::NonZeroU32;

use anyhow::{Context as _, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use ur_context::{Config, Context, Device, Platform};
use zectx_drivers::{DriverName, Opened};
use zectx_testkit::{MemoryType, TestBuffer};

use crate::device_list::{DeviceId, DeviceList};
use crate::output::{self, printable};
use crate::policy::{Counts, HIERARCHY_VARIABLE};

/// How the names of the software driver's and the null driver's devices begin.
const SOFTWARE_DEVICES: [&str; 2] = [SOFT_DEVICE, "zectx null"];
pub(crate) const SOFT_DEVICE: &str = "zectx software";
/// PCI vendors.
pub(crate) const INTEL: u32 = 0x8086;
pub(crate) const NVIDIA: u32 = 0x10de;

pub(crate) struct Driver {
    pub(crate) platform: Platform,
    opened: Opened,
    /// Whether the software driver stands in for a GPU that was not found.
    pub(crate) is_fallback: bool,
}

/// Which driver a report's figures come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DriverSummary {
    pub(crate) name: String,
    /// Whether it is one of ours that has no hardware behind it.
    pub(crate) software: bool,
}

impl fmt::Display for DriverSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = if self.software { " (a software driver: its times say nothing about any GPU)" } else { "" };
        write!(f, "{}{label}", printable(&self.name))
    }
}

impl Driver {
    pub(crate) fn open(name: DriverName) -> Result<Self> {
        let opened = zectx_drivers::open(name)?;
        let is_fallback = name == DriverName::Auto && opened.name == DriverName::Soft;
        if is_fallback {
            output::remark("no GPU found, so using the software driver (--driver system or --driver cuda says why)");
        }
        Self::start(opened, is_fallback)
    }

    /// For commands whose answer would mislead if the software driver silently stood in for a broken GPU driver.
    pub(crate) fn open_without_fallback(name: DriverName) -> Result<Self> {
        let opened = zectx_drivers::open(name)?;
        if name == DriverName::Auto && opened.name == DriverName::Soft {
            let reasons: Vec<_> = opened.passed_over.iter().map(|(name, reason)| format!("{name}: {reason}")).collect();
            bail!("no GPU driver works ({}); --driver soft takes the software driver's devices", reasons.join("; "));
        }
        Self::start(opened, false)
    }

    fn start(opened: Opened, is_fallback: bool) -> Result<Self> {
        let platform = match opened.linked.clone() {
            Some(linked) => Platform::linked(linked)?,
            None => Platform::all()?.swap_remove(0),
        };
        Ok(Self { platform, opened, is_fallback })
    }

    pub(crate) fn summary(&self) -> DriverSummary {
        DriverSummary { name: self.opened.name.to_string(), software: is_software(&self.platform.devices()[0]) }
    }

    pub(crate) fn version(&self) -> String {
        let driver = self.platform.native();
        let (major, minor, build) = driver.release().numbers();
        format!("{major}.{minor}.{build} (API {})", driver.api_version())
    }

    /// Every device, followed by its sub-devices.
    pub(crate) fn numbered(&self) -> Vec<(DeviceId, Device)> {
        let mut all = Vec::new();
        for (device, root) in (0..).zip(self.platform.devices()) {
            let tiles = (0..).zip(root.sub_devices());
            all.push((DeviceId { device, sub_device: None }, root));
            all.extend(tiles.map(|(tile, sub_device)| (DeviceId { device, sub_device: Some(tile) }, sub_device)));
        }
        all
    }

    /// The listed devices, in the list's order. There is at least one.
    pub(crate) fn select(&self, list: &DeviceList) -> Result<Vec<(DeviceId, Device)>> {
        let all = self.numbered();
        let DeviceList::Some(ids) = list else {
            return Ok(all.into_iter().filter(|(id, _)| id.sub_device.is_none()).collect());
        };
        let find = |wanted: &DeviceId| {
            all.iter().find(|(id, _)| id == wanted).cloned().with_context(|| {
                let valid: Vec<_> = all.iter().map(|(id, _)| id.to_string()).collect();
                format!("there is no device {wanted}; the {} driver has {}", self.opened.name, valid.join(", "))
            })
        };
        ids.iter().map(find).collect()
    }

    /// The number of devices, and of sub-devices if each has the same.
    pub(crate) fn counts(&self) -> Counts {
        let tiles: Vec<usize> = self.platform.devices().iter().map(|device| device.sub_devices().len()).collect();
        let count = |count: usize| NonZeroU32::new(count as u32);
        Counts {
            devices: count(tiles.len()).expect("a platform has a device"),
            sub_devices: count(tiles[0]).filter(|_| tiles.iter().all(|&count| count == tiles[0])),
        }
    }

    /// Fails if the software driver saw a rule of Level Zero broken.
    pub(crate) fn check_rules(&self) -> Result<()> {
        let breaches = self.opened.monitor.as_ref().map(|monitor| monitor.take_breaches()).unwrap_or_default();
        ensure!(breaches.is_empty(), "the software driver saw a rule of Level Zero broken: {}", breaches[0]);
        Ok(())
    }
}

/// Goes by the device's name, since the system's loader can load our software drivers too.
pub(crate) fn is_software(device: &Device) -> bool {
    SOFTWARE_DEVICES.iter().any(|name| device.name().starts_with(name))
}

/// How many engines only copy. `Engine::Copy` counts them.
pub(crate) fn copy_engines(device: &Device) -> u32 {
    device.queue_groups().iter().filter(|group| group.copy && !group.compute).map(|group| group.engines).sum()
}

/// The environment's settings, for a command that exercises the devices itself. The trace and the timeline are
/// left out: they are exported to record the user's program, whose files would be overwritten.
pub(crate) fn config_without_trace() -> Result<Config> {
    Ok(Config::from_env()?.with_trace_file(None).with_timeline_file(None).with_summary(false))
}

/// Makes a driver that has not started yet list cards with their tiles as sub-devices, which it hides by default.
///
/// # Safety
///
/// The process has one thread.
pub(crate) unsafe fn show_sub_devices() {
    // SAFETY: No other thread reads the environment, by the caller's promise.
    unsafe { std::env::set_var(HIERARCHY_VARIABLE, "COMPOSITE") };
}

/// Finds out, by trying, whether copies move any data. A simulated device accepts them and does nothing.
pub(crate) fn moves_data(context: &Context, device: &Device) -> Result<bool> {
    const SENT: u8 = 0xa5;
    let mut buffer = TestBuffer::new(context, device, MemoryType::Device, 256)?;
    buffer.host_mut().fill(SENT);
    buffer.to_device()?;
    buffer.host_mut().fill(!SENT);
    buffer.to_host()?;
    let all_are = |wanted: u8| buffer.host().iter().all(|&byte| byte == wanted);
    ensure!(all_are(SENT) || all_are(!SENT), "data that was copied to {} and back came back changed", device.name());
    Ok(all_are(SENT))
}
