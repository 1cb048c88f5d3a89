//! What fits without pools fits with them on a memory that is an eighth larger, whatever the program does.

use std::sync::Arc;

use fastrand::Rng;
use usm_pools::{Account, AllocOptions, Heap, Pool, PoolOptions, StrandingLimit, Strategy};

use crate::{Addresses, GIB, KIB, MIB, Rig, free, random_size};

/// The most that the manual lets a block be rounded to.
fn rounded(size: usize) -> usize {
    (size + if size <= MIB { size / 4 } else { size / 32 } + 1).next_multiple_of(64 * KIB)
}

struct Block {
    heap: usize,
    address: usize,
    size: usize,
}

/// Two heaps of three pools each on one memory, and the bytes that the same blocks would take without them.
struct Program {
    random: Rng,
    provider: Arc<Addresses>,
    heaps: Vec<(Heap, Vec<Arc<Pool>>)>,
    blocks: Vec<Block>,
    unpooled: usize,
    allowed: usize,
}

impl Program {
    fn new(seed: u64, under_limit: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let capacity = random.choice([128 * MIB, GIB, 16 * GIB]).unwrap();
        let (provider, limit) =
            (Arc::new(Addresses::of_capacity(capacity)), Arc::new(StrandingLimit::for_memory(capacity)));
        let heap = |_| {
            let (heap, account) = (Heap::new(), Account::new(None, None));
            let account = Arc::new(if under_limit { account.with_stranding_limit(limit.clone()) } else { account });
            let pools =
                (0..).zip([Strategy::Disjoint, Strategy::Disjoint, Strategy::Whole]).map(|(label, strategy)| {
                    let mut options = PoolOptions::default();
                    (options.label, options.strategy, options.last_resort) = (label, strategy, false);
                    heap.add_pool(provider.clone(), account.clone(), options).unwrap()
                });
            let pools = pools.collect();
            (heap, pools)
        };
        let heaps = (0..2).map(heap).collect();
        Self { random, provider, heaps, blocks: Vec::new(), unpooled: 0, allowed: capacity - capacity / 8 - 8 * MIB }
    }

    fn trim(&self) {
        for (heap, pools) in &self.heaps {
            heap.trim(pools, 0).unwrap();
        }
    }

    /// Says whether the block was granted. As a context does, it asks the other heap for its idle memory.
    fn allocate(&mut self, size: usize) -> bool {
        let (heap, pool) =
            if self.random.u8(..4) == 0 { (self.random.usize(..2), self.random.usize(..3)) } else { (0, 0) };
        let attempt = || self.heaps[heap].0.allocate(&self.heaps[heap].1[pool], size, AllocOptions::new());
        let Ok(block) = attempt().or_else(|_| (self.trim(), attempt()).1) else { return false };
        self.blocks.push(Block { heap, address: block.addr().get(), size });
        self.unpooled += rounded(size);
        true
    }

    /// Fills the memory with blocks of a few magnitudes, and then frees all but some, which it likes small.
    fn round(&mut self) -> bool {
        let largest = self.allowed >> self.random.u32(..14);
        for _ in 0..600 {
            let size = if self.random.u8(..8) == 0 {
                random_size(&mut self.random, largest)
            } else {
                self.random.usize(largest / 4..largest)
            };
            if self.unpooled + rounded(size) <= self.allowed && !self.allocate(size) {
                return false;
            }
        }
        let (keep, small) = (self.random.choice([3, 10, 100]).unwrap(), self.allowed / 200);
        for block in
            self.blocks.extract_if(.., |block| self.random.u32(..if block.size < small { keep } else { 100 }) != 0)
        {
            free(&self.heaps[block.heap].0, block.address).unwrap();
            self.unpooled -= rounded(block.size);
        }
        self.random.bool() || self.rest_fits()
    }

    /// Whether the pools can give back all that the guarantee leaves to others.
    fn rest_fits(&self) -> bool {
        self.trim();
        self.provider.capacity - self.provider.bytes() >= self.allowed - self.unpooled
    }
}

fn completes(seed: u64, under_limit: bool) -> bool {
    let mut program = Program::new(seed, under_limit);
    (0..12).all(|_| program.round())
}

#[test]
fn all_pools_together_cost_at_most_an_eighth_of_the_memory() {
    for seed in 0..16 {
        assert!(completes(seed, true), "seed {seed}");
    }
}

#[test]
fn without_the_limit_the_same_programs_run_out() {
    assert!((0..16).any(|seed| !completes(seed, false)));
}

