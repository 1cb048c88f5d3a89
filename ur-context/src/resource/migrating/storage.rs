//! The bytes behind a migrating buffer and its slices, and the submissions that are under way on them.
//!
//! A submission claims its ranges, from before its migrations are worked out until its command has been recorded. So
//! the lock is never held across a driver call, and submissions wait for one another only where their bytes conflict.

use std::ops::Range;
use std::ptr::NonNull;

use level_zero::{FreePolicy, Ownership};
use process_sync::{Condvar, Mutex, MutexGuard};
use rangemap::RangeSet;
use smallvec::SmallVec;

use super::replica::{Replica, Replicas};
use crate::memory::Address;
use crate::submit::{Request, Tracked};
use crate::timeline::{Stamps, next_id};
use crate::track::Touch;
use crate::{Context, Device, Event, Place, Queue, QueueOptions, Result, ranks};

/// The most first bytes that the host keeps for two tiles. One tile copies up to this many on the CPU, without waiting.
const MOST_KEPT_FOR_TILES: usize = 4 << 20;

/// What a command does with some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It only reads them.
    Read,
    /// It may read them, and may write any of them.
    Modify,
    /// It writes them all without reading any, so none has to migrate.
    Overwrite,
}

impl Access {
    fn touch(self) -> Touch {
        if self == Self::Read { Touch::Read } else { Touch::Write }
    }
}

/// One command's uses of one storage.
pub(super) type Parts = SmallVec<[(Range<usize>, Access); 2]>;

/// A part of the buffer that the host can see.
pub(super) struct Mapping {
    pub(super) view: Address,
    pub(super) range: Range<usize>,
    pub(super) access: Access,
    pub(super) uses: Stamps,
}

pub(super) struct Storage {
    size: usize,
    /// Host memory of the caller's, in which mappings appear if it is writable. Other mappings have blocks of their own.
    mirror: Option<Address>,
    state: Mutex<State>,
    claim_ended: Condvar,
    context: Context,
}

#[derive(Default)]
struct State {
    replicas: Replicas,
    mappings: Vec<Mapping>,
    /// Each has an id and ranges, with whether it changes where those bytes are current.
    claims: Vec<(u64, ClaimedRanges)>,
    waiting_claimants: usize,
}

type ClaimedRanges = SmallVec<[(Range<usize>, bool); 2]>;

/// One submission's hold on some bytes.
pub(super) struct Claim<'a> {
    storage: &'a Storage,
    id: u64,
    target: Address,
    parts: Parts,
}

