//! Queues in a forked child, and at the end of a thread or of the process.

use std::cell::RefCell;
use std::sync::Mutex;
use std::{panic, thread};

use ur_context::{Command, Error, Event, Queue, QueueOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::support::*;

/// Runs `child` in a forked child, and gives its wait status. It ends with 0 if `child` returns.
fn in_forked_child(child: impl FnOnce()) -> i32 {
    // SAFETY: The child leaves through `_exit` or `exit`, and never returns into the test harness.
    unsafe {
        let process = libc::fork();
        if process == 0 {
            libc::alarm(60);
            libc::_exit(panic::catch_unwind(panic::AssertUnwindSafe(child)).is_err().into());
        }
        let mut status = -1;
        libc::waitpid(process, &mut status, 0);
        status
    }
}

#[test]
fn a_forked_child_gets_an_error_even_if_a_thread_of_its_parent_was_appending() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let (queue, bytes) = (queue(bed, options), Bytes::host(bed.context(), 2));
        let copy = bytes.part(0, 1).copy_from(bytes.part(1, 1));
        let event = queue.track(copy, &[]);
        let orphaned = crate::support::queue(bed, options).marker(&[]).unwrap();
        let appending = bed.monitor().hold_call("zeCommandListAppendBarrier");

        thread::scope(|scope| {
            scope.spawn(|| queue.run(Command::Barrier));
            appending.wait_until_entered();
            let status = in_forked_child(|| {
                let outcomes = [
                    queue.try_run(copy, &[]),
                    queue.try_track(copy, &[]).map(drop),
                    queue.host_callback(&[], || ()).map(drop),
                    queue.flush(),
                    queue.finish(),
                    queue.is_empty().map(drop),
                    queue.native().map(drop),
                    event.wait(),
                    event.native().map(drop),
                    event.on_complete(drop),
                    Queue::new(bed.context(), bed.device(), &options).map(drop),
                ];
                assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Forked))));
                // SAFETY: The child never returns to the originals.
                drop(unsafe { (std::ptr::read(&queue), std::ptr::read(&event), std::ptr::read(&orphaned)) });
            });
            appending.release();
            assert_eq!(status, 0);
        });
        queue.finish().unwrap();
    });
}

#[test]
fn a_thread_local_destructor_may_submit_and_release_everything() {
    struct Last(Queue, Event);
    impl Drop for Last {
        fn drop(&mut self) {
            self.0.host_callback(std::slice::from_ref(&self.1), || ()).unwrap();
        }
    }
    thread_local!(static LAST: RefCell<Option<Last>> = const { RefCell::new(None) });

    let bed = TestBed::soft(SoftOptions::new());
    let queue = Queue::new(&bed.new_context(bed.devices()), bed.device(), &QueueOptions::new()).unwrap();
    let thread = thread::spawn(move || LAST.set(Some(Last(queue.clone(), queue.marker(&[]).unwrap()))));
    thread.join().unwrap();

    assert!(bed.monitor().live_objects().is_empty());
}

#[test]
fn an_exit_handler_may_wait_for_a_bridge_after_the_service_thread_has_stopped() {
    static LEFT: Mutex<Option<TestBed>> = Mutex::new(None);

    fn bridge(bed: &TestBed) {
        let hold = bed.monitor().hold();
        let (first, second) = (queue_on(bed, 0, QueueOptions::new()), queue_on(bed, 1, QueueOptions::new()));
        let behind = second.host_callback(&[first.marker(&[]).unwrap()], || ()).unwrap();
        hold.release();
        behind.wait().unwrap();
    }

    extern "C" fn at_exit() {
        let bed = LEFT.lock().unwrap().take().unwrap();
        bridge(&bed);
        drop(bed);
        // SAFETY: The handlers that remain are the parent's.
        unsafe { libc::_exit(0) };
    }

    let status = in_forked_child(|| {
        let bed = TestBed::soft(SoftOptions::new().devices(2));
        // SAFETY: The handler is a plain function. It is registered before the service thread's, so it runs after.
        unsafe { libc::atexit(at_exit) };
        bridge(&bed);
        *LEFT.lock().unwrap() = Some(bed);
        // SAFETY: Only this thread of the parent's exists here.
        unsafe { libc::exit(1) };
    });

    assert_eq!(status, 0);
}
