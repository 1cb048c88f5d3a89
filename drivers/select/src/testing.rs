//! The driver that a test runs on, and the audit that ends the test.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use level_zero_sys::*;
use zectx_checked::{Checked, Hold, Monitor};
use zectx_front::Backend;

use crate::open::{open_cuda, probe_system};
use crate::stand_in::StandIn;
use crate::{DriverName, SoftDriver};

const VARIABLE: &str = "ZECTX_TEST_DRIVER";
const SPIRV_KERNELS: TestModule =
    TestModule { format: ZE_MODULE_FORMAT_IL_SPIRV, bytes: include_bytes!("../kernels/test_kernels.spv") };

/// A checked driver that panics, when it is dropped, if there was a breach or a leak.
pub(crate) struct Audit {
    pub(crate) linked: LinkedDriver,
    pub(crate) monitor: Monitor,
    leaks_allowed: AtomicBool,
    process: u32,
}

impl Audit {
    pub(crate) fn new<B: Backend>(checked: Arc<Checked<B>>) -> Self {
        leave_if_only_the_system_is_tested();
        let monitor = checked.monitor().clone();
        Self { linked: zectx_front::link(checked), monitor, leaks_allowed: false.into(), process: std::process::id() }
    }

    pub(crate) fn allow_leaks(&self) {
        self.leaks_allowed.store(true, Ordering::Relaxed);
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        let mut findings: Vec<String> = self.monitor.breaches().iter().take(20).map(ToString::to_string).collect();
        // A forked child leaves its parent's objects alone, which is no leak.
        if !*self.leaks_allowed.get_mut() && self.process == std::process::id() && !std::thread::panicking() {
            findings.extend(self.monitor.live_objects().iter().map(|(kind, count)| format!("leaked {count} {kind:?}")));
        }
        match findings.join("\n  ") {
            findings if findings.is_empty() => {}
            findings if std::thread::panicking() => eprintln!("the driver also found:\n  {findings}"),
            findings => panic!("the driver found:\n  {findings}"),
        }
    }
}

/// Ends the process of a test that begins on a checked driver, if `tools/each_test.py` has asked for that. The folder
/// that it names gets a file `skipped`, and has `reached` once the stand-in GPU has been opened.
fn leave_if_only_the_system_is_tested() {
    let Some(notes) = std::env::var_os("ZECTX_TEST_NOTES").map(PathBuf::from) else { return };
    if !notes.join("reached").exists() && std::fs::write(notes.join("skipped"), "").is_ok() {
        std::process::exit(0);
    }
}

/// The test kernels, in the form that one driver loads. [`zectx_soft::TEST_KERNELS`] says what each does.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TestModule {
    /// The format to state when loading.
    pub format: ze_module_format_t,
    /// The module.
    pub bytes: &'static [u8],
}

impl TestModule {
    pub(crate) fn native(bytes: &'static [u8]) -> Self {
        Self { format: ZE_MODULE_FORMAT_NATIVE, bytes }
    }
}

/// Keeps copies, fills and launches from starting until it is dropped.
#[derive(Debug)]
#[must_use = "the work is held only while this lives"]
pub struct HeldWork(Holder);

#[derive(Debug)]
enum Holder {
    Checker(Hold),
    StandIn(StandIn, u64),
}

impl HeldWork {
    /// Holds no further work, but for what is submitted behind the held work. On Intel's driver, that is all the work of
    /// the same engine.
    pub fn seal(&self) {
        match self.0 {
            Holder::Checker(ref hold) => hold.seal(),
            Holder::StandIn(stand_in, hold) => (stand_in.seal)(hold),
        }
    }

    /// Lets the work go, as dropping does.
    pub fn release(self) {}
}

impl Drop for HeldWork {
    fn drop(&mut self) {
        if let Holder::StandIn(stand_in, hold) = self.0 {
            (stand_in.release)(hold);
        }
    }
}

/// The driver for a test that needs no made-up topology.
///
/// Dropping it panics if there was a breach or a leak, so declare it before everything that uses it.
pub struct TestDriver {
    name: DriverName,
    /// `None` for the system's loader, which cannot be wrapped.
    checked: Option<(Audit, TestModule)>,
}

