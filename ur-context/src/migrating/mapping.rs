//! Views of a migrating buffer in host memory: a copy is made when a part is mapped, and goes back when it is unmapped.

use std::ops::Range;
use std::ptr::NonNull;

use super::replica::Address;
use super::{Access, BufferUse, MigratingBuffer};
use crate::ordered::Stamps;
use crate::{Command, Context, Error, Event, Place, Queue, Result};

pub(super) struct Mapping {
    view: Address,
    /// Whether the view is a block of ours, and not a part of the caller's mirror.
    staged: bool,
    /// Within the storage.
    range: Range<usize>,
    access: Access,
    uses: Stamps,
}

impl Mapping {
    pub(super) fn release(self, context: &Context) {
        if self.staged {
            self.view.free_after(context, self.uses);
        }
    }

    /// Submits the copy between the view and the buffer, or a marker if there is nothing to copy.
    fn transfer(
        &mut self,
        buffer: &MigratingBuffer,
        direction: Option<Access>,
        queue: &Queue,
        waits: &[Event],
    ) -> Result<Event> {
        let (view, size) = (self.view.0.as_ptr(), self.range.len());
        let replica = buffer.lock()?.replicas.address_on(buffer.context(), queue.device())?;
        let replica = replica.at(self.range.start).as_ptr();
        let command = match direction {
            Some(Access::Read) => Command::Copy { dst: view, src: replica, size },
            Some(_) => Command::Copy { dst: replica, src: view, size },
            None => Command::Marker,
        };
        let used = direction.map(|access| BufferUse { buffer, range: self.range.clone(), access });
        // SAFETY: The view and the replica both hold the range, and the view outlives the stamps recorded below.
        let submitted = unsafe { queue.submit_migrating(command, used.as_slice(), waits) };
        match &submitted {
            Ok((stamp, _)) => self.uses.add(stamp.clone()),
            Err(_) => self.uses.merge(Stamps::from_iter(queue.stamps())),
        }
        submitted.map(|(_, event)| event)
    }
}

impl MigratingBuffer {
    /// Gives the host a view of some bytes, which it may touch from the event's completion until
    /// [`unmap`](Self::unmap). With [`Access::Overwrite`] the view starts undefined.
    ///
    /// # Errors
    ///
    /// The range is empty or passes the end, there is no memory for the view, or the copy cannot be submitted.
    ///
    /// # Safety
    ///
    /// Commands that write these bytes finish before this one, through `waits` or the queue's order.
    pub unsafe fn map(
        &self,
        queue: &Queue,
        range: Range<usize>,
        access: Access,
        waits: &[Event],
    ) -> Result<(NonNull<u8>, Event)> {
        let (range, mirror) = (self.locate(range)?, self.storage.mirror);
        let view = match mirror {
            Some(mirror) => mirror.at(range.start),
            None => self.context().allocate(Place::Host, range.len(), 0)?,
        };
        let mut mapping =
            Mapping { view: Address(view), staged: mirror.is_none(), range, access, uses: Stamps::default() };
        match mapping.transfer(self, (access != Access::Overwrite).then_some(Access::Read), queue, waits) {
            Ok(event) => {
                self.lock()?.mappings.push(mapping);
                Ok((view, event))
            }
            Err(error) => {
                mapping.release(self.context());
                Err(error)
            }
        }
    }

    /// Ends a view, and writes it back unless it was mapped with [`Access::Read`]. If this fails, it stays mapped.
    ///
    /// # Errors
    ///
    /// `view` is not a result of [`map`](Self::map) on this buffer, or the copy cannot be submitted.
    ///
    /// # Safety
    ///
    /// The host does not touch the view again. The mapping, and commands that use these bytes, finish before this one.
    pub unsafe fn unmap(&self, queue: &Queue, view: NonNull<u8>, waits: &[Event]) -> Result<Event> {
        let mut mapping = {
            let mappings = &mut self.lock()?.mappings;
            let index = mappings.iter().rposition(|mapping| mapping.view.0 == view);
            let unknown = Error::InvalidPointer { address: view.addr().get(), reason: "is no mapping of this buffer" };
            mappings.remove(index.ok_or(unknown)?)
        };
        let written = (mapping.access != Access::Read).then_some(Access::Overwrite);
        let outcome = mapping.transfer(self, written, queue, waits);
        match outcome {
            Ok(_) => mapping.release(self.context()),
            Err(_) => self.lock()?.mappings.push(mapping),
        }
        outcome
    }
}
