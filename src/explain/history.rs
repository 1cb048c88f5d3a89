//! Reads a trace once: gives each block its holder, writes the journal, and finds the peaks, failures and leaks.

use std::io::Read;

use anyhow::{Context as _, Result, ensure};

use super::holders::{HolderId, Holders};
use super::journal::{Action, Change, Journal};
use super::tally::{Amount, Tally};
use crate::output;
use crate::trace::{
    Detail, Event, Failure, MAX_FAILURES, MAX_LIVE_BLOCKS, Notes, OtherLines, Place, Reader, SegmentChange, Segments,
    StackId, Stacks, Step, Totals,
};

/// The most kinds of memory, counted on each device.
const MAX_PLACES: usize = 128;

pub(super) struct History {
    pub(super) journal: Journal,
    /// In the order of their first appearance.
    pub(super) places: Vec<PlaceHistory>,
    pub(super) holders: Holders,
    pub(super) stacks: Stacks,
    pub(super) totals: Totals,
    pub(super) notes: Notes,
    pub(super) is_snapshot: bool,
    pub(super) has_times: bool,
}

/// One kind of memory on one device. Positions are those of the journal.
#[derive(Default)]
pub(super) struct PlaceHistory {
    pub(super) place: Place,
    /// How many allocations and frees it has.
    pub(super) steps: u64,
    /// The first position at which the most bytes are live.
    pub(super) peak: u64,
    pub(super) last: u64,
    pub(super) most_blocks: u64,
    pub(super) most_segments: u64,
    /// `None` if the trace has no segments for it.
    pub(super) peak_reserved: Option<u64>,
    pub(super) failures: Vec<FailedRequest>,
    pub(super) leaks: Tally,
    most_bytes: u64,
    live: Amount,
    segments: Segments,
}

pub(super) struct FailedRequest {
    pub(super) position: u64,
    pub(super) size: u64,
    pub(super) caller: HolderId,
    pub(super) detail: Detail,
}

struct Block {
    /// Its allocation, with the holder that it has now.
    change: Change,
    /// Where the journal has its allocation, until it is labelled.
    unlabelled_at: Option<u64>,
    stack: Option<StackId>,
    is_left: bool,
}

#[derive(Default)]
struct Builder {
    journal: Journal,
    places: Vec<PlaceHistory>,
    holders: Holders,
    /// By slot.
    blocks: Vec<Option<Block>>,
    failures: usize,
    segments: usize,
    line: u64,
    nanoseconds: Option<u64>,
}

impl History {
    pub(super) fn read(input: impl Read, other_lines: OtherLines) -> Result<Self> {
        let progress = output::progress("reading", None);
        let mut reader = Reader::new(input, other_lines)?.with_details();
        let mut builder = Builder::default();
        while let Some(event) = reader.next_event()? {
            builder.line = reader.line();
            builder.add(event, reader.stacks()).with_context(|| format!("line {}", reader.line()))?;
            if reader.totals().rows.is_multiple_of(4096) {
                progress.set_position(reader.totals().rows);
            }
        }
        let Builder { journal, mut places, holders, blocks, nanoseconds, .. } = builder;
        for Block { change, .. } in blocks.into_iter().flatten() {
            places[usize::from(change.place)].leaks.add(change.holder, change.size);
        }
        let (totals, is_snapshot) = (reader.totals().clone(), reader.is_snapshot());
        let (notes, stacks) = reader.finish();
        Ok(Self { journal, places, holders, stacks, totals, notes, is_snapshot, has_times: nanoseconds.is_some() })
    }

    /// The indices of the places, in the order in which they are shown.
    pub(super) fn place_order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.places.len()).collect();
        order.sort_by_key(|&index| self.places[index].place);
        order
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        [self.notes.remarks(), self.holders.remarks()].concat()
    }
}

impl Builder {
    fn add(&mut self, event: Event, stacks: &Stacks) -> Result<()> {
        if let Event::Step { detail, .. } | Event::Failure(_, detail) = &event {
            self.nanoseconds = self.nanoseconds.max(detail.nanoseconds);
        }
        match event {
            Event::Step { step: Step { slot, place: None, .. }, .. } => self.free(slot),
            Event::Step { step: Step { slot, size, place: Some(place), .. }, address, detail } => {
                let holder = self.holders.of_block(size, detail.stack, stacks);
                let change = Change { holder, ..self.change(Action::Allocate, place, address, size)? };
                self.allocate(slot, change, detail.stack)
            }
            Event::Failure(failure, detail) => self.fail(failure, detail, stacks),
            Event::Label { slot, text } => self.label(slot, &text),
            Event::Left { slot } => {
                live(&mut self.blocks, slot).is_left = true;
                Ok(())
            }
            Event::Segment(change) => self.change_segments(change),
        }
    }

