//! Lets a driver's shared library stand in for the Level Zero loader, on a machine that has none.
//!
//! A loader's job is to export each call by its name and pass it to a driver. With one driver and no layers, that is
//! one jump. [`export_driver!`](crate::export_driver) uses this, on x86-64, which is where Intel's runtime exists.

pub use level_zero_sys::Api;

use crate::export::{Library, get_drivers, get_sysman_drivers, init, init_drivers, init_sysman};

/// All the entry points of a shared library.
pub const fn api<L: Library>() -> Api {
    let mut api = crate::tables::api::<L::Backend>();
    api.zeInit = Some(init::<L>);
    api.zeInitDrivers = Some(init_drivers::<L>);
    api.zeDriverGet = Some(get_drivers::<L>);
    api.zesInit = Some(init_sysman::<L>);
    api.zesDriverGet = Some(get_sysman_drivers::<L>);
    api
}

/// Exports each entry point of a [`Library`] under its own name.
#[doc(hidden)]
#[macro_export]
macro_rules! export_loader {
    (@calls $($name:ident)*) => {
        // SAFETY: The jump leaves the arguments and the return address as they are, and its target is the function
        // that the caller's header declares under this name.
        $(#[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            ::std::arch::naked_asm!(
                "jmp qword ptr [rip + {api} + {slot}]",
                api = sym API,
                slot = const ::std::mem::offset_of!($crate::loader::Api, $name),
            )
        })*
    };
    ($library:ident) => {
        #[cfg(target_arch = "x86_64")]
        mod loader {
            use $crate::export_loader;

            static API: $crate::loader::Api = $crate::loader::api::<super::$library>();

            // Intel's adapters have a part of the loader linked in, which crashes unless it finds these two. The rest of
            // the loader's private interface is not here, so both say that it has not started.
            #[unsafe(no_mangle)]
            extern "C" fn zeLoaderInit() -> u32 {
                $crate::Error::UNINITIALIZED.code()
            }

            #[unsafe(no_mangle)]
            extern "C" fn zelLoaderGetVersionsInternal(_count: *mut usize, _versions: *mut ()) -> u32 {
                $crate::Error::UNINITIALIZED.code()
            }

            export_loader! { @calls zeInit zeInitDrivers zeDriverGet zesInit zesDriverGet }
            $crate::with_calls!(export_loader);
        }
    };
}
