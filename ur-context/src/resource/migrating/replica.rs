//! The copies of a buffer, and which bytes of each are up to date. Nothing here calls the driver.
//!
//! `current` describes the state that the submitted commands will leave. A byte that was ever written is current in at
//! least one replica. A replica loses bytes only once the command that supersedes them has been submitted.

use std::ops::Range;

use level_zero::Ownership;
use rangemap::RangeSet;

use crate::Device;
use crate::memory::Address;
use crate::submit::Tracked;
use crate::timeline::Stamps;
use crate::track::{Touch, Uses};

pub(super) struct Replica {
    /// Host memory has none. It holds the bytes only until devices have taken them.
    device: Option<Device>,
    /// It also tells the replica from the others.
    base: Address,
    /// Set if the memory is the caller's allocation.
    adopted: Option<Ownership>,
    current: RangeSet<usize>,
    /// The callers' commands, which they order among themselves.
    commands: Uses,
    migrations: Uses,
}

impl Replica {
    pub(super) fn new(
        device: Option<Device>,
        base: Address,
        adopted: Option<Ownership>,
        current: Range<usize>,
    ) -> Self {
        let current = Some(current).filter(|range| !range.is_empty()).into_iter().collect();
        Self { device, base, adopted, current, commands: Uses::default(), migrations: Uses::default() }
    }

    pub(super) fn device(&self) -> Option<&Device> {
        self.device.as_ref()
    }

    pub(super) fn base(&self) -> Address {
        self.base
    }

    pub(super) fn adopted(&self) -> Option<Ownership> {
        self.adopted
    }

    /// Every command that may still touch it.
    pub(super) fn uses(&self) -> Stamps {
        let mut all = self.commands.all();
        all.merge(&self.migrations.all());
        all
    }

    fn add_conflicts(&self, range: &Range<usize>, touch: Touch, after: &mut Stamps) {
        self.commands.add_conflicts(range, touch, after);
        self.migrations.add_conflicts(range, touch, after);
    }
}

/// A copy of some bytes between two replicas, and what it has to follow.
pub(super) struct Migration {
    pub(super) from: Address,
    pub(super) to: Address,
    pub(super) piece: Range<usize>,
    pub(super) after: Stamps,
}

/// An adopted replica is the first.
#[derive(Default)]
pub(super) struct Replicas(Vec<Replica>);

impl Replicas {
    pub(super) fn add(&mut self, replica: Replica) {
        self.0.push(replica);
    }

    pub(super) fn first(&self) -> Option<&Replica> {
        self.0.first()
    }

    pub(super) fn take_all(&mut self) -> Vec<Replica> {
        std::mem::take(&mut self.0)
    }

    pub(super) fn base_on(&self, device: &Device) -> Option<Address> {
        let is_its = |replica: &&Replica| replica.device().is_some_and(|own| own.slot() == device.slot());
        self.0.iter().find(is_its).map(Replica::base)
    }

    fn position(&self, base: Address) -> usize {
        self.0.iter().position(|replica| replica.base.0 == base.0).expect("a replica that has claimed bytes stays")
    }

    /// Whether a replica has all of these bytes.
    pub(super) fn has(&self, target: Address, range: &Range<usize>) -> bool {
        self.0[self.position(target)].current.gaps(range).next().is_none()
    }

    /// The copies that bring these bytes to a replica, as far as any other has them.
    pub(super) fn migrations_to(&self, target: Address, ranges: impl Iterator<Item = Range<usize>>) -> Vec<Migration> {
        let to = &self.0[self.position(target)];
        let (mut missing, mut migrations) = (RangeSet::new(), Vec::new());
        ranges.for_each(|range| missing.extend(to.current.gaps(&range)));
        for from in self.0.iter().filter(|from| from.base.0 != target.0) {
            let common = |gap: &Range<usize>, had: &Range<usize>| gap.start.max(had.start)..gap.end.min(had.end);
            let pieces = missing.iter().flat_map(|gap| from.current.overlapping(gap).map(move |had| common(gap, had)));
            for piece in pieces.collect::<Vec<_>>() {
                let mut after = Stamps::default();
                from.add_conflicts(&piece, Touch::Read, &mut after);
                to.add_conflicts(&piece, Touch::Write, &mut after);
                missing.remove(piece.clone());
                migrations.push(Migration { from: from.base, to: target, piece, after });
            }
        }
        migrations
    }

    pub(super) fn record_migration(&mut self, migration: &Migration, submitted: &Tracked) {
        let (from, to) = (self.position(migration.from), self.position(migration.to));
        self.0[from].migrations.add(&migration.piece, Touch::Read, &submitted.stamps);
        self.0[to].migrations.add(&migration.piece, Touch::Write, &submitted.stamps);
        if submitted.outcome.is_ok() {
            self.0[to].current.insert(migration.piece.clone());
        }
    }

    /// Adds to `after` the migrations that a caller's command has to follow.
    pub(super) fn add_conflicts(&self, target: Address, range: &Range<usize>, touch: Touch, after: &mut Stamps) {
        self.0[self.position(target)].migrations.add_conflicts(range, touch, after);
    }

    pub(super) fn record_command(&mut self, target: Address, range: &Range<usize>, touch: Touch, submitted: &Tracked) {
        let target = self.position(target);
        self.0[target].commands.add(range, touch, &submitted.stamps);
        if touch == Touch::Write && submitted.outcome.is_ok() {
            self.0.iter_mut().for_each(|replica| replica.current.remove(range.clone()));
            self.0[target].current.insert(range.clone());
        }
    }

    /// Takes out the host's replica, once none of its bytes is current.
    pub(super) fn take_spent(&mut self) -> Option<Replica> {
        let is_spent =
            |replica: &Replica| replica.device.is_none() && replica.adopted.is_none() && replica.current.is_empty();
        self.0.iter().position(is_spent).map(|position| self.0.remove(position))
    }
}