impl TestDriver {
    /// Opens the driver that `ZECTX_TEST_DRIVER` names: `soft` (the default), `system` or `cuda`.
    ///
    /// # Panics
    ///
    /// The name is another, or the hardware is missing.
    #[track_caller]
    pub fn from_env() -> Self {
        let value = std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
        let opened = match if value.trim().is_empty() { Ok(DriverName::Soft) } else { value.parse() } {
            Ok(DriverName::Soft) => Ok(soft_card()),
            Ok(name @ DriverName::System) => probe_system().map(|()| Self { name, checked: None }),
            Ok(name @ DriverName::Cuda) => open_cuda().map(|cuda| {
                let audit = Audit::new(Arc::new(Checked::new(cuda)));
                Self { name, checked: Some((audit, TestModule::native(zectx_cuda::TEST_KERNELS))) }
            }),
            _ => panic!("{VARIABLE}={value} is not soft, system or cuda"),
        };
        opened.unwrap_or_else(|error| panic!("{VARIABLE}={value}, but {error}"))
    }

    /// The driver for a test that holds work or loses the device: Intel's if [`is_stand_in`](Self::is_stand_in), and
    /// otherwise the software driver.
    #[track_caller]
    pub fn controlled() -> Self {
        if Self::is_stand_in() { Self::from_env() } else { soft_card() }
    }

    /// Whether `ZECTX_TEST_DRIVER` is `system`, and that is Intel's driver over the stand-in GPU.
    pub fn is_stand_in() -> bool {
        let is_system = std::env::var(VARIABLE).is_ok_and(|name| matches!(name.parse(), Ok(DriverName::System)));
        is_system && StandIn::find().is_some()
    }

    /// Holds the work that is submitted from now on. The stand-in GPU holds it for the whole process, and lets a barrier
    /// pass that follows no held work.
    ///
    /// # Panics
    ///
    /// On a real Intel GPU, which [`controlled`](Self::controlled) never gives.
    #[track_caller]
    pub fn hold(&self) -> HeldWork {
        HeldWork(match self.monitor() {
            Some(monitor) => Holder::Checker(monitor.hold()),
            None => Holder::StandIn(stand_in(), (stand_in().hold)()),
        })
    }

    /// Returns once the device has done all that it can, without the host seeing it.
    ///
    /// # Panics
    ///
    /// On a real Intel GPU.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        match self.monitor() {
            Some(monitor) => monitor.wait_until_idle(),
            None => (stand_in().wait_until_idle)(),
        }
    }

    /// Loses the device for good. The stand-in GPU is then lost to the whole process.
    ///
    /// # Panics
    ///
    /// On a real Intel GPU.
    #[track_caller]
    pub fn lose_device(&self) {
        match self.monitor() {
            Some(monitor) => monitor.lose_device(),
            None => (stand_in().lose)(),
        }
    }

    /// Which driver this is.
    pub fn name(&self) -> DriverName {
        self.name
    }

    /// The linked driver, or `None` for the system's loader.
    pub fn linked(&self) -> Option<LinkedDriver> {
        self.checked.as_ref().map(|(audit, _)| audit.linked.clone())
    }

    /// The checker, or `None` for the system's loader.
    pub fn monitor(&self) -> Option<&Monitor> {
        self.checked.as_ref().map(|(audit, _)| &audit.monitor)
    }

    /// Lets objects outlive the test. Breaches still fail it.
    pub fn allow_leaks(&self) {
        self.checked.iter().for_each(|(audit, _)| audit.allow_leaks());
    }

    /// The module of test kernels. For the system's loader it is SPIR-V, and lacks `store_constant` and `counter`.
    pub fn test_kernels(&self) -> TestModule {
        self.test_module().unwrap_or(SPIRV_KERNELS)
    }

    /// The native module of test kernels, or `None` for the system's loader.
    pub fn test_module(&self) -> Option<TestModule> {
        self.checked.as_ref().map(|(_, module)| *module)
    }
}

/// The software driver, as the card that `ZECTX_SOFT_CARD` names.
#[track_caller]
fn soft_card() -> TestDriver {
    SoftDriver::new(crate::soft_card_from_env().unwrap_or_else(|error| panic!("{error}"))).into()
}

#[track_caller]
fn stand_in() -> StandIn {
    StandIn::find().expect("a test cannot control a real GPU; use `controlled`")
}

impl From<SoftDriver> for TestDriver {
    fn from(driver: SoftDriver) -> Self {
        let module = driver.test_module();
        Self { name: DriverName::Soft, checked: Some((driver.audit, module)) }
    }
}

/// The command that starts the running test program again. Under Intel's driver the executable is the dynamic linker, so
/// there it goes through the driver's runner.
///
/// # Panics
///
/// The program cannot be found.
pub fn this_test_program() -> Command {
    let Some(runner) = std::env::var_os("INTEL_DRIVER_RUNNER") else {
        return Command::new(std::env::current_exe().expect("the program exists"));
    };
    let mut command = Command::new(runner);
    command.args(std::env::args_os().take(1));
    command
}
