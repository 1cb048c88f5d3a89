//! Commands on a box within a buffer.

use std::ops::Range;

use ur_context::{Access, Command, Region};
use ur_sys::*;

use super::Buffer;
use crate::abi::{Failure, Memory, Object, Result, ensure};
use crate::enqueue::Order;
use crate::queue::Queue;

/// Where the box lies in one of a copy's two arrays.
struct Side {
    row_pitch: usize,
    slice_pitch: usize,
    /// From the box's first byte to its last.
    span: Range<usize>,
}

impl Side {
    fn new(origin: ur_rect_offset_t, extent: ur_rect_region_t, row_pitch: usize, slice_pitch: usize) -> Result<Self> {
        let ur_rect_region_t { width, height, depth } = extent;
        ensure(width > 0 && height > 0 && depth > 0, UR_RESULT_ERROR_INVALID_SIZE, "the region is empty")?;
        let row_pitch = if row_pitch == 0 { width as usize } else { row_pitch };
        let packed = row_pitch.saturating_mul(height as usize);
        let slice_pitch = if slice_pitch == 0 { packed } else { slice_pitch };
        let fit = row_pitch >= width as usize && slice_pitch >= packed && slice_pitch.is_multiple_of(row_pitch);
        ensure(fit, UR_RESULT_ERROR_INVALID_SIZE, "a pitch is too small, or a slice is no whole number of rows")?;

        let offset = |x: u64, y: u64, z: u64| {
            let (rows, slices) = (row_pitch.checked_mul(y as usize)?, slice_pitch.checked_mul(z as usize)?);
            rows.checked_add(slices)?.checked_add(x as usize)
        };
        let span = offset(origin.x, origin.y, origin.z)
            .and_then(|start| Some(start..start.checked_add(offset(width, height - 1, depth - 1)?)?));
        let span = span.ok_or_else(|| Failure::new(UR_RESULT_ERROR_INVALID_SIZE, "the region's end overflows"))?;
        Ok(Self { row_pitch, slice_pitch, span })
    }
}

/// The box for pointers to its first byte in each array.
fn region(extent: ur_rect_region_t, to: &Side, from: &Side) -> Region {
    Region::new([extent.width, extent.height, extent.depth].map(|length| length as usize))
        .with_dst([0; 3], to.row_pitch, to.slice_pitch)
        .with_src([0; 3], from.row_pitch, from.slice_pitch)
}

pub(crate) fn read_rect(
    queue: &Object<Queue>,
    buffer: &Object<Buffer>,
    blocking: bool,
    buffer_origin: ur_rect_offset_t,
    host_origin: ur_rect_offset_t,
    extent: ur_rect_region_t,
    buffer_row_pitch: usize,
    buffer_slice_pitch: usize,
    host_row_pitch: usize,
    host_slice_pitch: usize,
    Memory(host): Memory,
    order: Order<'_>,
) -> Result {
    let from = Side::new(buffer_origin, extent, buffer_row_pitch, buffer_slice_pitch)?;
    let to = Side::new(host_origin, extent, host_row_pitch, host_slice_pitch)?;
    let (used, src) = buffer.part(queue, from.span.clone(), Access::Read)?;
    let copy = Command::CopyRegion { dst: host.wrapping_add(to.span.start), src, region: &region(extent, &to, &from) };
    order.blocking(blocking).submit_using(queue, UR_COMMAND_MEM_BUFFER_READ_RECT, copy, &[used])
}

pub(crate) fn write_rect(
    queue: &Object<Queue>,
    buffer: &Object<Buffer>,
    blocking: bool,
    buffer_origin: ur_rect_offset_t,
    host_origin: ur_rect_offset_t,
    extent: ur_rect_region_t,
    buffer_row_pitch: usize,
    buffer_slice_pitch: usize,
    host_row_pitch: usize,
    host_slice_pitch: usize,
    Memory(host): Memory,
    order: Order<'_>,
) -> Result {
    let to = Side::new(buffer_origin, extent, buffer_row_pitch, buffer_slice_pitch)?;
    let from = Side::new(host_origin, extent, host_row_pitch, host_slice_pitch)?;
    let (used, dst) = buffer.part(queue, to.span.clone(), Access::Modify)?;
    let copy =
        Command::CopyRegion { dst, src: host.wrapping_add(from.span.start), region: &region(extent, &to, &from) };
    order.blocking(blocking).submit_using(queue, UR_COMMAND_MEM_BUFFER_WRITE_RECT, copy, &[used])
}

pub(crate) fn copy_rect(
    queue: &Object<Queue>,
    source: &Object<Buffer>,
    target: &Object<Buffer>,
    source_origin: ur_rect_offset_t,
    target_origin: ur_rect_offset_t,
    extent: ur_rect_region_t,
    source_row_pitch: usize,
    source_slice_pitch: usize,
    target_row_pitch: usize,
    target_slice_pitch: usize,
    order: Order<'_>,
) -> Result {
    let from = Side::new(source_origin, extent, source_row_pitch, source_slice_pitch)?;
    let to = Side::new(target_origin, extent, target_row_pitch, target_slice_pitch)?;
    let (read, src) = source.part(queue, from.span.clone(), Access::Read)?;
    let (written, dst) = target.part(queue, to.span.clone(), Access::Modify)?;
    let copy = Command::CopyRegion { dst, src, region: &region(extent, &to, &from) };
    order.submit_using(queue, UR_COMMAND_MEM_BUFFER_COPY_RECT, copy, &[read, written])
}