#[test]
fn a_budget_has_an_eighth_of_its_own() {
    for of_pool in [false, true] {
        let rig = Rig::with(Addresses::new(), (!of_pool).then_some(256 * MIB), |options| {
            options.budget = of_pool.then_some(256 * MIB);
        });
        let blocks: Vec<_> = (0..3000).map(|_| rig.allocate(64 * KIB)).collect();
        blocks.iter().enumerate().filter(|(index, _)| index % 30 != 0).for_each(|(_, &block)| rig.free(block));

        assert!(rig.try_allocate((256 - 32 - 8 - 7) * MIB).is_ok());
    }
}

#[test]
fn a_request_that_would_fail_takes_a_gap_beyond_the_limit() {
    let rig = Rig::with(Addresses::new(), Some(256 * MIB), |_| {});
    rig.free(rig.allocate(256 * MIB));
    rig.allocate(224 * MIB);

    assert!(rig.try_allocate(16 * MIB).is_ok());
}

#[test]
fn idle_segments_are_not_merged_into_one_that_a_block_pins() {
    let rig = Rig::new();
    [64 * MIB; 50].map(|size| rig.allocate(size)).into_iter().for_each(|block| rig.free(block));
    rig.allocate(65 * MIB);

    rig.trim(0);

    assert!(rig.provider.bytes() <= rounded(65 * MIB));
}

#[test]
fn a_block_leaves_a_segment_of_many_times_its_size_alone() {
    let rig = Rig::new();
    for _ in 0..10 {
        [200 * MIB, 2 * MIB].into_iter().for_each(|size| rig.free(rig.allocate(size)));
    }
    rig.allocate(2 * MIB);

    assert_eq!((rig.provider.allocations(), rig.trim(0)), (2, 200 * MIB));
}

#[test]
fn no_block_lies_in_an_allocation_of_over_4_gib_unless_it_is_that_large() {
    let rig = Rig::with(Addresses::new(), None, |options| options.min_segment = 5 * GIB);
    rig.allocate(20 * GIB);
    [9 * GIB, 4 * GIB + MIB].map(|size| rig.allocate(size)).into_iter().for_each(|block| rig.free(block));

    for size in [100, 2 * MIB, 3 * GIB, 3 * GIB, 4 * GIB - MIB, 8 * GIB] {
        let block = rig.allocate(size);
        let (base, allocation) = rig.provider.holding(block).unwrap();
        assert!(allocation < 4 * GIB || base == block && size > 4 * GIB, "{size}");
    }
}

/// A pool under the limit of a memory of 1 GiB.
fn under_a_limit() -> Rig {
    let (heap, provider) = (Heap::new(), Arc::new(Addresses::new()));
    let account = Account::new(None, None).with_stranding_limit(Arc::new(StrandingLimit::for_memory(GIB)));
    let pool = heap.add_pool(provider.clone(), Arc::new(account), PoolOptions::default()).unwrap();
    Rig { heap, pool, provider }
}

#[test]
fn a_steady_load_of_small_blocks_stops_calling_the_driver_once_the_limit_is_used_up() {
    // Either the load itself uses the limit up, or blocks that came before it and stay.
    for (staying, changing) in [(0, 3000), (1000, 100), (1000, 1000)] {
        let (rig, mut random) = (under_a_limit(), Rng::with_seed(1));
        (0..staying).for_each(|_| _ = rig.allocate(300 * KIB));
        let mut blocks: Vec<_> = (0..changing).map(|_| rig.allocate(random_size(&mut random, MIB))).collect();

        let [settled, later] = [(); 2].map(|()| {
            for _ in 0..40_000 {
                let block = &mut blocks[random.usize(..changing)];
                rig.free(*block);
                *block = rig.allocate(random_size(&mut random, MIB));
            }
            rig.provider.allocations()
        });

        assert!(later - settled < 100, "{} calls among {changing} blocks, beside {staying}", later - settled);
    }
}

#[test]
fn tiny_blocks_share_slabs_although_larger_ones_have_left_segments_of_their_own() {
    let rig = under_a_limit();
    (0..1000).for_each(|_| _ = rig.allocate(300 * KIB));
    let before = rig.provider.bytes();
    (0..1000).map(|_| rig.allocate(40 * KIB)).collect::<Vec<_>>().into_iter().for_each(|block| rig.free(block));

    (0..1000).for_each(|_| _ = rig.allocate(64));
    rig.trim(0);

    assert!(rig.provider.bytes() <= before + MIB, "{} KiB more", (rig.provider.bytes() - before) / KIB);
}
