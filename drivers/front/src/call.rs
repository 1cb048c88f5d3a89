//! The frame around every entry point, and one helper for each C idiom.
//!
//! The helpers that take pointers share one contract: each pointer is null, or is what the Level Zero specification
//! demands of that argument, for the length of the call.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::time::Duration;
use std::{iter, slice};

use level_zero_sys::*;
use smallvec::SmallVec;

use crate::handle::{Instance, Kind};
use crate::{Backend, DeviceId, DeviceInfo, Error, Extension, Misuse, Result, Timeout, api_version};

/// Defines entry points. The first parameter names the [`Call`], and the second is the handle that leads to the
/// instance. A body may rely on the specification's contract for its call, and on nothing else.
macro_rules! entry_points {
    ($(fn $name:ident($call:ident, $first:ident: $handle:ty $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {
        $(#[allow(non_snake_case, unused_unsafe, clippy::too_many_arguments)]
        pub(crate) unsafe extern "C" fn $name<B: $crate::Backend>($first: $handle $(, $argument: $type)*) -> ze_result_t {
            // SAFETY: The C caller keeps the specification's contract, which is all that `run` and the body need.
            unsafe { $crate::call::Call::<B>::run(stringify!($name), $first.cast(), #[inline(always)] |$call| $body) }
        })*
    };
}

pub(crate) use entry_points;

/// Turns a result, or a panic, into a C result.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> ze_result_t {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => ZE_RESULT_SUCCESS,
        Ok(Err(error)) => error.code(),
        Err(_) => ZE_RESULT_ERROR_UNKNOWN,
    }
}

/// One call in progress.
pub(crate) struct Call<'a, B: Backend> {
    name: &'static str,
    pub(crate) instance: &'a Instance<B>,
}

impl<B: Backend> Clone for Call<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for Call<'_, B> {}

impl<'a, B: Backend> Call<'a, B> {
    #[inline(always)]
    pub(crate) unsafe fn run(name: &'static str, first: *mut (), body: impl FnOnce(Self) -> Result) -> ze_result_t {
        guard(
            #[inline(always)]
            || {
                let header = NonNull::new(first.cast()).ok_or(Error::INVALID_NULL_HANDLE)?;
                // SAFETY: The handle is one of this driver's, by the module's contract.
                let call = Self { name, instance: unsafe { Instance::of(header) } };
                call.backend().enter(name)?;
                body(call)
            },
        )
    }

    #[inline]
    pub(crate) fn backend(self) -> &'a B {
        &self.instance.backend
    }

    #[inline]
    pub(crate) fn refuse(self, misuse: Misuse) -> Error {
        std::hint::cold_path();
        self.backend().misused(self.name, misuse);
        misuse.error()
    }

    /// Refuses a call that came with API 1.`minor`, on an older driver.
    #[inline]
    pub(crate) fn since(self, minor: u32) -> Result {
        if self.backend().info().api_version >= api_version(1, minor) {
            Ok(())
        } else {
            Err(Error::UNSUPPORTED_FEATURE)
        }
    }

    pub(crate) fn has(self, extension: Extension) -> bool {
        self.backend().info().has(extension)
    }

    pub(crate) fn needs(self, extension: Extension) -> Result {
        if self.has(extension) { Ok(()) } else { Err(Error::UNSUPPORTED_FEATURE) }
    }

    /// Refuses flags or an enumerator above the last that is defined.
    #[inline]
    pub(crate) fn at_most(self, value: u32, last: u32) -> Result<u32> {
        if value <= last { Ok(value) } else { Err(self.refuse(Misuse::UnknownFlags)) }
    }

    #[inline]
    pub(crate) unsafe fn get<K: Kind<B>>(self, handle: *mut K) -> Result<&'a K::Object> {
        // SAFETY: By the module's contract.
        unsafe { self.instance.resolve(handle) }.map_err(|misuse| self.refuse(misuse))
    }

    #[inline]
    pub(crate) unsafe fn optional<K: Kind<B>>(self, handle: *mut K) -> Result<Option<&'a K::Object>> {
        // SAFETY: By the module's contract.
        if handle.is_null() { Ok(None) } else { unsafe { self.get(handle) }.map(Some) }
    }

    /// Resolves an array of handles, and keeps `part` of each object.
    #[inline]
    pub(crate) unsafe fn all<K: Kind<B, Object: 'a>, T>(
        self,
        handles: *mut *mut K,
        count: u32,
        part: impl Fn(&'a K::Object) -> T,
    ) -> Result<SmallVec<[T; 8]>> {
        let mut parts = SmallVec::new();
        // SAFETY: By the module's contract.
        for &handle in unsafe { self.slice(handles, count as usize) }? {
            // SAFETY: Each element is null or a handle, by the module's contract.
            parts.push(part(unsafe { self.get(handle) }?));
        }
        Ok(parts)
    }

    pub(crate) unsafe fn device(self, handle: ze_device_handle_t) -> Result<DeviceId> {
        // SAFETY: By the module's contract.
        unsafe { self.get(handle) }.copied()
    }

    pub(crate) unsafe fn device_info(self, handle: ze_device_handle_t) -> Result<&'a DeviceInfo> {
        // SAFETY: By the module's contract.
        Ok(&self.backend().info().devices[unsafe { self.device(handle) }?])
    }

    #[inline]
    pub(crate) unsafe fn read<T>(self, pointer: *const T) -> Result<&'a T> {
        // SAFETY: By the module's contract.
        unsafe { pointer.as_ref() }.ok_or_else(|| self.refuse(Misuse::NullPointer))
    }

    /// Reads a structure that starts with `stype`.
    pub(crate) unsafe fn descriptor<T>(self, pointer: *const T, stype: ze_structure_type_t) -> Result<&'a T> {
        // SAFETY: By the module's contract, and every descriptor starts like `ze_base_desc_t`.
        let (descriptor, base) = unsafe { (self.read(pointer)?, &*pointer.cast::<ze_base_desc_t>()) };
        if B::CHECKS_HANDLES && base.stype != stype { Err(self.refuse(Misuse::StructureType)) } else { Ok(descriptor) }
    }

    #[inline]
    pub(crate) unsafe fn slice<T>(self, pointer: *const T, count: usize) -> Result<&'a [T]> {
        if count == 0 {
            return Ok(&[]);
        }
        self.address(pointer)?;
        // SAFETY: By the module's contract.
        Ok(unsafe { slice::from_raw_parts(pointer, count) })
    }

    pub(crate) unsafe fn string(self, pointer: *const c_char) -> Result<&'a CStr> {
        self.address(pointer)?;
        // SAFETY: By the module's contract.
        Ok(unsafe { CStr::from_ptr(pointer) })
    }

    #[inline]
    pub(crate) fn address<T>(self, pointer: *const T) -> Result<usize> {
        if pointer.is_null() { Err(self.refuse(Misuse::NullPointer)) } else { Ok(pointer.expose_provenance()) }
    }

    /// Checks `output`, and only then computes what it receives, so that a refused call has no effect.
    #[inline]
    pub(crate) unsafe fn answer<T>(self, output: *mut T, value: impl FnOnce() -> Result<T>) -> Result {
        self.address(output)?;
        let value = value()?;
        // SAFETY: By the module's contract.
        unsafe { output.write(value) };
        Ok(())
    }

    /// Fills a properties structure and keeps its `stype` and `pNext`.
    pub(crate) unsafe fn properties<T>(self, output: *mut T, value: T) -> Result {
        self.address(output)?;
        let base = output.cast::<ze_base_properties_t>();
        // SAFETY: By the module's contract, and every properties structure starts like `ze_base_properties_t`.
        unsafe {
            let kept = base.read();
            output.write(value);
            base.write(kept);
        }
        Ok(())
    }

    #[inline]
    pub(crate) unsafe fn create<K: Kind<B>>(
        self,
        output: *mut *mut K,
        object: impl FnOnce() -> Result<K::Object>,
    ) -> Result {
        // SAFETY: By the module's contract.
        unsafe { self.answer(output, || Ok(self.instance.adopt(object()?))) }
    }

    #[inline]
    pub(crate) unsafe fn destroy<K: Kind<B, Object: 'a>>(
        self,
        handle: *mut K,
        destroy: impl FnOnce(&K::Object) -> Result,
    ) -> Result {
        // SAFETY: By the module's contract, which also says that no other call uses an object being destroyed.
        unsafe {
            destroy(self.get(handle)?)?;
            self.instance.release(handle).map_err(|misuse| self.refuse(misuse))
        }
    }
}

