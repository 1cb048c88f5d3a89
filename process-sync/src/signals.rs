//! Keeps a library's threads from taking signals that are meant for the program.

use std::mem::MaybeUninit;
use std::ptr;

/// The signals that a thread raises by its own fault. Blocking one would skip the program's handler and kill it.
const FAULTS: [libc::c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// A thread's earlier mask, which it gets back when this is dropped.
struct Restore(libc::sigset_t);

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: The set is one that `pthread_sigmask` wrote.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

/// Runs `start` with all signals blocked but those of faults, so the threads that it starts have them blocked from their
/// first instruction. A program that blocks a signal later, in order to wait for it, then still gets it.
///
/// ```
/// let worker = process_sync::with_signals_blocked(|| std::thread::spawn(|| 1));
/// assert_eq!(worker.join().unwrap(), 1);
/// ```
pub fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    let (mut blocked, mut earlier) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: Both sets are writable, and all zeros is a valid set.
    let _restore = unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in FAULTS {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), earlier.as_mut_ptr());
        Restore(earlier.assume_init())
    };
    start()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_blocked(signal: libc::c_int) -> bool {
        let mut mask = MaybeUninit::zeroed();
        // SAFETY: With no new set the call only writes the current one.
        unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), mask.as_mut_ptr());
            libc::sigismember(mask.as_ptr(), signal) == 1
        }
    }

    #[test]
    fn a_new_thread_takes_only_its_own_faults_and_its_starter_is_as_before() {
        let look = || [libc::SIGTERM, libc::SIGRTMIN(), libc::SIGSEGV].map(is_blocked);
        let before = look();

        let thread = with_signals_blocked(|| std::thread::spawn(look));

        assert_eq!(thread.join().unwrap(), [true, true, false]);
        assert_eq!(look(), before);
    }
}
