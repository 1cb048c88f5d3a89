//! What the profiler is told.

use std::sync::Arc;

use crate::MemoryKind;

/// In nanoseconds since the profiler started.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) end: u64,
}

/// A row of the timeline: a thread, or the commands of one queue on one engine.
#[derive(Clone, Copy)]
pub(crate) struct Track(pub(super) u32);

impl Track {
    /// Above every thread id, of which Linux has at most 2^22.
    const FIRST_QUEUE: u32 = 1 << 23;

    pub(super) fn of_this_thread() -> Self {
        Self(crate::threads::this_thread_id())
    }

    pub(super) fn of_queue(number: u32) -> Self {
        Self(Self::FIRST_QUEUE + number % (1 << 30))
    }
}

/// What a command does.
#[derive(Clone)]
pub(crate) enum Activity {
    Copy { bytes: usize },
    Fill { bytes: usize },
    Kernel { name: Arc<str>, items: [usize; 3] },
    Graph,
}

pub(crate) enum Record {
    TrackName {
        track: Track,
        name: String,
    },
    HostCall {
        thread: Track,
        span: Span,
        name: &'static str,
        bytes: Option<usize>,
    },
    DriverCall {
        thread: Track,
        span: Span,
        name: &'static str,
    },
    Submission {
        thread: Track,
        span: Span,
        command: u64,
        kind: &'static str,
    },
    Command {
        track: Track,
        span: Span,
        command: u64,
        queue: u64,
        work: Activity,
    },
    /// A change in the bytes that the program holds, and in those that the pools hold.
    Memory {
        time: u64,
        kind: MemoryKind,
        slot: usize,
        live: isize,
        reserved: isize,
    },
}

impl Span {
    pub(super) fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }
}

impl Activity {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Copy { .. } => "copy",
            Self::Fill { .. } => "fill",
            Self::Kernel { .. } => "kernel",
            Self::Graph => "graph",
        }
    }
}
