//! The top of the plot: every result as a share of its fellows' speed, so that all benchmarks fit one scale.

use std::collections::BTreeSet;

use anyhow::Result;
use indexmap::IndexMap;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{ALARM, label, shortened};
use crate::chart::{Area, COLOURS, GRID};
use crate::output::{count, counted};
use crate::results::outliers::{Kind, Outlier};
use crate::results::roster::{ShortNode, in_run};
use crate::results::tables::MAX_DEVICE_ROWS;
use crate::results::{Measurement, Review, group_by};

const MAX_OUTLIER_ROWS: usize = 20;
const ROW_HEIGHT: i32 = 22;
const TITLE_HEIGHT: i32 = 44;
const AXIS_HEIGHT: i32 = 30;
const HISTOGRAM_HEIGHT: i32 = 130;
/// Where the scale starts, and the pixels that it gives the fellows' speed.
const LEFT: i32 = 260;
const SCALE: f32 = 480.0;
const FASTEST: f32 = 1.4;
const BINS_TO_SCALE: f32 = 50.0;

#[derive(Default)]
pub(super) struct Overview {
    /// For more devices than rows: how many results fall into each bin, and how many of them lag.
    histogram: Vec<(u64, u64)>,
    /// By their names.
    rows: IndexMap<String, Row>,
}

#[derive(Default)]
struct Row {
    /// Where its results lie, and whether they lag. Those that do come last, to be drawn on top.
    dots: BTreeSet<(bool, i32)>,
    /// What is wrong with it.
    remarks: Vec<String>,
}

fn x_of(speed: f32) -> i32 {
    LEFT + (speed.clamp(0.0, FASTEST) * SCALE) as i32
}

fn remark(lagging: &[f32]) -> Option<String> {
    let slowest = lagging.iter().copied().reduce(f32::min)?;
    Some(format!("{} behind, down to {:.0}%", counted(lagging.len(), "result"), slowest * 100.0))
}

impl Row {
    fn of_outlier(outlier: &Outlier) -> Self {
        let dots = outlier.speeds.iter().map(|&speed| (true, x_of(speed))).collect();
        Self { dots, remarks: remark(&outlier.speeds).into_iter().collect() }
    }

    fn of_device(results: &[&Measurement]) -> Self {
        let lagging: Vec<_> = results.iter().filter(|result| result.lags).map(|result| result.speed).collect();
        Self {
            dots: results.iter().map(|result| (result.lags, x_of(result.speed))).collect(),
            remarks: remark(&lagging).into_iter().collect(),
        }
    }
}

impl Overview {
    pub(super) fn new(review: &Review) -> Self {
        let judged = review.report.results.iter().filter(|r| r.lags || !r.speed.is_nan() && !r.case.is_host_side());
        let own = judged.clone().filter(|result| !result.is_link());
        let (devices, roster) = (group_by(own, |result| (result.process, result.device)), &review.roster);
        let (mut overview, has_room) = (Self::default(), devices.len() <= MAX_DEVICE_ROWS);
        let name =
            |process, id| roster.device_label(process, id) + &in_run(roster.run_among_several(roster.run(process)));
        if has_room {
            // A device that has only failures keeps its place among the others.
            let listed = review.report.hardware.iter().enumerate().flat_map(|(index, process)| {
                process.devices.iter().map(move |device| (name(index, device.id), Row::default()))
            });
            overview.rows.extend(listed.take(MAX_DEVICE_ROWS));
            overview
                .rows
                .extend(devices.iter().map(|(&(process, id), results)| (name(process, id), Row::of_device(results))));
        } else {
            overview.histogram = vec![(0, 0); (FASTEST * BINS_TO_SCALE).round() as usize + 1];
            for result in judged {
                let bin = &mut overview.histogram[(result.speed.clamp(0.0, FASTEST) * BINS_TO_SCALE).round() as usize];
                *bin = (bin.0 + 1, bin.1 + u64::from(result.lags));
            }
        }
        let rowless = review.outliers.iter().filter(|outlier| !has_room || outlier.subject.kind != Kind::Device);
        overview
            .rows
            .extend(rowless.take(MAX_OUTLIER_ROWS).map(|outlier| (outlier.label.clone(), Row::of_outlier(outlier))));
        overview.add_losses(review);
        overview.rows.retain(|_, row| !row.dots.is_empty() || !row.remarks.is_empty());
        overview
    }

