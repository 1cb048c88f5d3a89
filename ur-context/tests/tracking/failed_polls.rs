//! A poll that fails says nothing about the work. Whatever waits for that work goes on waiting, or never runs.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{slice, thread};

use ur_context::level_zero::sys::ZE_RESULT_ERROR_UNKNOWN;
use ur_context::level_zero::{CommandList, QueueDescriptor};
use ur_context::{Buffer, Command, Event, NativeQueue, Ownership, Place, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Hold, SoftOptions};

use crate::{PATIENCE, queue_on};

const POLLS: [&str; 5] = [
    "zeEventHostSynchronize",
    "zeEventQueryStatus",
    "zeFenceHostSynchronize",
    "zeFenceQueryStatus",
    "zeCommandListHostSynchronize",
];

/// Two devices that are no peers, so that the host passes signals between them.
pub(crate) fn strangers() -> TestBed {
    TestBed::soft(SoftOptions::new().devices(2))
}

/// A command on the first device that stays unfinished.
pub(crate) fn held_source(bed: &TestBed, queue: &Queue) -> Result<(Hold, Event)> {
    let (hold, dst) = (bed.monitor().hold(), bed.context().allocate(Place::Host, 1, 0)?.as_ptr());
    // SAFETY: The byte stays allocated until the context ends.
    let source = unsafe { queue.submit_with_event(Command::Fill { dst, pattern: &[1], size: 1 }, &[]) }?;
    hold.seal();
    Ok((hold, source))
}

/// Fails a dozen polls in a row, or as many as are made in a second, and then lets the devices run what they can.
pub(crate) fn fail_polls(bed: &TestBed, provoke: impl Fn()) {
    let (driver, start) = (bed.monitor(), Instant::now());
    POLLS.iter().for_each(|call| driver.fail_every_call(call, ZE_RESULT_ERROR_UNKNOWN));
    while driver.faults_struck().len() < 12 && start.elapsed() < Duration::from_secs(1) {
        provoke();
        thread::sleep(Duration::from_millis(1));
    }
    driver.clear_faults();
    assert!(!driver.faults_struck().is_empty(), "nothing polled");
    driver.wait_until_idle();
}

#[test]
fn a_command_on_another_device_does_not_run_before_its_source() -> Result<()> {
    let bed = strangers();
    let [near, far] = [queue_on(&bed, 0, QueueOptions::new())?, queue_on(&bed, 1, QueueOptions::new())?];
    let dst = bed.context().allocate_zeroed(Place::Host, 1, 0)?.as_ptr();
    let (hold, source) = held_source(&bed, &near)?;
    // SAFETY: The byte stays allocated until the context ends.
    let later = unsafe { far.submit_with_event(Command::Fill { dst, pattern: &[2], size: 1 }, &[source]) }?;

    fail_polls(&bed, || drop(later.status()));

    // SAFETY: The devices are idle.
    assert_eq!(unsafe { dst.read() }, 0, "it ran although its source is unfinished");
    hold.release();
    if later.wait().is_ok() {
        // SAFETY: The fill has finished.
        assert_eq!(unsafe { dst.read() }, 2);
    }
    Ok(())
}

#[test]
fn neither_a_host_task_nor_what_follows_it_runs_before_the_work_that_it_waits_for() -> Result<()> {
    let bed = strangers();
    let [first, second] = [queue_on(&bed, 0, QueueOptions::new())?, queue_on(&bed, 0, QueueOptions::new())?];
    let dst = bed.context().allocate_zeroed(Place::Host, 1, 0)?.as_ptr();
    let ((hold, source), (ran, has_run)) = (held_source(&bed, &first)?, mpsc::channel());
    let task = second.host_callback(&[source], move || ran.send(()).unwrap_or(()))?;
    // SAFETY: The byte stays allocated until the context ends.
    let later =
        unsafe { second.submit_with_event(Command::Fill { dst, pattern: &[2], size: 1 }, slice::from_ref(&task)) }?;

    fail_polls(&bed, || drop(later.status()));

    // SAFETY: The devices are idle.
    assert_eq!((has_run.try_recv().is_ok(), unsafe { dst.read() }), (false, 0));
    hold.release();
    assert_eq!(task.wait().is_ok(), has_run.try_recv().is_ok(), "a task that was skipped reports an error");
    Ok(())
}

#[test]
fn a_callback_is_not_told_that_unfinished_work_has_succeeded() -> Result<()> {
    let bed = strangers();
    let queue = queue_on(&bed, 0, QueueOptions::new())?;
    let ((hold, source), (tell, told)) = (held_source(&bed, &queue)?, mpsc::channel());
    source.on_complete(move |outcome| tell.send(outcome).unwrap_or(()))?;

    fail_polls(&bed, || drop(source.status()));

    let early = told.try_recv();
    hold.release();
    match early {
        Ok(outcome) => assert!(outcome.is_err()),
        Err(_) => drop(told.recv_timeout(PATIENCE).expect("the callback runs in the end")),
    }
    Ok(())
}

#[test]
fn a_dropped_buffers_memory_is_not_given_back_before_its_work_ends() -> Result<()> {
    let bed = strangers();
    let queue = queue_on(&bed, 0, QueueOptions::new())?;
    let mut buffer = Buffer::new(bed.context(), Place::Device(bed.device()), 4 << 20)?;
    let hold = bed.monitor().hold();
    queue.fill(&mut buffer, 1_u8)?;
    drop(buffer);
    let reserved = bed.context().reserved_bytes();

    fail_polls(&bed, || drop(bed.context().trim(0)));

    assert_eq!(bed.context().reserved_bytes(), reserved);
    hold.release();
    queue.finish()?;
    bed.context().trim(0)?;
    assert_eq!(bed.context().reserved_bytes(), 0);
    Ok(())
}

#[test]
fn memory_stays_if_a_borrowed_queue_ends_while_every_wait_fails() -> Result<()> {
    let bed = strangers();
    // What the queue was using has to be leaked.
    bed.driver().allow_leaks();
    let list = CommandList::immediate(bed.context().native(), bed.device().native(), &QueueDescriptor::default())?;
    let (native, options) = (NativeQueue::Immediate(list.raw()), QueueOptions::new());
    // SAFETY: The list outlives the queue.
    let queue = unsafe { Queue::adopt(bed.context(), bed.device(), native, Ownership::Borrowed, &options) }?;
    let mut buffer = Buffer::new(bed.context(), Place::Device(bed.device()), 4 << 20)?;
    let hold = bed.monitor().hold();
    queue.fill(&mut buffer, 1_u8)?;
    drop(buffer);
    let reserved = bed.context().reserved_bytes();
    POLLS.iter().for_each(|call| bed.monitor().fail_every_call(call, ZE_RESULT_ERROR_UNKNOWN));

    drop(queue);

    bed.monitor().clear_faults();
    bed.context().trim(0)?;
    assert_eq!(bed.context().reserved_bytes(), reserved);
    hold.release();
    assert!(list.wait(PATIENCE)?);
    Ok(())
}
