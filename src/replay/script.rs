//! A trace that has been read and found valid, kept so that it can be played several times.
//!
//! A long script moves to an unnamed temporary file, so memory does not grow with the trace, even from a pipe.

use std::collections::BTreeMap;
use std::io::{BufWriter, Read, Seek, Write};

use anyhow::{Context as _, Result};
use bytemuck::{Pod, Zeroable};
use tempfile::SpooledTempFile;

use super::peaks::Peaks;
use crate::output;
use crate::trace::{Kind, Notes, OtherLines, Place, Reader, Step, Totals};
use crate::trace_file::SPOOL_FAILED;

const BYTES_IN_MEMORY: usize = 8 << 20;
const STEPS_IN_BATCH: usize = 2048;
const KINDS: [Kind; 4] = [Kind::Device, Kind::Host, Kind::Shared, Kind::SharedReadOnly];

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
    pub(super) notes: Notes,
    /// The most bytes that each place has live.
    places: BTreeMap<Place, u64>,
    /// The recorded devices' numbers, in order.
    devices: Vec<u16>,
    keeps_device_numbers: bool,
}

impl Script {
    pub(super) fn read(input: impl Read, other_lines: OtherLines) -> Result<Self> {
        let progress = output::progress("reading", None);
        let mut reader = Reader::new(input, other_lines)?;
        let mut peaks = Peaks::default();
        let mut steps = BufWriter::new(SpooledTempFile::new(BYTES_IN_MEMORY));
        while let Some(step) = reader.next_step()? {
            peaks.record(&step);
            steps.write_all(bytemuck::bytes_of(&StoredStep::from(step))).context(SPOOL_FAILED)?;
            if reader.totals().rows.is_multiple_of(STEPS_IN_BATCH as u64) {
                progress.set_position(reader.totals().rows);
            }
        }
        let steps = steps.into_inner().map_err(|error| error.into_error()).context(SPOOL_FAILED)?;
        let (totals, notes) = (reader.totals().clone(), reader.into_notes());
        let mut places = peaks.by_place();
        for failure in &notes.failures {
            places.entry(failure.place).or_default();
        }
        let mut devices: Vec<u16> =
            places.keys().filter(|place| place.has_device()).map(|place| place.device).collect();
        devices.sort_unstable();
        devices.dedup();
        Ok(Self { steps, totals, notes, places, devices, keeps_device_numbers: false })
    }

    /// Each place as it was recorded, and the most bytes that it had live.
    pub(super) fn places(&self) -> impl Iterator<Item = (Place, u64)> {
        self.places.iter().map(|(&place, &peak)| (place, peak))
    }

    /// How many devices it takes to give each recorded one its own. At least one.
    pub(super) fn device_count(&self) -> usize {
        self.devices.len().max(1)
    }

    /// Whether devices are played under their recorded numbers, or else counted from 0 without gaps.
    pub(super) fn keep_device_numbers(&mut self, keep: bool) {
        self.keeps_device_numbers = keep;
    }

    pub(super) fn as_played(&self, recorded: Place) -> Place {
        let position = self.devices.binary_search(&recorded.device).ok().filter(|_| !self.keeps_device_numbers);
        Place { device: position.map_or(recorded.device, |position| position as u16), ..recorded }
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
            let as_played = |step: Step| Step { place: step.place.map(|place| self.as_played(place)), ..step };
            play(&stored.iter().map(Step::from).map(as_played).collect::<Vec<_>>())?;
            progress.inc(stored.len() as u64);
        }
        Ok(())
    }
}
