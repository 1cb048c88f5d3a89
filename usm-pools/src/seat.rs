//! Gives each running thread a small number of its own, its seat, which indexes every pool's table of caches.
//!
//! A thread asks for the seat that its thread pointer hashes to. The hot path then only compares that seat's holder
//! with a register, and touches no thread-local storage, which costs a call in a shared library. A thread gives its
//! seat up when it exits, and the next holder takes over the caches that go with it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Threads beyond this many go without caches.
pub(crate) const SEATS: usize = 512;
const VACANT: usize = 0;

static HOLDERS: [AtomicUsize; SEATS] = [const { AtomicUsize::new(VACANT) }; SEATS];

thread_local! {
    static TICKET: Ticket = Ticket::claim();
}

struct Ticket(Option<usize>);

impl Ticket {
    fn claim() -> Self {
        let thread = thread_pointer();
        let mut seats = (0..SEATS).map(|step| (preferred_by(thread) + step) % SEATS);
        Self(seats.find(|&seat| HOLDERS[seat].compare_exchange(VACANT, thread, Acquire, Relaxed).is_ok()))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(seat) = self.0 {
            HOLDERS[seat].store(VACANT, Release);
        }
    }
}

/// This thread's seat, if it holds the one that it prefers.
#[inline(always)]
pub(crate) fn preferred() -> Option<usize> {
    let thread = thread_pointer();
    let seat = preferred_by(thread);
    (HOLDERS[seat].load(Relaxed) == thread).then_some(seat)
}

/// This thread's seat, claimed on first use. There is none once its thread-local storage is gone.
#[inline]
pub(crate) fn current() -> Option<usize> {
    preferred().or_else(|| TICKET.try_with(|ticket| ticket.0).ok().flatten())
}

#[inline(always)]
fn preferred_by(thread: usize) -> usize {
    thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SEATS.ilog2())
}

/// A number that is not zero and that no other running thread has.
#[cfg(all(target_arch = "x86_64", not(miri)))]
#[inline(always)]
fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: The x86-64 ABI keeps the address of the thread's control block in that block's first word, unchanged
    // while the thread runs.
    unsafe { std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, pure, preserves_flags)) };
    pointer
}

/// A number that is not zero and that no other running thread has.
#[cfg(not(all(target_arch = "x86_64", not(miri))))]
#[inline(always)]
fn thread_pointer() -> usize {
    thread_local!(static ANCHOR: u8 = const { 0 });
    ANCHOR.with(|anchor| std::ptr::from_ref(anchor).addr())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn threads_that_run_together_have_different_seats() {
        let together = Barrier::new(64);
        let sit = || (current().unwrap(), together.wait()).0;
        let seats: HashSet<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..64).map(|_| scope.spawn(sit)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(seats.len(), 64);
    }

    #[test]
    fn threads_that_come_and_go_never_run_out_of_seats() {
        for extra_pages in 0..SEATS + 100 {
            let builder = thread::Builder::new().stack_size((64 + 4 * extra_pages) << 10);
            assert!(builder.spawn(current).unwrap().join().unwrap().is_some());
        }
    }
}
