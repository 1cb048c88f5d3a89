//! Driver queues, which run regular lists, and their fences.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::{CommandList, nanoseconds, readiness};
use crate::sys::{self, ze_command_queue_handle_t, ze_fence_handle_t};
use crate::{Context, Device, Driver, Ownership, Result};

/// How urgent a queue's work is, beside that of other queues on its engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// After other work.
    Low,
    /// The driver's default.
    #[default]
    Normal,
    /// Before other work.
    High,
}

/// Where and how work runs. It describes an immediate list, or a driver queue with its regular lists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct QueueDescriptor {
    /// The group of engines.
    pub ordinal: u32,
    /// The engine within its group.
    pub index: u32,
    /// The work's urgency.
    pub priority: Priority,
    /// Whether each command of a list waits for the one before. See [`crate::Driver::has_in_order_lists`].
    pub in_order: bool,
    /// Whether the driver may move a compute list's copies to a copy engine. See [`Driver::has_copy_offload`].
    pub copy_offload: bool,
}

impl Driver {
    /// Whether lists take Intel's hint to move their copies to a copy engine.
    pub fn has_copy_offload(&self) -> bool {
        self.has_extension("ZEX_intel_experimental_queue_copy_operations_offload_hint")
    }
}

/// Intel's descriptor for copy offload, which older drivers take than the standard's flag.
#[repr(C)]
struct OffloadHint {
    tag: sys::ze_structure_type_t,
    next: *const c_void,
    enabled: sys::ze_bool_t,
}

impl QueueDescriptor {
    /// What a list's descriptor chains in.
    pub(super) fn list_extension(&self) -> *const c_void {
        const OFFLOAD: &OffloadHint = &OffloadHint { tag: 0x0003_001b, next: ptr::null(), enabled: 1 };
        if self.copy_offload { ptr::from_ref(OFFLOAD).cast() } else { ptr::null() }
    }

    /// The driver's form, without flags: the in-order flag is only for immediate lists.
    pub(super) fn native(&self) -> sys::ze_command_queue_desc_t {
        tagged!(
            ze_command_queue_desc_t,
            ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            ordinal: self.ordinal,
            index: self.index,
            mode: sys::ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            priority: match self.priority {
                Priority::Low => sys::ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW,
                Priority::Normal => sys::ZE_COMMAND_QUEUE_PRIORITY_NORMAL,
                Priority::High => sys::ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH,
            },
        )
    }
}

/// A driver queue. Clones share it, and each of its fences holds one.
#[derive(Clone, Debug)]
pub struct CommandQueue(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    raw: ze_command_queue_handle_t,
    ownership: Ownership,
    context: Context,
}

// SAFETY: Submissions, waits and the creation of fences may overlap on one queue. Only its last owner destroys it.
unsafe impl Send for Inner {}
// SAFETY: A shared reference makes only those calls that may overlap.
unsafe impl Sync for Inner {}

impl CommandQueue {
    /// Creates an asynchronous queue.
    ///
    /// # Errors
    ///
    /// The device is another driver's, or `zeCommandQueueCreate` fails.
    pub fn new(context: &Context, device: &Device, descriptor: &QueueDescriptor) -> Result<Self> {
        let (api, device, mut raw) = (context.api(), context.own(&"zeCommandQueueCreate", device)?, ptr::null_mut());
        // SAFETY: Both handles are live, and the queue that the driver returns is ours.
        unsafe {
            call!(api.zeCommandQueueCreate(context.raw(), device, &descriptor.native(), &mut raw))?;
            Ok(Self::adopt(context, raw, Ownership::Owned))
        }
    }

    /// Wraps a queue that was made elsewhere.
    ///
    /// # Safety
    ///
    /// `raw` is a queue of `context`. Nobody else destroys it while a clone of the result lives, nor at all if it is
    /// [`Ownership::Owned`].
    pub unsafe fn adopt(context: &Context, raw: ze_command_queue_handle_t, ownership: Ownership) -> Self {
        Self(Arc::new(Inner { raw, ownership, context: context.clone() }))
    }

