//! How held commands reach their list.
//!
//! The first held command of a lane always has a watch, or a thread that is appending. That thread goes on until a
//! command has to wait again, and leaves a watch for it. Two may do so at once: each append checks under the lock that
//! its command is still the first.
//!
//! A command that cannot be held waits on the device instead, for a *gate*: a plain event that the host signals. All
//! that it follows must then be appended too, or the gate would stall the engine in front of its own cause.

use std::sync::Arc;

use super::lane::Lane;
use super::lists::NativeQueue;
use super::waits::Waits;
use crate::Result;
use crate::threads::Job;
use crate::timeline::{Action, Dependency, Stamp, Until};

impl Lane {
    /// Has the held command with this number looked at again once `awaited` has come far enough.
    pub(super) fn resume_after(&self, awaited: Dependency, number: u64) {
        let until = self.waiter().awaits(&awaited);
        self.watcher().watch(awaited, until, Action::Resume(self.resumption(number), self.timeline().id()));
    }

    fn resumption(&self, number: u64) -> Job {
        let lane = self.downgrade();
        Box::new(move || {
            // Whoever has appended the command since has seen to those after it.
            if let Some(lane) = lane.upgrade().filter(|lane| lane.timeline().is_held(number)) {
                lane.resume();
            }
        })
    }

    fn first_held(&self) -> Option<(u64, Vec<Dependency>)> {
        self.with_stream(|stream, _| stream.first_held()).flatten()
    }

    /// Appends held commands until one has to wait.
    fn resume(&self) {
        while let Some((number, dependencies)) = self.first_held() {
            let outcome = self.classify(&dependencies).and_then(|waits| match waits.on_host().last() {
                Some(awaited) => Ok(Some(awaited.clone())),
                None => self.append_first_held(number, &dependencies, waits).map(|()| None),
            });
            match outcome {
                Ok(None) => continue,
                Ok(Some(awaited)) => self.resume_after(awaited, number),
                Err(error) => self.watcher().retry(self.timeline(), error, self.resumption(number)),
            }
            break;
        }
        // Someone may have asked for these while they were held. A refused batch is offered again by the next call.
        if let Err(error) = self.flush() {
            tracing::debug!(%error, "a batch will be tried again");
        }
    }

    fn classify(&self, dependencies: &[Dependency]) -> Result<Waits<'static>> {
        let mut waits = Waits::default();
        dependencies.iter().try_for_each(|dependency| waits.add_again(self.waiter(), dependency))?;
        Ok(waits)
    }

    fn append_first_held(&self, number: u64, dependencies: &[Dependency], waits: Waits<'_>) -> Result<()> {
        let mut stamps = dependencies.iter().map(Dependency::stamp);
        let failure = stamps.find_map(|stamp| stamp.timeline().fault_at(stamp.number()).err());
        self.with_stream(|stream, _| stream.append_held(number, waits, failure)).transpose()?;
        self.watcher().note_progress(self.timeline());
        Ok(())
    }

    /// Appends the held commands up to this number now, and has the device wait for the host instead.
    pub(super) fn append_held_behind_gates(&self, through: u64) -> Result<()> {
        let mut outcome = None;
        while let Some((number, dependencies)) = self.first_held().filter(|&(first, _)| first <= through) {
            let appended = self.classify(&dependencies).and_then(|mut waits| {
                self.replace_host_waits_by_gates(&mut waits, number)?;
                self.append_first_held(number, &dependencies, waits)
            });
            if outcome.insert(appended).is_err() {
                break;
            }
        }
        // The command that is now the first may have no watch.
        if outcome.is_some() {
            self.resume();
        }
        outcome.unwrap_or(Ok(()))
    }

    /// Leaves nothing for the host to wait for before it appends the command that will have about this number.
    pub(super) fn replace_host_waits_by_gates(&self, waits: &mut Waits<'_>, number: u64) -> Result<()> {
        for dependency in waits.take_on_host() {
            let stamp = dependency.stamp();
            stamp.timeline().source().map_or(Ok(()), |source| source.release_behind_gates(stamp.number()))?;
            waits.add_again(self.waiter(), &dependency)?;
            // Work that has ended meanwhile gets no gate to pass its failure on.
            if let Err(error) = stamp.timeline().fault_at(stamp.number()) {
                self.timeline().fail(number, &error);
            }
        }
        for awaited in waits.take_on_host() {
            let gate = self.with_stream(|stream, _| stream.signals().for_gate()).transpose()?;
            let Some(gate) = gate else { break };
            waits.add_signal(Arc::clone(&gate));
            self.watcher().watch(awaited, Until::Finished, Action::Open(gate, Stamp::new(self.timeline(), number)));
        }
        Ok(())
    }

    /// Hands out the native handle. From now on the lane holds nothing, and no background job appends to its list.
    pub(crate) fn expose(&self) -> Result<NativeQueue> {
        let could_be_polled = self.can_be_polled_from_outside();
        self.mark_exposed();
        let is_holding = self.timeline().is_held(self.timeline().submitted());
        if is_holding {
            self.append_held_behind_gates(u64::MAX)?;
        }
        // Whatever follows the commands so far may need a marker for them, and no poll can append one from now on.
        if is_holding || (could_be_polled && !self.can_be_polled_from_outside()) {
            self.mark_end()?;
        }
        Ok(self.with_stream(|stream, _| stream.lists().native()).expect("a queue's lanes are open"))
    }
}
