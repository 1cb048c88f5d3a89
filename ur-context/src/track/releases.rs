//! Blocks and driver objects whose release waits for work to finish.
//!
//! Each carries the stamps of its last use, and goes once they have retired. Before that, a queue that runs after all
//! of them may take a block, and its next owner then inherits the stamps. Releases are collected under the lock and
//! carried out after it, since the driver may block in a free. So a caller that would have carried them out itself waits
//! for the service thread's patrol, if that has come first.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{mem, thread};

use process_sync::BriefMutex;

use super::backlog::{Backlog, Item, Release};
use crate::memory::{Memory, Reclaim, Waiting, Wish};
use crate::timeline::{SharedStamps, Stamp, Stamps, Timeline};
use crate::{ranks, threads};

/// The service thread looks for finished work after this long, and then ever less often while it finds none.
const FIRST_PATROL: Duration = Duration::from_millis(20);
const SLOWEST_PATROL: Duration = Duration::from_millis(640);
/// A patrol that has lasted so long counts as blocked in the driver, and nobody waits for it.
const LONGEST_PATROL: Duration = Duration::from_millis(250);
/// An allocation that waits for memory looks after this long, and then ever less often.
const FIRST_LOOK: Duration = Duration::from_micros(20);
const SLOWEST_LOOK: Duration = Duration::from_millis(1);
/// A queue looks at the backlogs of so many other lanes besides its own, so that its calls take constant time.
const OTHER_BACKLOGS: usize = 8;

pub(crate) struct Releases {
    /// Set while anything waits or a patrol runs, so that an idle context takes no lock. Changed only under the lock.
    is_busy: AtomicBool,
    pending: BriefMutex<Pending>,
    /// The launches that may reach any memory, if every free waits for those. They are kept for the whole platform,
    /// because the driver makes all of its allocations resident for such a kernel, whichever context they belong to.
    indirect_launches: Option<Arc<SharedStamps>>,
    blocks_released: AtomicU64,
    this: Weak<Self>,
    memory: Arc<Memory>,
}

#[derive(Default)]
struct Pending {
    /// A loop that frees a block and takes it again is the common case, so the block touched last has a place of its
    /// own. It changes state there without moving, and without its stamps being cloned.
    last: Last,
    last_stamps: Stamps,
    /// By the id of their timeline.
    backlogs: BTreeMap<u64, Backlog>,
    /// What the next owners of blocks have inherited, by address.
    lent: HashMap<usize, Stamps>,
    /// To be carried out once the lock is released.
    finished: Vec<Item>,
    patrol: Patrol,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Patrol {
    #[default]
    None,
    Scheduled,
    RunningSince(Instant),
}

#[derive(Default)]
enum Last {
    #[default]
    None,
    Waiting(Waiting),
    Lent(usize),
}

impl Releases {
    pub(crate) fn new(memory: &Arc<Memory>) -> Arc<Self> {
        let scope = memory.scope();
        let launches = || Arc::clone(scope.platform().attachments().get(|| Arc::new(SharedStamps::new())));
        Arc::new_cyclic(|this| Self {
            is_busy: AtomicBool::new(false),
            pending: BriefMutex::new(ranks::RELEASES, Pending::default()),
            indirect_launches: scope.config().memory.track_indirect_access.then(launches),
            blocks_released: AtomicU64::new(0),
            this: this.clone(),
            memory: Arc::clone(memory),
        })
    }

    /// Where a launch that may reach any memory has to be recorded, if anywhere.
    #[inline]
    pub(crate) fn indirect_launches(&self) -> Option<&SharedStamps> {
        self.indirect_launches.as_deref()
    }

    /// Changes what is pending, and sees to it that the service thread comes back for whatever still waits.
    #[inline(always)]
    fn update<T>(&self, change: impl FnOnce(&mut Pending) -> T) -> T {
        let mut pending = self.pending.lock();
        let outcome = change(&mut pending);
        self.note_what_waits(&mut pending, FIRST_PATROL);
        if !pending.finished.is_empty() {
            let finished = mem::take(&mut pending.finished);
            drop(pending);
            finished.into_iter().for_each(|item| self.carry_out(item));
        }
        outcome
    }

