//! One pool: the segments of one provider, and the blocks in them.
//!
//! A small block passes between a thread's cache and its user without the pool's lock. All else happens under that
//! lock, through [`Locked`], and never calls the provider: a segment that has to go back is set aside, and the heap
//! returns it once the lock is released.

mod large;
mod reading;
mod segments;
mod shape;
mod small;
mod source;

use std::fmt;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use crossbeam::utils::CachePadded;
use process_sync::{BriefGuard, BriefMutex, Mutex};

use crate::cache::{Shelves, ThreadCache};
use crate::class::{Class, LARGEST, PAGE, is_default_alignment};
use crate::map::AddressMap;
use crate::ranges::{Area, Ranges, Search};
use crate::seat::{self, SEATS};
use crate::slabs::Slabs;
use crate::stats::{Tally, Usage};
use crate::table::Table;
use crate::{AllocOptions, Strategy, ranks};
use segments::Segment;
pub(crate) use shape::{MAX_SIZE, Shape};
pub(crate) use source::{Extent, Source};

/// A pool of a [`Heap`](crate::Heap), through which it is used.
pub struct Pool {
    /// The largest request that shares a segment with others, or 0.
    shared_limit: AtomicUsize,
    label: AtomicU64,
    pub(crate) hot_path: bool,
    /// By seat. They are owned by `State::caches`.
    caches: [AtomicPtr<ThreadCache>; SEATS],
    pub(crate) heap: u64,
    /// Held by the one thread that grows the pool.
    pub(crate) growing: Mutex<()>,
    state: CachePadded<BriefMutex<State>>,
}

pub(crate) struct State {
    pub(crate) source: Arc<Source>,
    ranges: Ranges,
    segments: Table<Option<Segment>>,
    slabs: Slabs,
    caches: Vec<Arc<ThreadCache>>,
    /// Segments to return once the lock is released.
    pub(crate) outgoing: Vec<Extent>,
    /// Its maker is done with it, so it keeps nothing idle.
    pub(crate) closed: bool,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    /// Threads' caches hold the rest.
    tally: Tally,
    /// The bytes of each area's segments, and of those that hold no block.
    held: [usize; 4],
    idle: [usize; 4],
    /// Includes segments on their way back, and outside bytes.
    reserved: usize,
    peak: Usage,
    large_allocations: u64,
    large_frees: u64,
    driver_allocations: u64,
    driver_frees: u64,
    /// What emptying the threads' caches has cost, less what growth has paid off.
    sweep_debt: usize,
}

impl Pool {
    pub(crate) fn new(heap: u64, source: Source) -> Self {
        let (shared_limit, label) = (shared_limit(&source).into(), source.options.label.into());
        let hot_path = source.options.hot_path;
        let state = State {
            source: Arc::new(source),
            ranges: Ranges::new(),
            segments: Table::default(),
            slabs: Slabs::new(),
            caches: Vec::new(),
            outgoing: Vec::new(),
            closed: false,
            counts: Counts::default(),
        };
        Self {
            shared_limit,
            label,
            hot_path,
            caches: [const { AtomicPtr::new(ptr::null_mut()) }; SEATS],
            heap,
            growing: Mutex::new(ranks::GROWING, ()),
            state: BriefMutex::new(ranks::POOL, state).into(),
        }
    }

    #[inline(always)]
    pub(crate) fn lock<'a>(&'a self, map: &'a AddressMap) -> Locked<'a> {
        Locked { pool: self, map, state: self.state.lock() }
    }

    /// The class that serves a request, if it is valid and one does.
    #[inline(always)]
    pub(crate) fn slab_class(&self, size: usize, wishes: AllocOptions) -> Option<Class> {
        let mask = wishes.align.saturating_sub(1);
        let pooled = !wishes.exclusive && !wishes.exportable && size.wrapping_sub(1) < self.small_limit();
        (pooled && mask < PAGE && wishes.align & mask == 0).then(|| Class::of((size + mask) & !mask))
    }

