//! Commands on a run of a buffer's bytes.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;

use smallvec::{SmallVec, smallvec};
use ur_context::{Access, BufferUse, Command, Device, Event};
use ur_sys::*;

use super::{Buffer, foreign};
use crate::abi::{Failure, Memory, Object, Out, Result, Tail, check_flags, ensure};
use crate::enqueue::{Order, pattern_of};
use crate::queue::Queue;

/// A sum that overflows passes the end of any buffer.
fn span(offset: usize, size: usize) -> Range<usize> {
    offset..offset.saturating_add(size)
}

/// Submits a command that reaches buffers only as `uses` says.
pub(super) fn submit(
    queue: &ur_context::Queue,
    command: Command<'_>,
    uses: &[BufferUse<'_>],
    waits: &[Event],
) -> Result<Event> {
    // SAFETY: The caller's contract: its memory stays valid, and it orders its commands.
    Ok(unsafe { queue.submit_using(command, uses, waits) }?)
}

impl Buffer {
    /// The address of one of its bytes on a device.
    pub(crate) fn address(&self, device: &Device, offset: usize) -> Result<*mut u8> {
        Ok(self.core.address_on(device)?.as_ptr().wrapping_add(offset))
    }

    /// The one use of a run of its bytes, or none if the run is empty.
    pub(crate) fn uses(&self, offset: usize, size: usize, access: Access) -> Result<SmallVec<[BufferUse<'_>; 1]>> {
        ensure(offset <= self.core.size(), UR_RESULT_ERROR_INVALID_SIZE, "the offset passes the end of the buffer")?;
        Ok(if size == 0 { smallvec![] } else { smallvec![self.core.using(span(offset, size), access)?] })
    }

    fn read(&self, queue: &Queue, offset: usize, size: usize, dst: *mut u8, waits: &[Event]) -> Result<Event> {
        let uses = self.uses(offset, size, Access::Read)?;
        self.at_home(&queue.core, waits, |queue, waits| {
            submit(queue, Command::Copy { dst, src: self.address(queue.device(), offset)?, size }, &uses, waits)
        })
    }

    fn write(&self, queue: &Queue, offset: usize, size: usize, src: *const u8, waits: &[Event]) -> Result<Event> {
        let uses = self.uses(offset, size, Access::Overwrite)?;
        self.at_home(&queue.core, waits, |queue, waits| {
            submit(queue, Command::Copy { dst: self.address(queue.device(), offset)?, src, size }, &uses, waits)
        })
    }
}

pub(crate) fn read(
    queue: &Object<Queue>,
    buffer: &Object<Buffer>,
    blocking: bool,
    offset: usize,
    size: usize,
    Memory(dst): Memory,
    order: Order<'_>,
) -> Result {
    let read = buffer.read(queue, offset, size, dst, &order.waits())?;
    order.blocking(blocking).conclude(UR_COMMAND_MEM_BUFFER_READ, read)
}

pub(crate) fn write(
    queue: &Object<Queue>,
    buffer: &Object<Buffer>,
    blocking: bool,
    offset: usize,
    size: usize,
    Memory(src): Memory,
    order: Order<'_>,
) -> Result {
    let written = buffer.write(queue, offset, size, src, &order.waits())?;
    order.blocking(blocking).conclude(UR_COMMAND_MEM_BUFFER_WRITE, written)
}

pub(crate) fn copy(
    queue: &Object<Queue>,
    from: &Object<Buffer>,
    to: &Object<Buffer>,
    from_offset: usize,
    to_offset: usize,
    size: usize,
    order: Order<'_>,
) -> Result {
    let read = from.uses(from_offset, size, Access::Read)?;
    let uses = [read, to.uses(to_offset, size, Access::Overwrite)?].concat();
    let copied = if from.shares_context_with(to) {
        from.at_home(&queue.core, &order.waits(), |queue, waits| {
            let (dst, src) = (to.address(queue.device(), to_offset)?, from.address(queue.device(), from_offset)?);
            submit(queue, Command::Copy { dst, src, size }, &uses, waits)
        })
    } else {
        let read = |host| from.read(queue, from_offset, size, host, &order.waits());
        foreign::through_the_host(size, read, |host, waits| to.write(queue, to_offset, size, host, waits))
    };
    order.conclude(UR_COMMAND_MEM_BUFFER_COPY, copied?)
}

pub(crate) fn fill(
    queue: &Object<Queue>,
    buffer: &Object<Buffer>,
    pattern: Memory,
    pattern_size: usize,
    offset: usize,
    size: usize,
    order: Order<'_>,
) -> Result {
    // SAFETY: The caller's contract.
    let pattern = unsafe { pattern_of(pattern, pattern_size, size) }?;
    let uses = buffer.uses(offset, size, Access::Overwrite)?;
    let filled = buffer.at_home(&queue.core, &order.waits(), |queue, waits| {
        submit(queue, Command::Fill { dst: buffer.address(queue.device(), offset)?, pattern, size }, &uses, waits)
    })?;
    order.conclude(UR_COMMAND_MEM_BUFFER_FILL, filled)
}

pub(crate) fn map(
    queue: &Object<Queue>,
    buffer: &Object<Buffer>,
    blocking: bool,
    flags: ur_map_flags_t,
    offset: usize,
    size: usize,
    count: u32,
    waits: *const ur_event_handle_t,
    event: *mut ur_event_handle_t,
    mut view: Out<*mut c_void>,
) -> Result {
    check_flags(flags, UR_MAP_FLAGS_MASK)?;
    // SAFETY: The caller's contract.
    let order = unsafe { Order::check(count, waits, event) }?.blocking(blocking);
    let access = match flags {
        UR_MAP_FLAG_READ => Access::Read,
        _ if flags & !UR_MAP_FLAG_WRITE == UR_MAP_FLAG_WRITE_INVALIDATE_REGION => Access::Overwrite,
        _ => Access::Modify,
    };
    let mapped = buffer.at_home(&queue.core, &order.waits(), |queue, waits| {
        // SAFETY: The caller's contract: it orders its commands.
        let (address, mapped) = unsafe { buffer.core.map(queue, span(offset, size), access, waits) }?;
        view.set(address.as_ptr().cast()).map(|()| mapped)
    })?;
    order.conclude(UR_COMMAND_MEM_BUFFER_MAP, mapped)
}

pub(crate) fn unmap(queue: &Object<Queue>, buffer: &Object<Buffer>, Memory(view): Memory, order: Order<'_>) -> Result {
    let view = NonNull::new(view).ok_or_else(Failure::null_handle)?;
    // SAFETY: The caller's contract: it is done with the view, and orders its commands.
    let unmap = |queue: &_, waits: &_| Ok(unsafe { buffer.core.unmap(queue, view, waits) }?);
    order.conclude(UR_COMMAND_MEM_UNMAP, buffer.at_home(&queue.core, &order.waits(), unmap)?)
}
