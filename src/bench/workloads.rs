//! What one device does for one sample of each benchmark.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, bail};
use ur_context::{Command, Context, Device, MemoryKind, Place, Queue, QueueOptions};
use zectx_testkit::{MemoryType, TestBuffer};

use super::sampler::Workload;
use crate::kernel::Mix;
use crate::pattern::{Pattern, first_difference};

/// A sample of bandwidth repeats its transfers for about this long, so that the first one's latency is a negligible part.
const SAMPLE_NANOSECONDS: f64 = 4e6;
const MAX_PASSES: usize = 1024;
/// Untimed, before each sample of a kernel's bandwidth. The first launch after another queue has prepared the data takes
/// several times as long. A sample of latency has as many untimed commands as timed ones, since preparing it has emptied
/// the caches.
const WARMING_LAUNCHES: usize = 2;

/// The contexts that all devices share.
pub(super) struct Rig {
    pub(super) context: Context,
    pub(super) unpooled: Context,
    pub(super) checks: bool,
}

/// Allocates a block and frees it, in nanoseconds a pair.
pub(super) struct Allocations {
    pub(super) context: Context,
    pub(super) device: Device,
    pub(super) kind: MemoryKind,
    pub(super) size: usize,
    pub(super) pairs: u32,
}

impl Workload for Allocations {
    fn measure(&mut self) -> Result<f64> {
        let (place, start) = (Place::new(self.kind, &self.device), Instant::now());
        for _ in 0..self.pairs {
            let block = self.context.allocate(place, self.size, 0)?;
            // SAFETY: The block has just come from this context, and nothing uses it.
            unsafe { self.context.free(block.as_ptr()) }?;
        }
        Ok(start.elapsed().as_nanos() as f64 / f64::from(self.pairs))
    }
}

/// What a sample of commands measures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    /// Nanoseconds to submit one.
    Submission,
    /// Nanoseconds to submit one and wait for it.
    RoundTrip,
    /// GB/s, from the first submission to the end of the last command.
    Bandwidth,
}

impl Timing {
    /// Times `count` calls of `submit`, each of which moves `bytes`, and leaves the queues idle.
    fn take(
        self,
        queues: &[&Queue],
        count: usize,
        bytes: usize,
        mut submit: impl FnMut(usize) -> Result<()>,
    ) -> Result<f64> {
        let finish = || queues.iter().map(|queue| queue.finish()).fold(Ok(()), Result::and);
        let start = Instant::now();
        let mut outcome: Result<()> = (0..count).try_for_each(|index| {
            submit(index)?;
            if self == Self::RoundTrip { Ok(finish()?) } else { Ok(()) }
        });
        if self == Self::Bandwidth {
            outcome = outcome.and_then(|()| Ok(finish()?));
        }
        let each = start.elapsed().as_nanos().max(1) as f64 / count as f64;
        outcome.and(finish().map_err(Into::into))?;
        Ok(if self == Self::Bandwidth { bytes as f64 / each } else { each })
    }
}

/// One queue's copies, or fills.
#[derive(Clone)]
pub(super) struct Route {
    pub(super) device: Device,
    pub(super) options: QueueOptions,
    /// `None` for a fill.
    pub(super) source: Option<(Device, MemoryType)>,
    pub(super) destination: (Device, MemoryType),
}

/// Whether a transfer is the same when it is repeated. Shared memory would migrate the first time only.
pub(super) fn can_repeat(routes: &[Route]) -> bool {
    let mut ends = routes.iter().flat_map(|route| route.source.iter().chain([&route.destination]));
    ends.all(|(_, memory)| *memory != MemoryType::Shared)
}

/// Transfers along one route, or along several at once.
#[derive(Clone)]
pub(super) struct TransferPlan {
    pub(super) routes: Vec<Route>,
    pub(super) size: usize,
    /// The transfers in one pass over the buffers. Each has a part of the buffers to itself, so that every one of them
    /// is checked. In a sample of latency that can repeat, the first half is not timed.
    pub(super) count: usize,
    pub(super) timing: Timing,
}

