//! Lists the cases that the options ask for.

use anyhow::{Result, ensure};
use ur_context::{Device, Engine, MemoryKind, Order, QueueOptions, Submission};
use zectx_testkit::MemoryType::{self, RegHost};

use super::arguments::{Arguments, Benchmark};
use super::job::{Assignment, Chosen, Job, Work};
use super::workloads::{LaunchPlan, Route, Timing, TransferPlan, can_repeat};
use crate::driver;
use crate::kernel::Mix;
use crate::results::{Case, GIGABYTES_PER_SECOND, NANOSECONDS};

const LATENCY_BYTES: usize = 8;
/// A sample holds this many commands, or as many transfers as make up [`SAMPLE_BYTES`].
const SAMPLE_COMMANDS: usize = 32;
const SAMPLE_BYTES: usize = 16 << 20;
/// The launches in a sample of a kernel's bandwidth.
const SAMPLE_LAUNCHES: usize = 8;
/// A kernel's array is a multiple of this size where it can be, so that its groups are full.
const GROUP_BYTES: usize = 1024 * Mix::GRAIN;
const ON_DEVICE: MemoryType = MemoryType::Device;

pub(super) fn jobs<'a>(arguments: &Arguments, seed: u64, devices: &'a [Chosen]) -> Result<Vec<Job<'a>>> {
    let mut planner = Planner { arguments, devices, jobs: Vec::new() };
    // A launch takes CUDA a twentieth longer in a process that has been through the other cases.
    if arguments.runs(Benchmark::Kernel) {
        planner.add_launches(["kernel_latency", "submit"], Mix::GRAIN, SAMPLE_COMMANDS, Timing::Submission);
        planner.add_launches(["kernel_latency", "round_trip"], Mix::GRAIN, SAMPLE_COMMANDS, Timing::RoundTrip);
    }
    for memory in arguments.memory.types(seed) {
        planner.add_allocations(memory)?;
        if arguments.runs(Benchmark::Latency) {
            planner.add_latencies(memory);
        }
        planner.add_transfers(memory)?;
    }
    if arguments.runs(Benchmark::Duplex) {
        planner.add_duplex();
    }
    if arguments.runs(Benchmark::Engines) {
        planner.add_engines();
    }
    if arguments.runs(Benchmark::Kernel) {
        let most = arguments.kernel_size().max(Mix::GRAIN);
        let size = most - most % if most > GROUP_BYTES { GROUP_BYTES } else { Mix::GRAIN };
        planner.add_launches(["kernel", "read_and_write"], size, SAMPLE_LAUNCHES, Timing::Bandwidth);
    }
    // The matrix of one device would repeat its local copy.
    if arguments.runs(Benchmark::Matrix) && (devices.len() > 1 || !arguments.only.is_empty()) {
        planner.add_matrix();
    }
    if arguments.runs(Benchmark::Peers) && devices.len() > 1 {
        planner.add_peers();
    }
    ensure!(
        !planner.jobs.is_empty(),
        "there is nothing to measure: `host` memory is the heap, which is only copied, and `peers` needs two devices"
    );
    Ok(planner.jobs)
}

struct Planner<'a, 'b> {
    arguments: &'b Arguments,
    devices: &'a [Chosen],
    jobs: Vec<Job<'a>>,
}

/// A route within one device, or between it and the host.
fn local(device: &Device, source: Option<MemoryType>, destination: MemoryType) -> Route {
    let (source, destination) = (source.map(|memory| (device.clone(), memory)), (device.clone(), destination));
    Route { device: device.clone(), options: QueueOptions::default(), source, destination }
}

/// `device` writes to the memory of `peer`.
fn write(device: &Device, peer: &Device) -> Route {
    Route { destination: (peer.clone(), ON_DEVICE), ..local(device, Some(ON_DEVICE), ON_DEVICE) }
}

fn on_engine(route: Route, engine: Engine) -> Route {
    Route { options: route.options.with_engine(engine), ..route }
}

/// Deals routes that run at once out to their device's engines, since one engine would take them in turn.
fn over_engines(routes: impl IntoIterator<Item = Route>) -> Vec<Route> {
    let deal = |(turn, route): (u32, Route)| match driver::copy_engines(&route.device) {
        0 => route,
        1 if turn % 2 == 1 => on_engine(route, Engine::Compute(0)),
        engines => on_engine(route, Engine::Copy(turn % engines)),
    };
    (0..).zip(routes).map(deal).collect()
}

