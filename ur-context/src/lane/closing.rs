//! What a lane gives back after a burst, and its end, once its queue has gone.
//!
//! A lane closes only when the device is done with it, or is lost. Its lists and events then go back to their caches.

use std::mem;
use std::sync::Arc;

use super::KEPT_EVENTS;
use super::event::EventBody;
use super::lane::{EventRing, Lane, has_surplus};
use super::stream::Stream;
use crate::timeline::{ATTEMPTS, Patience};
use crate::{Error, Result};

impl Lane {
    /// Gives back what a burst left behind, of the events only those last used by command `idle_through` or before.
    /// Says whether there may be more.
    pub(super) fn tidy(&self, idle_through: u64) -> bool {
        let tidy = |stream: &mut Stream, ring: &mut EventRing| {
            if (has_surplus(stream, ring) || stream.keeps_anything())
                && let Err(error) = stream.observe(self.can_be_polled_from_outside())
            {
                tracing::debug!(%error, "cannot tidy a queue");
                return false;
            }
            stream.release_signals();
            let (through, latest) = (self.timeline().retired().min(idle_through), self.timeline().submitted());
            let has_more = ring.shed_burst(KEPT_EVENTS, through, latest, |body| stream.let_go(body.signal()));
            stream.release_signals();
            stream.decay_lists() || has_more || has_surplus(stream, ring) || stream.keeps_anything()
        };
        self.visit(Patience::GiveUp, tidy).is_none_or(|has_more| has_more == Some(true))
    }

    /// Whether another queue could take the lane over: it is idle and sound, and none of its ring's events is in use.
    pub(crate) fn is_reusable(&self) -> bool {
        let is_reusable = |stream: &mut Stream, ring: &mut EventRing| {
            ring.len() <= KEPT_EVENTS && !ring.has_handles() && stream.is_idle().unwrap_or(false)
        };
        !self.timeline().has_ever_failed() && self.with_stream(is_reusable) == Some(true)
    }

    /// Gives the events that callers still have a life of their own, because the queue is going.
    pub(super) fn detach_events(&self) {
        self.with_parts(|stream, ring| {
            ring.dismantle(EventBody::anchor, |number, body| match stream {
                Some(stream) if self.timeline().has_retired(number) => stream.let_go(body.signal()),
                Some(stream) => stream.keep_signal(number, Arc::clone(body.signal())),
                None => {}
            });
        });
    }

    /// Closes a lane whose queue has gone, if its work has ended, and says whether it is closed.
    pub(super) fn try_close(&self, patience: Patience) -> bool {
        let is_idle =
            self.visit(patience, |stream, _| stream.is_idle()).map_or(Ok(false), |idle| idle.unwrap_or(Ok(true)));
        match is_idle {
            Ok(true) => self.close_after(Ok(())),
            Ok(false) => self.timeline().check_device().is_err_and(|error| self.close_after(Err(error))),
            Err(error) => self.close_after(Err(error)),
        }
    }

    /// Waits for a lane whose queue has gone, and closes it. If the driver will not say, its objects are leaked.
    pub(super) fn wait_and_close(&self) -> Result<()> {
        let timeline = self.timeline();
        if let Err(error) = persist(|| self.flush()) {
            timeline.fail(timeline.retired() + 1, &error);
            self.with_stream(|stream, _| stream.abandon_open_batch());
        }
        // Until its commands have retired, another lane may have this one append a marker. The second wait is for that.
        let finish = || persist(|| self.finish(timeline.submitted()));
        let waited = finish().and_then(|()| finish());
        timeline.check_abandoned(timeline.submitted())?;
        if self.close_after(waited.clone()) {
            return Ok(());
        }
        tracing::warn!("leaking the lists and events of a queue whose work may still run");
        waited.as_ref().err().inspect(|error| timeline.abandon(error));
        mem::forget(self.with_parts(|stream, _| stream.take()));
        waited
    }

    /// Closes the lane if this outcome of a wait for all its work means that neither device nor host will do more.
    fn close_after(&self, waited: Result<()>) -> bool {
        let timeline = self.timeline();
        let waited = timeline.noting_loss(waited);
        if !waited.as_ref().err().is_none_or(Error::is_final) || timeline.is_held(timeline.submitted()) {
            return false;
        }
        // Without a stream, another thread has closed the lane or given up on it.
        if let Some(mut stream) = self.with_parts(|stream, _| stream.take()) {
            timeline.retire(timeline.submitted());
            if waited.is_ok() {
                stream.report_all_retired();
            }
            if timeline.is_known_lost() && self.device().card().destroys_slowly_once_lost() {
                stream.lists().abandon_if_immediate();
            }
            if waited.is_err() || timeline.is_known_lost() {
                stream.lists().disown();
            }
            stream.release_all_signals();
        }
        true
    }
}

/// Repeats a call that fails, unless the device is lost.
fn persist<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match call() {
            Err(error) if !error.is_final() => {}
            outcome => return outcome,
        }
    }
    call()
}
