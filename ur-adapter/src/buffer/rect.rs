//! Commands on a box within a buffer.

use std::ops::Range;

use ur_context::{Access, BufferUse, Command, Device, Event, Region};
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
    /// From the box's first byte to its last. It is empty if the box is.
    pub(crate) span: Range<usize>,
}

impl Side {
    pub(crate) fn new(
        origin: ur_rect_offset_t,
        extent: ur_rect_region_t,
        row_pitch: usize,
        slice_pitch: usize,
    ) -> Result<Self> {
        let extent @ [width, height, depth] = [extent.width, extent.height, extent.depth].map(|length| length as usize);
        if width == 0 || height == 0 {
            return Ok(Self { extent, row_pitch: 0, slice_pitch: 0, span: 0..0 });
        }
        // Intel's adapters copy one slice, which is more than a caller who means none has room for.
        ensure(depth > 0, UR_RESULT_ERROR_INVALID_SIZE, "the region's depth is 0")?;
        let row_pitch = if row_pitch == 0 { width } else { row_pitch };
        let slice_pitch = if slice_pitch == 0 { row_pitch.saturating_mul(height) } else { slice_pitch };
        let offset = |x: usize, y: usize, z: usize| {
            row_pitch.checked_mul(y)?.checked_add(slice_pitch.checked_mul(z)?)?.checked_add(x)
        };
        let span = offset(origin.x as usize, origin.y as usize, origin.z as usize)
            .and_then(|start| Some(start..start.checked_add(offset(width, height - 1, depth - 1)?)?));
        let span = span.ok_or_else(|| Failure::new(UR_RESULT_ERROR_INVALID_SIZE, "the region's end overflows"))?;

        // The pitch of a single row or slice only places the origin.
        let row_pitch = if height == 1 { width } else { row_pitch };
        let packed = row_pitch.saturating_mul(height);
        let slice_pitch = if depth == 1 { packed } else { slice_pitch };
        ensure(row_pitch >= width && slice_pitch >= packed, UR_RESULT_ERROR_INVALID_SIZE, "a pitch is too small")?;
        Ok(Self { extent, row_pitch, slice_pitch, span })
    }

    /// The runs of adjacent bytes, as their length and their starts.
    fn runs(&self) -> (usize, impl ExactSizeIterator<Item = usize>) {
        let [width, height, depth] = self.extent;
        let (length, rows, slices) = match (self.row_pitch == width, self.slice_pitch == width * height) {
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

/// An array that a box is copied from or to.
#[derive(Clone, Copy)]
pub(crate) enum End<'a> {
    Host(*mut u8),
    Buffer(&'a Buffer),
}

impl<'a> End<'a> {
    fn buffer(self) -> Option<&'a Buffer> {
        if let Self::Buffer(buffer) = self { Some(buffer) } else { None }
    }

    fn address(self, device: &Device, offset: usize) -> Result<*mut u8> {
        match self {
            Self::Host(start) => Ok(start.wrapping_add(offset)),
            Self::Buffer(buffer) => buffer.address(device, offset),
        }
    }

    /// One use for each run, so that work on the bytes between them neither migrates nor waits for this. A box of
    /// very many runs is one use of its whole span, which is as right and bounds the cost of the call.
    fn uses(self, side: &Side, access: Access) -> Result<Vec<BufferUse<'a>>> {
        const MOST_RUNS: usize = 1 << 14;
        let Some(buffer) = self.buffer().filter(|_| !side.span.is_empty()) else { return Ok(Vec::new()) };
        let whole =
            buffer.core.using(side.span.clone(), if access == Access::Read { access } else { Access::Modify })?;
        let (length, starts) = side.runs();
        if starts.len() > MOST_RUNS {
            return Ok(vec![whole]);
        }
        starts.map(|start| Ok(buffer.core.using(start..start + length, access)?)).collect()
    }
}

/// A copy of a box, for a queue or a command buffer.
pub(crate) struct BoxCopy<'a> {
    to: (End<'a>, &'a Side),
    from: (End<'a>, &'a Side),
    region: Region,
    pub(crate) uses: Vec<BufferUse<'a>>,
}

impl<'a> BoxCopy<'a> {
    pub(crate) fn new(to: (End<'a>, &'a Side), from: (End<'a>, &'a Side)) -> Result<Self> {
        let mut uses = from.0.uses(from.1, Access::Read)?;
        uses.extend(to.0.uses(to.1, Access::Overwrite)?);
        Ok(Self { to, from, region: region(to.1, from.1), uses })
    }

    pub(crate) fn command(&self, device: &Device) -> Result<Command<'_>> {
        let [dst, src] = [self.to, self.from].map(|(end, side)| end.address(device, side.span.start));
        Ok(Command::CopyRegion { dst: dst?, src: src?, region: &self.region })
    }

    fn submit(&self, queue: &Queue, waits: &[Event]) -> Result<Event> {
        let on = |queue: &ur_context::Queue, waits: &_| submit(queue, self.command(queue.device())?, &self.uses, waits);
        match (self.to.0.buffer(), self.from.0.buffer()) {
            (Some(to), Some(from)) if !to.shares_context_with(from) => self.submit_through_the_host(queue, waits),
            (Some(buffer), _) | (_, Some(buffer)) => buffer.at_home(&queue.core, waits, on),
            (None, None) => on(&queue.core, waits),
        }
    }

    fn submit_through_the_host(&self, queue: &Queue, waits: &[Event]) -> Result<Event> {
        let [width, height, depth] = self.to.1.extent.map(|length| length as u64);
        let packed = &Side::new(ur_rect_offset_t::default(), ur_rect_region_t { width, height, depth }, 0, 0)?;
        foreign::through_the_host(
            packed.span.end,
            |host| BoxCopy::new((End::Host(host), packed), self.from)?.submit(queue, waits),
            |host, waits| BoxCopy::new(self.to, (End::Host(host.cast_mut()), packed))?.submit(queue, waits),
        )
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
    let read = BoxCopy::new((End::Host(host), &to), (End::Buffer(buffer), &from))?.submit(queue, &order.waits())?;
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
    let written = BoxCopy::new((End::Buffer(buffer), &to), (End::Host(host), &from))?.submit(queue, &order.waits())?;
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
    let copied =
        BoxCopy::new((End::Buffer(target), &to), (End::Buffer(source), &from))?.submit(queue, &order.waits())?;
    order.conclude(UR_COMMAND_MEM_BUFFER_COPY_RECT, copied)
}
