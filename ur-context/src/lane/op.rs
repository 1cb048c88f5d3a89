//! The checked commands that one engine can do by itself, borrowed for an append now or saved for a later one.

use level_zero::{Appender, CopyRegion, Events, ListKind, sys};

use crate::profiler::Activity;
use crate::threads::HeapCopies;
use crate::{Device, Result};

/// A hint about shared memory. The driver may ignore it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum Advice {
    /// It will be read often and written seldom.
    SetReadMostly = sys::ZE_MEMORY_ADVICE_SET_READ_MOSTLY,
    /// Withdraws [`SetReadMostly`](Self::SetReadMostly).
    ClearReadMostly = sys::ZE_MEMORY_ADVICE_CLEAR_READ_MOSTLY,
    /// It should live on the device.
    SetPreferDevice = sys::ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION,
    /// Withdraws [`SetPreferDevice`](Self::SetPreferDevice).
    ClearPreferDevice = sys::ZE_MEMORY_ADVICE_CLEAR_PREFERRED_LOCATION,
    /// It will seldom be used atomically.
    SetNonAtomicMostly = sys::ZE_MEMORY_ADVICE_SET_NON_ATOMIC_MOSTLY,
    /// Withdraws [`SetNonAtomicMostly`](Self::SetNonAtomicMostly).
    ClearNonAtomicMostly = sys::ZE_MEMORY_ADVICE_CLEAR_NON_ATOMIC_MOSTLY,
    /// It should be cached.
    BiasCached = sys::ZE_MEMORY_ADVICE_BIAS_CACHED,
    /// It should not be cached.
    BiasUncached = sys::ZE_MEMORY_ADVICE_BIAS_UNCACHED,
    /// It should live in host memory.
    SetPreferHost = sys::ZE_MEMORY_ADVICE_SET_SYSTEM_MEMORY_PREFERRED_LOCATION,
    /// Withdraws [`SetPreferHost`](Self::SetPreferHost).
    ClearPreferHost = sys::ZE_MEMORY_ADVICE_CLEAR_SYSTEM_MEMORY_PREFERRED_LOCATION,
}

/// A kernel with its size and its arguments, or a recorded list of commands.
pub(crate) trait Launcher {
    /// Appends the launch, under the contract of [`Appender`]. The arguments must suit the kernel.
    unsafe fn append(&self, list: Appender, events: Events<'_>) -> Result<()>;

    /// Checks the launch as an append would, and copies it. Gives `None` if it depends on what only the driver knows.
    unsafe fn save(&self) -> Result<Option<Box<dyn Launcher + Send>>>;

    fn activity(&self) -> Activity;
}

#[derive(Clone, Copy)]
pub(crate) enum Op<'a> {
    Copy {
        dst: *mut u8,
        src: *const u8,
        size: usize,
    },
    CopyRegion {
        dst: *mut u8,
        src: *const u8,
        shape: CopyRegion,
    },
    Fill {
        dst: *mut u8,
        pattern: &'a [u8],
        size: usize,
    },
    /// Advice, or else a prefetch.
    Hint {
        start: *const u8,
        size: usize,
        advice: Option<Advice>,
    },
    /// Only waits and signals.
    Nothing,
    Launch(&'a dyn Launcher),
}

/// An [`Op`] that owns its arguments.
pub(crate) enum SavedOp {
    Plain(Op<'static>),
    Fill { dst: *mut u8, pattern: Box<[u8]>, size: usize },
    Launch(Box<dyn Launcher + Send>),
}

// SAFETY: A plain op borrows nothing, and the pointers are only passed to the driver, which takes them on any thread.
unsafe impl Send for SavedOp {}

impl Op<'_> {
    /// Appends this to a device's list of this kind, under the contract of [`Appender`].
    #[inline]
    pub(crate) unsafe fn append(
        &self,
        list: Appender,
        (device, kind): (&Device, ListKind),
        events: Events<'_>,
    ) -> Result<()> {
        let copies = device.heap_copies(kind);
        // SAFETY: The caller keeps the contract.
        unsafe {
            match *self {
                Self::Copy { dst, src, size } => HeapCopies::append(copies, || list.copy(dst, src, size, events))?,
                Self::CopyRegion { dst, src, ref shape } => {
                    HeapCopies::append(copies, || list.copy_region(dst, src, shape, events))?;
                }
                Self::Fill { dst, pattern, size } => list.fill(dst, pattern, size, events)?,
                Self::Nothing => list.barrier(events)?,
                Self::Launch(launch) => launch.append(list, events)?,
                // The driver's hints take no events, so barriers on each side do.
                Self::Hint { start, size, advice } => {
                    if !events.waits.is_empty() {
                        list.barrier(Events { waits: events.waits, ..Events::NONE })?;
                    }
                    match advice {
                        Some(advice) => list.advise(device.native(), start, size, advice as u32)?,
                        None => list.prefetch(start, size)?,
                    }
                    if !events.signal.is_null() {
                        list.barrier(Events { signal: events.signal, ..Events::NONE })?;
                    }
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn does_no_work(&self) -> bool {
        matches!(self, Self::Hint { .. } | Self::Nothing)
    }

    /// What the profiler shows for it, unless it only waits or hints.
    pub(super) fn activity(&self) -> Option<Activity> {
        Some(match *self {
            Self::Copy { size, .. } => Activity::Copy { bytes: size },
            Self::CopyRegion { shape, .. } => {
                Activity::Copy { bytes: shape.extent.iter().map(|&length| length.max(1) as usize).product() }
            }
            Self::Fill { size, .. } => Activity::Fill { bytes: size },
            Self::Launch(launch) => launch.activity(),
            Self::Hint { .. } | Self::Nothing => return None,
        })
    }

    /// See [`Launcher::save`].
    #[inline(always)]
    pub(crate) unsafe fn save(&self) -> Result<Option<SavedOp>> {
        Ok(Some(match *self {
            Self::Copy { dst, src, size } => SavedOp::Plain(Op::Copy { dst, src, size }),
            Self::CopyRegion { dst, src, shape } => SavedOp::Plain(Op::CopyRegion { dst, src, shape }),
            Self::Hint { start, size, advice } => SavedOp::Plain(Op::Hint { start, size, advice }),
            Self::Nothing => SavedOp::Plain(Op::Nothing),
            Self::Fill { dst, pattern, size } => SavedOp::Fill { dst, pattern: pattern.into(), size },
            // SAFETY: The caller vouches for the arguments.
            Self::Launch(launch) => return Ok(unsafe { launch.save() }?.map(SavedOp::Launch)),
        }))
    }
}

impl SavedOp {
    pub(crate) fn as_op(&self) -> Op<'_> {
        match *self {
            Self::Plain(op) => op,
            Self::Fill { dst, ref pattern, size } => Op::Fill { dst, pattern, size },
            Self::Launch(ref launch) => Op::Launch(&**launch),
        }
    }
}
