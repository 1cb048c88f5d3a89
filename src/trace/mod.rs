//! Reads an allocation trace as a stream of steps in which every free names a live block.
//!
//! Memory use follows the number of live blocks, never the length of a table; a snapshot is read whole. This module
//! imports nothing from the rest of the program, so that a fuzz target can include it by path.

mod annotations;
mod columns;
mod error;
mod input;
mod notes;
mod numbers;
mod places;
mod rows;
mod segments;
mod shape;
mod snapshot;
mod stacks;
mod table;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
use std::io::Read;
use std::{fmt, vec};

pub(crate) use error::{Error, Problem};
use foldhash::HashMap;
use input::Input;
pub(crate) use notes::{Failure, MAX_FAILURES, Notes};
use notes::{OpenEnd, Part};
pub(crate) use segments::Segments;
pub(crate) use stacks::{Frame, Module, StackId, Stacks};
use table::Table;

/// The longest row, in bytes of UTF-8.
pub(crate) const MAX_ROW_BYTES: usize = 64 << 10;
/// The most blocks that may be live at once.
pub(crate) const MAX_LIVE_BLOCKS: usize = 4_000_000;
/// The header must be among this many lines at the start.
pub(crate) const MAX_TITLE_LINES: u64 = 1_000;

/// The kind of memory that a block was asked from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    #[default]
    Device,
    Host,
    Shared,
    SharedReadOnly,
}

/// A kind of memory, and the recording program's number for the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) kind: Kind,
    pub(crate) device: u16,
}

impl Place {
    pub(crate) fn has_device(self) -> bool {
        self.kind != Kind::Host
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Host => write!(f, "host"),
            Kind::Device => write!(f, "device:{}", self.device),
            Kind::Shared => write!(f, "shared:{}", self.device),
            Kind::SharedReadOnly => write!(f, "shared_read_only:{}", self.device),
        }
    }
}

impl serde::Serialize for Place {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What is done about a line that is no row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OtherLines {
    Refuse,
    Skip,
}

/// An allocation or a free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    pub(crate) line: u64,
    /// Stands for the pointer. Slots are dense: each is below the peak number of live blocks.
    pub(crate) slot: u32,
    /// The block's size as it was allocated, which is never 0.
    pub(crate) size: u64,
    /// Where to allocate, or `None` for a free.
    pub(crate) place: Option<Place>,
}

/// What the rows read so far add up to.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub(crate) struct Totals {
    /// Always `allocations + frees + skipped_rows`.
    pub(crate) rows: u64,
    pub(crate) allocations: u64,
    pub(crate) frees: u64,
    /// Rows that move no memory: failed allocations, empty blocks and frees of null.
    pub(crate) skipped_rows: u64,
    pub(crate) peak_requested: u64,
    pub(crate) peak_live_blocks: u64,
}

/// What a row tells besides its step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Detail {
    pub(crate) nanoseconds: Option<u64>,
    pub(crate) thread: Option<u64>,
    pub(crate) queue: Option<u64>,
    pub(crate) stack: Option<StackId>,
}

/// Memory that the recorded allocator took from its driver, or gave back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SegmentChange {
    pub(crate) base: u64,
    pub(crate) size: u64,
    pub(crate) place: Place,
    pub(crate) is_release: bool,
}

/// Anything that happens in a trace. Each slot that it names is live.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Step {
        step: Step,
        address: u64,
        detail: Detail,
    },
    Failure(Failure, Detail),
    Label {
        slot: u32,
        text: String,
    },
    /// The block's context has ended, so its free is not the program's.
    Left {
        slot: u32,
    },
    Segment(SegmentChange),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Allocate,
    Free,
    Failure,
}

/// Names a block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pointer {
    /// Set where the address is not enough: in a snapshot, whose devices' histories start at different times, and for
    /// a block of a table whose address was already live on another device.
    device: Option<u16>,
    address: u64,
}

impl From<u64> for Pointer {
    fn from(address: u64) -> Self {
        Self { device: None, address }
    }
}

struct LiveBlock {
    slot: u32,
    size: u64,
    place: Place,
}

