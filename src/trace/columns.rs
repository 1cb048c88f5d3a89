//! Finds the header, and reads the cells of a row by the columns that it names.

use super::numbers::{self, SizeStyle};
use super::rows::Rows;
use super::{Detail, Error, Kind, MAX_TITLE_LINES, Place, Problem, Row, Verb};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const NAMES: [&str; 5] = ["Action", "Pointer", "Size", "Place", "Device ID"];
/// What RMM called them until 2020. They count only in a header that lacks the usual name.
const OLD_NAMES: [&str; 2] = ["Event Type", "Address"];
const DETAIL_NAMES: [&str; 4] = ["Nanoseconds", "Thread", "Queue", "Stack"];

pub(super) struct Columns {
    action: usize,
    pointer: usize,
    size: usize,
    place: Option<usize>,
    device: Option<usize>,
    details: [Option<usize>; DETAIL_NAMES.len()],
    width: usize,
    /// The fewest cells, up to the last that is filled, that any row has had.
    least_filled: Option<usize>,
    size_style: SizeStyle,
    /// Apart from that of the sizes, which no detail may change.
    detail_style: SizeStyle,
}

impl Columns {
    /// Skips titles up to the first line that names the columns, and leaves `rows` set to that line's separator.
    pub(super) fn find(rows: &mut Rows<'_>) -> Result<Self, Error> {
        let mut failure = Error { line: 1, problem: Problem::Empty };
        while rows.advance_line()? && (rows.line() <= MAX_TITLE_LINES || rows.skips_other_lines()) {
            if let Problem::Empty = failure.problem {
                failure.problem = Problem::NoHeader;
            }
            for separator in SEPARATORS {
                if !rows.line_contains(separator) {
                    continue;
                }
                rows.split_line(separator);
                match Self::from_header(rows, separator) {
                    Ok(Some(columns)) => return Ok(columns),
                    Ok(None) => {}
                    // This may yet be a title that happens to use the columns' names.
                    Err(problem) => failure = Error { line: rows.line(), problem },
                }
            }
        }
        Err(failure)
    }

    /// `None` if the row does not look like a header, and an error if it looks like a faulty one.
    fn from_header(rows: &Rows<'_>, separator: u8) -> Result<Option<Self>, Problem> {
        let mut found = [None; NAMES.len()];
        for index in 0..rows.len() {
            let cell = rows.cell(index);
            if let Some(column) = NAMES.iter().position(|name| is_heading(&cell, name))
                && found[column].replace(index).is_some()
            {
                return Err(Problem::RepeatedColumn(NAMES[column]));
            }
        }
        for (column, name) in found.iter_mut().zip(OLD_NAMES) {
            *column = column.or_else(|| (0..rows.len()).find(|&index| is_heading(&rows.cell(index), name)));
        }
        if found[..4].iter().flatten().count() < 2 {
            return Ok(None);
        }
        let required = |column: usize| found[column].ok_or(Problem::MissingColumn(NAMES[column]));
        Ok(Some(Self {
            action: required(0)?,
            pointer: required(1)?,
            size: required(2)?,
            place: found[3],
            device: found[4],
            details: DETAIL_NAMES.map(|name| (0..rows.len()).find(|&index| is_heading(&rows.cell(index), name))),
            width: rows.len(),
            least_filled: None,
            size_style: SizeStyle::for_separator(separator),
            detail_style: SizeStyle::for_separator(separator),
        }))
    }

    /// Reads the current row, unless it is empty or the header again.
    pub(super) fn read(&mut self, rows: &Rows<'_>) -> Result<Option<Row>, Problem> {
        let (action, pointer, size) = (rows.cell(self.action), rows.cell(self.pointer), rows.cell(self.size));
        let Some(verb) = verb(&action) else {
            let is_empty = (0..rows.len()).all(|index| rows.cell(index).is_empty());
            let is_header = [NAMES[0], OLD_NAMES[0]].iter().any(|name| is_heading(&action, name))
                && [NAMES[1], OLD_NAMES[1]].iter().any(|name| is_heading(&pointer, name));
            return match &*action {
                _ if is_empty || is_header => Ok(None),
                "" => Err(Problem::NoAction),
                action if spells(action, "realloc") => Err(Problem::Realloc),
                action => Err(Problem::BadAction(action.into())),
            };
        };
        // An unquoted 1,024 must not pass for 1.
        if (self.width..rows.len()).any(|index| !rows.cell(index).is_empty()) {
            return Err(Problem::ExtraCells { found: rows.len(), expected: self.width });
        }
        Ok(Some(Row {
            verb,
            pointer: if verb == Verb::Failure && pointer.is_empty() { 0 } else { numbers::pointer(&pointer)? }.into(),
            size: if size.is_empty() { None } else { Some(self.size_style.read(&size)?) },
            place: match (self.place, self.device.map(|index| rows.cell(index)).filter(|cell| !cell.is_empty())) {
                (Some(index), _) => place(&rows.cell(index))?,
                (None, Some(device)) => place(&format!("device:{device}"))?,
                (None, None) => Place::default(),
            },
            detail: Detail::default(),
        }))
    }

