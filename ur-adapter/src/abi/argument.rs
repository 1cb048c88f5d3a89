//! The forms that a C argument takes after its check.
//!
//! The type says what the specification says: a reference is required, and an `Option` is optional.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use ur_sys::*;

use super::failure::{Failure, Result, ensure};

/// The checked form of a C argument of type `Raw`.
pub(crate) trait Argument<Raw>: Sized {
    /// # Safety
    ///
    /// `raw` is null, or valid for the length of the call.
    unsafe fn check(raw: Raw) -> Result<Self>;
}

/// The checked form of three C arguments that end a call and belong together.
pub(crate) trait Tail<X, Y, Z>: Sized {
    /// # Safety
    ///
    /// The pointers are null, or valid for the length of the call and for the count that comes with them.
    unsafe fn check(x: X, y: Y, z: Z) -> Result<Self>;
}

/// The checked form of the seven C arguments that end each call which adds to a command buffer.
pub(crate) trait LongTail: Sized {
    /// # Safety
    ///
    /// As [`Tail::check`].
    unsafe fn check(
        sync_points: (u32, *const ur_exp_command_buffer_sync_point_t),
        waits: (u32, *const ur_event_handle_t),
        sync_point: *mut ur_exp_command_buffer_sync_point_t,
        event: *mut ur_event_handle_t,
        command: *mut ur_exp_command_buffer_command_handle_t,
    ) -> Result<Self>;
}

#[cold]
fn null_pointer() -> Failure {
    Failure::new(UR_RESULT_ERROR_INVALID_NULL_POINTER, "a required pointer is null")
}

macro_rules! unchecked {
    ($($Type:ty),*) => {$(
        impl Argument<$Type> for $Type {
            #[inline(always)]
            unsafe fn check(raw: Self) -> Result<Self> {
                Ok(raw)
            }
        }
    )*};
}

unchecked!(bool, u32, usize, *const c_void, *mut c_void, ur_rect_offset_t, ur_rect_region_t);
unchecked!(*const ur_event_handle_t, *mut ur_event_handle_t);

/// A required callback.
impl<F: Copy> Argument<Option<F>> for F {
    unsafe fn check(raw: Option<F>) -> Result<Self> {
        raw.ok_or_else(null_pointer)
    }
}

/// A required address, which the adapter passes on without looking at what it points to.
#[derive(Clone, Copy)]
pub(crate) struct Memory(pub(crate) *mut u8);

impl Memory {
    /// The value of a property that the caller sets.
    ///
    /// # Safety
    ///
    /// The caller passed this address with that size, and any bytes are a `T`.
    pub(crate) unsafe fn read<T>(self, size: usize) -> Result<T> {
        ensure(size >= size_of::<T>(), UR_RESULT_ERROR_INVALID_SIZE, "the value is too small for the property")?;
        // SAFETY: There are enough bytes.
        Ok(unsafe { self.0.cast::<T>().read_unaligned() })
    }
}

/// A required result. It may be uninitialised.
pub(crate) struct Out<'a, T>(&'a mut MaybeUninit<T>);

impl<T> Out<'_, T> {
    #[inline(always)]
    pub(crate) fn set(&mut self, value: T) -> Result {
        self.0.write(value);
        Ok(())
    }

    pub(crate) fn into_raw(self) -> *mut T {
        self.0.as_mut_ptr()
    }
}

/// An array whose length is another argument.
#[derive(Clone, Copy)]
pub(crate) struct Array<T>(NonNull<T>);

impl<T> Array<T> {
    /// # Safety
    ///
    /// The caller passed this array with that length.
    pub(crate) unsafe fn slice<'a>(self, length: usize) -> &'a [T] {
        // SAFETY: The pointer is not null, and the caller's contract covers the length.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), length) }
    }

    /// # Safety
    ///
    /// The caller passed this array as a result, with room for `values`.
    pub(crate) unsafe fn write(self, values: &[T]) {
        // SAFETY: There is room, and the array is not our memory.
        unsafe { self.0.as_ptr().copy_from_nonoverlapping(values.as_ptr(), values.len()) };
    }
}

