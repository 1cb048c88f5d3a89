//! The look that all plots share.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::output::{self, printable};

pub(crate) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub(crate) const FONT: &str = "sans-serif";
pub(crate) const GRID: RGBColor = RGBColor(228, 228, 228);
/// Okabe and Ito's colours, which stay apart for colour-blind readers.
pub(crate) const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const HEADING_HEIGHT: u32 = 64;

/// Writes an SVG file with a heading, and below it an area of `size` for `draw`.
pub(crate) fn save(
    path: &Path,
    [title, subtitle]: [&str; 2],
    (width, height): (u32, u32),
    draw: impl FnOnce(&Area<'_>) -> Result<()>,
) -> Result<()> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (width, height + HEADING_HEIGHT)).into_drawing_area();
        page.fill(&WHITE)?;
        page.draw(&Text::new(printable(title), (20, 14), (FONT, 24)))?;
        page.draw(&Text::new(printable(subtitle), (20, 42), (FONT, 16)))?;
        draw(&page.margin(HEADING_HEIGHT, 0, 0, 0))?;
        page.present()?;
    }
    output::write_file(path, &svg)
}

/// Names the series in a row at the top of `area`, where the names cover no data, and returns the rest of it.
/// The series take these colours in turn.
pub(crate) fn legend<'a>(area: &Area<'a>, names: &[String], colours: &[RGBColor]) -> Result<Area<'a>> {
    let mut x = 80;
    for (name, colour) in names.iter().zip(colours.iter().cycle()) {
        area.draw(&Rectangle::new([(x, 8), (x + 18, 12)], colour.filled()))?;
        area.draw(&Text::new(printable(name), (x + 24, 4), (FONT, 15)))?;
        x += 44 + 7 * name.chars().count() as i32;
    }
    Ok(area.margin(20, 0, 0, 0))
}
