//! Memory whose free waits for work to finish.

mod after_work;

pub(crate) use after_work::AfterWork;

use crate::Result;
use crate::context::ContextInner;

#[derive(Default)]
pub(crate) struct State {}

/// Returns to the pools every block whose work has finished, without waiting. Says whether there was any.
/// The caller holds no lock.
pub(crate) fn reclaim(_context: &ContextInner) -> bool {
    false
}

/// Frees a block once the kernels that might reach it indirectly have finished.
pub(crate) unsafe fn free_after_kernels(_context: &ContextInner, _pointer: *mut u8) -> Result<()> {
    Err(crate::Error::Unsupported { feature: "indirect-access tracking" })
}

pub(crate) fn shut_down(_context: &ContextInner) {}

/// A plain free of a block that inherited stamps, or that tracked kernels might still reach.
pub(crate) fn free_later(context: &ContextInner, block: crate::memory::Waiting) {
    block.release(context);
}
