//! One queue's trouble stays with that queue.

use std::sync::mpsc;
use std::thread;

use ur_context::level_zero::sys::ZE_RESULT_ERROR_UNKNOWN;
use ur_context::{Buffer, Place, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::failed_polls::{fail_polls, held_source, strangers};
use crate::{PATIENCE, modes, queue_on};

#[test]
fn failed_polls_of_other_work_do_not_fail_a_wait_behind_a_host_task() -> Result<()> {
    let bed = strangers();
    let queue = |device| queue_on(&bed, device, QueueOptions::new());
    let [healthy, near, far] = [queue(1)?, queue(0)?, queue(1)?];
    let ((started, has_started), (end_task, task_ends)) = (mpsc::channel(), mpsc::channel::<()>());
    let task = healthy.host_callback(&[], move || (started.send(()).unwrap(), task_ends.recv().unwrap_err()).0)?;
    has_started.recv().unwrap();
    let (hold, source) = held_source(&bed, &near)?;
    far.marker(&[source])?;

    thread::scope(|scope| {
        let waiter = scope.spawn(|| task.wait());
        // The waiter may start late, and has to meet a run of failures.
        (0..5).for_each(|_| fail_polls(&bed, || ()));
        drop((hold, end_task));
        waiter.join().unwrap()
    })
}

#[test]
fn asking_about_a_queue_does_not_wait_for_another_queues_call_on_its_list() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let [writer, reader] = [queue_on(&bed, 0, modes()[0])?, queue_on(&bed, 0, modes()[0])?];
    let (place, (answer, answers)) = (Place::Device(bed.device()), mpsc::channel());
    let (mut source, mut target) = (Buffer::new(bed.context(), place, 4)?, Buffer::new(bed.context(), place, 4)?);
    reader.fill(&mut target, 0_u32)?;
    let hold = bed.monitor().hold();
    writer.fill(&mut source, 1_u32)?;
    let appending = bed.monitor().hold_call("zeCommandListAppendBarrier");

    let is_empty = thread::scope(|scope| {
        // The reader needs a marker on the writer's list.
        scope.spawn(|| reader.copy(&mut target, &source).unwrap());
        appending.wait_until_entered();
        scope.spawn(|| answer.send(writer.is_empty()));
        let is_empty = answers.recv_timeout(PATIENCE);
        appending.release();
        is_empty.expect("the question waits for the append")
    })?;

    hold.release();
    assert_eq!((is_empty, reader.read_to_vec(&target)?), (false, vec![1; 4]));
    Ok(())
}

#[test]
fn a_held_command_that_the_driver_refuses_fails_only_its_own_queue() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let [unlucky, other] = [queue_on(&bed, 0, modes()[0])?, queue_on(&bed, 0, modes()[0])?];
    let [mut lost, mut kept] = [(); 2].map(|()| Buffer::new(bed.context(), Place::Host, 4).unwrap());
    let (end_task, task_ends) = mpsc::channel::<()>();
    unlucky.host_callback(&[], move || _ = task_ends.recv())?;
    unlucky.fill(&mut lost, 1_u32)?;
    other.fill(&mut kept, 2_u32)?;

    bed.monitor().fail_call("zeCommandListAppendMemoryFill", 1, ZE_RESULT_ERROR_UNKNOWN);
    drop(end_task);

    assert!(unlucky.finish().is_err());
    other.finish()?;
    assert_eq!(kept.host_view()?, [2; 4]);
    unlucky.fill(&mut lost, 3_u32)?;
    assert_eq!(lost.host_view()?, [3; 4]);
    Ok(())
}
