//! The software back end inside the checking wrapper.

use std::ops::Deref;
use std::sync::Arc;

use level_zero_sys::{LinkedDriver, ze_device_handle_t};
use zectx_checked::{Checked, Monitor};
use zectx_front::Backend;
use zectx_soft::{InvalidOption, KernelOutput, Soft, SoftOptions};

use crate::TestModule;
use crate::testing::Audit;

/// The software driver as a back end, for a shared library to export.
pub type SoftBackend = Checked<Soft>;

/// Wraps a new instance, and tells each side what only the other knows.
pub(crate) fn assemble(options: SoftOptions) -> Result<(Arc<Soft>, Arc<SoftBackend>), InvalidOption> {
    let soft = Arc::new(Soft::new(options)?);
    let on_soft = |action: fn(&Soft)| {
        let soft = Arc::downgrade(&soft);
        move || soft.upgrade().iter().for_each(|soft| action(soft))
    };
    let checked = Checked::new(soft.clone())
        .with_reset_defect(soft.has_reset_defect())
        .halted_by(on_soft(Soft::halt))
        .hung_by(on_soft(Soft::hang))
        .settled_by(on_soft(Soft::wait_until_idle));
    let monitor = checked.monitor().clone();
    soft.judge_indirect_access(move |access| {
        monitor.allows_indirect_access(access.device, access.flags, access.address, access.size)
    });
    Ok((soft, Arc::new(checked)))
}

/// One instance of the software driver, for a test. It dereferences to its [`Monitor`].
///
/// Dropping it panics if there was a breach or a leak, so declare it before everything that uses it.
pub struct SoftDriver {
    pub(crate) audit: Audit,
    soft: Arc<Soft>,
}

impl SoftDriver {
    /// Starts an instance.
    ///
    /// # Panics
    ///
    /// An option is out of range.
    #[track_caller]
    pub fn new(options: SoftOptions) -> Self {
        let (soft, checked) = assemble(options).unwrap_or_else(|error| panic!("{error}"));
        Self { audit: Audit::new(checked), soft }
    }

    /// The driver's entry points and handle.
    pub fn linked(&self) -> LinkedDriver {
        self.audit.linked.clone()
    }

    /// The handle at this position of `zeDeviceGet`.
    pub fn device(&self, index: usize) -> ze_device_handle_t {
        self.device_handle(self.soft.info().listed[index])
    }

    /// The handle at position `tile` of that device's `zeDeviceGetSubDevices`.
    pub fn sub_device(&self, index: usize, tile: usize) -> ze_device_handle_t {
        let info = self.soft.info();
        self.device_handle(info.devices[info.listed[index]].sub_devices[tile])
    }

    /// Stops the device clock at `ticks`. From then on only a copy, fill or launch moves it, by `ticks_per_command`.
    pub fn set_clock(&self, ticks: u64, ticks_per_command: u64) {
        self.soft.set_clock(ticks, ticks_per_command);
    }

    /// From now on, keeps what kernels print from standard output, for the test to take.
    pub fn capture_kernel_output(&self) -> KernelOutput {
        self.soft.capture_kernel_output()
    }

    /// Lets objects outlive the test. Breaches still fail it.
    pub fn allow_leaks(&self) {
        self.audit.allow_leaks();
    }

    /// The module of test kernels.
    pub fn test_module(&self) -> TestModule {
        TestModule::native(zectx_soft::TEST_KERNELS)
    }
}

impl Default for SoftDriver {
    fn default() -> Self {
        Self::new(SoftOptions::new())
    }
}

impl Deref for SoftDriver {
    type Target = Monitor;

    fn deref(&self) -> &Monitor {
        &self.audit.monitor
    }
}
