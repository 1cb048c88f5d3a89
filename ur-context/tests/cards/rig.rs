//! Every kind of work, and a limit for calls that must not block.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{fmt, process, thread};

use ur_context::{Arg, Command, Event, Kernel, Launch, Module, Place, Queue, QueueOptions, Region};
use zectx_testkit::TestBed;

use crate::support::*;

/// Far more than any call takes that is not waiting for the test itself.
const PATIENCE: Duration = Duration::from_secs(15);

/// The size from which copies go to a copy engine.
pub(crate) const LARGE: usize = 1 << 20;

/// Calls `call`, and ends the process if it does not return. A panic would not do, as teardown would hang as well.
pub(crate) fn promptly<T>(what: impl fmt::Display, call: impl FnOnce() -> T) -> T {
    let message = format!("{}: this has blocked: {what}\n", thread::current().name().unwrap_or_default());
    let (_running, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            // The harness would lose what `eprintln!` writes.
            io::stderr().write_all(message.as_bytes()).unwrap();
            process::abort();
        }
    });
    call()
}

/// Each kind of queue, and the in-order ones with profiling, whose events are of another kind.
pub(crate) fn queue_modes() -> Vec<QueueOptions> {
    let profiled = [queue_kinds()[0], batched()].map(|options| options.with_profiling(true));
    queue_kinds().into_iter().chain(profiled).collect()
}

/// Runs `test` for each of [`queue_modes`] on each of [`controlled_beds`].
pub(crate) fn in_every_mode(test: impl Fn(&Rig, QueueOptions)) {
    for bed in controlled_beds() {
        let rig = Rig::new(&bed);
        for options in queue_modes() {
            println!("{options:?}");
            test(&rig, options);
        }
    }
}

/// A host task that has been submitted, and ends when this is dropped.
pub(crate) struct BlockedTask {
    pub(crate) event: Event,
    _end: Sender<()>,
}

impl BlockedTask {
    /// Returns once the task has started.
    pub(crate) fn start(queue: &Queue) -> Self {
        let ((started, has_started), (end, may_end)) = (mpsc::channel(), mpsc::channel::<()>());
        let task = move || {
            started.send(()).unwrap();
            may_end.recv().unwrap_err();
        };
        promptly("the start of a host task", || {
            let event = queue.host_callback(&[], task).unwrap();
            queue.flush().unwrap();
            has_started.recv().unwrap();
            Self { event, _end: end }
        })
    }
}

/// A command that changes memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Fill,
    OddFill,
    PackedRegionDownload,
    Launch,
    DeviceCopy,
    LargeCopy,
    RegionCopy,
    PinnedUpload,
    PinnedDownload,
    HeapUpload,
    HeapDownload,
}

impl Work {
    pub(crate) const ON_THE_DEVICE: [Self; 5] =
        [Self::Fill, Self::Launch, Self::DeviceCopy, Self::LargeCopy, Self::RegionCopy];
    /// The driver may do these on the host. An odd fill starts with an upload of its pattern.
    const TRANSFERS: [Self; 6] = [
        Self::OddFill,
        Self::PackedRegionDownload,
        Self::PinnedUpload,
        Self::PinnedDownload,
        Self::HeapUpload,
        Self::HeapDownload,
    ];

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::ON_THE_DEVICE.into_iter().chain(Self::TRANSFERS)
    }
}

/// A bed, its `store` kernel, and memory that is full of sevens.
pub(crate) struct Rig<'a> {
    pub(crate) bed: &'a TestBed,
    store: Kernel,
    sevens: Bytes,
}

impl<'a> Rig<'a> {
    pub(crate) fn new(bed: &'a TestBed) -> Self {
        // SAFETY: The module is the driver's own.
        let module = unsafe { Module::new(bed.context(), bed.device(), &bed.test_kernels()) }.unwrap();
        Self { bed, store: Kernel::new(&module, "store").unwrap(), sevens: device_bytes(bed, 7, LARGE) }
    }

