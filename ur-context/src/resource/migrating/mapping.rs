//! Views of a migrating buffer in host memory: a copy is made when a part is mapped, and goes back when it is unmapped.

use std::ops::Range;
use std::ptr::NonNull;

use super::storage::Mapping;
use super::{Access, BufferUse, MigratingBuffer};
use crate::memory::Address;
use crate::submit::has_a_read_only_end;
use crate::timeline::Stamps;
use crate::{Command, Error, Event, Place, Queue, Result};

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
        let range = self.locate(range)?;
        let view = match self.storage.mirror_of(range.start) {
            Some(mirrored) if !has_a_read_only_end(mirrored.as_ptr(), range.len()) => mirrored,
            _ => self.context().allocate(Place::Host, range.len(), 0)?,
        };
        let mut mapping = Mapping { view: Address(view), range, access, uses: Stamps::default() };
        let outcome = self.transfer(&mut mapping, (access != Access::Overwrite).then_some(Access::Read), queue, waits);
        match outcome {
            Ok(_) => self.storage.add_mapping(mapping)?,
            Err(_) => self.storage.release_mapping(&mapping),
        }
        outcome.map(|event| (view, event))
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
        let unknown = Error::InvalidPointer { address: view.addr().get(), reason: "is no mapping of this buffer" };
        let mut mapping = self.storage.take_mapping(view)?.ok_or(unknown)?;
        let written = (mapping.access != Access::Read).then_some(Access::Overwrite);
        let outcome = self.transfer(&mut mapping, written, queue, waits);
        match outcome {
            Ok(_) => self.storage.release_mapping(&mapping),
            Err(_) => self.storage.add_mapping(mapping)?,
        }
        outcome
    }

    /// Submits the copy between a view and the buffer, or a marker if there is nothing to copy.
    fn transfer(
        &self,
        mapping: &mut Mapping,
        direction: Option<Access>,
        queue: &Queue,
        waits: &[Event],
    ) -> Result<Event> {
        let (view, size) = (mapping.view.0.as_ptr(), mapping.range.len());
        let replica = self.storage.base_on(queue.device())?.at(mapping.range.start).as_ptr();
        let command = match direction {
            Some(Access::Read) => Command::Copy { dst: view, src: replica, size },
            Some(_) => Command::Copy { dst: replica, src: view, size },
            None => Command::Marker,
        };
        let used = direction.map(|access| BufferUse { buffer: self, range: mapping.range.clone(), access });
        // SAFETY: The view and the replica both have the range, and the view outlives the stamps recorded below.
        let submitted = unsafe { queue.submit_migrating(command, used.as_slice(), waits) }?;
        mapping.uses.merge(&submitted.stamps);
        submitted.outcome.map(|event| event.expect("it was asked for"))
    }
}
