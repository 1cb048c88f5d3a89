//! Reads the records of a trace that is CSV text.

use std::io::Read;

use super::annotations::Annotations;
use super::columns::Columns;
use super::notes::OpenEnd;
use super::rows::Rows;
use super::{Error, Notes, OtherLines, Problem, Record, Row, Stacks, Verb};

pub(super) struct Table<'a> {
    rows: Rows<'a>,
    columns: Columns,
    /// `None` while details are passed over.
    annotations: Option<Annotations>,
}

impl<'a> Table<'a> {
    /// Reads up to the header.
    pub(super) fn new(text: impl Read + 'a, other_lines: OtherLines) -> Result<Self, Error> {
        let mut rows = Rows::new(text, other_lines);
        let columns = Columns::find(&mut rows)?;
        Ok(Self { rows, columns, annotations: None })
    }

    pub(super) fn read_details(&mut self) {
        self.annotations = Some(Annotations::default());
    }

    pub(super) fn line(&self) -> u64 {
        self.rows.line()
    }

    /// The next record, or `None` at the end of the text.
    pub(super) fn next(&mut self, notes: &mut Notes, stacks: &mut Stacks) -> Result<Option<Record>, Error> {
        while self.rows.advance()? {
            let line = self.line();
            let record = match (self.rows.annotation(), &mut self.annotations) {
                (Some(text), Some(annotations)) => annotations.read(text, stacks, || notes.add_faulty_detail(line)),
                (Some(_), None) => Ok(None),
                (None, _) => self.read_row(notes).map(|row| row.map(|row| Record::Row(self.detailed(row, notes)))),
            };
            if let Some(record) = record.map_err(|problem| Error { line, problem })? {
                return Ok(Some(record));
            }
        }
        notes.incomplete = self.rows.is_marked_incomplete();
        Ok(None)
    }

    /// The current row, unless the line is empty, skipped or cut off.
    fn read_row(&mut self, notes: &mut Notes) -> Result<Option<Row>, Problem> {
        let (row, line) = (self.columns.read(&self.rows), self.rows.line());
        if row.as_ref().is_err_and(Problem::is_other_line) && self.rows.skips_other_lines() {
            notes.other_lines += 1;
            return Ok(None);
        }
        if self.rows.lacks_line_end() && !matches!(row, Ok(None)) {
            if self.columns.looks_cut(&self.rows, row.as_ref().err()) {
                notes.open_end = Some(OpenEnd::Cut(line));
                return Ok(None);
            }
            let ends_in_size =
                matches!(&row, Ok(Some(row)) if row.verb == Verb::Allocate) && self.columns.ends_in_size(&self.rows);
            notes.open_end = ends_in_size.then_some(OpenEnd::InSize(line));
        }
        if matches!(row, Ok(Some(_))) {
            self.columns.note_whole_row(&self.rows);
        }
        row
    }

    fn detailed(&mut self, row: Row, notes: &mut Notes) -> Row {
        let Some(annotations) = &self.annotations else { return row };
        let (mut detail, stack) = self.columns.read_details(&self.rows);
        if let Some(number) = stack {
            detail.stack = number.ok().and_then(|number| annotations.stack(number));
            if detail.stack.is_none() {
                notes.add_faulty_detail(self.rows.line());
            }
        }
        Row { detail, ..row }
    }
}
