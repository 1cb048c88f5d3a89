//! Reads a memory snapshot of PyTorch as a trace.
//!
//! A snapshot has the state at its end, and only the latest events. What those do not account for was there before
//! them, and comes first.

mod format;
mod screen;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::io::Read;

use self::format::{Action, Entry, Segment, Snapshot, State};
use self::screen::{MAX_DEPTH, MAX_EXPANSION, MAX_VALUES};
use super::{Detail, Frame, Kind, Place, Pointer, Problem, Record, Row, SegmentChange, Segments, Stacks, Verb};

const MAX_BYTES: u64 = 1 << 30;

/// Why a pickle is not read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the snapshot is larger than the limit of {} GiB; record it with fewer max_entries", MAX_BYTES >> 30)]
    TooLarge,
    #[error("the snapshot has more than the limit of {MAX_VALUES} values; record it with fewer max_entries")]
    TooManyValues,
    #[error("the pickle is nested deeper than the limit of {MAX_DEPTH}")]
    TooDeep,
    #[error("the pickle's references expand to more than the limit of {MAX_EXPANSION} values for each of its bytes")]
    Expands,
    #[error("the pickle has a value that holds itself, or that changes after it is shared")]
    Circular,
    #[error("the pickle holds more than plain data (opcode {code:#04x} at byte {offset}); nothing in it was run")]
    NotPlain { code: u8, offset: usize },
    #[error("the pickle is cut short")]
    Cut,
    #[error("the pickle is damaged")]
    Damaged,
    #[error("the pickle is no memory snapshot of PyTorch: {0}")]
    NoSnapshot(String),
}

pub(super) fn read(input: impl Read, stacks: &mut Stacks) -> Result<Vec<Record>, Problem> {
    let snapshot = decode(input, MAX_BYTES)?;
    let mut devices = BTreeMap::<u16, (Vec<Segment>, Vec<Entry>)>::new();
    for segment in snapshot.segments {
        devices.entry(segment.device).or_default().0.push(segment);
    }
    for (device, entries) in (0..=u16::MAX).zip(snapshot.device_traces) {
        devices.entry(device).or_default().1 = entries;
    }
    let start = devices.values().flat_map(|(_, entries)| entries).filter_map(|entry| entry.time_us).min();
    let mut records = Vec::new();
    for (device, (segments, entries)) in devices {
        let mut history = History { device, start, now: None, stacks, records: &mut records };
        history.add_earlier_segments(&segments, &entries);
        history.add_earlier_blocks(&segments, &entries)?;
        entries.iter().try_for_each(|entry| history.add_entry(entry))?;
        history.add_pending_frees(&segments)?;
    }
    records.sort_by_key(|&(time, _)| time);
    Ok(records.into_iter().map(|(_, record)| record).collect())
}

fn decode(input: impl Read, max_bytes: u64) -> Result<Snapshot, Problem> {
    let mut pickle = Vec::new();
    if input.take(max_bytes + 1).read_to_end(&mut pickle)? as u64 > max_bytes {
        return Err(Refusal::TooLarge.into());
    }
    screen::screen(&mut pickle, MAX_VALUES)?;
    pickled::from_slice(&pickle, pickled::DeOptions::new()).map_err(|error| {
        // The decoder's message may quote any amount of the file.
        Refusal::NoSnapshot(error.to_string().chars().take(200).flat_map(char::escape_debug).collect()).into()
    })
}

/// Writes the records of one device, each with the time by which the devices are merged.
struct History<'a> {
    device: u16,
    /// The first time of any device, in microseconds.
    start: Option<i64>,
    /// In nanoseconds from the start. It never goes back, so that merging keeps the device's order.
    now: Option<u64>,
    stacks: &'a mut Stacks,
    records: &'a mut Vec<(Option<u64>, Record)>,
}

