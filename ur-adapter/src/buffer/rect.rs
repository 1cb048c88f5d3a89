//! Commands on a box within a buffer.

use std::ops::Range;

use ur_context::{Access, BufferUse, Command, Event, Region};
use ur_sys::*;

use super::commands::submit;
use super::{Buffer, foreign};
use crate::abi::{Failure, Memory, Object, Result, ensure};
use crate::enqueue::Order;
use crate::queue::Queue;

/// Where the box lies in one of a copy's two arrays.
pub(crate) struct Side {
    /// The width, the height and the depth.
    extent: [usize; 3],
    row_pitch: usize,
    slice_pitch: usize,
    /// From the box's first byte to its last.
    pub(crate) span: Range<usize>,
}

impl Side {
    pub(crate) fn new(
        origin: ur_rect_offset_t,
        extent: ur_rect_region_t,
        row_pitch: usize,
        slice_pitch: usize,
    ) -> Result<Self> {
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
        Ok(Self { extent: [width, height, depth].map(|length| length as usize), row_pitch, slice_pitch, span })
    }

    /// The runs of adjacent bytes, as their length and their starts.
    fn runs(&self) -> (usize, impl ExactSizeIterator<Item = usize>) {
        let [width, height, depth] = self.extent;
        let (length, rows, slices) = match (self.row_pitch == width || height == 1, self.slice_pitch == width * height)
        {
            (true, true) => (width * height * depth, 1, 1),
            (true, false) => (width * height, 1, depth),
            (false, _) => (width, height, depth),
        };
        let start = move |run: usize| self.span.start + run / rows * self.slice_pitch + run % rows * self.row_pitch;
        (length, (0..rows * slices).map(start))
    }
}

/// The box for pointers to its first byte in each array.
pub(crate) fn region(to: &Side, from: &Side) -> Region {
    Region::new(to.extent).with_dst([0; 3], to.row_pitch, to.slice_pitch).with_src(
        [0; 3],
        from.row_pitch,
        from.slice_pitch,
    )
}

impl Buffer {
    /// One use for each run, so that work on the bytes between them neither migrates nor waits for this. A box of
    /// very many runs is one use of its whole span, which is as right and bounds the cost of the call.
    pub(crate) fn uses(&self, side: &Side, access: Access) -> Result<Vec<BufferUse<'_>>> {
        const MOST_RUNS: usize = 1 << 14;
        let whole = self.core.using(side.span.clone(), if access == Access::Read { access } else { Access::Modify })?;
        let (length, starts) = side.runs();
        if starts.len() > MOST_RUNS {
            return Ok(vec![whole]);
        }
        starts.map(|start| Ok(self.core.using(start..start + length, access)?)).collect()
    }

    fn read_box(&self, queue: &Queue, from: &Side, host: *mut u8, to: &Side, waits: &[Event]) -> Result<Event> {
        let (uses, dst, region) = (self.uses(from, Access::Read)?, host.wrapping_add(to.span.start), &region(to, from));
        self.at_home(&queue.core, waits, |queue, waits| {
            submit(queue, Command::CopyRegion { dst, src: self.address(queue, from.span.start)?, region }, &uses, waits)
        })
    }

    fn write_box(&self, queue: &Queue, to: &Side, host: *const u8, from: &Side, waits: &[Event]) -> Result<Event> {
        let (uses, src) = (self.uses(to, Access::Overwrite)?, host.wrapping_add(from.span.start));
        let region = &region(to, from);
        self.at_home(&queue.core, waits, |queue, waits| {
            submit(queue, Command::CopyRegion { dst: self.address(queue, to.span.start)?, src, region }, &uses, waits)
        })
    }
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
    let read = buffer.read_box(queue, &from, host, &to, &order.waits())?;
    order.blocking(blocking).conclude(UR_COMMAND_MEM_BUFFER_READ_RECT, read)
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
    let written = buffer.write_box(queue, &to, host, &from, &order.waits())?;
    order.blocking(blocking).conclude(UR_COMMAND_MEM_BUFFER_WRITE_RECT, written)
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
    let uses = [source.uses(&from, Access::Read)?, target.uses(&to, Access::Overwrite)?].concat();
    let copied = if source.shares_context_with(target) {
        source.at_home(&queue.core, &order.waits(), |queue, waits| {
            let (dst, src) = (target.address(queue, to.span.start)?, source.address(queue, from.span.start)?);
            submit(queue, Command::CopyRegion { dst, src, region: &region(&to, &from) }, &uses, waits)
        })
    } else {
        let packed = Side::new(ur_rect_offset_t::default(), extent, 0, 0)?;
        let read = |host| source.read_box(queue, &from, host, &packed, &order.waits());
        foreign::through_the_host(packed.span.end, read, |host, waits| {
            target.write_box(queue, &to, host, &packed, waits)
        })
    };
    order.conclude(UR_COMMAND_MEM_BUFFER_COPY_RECT, copied?)
}
