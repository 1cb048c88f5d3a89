//! A context's threads for what may block: users' code, and the appends of held commands.
//!
//! Any such job may be waiting for any other, so each gets a thread of its own. Only completion callbacks, which no
//! command waits for, have a limit. Threads start on demand and end when idle.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use process_sync::{Condvar, Mutex};

use super::{Job, Scheduler, run_guarded};
use crate::{Error, Result, ranks};

const MOST_CALLBACKS: usize = 64;
const LINGER: Duration = Duration::from_secs(1);
/// How soon a thread that could not be started is tried again.
const RETRY_AFTER: Duration = Duration::from_millis(10);

pub(crate) struct Workers {
    staff: Mutex<Staff>,
    changed: Condvar,
    retries: Scheduler,
}

#[derive(Default)]
struct Staff {
    /// Jobs that commands wait for.
    tasks: VecDeque<Job>,
    callbacks: VecDeque<Job>,
    /// Jobs that do not block, which one task runs in turn. `None` while there is no such task.
    brief_jobs: Option<VecDeque<Job>>,
    threads: usize,
    busy: usize,
    busy_with_callbacks: usize,
    /// The last thread stays while there are any.
    promises: usize,
    is_retrying: bool,
    is_closed: bool,
}

/// The assurance that there will be a thread for one job.
pub(crate) struct Promise(Arc<Workers>);

impl Workers {
    pub(crate) fn new(retries: Scheduler) -> Arc<Self> {
        Arc::new(Self { staff: Mutex::new(ranks::WORKERS, Staff::default()), changed: Condvar::new(), retries })
    }

    pub(crate) fn promise(self: &Arc<Self>) -> Result<Promise> {
        let mut staff = self.staff.lock();
        if staff.threads == 0 {
            self.hire(&mut staff).map_err(|error| Error::system("starting a thread for a callback", error))?;
        }
        staff.promises += 1;
        Ok(Promise(Arc::clone(self)))
    }

    /// Runs a job of ours on another thread or, if none can be had, on this one.
    pub(crate) fn run_now(self: &Arc<Self>, job: Job) {
        let mut staff = self.staff.lock();
        if staff.spare_threads() > 0 || self.hire(&mut staff).is_ok() {
            staff.tasks.push_front(job);
            self.changed.notify_all();
        } else {
            drop(staff);
            job();
        }
    }

    /// Lets the threads end as soon as the jobs are done.
    pub(crate) fn close(&self) {
        self.staff.lock().is_closed = true;
        self.changed.notify_all();
    }

    fn hire(self: &Arc<Self>, staff: &mut Staff) -> io::Result<()> {
        let workers = Arc::clone(self);
        let builder = thread::Builder::new().name("zectx-callback".into()).stack_size(usual_stack_size());
        super::spawn(builder, move || workers.work())?;
        staff.threads += 1;
        Ok(())
    }

    /// Starts a thread for each job that may run and has none.
    fn hire_enough(self: &Arc<Self>, staff: &mut Staff) {
        self.changed.notify_all();
        while staff.spare_threads() < 0 && !staff.is_retrying {
            if let Err(error) = self.hire(staff) {
                tracing::debug!(%error, "a callback waits for a thread");
                let workers = Arc::clone(self);
                staff.is_retrying = true;
                self.retries.after(RETRY_AFTER, move || {
                    let mut staff = workers.staff.lock();
                    staff.is_retrying = false;
                    workers.hire_enough(&mut staff);
                });
            }
        }
    }

    fn next_brief_job(&self) -> Option<Job> {
        let mut staff = self.staff.lock();
        staff.brief_jobs.take_if(|jobs| jobs.is_empty());
        staff.brief_jobs.as_mut()?.pop_front()
    }

    fn work(&self) {
        let mut staff = self.staff.lock();
        let mut deadline = Instant::now() + LINGER;
        loop {
            if let Some((job, is_callback)) = staff.take_job() {
                drop(staff);
                run_guarded(job);
                staff = self.staff.lock();
                staff.busy -= 1;
                staff.busy_with_callbacks -= usize::from(is_callback);
                deadline = Instant::now() + LINGER;
            } else if staff.promises > 0 && staff.threads == 1 {
                self.changed.wait_until(&mut staff, Instant::now() + LINGER);
            } else if staff.is_closed || Instant::now() >= deadline {
                staff.threads -= 1;
                return;
            } else {
                self.changed.wait_until(&mut staff, deadline);
            }
        }
    }
}

impl Staff {
    fn callbacks_that_may_start(&self) -> usize {
        self.callbacks.len().min(MOST_CALLBACKS - self.busy_with_callbacks)
    }

    /// The idle threads, less the jobs that may start.
    fn spare_threads(&self) -> isize {
        (self.threads - self.busy) as isize - (self.tasks.len() + self.callbacks_that_may_start()) as isize
    }

    /// The next job, which now counts as running, and whether it is a callback.
    fn take_job(&mut self) -> Option<(Job, bool)> {
        let is_callback = self.tasks.is_empty() && self.callbacks_that_may_start() > 0;
        let job = if is_callback { self.callbacks.pop_front() } else { self.tasks.pop_front() }?;
        self.busy += 1;
        self.busy_with_callbacks += usize::from(is_callback);
        Some((job, is_callback))
    }
}

impl Promise {
    pub(crate) fn run_task(self, job: Job) {
        let mut staff = self.0.staff.lock();
        staff.tasks.push_back(job);
        self.0.hire_enough(&mut staff);
    }

    /// Runs a job that does not block. However many there are, they share one thread.
    pub(crate) fn run_brief(self, job: Job) {
        let mut staff = self.0.staff.lock();
        if let Some(jobs) = &mut staff.brief_jobs {
            return jobs.push_back(job);
        }
        staff.brief_jobs = Some([job].into());
        let workers = Arc::clone(&self.0);
        staff.tasks.push_back(Box::new(move || iter::from_fn(|| workers.next_brief_job()).for_each(run_guarded)));
        self.0.hire_enough(&mut staff);
    }

    pub(crate) fn run_callback(self, job: Job) {
        let mut staff = self.0.staff.lock();
        staff.callbacks.push_back(job);
        self.0.hire_enough(&mut staff);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.0.staff.lock().promises -= 1;
    }
}

/// What a thread of a C program gets. Rust's own default is a quarter of that on most systems.
fn usual_stack_size() -> usize {
    let (mut attributes, mut size) = (MaybeUninit::uninit(), 0);
    // SAFETY: The attributes are initialised before they are read, and destroyed once.
    unsafe {
        if libc::pthread_attr_init(attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstacksize(attributes.as_ptr(), &raw mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    size.max(2 << 20)
}
