//! Memory and driver objects whose release waits for work to finish.
//!
//! A waiting block carries the stamps of its last use. It goes back to its pool once they have retired. Before that, a
//! queue that runs after all of them may take it, and the block's next owner then inherits the stamps.

mod after_work;
mod indirect;
mod queue_api;
mod shelves;
mod stamps;

use std::collections::HashMap;
use std::mem;
use std::ptr::NonNull;
use std::time::Duration;

pub(crate) use after_work::AfterWork;
pub(crate) use indirect::{IndirectLaunches, note_indirect_launch};
use process_sync::{Mutex, Rank};
use shelves::Shelves;
pub(crate) use stamps::Stamps;

use crate::context::ContextInner;
use crate::memory::Waiting;
use crate::queue::all_stamps;
use crate::{Place, Pool, Queue};

/// The service thread looks for finished work after this long, and then ever less often while it finds none.
const FIRST_SWEEP: Duration = Duration::from_millis(20);
const SLOWEST_SWEEP: Duration = Duration::from_millis(640);

pub(crate) struct State(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    blocks: Shelves,
    objects: Vec<(Stamps, Box<dyn Send>)>,
    inherited: Inherited,
    sweep_scheduled: bool,
}

/// The stamps of blocks that were handed out again while their earlier work was unfinished, by address.
#[derive(Default)]
struct Inherited {
    /// A block is often freed before the next is taken, and then never reaches the map.
    newest: Option<(usize, Stamps)>,
    older: HashMap<usize, Stamps>,
}

impl Default for State {
    fn default() -> Self {
        Self(Mutex::new(Rank::RESOURCES.plus(12), Pending::default()))
    }
}

impl Inherited {
    #[inline]
    fn insert(&mut self, address: usize, stamps: Stamps) {
        if let Some((address, stamps)) = self.newest.replace((address, stamps)) {
            self.older.insert(address, stamps);
        }
    }

    #[inline]
    fn remove(&mut self, address: usize) -> Option<Stamps> {
        match self.newest.take_if(|(newest, _)| *newest == address) {
            Some((_, stamps)) => Some(stamps),
            None => self.older.remove(&address),
        }
    }
}

impl Pending {
    #[inline]
    fn keep_sweeping(&mut self, context: &ContextInner, delay: Duration) {
        if !self.sweep_scheduled {
            self.sweep_scheduled = context.scheduler.after(delay, move |context| sweep(context, delay));
        }
    }

    fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.objects.is_empty()
    }
}

/// Frees a block once its last use, and any that it inherited, has finished.
#[inline]
pub(crate) fn free_after(context: &ContextInner, block: Waiting, mut stamps: Stamps) {
    if context.config.memory.track_indirect_access {
        context.platform.indirect_launches().add_to(&mut stamps);
    }
    if !block.was_revived() && stamps.are_retired() {
        return block.release(context);
    }
    let mut pending = context.ordered.0.lock();
    if block.was_revived()
        && let Some(inherited) = pending.inherited.remove(block.as_ptr().addr().get())
    {
        stamps.merge(inherited);
    }
    if stamps.are_retired() {
        return block.release(context);
    }
    pending.blocks.put(context, block, stamps);
    pending.keep_sweeping(context, FIRST_SWEEP);
}

/// A plain free of a block that inherited stamps, or that tracked kernels might still reach.
pub(crate) fn free_later(context: &ContextInner, block: Waiting) {
    free_after(context, block, Stamps::default());
}

/// A waiting block that `queue` may use at once. On a miss, blocks that are known to be done go back to the pools.
#[inline]
fn reuse(queue: &Queue, pool: Option<&Pool>, place: Place<'_>, size: usize, align: usize) -> Option<NonNull<u8>> {
    let context = queue.context().inner();
    let mut pending = context.ordered.0.lock();
    let usable =
        |block: &Waiting, stamps: &Stamps| block.fits(context, pool, place, size, align) && stamps.precede(queue);
    let Some((block, stamps)) = pending.blocks.take(size, usable) else {
        pending.blocks.release_oldest(context);
        return None;
    };
    let pointer = block.revive(context, size);
    pending.inherited.insert(pointer.addr().get(), stamps);
    Some(pointer)
}

/// Takes over the stamps that a block from [`Queue::allocate`] came with.
pub(crate) fn take_inherited(context: &ContextInner, block: NonNull<u8>) -> Stamps {
    context.ordered.0.lock().inherited.remove(block.addr().get()).unwrap_or_default()
}

/// Drops `object` once the work that the context now has in flight has finished.
fn drop_after_work(context: &ContextInner, object: impl Send + 'static) {
    let stamps = Stamps::from_iter(all_stamps(context));
    if !stamps.are_retired() {
        let mut pending = context.ordered.0.lock();
        let done = pending.objects.iter().take_while(|(stamps, _)| stamps.are_retired()).count();
        pending.objects.drain(..done);
        pending.objects.push((stamps, Box::new(object)));
        pending.keep_sweeping(context, FIRST_SWEEP);
    }
}

/// Asks the driver what has finished, without waiting, and releases all that awaited only that. Says whether a block
/// went back to a pool. The caller holds no lock.
pub(crate) fn reclaim(context: &ContextInner) -> bool {
    let mut awaited = Stamps::default();
    {
        let pending = context.ordered.0.lock();
        if pending.is_empty() {
            return false;
        }
        let all = pending.blocks.stamps().chain(pending.objects.iter().map(|(stamps, _)| stamps));
        all.flat_map(Stamps::iter).for_each(|stamp| awaited.add(stamp.clone()));
    }
    awaited.poll();
    release_retired(context)
}

/// Releases all that awaited work which is known to be done. Says whether a block went back to a pool.
pub(crate) fn release_retired(context: &ContextInner) -> bool {
    let mut pending = context.ordered.0.lock();
    pending.objects.retain(|(stamps, _)| !stamps.are_retired());
    pending.blocks.release_where(context, Stamps::are_retired)
}

fn sweep(context: &ContextInner, delay: Duration) {
    let next = if reclaim(context) { FIRST_SWEEP } else { (delay * 2).min(SLOWEST_SWEEP) };
    let mut pending = context.ordered.0.lock();
    pending.sweep_scheduled = false;
    if !pending.is_empty() {
        pending.keep_sweeping(context, next);
    }
}

/// Releases everything, now that the context's own work has finished.
pub(crate) fn shut_down(context: &ContextInner) {
    let mut pending = mem::take(&mut *context.ordered.0.lock());
    pending.blocks.release_where(context, |_| true);
    context.platform.indirect_launches().prune();
}
