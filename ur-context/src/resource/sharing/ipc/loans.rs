//! Exports that the context keeps for a caller who knows them only by their bytes, and need not end them.

use std::collections::BTreeMap;
use std::ptr::NonNull;

use process_sync::{Mutex, MutexGuard};

use super::export::Share;
use crate::{Context, Error, Result, ranks};

#[derive(Default)]
struct Loans {
    /// Each export and its handle's bytes, by the exported address and then that of the bytes.
    by_block: BTreeMap<(usize, usize), (Share, Vec<u8>)>,
    /// The exported address for that of a handle's bytes.
    by_bytes: BTreeMap<usize, usize>,
}

/// An export takes other locks when it ends, so drop it after this.
fn loans(context: &Context) -> Result<MutexGuard<'_, Loans>> {
    Ok(context.attachments()?.get(|| Mutex::new(ranks::LEAF, Loans::default())).lock())
}

impl Context {
    /// As [`export_ipc`](Self::export_ipc), but gives the [bytes](super::IpcHandle::to_bytes) of the handle. They and the
    /// export last until [`put_ipc_handle`](Self::put_ipc_handle), the block's free, or the context's end.
    ///
    /// # Errors
    ///
    /// As [`export_ipc`](Self::export_ipc).
    ///
    /// # Safety
    ///
    /// As [`export_ipc`](Self::export_ipc).
    pub unsafe fn lend_ipc_handle(&self, start: *const u8) -> Result<NonNull<[u8]>> {
        // SAFETY: The caller's promise is the same.
        let share = unsafe { Share::new(self, start) }?;
        let mut bytes = share.handle().to_bytes().to_vec();
        let (lent, mut loans) = (NonNull::from(&mut bytes[..]), loans(self)?);
        loans.by_bytes.insert(lent.addr().get(), start.addr());
        loans.by_block.insert((start.addr(), lent.addr().get()), (share, bytes));
        self.memory().note_loans(true);
        Ok(lent)
    }

    /// Ends the export whose bytes [`lend_ipc_handle`](Self::lend_ipc_handle) gave.
    ///
    /// # Errors
    ///
    /// This context has no such handle out.
    pub fn put_ipc_handle(&self, bytes: *const u8) -> Result<()> {
        let mut loans = loans(self)?;
        let unknown = || Error::invalid("IPC handle", "this context has no such handle out");
        let start = loans.by_bytes.remove(&bytes.addr()).ok_or_else(unknown)?;
        let _ended = loans.by_block.remove(&(start, bytes.addr()));
        self.memory().note_loans(!loans.by_bytes.is_empty());
        drop(loans);
        Ok(())
    }

    /// Ends the lent exports of a block that is about to be freed.
    #[inline(always)]
    pub(crate) fn end_loans_of(&self, block: *mut u8) {
        if self.memory().has_loans() {
            self.end_loans_now(block);
        }
    }

    /// A pointer that is no block's start, and a forked child, are left for the free to refuse.
    #[cold]
    fn end_loans_now(&self, block: *mut u8) {
        let Some(found) = self.memory().find_block(block).filter(|found| found.base.as_ptr() == block) else { return };
        let Ok(mut loans) = loans(self) else { return };
        let within = (block.addr(), 0)..(block.addr() + found.size, 0);
        let ended: Vec<_> = loans.by_block.extract_if(within, |_, _| true).collect();
        for ((_, bytes), _) in &ended {
            loans.by_bytes.remove(bytes);
        }
        self.memory().note_loans(!loans.by_bytes.is_empty());
        drop(loans);
    }
}
