//! What one device does for one sample of each benchmark.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ur_context::{Command, Context, Device, MemoryKind, Place, Queue, QueueOptions};
use zectx_testkit::{MemoryType, TestBuffer};

use super::pattern::{Pattern, first_difference};
use super::sampler::Workload;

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

/// What a sample of transfers measures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    /// Nanoseconds to submit one.
    Submission,
    /// Nanoseconds to submit one and wait for it.
    RoundTrip,
    /// GB/s, from the first submission to the end of the last transfer.
    Bandwidth,
}

/// Copies, or fills, between kinds of memory.
#[derive(Clone)]
pub(super) struct TransferPlan {
    pub(super) options: QueueOptions,
    /// `None` for a fill.
    pub(super) source: Option<MemoryType>,
    pub(super) destination: MemoryType,
    pub(super) size: usize,
    /// The transfers in a sample. Each has a part of the buffers to itself, so that every one of them is checked.
    pub(super) count: usize,
    pub(super) timing: Timing,
}

pub(super) struct Transfers {
    plan: TransferPlan,
    queue: Queue,
    source: Option<TestBuffer>,
    destination: TestBuffer,
    pattern: Pattern,
    checks: bool,
}

impl Transfers {
    /// The queue and the source are on `device`, and the destination is on `peer`.
    pub(super) fn new(rig: &Rig, plan: &TransferPlan, device: &Device, peer: &Device, seed: u64) -> Result<Self> {
        let buffer = |device, memory| TestBuffer::new(&rig.context, device, memory, plan.size * plan.count);
        Ok(Self {
            queue: Queue::new(&rig.context, device, &plan.options)?,
            source: plan.source.map(|memory| buffer(device, memory)).transpose()?,
            destination: buffer(peer, plan.destination)?,
            plan: plan.clone(),
            pattern: Pattern::new(seed),
            checks: rig.checks,
        })
    }

    /// Returns how long the timed part took, perhaps with work still in flight.
    fn submit_all(&self) -> Result<Duration> {
        let (size, start) = (self.plan.size, Instant::now());
        for offset in (0..self.plan.count).map(|index| index * size) {
            let dst = self.destination.as_ptr().wrapping_add(offset);
            let command = match &self.source {
                Some(source) => Command::Copy { dst, src: source.as_ptr().wrapping_add(offset), size },
                None => Command::Fill { dst, pattern: &self.pattern.period()[..1], size },
            };
            // SAFETY: The ranges lie in our buffers, no two commands share a byte, and `measure` finishes the queue
            // before anything else touches them.
            unsafe { self.queue.submit(command, &[]) }?;
            if self.plan.timing == Timing::RoundTrip {
                self.queue.finish()?;
            }
        }
        if self.plan.timing == Timing::Bandwidth {
            self.queue.finish()?;
        }
        Ok(start.elapsed())
    }
}

impl Workload for Transfers {
    fn prepare(&mut self) -> Result<()> {
        self.pattern.advance();
        if let Some(source) = self.source.as_mut().filter(|_| self.checks) {
            self.pattern.write(source.host_mut());
            source.to_device()?;
        }
        Ok(())
    }

    fn measure(&mut self) -> Result<f64> {
        let (time, finished) = (self.submit_all(), self.queue.finish());
        let each = time?.as_nanos().max(1) as f64 / self.plan.count as f64;
        finished?;
        Ok(if self.plan.timing == Timing::Bandwidth { self.plan.size as f64 / each } else { each })
    }

    fn check(&mut self) -> Result<()> {
        if !self.checks {
            return Ok(());
        }
        self.destination.to_host()?;
        let filled = [self.pattern.period()[0]; 4096];
        let period = if self.source.is_some() { self.pattern.period() } else { &filled };
        let data = self.destination.host();
        if let Some(offset) = first_difference(data, period) {
            let (transfer, byte) = (offset / self.plan.size, offset % self.plan.size);
            let (found, expected) = (data[offset], period[offset % period.len()]);
            bail!("wrong data: byte {byte} of transfer {transfer} is {found:#04x}, not {expected:#04x}");
        }
        Ok(())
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
        for source in [None, Some(MemoryType::RegHost), Some(MemoryType::Device)] {
            let (options, destination) = (QueueOptions::default(), MemoryType::Device);
            let plan = TransferPlan { options, source, destination, size: 3, count: 5, timing: Timing::Bandwidth };
            let mut transfers = Transfers::new(&rig, &plan, device, device, 1).unwrap();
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
