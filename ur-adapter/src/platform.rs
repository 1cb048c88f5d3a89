//! Platforms. Each is a driver with the handles of all its devices, and lives until the process ends.

use std::ffi::{CStr, c_char};
use std::sync::{Arc, OnceLock};

use process_sync::{Mutex, PerProcess, ranks};
use ur_sys::*;

use crate::abi::{Array, Failure, Info, Object, Out, Owned, Result, ensure, handled, report_list};
use crate::adapter::{Adapter, adapter};
use crate::device::{COMMON_EXTENSIONS, Device};

pub(crate) struct Platform {
    pub(crate) core: ur_context::Platform,
    /// Devices, their parts and their composites. They are made after the platform, which they point to.
    devices: OnceLock<Vec<Owned<Device>>>,
    features: OnceLock<Features>,
}

/// What the driver offers. A loader exports every call whatever its driver has, so only trying tells.
#[derive(Clone, Copy)]
pub(crate) struct Features {
    pub(crate) virtual_memory: bool,
    pub(crate) ipc: bool,
    pub(crate) physical_ipc: bool,
}

handled!(Platform, ur_platform_handle_t_);

type Registered = &'static Object<Platform>;

fn registry() -> &'static Mutex<Vec<Registered>> {
    static PLATFORMS: PerProcess<Mutex<Vec<Registered>>> = PerProcess::new();
    PLATFORMS.get_or_init(|| Mutex::new(ranks::ADAPTER_TABLE, Vec::new()))
}

impl Platform {
    /// The one object that stands for `core`.
    pub(crate) fn register(core: ur_context::Platform) -> Registered {
        let mut registry = registry().lock();
        if let Some(known) = registry.iter().find(|known| known.core == core) {
            return known;
        }
        let mut tree = core.devices();
        let mut next = 0;
        while let Some(device) = tree.get(next).cloned() {
            let card = device.composite().filter(|card| !tree.contains(card));
            tree.extend(device.sub_devices().into_iter().chain(device.compute_slices()).chain(card));
            next += 1;
        }
        let platform = Object::new(Self { core, devices: OnceLock::new(), features: OnceLock::new() });
        // SAFETY: The count that `into_raw` keeps is never given back, so the object lives for good.
        let platform: Registered = unsafe { &*Arc::into_raw(platform) };
        platform.devices.get_or_init(|| tree.into_iter().map(|core| Object::new(Device { core, platform })).collect());
        registry.push(platform);
        platform
    }

    /// Trying takes a context, so it is done once.
    pub(crate) fn features(&self) -> Result<Features> {
        if let Some(known) = self.features.get() {
            return Ok(*known);
        }
        let context = ur_context::Context::with_config(&self.core.devices()[..1], ur_context::Config::default())?;
        let found = Features {
            virtual_memory: context.supports_virtual_memory(),
            ipc: context.supports_ipc(),
            physical_ipc: context.supports_physical_ipc(),
        };
        Ok(*self.features.get_or_init(|| found))
    }

    /// The object for one of this platform's devices.
    pub(crate) fn device(&self, core: &ur_context::Device) -> &Object<Device> {
        let mut devices = self.devices.get().into_iter().flatten();
        devices.find(|device| device.core == *core).expect("every device of a platform is registered")
    }

    pub(crate) fn handles(&self, devices: &[ur_context::Device]) -> Vec<ur_device_handle_t> {
        devices.iter().map(|device| self.device(device).handle()).collect()
    }

    /// The first answer that `find` gives for a platform, whether or not the caller has listed the platforms yet.
    pub(crate) fn find_map<T>(find: impl Fn(Registered) -> Option<T>) -> Option<T> {
        let registered = registry().lock().clone();
        registered.into_iter().find_map(&find).or_else(|| of_the_system().into_iter().find_map(&find))
    }
}

/// The platforms of the system's loader. A machine without any is no error to the caller, so the user is told why.
fn of_the_system() -> Vec<Registered> {
    let found = ur_context::Platform::all().unwrap_or_else(|error| {
        Failure::from(error).announced().report(("Platform", "pfnGet"));
        Vec::new()
    });
    found.into_iter().map(Platform::register).collect()
}

pub(crate) fn get(
    _: &Object<Adapter>,
    room: u32,
    list: Option<Array<ur_platform_handle_t>>,
    count: Option<Out<u32>>,
) -> Result {
    ensure(list.is_some() || count.is_some(), UR_RESULT_ERROR_INVALID_VALUE, "both results are null")?;
    let handles: Vec<_> = of_the_system().into_iter().map(Object::handle).collect();
    // SAFETY: The caller's contract.
    unsafe { report_list(&handles, room, list, count) }.map(drop)
}

pub(crate) fn get_info(platform: &Object<Platform>, name: ur_platform_info_t, info: Info) -> Result {
    let driver = platform.core.native();
    match name {
        // oneDNN looks for "Intel" in the name, and oneCCL for "Level-Zero".
        UR_PLATFORM_INFO_NAME => info.text("zectx Unified Runtime over Level-Zero, for Intel(R) oneAPI"),
        UR_PLATFORM_INFO_VENDOR_NAME => info.text("zectx"),
        UR_PLATFORM_INFO_VERSION => info.text(driver.api_version().to_string()),
        UR_PLATFORM_INFO_EXTENSIONS => info.text(COMMON_EXTENSIONS),
        UR_PLATFORM_INFO_PROFILE => info.text("FULL_PROFILE"),
        UR_PLATFORM_INFO_BACKEND => info.value(UR_BACKEND_LEVEL_ZERO),
        UR_PLATFORM_INFO_ADAPTER => info.value(adapter().handle()),
        _ => info.unknown(name),
    }
}

pub(crate) fn get_api_version(_: &Object<Platform>, mut version: Out<ur_api_version_t>) -> Result {
    version.set(UR_API_VERSION_CURRENT)
}

pub(crate) fn get_native_handle(platform: &Object<Platform>, mut native: Out<ur_native_handle_t>) -> Result {
    native.set(platform.core.native().raw() as usize)
}

pub(crate) fn create_with_native_handle(
    native: ur_native_handle_t,
    _: &Object<Adapter>,
    _: Option<&ur_platform_native_properties_t>,
    mut created: Out<ur_platform_handle_t>,
) -> Result {
    let found = Platform::find_map(|platform| (platform.core.native().raw() as usize == native).then_some(platform));
    let unknown = || Failure::new(UR_RESULT_ERROR_INVALID_VALUE, "no driver with a GPU has this handle");
    created.set(found.ok_or_else(unknown)?.handle())
}

/// Translates a compiler driver's option into one for Level Zero's module builder.
pub(crate) fn get_backend_option(_: &Object<Platform>, option: &CStr, mut translated: Out<*const c_char>) -> Result {
    let text = match option.to_bytes() {
        b"" => c"",
        b"-O0" => c"-ze-opt-disable",
        b"-O1" | b"-O2" | b"-O3" => c"-ze-opt-level=2",
        b"-ftarget-compile-fast" => c"-igc_opts 'PartitionUnit=1,SubroutineThreshold=50000'",
        b"-foffload-fp32-prec-div" | b"-foffload-fp32-prec-sqrt" => c"-ze-fp32-correctly-rounded-divide-sqrt",
        _ => return Err(Failure::new(UR_RESULT_ERROR_INVALID_VALUE, format!("there is no option {option:?}"))),
    };
    translated.set(text.as_ptr())
}