    /// Marks what failed or is missing, in its own row if it has none yet.
    fn add_losses(&mut self, review: &Review) {
        let mut failed = group_by(&review.report.failures, |failure| review.roster.failure_label(failure));
        // One bad device fails all its pairs, which must not crowd it out.
        failed.sort_by_key(|_, failures| failures[0].peer.is_some());
        let failed = failed.into_iter().map(|(name, failures)| {
            let are_cases = failures.iter().all(|failure| failure.case.is_some());
            (name, if are_cases { format!("{} failed", counted(failures.len(), "case")) } else { "failed".into() })
        });
        let short = review.short_nodes.iter().map(|ShortNode { host, run, devices, typical, .. }| {
            (format!("node {host}{}", in_run(*run)), format!("only {devices} of {typical} devices"))
        });
        let limit = self.rows.len() + MAX_OUTLIER_ROWS;
        for (name, remark) in short.take(MAX_OUTLIER_ROWS / 2).chain(failed) {
            if self.rows.len() < limit || self.rows.contains_key(&name) {
                self.rows.entry(name).or_default().remarks.insert(0, remark);
            }
        }
    }

    fn rows_top(&self) -> i32 {
        TITLE_HEIGHT + if self.histogram.is_empty() { 0 } else { HISTOGRAM_HEIGHT }
    }

    /// Nothing has fellows on a machine with one device.
    pub(super) fn height(&self) -> u32 {
        let height = self.rows_top() + self.rows.len() as i32 * ROW_HEIGHT + AXIS_HEIGHT;
        if self.rows.is_empty() && self.histogram.is_empty() { 0 } else { height as u32 }
    }

    pub(super) fn draw(&self, area: &Area<'_>) -> Result<()> {
        if self.height() == 0 {
            return Ok(());
        }
        let (bottom, right) = (self.height() as i32 - AXIS_HEIGHT, x_of(FASTEST));
        label(area, "Speed against fellows, a dot for each case", ((LEFT + right) / 2, 22), HPos::Center, 18, BLACK)?;
        for percent in (0..=125_u8).step_by(25) {
            let (x, colour) = (x_of(f32::from(percent) / 100.0), if percent == 100 { BLACK } else { GRID });
            area.draw(&PathElement::new([(x, TITLE_HEIGHT), (x, bottom)], colour))?;
            label(area, &format!("{percent}%"), (x, bottom + 12), HPos::Center, 14, BLACK)?;
        }
        self.draw_histogram(area)?;
        for (index, (name, row)) in (0..).zip(&self.rows) {
            let (y, half) = (self.rows_top() + index * ROW_HEIGHT + ROW_HEIGHT / 2, ROW_HEIGHT / 2 - 1);
            if !row.remarks.is_empty() {
                area.draw(&Rectangle::new([(LEFT, y - half), (right, y + half)], ALARM.mix(0.12).filled()))?;
                let size = if row.remarks.len() > 1 { 13 } else { 15 };
                label(area, &row.remarks.join("; "), (right + 10, y), HPos::Left, size, ALARM)?;
            }
            let colour = if row.remarks.is_empty() { BLACK } else { ALARM };
            label(area, &shortened(name, 36), (LEFT - 10, y), HPos::Right, 15, colour)?;
            for &(lags, x) in &row.dots {
                let (radius, style) = if lags { (5, ALARM.filled()) } else { (3, COLOURS[0].mix(0.6).filled()) };
                area.draw(&Circle::new((x, y), radius, style))?;
            }
        }
        Ok(())
    }

    /// Heights are logarithmic, so that one result among millions shows.
    fn draw_histogram(&self, area: &Area<'_>) -> Result<()> {
        let Some(tallest) = self.histogram.iter().map(|bin| bin.0).max() else { return Ok(()) };
        let base = self.rows_top() - 8;
        let height = |results: u64| {
            ((results as f32).ln_1p() / (tallest as f32).ln_1p() * (HISTOGRAM_HEIGHT - 12) as f32) as i32
        };
        let all = format!("all {} results", count(self.histogram.iter().map(|bin| bin.0).sum()));
        label(area, &all, (LEFT - 10, base - 70), HPos::Right, 15, BLACK)?;
        label(area, "(logarithmic count)", (LEFT - 10, base - 50), HPos::Right, 15, BLACK)?;
        for (index, &(results, lagging)) in self.histogram.iter().enumerate() {
            let x = x_of(index as f32 / BINS_TO_SCALE);
            for (results, colour) in [(results, COLOURS[0]), (lagging, ALARM)].into_iter().filter(|bar| bar.0 > 0) {
                area.draw(&Rectangle::new([(x - 4, base - height(results)), (x + 4, base)], colour.filled()))?;
            }
        }
        Ok(())
    }
}
