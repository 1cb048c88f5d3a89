//! Gives each running thread a small index of its own, into every pool's table of caches and into one table here.
//!
//! A thread asks for the index that its thread pointer hashes to. The hot path then only compares that entry's holder
//! with a register, and touches no thread-local storage, which costs a call in a shared library. A thread gives its
//! index up when it exits, and the next holder takes over the caches that go with it.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use crate::biased::{heavy_fence, light_fence};
use crate::cache::ThreadCache;

/// Threads beyond this many go without caches.
pub(crate) const THREADS: usize = 512;
const VACANT: usize = 0;
/// No heap has this id.
pub(crate) const NO_HEAP: u64 = 0;
/// How often a thread that is in a look-up is checked again, before whoever waits for it gives up for now.
const PATIENCE: usize = 200;

/// Only its holder writes to an entry that is held.
#[repr(align(64))]
pub(crate) struct Entry {
    holder: AtomicUsize,
    /// The cache that the holder used last, and the id of its heap. Ids are never reused, and a heap keeps a cache that
    /// is named here, so whoever has a heap with this id knows that the cache exists.
    heap: AtomicU64,
    cache: AtomicPtr<ThreadCache>,
    /// How many [`Lookup`]s the holder is in.
    lookups: AtomicUsize,
}

static ENTRIES: [Entry; THREADS] = [const {
    Entry {
        holder: AtomicUsize::new(VACANT),
        heap: AtomicU64::new(NO_HEAP),
        cache: AtomicPtr::new(ptr::null_mut()),
        lookups: AtomicUsize::new(0),
    }
}; THREADS];

/// The look-ups of all threads that have no index.
static OTHER_LOOKUPS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HELD: HeldIndex = HeldIndex::claim();
}

struct HeldIndex(Option<usize>);

impl HeldIndex {
    fn claim() -> Self {
        let thread = thread_pointer();
        let mut indices = (0..THREADS).map(|step| (preferred_by(thread) + step) % THREADS).filter(|_| watch_forks());
        Self(indices.find(|&index| ENTRIES[index].holder.compare_exchange(VACANT, thread, Acquire, Relaxed).is_ok()))
    }
}

impl Drop for HeldIndex {
    fn drop(&mut self) {
        if let Some(index) = self.0 {
            ENTRIES[index].forget_cache();
            ENTRIES[index].holder.store(VACANT, Release);
        }
    }
}

impl Entry {
    fn forget_cache(&self) {
        self.heap.store(NO_HEAP, Relaxed);
        self.cache.store(ptr::null_mut(), Release);
    }

    /// For the holder of the entry.
    #[inline(always)]
    pub(crate) fn begin_lookup(&'static self) -> Lookup {
        self.lookups.store(self.lookups.load(Relaxed) + 1, Relaxed);
        light_fence();
        Lookup { entry: Some(self), _same_thread: PhantomData }
    }
}

/// While it lives, no pool or slab that this thread finds in an address map is freed.
///
/// A valid pointer keeps its pool alive by itself. This is for the other pointers that callers pass, and for the moment
/// after a pool's last block has been freed.
pub(crate) struct Lookup {
    entry: Option<&'static Entry>,
    _same_thread: PhantomData<*const ()>,
}

impl Lookup {
    #[inline(always)]
    pub(crate) fn begin() -> Self {
        current().map_or_else(Self::begin_without_index, |index| ENTRIES[index % THREADS].begin_lookup())
    }

    #[cold]
    fn begin_without_index() -> Self {
        OTHER_LOOKUPS.fetch_add(1, SeqCst);
        Self { entry: None, _same_thread: PhantomData }
    }

    /// Whether every look-up that began before this call has ended. It does not wait for one that has not.
    pub(crate) fn earlier_have_ended() -> bool {
        let comes_to_zero = |count: &AtomicUsize| (0..PATIENCE).any(|_| count.load(Acquire) == 0);
        heavy_fence() && ENTRIES.iter().map(|entry| &entry.lookups).chain([&OTHER_LOOKUPS]).all(comes_to_zero)
    }
}

impl Drop for Lookup {
    #[inline(always)]
    fn drop(&mut self) {
        match self.entry {
            Some(entry) => entry.lookups.store(entry.lookups.load(Relaxed) - 1, Release),
            None => drop(OTHER_LOOKUPS.fetch_sub(1, Release)),
        }
    }
}

/// Makes a forked child forget its parent's caches, which spares the hot path a check for `fork` of its own.
fn watch_forks() -> bool {
    extern "C" fn forget_parent() {
        for entry in ENTRIES.iter().filter(|entry| entry.holder.load(Relaxed) != VACANT) {
            entry.forget_cache();
            entry.lookups.store(0, Relaxed);
        }
        OTHER_LOOKUPS.store(0, Relaxed);
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    // SAFETY: The handler only changes atomics, which a child may do straight after `fork`, and may run twice.
    let watching = WATCHING.load(Acquire) || unsafe { libc::pthread_atfork(None, None, Some(forget_parent)) } == 0;
    WATCHING.fetch_or(watching, Release);
    watching
}

/// The cache that this thread used last, if that is of this heap and the thread holds the index that it prefers.
#[inline(always)]
pub(crate) fn last_cache(heap: u64) -> Option<(&'static Entry, NonNull<ThreadCache>)> {
    let thread = thread_pointer();
    let entry = &ENTRIES[preferred_by(thread)];
    let is_ours = entry.holder.load(Relaxed) == thread && entry.heap.load(Relaxed) == heap;
    // SAFETY: `remember` stores a cache with each id.
    is_ours.then(|| (entry, unsafe { NonNull::new_unchecked(entry.cache.load(Relaxed)) }))
}

/// For the holder of the index.
#[inline]
pub(crate) fn remember(index: usize, heap: u64, cache: &ThreadCache) {
    let entry = &ENTRIES[index % THREADS];
    entry.cache.store(ptr::from_ref(cache).cast_mut(), Release);
    entry.heap.store(heap, Relaxed);
}

/// Whether the hot path has let go of a cache whose pool has ended. Only its own thread can make it do so.
pub(crate) fn try_forget(cache: &ThreadCache) -> bool {
    let entry = &ENTRIES[cache.thread];
    let is_remembered = || ptr::eq(entry.cache.load(Acquire), cache);
    if is_remembered() && current() == Some(cache.thread) {
        entry.forget_cache();
    }
    !is_remembered()
}

/// This thread's index, claimed on first use. There is none once its thread-local storage is gone.
#[inline(always)]
pub(crate) fn current() -> Option<usize> {
    let thread = thread_pointer();
    let preferred = preferred_by(thread);
    if ENTRIES[preferred].holder.load(Relaxed) == thread { Some(preferred) } else { from_thread_local() }
}

#[cold]
fn from_thread_local() -> Option<usize> {
    HELD.try_with(|held| held.0).ok().flatten()
}

#[inline(always)]
fn preferred_by(thread: usize) -> usize {
    ((thread as u32).wrapping_mul(0x9e37_79b9) >> (u32::BITS - THREADS.ilog2())) as usize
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
    fn threads_that_run_together_have_different_indices() {
        let together = Barrier::new(64);
        let claim = || (current().unwrap(), together.wait()).0;
        let indices: HashSet<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..64).map(|_| scope.spawn(claim)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(indices.len(), 64);
    }

    #[test]
    fn threads_that_come_and_go_never_run_out_of_indices() {
        for extra_pages in 0..THREADS + 100 {
            let builder = thread::Builder::new().stack_size((64 + 4 * extra_pages) << 10);
            assert!(builder.spawn(current).unwrap().join().unwrap().is_some());
        }
    }
}
