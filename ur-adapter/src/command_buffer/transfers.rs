//! Copies, fills and hints in a command buffer. None can be updated, so none gets a handle.

use ur_context::{Access, BufferUse, Command};
use ur_sys::*;

use super::{CommandBuffer, Placement, lock};
use crate::abi::{Memory, Object, Result, check_flags, ensure};
use crate::buffer::{Buffer, Side, region};
use crate::enqueue::{advice_of, check_range_unless_empty, pattern_of};

fn add(
    commands: &Object<CommandBuffer>,
    command: Command<'_>,
    uses: &[BufferUse<'_>],
    mut placement: Placement<'_>,
) -> Result {
    lock(commands)?.add(command, uses, &mut placement).map(drop)
}

/// The address of one of a buffer's bytes on the command buffer's device.
fn address(commands: &CommandBuffer, buffer: &Buffer, offset: usize) -> Result<*mut u8> {
    Ok(buffer.core.address_on(&commands.device.core)?.as_ptr().wrapping_add(offset))
}

/// The use of a run of a buffer's bytes, unless it is empty.
fn run_of(buffer: &Buffer, offset: usize, size: usize, access: Access) -> Result<Option<BufferUse<'_>>> {
    ensure(offset <= buffer.core.size(), UR_RESULT_ERROR_INVALID_SIZE, "the offset passes the end of the buffer")?;
    Ok((size > 0).then(|| buffer.core.using(offset..offset.saturating_add(size), access)).transpose()?)
}

pub(crate) fn copy(
    commands: &Object<CommandBuffer>,
    Memory(dst): Memory,
    Memory(src): Memory,
    size: usize,
    placement: Placement<'_>,
) -> Result {
    check_range_unless_empty(&commands.context, dst, size)?;
    check_range_unless_empty(&commands.context, src, size)?;
    add(commands, Command::Copy { dst, src, size }, &[], placement)
}

pub(crate) fn fill(
    commands: &Object<CommandBuffer>,
    Memory(dst): Memory,
    pattern: Memory,
    pattern_size: usize,
    size: usize,
    placement: Placement<'_>,
) -> Result {
    check_range_unless_empty(&commands.context, dst, size)?;
    // SAFETY: The caller's contract.
    let pattern = if size == 0 { &[] } else { unsafe { pattern_of(pattern, pattern_size, size) }? };
    add(commands, Command::Fill { dst, pattern, size }, &[], placement)
}

/// As on a queue, a prefetch towards the host only keeps its place.
pub(crate) fn prefetch(
    commands: &Object<CommandBuffer>,
    Memory(start): Memory,
    size: usize,
    flags: ur_usm_migration_flags_t,
    placement: Placement<'_>,
) -> Result {
    check_flags(flags, UR_USM_MIGRATION_FLAGS_MASK)?;
    check_range_unless_empty(&commands.context, start, size)?;
    let size = if flags & UR_USM_MIGRATION_FLAG_DEVICE_TO_HOST == 0 { size } else { 0 };
    add(commands, Command::Prefetch { start, size }, &[], placement)
}

/// Advice changes no bytes, so the sync point can be that of an empty command beside it.
pub(crate) fn advise(
    commands: &Object<CommandBuffer>,
    Memory(start): Memory,
    size: usize,
    flags: ur_usm_advice_flags_t,
    placement: Placement<'_>,
) -> Result {
    let advice = advice_of(flags)?;
    check_range_unless_empty(&commands.context, start, size)?;
    for advice in advice {
        let beside = Placement { after: placement.after, sync_point: None, command: None };
        add(commands, Command::Advise { start, size, advice }, &[], beside)?;
    }
    add(commands, Command::Prefetch { start, size: 0 }, &[], placement)
}

pub(crate) fn read_buffer(
    commands: &Object<CommandBuffer>,
    buffer: &Object<Buffer>,
    offset: usize,
    size: usize,
    Memory(dst): Memory,
    placement: Placement<'_>,
) -> Result {
    let used = run_of(buffer, offset, size, Access::Read)?;
    add(commands, Command::Copy { dst, src: address(commands, buffer, offset)?, size }, used.as_slice(), placement)
}

