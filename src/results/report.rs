//! The results of `zectx bench` as they are stored, and the merging of several runs.
//!
//! Stored results open in every later release. So a field is never renamed or removed, a new one has a default, and
//! names are strings, which lets a report with benchmarks unknown to this release pass through it.

use std::collections::HashSet;
use std::fmt;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use serde::{Deserialize, Deserializer, Serialize, de};
use ustr::Ustr;

use crate::driver::DriverSummary;
use crate::environment::Environment;
use crate::identity::Identity;
use crate::output;

/// Raised only for a change that an older release would misread.
pub(crate) const FORMAT_VERSION: u64 = 1;
/// The largest file of results that is opened.
const MAX_FILE_BYTES: u64 = 16 << 30;
/// A file up to this size is parsed from memory, which is several times as fast as from a stream.
const SMALL_FILE_BYTES: u64 = 64 << 20;
/// With fewer samples than this, quartiles say too little about where the median may lie.
const MANY_SAMPLES: usize = 8;

pub(crate) const NANOSECONDS: &str = "ns";
pub(crate) const GIGABYTES_PER_SECOND: &str = "GB/s";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    #[serde(deserialize_with = "known_version")]
    pub(crate) format_version: u64,
    pub(crate) driver: DriverSummary,
    /// One entry for each process that measured.
    pub(crate) hardware: Vec<Process>,
    pub(crate) results: Vec<Measurement>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) failures: Vec<Failure>,
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    match u64::deserialize(deserializer)? {
        version @ 1..=FORMAT_VERSION => Ok(version),
        version => Err(de::Error::custom(format_args!(
            "the results have format version {version}, and this zectx reads up to {FORMAT_VERSION}"
        ))),
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Process {
    /// Drawn at random, so that the same run is not merged in twice.
    pub(crate) run: String,
    pub(crate) host: Ustr,
    pub(crate) rank: Option<u32>,
    pub(crate) local_rank: Option<u32>,
    /// The number of ranks in its launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ranks: Option<u32>,
    /// What the ranks of one launch have in common.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) launch: Option<Ustr>,
    /// In a report of several runs, the one that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) run_index: Option<usize>,
    #[serde(skip)]
    pub(crate) origin: Origin,
    pub(crate) zectx_version: String,
    pub(crate) driver_version: String,
    /// Whether it ran on the software driver without having been asked to.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) found_no_gpu: bool,
    pub(crate) seed: u64,
    #[serde(flatten)]
    pub(crate) environment: Environment,
    pub(crate) devices: Vec<DeviceSummary>,
}

/// The file that a process was read from, and the report in that file. Each goes by the index of its first process.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Origin {
    pub(super) file: usize,
    pub(super) report: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DeviceSummary {
    pub(crate) id: Ustr,
    pub(crate) name: Ustr,
    pub(crate) memory: u64,
    #[serde(flatten)]
    pub(crate) identity: Identity,
}

impl DeviceSummary {
    /// Its number on the node, whatever the mask.
    pub(crate) fn number(&self) -> Ustr {
        self.identity.physical_id.as_deref().map_or(self.id, Ustr::from)
    }
}

/// What was measured, whichever device did it. Names are interned, since a cluster has millions of results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Case {
    pub(crate) benchmark: Ustr,
    pub(crate) variant: Ustr,
    pub(crate) memory: Ustr,
    pub(crate) size: u64,
    pub(crate) unit: Ustr,
}

impl Case {
    /// Whether less is better.
    pub(crate) fn is_time(&self) -> bool {
        self.unit == NANOSECONDS
    }

    /// Whether it times the host's processor, and not the device.
    pub(crate) fn is_host_side(&self) -> bool {
        self.benchmark == "allocate" || self.benchmark == "submit" || self.variant == "submit"
    }

    /// How fast `figure` is, as a share of the speed of `reference`.
    pub(crate) fn speed(&self, figure: f64, reference: f64) -> f64 {
        if self.is_time() { reference / figure } else { figure / reference }
    }

    /// A figure with its unit.
    pub(crate) fn value(&self, figure: f64) -> String {
        if self.is_time() { output::nanoseconds(figure) } else { format!("{} {}", output::figure(figure), self.unit) }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {}, {})", self.benchmark, self.variant, self.memory, output::bytes(self.size))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "StoredMeasurement")]
pub(crate) struct Measurement {
    #[serde(flatten)]
    pub(crate) case: Case,
    /// An index into [`Report::hardware`].
    pub(crate) process: usize,
    pub(crate) device: Ustr,
    /// The destination, in the device-to-device matrix.
    pub(crate) peer: Option<Ustr>,
    /// The second device in any other benchmark of pairs. Readers of the first release take all with a `peer` for the
    /// matrix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) partner: Option<Ustr>,
    #[serde(flatten)]
    pub(crate) spread: Spread,
    /// Whether data moved and was compared with what it should be.
    pub(crate) checked: bool,
    /// Whether it lags its fellows. Like `speed`, this is worked out anew for each report.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) lags: bool,
    /// As a share of its fellows' speed, and NaN if it has none.
    #[serde(skip)]
    pub(crate) speed: f32,
}

impl Measurement {
    /// The second device, in any benchmark of pairs.
    pub(crate) fn other(&self) -> Option<Ustr> {
        self.peer.or(self.partner)
    }

