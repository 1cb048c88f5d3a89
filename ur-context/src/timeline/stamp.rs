//! Names for commands, which cost the device nothing and keep no driver object alive.

use std::sync::Arc;

use process_sync::Mutex;
use smallvec::SmallVec;

use super::progress::Timeline;
use crate::{Error, Result, ranks};

/// How often a call is made, where giving up would leak or hang and there is nobody to report to.
pub(crate) const ATTEMPTS: u32 = 3;

/// One submitted command, and with it all that came before on its timeline.
#[derive(Clone)]
pub(crate) struct Stamp {
    timeline: Arc<Timeline>,
    number: u64,
}

impl Stamp {
    #[inline]
    pub(crate) fn new(timeline: &Arc<Timeline>, number: u64) -> Self {
        Self { timeline: Arc::clone(timeline), number }
    }

    /// The latest command.
    #[inline]
    pub(crate) fn latest(timeline: &Arc<Timeline>) -> Self {
        Self::new(timeline, timeline.submitted())
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.timeline
    }

    #[inline]
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    #[inline]
    pub(crate) fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        Arc::ptr_eq(&self.timeline, timeline)
    }

    /// Whether the command is known to have finished. It takes no lock and makes no driver call.
    #[inline]
    pub(crate) fn is_retired(&self) -> bool {
        self.timeline.has_retired(self.number)
    }

    /// Blocks until the command has finished. It may also wait for some later commands of the timeline.
    pub(crate) fn wait(&self) -> Result<()> {
        self.wait_for_device()?;
        self.timeline.report(self.number)
    }

    /// Waits in spite of passing failures, and says whether the device is sure to be done with the command.
    pub(crate) fn wait_out(&self) -> bool {
        (0..ATTEMPTS).any(|_| self.wait_for_device().err().as_ref().is_none_or(Error::is_final))
    }

    /// As [`wait`](Self::wait), whether or not the command did what was asked.
    pub(crate) fn wait_for_device(&self) -> Result<()> {
        self.timeline.check_process()?;
        if let Some(source) = self.timeline.source().filter(|_| !self.is_retired()) {
            self.timeline.noting_loss(source.wait(self.number))?;
        }
        self.timeline.check_abandoned(self.number)
    }
}

/// The last use of something: at most one stamp for each timeline.
#[derive(Clone, Default)]
pub(crate) struct Stamps(SmallVec<[Stamp; 2]>);

impl Stamps {
    /// Adds a use. If its timeline is new here, those that have retired are forgotten.
    #[inline]
    pub(crate) fn add(&mut self, timeline: &Arc<Timeline>, number: u64) {
        match self.0.iter_mut().find(|kept| kept.is_on(timeline)) {
            Some(kept) => kept.number = kept.number.max(number),
            None => {
                self.0.retain(|kept| !kept.is_retired() || kept.timeline.has_ever_failed());
                self.0.push(Stamp::new(timeline, number));
            }
        }
    }

    /// Adds all that is unfinished on a timeline.
    #[inline]
    pub(crate) fn add_unfinished(&mut self, timeline: &Arc<Timeline>) {
        let latest = timeline.submitted();
        if !timeline.has_retired(latest) {
            self.add(timeline, latest);
        }
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: &Self) {
        other.iter().for_each(|stamp| self.add(&stamp.timeline, stamp.number));
    }

    /// Whether all are known to be done, which takes no driver call.
    #[inline]
    pub(crate) fn are_retired(&self) -> bool {
        self.0.iter().all(Stamp::is_retired)
    }

    /// Whether all are done, and none has anything to report.
    pub(crate) fn are_settled(&self) -> bool {
        self.0.iter().all(|stamp| stamp.is_retired() && stamp.timeline.fault_at(stamp.number).is_ok())
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.0.iter().try_for_each(Stamp::wait)
    }

    /// Asks whether all have finished. It never blocks.
    pub(crate) fn poll(&self) -> Result<bool> {
        self.0.iter().try_fold(true, |all, it| Ok(all && (it.is_retired() || it.timeline.poll(it.number)?)))
    }

    /// [`Stamp::wait_out`] for each, whatever the others say.
    pub(crate) fn wait_out(&self) -> bool {
        self.0.iter().filter(|stamp| !stamp.wait_out()).count() == 0
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Stamp> {
        self.0.iter()
    }

    #[inline]
    pub(crate) fn as_slice(&self) -> &[Stamp] {
        &self.0
    }
}

impl From<Stamp> for Stamps {
    #[inline]
    fn from(stamp: Stamp) -> Self {
        Self(SmallVec::from_iter([stamp]))
    }
}

/// Stamps that several threads add to.
pub(crate) struct SharedStamps(Mutex<Stamps>);

impl SharedStamps {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(ranks::STAMPS, Stamps::default()))
    }

    pub(crate) fn add(&self, timeline: &Arc<Timeline>, number: u64) {
        self.0.lock().add(timeline, number);
    }

    pub(crate) fn get(&self) -> Stamps {
        self.0.lock().clone()
    }
}