pub(crate) fn write_buffer(
    commands: &Object<CommandBuffer>,
    buffer: &Object<Buffer>,
    offset: usize,
    size: usize,
    Memory(src): Memory,
    placement: Placement<'_>,
) -> Result {
    let used = run_of(buffer, offset, size, Access::Overwrite)?;
    add(commands, Command::Copy { dst: address(commands, buffer, offset)?, src, size }, used.as_slice(), placement)
}

pub(crate) fn copy_buffer(
    commands: &Object<CommandBuffer>,
    from: &Object<Buffer>,
    to: &Object<Buffer>,
    from_offset: usize,
    to_offset: usize,
    size: usize,
    placement: Placement<'_>,
) -> Result {
    let ends = [run_of(from, from_offset, size, Access::Read)?, run_of(to, to_offset, size, Access::Overwrite)?];
    let (dst, src) = (address(commands, to, to_offset)?, address(commands, from, from_offset)?);
    add(commands, Command::Copy { dst, src, size }, &ends.into_iter().flatten().collect::<Vec<_>>(), placement)
}

pub(crate) fn fill_buffer(
    commands: &Object<CommandBuffer>,
    buffer: &Object<Buffer>,
    pattern: Memory,
    pattern_size: usize,
    offset: usize,
    size: usize,
    placement: Placement<'_>,
) -> Result {
    // SAFETY: The caller's contract.
    let pattern = unsafe { pattern_of(pattern, pattern_size, size) }?;
    let used = run_of(buffer, offset, size, Access::Overwrite)?;
    add(commands, Command::Fill { dst: address(commands, buffer, offset)?, pattern, size }, used.as_slice(), placement)
}

pub(crate) fn read_rect(
    commands: &Object<CommandBuffer>,
    buffer: &Object<Buffer>,
    buffer_origin: ur_rect_offset_t,
    host_origin: ur_rect_offset_t,
    extent: ur_rect_region_t,
    buffer_row_pitch: usize,
    buffer_slice_pitch: usize,
    host_row_pitch: usize,
    host_slice_pitch: usize,
    Memory(host): Memory,
    placement: Placement<'_>,
) -> Result {
    let from = Side::new(buffer_origin, extent, buffer_row_pitch, buffer_slice_pitch)?;
    let to = Side::new(host_origin, extent, host_row_pitch, host_slice_pitch)?;
    let (dst, src) = (host.wrapping_add(to.span.start), address(commands, buffer, from.span.start)?);
    let copy = Command::CopyRegion { dst, src, region: &region(&to, &from) };
    add(commands, copy, &buffer.uses(&from, Access::Read)?, placement)
}

pub(crate) fn write_rect(
    commands: &Object<CommandBuffer>,
    buffer: &Object<Buffer>,
    buffer_origin: ur_rect_offset_t,
    host_origin: ur_rect_offset_t,
    extent: ur_rect_region_t,
    buffer_row_pitch: usize,
    buffer_slice_pitch: usize,
    host_row_pitch: usize,
    host_slice_pitch: usize,
    Memory(host): Memory,
    placement: Placement<'_>,
) -> Result {
    let to = Side::new(buffer_origin, extent, buffer_row_pitch, buffer_slice_pitch)?;
    let from = Side::new(host_origin, extent, host_row_pitch, host_slice_pitch)?;
    let (dst, src) = (address(commands, buffer, to.span.start)?, host.wrapping_add(from.span.start));
    let copy = Command::CopyRegion { dst, src, region: &region(&to, &from) };
    add(commands, copy, &buffer.uses(&to, Access::Overwrite)?, placement)
}

pub(crate) fn copy_rect(
    commands: &Object<CommandBuffer>,
    source: &Object<Buffer>,
    target: &Object<Buffer>,
    source_origin: ur_rect_offset_t,
    target_origin: ur_rect_offset_t,
    extent: ur_rect_region_t,
    source_row_pitch: usize,
    source_slice_pitch: usize,
    target_row_pitch: usize,
    target_slice_pitch: usize,
    placement: Placement<'_>,
) -> Result {
    let from = Side::new(source_origin, extent, source_row_pitch, source_slice_pitch)?;
    let to = Side::new(target_origin, extent, target_row_pitch, target_slice_pitch)?;
    let uses = [source.uses(&from, Access::Read)?, target.uses(&to, Access::Overwrite)?].concat();
    let (dst, src) = (address(commands, target, to.span.start)?, address(commands, source, from.span.start)?);
    add(commands, Command::CopyRegion { dst, src, region: &region(&to, &from) }, &uses, placement)
}
