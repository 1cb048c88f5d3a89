//! Requested and reserved bytes over the course of a replay, in a panel for each place.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use ur_context::Context;

use super::arena::stand_in_for;
use super::report::Retried;
use crate::chart::{self, Area, COLOURS, FONT, GRID};
use crate::output;
use crate::trace::{Place, Step};

const MAX_POINTS: u64 = 1200;
pub(super) const MAX_PANELS: usize = 64;

pub(super) struct Plot<'a> {
    panels: Vec<Panel>,
    panel_of_slot: Vec<Option<usize>>,
    /// What the context had reserved when the panels last asked it, since that takes long.
    reserved: usize,
    failures: &'a [Retried],
    /// How many steps came before each failure that has been passed.
    failure_steps: Vec<u64>,
    steps: u64,
}

struct Panel {
    recorded: Place,
    played: Place,
    reserved: u64,
    requested: u64,
    envelope: Envelope,
}

impl<'a> Plot<'a> {
    /// `places` has each place as it was recorded, and as it is played.
    pub(super) fn new(places: &[(Place, Place)], steps: u64, failures: &'a [Retried]) -> Self {
        let panels = places.iter().take(MAX_PANELS).map(|&(recorded, played)| Panel {
            recorded,
            played,
            reserved: 0,
            requested: 0,
            envelope: Envelope::new(steps),
        });
        Self {
            panels: panels.collect(),
            panel_of_slot: Vec::new(),
            reserved: 0,
            failures,
            failure_steps: Vec::new(),
            steps: 0,
        }
    }

    /// Records the state after a step.
    pub(super) fn record(&mut self, step: &Step, context: &Context) {
        let passed = self.failures.partition_point(|failure| failure.line < step.line);
        self.failure_steps.resize(passed, self.steps);
        self.steps += 1;
        let slot = step.slot as usize;
        self.panel_of_slot.resize(self.panel_of_slot.len().max(slot + 1), None);
        if let Some(place) = step.place {
            self.panel_of_slot[slot] = self.panels.iter().position(|panel| panel.played == place);
        }
        if let Some(Panel { requested, .. }) = self.panel_of_slot[slot].map(|index| &mut self.panels[index]) {
            *requested = if step.place.is_some() { *requested + step.size } else { *requested - step.size };
        }
        let reserved = context.reserved_bytes();
        let stats = (std::mem::replace(&mut self.reserved, reserved) != reserved).then(|| context.memory_stats());
        for panel in &mut self.panels {
            if let Some(stats) = &stats {
                panel.reserved = stats.of(stand_in_for(context, panel.played)).current.reserved as u64;
            }
            panel.envelope.record(panel.reserved, panel.requested);
        }
    }

    pub(super) fn save(&self, path: &Path, heading: [&str; 2]) -> Result<()> {
        let count = self.panels.len().max(1);
        let height = if count == 1 { 520 } else { 300 * count as u32 };
        chart::save(path, heading, (1200, height), |page| {
            for (panel, area) in self.panels.iter().zip(page.split_evenly((count, 1))) {
                let steps = self.failure_steps.iter().copied().chain(std::iter::repeat(self.steps));
                let failures: Vec<_> =
                    steps.zip(self.failures).filter(|(_, failure)| failure.place == panel.recorded).collect();
                panel.envelope.draw(&area, panel.recorded, &failures)?;
            }
            Ok(())
        })
    }
}

/// The highest figures in each stretch of steps, so that no peak is lost however long the trace is.
struct Envelope {
    steps: u64,
    seen: u64,
    steps_per_point: u64,
    /// Reserved and requested bytes.
    points: Vec<[u64; 2]>,
}

impl Envelope {
    fn new(steps: u64) -> Self {
        Self { steps, seen: 0, steps_per_point: steps.div_ceil(MAX_POINTS).max(1), points: Vec::new() }
    }

    /// Records the state after the next step.
    fn record(&mut self, reserved: u64, requested: u64) {
        match self.points.last_mut() {
            Some(point) if !self.seen.is_multiple_of(self.steps_per_point) => {
                *point = [point[0].max(reserved), point[1].max(requested)];
            }
            _ => self.points.push([reserved, requested]),
        }
        self.seen += 1;
    }

    /// Each of the `failures` comes with the number of steps before it.
    fn draw(&self, area: &Area<'_>, place: Place, failures: &[(u64, &Retried)]) -> Result<()> {
        let peaks = [0, 1].map(|series| self.points.iter().map(|point| point[series]).max().unwrap_or(0));
        let highest = peaks[0].max(peaks[1]).max(1);
        let power = (highest.ilog2() / 10).min(4);
        let (scale, unit) = (1024_f64.powi(power as i32), ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize]);
        let mut names = [("reserved from the driver", peaks[0]), ("requested by the program", peaks[1])]
            .map(|(name, peak)| format!("{name}, peak {}", output::bytes(peak)))
            .to_vec();
        let granted = failures.iter().filter(|(_, failure)| failure.granted).count();
        names.extend(
            failures.first().map(|_| format!("failed when recorded: {}, of which {granted} fitted", failures.len())),
        );
        let area = chart::legend(area, &names, &[COLOURS[0], COLOURS[1], BLACK])?;
        let top = 1.05 * highest as f64 / scale;
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .margin_right(36)
            .x_label_area_size(48)
            .y_label_area_size(64)
            .build_cartesian_2d(0..self.steps.max(1), 0.0..top)?;
        chart
            .configure_mesh()
            .label_style((FONT, 15))
            .bold_line_style(GRID)
            .light_line_style(TRANSPARENT)
            .x_desc("allocations and frees, in order")
            .y_desc(format!("{place}, {unit}"))
            .x_label_formatter(&|steps| output::count(*steps))
            .draw()?;
        for (series, width) in [(1, 1), (0, 2)] {
            let stairs = (0..).zip(&self.points).flat_map(|(index, point)| {
                [index, index + 1]
                    .map(|x: u64| ((x * self.steps_per_point).min(self.steps), point[series] as f64 / scale))
            });
            chart.draw_series(LineSeries::new(stairs, COLOURS[series].stroke_width(width)))?;
        }
        chart.draw_series(
            failures.iter().map(|&(step, _)| PathElement::new([(step, 0.0), (step, top)], BLACK.stroke_width(2))),
        )?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_of_one_step_survives_in_a_bounded_timeline() {
        let mut envelope = Envelope::new(100_000);
        for step in 0..100_000 {
            envelope.record(10, if step == 54_321 { 9 } else { 1 });
        }
        assert!(envelope.points.len() as u64 <= MAX_POINTS);
        assert_eq!(envelope.points.iter().filter(|&&point| point == [10, 9]).count(), 1);
    }
}
