//! A driver, its devices and a context, which end in the right order.

use std::sync::OnceLock;
use std::{env, fmt};

use ur_context::level_zero::sys::ZE_MODULE_FORMAT_IL_SPIRV;
use ur_context::{Config, Context, Device, ModuleSource, Platform};
use zectx_drivers::{DriverName, HeldWork, Monitor, SoftDriver, SoftOptions, TestDriver};

use crate::{MemoryType, TestBuffer};

/// What a real driver may need in order to run at all. No other variable reaches a test.
const DRIVER_VARIABLES: [&str; 2] = ["UR_L0_USM_RESIDENT", "SYCL_PI_LEVEL_ZERO_USM_RESIDENT"];

/// A driver and a context over all its devices, for one test.
///
/// Dropping it fails the test if a checked driver saw a breach of Level Zero's rules, or still holds an object. So
/// declare it before everything that is made from it. Its methods panic instead of returning errors.
pub struct TestBed {
    context: OnceLock<Context>,
    config: Config,
    devices: Vec<Device>,
    platform: Platform,
    /// Last, because its drop looks for leaks.
    driver: TestDriver,
}

impl TestBed {
    /// Uses the driver that `ZECTX_TEST_DRIVER` names: `soft` (the default), `system` or `cuda`.
    ///
    /// # Panics
    ///
    /// If the name is unknown, or that driver has no device.
    #[track_caller]
    pub fn new() -> Self {
        Self::on(TestDriver::from_env())
    }

    /// For a test that calls [`hold`](Self::hold): uses Intel's driver if the stand-in GPU is under it, and otherwise
    /// the software driver. See [`TestDriver::controlled`].
    #[track_caller]
    pub fn controlled() -> Self {
        Self::on(TestDriver::controlled())
    }

    /// Uses a software driver of this shape, whatever the environment says.
    #[track_caller]
    pub fn soft(options: SoftOptions) -> Self {
        Self::on(SoftDriver::new(options))
    }

    /// Uses a driver that the test has prepared.
    #[track_caller]
    pub fn on(driver: impl Into<TestDriver>) -> Self {
        let driver = driver.into();
        let platform = driver.linked().map_or_else(|| Platform::all().map(|all| all[0].clone()), Platform::linked);
        let platform = expect(platform, "the test driver has no usable device");
        let needed = DRIVER_VARIABLES.into_iter().filter(|_| driver.name() == DriverName::System);
        let config = Config::from_vars(needed.filter_map(|name| Some((name, env::var_os(name)?))));
        let config = expect(config, "the environment is invalid").with_decay(None);
        Self { context: OnceLock::new(), config, devices: platform.devices(), platform, driver }
    }

    /// Changes the settings of the bed's context.
    ///
    /// # Panics
    ///
    /// If that context has already been made.
    #[must_use]
    #[track_caller]
    pub fn configure(mut self, change: impl FnOnce(Config) -> Config) -> Self {
        assert!(self.context.get().is_none(), "configure a test bed before asking for its context");
        self.config = change(self.config());
        self
    }

    /// The bed's settings. Unless changed they are the defaults without decay, so nothing depends on the clock.
    pub fn config(&self) -> Config {
        self.config.clone()
    }

    /// The context over all of [`devices`](Self::devices), made on first use.
    #[track_caller]
    pub fn context(&self) -> &Context {
        self.context.get_or_init(|| self.new_context(&self.devices))
    }

    /// Another context with the bed's settings, which the test may drop when it likes.
    #[track_caller]
    pub fn new_context(&self, devices: &[Device]) -> Context {
        expect(Context::with_config(devices, self.config()), "cannot create a context")
    }

    /// A zeroed buffer in the bed's context. `device` is taken modulo the number of devices, so a test that is written
    /// for several also runs on one.
    #[track_caller]
    pub fn buffer(&self, memory: MemoryType, device: usize, size: usize) -> TestBuffer {
        let device = &self.devices[device % self.devices.len()];
        expect(TestBuffer::new(self.context(), device, memory, size), "cannot make a buffer")
    }

    /// The first device.
    pub fn device(&self) -> &Device {
        &self.devices[0]
    }

    /// The devices that the driver lists, without their sub-devices.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The platform of those devices.
    pub fn platform(&self) -> &Platform {
        &self.platform
    }

    /// The driver, for its name and its test kernels.
    pub fn driver(&self) -> &TestDriver {
        &self.driver
    }

    /// The test kernels, in the form that the driver loads. See [`TestDriver::test_kernels`].
    pub fn test_kernels(&self) -> ModuleSource<'static> {
        match self.driver.test_kernels() {
            module if module.format == ZE_MODULE_FORMAT_IL_SPIRV => ModuleSource::spirv(module.bytes),
            module => ModuleSource::native(module.bytes),
        }
    }

    /// Keeps copies, fills and launches from starting while the result lives. See [`TestDriver::hold`].
    #[track_caller]
    pub fn hold(&self) -> HeldWork {
        self.driver.hold()
    }

    /// Returns once the device has done all that it can. See [`TestDriver::wait_until_idle`].
    #[track_caller]
    pub fn wait_until_idle(&self) {
        self.driver.wait_until_idle();
    }

    /// Calls `check` unless this is the system's driver, for the part of a test that only a monitor can see.
    pub fn if_monitored(&self, check: impl FnOnce(&Monitor)) {
        if let Some(monitor) = self.driver.monitor() {
            check(monitor);
        }
    }

    /// Counts, holds and fails the driver's calls.
    ///
    /// # Panics
    ///
    /// On the system's driver, which has no monitor. A test that must run there asks [`driver`](Self::driver).
    #[track_caller]
    pub fn monitor(&self) -> &Monitor {
        self.driver.monitor().expect("the system's driver has no monitor; use `TestBed::soft`")
    }
}

impl Default for TestBed {
    fn default() -> Self {
        Self::new()
    }
}

#[track_caller]
fn expect<T>(result: Result<T, impl fmt::Display>, what: &str) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{what}: {error}"),
    }
}
