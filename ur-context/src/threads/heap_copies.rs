//! Keeps the library's own threads from bringing a race in Intel's driver on a program that has only one.
//!
//! The driver makes a record for the heap memory of each copy on an immediate list. Any wait that succeeds, on any list
//! or event, frees the records of finished copies, even one that another thread's append is still using. So polls and
//! appends of copies take turns here, wherever either is made by a thread of ours.
//!
//! Any driver call may block, so each side gives way only for a while. That is enough for short appends, which make the
//! race likely by their number, unless a thread loses its processor for all of that while.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use level_zero::Result;
use process_sync::Mutex;

use super::identity::is_ours;
use crate::ranks;

/// After so long, the other side counts as blocked in the driver.
const PATIENCE: Duration = Duration::from_millis(100);
/// How long a poll keeps new appends back for those under way to end.
const LONGEST_APPEND: Duration = Duration::from_micros(100);

/// The copies and polls that are under way in one driver.
pub(crate) struct HeapCopies {
    appends: AtomicUsize,
    /// How often `appends` has come back to 0. The time from one to the next is a *spell* of appends.
    spells: AtomicU32,
    polls: AtomicUsize,
    /// The appends that have waited for polls for [`LONGEST_APPEND`]. No poll starts while there are any.
    overdue: AtomicUsize,
    /// The copies that a thread of ours may append at any moment.
    held: AtomicUsize,
    /// The first of the polls that have been refused since one had its turn.
    first_refusal: Mutex<Option<Refusal>>,
    patience: Duration,
}