    #[inline(always)]
    fn note_what_waits(&self, pending: &mut Pending, next_patrol: Duration) {
        let is_waiting = matches!(pending.last, Last::Waiting(_)) || !pending.backlogs.is_empty();
        self.is_busy.store(is_waiting || matches!(pending.patrol, Patrol::RunningSince(_)), Ordering::Release);
        if is_waiting && pending.patrol == Patrol::None && self.schedule_patrol(next_patrol) {
            pending.patrol = Patrol::Scheduled;
        }
    }

    fn carry_out(&self, item: Item) {
        if let Item::Block(block) = item {
            self.memory.release(block);
            self.blocks_released.fetch_add(1, Relaxed);
        }
    }

    /// Frees a block once the uses that `add_uses` adds, and any that it inherited, have finished.
    #[inline(always)]
    pub(crate) fn free_after_uses(&self, block: Waiting, add_uses: impl FnOnce(&mut Stamps)) {
        let unused = self.update(|pending| {
            pending.put(block, |stamps| {
                add_uses(stamps);
                self.indirect_launches().inspect(|launches| stamps.merge(&launches.get()));
            })
        });
        unused.into_iter().for_each(|block| self.memory.release(block));
    }

    /// Frees a block whose owner has taken over all that it inherited, once `stamps` have retired.
    #[inline]
    pub(crate) fn free_after(&self, block: Waiting, stamps: &Stamps) {
        if stamps.are_retired() && self.indirect_launches.is_none() {
            self.memory.release(block);
        } else {
            self.free_after_uses(block, |all| all.merge(stamps));
        }
    }

    /// Drops `object` once `stamps` have retired.
    pub(crate) fn drop_after(&self, object: impl Send + 'static, stamps: Stamps) {
        if !stamps.are_retired() {
            self.update(|pending| pending.file(Release { item: Item::Object(Box::new(object)), stamps }));
        }
    }

    /// A waiting block of about the right size that a queue with these timelines may use at once. On a miss, blocks
    /// that are known to be done go back to the pools.
    #[inline]
    pub(crate) fn lend<'a, I: Iterator<Item = &'a Arc<Timeline>>>(
        &self,
        wish: Wish<'_>,
        timelines: impl Fn() -> I,
        is_in_order: bool,
    ) -> Option<NonNull<u8>> {
        if !self.is_busy.load(Relaxed) {
            return None;
        }
        let usable = |block: &Waiting, stamps: &Stamps| {
            self.memory.fits(block, wish) && stamps.iter().all(|stamp| precedes(stamp, timelines(), is_in_order))
        };
        self.update(|pending| {
            let block = match mem::take(&mut pending.last) {
                Last::Waiting(block) if usable(&block, &pending.last_stamps) => block,
                other => {
                    pending.last = other;
                    let found = pending.take(timelines(), |backlog| backlog.take_like(wish.size, usable));
                    if found.is_none() {
                        pending.clear_some(timelines());
                    }
                    found?
                }
            };
            Some(self.revive(pending, block, wish.size))
        })
        .inspect(|&block| self.memory.record_revival(block))
    }

    /// Rather than run out of memory: any waiting block that is large enough, for a queue whose next command follows all
    /// its earlier ones.
    #[cold]
    pub(crate) fn lend_any<'a, I: Iterator<Item = &'a Arc<Timeline>>>(
        &self,
        wish: Wish<'_>,
        timelines: impl Fn() -> I,
    ) -> Option<NonNull<u8>> {
        let usable = |block: &Waiting, stamps: &Stamps| {
            self.memory.could_serve(block, wish) && stamps.iter().all(|stamp| precedes(stamp, timelines(), true))
        };
        self.update(|pending| {
            let block = pending.take(timelines(), |backlog| backlog.take_smallest(usable))?;
            Some(self.revive(pending, block, wish.size))
        })
        .inspect(|&block| self.memory.record_revival(block))
    }

    /// For the block whose stamps are `last_stamps`.
    #[inline(always)]
    fn revive(&self, pending: &mut Pending, block: Waiting, size: usize) -> NonNull<u8> {
        pending.last_stamps.iter().for_each(|stamp| stamp.timeline().note_reused(block.capacity()));
        let pointer = self.memory.revive(block, size);
        pending.last = Last::Lent(pointer.addr().get());
        pointer
    }

