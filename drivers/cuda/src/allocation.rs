//! One allocation of device, pinned or managed memory, or one registered host range.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use level_zero_sys::*;
use rustix::param::page_size;
use zectx_front::{Address, AllocationDesc, AllocationInfo, DeviceId, Error, MemoryKind, Result};

use crate::gpu::Gpu;
use crate::ipc::Export;
use crate::sys::{self, Calls, Status, output};

/// The page size reported for device and managed memory.
const DEVICE_PAGE: u64 = 64 << 10;

/// Describes memory under an identity that no other has had.
pub(crate) fn describe(kind: MemoryKind, device: Option<DeviceId>, base: Address, size: usize) -> AllocationInfo {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let page_size = if kind == MemoryKind::Host { page_size() as u64 } else { DEVICE_PAGE };
    AllocationInfo { kind, device, base, size, id: NEXT_ID.fetch_add(1, Ordering::Relaxed), page_size }
}

/// What CUDA handed out, which goes back on drop.
pub(crate) struct Block {
    pub(crate) gpu: &'static Gpu,
    pub(crate) address: Address,
    release: GiveBack,
}

/// The call that gives a block back. Those for host memory take a pointer, and the others a number.
pub(crate) type GiveBack = unsafe fn(&Calls, Address) -> Status;

// SAFETY: A block calls this once, with the address that `cuMemAlloc` or `cuMemAllocManaged` gave.
const FREE: GiveBack = |cu, address| unsafe { (cu.cuMemFree_v2)(address) };
// SAFETY: A block calls this once, with the address that `cuMemHostAlloc` gave.
const FREE_HOST: GiveBack = |cu, address| unsafe { (cu.cuMemFreeHost)(sys::pointer(address)) };
// SAFETY: A block calls this once, with the address that it registered.
const UNREGISTER: GiveBack = |cu, address| unsafe { (cu.cuMemHostUnregister)(sys::pointer(address)) };

impl Block {
    /// # Safety
    ///
    /// `release` is the call that gives `address` back, and nothing else will.
    pub(crate) unsafe fn new(gpu: &'static Gpu, address: Address, release: GiveBack) -> Self {
        Self { gpu, address, release }
    }

    fn allocate(gpu: &'static Gpu, kind: MemoryKind, size: usize) -> Result<Self> {
        let (_current, cu) = (gpu.enter()?, gpu.cu);
        // SAFETY: A context is current, the outputs are valid, and each kind is paired with its own release.
        unsafe {
            let (address, release) = match kind {
                MemoryKind::Device => (output(|out| (cu.cuMemAlloc_v2)(out, size)), FREE),
                MemoryKind::Shared => {
                    (output(|out| (cu.cuMemAllocManaged)(out, size, sys::CU_MEM_ATTACH_GLOBAL)), FREE)
                }
                MemoryKind::Host => {
                    let address = output(|out| (cu.cuMemHostAlloc)(out, size, sys::HOST_FOR_ALL_DEVICES));
                    (address.map(<*mut _>::expose_provenance).map_err(on_host), FREE_HOST)
                }
            };
            Ok(Self::new(gpu, address?, release))
        }
    }

    /// CUDA takes no alignment, and aligns large blocks well. So padding is only the second attempt.
    fn allocate_aligned(gpu: &'static Gpu, kind: MemoryKind, size: usize, alignment: usize) -> Result<Self> {
        let exact = Self::allocate(gpu, kind, size)?;
        if exact.address.is_multiple_of(alignment) {
            return Ok(exact);
        }
        drop(exact);
        Self::allocate(gpu, kind, size.checked_add(alignment).ok_or(Error::UNSUPPORTED_SIZE)?)
    }

    /// Gives the block back, and says whether that worked.
    pub(crate) fn release(self) -> Result {
        std::mem::ManuallyDrop::new(self).give_back()
    }

    fn give_back(&self) -> Result {
        let _current = self.gpu.enter()?;
        // SAFETY: The block is ours, and this runs once.
        unsafe { (self.release)(self.gpu.cu, self.address) }.check()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let _ = self.give_back();
    }
}