#[derive(Clone, Copy)]
struct Refusal {
    time: Instant,
    spell: u32,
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
        let [appends, polls, overdue, held] = [0; 4].map(AtomicUsize::new);
        Arc::new(Self {
            appends,
            polls,
            overdue,
            held,
            spells: AtomicU32::new(0),
            first_refusal: Mutex::new(ranks::LEAF, None),
            patience,
        })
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
        self.appends.fetch_add(1, SeqCst);
        if self.polls.load(SeqCst) != 0 && !self.give_way_to_polls(LONGEST_APPEND) {
            // The polls of several threads may leave no gap by themselves.
            self.overdue.fetch_add(1, Relaxed);
            self.give_way_to_polls(self.patience);
            self.overdue.fetch_sub(1, Relaxed);
        }
        let outcome = append();
        if self.appends.fetch_sub(1, SeqCst) == 1 {
            self.spells.store(self.spells.load(Relaxed).wrapping_add(1), Relaxed);
        }
        outcome
    }

    /// For an append that has been counted: whether the polls have ended within `limit`.
    #[cold]
    fn give_way_to_polls(&self, limit: Duration) -> bool {
        let start = Instant::now();
        while self.polls.load(SeqCst) != 0 {
            if start.elapsed() >= limit {
                return false;
            }
            self.appends.fetch_sub(1, SeqCst);
            thread::yield_now();
            self.appends.fetch_add(1, SeqCst);
        }
        true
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

    /// Makes a call that asks about finished work, if its turn comes within `limit`.
    pub(crate) fn in_turn<T>(
        this: Option<&Arc<Self>>,
        limit: Duration,
        call: impl Fn() -> Result<T>,
    ) -> Result<Option<T>> {
        let answer = OnceCell::new();
        Self::wait(this, limit, |_| Ok(answer.set(call()?).is_ok()))?;
        Ok(answer.into_inner())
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
        if self.overdue.load(Relaxed) != 0 {
            return Ok(false);
        }
        self.polls.fetch_add(1, SeqCst);
        let outcome = if self.has_turn() { wait(Duration::ZERO) } else { Ok(false) };
        self.polls.fetch_sub(1, SeqCst);
        outcome
    }

    /// For a poll that has been counted: whether the appends under way have ended, or it has given way for long enough.
    fn has_turn(&self) -> bool {
        let (time, spell, first) = (Instant::now(), self.spells.load(Relaxed), *self.first_refusal.lock());
        let is_same_spell = first.is_some_and(|first| first.spell == spell);
        // A spell that has outlasted one poll would only make the next hold other threads' appends up.
        while self.appends.load(SeqCst) != 0 && !is_same_spell && time.elapsed() < LONGEST_APPEND {
            thread::yield_now();
        }
        let (refusal, age) = (Some(Refusal { time, spell }), first.map(|first| time - first.time));
        let (has_turn, first) = match age {
            _ if self.appends.load(SeqCst) == 0 => (true, None),
            None => (false, refusal),
            Some(age) if age < self.patience => (false, first),
            // The append is blocked.
            Some(_) if is_same_spell => (true, first),
            // Long appends have left no gap, unless the refusal is too old to say.
            Some(age) => (age / 2 < self.patience, refusal),
        };
        *self.first_refusal.lock() = first;
        has_turn
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::super::identity::claim_thread;
    use super::*;

    const FINISHED: fn(Duration) -> Result<bool> = |_| Ok(true);

    /// What a poll of finished work says on another thread, during an append.
    fn poll_during_append(copies: &Arc<HeapCopies>, set_thread_up: fn()) -> bool {
        let mut answer = None;
        let poll = || {
            set_thread_up();
            HeapCopies::wait(Some(copies), Duration::ZERO, FINISHED).unwrap()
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

        assert!(!poll_during_append(&copies, claim_thread));
        assert!(poll_during_append(&copies, || ()));
    }

    #[test]
    fn every_thread_does_while_a_copy_is_held() {
        let copies = HeapCopies::with_patience(Duration::MAX);
        let held = copies.hold();

        assert!(!poll_during_append(&copies, || ()));
        assert!(HeapCopies::wait(Some(&copies), Duration::ZERO, FINISHED).unwrap());
        drop(held);
        assert!(poll_during_append(&copies, || ()));
    }

    #[test]
    fn neither_side_waits_for_ever_for_one_that_is_blocked() {
        let copies = HeapCopies::with_patience(Duration::from_millis(1));
        let _held = copies.hold();

        let poll = || HeapCopies::wait(Some(&copies), Duration::ZERO, FINISHED).unwrap();
        let poll_until_it_passes = || {
            assert!(!poll());
            while !poll() {}
            Ok(())
        };
        copies.append_between_polls(poll_until_it_passes).unwrap();
        assert!(
            HeapCopies::wait(Some(&copies), Duration::ZERO, |_| copies.append_between_polls(|| Ok(())).map(|()| true))
                .unwrap()
        );
    }

    #[test]
    fn an_old_refusal_does_not_make_a_new_append_count_as_blocked() {
        let copies = HeapCopies::with_patience(Duration::from_nanos(1));

        for _ in 0..2 {
            assert!(!poll_during_append(&copies, claim_thread));
        }
    }

    #[test]
    fn no_poll_starts_while_an_append_is_overdue() {
        let copies = HeapCopies::with_patience(Duration::MAX);

        thread::scope(|scope| {
            let long_poll = |_| {
                scope.spawn(|| copies.append_between_polls(|| Ok(())).unwrap());
                while copies.overdue.load(Relaxed) == 0 {
                    thread::yield_now();
                }
                Ok((0..100).all(|_| !copies.poll(&FINISHED).unwrap()))
            };
            assert!(copies.poll(&long_poll).unwrap());
        });
        assert!(copies.poll(&FINISHED).unwrap());
    }

    #[test]
    fn a_question_about_finished_work_keeps_to_its_limit() {
        let copies = HeapCopies::with_patience(Duration::MAX);
        let _held = copies.hold();
        let ask = || HeapCopies::in_turn(Some(&copies), Duration::from_millis(1), || Ok(7));

        copies.append_between_polls(|| ask().map(|answer| assert_eq!(answer, None))).unwrap();
        assert_eq!(ask().unwrap(), Some(7));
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
