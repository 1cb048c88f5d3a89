//! The commands that a list takes.

use std::{fmt, ptr};

use crate::sys::{self, Api, ze_command_list_handle_t, ze_event_handle_t, ze_kernel_handle_t};
use crate::{Device, Result};

/// The events around one command.
#[derive(Clone, Copy, Debug)]
pub struct Events<'a> {
    /// Signalled when the command has finished. It may be null.
    pub signal: ze_event_handle_t,
    /// The command starts when all of these are signalled.
    pub waits: &'a [ze_event_handle_t],
}

impl Events<'_> {
    /// No signal and no waits.
    pub const NONE: Self = Self { signal: ptr::null_mut(), waits: &[] };

    #[inline]
    fn count(self) -> u32 {
        self.waits.len() as u32
    }

    #[inline]
    fn list(self) -> *mut ze_event_handle_t {
        if self.waits.is_empty() { ptr::null_mut() } else { self.waits.as_ptr().cast_mut() }
    }
}

/// The shape of a 2D or 3D copy, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyRegion {
    /// The width, the rows, and the slices. A 2D copy has 0 slices.
    pub extent: [u32; 3],
    /// The distances between the destination's rows and between its slices.
    pub dst_pitches: [u32; 2],
    /// The distances between the source's rows and between its slices.
    pub src_pitches: [u32; 2],
}

/// Appends commands to one list. It is a bare handle that keeps nothing alive, so a hot path can store it by value.
///
/// Each method fails if the driver's call does, and has the same contract: the list is alive and open, no other thread
/// is appending to it, its device can reach all that the command names, and all of that, like the list, stays alive
/// until the command has finished.
#[derive(Clone, Copy)]
pub struct Appender {
    api: &'static Api,
    list: ze_command_list_handle_t,
}

// SAFETY: Every use of the handle is an `unsafe` call whose contract covers other threads.
unsafe impl Send for Appender {}

impl Appender {
    #[inline]
    pub(super) fn new(api: &'static Api, list: ze_command_list_handle_t) -> Self {
        Self { api, list }
    }

    /// Copies `size` bytes.
    ///
    /// # Safety
    ///
    /// See [`Appender`]. The ranges do not overlap.
    #[inline(always)]
    pub unsafe fn copy(self, dst: *mut u8, src: *const u8, size: usize, events: Events<'_>) -> Result<()> {
        let (Self { api, list }, dst, src) = (self, dst.cast(), src.cast());
        // SAFETY: The caller keeps the type's contract.
        unsafe {
            call!(api.zeCommandListAppendMemoryCopy(list, dst, src, size, events.signal, events.count(), events.list()))
        }
    }

    /// Copies a region, whose first bytes are at `dst` and `src`.
    ///
    /// # Safety
    ///
    /// See [`Appender`]. The regions do not overlap.
    pub unsafe fn copy_region(
        self,
        dst: *mut u8,
        src: *const u8,
        shape: &CopyRegion,
        events: Events<'_>,
    ) -> Result<()> {
        let Self { api, list } = self;
        let CopyRegion { extent: [width, height, depth], dst_pitches, src_pitches } = *shape;
        let region = sys::ze_copy_region_t { width, height, depth, ..Default::default() };
        // SAFETY: The caller keeps the type's contract.
        unsafe {
            call!(api.zeCommandListAppendMemoryCopyRegion(
                list,
                dst.cast(),
                &region,
                dst_pitches[0],
                dst_pitches[1],
                src.cast(),
                &region,
                src_pitches[0],
                src_pitches[1],
                events.signal,
                events.count(),
                events.list(),
            ))
        }
    }

