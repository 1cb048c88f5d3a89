//! What every step works with: a fresh context over its devices, buffers of known data, and their comparison.

use std::fmt::Display;
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail, ensure};
use ur_context::{Command, Context, Device, ErrorKind, Queue, QueueOptions};
use zectx_testkit::{BufferError, MemoryType, TestBuffer};

use super::protocol::{self, Reply, Site};
use crate::device_list::DeviceList;
use crate::driver::{self, Driver};
use crate::pattern::Pattern;

/// The machine lacks what a step needs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct CannotRun(pub(super) &'static str);

pub(super) struct Bed<'a> {
    pub(super) context: Context,
    /// Runs the commands.
    pub(super) device: Device,
    /// Has the memory. It is `device`, or the other one of a pair.
    pub(super) owner: Device,
    /// What the step covered, where that depends on the machine.
    pub(super) covered: Option<String>,
    random: fastrand::Rng,
    socket: &'a UnixStream,
}

impl<'a> Bed<'a> {
    pub(super) fn new(driver: &Driver, site: Site, seed: u64, socket: &'a UnixStream) -> Result<Self> {
        protocol::send(socket, &Reply::Doing("making a context".into()))?;
        let listed = driver.select(&DeviceList::Some(vec![site.device, site.owner]))?;
        let (device, owner) = (listed[0].1.clone(), listed[1].1.clone());
        let devices = [device.clone(), owner.clone()];
        let context =
            Context::with_config(&devices[..if device == owner { 1 } else { 2 }], driver::config_without_trace()?)?;
        Ok(Self { context, device, owner, covered: None, random: fastrand::Rng::with_seed(seed), socket })
    }

    /// Releases the context, and gives what the step covered.
    pub(super) fn end(self) -> Result<Option<String>> {
        self.doing("releasing the context")?;
        self.context.release()?;
        [self.device, self.owner].iter().try_for_each(|device| device.native().status())?;
        Ok(self.covered)
    }

    /// Names the next part of the step, for the report of a failure. Each part has the whole time limit.
    pub(super) fn doing(&self, what: impl Display) -> Result<()> {
        protocol::send(self.socket, &Reply::Doing(what.to_string()))
    }

    pub(super) fn is_pair(&self) -> bool {
        self.device != self.owner
    }

    /// For commands that, unlike a copy, cannot go through the host.
    pub(super) fn require_access(&self) -> Result<()> {
        ensure!(self.device.can_access_peer(&self.owner)?, CannotRun("the device cannot reach its peer's memory"));
        Ok(())
    }

    /// Those of these kinds of memory that the driver has. Only shared memory may be lacking.
    pub(super) fn available(&mut self, wanted: &[MemoryType]) -> Vec<MemoryType> {
        let mut types = wanted.to_vec();
        let probe = || TestBuffer::new(&self.context, &self.owner, MemoryType::Shared, 1);
        if types.contains(&MemoryType::Shared) && probe().is_err_and(|error| is_unsupported(&error.into())) {
            types.retain(|&memory| memory != MemoryType::Shared);
            self.covered = Some("all but shared memory, which the driver lacks".into());
        }
        types
    }

    pub(super) fn queue(&self, options: QueueOptions) -> Result<Queue> {
        Ok(Queue::new(&self.context, &self.device, &options)?)
    }

    pub(super) fn owners_queue(&self) -> Result<Queue> {
        Ok(Queue::new(&self.context, &self.owner, &QueueOptions::new())?)
    }

    pub(super) fn seed(&mut self) -> u64 {
        self.random.u64(..)
    }

    /// Bytes that differ from those of every other call.
    pub(super) fn data(&mut self, size: usize) -> Vec<u8> {
        pattern(self.seed(), size)
    }

    /// The owner's memory, holding `data`.
    pub(super) fn buffer(&self, memory: MemoryType, data: &[u8]) -> Result<TestBuffer> {
        self.buffer_on(&self.owner, memory, data)
    }

    pub(super) fn buffer_on(&self, device: &Device, memory: MemoryType, data: &[u8]) -> Result<TestBuffer> {
        let mut buffer = TestBuffer::new(&self.context, device, memory, data.len())?;
        buffer.host_mut().copy_from_slice(data);
        buffer.to_device()?;
        Ok(buffer)
    }
}

/// The library's own error, if this is one.
pub(super) fn library_error(error: &anyhow::Error) -> Option<&ur_context::Error> {
    match error.downcast_ref() {
        Some(BufferError::Context(error)) => Some(error),
        _ => error.downcast_ref(),
    }
}

pub(super) fn is_unsupported(error: &anyhow::Error) -> bool {
    library_error(error).is_some_and(|error| error.kind() == ErrorKind::Unsupported)
}

pub(super) fn pattern(seed: u64, size: usize) -> Vec<u8> {
    let mut data = vec![0; size];
    Pattern::new(seed).write(&mut data);
    data
}

/// Copies all of one buffer into another that is no smaller.
pub(super) fn copy(destination: &TestBuffer, source: &TestBuffer) -> Command<'static> {
    Command::Copy { dst: destination.as_ptr(), src: source.as_ptr(), size: source.size() }
}

/// Finishes the queues, also if `submitted` is an error, so that the step's buffers may then be dropped.
pub(super) fn finish<T>(queues: &[&Queue], submitted: Result<T>) -> Result<T> {
    let finished = queues.iter().map(|queue| queue.finish()).fold(Ok(()), Result::and);
    let value = submitted?;
    Ok(finished.map(|()| value)?)
}

/// Reads a buffer back and compares it.
pub(super) fn expect(buffer: &mut TestBuffer, expected: &[u8]) -> Result<()> {
    if buffer.memory_type() == MemoryType::Device {
        // What the host's view still holds must not pass for the device's data.
        buffer.host_mut().fill(0);
        buffer.to_host()?;
    }
    compare(buffer.host(), expected)
}

pub(super) fn compare(found: &[u8], expected: &[u8]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    let mut wrong = found.iter().zip(expected).enumerate().filter(|(_, (found, expected))| found != expected);
    let Some((first, (is, should))) = wrong.next() else { bail!("{} bytes came, not {}", found.len(), expected.len()) };
    bail!(
        "wrong data: byte {first} of {} is {is:#04x}, not {should:#04x}, and {} more differ",
        found.len(),
        wrong.count()
    )
}
