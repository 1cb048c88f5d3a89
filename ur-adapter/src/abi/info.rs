//! Answers to the `GetInfo` calls. A buffer that is refused stays untouched.

use std::ffi::c_void;

use ur_sys::*;

use super::argument::Tail;
use super::failure::{Failure, Result, ensure};

/// Where a caller wants a property, its size, or both.
pub(crate) struct Info {
    room: usize,
    value: *mut u8,
    size: *mut usize,
}

impl Tail<usize, *mut c_void, *mut usize> for Info {
    unsafe fn check(room: usize, value: *mut c_void, size: *mut usize) -> Result<Self> {
        let usable = !value.is_null() || (room == 0 && !size.is_null());
        ensure(usable, UR_RESULT_ERROR_INVALID_NULL_POINTER, "the query has nowhere to put its answer")?;
        Ok(Self { room, value: value.cast(), size })
    }
}

impl Info {
    pub(crate) fn value<T: Copy>(self, value: T) -> Result {
        self.array(&[value])
    }

    /// Text with its terminating NUL.
    pub(crate) fn text(self, text: impl AsRef<[u8]>) -> Result {
        self.array(&[text.as_ref(), &[0]].concat())
    }

    pub(crate) fn array<T: Copy>(self, values: &[T]) -> Result {
        if let Some(buffer) = self.buffer(size_of_val(values))? {
            // SAFETY: The buffer has room for these bytes, and is not our memory.
            unsafe { buffer.copy_from_nonoverlapping(values.as_ptr().cast(), size_of_val(values)) };
        }
        Ok(())
    }

    /// Reports the size `needed`, and gives the caller's buffer if there is one.
    pub(crate) fn buffer(self, needed: usize) -> Result<Option<*mut u8>> {
        if !self.value.is_null() && self.room < needed {
            let message = format!("the answer takes {needed} bytes, and the buffer has {}", self.room);
            return Err(Failure::new(UR_RESULT_ERROR_INVALID_SIZE, message));
        }
        if !self.size.is_null() {
            // SAFETY: `check` was promised that a pointer which is not null is valid.
            unsafe { self.size.write(needed) };
        }
        Ok((!self.value.is_null()).then_some(self.value))
    }

    /// Refuses a property that the specification defines and we cannot give.
    pub(crate) fn unsupported(self, name: u32) -> Result {
        Err(Failure::new(UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION, format!("property {name} is not available")))
    }

    /// Refuses a property that the specification does not define.
    pub(crate) fn unknown(self, name: u32) -> Result {
        Err(Failure::new(UR_RESULT_ERROR_INVALID_ENUMERATION, format!("there is no property {name}")))
    }
}
