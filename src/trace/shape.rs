//! Learns what a table's whole rows look like, to tell them from rows that were cut and from a program's other lines.
//!
//! People leave out optional cells and the last line end, and loggers never do. So a row that can be read is left out
//! only on evidence, and counts with a remark where there is none.

use super::columns::{self, Columns};
use super::notes::Part;
use super::rows::Rows;
use super::{Problem, Row, Verb};

/// How a line compares with the whole rows before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    /// It stands as it was read, be that a row or an error.
    Whole,
    /// It is no row, and such lines are skipped.
    OtherLine,
    /// The input ends in the middle of it.
    Cut,
    /// The input ends in this part, which may or may not be whole.
    OpenIn(Part),
    /// It has a line end, but stops where no logger would.
    Stump,
    /// It has a line end, and stops at its size as a person's row might.
    Short,
    /// It has a fault that other output would cause by following a cut.
    Garbled,
}

/// What all whole rows so far have in common. Each field is `None` until a row has shown it.
#[derive(Default)]
pub(super) struct Shape {
    /// The fewest cells, up to the last that is filled.
    least_filled: Option<usize>,
    pointers_have_prefix: Option<bool>,
    places_have_number: Option<bool>,
}

impl Shape {
    pub(super) fn learn(&mut self, columns: &Columns, rows: &Rows<'_>, row: &Row) {
        let and = |so_far: Option<bool>, now: bool| Some(so_far.unwrap_or(true) && now);
        self.least_filled = Some(rows.filled().min(self.least_filled.unwrap_or(usize::MAX)));
        if row.pointer.address != 0 && rows.skips_other_lines() {
            self.pointers_have_prefix = and(self.pointers_have_prefix, has_prefix(&rows.cell(columns.pointer)));
        }
        if let Some(place) = columns.place.filter(|&place| place + 1 == columns.width && row.place.has_device()) {
            self.places_have_number = and(self.places_have_number, rows.cell(place).contains(':'));
        }
    }

    /// Judges the current line, given what came of reading it.
    pub(super) fn fit(&self, columns: &Columns, rows: &Rows<'_>, read: &Result<Row, Problem>) -> Fit {
        match read {
            _ if rows.skips_other_lines() && self.is_other_line(columns, rows, read) => Fit::OtherLine,
            Ok(row) if rows.lacks_line_end() => self.fit_of_open_row(columns, rows, row),
            Ok(row) => self.fit_of_ended_row(columns, rows, row),
            Err(problem) => self.fit_of_faulty_row(columns, rows, problem),
        }
    }

    fn is_other_line(&self, columns: &Columns, rows: &Rows<'_>, read: &Result<Row, Problem>) -> bool {
        let has_odd_pointer = || self.pointers_have_prefix == Some(true) && !has_prefix(&rows.cell(columns.pointer));
        match read {
            Ok(_) => self.lacks_logged_cell(columns, rows) && has_odd_pointer(),
            Err(problem) => problem.is_other_line() || has_odd_pointer(),
        }
    }

    fn fit_of_open_row(&self, columns: &Columns, rows: &Rows<'_>, row: &Row) -> Fit {
        let last = rows.len() - 1;
        let cell = rows.cell(last);
        // A free needs no more than its pointer, which is whole once a separator follows.
        let is_whole_free = row.verb == Verb::Free && last > columns.pointer && !self.lacks_logged_cell(columns, rows);
        let known = columns.known_width();
        let is_short = self.least_filled.map_or(rows.len() < known, |least| rows.filled() < least.min(known));
        let is_in_place = [columns.place, columns.device].contains(&Some(last)) && row.place.has_device();
        let lacks_number = is_in_place && self.places_have_number == Some(true) && !cell.contains(':');
        match last {
            _ if (is_short || lacks_number) && !is_whole_free => Fit::Cut,
            _ if rows.ends_in_quote() => Fit::Whole,
            // No device's number goes on after a first 0.
            _ if is_in_place && cell != "0" && !cell.ends_with(":0") => Fit::OpenIn(Part::Device),
            _ if last == columns.size && row.verb != Verb::Free => Fit::OpenIn(Part::Size),
            _ if last == columns.pointer => Fit::OpenIn(Part::Pointer),
            _ if last == columns.action && row.verb == Verb::Allocate => Fit::OpenIn(Part::Action),
            _ if is_short && columns.place.or(columns.device).is_some() => Fit::OpenIn(Part::Row),
            _ => Fit::Whole,
        }
    }

    fn fit_of_ended_row(&self, columns: &Columns, rows: &Rows<'_>, row: &Row) -> Fit {
        if rows.len() >= columns.width || !self.is_short(columns, rows) || !columns.stops_within_values(rows, row.verb)
        {
            Fit::Whole
        } else if self.lacks_logged_cell(columns, rows) {
            Fit::Stump
        } else if rows.len() == columns.size + 1 && row.verb != Verb::Free {
            Fit::Short
        } else {
            Fit::Whole
        }
    }

    fn fit_of_faulty_row(&self, columns: &Columns, rows: &Rows<'_>, problem: &Problem) -> Fit {
        let last = rows.len().checked_sub(1);
        let ends_in_half_a_cell = match problem {
            Problem::BadAction(_) => last == Some(columns.action),
            Problem::BadPlace(_) => last == columns.place,
            Problem::BadPointer(_) => last == Some(columns.pointer),
            Problem::EmptyCell(_) => last.is_some_and(|last| rows.cell(last).is_empty()),
            Problem::OpenQuote => true,
            _ => false,
        };
        let is_short = self.is_short(columns, rows);
        let starts_as_row = columns::verb(&rows.cell(columns.action)).is_some();
        let is_stump = rows.skips_other_lines() || starts_as_row && columns.logged.is_some_and(|at| rows.len() <= at);
        match problem {
            _ if rows.lacks_line_end() && (is_short || ends_in_half_a_cell) => Fit::Cut,
            _ if is_short && is_stump => Fit::Stump,
            Problem::BadSize(_) | Problem::BadPlace(_) | Problem::ExtraCells { .. } | Problem::OpenQuote
                if rows.skips_other_lines() =>
            {
                Fit::Garbled
            }
            _ => Fit::Whole,
        }
    }

    /// Whether the line has fewer cells than each row before it, or than the header if there is none.
    fn is_short(&self, columns: &Columns, rows: &Rows<'_>) -> bool {
        self.least_filled.map_or(rows.len() < columns.width, |least| rows.filled() < least)
    }

    /// Whether the line stops before a logger's cell that each row before it has.
    fn lacks_logged_cell(&self, columns: &Columns, rows: &Rows<'_>) -> bool {
        columns.logged.zip(self.least_filled).is_some_and(|(logged, least)| logged < least && rows.filled() <= logged)
    }
}

fn has_prefix(pointer: &str) -> bool {
    pointer.starts_with("0x") || pointer.starts_with("0X")
}
