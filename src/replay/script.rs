//! A trace that has been read and found valid, kept so that it can be played several times.
//!
//! A long script moves to an unnamed temporary file, so memory does not grow with the trace, even from a pipe.

use std::io::{BufWriter, Read, Seek, Write};

use anyhow::{Context as _, Result};
use bytemuck::{Pod, Zeroable};
use tempfile::SpooledTempFile;

use crate::output;
use crate::trace::{Kind, Place, Reader, Step, Totals};

const BYTES_IN_MEMORY: usize = 8 << 20;
const STEPS_IN_BATCH: usize = 2048;
const KINDS: [Kind; 4] = [Kind::Device, Kind::Host, Kind::Shared, Kind::SharedReadOnly];
const SPOOL_FAILED: &str = "cannot keep the trace in a temporary file; set TMPDIR to a folder that has room";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StoredStep {
    line: u64,
    size: u64,
    slot: u32,
    device: u16,
    /// An index into [`KINDS`], or past its end for a free.
    kind: u16,
}

impl From<Step> for StoredStep {
    fn from(Step { line, slot, size, place }: Step) -> Self {
        let kind = place.and_then(|place| KINDS.iter().position(|&kind| kind == place.kind)).unwrap_or(KINDS.len());
        Self { line, size, slot, device: place.map_or(0, |place| place.device), kind: kind as u16 }
    }
}

impl From<&StoredStep> for Step {
    fn from(&StoredStep { line, size, slot, device, kind }: &StoredStep) -> Self {
        Self { line, slot, size, place: KINDS.get(usize::from(kind)).map(|&kind| Place { kind, device }) }
    }
}

pub(super) struct Script {
    steps: SpooledTempFile,
    pub(super) totals: Totals,
}

impl Script {
    pub(super) fn read(input: impl Read) -> Result<Self> {
        let progress = output::progress("reading", None);
        let mut reader = Reader::new(input)?;
        let mut steps = BufWriter::new(SpooledTempFile::new(BYTES_IN_MEMORY));
        while let Some(step) = reader.next_step()? {
            steps.write_all(bytemuck::bytes_of(&StoredStep::from(step))).context(SPOOL_FAILED)?;
            if reader.totals().rows.is_multiple_of(STEPS_IN_BATCH as u64) {
                progress.set_position(reader.totals().rows);
            }
        }
        let steps = steps.into_inner().map_err(|error| error.into_error()).context(SPOOL_FAILED)?;
        Ok(Self { steps, totals: reader.totals().clone() })
    }

    pub(super) fn len(&self) -> u64 {
        self.totals.allocations + self.totals.frees
    }

    /// Gives all steps to `play` in batches, so that it can time them without the reading.
    pub(super) fn play(&mut self, task: &'static str, mut play: impl FnMut(&[Step]) -> Result<()>) -> Result<()> {
        let progress = output::progress(task, Some(self.len()));
        let mut stored = vec![StoredStep::zeroed(); STEPS_IN_BATCH];
        self.steps.rewind().context(SPOOL_FAILED)?;
        for first in (0..self.len()).step_by(STEPS_IN_BATCH) {
            stored.truncate((self.len() - first) as usize);
            self.steps.read_exact(bytemuck::cast_slice_mut(&mut stored)).context(SPOOL_FAILED)?;
            play(&stored.iter().map(Step::from).collect::<Vec<_>>())?;
            progress.inc(stored.len() as u64);
        }
        Ok(())
    }
}
