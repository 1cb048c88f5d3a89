//! A command that something waits for, with the means to watch it.

use std::sync::Arc;
use std::time::Duration;

use super::progress::Patience;
use super::signal::Signal;
use super::stamp::Stamp;
use crate::Result;

/// A command and, if it has one, the driver event that it signals.
#[derive(Clone)]
pub(crate) struct Dependency {
    stamp: Stamp,
    signal: Option<Arc<Signal>>,
}

impl Dependency {
    pub(crate) fn new(stamp: Stamp, signal: Option<&Arc<Signal>>) -> Self {
        Self { stamp, signal: signal.cloned() }
    }

    pub(crate) fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    pub(crate) fn signal(&self) -> Option<&Arc<Signal>> {
        self.signal.as_ref()
    }

    /// Asks whether the command has finished, and sends it on its way if it has yet to go. It never blocks.
    pub(crate) fn poll(&self) -> Result<bool> {
        let (timeline, number) = (self.stamp.timeline(), self.stamp.number());
        let Some(signal) = self.signal.as_ref().filter(|_| !self.stamp.is_retired() && !timeline.is_held(number))
        else {
            return timeline.poll(number);
        };
        if !timeline.flush(number, Patience::GiveUp)? {
            return Ok(false);
        }
        let is_signalled = timeline.noting_loss(signal.wait(Duration::ZERO).map_err(Into::into))?;
        match is_signalled {
            true => timeline.note_signalled(number),
            false => timeline.check_device()?,
        }
        Ok(is_signalled)
    }
}