/// The count-then-fill idiom. `write` stores one item.
pub(crate) unsafe fn enumerate<T>(
    count: *mut u32,
    output: *mut T,
    items: impl ExactSizeIterator<Item = T>,
    write: impl Fn(*mut T, T) -> Result,
) -> Result {
    // SAFETY: By the module's contract.
    let count = unsafe { count.as_mut() }.ok_or(Error::INVALID_NULL_POINTER)?;
    let room = if output.is_null() { 0 } else { *count as usize };
    if *count == 0 || *count as usize > items.len() {
        *count = items.len() as u32;
    }
    items.take(room).enumerate().try_for_each(|(index, item)| write(output.wrapping_add(index), item))
}

/// [`enumerate`] for items without `stype` and `pNext`.
pub(crate) unsafe fn list<T>(count: *mut u32, output: *mut T, items: impl ExactSizeIterator<Item = T>) -> Result {
    // SAFETY: By the module's contract. `enumerate` stays within the caller's count.
    unsafe {
        enumerate(count, output, items, |slot, item| {
            slot.write(item);
            Ok(())
        })
    }
}

/// The size-then-fill idiom for bytes.
pub(crate) unsafe fn copy_out(size: *mut usize, output: *mut u8, bytes: &[u8]) -> Result {
    // SAFETY: By the module's contract.
    let size = unsafe { size.as_mut() }.ok_or(Error::INVALID_NULL_POINTER)?;
    if output.is_null() || *size == 0 {
        *size = bytes.len();
        return Ok(());
    }
    *size = bytes.len().min(*size);
    // SAFETY: The caller has room for `size` bytes.
    unsafe { output.copy_from_nonoverlapping(bytes.as_ptr(), *size) };
    Ok(())
}

