//! The ways between an event, its context and its queue.

use level_zero::Ownership;
use level_zero::sys::ze_event_handle_t;

use crate::{Context, Error, Event, Queue, Result};

impl Event {
    /// Wraps a Level Zero event that was made elsewhere. It is never cached, reset or signalled. An owned one that is
    /// dropped unsignalled is destroyed once it has been signalled, or else with the context.
    ///
    /// # Errors
    ///
    /// The handle is null.
    ///
    /// # Safety
    ///
    /// `raw` is a host-visible event of `context`, whose pool outlives it. Nobody resets or destroys it while the result
    /// lives or a command or a callback waits on it, nor at all if it is [`Ownership::Owned`].
    pub unsafe fn adopt(context: &Context, raw: ze_event_handle_t, ownership: Ownership) -> Result<Self> {
        let registry = context.work()?.registry();
        if raw.is_null() {
            return Err(Error::invalid("native event", "the handle is null"));
        }
        // SAFETY: The caller vouches for the handle.
        Ok(registry.adopt_event(unsafe { level_zero::Event::adopt(context.native(), raw, ownership) }, ownership))
    }

    /// The context that it belongs to.
    pub fn context(&self) -> Context {
        Context::from_any(self.any_context())
    }

    /// The queue that took the command, unless it has been dropped or the event was adopted.
    pub fn queue(&self) -> Option<Queue> {
        self.any_queue().map(Queue::from_any)
    }
}
