//! A buffer's memory, its zeros, and the submission of commands that touch it.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{self, AtomicBool, Ordering};

use process_sync::Mutex;
use process_sync::unranked::RwLock;
use smallvec::SmallVec;

use crate::handles::WeakQueue;
use crate::submit::{Plan, QueueLanes, Request, Tracked};
use crate::timeline::{Stamp, Stamps};
use crate::track::{Touch, Uses};
use crate::{Context, Device, Error, MemoryKind, Place, Queue, Result, ranks};

pub(crate) struct Block {
    base: NonNull<u8>,
    size: usize,
    kind: MemoryKind,
    device: Option<Device>,
    /// False while the memory holds whatever its last owner left there.
    is_initialised: AtomicBool,
    /// Whether a graph has ever used it.
    has_been_recorded: AtomicBool,
    /// A replay borrows no buffer, so once a graph has used the block, this stands in for a borrow during a submission.
    /// Several are taken in the order of their addresses.
    borrow: RwLock<()>,
    /// Held while the zeros are submitted. It has the queue whose earlier commands may still use the memory.
    zeroing: Mutex<Option<WeakQueue>>,
    uses: Mutex<Uses>,
    /// What keeps the memory alive, if that is not ours to free.
    owner: Option<Box<dyn Send + Sync>>,
    context: Context,
}

// SAFETY: The block owns its memory, which any thread may free.
unsafe impl Send for Block {}
// SAFETY: A shared block reaches its memory only through commands that `uses` orders, or under `zeroing` before any.
unsafe impl Sync for Block {}

/// What a command does to some bytes of a block.
#[derive(Clone)]
pub(crate) struct BlockUse<'a> {
    pub(crate) block: &'a Arc<Block>,
    pub(crate) range: Range<usize>,
    pub(crate) touch: Touch,
    /// Whether it writes every byte of the block and reads none, so that the zeros are not needed.
    pub(crate) replaces_all: bool,
    /// Whether the range only spans what a graph touches, so that others may have borrowed bytes in between.
    pub(crate) has_gaps: bool,
}

impl Block {
    /// `base` is a live block of `context` that becomes ours, unless `size` is 0. If it came from a queue, that queue's
    /// earlier commands may still touch it.
    pub(super) unsafe fn new(
        context: &Context,
        place: Place<'_>,
        base: NonNull<u8>,
        size: usize,
        from: Option<&Queue>,
    ) -> Self {
        let mut uses = Uses::default();
        if let Some(work) = from.filter(|_| size > 0).and_then(|_| context.work().ok()) {
            uses.add(&(0..size), Touch::Write, &work.releases().take_inherited(base));
        }
        Self {
            base,
            size,
            kind: place.kind(),
            device: place.device().cloned(),
            is_initialised: AtomicBool::new(size == 0),
            has_been_recorded: AtomicBool::new(false),
            borrow: RwLock::default(),
            zeroing: Mutex::new(ranks::ZEROS, from.map(Queue::downgrade)),
            uses: Mutex::new(ranks::BUFFER_USES, uses),
            owner: None,
            context: context.clone(),
        }
    }

    /// `base` has `size` initialised bytes at `place`, for as long as `owner` lives.
    pub(super) unsafe fn over(
        context: &Context,
        place: Place<'_>,
        base: NonNull<u8>,
        size: usize,
        owner: Box<dyn Send + Sync>,
    ) -> Self {
        // SAFETY: A block with an owner does not free its memory.
        let mut block = unsafe { Self::new(context, place, base, size, None) };
        (block.owner, block.is_initialised) = (Some(owner), AtomicBool::new(true));
        block
    }

