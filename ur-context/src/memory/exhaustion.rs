//! What the context can still do when a pool has failed, and the error if that is not enough.
//!
//! The heap has by then emptied every pool of this context on the device. What is left are frees that only await
//! finished work, idle mappings, and the pools of other contexts and of the card's other parts.

use std::ptr;
use std::sync::Weak;

use process_sync::{Mutex, PerProcess, Rank};

use super::PoolStats;
use super::pool_set::{Label, pools_where};
use super::source::translate;
use crate::context::ContextInner;
use crate::{Device, Error, OutOfMemory, Place, Result, ordered, queue};

/// The contexts that have pools. One that is ending leaves the list first, so none outlives its last handle here.
fn contexts() -> &'static Mutex<Vec<Weak<ContextInner>>> {
    static CONTEXTS: PerProcess<Mutex<Vec<Weak<ContextInner>>>> = PerProcess::new();
    CONTEXTS.get_or_init(|| Mutex::new(Rank::POOLS, Vec::new()))
}

pub(super) fn enrol(context: &ContextInner) {
    let mut contexts = contexts().lock();
    if !contexts.iter().any(|known| ptr::eq(known.as_ptr(), context)) {
        contexts.push(context.downgrade());
    }
}

pub(super) fn withdraw(context: &ContextInner) {
    contexts().lock().retain(|known| !ptr::eq(known.as_ptr(), context));
}

/// Has the context's other parts give up what they no longer need.
pub(super) fn release_finished(context: &ContextInner) {
    context.sharing.trim();
    queue::reclaim(context);
    ordered::reclaim(context);
}

/// Gives back all that is idle on a device's card, in every context. Says whether there was any.
fn trim_everywhere(context: &ContextInner, device: Option<&Device>) -> bool {
    let card = |device: &Device| device.lineage().last();
    let competes = |label: Label| label.device(&context.platform).as_ref().and_then(card) == device.and_then(card);
    let mut any = false;
    for other in contexts().lock().iter().filter_map(Weak::upgrade).filter(|other| other.platform == context.platform) {
        // A free that fails has been logged, and is no reason to fail the allocation.
        any |= other.memory.heap.trim(&pools_where(&other, competes), 0).is_ok_and(|bytes| bytes != 0);
    }
    any
}

/// Tries again after each step that may have made room.
#[cold]
pub(super) fn retry<T>(
    context: &ContextInner,
    place: Place<'_>,
    size: usize,
    error: usm_pools::Error,
    attempt: impl Fn() -> usm_pools::Result<T>,
) -> Result<T> {
    let mut result = Err(error);
    if result.as_ref().is_err_and(usm_pools::Error::is_exhaustion) {
        release_finished(context);
        result = attempt();
    }
    // Other contexts have budgets of their own, so only the driver's refusal is a reason to disturb them.
    if matches!(result, Err(usm_pools::Error::OutOfMemory(_))) && trim_everywhere(context, place.device()) {
        result = attempt();
    }
    result.map_err(
        |error| if error.is_exhaustion() { out_of_memory(context, place, size, error) } else { translate(error) },
    )
}

fn out_of_memory(context: &ContextInner, place: Place<'_>, requested: usize, error: usm_pools::Error) -> Error {
    let slot = place.device().map(Device::slot);
    let pools = pools_where(context, |label| label.device(&context.platform).as_ref().map(Device::slot) == slot);
    let usage = pools.iter().map(|pool| context.memory.heap.stats(pool)).sum::<PoolStats>().current;
    let (budget, cause) = match error {
        usm_pools::Error::OverBudget { allowed } => (Some(allowed), None),
        other => (None, if let Error::Driver(cause) = translate(other) { Some(cause) } else { None }),
    };
    let reading = place.device().map(Device::free_memory);
    let free_is_estimate = reading.as_ref().is_some_and(|reading| reading.is_estimate());
    let free = reading.map(|reading| reading.free);
    let (live, idle) = (usage.live + usage.waiting, usage.cached);
    let error = OutOfMemory { kind: place.kind(), requested, live, idle, free, free_is_estimate, budget, cause };
    tracing::debug!(%error);
    error.into()
}
