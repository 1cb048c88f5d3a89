//! The part of the CUDA driver API that this crate calls, resolved from `libcuda.so.1` at run time.
//!
//! `bindings.rs` has the calls and constants that this crate names, each call by its versioned symbol. After naming
//! another, run `tools/regenerate-bindings`.

use std::ffi::{c_uint, c_void};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use zectx_front::{Address, Error, Result};

/// A context, stream, event, module, function, graph or linker. CUDA lets any thread use them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(usize);

impl Handle {
    pub(crate) const NULL: Self = Self(0);
}

/// `CUresult`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(crate) struct Status(pub(crate) c_uint);

impl Status {
    pub(crate) const NOT_FOUND: Self = Self(500);

    /// The Level Zero result that means the same.
    #[inline(always)]
    pub(crate) fn check(self) -> Result {
        if self.0 == 0 { Ok(()) } else { self.failure() }
    }

    #[cold]
    fn failure(self) -> Result {
        Err(match self.0 {
            1 | 400 | 712 | 713 => Error::INVALID_ARGUMENT,
            2 => Error::OUT_OF_DEVICE_MEMORY,
            // Not initialised, as in a forked child, or already shut down.
            3 | 4 => Error::UNINITIALIZED,
            46 => Error::NOT_AVAILABLE,
            200 | 209 | 300 => Error::INVALID_NATIVE_BINARY,
            218 | 221 | 222 => Error::MODULE_BUILD_FAILURE,
            217 | 801 => Error::UNSUPPORTED_FEATURE,
            600 => Error::NOT_READY,
            701 | 720 => Error::INVALID_GROUP_SIZE_DIMENSION,
            // Faults of the device or a kernel, after which the process can do no more with CUDA.
            214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 => Error::DEVICE_LOST,
            800 => Error::INSUFFICIENT_PERMISSIONS,
            _ => Error::UNKNOWN,
        })
    }
}

/// Host memory as the calls take it.
pub(crate) fn pointer(address: Address) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(address)
}

/// Runs a call that has one output.
pub(crate) fn output<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut value = T::default();
    call(&raw mut value).check()?;
    Ok(value)
}

/// `CU_DEVICE_CPU`, a macro with a cast, which bindgen leaves out.
pub(crate) const DEVICE_CPU: CUdevice = -1;
/// These are the same bits for allocation and registration.
pub(crate) const HOST_FOR_ALL_DEVICES: c_uint = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;

macro_rules! calls {
    ($(pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> CUresult;)*) => {
        pub(crate) struct Calls {
            $(pub(crate) $name: unsafe extern "C" fn($($type),*) -> Status,)*
        }

        impl Calls {
            pub(super) fn resolve(library: &Library) -> std::result::Result<Self, &'static str> {
                // SAFETY: Each type is the one that `cuda.h` gives the symbol, and the library is never closed.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)* }) }
            }
        }
    };
}

#[allow(unused, nonstandard_style, unreachable_pub, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    use super::{Address as CUdeviceptr, Library, Status, Status as CUresult};
    use super::{Handle as CUlinkState, Handle as CUmodule, Handle as CUstream};
    use super::{Handle as CUgraph, Handle as CUgraphExec, Handle as CUgraphNode, Handle as CUkernel};
    use super::{Handle as CUarray, Handle as CUcontext, Handle as CUevent, Handle as CUfunction};

    include!("bindings.rs");
}

pub(crate) use self::bindings::*;

impl Calls {
    /// Opens the library for the rest of the process.
    pub(crate) fn load() -> std::result::Result<Self, crate::OpenError> {
        // SAFETY: The library's initialisers only set up its own state.
        let library = unsafe { Library::open(Some("libcuda.so.1"), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
            let error: &dyn std::error::Error = &error;
            crate::OpenError::NoLibrary(error.source().unwrap_or(error).to_string())
        })?;
        Self::resolve(&std::mem::ManuallyDrop::new(library)).map_err(crate::OpenError::TooOld)
    }
}
