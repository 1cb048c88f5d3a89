//! A context's pools.

use crate::Result;
use crate::context::{ContextInner, Parts};

pub(crate) struct State {}

impl State {
    pub(crate) fn new(_parts: &Parts<'_>) -> Result<Self> {
        Ok(Self {})
    }
}

/// Returns every pool's memory to the driver, once the context's work has finished.
pub(crate) fn shut_down(_context: &ContextInner) {}
