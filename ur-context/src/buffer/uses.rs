//! A buffer's memory, and the commands that may still touch it.

use std::mem;
use std::ptr::NonNull;

use process_sync::{Mutex, Rank};

use crate::ordered::{self, Stamps};
use crate::queue::{Stamp, all_stamps};
use crate::{Command, Context, Device, Error, Event, MemoryKind, Place, Queue, Result, memory, sharing};

/// What a command does to a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    /// Writes every byte and reads none, so that earlier contents do not matter.
    Replace,
}

pub(super) struct Block {
    pub(super) base: NonNull<u8>,
    pub(super) size: usize,
    pub(super) kind: MemoryKind,
    pub(super) device: Option<Device>,
    uses: Mutex<Uses>,
    pub(super) context: Context,
}

// SAFETY: The block owns its memory, and reaches it only through commands ordered by `uses` or by an exclusive borrow.
unsafe impl Send for Block {}
// SAFETY: As above.
unsafe impl Sync for Block {}

#[derive(Default)]
struct Uses {
    writes: Stamps,
    /// Those since the last write.
    reads: Stamps,
    /// False while the memory holds whatever its last owner left there.
    initialised: bool,
}

impl Block {
    /// `base` is a live block of `context` that becomes ours, unless `size` is 0. Only `earlier` may still touch it.
    pub(super) unsafe fn new(
        context: &Context,
        place: Place<'_>,
        base: NonNull<u8>,
        size: usize,
        earlier: Stamps,
    ) -> Self {
        let uses = Uses { writes: earlier, reads: Stamps::default(), initialised: size == 0 };
        let (kind, device) = (place.kind(), place.device().cloned());
        Self { base, size, kind, device, uses: Mutex::new(Rank::RESOURCES, uses), context: context.clone() }
    }

    /// Waits for every use, and returns the initialised memory.
    pub(super) fn claim_for_host(&mut self) -> Result<NonNull<u8>> {
        self.wait_for_host()?;
        if !mem::replace(&mut self.uses.get_mut().initialised, true) {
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
        self.uses.get_mut().initialised = true;
        Ok(())
    }

    fn wait_for_host(&mut self) -> Result<()> {
        self.context.inner().check_process()?;
        if self.kind == MemoryKind::Device {
            return Err(Error::invalid(
                "buffer",
                "the host cannot view device memory; use Queue::read or Queue::write",
            ));
        }
        let uses = self.uses.get_mut();
        uses.writes.wait()?;
        uses.reads.wait()?;
        (uses.writes, uses.reads) = Default::default();
        Ok(())
    }

    /// Whether a command of `queue` can touch the memory where it is.
    pub(super) fn is_reachable_from(&self, queue: &Queue) -> bool {
        let base = self.base.as_ptr();
        self.size == 0 || sharing::route(self.context.inner(), queue.device(), base, base).is_direct()
    }

    /// Adds what an access must wait for to `after`, first submitting the block's zeros if the access could see them.
    fn prepare(&self, queue: &Queue, access: Access, after: &mut Stamps) -> Result<()> {
        let mut uses = self.uses.lock();
        if !uses.initialised && access != Access::Replace {
            let owners_queue;
            let queue = match &self.device {
                Some(owner) if !self.is_reachable_from(queue) => {
                    owners_queue = Queue::new(&self.context, owner, &Default::default())?;
                    &owners_queue
                }
                _ => queue,
            };
            let zeros = Command::Fill { dst: self.base.as_ptr(), pattern: &[0], size: self.size };
            // SAFETY: The range is the block's, and its only earlier uses are in `writes`. The stamp is kept.
            let outcome = unsafe { queue.submit_stamped(zeros, &[], uses.writes.as_slice(), false) };
            uses.writes.merge(stamps_of(queue, &outcome));
            outcome?;
            uses.initialised = true;
        }
        uses.writes.iter().for_each(|stamp| after.add(stamp.clone()));
        if access != Access::Read {
            uses.reads.iter().for_each(|stamp| after.add(stamp.clone()));
        }
        Ok(())
    }

    fn record(&self, access: Access, stamps: Stamps, submitted: bool) {
        let mut uses = self.uses.lock();
        match access {
            Access::Read => uses.reads.merge(stamps),
            // The command waited for all earlier uses, so it stands for them.
            _ if submitted => *uses = Uses { writes: stamps, reads: Stamps::default(), initialised: true },
            _ => uses.writes.merge(stamps),
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let context = self.context.inner();
        if self.size == 0 || context.check_process().is_err() {
            return;
        }
        let Uses { mut writes, reads, .. } = mem::take(self.uses.get_mut());
        writes.merge(reads);
        // SAFETY: The block is ours, and stays out of use until `writes`, which is all that may touch it, has retired.
        match unsafe { memory::defer_free(context, self.base.as_ptr()) } {
            Ok(block) => ordered::free_after(context, block, writes),
            Err(error) => tracing::warn!(%error, "a buffer's memory was freed behind its back"),
        }
    }
}

/// Submits a command after the uses that conflict with it, and records it in each block.
///
/// The command touches only these blocks, as stated, or memory that the caller vouches for. Each block that it writes
/// is borrowed exclusively.
pub(super) unsafe fn submit(
    queue: &Queue,
    command: Command<'_>,
    blocks: &[(&Block, Access)],
    waits: &[Event],
    want_event: bool,
) -> Result<Option<Event>> {
    queue.context().inner().check_process()?;
    if blocks.iter().any(|(block, _)| block.context != *queue.context()) {
        return Err(Error::invalid("buffer", "it belongs to another context than the queue"));
    }
    let mut after = Stamps::default();
    blocks.iter().try_for_each(|&(block, access)| block.prepare(queue, access, &mut after))?;
    // SAFETY: The caller vouches for the command, conflicting uses are in `after`, and the blocks outlive the stamp.
    let outcome = unsafe { queue.submit_stamped(command, waits, after.as_slice(), want_event) };
    let stamps = stamps_of(queue, &outcome);
    blocks.iter().for_each(|&(block, access)| block.record(access, stamps.clone(), outcome.is_ok()));
    outcome.map(|(_, event)| event)
}

/// What a submission may touch memory until. One that failed may have left some of its steps on any lane.
fn stamps_of(queue: &Queue, outcome: &Result<(Stamp, Option<Event>)>) -> Stamps {
    match outcome {
        Ok((stamp, _)) => Stamps::from_iter([stamp.clone()]),
        Err(_) => Stamps::from_iter(all_stamps(queue.context().inner())),
    }
}

/// Clears memory before returning. The range is live, idle and the caller's, and is of this kind and device.
pub(super) unsafe fn zero_now(
    context: &Context,
    kind: MemoryKind,
    device: Option<&Device>,
    base: NonNull<u8>,
    size: usize,
) -> Result<()> {
    // SAFETY: The caller vouches for the range, and the host can touch every kind but device memory.
    unsafe {
        match device.filter(|_| kind == MemoryKind::Device) {
            Some(device) => context.fill_now(device, base.as_ptr(), &[0], size)?,
            None => base.write_bytes(0, size),
        }
    }
    Ok(())
}
