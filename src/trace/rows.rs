//! Splits a trace into rows and cells, in bounded memory, and knows the line on which each row starts.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};

use csv_core::{ReadRecordResult, ReaderBuilder};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Error, MAX_ROW_BYTES, OtherLines, Problem, annotations};

/// How the recorder ends a file that it cannot write any further.
const INCOMPLETE: &[u8] = b"# incomplete:";

pub(super) struct Rows<'a> {
    text: Box<dyn BufRead + 'a>,
    /// The last line read, which ends in `\n` whatever it ended in before.
    line: Vec<u8>,
    lines_read: u64,
    ended_in_return: bool,
    lacks_line_end: bool,
    has_open_quote: bool,
    marked_incomplete: bool,
    other_lines: OtherLines,
    row_start: u64,
    parser: csv_core::Reader,
    /// The row's cells, unquoted and back to back, and where each of them ends.
    cells: Box<[u8]>,
    ends: Box<[usize]>,
    count: usize,
}

impl<'a> Rows<'a> {
    pub(super) fn new(bytes: impl Read + 'a, other_lines: OtherLines) -> Self {
        Self {
            text: Box::new(BufReader::new(DecodeReaderBytesBuilder::new().build(bytes))),
            line: Vec::new(),
            lines_read: 0,
            ended_in_return: false,
            lacks_line_end: false,
            has_open_quote: false,
            marked_incomplete: false,
            other_lines,
            row_start: 1,
            parser: csv_core::Reader::new(),
            cells: vec![0; MAX_ROW_BYTES + 2].into(),
            ends: vec![0; MAX_ROW_BYTES + 2].into(),
            count: 0,
        }
    }

    /// The line on which the current row starts.
    pub(super) fn line(&self) -> u64 {
        self.row_start
    }

    /// Whether the input ended within the current row.
    pub(super) fn lacks_line_end(&self) -> bool {
        self.lacks_line_end
    }

    /// Whether the current row stops within a quoted cell.
    pub(super) fn has_open_quote(&self) -> bool {
        self.has_open_quote
    }

    pub(super) fn ends_in_quote(&self) -> bool {
        self.line.ends_with(b"\"\n")
    }

    pub(super) fn is_marked_incomplete(&self) -> bool {
        self.marked_incomplete
    }

    pub(super) fn skips_other_lines(&self) -> bool {
        self.other_lines == OtherLines::Skip
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    /// How many cells the current row has up to its last that is not empty.
    pub(super) fn filled(&self) -> usize {
        (0..self.count).rposition(|index| !self.cell(index).is_empty()).map_or(0, |last| last + 1)
    }

    /// A cell of the current row without the spaces and quotes around it. Cells past the last are empty.
    pub(super) fn cell(&self, index: usize) -> Cow<'_, str> {
        if index >= self.count {
            return Cow::Borrowed("");
        }
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        match String::from_utf8_lossy(&self.cells[start..self.ends[index]]) {
            Cow::Borrowed(text) => Cow::Borrowed(bare(text)),
            Cow::Owned(text) => Cow::Owned(bare(&text).to_owned()),
        }
    }

    /// Moves to the next line, to be split by [`Self::split_line`]. Returns false at the end.
    pub(super) fn advance_line(&mut self) -> Result<bool, Error> {
        self.row_start = self.lines_read + 1;
        self.read_line().map_err(|problem| Error { line: self.row_start, problem })
    }

    /// Whether the current line holds `byte`.
    pub(super) fn line_contains(&self, byte: u8) -> bool {
        self.line.contains(&byte)
    }

    /// Takes the current line for a whole row with this separator, which later rows then use too.
    pub(super) fn split_line(&mut self, separator: u8) {
        self.parser = ReaderBuilder::new().delimiter(separator).build();
        let (result, _, _, count) = self.parser.read_record(&self.line, &mut self.cells, &mut self.ends);
        self.count = if result == ReadRecordResult::Record { count } else { 0 };
    }

