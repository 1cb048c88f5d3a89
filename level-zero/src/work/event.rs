//! Event pools and their events.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::{ListKind, nanoseconds, readiness};
use crate::sys::{self, Api, ze_event_handle_t, ze_event_pool_handle_t};
use crate::{Context, Device, Driver, Ownership, Result};

/// Intel's extension for interrupt-based waits. Its descriptor is laid out as the standard's later one.
const SYNC_MODE_EXTENSION: &str = "ZEX_intel_experimental_event_sync_mode";
const SYNC_MODE_TAG: sys::ze_structure_type_t = 0x0003_0016;

/// What the events of one pool can do. The default is a plain event that only devices see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct EventMode {
    /// The host may wait on them, and a signal makes earlier writes visible to it.
    pub host_visible: bool,
    /// They record when their command started and ended.
    pub timestamps: bool,
    /// They need no reset, and only in-order lists of this kind signal them. See [`Driver::has_counter_events`].
    pub counter_based: Option<ListKind>,
    /// A host wait sleeps until an interrupt, where it would spin. See [`Driver::has_interrupt_events`].
    pub interrupt_based: bool,
    /// Their pool can be shared with other processes. Intel's driver never makes such events counter-based by itself.
    pub shareable: bool,
}

impl EventMode {
    /// The descriptor that [`chain`](Self::chain) links in.
    fn sync_mode() -> sys::ze_event_sync_mode_desc_t {
        sys::ze_event_sync_mode_desc_t {
            stype: SYNC_MODE_TAG,
            syncModeFlags: sys::ZE_EVENT_SYNC_MODE_FLAG_LOW_POWER_WAIT | sys::ZE_EVENT_SYNC_MODE_FLAG_SIGNAL_INTERRUPT,
            ..Default::default()
        }
    }

    fn chain(self, sync_mode: &sys::ze_event_sync_mode_desc_t) -> *const c_void {
        if self.interrupt_based { ptr::from_ref(sync_mode).cast() } else { ptr::null() }
    }
}

impl Driver {
    /// Whether pools of counter-based events can be made. A driver without them silently makes plain ones.
    pub fn has_counter_events(&self) -> bool {
        self.has_in_order_lists() && self.has_extension(sys::ZE_EVENT_POOL_COUNTER_BASED_EXP_NAME)
    }

    /// Whether events can be interrupt-based.
    pub fn has_interrupt_events(&self) -> bool {
        self.has_extension(SYNC_MODE_EXTENSION)
    }
}

/// A fixed number of slots for events. Clones share it, and each of its events holds one.
#[derive(Clone, Debug)]
pub struct EventPool(Arc<Pool>);

#[derive(Debug)]
struct Pool {
    raw: ze_event_pool_handle_t,
    mode: EventMode,
    context: Context,
}

// SAFETY: The only call on a shared pool is `create_event`, whose callers keep it from overlapping.
unsafe impl Send for Pool {}
// SAFETY: `create_event` is unsafe, and its contract covers other threads.
unsafe impl Sync for Pool {}

impl EventPool {
    /// Creates a pool that `devices` and their sub-devices can see. No devices means all of the driver's.
    ///
    /// # Errors
    ///
    /// There are no slots, a device is another driver's, or `zeEventPoolCreate` fails.
    pub fn new(context: &Context, devices: &[Device], mode: EventMode, slots: u32) -> Result<Self> {
        const CALL: &&str = &"zeEventPoolCreate";
        if slots == 0 {
            return Err(crate::Error::new(CALL, sys::ZE_RESULT_ERROR_INVALID_SIZE));
        }
        let mut handles = devices.iter().map(|device| context.own(CALL, device)).collect::<Result<Vec<_>>>()?;
        let listed = if handles.is_empty() { ptr::null_mut() } else { handles.as_mut_ptr() };

        let sync_mode = EventMode::sync_mode();
        let counter = tagged!(
            ze_event_pool_counter_based_exp_desc_t,
            ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC,
            pNext: mode.chain(&sync_mode),
            flags: match mode.counter_based {
                Some(ListKind::Regular) => sys::ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_NON_IMMEDIATE,
                _ => sys::ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_IMMEDIATE,
            },
        );
        let descriptor = tagged!(
            ze_event_pool_desc_t,
            ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
            pNext: if mode.counter_based.is_some() { (&raw const counter).cast() } else { counter.pNext },
            flags: if mode.host_visible { sys::ZE_EVENT_POOL_FLAG_HOST_VISIBLE } else { 0 }
                | if mode.timestamps { sys::ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP } else { 0 }
                | if mode.shareable { sys::ZE_EVENT_POOL_FLAG_IPC } else { 0 },
            count: slots,
        );
        let (api, mut raw) = (context.api(), ptr::null_mut());
        // SAFETY: The chained descriptors and the array of devices outlive the call.
        unsafe { call!(api.zeEventPoolCreate(context.raw(), &descriptor, handles.len() as u32, listed, &mut raw)) }?;
        Ok(Self(Arc::new(Pool { raw, mode, context: context.clone() })))
    }

