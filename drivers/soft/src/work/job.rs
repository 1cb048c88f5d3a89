//! Commands that touch memory: as a list records them, and with their memory found at submission.

use std::sync::Arc;

use zectx_front::{Address, Region, Result};

use super::Machine;
use super::launch::Launch;
use crate::clock::wrap;
use crate::memory::{Allocation, Memory, Span};

pub(super) enum Work {
    /// A linear copy is a region of one row.
    Copy {
        destination: Region,
        source: Region,
    },
    Fill {
        destination: Address,
        pattern: Box<[u8]>,
        size: usize,
    },
    Timestamp {
        destination: Address,
        bits: u32,
    },
    Launch(Launch),
}

pub(super) fn one_row(base: Address, size: usize) -> Region {
    Region { base, origin: [0; 3], extent: [size, 1, 1], row_pitch: 0, slice_pitch: 0 }
}

/// Submitted work. It keeps its memory alive.
pub(super) struct Job {
    work: Arc<Work>,
    /// The destination, and then the source.
    spans: Vec<Span>,
    kernel_arguments: Vec<Arc<Allocation>>,
}

impl Job {
    pub(super) fn new(work: &Arc<Work>, memory: &Memory) -> Result<Self> {
        let mut job = Self { work: work.clone(), spans: Vec::new(), kernel_arguments: Vec::new() };
        match &**work {
            Work::Copy { destination, source } => {
                job.spans.push(memory.span(destination.row(0, 0), destination.span(), true)?);
                job.spans.push(memory.span(source.row(0, 0), source.span(), false)?);
            }
            Work::Fill { destination, size, .. } => job.spans.push(memory.span(*destination, *size, true)?),
            Work::Timestamp { destination, .. } => job.spans.push(memory.span(*destination, 8, true)?),
            Work::Launch(launch) => job.kernel_arguments = launch.named_memory(memory),
        }
        Ok(job)
    }

    /// Does the work, and gives the ticks at which it started and ended. One that `corrupts` gets a byte wrong.
    pub(super) fn run(self, machine: &Machine, corrupts: bool) -> (u64, u64) {
        let _in_place = machine.memory.in_place.read();
        let start = machine.clock.ticks();
        match &*self.work {
            Work::Copy { destination, source } => self.copy(destination, source),
            Work::Fill { pattern, size, .. } => self.fill(pattern, *size),
            Work::Launch(launch) => launch.run(machine, &self.kernel_arguments),
            Work::Timestamp { bits, .. } => {
                self.fill(&wrap(start, *bits).to_ne_bytes(), 8);
                return (start, start);
            }
        }
        if corrupts {
            self.corrupt();
        }
        machine.clock.count_command();
        (start, machine.clock.ticks())
    }

    /// Adds one to the last byte written, since a flipped bit would flip back in the next copy.
    fn corrupt(&self) {
        let size = match &*self.work {
            Work::Copy { destination, .. } => destination.span(),
            Work::Fill { size, .. } => *size,
            _ => 0,
        };
        if let Some(last) = size.checked_sub(1).map(|offset| self.spans[0].bytes(offset, 1, true)) {
            // SAFETY: The byte lies in the destination's span, which this job has just written.
            unsafe { *last = (*last).wrapping_add(1) };
        }
    }

    fn copy(&self, destination: &Region, source: &Region) {
        let [width, height, depth] = destination.extent;
        if width == 0 {
            return;
        }
        for (y, z) in (0..depth).flat_map(|z| (0..height).map(move |y| (y, z))) {
            let from = self.spans[1].bytes(y * source.row_pitch + z * source.slice_pitch, width, false);
            let to = self.spans[0].bytes(y * destination.row_pitch + z * destination.slice_pitch, width, true);
            // SAFETY: Both rows lie in their spans, which are our own live memory or vouched for by the caller.
            unsafe { to.copy_from(from, width) };
        }
    }

    fn fill(&self, pattern: &[u8], size: usize) {
        let mut filled = pattern.len().min(size);
        if filled == 0 {
            return;
        }
        let start = self.spans[0].bytes(0, size, true);
        // SAFETY: The span has `size` bytes of our own live memory or of memory that the caller vouched for, and each
        // step copies from its filled part to the rest.
        unsafe {
            start.copy_from_nonoverlapping(pattern.as_ptr(), filled);
            while filled < size {
                let step = filled.min(size - filled);
                start.add(filled).copy_from_nonoverlapping(start, step);
                filled += step;
            }
        }
    }
}
