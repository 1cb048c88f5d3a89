//! Which devices of a platform can reach each other's memory.
//!
//! The driver is asked about each pair once. Later answers are one relaxed load.

use std::sync::atomic::{AtomicU8, Ordering};

use super::Device;
use crate::{Error, Result};

const UNKNOWN: u8 = 0;
const NO: u8 = 1;
const YES: u8 = 2;

/// A yes-or-no answer that is worked out on first need. A failure is not remembered.
#[derive(Default)]
pub(crate) struct Answer(AtomicU8);

impl Answer {
    pub(crate) fn table(length: usize) -> Box<[Self]> {
        (0..length).map(|_| Self::default()).collect()
    }

    #[inline]
    pub(crate) fn get_or_ask(&self, ask: impl FnOnce() -> Result<bool>) -> Result<bool> {
        match self.0.load(Ordering::Relaxed) {
            UNKNOWN => ask().inspect(|&yes| self.0.store(if yes { YES } else { NO }, Ordering::Relaxed)),
            known => Ok(known == YES),
        }
    }
}

impl Device {
    /// Whether commands on this device can reach the memory of `owner` directly. A device reaches its own memory, and
    /// that of any device which it is part of.
    ///
    /// # Errors
    ///
    /// The driver fails to answer.
    pub fn can_access_peer(&self, owner: &Self) -> Result<bool> {
        let platform = self.platform();
        if platform != owner.platform() {
            return Ok(false);
        }
        platform.link(self, owner).get_or_ask(|| {
            if platform.native().is_inherited() {
                return Err(Error::Forked);
            }
            Ok(self.is_within(&owner.whole()) || self.native().can_access(owner.native())?)
        })
    }

    /// [`can_access_peer`](Self::can_access_peer), for callers that have a way round: a failure counts as no.
    pub(crate) fn reaches(&self, owner: &Self) -> bool {
        self.can_access_peer(owner).unwrap_or(false)
    }
}