    /// The current line's words from its keyword on, if it is an annotation and no row.
    pub(super) fn annotation(&self) -> Option<&[u8]> {
        if self.count == 0 { annotations::find(&self.line) } else { None }
    }

    /// Moves to the next row or annotation, past empty lines and other comments. Returns false at the end.
    pub(super) fn advance(&mut self) -> Result<bool, Error> {
        while self.advance_line()? {
            self.marked_incomplete |= self.line.starts_with(INCOMPLETE);
            if annotations::find(&self.line).is_some() {
                self.count = 0;
                return Ok(true);
            }
            if !is_blank_or_comment(&self.line) {
                return self.finish_row().map(|()| true).map_err(|problem| Error { line: self.row_start, problem });
            }
        }
        Ok(false)
    }

    /// Splits the current line, and the following ones for as long as a quoted cell goes on.
    fn finish_row(&mut self) -> Result<(), Problem> {
        let (mut length, mut written) = (self.line.len(), 0);
        (self.count, self.has_open_quote) = (0, false);
        loop {
            let (result, _, bytes, cells) =
                self.parser.read_record(&self.line, &mut self.cells[written..], &mut self.ends[self.count..]);
            written += bytes;
            self.count += cells;
            if result == ReadRecordResult::Record {
                return Ok(());
            }
            // Among a program's other lines, a stray quote must not swallow the rows that follow.
            let is_cut = self.lacks_line_end && self.lines_read == self.row_start;
            if self.skips_other_lines() || is_cut {
                self.has_open_quote = true;
                self.parser.reset();
                (self.ends[self.count], self.count) = (written, self.count + 1);
                return Ok(());
            }
            if !self.read_line()? {
                return Err(Problem::OpenQuote);
            }
            length += self.line.len();
            if length > MAX_ROW_BYTES {
                return Err(Problem::OpenQuote);
            }
        }
    }

    /// Reads a line that ends in `\n`, `\r\n`, `\r` or the end of the input.
    fn read_line(&mut self) -> Result<bool, Problem> {
        self.line.clear();
        loop {
            let available = self.text.fill_buf()?;
            if std::mem::take(&mut self.ended_in_return) && available.first() == Some(&b'\n') {
                self.text.consume(1);
                continue;
            }
            if available.is_empty() && self.line.is_empty() {
                return Ok(false);
            }
            let end = available.iter().position(|&byte| byte == b'\n' || byte == b'\r');
            let is_complete = end.is_some() || available.is_empty();
            self.ended_in_return = end.is_some_and(|end| available[end] == b'\r');
            self.line.extend_from_slice(&available[..end.unwrap_or(available.len())]);
            let used = end.map_or(available.len(), |end| end + 1);
            self.text.consume(used);
            if self.line.len() > MAX_ROW_BYTES {
                if !self.skips_other_lines() {
                    return Err(Problem::RowTooLong);
                }
                self.line.truncate(MAX_ROW_BYTES);
            }
            if is_complete {
                self.lacks_line_end = end.is_none();
                self.line.push(b'\n');
                self.lines_read += 1;
                return Ok(true);
            }
        }
    }
}

/// A comment starts with `#`. So do a spreadsheet's error values and overfull cells, whose rows must not vanish.
fn is_blank_or_comment(line: &[u8]) -> bool {
    let line = line.trim_ascii_start();
    let marks = line.iter().take_while(|&&byte| byte == b'#').count();
    let rest = &line[marks..];
    let is_error_value = ["DIV/0!", "N/A", "NAME?", "NULL!", "NUM!", "REF!", "VALUE!"]
        .iter()
        .any(|value| rest.starts_with(value.as_bytes()));
    let is_overfull = marks > 2 && matches!(rest.first(), Some(b',' | b';' | b'\t' | b'|'));
    line.is_empty() || marks > 0 && !is_error_value && !is_overfull
}

/// Strips spaces, quotes that follow a space, and the marks that make a spreadsheet keep text: `'text`, `="text"`.
fn bare(cell: &str) -> &str {
    let cell = cell.strip_prefix("=\"").unwrap_or(cell);
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\u{feff}'))
}
