//! Finds the header, and reads the cells of a row by the columns that it names.

use super::numbers::{self, SizeStyle};
use super::rows::Rows;
use super::{Detail, Error, MAX_TITLE_LINES, Place, Problem, Row, Verb, places};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const NAMES: [&str; 4] = ["Action", "Pointer", "Size", "Place"];
/// What RMM called them until 2020. They count only in a header that lacks the usual name.
const OLD_NAMES: [&str; 2] = ["Event Type", "Address"];
/// As [`spells`] takes them. The first that a header has counts.
const DEVICE_NAMES: [&str; 7] = ["deviceid", "deviceindex", "devicenumber", "gpuid", "gpuindex", "device", "gpu"];
/// The cell that follows the values in each row of RMM's log, of its log of 2019, and of a detailed recording.
const LOGGED_NAMES: [&str; 3] = ["stream", "freememory", "nanoseconds"];
const DETAIL_NAMES: [&str; 4] = ["Nanoseconds", "Thread", "Queue", "Stack"];

pub(super) struct Columns {
    pub(super) action: usize,
    pub(super) pointer: usize,
    pub(super) size: usize,
    pub(super) place: Option<usize>,
    pub(super) device: Option<usize>,
    /// The last column that shows the table to be a logger's, which fills it in every row.
    pub(super) logged: Option<usize>,
    details: [Option<usize>; DETAIL_NAMES.len()],
    pub(super) width: usize,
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
            *column = column.or_else(|| (0..rows.len()).find(|&index| is_old_heading(&rows.cell(index), name)));
        }
        if found.iter().flatten().count() < 2 {
            return Ok(None);
        }
        let required = |column: usize| found[column].ok_or(Problem::MissingColumn(NAMES[column]));
        let spelled = |name| (0..rows.len()).find(|&index| spells(&rows.cell(index), name));
        Ok(Some(Self {
            action: required(0)?,
            pointer: required(1)?,
            size: required(2)?,
            place: found[3],
            device: DEVICE_NAMES.into_iter().find_map(spelled),
            logged: LOGGED_NAMES.into_iter().filter_map(spelled).max(),
            details: DETAIL_NAMES.map(|name| (0..rows.len()).find(|&index| is_heading(&rows.cell(index), name))),
            width: rows.len(),
            size_style: SizeStyle::for_separator(separator),
            detail_style: SizeStyle::for_separator(separator),
        }))
    }

    /// Reads the current row, unless it is empty or the header again.
    pub(super) fn read(&mut self, rows: &Rows<'_>) -> Result<Option<Row>, Problem> {
        let (action, pointer, size) = (rows.cell(self.action), rows.cell(self.pointer), rows.cell(self.size));
        let Some(verb) = verb(&action) else {
            let is_empty = (0..rows.len()).all(|index| rows.cell(index).is_empty());
            let is_header = [NAMES[0], OLD_NAMES[0]].iter().any(|name| is_old_heading(&action, name))
                && [NAMES[1], OLD_NAMES[1]].iter().any(|name| is_heading(&pointer, name));
            return match &*action {
                _ if is_empty || is_header => Ok(None),
                "" => Err(Problem::NoAction),
                action if spells(action, "realloc") && numbers::pointer(&pointer).is_ok() => Err(Problem::Realloc),
                action => Err(Problem::BadAction(action.into())),
            };
        };
        if rows.has_open_quote() && (rows.lacks_line_end() || self.stops_within_values(rows, verb)) {
            return Err(Problem::OpenQuote);
        }
        // An unquoted 1,024 must not pass for 1.
        if (self.width..rows.len()).any(|index| !rows.cell(index).is_empty()) {
            return Err(Problem::ExtraCells { found: rows.len(), expected: self.width });
        }
        Ok(Some(Row {
            verb,
            pointer: if verb == Verb::Failure && pointer.is_empty() { 0 } else { numbers::pointer(&pointer)? }.into(),
            size: if size.is_empty() { None } else { Some(self.size_style.read(&size)?) },
            place: self.read_place(rows)?,
            detail: Detail::default(),
        }))
    }

    /// The `Device` column gives the number where the `Place` column does not.
    fn read_place(&self, rows: &Rows<'_>) -> Result<Place, Problem> {
        let cell = self.place.map(|index| rows.cell(index)).unwrap_or_default();
        let place = places::place(&cell)?;
        let device = self.device.filter(|_| place.has_device() && !cell.contains(':'));
        let number = device.and_then(|index| places::device_number(&rows.cell(index)));
        Ok(Place { device: number.unwrap_or(place.device), ..place })
    }

    /// Whether the current row has only the `Device` column to tell its device, and that holds no number.
    pub(super) fn has_unknown_device(&self, rows: &Rows<'_>) -> bool {
        let cell = self.device.map(|index| rows.cell(index)).unwrap_or_default();
        !cell.is_empty()
            && places::device_number(&cell).is_none()
            && self.place.is_none_or(|index| rows.cell(index).is_empty())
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

    /// How many cells a row has up to the last that is read or that a logger fills. Any others are people's notes.
    pub(super) fn known_width(&self) -> usize {
        self.last_value(Verb::Allocate).max(self.logged.unwrap_or(0)) + 1
    }

    /// Whether no cell of the current row follows those that a row with this verb needs.
    pub(super) fn stops_within_values(&self, rows: &Rows<'_>, verb: Verb) -> bool {
        rows.len() <= self.last_value(verb) + 1
    }

    fn last_value(&self, verb: Verb) -> usize {
        let of_block = [Some(self.size), self.place, self.device].into_iter().flatten().filter(|_| verb != Verb::Free);
        of_block.fold(self.action.max(self.pointer), usize::max)
    }
}

/// Whether `cell` is `name`, perhaps marked as a comment or with a remark that changes no meaning.
fn is_heading(cell: &str, name: &str) -> bool {
    let Some((start, remark)) = cell.trim_start_matches(['#', ' ']).split_at_checked(name.len()) else { return false };
    let remark = remark.trim_matches(|c: char| !c.is_alphanumeric());
    start.eq_ignore_ascii_case(name)
        && ["", "b", "bytes", "in bytes", "hex"].iter().any(|r| remark.eq_ignore_ascii_case(r))
}

fn is_old_heading(cell: &str, name: &str) -> bool {
    is_heading(&cell.replace('_', " "), name)
}

/// Compares a cell with a name in lower case, whatever its letter case and whatever stands between its words.
pub(super) fn spells(cell: &str, name: &str) -> bool {
    let is_gap = |c: char| c.is_whitespace() || c == '_' || c == '-';
    cell == name || cell.chars().filter(|&c| !is_gap(c)).map(|c| c.to_ascii_lowercase()).eq(name.chars())
}

pub(super) fn verb(cell: &str) -> Option<Verb> {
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
