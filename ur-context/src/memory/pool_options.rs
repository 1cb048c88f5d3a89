//! What a caller chooses about a pool.

use usm_pools::Growth;

/// The limits of a user-made pool. Whatever is not set here is as in the context's [`Config`](crate::Config).
///
/// Each limit applies to each device and kind of memory separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct PoolOptions {
    pub(super) pooling: bool,
    pub(super) zeroing: bool,
    pub(super) max_poolable: Option<usize>,
    pub(super) slab_min: Option<usize>,
    pub(super) growth: Option<Growth>,
    pub(super) budget: Option<usize>,
    pub(super) release_threshold: Option<usize>,
}

impl PoolOptions {
    /// No limits of its own.
    pub const fn new() -> Self {
        Self {
            pooling: true,
            zeroing: false,
            max_poolable: None,
            slab_min: None,
            growth: None,
            budget: None,
            release_threshold: None,
        }
    }

    /// With `false`, every block is a driver allocation.
    pub const fn with_pooling(self, pooling: bool) -> Self {
        Self { pooling, ..self }
    }

    /// With `true`, every block starts as zeros. One that a queue allocates is cleared in that queue's order.
    pub const fn with_zeroing(self, zeroing: bool) -> Self {
        Self { zeroing, ..self }
    }

    /// Sends larger requests straight to the driver.
    pub const fn with_max_poolable(self, bytes: usize) -> Self {
        Self { max_poolable: Some(bytes), ..self }
    }

    /// The least that the pool takes from the driver at a time, unless memory is short.
    pub const fn with_slab_min(self, bytes: usize) -> Self {
        Self { slab_min: Some(bytes), ..self }
    }

    /// Where the pool gets device memory. Its other kinds of memory always grow plainly.
    pub const fn with_growth(self, growth: Growth) -> Self {
        Self { growth: Some(growth), ..self }
    }

    /// The most that the pool reserves. The device's budget applies as well.
    pub const fn with_budget(self, bytes: usize) -> Self {
        Self { budget: Some(bytes), ..self }
    }

    /// See [`Pool::set_release_threshold`](crate::Pool::set_release_threshold).
    pub const fn with_release_threshold(self, bytes: usize) -> Self {
        Self { release_threshold: Some(bytes), ..self }
    }
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self::new()
    }
}
