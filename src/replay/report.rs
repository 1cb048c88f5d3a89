//! What a replay found, as JSON and as text.

use serde::Serialize;

use super::smallest::SmallestDevice;
use super::verify::Verification;
use crate::driver::DriverSummary;
use crate::output::{self, bytes, count};
use crate::trace::{Failure, Place, Totals};

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) trace: String,
    pub(super) driver: DriverSummary,
    pub(super) devices: Vec<String>,
    #[serde(flatten)]
    pub(super) totals: Totals,
    pub(super) other_lines: u64,
    pub(super) remarks: Vec<String>,
    #[serde(flatten)]
    pub(super) pooled: Figures,
    /// Why the replay ended early. Its figures, unlike the trace's totals, are then those up to that row.
    pub(super) error: Option<String>,
    pub(super) unpooled: Option<Figures>,
    pub(super) unpooled_error: Option<String>,
    pub(super) compared: Vec<Compared>,
    pub(super) recorded_failures: Vec<Retried>,
    pub(super) smallest_device: Option<SmallestDevice>,
    /// All that failed in the recording, also past an `error`.
    #[serde(skip)]
    pub(super) failed_requests: Vec<Failure>,
    pub(super) verification: Option<Verification>,
}

/// The replay with other settings.
#[derive(Serialize)]
pub(super) struct Compared {
    pub(super) settings: String,
    #[serde(flatten)]
    pub(super) figures: Figures,
    pub(super) error: Option<String>,
    pub(super) recorded_failures: Vec<Retried>,
    pub(super) smallest_device: Option<u64>,
}

/// What one pass cost.
#[derive(Serialize)]
pub(super) struct Figures {
    /// The peak of the requested bytes over the rows that this pass got through.
    pub(super) peak_replayed: u64,
    pub(super) peak_reserved: u64,
    pub(super) driver_allocations: u64,
    pub(super) driver_frees: u64,
    pub(super) chunk_moves: u64,
    pub(super) seconds: f64,
    pub(super) places: Vec<PlaceFigures>,
}

/// The peaks of one kind of memory on one device.
#[derive(Serialize)]
pub(super) struct PlaceFigures {
    /// As the trace names it.
    pub(super) place: String,
    pub(super) peak_requested: u64,
    pub(super) peak_replayed: u64,
    /// Shared by all recorded places that one device stood in for.
    pub(super) peak_reserved: u64,
}

/// An allocation that failed in the recorded program, and was tried again at the same point.
#[derive(Serialize)]
pub(super) struct Retried {
    pub(super) line: u64,
    pub(super) size: u64,
    pub(super) place: Place,
    pub(super) granted: bool,
}

fn ratio(part: u64, whole: u64) -> String {
    if whole == 0 { "-".into() } else { format!("{:.3}", part as f64 / whole as f64) }
}

impl Report {
    pub(super) fn text(&self) -> String {
        let totals = &self.totals;
        let mut lines = vec![
            format!("Trace:  {}", self.trace),
            format!(
                "Rows:   {} ({} allocations, {} frees, {} skipped), with up to {} blocks live",
                count(totals.rows),
                count(totals.allocations),
                count(totals.frees),
                count(totals.skipped_rows),
                count(totals.peak_live_blocks)
            ),
            format!("Driver: {}\n", self.driver),
            self.table() + "\n",
        ];
        lines.extend(self.error.iter().map(|error| format!("The replay failed, so its figures end there: {error}")));
        for (number, Compared { settings, error, .. }) in (1..).zip(&self.compared) {
            lines.push(format!("Settings {number}: {settings}"));
            lines.extend(error.iter().map(|error| format!("  The replay failed, so its figures end there: {error}")));
        }
        lines.extend(self.unpooled_error.iter().map(|error| format!("Without pooling the replay failed: {error}")));
        lines.extend(self.recorded_failures.first().map(|first| {
            let granted = self.recorded_failures.iter().filter(|failure| failure.granted).count();
            let tried = output::counted(self.recorded_failures.len(), "allocation");
            format!("Tried {tried} that failed when recorded, the first on line {}: {granted} fitted.", first.line)
        }));
        lines.extend(self.smallest_device.iter().map(|smallest| {
            let size = |size: u64| format!("{} ({} bytes)", bytes(size), count(size));
            let unpooled = smallest.unpooled.map(|unpooled| {
                format!(", which is {} times the {} without pooling", ratio(smallest.pooled, unpooled), size(unpooled))
            });
            format!("The smallest device has {}{}.", size(smallest.pooled), unpooled.unwrap_or_default())
        }));
        let largest_failed = self.failed_requests.iter().map(|failure| failure.size).max();
        lines.extend(largest_failed.filter(|_| self.smallest_device.is_some()).map(|largest| {
            let largest = bytes(largest);
            format!("That leaves out the requests of up to {largest} that failed when recorded, which may need more.")
        }));
        lines.extend(self.verification.map(|Verification { blocks, stamps_checked }| match stamps_checked {
            true => {
                format!("Verified {} blocks: none overlapped, and each kept the stamps at its ends.", count(blocks))
            }
            false => format!("None of {} blocks overlapped. Their contents could not be checked.", count(blocks)),
        }));
        lines.join("\n")
    }

