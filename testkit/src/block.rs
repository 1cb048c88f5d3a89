//! One owned block of any memory type, which is freed in the way that it was allocated.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use ur_context::{AllocOptions, Context, Device, Place};

use crate::{BufferError, MemoryType};

#[derive(Debug)]
pub(crate) struct Block {
    start: NonNull<u8>,
    owner: Owner,
}

#[derive(Debug)]
enum Owner {
    Heap(Layout),
    Pool(Context),
}

// SAFETY: The block is owned, may be freed from any thread, and is reached only through its owner's borrows.
unsafe impl Send for Block {}
// SAFETY: A shared reference gives no way to write the block.
unsafe impl Sync for Block {}

impl Block {
    /// A block of zeros. `layout` is not empty.
    pub(crate) fn zeroed(
        context: &Context,
        device: &Device,
        memory: MemoryType,
        layout: Layout,
        exportable: bool,
    ) -> Result<Self, BufferError> {
        let place = match memory {
            MemoryType::Host => return Self::on_heap(layout),
            MemoryType::RegHost => Place::Host,
            MemoryType::Device => Place::Device(device),
            MemoryType::Shared => Place::Shared(device),
        };
        let options =
            AllocOptions::new().with_align(layout.align()).with_exclusive(exportable).with_exportable(exportable);
        let block =
            Self { start: context.allocate_with(place, layout.size(), &options)?, owner: Owner::Pool(context.clone()) };
        // SAFETY: The block is ours and has this size, and the host may write every type but device memory.
        unsafe {
            match memory {
                MemoryType::Device => context.fill_now(device, block.as_ptr(), &[0], layout.size())?,
                _ => block.start.write_bytes(0, layout.size()),
            }
        }
        Ok(block)
    }

    fn on_heap(layout: Layout) -> Result<Self, BufferError> {
        // SAFETY: The layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        Ok(Self { start: start.ok_or(BufferError::HeapExhausted { size: layout.size() })?, owner: Owner::Heap(layout) })
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: The block came from this owner, and whoever gave its address to a command has waited for that.
        unsafe {
            match &self.owner {
                Owner::Heap(layout) => alloc::dealloc(self.as_ptr(), *layout),
                // Only a failing driver or a fork makes this fail, and a destructor can do nothing about either.
                Owner::Pool(context) => drop(context.free(self.as_ptr())),
            }
        }
    }
}
