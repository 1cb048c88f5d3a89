//! The error of a failed driver call.

use std::fmt;
use std::num::NonZeroU64;
use std::sync::OnceLock;

use crate::sys::{self, ze_result_t};

/// The result of a driver call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A driver call that did not succeed, and what it returned.
#[derive(Clone, Copy, Eq)]
pub struct Error {
    // A thin pointer and a niche keep `Result<()>` in two registers.
    call: &'static &'static str,
    /// The result and, in the upper half, one more than the position of its note in [`NOTES`], or 0.
    result_and_note: NonZeroU64,
}

/// The distinct notes so far. An error is `Copy`, so it cannot own its note.
static NOTES: [OnceLock<Box<str>>; 256] = [const { OnceLock::new() }; 256];

impl Error {
    /// Turns what `call` returned into a `Result`.
    ///
    /// # Errors
    ///
    /// `result` is anything but `ZE_RESULT_SUCCESS`.
    #[inline]
    pub fn check(call: &'static &'static str, result: ze_result_t) -> Result<()> {
        NonZeroU64::new(result.into()).map_or(Ok(()), |result_and_note| Err(Self { call, result_and_note }))
    }

    /// An error for a call that we refuse on the driver's behalf. `result` is not success.
    pub(crate) fn new(call: &'static &'static str, result: ze_result_t) -> Self {
        Self::check(call, if result == 0 { sys::ZE_RESULT_ERROR_UNKNOWN } else { result })
            .expect_err("it is not success")
    }

    /// The same error, whose message ends with `note`. After 256 different notes in a process, new ones are left out.
    #[cold]
    #[must_use]
    pub fn with_note(self, note: &str) -> Self {
        let position = NOTES.iter().position(|slot| **slot.get_or_init(|| note.into()) == *note);
        let word = position.map_or(0, |position| (position as u64 + 1) << 32) | u64::from(self.result());
        Self { result_and_note: NonZeroU64::new(word).unwrap_or(self.result_and_note), ..self }
    }

    fn note(&self) -> Option<&'static str> {
        NOTES[(self.result_and_note.get() >> 32).checked_sub(1)? as usize].get().map(|note| &**note)
    }

    /// The name of the entry point, such as `zeMemAllocDevice`.
    pub fn call(&self) -> &'static str {
        self.call
    }

    /// The driver's result code.
    #[inline]
    pub fn result(&self) -> ze_result_t {
        self.result_and_note.get() as ze_result_t
    }

    /// Whether host or device memory ran out.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self.result(), sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY | sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)
    }

    /// Whether the device hung, was reset or was removed.
    pub fn is_device_lost(&self) -> bool {
        matches!(self.result(), sys::ZE_RESULT_ERROR_DEVICE_LOST | sys::ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET)
    }

    /// Whether the driver or the loader lacks the call or the feature.
    pub fn is_unsupported(&self) -> bool {
        self.result() == sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE
    }

    /// Whether the driver has not started, has shut down, or has no such entry point behind the loader's.
    pub fn is_uninitialized(&self) -> bool {
        self.result() == sys::ZE_RESULT_ERROR_UNINITIALIZED
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.call, self.result()) == (other.call, other.result())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match name_of(self.result()) {
            Some(name) => write!(f, "{} returned {name}", self.call)?,
            None => write!(f, "{} returned {:#x}", self.call, self.result())?,
        }
        self.note().map_or(Ok(()), |note| write!(f, ": {note}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

fn name_of(result: ze_result_t) -> Option<&'static str> {
    macro_rules! names {
        ($($name:ident,)*) => {
            match result {
                $(sys::$name => Some(stringify!($name)),)*
                _ => None,
            }
        };
    }
    names! {
        ZE_RESULT_NOT_READY,
        ZE_RESULT_ERROR_DEVICE_LOST,
        ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY,
        ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
        ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
        ZE_RESULT_ERROR_MODULE_LINK_FAILURE,
        ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET,
        ZE_RESULT_ERROR_DEVICE_IN_LOW_POWER_STATE,
        ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS,
        ZE_RESULT_ERROR_NOT_AVAILABLE,
        ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE,
        ZE_RESULT_ERROR_UNINITIALIZED,
        ZE_RESULT_ERROR_UNSUPPORTED_VERSION,
        ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        ZE_RESULT_ERROR_INVALID_NULL_HANDLE,
        ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
        ZE_RESULT_ERROR_INVALID_NULL_POINTER,
        ZE_RESULT_ERROR_INVALID_SIZE,
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
        ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT,
        ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
        ZE_RESULT_ERROR_INVALID_ENUMERATION,
        ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION,
        ZE_RESULT_ERROR_INVALID_NATIVE_BINARY,
        ZE_RESULT_ERROR_INVALID_GLOBAL_NAME,
        ZE_RESULT_ERROR_INVALID_KERNEL_NAME,
        ZE_RESULT_ERROR_INVALID_FUNCTION_NAME,
        ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION,
        ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION,
        ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX,
        ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE,
        ZE_RESULT_ERROR_INVALID_KERNEL_ATTRIBUTE_VALUE,
        ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED,
        ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
        ZE_RESULT_ERROR_OVERLAPPING_REGIONS,
        ZE_RESULT_ERROR_INVALID_KERNEL_HANDLE,
        ZE_RESULT_ERROR_SURVIVABILITY_MODE_DETECTED,
        ZE_RESULT_ERROR_ADDRESS_NOT_FOUND,
        ZE_RESULT_ERROR_UNKNOWN,
    }
}
