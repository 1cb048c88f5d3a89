//! Shares allocations between processes. A memory file stands for the dma-buf, and an IPC handle starts with its
//! descriptor, as on Intel's driver.

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;

use zectx_front::{Address, DeviceId, Error, IpcHandle, MemoryKind, Result};

use super::{Allocation, DEVICE_TAG, Memory, PAGE};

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

impl Memory {
    /// The handle of the allocation that holds `address`. Its descriptor stays open until the free.
    pub(crate) fn export(&self, address: Address) -> Result<IpcHandle> {
        let allocation = self.find(address).ok_or(Error::INVALID_ARGUMENT)?;
        let info = allocation.info;
        // Only the driver's own allocations are charged for; opened blocks and virtual ranges are not.
        let own = allocation._charge.is_some() && info.kind != MemoryKind::Shared;
        let pages = allocation.pages.as_ref().filter(|_| own).ok_or(Error::UNSUPPORTED_FEATURE)?;
        let _engines_paused = self.in_place.write();
        Ok(encode(pages.share()?, info.kind, (info.base & !DEVICE_TAG) - pages.range.start, info.size, info.id))
    }

    pub(crate) fn open(&self, device: DeviceId, handle: &IpcHandle) -> Result<Address> {
        let (kind, device) =
            if word(handle, 2) == 0 { (MemoryKind::Device, Some(device)) } else { (MemoryKind::Host, None) };
        self.map_descriptor(descriptor_of(handle)?, kind, device, word(handle, 3) as usize, word(handle, 4) as usize)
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
