//! Commands that wait on the host, behind a host callback, instead of on the device.

use std::sync::mpsc;

use ur_context::level_zero::sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY as REFUSED;
use ur_context::{Event, Queue, QueueOptions};
use zectx_testkit::drivers::SoftOptions;

use crate::support::*;

const FILL: &str = "zeCommandListAppendMemoryFill";

/// A host callback that lasts until the sender is dropped.
fn block(queue: &Queue) -> (mpsc::Sender<()>, Event) {
    let (sender, receiver) = mpsc::channel();
    (sender, queue.host_callback(&[], move || assert!(receiver.recv().is_err())).unwrap())
}

#[test]
fn a_held_command_reaches_the_driver_later_with_the_pattern_that_it_was_given() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let (queue, bytes, mut pattern) = (queue(bed, options), Bytes::host(bed.context(), 4), [1]);
        let (release, task) = block(&queue);
        let filled = queue.track(bytes.fill(&pattern), &[task]);
        pattern[0] = 2;
        queue.flush().unwrap();
        assert_eq!((bed.monitor().calls_to(FILL), is_complete(&filled), queue.is_empty().unwrap()), (0, false, false));

        drop(release);
        filled.wait().unwrap();

        assert_eq!((bytes.read(), pattern), (vec![1; 4], [2]));
        assert_eq!(bed.monitor().calls_to("zeEventHostSignal"), 0, "the device never waited for the host");
    });
}

#[test]
fn a_refused_late_append_is_reported_by_its_event_and_once_by_finish() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let (queue, bytes) = (queue(bed, options), Bytes::host(bed.context(), 1));
        let (release, task) = block(&queue);
        let refused = queue.track(bytes.fill(&[1]), &[task]);
        bed.monitor().fail_call(FILL, 1, REFUSED);

        drop(release);

        assert!(refused.wait().unwrap_err().to_string().contains(FILL));
        assert!(queue.finish().unwrap_err().to_string().contains(FILL));
        assert_eq!(bytes.read(), [0]);
        queue.track(bytes.fill(&[2]), &[]).wait().unwrap();
        queue.finish().unwrap();
        assert_eq!(bytes.read(), [2]);
    });
}

#[test]
fn taking_the_native_list_appends_what_is_held_and_keeps_the_order() {
    for bed in soft_beds(&SoftOptions::new()) {
        let (queue, bytes) = (queue(&bed, QueueOptions::new()), Bytes::host(bed.context(), 1));
        let (release, _task) = block(&queue);
        queue.run(bytes.fill(&[1]));

        queue.native().unwrap();
        bed.monitor().wait_until_idle();
        assert_eq!((bed.monitor().calls_to(FILL), bytes.read()), (1, vec![0]));

        drop(release);
        queue.finish().unwrap();
        assert_eq!(bytes.read(), [1]);
    }
}

#[test]
fn held_commands_outlive_their_queue() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let (queue, bytes) = (queue(bed, options), Bytes::host(bed.context(), 1));
        let (release, task) = block(&queue);
        let filled = queue.track(bytes.fill(&[1]), &[task]);

        drop((queue, release));

        filled.wait().unwrap();
        assert_eq!(bytes.read(), [1]);
    });
}
