//! On some cards a host wait on a finished counter-based event goes on to wait for all that the engine has been given,
//! whatever its timeout, and a query of an unfinished profiled kernel spins for seconds.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ur_context::{Event, Order};

use crate::rig::*;
use crate::support::*;

/// Calls `ask` about an event that has finished unseen, while later work is held on its own queue or on another.
fn ask_while_later_work_is_held(what: &str, ask: impl Fn(&Event)) {
    in_every_mode(|rig, options| {
        let (own, other) = (rig.queue(options), rig.queue(options));
        for (work, later_queue) in [(Work::Launch, &own), (Work::Fill, &other), (Work::LargeCopy, &own)] {
            let (first, later) = (rig.prepare(work), rig.prepare(work));
            let finished = first.submit(&own, &[]);
            rig.bed.wait_until_idle();
            let hold = rig.bed.hold();
            let held = later.submit(later_queue, &[]);

            promptly(format!("{what} a finished {work:?}"), || ask(&finished));

            hold.release();
            held.wait().unwrap();
        }
    });
}

#[test]
fn the_status_of_a_finished_event_does_not_wait_for_later_work() {
    ask_while_later_work_is_held("the status of", |event| assert!(is_complete(event)));
}

#[test]
fn a_wait_for_a_finished_event_does_not_wait_for_later_work() {
    ask_while_later_work_is_held("a wait for", |event| event.wait().unwrap());
}

#[test]
fn a_wait_with_a_limit_does_not_wait_for_later_work() {
    ask_while_later_work_is_held("a wait of no time for", |event| assert!(event.wait_timeout(Duration::ZERO).unwrap()));
}

#[test]
fn a_completion_callback_does_not_wait_for_later_work() {
    ask_while_later_work_is_held("a callback of", |event| {
        let (sender, receiver) = mpsc::channel();
        event.on_complete(move |outcome| sender.send(outcome).unwrap()).unwrap();
        receiver.recv().unwrap().unwrap();
    });
}

#[test]
fn no_question_about_unfinished_work_blocks() {
    in_every_mode(|rig, options| {
        let queue = rig.queue(options);
        for job in Work::ON_THE_DEVICE.map(|work| rig.prepare(work)) {
            let hold = rig.bed.hold();
            let event = job.submit(&queue, &[]);
            rig.bed.wait_until_idle();

            // So many that a spin of the driver's in each would add up.
            promptly(format!("a question about an unfinished {:?}", job.work), || {
                for _ in 0..10 {
                    assert!(!is_complete(&event) && !event.wait_timeout(Duration::ZERO).unwrap());
                    assert!(!queue.is_empty().unwrap());
                    assert!(!options.profiling || event.profile().unwrap().is_none());
                }
            });

            hold.release();
            event.wait().unwrap();
        }
    });
}

/// The driver may do a small copy from the heap within its append, after waiting for all earlier work.
#[test]
fn a_poll_does_not_wait_for_a_thread_that_the_driver_has_blocked() {
    in_every_mode(|rig, options| {
        let (queue, other) = (rig.queue(options.with_order(Order::InOrder)), rig.queue(options));
        let (first, elsewhere) = (rig.prepare(Work::Fill), rig.prepare(Work::Launch));
        let (target, mut source) = (device_bytes(rig.bed, 0, 64), [3; 64]);
        let upload = (target, Bytes { start: source.as_mut_ptr(), size: 64 });
        let hold = rig.bed.hold();
        let event = first.submit(&queue, &[]);

        thread::scope(|scope| {
            let uploader = scope.spawn(|| queue.track(upload.0.copy_from(upload.1), &[]));
            promptly("a poll beside a blocked append", || {
                // The driver does not show when the other thread has reached it, so this asks again and again.
                for _ in 0..20 {
                    assert!(!is_complete(&event) && !queue.is_empty().unwrap());
                    thread::sleep(Duration::from_millis(1));
                }
            });
            promptly("another queue's submission beside a blocked append", || elsewhere.submit(&other, &[]));
            hold.release();
            uploader.join().unwrap().wait().unwrap();
        });

        other.finish().unwrap();
        assert_eq!(read_device(rig.bed, target), source);
    });
}
