//! The last use of something, as one stamp for each lane that used it.

use smallvec::SmallVec;

use crate::queue::Stamp;
use crate::{Queue, Result};

/// No stamp covers another.
#[derive(Clone, Default)]
pub(crate) struct Stamps(SmallVec<[Stamp; 2]>);

impl Stamps {
    /// Adds a use, and forgets those that have retired or that it comes after.
    #[inline]
    pub(crate) fn add(&mut self, stamp: Stamp) {
        if !self.0.iter().any(|kept| kept.covers(&stamp)) {
            self.0.retain(|kept| !stamp.covers(kept) && !kept.is_retired());
            self.0.push(stamp);
        }
    }

    /// Adds all that has been submitted to `queue` so far.
    #[inline]
    pub(crate) fn add_work_of(&mut self, queue: &Queue) {
        queue.add_stamps_to(&mut self.0);
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|stamp| self.add(stamp));
    }

    /// Whether all are known to be done, which takes no driver call.
    #[inline]
    pub(crate) fn are_retired(&self) -> bool {
        self.0.iter().all(Stamp::is_retired)
    }

    /// Whether all that is submitted to `queue` from now on runs after them.
    #[inline]
    pub(crate) fn precede(&self, queue: &Queue) -> bool {
        self.0.iter().all(|stamp| queue.follows(stamp) || stamp.is_retired())
    }

    /// Retires what has finished. A lane that cannot be asked is asked again later, and its queue reports the error.
    pub(crate) fn poll(&self) {
        for error in self.0.iter().filter_map(|stamp| stamp.poll().err()) {
            tracing::debug!(%error, "cannot tell whether work has finished");
        }
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.0.iter().try_for_each(Stamp::wait)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Stamp> {
        self.0.iter()
    }

    pub(crate) fn as_slice(&self) -> &[Stamp] {
        &self.0
    }
}

impl FromIterator<Stamp> for Stamps {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Stamp>>(stamps: I) -> Self {
        let mut all = Self::default();
        stamps.into_iter().for_each(|stamp| all.add(stamp));
        all
    }
}
