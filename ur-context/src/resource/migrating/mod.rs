//! Buffers that belong to a context and to no device, as SYCL's and OpenCL's do.
//!
//! Each device that uses a buffer gets a replica of its own. Before a command runs, the bytes that it needs and its
//! replica lacks are copied over, in the queue's order. Callers order their own conflicting commands; the migrations,
//! which they cannot see, are ordered here.

mod mapping;
mod replica;
mod storage;

use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use level_zero::{MemoryType, Ownership};
use smallvec::SmallVec;

pub use self::storage::Access;
use self::storage::Storage;
use super::Command;
use crate::memory::Address;
use crate::submit::{Request, Tracked};
use crate::timeline::Stamps;
use crate::{Context, Device, Error, Event, Queue, QueueOptions, Result};

/// Bytes that follow the commands which use them from device to device.
///
/// Clones and [`slice`](Self::slice)s share the bytes. It may be dropped with work in flight.
#[derive(Clone)]
pub struct MigratingBuffer {
    storage: Arc<Storage>,
    range: Range<usize>,
}

/// A command's use of a part of a buffer, from [`MigratingBuffer::using`].
#[derive(Clone, Debug)]
pub struct BufferUse<'a> {
    buffer: &'a MigratingBuffer,
    /// Within the storage.
    range: Range<usize>,
    access: Access,
}

impl MigratingBuffer {
    /// A buffer whose bytes are undefined. It takes no memory until a device uses it.
    ///
    /// # Errors
    ///
    /// The size is zero.
    pub fn new(context: &Context, size: usize) -> Result<Self> {
        Self::assemble(context, size, None)
    }

    /// A buffer that starts with a copy of `bytes`.
    ///
    /// # Errors
    ///
    /// There are no bytes, or no memory for them.
    pub fn from_bytes(context: &Context, bytes: &[u8]) -> Result<Self> {
        let buffer = Self::new(context, bytes.len())?;
        // SAFETY: A slice is readable.
        unsafe { buffer.storage.initialise(bytes.as_ptr()) }?;
        Ok(buffer)
    }

    /// A buffer that starts with a copy of the bytes at `host`, and whose mappings appear there. If that memory is
    /// read-only, such as a table of constants, they appear elsewhere.
    ///
    /// # Errors
    ///
    /// As [`from_bytes`](Self::from_bytes).
    ///
    /// # Safety
    ///
    /// `host` is readable for `size` bytes now. Whenever a part of the buffer is mapped, that part of it may be written,
    /// or is all read-only.
    pub unsafe fn mirroring(context: &Context, host: NonNull<u8>, size: usize) -> Result<Self> {
        let buffer = Self::assemble(context, size, Some(Address(host)))?;
        // SAFETY: The caller vouches for the bytes.
        unsafe { buffer.storage.initialise(host.as_ptr()) }?;
        Ok(buffer)
    }

    /// A buffer over an existing allocation, from `start` to its end. The last drop waits for the buffer's work, and
    /// leaves the final bytes in a borrowed allocation.
    ///
    /// # Errors
    ///
    /// `start` is not in this context's memory, or ownership is handed over of only a part of an allocation.
    ///
    /// # Safety
    ///
    /// Nobody else frees the allocation while the buffer lives, nor at all if it is [`Ownership::Owned`].
    pub unsafe fn adopt(context: &Context, start: NonNull<u8>, ownership: Ownership) -> Result<Self> {
        let refuse = |reason| Error::InvalidPointer { address: start.addr().get(), reason };
        context.scope().check_process()?;
        let found = context.native().allocation_properties(start.as_ptr())?;
        let found = found.ok_or_else(|| refuse("is not in this context's memory"))?;
        let (base, size) = match context.block_info(start.as_ptr()) {
            Some(block) => (block.base.as_ptr(), block.size),
            None => context.native().address_range(start.as_ptr())?,
        };
        if ownership == Ownership::Owned && base != start.as_ptr() {
            return Err(refuse("is inside an allocation, so it cannot be handed over"));
        }
        let device = context.platform().device_from_native(found.device).filter(|_| found.memory != MemoryType::Host);
        let buffer = Self::new(context, (base.addr() + size).saturating_sub(start.addr().get()))?;
        buffer.storage.adopt(device, Address(start), ownership)?;
        Ok(buffer)
    }

    fn assemble(context: &Context, size: usize, mirror: Option<Address>) -> Result<Self> {
        context.scope().check_process()?;
        if size == 0 {
            return Err(Error::InvalidSize { size, reason: "a buffer needs at least one byte" });
        }
        Ok(Self { storage: Arc::new(Storage::new(context, size, mirror)), range: 0..size })
    }

    /// A buffer for a part of this one's bytes. Parts that do not overlap can be used on different devices at once.
    ///
    /// # Errors
    ///
    /// The range is empty, or passes the end.
    pub fn slice(&self, range: Range<usize>) -> Result<Self> {
        Ok(Self { storage: Arc::clone(&self.storage), range: self.locate(range)? })
    }

