//! A set of pools that one free serves, and the paths by which blocks are allocated and freed.
//!
//! The address map is followed without a lock or a reference count. A [`Lookup`] keeps what it leads to.

mod finding;
mod giving_back;
mod growth;
mod holds;
mod mapping;
mod pool_list;
mod waiting;

use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use process_sync::{Birth, Mutex};

use crate::cache::CachedBlocks;
use crate::class::is_default_alignment;
use crate::map::AddressMap;
use crate::pool::{Pool, Shape};
use crate::ranges::Search;
use crate::thread_index::{self, Entry, Lookup};
use crate::{AllocOptions, Error, PoolStats, Result, ranks};
pub use finding::BlockInfo;
pub use holds::{Charge, SegmentPin};
use pool_list::PoolList;
pub use waiting::Waiting;

/// A set of pools. A block is freed, or asked about, by its address alone.
///
/// Dropping the heap returns all its memory, live blocks included. In a forked child it leaves everything alone.
/// Methods that take a [`Pool`] or a token panic if that is another heap's.
pub struct Heap {
    birth: Birth,
    map: AddressMap,
    id: u64,
    pools: Mutex<PoolList>,
    totals: Box<Counters>,
}

#[derive(Default)]
struct Counters {
    reserved: AtomicUsize,
    peak_reserved: AtomicUsize,
    driver_allocations: AtomicU64,
    driver_frees: AtomicU64,
    chunk_moves: AtomicU64,
}

/// The figures of a whole heap, pools that have been closed included. All are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// The bytes held from the driver.
    pub reserved: usize,
    /// The highest that `reserved` has been.
    pub peak_reserved: usize,
    /// Allocations that the driver granted.
    pub driver_allocations: u64,
    /// Allocations given back to the driver.
    pub driver_frees: u64,
    /// Idle chunks that [mapped growth](crate::Growth::Mapped) moved. Those that it made count as allocations.
    pub chunk_moves: u64,
}

#[inline(always)]
fn pointer(address: usize) -> NonNull<u8> {
    // SAFETY: Every block lies in an allocation whose base is not null.
    unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(address)) }
}

