//! Records allocations and frees: as a trace that `zectx replay` and `zectx explain` read, and for the profiler.
//!
//! An allocation is written after its block is taken and a free before its block can be taken again, so the file never
//! shows two live blocks at one address. Each row is written at once, so the file is complete however the program ends.

#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "most of it is for the walker"))]
mod libraries;
mod python;
mod stacks;
mod trace_file;
#[cfg(target_arch = "x86_64")]
mod walker;

use std::cell::Cell;
use std::collections::HashMap;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use process_sync::Mutex;
use usm_pools::Heap;

use self::trace_file::{Action, TraceFile};
use super::pool_set::{DEFAULT_ID, Label};
use crate::config::RecordingSettings;
use crate::profiler::{Cache, HostCall, Profiler, Record};
use crate::{ErrorKind, Place, Result, ranks};

thread_local! {
    /// The queue in whose order this thread is allocating or freeing.
    static QUEUE: Cell<Option<u64>> = const { Cell::new(None) };
}

/// One context's part in a trace and in the profile.
pub(super) struct Recorder {
    outputs: Outputs,
    live: Mutex<HashMap<usize, Block>>,
}

#[derive(Clone)]
struct Outputs {
    file: Option<TraceFile>,
    profiler: Option<&'static Profiler>,
}

struct Block {
    size: usize,
    pool: Label,
    /// What the program has called it.
    name: Option<Arc<str>>,
}

/// A driver allocation or a mapped chunk, whose end is recorded when this is dropped.
pub(super) struct RecordedSegment {
    outputs: Outputs,
    base: usize,
    size: usize,
    pool: Label,
}

/// While this lives, the thread's allocations and frees are recorded as a queue's.
pub(crate) struct InQueueOrder(Option<u64>);

impl Recorder {
    /// `None` if nothing is to be recorded.
    pub(super) fn open(settings: &RecordingSettings) -> Result<Option<Self>> {
        Profiler::start(settings)?;
        let file =
            settings.trace_file.as_deref().map(|path| TraceFile::open(path, settings.trace_detail)).transpose()?;
        let outputs = Outputs { file, profiler: Profiler::of(settings) };
        let is_wanted = outputs.file.is_some() || outputs.profiler.is_some();
        Ok(is_wanted.then(|| Self { outputs, live: Mutex::new(ranks::LEAF, HashMap::new()) }))
    }

    /// The trace's file, if that has stacks.
    pub(super) fn detailed_trace(&self) -> Option<&Path> {
        self.outputs.file.as_ref().filter(|file| file.is_detailed()).map(TraceFile::path)
    }

    #[cold]
    pub(super) fn begin_allocation(&self, size: usize) -> Option<HostCall> {
        self.outputs.profiler.map(|profiler| profiler.begin_call("allocate", Some(size)))
    }

    #[cold]
    pub(super) fn allocation(&self, place: Place<'_>, size: usize, result: &Result<NonNull<u8>>) {
        let pool = Label::new(DEFAULT_ID, place);
        match result {
            Ok(block) => self.taken(block.addr().get(), size, pool),
            Err(error) if matches!(error.kind(), ErrorKind::OutOfDeviceMemory | ErrorKind::OutOfHostMemory) => {
                self.outputs.row(Action::Failure, 0, size, pool);
            }
            Err(_) => {}
        }
    }

    #[cold]
    pub(super) fn revival(&self, heap: &Heap, block: NonNull<u8>) {
        if let Some(info) = heap.block_info(block.as_ptr()) {
            let _call = self.begin_allocation(info.size);
            self.taken(block.addr().get(), info.size, Label::unpack(info.label));
        }
    }

    #[inline(always)]
    fn taken(&self, address: usize, size: usize, pool: Label) {
        self.live.lock().insert(address, Block { size, pool, name: None });
        self.outputs.row(Action::Allocate, address, size, pool);
        self.outputs.count(pool, size.cast_signed(), 0);
        self.outputs.profiler.inspect(|profiler| profiler.count_request(Cache::Memory));
    }

    #[cold]
    pub(super) fn free(&self, address: usize) {
        let block = self.live.lock().remove(&address);
        if let Some(block) = block {
            let _call = self.outputs.profiler.map(|profiler| profiler.begin_call("free", Some(block.size)));
            self.ended(Action::Free, address, &block);
        }
    }

    /// Frees what is still live, whose addresses another context may get next.
    pub(super) fn finish(&self) {
        let live = std::mem::take(&mut *self.live.lock());
        live.iter().for_each(|(&address, block)| self.ended(Action::Leave, address, block));
    }

    fn ended(&self, action: Action, address: usize, block: &Block) {
        self.outputs.row(action, address, block.size, block.pool);
        self.outputs.count(block.pool, -block.size.cast_signed(), 0);
    }

    /// Names the live block that starts here, if there is one.
    pub(super) fn name(&self, address: usize, name: &str) {
        let is_live = self.live.lock().get_mut(&address).map(|block| block.name = Some(name.into())).is_some();
        self.outputs.file.iter().filter(|_| is_live).for_each(|file| file.label(address, name));
    }

    /// The size and the name of each live block in some pools.
    pub(super) fn live_blocks(&self, is_wanted: impl Fn(Label) -> bool) -> Vec<(usize, Option<Arc<str>>)> {
        let live = self.live.lock();
        live.values().filter(|block| is_wanted(block.pool)).map(|block| (block.size, block.name.clone())).collect()
    }

    #[cold]
    pub(super) fn segment(&self, place: Label, base: NonNull<u8>, size: usize) -> RecordedSegment {
        let segment = RecordedSegment { outputs: self.outputs.clone(), base: base.addr().get(), size, pool: place };
        segment.record("segment", size.cast_signed());
        segment
    }
}

impl Outputs {
    #[inline(always)]
    fn row(&self, action: Action, address: usize, size: usize, pool: Label) {
        self.file.iter().for_each(|file| file.row(action, address, size, pool, QUEUE.get()));
    }

    fn count(&self, Label { kind, slot, .. }: Label, live: isize, reserved: isize) {
        self.profiler.inspect(|it| it.add(Record::Memory { time: it.now(), kind, slot, live, reserved }));
    }
}

impl RecordedSegment {
    fn record(&self, word: &str, change: isize) {
        self.outputs.file.iter().for_each(|file| file.segment(word, self.base, self.size, self.pool));
        self.outputs.count(self.pool, 0, change);
    }
}

impl Drop for RecordedSegment {
    fn drop(&mut self) {
        self.record("release", -self.size.cast_signed());
    }
}

impl InQueueOrder {
    #[cold]
    pub(super) fn begin(queue: u64) -> Self {
        Self(QUEUE.replace(Some(queue)))
    }
}

impl Drop for InQueueOrder {
    #[cold]
    fn drop(&mut self) {
        QUEUE.set(self.0);
    }
}
