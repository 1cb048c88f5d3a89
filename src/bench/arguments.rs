//! The options of `zectx bench`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use zectx_testkit::MemoryChoice;

use crate::device_list::DeviceList;
use crate::name_list::{NameList, is_listed};
use crate::output;
use crate::policy::Policy;
use crate::results::ReviewArguments;

const DEFAULT_SIZES: [usize; 5] = [4 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20];
/// Keeps the matrix quick, which has a cell for each pair of devices.
const DEFAULT_MATRIX_SIZE: usize = 16 << 20;
/// Two arrays of this size exceed the cache of any card.
const DEFAULT_KERNEL_SIZE: usize = 256 << 20;

#[derive(Clone, clap::Args)]
pub(crate) struct Arguments {
    /// Devices and sub-devices, such as 0,1.0 or 0-3; several ranks take one each [default: all]
    #[arg(long, value_name = "LIST")]
    pub(super) devices: Option<DeviceList>,

    /// host, reg_host, device, shared, random or all
    #[arg(long, value_name = "TYPE", default_value = "device")]
    pub(super) memory: MemoryChoice,

    /// Makes `--memory random` and the data repeatable [default: drawn, and shown in the report]
    #[arg(long, value_name = "NUMBER")]
    pub(super) seed: Option<u64>,

    /// Sizes with commas between them, such as "4k, 1.5 GiB" [default: 4k,64k,1M,16M,64M]
    #[arg(long, alias = "size", value_name = "LIST", value_parser = sizes)]
    sizes: Option<Sizes>,

    /// The largest buffer to try
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size)]
    max_buffer: usize,

    /// Run only these benchmarks
    #[arg(long, ignore_case = true, value_name = "LIST")]
    pub(super) only: Vec<NameList<Benchmark>>,

    /// Leave these benchmarks out
    #[arg(long, ignore_case = true, value_name = "LIST")]
    skip: Vec<NameList<Benchmark>>,

    /// Roughly how long to measure in all; each case is sampled at least three times
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = output::seconds)]
    pub(super) time: Duration,

    /// Do not check the data, as on a driver that moves none
    #[arg(long)]
    pub(super) no_check: bool,

    /// Also store the results as JSON; with {rank} in the name, each rank stores its own; {pid} is filled in too
    #[arg(long, value_name = "FILE", value_parser = output::output_path)]
    pub(super) output: Option<PathBuf>,

    #[command(flatten)]
    pub(super) review: ReviewArguments,

    /// How ranks take devices, with r the local rank, D devices and S sub-devices [default: CONTIGUOUS_DEVICE]
    #[arg(long, value_enum, ignore_case = true, conflicts_with = "devices", help_heading = "Under a launcher")]
    pub(super) policy: Option<Policy>,

    /// A folder that all nodes share, through which the ranks meet
    #[arg(long, value_name = "FOLDER", default_value = ".", help_heading = "Under a launcher")]
    pub(super) gather: PathBuf,

    /// How long to wait for the other ranks to start, and to finish
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = output::seconds)]
    #[arg(help_heading = "Under a launcher")]
    pub(super) wait: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Benchmark {
    Allocate,
    Latency,
    Copy,
    Fill,
    Duplex,
    #[value(alias = "engine")]
    Engines,
    Kernel,
    Matrix,
    #[value(alias = "peer")]
    Peers,
}

impl Arguments {
    pub(super) fn runs(&self, benchmark: Benchmark) -> bool {
        (self.only.is_empty() || is_listed(benchmark, &self.only)) && !is_listed(benchmark, &self.skip)
    }

    /// Shrinks the default sizes for devices that all live on this process's processor and memory.
    pub(super) fn for_software_devices(&self, count: usize) -> Self {
        let share = DEFAULT_SIZES[DEFAULT_SIZES.len() - 1] / count.next_power_of_two();
        let max_buffer = if self.sizes.is_some() { self.max_buffer } else { self.max_buffer.min(share) };
        Self { max_buffer, ..self.clone() }
    }

