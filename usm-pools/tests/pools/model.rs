//! Random operations on a heap of several pools, checked against a map of the blocks that should exist.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use usm_pools::{
    Account, AllocOptions, Error, Growth, Heap, Pool, PoolOptions, PoolStats, SegmentPin, Strategy, Waiting,
};

use crate::{Addresses, KIB, MIB, free, pointer, random_size};

struct Block {
    size: usize,
    pool: usize,
    revived: bool,
    waiting: Option<Waiting>,
}

struct Model {
    random: Rng,
    heap: Heap,
    pools: Vec<Arc<Pool>>,
    provider: Arc<Addresses>,
    limit: usize,
    blocks: BTreeMap<usize, Block>,
    pins: Vec<SegmentPin>,
    clock: Instant,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut provider = Addresses::new();
        provider.max_align = random.choice([512, 64 * KIB, usize::MAX]).unwrap();
        provider.max_allocation = random.choice([8 * MIB, usize::MAX]).unwrap();
        let limit = random.choice([24 * MIB, 200 * MIB, usize::MAX]).unwrap();
        let budget = random.bool().then_some(limit);
        provider.capacity = if budget.is_some() { usize::MAX } else { limit };
        let (heap, provider, account) = (Heap::new(), Arc::new(provider), Arc::new(Account::new(None, budget)));
        let strategies = [Strategy::Disjoint, Strategy::Disjoint, Strategy::Whole, Strategy::Proxy];
        let pools = (0..).zip(strategies).map(|(label, strategy)| {
            let mut options = PoolOptions::default();
            (options.label, options.strategy) = (label, strategy);
            options.growth = if random.bool() { Growth::Mapped } else { Growth::Plain };
            if label != 0 {
                (options.keep_idle, options.scarce) = (random.u8(..4) != 0, random.bool());
                options.max_poolable = random.choice([100 * KIB, 3 * MIB, usize::MAX]).unwrap();
                options.min_segment = random.choice([0, 1000, 3 * MIB + 1]).unwrap();
            }
            heap.add_pool(provider.clone(), account.clone(), options).unwrap()
        });
        let pools = pools.collect();
        Self { random, heap, pools, provider, limit, blocks: BTreeMap::new(), pins: Vec::new(), clock: Instant::now() }
    }

    fn step(&mut self, filling: bool) {
        match self.random.u8(..100) {
            0..30 => self.allocate(),
            30..55 if filling => self.allocate(),
            30..75 => self.free_one(),
            75..83 => self.defer_or_revive(),
            83..93 => self.probe(),
            93..96 => self.pin_or_unpin(),
            96 => {
                let (before, keep) = (self.provider.bytes(), random_size(&mut self.random, 256 * MIB));
                let returned = self.heap.trim(&self.pools, keep).unwrap();
                assert_eq!(returned, before - self.provider.bytes());
            }
            97 => {
                self.clock += Duration::from_secs(1);
                let pool = self.random.choice(&self.pools).unwrap();
                self.heap.decay(pool, self.clock, Duration::from_secs(2), 0).unwrap();
            }
            _ => self.check_totals(),
        }
    }

    fn allocate(&mut self) {
        let pool = if self.random.bool() { 0 } else { self.random.usize(..self.pools.len()) };
        let largest = self.random.choice([4 * KIB, 2 * MIB, 64 * MIB]).unwrap();
        let size = random_size(&mut self.random, largest);
        let align = if self.random.u8(..5) == 0 { 1 << self.random.u32(..23) } else { 0 };
        let exclusive = self.random.u8(..30) == 0;
        let shortcut = || {
            let small = self.heap.allocate_cached(pool as u64, size, align);
            small.or_else(|| self.heap.allocate_large(&self.pools[pool], size, align))
        };
        let cached = (!exclusive).then(shortcut).flatten();
        let options = AllocOptions::new().with_align(align).with_exclusive(exclusive);
        let address = match cached.map_or_else(|| self.heap.allocate(&self.pools[pool], size, options), Ok) {
            Ok(block) => block.addr().get(),
            Err(error) => {
                assert!(error.is_exhaustion(), "{error}");
                assert_eq!(self.heap.trim(&self.pools, 0).unwrap(), 0, "it failed with memory to give back");
                assert!(
                    self.limit - self.provider.bytes() < size.next_multiple_of(256) + align.max(256),
                    "it had room"
                );
                return;
            }
        };
        assert!(address.is_multiple_of(align.max(256)));
        assert!(self.provider.backs(address, size));
        if exclusive {
            let (base, extent) = self.provider.holding(address).unwrap();
            assert!(self.blocks.range(base..base + extent).next().is_none());
        }
        self.insert(address, Block { size, pool, revived: false, waiting: None });
    }

    fn insert(&mut self, address: usize, block: Block) {
        let before = self.blocks.range(..address + block.size).next_back();
        assert!(before.is_none_or(|(other, block)| other + block.size <= address), "two blocks overlap");
        self.blocks.insert(address, block);
    }

    fn take_any(&mut self) -> Option<(usize, Block)> {
        let address = *self.random.choice(self.blocks.keys())?;
        self.blocks.remove_entry(&address)
    }

    fn defer(&self, address: usize, block: &Block) -> Waiting {
        // SAFETY: There is one thread.
        let waiting = unsafe { self.heap.defer_free(pointer(address)) }.unwrap();
        assert_eq!(waiting.was_revived(), block.revived);
        waiting
    }

    fn free_one(&mut self) {
        let Some((address, mut block)) = self.take_any() else { return };
        assert!(self.provider.backs(address, block.size), "its memory went back too soon");
        if block.revived && block.waiting.is_none() {
            assert!(matches!(free(&self.heap, address), Err(Error::Revived(_))));
            block.waiting = Some(self.defer(address, &block));
        }
        match block.waiting {
            // SAFETY: The address stands for no memory.
            Some(waiting) => unsafe { self.heap.release(waiting) },
            None => free(&self.heap, address).unwrap(),
        }
        assert!(matches!(free(&self.heap, address), Err(Error::NotLive(_) | Error::Foreign(_))));
    }

    fn defer_or_revive(&mut self) {
        let Some((address, mut block)) = self.take_any() else { return };
        let size = self.random.usize(1..=block.size + block.size / 4);
        match block.waiting.take() {
            None => block.waiting = Some(self.defer(address, &block)),
            Some(waiting) if waiting.fits(&self.pools[block.pool], size, 0) => {
                assert!(!waiting.fits(&self.pools[block.pool ^ 1], size, 0));
                assert_eq!(self.heap.revive(waiting, size).addr().get(), address);
                (block.size, block.revived) = (size, true);
            }
            waiting => block.waiting = waiting,
        }
        self.insert(address, block);
    }

    /// Asks about a byte in or near a block, and tries to free it if that has to be refused.
    fn probe(&mut self) {
        let Some((&near, block)) = self.random.choice(&self.blocks) else { return };
        let offsets = [0, 256, block.size - 1, block.size, self.random.usize(..2 * block.size)];
        let address = near + self.random.choice(offsets).unwrap();
        let owner = self.blocks.range(..=address).next_back().filter(|(base, block)| address - **base < block.size);
        let found = self.heap.block_info(pointer(address)).map(|info| (info.base.addr().get(), info.size, info.label));
        assert_eq!(found, owner.map(|(&base, block)| (base, block.size, block.pool as u64)));
        let in_slab = self.heap.small_bytes_from(pointer(address));
        assert!(in_slab.is_none_or(|bytes| bytes == owner.map_or(0, |(base, block)| base + block.size - address)));
        match owner {
            Some((&base, _)) if base != address => {
                assert!(matches!(free(&self.heap, address), Err(Error::Interior { base: named, .. }) if named == base));
            }
            Some((_, Block { waiting: None, .. })) => {}
            _ => {
                assert!(free(&self.heap, address).is_err());
                // SAFETY: There is one thread.
                assert!(unsafe { self.heap.defer_free(pointer(address)) }.is_err());
            }
        }
    }

    fn pin_or_unpin(&mut self) {
        if self.pins.len() > 3 {
            let pin = self.pins.remove(0);
            assert_eq!(self.provider.holding(pin.base().addr().get()), Some((pin.base().addr().get(), pin.size())));
            self.heap.unpin(pin);
        } else if let Some((address, block)) = self.random.choice(&self.blocks) {
            match self.heap.pin(pointer(address + block.size - 1)) {
                Err(Error::Mapped(_)) => assert!(self.provider.holding(*address).is_none()),
                pin => self.pins.push(pin.unwrap()),
            }
        }
    }

    fn check_totals(&self) {
        let stats: PoolStats = self.pools.iter().map(|pool| self.heap.stats(pool)).sum();
        let sum = |waiting| {
            self.blocks.values().filter(|block| block.waiting.is_some() == waiting).map(|block| block.size).sum()
        };
        let (now, totals) = (stats.current, self.heap.totals());
        assert_eq!((stats.blocks, now.live, now.waiting), (self.blocks.len(), sum(false), sum(true)));
        assert_eq!(now.live + now.waiting + now.cached + now.overhead, self.provider.bytes());
        assert_eq!((now.reserved, totals.reserved), (self.provider.bytes(), self.provider.bytes()));
        assert_eq!(
            (totals.peak_reserved, totals.driver_allocations),
            (self.provider.peak(), self.provider.allocations())
        );
        assert!(totals.peak_reserved <= self.limit);
    }
}

#[test]
fn random_operations_agree_with_the_model() {
    for seed in 0..48 {
        println!("seed {seed}");
        let mut model = Model::new(seed);
        (0..3000).for_each(|step| model.step(step / 750 % 2 == 0));
        while !model.blocks.is_empty() {
            model.free_one();
        }
        model.pins.drain(..).for_each(|pin| model.heap.unpin(pin));
        model.check_totals();
        model.heap.trim(&model.pools, 0).unwrap();
        assert_eq!((model.provider.bytes(), model.provider.reservations()), (0, 0));
    }
}
