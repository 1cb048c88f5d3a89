//! Reads the records of a trace that is CSV text.

use std::io::Read;

use super::annotations::Annotations;
use super::columns::Columns;
use super::notes::OpenEnd;
use super::rows::Rows;
use super::shape::{Fit, Shape};
use super::{Error, Notes, OtherLines, Record, Row, Stacks};

pub(super) struct Table<'a> {
    rows: Rows<'a>,
    columns: Columns,
    shape: Shape,
    /// The line of the last record.
    line: u64,
    /// Set if `rows` has already been advanced past that record, to whether there was more.
    looked_ahead: Option<bool>,
    /// `None` while details are passed over.
    annotations: Option<Annotations>,
}

impl<'a> Table<'a> {
    /// Reads up to the header.
    pub(super) fn new(text: impl Read + 'a, other_lines: OtherLines) -> Result<Self, Error> {
        let mut rows = Rows::new(text, other_lines);
        let columns = Columns::find(&mut rows)?;
        Ok(Self { line: rows.line(), rows, columns, shape: Shape::default(), looked_ahead: None, annotations: None })
    }

    pub(super) fn read_details(&mut self) {
        self.annotations = Some(Annotations::default());
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    /// The next record, or `None` at the end of the text.
    pub(super) fn next(&mut self, notes: &mut Notes, stacks: &mut Stacks) -> Result<Option<Record>, Error> {
        while self.advance()? {
            let line = self.line;
            let record = match (self.rows.annotation(), &mut self.annotations) {
                (Some(text), Some(annotations)) => annotations
                    .read(text, stacks, || notes.add_faulty_detail(line))
                    .map_err(|problem| Error { line, problem })?,
                (Some(_), None) => None,
                (None, _) => self.read_row(notes)?.map(Record::Row),
            };
            if record.is_some() {
                return Ok(record);
            }
        }
        notes.incomplete = self.rows.is_marked_incomplete();
        Ok(None)
    }

    fn advance(&mut self) -> Result<bool, Error> {
        let has_more = self.looked_ahead.take().map_or_else(|| self.rows.advance(), Ok)?;
        self.line = self.rows.line();
        Ok(has_more)
    }

    /// The current row, unless the line is empty, skipped or cut off.
    fn read_row(&mut self, notes: &mut Notes) -> Result<Option<Row>, Error> {
        let Some(mut read) = self.columns.read(&self.rows).transpose() else { return Ok(None) };
        let (line, fit) = (self.line, self.shape.fit(&self.columns, &self.rows, &read));
        let is_skipped = fit == Fit::OtherLine || fit == Fit::Stump && self.rows.skips_other_lines();
        if !is_skipped && fit != Fit::Cut {
            read = read.map(|row| self.take_in(row, notes));
        }
        match fit {
            Fit::Cut | Fit::Stump | Fit::Garbled if self.is_last_row(notes)? => {
                notes.open_end = Some(OpenEnd::Cut(line));
                return Ok(None);
            }
            _ if is_skipped => {
                notes.other_lines += 1;
                return Ok(None);
            }
            Fit::OpenIn(part) => notes.open_end = Some(OpenEnd::In(line, part)),
            Fit::Short if self.is_last_row(notes)? => notes.add_short_row(line),
            Fit::Stump => notes.add_short_row(line),
            _ => {}
        }
        read.map(Some).map_err(|problem| Error { line, problem })
    }

    /// Whether only empty and skipped lines follow. This moves `rows` on to the first line that is neither.
    fn is_last_row(&mut self, notes: &mut Notes) -> Result<bool, Error> {
        let mut has_more = self.rows.advance()?;
        while has_more && self.rows.annotation().is_none() {
            match self.columns.read(&self.rows).transpose() {
                None => {}
                Some(read) if self.shape.fit(&self.columns, &self.rows, &read) == Fit::OtherLine => {
                    notes.other_lines += 1;
                }
                Some(_) => break,
            }
            has_more = self.rows.advance()?;
        }
        self.looked_ahead = Some(has_more);
        Ok(!has_more)
    }

    /// Learns from the current row, and adds its details if those are wanted.
    fn take_in(&mut self, row: Row, notes: &mut Notes) -> Row {
        self.shape.learn(&self.columns, &self.rows, &row);
        if self.columns.has_unknown_device(&self.rows) {
            notes.add_unknown_device(self.line);
        }
        let Some(annotations) = &self.annotations else { return row };
        let (mut detail, stack) = self.columns.read_details(&self.rows);
        if let Some(number) = stack {
            detail.stack = number.ok().and_then(|number| annotations.stack(number));
            if detail.stack.is_none() {
                notes.add_faulty_detail(self.line);
            }
        }
        Row { detail, ..row }
    }
}
