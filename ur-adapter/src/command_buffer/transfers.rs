//! Copies, fills and hints in a command buffer. None can be updated, so none gets a handle.

use ur_context::{Access, BufferUse, Command};
use ur_sys::*;

use super::{CommandBuffer, Placement, lock};
use crate::abi::{Memory, Object, Result};
use crate::buffer::{BoxCopy, Buffer, End, Side};
use crate::enqueue::{advice_of, check_range, pattern_of, prefetch_of};

fn add(
    commands: &Object<CommandBuffer>,
    command: Command<'_>,
    uses: &[BufferUse<'_>],
    mut placement: Placement<'_>,
) -> Result {
    lock(commands)?.add(command, uses, &mut placement).map(drop)
}

fn add_box(commands: &Object<CommandBuffer>, copy: &BoxCopy<'_>, placement: Placement<'_>) -> Result {
    add(commands, copy.command(&commands.device.core)?, &copy.uses, placement)
}

pub(crate) fn copy(
    commands: &Object<CommandBuffer>,
    Memory(dst): Memory,
    Memory(src): Memory,
    size: usize,
    placement: Placement<'_>,
) -> Result {
    check_range(&commands.context, dst, size)?;
    check_range(&commands.context, src, size)?;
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
    check_range(&commands.context, dst, size)?;
    // SAFETY: The caller's contract.
    let pattern = unsafe { pattern_of(pattern, pattern_size, size) }?;
    add(commands, Command::Fill { dst, pattern, size }, &[], placement)
}

pub(crate) fn prefetch(
    commands: &Object<CommandBuffer>,
    start: Memory,
    size: usize,
    flags: ur_usm_migration_flags_t,
    placement: Placement<'_>,
) -> Result {
    add(commands, prefetch_of(&commands.context, start, size, flags)?, &[], placement)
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
    check_range(&commands.context, start, size)?;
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
    let uses = buffer.uses(offset, size, Access::Read)?;
    add(commands, Command::Copy { dst, src: buffer.address(&commands.device.core, offset)?, size }, &uses, placement)
}

pub(crate) fn write_buffer(
    commands: &Object<CommandBuffer>,
    buffer: &Object<Buffer>,
    offset: usize,
    size: usize,
    Memory(src): Memory,
    placement: Placement<'_>,
) -> Result {
    let uses = buffer.uses(offset, size, Access::Overwrite)?;
    add(commands, Command::Copy { dst: buffer.address(&commands.device.core, offset)?, src, size }, &uses, placement)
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
    let uses = [from.uses(from_offset, size, Access::Read)?, to.uses(to_offset, size, Access::Overwrite)?].concat();
    let (dst, src) = (to.address(&commands.device.core, to_offset)?, from.address(&commands.device.core, from_offset)?);
    add(commands, Command::Copy { dst, src, size }, &uses, placement)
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
    let uses = buffer.uses(offset, size, Access::Overwrite)?;
    add(
        commands,
        Command::Fill { dst: buffer.address(&commands.device.core, offset)?, pattern, size },
        &uses,
        placement,
    )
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
    add_box(commands, &BoxCopy::new((End::Host(host), &to), (End::Buffer(buffer), &from))?, placement)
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
    add_box(commands, &BoxCopy::new((End::Buffer(buffer), &to), (End::Host(host), &from))?, placement)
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
    add_box(commands, &BoxCopy::new((End::Buffer(target), &to), (End::Buffer(source), &from))?, placement)
}
