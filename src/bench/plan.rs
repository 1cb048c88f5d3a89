//! Lists the cases that the options ask for, shares the time among them, and runs them.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use ur_context::{Device, MemoryKind, Order, QueueOptions, Submission};
use zectx_testkit::MemoryType;

use super::arguments::{Arguments, Benchmark};
use super::report::{Case, GIGABYTES_PER_SECOND, Measurement, NANOSECONDS, Spread};
use super::sampler::{self, Workload};
use super::workloads::{Allocations, Rig, Timing, TransferPlan, Transfers};
use crate::device_list::DeviceId;
use crate::output;

const LATENCY_BYTES: usize = 8;
/// A sample holds this many transfers, or as many as make up [`SAMPLE_BYTES`].
const SAMPLE_TRANSFERS: usize = 32;
const SAMPLE_BYTES: usize = 16 << 20;

type Chosen = (DeviceId, Device);

struct Job<'a> {
    case: Case,
    work: Work,
    /// The devices that run side by side.
    devices: &'a [Chosen],
    /// The destination, for a cell of the matrix.
    peer: Option<&'a Chosen>,
}

enum Work {
    Allocate { kind: MemoryKind, pooled: bool },
    Transfer(TransferPlan),
}

pub(super) fn run(arguments: &Arguments, seed: u64, rig: &Rig, devices: &[Chosen]) -> Result<Vec<Measurement>> {
    let mut planner = Planner { arguments, devices, jobs: Vec::new() };
    for memory in arguments.memory.types(seed) {
        planner.add_cases_for(memory)?;
    }
    // The matrix of one device would repeat its local copy.
    if arguments.runs(Benchmark::Matrix) && (devices.len() > 1 || !arguments.only.is_empty()) {
        planner.add_matrix()?;
    }
    let jobs = planner.jobs;
    ensure!(!jobs.is_empty(), "there is nothing to measure: `host` memory is the heap, which is only copied");

    let (progress, start) = (output::progress("measuring", Some(jobs.len() as u64)), Instant::now());
    let mut results = Vec::new();
    for (done, job) in jobs.iter().enumerate() {
        let time = arguments.time.saturating_sub(start.elapsed()) / (jobs.len() - done) as u32;
        results.extend(job.run(rig, seed.wrapping_add((done as u64) << 32), time)?);
        // Idle blocks of one case must not stand in the way of the next.
        rig.context.trim(0)?;
        progress.inc(1);
    }
    Ok(results)
}

struct Planner<'a> {
    arguments: &'a Arguments,
    devices: &'a [Chosen],
    jobs: Vec<Job<'a>>,
}