    /// Hands the stamps that a lent block came with over to an owner who tracks them from now on.
    pub(crate) fn take_inherited(&self, block: NonNull<u8>) -> Stamps {
        let (address, mut pending) = (block.addr().get(), self.pending.lock());
        if matches!(pending.last, Last::Lent(last) if last == address) {
            pending.last = Last::None;
            return mem::take(&mut pending.last_stamps);
        }
        pending.lent.remove(&address).unwrap_or_default()
    }

    /// Releases what awaited work of these timelines that is known to be done. The caller holds no lock.
    #[inline]
    pub(crate) fn release_retired_on<'a>(&self, timelines: impl Iterator<Item = &'a Arc<Timeline>>) {
        if self.is_busy.load(Acquire) {
            self.clear_and_await_patrol(|pending| pending.clear_some(timelines));
        }
    }

    /// Releases all that awaited work which is known to be done, and gives the last commands that the rest awaits.
    pub(crate) fn release_retired(&self) -> Vec<Stamp> {
        if !self.is_busy.load(Acquire) {
            return Vec::new();
        }
        self.clear_and_await_patrol(|pending| {
            pending.file_last();
            let ids: Vec<u64> = pending.backlogs.keys().copied().collect();
            ids.into_iter().for_each(|id| pending.clear(id));
            pending.backlogs.values().map(|backlog| Stamp::new(backlog.timeline(), backlog.last_awaited())).collect()
        })
    }

    /// As [`update`](Self::update), and then waits for the releases that a patrol has taken out before.
    fn clear_and_await_patrol<T>(&self, clear: impl FnOnce(&mut Pending) -> T) -> T {
        let (outcome, patrol) = self.update(|pending| (clear(pending), pending.patrol));
        if let Patrol::RunningSince(start) = patrol
            && !threads::is_ours()
        {
            while start.elapsed() < LONGEST_PATROL && self.pending.lock().patrol == patrol {
                thread::sleep(FIRST_LOOK);
            }
        }
        outcome
    }

    /// As [`release_retired`](Self::release_retired), after asking the driver what has finished. It waits for no
    /// work, but briefly for a patrol. A timeline that cannot be asked is asked again later, and its queue reports the error.
    fn poll(&self) -> Vec<Stamp> {
        let mut asked = HashSet::new();
        loop {
            let awaited = self.release_retired();
            let new: Vec<_> = awaited.iter().filter(|stamp| asked.insert(stamp.timeline().id())).collect();
            if new.is_empty() {
                return awaited;
            }
            for error in new.iter().filter_map(|stamp| stamp.timeline().poll(stamp.number()).err()) {
                tracing::debug!(%error, "cannot tell whether work has finished");
            }
        }
    }

    #[cold]
    fn schedule_patrol(&self, delay: Duration) -> bool {
        let Some(releases) = self.this.upgrade() else { return false };
        self.memory.scope().housekeeping().after(delay, move || releases.patrol(delay))
    }

    /// The service thread's job, after a pause of `delay`.
    fn patrol(&self, delay: Duration) {
        let before = self.blocks_released.load(Relaxed);
        self.pending.lock().patrol = Patrol::RunningSince(Instant::now());
        self.poll();
        let has_released = self.blocks_released.load(Relaxed) != before;
        let mut pending = self.pending.lock();
        pending.patrol = Patrol::None;
        self.note_what_waits(&mut pending, if has_released { FIRST_PATROL } else { SLOWEST_PATROL.min(2 * delay) });
    }

    /// Releases everything, now that the context's own work has finished. Blocks may still await other contexts' kernels.
    pub(crate) fn shut_down(&self) {
        let mut pending = mem::take(&mut *self.pending.lock());
        pending.file_last();
        let waiting = pending.backlogs.into_values().flat_map(Backlog::into_releases);
        let waited_out = waiting.filter(|release| release.stamps.wait_out()).map(|release| release.item);
        pending.finished.into_iter().chain(waited_out).for_each(|item| self.carry_out(item));
    }
}

impl Reclaim for Releases {
    fn release_finished(&self) {
        self.poll();
    }

    fn release_finished_blocks(&self) {
        self.poll();
    }