    /// Whether it is of two different devices.
    pub(super) fn is_link(&self) -> bool {
        self.other().is_some_and(|other| other != self.device)
    }

    /// The two devices of a pair, or the one device twice.
    pub(super) fn ends(&self) -> [Ustr; 2] {
        [self.device, self.other().unwrap_or(self.device)]
    }

    pub(crate) fn is_staged(&self) -> bool {
        self.case.variant == "through_host"
    }
}

/// Spells out what [`Measurement`] flattens. Serde reads flattened fields through a buffer, at a fraction of the speed.
#[derive(Deserialize)]
struct StoredMeasurement {
    benchmark: Ustr,
    variant: Ustr,
    memory: Ustr,
    size: u64,
    unit: Ustr,
    process: usize,
    device: Ustr,
    peer: Option<Ustr>,
    partner: Option<Ustr>,
    samples: usize,
    median: f64,
    min: f64,
    p25: f64,
    p75: f64,
    max: f64,
    checked: bool,
}

impl From<StoredMeasurement> for Measurement {
    fn from(stored: StoredMeasurement) -> Self {
        let StoredMeasurement { benchmark, variant, memory, size, unit, process, device, peer, partner, .. } = stored;
        let StoredMeasurement { samples, median, min, p25, p75, max, checked, .. } = stored;
        let (case, spread) =
            (Case { benchmark, variant, memory, size, unit }, Spread { samples, median, min, p25, p75, max });
        Self { case, process, device, peer, partner, spread, checked, lags: false, speed: f32::NAN }
    }
}

/// A case, a device, a whole rank or a file that gave no result.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) host: Option<Ustr>,
    pub(crate) rank: Option<u32>,
    /// By its number on the node, whatever the mask.
    pub(crate) device: Option<Ustr>,
    pub(crate) peer: Option<Ustr>,
    pub(crate) case: Option<Case>,
    /// One that could not be read to its end. The error names it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) file: Option<String>,
    pub(crate) error: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.iter().try_for_each(|host| write!(f, "{host}: "))?;
        self.rank.iter().try_for_each(|rank| write!(f, "rank {rank} failed: "))?;
        self.case.iter().try_for_each(|case| write!(f, "{case} on "))?;
        self.device.iter().try_for_each(|device| write!(f, "device {device}{}: ", to_peer(self.peer)))?;
        f.write_str(&self.error)
    }
}

/// The words that follow the first device of a pair.
pub(super) fn to_peer(peer: Option<Ustr>) -> String {
    peer.map(|peer| format!(" to {peer}")).unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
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
        sorted.sort_unstable_by(f64::total_cmp);
        let quantile = |share: f64| {
            let position = share * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
            below + (above - below) * position.fract()
        };
        let [min, p25, median, p75, max] = [0.0, 0.25, 0.5, 0.75, 1.0].map(quantile);
        Self { samples: sorted.len(), median, min, p25, p75, max }
    }

    /// Whether the median differs from that of `reference` by more than `tolerance` of it, and by more than the
    /// samples of the two scatter.
    pub(crate) fn differs_from(&self, reference: &Self, tolerance: f64) -> bool {
        let ([low, high], [reference_low, reference_high]) = (self.usual_range(), reference.usual_range());
        (self.median - reference.median).abs() > tolerance * reference.median
            && (high < reference_low || reference_high < low)
    }

    /// How widely the samples scatter, as a share of the median.
    pub(super) fn width(&self) -> f64 {
        let [low, high] = self.usual_range();
        (high - low) / self.median
    }

    /// The same shape around another median.
    pub(super) fn scaled_to(&self, median: f64) -> Self {
        let [min, p25, p75, max] = [self.min, self.p25, self.p75, self.max].map(|value| value / self.median * median);
        Self { samples: self.samples, median, min, p25, p75, max }
    }

    fn usual_range(&self) -> [f64; 2] {
        // The extremes of two sets of three samples fail to overlap one time in ten, so their ratios to the median are
        // raised to the power of 1.5.
        let widened = [self.min, self.max].map(|extreme| extreme * (extreme / self.median).sqrt());
        if self.samples < MANY_SAMPLES && self.median > 0.0 { widened } else { [self.p25, self.p75] }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("results from the drivers {0} and {1} do not belong in one report")]
pub(super) struct MixedDrivers(DriverSummary, DriverSummary);

impl Report {
    pub(crate) fn empty(driver: DriverSummary) -> Self {
        Self { format_version: FORMAT_VERSION, driver, hardware: Vec::new(), results: Vec::new(), failures: Vec::new() }
    }

