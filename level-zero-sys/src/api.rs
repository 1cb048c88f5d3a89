//! The table through which every driver call goes, and how the system's loader fills it.

use std::ffi::c_void;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::bindings::*;

const LOADER: &str = "libze_loader.so.1";

/// The loader's own `zelLoaderTranslateHandle`. Its first argument is the kind of handle, with 0 for a driver.
type TranslateHandle = Option<unsafe extern "C" fn(u32, *mut c_void, *mut *mut c_void) -> ze_result_t>;

macro_rules! entry_points {
    ($($name:ident: $pointer:ty,)*) => {
        /// Level Zero's entry points. One that the loader or the driver lacks is `None`.
        ///
        /// A loader exports every call that it knows, whatever the driver offers, so choose newer calls by the
        /// driver's version and extensions as well.
        #[derive(Clone, Default)]
        #[non_exhaustive]
        #[allow(non_snake_case)]
        pub struct Api {
            $(#[doc = concat!("`", stringify!($name), "`")] pub $name: $pointer,)*
            /// `zelLoaderTranslateHandle`, which gives the driver's own handle for one that the loader has wrapped.
            pub zelLoaderTranslateHandle: TranslateHandle,
        }

        impl Api {
            fn resolve(loader: &Library) -> Self {
                Self {
                    // SAFETY: The type is the one that the headers give this symbol, and the loader is never closed.
                    $($name: unsafe { loader.get::<$pointer>(stringify!($name)) }.ok().and_then(|symbol| *symbol),)*
                    // SAFETY: The type is the one that `ze_loader.h` gives this symbol, and the loader is never closed.
                    zelLoaderTranslateHandle: unsafe { loader.get::<TranslateHandle>("zelLoaderTranslateHandle") }
                        .ok()
                        .and_then(|symbol| *symbol),
                }
            }
        }
    };
}

include!("entry_points.rs");

impl Api {
    /// Opens the system's loader, `libze_loader.so.1`, once for the process. A failure is not remembered.
    ///
    /// The loader stays open until the process ends, since objects may be released from exit handlers.
    ///
    /// # Errors
    ///
    /// The dynamic linker cannot find or load the library.
    pub fn load() -> Result<&'static Self, LoadError> {
        static SYSTEM: OnceLock<Api> = OnceLock::new();
        if let Some(api) = SYSTEM.get() {
            return Ok(api);
        }
        // SAFETY: The loader's initialisers only set up its own state, and may run on any thread.
        let loader = unsafe { Library::open(Some(LOADER), RTLD_NOW | RTLD_LOCAL) }.map_err(LoadError::from_linker)?;
        let api = Self::resolve(&loader);
        std::mem::forget(loader);
        Ok(SYSTEM.get_or_init(|| api))
    }
}

/// The Level Zero loader could not be opened.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the Level Zero loader is missing ({reason}); install it (Debian and Ubuntu: libze1, Fedora: oneapi-level-zero) \
     or add its folder to LD_LIBRARY_PATH"
)]
pub struct LoadError {
    reason: String,
}

impl LoadError {
    fn from_linker(error: libloading::Error) -> Self {
        let cause: &dyn std::error::Error = &error;
        Self { reason: cause.source().unwrap_or(cause).to_string() }
    }
}
