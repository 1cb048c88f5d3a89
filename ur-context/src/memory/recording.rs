//! Records allocations and frees as a trace that `zectx replay` reads.
//!
//! An allocation is written after its block is taken and a free before its block can be taken again, so the file never
//! shows two live blocks at one address. Each row is written at once, so the file is complete however the program ends.

use std::collections::HashMap;
use std::path::Path;
use std::ptr::NonNull;

use process_sync::Mutex;
use usm_pools::Heap;

use super::pool_set::{DEFAULT_ID, Label};
use super::trace_file::TraceFile;
use crate::{ErrorKind, MemoryKind, Place, Result, ranks};

/// One context's part in a trace.
pub(super) struct Recorder {
    file: TraceFile,
    live: Mutex<HashMap<usize, (usize, Label)>>,
}

impl Recorder {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: TraceFile::open(path)?, live: Mutex::new(ranks::LEAF, HashMap::new()) })
    }

    #[cold]
    pub(super) fn allocation(&self, place: Place<'_>, size: usize, result: &Result<NonNull<u8>>) {
        let label = Label::new(DEFAULT_ID, place);
        match result {
            Ok(block) => self.taken(block.addr().get(), size, label),
            Err(error) if matches!(error.kind(), ErrorKind::OutOfDeviceMemory | ErrorKind::OutOfHostMemory) => {
                self.write("allocate failure", 0, size, label);
            }
            Err(_) => {}
        }
    }

    #[cold]
    pub(super) fn revival(&self, heap: &Heap, block: NonNull<u8>) {
        if let Some(info) = heap.block_info(block.as_ptr()) {
            self.taken(block.addr().get(), info.size, Label::unpack(info.label));
        }
    }

    fn taken(&self, address: usize, size: usize, label: Label) {
        self.live.lock().insert(address, (size, label));
        self.write("allocate", address, size, label);
    }

    #[cold]
    pub(super) fn free(&self, address: usize) {
        let entry = self.live.lock().remove(&address);
        if let Some((size, label)) = entry {
            self.write("free", address, size, label);
        }
    }

    /// Frees what is still live, whose addresses another context may get next.
    pub(super) fn finish(&self) {
        let live = std::mem::take(&mut *self.live.lock());
        live.into_iter().for_each(|(address, (size, label))| self.write("free", address, size, label));
    }

    fn write(&self, action: &str, address: usize, size: usize, Label { kind, slot, .. }: Label) {
        let place = match kind {
            MemoryKind::Host => "host".into(),
            MemoryKind::Device => format!("device:{slot}"),
            MemoryKind::Shared => format!("shared:{slot}"),
            MemoryKind::SharedReadOnly => format!("shared_read_only:{slot}"),
        };
        self.file.append(&format!("{action},{address:#x},{size},{place}\n"));
    }
}
