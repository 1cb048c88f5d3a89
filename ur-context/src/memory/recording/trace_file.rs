//! The file that a trace is recorded to. It always ends in a whole row, or in a remark that the rest is missing.

use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use process_sync::{Mutex, PerProcess};

use super::stacks::{Stack, StackTable, encoded};
use crate::memory::pool_set::Label;
use crate::threads::this_thread_id;
use crate::{MemoryKind, Result, TraceDetail, messages, output_file, ranks};

const COLUMNS: &str = "Action,Pointer,Size,Place";
const DETAIL_COLUMNS: &str = ",Nanoseconds,Thread,Queue,Stack";
/// `zectx replay` looks for its first word.
const INCOMPLETE: &str = "# incomplete: later rows could not be written\n";
/// This many rows are longer than [`INCOMPLETE`], so it fits in their place on a full disk.
const ROWS_GIVEN_UP: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Allocate,
    Failure,
    Free,
    /// The free of a block that was still live at the end of its context.
    Leave,
}

/// All contexts of a process that name the same file share it, and the first chooses its detail.
#[derive(Clone)]
pub(super) struct TraceFile(Arc<Shared>);

struct Shared {
    path: PathBuf,
    detail: TraceDetail,
    start: Instant,
    /// `None` after a failure, since a trace with a gap cannot be replayed.
    open: Mutex<Option<Open>>,
}

struct Open {
    file: File,
    length: u64,
    /// Where the last few rows start.
    recent_rows: VecDeque<u64>,
    stacks: StackTable,
    /// The latest lines, whose room the next ones take.
    lines: String,
}

impl TraceFile {
    pub(super) fn open(pattern: &Path, detail: TraceDetail) -> Result<Self> {
        static FILES: PerProcess<Mutex<HashMap<PathBuf, TraceFile>>> = PerProcess::new();
        let mut files = FILES.get_or_init(|| Mutex::new(ranks::LEAF, HashMap::new())).lock();
        if !files.contains_key(pattern) {
            let header = format!("{COLUMNS}{}\n", if detail == TraceDetail::Plain { "" } else { DETAIL_COLUMNS });
            let (file, path) =
                output_file::create(pattern, "ZECTX_TRACE", |mut file| file.write_all(header.as_bytes()))?;
            let open = file.map(|file| Open {
                file,
                length: header.len() as u64,
                recent_rows: VecDeque::new(),
                stacks: StackTable::default(),
                lines: String::new(),
            });
            let open = Mutex::new(ranks::LEAF, open);
            files.insert(pattern.into(), Self(Arc::new(Shared { path, detail, start: Instant::now(), open })));
        }
        Ok(files[pattern].clone())
    }

    pub(super) fn path(&self) -> &Path {
        &self.0.path
    }

    pub(super) fn is_detailed(&self) -> bool {
        self.0.detail != TraceDetail::Plain
    }

    #[inline(always)]
    pub(super) fn row(&self, action: Action, address: usize, size: usize, pool: Label, queue: Option<u64>) {
        let (word, has_stack) = match action {
            Action::Allocate => ("allocate", true),
            Action::Failure => ("allocate failure", true),
            Action::Free | Action::Leave => ("free", false),
        };
        let is_detailed = self.is_detailed();
        let stack = (has_stack && is_detailed).then(|| Stack::of_this_thread(self.0.detail == TraceDetail::Python));
        self.append(|stacks, lines| {
            if is_detailed && action == Action::Leave {
                writeln!(lines, "# left {address:#x}")?;
            }
            let stack = stack.map(|stack| stacks.id_of(stack, lines));
            write!(lines, "{word},{address:#x},{size},{}", place(pool))?;
            if is_detailed {
                let (time, thread) = (self.0.start.elapsed().as_nanos() as u64, this_thread_id());
                write!(lines, ",{time},{thread},{},{}", or_empty(queue), or_empty(stack))?;
            }
            writeln!(lines)
        });
    }

    pub(super) fn label(&self, address: usize, name: &str) {
        self.append(|_, lines| writeln!(lines, "# label {address:#x} {}", encoded(name.as_bytes())));
    }

    pub(super) fn segment(&self, word: &str, base: usize, size: usize, pool: Label) {
        if self.is_detailed() {
            self.append(|_, lines| writeln!(lines, "# {word} {base:#x} {size} {}", place(pool)));
        }
    }

    fn append(&self, write: impl FnOnce(&mut StackTable, &mut String) -> fmt::Result) {
        let mut open = self.0.open.lock();
        if let Some(Err(error)) = open.as_mut().map(|open| open.append(write))
            && let Some(open) = open.take()
        {
            let path = self.0.path.display();
            messages::announce(format_args!("the trace {path} is incomplete, and recording has stopped: {error}"));
            // The message has to do for a pipe, which cannot be rewound.
            drop(open.mark_incomplete());
        }
    }
}

fn place(Label { kind, slot, .. }: Label) -> impl fmt::Display {
    fmt::from_fn(move |f| match kind {
        MemoryKind::Host => f.write_str("host"),
        MemoryKind::Device => write!(f, "device:{slot}"),
        MemoryKind::Shared => write!(f, "shared:{slot}"),
        MemoryKind::SharedReadOnly => write!(f, "shared_read_only:{slot}"),
    })
}

fn or_empty(number: Option<u64>) -> impl fmt::Display {
    fmt::from_fn(move |f| number.map_or(Ok(()), |number| write!(f, "{number}")))
}

impl Open {
    fn append(&mut self, write: impl FnOnce(&mut StackTable, &mut String) -> fmt::Result) -> io::Result<()> {
        let lines = &mut self.lines;
        lines.clear();
        write(&mut self.stacks, lines).map_err(io::Error::other)?;
        self.file.write_all(lines.as_bytes())?;
        if self.recent_rows.len() == ROWS_GIVEN_UP {
            self.recent_rows.pop_front();
        }
        self.recent_rows.push_back(self.length);
        self.length += lines.len() as u64;
        Ok(())
    }

    fn mark_incomplete(self) -> io::Result<()> {
        let end = self.recent_rows.front().copied().unwrap_or(self.length);
        self.file.set_len(end)?;
        self.file.write_all_at(INCOMPLETE.as_bytes(), end)
    }
}
