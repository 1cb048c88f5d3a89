//! Gives each running thread a small number of its own, its seat, which indexes every pool's table of caches.
//!
//! A thread asks for the seat that its thread pointer hashes to. The hot path then only compares that seat's holder
//! with a register, and touches no thread-local storage, which costs a call in a shared library. A thread gives its
//! seat up when it exits, and the next holder takes over the caches that go with it.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use crate::cache::ThreadCache;

/// Threads beyond this many go without caches.
pub(crate) const SEATS: usize = 512;
const VACANT: usize = 0;
/// No heap has this id.
pub(crate) const NO_HEAP: u64 = 0;

/// Only its holder writes to a seat that is held.
#[repr(align(64))]
struct Seat {
    holder: AtomicUsize,
    /// The cache that the holder used last, and the id of its heap. Ids are never reused, so whoever has a heap with
    /// this id knows that the cache exists.
    heap: AtomicU64,
    cache: AtomicPtr<ThreadCache>,
}

static ROOM: [Seat; SEATS] = [const {
    Seat { holder: AtomicUsize::new(VACANT), heap: AtomicU64::new(NO_HEAP), cache: AtomicPtr::new(ptr::null_mut()) }
}; SEATS];

thread_local! {
    static TICKET: Ticket = Ticket::claim();
}

struct Ticket(Option<usize>);

impl Ticket {
    fn claim() -> Self {
        let thread = thread_pointer();
        let mut seats = (0..SEATS).map(|step| (preferred_by(thread) + step) % SEATS).filter(|_| watch_forks());
        Self(seats.find(|&seat| ROOM[seat].holder.compare_exchange(VACANT, thread, Acquire, Relaxed).is_ok()))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(seat) = self.0 {
            ROOM[seat].holder.store(VACANT, Release);
        }
    }
}

/// Makes a forked child forget its parent's caches, which spares the hot path a check for `fork` of its own.
fn watch_forks() -> bool {
    extern "C" fn forget_caches() {
        ROOM.iter()
            .filter(|seat| seat.heap.load(Relaxed) != NO_HEAP)
            .for_each(|seat| seat.heap.store(NO_HEAP, Relaxed));
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    // SAFETY: The handler only changes atomics, which a child may do straight after `fork`, and may run twice.
    let watching = WATCHING.load(Acquire) || unsafe { libc::pthread_atfork(None, None, Some(forget_caches)) } == 0;
    WATCHING.fetch_or(watching, Release);
    watching
}

/// The cache that this thread used last, if that is of this heap and the thread holds the seat that it prefers.
#[inline(always)]
pub(crate) fn last_cache(heap: u64) -> Option<NonNull<ThreadCache>> {
    let thread = thread_pointer();
    let seat = &ROOM[preferred_by(thread)];
    let is_ours = seat.holder.load(Relaxed) == thread && seat.heap.load(Relaxed) == heap;
    // SAFETY: `remember` stores a cache with each id.
    is_ours.then(|| unsafe { NonNull::new_unchecked(seat.cache.load(Relaxed)) })
}

/// For the holder of the seat.
#[inline]
pub(crate) fn remember(seat: usize, heap: u64, cache: &ThreadCache) {
    let seat = &ROOM[seat % SEATS];
    seat.cache.store(ptr::from_ref(cache).cast_mut(), Relaxed);
    seat.heap.store(heap, Relaxed);
}

/// This thread's seat, claimed on first use. There is none once its thread-local storage is gone.
#[inline(always)]
pub(crate) fn current() -> Option<usize> {
    let thread = thread_pointer();
    let preferred = preferred_by(thread);
    if ROOM[preferred].holder.load(Relaxed) == thread { Some(preferred) } else { by_ticket() }
}

#[cold]
fn by_ticket() -> Option<usize> {
    TICKET.try_with(|ticket| ticket.0).ok().flatten()
}

#[inline(always)]
fn preferred_by(thread: usize) -> usize {
    ((thread as u32).wrapping_mul(0x9e37_79b9) >> (u32::BITS - SEATS.ilog2())) as usize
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
    ANCHOR.with(|anchor| ptr::from_ref(anchor).addr())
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
