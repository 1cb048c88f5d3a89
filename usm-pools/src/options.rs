//! How a pool behaves, and what a caller may ask of one block.

/// How a pool divides what its provider gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Many blocks share each of the provider's allocations.
    #[default]
    Disjoint,
    /// Each block has an allocation to itself, which is kept for a later block of about its size.
    Whole,
    /// Each request and each free goes to the provider.
    Proxy,
}

/// Where a pool of [`Strategy::Disjoint`] gets the memory for its blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Growth {
    /// From plain allocations of the driver, which other libraries can ask it about and export.
    #[default]
    Plain,
    /// From physical chunks, which are mapped into reserved addresses where blocks need them and moved when idle.
    Mapped,
}

/// The settings of one pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolOptions {
    /// How blocks are made. The default is [`Strategy::Disjoint`].
    pub strategy: Strategy,
    /// Larger requests go straight to the provider. The default is no limit.
    pub max_poolable: usize,
    /// The least taken from the provider at a time for pooled blocks, unless memory is short. The default is 0.
    /// Segments of this size are outside the [`StrandingLimit`](crate::StrandingLimit).
    pub min_segment: usize,
    /// Whether a segment that holds no block is kept. The default is true.
    pub keep_idle: bool,
    /// A segment that falls idle is kept only if the idle segments of all such limited pools of the process then add
    /// up to no more than this.
    pub idle_limit: Option<usize>,
    /// The most that this pool reserves, whatever its account allows.
    pub budget: Option<usize>,
    /// Starts with smaller segments, for memory that is dear, as pinned host memory is. The default is false.
    pub scarce: bool,
    /// Whether [`allocate_cached`](crate::Heap::allocate_cached) and [`free_cached`](crate::Heap::free_cached) may
    /// serve it. A maker that has to see every call turns this off. The default is true.
    pub hot_path: bool,
    /// How it grows. A pool that keeps nothing idle, or has an idle limit, grows plainly whatever this says.
    pub growth: Growth,
    /// Whether a request that would fail takes any gap, beyond the [`StrandingLimit`](crate::StrandingLimit). A maker
    /// that has other ways to make room turns this off, and calls
    /// [`allocate_in_any_gap`](crate::Heap::allocate_in_any_gap) after them. The default is true.
    pub last_resort: bool,
    /// The name by which the pool's maker knows it. Each open pool of a heap should have its own.
    pub label: u64,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            strategy: Strategy::Disjoint,
            max_poolable: usize::MAX,
            min_segment: 0,
            keep_idle: true,
            idle_limit: None,
            budget: None,
            scarce: false,
            hot_path: true,
            growth: Growth::Plain,
            last_resort: true,
            label: 0,
        }
    }
}

impl PoolOptions {
    #[inline]
    pub(crate) fn maps_chunks(&self) -> bool {
        self.growth == Growth::Mapped && self.keep_idle && self.idle_limit.is_none()
    }
}

/// What a caller may ask of one block besides its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct AllocOptions {
    pub(crate) align: usize,
    pub(crate) exclusive: bool,
    pub(crate) exportable: bool,
}

impl AllocOptions {
    /// A pooled block at a multiple of 256 bytes.
    pub const fn new() -> Self {
        Self { align: 0, exclusive: false, exportable: false }
    }

    /// Aligns the block to a power of two. 0 is the default alignment.
    pub const fn with_align(self, align: usize) -> Self {
        Self { align, ..self }
    }

    /// Gives the block a driver allocation to itself, so that exporting it exposes no neighbour.
    pub const fn with_exclusive(self, exclusive: bool) -> Self {
        Self { exclusive, ..self }
    }

    /// Asks the driver for memory that it can export as a dma-buf. Such a block is always exclusive.
    pub const fn with_exportable(self, exportable: bool) -> Self {
        Self { exportable, ..self }
    }
}
