//! The end of a lane, once its queue has gone.
//!
//! A lane closes only when the device is done with it, or is lost. Its lists and events then go back to their caches.
//! What remains is enough for the stamps and the events that still refer to it.

use std::mem;
use std::sync::Arc;

use super::KEPT_EVENTS;
use super::lane::{Core, Lane};
use super::record::Ring;
use super::stamp::{ATTEMPTS, has_stopped};
use super::stream::{Pin, Stream};
use crate::Result;

impl Lane {
    /// Whether the lane is idle and sound, and only its queue, the registry and its own records refer to it.
    pub(super) fn is_reusable(self: &Arc<Self>) -> bool {
        let is_reusable = |stream: &mut Stream, ring: &mut Ring| {
            let is_alone =
                ring.len() <= KEPT_EVENTS && Arc::strong_count(self) == 2 + ring.len() && !ring.has_handles();
            is_alone && stream.is_idle(self).unwrap_or(false)
        };
        self.fault.get().is_none() && self.with_stream(is_reusable) == Some(true)
    }

    /// Gives the events that callers still hold a life of their own, because the queue is going.
    pub(super) fn detach_events(&self) {
        // A spare lane that the service thread is releasing may have been closed by the context's teardown.
        let Core { ring, stream, .. } = &mut *self.core.lock();
        ring.dismantle(
            || self.context_handle(),
            |record| {
                if let Some(stream) = stream.as_mut().filter(|_| !self.has_retired(record.number())) {
                    stream.pin(self.submitted(), Pin::Signal(Arc::clone(&record.signal)));
                }
            },
        );
    }

    /// Closes a lane whose queue has gone, if its work has ended, and says whether it is closed.
    pub(super) fn try_close(&self) -> bool {
        match self.with_stream(|stream, _| stream.is_idle(self)) {
            None => true,
            Some(Ok(idle)) => idle && self.close_after(Ok(())),
            Some(Err(error)) => self.close_after(Err(error)),
        }
    }

    /// Waits for a lane whose queue has gone, and closes it. If the driver will not say, its objects are leaked.
    pub(super) fn wait_and_close(&self) {
        let flush = || self.flush_through(self.submitted());
        if let Err(error) = (1..ATTEMPTS).fold(flush(), |flushed, _| flushed.or_else(|_| flush())) {
            self.note_failure(&error);
            self.with_stream(|stream, _| stream.abandon_open_batch(self));
        }
        if !(0..ATTEMPTS).any(|_| self.close_after(self.finish(self.submitted()))) {
            tracing::warn!("leaking the lists and events of a queue whose work may still run");
            mem::forget(self.core.lock().stream.take());
        }
    }

    /// Closes the lane if this outcome of a wait for all its work means that the device is done with it.
    fn close_after(&self, waited: Result<()>) -> bool {
        if !has_stopped(&waited) {
            return false;
        }
        let mut core = self.core.lock();
        core.limit = 0;
        if let Some(mut stream) = core.stream.take()
            && let Err(error) = &waited
        {
            self.note_failure(error);
            stream.disown_lists();
        }
        self.retire(self.submitted());
        true
    }
}

#[cfg(test)]
mod tests {
    use zectx_drivers::{ObjectKind, SoftDriver};

    use crate::queue::Shared;
    use crate::{Config, Context, Platform, Queue, QueueOptions, Result};

    #[test]
    fn a_spare_lane_that_closes_before_it_is_released_still_gives_its_events_back() -> Result<()> {
        let driver = SoftDriver::default();
        let context = Context::with_config(&Platform::linked(driver.linked())?.devices(), Config::default())?;
        let queue = Queue::new(&context, &context.devices()[0], &QueueOptions::new())?;
        queue.marker(&[])?.wait()?;
        drop(queue);

        Shared::of(context.inner()).lanes().iter().for_each(|lane| lane.wait_and_close());
        drop(context);

        assert_eq!(driver.live(ObjectKind::Event), 0);
        Ok(())
    }
}
