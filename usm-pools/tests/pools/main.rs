//! The pools, over a provider that only hands out addresses.

mod addresses;
mod giving_back;
mod growth;
mod guarantee;
mod lifetime;
mod mapped;
mod model;
mod provider;
mod threads;

use std::ptr::NonNull;
use std::sync::Arc;

use addresses::Addresses;
use usm_pools::{Account, AllocOptions, Heap, Pool, PoolOptions, Provider};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// A heap with one pool.
struct Rig<P = Addresses> {
    heap: Heap,
    pool: Arc<Pool>,
    provider: Arc<P>,
}

impl Rig {
    fn new() -> Self {
        Self::with(Addresses::new(), None, |_| {})
    }
}

impl<P: Provider + 'static> Rig<P> {
    fn with(provider: P, budget: Option<usize>, change: impl FnOnce(&mut PoolOptions)) -> Self {
        let (heap, provider, mut options) = (Heap::new(), Arc::new(provider), PoolOptions::default());
        change(&mut options);
        let pool = heap.add_pool(provider.clone(), Arc::new(Account::new(None, budget)), options).unwrap();
        Self { heap, pool, provider }
    }

    fn try_allocate(&self, size: usize) -> usm_pools::Result<usize> {
        let cached = self.heap.allocate_cached(0, size, 0);
        let block = cached.map_or_else(|| self.heap.allocate(&self.pool, size, AllocOptions::new()), Ok);
        block.map(|block: NonNull<u8>| block.addr().get())
    }

    fn allocate(&self, size: usize) -> usize {
        self.try_allocate(size).unwrap()
    }

    fn free(&self, address: usize) {
        free(&self.heap, address).unwrap();
    }

    fn trim(&self, keep: usize) -> usize {
        self.heap.trim(std::slice::from_ref(&self.pool), keep).unwrap()
    }
}

fn pointer(address: usize) -> *mut u8 {
    std::ptr::without_provenance_mut(address)
}

fn free(heap: &Heap, address: usize) -> usm_pools::Result<()> {
    // SAFETY: The addresses stand for no memory, and no test frees one block on two threads.
    unsafe { if heap.free_cached(pointer(address)) { Ok(()) } else { heap.free(pointer(address)) } }
}

/// Sizes whose logarithms are spread evenly.
fn random_size(random: &mut fastrand::Rng, largest: usize) -> usize {
    let bits = random.u32(..largest.ilog2());
    random.usize(1 << bits..=2 << bits)
}
