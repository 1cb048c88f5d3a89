//! Failures: their result codes, and the text that `urAdapterGetLastError` gives.

use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::io::Write;

use ur_context::level_zero::sys::*;
use ur_context::{Error, ErrorKind, level_zero};
use ur_sys::*;

use crate::{adapter, tables};

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// A refused call. It is one word, so that a result stays in registers.
pub(crate) struct Failure(Box<Details>);

struct Details {
    code: ur_result_t,
    driver_code: ze_result_t,
    message: Cow<'static, str>,
}

thread_local! {
    static LAST_ERROR: RefCell<(CString, ze_result_t)> = RefCell::default();
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(code: ur_result_t, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details { code, driver_code: ZE_RESULT_SUCCESS, message: message.into() }))
    }

    #[cold]
    pub(crate) fn null_handle() -> Self {
        Self::new(UR_RESULT_ERROR_INVALID_NULL_HANDLE, "a required handle is null")
    }

    #[cold]
    pub(crate) fn unsupported_call() -> Self {
        Self::new(UR_RESULT_ERROR_UNSUPPORTED_FEATURE, "zectx does not support this call")
    }

    #[cold]
    pub(super) fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Self::new(UR_RESULT_ERROR_ADAPTER_SPECIFIC, format!("a bug in zectx: {}", text.unwrap_or("a panic")))
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// Uses the code that one call's specification has in place of a general one.
    #[cold]
    pub(crate) fn recode(mut self, general: ur_result_t, particular: ur_result_t) -> Self {
        if self.0.code == general {
            self.0.code = particular;
        }
        self
    }

    /// Also tells the user, for a failure that callers are known to swallow. A repeat is not printed.
    pub(crate) fn announced(self) -> Self {
        static FIRST: std::sync::Once = std::sync::Once::new();
        // Nothing can be done about a closed standard error.
        FIRST.call_once(|| drop(writeln!(std::io::stderr(), "zectx: {}", self.0.message)));
        self
    }

    /// Makes this the thread's last error, and gives the result code.
    #[cold]
    #[inline(never)]
    pub(crate) fn report(self, slot: (&str, &str)) -> ur_result_t {
        let text = format!("{}: {}", tables::call_name(slot), self.0.message).replace('\0', "");
        let text = CString::new(text).unwrap_or_default();
        adapter::log_refusal(&text);
        // A thread whose destructors have run keeps no text.
        let _ = LAST_ERROR.try_with(|last| last.replace((text, self.0.driver_code)));
        self.0.code
    }
}

/// The text and the driver's code of this thread's last failure. The text is valid until its next one.
pub(crate) fn last_error() -> (*const c_char, ze_result_t) {
    let read = |last: &RefCell<(CString, ze_result_t)>| (last.borrow().0.as_ptr(), last.borrow().1);
    LAST_ERROR.try_with(read).unwrap_or((c"".as_ptr(), ZE_RESULT_SUCCESS))
}

#[inline(always)]
pub(crate) fn ensure(condition: bool, code: ur_result_t, message: &'static str) -> Result {
    if condition { Ok(()) } else { Err(Failure::new(code, message)) }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let cause = match &error {
            Error::Driver(cause) | Error::Build { cause, .. } => Some(*cause),
            Error::OutOfMemory(details) => details.cause,
            _ => None,
        };
        let driver_code = cause.map_or(ZE_RESULT_SUCCESS, |cause| cause.result());
        Self(Box::new(Details { code: code_of(&error), driver_code, message: error.to_string().into() }))
    }
}

impl From<level_zero::Error> for Failure {
    #[cold]
    fn from(error: level_zero::Error) -> Self {
        Error::from(error).into()
    }
}

