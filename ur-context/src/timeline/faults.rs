//! The commands of one timeline that did not do what was asked, although their submissions succeeded.
//!
//! A failed command taints every later one, since those may have read what it should have written. That ends with the
//! commands submitted by the time that a caller has been told. A lost device taints all for good.

use std::ops::RangeInclusive;

use crate::Error;

const UNTIL_REPORTED: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Faults {
    /// The first command that a lost device did not finish.
    loss: Option<(u64, Error)>,
    /// Only the last of these can still be unreported.
    failures: Vec<(RangeInclusive<u64>, Error)>,
    /// What the queue's next `finish` reports.
    for_finish: Option<Error>,
}

impl Faults {
    pub(super) fn lose(&mut self, from: u64, error: &Error) {
        self.loss.get_or_insert_with(|| (from, error.clone()));
    }

    pub(super) fn fail(&mut self, number: u64, error: &Error) {
        self.for_finish.get_or_insert_with(|| error.clone());
        match self.failures.last_mut() {
            Some((tainted, _)) if *tainted.end() == UNTIL_REPORTED => {
                *tainted = number.min(*tainted.start())..=UNTIL_REPORTED;
            }
            _ => self.failures.push((number..=UNTIL_REPORTED, error.clone())),
        }
    }

    /// The error that taints this command.
    pub(super) fn at(&self, number: u64) -> Option<&Error> {
        let lost = self.loss.as_ref().filter(|(from, _)| number >= *from).map(|(_, error)| error);
        lost.or_else(|| self.failures.iter().rfind(|(tainted, _)| tainted.contains(&number)).map(|(_, error)| error))
    }

    /// Whether this command is tainted by a loss, or by a failure of which no caller knows.
    pub(super) fn is_news(&self, number: u64) -> bool {
        let is_unreported =
            |tainted: &RangeInclusive<u64>| *tainted.end() == UNTIL_REPORTED && tainted.contains(&number);
        self.loss.as_ref().is_some_and(|(from, _)| number >= *from)
            || self.failures.last().is_some_and(|(tainted, _)| is_unreported(tainted))
    }

    /// As [`at`](Self::at), for a caller who is being told. Commands after `submitted` then start clean.
    pub(super) fn report(&mut self, number: u64, submitted: u64) -> Option<Error> {
        if let Some((tainted, _)) = self.failures.last_mut()
            && *tainted.end() == UNTIL_REPORTED
            && tainted.contains(&number)
        {
            *tainted = *tainted.start()..=submitted.max(number);
        }
        self.at(number).cloned()
    }

    /// As [`report`](Self::report), but gives each failure once, whichever command it struck.
    pub(super) fn report_to_finish(&mut self, number: u64, submitted: u64) -> Option<Error> {
        let is_news = self.is_news(number);
        let tainted = self.report(number, submitted).filter(|_| is_news);
        let has_struck_by_now = self.failures.last().is_some_and(|(tainted, _)| *tainted.start() <= number);
        let earlier = self.for_finish.take_if(|_| has_struck_by_now);
        tainted.or(earlier)
    }
}
