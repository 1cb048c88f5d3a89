//! Command lists: their creation, their states and their end.

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{Appender, QueueDescriptor, nanoseconds, readiness};
use crate::sys::{self, ze_command_list_handle_t};
use crate::{Context, Device, Driver, Ownership, Result};

/// When a list's commands run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ListKind {
    /// As they are appended.
    Immediate,
    /// When the closed list is given to a driver queue.
    Regular,
}

impl Driver {
    /// Whether lists can be in-order. They can from version 1.7, and from build 32149 of Intel's driver, which went on
    /// reporting version 1.6 long after that.
    pub fn has_in_order_lists(&self) -> bool {
        self.has_api(7)
            || (self.has_extension("ZE_intel_get_driver_version_string") && self.release().numbers() >= (1, 6, 32149))
    }

    /// Whether an immediate list can run a regular one, with [`Appender::run_list`].
    pub fn has_nested_lists(&self) -> bool {
        self.has_extension(sys::ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME)
            && self.api().zeCommandListImmediateAppendCommandListsExp.is_some()
    }

    /// Whether [`CommandList::wait`] exists, which needs version 1.6 of both the driver and the loader.
    pub fn has_list_waits(&self) -> bool {
        self.has_api(6) && self.api().zeCommandListHostSynchronize.is_some()
    }
}

/// A command list.
#[derive(Debug)]
pub struct CommandList {
    raw: ze_command_list_handle_t,
    ownership: Ownership,
    is_abandoned: AtomicBool,
    context: Context,
}

// SAFETY: The driver ties a list to no thread, and only its owner destroys it.
unsafe impl Send for CommandList {}
// SAFETY: Only waits and queries are safe on a shared list, and they may overlap.
unsafe impl Sync for CommandList {}

impl CommandList {
    /// Creates an asynchronous immediate list.
    ///
    /// # Errors
    ///
    /// The device is another driver's, or `zeCommandListCreateImmediate` fails.
    pub fn immediate(context: &Context, device: &Device, descriptor: &QueueDescriptor) -> Result<Self> {
        let (api, mut raw) = (context.api(), ptr::null_mut());
        let device = context.own(&"zeCommandListCreateImmediate", device)?;
        let flags = if descriptor.in_order { sys::ZE_COMMAND_QUEUE_FLAG_IN_ORDER } else { 0 };
        let descriptor =
            sys::ze_command_queue_desc_t { flags, pNext: descriptor.list_extension(), ..descriptor.native() };
        // SAFETY: Both handles are live, and the list that the driver returns is ours.
        unsafe {
            call!(api.zeCommandListCreateImmediate(context.raw(), device, &descriptor, &mut raw))?;
            Ok(Self::adopt(context, raw, Ownership::Owned))
        }
    }

    /// Creates an open regular list for the driver queues that `descriptor` describes.
    ///
    /// # Errors
    ///
    /// The device is another driver's, or `zeCommandListCreate` fails.
    pub fn regular(context: &Context, device: &Device, descriptor: &QueueDescriptor) -> Result<Self> {
        let (api, device, mut raw) = (context.api(), context.own(&"zeCommandListCreate", device)?, ptr::null_mut());
        let descriptor = tagged!(
            ze_command_list_desc_t,
            ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
            pNext: descriptor.list_extension(),
            commandQueueGroupOrdinal: descriptor.ordinal,
            flags: if descriptor.in_order { sys::ZE_COMMAND_LIST_FLAG_IN_ORDER } else { 0 },
        );
        // SAFETY: Both handles are live, and the list that the driver returns is ours.
        unsafe {
            call!(api.zeCommandListCreate(context.raw(), device, &descriptor, &mut raw))?;
            Ok(Self::adopt(context, raw, Ownership::Owned))
        }
    }

    /// Wraps a list that was made elsewhere.
    ///
    /// # Safety
    ///
    /// `raw` is a list of `context`. Nobody else destroys it while the result lives, nor at all if it is
    /// [`Ownership::Owned`].
    pub unsafe fn adopt(context: &Context, raw: ze_command_list_handle_t, ownership: Ownership) -> Self {
        Self { raw, ownership, is_abandoned: AtomicBool::new(false), context: context.clone() }
    }

    /// As [`Context::abandon`], for this list alone.
    pub fn abandon(&self) {
        self.is_abandoned.store(self.context.driver().instance().is_none(), Ordering::Relaxed);
    }

    /// The native handle.
    #[inline]
    pub fn raw(&self) -> ze_command_list_handle_t {
        self.raw
    }

    /// The means to append commands.
    #[inline]
    pub fn appender(&self) -> Appender {
        Appender::new(self.context.api(), self.raw)
    }

    /// Its group of engines, if the driver can tell, which it can from version 1.9.
    ///
    /// # Errors
    ///
    /// `zeCommandListGetOrdinal` fails.
    pub fn ordinal(&self) -> Result<Option<u32>> {
        let (api, mut ordinal) = (self.context.api(), 0);
        if !self.context.driver().has_api(9) {
            return Ok(None);
        }
        // SAFETY: The handle is live, and the output is writable.
        if_offered(unsafe { call!(api.zeCommandListGetOrdinal(self.raw, &mut ordinal)) }, ordinal)
    }

    /// Waits until an immediate list's commands have finished, and says whether they have. [`Duration::MAX`] means no
    /// limit. On Intel's driver this must not overlap with an append, since it recycles the list's fill patterns.
    ///
    /// # Errors
    ///
    /// The list is regular, the driver lacks the call (see [`Driver::has_list_waits`]), or it fails.
    #[inline]
    pub fn wait(&self, limit: Duration) -> Result<bool> {
        let api = self.context.api();
        // SAFETY: The handle is live.
        readiness(unsafe { call!(api.zeCommandListHostSynchronize(self.raw, nanoseconds(limit))) })
    }

    /// Makes a regular list ready to run.
    ///
    /// # Errors
    ///
    /// `zeCommandListClose` fails.
    #[inline]
    pub fn close(&mut self) -> Result<()> {
        let api = self.context.api();
        // SAFETY: The handle is live, and the exclusive borrow keeps other calls away.
        unsafe { call!(api.zeCommandListClose(self.raw)) }
    }

    /// Empties a regular list and opens it again.
    ///
    /// # Errors
    ///
    /// `zeCommandListReset` fails.
    ///
    /// # Safety
    ///
    /// The device has finished with the list.
    #[inline]
    pub unsafe fn reset(&mut self) -> Result<()> {
        let api = self.context.api();
        // SAFETY: The handle is live, and the caller vouches for the device.
        unsafe { call!(api.zeCommandListReset(self.raw)) }
    }
}

impl Drop for CommandList {
    fn drop(&mut self) {
        if self.ownership == Ownership::Owned && !*self.is_abandoned.get_mut() {
            // SAFETY: The list is ours, and whoever gave it work promised to keep it until that had finished.
            self.context.release(|api| unsafe { call!(api.zeCommandListDestroy(self.raw)) });
        }
    }
}

/// The answer to a query that a driver or a loader may lack.
pub(super) fn if_offered(result: Result<()>, answer: u32) -> Result<Option<u32>> {
    match result {
        Err(error) if error.is_unsupported() || error.is_uninitialized() => Ok(None),
        other => other.map(|()| Some(answer)),
    }
}
