//! What the lock's protocol is made of. The loom tests put their own versions in its place.

pub(super) use std::hint::spin_loop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
pub(super) use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::atomic::{AtomicUsize, compiler_fence};
use std::thread;

use rustix::thread::futex::{self, Flags, Timespec};
use rustix::thread::{MembarrierCommand, membarrier};

/// How often a thread looks at a taken lock before it sleeps.
pub(super) const SPINS: u32 = 100;

/// The mark of a lock with sleepers, and so the number of releases without any after which releases are plain again.
/// A heavy fence interrupts the process's other threads, and this keeps it rare.
pub(super) const SLEEPERS: u32 = 1 << 16;

/// Whether the first thread to ask could run on more than two cores.
pub(super) fn has_many_cores() -> bool {
    // Not a `OnceLock`, which a fork could leave half set.
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        CORES.store(thread::available_parallelism().map_or(1, usize::from), Relaxed);
    }
    CORES.load(Relaxed) > 2
}

/// The holder's half of a full fence, which costs no instruction.
#[inline(always)]
pub(super) fn light_fence() {
    compiler_fence(SeqCst);
}

/// The other half: the kernel makes every running thread of the process pass a full fence. A sandbox may refuse it.
pub(super) fn heavy_fence() -> bool {
    // Only a process's first registration does any work.
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
        && membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}

/// Sleeps until woken, unless `word` no longer holds `value`. It may also end for no reason.
pub(super) fn sleep(word: &AtomicU32, value: u32) {
    // Every error means "look again", which the caller does.
    let _ = futex::wait(word, Flags::PRIVATE, value, None);
}

/// As [`sleep`], for a thread that cannot count on being woken.
pub(super) fn nap(word: &AtomicU32, value: u32) {
    let _ = futex::wait(word, Flags::PRIVATE, value, Some(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 }));
}

pub(super) fn wake_one(word: &AtomicU32) {
    // It fails only for an address that is not ours.
    let _ = futex::wake(word, Flags::PRIVATE, 1);
}
