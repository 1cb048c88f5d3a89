//! The changes of a trace, kept so that they can be played again. All but the latest are in an unnamed file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context as _, Result};
use bytemuck::{CheckedBitPattern, NoUninit, checked};

use super::holders::HolderId;
use crate::output;
use crate::trace_file::SPOOL_FAILED;

/// 8 MB of them.
const CHANGES_IN_BATCH: usize = 200_000;
const CHANGE_BYTES: u64 = size_of::<Change>() as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u16)]
pub(super) enum Action {
    Allocate,
    Free,
    Fail,
    /// A live block leaves its holder. The next change is its `Adopt`.
    Disown,
    Adopt,
    Reserve,
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub(super) struct Change {
    pub(super) line: u64,
    /// The latest time that the trace has given, or 0.
    pub(super) nanoseconds: u64,
    pub(super) address: u64,
    pub(super) size: u64,
    /// Of no meaning for a segment.
    pub(super) holder: HolderId,
    /// An index into the history's places.
    pub(super) place: u16,
    pub(super) action: Action,
}

#[derive(Default)]
pub(super) struct Journal {
    file: Option<File>,
    /// How many changes the file has, which is a number of whole batches.
    stored: u64,
    latest: Vec<Change>,
}

impl Journal {
    /// Adds a change, and gives its position.
    pub(super) fn push(&mut self, change: Change) -> Result<u64> {
        if self.latest.len() == CHANGES_IN_BATCH {
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok).context(SPOOL_FAILED)?;
            file.write_all_at(bytemuck::cast_slice(&self.latest), self.stored * CHANGE_BYTES).context(SPOOL_FAILED)?;
            (self.file, self.stored) = (Some(file), self.len());
            self.latest.clear();
        }
        self.latest.push(change);
        Ok(self.len() - 1)
    }

    pub(super) fn replace(&mut self, position: u64, change: Change) -> Result<()> {
        match &self.file {
            Some(file) if position < self.stored => {
                file.write_all_at(bytemuck::bytes_of(&change), position * CHANGE_BYTES).context(SPOOL_FAILED)?;
            }
            _ => self.latest[(position - self.stored) as usize] = change,
        }
        Ok(())
    }

    /// Gives each change, with its position, to `visit`.
    pub(super) fn play(&self, task: &'static str, mut visit: impl FnMut(u64, &Change)) -> Result<()> {
        let progress = output::progress(task, Some(self.len()));
        if let Some(file) = &self.file {
            // Words, for their alignment.
            let mut batch = vec![0_u64; CHANGES_IN_BATCH * size_of::<Change>() / size_of::<u64>()];
            for first in (0..self.stored).step_by(CHANGES_IN_BATCH) {
                file.read_exact_at(bytemuck::cast_slice_mut(&mut batch), first * CHANGE_BYTES).context(SPOOL_FAILED)?;
                (first..).zip(checked::cast_slice(&batch)).for_each(|(position, change)| visit(position, change));
                progress.set_position(first);
            }
        }
        (self.stored..).zip(&self.latest).for_each(|(position, change)| visit(position, change));
        Ok(())
    }

    fn len(&self) -> u64 {
        self.stored + self.latest.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_come_back_in_order_and_can_be_replaced_in_the_file_and_in_memory() -> Result<()> {
        let change =
            |line, holder| Change { line, nanoseconds: 0, address: 0, size: 1, holder, place: 0, action: Action::Free };
        let (mut journal, count) = (Journal::default(), 2 * CHANGES_IN_BATCH as u64 + 2);
        (0..count).try_for_each(|line| journal.push(change(line, 0)).map(|position| assert_eq!(position, line)))?;
        let replaced = [0, count - 3, count - 2];
        replaced.into_iter().try_for_each(|line| journal.replace(line, change(line, 7)))?;

        let mut seen = 0;
        journal.play("testing", |position, found| {
            assert_eq!((position, *found), (seen, change(seen, if replaced.contains(&seen) { 7 } else { 0 })));
            seen += 1;
        })?;

        assert_eq!(seen, count);
        Ok(())
    }
}