impl History<'_> {
    /// Undoes the events, from the last to the first.
    fn add_earlier_segments(&mut self, at_end: &[Segment], entries: &[Entry]) {
        let mut segments = Segments::default();
        at_end.iter().for_each(|segment| segments.add(segment.address.0, segment.total_size));
        for entry in entries.iter().rev() {
            match entry.action {
                Action::SegmentAlloc => segments.release(entry.addr.0, entry.size),
                Action::SegmentFree => segments.add(entry.addr.0, entry.size),
                _ => {}
            }
        }
        segments.iter().for_each(|(base, size)| self.add_segment(base, size, false));
    }

    /// Adds the blocks whose first event is their free, and those at the end that have no event.
    fn add_earlier_blocks(&mut self, at_end: &[Segment], entries: &[Entry]) -> Result<(), Problem> {
        let mut seen = HashSet::new();
        for entry in entries.iter().filter(|entry| matches!(entry.action, Action::Alloc | Action::FreeCompleted)) {
            if seen.insert(entry.addr.0) && entry.action == Action::FreeCompleted {
                self.add_row(Verb::Allocate, entry.addr.0, entry.size, &[])?;
            }
        }
        for (address, block) in blocks(at_end) {
            if block.state != State::Inactive && !seen.contains(&address) {
                self.add_row(Verb::Allocate, address, block.requested_size.unwrap_or(block.size), &block.frames)?;
            }
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: &Entry) -> Result<(), Problem> {
        let time = entry.time_us.zip(self.start).map(|(time, start)| time.abs_diff(start).saturating_mul(1000));
        self.now = self.now.max(time);
        let (address, size) = (entry.addr.0, entry.size);
        match entry.action {
            Action::Alloc => {
                self.add_row(Verb::Allocate, address, size, &entry.frames)?;
                if let Some(text) = entry.user_metadata.filter(|text| !text.is_empty()) {
                    self.records
                        .push((self.now, Record::Label(self.pointer(address), text.chars().take(1024).collect())));
                }
            }
            Action::FreeCompleted => self.add_row(Verb::Free, address, size, &[])?,
            Action::Oom => self.add_row(Verb::Failure, 0, size, &entry.frames)?,
            Action::SegmentAlloc => self.add_segment(address, size, false),
            Action::SegmentFree => self.add_segment(address, size, true),
            Action::Other => {}
        }
        Ok(())
    }

    /// Frees what the program has freed already, so that it does not pass for a leak.
    fn add_pending_frees(&mut self, at_end: &[Segment]) -> Result<(), Problem> {
        let mut pending = blocks(at_end).filter(|(_, block)| block.state == State::ActivePendingFree);
        pending.try_for_each(|(address, block)| self.add_row(Verb::Free, address, block.size, &[]))
    }

    fn add_row(&mut self, verb: Verb, address: u64, size: u64, frames: &[format::Frame]) -> Result<(), Problem> {
        let stack = (!frames.is_empty()).then(|| self.stacks.add(frames.iter().map(frame))).transpose()?;
        let detail = Detail { nanoseconds: self.now, stack, ..Detail::default() };
        let row = Row { verb, pointer: self.pointer(address), size: Some(size), place: self.place(), detail };
        self.records.push((self.now, Record::Row(row)));
        Ok(())
    }

    fn add_segment(&mut self, base: u64, size: u64, is_release: bool) {
        self.records.push((self.now, Record::Segment(SegmentChange { base, size, place: self.place(), is_release })));
    }

    fn pointer(&self, address: u64) -> Pointer {
        Pointer { device: Some(self.device), address }
    }

    fn place(&self) -> Place {
        Place { kind: Kind::Device, device: self.device }
    }
}

/// Each block with its address.
fn blocks(segments: &[Segment]) -> impl Iterator<Item = (u64, &format::Block)> {
    segments.iter().flat_map(|segment| {
        segment.blocks.iter().scan(segment.address.0, |next, block| {
            Some((std::mem::replace(next, next.wrapping_add(block.size)), block))
        })
    })
}

/// PyTorch mixes the frames of C++ and Python, and only their files tell them apart.
fn frame(&format::Frame { name, filename, line }: &format::Frame) -> Frame {
    let is_python = filename.ends_with(".py") || filename.starts_with('<');
    Frame::Named { name, file: filename, line: line.try_into().unwrap_or(0), is_python }
}