fn code_of(error: &Error) -> ur_result_t {
    match (error, error.kind()) {
        (_, ErrorKind::DeviceLost) => UR_RESULT_ERROR_DEVICE_LOST,
        (Error::Driver(cause), _) => code_of_driver_result(cause.result()),
        // No code says what these mean, and after this one the SYCL runtime shows the text.
        (Error::Config(_) | Error::Forked | Error::InvalidArgument { argument: "large buffer", .. }, _) => {
            UR_RESULT_ERROR_ADAPTER_SPECIFIC
        }
        (Error::InvalidSize { .. }, _) => UR_RESULT_ERROR_INVALID_USM_SIZE,
        (Error::InvalidArgument { argument: "group size", .. }, _) => UR_RESULT_ERROR_INVALID_WORK_GROUP_SIZE,
        (Error::InvalidArgument { argument: "kernel", .. }, _) => UR_RESULT_ERROR_INVALID_KERNEL,
        (Error::InvalidArgument { argument: "kernel argument", .. }, _) => UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE,
        (Error::InvalidArgument { argument: "devices", .. }, _) => UR_RESULT_ERROR_INVALID_DEVICE,
        (Error::InvalidArgument { argument: "buffer range", .. }, _) => UR_RESULT_ERROR_INVALID_SIZE,
        (Error::InvalidAlignment { .. } | Error::InvalidArgument { .. }, _) => UR_RESULT_ERROR_INVALID_VALUE,
        (Error::InvalidPointer { .. }, _) => UR_RESULT_ERROR_INVALID_MEM_OBJECT,
        (Error::InvalidDevice { .. }, _) => UR_RESULT_ERROR_INVALID_DEVICE,
        (Error::Build { .. }, _) => UR_RESULT_ERROR_PROGRAM_BUILD_FAILURE,
        (_, ErrorKind::OutOfDeviceMemory) => UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
        (_, ErrorKind::OutOfHostMemory) => UR_RESULT_ERROR_OUT_OF_HOST_MEMORY,
        (_, ErrorKind::InvalidInput) => UR_RESULT_ERROR_INVALID_ARGUMENT,
        (_, ErrorKind::Unsupported) => UR_RESULT_ERROR_UNSUPPORTED_FEATURE,
        (_, ErrorKind::Unavailable) => UR_RESULT_ERROR_UNINITIALIZED,
        _ => UR_RESULT_ERROR_UNKNOWN,
    }
}

fn code_of_driver_result(result: ze_result_t) -> ur_result_t {
    match result {
        ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY => UR_RESULT_ERROR_OUT_OF_HOST_MEMORY,
        ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY => UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
        ZE_RESULT_ERROR_UNINITIALIZED => UR_RESULT_ERROR_UNINITIALIZED,
        ZE_RESULT_ERROR_INVALID_ARGUMENT => UR_RESULT_ERROR_INVALID_ARGUMENT,
        ZE_RESULT_ERROR_UNSUPPORTED_FEATURE => UR_RESULT_ERROR_UNSUPPORTED_FEATURE,
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE
        | ZE_RESULT_ERROR_INVALID_NULL_POINTER
        | ZE_RESULT_ERROR_INVALID_SIZE
        | ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT
        | ZE_RESULT_ERROR_INVALID_ENUMERATION
        | ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION
        | ZE_RESULT_ERROR_INVALID_GLOBAL_NAME => UR_RESULT_ERROR_INVALID_VALUE,
        ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS
        | ZE_RESULT_ERROR_NOT_AVAILABLE
        | ZE_RESULT_ERROR_OVERLAPPING_REGIONS => UR_RESULT_ERROR_INVALID_OPERATION,
        ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT => UR_RESULT_ERROR_INVALID_EVENT,
        ZE_RESULT_ERROR_MODULE_BUILD_FAILURE => UR_RESULT_ERROR_PROGRAM_BUILD_FAILURE,
        ZE_RESULT_ERROR_MODULE_LINK_FAILURE => UR_RESULT_ERROR_PROGRAM_LINK_FAILURE,
        ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED => UR_RESULT_ERROR_INVALID_PROGRAM_EXECUTABLE,
        ZE_RESULT_ERROR_INVALID_NATIVE_BINARY => UR_RESULT_ERROR_INVALID_NATIVE_BINARY,
        ZE_RESULT_ERROR_INVALID_KERNEL_NAME | ZE_RESULT_ERROR_INVALID_FUNCTION_NAME => {
            UR_RESULT_ERROR_INVALID_KERNEL_NAME
        }
        ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION => UR_RESULT_ERROR_INVALID_WORK_GROUP_SIZE,
        ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION => UR_RESULT_ERROR_INVALID_WORK_DIMENSION,
        ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX => UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX,
        ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE => UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE,
        ZE_RESULT_ERROR_INVALID_KERNEL_ATTRIBUTE_VALUE => UR_RESULT_ERROR_INVALID_KERNEL_ATTRIBUTE_VALUE,
        _ => UR_RESULT_ERROR_UNKNOWN,
    }
}

/// The failure of an allocation, where two errors have codes of their own.
#[cold]
#[inline(never)]
pub(crate) fn allocation_failure(error: Error) -> Failure {
    let mut failure = Failure::from(error).recode(UR_RESULT_ERROR_INVALID_DEVICE, UR_RESULT_ERROR_INVALID_ARGUMENT);
    if failure.0.driver_code == ZE_RESULT_ERROR_UNSUPPORTED_SIZE {
        failure = failure.recode(UR_RESULT_ERROR_INVALID_VALUE, UR_RESULT_ERROR_INVALID_USM_SIZE);
    }
    failure
}
