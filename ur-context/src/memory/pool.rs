//! The handle to the default pool or to a user-made one.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::pool_set::{Label, PoolSet, pools_where};
use super::{AllocOptions, PoolStats, giving_back, report};
use crate::context::ContextInner;
use crate::{Context, Place, Result};

/// The limits of a user-made pool. Whatever is not set here is as in the context's [`Config`](crate::Config).
///
/// Each limit applies to each device and kind of memory separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct PoolOptions {
    pub(super) pooling: bool,
    pub(super) max_poolable: Option<usize>,
    pub(super) slab_min: Option<usize>,
    pub(super) budget: Option<usize>,
    pub(super) release_threshold: Option<usize>,
}

impl PoolOptions {
    /// No limits of its own.
    pub const fn new() -> Self {
        Self { pooling: true, max_poolable: None, slab_min: None, budget: None, release_threshold: None }
    }

    /// With `false`, every block is a driver allocation.
    pub const fn with_pooling(self, pooling: bool) -> Self {
        Self { pooling, ..self }
    }

    /// Sends larger requests straight to the driver.
    pub const fn with_max_poolable(self, bytes: usize) -> Self {
        Self { max_poolable: Some(bytes), ..self }
    }

    /// The least that the pool takes from the driver at a time, unless memory is short.
    pub const fn with_slab_min(self, bytes: usize) -> Self {
        Self { slab_min: Some(bytes), ..self }
    }

    /// The most that the pool reserves. The device's budget applies as well.
    pub const fn with_budget(self, bytes: usize) -> Self {
        Self { budget: Some(bytes), ..self }
    }

    /// See [`Pool::set_release_threshold`].
    pub const fn with_release_threshold(self, bytes: usize) -> Self {
        Self { release_threshold: Some(bytes), ..self }
    }
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Pooled memory of every kind, on every device of a context. Its blocks are freed with [`Context::free`].
///
/// Clones are the same pool. When the last clone of a user-made pool is dropped its idle memory goes back to the
/// driver. Its live blocks stay valid, and their memory follows as they are freed.
#[derive(Clone)]
pub struct Pool {
    /// `None` is the default pool.
    user_made: Option<Arc<PoolSet>>,
    context: Context,
}

impl Context {
    /// The pool that [`allocate`](Self::allocate) uses.
    pub fn default_pool(&self) -> Pool {
        Pool { user_made: None, context: self.clone() }
    }

    /// Makes a pool that shares no driver allocation with any other. It takes no memory until it is used.
    ///
    /// # Errors
    ///
    /// The context was inherited through `fork`.
    pub fn create_pool(&self, options: &PoolOptions) -> Result<Pool> {
        let context = self.inner();
        context.check_process()?;
        context.memory.has_threshold.fetch_or(options.release_threshold.is_some(), Relaxed);
        let mut registry = context.memory.registry.lock();
        registry.last_id += 1;
        let set = Arc::new(PoolSet::new(
            registry.last_id,
            context.downgrade(),
            &context.platform,
            *options,
            &context.config.memory,
        ));
        registry.user_sets.retain(|(_, set)| set.strong_count() != 0);
        registry.user_sets.push((set.id, Arc::downgrade(&set)));
        Ok(Pool { user_made: Some(set), context: self.clone() })
    }
}

impl Pool {
    pub(super) fn find(context: &Context, id: u64) -> Option<Self> {
        Some(Self { user_made: Some(context.inner().memory.user_set(id)?), context: context.clone() })
    }

    #[inline]
    pub(super) fn set(&self) -> &PoolSet {
        self.user_made.as_deref().unwrap_or(&self.context.inner().memory.default)
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// As [`Context::allocate`], from this pool.
    ///
    /// # Errors
    ///
    /// As [`Context::allocate`].
    #[inline]
    pub fn allocate(&self, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        self.set().allocate(self.context.inner(), place, size, align)
    }

    /// As [`Context::allocate_with`], from this pool.
    ///
    /// # Errors
    ///
    /// As [`Context::allocate`].
    pub fn allocate_with(&self, place: Place<'_>, size: usize, options: &AllocOptions) -> Result<NonNull<u8>> {
        self.set().allocate_with(self.context.inner(), place, size, *options)
    }

    /// As [`Context::trim`], for this pool alone.
    ///
    /// # Errors
    ///
    /// As [`Context::trim`].
    pub fn trim(&self, keep: usize) -> Result<usize> {
        giving_back::trim(self.context.inner(), |label| label.set == self.set().id, keep)
    }

    /// As [`Context::trim`], for this pool's memory in one place.
    ///
    /// # Errors
    ///
    /// As [`Context::trim`], or the device is not this context's.
    pub fn trim_place(&self, place: Place<'_>, keep: usize) -> Result<usize> {
        place.device().map_or(Ok(()), |device| self.context.inner().check_device(device))?;
        giving_back::trim(self.context.inner(), |label| label == Label::new(self.set().id, place), keep)
    }

    /// The sum of its figures over all places.
    pub fn stats(&self) -> PoolStats {
        self.stats_where(|label| label.set == self.set().id)
    }

    /// Its figures in one place, which are zero if it has never been used there.
    pub fn place_stats(&self, place: Place<'_>) -> PoolStats {
        let admitted = place.device().is_none_or(|device| self.context.admits(device));
        self.stats_where(|label| admitted && label == Label::new(self.set().id, place))
    }

    fn stats_where(&self, wanted: impl Fn(Label) -> bool) -> PoolStats {
        let context = self.context.inner();
        pools_where(context, wanted).iter().map(|pool| context.memory.heap.stats(pool)).sum()
    }

    /// The release threshold, if it has one.
    pub fn release_threshold(&self) -> Option<usize> {
        self.set().threshold()
    }

    /// Sets how many bytes may stay reserved, for each device and kind of memory, when a queue finishes. Idle memory
    /// beyond that then goes back to the driver, and decay stops once it is down to that. `None` returns nothing at a finish.
    pub fn set_release_threshold(&self, bytes: Option<usize>) {
        self.set().set_threshold(bytes);
        self.context.inner().memory.has_threshold.fetch_or(bytes.is_some(), Relaxed);
    }
}

/// Ends the pools of a user-made set whose last handle has gone.
pub(super) fn close(context: &ContextInner, id: u64) {
    report::print_where(context, |label| label.set == id);
    for pool in pools_where(context, |label| label.set == id) {
        // A free that fails has been logged, and a drop has no caller to tell.
        drop(context.memory.heap.close_pool(&pool));
    }
}

impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.set(), other.set())
    }
}

impl Eq for Pool {}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("id", &self.set().id).finish_non_exhaustive()
    }
}
