//! What the biased lock's protocol is made of. The loom tests put their own versions in its place.

pub(super) use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, compiler_fence};
pub(super) use std::thread::yield_now;

use rustix::thread::{CpuSet, MembarrierCommand, membarrier, sched_getaffinity, sched_setaffinity};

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
pub(crate) fn light_fence() {
    compiler_fence(SeqCst);
}

const UNKNOWN: u8 = 0;
const OFFERED: u8 = 1;
const REFUSED: u8 = 2;
/// Not a `OnceLock`, which a fork during the registration would leave locked in the child.
static MEMBARRIER: AtomicU8 = AtomicU8::new(UNKNOWN);

/// The other half: every running thread of the process passes a full fence.
pub(crate) fn heavy_fence() -> bool {
    if can_open() && membarrier(MembarrierCommand::PrivateExpedited).is_ok() {
        return true;
    }
    // A seccomp filter may have been installed since the start.
    MEMBARRIER.store(REFUSED, Relaxed);
    visit_every_processor().is_ok()
}

/// Runs this thread on each processor in turn. Whichever thread ran there has then been switched out, and a switch is
/// a full fence.
#[cold]
fn visit_every_processor() -> rustix::io::Result<()> {
    let before = sched_getaffinity(None)?;
    let (mut every, only) = (CpuSet::new(), |processor| {
        let mut set = CpuSet::new();
        set.set(processor);
        set
    });
    (0..CpuSet::MAX_CPU).for_each(|processor| every.set(processor));
    // The kernel cuts the set down to the processors that the process may use, which other threads may be on.
    let visited = sched_setaffinity(None, &every).and_then(|()| sched_getaffinity(None)).and_then(|usable| {
        let mut usable = (0..CpuSet::MAX_CPU).filter(|&processor| usable.is_set(processor));
        usable.try_for_each(|processor| sched_setaffinity(None, &only(processor)))
    });
    sched_setaffinity(None, &before).and(visited)
}

/// Whether the heavy fence is cheap. If not, biased locks stay shut, and their owners take the mutex.
pub(crate) fn can_open() -> bool {
    if MEMBARRIER.load(Relaxed) == UNKNOWN {
        let is_offered = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        MEMBARRIER.store(if is_offered { OFFERED } else { REFUSED }, Relaxed);
    }
    MEMBARRIER.load(Relaxed) == OFFERED
}
