//! Requested and reserved bytes over the course of a replay.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::chart::{self, COLOURS, FONT, GRID};
use crate::output;

const MAX_POINTS: u64 = 1200;

/// The highest figures in each stretch of steps, so that no peak is lost however long the trace is.
pub(super) struct Timeline {
    steps: u64,
    seen: u64,
    steps_per_point: u64,
    /// Reserved and requested bytes.
    points: Vec<[u64; 2]>,
}

impl Timeline {
    pub(super) fn new(steps: u64) -> Self {
        Self { steps, seen: 0, steps_per_point: steps.div_ceil(MAX_POINTS).max(1), points: Vec::new() }
    }

    /// Records the state after the next step.
    pub(super) fn record(&mut self, reserved: u64, requested: u64) {
        match self.points.last_mut() {
            Some(point) if !self.seen.is_multiple_of(self.steps_per_point) => {
                *point = [point[0].max(reserved), point[1].max(requested)];
            }
            _ => self.points.push([reserved, requested]),
        }
        self.seen += 1;
    }

    pub(super) fn save(&self, path: &Path, heading: [&str; 2]) -> Result<()> {
        let peaks = [0, 1].map(|series| self.points.iter().map(|point| point[series]).max().unwrap_or(0));
        let highest = peaks[0].max(peaks[1]).max(1);
        let power = (highest.ilog2() / 10).min(4);
        let (scale, unit) = (1024_f64.powi(power as i32), ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize]);
        let names = [("reserved from the driver", peaks[0]), ("requested by the program", peaks[1])]
            .map(|(name, peak)| format!("{name}, peak {}", output::bytes(peak)));
        chart::save(path, heading, (1200, 520), |page| {
            let area = chart::legend(page, &names)?;
            let mut chart = ChartBuilder::on(&area)
                .margin(12)
                .margin_right(36)
                .x_label_area_size(48)
                .y_label_area_size(64)
                .build_cartesian_2d(0..self.steps.max(1), 0.0..1.05 * highest as f64 / scale)?;
            chart
                .configure_mesh()
                .label_style((FONT, 15))
                .bold_line_style(GRID)
                .light_line_style(TRANSPARENT)
                .x_desc("allocations and frees, in order")
                .y_desc(unit)
                .x_label_formatter(&|steps| output::count(*steps))
                .draw()?;
            for (series, width) in [(1, 1), (0, 2)] {
                let stairs = (0..).zip(&self.points).flat_map(|(index, point)| {
                    [index, index + 1]
                        .map(|x: u64| ((x * self.steps_per_point).min(self.steps), point[series] as f64 / scale))
                });
                chart.draw_series(LineSeries::new(stairs, COLOURS[series].stroke_width(width)))?;
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_of_one_step_survives_in_a_bounded_timeline() {
        let mut timeline = Timeline::new(100_000);
        for step in 0..100_000 {
            timeline.record(10, if step == 54_321 { 9 } else { 1 });
        }
        assert!(timeline.points.len() as u64 <= MAX_POINTS);
        assert_eq!(timeline.points.iter().filter(|&&point| point == [10, 9]).count(), 1);
    }
}
