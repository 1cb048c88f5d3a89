//! The two threads that do what must happen with no caller. Their jobs run no user's code.
//!
//! One does housekeeping, such as decay, and may block in the driver. The other watches work that the host must act
//! on, and never blocks. Each starts with its first job. A forked child starts its own.
//!
//! Both stop at exit before the driver does, because exit handlers run in reverse order of registration. A later
//! handler that needs the watching thread starts it again, and it stops again when that handler returns.

use std::collections::BTreeMap;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use process_sync::{Condvar, Mutex, MutexGuard, PerProcess};

use super::{Job, run_guarded};
use crate::ranks;

static HOUSEKEEPING: PerProcess<Service> = PerProcess::new();
static WATCHING: PerProcess<Service> = PerProcess::new();

/// One context's door to a service. Clones are cheap.
#[derive(Clone)]
pub(crate) struct Scheduler {
    service: &'static Service,
    /// Whether the context has ended. It changes only under the agenda's lock, and its address names the context.
    is_closed: Arc<AtomicBool>,
}

struct Service {
    name: &'static str,
    /// Whether waits depend on its jobs, which are then kept even while there is no thread.
    is_essential: bool,
    stop: extern "C" fn(),
    /// Whether there are jobs and no thread.
    is_unattended: AtomicBool,
    agenda: Mutex<Agenda>,
    changed: Condvar,
}

#[derive(Default)]
struct Agenda {
    /// By due time, then by arrival.
    jobs: BTreeMap<(Instant, u64), (Scheduler, Job)>,
    arrivals: u64,
    /// Those whose jobs are running now.
    running: Vec<Scheduler>,
    thread: Option<libc::pthread_t>,
    has_exit_handler: bool,
    is_exiting: bool,
}

impl Scheduler {
    pub(crate) fn housekeeping() -> Self {
        extern "C" fn stop() {
            HOUSEKEEPING.get().into_iter().for_each(Service::stop);
        }
        let service = HOUSEKEEPING.get_or_init(|| Service::new("zectx-service", false, stop));
        Self { service, is_closed: Arc::default() }
    }

    pub(crate) fn watching() -> Self {
        Self { service: watching(), is_closed: Arc::default() }
    }

    /// Runs `job` after `delay`, with no lock held. The context's end cancels it.
    ///
    /// Returns false, having dropped `job`, if the context has ended. So does housekeeping that can have no thread.
    pub(crate) fn after(&self, delay: Duration, job: impl FnOnce() + Send + 'static) -> bool {
        let Some(due) = Instant::now().checked_add(delay) else { return false };
        let service = self.service;
        let mut agenda = service.agenda.lock();
        if self.is_closed.load(Ordering::Relaxed) || !(service.start(&mut agenda) || service.is_essential) {
            return false;
        }
        // A thread that sleeps until an earlier job need not wake for this one.
        if agenda.jobs.first_key_value().is_none_or(|(&(next, _), _)| due < next) {
            service.changed.notify_all();
        }
        agenda.arrivals += 1;
        let key = (due, agenda.arrivals);
        agenda.jobs.insert(key, (self.clone(), Box::new(job)));
        service.note_attendance(&agenda);
        true
    }

    /// Cancels the context's jobs, waits for any that is running, and refuses more.
    pub(crate) fn close(&self) {
        let mut agenda = self.service.agenda.lock();
        self.is_closed.store(true, Ordering::Relaxed);
        let cancelled: Vec<_> = agenda.jobs.extract_if(.., |_, (owner, _)| owner == self).collect();
        while agenda.running.contains(self) {
            self.service.changed.wait(&mut agenda);
        }
        drop(agenda);
        drop(cancelled);
    }
}

impl PartialEq for Scheduler {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.is_closed, &other.is_closed)
    }
}

fn watching() -> &'static Service {
    extern "C" fn stop() {
        WATCHING.get().into_iter().for_each(Service::stop);
    }
    WATCHING.get_or_init(|| Service::new("zectx-watcher", true, stop))
}

