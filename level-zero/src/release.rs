//! A driver's real version.

use std::ffi::{c_char, c_void};
use std::ptr::NonNull;
use std::{fmt, mem};

use crate::call::sized_text;
use crate::sys::{ze_driver_handle_t, ze_result_t};
use crate::{Driver, Error};

/// A driver's real version, which displays as the driver spells it, such as `1.6.32149+4`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DriverRelease {
    numbers: (u32, u32, u32),
    text: String,
}

impl DriverRelease {
    /// The major and minor version and the build, which compare in that order: `numbers() >= (1, 6, 32149)`.
    pub fn numbers(&self) -> (u32, u32, u32) {
        self.numbers
    }

    pub(crate) fn of(driver: &Driver) -> Self {
        intels_text(driver).and_then(Self::parse).unwrap_or_else(|| Self::unpack(driver.version()))
    }

    fn parse(text: String) -> Option<Self> {
        let mut parts = text.split(['.', '+']).map(|part| part.parse().ok());
        Some(Self { numbers: (parts.next()??, parts.next()??, parts.next()??), text })
    }

    fn unpack(version: u32) -> Self {
        let (major, minor, build) = (version >> 24, version >> 16 & 0xff, version & 0xffff);
        Self { numbers: (major, minor, build), text: format!("{major}.{minor}.{build}") }
    }
}

impl fmt::Display for DriverRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

fn intels_text(driver: &Driver) -> Option<String> {
    type GetText = unsafe extern "C" fn(ze_driver_handle_t, *mut c_char, *mut usize) -> ze_result_t;
    if !driver.has_extension("ZE_intel_get_driver_version_string") {
        return None;
    }
    let function = driver.extension_function(c"zeIntelGetDriverVersionString")?;
    // SAFETY: This is the type that Intel's header gives that name.
    let function = unsafe { mem::transmute::<NonNull<c_void>, GetText>(function) };
    // SAFETY: The handle is the driver's own. With a size of 0 the call writes only the size, and else that many bytes.
    let read = |size, text| unsafe { function(driver.unwrapped(), text, size) };
    sized_text(|size, text| Error::check(&"zeIntelGetDriverVersionString", read(size, text))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_keeps_its_spelling_and_compares_by_its_numbers() {
        let with_hotfix = DriverRelease::parse("1.13.35563+7".into()).unwrap();

        assert_eq!((with_hotfix.numbers(), with_hotfix.to_string()), ((1, 13, 35563), "1.13.35563+7".into()));
        assert!(with_hotfix.numbers() > DriverRelease::parse("1.6.36000".into()).unwrap().numbers());
        assert_eq!(DriverRelease::unpack(0x0103_7d95).to_string(), "1.3.32149");
        assert_eq!([DriverRelease::parse("1.6".into()), DriverRelease::parse("a.b.c".into())], [None, None]);
    }
}
