//! Ordinary host memory that the driver has pinned, so that devices copy it without staging.

use std::ffi::c_void;
use std::mem;
use std::ptr::{self, NonNull};

use super::Address;
use crate::sys::{self, ze_driver_handle_t, ze_result_t};
use crate::{Context, Error, Result};

type ImportPointer = unsafe extern "C" fn(ze_driver_handle_t, *mut c_void, usize) -> ze_result_t;
type ReleasePointer = unsafe extern "C" fn(ze_driver_handle_t, *mut c_void) -> ze_result_t;

/// Imported host memory, which dropping releases.
#[derive(Debug)]
pub struct HostImport {
    base: Address,
    /// How an import through Intel's extension ends. The other kind is freed like an allocation.
    release: Option<ReleasePointer>,
    context: Context,
}

impl HostImport {
    /// Maps whole pages as a host allocation, through `ZE_extension_external_memmap_sysmem`.
    ///
    /// # Errors
    ///
    /// The driver lacks the extension, or refuses the memory.
    ///
    /// # Safety
    ///
    /// The range is whole pages of writable memory that overlap no other import and outlive the result. No unfinished
    /// command uses it when the result is dropped.
    pub unsafe fn map_pages(context: &Context, base: NonNull<u8>, size: usize) -> Result<Self> {
        if !context.driver().has_extension(sys::ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME) {
            return Err(Error::new(&"zeMemAllocHost", sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE));
        }
        let pages = tagged!(
            ze_external_memmap_sysmem_ext_desc_t,
            ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC,
            pSystemMemory: base.as_ptr().cast(),
            size: size as u64
        );
        let host =
            tagged!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, pNext: (&raw const pages).cast());
        let (api, mut same_address) = (context.api(), ptr::null_mut());
        // SAFETY: The caller vouches for the range, and both descriptors outlive the call.
        unsafe { call!(api.zeMemAllocHost(context.raw(), &host, size, 0, &mut same_address)) }?;
        Ok(Self { base: Address(base), release: None, context: context.clone() })
    }

    /// Pins any range, through Intel's `zexDriverImportExternalPointer`.
    ///
    /// # Errors
    ///
    /// The driver lacks that call, or refuses the memory.
    ///
    /// # Safety
    ///
    /// As [`map_pages`](Self::map_pages), except that the range may start and end anywhere.
    pub unsafe fn pin_range(context: &Context, base: NonNull<u8>, size: usize) -> Result<Self> {
        const IMPORT: &str = "zexDriverImportExternalPointer";
        let driver = context.driver();
        let (Some(import), Some(release)) = (
            driver.extension_function(c"zexDriverImportExternalPointer"),
            driver.extension_function(c"zexDriverReleaseImportedPointer"),
        ) else {
            return Err(Error::new(&IMPORT, sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE));
        };
        // SAFETY: These are the types that Intel's header gives the two names, and the caller vouches for the range.
        unsafe {
            let import = mem::transmute::<NonNull<c_void>, ImportPointer>(import);
            Error::check(&IMPORT, import(driver.unwrapped(), base.as_ptr().cast(), size))?;
            let release = Some(mem::transmute::<NonNull<c_void>, ReleasePointer>(release));
            Ok(Self { base: Address(base), release, context: context.clone() })
        }
    }
}

impl Drop for HostImport {
    fn drop(&mut self) {
        let (context, base) = (&self.context, self.base.raw());
        // SAFETY: The address was imported in the matching way, and is released once.
        context.release(|api| unsafe {
            match self.release {
                Some(release) => {
                    Error::check(&"zexDriverReleaseImportedPointer", release(context.driver().unwrapped(), base))
                }
                None => call!(api.zeMemFree(context.raw(), base)),
            }
        });
    }
}
