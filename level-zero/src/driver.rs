//! Finding drivers, and what each one offers.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr};

use process_sync::Birth;

use crate::call::{count_then_fill, text};
use crate::sys::{self, Api, LinkedDriver, LoadError, ze_driver_handle_t};
use crate::{Device, DriverRelease, Error, Result};

/// Why there is no device to work with.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiscoveryError {
    /// `libze_loader.so.1` could not be opened.
    #[error(transparent)]
    NoLoader(#[from] LoadError),
    /// The loader found no GPU driver that would start.
    #[error(
        "the Level Zero loader found no GPU driver that starts; install one (Debian and Ubuntu: libze-intel-gpu1) and \
         check that you may open /dev/dri/renderD*, or name a driver in ZE_ENABLE_ALT_DRIVERS"
    )]
    NoDriver,
    /// A driver started, but lists no GPU.
    #[error(
        "the Level Zero driver lists no GPU; check that ZE_AFFINITY_MASK selects a device that exists, and that a \
         container or batch job has been given one"
    )]
    NoDevices,
    /// A driver call failed.
    #[error(transparent)]
    Driver(#[from] Error),
}

/// A version of the Level Zero specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApiVersion {
    /// The number before the dot.
    pub major: u16,
    /// The number after the dot.
    pub minor: u16,
}

impl fmt::Display for ApiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// An initialised driver. Clones are cheap.
#[derive(Clone)]
pub struct Driver(Arc<Inner>);

struct Inner {
    api: &'static Api,
    raw: ze_driver_handle_t,
    birth: Birth,
    api_version: ApiVersion,
    version: u32,
    release: OnceLock<DriverRelease>,
    extensions: Vec<String>,
    linked: Option<LinkedDriver>,
}

// SAFETY: Every call on a driver handle may be made from any thread at any time.
unsafe impl Send for Inner {}
// SAFETY: The handle is only passed to such calls, and never changes.
unsafe impl Sync for Inner {}

impl Driver {
    /// Starts the system's loader, and returns its drivers that have a GPU. The list is never empty.
    ///
    /// # Errors
    ///
    /// There is no loader, no driver or no device; the error says which, and what to do about it.
    pub fn all() -> Result<Vec<Self>, DiscoveryError> {
        let api = Api::load()?;
        let handles = match start(api) {
            Err(error) if error.is_uninitialized() => Vec::new(),
            started => started?,
        };
        if handles.is_empty() {
            return Err(DiscoveryError::NoDriver);
        }
        let mut drivers = Vec::new();
        for raw in handles {
            // SAFETY: The loader has just given us `raw`, and is never closed.
            let driver = unsafe { Self::new(api, raw, None) }?;
            if !driver.devices()?.is_empty() {
                drivers.push(driver);
            }
        }
        if drivers.is_empty() { Err(DiscoveryError::NoDevices) } else { Ok(drivers) }
    }

    /// Uses a driver that is linked into the program.
    ///
    /// # Errors
    ///
    /// The driver refuses to describe itself.
    pub fn linked(linked: LinkedDriver) -> Result<Self> {
        // SAFETY: `LinkedDriver` vouches for its table and handle while it lives, and we keep it.
        unsafe { Self::new(linked.api(), linked.handle(), Some(linked)) }
    }

