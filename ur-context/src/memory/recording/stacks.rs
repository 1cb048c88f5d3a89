//! The callers of an allocation. A trace has each distinct stack once, as offsets in files, for `zectx explain` to name.

use std::collections::HashMap;
use std::ops::Range;
use std::{fmt, fs, ptr};

use findshlibs::{Segment, SharedLibrary, TargetSharedLibrary};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::{libraries, python};

/// Of each kind, from the inside out.
pub(super) const MOST_FRAMES: usize = 64;
/// With these, a stack's line stays within what a trace's reader takes.
const LONGEST_TEXT: usize = 300;
const LONGEST_LINE: usize = 60_000;
/// After so many stacks the table starts afresh, and those that come again are written again.
const MOST_STACKS: usize = 1 << 16;

/// Text without separators, quotes or spaces, so that a spreadsheet leaves it alone. Too long a text loses its start.
pub(super) fn encoded(text: &[u8]) -> impl fmt::Display {
    encoded_whole(&text[text.len().saturating_sub(LONGEST_TEXT)..])
}

fn encoded_whole(text: &[u8]) -> impl fmt::Display {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');
    percent_encode(text, UNSAFE)
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Stack {
    return_addresses: Vec<usize>,
    /// As they are written.
    python_frames: String,
}

impl Stack {
    /// No lock of the trace's may be held, since this can wait for the dynamic linker's and for Python's.
    ///
    /// Each frame takes time to unwind, so this and its callers in this module have none of their own.
    #[inline(always)]
    pub(super) fn of_this_thread(with_python: bool) -> Self {
        let return_addresses = callers();
        let mut python_frames = String::new();
        if with_python {
            python::each_frame(|name, file, line| {
                if python_frames.len() < LONGEST_LINE {
                    python_frames += &format!(" {}@{}:{line}", encoded(name), encoded(file));
                }
            });
        }
        Self { return_addresses, python_frames }
    }
}

/// The caller's return addresses, innermost first.
#[inline(never)]
fn callers() -> Vec<usize> {
    #[cfg(target_arch = "x86_64")]
    let walked = super::walker::return_addresses();
    #[cfg(not(target_arch = "x86_64"))]
    let walked = None;
    let mut addresses = if let Some(walked) = walked { walked } else { from_c_library() };
    // The first lies in this function, and would make two stacks of one that each way has found.
    addresses.drain(..addresses.len().min(1));
    addresses
}

/// As [`callers`], with a first address in the caller itself.
#[inline(always)]
pub(super) fn from_c_library() -> Vec<usize> {
    let mut frames = [ptr::null_mut(); MOST_FRAMES];
    // SAFETY: The array has room for that many addresses.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), MOST_FRAMES as i32) };
    frames[..count as usize].iter().map(|frame| frame.addr()).collect()
}

#[derive(Default)]
pub(super) struct StackTable {
    ids: HashMap<Stack, u64>,
    last_id: u64,
    /// Those that have been written, whose ids count from 1.
    modules: Vec<Module>,
}

/// The program or a shared library, as it is loaded.
struct Module {
    /// What has been added to the file's addresses.
    bias: usize,
    code: Vec<Range<usize>>,
    build_id: Option<String>,
}

impl StackTable {
    /// Adds the lines that define the stack to `lines`, if it is new.
    pub(super) fn id_of(&mut self, mut stack: Stack, lines: &mut String) -> u64 {
        if let Some(&id) = self.ids.get(&stack) {
            return id;
        }
        if self.ids.len() == MOST_STACKS {
            self.ids.clear();
        }
        let mut frames = String::new();
        // A return address may already belong to the next line.
        for address in stack.return_addresses.iter().map(|address| address.saturating_sub(1)) {
            let (module, bias) = self.module_at(address, lines).unwrap_or((0, 0));
            frames += &format!(" {module}+{:#x}", address - bias);
        }
        self.last_id += 1;
        *lines += &format!("# stack {}{frames}{}\n", self.last_id, stack.python_frames);
        stack.return_addresses.shrink_to_fit();
        self.ids.insert(stack, self.last_id);
        self.last_id
    }

    /// The id and the bias of the module with this code.
    fn module_at(&mut self, address: usize, lines: &mut String) -> Option<(usize, usize)> {
        if let Some(position) = self.modules.iter().position(|module| module.holds(address)) {
            return Some((position + 1, self.modules[position].bias));
        }
        let (module, path, id) = (Module::holding(address)?, file_at(address)?, self.modules.len() + 1);
        let build_id = module.build_id.as_deref().unwrap_or("-");
        *lines += &format!("# module {id} {build_id} {}\n", encoded_whole(&path));
        Some((id, self.modules.push_mut(module).bias))
    }
}

/// The path of the file that is mapped here. The dynamic linker's name for it may be relative, or empty.
fn file_at(address: usize) -> Option<Vec<u8>> {
    let path_if_here = |line: &[u8]| {
        let range = line.split(|&byte| byte == b' ').next()?;
        let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        range.contains(&address).then(|| path.to_vec())
    };
    fs::read("/proc/self/maps").ok()?.split(|&byte| byte == b'\n').find_map(path_if_here)
}

impl Module {
    fn holding(address: usize) -> Option<Self> {
        let mut found = None;
        let visit = |library: &TargetSharedLibrary<'_>| {
            let range = |segment: <TargetSharedLibrary<'_> as SharedLibrary>::Segment| {
                let start = segment.actual_virtual_memory_address(library).0;
                start..start + segment.len()
            };
            let code: Vec<_> = library.segments().filter(Segment::is_code).map(range).collect();
            if code.iter().any(|range| range.contains(&address)) {
                let build_id = library.id().map(|id| id.to_string());
                found = Some(Self { bias: library.virtual_memory_bias().0, code, build_id });
            }
        };
        libraries::between_forks(|| TargetSharedLibrary::each(visit));
        found
    }

    fn holds(&self, address: usize) -> bool {
        self.code.iter().any(|range| range.contains(&address))
    }
}
