//! The queue: its lanes, and what becomes of them when it goes.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use super::context::Context;
use crate::memory::{PoolSet, Wish};
use crate::submit::{QueueLanes, Request};
use crate::timeline::{end_running_task, next_id};
use crate::track::Releases;
use crate::{AllocOptions, Error, Place, Result};

/// Runs commands on one device. Clones share the queue, and any thread may use it.
///
/// It takes lists and events from its context on first use. Dropping it does not wait: its work goes on, and the
/// context's last drop waits for that.
///
/// ```
/// # let bed = zectx_testkit::TestBed::soft(Default::default());
/// # let (context, device) = (bed.context(), bed.device());
/// use ur_context::{Command, Place, Queue, QueueOptions};
///
/// let queue = Queue::new(context, device, &QueueOptions::new())?;
/// let block = context.allocate(Place::Device(device), 6, 0)?.as_ptr();
/// let mut text = [0; 6];
/// // SAFETY: Both ranges have six bytes, and are left alone until the copy has finished.
/// unsafe {
///     queue.submit(Command::Fill { dst: block, pattern: b"abc", size: 6 }, &[])?;
///     queue.submit_with_event(Command::Copy { dst: text.as_mut_ptr(), src: block, size: 6 }, &[])?.wait()?;
///     context.free(block)?;
/// }
/// assert_eq!(&text, b"abcabc");
/// # Ok::<(), ur_context::Error>(())
/// ```
#[derive(Clone)]
pub struct Queue(Arc<Shared>);

/// A queue that may have gone.
#[derive(Clone)]
pub(crate) struct WeakQueue(Weak<Shared>);

#[repr(C)]
struct Shared {
    lanes: ManuallyDrop<QueueLanes>,
    /// The graph that takes its commands instead, if it stands for a queue that is being captured.
    capture: Option<Box<dyn Any + Send + Sync>>,
    context: Context,
    id: u64,
    tag: AtomicUsize,
    /// Whether it is out of order, and has had to take a block that its work still used.
    has_lent: AtomicBool,
}

impl Queue {
    #[inline]
    pub(crate) fn over(context: &Context, lanes: QueueLanes) -> Self {
        Self::capturing(context, lanes, None)
    }

    #[inline]
    pub(crate) fn capturing(context: &Context, lanes: QueueLanes, capture: Option<Box<dyn Any + Send + Sync>>) -> Self {
        let (lanes, context) = (ManuallyDrop::new(lanes), context.clone());
        let shared = Arc::new(Shared {
            lanes,
            capture,
            context,
            id: next_id(),
            tag: AtomicUsize::new(0),
            has_lent: AtomicBool::new(false),
        });
        shared.lanes.owner().set(shared.id, Arc::downgrade(&shared) as Weak<dyn Any + Send + Sync>);
        Self(shared)
    }

    /// The handle that an event has for its queue.
    pub(crate) fn from_any(shared: Arc<dyn Any + Send + Sync>) -> Self {
        Self(shared.downcast().expect("lanes are given no other type"))
    }

    pub(crate) fn downgrade(&self) -> WeakQueue {
        WeakQueue(Arc::downgrade(&self.0))
    }

    /// Its lanes, which neither a forked child nor a capture can have.
    #[inline]
    pub(crate) fn lanes(&self) -> Result<&QueueLanes> {
        self.0.context.scope().check_process()?;
        match self.0.capture {
            None => Ok(self.lanes_unchecked()),
            Some(_) => Err(Error::cannot_be_captured()),
        }
    }

    #[inline(always)]
    pub(crate) fn capture_target(&self) -> Option<&(dyn Any + Send + Sync)> {
        self.0.capture.as_deref()
    }

    /// Its lanes, for calls that take no lock or that check for a fork themselves.
    #[inline(always)]
    pub(crate) fn lanes_unchecked(&self) -> &QueueLanes {
        &self.0.lanes
    }

    /// Submits a command after whatever the caller has put on the native handle, so that waiting for ours covers it.
    pub(crate) fn cover_callers_work(&self) -> Result<()> {
        cover_callers_work(self.lanes()?)
    }

    /// A block for the commands from now on. It may be one that earlier commands still use.
    #[inline(always)]
    pub(crate) fn allocate_in_order(
        &self,
        pools: &PoolSet,
        place: Place<'_>,
        size: usize,
        align: usize,
    ) -> Result<NonNull<u8>> {
        let (lanes, memory, releases) =
            (self.lanes_unchecked(), self.context().memory(), self.context().work()?.releases());
        let _recorded = memory.in_order_of(self.id());
        let (wish, timelines) = (Wish { pools, place, size, align }, || lanes.timelines());
        let at_hand = (releases.lend(wish, timelines, lanes.is_in_order()))
            .or_else(|| memory.allocate_cached(pools, place, size, align))
            .or_else(|| memory.allocate_large(pools, place, size, align));
        let larger = |has_waited: bool| match lanes.is_in_order() {
            true => releases.lend_any(wish, timelines),
            // One wait in vain is enough.
            false => (has_waited || self.0.has_lent.load(Ordering::Relaxed))
                .then(|| self.lend_behind_barrier(releases, wish))?,
        };
        at_hand.map_or_else(
            || memory.allocate_with(pools, place, size, AllocOptions::new().with_align(align), &larger),
            Ok,
        )
    }

    /// An out-of-order queue's last resort: a block that its own work still uses, for the commands after a barrier.
    #[cold]
    fn lend_behind_barrier(&self, releases: &Releases, wish: Wish<'_>) -> Option<NonNull<u8>> {
        let lanes = self.lanes().ok()?;
        let block = releases.lend_any(wish, || lanes.timelines())?;
        // SAFETY: The barrier names no memory, and nobody else knows the block.
        unsafe {
            if lanes.submit(&lanes.plan_barrier(), &Request::default()).is_err() {
                releases.free_after_uses(self.context().memory().defer_free(block.as_ptr()).ok()?, |_| ());
                return None;
            }
        }
        self.0.has_lent.store(true, Ordering::Relaxed);
        Some(block)
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// A number that no other queue of the process has had.
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Stores a value of the embedder's, such as its own handle for the queue, which
    /// [`Event::queue`](crate::Event::queue) then leads to.
    #[inline]
    pub fn set_tag(&self, word: usize) {
        self.0.tag.store(word, Ordering::Relaxed);
    }

    /// The value of [`set_tag`](Self::set_tag), or 0.
    pub fn tag(&self) -> usize {
        self.0.tag.load(Ordering::Relaxed)
    }
}

impl WeakQueue {
    pub(crate) fn upgrade(&self) -> Option<Queue> {
        self.0.upgrade().map(Queue)
    }
}

fn cover_callers_work(lanes: &QueueLanes) -> Result<()> {
    if lanes.is_exposed() {
        // SAFETY: The command names no memory.
        unsafe { lanes.submit(&lanes.plan_barrier(), &Request::default()) }?;
    }
    Ok(())
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A forked child leaves its parent's lanes alone.
        let Ok(work) = self.context.work() else { return };
        if self.lanes.is_borrowed() {
            end_running_task(work.registry().watcher(), Some(self.id));
        }
        if let Err(error) = cover_callers_work(&self.lanes) {
            tracing::warn!(%error, "cannot wait for the work on a queue's native handle");
        }
        // SAFETY: The field is taken once, and not used again.
        work.spares().put(unsafe { ManuallyDrop::take(&mut self.lanes) });
    }
}

impl PartialEq for Queue {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Queue {}
