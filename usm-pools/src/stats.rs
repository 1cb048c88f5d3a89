//! What pools count.

/// Where reserved bytes are. In a current reading, `live + waiting + cached + overhead == reserved`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Requested and not yet freed.
    pub live: usize,
    /// Requested and freed, but not reusable by everyone until earlier work has finished.
    pub waiting: usize,
    /// Idle, and ready for the next requests.
    pub cached: usize,
    /// Lost to rounding and alignment.
    pub overhead: usize,
    /// Held from the driver.
    pub reserved: usize,
}

impl Usage {
    fn combine(self, other: Self, f: fn(usize, usize) -> usize) -> Self {
        Self {
            live: f(self.live, other.live),
            waiting: f(self.waiting, other.waiting),
            cached: f(self.cached, other.cached),
            overhead: f(self.overhead, other.overhead),
            reserved: f(self.reserved, other.reserved),
        }
    }

    pub(crate) fn max(self, other: Self) -> Self {
        self.combine(other, usize::max)
    }
}

/// The figures of one pool, or the sum of several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// The bytes now.
    pub current: Usage,
    /// The highest value of each. That of `reserved` is exact, as are those of `live` and `waiting` for one thread;
    /// the rest are sampled. In a sum they are the sums of the peaks.
    pub peak: Usage,
    /// Blocks that are live or waiting.
    pub blocks: usize,
    /// Blocks handed out so far, leaving out waiting blocks that were revived.
    pub allocations: u64,
    /// Allocations that the driver granted.
    pub driver_allocations: u64,
    /// Allocations given back to the driver.
    pub driver_frees: u64,
    /// Idle chunks that [mapped growth](crate::Growth::Mapped) moved. Those that it made count as allocations.
    pub chunk_moves: u64,
    /// The size classes that have been used, smallest first. Blocks above 1 MiB have no class.
    pub classes: Vec<ClassStats>,
}

/// The figures of one size class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClassStats {
    /// The capacity of each block.
    pub block_size: usize,
    /// Blocks that are live or waiting.
    pub blocks: usize,
    /// Blocks that are idle, in slabs or in threads' caches.
    pub idle_blocks: usize,
    /// Blocks handed out so far.
    pub allocations: u64,
    /// The bytes of its slabs.
    pub reserved: usize,
    /// The highest that `reserved` has been.
    pub peak_reserved: usize,
}

impl std::iter::Sum for PoolStats {
    fn sum<I: Iterator<Item = Self>>(pools: I) -> Self {
        let mut total = Self::default();
        for pool in pools {
            total.current = total.current.combine(pool.current, usize::saturating_add);
            total.peak = total.peak.combine(pool.peak, usize::saturating_add);
            total.blocks += pool.blocks;
            total.allocations += pool.allocations;
            total.driver_allocations += pool.driver_allocations;
            total.driver_frees += pool.driver_frees;
            total.chunk_moves += pool.chunk_moves;
            pool.classes.into_iter().for_each(|class| add_class(&mut total.classes, class));
        }
        total
    }
}

fn add_class(classes: &mut Vec<ClassStats>, class: ClassStats) {
    match classes.binary_search_by_key(&class.block_size, |known| known.block_size) {
        Err(place) => classes.insert(place, class),
        Ok(place) => {
            let total = &mut classes[place];
            total.blocks += class.blocks;
            total.idle_blocks += class.idle_blocks;
            total.allocations += class.allocations;
            total.reserved += class.reserved;
            total.peak_reserved += class.peak_reserved;
        }
    }
}

/// A count of bytes and its peak. A thread's is negative when it has freed more than it has allocated.
///
/// The count is kept as its distance below the peak, so that a change is one instruction and a test of its sign.
#[derive(Clone, Copy, Default)]
pub(crate) struct Gauge {
    below_peak: isize,
    peak: isize,
}

impl Gauge {
    #[inline(always)]
    pub(crate) fn add(&mut self, bytes: usize) {
        self.below_peak -= bytes.cast_signed();
        if self.below_peak < 0 {
            std::hint::cold_path();
            self.peak -= std::mem::take(&mut self.below_peak);
        }
    }

    #[inline(always)]
    pub(crate) fn subtract(&mut self, bytes: usize) {
        self.below_peak += bytes.cast_signed();
    }

    #[inline]
    pub(crate) fn now(self) -> usize {
        (self.peak - self.below_peak).max(0).cast_unsigned()
    }

    pub(crate) fn peak(self) -> usize {
        self.peak.max(0).cast_unsigned()
    }

    #[inline]
    fn absorb(&mut self, part: Self) {
        self.add(part.peak.cast_unsigned());
        self.subtract(part.below_peak.cast_unsigned());
    }

    fn reset_peak(&mut self) {
        self.peak -= std::mem::take(&mut self.below_peak);
    }
}

/// Requested bytes, of a pool or of one thread's share in it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) live: Gauge,
    pub(crate) waiting: Gauge,
}

impl Tally {
    /// Moves a thread's figures into its pool's.
    #[inline(always)]
    pub(crate) fn absorb(&mut self, part: &mut Self) {
        if part.live.peak | part.live.below_peak | part.waiting.peak | part.waiting.below_peak != 0 {
            let part = std::mem::take(part);
            self.live.absorb(part.live);
            self.waiting.absorb(part.waiting);
        }
    }

    pub(crate) fn reset_peaks(&mut self) {
        self.live.reset_peak();
        self.waiting.reset_peak();
    }
}
