//! Memory across devices and processes.

use crate::Result;
use crate::context::{ContextInner, Parts};

pub(crate) struct State {}

impl State {
    pub(crate) fn new(_parts: &Parts<'_>) -> Result<Self> {
        Ok(Self {})
    }
}

/// Closes what is still exported or opened, once the context's work has finished.
pub(crate) fn shut_down(_context: &ContextInner) {}
