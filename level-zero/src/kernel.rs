//! Kernels, and the state that their next launch takes with it.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;
use std::{fmt, mem, ptr};

use crate::call::{sized_text, text};
use crate::sys::{self, Api, ze_kernel_handle_t};
use crate::{Module, Ownership, Result};

/// A kernel. The setters borrow it mutably, because the driver allows only one at a time.
pub struct Kernel {
    api: &'static Api,
    raw: ze_kernel_handle_t,
    ownership: Ownership,
    module: Module,
}

// SAFETY: A kernel is tied to no thread.
unsafe impl Send for Kernel {}
// SAFETY: The calls made through a shared reference are queries, which may overlap.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// Makes a kernel from a function of a module.
    ///
    /// # Errors
    ///
    /// The module has no such kernel, or is not linked yet.
    pub fn new(module: &Module, name: &CStr) -> Result<Self> {
        let (api, mut raw) = (module.context().api(), ptr::null_mut());
        let descriptor = tagged!(ze_kernel_desc_t, ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: name.as_ptr());
        // SAFETY: The module is live, and the kernel that the call returns is ours.
        unsafe {
            call!(api.zeKernelCreate(module.raw(), &descriptor, &mut raw))?;
            Ok(Self::adopt(module, raw, Ownership::Owned))
        }
    }

    /// Wraps a kernel that was made elsewhere.
    ///
    /// # Safety
    ///
    /// `raw` is a kernel of `module`, and nobody else changes it during a call on the result. Nobody else destroys it
    /// while the result lives, nor at all if it is [`Ownership::Owned`].
    pub unsafe fn adopt(module: &Module, raw: ze_kernel_handle_t, ownership: Ownership) -> Self {
        Self { api: module.context().api(), raw, ownership, module: module.clone() }
    }

    /// Sets an argument to `size` bytes at `value`. A null `value` gives a null pointer or that much local memory.
    ///
    /// # Errors
    ///
    /// The kernel has no such argument, or one of another size.
    ///
    /// # Safety
    ///
    /// `value` is null or readable, and a pointer in it is one that the driver may look up.
    #[inline]
    pub unsafe fn set_argument(&mut self, index: u32, size: usize, value: *const c_void) -> Result<()> {
        let api = self.api;
        // SAFETY: The caller vouches for the value.
        unsafe { call!(api.zeKernelSetArgumentValue(self.raw, index, size, value)) }
    }

    /// The bytes that an argument takes, if the driver has Intel's `zexKernelGetArgumentSize` and the kernel has it.
    pub fn argument_size(&self, index: u32) -> Option<u32> {
        type GetArgumentSize = unsafe extern "C" fn(ze_kernel_handle_t, u32, *mut u32) -> sys::ze_result_t;
        const KERNEL_HANDLE: u32 = 11;
        let (driver, mut size) = (self.module.context().driver(), 0);
        let get = driver.extension_function(c"zexKernelGetArgumentSize")?;
        // SAFETY: This is the type that Intel's header gives the name. The handle is live, and the output writable.
        let result = unsafe {
            let get = mem::transmute::<NonNull<c_void>, GetArgumentSize>(get);
            get(driver.unwrap_handle(KERNEL_HANDLE, self.raw), index, &raw mut size)
        };
        (result == sys::ZE_RESULT_SUCCESS).then_some(size)
    }

    /// Sets how many work-items a group has.
    ///
    /// # Errors
    ///
    /// The kernel or the device does not allow that size.
    pub fn set_group_size(&mut self, [x, y, z]: [u32; 3]) -> Result<()> {
        let api = self.api;
        // SAFETY: The handle is live, and borrowed mutably.
        unsafe { call!(api.zeKernelSetGroupSize(self.raw, x, y, z)) }
    }

    /// Sets what is added to every global identifier.
    ///
    /// # Errors
    ///
    /// The driver lacks the extension.
    pub fn set_global_offset(&mut self, [x, y, z]: [u32; 3]) -> Result<()> {
        let api = self.api;
        // SAFETY: The handle is live, and borrowed mutably.
        unsafe { call!(api.zeKernelSetGlobalOffsetExp(self.raw, x, y, z)) }
    }

    /// Says which types of memory, as `ZE_KERNEL_INDIRECT_ACCESS_FLAG_*` bits, it reaches other than by an argument.
    ///
    /// # Errors
    ///
    /// `zeKernelSetIndirectAccess` fails.
    pub fn set_indirect_access(&mut self, flags: sys::ze_kernel_indirect_access_flags_t) -> Result<()> {
        let api = self.api;
        // SAFETY: The handle is live, and borrowed mutably.
        unsafe { call!(api.zeKernelSetIndirectAccess(self.raw, flags)) }
    }

    /// Says how the cache is best shared out, as `ZE_CACHE_CONFIG_FLAG_*` bits.
    ///
    /// # Errors
    ///
    /// `zeKernelSetCacheConfig` fails.
    pub fn set_cache_config(&mut self, flags: sys::ze_cache_config_flags_t) -> Result<()> {
        let api = self.api;
        // SAFETY: The handle is live, and borrowed mutably.
        unsafe { call!(api.zeKernelSetCacheConfig(self.raw, flags)) }
    }

    /// The driver's choice of a group size that divides a global size.
    ///
    /// # Errors
    ///
    /// `zeKernelSuggestGroupSize` fails.
    pub fn suggest_group_size(&self, global: [u32; 3]) -> Result<[u32; 3]> {
        let (api, [mut x, mut y, mut z]) = (self.api, [1; 3]);
        // SAFETY: The handle is live, and the outputs are writable.
        unsafe {
            call!(api.zeKernelSuggestGroupSize(self.raw, global[0], global[1], global[2], &mut x, &mut y, &mut z))
        }?;
        Ok([x, y, z])
    }

    /// The most groups, of the size last set, that a cooperative launch may have.
    ///
    /// # Errors
    ///
    /// `zeKernelSuggestMaxCooperativeGroupCount` fails.
    pub fn max_cooperative_groups(&self) -> Result<u32> {
        let (api, mut count) = (self.api, 0);
        // SAFETY: The handle is live, and the output is writable.
        unsafe { call!(api.zeKernelSuggestMaxCooperativeGroupCount(self.raw, &mut count)) }?;
        Ok(count)
    }

    /// The kernel's properties, as the driver gives them.
    ///
    /// # Errors
    ///
    /// `zeKernelGetProperties` fails.
    pub fn properties(&self) -> Result<sys::ze_kernel_properties_t> {
        let api = self.api;
        let mut properties = tagged!(ze_kernel_properties_t, ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES);
        // SAFETY: The handle is live, and the structure is the one that the call fills.
        unsafe { call!(api.zeKernelGetProperties(self.raw, &mut properties)) }?;
        Ok(properties)
    }

    /// The kernel's name.
    ///
    /// # Errors
    ///
    /// `zeKernelGetName` fails.
    pub fn name(&self) -> Result<String> {
        let api = self.api;
        // SAFETY: `text` is null or has room for `size` bytes.
        sized_text(|size, text| unsafe { call!(api.zeKernelGetName(self.raw, size, text)) })
    }

    /// The attributes that its source declares, separated by spaces.
    ///
    /// # Errors
    ///
    /// `zeKernelGetSourceAttributes` fails.
    pub fn attributes(&self) -> Result<String> {
        let (api, mut size) = (self.api, 0);
        // SAFETY: Without a buffer, the call only writes the size.
        unsafe { call!(api.zeKernelGetSourceAttributes(self.raw, &mut size, ptr::null_mut())) }?;
        let mut bytes: Vec<c_char> = vec![0; size as usize + 1];
        // SAFETY: The call takes the address of a pointer to `size` bytes.
        unsafe { call!(api.zeKernelGetSourceAttributes(self.raw, &mut size, &mut bytes.as_mut_ptr())) }?;
        Ok(text(&bytes))
    }

    /// The native handle.
    #[inline]
    pub fn raw(&self) -> ze_kernel_handle_t {
        self.raw
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        if self.ownership == Ownership::Owned {
            // SAFETY: The kernel is ours, and whoever launched it promised to keep it until the device is done.
            self.module.context().release(|api| unsafe { call!(api.zeKernelDestroy(self.raw)) });
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.raw).finish()
    }
}