/// CUDA has one code for running out of either memory.
fn on_host(error: Error) -> Error {
    if error == Error::OUT_OF_DEVICE_MEMORY { Error::OUT_OF_HOST_MEMORY } else { error }
}

pub(crate) struct Allocation {
    pub(crate) info: AllocationInfo,
    pub(crate) export: Option<Export>,
    dma_buf: Option<OwnedFd>,
    pub(crate) block: Block,
}

impl Allocation {
    pub(crate) fn new(gpu: &'static Gpu, desc: &AllocationDesc) -> Result<Self> {
        check(gpu, desc)?;
        let (block, base) = match desc.import_host {
            Some((address, size)) => (register(gpu, address, size)?, address),
            None => {
                // A dma-buf covers whole host pages.
                let unit = if desc.export != 0 { page_size() } else { 1 };
                let size = desc.size.checked_next_multiple_of(unit).ok_or(Error::UNSUPPORTED_SIZE)?;
                let alignment = desc.alignment.max(unit);
                let block = Block::allocate_aligned(gpu, desc.kind, size, alignment)?;
                let base = block.address.next_multiple_of(alignment);
                (block, base)
            }
        };
        Ok(Self { info: describe(desc.kind, desc.device, base, desc.size), export: None, dma_buf: None, block })
    }

    /// The allocation's dma-buf, which is made once and closed with it.
    pub(crate) fn dma_buf(&mut self, types: ze_external_memory_type_flags_t) -> Result<RawFd> {
        let gpu = self.block.gpu;
        if self.info.kind != MemoryKind::Device || types == 0 || types & !gpu.info.export_types != 0 {
            return Err(Error::UNSUPPORTED_FEATURE);
        }
        if let Some(fd) = &self.dma_buf {
            return Ok(fd.as_raw_fd());
        }
        let (_current, size) = (gpu.enter()?, self.info.size.next_multiple_of(page_size()));
        // SAFETY: The output is a descriptor, which on success is new and ours. CUDA checks the range.
        let fd = unsafe {
            let export = gpu.cu.cuMemGetHandleForAddressRange;
            let kind = sys::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
            OwnedFd::from_raw_fd(output(|fd: *mut RawFd| export(fd.cast(), self.info.base, size, kind, 0))?)
        };
        Ok(self.dma_buf.insert(fd).as_raw_fd())
    }

    /// Closes the descriptors, and then frees the memory.
    pub(crate) fn free(self) -> Result {
        drop((self.export, self.dma_buf));
        self.block.release()
    }
}

fn check(gpu: &Gpu, desc: &AllocationDesc) -> Result {
    if desc.size == 0 || (desc.size as u64 > gpu.info.max_allocation && !desc.relaxed_limits) {
        return Err(Error::UNSUPPORTED_SIZE);
    }
    if desc.alignment != 0 && !desc.alignment.is_power_of_two() {
        return Err(Error::UNSUPPORTED_ALIGNMENT);
    }
    // CUDA would oversubscribe managed memory, and page for ever instead of failing.
    if desc.kind != MemoryKind::Host && desc.size as u64 > gpu.info.memory_size {
        return Err(Error::OUT_OF_DEVICE_MEMORY);
    }
    let cannot_export =
        desc.export & !gpu.info.export_types != 0 || (desc.export != 0 && desc.kind == MemoryKind::Shared);
    let cannot_import = desc.import_fd.is_some() || (desc.import_host.is_some() && desc.kind != MemoryKind::Host);
    if cannot_export || cannot_import { Err(Error::UNSUPPORTED_FEATURE) } else { Ok(()) }
}

fn register(gpu: &'static Gpu, address: Address, size: usize) -> Result<Block> {
    let _current = gpu.enter()?;
    // SAFETY: Registration pins pages without touching them, and CUDA checks the range.
    unsafe {
        (gpu.cu.cuMemHostRegister_v2)(sys::pointer(address), size, sys::HOST_FOR_ALL_DEVICES)
            .check()
            .map_err(on_host)?;
        Ok(Block::new(gpu, address, UNREGISTER))
    }
}