impl Storage {
    pub(super) fn new(context: &Context, size: usize, mirror: Option<Address>) -> Self {
        let state = Mutex::new(ranks::REPLICAS, State::default());
        Self { size, mirror, state, claim_ended: Condvar::new(), context: context.clone() }
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    /// Where a byte lies in the caller's memory, if the buffer has that.
    pub(super) fn mirror_of(&self, offset: usize) -> Option<NonNull<u8>> {
        self.mirror.map(|mirror| mirror.at(offset))
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.context.scope().check_process().map(|()| self.state.lock())
    }

    pub(super) fn adopt(&self, device: Option<Device>, base: Address, ownership: Ownership) -> Result<()> {
        self.lock().map(|mut state| state.replicas.add(Replica::new(device, base, Some(ownership), 0..self.size)))
    }

    /// Takes the first bytes, which are readable for the whole size. Among several devices it is not yet known which
    /// will want them, so the host keeps them. It also keeps a few for two tiles, whose copy would wait for a busy engine.
    pub(super) unsafe fn initialise(&self, bytes: *const u8) -> Result<()> {
        let device = if let [only] = self.context.devices() { Some(only) } else { None };
        let device =
            device.filter(|only| !only.card().unbinds_pageable_memory_early() || self.size > MOST_KEPT_FOR_TILES);
        let base = self.context.allocate(device.map_or(Place::Host, Place::Device), self.size, 0)?;
        self.lock()?.replicas.add(Replica::new(device.cloned(), Address(base), None, 0..self.size));
        // SAFETY: Both ends have the size, the block is new, and the host can write it unless it is a device's.
        unsafe {
            match device {
                Some(device) => self.context.copy_now(device, base.as_ptr(), bytes, self.size)?,
                None => base.as_ptr().copy_from_nonoverlapping(bytes, self.size),
            }
        }
        Ok(())
    }

    /// The device's replica, which is made on first use.
    pub(super) fn base_on(&self, device: &Device) -> Result<Address> {
        self.context.scope().check_device(device)?;
        if let Some(base) = self.lock()?.replicas.base_on(device) {
            return Ok(base);
        }
        let new = Address(self.context.allocate(Place::Device(device), self.size, 0)?);
        let mut state = self.lock()?;
        let Some(anothers) = state.replicas.base_on(device) else {
            state.replicas.add(Replica::new(Some(device.clone()), new, None, 0..0));
            return Ok(new);
        };
        drop(state);
        self.free_after(new, &Stamps::default());
        Ok(anothers)
    }

    /// Waits until no other submission conflicts. A thread that claims several storages does so in order of address.
    pub(super) fn claim(&self, target: Address, parts: Parts) -> Result<Claim<'_>> {
        let mut state = self.lock()?;
        loop {
            let changes = |range, access| access != Access::Read || !state.replicas.has(target, range);
            let ranges: ClaimedRanges =
                parts.iter().map(|(range, access)| (range.clone(), changes(range, *access))).collect();
            if !state.claims.iter().any(|(_, others)| conflict(&ranges, others)) {
                let id = next_id();
                state.claims.push((id, ranges));
                return Ok(Claim { storage: self, id, target, parts });
            }
            state.waiting_claimants += 1;
            self.claim_ended.wait(&mut state);
            state.waiting_claimants -= 1;
        }
    }

    pub(super) fn add_mapping(&self, mapping: Mapping) -> Result<()> {
        self.lock().map(|mut state| state.mappings.push(mapping))
    }

    pub(super) fn take_mapping(&self, view: NonNull<u8>) -> Result<Option<Mapping>> {
        let mappings = &mut self.lock()?.mappings;
        Ok(mappings.iter().rposition(|mapping| mapping.view.0 == view).map(|position| mappings.remove(position)))
    }

    pub(super) fn release_mapping(&self, mapping: &Mapping) {
        if self.mirror_of(mapping.range.start) != Some(mapping.view.0) {
            self.free_after(mapping.view, &mapping.uses);
        }
    }

    /// Gives a block of ours back to its pool once `uses`, which are all that it was given to, have finished.
    fn free_after(&self, block: Address, uses: &Stamps) {
        let free = || {
            let releases = self.context.work()?.releases();
            // SAFETY: The block is ours, and stays out of use until its commands have retired.
            unsafe { self.context.memory().defer_free(block.0.as_ptr()) }.map(|block| releases.free_after(block, uses))
        };
        if let Err(error) = free() {
            tracing::warn!(%error, "leaking a buffer's memory");
        }
    }

    /// Submits the copies that bring a borrowed allocation up to date.
    fn restore_borrowed(&self) -> Result<()> {
        let (whole, state) = (0..self.size, self.lock()?);
        let Some(first) = state.replicas.first().filter(|first| first.adopted() == Some(Ownership::Borrowed)) else {
            return Ok(());
        };
        if state.replicas.has(first.base(), &whole) {
            return Ok(());
        }
        let (base, home) = (first.base(), first.device().filter(|home| self.context.admits(home)).cloned());
        drop(state);
        let queue =
            Queue::new(&self.context, home.as_ref().unwrap_or(&self.context.devices()[0]), &QueueOptions::new())?;
        self.claim(base, Parts::from_iter([(whole, Access::Read)]))?.migrate(&queue, &[], &mut Stamps::default())
    }

