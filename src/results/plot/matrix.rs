//! The pairs of one process as a heat map, darker where the link is faster.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{ALARM, label};
use crate::chart::{Area, COLOURS, GRID};
use crate::results::roster::Roster;
use crate::results::{Measurement, tables};

pub(super) fn draw(area: &Area<'_>, roster: &Roster, cells: &[&Measurement]) -> Result<()> {
    let (axis, [row_word, column_word]) = (tables::axis(cells), tables::directions(&cells[0].case));
    // A device's own memory is many times as fast as any link, so the diagonal is left off the scale.
    let speed = |cell: &Measurement| cell.case.speed(cell.spread.median, 1.0);
    let fastest = cells.iter().filter(|cell| cell.is_link()).map(|cell| speed(cell)).fold(0.0, f64::max);
    let (left, top, count) = (80, 28, axis.len() as i32);
    let (width, height) = (500 / count, 264 / count);
    let font_size = (width / 3).clamp(7, 15);
    label(area, column_word, (left - 6, top - 10), HPos::Right, font_size, BLACK)?;
    for (index, &id) in (0..).zip(&axis) {
        let number = roster.device(cells[0].process, id).number;
        let (x, y) = (left + index * width + width / 2, top + index * height + height / 2);
        label(area, &format!("{row_word} {number}"), (left - 6, y), HPos::Right, font_size, BLACK)?;
        label(area, &number, (x, top - 10), HPos::Center, font_size, BLACK)?;
    }
    for cell in cells {
        let position = |id| axis.get_index_of(&id).map(|index| index as i32);
        let (Some(row), Some(column)) = (position(cell.device), cell.other().and_then(position)) else { continue };
        let (x, y) = (left + column * width, top + row * height);
        let (shade, ink) = match (cell.lags, cell.is_link()) {
            (true, _) => (ALARM.mix(1.0), WHITE),
            (false, true) => (COLOURS[5].mix(0.08 + 0.92 * speed(cell) / fastest), BLACK),
            (false, false) => (GRID.mix(1.0), BLACK),
        };
        area.draw(&Rectangle::new([(x + 1, y + 1), (x + width - 1, y + height - 1)], shade.filled()))?;
        let value = tables::matrix_figure(cell) + if cell.is_staged() { "*" } else { "" };
        let size = font_size.min(2 * width / value.chars().count() as i32).max(1);
        label(area, &value, (x + width / 2, y + height / 2), HPos::Center, size, ink)?;
    }
    if cells.iter().any(|cell| cell.is_staged()) {
        label(area, "* through the host", (left, top + count * height + 12), HPos::Left, 14, BLACK)?;
    }
    Ok(())
}
