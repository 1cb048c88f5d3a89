//! Places in a lane's stream of commands.
//!
//! A [`Stamp`] names a command, and costs the device nothing. A [`Point`] also has a driver event that is signalled
//! there, so that it can be watched or waited on.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use event_cache::CachedEvent;
use level_zero::Ownership;

use super::lane::Lane;
use crate::{Error, Result};

/// How often a call is made, where giving up would leak or hang and there is nobody to report to.
pub(super) const ATTEMPTS: u32 = 3;

/// A driver event. While a clone of its `Arc` lives, it is not reset, signalled anew or destroyed.
pub(super) enum Signal {
    Cached(CachedEvent),
    Adopted(level_zero::Event, Ownership),
}

impl Deref for Signal {
    type Target = level_zero::Event;

    #[inline]
    fn deref(&self) -> &level_zero::Event {
        match self {
            Self::Cached(event) => event,
            Self::Adopted(event, _) => event,
        }
    }
}

/// A command that has reached the device, or an adopted event.
pub(super) struct Point {
    pub(super) lane: Option<Arc<Lane>>,
    pub(super) number: u64,
    pub(super) signal: Arc<Signal>,
}

impl Point {
    /// Whether it has been passed. It takes no lock.
    pub(super) fn poll(&self) -> level_zero::Result<bool> {
        let Some(lane) = &self.lane else { return self.signal.wait(Duration::ZERO) };
        if !lane.has_retired(self.number) && !self.signal.wait(Duration::ZERO)? {
            return Ok(false);
        }
        lane.retire(self.number);
        lane.check_fault(self.number).map(|()| true)
    }
}

/// One submitted command, and with it all that came before on its lane. It does not keep the context alive.
#[derive(Clone)]
pub(crate) struct Stamp {
    pub(super) lane: Arc<Lane>,
    pub(super) number: u64,
}

impl Stamp {
    /// Whether the command is known to have finished. It takes no lock and makes no driver call.
    #[inline]
    pub(crate) fn is_retired(&self) -> bool {
        self.lane.has_retired(self.number)
    }

    /// Asks the driver whether the command has finished, and sees to it that a later poll will find it so. Only
    /// on a caller's list, and a driver that cannot wait on lists, does that take a later marker or a `finish`.
    pub(crate) fn poll(&self) -> Result<bool> {
        self.lane.check_process()?;
        Ok(self.is_retired() || self.lane.poll_from_outside(self.number)?)
    }

    /// Blocks until the command has finished. It may also wait for some later commands of the lane.
    pub(crate) fn wait(&self) -> Result<()> {
        self.lane.check_process()?;
        self.lane.wait(self.number)?;
        Ok(self.lane.check_fault(self.number)?)
    }

    /// Waits in spite of passing failures, and says whether the device is sure to be done with the command.
    pub(crate) fn wait_out(&self) -> bool {
        self.lane.check_process().is_ok() && (0..ATTEMPTS).any(|_| has_stopped(&self.lane.wait(self.number)))
    }

    #[inline]
    pub(crate) fn same_lane(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.lane, &other.lane)
    }

    /// Whether `other` has finished whenever this has.
    #[inline]
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.same_lane(other) && self.number >= other.number
    }
}

impl std::fmt::Debug for Stamp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stamp").field("lane", &self.lane.id).field("number", &self.number).finish()
    }
}

/// Whether the device or the driver has gone, so that work will neither finish nor touch anything.
pub(super) fn is_final(error: &level_zero::Error) -> bool {
    error.is_device_lost() || error.is_uninitialized()
}

/// Whether this outcome of a wait means that the work no longer runs.
pub(super) fn has_stopped(waited: &Result<()>) -> bool {
    waited.is_ok() || matches!(waited, Err(Error::Driver(error)) if is_final(error))
}
