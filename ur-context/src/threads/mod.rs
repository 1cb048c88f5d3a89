//! The threads that zectx starts. None takes a signal that is meant for the program.

mod heap_copies;
mod identity;
mod service;
mod workers;

use std::panic::{self, AssertUnwindSafe};
use std::{io, thread};

pub(crate) use self::identity::{is_ours, this_thread_id};
pub(crate) use heap_copies::{HeapCopies, HeldCopy};
pub(crate) use service::{Scheduler, attend_to_watches, driver_has_started};
pub(crate) use workers::{Promise, Workers};

pub(crate) type Job = Box<dyn FnOnce() + Send>;

fn spawn(builder: thread::Builder, body: impl FnOnce() + Send + 'static) -> io::Result<thread::JoinHandle<()>> {
    process_sync::with_signals_blocked(|| {
        builder.spawn(|| {
            identity::claim_thread();
            body();
        })
    })
}

/// Runs code in which a panic ends only that code.
pub(crate) fn run_guarded(job: impl FnOnce()) {
    if panic::catch_unwind(AssertUnwindSafe(job)).is_err() {
        tracing::error!("a callback or a background job panicked");
    }
}
