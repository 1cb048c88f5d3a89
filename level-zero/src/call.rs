//! One helper for each idiom of the C interface.

use std::ffi::{CStr, c_char};
use std::ptr;

use crate::Result;

/// Calls an entry point of a table, as `call!(api.zeInit(0))`, inside the caller's `unsafe` block.
///
/// Any result but success is an error that names the call, and so is an entry point that the table lacks.
macro_rules! call {
    ($api:ident . $name:ident ( $($argument:expr),* $(,)? )) => {{
        let is_costly = const { $crate::costly_calls::is_costly(stringify!($name)) };
        let start = if is_costly { $crate::costly_calls::begin() } else { None };
        let result = match $api.$name {
            Some(function) => function($($argument),*),
            None => $crate::sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
        };
        if let Some(start) = start {
            $crate::costly_calls::end(stringify!($name), start);
        }
        $crate::Error::check(&stringify!($name), result)
    }};
}

/// A zeroed descriptor or properties structure with its type tag, and any fields that are given.
macro_rules! tagged {
    ($structure:ident, $tag:ident $(, $field:ident : $value:expr)* $(,)?) => {{
        #[allow(clippy::needless_update, clippy::let_and_return, reason = "some uses give every field")]
        let structure = $crate::sys::$structure { stype: $crate::sys::$tag, $($field: $value,)* ..Default::default() };
        structure
    }};
}

/// Asks `list` for a count, then has it fill that many copies of `blank`.
pub(crate) fn count_then_fill<T: Clone>(blank: T, list: impl Fn(*mut u32, *mut T) -> Result<()>) -> Result<Vec<T>> {
    let mut count = 0;
    list(&raw mut count, ptr::null_mut())?;
    let mut items = vec![blank; count as usize];
    if count > 0 {
        list(&raw mut count, items.as_mut_ptr())?;
        items.truncate(count as usize);
    }
    Ok(items)
}

/// The text in a fixed-size C array.
pub(crate) fn text(array: &[c_char]) -> String {
    let bytes: Vec<u8> = array.iter().map(|&byte| byte as u8).chain([0]).collect();
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}

/// Asks `read` for a size, then has it fill that many elements.
pub(crate) fn sized_bytes<T: Clone + Default>(read: impl Fn(*mut usize, *mut T) -> Result<()>) -> Result<Vec<T>> {
    let mut size = 0;
    read(&raw mut size, ptr::null_mut())?;
    let mut bytes = vec![T::default(); size];
    if size > 0 {
        read(&raw mut size, bytes.as_mut_ptr())?;
    }
    Ok(bytes)
}

/// [`sized_bytes`] for a C string.
pub(crate) fn sized_text(read: impl Fn(*mut usize, *mut c_char) -> Result<()>) -> Result<String> {
    Ok(text(&sized_bytes(read)?))
}
