//! What zectx takes from the process while it waits, and what it leaves behind. These count, and do not time.

use std::mem::MaybeUninit;
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ur_context::{Buffer, Event, Place, PoolOptions, Queue, Result};
use zectx_testkit::TestBed;

use crate::process::in_own_process;
use crate::{queue_on, two_devices};

const WAITERS: usize = 64;

/// How often the process's threads have gone to sleep.
fn sleeps() -> u64 {
    let mut usage = MaybeUninit::zeroed();
    // SAFETY: The call fills the structure in.
    unsafe { (libc::getrusage(libc::RUSAGE_SELF, usage.as_mut_ptr()), usage.assume_init()).1.ru_nvcsw as u64 }
}

/// Has many threads wait for an event while a host task runs, and checks that no more than a few of them poll.
fn waiters_sleep(event: impl FnOnce(&TestBed, &Queue) -> Result<Event>) -> Result<()> {
    let bed = two_devices();
    let (queue, (end_task, task_ends), (started, has_started)) =
        (queue_on(bed.context(), 0)?, mpsc::channel::<()>(), mpsc::channel());
    queue.host_callback(&[], move || (started.send(()).unwrap(), task_ends.recv().unwrap_err()).0)?;
    has_started.recv().unwrap();
    let hold = bed.monitor().hold();
    let (event, ready) = (event(&bed, &queue)?, Barrier::new(WAITERS + 1));

    let (count, window) = thread::scope(|scope| {
        for _ in 0..WAITERS {
            scope.spawn(|| (ready.wait(), event.wait().unwrap()));
        }
        ready.wait();
        let (start, before) = (Instant::now(), sleeps() + bed.monitor().total_calls());
        thread::sleep(Duration::from_millis(500));
        let counted = (sleeps() + bed.monitor().total_calls() - before, start.elapsed());
        drop((end_task, hold));
        counted
    });

    // Each waiter may take a while to settle, and one thread may poll every millisecond.
    let allowed = 32 * WAITERS as u64 + 4 * window.as_millis() as u64;
    assert!(count <= allowed, "{count} sleeps and driver calls in {window:?}");
    Ok(())
}

#[test]
fn threads_that_wait_behind_a_host_task_sleep() {
    in_own_process(|| waiters_sleep(|_, queue| queue.barrier(&[])));
}

#[test]
fn threads_that_wait_for_other_work_sleep_although_a_host_task_is_pending() {
    in_own_process(|| waiters_sleep(|bed, _| queue_on(bed.context(), 1)?.barrier(&[])));
}

#[test]
fn threads_that_wait_on_another_device_for_a_host_task_sleep() {
    in_own_process(|| waiters_sleep(|bed, queue| queue_on(bed.context(), 1)?.marker(&[queue.barrier(&[])?])));
}

/// Checks that `cycle`, once it has filled the caches, leaves less than one small allocation behind each time.
fn leaves_no_heap(cycle: impl Fn(&TestBed) -> Result<()>) -> Result<()> {
    // The software driver remembers its last 1,024 destroyed objects of each kind.
    const CYCLES: usize = 700;
    let bed = two_devices();
    let heap_after_cycles = || {
        (0..CYCLES).try_for_each(|_| cycle(&bed))?;
        // SAFETY: It has no precondition.
        let heap = unsafe { libc::mallinfo2() };
        Result::<usize>::Ok(heap.uordblks + heap.hblkhd)
    };
    // The least of several, since a table of the driver's may double in any one.
    let readings = [(); 4].map(|()| heap_after_cycles()).into_iter().collect::<Result<Vec<_>>>()?;
    let growth = readings.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).min();
    assert!(growth < Some(16 * CYCLES), "the heap after each {CYCLES} cycles: {readings:?}");
    Ok(())
}

#[test]
fn a_released_pool_leaves_no_heap() {
    in_own_process(|| {
        leaves_no_heap(|bed| {
            let block = bed.context().create_pool(&PoolOptions::new())?.allocate(Place::Device(bed.device()), 64, 0)?;
            // SAFETY: Nothing has used the block.
            unsafe { bed.context().free(block.as_ptr()) }
        })
    });
}

#[test]
fn a_released_queue_with_its_buffer_and_host_task_leaves_no_heap() {
    in_own_process(|| {
        leaves_no_heap(|bed| {
            let queue = queue_on(bed.context(), 0)?;
            queue.fill(&mut Buffer::for_queue(&queue, Place::Device(bed.device()), 4)?, 1_u32)?;
            queue.host_callback(&[], || ())?;
            queue.finish()
        })
    });
}
