//! Opens a driver for a program, by the name that its user gave.

use std::fmt;
use std::ptr::null_mut;
use std::str::FromStr;
use std::sync::Arc;

use level_zero_sys::*;
use zectx_checked::Monitor;

use crate::soft_backend_from_env;

/// A driver that a user can ask for. It parses from, and displays as, its name in lower case.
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

impl FromStr for DriverName {
    type Err = OpenError;

    fn from_str(text: &str) -> Result<Self, OpenError> {
        [Self::Auto, Self::System, Self::Soft, Self::Null, Self::Cuda]
            .into_iter()
            .find(|name| name.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| OpenError(format!("there is no driver {text:?}; choose auto, system, soft, cuda or null")))
    }
}

impl fmt::Display for DriverName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::System => "system",
            Self::Soft => "soft",
            Self::Null => "null",
            Self::Cuda => "cuda",
        })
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

/// A driver could not be opened. The message says why.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OpenError(pub(crate) String);

/// Opens a driver for a program. The software driver prints each breach to standard error.
///
/// # Errors
///
/// CUDA was asked for and is missing, or one of the software driver's variables has a bad value.
pub fn open(name: DriverName) -> Result<Opened, OpenError> {
    let (linked, monitor) = match name {
        DriverName::Auto => return open_first_available(),
        DriverName::System => (None, None),
        DriverName::Null => (Some(zectx_null::open()), None),
        DriverName::Cuda => (Some(zectx_front::link(open_cuda()?)), None),
        DriverName::Soft => {
            let backend = soft_backend_from_env()?;
            let monitor = backend.monitor().clone();
            (Some(zectx_front::link(backend)), Some(monitor))
        }
    };
    Ok(Opened { name, linked, monitor, passed_over: Vec::new() })
}

fn open_first_available() -> Result<Opened, OpenError> {
    let Err(no_system) = probe_system() else { return open(DriverName::System) };
    let mut passed_over = vec![(DriverName::System, no_system.0)];
    let opened = open(DriverName::Cuda).or_else(|no_cuda| {
        passed_over.push((DriverName::Cuda, no_cuda.0));
        open(DriverName::Soft)
    })?;
    Ok(Opened { passed_over, ..opened })
}

pub(crate) fn open_cuda() -> Result<Arc<zectx_cuda::Cuda>, OpenError> {
    zectx_cuda::Cuda::new().map(Arc::new).map_err(|error| OpenError(error.to_string()))
}

/// Checks that the system's loader has a GPU driver with a device.
pub(crate) fn probe_system() -> Result<(), OpenError> {
    let api = Api::load().map_err(|error| OpenError(error.to_string()))?;
    let no_driver = || OpenError("the Level Zero loader finds no GPU driver".into());
    let ((init, driver_get), device_get) =
        api.zeInit.zip(api.zeDriverGet).zip(api.zeDeviceGet).ok_or_else(no_driver)?;
    let mut drivers = [null_mut(); 16];
    let mut count = drivers.len() as u32;
    // SAFETY: The array has room for `count` handles.
    if unsafe { init(ZE_INIT_FLAG_GPU_ONLY) != ZE_RESULT_SUCCESS || driver_get(&mut count, drivers.as_mut_ptr()) != 0 }
    {
        return Err(no_driver());
    }
    let has_device = |&driver: &ze_driver_handle_t| {
        let mut devices = 0;
        // SAFETY: The handle is the loader's, and a null array asks for the count.
        unsafe { device_get(driver, &mut devices, null_mut()) == ZE_RESULT_SUCCESS && devices > 0 }
    };
    match drivers.iter().take(count as usize).any(has_device) {
        true => Ok(()),
        false => Err(OpenError("the Level Zero driver lists no devices".into())),
    }
}
