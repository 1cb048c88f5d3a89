//! Copies and fills that belong to no queue, such as a buffer's first contents.
//!
//! Each device has a lane of its own for them, on its main copy engine if that may be used.

use std::sync::Arc;

use super::lanes::Lanes;
use super::sequence::Request;
use super::{Command, QueueOptions, Shared, Submission, engine};
use crate::{Context, Device, Result};

impl Context {
    /// Copies `size` bytes with the help of `device`, and returns when they have arrived. It does not follow the work
    /// of any queue.
    ///
    /// # Errors
    ///
    /// The device is not the context's, a pointer is null, or a driver call fails. Unless the driver refuses every
    /// wait, the device has stopped using the memory by then too.
    ///
    /// # Safety
    ///
    /// Both ranges are this context's memory or the host's, and do not overlap. Nothing else writes to either of them,
    /// or reads the destination, meanwhile.
    pub unsafe fn copy_now(&self, device: &Device, dst: *mut u8, src: *const u8, size: usize) -> Result<()> {
        // SAFETY: The caller vouches for the memory.
        unsafe { self.run_now(device, &Command::Copy { dst, src, size }) }
    }

    /// Repeats `pattern` over `size` bytes, as [`copy_now`](Self::copy_now) copies.
    ///
    /// # Errors
    ///
    /// As [`copy_now`](Self::copy_now), or the pattern's length does not divide `size`.
    ///
    /// # Safety
    ///
    /// The range is this context's memory, and nothing else uses it meanwhile.
    pub unsafe fn fill_now(&self, device: &Device, dst: *mut u8, pattern: &[u8], size: usize) -> Result<()> {
        // SAFETY: The caller vouches for the memory.
        unsafe { self.run_now(device, &Command::Fill { dst, pattern, size }) }
    }

    unsafe fn run_now(&self, device: &Device, command: &Command<'_>) -> Result<()> {
        let lanes = self.initial_lanes(device)?;
        let request = Request { context: self, waits: &[], after: &[], wants_event: false };
        // SAFETY: The caller vouches for the memory until this returns, and it returns only once the work has ended.
        let outcome = unsafe { lanes.submit(command, request) }.and_then(|_| lanes.finish());
        if outcome.is_err() && !lanes.stamps().iter().all(|stamp| stamp.wait_out()) {
            tracing::error!("a failed copy may still be running");
        }
        outcome
    }

    fn initial_lanes(&self, device: &Device) -> Result<Arc<Lanes>> {
        let context = self.inner();
        context.check_process()?;
        context.check_device(device)?;
        let mut all = Shared::of(context).initial.lock();
        if let Some(lanes) = all.iter().find(|lanes| lanes.device.slot() == device.slot()) {
            return Ok(Arc::clone(lanes));
        }
        let engine = engine::for_transfers(device, &context.config.queues);
        let options = QueueOptions::new().with_submission(Submission::Immediate).with_engine(engine);
        Ok(Arc::clone(all.push_mut(Arc::new(Lanes::new(context, device, options)?))))
    }
}
