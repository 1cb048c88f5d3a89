//! Copies and fills that belong to no queue, such as a buffer's first contents.

use std::ptr::NonNull;
use std::time::Duration;
use std::{slice, thread};

use crate::submit::{MOST_FOR_THE_CPU, Plan, QueueLanes, Request, is_mishandled_source};
use crate::{Context, Device, MemoryKind, Place, Result};

/// How often, and how far apart, a failed wait is repeated. The caller may free the memory as soon as it has an answer.
const WAITS: u32 = 32;
const PAUSE: Duration = Duration::from_millis(1);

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
        self.scope().check_process()?;
        // From the heap, unlike pinned memory, the driver can do a small copy on the CPU while the engine is busy.
        let is_put_aside = size <= MOST_FOR_THE_CPU && is_mishandled_source(self.memory(), device, src, size);
        // SAFETY: The caller vouches for the source, which the host can read.
        let writable = is_put_aside.then(|| unsafe { slice::from_raw_parts(src, size) }.to_vec());
        let src = writable.as_ref().map_or(src, Vec::as_ptr);
        // SAFETY: The caller vouches for the memory.
        unsafe { self.run_now(device, |lanes| lanes.plan_copy(dst, src, size)) }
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
        unsafe { self.run_now(device, |lanes| lanes.plan_fill(dst, pattern, size)) }
    }

    /// As [`allocate`](Self::allocate), with every byte zero on return.
    ///
    /// # Errors
    ///
    /// As [`allocate`](Self::allocate), or the device cannot clear the memory.
    pub fn allocate_zeroed(&self, place: Place<'_>, size: usize, align: usize) -> Result<NonNull<u8>> {
        // SAFETY: The block is new, of this place and size, and nothing else knows it.
        unsafe { self.zero_or_free(self.allocate(place, size, align)?, place, size) }
    }

    /// Clears a new block of this place and size, which nothing else knows, or else frees it.
    pub(crate) unsafe fn zero_or_free(&self, block: NonNull<u8>, place: Place<'_>, size: usize) -> Result<NonNull<u8>> {
        // SAFETY: The caller vouches for the block.
        unsafe {
            self.zero_now(place.kind(), place.device(), block, size).inspect_err(|_| {
                // Freeing a live block of ours cannot be refused, and the first error is the one to report.
                let _ = self.free(block.as_ptr());
            })?;
        }
        Ok(block)
    }

    /// Clears memory before returning. The range is live, idle and the caller's, and is of this kind and device.
    pub(crate) unsafe fn zero_now(
        &self,
        kind: MemoryKind,
        device: Option<&Device>,
        base: NonNull<u8>,
        size: usize,
    ) -> Result<()> {
        // SAFETY: The caller vouches for the range, and the host can touch every kind but device memory.
        unsafe {
            match device.filter(|_| kind == MemoryKind::Device) {
                Some(device) => self.fill_now(device, base.as_ptr(), &[0], size)?,
                None => base.write_bytes(0, size),
            }
        }
        Ok(())
    }

    unsafe fn run_now<'a>(&self, device: &Device, plan: impl FnOnce(&QueueLanes) -> Result<Plan<'a>>) -> Result<()> {
        let lanes = self.work()?.transfer_lanes(device)?;
        // With an event of its own, the command can be waited for even if the driver refuses every further append.
        let request = Request { wants_event: true, ..Request::default() };
        // SAFETY: The caller vouches for the memory until this returns, and it returns only once the work has ended.
        let submitted = unsafe { lanes.submit_tracked(plan(&lanes), &request) };
        let (event, outcome) = match submitted.outcome {
            Ok(event) => (event, lanes.finish()),
            Err(error) => (None, Err(error)),
        };
        if outcome.is_err() {
            for _ in 0..WAITS {
                if event.as_ref().is_some_and(|event| event.wait().is_ok()) || submitted.stamps.wait_out() {
                    return outcome;
                }
                thread::sleep(PAUSE);
            }
            tracing::error!("a failed copy may still be running");
        }
        outcome
    }
}
