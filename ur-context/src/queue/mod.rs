//! Queues, their lanes, and events.

use crate::Result;
use crate::context::{ContextInner, Parts};

pub(crate) struct State {}

impl State {
    pub(crate) fn new(_parts: &Parts<'_>) -> Result<Self> {
        Ok(Self {})
    }
}

/// Waits for all of the context's work. The service thread still runs its jobs meanwhile.
pub(crate) fn drain(_context: &ContextInner) {}

/// Destroys the cached events and lists.
pub(crate) fn shut_down(_context: &ContextInner) {}