impl Heap {
    /// Makes a heap without pools, which takes no memory from any provider.
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(thread_index::NO_HEAP + 1);
        Self {
            birth: Birth::now(),
            map: AddressMap::new(),
            id: NEXT_ID.fetch_add(1, Relaxed),
            pools: Mutex::new(ranks::POOL_LIST, PoolList::default()),
            totals: Box::default(),
        }
    }

    /// Serves a small request from this thread's cache, with no lock and no call, if the pool with this label is the
    /// one that the thread used last. `None` means only that [`allocate`](Self::allocate) has to be asked.
    #[inline(always)]
    pub fn allocate_cached(&self, label: u64, size: usize, align: usize) -> Option<NonNull<u8>> {
        if !is_default_alignment(align) {
            return None;
        }
        self.with_last_cache(
            #[inline(always)]
            |cached, _| cached.allocate_for(label, size).map(pointer),
        )
    }

    #[inline(always)]
    fn with_last_cache<R>(&self, f: impl FnOnce(&mut CachedBlocks, &'static Entry) -> Option<R>) -> Option<R> {
        let (thread, cache) = thread_index::last_cache(self.id)?;
        // SAFETY: The cache is this heap's, so it exists. This thread owns it, and no `f` comes back here.
        unsafe {
            cache.as_ref().blocks.enter(
                #[inline(always)]
                |cached| f(cached, thread),
            )
        }
    }

    /// Serves a plain request that is above 1 MiB, or of a pool that keeps [whole](crate::Strategy::Whole) blocks, from
    /// the room that the pool has, by the shortest way. `None` means only that [`allocate`](Self::allocate) has to be asked.
    #[inline(always)]
    pub fn allocate_large(&self, pool: &Pool, size: usize, align: usize) -> Option<NonNull<u8>> {
        self.check_pool(pool).ok()?;
        if pool.is_plainly_large(size, align) {
            pool.allocate_plainly_large(&self.map, size).map(pointer)
        } else {
            pool.keeps_whole_blocks.then(|| pool.allocate_whole(&self.map, size, align))?.map(pointer)
        }
    }

    /// Allocates a block. Its address and capacity are multiples of 256 bytes.
    ///
    /// # Errors
    ///
    /// The request is invalid, the provider fails, or there is no room even after every pool on the same account has
    /// given back what it can.
    pub fn allocate(&self, pool: &Pool, size: usize, wishes: AllocOptions) -> Result<NonNull<u8>> {
        self.allocate_or_release(pool, size, wishes, &|| ())
    }

    /// As [`allocate`](Self::allocate). If the pool would have to grow while it has [waiting](Waiting) blocks, `release`
    /// is called first, with no lock held, to give back those whose work has finished.
    ///
    /// # Errors
    ///
    /// As [`allocate`](Self::allocate).
    pub fn allocate_or_release(
        &self,
        pool: &Pool,
        size: usize,
        wishes: AllocOptions,
        release: &dyn Fn(),
    ) -> Result<NonNull<u8>> {
        self.check_pool(pool)?;
        if let Some(class) = pool.slab_class(size, wishes)
            && let Some(address) = pool.with_cache(|cached| cached.allocate(class, size))
        {
            return Ok(pointer(address));
        }
        let mut locked = pool.lock(&self.map);
        let shape = Shape::new(size, wishes, &locked.state.source.options)?;
        if let Some(address) = locked.allocate(&shape, shape.area, Search::Quick) {
            return Ok(pointer(address));
        }
        let has_waiting = locked.tally().waiting.now() > 0;
        drop(locked);
        if has_waiting {
            release();
        }
        self.grow(pool, &shape).map(pointer)
    }

    /// Frees a small block into this thread's cache, with no lock and no call. False means that nothing has changed,
    /// and that [`free`](Self::free) has to be asked.
    ///
    /// # Safety
    ///
    /// As for [`free`](Self::free).
    #[inline(always)]
    pub unsafe fn free_cached(&self, block: *mut u8) -> bool {
        self.with_last_cache(
            #[inline(always)]
            |cached, thread| cached.free_at(&self.map, thread, block.addr()),
        )
        .is_some()
    }

    /// Frees a block of any pool.
    ///
    /// # Errors
    ///
    /// The pointer is not the start of a live block, or that was revived, and nothing changes. Or the block's memory
    /// went straight back to the provider, which failed; the block is gone all the same.
    ///
    /// # Safety
    ///
    /// The block is not used afterwards, and no other thread frees it at the same time.
    #[inline(always)]
    pub unsafe fn free(&self, block: *mut u8) -> Result<()> {
        self.check_process()?;
        let (address, lookup) = (block.addr(), Lookup::begin());
        if self.map.slab(address, &lookup).is_none()
            && let Some((pool, id)) = self.map.hint(address, &lookup)
        {
            let mut locked = pool.lock_to_free(&self.map);
            if locked.free_hinted(id, address).is_some() {
                return self.unlock(locked).map(drop);
            }
        }
        self.free_any(address, &lookup)
    }

    #[inline(never)]
    fn free_any(&self, address: usize, lookup: &Lookup) -> Result<()> {
        if let Some((slab, block, size)) = self.live_small_block(address, lookup) {
            if slab.pool().with_cache(|cached| cached.free(slab.class(), block, size)).is_some() {
                return Ok(());
            }
            let mut locked = slab.pool().lock(&self.map);
            locked.tally().live.subtract(size);
            locked.free_small(slab.class(), block);
            return self.unlock(locked).map(drop);
        }
        let (mut locked, range) = self.live_large_block(address, lookup)?;
        locked.free_large(range, address).ok_or(Error::Revived(address))?;
        self.unlock(locked).map(drop)
    }

    /// A pool's figures. In a forked child they are all zero.
    pub fn stats(&self, pool: &Pool) -> PoolStats {
        self.check_pool(pool).map(|()| pool.lock(&self.map).stats()).unwrap_or_default()
    }

    /// The size of each live block of a pool that is in none of its [size classes](PoolStats::classes).
    pub fn large_block_sizes(&self, pool: &Pool) -> Vec<usize> {
        self.check_pool(pool).map(|()| pool.lock(&self.map).large_block_sizes()).unwrap_or_default()
    }

    /// The bytes of a pool's driver allocations that hold no block, and could go back now.
    pub fn returnable_bytes(&self, pool: &Pool) -> usize {
        self.check_pool(pool).map(|()| pool.lock(&self.map).returnable_bytes()).unwrap_or_default()
    }

    /// Starts every peak, of the heap and of its pools, again from the current figure.
    pub fn reset_peaks(&self) {
        self.pools().iter().for_each(|(_, pool)| pool.lock(&self.map).reset_peaks());
        self.totals.peak_reserved.store(self.totals.reserved.load(Relaxed), Relaxed);
    }

    /// The heap's figures, which take no lock to read.
    pub fn totals(&self) -> Totals {
        Totals {
            reserved: self.totals.reserved.load(Relaxed),
            peak_reserved: self.totals.peak_reserved.load(Relaxed),
            driver_allocations: self.totals.driver_allocations.load(Relaxed),
            driver_frees: self.totals.driver_frees.load(Relaxed),
            chunk_moves: self.totals.chunk_moves.load(Relaxed),
        }
    }

    #[inline(always)]
    fn check_process(&self) -> Result<()> {
        if self.birth.is_inherited() { Err(Error::UsedAfterFork) } else { Ok(()) }
    }

    #[inline(always)]
    fn check_pool(&self, pool: &Pool) -> Result<()> {
        self.check_token(pool.heap)
    }

    #[inline(always)]
    fn check_token(&self, heap: u64) -> Result<()> {
        assert!(heap == self.id, "the pool or token is another heap's");
        self.check_process()
    }
}

impl Default for Heap {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Heap").field(&self.totals()).finish()
    }
}