pub(super) struct Transfers {
    plan: TransferPlan,
    flows: Vec<Flow>,
    /// How often a sample of bandwidth goes over the buffers, once that is known.
    passes: Option<usize>,
    checks: bool,
}

/// A route with its queue and its data.
struct Flow {
    queue: Queue,
    source: Option<TestBuffer>,
    destination: TestBuffer,
    pattern: Pattern,
}

impl Transfers {
    pub(super) fn new(rig: &Rig, plan: &TransferPlan, seed: u64) -> Result<Self> {
        let buffer =
            |(device, memory): &(Device, _)| TestBuffer::new(&rig.context, device, *memory, plan.size * plan.count);
        let flow = |(index, route): (u64, &Route)| {
            Ok(Flow {
                queue: Queue::new(&rig.context, &route.device, &route.options)?,
                source: route.source.as_ref().map(buffer).transpose()?,
                destination: buffer(&route.destination)?,
                pattern: Pattern::new(seed.wrapping_add(index << 16)),
            })
        };
        let flows = (0..).zip(&plan.routes).map(flow).collect::<Result<_>>()?;
        Ok(Self { flows, passes: None, plan: plan.clone(), checks: rig.checks })
    }

    /// Times these transfers, numbered on from one pass to the next.
    fn take(&self, transfers: Range<usize>) -> Result<f64> {
        let (TransferPlan { size, count, timing, .. }, flows) = (&self.plan, &self.flows);
        let queues: Vec<_> = flows.iter().map(|flow| &flow.queue).collect();
        timing.take(&queues, transfers.len(), size * flows.len(), |index| {
            flows.iter().try_for_each(|flow| flow.submit((transfers.start + index) % count * size, *size))
        })
    }
}

impl Flow {
    fn submit(&self, offset: usize, size: usize) -> Result<()> {
        let dst = self.destination.as_ptr().wrapping_add(offset);
        let command = match &self.source {
            Some(source) => Command::Copy { dst, src: source.as_ptr().wrapping_add(offset), size },
            None => Command::Fill { dst, pattern: &self.pattern.period()[..1], size },
        };
        // SAFETY: The ranges lie in our buffers, commands that share bytes are on one in-order queue, and that is
        // finished before anything else touches them.
        Ok(unsafe { self.queue.submit(command, &[]) }?)
    }

    fn check(&mut self, size: usize) -> Result<()> {
        self.destination.to_host()?;
        let filled = [self.pattern.period()[0]; 4096];
        let period = if self.source.is_some() { self.pattern.period() } else { &filled };
        let data = self.destination.host();
        if let Some(offset) = first_difference(data, period) {
            let (transfer, byte) = (offset / size, offset % size);
            let (found, expected) = (data[offset], period[offset % period.len()]);
            bail!("wrong data: byte {byte} of transfer {transfer} is {found:#04x}, not {expected:#04x}");
        }
        Ok(())
    }
}

impl Workload for Transfers {
    fn prepare(&mut self) -> Result<()> {
        for flow in &mut self.flows {
            flow.pattern.advance();
            if let Some(source) = flow.source.as_mut().filter(|_| self.checks) {
                flow.pattern.write(source.host_mut());
                source.to_device()?;
            }
        }
        Ok(())
    }

    fn measure(&mut self) -> Result<f64> {
        let (count, can_repeat) = (self.plan.count, can_repeat(&self.plan.routes));
        if self.plan.timing != Timing::Bandwidth {
            let warming = if can_repeat { count / 2 } else { 0 };
            return self.take(0..warming).and_then(|_| self.take(warming..count));
        }
        let take = |passes| self.take(0..count * passes);
        if let Some(passes) = self.passes.or((!can_repeat).then_some(1)) {
            // As for a kernel, the first transfer after the data's preparation takes far longer than the others. A sample
            // of one pass is long enough without this, and its check then still covers every timed transfer.
            (passes > 1).then(|| self.take(0..1)).transpose()?;
            return take(passes);
        }
        // This is the sample that warms up, and is dropped. Its very first pass may have to set much up, and the time of
        // a single one is mostly latency.
        let bytes = (self.plan.size * count * self.flows.len()) as f64;
        let passes_at = |rate: f64| ((SAMPLE_NANOSECONDS * rate / bytes) as usize).clamp(1, MAX_PASSES);
        let bytes_per_nanosecond = take(passes_at(take(1)?.max(take(1)?)))?;
        self.passes = Some(passes_at(bytes_per_nanosecond));
        Ok(bytes_per_nanosecond)
    }

