//! The driver does some small copies on the host, within the append and after waiting for earlier work. No submission
//! may block where one through Intel's v2 adapter does not.

use std::slice;

use ur_context::{Command, Device, Order, QueueOptions, Submission};

use crate::rig::*;
use crate::support::*;

/// How a submission comes to follow unfinished work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Follows {
    ItsQueue,
    OwnEvent,
    ForeignEvent,
}

/// Whether v2 too waits for the earlier work, as seen with release 2026.2.1 on the stand-in GPU.
fn blocks_under_v2(work: Work, follows: Follows, options: QueueOptions, device: &Device) -> bool {
    let (has_waits, is_in_order) = (follows != Follows::ItsQueue, options.order == Order::InOrder);
    // Battlemage and Lunar Lake, which stage copies from the heap instead.
    let is_xe2 = matches!(device.properties().device_id >> 8, 0xe2 | 0x64);
    match work {
        _ if options.submission == Submission::Batched => false,
        Work::HeapDownload if is_xe2 => !has_waits,
        _ if is_xe2 => false,
        Work::HeapUpload | Work::HeapDownload => true,
        Work::PinnedUpload | Work::PinnedDownload => is_in_order && !has_waits,
        _ => false,
    }
}

#[test]
fn a_submission_does_not_wait_for_the_earlier_work_of_its_queue() {
    submit_behind_held_work(Follows::ItsQueue);
}

/// The driver leaves a copy to the device if it is told of a wait, so one that the queue's order implies still counts.
#[test]
fn a_submission_does_not_wait_for_an_event_of_its_queue() {
    submit_behind_held_work(Follows::OwnEvent);
}

#[test]
fn a_submission_does_not_wait_for_an_event_of_another_queue() {
    submit_behind_held_work(Follows::ForeignEvent);
}

fn submit_behind_held_work(follows: Follows) {
    in_every_mode(|rig, options| {
        let (queue, other) = (rig.queue(options), rig.queue(options));
        for work in Work::all().filter(|&work| !blocks_under_v2(work, follows, options, rig.bed.device())) {
            let (first, job) = (rig.prepare(Work::Launch), rig.prepare(work));
            let hold = rig.bed.hold();
            let held = first.submit(if follows == Follows::ForeignEvent { &other } else { &queue }, &[]);
            let waits = if follows == Follows::ItsQueue { &[] } else { slice::from_ref(&held) };

            let event = promptly(format!("{work:?} behind held work"), || job.submit(&queue, waits));

            hold.release();
            [held, event].iter().for_each(|event| event.wait().unwrap());
            job.check();
        }
    });
}

/// Events and lists are reused along the way, and looking for finished ones must not wait.
#[test]
fn a_long_run_of_submissions_does_not_wait_for_held_work() {
    in_every_mode(|rig, options| {
        let (queue, bytes) = (rig.queue(options), device_bytes(rig.bed, 0, 64));
        (0..40).for_each(|_| drop(queue.track(bytes.fill(&[1]), &[])));
        queue.flush().unwrap();
        rig.bed.wait_until_idle();
        let hold = rig.bed.hold();

        promptly("a run of submissions behind held work", || {
            let mut last = queue.track(Command::Barrier, &[]);
            (0..100).for_each(|_| last = queue.track(bytes.fill(&[2]), slice::from_ref(&last)));
            drop(rig.queue(options).marker(&[last]).unwrap());
        });

        hold.release();
        queue.finish().unwrap();
        assert_eq!(read_device(rig.bed, bytes), [2; 64]);
    });
}
