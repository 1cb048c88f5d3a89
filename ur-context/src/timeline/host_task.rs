//! A user's code as a command. It is a timeline of its own, which no device can see, so whatever follows it is held.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use super::dependency::Dependency;
use super::progress::Timeline;
use super::stamp::Stamp;
use super::watcher::{Action, Until, Watcher};
use crate::Result;
use crate::threads::{self, Job, Promise};

thread_local! {
    /// The task that this thread is running, or null. It has no destructor, so it works at any time.
    static RUNNING: Cell<*const End> = const { Cell::new(ptr::null()) };
}

/// A task that has a thread to count on, and has not been scheduled yet. Dropping it counts as its end.
pub(crate) struct HostTask {
    end: End,
    thread: Promise,
}

/// Lets what follows the task go on when it is dropped, if not before.
struct End {
    timeline: Arc<Timeline>,
    watcher: Arc<Watcher>,
    queue: u64,
}

impl HostTask {
    pub(crate) fn new(watcher: &Arc<Watcher>, queue: u64) -> Result<Self> {
        let (thread, timeline) = (watcher.promise()?, Timeline::of_one(Box::default()));
        timeline.mark_held_from(Some(1));
        Ok(Self { end: End { timeline, watcher: Arc::clone(watcher), queue }, thread })
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp::latest(&self.end.timeline)
    }

    /// Has `task` run once `start` has finished. If that fails, so does the task, without running.
    pub(crate) fn run_after(self, start: Dependency, task: Job) {
        let Self { end, thread } = self;
        let (watcher, id) = (Arc::clone(&end.watcher), end.timeline.id());
        let run = move |earlier: Result<()>| {
            RUNNING.set(&raw const end);
            // Dropping the task is the user's code too.
            threads::run_guarded(|| match earlier {
                Ok(()) => task(),
                Err(error) => {
                    end.timeline.fail(1, &error);
                    drop(task);
                }
            });
            RUNNING.set(ptr::null());
        };
        watcher.watch(start, Until::Finished, Action::Task(thread, Box::new(run), id));
    }
}

impl End {
    fn announce(&self) {
        self.timeline.retire(1);
        self.timeline.mark_held_from(None);
        self.watcher.note_progress(&self.timeline);
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.announce();
    }
}

/// Counts the task that this thread is running as ended, if it is of this context and of this queue or, with `None`, of
/// any. A task that drops the last handle to either would otherwise wait for itself.
pub(crate) fn end_running_task(watcher: &Arc<Watcher>, queue: Option<u64>) {
    // SAFETY: The pointer is set only while its target is on this thread's stack.
    if let Some(end) = unsafe { RUNNING.get().as_ref() }
        && Arc::ptr_eq(&end.watcher, watcher)
        && queue.is_none_or(|queue| queue == end.queue)
    {
        end.announce();
    }
}
