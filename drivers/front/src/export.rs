//! A back end as a shared library for a Level Zero loader. Use it through [`export_driver!`](crate::export_driver).

use std::io::Write;
use std::iter;
use std::sync::{Arc, OnceLock};

use level_zero_sys::*;
use process_sync::PerProcess;

use crate::call::{guard, list};
use crate::handle::Instance;
use crate::{Backend, Error, Result, api_version, calls};

/// The functions that fill one table each.
pub mod tables {
    pub use crate::tables::*;
}

/// The one instance of a shared library, or `None` if it could not start. A forked child starts its own, as on Intel's
/// driver.
pub type Slot<B> = PerProcess<OnceLock<Option<Arc<Instance<B>>>>>;

/// A shared library, for the calls that have no handle to find their instance by.
pub trait Library {
    /// Its back end.
    type Backend: Backend;

    /// The name that its messages start with.
    const NAME: &str;

    /// Where its instance is kept.
    fn slot() -> &'static Slot<Self::Backend>;

    /// Starts the back end, or says why not.
    fn start() -> std::result::Result<Arc<Self::Backend>, String>;
}

/// Starts the library's driver on first use. A result code cannot say why that failed, so standard error does.
fn instance<L: Library>() -> Result<&'static Instance<L::Backend>> {
    let report = |reason| drop(writeln!(std::io::stderr(), "{}: {reason}", L::NAME));
    let slot = L::slot().get_or_init(OnceLock::new);
    slot.get_or_init(|| L::start().map(Instance::new).map_err(report).ok()).as_deref().ok_or(Error::UNINITIALIZED)
}

fn sysman<L: Library>() -> Result<&'static Instance<L::Backend>> {
    let instance = instance::<L>()?;
    if instance.backend.info().sysman.is_empty() { Err(Error::UNINITIALIZED) } else { Ok(instance) }
}

pub(crate) extern "C" fn init<L: Library>(flags: ze_init_flags_t) -> ze_result_t {
    guard(|| if flags == ZE_INIT_FLAG_VPU_ONLY { Err(Error::UNINITIALIZED) } else { instance::<L>().map(drop) })
}

pub(crate) unsafe extern "C" fn init_drivers<L: Library>(
    count: *mut u32,
    output: *mut ze_driver_handle_t,
    desc: *mut ze_init_driver_type_desc_t,
) -> ze_result_t {
    // SAFETY: The C caller keeps the specification's contract.
    unsafe {
        match desc.as_ref() {
            None => ZE_RESULT_ERROR_INVALID_NULL_POINTER,
            Some(desc) if desc.flags & ZE_INIT_DRIVER_TYPE_FLAG_GPU == 0 => ZE_RESULT_ERROR_UNINITIALIZED,
            Some(_) => get_drivers::<L>(count, output),
        }
    }
}

pub(crate) unsafe extern "C" fn get_drivers<L: Library>(
    count: *mut u32,
    output: *mut ze_driver_handle_t,
) -> ze_result_t {
    // SAFETY: The C caller keeps the specification's contract.
    guard(|| unsafe { list(count, output, iter::once(instance::<L>()?.driver())) })
}

pub(crate) extern "C" fn init_sysman<L: Library>(_: zes_init_flags_t) -> ze_result_t {
    guard(|| sysman::<L>().map(drop))
}

pub(crate) unsafe extern "C" fn get_sysman_drivers<L: Library>(
    count: *mut u32,
    output: *mut zes_driver_handle_t,
) -> ze_result_t {
    // SAFETY: The C caller keeps the specification's contract.
    guard(|| unsafe { list(count, output, iter::once(sysman::<L>()?.driver())) })
}

/// Fills the global table.
///
/// # Safety
///
/// `table` has the slots of `version`.
pub unsafe fn global<L: Library>(version: ze_api_version_t, table: *mut ze_global_dditable_t) {
    // SAFETY: Only the slots of the caller's version are written.
    unsafe {
        (&raw mut (*table).pfnInit).write(Some(init::<L>));
        if version >= api_version(1, 10) {
            (&raw mut (*table).pfnInitDrivers).write(Some(init_drivers::<L>));
        }
    }
}

