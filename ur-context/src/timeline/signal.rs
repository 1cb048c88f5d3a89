//! A driver event that several parties rely on.

use std::ops::Deref;
use std::sync::Arc;

use event_cache::CachedEvent;
use level_zero::EventMode;

/// A driver event. While a clone of its `Arc` lives, it is not reset, signalled anew or destroyed.
pub(crate) struct Signal {
    event: DriverEvent,
    mode: EventMode,
}

enum DriverEvent {
    Cached(CachedEvent),
    Adopted(level_zero::Event),
}

impl Signal {
    pub(crate) fn cached(event: CachedEvent, mode: EventMode) -> Arc<Self> {
        Arc::new(Self { event: DriverEvent::Cached(event), mode })
    }

    pub(crate) fn adopted(event: level_zero::Event) -> Arc<Self> {
        Arc::new(Self { event: DriverEvent::Adopted(event), mode: EventMode::default() })
    }

    /// What its pool was made for. Nothing is known of an adopted event, which counts as a plain one.
    #[inline]
    pub(crate) fn mode(&self) -> EventMode {
        self.mode
    }

    /// Makes it ready to be signalled again. No unfinished command may signal it or wait on it.
    #[inline(always)]
    pub(crate) unsafe fn prepare_for_reuse(&self) -> level_zero::Result<()> {
        // SAFETY: The caller vouches for the device.
        if self.mode.counter_based.is_some() { Ok(()) } else { unsafe { self.reset() } }
    }
}

impl Deref for Signal {
    type Target = level_zero::Event;

    #[inline]
    fn deref(&self) -> &level_zero::Event {
        match &self.event {
            DriverEvent::Cached(event) => event,
            DriverEvent::Adopted(event) => event,
        }
    }
}
