//! Shares allocations between processes. A memory file stands for the dma-buf, and an IPC handle starts with its
//! descriptor, as on Intel's driver.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Weak};

use zectx_front::{Address, DeviceId, Error, IpcHandle, MemoryKind, Quirk, Result};

use super::pages::{Pages, exhausted};
use super::{Allocation, DEVICE_TAG, Memory, PAGE, POOLING};

const MAGIC: u64 = u64::from_le_bytes(*b"zectxipc");

/// The eight words of a handle: descriptor, magic, host or not, offset, size, allocation id, process id, and zero.
fn encode(descriptor: RawFd, kind: MemoryKind, offset: usize, size: usize, id: u64) -> IpcHandle {
    let host = u64::from(kind == MemoryKind::Host);
    let words = [descriptor as u64, MAGIC, host, offset as u64, size as u64, id, std::process::id().into(), 0];
    std::array::from_fn(|byte| words[byte / 8].to_le_bytes()[byte % 8])
}

fn word(handle: &IpcHandle, index: usize) -> u64 {
    u64::from_le_bytes(handle.as_chunks().0[index])
}

pub(crate) fn descriptor_of(handle: &IpcHandle) -> Result<RawFd> {
    if word(handle, 1) == MAGIC { Ok(word(handle, 0) as RawFd) } else { Err(Error::INVALID_ARGUMENT) }
}

/// A handle that opens a whole descriptor as device memory.
pub(crate) fn handle_for(descriptor: RawFd) -> Result<IpcHandle> {
    Ok(encode(descriptor, MemoryKind::Device, 0, borrow(descriptor)?.1, 0))
}

/// The caller's descriptor, and the size of its file.
fn borrow<'call>(descriptor: RawFd) -> Result<(BorrowedFd<'call>, usize)> {
    if descriptor < 0 {
        return Err(Error::INVALID_ARGUMENT);
    }
    // SAFETY: The caller keeps it open during the call. If it is not open at all, `fstat` says so.
    let file = unsafe { BorrowedFd::borrow_raw(descriptor) };
    Ok((file, rustix::fs::fstat(file).map_err(|_| Error::INVALID_ARGUMENT)?.st_size as usize))
}

/// The descriptor that all IPC handles into one pool share.
pub(super) struct PoolExport {
    pool: Weak<Pages>,
    descriptor: OwnedFd,
    /// The handles taken, less the puts and the frees in the pool since.
    count: usize,
}

impl PoolExport {
    pub(super) fn is_of(&self, pool: &Arc<Pages>) -> bool {
        self.pool.as_ptr() == Arc::as_ptr(pool)
    }
}

impl Memory {
    /// The pool that holds an allocation, if the driver has pools.
    pub(super) fn pool_of<'a>(&self, allocation: &'a Allocation) -> Option<&'a Arc<Pages>> {
        let may_be_pooled = self.topology.info.has_quirk(Quirk::PooledAllocations) && allocation.info.size <= POOLING.0;
        allocation
            .pages
            .as_ref()
            .filter(|pages| may_be_pooled && !allocation.is_imported() && pages.range.len() == POOLING.1)
    }

    fn export_pool(&self, pool: &Arc<Pages>) -> Result<RawFd> {
        let mut exports = self.pool_exports.lock();
        exports.retain(|export| export.pool.strong_count() > 0);
        if let Some(export) = exports.iter_mut().find(|export| export.is_of(pool)) {
            export.count += 1;
            return Ok(export.descriptor.as_raw_fd());
        }
        let descriptor = borrow(pool.share()?)?.0.try_clone_to_owned().map_err(exhausted)?;
        let number = descriptor.as_raw_fd();
        exports.push(PoolExport { pool: Arc::downgrade(pool), descriptor, count: 1 });
        Ok(number)
    }

    /// Counts one handle of a pool as given back. The last closes the descriptor.
    pub(super) fn count_put(&self, is_meant: impl Fn(&PoolExport) -> bool) {
        self.pool_exports.lock().retain_mut(|export| {
            export.count -= usize::from(is_meant(export));
            export.count > 0
        });
    }

    pub(crate) fn put(&self, handle: &IpcHandle) -> Result {
        let descriptor = descriptor_of(handle)?;
        self.count_put(|export| export.descriptor.as_raw_fd() == descriptor);
        Ok(())
    }

    /// The handle of the allocation that holds `address`. Its descriptor stays open until the free, unless it is a pool's.
    pub(crate) fn export(&self, address: Address) -> Result<IpcHandle> {
        let allocation = self.find(address).ok_or(Error::INVALID_ARGUMENT)?;
        let info = allocation.info;
        // Only the driver's own allocations are charged for; opened blocks and virtual ranges are not.
        let own = !allocation.is_imported() && info.kind != MemoryKind::Shared;
        let pages = allocation.pages.as_ref().filter(|_| own).ok_or(Error::UNSUPPORTED_FEATURE)?;
        let _engines_paused = self.in_place.write();
        let descriptor = self.pool_of(&allocation).map_or_else(|| pages.share(), |pool| self.export_pool(pool))?;
        Ok(encode(descriptor, info.kind, (info.base & !DEVICE_TAG) - pages.range.start, info.size, info.id))
    }

    pub(crate) fn open(&self, device: DeviceId, handle: &IpcHandle) -> Result<Address> {
        let (kind, device) =
            if word(handle, 2) == 0 { (MemoryKind::Device, Some(device)) } else { (MemoryKind::Host, None) };
        let (number, exporter) = (descriptor_of(handle)?, word(handle, 6));
        let fetch = || File::options().read(true).write(true).open(format!("/proc/{exporter}/fd/{number}"));
        let fetches = self.topology.info.has_quirk(Quirk::FetchesIpcDescriptors);
        let fetched = fetches.then(fetch).transpose().map_err(|_| Error::INVALID_ARGUMENT)?;
        let descriptor = fetched.as_ref().map_or(number, File::as_raw_fd);
        self.map_descriptor(descriptor, kind, device, word(handle, 3) as usize, word(handle, 4) as usize)
    }

    /// Maps a part of a file at a new address. The mapping outlives the descriptor.
    pub(super) fn map_descriptor(
        &self,
        descriptor: RawFd,
        kind: MemoryKind,
        device: Option<DeviceId>,
        offset: usize,
        size: usize,
    ) -> Result<Address> {
        let (file, file_size) = borrow(descriptor)?;
        let end =
            offset.checked_add(size).filter(|&end| size > 0 && end <= file_size).ok_or(Error::INVALID_ARGUMENT)?;
        let pages = self.space.reserve(end, PAGE)?;
        pages.reservation().map_file(pages.range.clone(), file, 0)?;
        let info = self.describe(kind, device, pages.range.start + offset, size);
        Ok(self.insert(Allocation { info, pages: Some(Arc::new(pages)), mappings: None, _charge: None }))
    }
}