struct Row {
    verb: Verb,
    pointer: Pointer,
    size: Option<u64>,
    place: Place,
    detail: Detail,
}

/// An event as a file has it, before it is checked against the live blocks.
enum Record {
    Row(Row),
    Label(Pointer, String),
    Left(Pointer),
    Segment(SegmentChange),
}

enum Source<'a> {
    Table(Box<Table<'a>>),
    Snapshot(vec::IntoIter<Record>),
}

/// Turns the records of a trace into events.
pub(crate) struct Reader<'a> {
    source: Source<'a>,
    line: u64,
    live: HashMap<Pointer, LiveBlock>,
    /// How many live blocks of no bytes have each pointer. They may share it with each other and with a real block.
    empty: HashMap<Pointer, u64>,
    vacant_slots: Vec<u32>,
    max_live_blocks: usize,
    requested: u64,
    totals: Totals,
    notes: Notes,
    stacks: Stacks,
}

impl<'a> Reader<'a> {
    /// Reads up to the header of a table, or the whole of a snapshot. Either may be in gzip.
    pub(crate) fn new(input: impl Read + 'a, other_lines: OtherLines) -> Result<Self, Error> {
        let mut stacks = Stacks::default();
        let source = match input::recognize(input).map_err(|problem| Error { line: 1, problem })? {
            Input::Text(text) => Source::Table(Box::new(Table::new(text, other_lines)?)),
            Input::Pickle(pickle) => {
                let records = snapshot::read(pickle, &mut stacks).map_err(|problem| Error { line: 0, problem })?;
                Source::Snapshot(records.into_iter())
            }
        };
        Ok(Self {
            source,
            line: 0,
            live: HashMap::default(),
            empty: HashMap::default(),
            vacant_slots: Vec::new(),
            max_live_blocks: MAX_LIVE_BLOCKS,
            requested: 0,
            totals: Totals::default(),
            notes: Notes::default(),
            stacks,
        })
    }

    /// Also reads a table's times, stacks, labels and segments, which are otherwise passed over.
    pub(crate) fn with_details(mut self) -> Self {
        if let Source::Table(table) = &mut self.source {
            table.read_details();
        }
        self
    }

    pub(crate) fn is_snapshot(&self) -> bool {
        matches!(self.source, Source::Snapshot(_))
    }

    /// The line of the last event. A snapshot has no lines, so its events are counted instead.
    pub(crate) fn line(&self) -> u64 {
        self.line
    }

    pub(crate) fn totals(&self) -> &Totals {
        &self.totals
    }

    /// The stacks of the events so far.
    pub(crate) fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    pub(crate) fn into_notes(self) -> Notes {
        self.finish().0
    }

    pub(crate) fn finish(self) -> (Notes, Stacks) {
        (self.notes, self.stacks)
    }