    fn wait_for_a_free(&self, limit: Duration) -> bool {
        let released_before = self.blocks_released.load(Relaxed);
        let (mut progress, mut since, mut pause) = (Vec::new(), Instant::now(), FIRST_LOOK);
        loop {
            threads::attend_to_watches();
            let awaited = self.poll();
            if awaited.is_empty() || self.blocks_released.load(Relaxed) != released_before {
                return self.blocks_released.load(Relaxed) != released_before;
            }
            let retired = awaited.iter().map(|stamp| stamp.timeline().retired()).collect();
            if progress != retired {
                (progress, since) = (retired, Instant::now());
            }
            if since.elapsed() >= limit {
                return false;
            }
            thread::sleep(pause);
            pause = SLOWEST_LOOK.min(2 * pause);
        }
    }
}

/// Whether a queue with these timelines runs its next command after this one.
#[inline]
fn precedes<'a>(stamp: &Stamp, mut timelines: impl Iterator<Item = &'a Arc<Timeline>>, is_in_order: bool) -> bool {
    (is_in_order && timelines.any(|timeline| stamp.is_on(timeline))) || stamp.is_retired()
}

impl Pending {
    /// Keeps a block until what it inherited, and what `add_uses` adds to that, has retired. Gives it back if it has.
    #[inline(always)]
    fn put(&mut self, block: Waiting, add_uses: impl FnOnce(&mut Stamps)) -> Option<Waiting> {
        let address = block.as_ptr().addr().get();
        if !matches!(self.last, Last::Lent(last) if last == address) {
            self.file_last();
            if block.was_revived() {
                self.last_stamps = self.lent.remove(&address).unwrap_or_default();
            }
        }
        add_uses(&mut self.last_stamps);
        if self.last_stamps.are_retired() {
            (self.last, self.last_stamps) = Default::default();
            return Some(block);
        }
        self.last_stamps.iter().for_each(|stamp| stamp.timeline().note_awaited_by(block.capacity()));
        self.last = Last::Waiting(block);
        None
    }

    /// Empties the place of the block touched last.
    fn file_last(&mut self) {
        match mem::take(&mut self.last) {
            Last::None => {}
            Last::Waiting(block) => {
                let stamps = mem::take(&mut self.last_stamps);
                self.file(Release { item: Item::Block(block), stamps });
            }
            Last::Lent(address) => _ = self.lent.insert(address, mem::take(&mut self.last_stamps)),
        }
    }

    /// Puts a release into the backlog of a timeline that it still awaits, and clears what has retired there.
    fn file(&mut self, release: Release) {
        if let Some(id) = self.file_only(release) {
            self.clear(id);
        }
    }

    fn file_only(&mut self, release: Release) -> Option<u64> {
        let Some(stamp) = release.stamps.iter().find(|stamp| !stamp.is_retired()) else {
            self.finished.push(release.item);
            return None;
        };
        let (id, number) = (stamp.timeline().id(), stamp.number());
        self.backlogs.entry(id).or_insert_with(|| Backlog::new(stamp.timeline())).push(number, release);
        Some(id)
    }

    /// Moves on each release that no longer awaits this timeline.
    fn clear(&mut self, id: u64) {
        let (Some(backlog), mut moved) = (self.backlogs.get_mut(&id), Vec::new()) else { return };
        backlog.take_retired(|release| moved.push(release));
        if backlog.is_empty() {
            self.backlogs.remove(&id);
        }
        for release in moved {
            self.file_only(release);
        }
    }

    /// Clears the backlogs of these timelines, and a few others.
    fn clear_some<'a>(&mut self, timelines: impl Iterator<Item = &'a Arc<Timeline>>) {
        self.file_last();
        timelines.for_each(|timeline| self.clear(timeline.id()));
        let others: smallvec::SmallVec<[u64; OTHER_BACKLOGS]> =
            self.backlogs.keys().copied().take(OTHER_BACKLOGS).collect();
        others.into_iter().for_each(|id| self.clear(id));
    }

    /// Has `find` look in the backlogs of these timelines. The stamps of the block that it finds become `last_stamps`.
    fn take<'a>(
        &mut self,
        mut timelines: impl Iterator<Item = &'a Arc<Timeline>>,
        find: impl Fn(&mut Backlog) -> Option<Release>,
    ) -> Option<Waiting> {
        self.file_last();
        let found = timelines.find_map(|timeline| find(self.backlogs.get_mut(&timeline.id())?))?;
        self.last_stamps = found.stamps;
        match found.item {
            Item::Block(block) => Some(block),
            Item::Object(_) => unreachable!("only blocks are searched for"),
        }
    }
}