    fn check(&mut self) -> Result<()> {
        self.flows.iter_mut().filter(|_| self.checks).try_for_each(|flow| flow.check(self.plan.size))
    }
}

/// Launches of the kernel, one after another, over arrays in device memory.
#[derive(Clone, Copy)]
pub(super) struct LaunchPlan {
    pub(super) size: usize,
    pub(super) count: usize,
    pub(super) timing: Timing,
}

impl LaunchPlan {
    fn warming(self) -> usize {
        if self.timing == Timing::Bandwidth { WARMING_LAUNCHES } else { self.count }
    }
}

pub(super) struct Launches {
    plan: LaunchPlan,
    queue: Queue,
    kernel: Mix,
    target: TestBuffer,
    source: TestBuffer,
    /// Changes with every sample.
    salt: u32,
    checks: bool,
}

impl Launches {
    pub(super) fn new(rig: &Rig, plan: LaunchPlan, device: &Device, seed: u64) -> Result<Self> {
        let buffer = || TestBuffer::new(&rig.context, device, MemoryType::Device, plan.size);
        let (target, mut source) = (buffer()?, buffer()?);
        Pattern::new(seed).write(source.host_mut());
        source.to_device()?;
        let (queue, kernel) =
            (Queue::new(&rig.context, device, &QueueOptions::new())?, Mix::build(&rig.context, device)?);
        Ok(Self { plan, queue, kernel, target, source, salt: seed as u32, checks: rig.checks })
    }
}

impl Workload for Launches {
    fn prepare(&mut self) -> Result<()> {
        self.salt = self.salt.wrapping_add(1);
        Ok(self.target.fill(0)?)
    }

    fn measure(&mut self) -> Result<f64> {
        let (LaunchPlan { size, count, timing }, arrays) = (self.plan, [self.target.as_ptr(), self.source.as_ptr()]);
        // SAFETY: The arrays are ours and have this length, the queue is in order, and `take` finishes it.
        let submit = |_| unsafe { self.kernel.submit(&self.queue, arrays, size, self.salt) };
        let take = |count| timing.take(&[&self.queue], count, Mix::TRAFFIC * size, submit);
        take(self.plan.warming()).and_then(|_| take(count))
    }

    fn check(&mut self) -> Result<()> {
        if !self.checks {
            return Ok(());
        }
        self.target.to_host()?;
        Mix::check(self.target.host(), self.source.host(), &vec![self.salt; self.plan.warming() + self.plan.count])
    }
}

#[cfg(test)]
mod tests {
    use zectx_testkit::TestBed;

    use super::*;

    #[test]
    fn a_transfer_that_did_not_happen_fails_its_check() {
        let bed = TestBed::new();
        let rig = Rig { context: bed.context().clone(), unpooled: bed.context().clone(), checks: true };
        let device = &rig.context.devices()[0];
        let sources = [None, Some(MemoryType::RegHost), Some(MemoryType::Device)];
        for (source, timing) in sources.into_iter().flat_map(|at| [(at, Timing::Bandwidth), (at, Timing::Submission)]) {
            let (options, destination) = (QueueOptions::default(), (device.clone(), MemoryType::Device));
            let route = Route {
                device: device.clone(),
                options,
                source: source.map(|memory| (device.clone(), memory)),
                destination,
            };
            let plan = TransferPlan { routes: vec![route; 2], size: 3, count: 5, timing };
            let mut transfers = Transfers::new(&rig, &plan, 1).unwrap();
            transfers.prepare().unwrap();
            transfers.measure().unwrap();
            transfers.check().unwrap();

            transfers.plan.count -= 1;
            transfers.prepare().unwrap();
            transfers.measure().unwrap();

            assert!(transfers.check().unwrap_err().to_string().contains("byte 0 of transfer 4"));
        }
    }
}
