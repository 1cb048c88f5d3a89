//! Failures as Level Zero result codes, and the misuses that the front sees before a back end does.

use std::fmt;
use std::num::NonZeroU32;

use level_zero_sys::*;

/// What a back end's methods return.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// A Level Zero result other than success.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Error(NonZeroU32);

macro_rules! errors {
    ($($name:ident = $code:ident,)*) => {
        impl Error {
            $(#[doc = concat!("`", stringify!($code), "`")] pub const $name: Self = Self::new($code).unwrap();)*
        }

        impl fmt::Debug for Error {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.code() {
                    $($code => f.write_str(stringify!($code)),)*
                    other => write!(f, "result {other:#x}"),
                }
            }
        }
    };
}

errors! {
    NOT_READY = ZE_RESULT_NOT_READY,
    DEVICE_LOST = ZE_RESULT_ERROR_DEVICE_LOST,
    OUT_OF_HOST_MEMORY = ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY,
    OUT_OF_DEVICE_MEMORY = ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
    MODULE_BUILD_FAILURE = ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
    MODULE_LINK_FAILURE = ZE_RESULT_ERROR_MODULE_LINK_FAILURE,
    INSUFFICIENT_PERMISSIONS = ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS,
    NOT_AVAILABLE = ZE_RESULT_ERROR_NOT_AVAILABLE,
    UNINITIALIZED = ZE_RESULT_ERROR_UNINITIALIZED,
    UNSUPPORTED_VERSION = ZE_RESULT_ERROR_UNSUPPORTED_VERSION,
    UNSUPPORTED_FEATURE = ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
    INVALID_ARGUMENT = ZE_RESULT_ERROR_INVALID_ARGUMENT,
    INVALID_NULL_HANDLE = ZE_RESULT_ERROR_INVALID_NULL_HANDLE,
    HANDLE_OBJECT_IN_USE = ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
    INVALID_NULL_POINTER = ZE_RESULT_ERROR_INVALID_NULL_POINTER,
    INVALID_SIZE = ZE_RESULT_ERROR_INVALID_SIZE,
    UNSUPPORTED_SIZE = ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
    UNSUPPORTED_ALIGNMENT = ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT,
    INVALID_SYNCHRONIZATION_OBJECT = ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
    INVALID_ENUMERATION = ZE_RESULT_ERROR_INVALID_ENUMERATION,
    UNSUPPORTED_ENUMERATION = ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION,
    INVALID_NATIVE_BINARY = ZE_RESULT_ERROR_INVALID_NATIVE_BINARY,
    INVALID_GLOBAL_NAME = ZE_RESULT_ERROR_INVALID_GLOBAL_NAME,
    INVALID_KERNEL_NAME = ZE_RESULT_ERROR_INVALID_KERNEL_NAME,
    INVALID_FUNCTION_NAME = ZE_RESULT_ERROR_INVALID_FUNCTION_NAME,
    INVALID_GROUP_SIZE_DIMENSION = ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION,
    INVALID_GLOBAL_WIDTH_DIMENSION = ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION,
    INVALID_KERNEL_ARGUMENT_INDEX = ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX,
    INVALID_KERNEL_ARGUMENT_SIZE = ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE,
    INVALID_MODULE_UNLINKED = ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED,
    INVALID_COMMAND_LIST_TYPE = ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
    OVERLAPPING_REGIONS = ZE_RESULT_ERROR_OVERLAPPING_REGIONS,
    UNKNOWN = ZE_RESULT_ERROR_UNKNOWN,
}

impl Error {
    /// The error with this code, or `None` for success.
    pub const fn new(code: ze_result_t) -> Option<Self> {
        match NonZeroU32::new(code) {
            Some(code) => Some(Self(code)),
            None => None,
        }
    }

    /// The code that the C caller gets.
    pub const fn code(self) -> ze_result_t {
        self.0.get()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// A call that the front refused because of its form, without passing it on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Misuse {
    /// A handle that must be given is null.
    NullHandle,
    /// A pointer that must be given is null.
    NullPointer,
    /// The handle's object was destroyed. Seen only if [`crate::Backend::CHECKS_HANDLES`] is set.
    Destroyed,
    /// The handle is of another kind of object, or of another driver.
    ForeignHandle,
    /// A descriptor has the wrong `stype`. Seen only if [`crate::Backend::CHECKS_HANDLES`] is set.
    StructureType,
    /// An allocation's `pNext` has a structure that the driver does not know.
    UnknownStructure,
    /// Flags or an enumerator that the specification does not define.
    UnknownFlags,
}

impl Misuse {
    /// The result that the caller gets.
    pub fn error(self) -> Error {
        match self {
            Self::NullHandle => Error::INVALID_NULL_HANDLE,
            Self::NullPointer => Error::INVALID_NULL_POINTER,
            Self::Destroyed | Self::ForeignHandle | Self::StructureType => Error::INVALID_ARGUMENT,
            Self::UnknownStructure => Error::UNSUPPORTED_ENUMERATION,
            Self::UnknownFlags => Error::INVALID_ENUMERATION,
        }
    }
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NullHandle => "a required handle is null",
            Self::NullPointer => "a required pointer is null",
            Self::Destroyed => "the object was already destroyed",
            Self::ForeignHandle => "the handle is of another kind of object or of another driver",
            Self::StructureType => "a descriptor has the wrong stype",
            Self::UnknownStructure => "pNext has a structure that the driver does not know",
            Self::UnknownFlags => "a flag or enumerator is not defined",
        })
    }
}
