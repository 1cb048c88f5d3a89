//! Memory and driver objects whose release waits for work to finish.
//!
//! A waiting block carries the stamps of its last use. It goes back to its pool once they have retired. Before that, a
//! queue that runs after all of them may take it, and the block's next owner then inherits the stamps.

mod after_work;
mod blocks;
mod indirect;
mod queue_api;
mod shelves;
mod stamps;

use std::mem;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(crate) use after_work::AfterWork;
use blocks::Blocks;
pub(crate) use indirect::{IndirectLaunches, note_indirect_launch};
use process_sync::{BriefMutex, Rank};
pub(crate) use stamps::Stamps;

use crate::context::ContextInner;
use crate::memory::Waiting;
use crate::queue::all_stamps;
use crate::{Error, Place, Pool, Queue, Result};

/// The service thread looks for finished work after this long, and then ever less often while it finds none.
const FIRST_SWEEP: Duration = Duration::from_millis(20);
const SLOWEST_SWEEP: Duration = Duration::from_millis(640);

pub(crate) struct State {
    /// Set while anything waits, so that an idle context takes no lock. Changed only under the lock.
    busy: AtomicBool,
    pending: BriefMutex<Pending>,
}

#[derive(Default)]
struct Pending {
    blocks: Blocks,
    objects: Vec<(Stamps, Box<dyn Send>)>,
    sweep_scheduled: bool,
}

impl Default for State {
    fn default() -> Self {
        Self { busy: AtomicBool::new(false), pending: BriefMutex::new(Rank::RESOURCES.plus(12), Pending::default()) }
    }
}

impl State {
    #[inline]
    fn is_busy(&self) -> bool {
        self.busy.load(Ordering::Relaxed)
    }
}

/// Changes what is pending, and sees to it that the service thread comes back for whatever still waits.
#[inline(always)]
fn update<T>(context: &ContextInner, change: impl FnOnce(&mut Pending) -> T) -> T {
    let mut pending = context.ordered.pending.lock();
    let outcome = change(&mut pending);
    let busy = pending.blocks.any_waits() || !pending.objects.is_empty();
    context.ordered.busy.store(busy, Ordering::Relaxed);
    if busy && !pending.sweep_scheduled {
        pending.sweep_scheduled = schedule_sweep(context, FIRST_SWEEP);
    }
    outcome
}

/// Frees a block once the uses that `add_uses` adds, and any that it inherited, have finished.
#[inline(always)]
fn free_after_uses(context: &ContextInner, block: Waiting, add_uses: impl FnOnce(&mut Stamps)) {
    update(context, |pending| {
        pending.blocks.put(context, block, |stamps| {
            add_uses(stamps);
            if context.config.memory.track_indirect_access {
                context.platform.indirect_launches().add_to(stamps);
            }
        });
    });
}

/// Frees a block whose owner has taken over all that it inherited, once `stamps` have retired.
#[inline]
pub(crate) fn free_after(context: &ContextInner, block: Waiting, stamps: Stamps) {
    if stamps.are_retired() && !context.config.memory.track_indirect_access {
        block.release(context);
    } else {
        free_after_uses(context, block, |all| all.merge(stamps));
    }
}

/// A plain free of a block that inherited stamps, or that tracked kernels might still reach.
pub(crate) fn free_later(context: &ContextInner, block: Waiting) {
    free_after_uses(context, block, |_| ());
}

/// A waiting block that `queue` may use at once.
#[inline]
fn reuse(queue: &Queue, pool: Option<&Pool>, place: Place<'_>, size: usize, align: usize) -> Option<NonNull<u8>> {
    let context = queue.context().inner();
    let usable =
        |block: &Waiting, stamps: &Stamps| block.fits(context, pool, place, size, align) && stamps.precede(queue);
    context.ordered.is_busy().then(|| update(context, |pending| pending.blocks.lend(context, size, usable)))?
}

/// After a pool has failed: if it ran out of memory, any waiting block that is large enough and that `queue` may use.
#[cold]
fn reuse_rather_than(
    error: Error,
    queue: &Queue,
    pool: Option<&Pool>,
    place: Place<'_>,
    size: usize,
    align: usize,
) -> Result<NonNull<u8>> {
    if !matches!(error, Error::OutOfMemory(_)) {
        return Err(error);
    }
    let context = queue.context().inner();
    let usable =
        |block: &Waiting, stamps: &Stamps| block.holds(context, pool, place, size, align) && stamps.precede(queue);
    update(context, |pending| pending.blocks.lend_smallest(context, size, usable)).ok_or(error)
}

/// Takes over the stamps that a block from [`Queue::allocate`] came with.
pub(crate) fn take_inherited(context: &ContextInner, block: NonNull<u8>) -> Stamps {
    context.ordered.pending.lock().blocks.take_inherited(block.addr().get())
}

/// Drops `object` once the work that the context now has in flight has finished.
fn drop_after_work(context: &ContextInner, object: impl Send + 'static) {
    let stamps = Stamps::from_iter(all_stamps(context));
    if !stamps.are_retired() {
        update(context, |pending| {
            let done = pending.objects.iter().take_while(|(stamps, _)| stamps.are_retired()).count();
            pending.objects.drain(..done);
            pending.objects.push((stamps, Box::new(object)));
        });
    }
}

/// Asks the driver what has finished, without waiting, and releases all that awaited only that. Says whether a block
/// went back to a pool. The caller holds no lock.
pub(crate) fn reclaim(context: &ContextInner) -> bool {
    if !context.ordered.is_busy() {
        return false;
    }
    let awaited: Stamps = update(context, |Pending { blocks, objects, .. }| {
        let all = blocks.waiting(context).stamps().chain(objects.iter().map(|(stamps, _)| stamps));
        all.flat_map(Stamps::iter).cloned().collect()
    });
    awaited.poll();
    release_retired(context)
}

/// Releases all that awaited work which is known to be done. Says whether a block went back to a pool.
#[inline]
pub(crate) fn release_retired(context: &ContextInner) -> bool {
    context.ordered.is_busy()
        && update(context, |pending| {
            pending.objects.retain(|(stamps, _)| !stamps.are_retired());
            pending.blocks.waiting(context).release_where(context, Stamps::are_retired)
        })
}

#[cold]
fn schedule_sweep(context: &ContextInner, delay: Duration) -> bool {
    context.scheduler.after(delay, move |context| {
        let next = if reclaim(context) { FIRST_SWEEP } else { (delay * 2).min(SLOWEST_SWEEP) };
        let mut pending = context.ordered.pending.lock();
        pending.sweep_scheduled = context.ordered.is_busy() && schedule_sweep(context, next);
    })
}

/// Releases everything, now that the context's own work has finished. Blocks may still await other contexts' kernels.
pub(crate) fn shut_down(context: &ContextInner) {
    let mut pending = mem::take(&mut *context.ordered.pending.lock());
    let waited_out = |stamps: &Stamps| stamps.iter().all(|stamp| stamp.is_retired() || stamp.wait_out());
    pending.blocks.waiting(context).release_where(context, waited_out);
    context.platform.indirect_launches().prune();
}
