//! One benchmark as lines or bars, which show the median over devices. Results that lag are marked on their own.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use indexmap::IndexSet;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{ALARM, PANEL_SIZE, label, shortened};
use crate::chart::{self, Area, COLOURS, FONT, GRID};
use crate::output::{self, printable};
use crate::results::roster::Roster;
use crate::results::tables::words;
use crate::results::{Measurement, NANOSECONDS, Spread, group_by};

/// Those of the common colours that cannot be taken for [`ALARM`].
const SERIES: [RGBColor; 4] = [COLOURS[0], COLOURS[2], COLOURS[4], COLOURS[5]];
/// The room for a figure with its unit.
const FIGURE_WIDTH: i32 = 80;
const CAPTION_HEIGHT: u32 = 18;

/// A line for each variant over the sizes, in a band from the lower to the upper quartile.
pub(super) fn lines(area: &Area<'_>, roster: &Roster, results: &[&Measurement]) -> Result<()> {
    let variants = group_by(results.iter().copied(), |result| result.case.variant);
    let names: Vec<_> = variants.keys().copied().map(words).collect();
    let area = chart::legend(&caption(area, roster, results)?, &names, &SERIES)?;
    let sizes: BTreeSet<u64> = results.iter().map(|result| result.case.size).collect();
    let sizes: Vec<f64> = sizes.into_iter().map(|size| size as f64).collect();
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
    for (results, colour) in variants.values().zip(SERIES.iter().cycle()) {
        let mut by_size = group_by(results.iter().copied(), |result| result.case.size);
        by_size.sort_keys();
        let points: Vec<_> = by_size.iter().map(|(&size, results)| (size as f64, typical(results))).collect();
        let band = points.iter().map(|(x, y)| (*x, y.p25)).chain(points.iter().rev().map(|(x, y)| (*x, y.p75)));
        chart.draw_series([Polygon::new(band.collect::<Vec<_>>(), colour.mix(0.15))])?;
        let medians = points.iter().map(|(x, y)| (*x, y.median));
        chart.draw_series(LineSeries::new(medians, colour.filled().stroke_width(2)).point_size(3))?;
    }
    for at in lagging(results, |result| chart.backend_coord(&(result.case.size as f64, result.spread.median))) {
        let (left, top) = area.get_base_pixel();
        cross(&area, (at.0 - left, at.1 - top))?;
    }
    Ok(())
}

/// A bar for each variant, with a line from the lower to the upper quartile.
pub(super) fn bars(area: &Area<'_>, roster: &Roster, results: &[&Measurement]) -> Result<()> {
    let (area, variants) =
        (caption(area, roster, results)?, group_by(results.iter().copied(), |result| result.case.variant));
    let spreads: Vec<_> = variants.values().map(|results| typical(results)).collect();
    let marked = results.iter().filter(|result| result.lags).map(|result| result.spread.median);
    let longest = spreads.iter().map(|spread| spread.p75.max(spread.median)).chain(marked).fold(0.0, f64::max);
    let (left, width) = (190, f64::from(PANEL_SIZE.0) - 290.0);
    let x_of = |figure: f64| left + (width * figure / longest) as i32;
    let pitch = (280 / spreads.len() as i32).clamp(1, 65);
    for (index, ((&variant, results), Spread { p25, median, p75, .. })) in (0..).zip(variants.iter().zip(spreads)) {
        let (y, font_size) = (12 + pitch * index + pitch / 2, pitch.min(15));
        area.draw(&Rectangle::new([(left, y - pitch / 3), (x_of(median), y + pitch / 3)], COLOURS[5].filled()))?;
        area.draw(&PathElement::new([(x_of(p25), y), (x_of(p75), y)], COLOURS[0].stroke_width(3)))?;
        lagging(results, |result| (x_of(result.spread.median), y)).into_iter().try_for_each(|at| cross(&area, at))?;
        let value = |figure| results[0].case.value(figure);
        label(&area, &words(variant), (left - 8, y), HPos::Right, font_size, BLACK)?;
        // Times that lag lie beyond the bar, where the bar's figure would be taken for theirs.
        let slowest =
            results.iter().filter(|result| result.lags).map(|result| result.spread.median).fold(0.0, f64::max);
        if slowest > median {
            let (text, x) = match x_of(slowest) - left < FIGURE_WIDTH {
                true => (format!("against {}", value(median)), x_of(slowest) + FIGURE_WIDTH),
                false => (value(median), left + 6),
            };
            label(&area, &text, (x, y), HPos::Left, font_size, BLACK)?;
            label(&area, &value(slowest), (x_of(slowest) + 12, y), HPos::Left, font_size, ALARM)?;
        } else {
            label(&area, &value(median), (x_of(p75) + 8, y), HPos::Left, font_size, BLACK)?;
        }
    }
    Ok(())
}

/// Where the results that lag are drawn, each place once.
fn lagging(results: &[&Measurement], place: impl Fn(&Measurement) -> (i32, i32)) -> BTreeSet<(i32, i32)> {
    results.iter().filter(|result| result.lags).map(|result| place(result)).collect()
}

fn cross(area: &Area<'_>, at: (i32, i32)) -> Result<()> {
    Ok(area.draw(&Cross::new(at, 4, ALARM.stroke_width(3)))?)
}

/// Names the devices that lag, the worst first, along the bottom of `area`, and returns the rest of it.
fn caption<'a>(area: &Area<'a>, roster: &Roster, results: &[&Measurement]) -> Result<Area<'a>> {
    let mut lagging: Vec<_> = results.iter().filter(|result| result.lags).collect();
    lagging.sort_by(|a, b| a.speed.total_cmp(&b.speed));
    let devices: IndexSet<_> = lagging.iter().map(|result| (result.process, result.device)).collect();
    let (rest, strip) = area.split_vertically(area.dim_in_pixel().1 - CAPTION_HEIGHT);
    if !devices.is_empty() {
        let names: Vec<_> =
            devices.iter().take(2).map(|&(process, id)| shortened(&roster.device_label(process, id), 28)).collect();
        let more = if devices.len() > 2 {
            format!(" and {} more", output::count(devices.len() as u64 - 2))
        } else {
            String::new()
        };
        cross(&strip, (90, 8))?;
        label(&strip, &(names.join(", ") + &more), (102, 8), HPos::Left, 15, ALARM)?;
    }
    Ok(rest)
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
