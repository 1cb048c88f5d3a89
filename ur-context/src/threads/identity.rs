//! Who the calling thread is, without a system call.

use std::cell::Cell;

use process_sync::Birth;

thread_local! {
    /// It has no destructor, so exit handlers can use it. The thread of a forked child has another id.
    static KNOWN: Cell<Option<(Birth, u32)>> = const { Cell::new(None) };
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// Marks the calling thread as one that the library has started.
pub(super) fn claim_thread() {
    IS_OURS.set(true);
}

#[inline]
pub(crate) fn is_ours() -> bool {
    IS_OURS.get()
}

/// The kernel's id for it.
pub(crate) fn this_thread_id() -> u32 {
    let known = KNOWN.get().filter(|(birth, _)| !birth.is_inherited());
    let (birth, id) = known.unwrap_or_else(|| (Birth::now(), rustix::thread::gettid().as_raw_pid() as u32));
    KNOWN.set(Some((birth, id)));
    id
}
