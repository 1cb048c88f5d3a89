//! Draws a report as one SVG page of panels. Where several devices measured a case, a panel shows their median.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::report::{Measurement, NANOSECONDS, Report, Spread, group_by};
use super::text;
use crate::chart::{self, Area, COLOURS, FONT, GRID};
use crate::output::{self, printable};

const PANEL_SIZE: (u32, u32) = (600, 360);
/// The matrices of further processes are left to the tables.
const MAX_MATRICES: usize = 8;

type Draw = fn(&Area<'_>, &[&Measurement]) -> Result<()>;

pub(super) fn save(report: &Report, path: &Path) -> Result<()> {
    // A logarithmic axis has no place for other figures, which only an edited file would hold.
    let fits = |Spread { p25, median, p75, .. }| [p25, median, p75].iter().all(|value| (1e-9..1e15).contains(value));
    let results = report.results.iter().filter(|result| result.case.size > 0 && fits(result.spread));
    let (matrix, others): (Vec<_>, Vec<_>) = results.partition(|result| result.peer.is_some());
    let mut panels: Vec<(String, Draw, Vec<&Measurement>)> = Vec::new();
    for ((benchmark, memory), results) in group_by(others, |r| (r.case.benchmark.clone(), r.case.memory.clone())) {
        let has_one_size = results.iter().all(|result| result.case.size == results[0].case.size);
        let title = format!("{}, {memory} memory", text::title(&benchmark));
        panels.push((title, if has_one_size { bars } else { lines }, results));
    }
    for ((process, size), results) in group_by(matrix, |r| (r.process, r.case.size)).into_iter().take(MAX_MATRICES) {
        panels.push((text::matrix_title(report, process, size), heat_map, results));
    }

    let devices: usize = report.hardware.iter().map(|process| process.devices.len()).sum();
    let title = format!("zectx bench: median of {devices} device{}", if devices == 1 { "" } else { "s" });
    let rows = panels.len().div_ceil(2).max(1);
    let size = (2 * PANEL_SIZE.0, rows as u32 * PANEL_SIZE.1);
    chart::save(path, [&title, &format!("Driver: {}", report.driver)], size, |page| {
        for (area, (title, draw, results)) in page.split_evenly((rows, 2)).iter().zip(&panels) {
            draw(&area.margin(12, 4, 4, 4).titled(&printable(title), (FONT, 18))?, results)?;
        }
        Ok(())
    })
}

/// A line for each variant over the sizes, in a band from the lower to the upper quartile.
fn lines(area: &Area<'_>, results: &[&Measurement]) -> Result<()> {
    let variants = group_by(results.iter().copied(), |result| result.case.variant.replace('_', " "));
    let area = chart::legend(area, &variants.keys().cloned().collect::<Vec<_>>())?;
    let mut sizes: Vec<f64> = results.iter().map(|result| result.case.size as f64).collect();
    sizes.sort_by(f64::total_cmp);
    sizes.dedup();
    let x_range = (sizes[0] / 1.5..sizes[sizes.len() - 1] * 1.5).log_scale();
    let ticks = sizes.iter().copied().step_by(sizes.len().div_ceil(8)).collect();
    let unit = &results[0].case.unit;
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .x_label_area_size(28)
        .y_label_area_size(76)
        .build_cartesian_2d(x_range.with_key_points(ticks), decades(results).log_scale())?;
    chart
        .configure_mesh()
        .label_style((FONT, 14))
        .bold_line_style(GRID)
        .light_line_style(TRANSPARENT)
        .x_label_formatter(&|size| output::bytes(*size as u64))
        .y_label_formatter(&|value| tick(*value, unit))
        .draw()?;
    for (results, colour) in variants.values().zip(COLOURS.iter().cycle()) {
        let mut by_size = group_by(results.iter().copied(), |result| result.case.size);
        by_size.sort_keys();
        let points: Vec<_> = by_size.iter().map(|(&size, results)| (size as f64, typical(results))).collect();
        let band = points.iter().map(|(x, y)| (*x, y.p25)).chain(points.iter().rev().map(|(x, y)| (*x, y.p75)));
        chart.draw_series([Polygon::new(band.collect::<Vec<_>>(), colour.mix(0.15))])?;
        let medians = points.iter().map(|(x, y)| (*x, y.median));
        chart.draw_series(LineSeries::new(medians, colour.filled().stroke_width(2)).point_size(3))?;
    }
    Ok(())
}

/// A bar for each variant.
fn bars(area: &Area<'_>, results: &[&Measurement]) -> Result<()> {
    let variants = group_by(results.iter().copied(), |result| result.case.variant.replace('_', " "));
    let medians: Vec<f64> = variants.values().map(|results| typical(results).median).collect();
    let longest = medians.iter().copied().fold(0.0, f64::max);
    let (left, width) = (190, f64::from(PANEL_SIZE.0) - 290.0);
    let pitch = (260 / medians.len() as i32).min(65);
    for (index, (name, median)) in variants.keys().zip(&medians).enumerate() {
        let (y, right) = (20 + pitch * index as i32 + pitch / 2, left + (width * median / longest) as i32);
        let unit = &results[0].case.unit;
        let value = if unit == NANOSECONDS {
            output::nanoseconds(*median)
        } else {
            format!("{} {unit}", output::figure(*median))
        };
        area.draw(&Rectangle::new([(left, y - pitch / 3), (right, y + pitch / 3)], COLOURS[0].filled()))?;
        label(area, name, (left - 8, y), HPos::Right, 15)?;
        label(area, &value, (right + 8, y), HPos::Left, 15)?;
    }
    Ok(())
}

/// Sources down the side and destinations along the top, darker where the link is faster.
fn heat_map(area: &Area<'_>, results: &[&Measurement]) -> Result<()> {
    let devices = group_by(results.iter().copied(), |result| result.device.clone());
    let fastest = results.iter().map(|result| result.spread.median).fold(0.0, f64::max);
    let (left, top, count) = (80, 28, devices.len() as i32);
    let (width, height) = (500 / count, 264 / count);
    let font_size = (width / 3).clamp(7, 15);
    for (index, device) in (0..).zip(devices.keys()) {
        label(area, &format!("from {device}"), (left - 6, top + index * height + height / 2), HPos::Right, font_size)?;
        label(area, &format!("to {device}"), (left + index * width + width / 2, top - 10), HPos::Center, font_size)?;
    }
    for result in results {
        let position = |device: &String| devices.get_index_of(device).map(|index| index as i32);
        let (Some(row), Some(column)) = (position(&result.device), result.peer.as_ref().and_then(position)) else {
            continue;
        };
        let (x, y) = (left + column * width, top + row * height);
        let shade = COLOURS[5].mix(0.08 + 0.92 * result.spread.median / fastest);
        area.draw(&Rectangle::new([(x + 1, y + 1), (x + width - 1, y + height - 1)], shade.filled()))?;
        let value = output::figure(result.spread.median) + if text::is_staged(result) { "*" } else { "" };
        label(area, &value, (x + width / 2, y + height / 2), HPos::Center, font_size)?;
    }
    if results.iter().any(|result| text::is_staged(result)) {
        label(area, "* through the host", (left, top + count * height + 12), HPos::Left, 14)?;
    }
    Ok(())
}

fn label(area: &Area<'_>, text: &str, at: (i32, i32), anchor: HPos, size: i32) -> Result<()> {
    let style = TextStyle::from((FONT, size)).pos(Pos::new(anchor, VPos::Center));
    Ok(area.draw_text(&printable(text), &style, at)?)
}

/// One device's own spread, or the spread of several devices' medians.
fn typical(results: &[&Measurement]) -> Spread {
    match results {
        [only] => only.spread,
        _ => Spread::of(results.iter().map(|result| result.spread.median)),
    }
}

/// The powers of ten around all the figures.
fn decades(results: &[&Measurement]) -> Range<f64> {
    let all = Spread::of(results.iter().map(|result| result.spread.median));
    10_f64.powf((all.min / 1.2).log10().floor())..10_f64.powf((all.max * 1.2).log10().ceil())
}

/// A round figure on an axis, without the zeros after its point.
fn tick(value: f64, unit: &str) -> String {
    let text = if unit == NANOSECONDS {
        output::nanoseconds(value)
    } else {
        format!("{} {}", output::figure(value), printable(unit))
    };
    match text.split_once(' ') {
        Some((number, unit)) if number.contains('.') => {
            format!("{} {unit}", number.trim_end_matches('0').trim_end_matches('.'))
        }
        _ => text,
    }
}
