//! Reads an allocation trace as a stream of steps in which every free names a live block.
//!
//! Memory use follows the number of live blocks, never the length of the input. This module imports nothing from the
//! rest of the program, so that a fuzz target can include it by path.

mod columns;
mod error;
mod notes;
mod numbers;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::io::Read;

use columns::{Columns, Row, Verb};
pub(crate) use error::{Error, Problem};
pub(crate) use notes::Notes;
use notes::{Failure, OpenEnd};
use rows::Rows;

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

/// Turns the rows of a trace into steps.
pub(crate) struct Reader<'a> {
    rows: Rows<'a>,
    columns: Columns,
    /// The slot and size of each live block, by its pointer.
    live: HashMap<u64, (u32, u64)>,
    /// How many live blocks of no bytes have each pointer. They may share it with each other and with a real block.
    empty: HashMap<u64, u64>,
    vacant_slots: Vec<u32>,
    max_live_blocks: usize,
    requested: u64,
    totals: Totals,
    notes: Notes,
}

impl<'a> Reader<'a> {
    /// Reads up to the header of a plain or gzip trace.
    pub(crate) fn new(input: impl Read + 'a, other_lines: OtherLines) -> Result<Self, Error> {
        let mut rows = Rows::new(input, other_lines)?;
        let columns = Columns::find(&mut rows)?;
        Ok(Self {
            rows,
            columns,
            live: HashMap::new(),
            empty: HashMap::new(),
            vacant_slots: Vec::new(),
            max_live_blocks: MAX_LIVE_BLOCKS,
            requested: 0,
            totals: Totals::default(),
            notes: Notes::default(),
        })
    }

    pub(crate) fn totals(&self) -> &Totals {
        &self.totals
    }

    pub(crate) fn into_notes(mut self) -> Notes {
        self.notes.incomplete = self.rows.is_marked_incomplete();
        self.notes
    }

    /// The next row, unless the line is empty, skipped or cut off.
    fn read_row(&mut self) -> Result<Option<Row>, Problem> {
        let (row, line) = (self.columns.read(&self.rows), self.rows.line());
        if row.as_ref().is_err_and(Problem::is_other_line) && self.rows.skips_other_lines() {
            self.notes.other_lines += 1;
            return Ok(None);
        }
        if self.rows.lacks_line_end() && !matches!(row, Ok(None)) {
            if self.columns.looks_cut(&self.rows, row.as_ref().err()) {
                self.notes.open_end = Some(OpenEnd::Cut(line));
                return Ok(None);
            }
            let ends_in_size =
                matches!(&row, Ok(Some(row)) if row.verb == Verb::Allocate) && self.columns.ends_in_size(&self.rows);
            self.notes.open_end = ends_in_size.then_some(OpenEnd::InSize(line));
        }
        if matches!(row, Ok(Some(_))) {
            self.columns.note_whole_row(&self.rows);
        }
        row
    }

    /// The next step, or `None` at the end of the trace.
    pub(crate) fn next_step(&mut self) -> Result<Option<Step>, Error> {
        while self.rows.advance()? {
            let line = self.rows.line();
            let at_line = |problem| Error { line, problem };
            let Some(row) = self.read_row().map_err(at_line)? else { continue };
            self.totals.rows += 1;
            let step = match row.verb {
                Verb::Allocate => self.allocate(&row, line),
                Verb::Free => self.free(&row, line),
                Verb::Failure => {
                    let size = row.size.filter(|&size| size != 0);
                    size.into_iter().for_each(|size| self.notes.add_failure(Failure { line, size, place: row.place }));
                    Ok(None)
                }
            };
            match step.map_err(at_line)? {
                Some(step) => return Ok(Some(step)),
                None => self.totals.skipped_rows += 1,
            }
        }
        Ok(None)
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
        let Entry::Vacant(entry) = self.live.entry(row.pointer) else {
            return Err(Problem::AlreadyLive(row.pointer));
        };
        self.requested = self.requested.checked_add(size).ok_or(Problem::TooManyLiveBytes)?;
        let slot = self.vacant_slots.pop().unwrap_or(next_slot);
        entry.insert((slot, size));
        self.totals.allocations += 1;
        self.totals.peak_requested = self.totals.peak_requested.max(self.requested);
        self.totals.peak_live_blocks = self.totals.peak_live_blocks.max(self.live.len() as u64);
        Ok(Some(Step { line, slot, size, place: Some(row.place) }))
    }

    fn free(&mut self, row: &Row, line: u64) -> Result<Option<Step>, Problem> {
        if row.size == Some(0) && self.forget_empty(row.pointer) {
            return Ok(None);
        }
        let Some((slot, size)) = self.live.remove(&row.pointer) else {
            let is_harmless = self.forget_empty(row.pointer) || row.pointer == 0;
            return if is_harmless { Ok(None) } else { Err(Problem::NotLive(row.pointer)) };
        };
        self.vacant_slots.push(slot);
        self.requested -= size;
        self.totals.frees += 1;
        Ok(Some(Step { line, slot, size, place: None }))
    }

    /// Drops one empty block with this pointer, and says whether there was one.
    fn forget_empty(&mut self, pointer: u64) -> bool {
        let Entry::Occupied(mut count) = self.empty.entry(pointer) else { return false };
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
        true
    }
}
