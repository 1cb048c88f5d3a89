//! The parts of a PyTorch snapshot that are read. `torch.cuda.memory._snapshot` documents them.

use serde::Deserialize;
use ustr::Ustr;

#[derive(Deserialize)]
#[serde(expecting = "a dictionary with segments and device_traces")]
pub(super) struct Snapshot {
    pub(super) segments: Vec<Segment>,
    /// The latest events of each device.
    #[serde(default)]
    pub(super) device_traces: Vec<Vec<Entry>>,
}

/// A driver allocation, or a mapped stretch of an expandable one, at the time of the snapshot.
#[derive(Deserialize)]
pub(super) struct Segment {
    #[serde(default)]
    pub(super) device: u16,
    pub(super) address: Address,
    pub(super) total_size: u64,
    /// They lie end to end.
    pub(super) blocks: Vec<Block>,
}

#[derive(Deserialize)]
pub(super) struct Block {
    pub(super) size: u64,
    pub(super) requested_size: Option<u64>,
    pub(super) state: State,
    #[serde(default)]
    pub(super) frames: Vec<Frame>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    ActiveAllocated,
    /// Freed by the program, while another stream still uses it.
    #[serde(alias = "active_awaiting_free")]
    ActivePendingFree,
    Inactive,
}

#[derive(Deserialize)]
pub(super) struct Entry {
    pub(super) action: Action,
    /// A failure has none.
    #[serde(default)]
    pub(super) addr: Address,
    pub(super) size: u64,
    pub(super) time_us: Option<i64>,
    pub(super) user_metadata: Option<Ustr>,
    #[serde(default)]
    pub(super) frames: Vec<Frame>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Alloc,
    #[serde(alias = "free")]
    FreeCompleted,
    #[serde(alias = "segment_map")]
    SegmentAlloc,
    #[serde(alias = "segment_unmap")]
    SegmentFree,
    Oom,
    /// Such as `free_requested`, after which the block's memory is still in use.
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub(super) struct Frame {
    pub(super) name: Ustr,
    pub(super) filename: Ustr,
    pub(super) line: i64,
}

/// The screen has made the high ones negative.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "i64")]
pub(super) struct Address(pub(super) u64);

impl From<i64> for Address {
    fn from(bits: i64) -> Self {
        Self(bits.cast_unsigned())
    }
}