    /// The next step, or `None` at the end of the trace.
    pub(crate) fn next_step(&mut self) -> Result<Option<Step>, Error> {
        while let Some(event) = self.next_event()? {
            if let Event::Step { step, .. } = event {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }

    /// The next event, or `None` at the end of the trace.
    pub(crate) fn next_event(&mut self) -> Result<Option<Event>, Error> {
        while let Some(record) = self.next_record()? {
            let event = match record {
                Record::Row(row) => self.apply(&row).map_err(|problem| Error { line: self.line, problem })?,
                Record::Label(pointer, text) => self.slot_of(pointer).map(|slot| Event::Label { slot, text }),
                Record::Left(pointer) => self.slot_of(pointer).map(|slot| Event::Left { slot }),
                Record::Segment(change) => Some(Event::Segment(change)),
            };
            if event.is_some() {
                return Ok(event);
            }
        }
        Ok(None)
    }

    fn next_record(&mut self) -> Result<Option<Record>, Error> {
        let (record, line) = match &mut self.source {
            Source::Table(table) => (table.next(&mut self.notes, &mut self.stacks)?, table.line()),
            Source::Snapshot(records) => (records.next(), self.line + 1),
        };
        self.line = line;
        Ok(record)
    }

    fn slot_of(&mut self, pointer: Pointer) -> Option<u32> {
        let slot = self.live.get(&pointer).map(|block| block.slot);
        if slot.is_none() && !self.empty.contains_key(&pointer) {
            self.notes.add_faulty_detail(self.line);
        }
        slot
    }

    fn apply(&mut self, row: &Row) -> Result<Option<Event>, Problem> {
        let line = self.line;
        let step = match row.verb {
            Verb::Allocate => self.allocate(row, line),
            Verb::Free => self.free(row, line),
            Verb::Failure => Ok(None),
        };
        // What may have been cut, and makes no sense as it stands, was cut.
        if let (Err(Problem::NotLive(_)), Some(OpenEnd::In(_, Part::Pointer)))
        | (Err(Problem::AlreadyLive(_)), Some(OpenEnd::In(_, Part::Action | Part::Pointer | Part::Device))) =
            (&step, self.notes.open_end)
        {
            self.notes.open_end = Some(OpenEnd::Cut(line));
            return Ok(None);
        }
        let step = step?;
        self.totals.rows += 1;
        if let Some(step) = step {
            return Ok(Some(Event::Step { step, address: row.pointer.address, detail: row.detail }));
        }
        self.totals.skipped_rows += 1;
        let Some(size) = row.size.filter(|&size| size != 0 && row.verb == Verb::Failure) else { return Ok(None) };
        let failure = Failure { line, size, place: row.place };
        self.notes.add_failure(failure);
        Ok(Some(Event::Failure(failure, row.detail)))
    }

    /// The name under which the row's block is live, or will be.
    fn name_of(&self, row: &Row) -> Pointer {
        let on_device = Pointer { device: Some(row.place.device), ..row.pointer };
        let is_elsewhere = |block: &LiveBlock| block.place.has_device() && block.place.device != row.place.device;
        let is_taken = row.verb == Verb::Allocate && self.live.get(&row.pointer).is_some_and(is_elsewhere);
        if row.place.has_device() && (is_taken || self.live.contains_key(&on_device)) { on_device } else { row.pointer }
    }

    fn allocate(&mut self, row: &Row, line: u64) -> Result<Option<Step>, Problem> {
        let size = row.size.ok_or(Problem::EmptyCell("Size"))?;
        if self.live.len() + self.empty.len() >= self.max_live_blocks {
            return Err(Problem::TooManyLiveBlocks(self.max_live_blocks));
        }
        if size == 0 {
            *self.empty.entry(row.pointer).or_default() += 1;
            return Ok(None);
        }
        let next_slot = self.live.len() as u32;
        let Entry::Vacant(entry) = self.live.entry(self.name_of(row)) else {
            return Err(Problem::AlreadyLive(row.pointer.address));
        };
        self.requested = self.requested.checked_add(size).ok_or(Problem::TooManyLiveBytes)?;
        let slot = self.vacant_slots.pop().unwrap_or(next_slot);
        entry.insert(LiveBlock { slot, size, place: row.place });
        self.totals.allocations += 1;
        self.totals.peak_requested = self.totals.peak_requested.max(self.requested);
        self.totals.peak_live_blocks = self.totals.peak_live_blocks.max(self.live.len() as u64);
        Ok(Some(Step { line, slot, size, place: Some(row.place) }))
    }

    fn free(&mut self, row: &Row, line: u64) -> Result<Option<Step>, Problem> {
        if row.size == Some(0) && self.forget_empty(row.pointer) {
            return Ok(None);
        }
        let Some(LiveBlock { slot, size, .. }) = self.live.remove(&self.name_of(row)) else {
            let is_harmless = self.forget_empty(row.pointer) || row.pointer.address == 0;
            return if is_harmless { Ok(None) } else { Err(Problem::NotLive(row.pointer.address)) };
        };
        self.vacant_slots.push(slot);
        self.requested -= size;
        self.totals.frees += 1;
        Ok(Some(Step { line, slot, size, place: None }))
    }

    /// Drops one empty block with this pointer, and says whether there was one.
    fn forget_empty(&mut self, pointer: Pointer) -> bool {
        let Entry::Occupied(mut count) = self.empty.entry(pointer) else { return false };
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
        true
    }
}
