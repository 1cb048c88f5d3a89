//! One pool: the segments of one provider, and the blocks in them.
//!
//! A small block passes between a thread's cache and its user without the pool's lock. All else happens under that
//! lock, through [`Locked`], and never calls the provider: a segment that has to go back is set aside, and the heap
//! returns it once the lock is released.

mod chunk_supply;
mod chunks;
mod large;
mod latest;
mod placement;
mod reading;
mod segments;
mod shape;
mod small;
mod source;

use std::fmt;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Acquire;

use crossbeam::utils::CachePadded;
use process_sync::{BriefGuard, BriefMutex};

use crate::cache::{CachedBlocks, ThreadCache};
use crate::class::{Class, LARGEST, PAGE, is_default_alignment};
use crate::map::AddressMap;
use crate::ranges::{Area, Ranges, Search};
use crate::slabs::Slabs;
use crate::stats::{Tally, Usage};
use crate::table::Table;
use crate::thread_index::{self, THREADS};
use crate::{AddressRange, AllocOptions, PoolOptions, Strategy, ranks};
pub(crate) use chunk_supply::{Fill, LARGEST_CHUNK};
use chunks::Chunks;
pub(crate) use chunks::{Leaving, MappingPlan};
use latest::Latest;
use placement::Risk;
use segments::Segment;
use shape::SHAREABLE;
pub(crate) use shape::{MAX_SIZE, Shape};
pub(crate) use source::{Extent, Source};

/// A pool of a [`Heap`](crate::Heap), through which it is used.
pub struct Pool {
    /// The largest request that shares a segment with others, or 0.
    shared_limit: usize,
    pub(crate) label: u64,
    hot_path: bool,
    pub(crate) keeps_whole_blocks: bool,
    /// By thread index. They are owned by `State::caches`.
    caches: Box<[AtomicPtr<ThreadCache>; THREADS]>,
    pub(crate) heap: u64,
    /// Its number among its heap's pools.
    pub(crate) serial: u64,
    state: CachePadded<BriefMutex<State>>,
}

pub(crate) struct State {
    pub(crate) source: Arc<Source>,
    latest: Option<Latest>,
    /// How many more large blocks do not become the latest.
    cuts_at_once: u8,
    ranges: Ranges,
    segments: Table<Option<Segment>>,
    risk: Risk,
    /// The addresses of mapped growth, while any of them is mapped.
    chunks: Option<Box<Chunks>>,
    slabs: Slabs,
    caches: Vec<Arc<ThreadCache>>,
    /// What to return once the lock is released.
    pub(crate) outgoing: Vec<Outgoing>,
    /// Its maker is done with it, so it keeps nothing idle.
    pub(crate) closed: bool,
    /// Whether its heap has been told that it is closed and empty.
    reported_drained: bool,
    /// Whether its heap has let go of it.
    ended: bool,
    counts: Counts,
}

/// Something of the provider's that the pool has no more use for.
pub(crate) enum Outgoing {
    Segment(Extent),
    Chunk(Leaving),
    Addresses(Arc<dyn AddressRange>),
}

#[derive(Default)]
struct Counts {
    /// Threads' caches hold the rest.
    tally: Tally,
    /// The bytes of each area's segments, and of those that hold no block.
    held: [usize; 4],
    idle: [usize; 4],
    slabs_among_large_blocks: usize,
    /// Includes segments on their way back, and outside bytes.
    reserved: usize,
    peak: Usage,
    large_allocations: u64,
    large_frees: u64,
    driver_allocations: u64,
    driver_frees: u64,
    chunk_moves: u64,
    /// What emptying the threads' caches has cost, less what growth has paid off.
    sweep_debt: usize,
}