/// A list that may be null if it is empty. Otherwise that is a failure with this code and message.
///
/// # Safety
///
/// The caller passed the list with that length.
#[inline(always)]
pub(crate) unsafe fn list_of<'a, T>(
    (count, list): (u32, Option<Array<T>>),
    code: ur_result_t,
    message: &'static str,
) -> Result<&'a [T]> {
    ensure(count == 0 || list.is_some(), code, message)?;
    // SAFETY: The caller passed the list with that length.
    Ok(list.map_or(&[], |list| unsafe { list.slice(count as usize) }))
}

/// Implements the required and the optional form of a pointer argument.
macro_rules! pointers {
    ($([$($generics:tt)*] $Raw:ty => $Checked:ty, |$pointer:ident| $convert:expr;)*) => {$(
        impl<$($generics)*> Argument<$Raw> for Option<$Checked> {
            #[inline(always)]
            #[allow(unused_unsafe)]
            unsafe fn check(raw: $Raw) -> Result<Self> {
                // SAFETY: A pointer that is not null is valid, as this method requires.
                Ok(NonNull::new(raw as *mut _).map(|$pointer| unsafe { $convert }))
            }
        }

        impl<$($generics)*> Argument<$Raw> for $Checked {
            #[inline(always)]
            unsafe fn check(raw: $Raw) -> Result<Self> {
                // SAFETY: Both forms have the same requirement.
                unsafe { <Option<Self> as Argument<$Raw>>::check(raw) }?.ok_or_else(null_pointer)
            }
        }
    )*};
}

pointers! {
    [] *const c_void => Memory, |pointer| Memory(pointer.as_ptr());
    [] *mut c_void => Memory, |pointer| Memory(pointer.as_ptr());
    ['a] *const c_char => &'a CStr, |pointer| CStr::from_ptr(pointer.as_ptr());
    ['a, T] *const T => &'a T, |pointer| pointer.as_ref();
    ['a, T] *mut T => &'a T, |pointer| pointer.as_ref();
    ['a, T] *mut T => Out<'a, T>, |pointer| Out(NonNull::<T>::cast(pointer).as_mut());
    [T] *const T => Array<T>, |pointer| Array(pointer);
    [T] *mut T => Array<T>, |pointer| Array(pointer);
}

/// Refuses flags with a bit in `unknown`, which is one of the specification's masks.
#[inline(always)]
pub(crate) fn check_flags(flags: u32, unknown: u32) -> Result {
    ensure(flags & unknown == 0, UR_RESULT_ERROR_INVALID_ENUMERATION, "the flags have an unknown bit")
}

/// The first structure tagged `tag` in the chain that starts at `next`.
///
/// # Safety
///
/// `next` is a caller's `pNext`, and `T` is the structure that `tag` stands for.
#[inline]
pub(crate) unsafe fn find_chained<'a, T>(mut next: *const c_void, tag: ur_structure_type_t) -> Option<&'a T> {
    // SAFETY: Every structure of a chain starts with a tag and the next pointer.
    while let Some(base) = unsafe { next.cast::<ur_base_desc_t>().as_ref() } {
        if base.stype == tag {
            // SAFETY: The tag gives the type.
            return Some(unsafe { &*next.cast() });
        }
        next = base.pNext;
    }
    None
}

/// Answers a call that takes room for some handles and also gives their number. Returns how many it wrote.
///
/// # Safety
///
/// The caller passed `list` with the length `room`.
pub(crate) unsafe fn report_list<T: Copy>(
    all: &[T],
    room: u32,
    list: Option<Array<T>>,
    count: Option<Out<u32>>,
) -> Result<usize> {
    ensure(room != 0 || list.is_none(), UR_RESULT_ERROR_INVALID_SIZE, "the list has room for no entry")?;
    if let Some(mut count) = count {
        count.set(all.len() as u32)?;
    }
    let Some(list) = list else { return Ok(0) };
    let written = all.len().min(room as usize);
    // SAFETY: The list has room for `written` entries.
    unsafe { list.write(&all[..written]) };
    Ok(written)
}
