//! The exporting side.
//!
//! A driver allocation has one driver handle for as long as any of its blocks is exported. Each export pins the
//! allocation, and lets go only after it has given up its share of that handle.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use process_sync::{Birth, Mutex};

use super::IpcHandle;
use super::handle::{Allocation, FileId, Process};
use crate::memory::Pin;
use crate::{Context, Device, Error, MemoryKind, Result, ranks};

/// By the serial number of the driver allocation.
type Exports = HashMap<u64, Exported>;

struct Exported {
    /// A handle for each tile that the allocation lies on.
    parts: Vec<level_zero::IpcExport>,
    file: FileId,
    users: usize,
}

/// An exported block. Until this is dropped, its driver allocation stays, even if the block is freed.
///
/// Drop it once the other processes have closed the block.
pub struct IpcExport {
    share: Share,
    _context: Context,
}

/// One user of a driver allocation's handle. It does not hold the context, and must end before the context's memory.
pub(super) struct Share {
    handle: IpcHandle,
    exports: Arc<Mutex<Exports>>,
    birth: Birth,
    _pin: Pin,
}

impl Context {
    /// Exports a host or device block, from `start` to its end.
    ///
    /// Whoever opens it can reach its whole driver allocation, and so its neighbours in the pool. To prevent that,
    /// make the block [exclusive](crate::AllocOptions).
    ///
    /// # Errors
    ///
    /// `start` is in no live block of this context, the block is shared memory, or the driver refuses.
    ///
    /// # Safety
    ///
    /// Other processes touch nothing but this block, only while it is live, and never while this process has a
    /// reference to its bytes.
    pub unsafe fn export_ipc(&self, start: *const u8) -> Result<IpcExport> {
        // SAFETY: The caller's promise is the same.
        Ok(IpcExport { share: unsafe { Share::new(self, start) }?, _context: self.clone() })
    }
}

impl Share {
    /// The caller promises what [`Context::export_ipc`] asks.
    pub(super) unsafe fn new(context: &Context, start: *const u8) -> Result<Self> {
        let (pin, block) = Exportable::find(context, start)?;
        let serial = context.memory().residency().serial_of(pin.base());
        let serial = serial.ok_or(Error::InvalidPointer { address: start.addr(), reason: "is not pool memory" })?;
        let table = context.attachments()?.get(|| Arc::new(Mutex::new(ranks::SHARING, Exports::new())));
        let mut exports = table.lock();
        let exported = match exports.entry(serial) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                // SAFETY: This is a driver allocation's base, and each user of the handle pins that allocation.
                let parts = unsafe { level_zero::IpcExport::of_each_tile(context.native(), pin.base()) }?;
                if parts.iter().any(|part| part.handle().descriptor() < 0) {
                    return Err(Error::Unsupported { feature: "an IPC handle that holds a file descriptor" });
                } else if parts.len() > 2 {
                    return Err(Error::Unsupported { feature: "exporting memory that lies on more than two tiles" });
                }
                tracing::debug!(base = ?pin.base(), size = pin.size(), "exported a driver allocation");
                entry.insert(Exported { file: FileId::of(parts[0].handle().descriptor()), parts, users: 0 })
            }
        };
        exported.users += 1;
        let (base, on_host) = (pin.base().addr().get(), block.kind == MemoryKind::Host);
        let handle = IpcHandle {
            allocation: Allocation { process: Process::current(), serial, base, size: pin.size(), on_host },
            driver_handle: exported.parts[0].handle(),
            second_tile: exported.parts.get(1).map(|part| part.handle().descriptor()),
            file: exported.file,
            offset: block.offset,
            size: block.size,
        };
        Ok(Self { handle, exports: Arc::clone(table), birth: Birth::now(), _pin: pin })
    }

    pub(super) fn handle(&self) -> &IpcHandle {
        &self.handle
    }
}

/// The part of a block that is to be exported.
pub(crate) struct Exportable {
    pub(crate) kind: MemoryKind,
    pub(crate) device: Option<Device>,
    /// From the base of the driver allocation.
    pub(crate) offset: usize,
    pub(crate) size: usize,
}

impl Exportable {
    pub(crate) fn find(context: &Context, start: *const u8) -> Result<(Pin, Self)> {
        context.scope().check_process()?;
        let not_live = Error::InvalidPointer { address: start.addr(), reason: "is in no live block of this context" };
        let block = context.block_info(start).ok_or(not_live)?;
        if !matches!(block.kind, MemoryKind::Host | MemoryKind::Device) {
            return Err(Error::Unsupported { feature: "exporting shared memory" });
        }
        let size = block.size - (start.addr() - block.base.addr().get());
        let pin = context.memory().pin(start)?;
        let offset = start.addr() - pin.base().addr().get();
        Ok((pin, Self { kind: block.kind, device: block.device, offset, size }))
    }
}

impl IpcExport {
    /// What another process needs to open the block.
    pub fn handle(&self) -> &IpcHandle {
        self.share.handle()
    }

    /// The driver's descriptor for the allocation, to pass on by some other means than [`send`](Self::send).
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: The driver keeps the descriptor open until its handle is put back, which this export delays.
        unsafe { BorrowedFd::borrow_raw(self.handle().driver_handle.descriptor()) }
    }

    /// That descriptor and, if the allocation lies on two tiles, the one for its second half.
    pub(super) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        // SAFETY: The driver keeps it open until its handle is put back, which this export delays.
        let second = self.handle().second_tile.map(|number| unsafe { BorrowedFd::borrow_raw(number) });
        [self.descriptor()].into_iter().chain(second).collect()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if !self.birth.is_inherited()
            && let Entry::Occupied(mut exported) = self.exports.lock().entry(self.handle.allocation.serial)
        {
            exported.get_mut().users -= 1;
            if exported.get().users == 0 {
                exported.remove();
            }
        }
    }
}

impl fmt::Debug for IpcExport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IpcExport").field(self.handle()).finish()
    }
}