    pub(crate) fn queue(&self, options: QueueOptions) -> Queue {
        queue(self.bed, options)
    }

    /// Makes all the memory that the work needs, so that submitting it needs nothing else of the device.
    pub(crate) fn prepare(&self, work: Work) -> Job<'_> {
        let (context, size) = (self.bed.context(), if work == Work::LargeCopy { LARGE } else { 48 });
        let mut heap = vec![if work == Work::HeapUpload { 7 } else { 0 }; size];
        let on_heap = Bytes { start: heap.as_mut_ptr(), size };
        let source = match work {
            Work::PinnedUpload => Bytes::holding(context, &vec![7; size]),
            Work::HeapUpload => on_heap,
            Work::RegionCopy => self.sevens,
            _ => self.sevens.part(0, size),
        };
        let target = match work {
            Work::PinnedDownload => Bytes::host(context, size),
            Work::HeapDownload | Work::PackedRegionDownload => on_heap,
            _ => device_bytes(self.bed, 0, size),
        };
        Job { rig: self, work, source, target, _heap: heap }
    }
}

/// Work that leaves sevens where there were zeros. It must outlive its command.
pub(crate) struct Job<'a> {
    rig: &'a Rig<'a>,
    pub(crate) work: Work,
    source: Bytes,
    target: Bytes,
    _heap: Vec<u8>,
}

impl Job<'_> {
    /// Submits and flushes it.
    pub(crate) fn submit(&self, queue: &Queue, waits: &[Event]) -> Event {
        let Self { source, target, .. } = *self;
        let event = match self.work {
            Work::Fill => queue.track(target.fill(&[7]), waits),
            Work::OddFill => queue.track(target.fill(&ODD_PATTERN), waits),
            Work::Launch => {
                let args = [Arg::Pointer(target.start), Arg::value(&0x0707_0707_u32)];
                queue.track(Command::Launch(&Launch::new(&self.rig.store, [target.size / 4, 1, 1], &args)), waits)
            }
            Work::RegionCopy | Work::PackedRegionDownload => {
                let (row, slice) = if self.work == Work::RegionCopy { (16, 64) } else { (0, 0) };
                let region = Region::new([8, 3, 2]).with_src([0; 3], row, slice);
                queue.track(Command::CopyRegion { dst: target.start, src: source.start, region: &region }, waits)
            }
            _ => queue.track(target.copy_from(source), waits),
        };
        queue.flush().unwrap();
        event
    }

    /// Fails unless it has been done.
    #[track_caller]
    pub(crate) fn check(&self) {
        let found = match self.work {
            Work::PinnedDownload | Work::HeapDownload | Work::PackedRegionDownload => self.target.read(),
            _ => read_device(self.rig.bed, self.target),
        };
        let pattern: &[u8] = if self.work == Work::OddFill { &ODD_PATTERN } else { &[7] };
        assert!(found == pattern.repeat(found.len() / pattern.len()), "{:?} left the wrong bytes", self.work);
    }
}

/// No engine fills with three bytes by itself.
const ODD_PATTERN: [u8; 3] = [7, 8, 9];

pub(crate) fn device_bytes(bed: &TestBed, byte: u8, size: usize) -> Bytes {
    let bytes = Bytes::at(bed.context(), Place::Device(bed.device()), size).unwrap();
    // SAFETY: The block is new, and has that size.
    unsafe { bed.context().fill_now(bed.device(), bytes.start, &[byte], size) }.unwrap();
    bytes
}

/// The caller has waited for whatever writes `bytes`.
pub(crate) fn read_device(bed: &TestBed, bytes: Bytes) -> Vec<u8> {
    let mut found = vec![0; bytes.size];
    // SAFETY: Both ranges have the size, and the call waits.
    unsafe { bed.context().copy_now(bed.device(), found.as_mut_ptr(), bytes.start, bytes.size) }.unwrap();
    found
}