impl<'a> Planner<'a, '_> {
    fn add_allocations(&mut self, memory: MemoryType) -> Result<()> {
        let kind = match memory {
            _ if !self.arguments.runs(Benchmark::Allocate) => return Ok(()),
            MemoryType::RegHost => MemoryKind::Host,
            MemoryType::Device => MemoryKind::Device,
            MemoryType::Shared => MemoryKind::Shared,
            _ => return Ok(()),
        };
        for (variant, pooled) in [("pooled", true), ("unpooled", false)] {
            for size in self.arguments.sizes()? {
                self.add_each(["allocate", variant], memory, size, |_, _| Some(Work::Allocate { kind, pooled }));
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
        let size = self.latency_size();
        for (benchmark, timing) in [("submit", Timing::Submission), ("round_trip", Timing::RoundTrip)] {
            for (variant, order, submission) in modes {
                let options = QueueOptions::new().with_order(order).with_submission(submission);
                self.add_each([benchmark, variant], memory, size, |planner, device| {
                    Some(planner.transfers(
                        vec![Route { options, ..local(device, Some(RegHost), memory) }],
                        size,
                        timing,
                    ))
                });
            }
        }
    }

    fn add_transfers(&mut self, memory: MemoryType) -> Result<()> {
        let transfers = [
            (Benchmark::Copy, ["copy", "upload"], Some(RegHost), memory),
            (Benchmark::Copy, ["copy", "download"], Some(memory), RegHost),
            (Benchmark::Copy, ["copy", "local"], Some(memory), memory),
            (Benchmark::Fill, ["fill", "one_byte"], None, memory),
        ];
        for (benchmark, names, source, destination) in transfers {
            // A device copies to and from the heap, but Intel's driver refuses to fill it.
            if !self.arguments.runs(benchmark) || benchmark == Benchmark::Fill && memory == MemoryType::Host {
                continue;
            }
            for size in self.arguments.sizes()? {
                self.add_bandwidth(names, memory, size, |device| Some(vec![local(device, source, destination)]));
            }
        }
        Ok(())
    }

    fn add_duplex(&mut self) {
        self.add_bandwidth(["duplex", "both_directions"], ON_DEVICE, self.arguments.matrix_size(), |device| {
            Some(over_engines([local(device, Some(RegHost), ON_DEVICE), local(device, Some(ON_DEVICE), RegHost)]))
        });
    }

    /// Each copy engine, and beside them a compute engine. Even the tiles of one card differ in what they have.
    fn add_engines(&mut self) {
        let most = self.devices.iter().map(|chosen| driver::copy_engines(&chosen.device)).max().unwrap_or(0);
        let copy_engines = (0..most).map(|index| (format!("copy_{index}"), Engine::Copy(index)));
        let engines: Vec<_> = [("compute_0".into(), Engine::Compute(0))].into_iter().chain(copy_engines).collect();
        for (direction, source, destination) in [("upload", RegHost, ON_DEVICE), ("download", ON_DEVICE, RegHost)] {
            for (name, engine) in &engines {
                let (variant, size) = (format!("{direction}_{name}"), self.arguments.matrix_size());
                self.add_bandwidth(["engine", &variant], ON_DEVICE, size, |device| {
                    let exists = !matches!(*engine, Engine::Copy(index) if index >= driver::copy_engines(device));
                    exists.then(|| vec![on_engine(local(device, Some(source), destination), *engine)])
                });
            }
        }
    }

    fn add_launches(&mut self, names: [&str; 2], size: usize, count: usize, timing: Timing) {
        self.add_each(names, ON_DEVICE, size, |_, _| Some(Work::Launch(LaunchPlan { size, count, timing })));
    }

    fn add_matrix(&mut self) {
        let size = self.arguments.matrix_size();
        self.add_pairs("matrix", size, Timing::Bandwidth, |_, _| true, |device, peer| vec![write(device, peer)]);
    }

    fn add_peers(&mut self) {
        let (size, are_two) = (self.arguments.matrix_size(), |row, column| row != column);
        self.add_pairs("peer_read", size, Timing::Bandwidth, are_two, |device, peer| {
            vec![Route { device: device.clone(), ..write(peer, device) }]
        });
        let both = |device: &Device, peer: &Device| vec![write(device, peer), write(peer, device)];
        self.add_pairs("peer_duplex", size, Timing::Bandwidth, |row, column| row < column, both);
        self.add_pairs("peer_latency", self.latency_size(), Timing::RoundTrip, are_two, |device, peer| {
            vec![write(device, peer)]
        });

        // A device sends about as much in all as it does to one peer in the matrix.
        let (devices, share) = (self.devices, (size / (self.devices.len() - 1).next_power_of_two()).max(1));
        self.add_bandwidth(["all_pairs", "write"], ON_DEVICE, share, |device| {
            let peers = devices.iter().filter(|peer| peer.device != *device);
            Some(over_engines(peers.map(|peer| write(device, &peer.device))))
        });
    }

    /// One pair at a time, so that each result shows a link's own speed. `wanted` takes the positions of the two.
    fn add_pairs(
        &mut self,
        benchmark: &str,
        size: usize,
        timing: Timing,
        wanted: impl Fn(usize, usize) -> bool,
        routes: impl Fn(&Device, &Device) -> Vec<Route>,
    ) {
        for (row, chosen) in self.devices.iter().enumerate() {
            for (_, other) in self.devices.iter().enumerate().filter(|&(column, _)| wanted(row, column)) {
                // If the driver cannot say, the copies fail for the same reason, and are reported.
                let is_direct = chosen.device.can_access_peer(&other.device).unwrap_or(false);
                let assignment = Assignment {
                    chosen,
                    other: Some(other),
                    work: self.transfers(routes(&chosen.device, &other.device), size, timing),
                };
                self.add(
                    [benchmark, if is_direct { "direct" } else { "through_host" }],
                    ON_DEVICE,
                    size,
                    vec![assignment],
                );
            }
        }
    }

    fn latency_size(&self) -> usize {
        LATENCY_BYTES.min(self.arguments.max_buffer())
    }

    fn transfers(&self, routes: Vec<Route>, size: usize, timing: Timing) -> Work {
        let warms_up = timing != Timing::Bandwidth && can_repeat(&routes);
        let most = if warms_up { 2 * SAMPLE_COMMANDS } else { SAMPLE_COMMANDS };
        let count = (SAMPLE_BYTES.min(self.arguments.max_buffer()) / size / routes.len()).clamp(1, most);
        Work::Transfer(TransferPlan { routes, size, count, timing })
    }

    fn add_bandwidth(
        &mut self,
        names: [&str; 2],
        memory: MemoryType,
        size: usize,
        routes: impl Fn(&Device) -> Option<Vec<Route>>,
    ) {
        self.add_each(names, memory, size, |planner, device| {
            Some(planner.transfers(routes(device)?, size, Timing::Bandwidth))
        });
    }

    /// A case for all the devices that have work, of which there is at least one.
    fn add_each(
        &mut self,
        names: [&str; 2],
        memory: MemoryType,
        size: usize,
        work: impl Fn(&Self, &Device) -> Option<Work>,
    ) {
        let assignment =
            |chosen: &'a Chosen| Some(Assignment { chosen, other: None, work: work(self, &chosen.device)? });
        self.add(names, memory, size, self.devices.iter().filter_map(assignment).collect());
    }

    fn add(
        &mut self,
        [benchmark, variant]: [&str; 2],
        memory: MemoryType,
        size: usize,
        assignments: Vec<Assignment<'a>>,
    ) {
        let unit = match assignments[0].work {
            Work::Transfer(TransferPlan { timing: Timing::Bandwidth, .. })
            | Work::Launch(LaunchPlan { timing: Timing::Bandwidth, .. }) => GIGABYTES_PER_SECOND,
            _ => NANOSECONDS,
        };
        let case = Case {
            benchmark: benchmark.into(),
            variant: variant.into(),
            memory: memory.to_string().into(),
            size: size as u64,
            unit: unit.into(),
        };
        self.jobs.push(Job { case, assignments });
    }
}