/// Fills the driver table.
///
/// # Safety
///
/// `table` has the slots of `version`.
pub unsafe fn driver<L: Library>(version: ze_api_version_t, table: *mut ze_driver_dditable_t) {
    // SAFETY: Only the slots of the caller's version are written.
    unsafe {
        tables::driver::<L::Backend>(version, table);
        (&raw mut (*table).pfnGet).write(Some(get_drivers::<L>));
        if version >= api_version(1, 14) {
            (&raw mut (*table).pfnGetDefaultContext).write(Some(calls::zeDriverGetDefaultContext));
        }
    }
}

/// Fills Sysman's global table.
///
/// # Safety
///
/// `table` has the slots of `version`.
pub unsafe fn sysman_global<L: Library>(version: ze_api_version_t, table: *mut zes_global_dditable_t) {
    if version >= api_version(1, 5) {
        // SAFETY: The caller's version has this slot.
        unsafe { (&raw mut (*table).pfnInit).write(Some(init_sysman::<L>)) };
    }
}

/// Fills Sysman's driver table.
///
/// # Safety
///
/// `table` has the slots of `version`.
pub unsafe fn sysman_driver<L: Library>(version: ze_api_version_t, table: *mut zes_driver_dditable_t) {
    if version >= api_version(1, 5) {
        // SAFETY: The caller's version has this slot.
        unsafe { (&raw mut (*table).pfnGet).write(Some(get_sysman_drivers::<L>)) };
    }
}

/// Checks a getter's arguments, and runs `fill`.
///
/// # Safety
///
/// `table` is null or has the slots of `version`, and `fill` needs no more than that.
pub unsafe fn get_table<T>(version: u32, table: *mut (), fill: unsafe fn(ze_api_version_t, *mut T)) -> ze_result_t {
    if table.is_null() {
        return ZE_RESULT_ERROR_INVALID_NULL_POINTER;
    }
    if version >> 16 != 1 {
        return ZE_RESULT_ERROR_UNSUPPORTED_VERSION;
    }
    // SAFETY: By this function's contract.
    unsafe { fill(version, table.cast()) };
    ZE_RESULT_SUCCESS
}

/// Leaves a table empty.
pub fn nothing(_: ze_api_version_t, _: *mut ()) {}

