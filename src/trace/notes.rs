//! What a trace holds besides its steps.

use super::Place;

/// How many failed allocations are kept.
pub(crate) const MAX_FAILURES: usize = 1_000;

/// An allocation that failed in the recorded program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub(crate) line: u64,
    pub(crate) size: u64,
    pub(crate) place: Place,
}

/// How the last row ends, if it is not known to be whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpenEnd {
    /// In mid-row, so this line was left out.
    Cut(u64),
    /// Without a line end, in this part, which may or may not be whole.
    In(u64, Part),
}

/// What a cut may have shortened unnoticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Action,
    Pointer,
    Size,
    Device,
    Row,
}

impl Part {
    fn name(self) -> &'static str {
        match self {
            Self::Action => "action",
            Self::Pointer => "pointer",
            Self::Size => "size",
            Self::Device => "device",
            Self::Row => "row",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Notes {
    /// The lines that were skipped for being no rows.
    pub(crate) other_lines: u64,
    pub(crate) open_end: Option<OpenEnd>,
    /// Whether its recorder said that it could not write it to the end.
    pub(crate) incomplete: bool,
    pub(crate) failures: Vec<Failure>,
    failures_left_out: u64,
    /// How many details were passed over, and the line of the first.
    faulty_details: Option<(u64, u64)>,
    /// The first line that counts although it stops short of the rows before it.
    short_row: Option<u64>,
    /// The first line whose `Device` cell is no number.
    unknown_device: Option<u64>,
}

impl Notes {
    pub(super) fn add_failure(&mut self, failure: Failure) {
        if self.failures.len() < MAX_FAILURES { self.failures.push(failure) } else { self.failures_left_out += 1 }
    }

    pub(super) fn add_faulty_detail(&mut self, line: u64) {
        self.faulty_details.get_or_insert((0, line)).0 += 1;
    }

    pub(super) fn add_short_row(&mut self, line: u64) {
        self.short_row.get_or_insert(line);
    }

    pub(super) fn add_unknown_device(&mut self, line: u64) {
        self.unknown_device.get_or_insert(line);
    }

    /// What a user should know before trusting the figures.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let open_end = self.open_end.map(|end| match end {
            OpenEnd::Cut(line) => format!("it ends in the middle of line {line}; the whole rows before that count"),
            OpenEnd::In(line, part) => {
                format!("line {line} has no line end; if the file was cut there, so was that {}", part.name())
            }
        });
        let (others, left_out) = (self.other_lines, self.failures_left_out);
        let remarks = [
            open_end,
            self.short_row.map(|line| format!("line {line} lacks cells; it counts, but its last value may be cut")),
            self.unknown_device.map(|line| {
                format!("the device on line {line} is no number such as 1 or cuda:1; all such rows count as device 0")
            }),
            self.incomplete.then(|| "its recorder could not finish writing it, so the later rows are missing".into()),
            (others != 0).then(|| format!("lines skipped for being no rows: {others}")),
            (left_out != 0).then(|| {
                format!("only the first {MAX_FAILURES} failed allocations are looked at, and not {left_out} more")
            }),
            self.faulty_details.map(|(count, line)| {
                format!("stacks, labels or segments that are malformed or name nothing: {count}, first on line {line}")
            }),
        ];
        remarks.into_iter().flatten().collect()
    }
}
