//! A driver event that several parties rely on.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

use event_cache::CachedEvent;
use level_zero::EventMode;

use super::stamp::ATTEMPTS;
use crate::Platform;
use crate::threads::HeapCopies;

/// A driver event. While a clone of its `Arc` lives, it is not reset, signalled anew or destroyed.
pub(crate) struct Signal {
    event: DriverEvent,
    mode: EventMode,
    heap_copies: Option<Arc<HeapCopies>>,
    /// How many threads are asking the driver about it, plus [`UNTYING`]. Intel's driver changes an event without a lock
    /// when it first finds it signalled, so untying, which no caller has asked for, must not overlap with those.
    askers: AtomicU32,
}

const UNTYING: u32 = 1 << 31;

enum DriverEvent {
    Cached(CachedEvent),
    Adopted(level_zero::Event),
}

impl Signal {
    pub(crate) fn cached(event: CachedEvent, mode: EventMode, platform: &Platform) -> Arc<Self> {
        Self::new(DriverEvent::Cached(event), mode, platform)
    }

    pub(crate) fn adopted(event: level_zero::Event, platform: &Platform) -> Arc<Self> {
        Self::new(DriverEvent::Adopted(event), EventMode::default(), platform)
    }

    fn new(event: DriverEvent, mode: EventMode, platform: &Platform) -> Arc<Self> {
        Arc::new(Self { event, mode, heap_copies: platform.heap_copies().cloned(), askers: AtomicU32::new(0) })
    }

    /// Makes a driver call that may find the event signalled.
    #[inline]
    fn ask<T>(&self, call: impl FnOnce(&level_zero::Event) -> T) -> T {
        let mut askers = self.askers.fetch_add(1, Acquire);
        // Untying is one poll, and none starts while this thread is counted.
        while askers & UNTYING != 0 {
            thread::yield_now();
            askers = self.askers.load(Acquire);
        }
        let answer = call(self);
        self.askers.fetch_sub(1, Release);
        answer
    }

    /// Blocks until it has been signalled or `limit` has passed, and says whether it has been.
    #[inline]
    pub(crate) fn wait(&self, limit: Duration) -> level_zero::Result<bool> {
        HeapCopies::wait(self.heap_copies.as_ref(), limit, |limit| self.ask(|event| event.wait(limit)))
    }

    /// For an event that has been signalled: the wait after which Intel's driver prints what its kernel has written.
    /// Says whether that could be made within `limit`.
    pub(crate) fn acknowledge(&self, limit: Duration) -> level_zero::Result<bool> {
        Ok(HeapCopies::in_turn(self.heap_copies.as_ref(), limit, || self.ask(|event| event.wait(Duration::ZERO)))?
            == Some(true))
    }

    /// For an event that has been signalled: the wait after which Intel's driver forgets its list. Says whether its turn
    /// came within `limit`.
    pub(crate) fn untie(&self, limit: Duration) -> bool {
        let poll = || {
            let is_alone = self.askers.compare_exchange(0, UNTYING, Acquire, Relaxed).is_ok();
            if is_alone {
                // There is nobody to tell of a failure.
                _ = (0..ATTEMPTS).any(|_| (**self).wait(Duration::ZERO).is_ok());
                self.askers.fetch_sub(UNTYING, Release);
            }
            Ok(is_alone)
        };
        let start = Instant::now();
        while HeapCopies::in_turn(self.heap_copies.as_ref(), limit, poll) != Ok(Some(true)) {
            if start.elapsed() >= limit {
                return false;
            }
            thread::yield_now();
        }
        true
    }

    /// The device's ticks at the start and at the end of its command, which has finished.
    pub(crate) fn timestamps(&self) -> level_zero::Result<(u64, u64)> {
        self.timestamps_within(Duration::MAX).map(|ticks| ticks.expect("a wait without a limit has its turn"))
    }

    /// As [`timestamps`](Self::timestamps), or `None` if the driver could not be asked within `limit`.
    pub(crate) fn timestamps_within(&self, limit: Duration) -> level_zero::Result<Option<(u64, u64)>> {
        HeapCopies::in_turn(self.heap_copies.as_ref(), limit, || self.ask(level_zero::Event::timestamps))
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