    /// `raw` must be a driver of `api` that lives as long as `linked`, or else as long as the process.
    unsafe fn new(api: &'static Api, raw: ze_driver_handle_t, linked: Option<LinkedDriver>) -> Result<Self> {
        let mut packed = 0;
        let mut properties = tagged!(ze_driver_properties_t, ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
        // SAFETY: The caller vouches for `raw`, and each output has the size that the call writes.
        let extensions = unsafe {
            call!(api.zeDriverGetApiVersion(raw, &mut packed))?;
            call!(api.zeDriverGetProperties(raw, &mut properties))?;
            count_then_fill(sys::ze_driver_extension_properties_t::default(), |count, items| {
                call!(api.zeDriverGetExtensionProperties(raw, count, items))
            })?
        };
        Ok(Self(Arc::new(Inner {
            api,
            raw,
            birth: Birth::now(),
            api_version: ApiVersion { major: (packed >> 16) as u16, minor: packed as u16 },
            version: properties.driverVersion,
            release: OnceLock::new(),
            extensions: extensions.iter().map(|extension| text(&extension.name)).collect(),
            linked,
        })))
    }

    /// The driver's GPUs, without their sub-devices.
    ///
    /// # Errors
    ///
    /// The driver refuses to list or describe them.
    pub fn devices(&self) -> Result<Vec<Device>> {
        let api = self.api();
        // SAFETY: The handle is live, and `items` is null or has room for `count` handles.
        let list = |count, items| unsafe { call!(api.zeDeviceGet(self.raw(), count, items)) };
        let mut devices = Device::list(self, list)?;
        devices.retain(Device::is_gpu);
        Ok(devices)
    }

    /// The version of the specification that the driver implements.
    pub fn api_version(&self) -> ApiVersion {
        self.0.api_version
    }

    /// Whether the driver implements at least version 1.`minor`.
    pub fn has_api(&self, minor: u16) -> bool {
        self.0.api_version >= ApiVersion { major: 1, minor }
    }

    /// The driver's `driverVersion`. Intel's is always 1.3 and a build, so compare [`release`](Self::release) instead.
    pub fn version(&self) -> u32 {
        self.0.version
    }

    /// The driver's real version: the one that Intel's driver gives as text, or else its `driverVersion`.
    pub fn release(&self) -> &DriverRelease {
        match self.0.release.get() {
            Some(release) => release,
            // The driver is asked outside the cell, so that a fork cannot find it held for long.
            None => {
                let release = DriverRelease::of(self);
                self.0.release.get_or_init(|| release)
            }
        }
    }

    /// The names of the driver's extensions.
    pub fn extensions(&self) -> &[String] {
        &self.0.extensions
    }

    /// Whether the driver has an extension, given its name with or without the NUL that [`sys`]'s names end in.
    pub fn has_extension(&self, name: impl AsRef<[u8]>) -> bool {
        let name = name.as_ref();
        let name = name.strip_suffix(&[0]).unwrap_or(name);
        self.0.extensions.iter().any(|extension| extension.as_bytes() == name)
    }

    /// Whether the driver takes the free policies other than the default.
    pub fn has_free_policies(&self) -> bool {
        self.api().zeMemFreeExt.is_some() && self.has_extension(sys::ZE_MEMORY_FREE_POLICIES_EXT_NAME)
    }

    /// Whether the driver takes requests with relaxed limits.
    pub fn has_relaxed_limits(&self) -> bool {
        self.has_extension(sys::ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME)
    }

    /// Whether this process is a forked child of the one that started the driver. Its objects are then dead to us.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.0.birth.is_inherited()
    }

    /// The table that this driver is called through.
    #[inline]
    pub fn api(&self) -> &'static Api {
        self.0.api
    }

    /// The native handle.
    pub fn raw(&self) -> ze_driver_handle_t {
        self.0.raw
    }

    /// A function of the driver that the loader does not know. It takes the [`unwrapped`](Self::unwrapped) handle.
    pub(crate) fn extension_function(&self, name: &CStr) -> Option<NonNull<c_void>> {
        let (api, mut function) = (self.api(), ptr::null_mut());
        // SAFETY: The handle is live, the name ends with a NUL, and the output is writable.
        unsafe { call!(api.zeDriverGetExtensionFunctionAddress(self.raw(), name.as_ptr(), &mut function)) }.ok()?;
        NonNull::new(function)
    }

    /// The handle as the driver itself knows it. A loader with several drivers, such as an NPU's, may wrap handles.
    pub(crate) fn unwrapped(&self) -> ze_driver_handle_t {
        const DRIVER_HANDLE: u32 = 0;
        self.unwrap_handle(DRIVER_HANDLE, self.raw())
    }

    /// The same for a live handle of this driver, whose `kind` is its `zel_handle_type_t`.
    pub(crate) fn unwrap_handle<T>(&self, kind: u32, raw: *mut T) -> *mut T {
        let (api, mut own) = (self.api(), ptr::null_mut());
        // SAFETY: The handle is a live one of this loader, and the output is writable.
        let translated = unsafe { call!(api.zelLoaderTranslateHandle(kind, raw.cast(), &mut own)) };
        translated.map_or(raw, |()| own.cast())
    }

    /// The instance behind a driver that did not come from the loader.
    pub(crate) fn instance(&self) -> Option<&LinkedDriver> {
        self.0.linked.as_ref()
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("raw", &self.0.raw).field("api_version", &self.0.api_version).finish()
    }
}

/// Prefers `zeInitDrivers`. A loader or a driver from before version 1.10 has only `zeInit`.
fn start(api: &Api) -> Result<Vec<ze_driver_handle_t>> {
    let current = count_then_fill(ptr::null_mut(), |count, items| {
        let mut gpus = tagged!(
            ze_init_driver_type_desc_t,
            ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC,
            flags: sys::ZE_INIT_DRIVER_TYPE_FLAG_GPU
        );
        // SAFETY: `items` is null or has room for `count` handles. The call may be repeated, from any thread.
        unsafe { call!(api.zeInitDrivers(count, items, &mut gpus)) }
    });
    match current {
        Ok(handles) if !handles.is_empty() => Ok(handles),
        // SAFETY: `items` is null or has room for `count` handles. The two ways to start may be mixed.
        _ => unsafe {
            call!(api.zeInit(sys::ZE_INIT_FLAG_GPU_ONLY))?;
            count_then_fill(ptr::null_mut(), |count, items| call!(api.zeDriverGet(count, items)))
        },
    }
}
