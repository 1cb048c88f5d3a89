//! The commands that a queue takes.

use smallvec::SmallVec;

use super::buffer::{BlockUse, submit_using_blocks};
use super::graph::Capture;
use super::kernel::Launch;
use crate::submit::{Plan, QueueLanes, Request, Tracked};
use crate::timeline::SharedStamps;
use crate::{Advice, Context, Event, Queue, Region, Result};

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

impl<'a> Command<'a> {
    /// Submits it, for whose memory the caller vouches. Buffers among a kernel's arguments order themselves.
    #[inline]
    pub(crate) unsafe fn submit(&self, queue: &Queue, request: Request<'_>) -> Result<Option<Event>> {
        if let Some(capture) = Capture::of(queue) {
            // SAFETY: The caller vouches for the memory.
            return unsafe { capture.take(self, &self.buffer_uses(), &request) };
        }
        if matches!(self, Self::Launch(launch) if launch.has_buffers()) {
            // SAFETY: The caller vouches for the memory.
            return unsafe { self.submit_tracked(queue, request) }.outcome;
        }
        let lanes = queue.lanes()?;
        // It is matched in place: moving a plan that has just been written stalls the processor.
        // SAFETY: The caller vouches for the memory.
        match unsafe { self.plan(queue.context(), lanes, !request.waits.is_empty()) } {
            // SAFETY: The caller vouches for the memory.
            Ok(ref plan) => unsafe { lanes.submit(plan, &self.complete(queue, request)) },
            Err(error) => Err(error),
        }
    }

    /// As [`submit`](Self::submit), for a caller who tracks the uses of other memory.
    pub(crate) unsafe fn submit_tracked(&self, queue: &Queue, request: Request<'_>) -> Tracked {
        // SAFETY: The caller vouches for the command, and `Arg::write` borrows its buffer exclusively.
        unsafe { self.submit_using(queue, &self.buffer_uses(), request) }
    }

    /// Submits it under the contract of [`submit_using_blocks`].
    pub(super) unsafe fn submit_using(&self, queue: &Queue, uses: &[BlockUse<'_>], request: Request<'_>) -> Tracked {
        // SAFETY: The caller vouches for the memory.
        let plan = |lanes: &QueueLanes| unsafe { self.plan(queue.context(), lanes, !request.waits.is_empty()) };
        // SAFETY: The caller keeps the contract.
        unsafe { submit_using_blocks(queue, plan, uses, self.complete(queue, request)) }
    }

    #[inline]
    pub(super) fn buffer_uses(&self) -> SmallVec<[BlockUse<'a>; 8]> {
        match self {
            Self::Launch(launch) if launch.has_buffers() => launch.buffer_uses().collect(),
            _ => SmallVec::new(),
        }
    }

    /// Adds to a request what this kind of command asks for.
    #[inline]
    fn complete<'r>(&self, queue: &'r Queue, request: Request<'r>) -> Request<'r> {
        let is_indirect = matches!(self, Self::Launch(launch) if launch.is_indirect());
        let record_in = indirect_launches(queue.context(), is_indirect);
        Request { record_in, wants_profile: matches!(self, Self::Timestamp), ..request }
    }

    /// The caller vouches for the command's memory.
    #[inline]
    pub(super) unsafe fn plan(&self, context: &Context, lanes: &QueueLanes, has_waits: bool) -> Result<Plan<'a>> {
        match *self {
            // SAFETY: The caller vouches for the source.
            Self::Copy { dst, src, size } => unsafe { lanes.plan_copy(dst, src, size) },
            // SAFETY: The caller vouches for the source.
            Self::CopyRegion { dst, src, region } => unsafe { lanes.plan_region(dst, src, region) },
            Self::Fill { dst, pattern, size } => lanes.plan_fill(dst, pattern, size),
            Self::Prefetch { start, size } => lanes.plan_hint(start, size, None),
            Self::Advise { start, size, advice } => lanes.plan_hint(start, size, Some(advice)),
            Self::Barrier => Ok(lanes.plan_barrier()),
            Self::Marker | Self::Timestamp => Ok(lanes.plan_marker(has_waits)),
            Self::Launch(launch) => {
                launch.check(context, lanes.device()).and_then(|()| lanes.plan_launch(launch, launch.is_empty()))
            }
        }
    }
}

/// Where a command that may follow pointers in memory is recorded, if frees are to wait for those.
#[inline]
pub(super) fn indirect_launches(context: &Context, is_indirect: bool) -> Option<&SharedStamps> {
    let is_tracked = is_indirect && context.config().memory.track_indirect_access;
    is_tracked.then(|| context.work().ok()?.releases().indirect_launches())?
}

impl Queue {
    /// Launches a kernel, in order with the other uses of the buffers among its arguments.
    ///
    /// # Errors
    ///
    /// The kernel or a buffer does not suit this queue, the sizes or the arguments do not suit the kernel, or the
    /// submission fails.
    ///
    /// # Safety
    ///
    /// The arguments have the types that the kernel expects. It stays within its buffers, and writes only those passed
    /// with [`Arg::write`](crate::Arg::write). Any other memory that it touches is live and free of conflicting uses
    /// until it ends.
    pub unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: The caller vouches for the kernel.
        unsafe { self.launch_for(launch, Request::default()) }.map(drop)
    }

    /// As [`launch`](Self::launch), with an event that has the kernel's own profile if the queue has profiling.
    ///
    /// # Errors
    ///
    /// As [`launch`](Self::launch).
    ///
    /// # Safety
    ///
    /// As [`launch`](Self::launch).
    pub unsafe fn launch_with_event(&self, launch: &Launch<'_>) -> Result<Event> {
        // SAFETY: The caller vouches for the kernel.
        unsafe { self.launch_for(launch, Request::with_event()) }.map(Request::expect_event)
    }

    #[inline]
    unsafe fn launch_for(&self, launch: &Launch<'_>, request: Request<'_>) -> Result<Option<Event>> {
        launch.buffer_uses().try_for_each(|used| used.block.check_reach(self.context(), self.device()))?;
        // SAFETY: The caller vouches for the kernel.
        unsafe { Command::Launch(launch).submit(self, request) }
    }
}
