//! The three ways in which idle memory goes back to the driver: trim, the release threshold and decay.

use std::slice;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::exhaustion::release_finished;
use super::pool_set::{DEFAULT_ID, Label, all_pools, pools_where};
use super::source::translate;
use crate::context::ContextInner;
use crate::{Context, Result, ordered};

/// Decay looks this many times in each delay, so memory goes back after at most one and a half delays.
const LOOKS_PER_DELAY: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

impl Context {
    /// Returns idle memory to the driver until all pools together reserve at most `keep` bytes, or nothing more can
    /// go. Gives the number of bytes that the driver got back.
    ///
    /// A driver allocation can go only if it holds no live block and is not exported. Every thread's cache is emptied,
    /// and queue-ordered frees whose work has finished are completed. It does not wait for unfinished work.
    ///
    /// # Errors
    ///
    /// The driver fails to free something. The rest has gone back all the same.
    pub fn trim(&self, keep: usize) -> Result<usize> {
        trim(self.inner(), |_| true, keep)
    }
}

pub(super) fn trim(context: &ContextInner, wanted: impl Fn(Label) -> bool, keep: usize) -> Result<usize> {
    context.check_process()?;
    release_finished(context);
    context.memory.heap.trim(&pools_where(context, wanted), keep).map_err(translate)
}

fn threshold_of(context: &ContextInner, label: Label) -> Option<usize> {
    match label.set {
        DEFAULT_ID => context.memory.default.threshold(),
        id => context.memory.user_set(id)?.threshold(),
    }
}

/// Completes finished frees and applies the release thresholds, when a queue has finished. The caller holds no lock.
#[inline]
pub(crate) fn after_finish(context: &ContextInner) {
    ordered::release_retired(context);
    if context.memory.has_threshold.load(Relaxed) {
        apply_thresholds(context);
    }
}

fn apply_thresholds(context: &ContextInner) {
    for (label, pool) in all_pools(context) {
        if let Some(threshold) = threshold_of(context, label) {
            // A free that fails has been logged, and the queue has finished all the same.
            drop(context.memory.heap.trim(slice::from_ref(&pool), threshold));
        }
    }
}

/// Makes sure that the service thread will look at the pools. It keeps doing so while they hold memory, because a free
/// into a thread's cache tells nobody.
pub(super) fn keep_decaying(context: &ContextInner) {
    let Some(delay) = context.config.memory.decay else { return };
    if !context.memory.decay_scheduled.swap(true, SeqCst) {
        context.scheduler.after((delay / LOOKS_PER_DELAY).max(SHORTEST_PAUSE), move |context| {
            decay(context, Instant::now(), delay);
            context.memory.decay_scheduled.store(false, SeqCst);
            if context.memory.allocations_held.load(SeqCst) != 0 {
                keep_decaying(context);
            }
        });
    }
}

fn decay(context: &ContextInner, now: Instant, delay: Duration) {
    for (label, pool) in all_pools(context) {
        // A free that fails has been logged, and there is no caller to tell.
        drop(context.memory.heap.decay(&pool, now, delay, threshold_of(context, label).unwrap_or(0)));
    }
}
