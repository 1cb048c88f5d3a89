//! Small blocks when a thread's cache cannot help: refilling and draining it, and opening and ending slabs.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use super::placement::{Fit, USUAL_SEGMENT};
use super::{Locked, Shape};
use crate::biased::{self, BiasedLock};
use crate::cache::{BATCH, Bin, CachedBlocks, ThreadCache};
use crate::class::{Class, PAGE};
use crate::ranges::{Area, Range, Search, Status};
use crate::slab::SmallBlock;
use crate::thread_index;

// In the time that it takes to move one block: what a sweep costs besides its blocks, what a pool may spend on sweeps,
// and what it may spend again for each new segment, which takes about that long to allocate.
const SWEEP_COST: usize = 64;
const SWEEP_CREDIT: usize = 32_768;
pub(super) const GROWTH_COST: usize = 4096;

impl<'a> Locked<'a> {
    /// A cached block keeps its segment from falling idle, so there are caches only while that can break no limit.
    fn allows_caches(&self) -> bool {
        let limit = self.state.source.options.idle_limit;
        self.keeps_idle() && limit.is_none_or(|limit| self.state.counts.held[Area::Slabs as usize] <= limit)
    }

    /// Makes this thread's cache if need be, opens it and takes over its tally.
    pub(crate) fn own_cache(&mut self) -> Option<&'a ThreadCache> {
        let thread = thread_index::current().filter(|_| self.allows_caches() && biased::can_open())?;
        if self.pool.cache(thread).is_none() {
            let cache = ThreadCache::new(self.pool, thread, self.state.slabs.add_home());
            self.pool.caches[thread].store(Arc::as_ptr(&cache).cast_mut(), Release);
            self.state.caches.push(cache);
        }
        let cache = self.pool.cache(thread)?;
        // SAFETY: This thread holds the index and the lock.
        unsafe {
            cache.blocks.open();
            cache.blocks.with_mutex(|cached| self.state.counts.tally.absorb(&mut cached.tally));
        }
        Some(cache)
    }

    /// Serves a request from this thread's cache or slabs, or from a new slab where `place` says. A thorough search also takes
    /// other threads' slabs.
    pub(super) fn allocate_small(
        &mut self,
        shape: &Shape,
        class: Class,
        place: impl FnOnce(&mut Self) -> Option<Fit>,
        search: Search,
    ) -> Option<usize> {
        let block = match self.own_cache() {
            None => self.lend_or_open(shape, class, 0, place, search),
            // SAFETY: This thread owns the cache and holds the lock.
            Some(cache) => unsafe {
                cache.blocks.with_mutex(|cached| {
                    let bin = &mut cached.bins[class.index()];
                    bin.pop().or_else(|| {
                        let block = self.lend_or_open(shape, class, cache.home, place, search)?;
                        self.refill(bin, class, cache.home);
                        Some(block)
                    })
                })
            },
        }?;
        block.set_live(shape.requested);
        self.state.counts.tally.live.add(shape.requested);
        self.state.slabs.counts[class.index()].allocations += 1;
        Some(block.address())
    }

    /// Takes only from slabs that are open already, so that a cache never makes the pool larger by reading ahead.
    fn refill(&mut self, bin: &mut Bin, class: Class, home: u32) {
        bin.prepare(class);
        for block in iter::from_fn(|| self.state.slabs.lend(class, home)).take(BATCH) {
            bin.push(block).expect("a batch fits an empty bin");
        }
    }

    fn lend_or_open(
        &mut self,
        shape: &Shape,
        class: Class,
        home: u32,
        place: impl FnOnce(&mut Self) -> Option<Fit>,
        search: Search,
    ) -> Option<SmallBlock> {
        if let Some(block) = self.state.slabs.lend(class, home) {
            return Some(block);
        }
        if let Some(fit) = place(self) {
            let (range, base) = self.take_range(fit, PAGE, Status::Slab, 0);
            let area = self.state.ranges[range].area;
            self.state.counts.slabs_among_large_blocks += usize::from(area == Area::Large);
            let slab = self.state.slabs.open(self.pool, class, home, range, base);
            self.map.set_slab(base, shape.size, Some(slab));
        } else if search != Search::Quick {
            self.state.slabs.rehome_one(class, home);
        }
        self.state.slabs.lend(class, home)
    }

    /// Takes back a block that is no longer live or waiting.
    pub(crate) fn free_small(&mut self, class: Class, block: SmallBlock) {
        block.set_idle();
        let Some(cache) = self.own_cache() else { return self.return_to_slab(block) };
        let keep = |cached: &mut CachedBlocks| {
            let bin = &mut cached.bins[class.index()];
            bin.prepare(class);
            if bin.push(block).is_none() {
                self.return_to_slab(block);
                self.drain(bin, BATCH);
            }
        };
        // SAFETY: This thread owns the cache and holds the lock.
        unsafe { cache.blocks.with_mutex(keep) };
    }

    fn drain(&mut self, bin: &mut Bin, blocks: usize) {
        iter::from_fn(|| bin.pop()).take(blocks).for_each(|block| self.return_to_slab(block));
    }

    #[inline]
    fn return_to_slab(&mut self, block: SmallBlock) {
        let slab = self.map.slab_of(block);
        if let Some(range) = self.state.slabs.take_back(slab, block) {
            let Range { start, size, area, .. } = self.state.ranges[range];
            self.state.counts.slabs_among_large_blocks -= usize::from(area == Area::Large);
            self.map.set_slab(start, size, None);
            self.give_range_back(range);
        }
    }

    /// Shuts every thread's cache and shows it to `f`.
    pub(super) fn visit_caches(&mut self, mut f: impl FnMut(&mut Self, &mut CachedBlocks)) {
        let own = thread_index::current().and_then(|thread| self.pool.cache(thread)).map(|cache| &cache.blocks);
        let caches = std::mem::take(&mut self.state.caches);
        let locks = caches.iter().map(|cache| &cache.blocks);
        // SAFETY: This thread holds the pool's lock, which is the mutex of all its caches, and the index of `own`.
        let all_shut = unsafe { BiasedLock::shut(locks.clone(), own) };
        for lock in locks.filter(|&lock| all_shut || own.is_some_and(|own| std::ptr::eq(own, lock))) {
            // SAFETY: The cache is shut or this thread's, and this thread holds the lock.
            unsafe {
                lock.with_mutex(|cached| {
                    self.state.counts.tally.absorb(&mut cached.tally);
                    for (counts, bin) in self.state.slabs.counts.iter_mut().zip(&mut cached.bins) {
                        counts.allocations += std::mem::take(&mut bin.allocations);
                    }
                    f(self, cached);
                });
            }
        }
        self.state.caches = caches;
    }

    /// Empties every thread's cache, and returns how many blocks they held.
    pub(crate) fn sweep(&mut self) -> usize {
        let mut swept = 0;
        self.visit_caches(|pool, cached| {
            for bin in &mut cached.bins {
                swept += bin.len();
                pool.drain(bin, usize::MAX);
            }
        });
        swept
    }

    /// As [`sweep`](Self::sweep), and frees the bins too, since their thread may never come back for them.
    pub(crate) fn sweep_and_shrink(&mut self) {
        self.sweep();
        self.visit_caches(|_, cached| cached.bins.iter_mut().for_each(Bin::shrink));
    }

    /// Looks for room in every way that spares a new segment: in one that such a block had to itself, in other threads'
    /// slabs, in the threads' caches, and, for a slab, between the large blocks of a segment of no more than the usual size.
    ///
    /// A pool that is only just large enough would do this for ever, so sweeps draw on a credit, and once that is
    /// spent the pool grows.
    pub(crate) fn scavenge(&mut self, shape: &Shape) -> Option<usize> {
        // Only a slab that would put bytes at risk is ever replaced by such a segment.
        if shape.size > shape.unpooled_size()
            && let Some(address) = self.allocate(&shape.alone(), Area::Whole, Search::Quick)
        {
            return Some(address);
        }
        let has_credit = shape.shares_segments() && self.state.counts.sweep_debt < SWEEP_CREDIT;
        // A sweep only ends slabs, which makes room for a large block only if some lie among such blocks.
        if has_credit && (shape.class.is_some() || self.state.counts.slabs_among_large_blocks > 0) {
            self.state.counts.sweep_debt += SWEEP_COST + self.sweep();
        }
        self.allocate(shape, shape.area, Search::Thorough).or_else(|| {
            let class = shape.class.filter(|_| has_credit)?;
            let in_modest_segment = |pool: &mut Self| {
                let gap = pool.state.ranges.find(Area::Large, shape.size, PAGE, Search::Thorough)?;
                let is_modest = |pool: &Self, gap: u32| pool.segment(pool.range(gap).segment).size() <= USUAL_SEGMENT;
                is_modest(pool, gap)
                    .then(|| pool.place(shape, Area::Large, Search::Thorough))?
                    .filter(|fit| is_modest(pool, fit.range))
            };
            self.allocate_small(shape, class, in_modest_segment, Search::Thorough)
        })
    }

    /// Empties the caches for good if the pool has outgrown them.
    pub(crate) fn sweep_if_caches_barred(&mut self) {
        if !self.allows_caches() {
            self.sweep();
        }
    }
}
