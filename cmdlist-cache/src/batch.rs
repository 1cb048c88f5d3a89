//! Regular lists, each paired for life with a fence of one driver queue.
//!
//! An idle batch is empty and open, and its fence is unsignalled.

use std::sync::Arc;

use level_zero::{Appender, CommandList, CommandQueue, Device, Fence, QueueDescriptor, Result};

use crate::shelf::Idle;

/// A driver queue, and up to 64 idle batches for it.
#[derive(Debug)]
pub struct BatchQueue {
    idle: Idle<Batch>,
    queue: CommandQueue,
    device: Device,
    descriptor: QueueDescriptor,
}

impl BatchQueue {
    /// Makes batches for `queue`, which runs on `device` as `descriptor` says.
    pub fn new(queue: CommandQueue, device: &Device, descriptor: &QueueDescriptor) -> Self {
        Self { idle: Idle::new(), queue, device: device.clone(), descriptor: *descriptor }
    }

    /// The driver queue.
    pub fn queue(&self) -> &CommandQueue {
        &self.queue
    }

    /// An idle batch, if there is one.
    #[inline]
    pub fn take_idle(&mut self) -> Option<Batch> {
        self.idle.take()
    }

    /// Creates an empty batch.
    ///
    /// # Errors
    ///
    /// The driver refuses to create the list or the fence.
    pub fn create(&self) -> Result<Batch> {
        let list = CommandList::regular(self.queue.context(), &self.device, &self.descriptor)?;
        Ok(Batch(Box::new(Parts { list, fence: Arc::new(Fence::new(&self.queue)?), closed: false })))
    }

    /// Resets a batch and keeps it for reuse.
    ///
    /// # Errors
    ///
    /// A reset fails. The batch is then destroyed.
    ///
    /// # Safety
    ///
    /// The batch is this queue's. It was never submitted, or its fence has been seen signalled.
    #[inline]
    pub unsafe fn recycle(&mut self, mut batch: Batch) -> Result<()> {
        // SAFETY: The caller vouches that the device is done with both.
        unsafe {
            batch.0.list.reset()?;
            match Arc::get_mut(&mut batch.0.fence) {
                Some(fence) => fence.reset()?,
                // A reset could hide the signal from the thread that still waits for it.
                None => batch.0.fence = Arc::new(Fence::new(&self.queue)?),
            }
        }
        batch.0.closed = false;
        self.idle.put(batch);
        Ok(())
    }

    /// Destroys the batches that have been idle since the last call, down to `keep`. Says whether more remain.
    pub fn decay(&mut self, keep: usize) -> bool {
        self.decay_into(keep, &mut Vec::new())
    }

    /// As [`decay`](Self::decay), but leaves it to the caller to destroy them.
    pub(crate) fn decay_into(&mut self, keep: usize, surplus: &mut Vec<Batch>) -> bool {
        self.idle.decay(keep, surplus)
    }
}

/// A regular list and the fence that reports its end.
#[derive(Debug)]
pub struct Batch(Box<Parts>);

/// Boxed, because a batch changes hands several times for each submission.
#[derive(Debug)]
struct Parts {
    list: CommandList,
    fence: Arc<Fence>,
    closed: bool,
}

impl Batch {
    /// The means to append commands, until [`submit`](Self::submit) is first called.
    #[inline]
    pub fn appender(&self) -> Appender {
        self.0.list.appender()
    }

    /// The fence. A clone may be waited on while the batch is recycled: that fence is then not reset.
    #[inline]
    pub fn fence(&self) -> &Arc<Fence> {
        &self.0.fence
    }

    /// Closes the list and runs it.
    ///
    /// # Errors
    ///
    /// The driver refuses either step. The commands are kept, and the call may be repeated.
    ///
    /// # Safety
    ///
    /// The batch has not run since it was recycled, and is kept until its fence is signalled.
    #[inline]
    pub unsafe fn submit(&mut self) -> Result<()> {
        if !self.0.closed {
            self.0.list.close()?;
            self.0.closed = true;
        }
        // SAFETY: The list is closed, and was made with the fence for its queue. The caller vouches for the rest.
        unsafe { self.0.fence.execute(&self.0.list) }
    }
}
