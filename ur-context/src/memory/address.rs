//! An address that may cross threads.

use std::ptr::NonNull;

/// The start of some memory, which may be a device's. It is kept and passed on, but not read through.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address(pub(crate) NonNull<u8>);

// SAFETY: It is only a number, and the driver takes it on any thread.
unsafe impl Send for Address {}
// SAFETY: It is only a number, and never changes.
unsafe impl Sync for Address {}

impl Address {
    pub(crate) fn at(self, offset: usize) -> NonNull<u8> {
        self.0.map_addr(|address| address.saturating_add(offset))
    }
}