/// Has the watching thread outlast every exit handler that the program registers from now on.
pub(crate) fn driver_has_started() {
    let service = watching();
    service.register_exit_handler(&mut service.agenda.lock());
}

/// Sees to it that watches make progress. Returns false if that takes further calls, because they have no thread.
#[inline]
pub(crate) fn attend_to_watches() -> bool {
    WATCHING.get().is_none_or(|service| !service.is_unattended.load(Ordering::Relaxed) || service.attend())
}

impl Service {
    fn new(name: &'static str, is_essential: bool, stop: extern "C" fn()) -> Self {
        let agenda = Mutex::new(ranks::SERVICE, Agenda::default());
        Self { name, is_essential, stop, is_unattended: AtomicBool::new(false), agenda, changed: Condvar::new() }
    }

    fn register_exit_handler(&self, agenda: &mut Agenda) -> bool {
        // SAFETY: The handler is a plain function, and a shared library that holds it is never unloaded.
        agenda.has_exit_handler = agenda.has_exit_handler || unsafe { libc::atexit(self.stop) } == 0;
        agenda.has_exit_handler
    }

    /// Whether the thread exists, now or already.
    fn start(&'static self, agenda: &mut Agenda) -> bool {
        if agenda.thread.is_none() && (self.is_essential || !agenda.is_exiting) && self.register_exit_handler(agenda) {
            let builder = thread::Builder::new().name(self.name.into());
            match super::spawn(builder, || self.run()) {
                Ok(thread) => agenda.thread = Some(thread.into_pthread_t()),
                Err(error) => tracing::warn!(%error, "cannot start the thread {}", self.name),
            }
        }
        agenda.thread.is_some()
    }

    fn note_attendance(&self, agenda: &Agenda) {
        let has_jobs = !agenda.jobs.is_empty() || !agenda.running.is_empty();
        self.is_unattended.store(has_jobs && agenda.thread.is_none(), Ordering::Relaxed);
    }

    /// Starts the thread, or else runs the jobs that are due on this one.
    #[cold]
    fn attend(&'static self) -> bool {
        let (mut agenda, now) = (self.agenda.lock(), Instant::now());
        let has_thread = self.start(&mut agenda);
        while !has_thread && agenda.next_due().is_some_and(|due| due <= now) {
            agenda = self.run_first(agenda);
        }
        self.note_attendance(&agenda);
        has_thread
    }

    fn run(&self) {
        let mut agenda = self.agenda.lock();
        while agenda.thread == Some(this_thread()) {
            match agenda.next_due() {
                None => self.changed.wait(&mut agenda),
                Some(due) if due > Instant::now() => _ = self.changed.wait_until(&mut agenda, due),
                Some(_) => agenda = self.run_first(agenda),
            }
        }
    }

    fn run_first<'a>(&'a self, mut agenda: MutexGuard<'a, Agenda>) -> MutexGuard<'a, Agenda> {
        let Some((_, (owner, job))) = agenda.jobs.pop_first() else { return agenda };
        agenda.running.push(owner.clone());
        drop(agenda);
        run_guarded(job);
        let mut agenda = self.agenda.lock();
        let position = agenda.running.iter().position(|other| *other == owner);
        agenda.running.swap_remove(position.expect("it was added above"));
        self.changed.notify_all();
        agenda
    }

    fn stop(&self) {
        let mut agenda = self.agenda.lock();
        (agenda.is_exiting, agenda.has_exit_handler) = (true, false);
        let thread = mem::take(&mut agenda.thread).filter(|&thread| thread != this_thread());
        self.note_attendance(&agenda);
        self.changed.notify_all();
        drop(agenda);
        if let Some(thread) = thread {
            // SAFETY: The thread is joinable and is not this one, and nobody else has its handle any more.
            unsafe { libc::pthread_join(thread, ptr::null_mut()) };
        }
    }
}

impl Agenda {
    fn next_due(&self) -> Option<Instant> {
        self.jobs.first_key_value().map(|(&(due, _), _)| due)
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: It has no preconditions, and works after thread-local storage is gone.
    unsafe { libc::pthread_self() }
}