    /// At least one size, in rising order.
    pub(super) fn sizes(&self) -> Result<Vec<usize>> {
        let mut sizes = match &self.sizes {
            Some(Sizes(sizes)) => sizes.clone(),
            None => DEFAULT_SIZES.map(|size| size.min(self.max_buffer)).to_vec(),
        };
        sizes.sort_unstable();
        sizes.dedup();
        let (largest, limit) = (sizes[sizes.len() - 1], self.max_buffer);
        ensure!(
            largest <= limit,
            "a size of {} is too large: sizes go from 1 byte to --max-buffer, which is {}",
            output::bytes(largest as u64),
            output::bytes(limit as u64)
        );
        Ok(sizes)
    }

    /// For the benchmarks of transfers that have one size.
    pub(super) fn matrix_size(&self) -> usize {
        self.largest_size_or(DEFAULT_MATRIX_SIZE)
    }

    pub(super) fn kernel_size(&self) -> usize {
        self.largest_size_or(DEFAULT_KERNEL_SIZE)
    }

    fn largest_size_or(&self, default: usize) -> usize {
        let given = self.sizes.as_ref().and_then(|Sizes(sizes)| sizes.iter().copied().max());
        given.unwrap_or(default.min(self.max_buffer))
    }

    pub(super) fn max_buffer(&self) -> usize {
        self.max_buffer
    }
}

/// At least one size.
#[derive(Clone)]
struct Sizes(Vec<usize>);

fn size(text: &str) -> Result<usize> {
    let size = ur_context::parse_size(text)?;
    ensure!(size > 0, "a size is at least 1 byte, such as 512, 4k or 1.5 GiB");
    Ok(size)
}

fn sizes(text: &str) -> Result<Sizes> {
    let parts = text.trim().trim_end_matches([',', ';']).split(';').map(sizes_between_commas);
    Ok(Sizes(parts.collect::<Result<Vec<_>>>()?.concat()))
}

fn sizes_between_commas(text: &str) -> Result<Vec<usize>> {
    let entries: Vec<&str> = text.split(',').collect();
    if let Some(pair) = entries.windows(2).find(|pair| could_be_one_number(pair[0].trim_start(), pair[1].trim_end())) {
        bail!(
            "`{},{}` could be one size or two; write one with a decimal point and no other mark, or put a unit (B for \
             bytes) on the first of two",
            pair[0].trim(),
            pair[1].trim()
        );
    }
    entries.into_iter().flat_map(split_after_units).map(|entry| size(&entry)).collect()
}

/// Splits `4k 64k`, and leaves `1.5 GiB` and `1 024` whole.
fn split_after_units(text: &str) -> Vec<String> {
    let words: Vec<_> = text.split_whitespace().collect();
    let entries = words.split_inclusive(|word| word.ends_with(char::is_alphabetic)).map(|words| words.join(" "));
    if words.is_empty() { vec![String::new()] } else { entries.collect() }
}

/// Whether the comma between two entries looks like that of `1,5 GiB` or `65,536`, and unlike that of `64,256`.
fn could_be_one_number(before: &str, after: &str) -> bool {
    let digits = &after[..after.bytes().take_while(u8::is_ascii_digit).count()];
    let is_round =
        !digits.starts_with('0') && digits.parse().is_ok_and(|n: u32| n.is_power_of_two() || n.is_multiple_of(10));
    let is_group_or_fraction = digits.len() == 3 || (1..=2).contains(&digits.len()) && digits != after;
    before.len() <= 3 && before.parse::<u32>().is_ok() && is_group_or_fraction && !is_round
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        assert_eq!(sizes(" 8, 64,4096,4k , 1.5 GiB,").unwrap().0, [8, 64, 4096, 4096, 3 << 29]);
        assert_eq!(sizes("8B,192,256,512,4k").unwrap().0, [8, 192, 256, 512, 4096]);
        assert_eq!(sizes("1;5 KiB; 4k 64K  2 k,8;").unwrap().0, [1, 5120, 4096, 65536, 2048, 8]);
        assert!(["", ";", "4k,,8k", "1 024", "4k;1,5 GiB"].iter().all(|text| sizes(text).is_err()));
    }

    #[test]
    fn a_comma_that_may_be_part_of_a_number_is_refused() {
        for text in ["1,5 GiB", "1,024", "65,536", "4k,1,048,576"] {
            assert!(sizes(text).err().unwrap().to_string().contains("one size or two"), "{text}");
        }
    }
}
