//! The call stacks of a trace. Each stack, frame and module is kept once.

use std::path::PathBuf;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use ustr::Ustr;

use super::Problem;

/// The most memory that a trace's stacks may take.
const MAX_BYTES: usize = 512 << 20;
/// About what an entry of a table takes besides its content.
const ENTRY_BYTES: usize = 64;

/// A program or library as it was when the trace was recorded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Module {
    pub(crate) path: PathBuf,
    /// In lower-case hexadecimal.
    pub(crate) build_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Frame {
    /// A virtual address of a module's ELF file, within a call.
    Address { module: Option<u32>, address: u64 },
    /// A frame whose name the recorder knew. Line 0 is unknown.
    Named { name: Ustr, file: Ustr, line: u32, is_python: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StackId(u32);

pub(crate) struct Stacks {
    modules: IndexSet<Module, RandomState>,
    frames: IndexSet<Frame, RandomState>,
    stacks: IndexSet<Box<[u32]>, RandomState>,
    bytes: usize,
    pub(super) max_bytes: usize,
}

impl Default for Stacks {
    fn default() -> Self {
        let (modules, frames, stacks) = Default::default();
        Self { modules, frames, stacks, bytes: 0, max_bytes: MAX_BYTES }
    }
}

impl Stacks {
    pub(crate) fn module(&self, index: u32) -> &Module {
        &self.modules[index as usize]
    }

    /// Innermost first.
    pub(crate) fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame> {
        self.stacks[stack.0 as usize].iter().map(|&frame| self.frames[frame as usize])
    }

    pub(super) fn add_module(&mut self, module: Module) -> Result<u32, Problem> {
        self.charge(ENTRY_BYTES + module.path.as_os_str().len() + module.build_id.as_ref().map_or(0, String::len))?;
        Ok(self.modules.insert_full(module).0 as u32)
    }

    pub(super) fn add(&mut self, frames: impl IntoIterator<Item = Frame>) -> Result<StackId, Problem> {
        let frames: Box<[u32]> = frames.into_iter().map(|frame| self.add_frame(frame)).collect::<Result<_, _>>()?;
        let bytes = ENTRY_BYTES + size_of_val(&*frames);
        let (index, is_new) = self.stacks.insert_full(frames);
        // A stack that is known already may still get another number in the file.
        self.charge(if is_new { bytes } else { size_of::<(u64, StackId)>() })?;
        Ok(StackId(index as u32))
    }

    fn add_frame(&mut self, frame: Frame) -> Result<u32, Problem> {
        let (index, is_new) = self.frames.insert_full(frame);
        match frame {
            _ if !is_new => {}
            Frame::Address { .. } => self.charge(ENTRY_BYTES)?,
            Frame::Named { name, file, .. } => self.charge(ENTRY_BYTES + name.len() + file.len())?,
        }
        Ok(index as u32)
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Problem> {
        self.bytes += bytes;
        if self.bytes > self.max_bytes { Err(Problem::TooManyStacks(self.max_bytes)) } else { Ok(()) }
    }
}
