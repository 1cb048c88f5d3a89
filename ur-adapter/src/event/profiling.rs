//! The times of a command.

use std::ffi::c_void;
use std::ptr;

use ur_context::Error;
use ur_sys::*;

use super::{Borrowed, current};
use crate::abi::{Failure, Info, Out, Result, Tail, ensure};

fn unavailable(why: String) -> Failure {
    Failure::new(UR_RESULT_ERROR_PROFILING_INFO_NOT_AVAILABLE, why)
}

fn profiling_failure(error: Error) -> Failure {
    if matches!(error, Error::InvalidArgument { .. }) { unavailable(error.to_string()) } else { error.into() }
}

/// An event without times says so whatever the other arguments are, as under Intel's adapters.
pub(crate) fn get_profiling_info(
    event: Borrowed,
    name: ur_profiling_info_t,
    room: usize,
    value: *mut c_void,
    size: Option<Out<usize>>,
) -> Result {
    ensure(name <= UR_PROFILING_INFO_COMMAND_COMPLETE, UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no such time")?;
    let event = current(&event);
    let submitted = event.submitted_at().map_err(profiling_failure)?;
    ensure(value.is_null() || room > 0, UR_RESULT_ERROR_INVALID_VALUE, "the buffer has no room")?;
    // SAFETY: The caller's contract.
    let info = unsafe { Info::check(room, value, size.map_or(ptr::null_mut(), Out::into_raw)) }?;
    let profile = || event.profile()?.ok_or_else(|| unavailable("the command has not finished".into()));
    info.value(match name {
        UR_PROFILING_INFO_COMMAND_QUEUED | UR_PROFILING_INFO_COMMAND_SUBMIT => submitted,
        UR_PROFILING_INFO_COMMAND_START => profile()?.started,
        _ => profile()?.ended,
    })
}