    /// Waits for an adopted allocation's work, since the caller may free it next whatever has failed.
    fn give_back(&self, replica: &Replica, ownership: Ownership) -> Result<()> {
        let (uses, base) = (replica.uses(), replica.base().0);
        if !uses.wait_out() {
            uses.wait()?;
        }
        // SAFETY: The allocation was handed over, to its pool's free or else to the driver's, and its work has finished.
        unsafe {
            match ownership {
                Ownership::Borrowed => Ok(()),
                _ if self.context.block_info(base.as_ptr()).is_some() => self.context.free(base.as_ptr()),
                _ => Ok(self.context.native().free(base, FreePolicy::Default)?),
            }
        }
    }
}

impl Drop for Storage {
    /// Frees every replica once its work has finished. Only an adopted one is waited for.
    fn drop(&mut self) {
        if self.context.scope().is_inherited() {
            return;
        }
        let mut outcome = self.restore_borrowed();
        let state = self.state.get_mut();
        let (mappings, replicas) = (std::mem::take(&mut state.mappings), state.replicas.take_all());
        mappings.iter().for_each(|mapping| self.release_mapping(mapping));
        for replica in &replicas {
            match replica.adopted() {
                Some(ownership) => outcome = outcome.and(self.give_back(replica, ownership)),
                None => self.free_after(replica.base(), &replica.uses()),
            }
        }
        if let Err(error) = outcome {
            tracing::warn!(%error, "cannot give an adopted allocation back");
        }
    }
}

/// Whether two submissions share a byte that either changes.
fn conflict(ours: &ClaimedRanges, theirs: &ClaimedRanges) -> bool {
    let all: RangeSet<usize> = ours.iter().map(|(range, _)| range.clone()).collect();
    let changed: RangeSet<usize> =
        ours.iter().filter(|(_, changes)| *changes).map(|(range, _)| range.clone()).collect();
    theirs.iter().any(|(range, changes)| if *changes { all.overlaps(range) } else { changed.overlaps(range) })
}

impl Claim<'_> {
    /// Submits the migrations that the command needs, and adds to `after` all those that it has to follow.
    pub(super) fn migrate(&self, queue: &Queue, waits: &[Event], after: &mut Stamps) -> Result<()> {
        let needed =
            self.parts.iter().filter(|(_, access)| *access != Access::Overwrite).map(|(range, _)| range.clone());
        let (lanes, migrations) = (queue.lanes()?, self.storage.lock()?.replicas.migrations_to(self.target, needed));
        for migration in &migrations {
            let [dst, src] = [migration.to, migration.from].map(|base| base.at(migration.piece.start).as_ptr());
            let request = Request { waits, after: migration.after.as_slice(), ..Request::default() };
            // SAFETY: Both replicas have the piece, the copy follows their conflicting uses, and its own is recorded.
            let submitted = unsafe { lanes.submit_tracked(lanes.plan_copy(dst, src, migration.piece.len()), &request) };
            self.storage.lock()?.replicas.record_migration(migration, &submitted);
            submitted.outcome?;
        }
        let state = self.storage.lock()?;
        self.parts
            .iter()
            .for_each(|(range, access)| state.replicas.add_conflicts(self.target, range, access.touch(), after));
        Ok(())
    }

    pub(super) fn record(&self, submitted: &Tracked) {
        let mut state = self.storage.state.lock();
        for (range, access) in &self.parts {
            state.replicas.record_command(self.target, range, access.touch(), submitted);
        }
        let spent = state.replicas.take_spent();
        drop(state);
        spent.inspect(|replica| self.storage.free_after(replica.base(), &replica.uses()));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = self.storage.state.lock();
        state.claims.retain(|(id, _)| *id != self.id);
        if state.waiting_claimants > 0 {
            self.storage.claim_ended.notify_all();
        }
    }
}
