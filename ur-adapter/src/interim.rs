//! What `ur-context` is about to offer.

use ur_context::{Context, Event, Result};

pub(crate) trait Ranges {
    fn holds_range(&self, start: *const u8, size: usize) -> bool;
}

impl Ranges for Context {
    #[inline(always)]
    fn holds_range(&self, start: *const u8, size: usize) -> bool {
        let in_any_block = || self.block_info(start).map(|block| block.base.addr().get() + block.size - start.addr());
        let room = if size < 64 << 10 { self.bytes_from(start) } else { in_any_block() };
        size.wrapping_sub(1) < isize::MAX as usize
            && (room.is_none_or(|room| size <= room)
                || self
                    .block_info(start)
                    .is_some_and(|block| self.virtual_access(block.base.as_ptr(), block.size).is_ok()))
    }
}

pub(crate) trait Submitted {
    fn submitted_at(&self) -> Result<u64>;
}

impl Submitted for Event {
    fn submitted_at(&self) -> Result<u64> {
        if self.profile()?.is_none() {
            self.wait()?;
        }
        Ok(self.profile()?.map_or(0, |profile| profile.submitted))
    }
}
