//! However many callbacks block on a host task, that task gets a thread.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use ur_context::{Queue, Result};
use zectx_testkit::TestBed;

use crate::process::in_own_process;
use crate::{queue_on, two_devices, wait_until};

/// A context has always run this many callbacks at once.
const AT_ONCE: usize = 64;

/// Has `start` run many closures that each finish one queue, whose host task becomes due only once they are running.
fn starve_a_host_task(count: usize, start: impl Fn(&TestBed, Box<dyn FnOnce() + Send>) -> Result<()>) -> Result<()> {
    let bed = two_devices();
    let (queue, hold) = (queue_on(bed.context(), 0)?, bed.monitor().hold());
    queue.host_callback(&[queue.barrier(&[])?], || ())?;
    hold.seal();
    let (started, (report, outcomes)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
    for _ in 0..count {
        let (queue, started, report) = (queue.clone(), Arc::clone(&started), report.clone());
        let finish = move || {
            started.fetch_add(1, Ordering::Relaxed);
            let outcome = queue.finish();
            drop(queue);
            report.send(outcome).unwrap();
        };
        start(&bed, Box::new(finish))?;
    }
    wait_until("the callbacks started", || started.load(Ordering::Relaxed) >= AT_ONCE.min(count));

    hold.release();

    outcomes.iter().take(count).collect()
}

#[test]
fn completion_callbacks_that_wait_for_a_host_task_do_not_starve_it() {
    let notify =
        |bed: &TestBed, run: Box<dyn FnOnce() + Send>| queue_on(bed.context(), 1)?.barrier(&[])?.on_complete(|_| run());
    in_own_process(|| {
        [AT_ONCE - 1, AT_ONCE, 4 * AT_ONCE].into_iter().try_for_each(|count| starve_a_host_task(count, notify))
    });
}

#[test]
fn host_tasks_that_wait_for_a_host_task_do_not_starve_it() {
    let task = |bed: &TestBed, run| queue_on(bed.context(), 1)?.host_callback(&[], run).map(drop);
    in_own_process(|| [AT_ONCE, 4 * AT_ONCE].into_iter().try_for_each(|count| starve_a_host_task(count, task)));
}

#[test]
fn a_long_chain_of_host_tasks_that_each_wait_for_the_next_ends() {
    /// Reports the depth of each task as it ends.
    fn nest(queue: &Queue, depth: usize, ended: mpsc::Sender<usize>) -> Result<()> {
        let next = queue_on(queue.context(), 0)?;
        let task = move || {
            if depth > 0 {
                nest(&next, depth - 1, ended.clone()).unwrap();
            }
            ended.send(depth).unwrap();
        };
        queue.host_callback(&[], task)?.wait()
    }
    in_own_process(|| {
        let (bed, (ended, depths)) = (two_devices(), mpsc::channel());

        nest(&queue_on(bed.context(), 0)?, 2 * AT_ONCE, ended)?;

        assert!(depths.try_iter().eq(0..=2 * AT_ONCE));
        Ok(())
    });
}
