//! The results of `zectx bench` as they are stored, and the merging of several runs.
//!
//! Stored results open in every later release. So a field is never renamed or removed, a new one has a default, and
//! names are strings, which lets a report with benchmarks unknown to this release pass through it.

use std::io::Read;

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::driver::DriverSummary;

/// Raised only for a change that an older release would misread.
pub(crate) const FORMAT_VERSION: u64 = 1;
/// The largest file of results that is opened.
const MAX_FILE_BYTES: u64 = 1 << 30;

pub(crate) const NANOSECONDS: &str = "ns";
pub(crate) const GIGABYTES_PER_SECOND: &str = "GB/s";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) format_version: u64,
    pub(crate) driver: DriverSummary,
    /// One entry for each process that measured.
    pub(crate) hardware: Vec<Process>,
    pub(crate) results: Vec<Measurement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    /// Drawn at random, so that the same run is not merged in twice.
    pub(crate) run: String,
    pub(crate) host: String,
    pub(crate) rank: Option<u32>,
    pub(crate) local_rank: Option<u32>,
    pub(crate) zectx_version: String,
    pub(crate) driver_version: String,
    pub(crate) seed: u64,
    pub(crate) devices: Vec<DeviceSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeviceSummary {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) memory: u64,
}

/// What was measured, whichever device did it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Case {
    pub(crate) benchmark: String,
    pub(crate) variant: String,
    pub(crate) memory: String,
    pub(crate) size: u64,
    pub(crate) unit: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Measurement {
    #[serde(flatten)]
    pub(crate) case: Case,
    /// An index into [`Report::hardware`].
    pub(crate) process: usize,
    pub(crate) device: String,
    /// The destination, in the device-to-device matrix.
    pub(crate) peer: Option<String>,
    #[serde(flatten)]
    pub(crate) spread: Spread,
    /// Whether data moved and was compared with what it should be.
    pub(crate) checked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spread {
    pub(crate) samples: usize,
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) p25: f64,
    pub(crate) p75: f64,
    pub(crate) max: f64,
}

impl Spread {
    /// Summarises at least one value.
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<f64> = values.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let position = share * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
            below + (above - below) * position.fract()
        };
        let [min, p25, median, p75, max] = [0.0, 0.25, 0.5, 0.75, 1.0].map(quantile);
        Self { samples: sorted.len(), median, min, p25, p75, max }
    }
}

impl Report {
    /// Reads the reports in a file: one, or several that follow one another.
    pub(crate) fn read_all(input: impl Read) -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u64,
        }
        const NOT_RESULTS: &str = "this is not the output of `zectx bench --json`";

        let mut text = Vec::new();
        encoding_rs_io::DecodeReaderBytes::new(input).take(MAX_FILE_BYTES + 1).read_to_end(&mut text)?;
        ensure!(text.len() as u64 <= MAX_FILE_BYTES, "the file is larger than the limit of 1 GiB");
        for report in serde_json::Deserializer::from_slice(&text).into_iter() {
            let Versioned { format_version } = report.context(NOT_RESULTS)?;
            ensure!(
                (1..=FORMAT_VERSION).contains(&format_version),
                "the results have format version {format_version}, and this zectx reads up to {FORMAT_VERSION}"
            );
        }
        let reports: Vec<Self> =
            serde_json::Deserializer::from_slice(&text).into_iter().collect::<Result<_, _>>().context(NOT_RESULTS)?;
        ensure!(!reports.is_empty(), "the file is empty");
        for report in &reports {
            let stray = report.results.iter().find(|result| result.process >= report.hardware.len());
            ensure!(stray.is_none(), "a result names a process that `hardware` does not list");
        }
        Ok(reports)
    }

    /// Joins reports in the order given.
    pub(crate) fn merge(reports: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut reports = reports.into_iter();
        let mut merged = reports.next().context("there are no results to merge")?;
        for report in reports {
            let (ours, theirs) = (&merged.driver, &report.driver);
            ensure!(ours == theirs, "results from the drivers {ours} and {theirs} do not belong in one report");
            let first = merged.hardware.len();
            merged.hardware.extend(report.hardware);
            merged.results.extend(
                report.results.into_iter().map(|result| Measurement { process: first + result.process, ..result }),
            );
        }
        let mut runs = std::collections::HashSet::new();
        if let Some(repeated) = merged.hardware.iter().find(|process| !runs.insert(&process.run)) {
            anyhow::bail!("the run {:?} on {:?} is given twice", repeated.run, repeated.host);
        }
        Ok(merged)
    }

    /// Names a process: by its host and rank, or where it has no rank by its position.
    pub(crate) fn process_label(&self, index: usize) -> String {
        let process = &self.hardware[index];
        match process.rank {
            Some(rank) => format!("{} rank {rank}", process.host),
            None if self.hardware.len() > 1 => format!("{} run {}", process.host, index + 1),
            None => process.host.clone(),
        }
    }
}

/// Groups items by a key, in the order in which the keys first appear.
pub(crate) fn group_by<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> indexmap::IndexMap<K, Vec<T>> {
    let mut groups = indexmap::IndexMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate_between_sorted_samples() {
        let expected = Spread { samples: 4, median: 25.0, min: 10.0, p25: 17.5, p75: 47.5, max: 100.0 };
        assert_eq!(Spread::of([100.0, 10.0, 30.0, 20.0]), expected);
        assert_eq!(Spread::of([7.0]).p75, 7.0);
    }
}
