//! Marks: places in a stream, each a recycled CUDA event, with or without the times of the command before it.
//!
//! CUDA captures an event when a wait on it is issued, so a mark that nobody holds may be recorded again at once. A
//! timed mark has a slot of pinned memory that kernels write the clock to. It is reused only once they have run.

use std::collections::VecDeque;
use std::ptr;
use std::time::{Duration, Instant};

use process_sync::unranked::{Condvar, Mutex, MutexGuard};
use zectx_front::{Address, Error, Result};

use crate::gpu::{Current, Gpu};
use crate::sys::{self, Handle, Status, output};

/// Idle untimed events beyond this many are destroyed.
const MAX_IDLE: usize = 4096;
const SLOT: usize = 2 * size_of::<u64>();
const SLOTS_AT_ONCE: usize = 4096;

/// What a mark can do beyond being waited for.
#[derive(Clone, Copy, Default)]
pub(crate) struct MarkKind {
    /// It has a slot for two times.
    pub(crate) timed: bool,
    /// A host wait sleeps until an interrupt, instead of spinning.
    pub(crate) sleeps: bool,
}

/// Events with their slots, oldest first.
type Idle = Mutex<VecDeque<(Handle, Address)>>;

/// One GPU's idle marks.
#[derive(Default)]
pub(crate) struct MarkPool {
    /// By `[timed][sleeps]`.
    idle: [[Idle; 2]; 2],
    unused_slots: Mutex<Vec<Address>>,
}

impl MarkPool {
    fn idle(&self, kind: MarkKind) -> &Idle {
        &self.idle[usize::from(kind.timed)][usize::from(kind.sleeps)]
    }

    fn new_slot(&self, current: &Current) -> Result<Address> {
        let mut unused = self.unused_slots.lock();
        if let Some(slot) = unused.pop() {
            return Ok(slot);
        }
        let allocate = current.gpu.cu.cuMemHostAlloc;
        // SAFETY: A context is current, and the output is valid.
        let first = output(|first| unsafe { allocate(first, SLOT * SLOTS_AT_ONCE, sys::HOST_FOR_ALL_DEVICES) })?;
        let first = first.expose_provenance();
        unused.extend((1..SLOTS_AT_ONCE).map(|index| first + index * SLOT));
        Ok(first)
    }
}

pub(crate) struct Mark {
    gpu: &'static Gpu,
    event: Handle,
    slot: Address,
    kind: MarkKind,
}

impl Mark {
    pub(crate) fn new(current: &Current, kind: MarkKind) -> Result<Self> {
        let gpu = current.gpu;
        // SAFETY: Idle events are alive.
        let is_reusable = |idle: &mut (_, _)| !kind.timed || unsafe { (gpu.cu.cuEventQuery)(idle.0) }.check().is_ok();
        if let Some((event, slot)) = gpu.marks.idle(kind).lock().pop_front_if(is_reusable) {
            return Ok(Self { gpu, event, slot, kind });
        }
        let slot = if kind.timed { gpu.marks.new_slot(current)? } else { 0 };
        let flags = sys::CU_EVENT_DISABLE_TIMING | if kind.sleeps { sys::CU_EVENT_BLOCKING_SYNC } else { 0 };
        // SAFETY: A context is current, and the output is valid.
        let event = output(|event| unsafe { (gpu.cu.cuEventCreate)(event, flags) })?;
        Ok(Self { gpu, event, slot, kind })
    }

    /// Issues `work` and places the mark after it. The mark is placed even on failure, to guard its slot.
    ///
    /// # Safety
    ///
    /// `stream` is a live stream of the mark's GPU, which is current.
    pub(crate) unsafe fn place(&self, current: &Current, stream: Handle, work: impl FnOnce() -> Result) -> Result {
        let stamp = |offset| match self.kind.timed {
            // SAFETY: The slot is pinned, aligned and this mark's alone.
            true => unsafe { current.stamp(stream, self.slot + offset) },
            false => Ok(()),
        };
        let issued = stamp(0).and_then(|()| work()).and_then(|()| stamp(size_of::<u64>()));
        // SAFETY: The event is alive, and the caller vouches for the stream.
        issued.and(unsafe { (self.gpu.cu.cuEventRecord)(self.event, stream) }.check())
    }