impl Planner<'_> {
    fn add_cases_for(&mut self, memory: MemoryType) -> Result<()> {
        let sizes = self.arguments.sizes()?;
        let kind = match memory {
            MemoryType::RegHost => Some(MemoryKind::Host),
            MemoryType::Device => Some(MemoryKind::Device),
            MemoryType::Shared => Some(MemoryKind::Shared),
            _ => None,
        };
        if let Some(kind) = kind.filter(|_| self.arguments.runs(Benchmark::Allocate)) {
            for (variant, pooled) in [("pooled", true), ("unpooled", false)] {
                for &size in &sizes {
                    self.add(["allocate", variant], memory, size, Work::Allocate { kind, pooled });
                }
            }
        }
        if self.arguments.runs(Benchmark::Latency) {
            self.add_latencies(memory);
        }
        let pinned = MemoryType::RegHost;
        let transfers = [
            (Benchmark::Copy, ["copy", "upload"], Some(pinned), memory),
            (Benchmark::Copy, ["copy", "download"], Some(memory), pinned),
            (Benchmark::Copy, ["copy", "local"], Some(memory), memory),
            (Benchmark::Fill, ["fill", "one_byte"], None, memory),
        ];
        for (benchmark, names, source, destination) in transfers {
            // A device copies to and from the heap, but Intel's driver refuses to fill it.
            if benchmark == Benchmark::Fill && memory == MemoryType::Host {
                continue;
            }
            for &size in sizes.iter().filter(|_| self.arguments.runs(benchmark)) {
                self.add(names, memory, size, Work::Transfer(self.bandwidth(source, destination, size)));
            }
        }
        Ok(())
    }

    fn add_latencies(&mut self, memory: MemoryType) {
        let modes = [
            ("in_order_immediate", Order::InOrder, Submission::Immediate),
            ("in_order_batched", Order::InOrder, Submission::Batched),
            ("out_of_order_immediate", Order::OutOfOrder, Submission::Immediate),
            ("out_of_order_batched", Order::OutOfOrder, Submission::Batched),
        ];
        let size = LATENCY_BYTES.min(self.arguments.max_buffer());
        for (benchmark, timing) in [("submit", Timing::Submission), ("round_trip", Timing::RoundTrip)] {
            for (variant, order, submission) in modes {
                let options = QueueOptions::new().with_order(order).with_submission(submission);
                let plan = TransferPlan { options, timing, ..self.bandwidth(Some(MemoryType::RegHost), memory, size) };
                self.add([benchmark, variant], memory, size, Work::Transfer(plan));
            }
        }
    }

    /// One pair at a time, so that each cell shows a link's own speed.
    fn add_matrix(&mut self) -> Result<()> {
        let (memory, size, devices) = (MemoryType::Device, self.arguments.matrix_size(), self.devices);
        let pairs = devices.chunks(1).flat_map(|source| devices.iter().map(move |peer| (source, peer)));
        for (source, peer) in pairs {
            let variant = if source[0].1.can_access_peer(&peer.1)? { "direct" } else { "through_host" };
            self.add(["matrix", variant], memory, size, Work::Transfer(self.bandwidth(Some(memory), memory, size)));
            let job = self.jobs.last_mut().expect("a job was just added");
            (job.devices, job.peer) = (source, Some(peer));
        }
        Ok(())
    }

    fn bandwidth(&self, source: Option<MemoryType>, destination: MemoryType, size: usize) -> TransferPlan {
        let count = (SAMPLE_BYTES.min(self.arguments.max_buffer()) / size).clamp(1, SAMPLE_TRANSFERS);
        TransferPlan { options: QueueOptions::default(), source, destination, size, count, timing: Timing::Bandwidth }
    }

    fn add(&mut self, [benchmark, variant]: [&str; 2], memory: MemoryType, size: usize, work: Work) {
        let is_bandwidth = matches!(work, Work::Transfer(TransferPlan { timing: Timing::Bandwidth, .. }));
        let case = Case {
            benchmark: benchmark.into(),
            variant: variant.into(),
            memory: memory.to_string(),
            size: size as u64,
            unit: if is_bandwidth { GIGABYTES_PER_SECOND } else { NANOSECONDS }.into(),
        };
        self.jobs.push(Job { case, work, devices: self.devices, peer: None });
    }
}

impl Job<'_> {
    fn run(&self, rig: &Rig, seed: u64, time: Duration) -> Result<Vec<Measurement>> {
        // Each device has data of its own, so that a transfer that reaches the wrong one is noticed.
        let lanes: Vec<_> = (0..).zip(self.devices).map(|(index, chosen)| (chosen, seed.wrapping_add(index))).collect();
        let outcomes = sampler::side_by_side(&lanes, time, |((_, device), seed)| self.workload(rig, device, *seed));
        let describe = |id: &DeviceId| {
            let Case { benchmark, variant, memory, size, .. } = &self.case;
            let peer = self.peer.map(|(peer, _)| format!(" to {peer}")).unwrap_or_default();
            format!("{benchmark} ({variant}, {memory}, {}) on device {id}{peer}", output::bytes(*size))
        };
        let samples =
            outcomes.into_iter().zip(self.devices).map(|(samples, (id, _))| samples.with_context(|| describe(id)));
        let samples = samples.collect::<Result<Vec<_>>>()?;
        let results = samples.into_iter().zip(self.devices).map(|(samples, (id, _))| Measurement {
            case: self.case.clone(),
            process: 0,
            device: id.to_string(),
            peer: self.peer.map(|(id, _)| id.to_string()),
            spread: Spread::of(samples),
            checked: rig.checks && matches!(self.work, Work::Transfer(_)),
        });
        Ok(results.collect())
    }

    fn workload(&self, rig: &Rig, device: &Device, seed: u64) -> Result<Box<dyn Workload>> {
        Ok(match &self.work {
            &Work::Allocate { kind, pooled } => {
                let (context, pairs) = if pooled { (rig.context.clone(), 1000) } else { (rig.unpooled.clone(), 4) };
                Box::new(Allocations { context, device: device.clone(), kind, size: self.case.size as usize, pairs })
            }
            Work::Transfer(plan) => {
                Box::new(Transfers::new(rig, plan, device, self.peer.map_or(device, |(_, peer)| peer), seed)?)
            }
        })
    }
}
