//! A JSON array in a file, which is whole after every write: each one replaces the closing bracket and adds it again.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::{Result, messages, output_file};

const END: &[u8] = b"\n]\n";

pub(super) struct JsonFile {
    /// `None` after a failure.
    file: Option<File>,
    path: PathBuf,
    /// Where [`END`] starts.
    length: u64,
}

impl JsonFile {
    pub(super) fn create(pattern: &Path, variable: &str, first_element: &str) -> Result<Self> {
        let start = format!("[\n{first_element}");
        let write_start = |file: &File| file.write_all_at(&[start.as_bytes(), END].concat(), 0);
        let (file, path) = output_file::create(pattern, variable, write_start)?;
        Ok(Self { file, path, length: start.len() as u64 })
    }

    pub(super) fn has_failed(&self) -> bool {
        self.file.is_none()
    }

    /// Empties `elements`, each of which starts with a comma.
    pub(super) fn append(&mut self, elements: &mut Vec<u8>) {
        if let Some(file) = self.file.as_ref().filter(|_| !elements.is_empty()) {
            let added = elements.len() as u64;
            elements.extend_from_slice(END);
            match file.write_all_at(elements, self.length) {
                Ok(()) => self.length += added,
                Err(error) => self.give_up(&error),
            }
        }
        elements.clear();
    }

    fn give_up(&mut self, error: &io::Error) {
        let path = self.path.display();
        messages::announce(format_args!("the timeline {path} is incomplete, and recording has stopped: {error}"));
        // The bracket goes where it was, which takes no new room. The message has to do if even that fails.
        drop(self.file.take().map(|file| {
            file.set_len(self.length + END.len() as u64).and_then(|()| file.write_all_at(END, self.length))
        }));
    }
}
