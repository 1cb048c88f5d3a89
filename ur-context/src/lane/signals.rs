//! Where a lane's driver events come from.

use std::num::NonZeroU32;
use std::sync::Arc;

use event_cache::{EventCache, EventKey, Options, Supply};
use level_zero::{EventMode, ListKind, Result};

use super::KEPT_EVENTS;
use crate::scope::Scope;
use crate::timeline::Signal;

/// A context's idle events.
pub(super) struct EventCaches {
    recycled: EventCache,
    /// It keeps only pools. An event that Intel's driver has once had reads as signalled, even after a reset, until it
    /// is appended again, so one that may be looked at before its append has to be new.
    single_use: EventCache,
}

impl EventCaches {
    pub(super) fn new(scope: &Scope) -> Arc<Self> {
        let (settings, mut options) = (&scope.config().queues, Options::default());
        options.events_per_pool = NonZeroU32::new(settings.events_per_pool).unwrap_or(options.events_per_pool);
        let mut uncached = options;
        uncached.max_idle = 0;
        let recycled = EventCache::new(scope.native(), if settings.cache_events { options } else { uncached });
        Arc::new(Self { recycled, single_use: EventCache::new(scope.native(), uncached) })
    }

    /// Gives back what has been idle since the last call, and says whether there may be more.
    pub(super) fn decay(&self) -> bool {
        self.recycled.decay(KEPT_EVENTS) | self.single_use.decay(0)
    }
}

/// The events of one lane.
pub(super) struct Signals {
    caches: Arc<EventCaches>,
    /// The devices that can wait on them, the lane's own first.
    audience: Vec<level_zero::Device>,
    signaller: ListKind,
    /// Without timestamps and with them.
    modes: [EventMode; 2],
    supplies: [Option<Supply>; 2],
    /// See [`Card::converts_plain_events`](crate::card::Card::converts_plain_events).
    is_converting: bool,
}

impl Signals {
    pub(super) fn new(
        caches: &Arc<EventCaches>,
        audience: Vec<level_zero::Device>,
        signaller: ListKind,
        modes: [EventMode; 2],
        is_converting: bool,
    ) -> Self {
        Self { caches: Arc::clone(caches), audience, signaller, modes, supplies: [None, None], is_converting }
    }

    pub(super) fn mode(&self, timestamps: bool) -> EventMode {
        self.modes[usize::from(timestamps)]
    }

    /// An event for a command that is being appended.
    pub(super) fn for_append(&mut self, timestamps: bool) -> Result<Arc<Signal>> {
        let mode = self.mode(timestamps);
        let find = || self.caches.recycled.supply(&EventKey::new(self.audience.clone(), mode, Some(self.signaller)));
        Ok(Signal::cached(self.supplies[usize::from(timestamps)].get_or_insert_with(find).acquire()?, mode))
    }

    /// An event for a held command. It is a plain one, since a counter-based one reads as complete until its append.
    pub(super) fn for_held(&self, timestamps: bool) -> Result<Arc<Signal>> {
        let mut mode = self.mode(timestamps);
        (mode.counter_based, mode.shareable) = (None, self.is_converting);
        let key = EventKey::new(self.audience.clone(), mode, Some(self.signaller));
        Ok(Signal::cached(self.caches.single_use.supply(&key).acquire()?, mode))
    }

    /// An event that the host signals and the lane's device waits on.
    pub(super) fn for_gate(&self) -> Result<Arc<Signal>> {
        let mut mode = EventMode::default();
        mode.host_visible = true;
        let key = EventKey::new(self.audience[..1].to_vec(), mode, None);
        Ok(Signal::cached(self.caches.recycled.supply(&key).acquire()?, mode))
    }
}
