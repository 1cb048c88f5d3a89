//! The commands that a queue takes, and the single appends that they come down to.

use level_zero::{Appender, CopyRegion, Events, sys};

use super::Region;
use crate::{Device, Launch, Result};

/// Work for a queue, on raw pointers. Sizes are in bytes, and a command of size 0 only waits and signals.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Command<'a> {
    /// Copies between any two kinds of memory, also between devices that cannot reach each other.
    Copy {
        /// The first byte to write.
        dst: *mut u8,
        /// The first byte to read. The two ranges do not overlap.
        src: *const u8,
        /// How many bytes.
        size: usize,
    },
    /// Copies a box between two 2D or 3D arrays.
    CopyRegion {
        /// The start of the array to write.
        dst: *mut u8,
        /// The start of the array to read.
        src: *const u8,
        /// The box, and where it lies in each array.
        region: &'a Region,
    },
    /// Repeats a pattern.
    Fill {
        /// The first byte to write. It needs no alignment, but must be the context's memory: Intel's driver refuses the
        /// heap.
        dst: *mut u8,
        /// Bytes of any number that divides `size`. They are copied before the submission returns.
        pattern: &'a [u8],
        /// How many bytes.
        size: usize,
    },
    /// Starts moving shared memory to the queue's device.
    Prefetch {
        /// The first byte.
        start: *const u8,
        /// How many bytes.
        size: usize,
    },
    /// Says how the queue's device will use shared memory.
    Advise {
        /// The first byte.
        start: *const u8,
        /// How many bytes.
        size: usize,
        /// What to expect.
        advice: Advice,
    },
    /// Finishes after its wait list and all earlier commands, and holds back all later ones.
    Barrier,
    /// Finishes after its wait list or, if that is empty, after all earlier commands.
    Marker,
    /// A marker whose event has a profile, even on a queue without profiling.
    Timestamp,
    /// Runs a kernel.
    Launch(&'a Launch<'a>),
}

impl std::fmt::Debug for Command<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Copy { dst, src, size } => write!(f, "Copy({size} bytes from {src:?} to {dst:?})"),
            Self::CopyRegion { dst, src, region } => write!(f, "CopyRegion({region:?} from {src:?} to {dst:?})"),
            Self::Fill { dst, pattern, size } => write!(f, "Fill({size} bytes at {dst:?} with {pattern:?})"),
            Self::Prefetch { start, size } => write!(f, "Prefetch({size} bytes at {start:?})"),
            Self::Advise { start, size, advice } => write!(f, "Advise({size} bytes at {start:?}: {advice:?})"),
            Self::Barrier => f.write_str("Barrier"),
            Self::Marker => f.write_str("Marker"),
            Self::Timestamp => f.write_str("Timestamp"),
            Self::Launch(_) => f.write_str("Launch"),
        }
    }
}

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

/// A checked command that one engine can do by itself.
#[derive(Clone, Copy)]
pub(super) enum Op<'a> {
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
    Launch(&'a Launch<'a>),
}

impl Op<'_> {
    /// Appends this to a list of `device`, under the contract of [`Appender`].
    #[inline]
    pub(super) unsafe fn append(&self, list: Appender, device: &Device, events: Events<'_>) -> Result<()> {
        // SAFETY: The caller keeps the contract.
        unsafe {
            match *self {
                Self::Copy { dst, src, size } => list.copy(dst, src, size, events)?,
                Self::CopyRegion { dst, src, ref shape } => list.copy_region(dst, src, shape, events)?,
                Self::Fill { dst, pattern, size } => list.fill(dst, pattern, size, events)?,
                Self::Nothing => list.barrier(events)?,
                Self::Launch(launch) => {
                    launch.append(|kernel, groups, cooperative| list.launch(kernel, groups, cooperative, events))?
                }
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
}