    /// Creates the event of one slot. A plain one starts unsignalled, and a counter-based one complete.
    ///
    /// # Errors
    ///
    /// `zeEventCreate` fails.
    ///
    /// # Safety
    ///
    /// The slot exists and holds no event, and no other thread is in this call on this pool.
    pub unsafe fn create_event(&self, slot: u32) -> Result<Event> {
        let Pool { raw: pool, mode, ref context } = *self.0;
        let reaches_host = mode.host_visible || mode.counter_based.is_some() || mode.interrupt_based;
        // Intel's driver reads the sync mode from the event's descriptor, although it accepts it on the pool's.
        let sync_mode = EventMode::sync_mode();
        let descriptor = tagged!(
            ze_event_desc_t,
            ZE_STRUCTURE_TYPE_EVENT_DESC,
            pNext: mode.chain(&sync_mode),
            index: slot,
            signal: if reaches_host { sys::ZE_EVENT_SCOPE_FLAG_HOST } else { 0 },
        );
        let (api, mut raw) = (context.api(), ptr::null_mut());
        // SAFETY: The pool is live, and the caller vouches for the slot and for the other threads.
        unsafe { call!(api.zeEventCreate(pool, &descriptor, &mut raw)) }?;
        Ok(Event { api, raw, parent: Parent::Pool(self.clone()) })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: The pool is ours, and its events are gone, since each held a clone.
        self.context.release(|api| unsafe { call!(api.zeEventPoolDestroy(self.raw)) });
    }
}

/// An event. It keeps its pool alive, so the driver sees the event destroyed first.
pub struct Event {
    api: &'static Api,
    raw: ze_event_handle_t,
    parent: Parent,
}

enum Parent {
    Pool(EventPool),
    Adopted(Context, Ownership),
}

// SAFETY: Host waits, queries, signals and resets of an event may overlap. Only its owner destroys it.
unsafe impl Send for Event {}
// SAFETY: A shared reference makes only those calls that may overlap.
unsafe impl Sync for Event {}

impl Event {
    /// Wraps an event that was made elsewhere.
    ///
    /// # Safety
    ///
    /// `raw` is an event of `context`, whose pool outlives the result. Nobody else destroys the event while the result
    /// lives, nor at all if it is [`Ownership::Owned`].
    pub unsafe fn adopt(context: &Context, raw: ze_event_handle_t, ownership: Ownership) -> Self {
        Self { api: context.api(), raw, parent: Parent::Adopted(context.clone(), ownership) }
    }

    /// The native handle.
    #[inline]
    pub fn raw(&self) -> ze_event_handle_t {
        self.raw
    }

    /// Waits until the event is signalled, and says whether it is. [`Duration::MAX`] means no limit.
    ///
    /// # Errors
    ///
    /// `zeEventHostSynchronize` fails.
    #[inline]
    pub fn wait(&self, limit: Duration) -> Result<bool> {
        let api = self.api;
        // SAFETY: The handle is live.
        readiness(unsafe { call!(api.zeEventHostSynchronize(self.raw, nanoseconds(limit))) })
    }

    /// Signals a plain event from the host.
    ///
    /// # Errors
    ///
    /// `zeEventHostSignal` fails.
    pub fn signal(&self) -> Result<()> {
        let api = self.api;
        // SAFETY: The handle is live.
        unsafe { call!(api.zeEventHostSignal(self.raw)) }
    }

    /// Makes a plain event unsignalled. On Ponte Vecchio, one that an in-order immediate list signalled still reads
    /// as signalled until it is appended again.
    ///
    /// # Errors
    ///
    /// `zeEventHostReset` fails.
    ///
    /// # Safety
    ///
    /// No unfinished command signals the event or waits on it.
    #[inline]
    pub unsafe fn reset(&self) -> Result<()> {
        let api = self.api;
        // SAFETY: The handle is live, and the caller vouches for the device.
        unsafe { call!(api.zeEventHostReset(self.raw)) }
    }

    /// The device's ticks at the start and at the end of the command that signalled this timestamp event.
    ///
    /// # Errors
    ///
    /// The command has not finished, or `zeEventQueryKernelTimestamp` fails.
    pub fn timestamps(&self) -> Result<(u64, u64)> {
        let (api, mut ticks) = (self.api, sys::ze_kernel_timestamp_result_t::default());
        // SAFETY: The handle is live, and the output is writable.
        unsafe { call!(api.zeEventQueryKernelTimestamp(self.raw, &mut ticks)) }?;
        Ok((ticks.global.kernelStart, ticks.global.kernelEnd))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let context = match &self.parent {
            Parent::Pool(pool) => &pool.0.context,
            Parent::Adopted(context, Ownership::Owned) => context,
            Parent::Adopted(_, Ownership::Borrowed) => return,
        };
        // SAFETY: The event is ours, and whoever appended it promised to keep it while the device needs it.
        context.release(|api| unsafe { call!(api.zeEventDestroy(self.raw)) });
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Event").field(&self.raw).finish()
    }
}