    /// Makes later work on `stream` wait for the mark.
    ///
    /// # Safety
    ///
    /// `stream` is a live stream of the current GPU.
    pub(crate) unsafe fn hold_back(&self, stream: Handle) -> Result {
        // SAFETY: The event is alive, and the caller vouches for the stream.
        unsafe { (self.gpu.cu.cuStreamWaitEvent)(stream, self.event, 0) }.check()
    }

    pub(crate) fn wait(&self, deadline: Deadline) -> Result {
        let (_current, cu) = (self.gpu.enter()?, self.gpu.cu);
        // SAFETY: The event is alive.
        deadline.wait(|| unsafe { (cu.cuEventSynchronize)(self.event) }, || unsafe { (cu.cuEventQuery)(self.event) })
    }

    /// When the command started and ended, once the mark has been reached.
    pub(crate) fn times(&self) -> Result<(u64, u64)> {
        if !self.kind.timed {
            return Err(Error::INVALID_SYNCHRONIZATION_OBJECT);
        }
        // SAFETY: The slot is pinned memory that is never freed, and the GPU has finished writing it.
        let [start, end] = unsafe { ptr::with_exposed_provenance::<[u64; 2]>(self.slot).read_volatile() };
        Ok((start, end))
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        let mut idle = self.gpu.marks.idle(self.kind).lock();
        if self.kind.timed || idle.len() < MAX_IDLE {
            idle.push_back((self.event, self.slot));
        } else {
            // SAFETY: The event is ours, and CUDA lets a pending one be destroyed.
            let _ = unsafe { (self.gpu.cu.cuEventDestroy_v2)(self.event) };
        }
    }
}

/// When a host wait gives up.
#[derive(Clone, Copy)]
pub(crate) enum Deadline {
    Never,
    /// At once: the wait is a query.
    Now,
    At(Instant),
}

impl Deadline {
    #[inline]
    pub(crate) fn after(timeout: zectx_front::Timeout) -> Self {
        match timeout {
            None => Self::Never,
            Some(Duration::ZERO) => Self::Now,
            Some(timeout) => Instant::now().checked_add(timeout).map_or(Self::Never, Self::At),
        }
    }

    /// CUDA's waits have no time limit, so a limited one polls: eagerly at first, and then between short sleeps.
    #[inline]
    pub(crate) fn wait(self, block: impl FnOnce() -> Status, query: impl Fn() -> Status) -> Result {
        let end = match self {
            Self::Never => return block().check(),
            Self::Now => return query().check(),
            Self::At(end) => end,
        };
        let eager_until = Instant::now() + Duration::from_millis(1);
        loop {
            let (result, now) = (query().check(), Instant::now());
            if result != Err(Error::NOT_READY) || now >= end {
                return result;
            }
            if now > eager_until {
                std::thread::sleep((end - now).min(Duration::from_micros(50)));
            }
        }
    }

    /// Locks `value`, and waits on the host while `blocked` holds for it.
    pub(crate) fn wait_while<'a, T>(
        self,
        changed: &Condvar,
        value: &'a Mutex<T>,
        blocked: impl Fn(&T) -> bool,
    ) -> Result<MutexGuard<'a, T>> {
        let guard = match self {
            Self::Never => changed.wait_while(value.lock(), None, &blocked),
            Self::Now => value.lock(),
            Self::At(end) => changed.wait_while(value.lock(), Some(end), &blocked),
        };
        if blocked(&guard) { Err(Error::NOT_READY) } else { Ok(guard) }
    }
}
