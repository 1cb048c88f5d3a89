//! The one thread that does what must happen with no caller: decay, deferred frees and bridges between devices.
//!
//! It starts with the first job, and stops at exit before the driver does, because exit handlers run in reverse order
//! of registration. A forked child starts its own. Jobs are short, never block on a device, and run no user's code.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use process_sync::{Condvar, Mutex, PerProcess, Rank};

use crate::context::ContextInner;

static SERVICE: PerProcess<Service> = PerProcess::new();

/// One context's door to the service thread. Clones are cheap, and do not keep the context alive.
#[derive(Clone, Default)]
pub(crate) struct Scheduler(Arc<Client>);

#[derive(Default)]
struct Client {
    context: OnceLock<Weak<ContextInner>>,
    /// Read and changed only under the agenda's lock.
    closed: AtomicBool,
}

struct Job {
    client: Arc<Client>,
    work: Box<dyn FnOnce(&ContextInner) + Send>,
}

struct Service {
    agenda: Mutex<Agenda>,
    changed: Condvar,
}

#[derive(Default)]
struct Agenda {
    /// By due time, then by arrival.
    jobs: BTreeMap<(Instant, u64), Job>,
    arrivals: u64,
    running: Option<Arc<Client>>,
    thread: Option<libc::pthread_t>,
    stopped: bool,
}

impl Scheduler {
    pub(crate) fn attach(&self, context: Weak<ContextInner>) {
        self.0.context.get_or_init(|| context);
    }

    pub(crate) fn context(&self) -> Weak<ContextInner> {
        self.0.context.get().cloned().unwrap_or_default()
    }

    /// Runs `work` on the service thread after `delay`, with no lock held. The context's end cancels it.
    ///
    /// Returns false, having dropped `work`, if it would never run: the context has ended, the process is exiting, or
    /// no thread could be started. The caller may hold any lock below [`Rank::LEAVES`].
    pub(crate) fn after(&self, delay: Duration, work: impl FnOnce(&ContextInner) + Send + 'static) -> bool {
        let Some(due) = Instant::now().checked_add(delay) else { return false };
        let job = Job { client: Arc::clone(&self.0), work: Box::new(work) };
        let service = SERVICE.get_or_init(Service::new);
        let mut agenda = service.agenda.lock();
        if agenda.stopped || self.0.closed.load(Ordering::Relaxed) || !service.start(&mut agenda) {
            return false;
        }
        // A thread that sleeps until an earlier job need not wake for this one.
        if agenda.jobs.first_key_value().is_none_or(|(&(next, _), _)| due < next) {
            service.changed.notify_all();
        }
        agenda.arrivals += 1;
        let key = (due, agenda.arrivals);
        agenda.jobs.insert(key, job);
        true
    }

    /// Cancels the context's jobs, waits for one that is running, and refuses more.
    pub(crate) fn close(&self) {
        let service = SERVICE.get_or_init(Service::new);
        let mut agenda = service.agenda.lock();
        self.0.closed.store(true, Ordering::Relaxed);
        let ours = |client: &Arc<Client>| Arc::ptr_eq(client, &self.0);
        let cancelled: Vec<_> = agenda.jobs.extract_if(.., |_, job| ours(&job.client)).collect();
        // A job that ends its own context cannot wait for itself.
        while !agenda.is_this_thread() && agenda.running.as_ref().is_some_and(ours) {
            service.changed.wait(&mut agenda);
        }
        drop(agenda);
        drop(cancelled);
    }
}

impl Service {
    fn new() -> Self {
        Self { agenda: Mutex::new(Rank::LEAVES.plus(15), Agenda::default()), changed: Condvar::new() }
    }

    /// Whether the thread exists, now or already.
    fn start(&'static self, agenda: &mut Agenda) -> bool {
        use std::os::unix::thread::JoinHandleExt;

        if agenda.thread.is_none() {
            match thread::Builder::new().name("zectx-service".into()).spawn(|| self.run()) {
                Ok(thread) => agenda.thread = Some(thread.into_pthread_t()),
                Err(error) => {
                    tracing::warn!(%error, "cannot start the service thread");
                    return false;
                }
            }
            // SAFETY: The handler is a plain function, and a shared library that holds it is never unloaded.
            unsafe { libc::atexit(stop) };
        }
        true
    }

    fn run(&self) {
        let mut agenda = self.agenda.lock();
        while !agenda.stopped {
            let Some(next) = agenda.jobs.first_entry() else {
                self.changed.wait(&mut agenda);
                continue;
            };
            let (due, _) = *next.key();
            if due > Instant::now() {
                self.changed.wait_until(&mut agenda, due);
                continue;
            }
            let job = next.remove();
            agenda.running = Some(Arc::clone(&job.client));
            drop(agenda);
            job.run();
            agenda = self.agenda.lock();
            agenda.running = None;
            self.changed.notify_all();
        }
    }
}

impl Agenda {
    fn is_this_thread(&self) -> bool {
        // SAFETY: `pthread_self` has no preconditions, and works after thread-local storage is gone.
        self.thread == Some(unsafe { libc::pthread_self() })
    }
}

impl Job {
    fn run(self) {
        if let Some(context) = self.client.context.get().and_then(Weak::upgrade)
            && panic::catch_unwind(AssertUnwindSafe(|| (self.work)(&context))).is_err()
        {
            tracing::error!("a background job panicked");
        }
    }
}

extern "C" fn stop() {
    let Some(service) = SERVICE.get() else { return };
    let mut agenda = service.agenda.lock();
    if std::mem::replace(&mut agenda.stopped, true) || agenda.is_this_thread() {
        return;
    }
    service.changed.notify_all();
    let thread = agenda.thread;
    drop(agenda);
    if let Some(thread) = thread {
        // SAFETY: The thread is joinable, is not this one, and only the first call to get here joins it.
        unsafe { libc::pthread_join(thread, std::ptr::null_mut()) };
    }
}