/// The structures of a `pNext` chain, with their types.
pub(crate) unsafe fn chain(next: *const c_void) -> impl Iterator<Item = (ze_structure_type_t, *mut c_void)> {
    let mut next = next.cast_mut();
    iter::from_fn(move || {
        // SAFETY: By the module's contract, each link is null or starts like `ze_base_properties_t`.
        let base = unsafe { next.cast::<ze_base_properties_t>().as_ref() }?;
        Some((base.stype, std::mem::replace(&mut next, base.pNext)))
    })
}

/// Text as a C array, cut to leave room for its NUL.
pub(crate) fn text<const N: usize>(text: &[u8]) -> [c_char; N] {
    std::array::from_fn(|index| if index + 1 < N { text.get(index).map_or(0, |&byte| byte as c_char) } else { 0 })
}

#[inline]
pub(crate) fn timeout(nanoseconds: u64) -> Timeout {
    (nanoseconds != u64::MAX).then(|| Duration::from_nanos(nanoseconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_unknown_error() {
        assert_eq!(guard(|| panic!("in a back end")), ZE_RESULT_ERROR_UNKNOWN);
    }

    #[test]
    fn text_that_is_too_long_keeps_its_terminator() {
        assert_eq!(text::<3>(b"abcdef").map(|byte| byte as u8), *b"ab\0");
    }
}
