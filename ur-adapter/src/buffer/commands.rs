//! Commands on a run of a buffer's bytes.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{self, NonNull};

use ur_context::{Access, BufferUse, Command};
use ur_sys::*;

use super::Buffer;
use crate::abi::{Failure, Memory, Object, Out, Result, Tail, check_flags, ensure};
use crate::enqueue::{Order, pattern_of};
use crate::queue::Queue;

/// A sum that overflows passes the end of any buffer.
fn span(offset: usize, size: usize) -> Range<usize> {
    offset..offset.saturating_add(size)
}

impl Buffer {
    /// Checks a run of bytes, and gives their use and their address on the queue's device.
    pub(super) fn part(&self, queue: &Queue, range: Range<usize>, access: Access) -> Result<(BufferUse<'_>, *mut u8)> {
        let (start, used) = (range.start, self.core.using(range, access)?);
        Ok((used, self.core.address_on(&queue.device.core)?.as_ptr().wrapping_add(start)))
    }
}

/// A transfer of no bytes, at these offsets, only keeps its place in the queue.
#[cold]
fn transfer_nothing(queue: &Queue, kind: ur_command_t, ends: &[(&Buffer, usize)], order: Order<'_>) -> Result {
    let inside = ends.iter().all(|(buffer, offset)| *offset <= buffer.core.size());
    ensure(inside, UR_RESULT_ERROR_INVALID_SIZE, "the offset passes the end of the buffer")?;
    order.submit(queue, kind, Command::Copy { dst: ptr::null_mut(), src: ptr::null(), size: 0 })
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
    if size == 0 {
        return transfer_nothing(queue, UR_COMMAND_MEM_BUFFER_READ, &[(buffer, offset)], order.blocking(blocking));
    }
    let (used, src) = buffer.part(queue, span(offset, size), Access::Read)?;
    order.blocking(blocking).submit_using(queue, UR_COMMAND_MEM_BUFFER_READ, Command::Copy { dst, src, size }, &[used])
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
    if size == 0 {
        return transfer_nothing(queue, UR_COMMAND_MEM_BUFFER_WRITE, &[(buffer, offset)], order.blocking(blocking));
    }
    let (used, dst) = buffer.part(queue, span(offset, size), Access::Overwrite)?;
    order.blocking(blocking).submit_using(queue, UR_COMMAND_MEM_BUFFER_WRITE, Command::Copy { dst, src, size }, &[used])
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
    if size == 0 {
        return transfer_nothing(queue, UR_COMMAND_MEM_BUFFER_COPY, &[(from, from_offset), (to, to_offset)], order);
    }
    let (read, src) = from.part(queue, span(from_offset, size), Access::Read)?;
    let (written, dst) = to.part(queue, span(to_offset, size), Access::Overwrite)?;
    order.submit_using(queue, UR_COMMAND_MEM_BUFFER_COPY, Command::Copy { dst, src, size }, &[read, written])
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
    let aligned = pattern_size.is_power_of_two() && offset.is_multiple_of(pattern_size);
    ensure(aligned, UR_RESULT_ERROR_INVALID_SIZE, "the pattern's size is no power of two that divides the offset")?;
    // SAFETY: The caller's contract.
    let pattern = unsafe { pattern_of(pattern, pattern_size, size) }?;
    let (used, dst) = buffer.part(queue, span(offset, size), Access::Overwrite)?;
    order.submit_using(queue, UR_COMMAND_MEM_BUFFER_FILL, Command::Fill { dst, pattern, size }, &[used])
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
    // SAFETY: The caller's contract: it orders its commands.
    let (address, mapped) = unsafe { buffer.core.map(&queue.core, span(offset, size), access, order.waits) }?;
    view.set(address.as_ptr().cast())?;
    order.conclude(UR_COMMAND_MEM_BUFFER_MAP, mapped)
}

pub(crate) fn unmap(queue: &Object<Queue>, buffer: &Object<Buffer>, Memory(view): Memory, order: Order<'_>) -> Result {
    let view = NonNull::new(view).ok_or_else(Failure::null_handle)?;
    // SAFETY: The caller's contract: it is done with the view, and orders its commands.
    let unmapped = unsafe { buffer.core.unmap(&queue.core, view, order.waits) }?;
    order.conclude(UR_COMMAND_MEM_UNMAP, unmapped)
}