impl Pool {
    pub(crate) fn new(heap: u64, serial: u64, source: Source) -> Self {
        let (shared_limit, PoolOptions { label, hot_path, .. }) = (shared_limit(&source.options), source.options);
        let keeps_whole_blocks = source.options.strategy == Strategy::Whole;
        // Made on the heap, since the first allocation may come from a thread with a tiny stack.
        let caches: Box<[_]> = (0..THREADS).map(|_| AtomicPtr::new(ptr::null_mut())).collect();
        let state = State {
            source: Arc::new(source),
            latest: None,
            cuts_at_once: 0,
            ranges: Ranges::new(),
            segments: Table::default(),
            risk: Risk::default(),
            chunks: None,
            slabs: Slabs::new(),
            caches: Vec::new(),
            outgoing: Vec::new(),
            closed: false,
            reported_drained: false,
            ended: false,
            counts: Counts::default(),
        };
        Self {
            shared_limit,
            label,
            hot_path,
            keeps_whole_blocks,
            caches: caches.try_into().expect("there is one for each thread"),
            heap,
            serial,
            state: BriefMutex::new(ranks::POOL, state).into(),
        }
    }

    #[inline(always)]
    pub(crate) fn lock<'a>(&'a self, map: &'a AddressMap) -> Locked<'a> {
        let mut locked = self.lock_to_free(map);
        locked.cut_latest();
        locked
    }

    /// The [label](PoolOptions::label) that it was made with.
    pub fn label(&self) -> u64 {
        self.label
    }

    /// The class that serves a request, if it is valid and one does.
    #[inline(always)]
    pub(crate) fn slab_class(&self, size: usize, wishes: AllocOptions) -> Option<Class> {
        let mask = wishes.align.saturating_sub(1);
        let pooled = !wishes.exclusive && !wishes.exportable && size.wrapping_sub(1) < self.small_limit();
        (pooled && mask < PAGE && wishes.align & mask == 0).then(|| Class::of((size + mask) & !mask))
    }

    #[inline(always)]
    pub(crate) fn small_limit(&self) -> usize {
        self.shared_limit.min(LARGEST)
    }

    /// Whether a request is for a large block that shares a segment and needs no further checks.
    #[inline(always)]
    pub(crate) fn is_plainly_large(&self, size: usize, align: usize) -> bool {
        size > LARGEST && size <= self.shared_limit && is_default_alignment(align)
    }

    #[inline(always)]
    fn cache(&self, thread: usize) -> Option<&ThreadCache> {
        // SAFETY: A cache lives as long as its pool.
        unsafe { self.caches[thread % THREADS].load(Acquire).as_ref() }
    }

    /// Runs `f` on this thread's cache, if it has one and that is open. The hot path then starts from this cache.
    #[inline(always)]
    pub(crate) fn with_cache<R>(&self, f: impl FnOnce(&mut CachedBlocks) -> Option<R>) -> Option<R> {
        let thread = thread_index::current()?;
        let cache = self.cache(thread)?;
        if self.hot_path {
            thread_index::remember(thread, self.heap, cache);
        }
        // SAFETY: The holder of an index owns its caches, and no `f` comes back here.
        unsafe { cache.blocks.enter(f) }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

fn shared_limit(options: &PoolOptions) -> usize {
    let largest = if options.maps_chunks() { MAX_SIZE } else { SHAREABLE };
    if options.strategy == Strategy::Disjoint { options.max_poolable.min(largest) } else { 0 }
}

/// A pool under its lock.
pub(crate) struct Locked<'a> {
    pub(crate) pool: &'a Pool,
    map: &'a AddressMap,
    pub(crate) state: BriefGuard<'a, State>,
}

impl Locked<'_> {
    /// The source, for calls that are made after the lock has been released.
    pub(crate) fn source(&self) -> Arc<Source> {
        assert!(!self.state.ended, "a closed pool was taken from a weak reference after its heap had let go of it");
        self.state.source.clone()
    }

    /// Whether it is closed, and has nothing in its heap's address map.
    pub(crate) fn is_drained(&self) -> bool {
        self.state.closed && self.reserved() == 0 && !self.has_addresses()
    }

