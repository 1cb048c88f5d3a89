//! Blocks of every kind and size that notice when they are given to a second owner.

use std::ptr::NonNull;
use std::thread::{self, ThreadId};

use fastrand::Rng;
use ur_context::{AllocOptions, Context, MemoryKind, Place, Result};

pub(crate) struct Block {
    start: NonNull<u8>,
    size: usize,
    /// What its first eight bytes hold, if it is small and the host can write it.
    mark: Option<u64>,
    thread: ThreadId,
}

// SAFETY: The value owns its block, which any thread may use and free.
unsafe impl Send for Block {}

impl Block {
    /// Sizes are spread evenly over the powers of two: up to 1 MiB, and for one block in 64 from there to 32 MiB.
    pub(crate) fn allocate(context: &Context, rng: &mut Rng) -> Result<Self> {
        let place = any_place(context, rng);
        let least = 1 << if rng.u8(..64) == 0 { rng.u32(20..25) } else { rng.u32(3..20) };
        let size = rng.usize(least..2 * least);
        let align = if rng.u8(..16) == 0 { 1 << rng.u32(..=16) } else { 1 };
        let start = if rng.u16(..4096) == 0 {
            context.allocate_with(place, size, &AllocOptions::new().with_align(align).with_exclusive(true))
        } else {
            context.allocate(place, size, align)
        }?;
        assert!(start.addr().get().is_multiple_of(align.max(256)));

        // Large blocks start anywhere, so marks on them would keep adding new pages to the resident set.
        let mark = (place.kind() != MemoryKind::Device && size < 1 << 20).then(|| rng.u64(..));
        if let Some(mark) = mark {
            // SAFETY: The host can reach the block, which is aligned and has at least eight bytes.
            unsafe { start.cast().write(mark) };
        }
        Ok(Self { start, size, mark, thread: thread::current().id() })
    }

    pub(crate) fn is_this_threads(&self) -> bool {
        self.thread == thread::current().id()
    }

    pub(crate) fn free(self, context: &Context) -> Result<()> {
        let info = context.block_info(self.start.as_ptr().wrapping_add(self.size - 1)).expect("the block is live");
        assert_eq!((info.base, info.size), (self.start, self.size));
        if let Some(mark) = self.mark {
            // SAFETY: `allocate` wrote these bytes.
            assert_eq!(unsafe { self.start.cast::<u64>().read() }, mark, "another owner wrote to the block");
        }
        // SAFETY: No command has been given the block.
        unsafe { context.free(self.start.as_ptr()) }
    }
}

pub(crate) fn any_place<'a>(context: &'a Context, rng: &mut Rng) -> Place<'a> {
    let kind = match rng.u8(..16) {
        0 => MemoryKind::Shared,
        1 => MemoryKind::SharedReadOnly,
        2..6 => MemoryKind::Host,
        _ => MemoryKind::Device,
    };
    Place::new(kind, &context.devices()[rng.usize(..context.devices().len())])
}