/// Exports a back end from a `cdylib`, as a driver that `ZE_ENABLE_ALT_DRIVERS` can name.
///
/// It takes the back end's type, and a function that returns `Result<Arc<Backend>, impl Display>`. That runs once in
/// each process, when the loader initialises the driver. Its error goes to standard error, and the driver stays
/// uninitialised.
///
/// The symbols are global, so use this once, in a crate that builds nothing but the shared library.
#[macro_export]
macro_rules! export_driver {
    (@empty $($getter:ident)*) => {
        $crate::export_driver! { @filled $($getter = nothing,)* }
    };
    (@filled $($getter:ident = $fill:expr,)*) => {
        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $getter(version: u32, table: *mut ()) -> u32 {
            use $crate::export::*;
            let fill = $fill;
            // SAFETY: A loader passes a table of the version that it names.
            unsafe { get_table(version, table, fill) }
        })*
    };
    ($backend:ty, $start:expr) => {
        struct ThisLibrary;

        impl $crate::export::Library for ThisLibrary {
            type Backend = $backend;
            const NAME: &str = concat!("lib", env!("CARGO_CRATE_NAME"), ".so");

            fn slot() -> &'static $crate::export::Slot<$backend> {
                static SLOT: $crate::export::Slot<$backend> = $crate::export::Slot::new();
                &SLOT
            }

            fn start() -> ::std::result::Result<::std::sync::Arc<$backend>, ::std::string::String> {
                $start().map_err(|error| ::std::string::ToString::to_string(&error))
            }
        }

        $crate::export_driver! { @filled
            zeGetGlobalProcAddrTable = global::<ThisLibrary>,
            zeGetDriverProcAddrTable = driver::<ThisLibrary>,
            zesGetGlobalProcAddrTable = sysman_global::<ThisLibrary>,
            zesGetDriverProcAddrTable = sysman_driver::<ThisLibrary>,
            zeGetDeviceProcAddrTable = tables::device::<$backend>,
            zeGetContextProcAddrTable = tables::context::<$backend>,
            zeGetCommandQueueProcAddrTable = tables::command_queue::<$backend>,
            zeGetCommandListProcAddrTable = tables::command_list::<$backend>,
            zeGetCommandListExpProcAddrTable = tables::command_list_exp::<$backend>,
            zeGetMemProcAddrTable = tables::mem::<$backend>,
            zeGetMemExpProcAddrTable = tables::mem_exp::<$backend>,
            zeGetFenceProcAddrTable = tables::fence::<$backend>,
            zeGetEventPoolProcAddrTable = tables::event_pool::<$backend>,
            zeGetEventProcAddrTable = tables::event::<$backend>,
            zeGetModuleProcAddrTable = tables::module::<$backend>,
            zeGetModuleBuildLogProcAddrTable = tables::module_build_log::<$backend>,
            zeGetKernelProcAddrTable = tables::kernel::<$backend>,
            zeGetKernelExpProcAddrTable = tables::kernel_exp::<$backend>,
            zeGetPhysicalMemProcAddrTable = tables::physical_mem::<$backend>,
            zeGetVirtualMemProcAddrTable = tables::virtual_mem::<$backend>,
            zesGetDeviceProcAddrTable = tables::sysman_device::<$backend>,
            zesGetDriverExpProcAddrTable = tables::sysman_driver_exp::<$backend>,
            zesGetMemoryProcAddrTable = tables::sysman_memory::<$backend>,
        }

        $crate::export_loader!(ThisLibrary);

        // Old loaders refuse a driver that lacks the getter of any table, even of the tools'.
        $crate::export_driver! { @empty
            zeGetRTASBuilderProcAddrTable zeGetRTASBuilderExpProcAddrTable zeGetRTASParallelOperationProcAddrTable
            zeGetRTASParallelOperationExpProcAddrTable zeGetDriverExpProcAddrTable zeGetDeviceExpProcAddrTable
            zeGetImageProcAddrTable zeGetImageExpProcAddrTable zeGetEventExpProcAddrTable zeGetSamplerProcAddrTable
            zeGetFabricVertexExpProcAddrTable zeGetFabricEdgeExpProcAddrTable zeGetGraphProcAddrTable
            zeGetExecutableGraphProcAddrTable zesGetSchedulerProcAddrTable zesGetPerformanceFactorProcAddrTable
            zesGetPowerProcAddrTable zesGetFrequencyProcAddrTable zesGetEngineProcAddrTable
            zesGetStandbyProcAddrTable zesGetFirmwareProcAddrTable zesGetFabricPortProcAddrTable
            zesGetTemperatureProcAddrTable zesGetPsuProcAddrTable zesGetFanProcAddrTable zesGetLedProcAddrTable
            zesGetRasProcAddrTable zesGetDiagnosticsProcAddrTable zesGetOverclockProcAddrTable
            zetGetDeviceProcAddrTable zetGetContextProcAddrTable zetGetCommandListProcAddrTable
            zetGetModuleProcAddrTable zetGetKernelProcAddrTable zetGetMetricGroupProcAddrTable
            zetGetMetricProcAddrTable zetGetMetricStreamerProcAddrTable zetGetMetricQueryPoolProcAddrTable
            zetGetMetricQueryProcAddrTable zetGetTracerExpProcAddrTable zetGetDebugProcAddrTable
        }
    };
}