    fn allocate(&mut self, slot: u32, change: Change, stack: Option<StackId>) -> Result<()> {
        let (position, place) = self.write(change)?;
        place.steps += 1;
        place.live.add(change.size);
        place.most_blocks = place.most_blocks.max(place.live.blocks);
        if place.live.bytes > place.most_bytes {
            (place.most_bytes, place.peak) = (place.live.bytes, position);
        }
        self.blocks.resize_with(self.blocks.len().max(slot as usize + 1), || None);
        self.blocks[slot as usize] = Some(Block { change, unlabelled_at: Some(position), stack, is_left: false });
        Ok(())
    }

    fn free(&mut self, slot: u32) -> Result<()> {
        let Block { change, is_left, .. } = self.blocks[slot as usize].take().expect("only live slots are freed");
        let (_, place) = self.write(Change { action: Action::Free, ..change })?;
        place.steps += 1;
        place.live.remove(change.size);
        if is_left {
            place.leaks.add(change.holder, change.size);
        }
        Ok(())
    }

    fn fail(&mut self, Failure { size, place, .. }: Failure, detail: Detail, stacks: &Stacks) -> Result<()> {
        if self.failures < MAX_FAILURES {
            self.failures += 1;
            let caller = self.holders.of_block(size, detail.stack, stacks);
            let change = self.change(Action::Fail, place, 0, size)?;
            let (position, place) = self.write(change)?;
            place.failures.push(FailedRequest { position, size, caller, detail });
        }
        Ok(())
    }

    /// A program can label a block only once it has it, so the first label counts from the allocation on.
    fn label(&mut self, slot: u32, text: &str) -> Result<()> {
        let block = live(&mut self.blocks, slot);
        let before = block.change;
        block.change.holder = self.holders.of_label(text, before.size, block.stack);
        let after = block.change;
        if let Some(position) = block.unlabelled_at.take() {
            return self.journal.replace(position, after);
        }
        self.write(Change { action: Action::Disown, ..before })?;
        self.write(Change { action: Action::Adopt, ..after }).map(drop)
    }

    fn change_segments(&mut self, SegmentChange { base, size, place, is_release }: SegmentChange) -> Result<()> {
        let change = self.change(if is_release { Action::Release } else { Action::Reserve }, place, base, size)?;
        let (_, place) = self.write(change)?;
        let before = place.segments.len();
        if is_release {
            place.segments.release(base, size)
        } else {
            place.segments.add(base, size)
        }
        let after = place.segments.len();
        place.most_segments = place.most_segments.max(after as u64);
        place.peak_reserved = place.peak_reserved.max(Some(place.segments.bytes()));
        self.segments = self.segments + after - before;
        ensure!(self.segments <= MAX_LIVE_BLOCKS, "more than the limit of {MAX_LIVE_BLOCKS} segments are held at once");
        Ok(())
    }

    fn change(&mut self, action: Action, place: Place, address: u64, size: u64) -> Result<Change> {
        let index = self.places.iter().position(|known| known.place == place).unwrap_or(self.places.len());
        if index == self.places.len() {
            ensure!(index < MAX_PLACES, "the trace has more than the limit of {MAX_PLACES} places");
            self.places.push(PlaceHistory { place, peak: u64::MAX, ..PlaceHistory::default() });
        }
        let (line, nanoseconds) = (self.line, self.nanoseconds.unwrap_or(0));
        Ok(Change { line, nanoseconds, address, size, holder: 0, place: index as u16, action })
    }

    /// Writes a change as happening now, and gives its position and its place.
    fn write(&mut self, change: Change) -> Result<(u64, &mut PlaceHistory)> {
        let position =
            self.journal.push(Change { line: self.line, nanoseconds: self.nanoseconds.unwrap_or(0), ..change })?;
        let place = &mut self.places[usize::from(change.place)];
        // A place in which nothing is ever live has its peak at its first change.
        (place.peak, place.last) = (place.peak.min(position), position);
        Ok((position, place))
    }
}

fn live(blocks: &mut [Option<Block>], slot: u32) -> &mut Block {
    blocks[slot as usize].as_mut().expect("events name only live slots")
}
