//! Where a lane's driver events come from.

use std::num::NonZeroU32;
use std::sync::Arc;

use event_cache::{EventCache, EventKey, Options, Supply};
use level_zero::{EventMode, ListKind, Result};

use super::KEPT_EVENTS;
use crate::Platform;
use crate::scope::Scope;
use crate::timeline::Signal;

/// A context's idle events.
pub(super) struct EventCaches {
    recycled: EventCache,
    /// It keeps only pools. An event that Intel's driver has once had reads as signalled, even after a reset, until it
    /// is appended again, so one that may be looked at before its append has to be new.
    single_use: EventCache,
    platform: Platform,
}

impl EventCaches {
    pub(super) fn new(scope: &Scope) -> Arc<Self> {
        let (settings, mut options) = (&scope.config().queues, Options::default());
        options.events_per_pool = NonZeroU32::new(settings.events_per_pool).unwrap_or(options.events_per_pool);
        let mut uncached = options;
        uncached.max_idle = 0;
        let recycled = EventCache::new(scope.native(), if settings.cache_events { options } else { uncached });
        Arc::new(Self {
            recycled,
            single_use: EventCache::new(scope.native(), uncached),
            platform: scope.platform().clone(),
        })
    }

    /// Gives back what has been idle since the last call, and says whether there may be more.
    pub(super) fn decay(&self) -> bool {
        self.recycled.decay(KEPT_EVENTS) | self.single_use.decay(0)
    }
}

/// What an event is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Command,
    /// It has timestamps.
    Profile,
    /// A command that does no work, on a list that could complete a command's event early for one.
    Barrier,
}

/// The events of one lane.
pub(super) struct Signals {
    caches: Arc<EventCaches>,
    /// The devices that can wait on them, the lane's own first.
    audience: Vec<level_zero::Device>,
    signaller: ListKind,
    /// By [`Purpose`].
    modes: [EventMode; 3],
    supplies: [Option<Supply>; 3],
    /// See [`Card::converts_plain_events`](crate::card::Card::converts_plain_events).
    is_converting: bool,
}

impl Signals {
    pub(super) fn new(
        caches: &Arc<EventCaches>,
        audience: Vec<level_zero::Device>,
        signaller: ListKind,
        modes: [EventMode; 3],
        is_converting: bool,
    ) -> Self {
        Self { caches: Arc::clone(caches), audience, signaller, modes, supplies: Default::default(), is_converting }
    }

    pub(super) fn mode(&self, purpose: Purpose) -> EventMode {
        self.modes[purpose as usize]
    }

    /// The purpose of the event of a command that only waits, hints and signals.
    pub(super) fn purpose_without_work(&self) -> Purpose {
        if self.mode(Purpose::Barrier) == self.mode(Purpose::Command) { Purpose::Command } else { Purpose::Barrier }
    }

    /// An event for a command that is being appended.
    pub(super) fn for_append(&mut self, purpose: Purpose) -> Result<Arc<Signal>> {
        let mode = self.mode(purpose);
        let find = || self.caches.recycled.supply(&EventKey::new(self.audience.clone(), mode, Some(self.signaller)));
        Ok(Signal::cached(
            self.supplies[purpose as usize].get_or_insert_with(find).acquire()?,
            mode,
            &self.caches.platform,
        ))
    }

    /// An event for a held command. It is a plain one, since a counter-based one reads as complete until its append.
    pub(super) fn for_held(&self, purpose: Purpose) -> Result<Arc<Signal>> {
        let mut mode = self.mode(purpose);
        (mode.counter_based, mode.shareable) = (None, self.is_converting);
        let key = EventKey::new(self.audience.clone(), mode, Some(self.signaller));
        Ok(Signal::cached(self.caches.single_use.supply(&key).acquire()?, mode, &self.caches.platform))
    }

    /// An event that the host signals and the lane's device waits on.
    pub(super) fn for_gate(&self) -> Result<Arc<Signal>> {
        let mut mode = EventMode::default();
        mode.host_visible = true;
        let key = EventKey::new(self.audience[..1].to_vec(), mode, None);
        Ok(Signal::cached(self.caches.recycled.supply(&key).acquire()?, mode, &self.caches.platform))
    }
}
