//! Why a trace is refused, and on which line.

use std::fmt;

use super::snapshot::Refusal;
use super::{MAX_ROW_BYTES, MAX_TITLE_LINES};

/// A problem and its line, counted from 1 as an editor does. Line 0 stands for the whole of a snapshot.
#[derive(Debug, thiserror::Error)]
pub(crate) struct Error {
    pub(crate) line: u64,
    pub(crate) problem: Problem,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => self.problem.fmt(f),
            line => write!(f, "line {line}: {}", self.problem),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("cannot read any further: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("the row is longer than the limit of {MAX_ROW_BYTES} bytes")]
    RowTooLong,
    #[error("a quote is opened and not closed")]
    OpenQuote,
    #[error("the input is empty; a trace starts with the header Action,Pointer,Size")]
    Empty,
    #[error(
        "no header; a trace is CSV text, plain or gzip, with the columns Action, Pointer and Size named in its first \
         {MAX_TITLE_LINES} lines"
    )]
    NoHeader,
    #[error(
        "this is a workbook or a zip archive; save the sheet as CSV, or give the snapshot that _dump_snapshot wrote"
    )]
    Workbook,
    #[error("the header has no {0} column; a trace needs Action, Pointer and Size")]
    MissingColumn(&'static str),
    #[error("the header has two {0} columns")]
    RepeatedColumn(&'static str),
    #[error("the row has {found} cells and the header has {expected}; a cell that holds the separator needs quotes")]
    ExtraCells { found: usize, expected: usize },
    #[error("the row has no Action; --skip-other-lines skips such lines")]
    NoAction,
    #[error("a Realloc row does not name the block that it replaces, so the log cannot be replayed")]
    Realloc,
    #[error("the row has no {0}")]
    EmptyCell(&'static str),
    #[error("the action {0} is none of allocate, free and allocate failure; --skip-other-lines skips such lines")]
    BadAction(Quoted),
    #[error("the pointer {0} is not a hexadecimal number of up to 64 bits")]
    BadPointer(Quoted),
    #[error("the size {0} is not a whole number of bytes from 0 to 2^64 - 1")]
    BadSize(Quoted),
    #[error("the size {0} could have thousands or decimals; save the sizes as plain digits")]
    AmbiguousSize(Quoted),
    #[error(
        "the {0} {1} has lost digits to scientific notation; open the original trace with that column as text, and \
         save it again"
    )]
    LostDigits(&'static str, Quoted),
    #[error("the place {0} is none of host, device:N, shared:N and shared_read_only:N")]
    BadPlace(Quoted),
    #[error("{0:#x} is allocated while it is still live")]
    AlreadyLive(u64),
    #[error("{0:#x} is freed but is not live")]
    NotLive(u64),
    #[error("more than the limit of {0} blocks are live at once")]
    TooManyLiveBlocks(usize),
    #[error("the live blocks add up to more than 2^64 bytes")]
    TooManyLiveBytes,
    #[error("the distinct stacks take more than the limit of {} MiB", .0 >> 20)]
    TooManyStacks(usize),
    #[error(transparent)]
    Snapshot(#[from] Refusal),
}

impl Problem {
    /// Whether the line may be no row at all, as against a row with a fault.
    pub(super) fn is_other_line(&self) -> bool {
        matches!(self, Self::NoAction | Self::BadAction(_) | Self::BadPointer(_) | Self::EmptyCell("Pointer"))
    }
}

/// The start of a cell, shown with control characters escaped.
#[derive(Debug)]
pub(crate) struct Quoted(String);

impl From<&str> for Quoted {
    fn from(cell: &str) -> Self {
        Self(match cell.char_indices().nth(48) {
            Some((end, _)) => format!("{}...", &cell[..end]),
            None => cell.to_owned(),
        })
    }
}

impl fmt::Display for Quoted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}
