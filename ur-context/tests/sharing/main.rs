//! Memory across devices and processes, free memory, and virtual memory.

mod dma_buf;
mod faults;
mod free_memory;
mod host_import;
mod ipc;
mod ipc_handle;
mod peers;
mod processes;
mod residency;
mod restart;
mod siblings;
mod virtual_memory;

use ur_context::{AllocOptions, Context, Device, Place};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A block that is freed when it is dropped. Every command that the tests give it is waited for.
struct Block {
    start: *mut u8,
    context: Context,
}

impl Block {
    fn new(context: &Context, place: Place<'_>, size: usize) -> Self {
        Self::with(context, place, size, &AllocOptions::new())
    }

    /// A block that is a whole driver allocation.
    fn exclusive(context: &Context, place: Place<'_>, size: usize) -> Self {
        Self::with(context, place, size, &AllocOptions::new().with_exclusive(true))
    }

    fn with(context: &Context, place: Place<'_>, size: usize, options: &AllocOptions) -> Self {
        Self { start: context.allocate_with(place, size, options).unwrap().as_ptr(), context: context.clone() }
    }

    fn export(&self) -> ur_context::IpcExport {
        // SAFETY: The tests take no reference to a block's bytes.
        unsafe { self.context.export_ipc(self.start) }.unwrap()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: The block is ours, and no command is unfinished.
        let freed = unsafe { self.context.free(self.start) };
        assert!(freed.is_ok() || std::thread::panicking(), "{freed:?}");
    }
}

/// `start` is `size` live bytes, as the checked driver verifies.
fn fill(context: &Context, device: &Device, start: *mut u8, size: usize, byte: u8) {
    // SAFETY: The bytes are live, and the call waits.
    unsafe { context.fill_now(device, start, &[byte], size) }.unwrap();
}

/// Whether `device` reads `byte` in each of `size` live bytes.
fn holds(context: &Context, device: &Device, start: *const u8, size: usize, byte: u8) -> bool {
    let mut bytes = vec![!byte; size];
    // SAFETY: The bytes are live, and the call waits.
    unsafe { context.copy_now(device, bytes.as_mut_ptr(), start, size) }.unwrap();
    bytes == vec![byte; size]
}
