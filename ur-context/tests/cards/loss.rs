//! Intel's driver notices a hang only after half a second within one wait, or when it is asked for the device's status.
//! Each test leaves the loss to be found in one way alone, with unfinished work on a queue of every mode.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ur_context::{ErrorKind, Event, Queue, Result};
use zectx_testkit::TestBed;

use crate::rig::*;
use crate::support::*;

/// Gives `test` a context's queues and their held fills, and a way to lose the device.
fn with_held_work(test: impl FnOnce(Vec<(Queue, Event)>, &dyn Fn())) {
    let bed = TestBed::controlled();
    let context = bed.new_context(bed.devices());
    let _hold = bed.hold();
    let start = |options| {
        let queue = Queue::new(&context, bed.device(), options).unwrap();
        let event = queue.track(Bytes::device(&context, bed.device(), 64).fill(&[1]), &[]);
        queue.flush().unwrap();
        (queue, event)
    };
    let work = queue_modes().iter().map(start).collect();
    drop(context);
    promptly("learning of a lost device", || test(work, &|| bed.driver().lose_device()));
}

/// Asks until there is an error, which must be the loss.
fn fails_in_the_end(is_done: impl Fn() -> Result<bool>) {
    loop {
        match is_done() {
            Ok(is_done) => assert!(!is_done, "the work never ran"),
            Err(error) => return assert_eq!(error.kind(), ErrorKind::DeviceLost),
        }
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_loss_reaches_polls() {
    with_held_work(|work, lose| {
        lose();
        for (_, event) in &work {
            fails_in_the_end(|| Ok(event.status()? == ur_context::EventStatus::Complete));
        }
    });
}

#[test]
fn a_loss_reaches_the_question_whether_a_queue_is_empty() {
    with_held_work(|work, lose| {
        lose();
        work.iter().for_each(|(queue, _)| fails_in_the_end(|| queue.is_empty()));
    });
}

#[test]
fn a_loss_reaches_short_waits() {
    with_held_work(|work, lose| {
        lose();
        work.iter().for_each(|(_, event)| fails_in_the_end(|| event.wait_timeout(Duration::from_millis(1))));
    });
}

#[test]
fn a_loss_reaches_waits() {
    with_held_work(|work, lose| {
        lose();
        for outcome in work.iter().flat_map(|(queue, event)| [event.wait(), queue.finish()]) {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::DeviceLost);
        }
    });
}

#[test]
fn a_loss_reaches_callbacks_and_skips_host_tasks() {
    with_held_work(|work, lose| {
        let ((report, reports), (ran, tasks)) = (mpsc::channel(), mpsc::channel());
        for (queue, event) in &work {
            let ran = ran.clone();
            let task = queue.host_callback(std::slice::from_ref(event), move || ran.send(()).unwrap()).unwrap();
            for (event, report) in [(event, report.clone()), (&task, report.clone())] {
                event.on_complete(move |outcome| report.send(outcome).unwrap()).unwrap();
            }
        }

        lose();

        for outcome in reports.iter().take(2 * work.len()) {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::DeviceLost);
        }
        assert!(tasks.try_recv().is_err());
    });
}

#[test]
fn a_loss_reaches_teardown() {
    with_held_work(|work, lose| {
        let (released, is_released) = mpsc::channel();
        work[0].0.context().on_release(move || released.send(()).unwrap());

        lose();
        drop(work);

        is_released.recv().unwrap();
    });
}
