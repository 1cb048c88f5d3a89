//! The threads that run users' callbacks.
//!
//! A callback may block, even on another callback, so each gets a thread of its own, up to a limit. Threads start on
//! demand and end when idle.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use process_sync::{Condvar, Mutex, MutexGuard};

use super::rank;

const MOST_THREADS: usize = 64;
const LINGER: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Workers {
    staff: Mutex<Staff>,
    changed: Condvar,
}

#[derive(Default)]
struct Staff {
    jobs: VecDeque<Job>,
    threads: usize,
    busy: usize,
    closed: bool,
}

/// The promise that a thread will take one more job.
pub(super) struct Vacancy<'a>(MutexGuard<'a, Staff>, &'a Condvar);

impl Vacancy<'_> {
    pub(super) fn fill(mut self, job: impl FnOnce() + Send + 'static) {
        self.0.jobs.push_back(Box::new(job));
        self.1.notify_all();
    }
}

impl Workers {
    pub(super) fn new() -> Self {
        Self { staff: Mutex::new(rank::WORKERS, Staff::default()), changed: Condvar::new() }
    }

    /// Room for a job, unless there is no thread and none can be started.
    pub(super) fn vacancy(self: &Arc<Self>) -> Option<Vacancy<'_>> {
        let mut staff = self.staff.lock();
        if staff.busy + staff.jobs.len() >= staff.threads && staff.threads < MOST_THREADS {
            let workers = Arc::clone(self);
            match thread::Builder::new().name("zectx-callback".into()).spawn(move || workers.work()) {
                Ok(_) => staff.threads += 1,
                Err(error) => tracing::warn!(%error, "cannot start a thread for a callback"),
            }
        }
        (staff.threads > 0).then_some(Vacancy(staff, &self.changed))
    }

    fn work(&self) {
        let mut staff = self.staff.lock();
        let mut deadline = Instant::now() + LINGER;
        loop {
            if let Some(job) = staff.jobs.pop_front() {
                staff.busy += 1;
                drop(staff);
                run_guarded(job);
                staff = self.staff.lock();
                staff.busy -= 1;
                deadline = Instant::now() + LINGER;
            } else if staff.closed || Instant::now() >= deadline {
                staff.threads -= 1;
                return;
            } else {
                self.changed.wait_until(&mut staff, deadline);
            }
        }
    }

    /// Lets the threads end as soon as the jobs are done.
    pub(super) fn close(&self) {
        self.staff.lock().closed = true;
        self.changed.notify_all();
    }
}

/// Runs a user's code. A panic in it ends only that code.
pub(super) fn run_guarded(job: impl FnOnce()) {
    if panic::catch_unwind(AssertUnwindSafe(job)).is_err() {
        tracing::error!("a callback panicked");
    }
}