    /// Describes a use of some of its bytes, for [`Queue::submit_using`].
    ///
    /// # Errors
    ///
    /// The range is empty, or passes the end.
    pub fn using(&self, range: Range<usize>, access: Access) -> Result<BufferUse<'_>> {
        Ok(BufferUse { buffer: self, range: self.locate(range)?, access })
    }

    /// Where commands on `device` find its first byte. The address never changes.
    ///
    /// # Errors
    ///
    /// The device is not the context's, or has no room for a replica.
    pub fn address_on(&self, device: &Device) -> Result<NonNull<u8>> {
        Ok(self.storage.base_on(device)?.at(self.range.start))
    }

    /// Brings all its bytes to `device`, waits for them, and gives their address, for code that goes round the queues.
    ///
    /// # Errors
    ///
    /// As [`address_on`](Self::address_on), or a copy fails.
    pub fn move_to(&self, device: &Device) -> Result<NonNull<u8>> {
        let queue = Queue::new(self.context(), device, &QueueOptions::default())?;
        let all = self.using(0..self.size(), Access::Modify)?;
        // No command stands for the use, since even a marker would wait for the other work of its engine.
        let migrations = queue.with_migrations(&[all], &[], |stamps| Tracked { outcome: Ok(None), stamps })?.stamps;
        for stamp in migrations.iter() {
            stamp.wait_for_device().and_then(|()| stamp.timeline().report_news(stamp.number()))?;
        }
        self.address_on(device)
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.storage.context()
    }

    /// Translates a range of this buffer into one of the storage.
    fn locate(&self, range: Range<usize>) -> Result<Range<usize>> {
        if range.is_empty() || range.end > self.size() {
            return Err(Error::invalid("buffer range", format!("{range:?} is empty or not within {}", self.size())));
        }
        Ok(self.range.start + range.start..self.range.start + range.end)
    }
}

impl<'a> BufferUse<'a> {
    /// The buffer that it is a use of.
    pub fn buffer(&self) -> &'a MigratingBuffer {
        self.buffer
    }

    /// What the command does with the bytes.
    pub fn access(&self) -> Access {
        self.access
    }

    pub(super) fn kept(&self) -> KeptBufferUse {
        let buffer = MigratingBuffer { storage: Arc::clone(&self.buffer.storage), range: self.range.clone() };
        KeptBufferUse { buffer, access: self.access }
    }
}

/// A [`BufferUse`] that keeps its bytes alive.
#[derive(Clone)]
pub(super) struct KeptBufferUse {
    /// Just the bytes that are used.
    buffer: MigratingBuffer,
    access: Access,
}

impl KeptBufferUse {
    pub(super) fn borrowed(&self) -> BufferUse<'_> {
        BufferUse { buffer: &self.buffer, range: self.buffer.range.clone(), access: self.access }
    }

    /// It is the same for equal uses.
    pub(super) fn key(&self) -> (usize, Range<usize>, u8) {
        (Arc::as_ptr(&self.buffer.storage).addr(), self.buffer.range.clone(), self.access as u8)
    }
}

impl fmt::Debug for MigratingBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MigratingBuffer").field("range", &self.range).finish_non_exhaustive()
    }
}

impl Queue {
    /// Submits a command that uses migrating buffers, after the migrations that it needs.
    ///
    /// # Errors
    ///
    /// As [`submit`](Self::submit), or a buffer is another context's, or there is no room for it on this device.
    ///
    /// # Safety
    ///
    /// As [`submit`](Self::submit). The command reaches buffers through their
    /// [`address_on`](MigratingBuffer::address_on) this queue's device, and only as `uses` says.
    pub unsafe fn submit_using(&self, command: Command<'_>, uses: &[BufferUse<'_>], waits: &[Event]) -> Result<Event> {
        // SAFETY: The requirements are the same.
        unsafe { self.submit_migrating(command, uses, waits) }?.outcome.map(|event| event.expect("it was asked for"))
    }

    /// The requirements are those of [`submit_using`](Self::submit_using).
    unsafe fn submit_migrating(
        &self,
        command: Command<'_>,
        uses: &[BufferUse<'_>],
        waits: &[Event],
    ) -> Result<Tracked> {
        // SAFETY: The caller vouches for the command, and the replicas outlive the stamps that are recorded.
        self.with_migrations(uses, waits, |after| unsafe {
            command.submit_tracked(self, Request { waits, after: after.as_slice(), ..Request::with_event() })
        })
    }

    /// Submits the migrations for these uses, has `submit` submit their command after those, and records it.
    pub(super) fn with_migrations(
        &self,
        uses: &[BufferUse<'_>],
        waits: &[Event],
        submit: impl FnOnce(Stamps) -> Tracked,
    ) -> Result<Tracked> {
        if uses.iter().any(|used| used.buffer.context() != self.context()) {
            return Err(Error::invalid("buffer", "it belongs to another context than the queue"));
        }
        let address = |used: &BufferUse<'_>| Arc::as_ptr(&used.buffer.storage);
        let mut sorted: SmallVec<[_; 8]> = uses.iter().collect();
        sorted.sort_by_key(|used| address(used));
        let (mut claims, mut after) = (SmallVec::<[_; 4]>::new(), Stamps::default());
        for of_one in sorted.chunk_by(|one, other| address(one) == address(other)) {
            let (storage, parts) =
                (&of_one[0].buffer.storage, of_one.iter().map(|used| (used.range.clone(), used.access)));
            claims.push(storage.claim(storage.base_on(self.device())?, parts.collect())?);
        }
        claims.iter().try_for_each(|claim| claim.migrate(self, waits, &mut after))?;
        let submitted = submit(after);
        claims.iter().for_each(|claim| claim.record(&submitted));
        Ok(submitted)
    }
}
