//! What the gate's protocol is made of. The loom tests put their own versions in its place.

pub(super) use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, compiler_fence};
pub(super) use std::thread::yield_now;

use rustix::thread::{MembarrierCommand, membarrier};

pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(super) fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline(always)]
    pub(super) fn with_mut<R>(&self, f: impl FnOnce(*mut T) -> R) -> R {
        f(self.0.get())
    }
}

/// The owner's half of a full fence, which costs no instruction.
#[inline(always)]
pub(super) fn light_fence() {
    compiler_fence(SeqCst);
}

/// The other half: the kernel makes every running thread of the process pass a full fence.
pub(super) fn heavy_fence() -> bool {
    membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}

/// Whether the kernel offers the heavy fence. Without it gates stay shut, and their owners take the lock.
pub(crate) fn can_open() -> bool {
    const UNKNOWN: u8 = 0;
    const YES: u8 = 1;
    const NO: u8 = 2;
    // Not a `OnceLock`, which a fork during the registration would leave locked in the child.
    static OFFERED: AtomicU8 = AtomicU8::new(UNKNOWN);
    if OFFERED.load(Relaxed) == UNKNOWN {
        OFFERED.store(if membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok() { YES } else { NO }, Relaxed);
    }
    OFFERED.load(Relaxed) == YES
}
