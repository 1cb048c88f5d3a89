//! Blocks as dma-buf descriptors, for registration with a network library.
//!
//! The driver owns the descriptor that it reports, so a [`DmaBuf`] holds a duplicate and closes only that.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;

use level_zero::sys::ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF as DMA_BUF;

use super::ipc::Exportable;
use crate::memory::Pin;
use crate::{Context, Error, Result};

/// The dma-buf of a block's driver allocation. Until this is dropped that allocation stays, even if the block is freed.
pub struct DmaBuf {
    descriptor: OwnedFd,
    offset: usize,
    pin: Pin,
    _context: Context,
}

impl Context {
    /// Exports the driver allocation that holds `start`, a byte of a host or device block.
    ///
    /// A block that was allocated [exportable](crate::AllocOptions) works wherever the device exports dma-bufs. Any
    /// other needs a driver whose IPC descriptors are dma-bufs, as Intel's are, and exposes its neighbours in the pool.
    ///
    /// # Errors
    ///
    /// `start` is in no live block of this context, the block is shared memory, or the driver cannot export it.
    ///
    /// # Safety
    ///
    /// Users of the descriptor touch nothing but this block, only while it is live, and never while this process has a
    /// reference to its bytes.
    pub unsafe fn export_dma_buf(&self, start: *const u8) -> Result<DmaBuf> {
        let (pin, block) = Exportable::find(self, start)?;
        let forms = block.device.as_ref().unwrap_or(&self.devices()[0]).native().external_memory_properties()?;
        let duplicate = if forms.memoryAllocationExportTypes & DMA_BUF == 0 {
            return Err(Error::Unsupported { feature: "dma-buf export" });
        } else if pin.exportable() {
            let original = self.native().dma_buf_descriptor(pin.base())?;
            // SAFETY: The driver keeps the descriptor open until the allocation is freed, which `pin` delays.
            unsafe { BorrowedFd::borrow_raw(original) }.try_clone_to_owned()
        } else if forms.memoryAllocationImportTypes & DMA_BUF != 0 {
            // Such a driver opens an IPC handle by importing its descriptor, which therefore is the dma-buf.
            // SAFETY: The caller's promise covers this export too.
            unsafe { self.export_ipc(start) }?.descriptor().try_clone_to_owned()
        } else {
            return Err(Error::Unsupported { feature: "dma-buf export of a block that was not allocated exportable" });
        };
        let descriptor = duplicate.map_err(|error| Error::system("duplicating a dma-buf descriptor", error))?;
        Ok(DmaBuf { descriptor, offset: block.offset, pin, _context: self.clone() })
    }
}

impl DmaBuf {
    /// The address of the dma-buf's first byte.
    pub fn base(&self) -> NonNull<u8> {
        self.pin.base()
    }

    /// The size of the dma-buf in bytes.
    pub fn size(&self) -> usize {
        self.pin.size()
    }

    /// Where in the dma-buf the exported address lies.
    pub fn offset(&self) -> usize {
        self.offset
    }
}

impl AsFd for DmaBuf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl fmt::Debug for DmaBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("DmaBuf");
        fields.field("descriptor", &self.descriptor).field("base", &self.base()).field("size", &self.size());
        fields.field("offset", &self.offset).finish()
    }
}