    #[inline(always)]
    fn small_limit(&self) -> usize {
        self.shared_limit.load(Relaxed).min(LARGEST)
    }

    /// Whether a request is for a large block that shares a segment and needs no further checks.
    #[inline(always)]
    pub(crate) fn is_plainly_large(&self, size: usize, align: usize) -> bool {
        size > LARGEST && size <= self.shared_limit.load(Relaxed) && is_default_alignment(align)
    }

    pub(crate) fn label(&self) -> u64 {
        self.label.load(Relaxed)
    }

    #[inline(always)]
    fn cache(&self, seat: usize) -> Option<&ThreadCache> {
        // SAFETY: A cache lives as long as its pool.
        unsafe { self.caches[seat % SEATS].load(Acquire).as_ref() }
    }

    /// Runs `f` on this thread's cache, if it has one and that is open. The hot path then starts from this cache.
    #[inline(always)]
    pub(crate) fn with_cache<R>(&self, f: impl FnOnce(&mut Shelves) -> Option<R>) -> Option<R> {
        let seat = seat::current()?;
        let cache = self.cache(seat)?;
        if self.hot_path {
            seat::remember(seat, self.heap, cache);
        }
        // SAFETY: The holder of a seat owns its caches, and no `f` comes back here.
        unsafe { cache.gate.enter(f) }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

fn shared_limit(source: &Source) -> usize {
    if source.options.strategy == Strategy::Disjoint { source.options.max_poolable.min(MAX_SIZE) } else { 0 }
}

/// A pool under its lock.
pub(crate) struct Locked<'a> {
    pub(crate) pool: &'a Pool,
    map: &'a AddressMap,
    pub(crate) state: BriefGuard<'a, State>,
}

impl Locked<'_> {
    /// Gives a closed pool that holds nothing to a new maker. Pools are recycled and never freed, because a free with
    /// a bad pointer may still be looking at one.
    pub(crate) fn reopen(&mut self, source: Source) {
        self.pool.shared_limit.store(shared_limit(&source), Relaxed);
        self.pool.label.store(source.options.label, Relaxed);
        self.state.source = Arc::new(source);
        self.state.closed = false;
        self.state.counts = Counts::default();
        self.state.slabs.counts.fill(Default::default());
    }

    /// Serves a request from what `area` has.
    #[inline(always)]
    pub(crate) fn allocate(&mut self, shape: &Shape, area: Area, search: Search) -> Option<usize> {
        match shape.class {
            Some(class) => self.allocate_small(shape, class, area, search),
            None => self.allocate_large(shape, area, search),
        }
    }

    /// Adds `size` bytes of an extent, from its first multiple of `align`, and serves a request from them.
    pub(crate) fn allocate_in_new_segment(
        &mut self,
        shape: &Shape,
        extent: Extent,
        size: usize,
        align: usize,
    ) -> usize {
        let range = self.add_segment(extent, shape.area, size, align);
        let Some(class) = shape.class else { return self.allocate_from(range, shape) };
        let address = self.allocate_small(shape, class, shape.area, Search::Thorough).expect("a slab fits the segment");
        self.sweep_if_caches_barred();
        self.judge_if_idle(range);
        address
    }

    pub(crate) fn reserved(&self) -> usize {
        self.state.counts.reserved
    }

    /// The pool's tally, brought up to date with this thread's so that one thread's peaks are exact.
    #[inline(always)]
    pub(crate) fn tally(&mut self) -> &mut Tally {
        let tally = &mut self.state.counts.tally;
        if let Some(cache) = seat::current().and_then(|seat| self.pool.cache(seat)) {
            // SAFETY: This thread owns the cache and holds the lock.
            unsafe { cache.gate.with_lock(|shelves| tally.absorb(&mut shelves.tally)) };
        }
        tally
    }
}
