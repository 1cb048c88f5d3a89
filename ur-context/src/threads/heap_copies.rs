//! Keeps the library's own threads from bringing a race in Intel's driver on a program that has only one.
//!
//! The driver makes a record for the heap memory of each copy on an immediate list. Any wait that succeeds, on any list
//! or event, frees the records of finished copies, even one that another thread's append is still using. So polls and
//! appends of copies take turns here, wherever either is made by a thread of ours.
//!
//! Any driver call may block, so each side gives way only for a while. The race needs a thread to lose its processor for
//! all of that time, within the last microseconds of its append.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use level_zero::Result;

use super::identity::is_ours;

/// After so long, the other side counts as blocked in the driver.
const PATIENCE: Duration = Duration::from_millis(100);
/// How long a poll keeps new appends back for those under way to end.
const LONGEST_APPEND: Duration = Duration::from_micros(100);

/// The copies and polls that are under way in one driver.
pub(crate) struct HeapCopies {
    appends: AtomicUsize,
    polls: AtomicUsize,
    /// The copies that a thread of ours may append at any moment.
    held: AtomicUsize,
    /// Since when polls have always found an append, in microseconds after `made`, or 0.
    kept_out_since: AtomicU64,
    made: Instant,
    patience: Duration,
}

/// Counts a copy as held while it lives.
pub(crate) struct HeldCopy(Arc<HeapCopies>);

impl Drop for HeldCopy {
    fn drop(&mut self) {
        self.0.held.fetch_sub(1, SeqCst);
    }
}

impl HeapCopies {
    pub(crate) fn new() -> Arc<Self> {
        Self::with_patience(PATIENCE)
    }

    fn with_patience(patience: Duration) -> Arc<Self> {
        let [appends, polls, held] = [0; 3].map(AtomicUsize::new);
        Arc::new(Self { appends, polls, held, kept_out_since: AtomicU64::new(0), made: Instant::now(), patience })
    }

    pub(crate) fn hold(self: &Arc<Self>) -> HeldCopy {
        self.held.fetch_add(1, SeqCst);
        HeldCopy(Arc::clone(self))
    }

    /// Makes the driver's call for a copy that may be of heap memory.
    #[inline(always)]
    pub(crate) fn append(this: Option<&Arc<Self>>, append: impl FnOnce() -> Result<()>) -> Result<()> {
        match this {
            Some(this) => this.append_between_polls(append),
            None => append(),
        }
    }

    #[inline(never)]
    fn append_between_polls(&self, append: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut start = None;
        self.appends.fetch_add(1, SeqCst);
        while self.polls.load(SeqCst) != 0 && start.get_or_insert_with(Instant::now).elapsed() < self.patience {
            self.appends.fetch_sub(1, SeqCst);
            thread::yield_now();
            self.appends.fetch_add(1, SeqCst);
        }
        let outcome = append();
        self.appends.fetch_sub(1, SeqCst);
        outcome
    }

    /// Calls `wait`, which waits in the driver for at most the time that it is given, for up to `limit` in all. Work may
    /// read as unfinished for a little longer than it is.
    #[inline]
    pub(crate) fn wait(
        this: Option<&Arc<Self>>,
        limit: Duration,
        wait: impl Fn(Duration) -> Result<bool>,
    ) -> Result<bool> {
        match this {
            Some(this) if is_ours() || this.held.load(SeqCst) != 0 => this.wait_by_polling(limit, &wait),
            _ => wait(limit),
        }
    }

    /// A long wait ends only once, and is left to the driver, which can sleep and notices a hang.
    fn wait_by_polling(&self, limit: Duration, wait: &dyn Fn(Duration) -> Result<bool>) -> Result<bool> {
        let start = Instant::now();
        while !self.poll(wait)? {
            match start.elapsed() {
                spent if spent >= limit => return Ok(false),
                spent if spent >= self.patience => return wait(limit - spent),
                spent if spent >= LONGEST_APPEND => thread::sleep(spent / 16),
                _ => thread::yield_now(),
            }
        }
        Ok(true)
    }

    fn poll(&self, wait: &dyn Fn(Duration) -> Result<bool>) -> Result<bool> {
        self.polls.fetch_add(1, SeqCst);
        let outcome = if self.has_turn() { wait(Duration::ZERO) } else { Ok(false) };
        self.polls.fetch_sub(1, SeqCst);
        outcome
    }

    /// For a poll that has been counted: whether the appends under way have ended, or are blocked.
    fn has_turn(&self) -> bool {
        let start = self.made.elapsed();
        while self.appends.load(SeqCst) != 0 {
            let now = self.made.elapsed();
            if now > start + LONGEST_APPEND {
                let first = self.kept_out_since.compare_exchange(0, now.as_micros() as u64, Relaxed, Relaxed);
                return first.is_err_and(|since| now.saturating_sub(Duration::from_micros(since)) > self.patience);
            }
            thread::yield_now();
        }
        self.kept_out_since.store(0, Relaxed);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::super::identity::claim_thread;
    use super::*;

    const FINISHED: fn(Duration) -> Result<bool> = |_| Ok(true);

    /// What a poll of finished work says on another thread, during an append.
    fn poll_during_append(copies: &Arc<HeapCopies>, set_thread_up: fn(), limit: Duration) -> bool {
        let mut answer = None;
        let poll = || {
            set_thread_up();
            HeapCopies::wait(Some(copies), limit, FINISHED).unwrap()
        };
        let append = || {
            answer = thread::scope(|scope| scope.spawn(poll).join().ok());
            Ok(())
        };
        copies.append_between_polls(append).unwrap();
        answer.unwrap()
    }

    #[test]
    fn only_a_thread_of_ours_stays_out_of_the_driver_during_an_append() {
        let copies = HeapCopies::with_patience(Duration::MAX);

        assert!(!poll_during_append(&copies, claim_thread, Duration::ZERO));
        assert!(poll_during_append(&copies, || (), Duration::ZERO));
    }

    #[test]
    fn every_thread_does_while_a_copy_is_held() {
        let copies = HeapCopies::with_patience(Duration::MAX);
        let held = copies.hold();

        assert!(!poll_during_append(&copies, || (), Duration::ZERO));
        assert!(HeapCopies::wait(Some(&copies), Duration::ZERO, FINISHED).unwrap());
        drop(held);
        assert!(poll_during_append(&copies, || (), Duration::ZERO));
    }

    #[test]
    fn neither_side_waits_for_ever_for_one_that_is_blocked() {
        let copies = HeapCopies::with_patience(Duration::from_millis(1));
        let _held = copies.hold();

        let mut polls = std::iter::repeat_with(|| poll_during_append(&copies, claim_thread, Duration::ZERO));
        assert!(polls.any(|has_finished| has_finished));
        assert!(
            HeapCopies::wait(Some(&copies), Duration::ZERO, |_| copies.append_between_polls(|| Ok(())).map(|()| true))
                .unwrap()
        );
    }

    #[test]
    fn no_append_overlaps_a_poll() {
        let (copies, is_in_driver) = (HeapCopies::with_patience(Duration::MAX), AtomicBool::new(false));
        let call = || {
            assert!(!is_in_driver.swap(true, SeqCst));
            thread::yield_now();
            is_in_driver.store(false, SeqCst);
            Ok(())
        };
        let _held = copies.hold();

        thread::scope(|scope| {
            scope.spawn(|| (0..500).for_each(|_| copies.append_between_polls(call).unwrap()));
            (0..500).for_each(|_| {
                assert!(HeapCopies::wait(Some(&copies), Duration::MAX, |_| call().map(|()| true)).unwrap())
            });
        });
    }
}