    fn table(&self) -> String {
        let passes: Vec<_> = [&self.pooled]
            .into_iter()
            .chain(&self.unpooled)
            .chain(self.compared.iter().map(|compared| &compared.figures))
            .collect();
        let mut rows = Vec::new();
        let mut row = |label: String, cell: &dyn Fn(&Figures) -> String| {
            rows.push([label].into_iter().chain(passes.iter().map(|pass| cell(pass))).collect());
        };
        let mut peaks = |of: String, requested: &dyn Fn(&Figures) -> u64, reserved: &dyn Fn(&Figures) -> u64| {
            row(format!("Peak requested{of}"), &|pass| bytes(requested(pass)));
            row(format!("Peak reserved{of}"), &|pass| bytes(reserved(pass)));
            row(format!("Reserved / requested{of}"), &|pass| ratio(reserved(pass), requested(pass)));
        };
        if self.pooled.places.len() <= 1 {
            peaks(String::new(), &|pass| pass.peak_replayed, &|pass| pass.peak_reserved);
        } else {
            for (index, place) in self.pooled.places.iter().enumerate() {
                let of = format!(", {}", place.place);
                peaks(of, &|pass| pass.places[index].peak_replayed, &|pass| pass.places[index].peak_reserved);
            }
        }
        row("Driver allocations".into(), &|pass| count(pass.driver_allocations));
        row("Driver frees".into(), &|pass| count(pass.driver_frees));
        if passes.iter().any(|pass| pass.chunk_moves != 0) {
            row("Chunks moved".into(), &|pass| count(pass.chunk_moves));
        }
        row("Time".into(), &|pass| output::nanoseconds(pass.seconds * 1e9));
        if !self.compared.is_empty() {
            rows.extend(self.outcome_rows());
        }
        let mut header = vec![String::new(), "Pooled".into()];
        header.extend(self.unpooled.as_ref().map(|_| "Unpooled".into()));
        header.extend((1..=self.compared.len()).map(|number| format!("Settings {number}")));
        output::table(&header, 1, rows)
    }

    /// How each column's replay ended. A row without any figure is left out.
    fn outcome_rows(&self) -> Vec<Vec<String>> {
        let completes = |error: &Option<String>| Some(if error.is_none() { "yes" } else { "no" }.to_owned());
        let fitted = |tried: &[Retried]| {
            tried.first().map(|_| format!("{} of {}", tried.iter().filter(|tried| tried.granted).count(), tried.len()))
        };
        let smallest = self.smallest_device.as_ref();
        let mut columns = vec![[
            completes(&self.error),
            fitted(&self.recorded_failures),
            smallest.map(|smallest| bytes(smallest.pooled)),
        ]];
        if self.unpooled.is_some() {
            columns.push([completes(&None), None, smallest.and_then(|smallest| smallest.unpooled).map(bytes)]);
        }
        columns.extend(self.compared.iter().map(|other| {
            [completes(&other.error), fitted(&other.recorded_failures), other.smallest_device.map(bytes)]
        }));
        let labels = ["Completes", "Recorded failures that fitted", "Smallest device"].into_iter().enumerate();
        let rows = labels.filter(|&(row, _)| columns.iter().any(|column| column[row].is_some())).map(|(row, label)| {
            let cells = columns.iter().map(|column| column[row].clone().unwrap_or_else(|| "-".into()));
            [label.into()].into_iter().chain(cells).collect()
        });
        rows.collect()
    }
}
