//! The kernel's id of the calling thread, without a system call for each record that has it.

use std::cell::Cell;

use process_sync::Birth;

thread_local! {
    /// It has no destructor, so exit handlers can use it. The thread of a forked child has another id.
    static KNOWN: Cell<Option<(Birth, u32)>> = const { Cell::new(None) };
}

pub(crate) fn this_thread_id() -> u32 {
    let known = KNOWN.get().filter(|(birth, _)| !birth.is_inherited());
    let (birth, id) = known.unwrap_or_else(|| (Birth::now(), rustix::thread::gettid().as_raw_pid() as u32));
    KNOWN.set(Some((birth, id)));
    id
}
