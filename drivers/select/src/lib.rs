//! Opens one of the zectx drivers by name, for programs and tests.
#![allow(unused_variables, dead_code)]

use level_zero_sys::*;
pub use zectx_checked::{
    AllocationInfo, AllocationKind, Breach, CallHold, EventPoolInfo, Hold, ListInfo, MemoryUse, Monitor, ObjectKind,
    Rule,
};
pub use zectx_soft::{EngineGroup, Hierarchy, Peers, Profile, SoftOptions, Sysman};

/// One instance of the software driver, for a test. Dropping it panics if there was a breach or a leak, so declare it
/// before everything that uses it. It dereferences to its [`Monitor`].
pub struct SoftDriver(Monitor);

impl SoftDriver {
    /// Starts an instance. Panics if the options are out of range.
    pub fn new(options: SoftOptions) -> Self {
        todo!()
    }
    /// The driver's entry points and handle.
    pub fn linked(&self) -> LinkedDriver {
        todo!()
    }
    /// The handle at this position of `zeDeviceGet`.
    pub fn device(&self, index: usize) -> ze_device_handle_t {
        todo!()
    }
    /// The handle at this position of that device's `zeDeviceGetSubDevices`.
    pub fn sub_device(&self, index: usize, tile: usize) -> ze_device_handle_t {
        todo!()
    }
    /// Stops the device clock at `ticks`. From then on only a copy, fill or launch moves it, by `ticks_per_command`.
    pub fn set_clock(&self, ticks: u64, ticks_per_command: u64) {
        todo!()
    }
    /// Lets objects outlive the test. Breaches still fail it.
    pub fn allow_leaks(&self) {
        todo!()
    }
    /// The module of test kernels.
    pub fn test_module(&self) -> TestModule {
        todo!()
    }
}

impl Default for SoftDriver {
    fn default() -> Self {
        Self::new(SoftOptions::new())
    }
}

impl std::ops::Deref for SoftDriver {
    type Target = Monitor;
    fn deref(&self) -> &Monitor {
        &self.0
    }
}

/// The driver that `ZECTX_TEST_DRIVER` names. Dropping it panics if there was a breach or a leak.
pub struct TestDriver;

impl TestDriver {
    /// Opens `soft` (the default), `system` or `cuda`. Panics if the name is wrong or the hardware is missing.
    pub fn from_env() -> Self {
        todo!()
    }
    /// Which driver this is.
    pub fn name(&self) -> DriverName {
        todo!()
    }
    /// The linked driver, or `None` for the system's loader.
    pub fn linked(&self) -> Option<LinkedDriver> {
        todo!()
    }
    /// The checker, or `None` for the system's loader.
    pub fn monitor(&self) -> Option<&Monitor> {
        todo!()
    }
    /// Lets objects outlive the test. Breaches still fail it.
    pub fn allow_leaks(&self) {
        todo!()
    }
    /// The module of test kernels, or `None` for the system's loader.
    pub fn test_module(&self) -> Option<TestModule> {
        todo!()
    }
}

impl From<SoftDriver> for TestDriver {
    fn from(driver: SoftDriver) -> Self {
        todo!()
    }
}

/// The test kernels, in the form that one driver loads.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TestModule {
    /// The format to state when loading.
    pub format: ze_module_format_t,
    /// The module.
    pub bytes: &'static [u8],
}

/// A driver that a user can ask for. It parses from, and displays as, its lower-case name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DriverName {
    /// The system's driver if it has a device, else CUDA if it has one, else the software driver.
    #[default]
    Auto,
    /// The system's Level Zero loader.
    System,
    /// The software driver, set up by the `ZECTX_SOFT_*` variables.
    Soft,
    /// The driver that does no work.
    Null,
    /// The driver over CUDA.
    Cuda,
}

impl std::str::FromStr for DriverName {
    type Err = OpenError;
    fn from_str(name: &str) -> Result<Self, OpenError> {
        todo!()
    }
}

impl std::fmt::Display for DriverName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        todo!()
    }
}

/// A driver that a program opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Opened {
    /// Which one it is. Never `Auto`.
    pub name: DriverName,
    /// The linked driver, or `None` for the system's loader, which the caller opens.
    pub linked: Option<LinkedDriver>,
    /// The checker around the software driver.
    pub monitor: Option<Monitor>,
    /// The drivers that `Auto` tried first, each with the reason why it was passed over.
    pub passed_over: Vec<(DriverName, String)>,
}

/// A driver could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OpenError(String);

/// Opens a driver for a program.
pub fn open(name: DriverName) -> Result<Opened, OpenError> {
    todo!()
}
