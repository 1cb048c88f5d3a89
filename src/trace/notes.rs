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

/// How the last line ends, if not with a line end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpenEnd {
    /// In mid-row, so this line was left out.
    Cut(u64),
    /// In the size of this line's allocation, which may or may not be whole.
    InSize(u64),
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
}

impl Notes {
    pub(super) fn add_failure(&mut self, failure: Failure) {
        if self.failures.len() < MAX_FAILURES { self.failures.push(failure) } else { self.failures_left_out += 1 }
    }

    pub(super) fn add_faulty_detail(&mut self, line: u64) {
        self.faulty_details.get_or_insert((0, line)).0 += 1;
    }

    /// What a user should know before trusting the figures.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let open_end = self.open_end.map(|end| match end {
            OpenEnd::Cut(line) => format!("it ends in the middle of line {line}; the whole rows before that count"),
            OpenEnd::InSize(line) => {
                format!("line {line} has no line end; if the file was cut there, so was that size")
            }
        });
        let (others, left_out) = (self.other_lines, self.failures_left_out);
        let remarks = [
            open_end,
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
