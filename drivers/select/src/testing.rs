//! The driver that a test runs on, and the audit that ends the test.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use level_zero_sys::*;
use zectx_checked::{Checked, Monitor};
use zectx_front::Backend;

use crate::open::{open_cuda, probe_system};
use crate::{DriverName, SoftDriver};

const VARIABLE: &str = "ZECTX_TEST_DRIVER";

/// A checked driver that panics, when it is dropped, if there was a breach or a leak.
pub(crate) struct Audit {
    pub(crate) linked: LinkedDriver,
    pub(crate) monitor: Monitor,
    leaks_allowed: AtomicBool,
    process: u32,
}

impl Audit {
    pub(crate) fn new<B: Backend>(checked: Arc<Checked<B>>) -> Self {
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
            Ok(DriverName::Soft) => Ok(SoftDriver::default().into()),
            Ok(name @ DriverName::System) => probe_system().map(|()| Self { name, checked: None }),
            Ok(name @ DriverName::Cuda) => open_cuda().map(|cuda| {
                let audit = Audit::new(Arc::new(Checked::new(cuda)));
                Self { name, checked: Some((audit, TestModule::native(zectx_cuda::TEST_KERNELS))) }
            }),
            _ => panic!("{VARIABLE}={value} is not soft, system or cuda"),
        };
        opened.unwrap_or_else(|error| panic!("{VARIABLE}={value}, but {error}"))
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

    /// The module of test kernels, or `None` for the system's loader.
    pub fn test_module(&self) -> Option<TestModule> {
        self.checked.as_ref().map(|(_, module)| *module)
    }
}

impl From<SoftDriver> for TestDriver {
    fn from(driver: SoftDriver) -> Self {
        let module = driver.test_module();
        Self { name: DriverName::Soft, checked: Some((driver.audit, module)) }
    }
}