    /// True at the first call that finds the pool drained.
    pub(crate) fn has_just_drained(&mut self) -> bool {
        self.is_drained() && !std::mem::replace(&mut self.state.reported_drained, true)
    }

    /// Says whether the heap may let go of the pool, which then never grows again.
    pub(crate) fn end_if_drained(&mut self, has_no_handle: bool) -> bool {
        self.return_spare_grant();
        self.state.ended = has_no_handle && self.is_drained();
        self.state.ended
    }

    /// Whether no thread's hot path leads to this pool any more.
    pub(crate) fn try_forget_caches(&self) -> bool {
        self.state.caches.iter().all(|cache| thread_index::try_forget(cache))
    }

    /// Serves a request from what `area` has.
    pub(crate) fn allocate(&mut self, shape: &Shape, area: Area, search: Search) -> Option<usize> {
        match shape.class {
            Some(class) => self.allocate_small(shape, class, |pool| pool.place(shape, area, search), search),
            None if area == Area::Direct => None,
            None => self.place(shape, area, search).map(|fit| self.take_block(fit, shape)),
        }
    }

    /// Serves a request from its own area, or else from the other one whose segments are shared.
    pub(crate) fn allocate_in_any_area(&mut self, shape: &Shape, search: Search) -> Option<usize> {
        let areas = if shape.shares_segments() { &[shape.area, Area::Large, Area::Slabs][..] } else { &[shape.area] };
        areas.iter().find_map(|&area| self.allocate(shape, area, search))
    }

    /// Adds the `size` bytes that were planned for a request, and serves it.
    pub(crate) fn allocate_in_new_segment(&mut self, shape: &Shape, extent: Extent, size: usize) -> usize {
        let range = self.add_segment(extent, shape, size);
        let address = self.allocate_from(range, shape);
        self.judge_if_idle(range);
        if shape.class.is_some() {
            self.sweep_if_caches_barred();
        }
        address
    }

    /// Serves a request for which this free range was made, unless a slab has come to have room meanwhile.
    fn allocate_from(&mut self, range: u32, shape: &Shape) -> usize {
        let fit = self.fit(range, shape);
        match shape.class {
            Some(class) => self.allocate_small(shape, class, |_| Some(fit), Search::Quick).expect("a slab fits it"),
            None => self.take_block(fit, shape),
        }
    }

    pub(crate) fn reserved(&self) -> usize {
        self.state.counts.reserved
    }

    pub(crate) fn count_reserved(&mut self, bytes: usize) {
        let counts = &mut self.state.counts;
        counts.reserved += bytes;
        counts.driver_allocations += 1;
        counts.peak.reserved = counts.peak.reserved.max(counts.reserved);
    }

    pub(crate) fn count_returned(&mut self, bytes: usize) {
        self.state.counts.reserved -= bytes;
        self.state.counts.driver_frees += 1;
    }

    pub(crate) fn count_moves(&mut self, chunks: usize) {
        self.state.counts.chunk_moves += chunks as u64;
    }

    /// The most bytes that the program has needed at once, if it gets this request too.
    fn peak_with(&mut self, shape: &Shape) -> usize {
        let tally = self.tally();
        tally.live.peak().max(tally.live.now() + tally.waiting.now() + shape.requested)
    }

    /// The pool's tally, brought up to date with this thread's so that one thread's peaks are exact.
    #[inline(always)]
    pub(crate) fn tally(&mut self) -> &mut Tally {
        let tally = &mut self.state.counts.tally;
        if let Some(cache) = thread_index::current().and_then(|thread| self.pool.cache(thread)) {
            // SAFETY: This thread owns the cache and holds the lock.
            unsafe { cache.blocks.with_mutex(|cached| tally.absorb(&mut cached.tally)) };
        }
        tally
    }
}
