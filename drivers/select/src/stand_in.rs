//! The controls of the stand-in GPU, which `tools/with-stand-in-gpu` preloads under Intel's driver.

use std::ffi::{CStr, c_void};
use std::mem::transmute_copy;

/// `tools/stand-in-gpu/control.cpp` says what each does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StandIn {
    pub(crate) hold: extern "C" fn() -> u64,
    pub(crate) seal: extern "C" fn(u64),
    pub(crate) release: extern "C" fn(u64),
    pub(crate) wait_until_idle: extern "C" fn(),
    pub(crate) lose: extern "C" fn(),
}

impl StandIn {
    /// `None` unless this process runs over the stand-in.
    pub(crate) fn find() -> Option<Self> {
        // SAFETY: The stand-in defines each of these functions with the type of its field, and is never unloaded.
        unsafe {
            Some(Self {
                hold: function(c"stand_in_gpu_hold")?,
                seal: function(c"stand_in_gpu_seal")?,
                release: function(c"stand_in_gpu_release")?,
                wait_until_idle: function(c"stand_in_gpu_wait_until_idle")?,
                lose: function(c"stand_in_gpu_lose")?,
            })
        }
    }
}

/// # Safety
///
/// If the process has a symbol of that name, `F` is a pointer to a function of its type.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: The name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    // SAFETY: The caller vouches for the type.
    (!address.is_null()).then(|| unsafe { transmute_copy::<*mut c_void, F>(&address) })
}
