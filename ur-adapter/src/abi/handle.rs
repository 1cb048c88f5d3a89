//! Handles and their reference counts.
//!
//! A handle points to an [`Object`] inside an `Arc`. Each reference that the caller holds is one strong count, and
//! so is each child's hold on its parent. The count that queries report is the caller's references alone.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use process_sync::Birth;
use ur_sys::*;

use super::failure::{Failure, Result, ensure};
use crate::release::{DISPATCH, Dispatch};

/// A type that callers reach through one kind of handle.
pub(crate) trait Handled: Send + Sync + 'static {
    /// What that handle points to, in C's view.
    type Opaque;
}

/// A value with the header that the loader expects of every handle.
#[repr(C)]
pub(crate) struct Object<T> {
    dispatch: &'static Dispatch,
    references: AtomicU32,
    birth: Birth,
    value: T,
}

pub(crate) type Owned<T> = Arc<Object<T>>;

impl<T: Handled> Object<T> {
    /// An object to which the caller has no reference yet.
    pub(crate) fn new(value: T) -> Owned<T> {
        Self::with_references(0, value)
    }

    fn with_references(references: u32, value: T) -> Owned<T> {
        Arc::new(Self { dispatch: &DISPATCH, references: AtomicU32::new(references), birth: Birth::now(), value })
    }

    /// A new object, and the caller's first reference to it.
    pub(crate) fn create(value: T) -> *mut T::Opaque {
        Arc::into_raw(Self::with_references(1, value)).cast_mut().cast()
    }

    /// Gives the caller a reference.
    pub(crate) fn hand_out(self: Arc<Self>) -> *mut T::Opaque {
        self.count_up();
        Arc::into_raw(self).cast_mut().cast()
    }

    /// The handle, without a new reference.
    pub(crate) fn handle(&self) -> *mut T::Opaque {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// A hold that keeps the object alive and is not one of the caller's references.
    pub(crate) fn hold(&self) -> Owned<T> {
        // SAFETY: Every object is made inside an `Arc`.
        unsafe {
            Arc::increment_strong_count(self);
            Arc::from_raw(self)
        }
    }

    /// Fails in a forked child. Check this before taking a lock, which a thread of the parent may have held.
    pub(crate) fn check_process(&self) -> Result {
        if self.birth.is_inherited() { Err(ur_context::Error::Forked.into()) } else { Ok(()) }
    }

    pub(crate) fn references(&self) -> u32 {
        self.references.load(Ordering::Relaxed)
    }

    pub(crate) fn count_up(&self) {
        self.references.fetch_add(1, Ordering::Relaxed);
    }

    /// Takes one off the caller's count, unless that is zero.
    pub(crate) fn count_down(&self) -> bool {
        self.references.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1)).is_ok()
    }

    /// The object behind a required handle.
    ///
    /// # Safety
    ///
    /// The handle is null, or stays live for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn from_handle<'a>(handle: *mut T::Opaque) -> Result<&'a Self> {
        // SAFETY: A live handle of this kind points to an `Object<T>`.
        unsafe { handle.cast::<Self>().as_ref() }.ok_or_else(Failure::null_handle)
    }

    /// The objects behind a list of required handles.
    ///
    /// # Safety
    ///
    /// Each handle is null, or stays live for `'a`.
    pub(crate) unsafe fn from_handles<'a>(handles: &[*mut T::Opaque]) -> Result<Vec<&'a Self>> {
        // SAFETY: Each handle is null, or stays live for `'a`.
        handles.iter().map(|&handle| unsafe { Self::from_handle(handle) }).collect()
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

pub(crate) fn retain<T: Handled>(object: &Object<T>) -> Result {
    object.hold().hand_out();
    Ok(())
}

/// A handle whose reference the caller gives up. It is no Rust reference, since the object may end during the call.
pub(crate) struct Released<T>(*const Object<T>);

impl<T: Handled> super::argument::Argument<*mut T::Opaque> for Released<T> {
    unsafe fn check(raw: *mut T::Opaque) -> Result<Self> {
        if raw.is_null() { Err(Failure::null_handle()) } else { Ok(Self(raw.cast())) }
    }
}

pub(crate) fn release<T: Handled>(Released(object): Released<T>) -> Result {
    // SAFETY: The caller's contract: the handle is live.
    let (counted, birth) = unsafe { ((*object).count_down(), (*object).birth) };
    ensure(counted, UR_RESULT_ERROR_INVALID_OPERATION, "the handle has been released more often than retained")?;
    // A forked child leaves its parent's objects alone.
    if !birth.is_inherited() {
        // SAFETY: The reference that was just counted down owned one strong count.
        unsafe { Arc::decrement_strong_count(object) };
    }
    Ok(())
}

/// Makes `&Object<$Type>` the checked form of a required handle, and an `Option` of it that of an optional one.
macro_rules! handled {
    ($Type:ty, $Opaque:ty) => {
        impl $crate::abi::Handled for $Type {
            type Opaque = $Opaque;
        }

        impl $crate::abi::Argument<*mut $Opaque> for &$crate::abi::Object<$Type> {
            #[inline(always)]
            unsafe fn check(raw: *mut $Opaque) -> $crate::abi::Result<Self> {
                // SAFETY: An entry point's caller passes null, or a handle that outlives the call.
                unsafe { $crate::abi::Object::from_handle(raw) }
            }
        }

        impl $crate::abi::Argument<*mut $Opaque> for Option<&$crate::abi::Object<$Type>> {
            #[inline(always)]
            unsafe fn check(raw: *mut $Opaque) -> $crate::abi::Result<Self> {
                // SAFETY: A live handle of this kind points to such an object.
                Ok(unsafe { raw.cast::<$crate::abi::Object<$Type>>().as_ref() })
            }
        }
    };
}

pub(crate) use handled;
