//! What a context can still do when a pool has failed, and the error if that is not enough.
//!
//! The heap has by then emptied every pool of this context on the device. What is left are frees that await work,
//! idle mappings, and the pools of other contexts and of the card's other parts.

use std::sync::{Arc, Weak};

use process_sync::{Mutex, PerProcess};
use usm_pools::{PoolStats, Usage};

use super::Memory;
use super::pool_set::Label;
use super::shortage::Shortage;
use super::source::translate;
use crate::{Device, Error, FreeMemorySource, OutOfMemory, Place, Platform, ranks};

/// One context's place in the process's list. Another context holds the lock for as long as it uses that memory.
#[derive(Clone)]
pub(super) struct Listing(Arc<Mutex<Weak<Memory>>>);

fn listings() -> &'static Mutex<Vec<Listing>> {
    static LISTINGS: PerProcess<Mutex<Vec<Listing>>> = PerProcess::new();
    LISTINGS.get_or_init(|| Mutex::new(ranks::LEAF, Vec::new()))
}

impl Listing {
    pub(super) fn new(memory: &Weak<Memory>) -> Self {
        listings().lock().push_mut(Self(Arc::new(Mutex::new(ranks::MEMORY_VISITOR, memory.clone())))).clone()
    }

    /// No other context refers to the memory once this returns.
    pub(super) fn withdraw(self) {
        listings().lock().retain(|other| !Arc::ptr_eq(&other.0, &self.0));
        *self.0.lock() = Weak::new();
    }
}

/// Visits the memory of each context of the process that has a pool.
pub(super) fn each_context(mut visit: impl FnMut(&Memory)) {
    let all = listings().lock().clone();
    for listing in all {
        let listed = listing.0.lock();
        listed.upgrade().inspect(|memory| visit(memory));
    }
}

/// Gives back all that is idle on a device's card, or on the host, in every context. Says whether there was any.
pub(super) fn trim_everywhere(platform: &Platform, device: Option<&Device>) -> bool {
    let mut any = false;
    each_context(|memory| {
        // A free that fails has been logged, and is no reason to fail the allocation.
        any |= memory.heap.trim(&memory.pools_on_card(platform, device), 0).is_ok_and(|bytes| bytes != 0);
    });
    any
}

pub(super) fn is_exhaustion<T>(result: &usm_pools::Result<T>) -> bool {
    result.as_ref().is_err_and(usm_pools::Error::is_exhaustion)
}

impl Memory {
    /// Has the context's other parts give up what they no longer need.
    pub(super) fn release_finished(&self) {
        self.reclaimers().iter().for_each(|part| part.release_finished());
    }

    /// Its pools that draw on the same card as a device, or on the host.
    pub(super) fn pools_on_card(&self, platform: &Platform, device: Option<&Device>) -> Vec<Arc<usm_pools::Pool>> {
        let card = |device: &Device| device.lineage().last();
        let competes = |label: Label| label.device(platform).as_ref().and_then(card) == device.and_then(card);
        if self.scope.platform() == platform { self.pools_where(competes) } else { Vec::new() }
    }

    /// Tries again after each step that may have made room without waiting.
    #[cold]
    pub(super) fn retry_making_room<T>(
        &self,
        place: Place<'_>,
        error: usm_pools::Error,
        attempt: impl Fn() -> usm_pools::Result<T>,
    ) -> usm_pools::Result<T> {
        let mut result = Err(error);
        if is_exhaustion(&result) {
            self.release_finished();
            result = attempt();
        }
        // Other contexts have budgets of their own, so only the driver's refusal is a reason to disturb them.
        if matches!(result, Err(usm_pools::Error::OutOfMemory(_)))
            && trim_everywhere(self.scope.platform(), place.device())
        {
            result = attempt();
        }
        result
    }

    /// Tries again each time that work has let go of a freed block, for as long as this place has any.
    #[cold]
    pub(super) fn retry_waiting<T>(
        &self,
        place: Place<'_>,
        error: usm_pools::Error,
        attempt: impl Fn() -> usm_pools::Result<T>,
    ) -> usm_pools::Result<T> {
        let (mut result, limit) = (Err(error), self.scope.config().memory.memory_wait);
        while is_exhaustion(&result) {
            // Another thread may have released the last waiting block since the attempt, so one more follows anyway.
            let has_freed =
                self.usage(place).waiting > 0 && self.reclaimers().iter().any(|part| part.wait_for_a_free(limit));
            result = attempt();
            if !has_freed {
                break;
            }
        }
        result
    }

    /// Of all pools on the place's device, or on the host.
    pub(super) fn usage(&self, place: Place<'_>) -> Usage {
        let pools = self.pools_where(|label| label.competes_with(place));
        pools.iter().map(|pool| self.heap.stats(pool)).sum::<PoolStats>().current
    }

    #[cold]
    pub(super) fn explain(&self, place: Place<'_>, requested: usize, error: usm_pools::Error) -> Error {
        if !error.is_exhaustion() {
            return translate(error);
        }
        let (budget, cause) = match error {
            usm_pools::Error::OverBudget { allowed } => (Some(allowed), None),
            other => (None, if let Error::Driver(cause) = translate(other) { Some(cause) } else { None }),
        };
        let (usage, reading) =
            (self.usage(place), place.device().map(|device| device.read_free_memory(FreeMemorySource::Sysman)));
        let error = OutOfMemory {
            kind: place.kind(),
            requested,
            live: usage.live,
            waiting: usage.waiting,
            idle: usage.cached,
            free: reading.map(|reading| reading.free),
            free_is_estimate: reading.is_some_and(|reading| reading.is_estimate()),
            budget,
            cause,
        };
        tracing::error!("{}", Shortage { memory: self, place, error: &error, reading });
        error.into()
    }
}