    /// Repeats `pattern` over `size` bytes. The driver copies the pattern before it returns.
    ///
    /// # Safety
    ///
    /// See [`Appender`]. The pattern's length is a power of two within the engine's limit, and divides `dst` and `size`.
    #[inline]
    pub unsafe fn fill(self, dst: *mut u8, pattern: &[u8], size: usize, events: Events<'_>) -> Result<()> {
        let Self { api, list } = self;
        // SAFETY: The caller keeps the type's contract.
        unsafe {
            call!(api.zeCommandListAppendMemoryFill(
                list,
                dst.cast(),
                pattern.as_ptr().cast(),
                pattern.len(),
                size,
                events.signal,
                events.count(),
                events.list(),
            ))
        }
    }

    /// Holds back later commands until the waits are signalled or, with no waits, until earlier commands have finished.
    ///
    /// # Safety
    ///
    /// See [`Appender`].
    #[inline]
    pub unsafe fn barrier(self, events: Events<'_>) -> Result<()> {
        let Self { api, list } = self;
        // SAFETY: The caller keeps the type's contract.
        unsafe { call!(api.zeCommandListAppendBarrier(list, events.signal, events.count(), events.list())) }
    }

    /// Signals an event. Only an in-order list first lets its earlier commands finish.
    ///
    /// # Safety
    ///
    /// See [`Appender`].
    pub unsafe fn signal(self, event: ze_event_handle_t) -> Result<()> {
        let Self { api, list } = self;
        // SAFETY: The caller keeps the type's contract.
        unsafe { call!(api.zeCommandListAppendSignalEvent(list, event)) }
    }

    /// Starts moving shared memory to the list's device.
    ///
    /// # Safety
    ///
    /// See [`Appender`].
    pub unsafe fn prefetch(self, start: *const u8, size: usize) -> Result<()> {
        let Self { api, list } = self;
        // SAFETY: The caller keeps the type's contract.
        unsafe { call!(api.zeCommandListAppendMemoryPrefetch(list, start.cast(), size)) }
    }

    /// Says how `device` will use shared memory.
    ///
    /// # Safety
    ///
    /// See [`Appender`].
    pub unsafe fn advise(
        self,
        device: &Device,
        start: *const u8,
        size: usize,
        advice: sys::ze_memory_advice_t,
    ) -> Result<()> {
        let Self { api, list } = self;
        // SAFETY: The caller keeps the type's contract.
        unsafe { call!(api.zeCommandListAppendMemAdvise(list, device.raw(), start.cast(), size, advice)) }
    }

    /// Runs a closed regular list on this one, which is immediate.
    ///
    /// # Safety
    ///
    /// See [`Appender`]. Both lists are for one group of engines, and the regular one has finished any earlier run.
    #[inline]
    pub unsafe fn run_list(self, mut regular: ze_command_list_handle_t, events: Events<'_>) -> Result<()> {
        let (Self { api, list }, signal, count, waits) = (self, events.signal, events.count(), events.list());
        // SAFETY: The caller keeps the type's contract.
        unsafe { call!(api.zeCommandListImmediateAppendCommandListsExp(list, 1, &mut regular, signal, count, waits)) }
    }

    /// Launches a kernel, with the arguments and the group size that it has now.
    ///
    /// # Safety
    ///
    /// See [`Appender`]. The engine runs kernels, and no other thread is changing this one.
    #[inline]
    pub unsafe fn launch(
        self,
        kernel: ze_kernel_handle_t,
        groups: &sys::ze_group_count_t,
        cooperative: bool,
        events: Events<'_>,
    ) -> Result<()> {
        let (Self { api, list }, signal, count, waits) = (self, events.signal, events.count(), events.list());
        // SAFETY: The caller keeps the type's contract.
        unsafe {
            if cooperative {
                call!(api.zeCommandListAppendLaunchCooperativeKernel(list, kernel, groups, signal, count, waits))
            } else {
                call!(api.zeCommandListAppendLaunchKernel(list, kernel, groups, signal, count, waits))
            }
        }
    }
}

impl fmt::Debug for Appender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Appender").field(&self.list).finish()
    }
}
