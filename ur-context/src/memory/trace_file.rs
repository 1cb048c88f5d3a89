//! The file that a trace is recorded to. It always ends in a whole row, or in a remark that the rest is missing.

use std::collections::{HashMap, VecDeque};
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use process_sync::{Mutex, PerProcess};

use super::report;
use crate::{Error, Result, ranks};

const HEADER: &str = "Action,Pointer,Size,Place\n";
/// `zectx replay` looks for its first word.
const INCOMPLETE: &str = "# incomplete: later rows could not be written\n";
/// This many rows are longer than [`INCOMPLETE`], so it fits in their place on a full disk.
const ROWS_GIVEN_UP: usize = 3;

/// All contexts of a process that name the same file share it.
#[derive(Clone)]
pub(super) struct TraceFile(Arc<Mutex<Option<Open>>>);

struct Open {
    file: File,
    path: PathBuf,
    length: u64,
    /// Where the last few rows start.
    recent_rows: VecDeque<u64>,
}

impl TraceFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        static FILES: PerProcess<Mutex<HashMap<PathBuf, TraceFile>>> = PerProcess::new();
        let mut files = FILES.get_or_init(|| Mutex::new(ranks::LEAF, HashMap::new())).lock();
        if !files.contains_key(path) {
            let cannot_record = |error| Error::system(format!("recording to {} (ZECTX_TRACE)", path.display()), error);
            let open = Open::start(path).map_err(cannot_record)?;
            files.insert(path.into(), Self(Arc::new(Mutex::new(ranks::LEAF, Some(open)))));
        }
        Ok(files[path].clone())
    }

    /// After a failure nothing more is written, since a trace with a gap cannot be replayed.
    pub(super) fn append(&self, row: &str) {
        let mut open = self.0.lock();
        if let Some(Err(error)) = open.as_mut().map(|open| open.append(row))
            && let Some(open) = open.take()
        {
            report::print(&format!(
                "the trace {} is incomplete, and recording has stopped: {error}",
                open.path.display()
            ));
            // The message has to do for a pipe, which cannot be rewound.
            drop(open.mark_incomplete());
        }
    }
}

impl Open {
    /// Ranks and child processes inherit the variable. Whichever finds the file in use adds its process id to the name.
    fn start(path: &Path) -> io::Result<Self> {
        let mut file = File::options().create(true).append(true).open(path)?;
        if file.metadata()?.is_file() {
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Self::start(&path.with_added_extension(std::process::id().to_string()));
            }
            file.set_len(0)?;
        }
        file.write_all(HEADER.as_bytes())?;
        Ok(Self { file, path: path.into(), length: HEADER.len() as u64, recent_rows: VecDeque::new() })
    }

    fn append(&mut self, row: &str) -> io::Result<()> {
        self.file.write_all(row.as_bytes())?;
        if self.recent_rows.len() == ROWS_GIVEN_UP {
            self.recent_rows.pop_front();
        }
        self.recent_rows.push_back(self.length);
        self.length += row.len() as u64;
        Ok(())
    }

    fn mark_incomplete(mut self) -> io::Result<()> {
        self.file.set_len(self.recent_rows.front().copied().unwrap_or(self.length))?;
        self.file.write_all(INCOMPLETE.as_bytes())
    }
}