    /// The current row's details, and its cell of the `Stack` column as a number, unless that is empty.
    pub(super) fn read_details(&mut self, rows: &Rows<'_>) -> (Detail, Option<Result<u64, Problem>>) {
        let [time, thread, queue, stack] =
            self.details.map(|column| column.map(|index| rows.cell(index)).filter(|cell| !cell.is_empty()));
        let mut number = |cell: &str| self.detail_style.read(cell);
        // A spreadsheet rounds long times, which is no reason to lose them.
        let rounded = |cell: &str| cell.replace(',', ".").parse().ok().map(|time: f64| time as u64);
        let detail = Detail {
            nanoseconds: time.and_then(|cell| number(&cell).ok().or_else(|| rounded(&cell))),
            thread: thread.and_then(|cell| number(&cell).ok()),
            queue: queue.and_then(|cell| number(&cell).ok()),
            stack: None,
        };
        (detail, stack.map(|cell| number(&cell)))
    }

    pub(super) fn note_whole_row(&mut self, rows: &Rows<'_>) {
        self.least_filled = Some(filled(rows).min(self.least_filled.unwrap_or(usize::MAX)));
    }

    /// Whether the current row, which has no line end, stops short of what the rows before it have.
    pub(super) fn looks_cut(&self, rows: &Rows<'_>, problem: Option<&Problem>) -> bool {
        let last = rows.len().saturating_sub(1);
        let ends_in_half_a_cell = match problem {
            Some(Problem::BadPlace(_)) => Some(last) == self.place,
            Some(Problem::BadPointer(_)) => last == self.pointer,
            _ => false,
        };
        // A free needs no size, so one that has come as far as its separator is whole.
        let is_sizeless_free =
            verb(&rows.cell(self.action)) == Some(Verb::Free) && last == self.size && last + 1 == self.width;
        let is_short = match self.least_filled {
            Some(least) => filled(rows) < least,
            None => rows.len() < self.width,
        };
        ends_in_half_a_cell || is_short && !is_sizeless_free
    }

    pub(super) fn ends_in_size(&self, rows: &Rows<'_>) -> bool {
        rows.len() == self.size + 1
    }
}

/// How many cells the current row has up to its last that is not empty.
fn filled(rows: &Rows<'_>) -> usize {
    (0..rows.len()).rposition(|index| !rows.cell(index).is_empty()).map_or(0, |last| last + 1)
}

/// Whether `cell` is `name`, perhaps marked as a comment or with a remark that changes no meaning.
fn is_heading(cell: &str, name: &str) -> bool {
    let Some((start, remark)) = cell.trim_start_matches(['#', ' ']).split_at_checked(name.len()) else { return false };
    let remark = remark.trim_matches(|c: char| !c.is_alphanumeric());
    start.eq_ignore_ascii_case(name)
        && ["", "b", "bytes", "in bytes", "hex"].iter().any(|r| remark.eq_ignore_ascii_case(r))
}

/// Compares a cell with a name in lower case, whatever its letter case and whatever stands between its words.
fn spells(cell: &str, name: &str) -> bool {
    let is_gap = |c: char| c.is_whitespace() || c == '_' || c == '-';
    cell == name || cell.chars().filter(|&c| !is_gap(c)).map(|c| c.to_ascii_lowercase()).eq(name.chars())
}

fn verb(cell: &str) -> Option<Verb> {
    // RMM writes "free", and its guide says "deallocate". It used to write "Alloc".
    let verbs = [
        ("allocate", Verb::Allocate),
        ("alloc", Verb::Allocate),
        ("free", Verb::Free),
        ("deallocate", Verb::Free),
        ("allocatefailure", Verb::Failure),
    ];
    verbs.into_iter().find(|(name, _)| spells(cell, name)).map(|(_, verb)| verb)
}

pub(super) fn place(cell: &str) -> Result<Place, Problem> {
    let (kind, device) = cell.split_once(':').unwrap_or((cell, "0"));
    let kinds = [
        ("device", Kind::Device),
        ("host", Kind::Host),
        ("shared", Kind::Shared),
        ("sharedreadonly", Kind::SharedReadOnly),
        ("", Kind::Device),
    ];
    match (kinds.into_iter().find(|(name, _)| spells(kind, name)), device.trim().parse()) {
        (Some((_, Kind::Host)), Ok(_)) => Ok(Place { kind: Kind::Host, device: 0 }),
        (Some((_, kind)), Ok(device)) => Ok(Place { kind, device }),
        _ => Err(Problem::BadPlace(cell.into())),
    }
}