    pub(super) fn base(&self) -> NonNull<u8> {
        self.base
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn kind(&self) -> MemoryKind {
        self.kind
    }

    pub(super) fn device(&self) -> Option<&Device> {
        self.device.as_ref()
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    /// Waits for every use, and returns the initialised memory.
    ///
    /// Its buffer is borrowed exclusively, and `idle_holders` of the other references are of a graph that cannot be
    /// replayed meanwhile. It fails if there are any more.
    pub(super) unsafe fn claim_for_host(self: &Arc<Self>, idle_holders: usize) -> Result<NonNull<u8>> {
        if Arc::strong_count(self) > 1 + idle_holders {
            let reason =
                "a graph could write it during the view; use Graph::host_view on its only graph, or Queue::read";
            return Err(Error::invalid("buffer", reason));
        }
        // The last replay of a graph that has just gone is now among the uses.
        atomic::fence(Ordering::Acquire);
        self.wait_for_host()?;
        if !self.is_initialised.swap(true, Ordering::Relaxed) {
            // SAFETY: The memory is the host's to touch, and idle.
            unsafe { self.base.write_bytes(0, self.size) };
        }
        Ok(self.base)
    }

    /// Waits for every use, and overwrites the start of the memory. Only those bytes may be read afterwards.
    pub(super) fn stage(&mut self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.size);
        self.wait_for_host()?;
        // SAFETY: The memory is the host's to touch, idle and large enough, and an exclusive borrow excludes `bytes`.
        unsafe { self.base.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        *self.is_initialised.get_mut() = true;
        Ok(())
    }

    /// No use is added meanwhile.
    fn wait_for_host(&self) -> Result<()> {
        self.context.scope().check_process()?;
        if self.kind == MemoryKind::Device {
            return Err(Error::invalid(
                "buffer",
                "the host cannot view device memory; use Queue::read or Queue::write",
            ));
        }
        let (mut writes, uses) = (Stamps::default(), self.uses.lock());
        uses.add_conflicts(&(0..self.size), Touch::Read, &mut writes);
        let all = { uses }.all();
        // A command that only read the block has left it whole, even if it failed.
        all.iter().try_for_each(Stamp::wait_for_device).and_then(|()| writes.wait())?;
        *self.uses.lock() = Uses::default();
        Ok(())
    }

    /// A reference for a graph, made while the buffer is borrowed.
    pub(crate) fn share_with_graph(self: &Arc<Self>) -> Arc<Self> {
        self.has_been_recorded.store(true, Ordering::Relaxed);
        Arc::clone(self)
    }

    /// Refuses a queue's context that is not the block's.
    pub(crate) fn check_context(&self, context: &Context) -> Result<()> {
        if self.context == *context {
            return Ok(());
        }
        Err(Error::invalid("buffer", "it belongs to another context than the queue"))
    }

    /// Refuses a queue's context and device, if its commands cannot touch the memory where it is.
    pub(crate) fn check_reach(&self, context: &Context, device: &Device) -> Result<()> {
        context.scope().check_process()?;
        self.check_context(context)?;
        let base = self.base.as_ptr();
        if self.size == 0 || self.context.memory().route(device, base, base)?.is_direct() {
            return Ok(());
        }
        Err(Error::invalid("buffer", "the queue's device has no access to it; enable peer access, or copy it over"))
    }

    /// Has `zero` write the zeros, unless they are there or no longer needed.
    fn initialise(&self, zero: impl FnOnce(Option<&WeakQueue>) -> Result<()>) -> Result<()> {
        if self.is_initialised.load(Ordering::Acquire) {
            return Ok(());
        }
        self.context.scope().check_process()?;
        let origin = self.zeroing.lock();
        if !self.is_initialised.load(Ordering::Acquire) {
            zero(origin.as_ref())?;
            self.is_initialised.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Has `write` replace all of an exclusively borrowed block by several commands, so that it needs no zeros.
    pub(super) fn replace_in_pieces(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        // A graph's replay could come between the pieces.
        let was_new =
            !self.has_been_recorded.load(Ordering::Relaxed) && !self.is_initialised.swap(true, Ordering::AcqRel);
        write().inspect_err(|_| _ = self.is_initialised.fetch_and(!was_new, Ordering::AcqRel))
    }

    fn submit_zeros(&self, queue: &Queue) -> Result<()> {
        let (lanes, whole) = (queue.lanes()?, 0..self.size);
        let earlier = self.uses.lock().all();
        let request = Request { after: earlier.as_slice(), ..Request::default() };
        // SAFETY: The range is the block's, the fill follows all of its uses, and its own is recorded.
        let zeroed = unsafe { lanes.submit_tracked(lanes.plan_fill(self.base.as_ptr(), &[0], self.size), &request) };
        self.uses.lock().add(&whole, Touch::Write, &zeroed.stamps);
        zeroed.outcome.map(drop)
    }

    /// Sees to it that no zeros come after a use that the block knows nothing of.
    pub(super) fn initialise_for_raw_use(&self) -> Result<()> {
        if self.is_initialised.load(Ordering::Acquire) {
            return Ok(());
        }
        self.context.scope().check_process()?;
        let _borrow = self.borrow.read();
        self.initialise(|origin| {
            let earlier = self.uses.lock().all();
            // Raw uses have to follow that queue's work anyway.
            if let Some(queue) = origin.filter(|_| !earlier.are_retired()).and_then(WeakQueue::upgrade) {
                return self.submit_zeros(&queue);
            }
            earlier.wait()?;
            // SAFETY: The memory is ours and idle, and any other use has to wait for the zeros first.
            unsafe { self.context.zero_now(self.kind, self.device(), self.base, self.size) }
        })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Some(work) = self.context.work().ok().filter(|_| self.size > 0) else { return };
        if self.owner.is_some() {
            if !self.uses.get_mut().all().wait_out() {
                tracing::warn!("leaking the owner of a buffer's memory, which the device may still use");
                std::mem::forget(self.owner.take());
            }
            return;
        }
        // SAFETY: The block is ours, and stays out of use until all that may touch it has retired.
        match unsafe { self.context.memory().defer_free(self.base.as_ptr()) } {
            Ok(block) => work.releases().free_after(block, &self.uses.get_mut().all()),
            Err(error) => tracing::warn!(%error, "a buffer's memory was freed behind its back"),
        }
    }
}

impl BlockUse<'_> {
    /// Adds what it must wait for to `after`, first submitting the block's zeros if it could see them.
    fn prepare(&self, queue: &Queue, after: &mut Stamps) -> Result<()> {
        self.block.check_context(queue.context())?;
        if !self.replaces_all {
            self.block.initialise(|_| self.block.submit_zeros(queue))?;
        }
        self.block.uses.lock().add_conflicts(&self.range, self.touch, after);
        Ok(())
    }

    fn record(&self, submitted: &Tracked) {
        let mut uses = self.block.uses.lock();
        let is_written = self.touch == Touch::Write && submitted.outcome.is_ok();
        if is_written && !self.has_gaps {
            uses.supersede(&self.range, &submitted.stamps);
        } else {
            uses.add(&self.range, self.touch, &submitted.stamps);
        }
        if is_written {
            self.block.is_initialised.store(true, Ordering::Release);
        }
    }
}

/// Keeps other threads from submitting conflicting commands on those of these blocks that a graph has used.
fn borrow_from_graphs<'a>(uses: &'a [BlockUse<'_>]) -> impl Sized + use<'a> {
    let mut recorded: SmallVec<[(&Block, Touch); 8]> = uses
        .iter()
        .filter(|it| it.block.has_been_recorded.load(Ordering::Relaxed))
        .map(|it| (&**it.block, it.touch))
        .collect();
    recorded.sort_unstable_by_key(|&(block, touch)| (ptr::from_ref(block), touch == Touch::Read));
    recorded.dedup_by_key(|&mut (block, _)| ptr::from_ref(block));
    let borrow = |(block, touch): (&'a Block, Touch)| match touch {
        Touch::Read => (Some(block.borrow.read()), None),
        Touch::Write => (None, Some(block.borrow.write())),
    };
    recorded.into_iter().map(borrow).collect::<SmallVec<[_; 8]>>()
}

/// Submits a command after the uses that conflict with it, and records it in each block.
///
/// The command touches only these bytes, as stated, or memory that the caller vouches for. Each block that it writes
/// is borrowed exclusively, or shared with the graph that it replays.
pub(crate) unsafe fn submit_using_blocks<'a>(
    queue: &Queue,
    plan: impl FnOnce(&QueueLanes) -> Result<Plan<'a>>,
    uses: &[BlockUse<'_>],
    request: Request<'_>,
) -> Tracked {
    let mut after = Stamps::default();
    request.after.iter().for_each(|stamp| after.add(stamp.timeline(), stamp.number()));
    let lanes = queue.lanes();
    let _borrows = lanes.is_ok().then(|| borrow_from_graphs(uses));
    let prepared = lanes.and_then(|lanes| uses.iter().try_for_each(|it| it.prepare(queue, &mut after)).map(|()| lanes));
    let submitted = match prepared {
        // SAFETY: The caller vouches for the command, conflicting uses are in `after`, and its own is recorded below.
        Ok(lanes) => unsafe { lanes.submit_tracked(plan(lanes), &Request { after: after.as_slice(), ..request }) },
        Err(error) => return Tracked { outcome: Err(error), stamps: Stamps::default() },
    };
    uses.iter().for_each(|it| it.record(&submitted));
    submitted
}
