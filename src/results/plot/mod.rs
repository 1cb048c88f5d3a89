//! Draws a report as one SVG page: each device against its fellows, and below that a panel for each benchmark.

mod matrix;
mod overview;
mod panels;

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use self::overview::Overview;
use super::report::{Measurement, Spread, group_by};
use super::roster::Roster;
use super::tables::{self, MAX_DEVICE_ROWS};
use super::{Review, text};
use crate::chart::{self, Area, FONT};
use crate::output::{counted, printable};

const PANEL_SIZE: (u32, u32) = (600, 360);
/// How many letters fit above a panel, and how many of them a matrix's process may take.
const TITLE_LETTERS: usize = 78;
const PROCESS_LETTERS: usize = 28;
/// With more matrices of a benchmark than this, only those that lag the most are drawn, or else the first.
const MAX_MATRICES: usize = 8;
/// Marks what lags, has failed or is missing, and nothing else.
const ALARM: RGBColor = RGBColor(215, 25, 28);

type Draw = fn(&Area<'_>, &Roster, &[&Measurement]) -> Result<()>;
type Panel<'a> = (String, Draw, Vec<&'a Measurement>);

pub(super) fn save(review: &Review, path: &Path) -> Result<()> {
    let (roster, mut panels) = (&review.roster, Vec::new());
    for (run, results) in review.runs().into_iter().enumerate() {
        let prefix = if roster.runs > 1 { format!("Run {}: ", run + 1) } else { String::new() };
        panels.extend(
            plan(roster, results).into_iter().map(|(title, draw, results)| (format!("{prefix}{title}"), draw, results)),
        );
    }
    let (overview, rows) = (Overview::new(review), panels.len().div_ceil(2).max(1));
    let size = (2 * PANEL_SIZE.0, overview.height() + rows as u32 * PANEL_SIZE.1);
    chart::save(path, [&heading(review), &format!("Driver: {}", review.report.driver)], size, |page| {
        let (top, rest) = page.split_vertically(overview.height());
        overview.draw(&top)?;
        for (area, (title, draw, results)) in rest.split_evenly((rows, 2)).iter().zip(&panels) {
            let colour = if results.iter().any(|result| result.lags) { ALARM } else { BLACK };
            let style = (FONT, 18).into_font().color(&colour);
            draw(
                &area.margin(12, 4, 4, 4).titled(&shortened(&printable(title), TITLE_LETTERS), style)?,
                roster,
                results,
            )?;
        }
        Ok(())
    })
}

fn heading(review: &Review) -> String {
    let processes = review.report.hardware.iter().enumerate();
    let devices = processes.flat_map(|(index, process)| {
        process.devices.iter().map(move |device| (process.host, review.roster.device(index, device.id).number))
    });
    let mut heading = format!("zectx bench: median of {}", counted(devices.collect::<HashSet<_>>().len(), "device"));
    for (count, noun) in [(review.outliers.len(), "outlier"), (review.report.failures.len(), "failure")] {
        heading.extend((count > 0).then(|| format!(", {}", counted(count, noun))));
    }
    heading += if review.short_nodes.is_empty() { "" } else { ", devices missing" };
    heading + if review.missing_ranks.is_empty() { "" } else { ", ranks missing" }
}

fn plan<'a>(roster: &Roster, mut results: Vec<&'a Measurement>) -> Vec<Panel<'a>> {
    // A logarithmic axis has no place for other figures, which only an edited file would hold.
    let fits = |Spread { p25, median, p75, .. }| [p25, median, p75].iter().all(|value| (1e-9..1e15).contains(value));
    results.retain(|result| result.case.size > 0 && fits(result.spread));
    let mut panels = Vec::<Panel<'a>>::new();
    let benchmarks = group_by(results, |r| (r.case.benchmark, r.case.memory, r.case.unit, r.other().is_some()));
    for ((benchmark, memory, _, is_pair), results) in benchmarks {
        if !is_pair {
            let has_one_size = results.iter().all(|result| result.case.size == results[0].case.size);
            let title = format!("{}, {memory} memory", text::title(&benchmark));
            panels.push((title, if has_one_size { panels::bars } else { panels::lines }, results));
            continue;
        }
        let mut matrices: Vec<_> =
            group_by(results, |result| (result.process, result.case.size)).into_values().collect();
        if matrices.len() > MAX_MATRICES {
            let lags = |cells: &Vec<&Measurement>| cells.iter().any(|cell| cell.lags);
            if matrices.iter().any(lags) {
                matrices.retain(lags)
            } else {
                matrices.truncate(1)
            }
            let slowest = |cells: &[&Measurement]| {
                cells.iter().filter(|cell| cell.lags).map(|cell| cell.speed).fold(1.0, f32::min)
            };
            matrices.sort_by(|a, b| slowest(a).total_cmp(&slowest(b)));
        }
        let small = matrices.into_iter().filter(|cells| tables::axis(cells).len() <= MAX_DEVICE_ROWS);
        panels.extend(small.take(MAX_MATRICES).map(|cells| {
            let process = shortened(&roster.process_label(cells[0].process), PROCESS_LETTERS);
            (text::matrix_title(&cells[0].case, &process), matrix::draw as Draw, cells)
        }));
    }
    panels
}

fn label(area: &Area<'_>, text: &str, at: (i32, i32), anchor: HPos, size: i32, colour: RGBColor) -> Result<()> {
    let style = (FONT, size).into_font().color(&colour).pos(Pos::new(anchor, VPos::Center));
    Ok(area.draw_text(&printable(text), &style, at)?)
}

/// Fits text into the room of so many average letters. It keeps both ends, where a host's and a device's numbers are.
fn shortened(text: &str, letters: usize) -> String {
    if count_fitting(text.chars(), letters) == text.chars().count() {
        return text.into();
    }
    let half = (letters - 1) / 2;
    let (head, tail) = (count_fitting(text.chars(), half), count_fitting(text.chars().rev(), half));
    text.chars().take(head).chain(['…']).chain(text.chars().skip(text.chars().count() - tail)).collect()
}

/// How many of the first characters fit into the room of so many average letters.
fn count_fitting(characters: impl Iterator<Item = char>, letters: usize) -> usize {
    let width = |character| match character {
        ' ' | ',' | '.' | ':' | 'i' | 'l' | 't' => 0.6,
        'm' | 'M' | 'W' => 1.8,
        'w' | 'A'..='Z' => 1.4,
        '!'..='~' => 1.0,
        _ => 2.0,
    };
    let mut room = letters as f32;
    let fitting = characters.take_while(|&character| {
        room -= width(character);
        room >= 0.0
    });
    fitting.count()
}
