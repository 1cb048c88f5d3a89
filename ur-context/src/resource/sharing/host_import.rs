//! The caller's own host memory, pinned so that devices copy it at full speed.
//!
//! Imports never overlap, because releasing one would unmap the pages of the other.

use std::fmt;
use std::ptr::NonNull;

use level_zero::HostImport;
use process_sync::Mutex;

use crate::memory::Listed;
use crate::{Context, Error, Result, ranks};

/// Host memory that counts as [`MemoryKind::Host`](crate::MemoryKind::Host) until this is dropped.
pub struct ImportedHost {
    // Unlisted only once it is released, so that the range cannot be imported twice.
    import: HostImport,
    _listed: Listed,
    _context: Context,
}

/// Held from an import's check for overlap until it is listed.
struct Importing(Mutex<()>);

impl Context {
    /// Pins `size` bytes of ordinary host memory. They keep their address and their contents.
    ///
    /// Whole pages work on any driver that imports memory at all. Other ranges need Intel's own extension.
    ///
    /// # Errors
    ///
    /// The range is empty or overlaps memory that the context already knows, or the driver cannot import it.
    ///
    /// # Safety
    ///
    /// The memory is writable, outlives the result, and is not imported into another context. No unfinished command
    /// uses it when the result is dropped.
    pub unsafe fn import_host(&self, start: *mut u8, size: usize) -> Result<ImportedHost> {
        let is_reused = self.devices().iter().any(|device| device.card().reuses_imported_memory());
        // SAFETY: The caller's promise is the same.
        unsafe { self.import(start, size, is_reused) }
    }

    /// As [`import_host`](Self::import_host), for memory that only copies use. Under Intel's driver, all of the
    /// context's devices can then copy it, and on some cards it may be read-only.
    ///
    /// # Errors
    ///
    /// As [`import_host`](Self::import_host).
    ///
    /// # Safety
    ///
    /// As [`import_host`](Self::import_host), but the memory need only be readable.
    pub unsafe fn import_host_for_copies(&self, start: *mut u8, size: usize) -> Result<ImportedHost> {
        // SAFETY: The caller's promise is the same, and a driver refuses memory that it cannot pin.
        unsafe { self.import(start, size, true) }
    }

    unsafe fn import(&self, start: *mut u8, size: usize, prefers_pinning: bool) -> Result<ImportedHost> {
        let (address, outside) = (start.addr(), self.memory().outside());
        let Importing(importing) = self.attachments()?.get(|| Importing(Mutex::new(ranks::SHARING, ())));
        let start = NonNull::new(start).ok_or(Error::InvalidPointer { address, reason: "is null" })?;
        if size == 0 || address.checked_add(size).is_none() {
            return Err(Error::InvalidSize {
                size,
                reason: "an import needs at least one byte, within the address space",
            });
        }
        let pooled = self.block_info(start.as_ptr()).is_some();
        let _one_at_a_time = importing.lock();
        if pooled || outside.overlaps(address, size) {
            return Err(Error::InvalidPointer { address, reason: "overlaps memory that this context already has" });
        }
        // SAFETY: The caller vouches for the memory, and it overlaps no other import.
        let import = unsafe { import(self.native(), start, size, prefers_pinning) }?;
        Ok(ImportedHost { import, _listed: outside.list(start, size, None), _context: self.clone() })
    }
}

/// The memory is as [`HostImport::pin_range`] requires. With `prefers_pinning`, whole pages are pinned too if the driver
/// can do that.
unsafe fn import(
    native: &level_zero::Context,
    start: NonNull<u8>,
    size: usize,
    prefers_pinning: bool,
) -> Result<HostImport> {
    let whole_pages = (start.addr().get() | size).is_multiple_of(rustix::param::page_size());
    let standard = native.driver().has_extension(level_zero::sys::ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME);
    // SAFETY: The caller vouches for the memory, and only whole pages are mapped.
    let import = unsafe {
        let (map, pin) = (|| HostImport::map_pages(native, start, size), || HostImport::pin_range(native, start, size));
        match (whole_pages && standard, prefers_pinning) {
            (true, true) => pin().or_else(|error| if error.is_unsupported() { map() } else { Err(error) }),
            (true, false) => map(),
            (false, _) => pin(),
        }
    };
    import.map_err(|error| match (error.is_unsupported(), standard && !whole_pages) {
        (true, true) => Error::Unsupported { feature: "importing host memory that is not whole pages" },
        (true, false) => Error::Unsupported { feature: "importing host memory" },
        (false, _) => error.into(),
    })
}

impl fmt::Debug for ImportedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ImportedHost").field(&self.import).finish()
    }
}