    /// The native handle.
    #[inline]
    pub fn raw(&self) -> ze_command_queue_handle_t {
        self.0.raw
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Waits until all that the queue has been given has finished, and says whether it has.
    ///
    /// # Errors
    ///
    /// `zeCommandQueueSynchronize` fails.
    pub fn wait(&self, limit: Duration) -> Result<bool> {
        let api = self.context().api();
        // SAFETY: The handle is live.
        readiness(unsafe { call!(api.zeCommandQueueSynchronize(self.raw(), nanoseconds(limit))) })
    }

    /// Its group of engines, if the driver can tell, which it can from version 1.9.
    ///
    /// # Errors
    ///
    /// `zeCommandQueueGetOrdinal` fails.
    pub fn ordinal(&self) -> Result<Option<u32>> {
        let (api, mut ordinal) = (self.context().api(), 0);
        if !self.context().driver().has_api(9) {
            return Ok(None);
        }
        // SAFETY: The handle is live, and the output is writable.
        super::list::if_offered(unsafe { call!(api.zeCommandQueueGetOrdinal(self.raw(), &mut ordinal)) }, ordinal)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if self.ownership == Ownership::Owned {
            // SAFETY: The queue is ours. Its fences are gone, and each outlived the work that was submitted with it.
            self.context.release(|api| unsafe { call!(api.zeCommandQueueDestroy(self.raw)) });
        }
    }
}

/// Tells the host that one submission to its queue has finished. Work is submitted through its fence, so a fence
/// never meets another queue than its own.
#[derive(Debug)]
pub struct Fence {
    raw: ze_fence_handle_t,
    queue: CommandQueue,
}

// SAFETY: Host waits, queries and resets of a fence may overlap. Only its owner destroys it.
unsafe impl Send for Fence {}
// SAFETY: A shared reference makes only those calls that may overlap.
unsafe impl Sync for Fence {}

impl Fence {
    /// Creates an unsignalled fence.
    ///
    /// # Errors
    ///
    /// `zeFenceCreate` fails.
    pub fn new(queue: &CommandQueue) -> Result<Self> {
        let (api, mut raw) = (queue.context().api(), ptr::null_mut());
        let descriptor = tagged!(ze_fence_desc_t, ZE_STRUCTURE_TYPE_FENCE_DESC);
        // SAFETY: The queue is live, and the output is writable.
        unsafe { call!(api.zeFenceCreate(queue.raw(), &descriptor, &mut raw)) }?;
        Ok(Self { raw, queue: queue.clone() })
    }

    /// Runs `list` on the fence's queue, and signals the fence when it has finished.
    ///
    /// # Errors
    ///
    /// `zeCommandQueueExecuteCommandLists` fails.
    ///
    /// # Safety
    ///
    /// The list is regular, closed and made for the queue's engines, and the fence is new or reset. Both, and all that
    /// the commands name, stay as they are until the work has finished.
    #[inline]
    pub unsafe fn execute(&self, list: &CommandList) -> Result<()> {
        let (api, mut list) = (self.queue.context().api(), list.raw());
        // SAFETY: The caller vouches for the list and the fence.
        unsafe { call!(api.zeCommandQueueExecuteCommandLists(self.queue.raw(), 1, &mut list, self.raw)) }
    }

    /// Waits until the fence is signalled, and says whether it is. [`Duration::MAX`] means no limit.
    ///
    /// # Errors
    ///
    /// `zeFenceHostSynchronize` fails.
    #[inline]
    pub fn wait(&self, limit: Duration) -> Result<bool> {
        let api = self.queue.context().api();
        // SAFETY: The handle is live.
        readiness(unsafe { call!(api.zeFenceHostSynchronize(self.raw, nanoseconds(limit))) })
    }

    /// Makes the fence unsignalled.
    ///
    /// # Errors
    ///
    /// `zeFenceReset` fails.
    ///
    /// # Safety
    ///
    /// The work that it was submitted with has finished.
    #[inline]
    pub unsafe fn reset(&self) -> Result<()> {
        let api = self.queue.context().api();
        // SAFETY: The handle is live, and the caller vouches for the device.
        unsafe { call!(api.zeFenceReset(self.raw)) }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: The fence is ours, and whoever submitted it promised to keep it until its work had finished.
        self.queue.context().release(|api| unsafe { call!(api.zeFenceDestroy(self.raw)) });
    }
}