    /// Like [`Self::read_from`], for a file that the user named.
    pub(super) fn read_file(&mut self, path: &Path) -> Result<()> {
        let (input, name) = output::open_input(path)?;
        self.read_from(input).context(name)
    }

    /// Adds the reports in a file: one, or several that follow one another. Those before an error stay added.
    pub(crate) fn read_from(&mut self, input: impl Read) -> Result<()> {
        let mut rest = encoding_rs_io::DecodeReaderBytes::new(input).take(MAX_FILE_BYTES);
        let mut start = Vec::new();
        if (rest.by_ref().take(SMALL_FILE_BYTES).read_to_end(&mut start)? as u64) < SMALL_FILE_BYTES {
            return self.append_all(serde_json::Deserializer::from_slice(&start).into_iter());
        }
        let stream = BufReader::with_capacity(1 << 16, start.chain(&mut rest));
        let outcome = self.append_all(serde_json::Deserializer::from_reader(stream).into_iter());
        ensure!(rest.limit() > 0, "the file is larger than the limit of {}", output::bytes(MAX_FILE_BYTES));
        outcome
    }

    fn append_all(&mut self, reports: impl Iterator<Item = serde_json::Result<Self>>) -> Result<()> {
        let (mut reports, file) = (reports.peekable(), self.hardware.len());
        ensure!(reports.peek().is_some(), "the file is empty");
        reports.try_for_each(|report| {
            let mut report =
                report.context("this is not the output of `zectx bench --json` that this release reads")?;
            let stray = report.results.iter().find(|result| result.process >= report.hardware.len());
            ensure!(stray.is_none(), "a result names a process that `hardware` does not list");
            let origin = Origin { file, report: self.hardware.len() };
            report.hardware.iter_mut().for_each(|process| process.origin = origin);
            self.append(report)
        })
    }

    /// Adds another report's processes after this one's. A report in which nothing was measured fits any driver, and
    /// one that found no GPU fits any GPU's until [`Self::finish_merging`].
    pub(crate) fn append(&mut self, mut other: Self) -> Result<()> {
        if self.hardware.is_empty() {
            (self.driver, self.results) = (other.driver, other.results);
        } else if !other.hardware.is_empty() {
            if !other.driver.software && self.found_no_gpu() {
                self.driver = other.driver.clone();
            }
            let fits = self.driver == other.driver || !self.driver.software && other.found_no_gpu();
            ensure!(fits, MixedDrivers(self.driver.clone(), other.driver));
            // Doubling would ask for gigabytes that are never used.
            if self.results.capacity() - self.results.len() < other.results.len() {
                self.results.reserve_exact(other.results.len() + self.results.len() / 8);
            }
            let first = self.hardware.len();
            self.results
                .extend(other.results.iter().map(|result| Measurement { process: first + result.process, ..*result }));
        }
        self.hardware.append(&mut other.hardware);
        self.failures.append(&mut other.failures);
        Ok(())
    }

    fn found_no_gpu(&self) -> bool {
        self.driver.software && self.hardware.iter().all(|process| process.found_no_gpu)
    }

    /// Refuses a run that was added twice. Among the results of GPUs, a process that found none becomes a failure.
    pub(super) fn finish_merging(&mut self) -> Result<()> {
        let mut runs = HashSet::new();
        if let Some(repeated) = self.hardware.iter().find(|process| !runs.insert(&process.run)) {
            bail!("the run {:?} on {:?} is given twice", repeated.run, repeated.host.as_str());
        }
        if self.driver.software {
            return Ok(());
        }
        let mut new_indices = Vec::new();
        for process in std::mem::take(&mut self.hardware) {
            new_indices.push((!process.found_no_gpu).then_some(self.hardware.len()));
            if process.found_no_gpu {
                let error = "it found no GPU, and measured the software driver".into();
                self.failures.push(Failure {
                    host: Some(process.host),
                    rank: process.rank,
                    error,
                    ..Failure::default()
                });
            } else {
                self.hardware.push(process);
            }
        }
        self.results.retain_mut(|result| new_indices[result.process].map(|index| result.process = index).is_some());
        Ok(())
    }
}

/// Groups items by a key, in the order in which the keys first appear.
pub(crate) fn group_by<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> indexmap::IndexMap<K, Vec<T>, foldhash::fast::RandomState> {
    let mut groups = indexmap::IndexMap::<K, Vec<T>, _>::default();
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

    #[test]
    fn a_file_too_large_to_parse_from_memory_is_read_as_a_stream() {
        let fixture = include_bytes!("../../tests/fixtures/results-v1.json");
        let padding = vec![b' '; SMALL_FILE_BYTES as usize - fixture.len() / 2];
        let mut report = Report::empty(DriverSummary::default());
        report.read_from(padding.chain(&fixture[..])).unwrap();
        assert_eq!(report.results.len(), 20);
    }
}
