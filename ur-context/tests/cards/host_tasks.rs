//! Queues share engines, so a device that waited for a host task would stall them all, and the task's own waits too.

use std::slice;
use std::sync::mpsc;
use std::time::Duration;

use ur_context::{Command, Order, Queue, QueueOptions, Region};

use zectx_testkit::drivers::TestDriver;

use crate::rig::*;
use crate::support::*;

#[test]
fn any_work_can_be_submitted_behind_a_running_task_and_follows_it() {
    in_every_mode(|rig, options| {
        let (queue, jobs) = (rig.queue(options), Vec::from_iter(Work::all().map(|work| rig.prepare(work))));
        let task = BlockedTask::start(&queue);

        let submit = |job: &Job| {
            promptly(format!("{:?} behind a host task", job.work), || job.submit(&queue, slice::from_ref(&task.event)))
        };
        let events: Vec<_> = jobs.iter().map(submit).collect();
        rig.bed.wait_until_idle();
        promptly("a poll behind a host task", || {
            assert!(!is_complete(&task.event) && !events.iter().any(is_complete) && !queue.is_empty().unwrap());
        });

        drop(task);
        promptly("the work behind a host task", || queue.finish().unwrap());
        jobs.iter().for_each(Job::check);
    });
}

/// Without a wait list, Battlemage and Lunar Lake read the heap inside the append, long before so large a download ends.
#[test]
fn an_upload_behind_a_task_takes_what_the_command_before_it_left_on_the_heap() {
    in_every_mode(|rig, options| {
        let (queue, mut heap) = (rig.queue(options), vec![0_u8; 4 * LARGE]);
        let (source, target) = (device_bytes(rig.bed, 7, heap.len()), device_bytes(rig.bed, 0, 48));
        let (on_heap, region) = (Bytes { start: heap.as_mut_ptr(), size: heap.len() }, Region::new([1024, 4096, 1]));
        let task = BlockedTask::start(&queue);
        let download = Command::CopyRegion { dst: on_heap.start, src: source.start, region: &region };
        let downloaded = queue.track(download, slice::from_ref(&task.event));
        queue.track(target.copy_from(on_heap.part(on_heap.size - 48, 48)), &[downloaded]);

        drop(task);
        promptly("the copies behind a host task", || queue.finish().unwrap());

        assert_eq!(read_device(rig.bed, target), [7; 48]);
    });
}

/// The polls for the tasks would free the driver's records of those copies, and the process would crash.
#[test]
fn copies_to_the_heap_survive_the_tasks_of_another_queue() {
    for bed in controlled_beds() {
        let [copying, other] = [0; 2].map(|_| queue(&bed, queue_kinds()[0]));
        let (source, scratch) = (device_bytes(&bed, 7, 512), device_bytes(&bed, 0, 64));
        let (mut heap, region) = (vec![0_u8; 1 << 20], Region::new([64, 4, 1]).with_src([0; 3], 128, 512));

        let pages: Vec<_> = heap.chunks_mut(8192).map(<[u8]>::as_mut_ptr).collect();
        for page in pages.repeat(if TestDriver::is_stand_in() { 40 } else { 1 }) {
            other.run(scratch.fill(&[1]));
            other.host_callback(&[], || ()).unwrap();
            for part in 0..4 {
                copying.run(Command::CopyRegion {
                    dst: page.wrapping_add(2048 * part),
                    src: source.start,
                    region: &region,
                });
            }
            copying.finish().unwrap();
        }

        other.finish().unwrap();
        assert!(heap.chunks(2048).all(|part| part[..256] == [7; 256]));
    }
}

#[test]
fn a_task_starts_after_any_work_although_nobody_waits() {
    in_every_mode(|rig, options| {
        let queue = rig.queue(options);
        for job in Work::all().map(|work| rig.prepare(work)) {
            let (started, has_started) = mpsc::channel();
            promptly(format!("a host task behind {:?}", job.work), || {
                let earlier = job.submit(&queue, &[]);
                queue.host_callback(&[earlier], move || started.send(()).unwrap()).unwrap();
                queue.run(Command::Barrier);
                queue.flush().unwrap();
                has_started.recv().unwrap();
            });
            job.check();
        }
    });
}

/// Does every kind of work on every kind of queue, and what a context does without one.
fn use_other_queues(rig: &Rig) {
    for options in queue_kinds() {
        let queue = rig.queue(options);
        for work in Work::all() {
            promptly(format!("{work:?} on another queue, with {options:?}"), || {
                let job = rig.prepare(work);
                job.submit(&queue, &[]).wait().unwrap();
                job.check();
            });
        }
        promptly("another queue's host task", || drop(BlockedTask::start(&queue)));
        promptly("another queue's finish", || queue.finish().unwrap());
    }
    promptly("giving memory back", || {
        let context = rig.bed.context();
        // SAFETY: The block's only command has finished.
        unsafe { context.free(device_bytes(rig.bed, 1, 40 * LARGE).start) }.unwrap();
        context.trim(0).unwrap();
    });
}

#[test]
fn a_task_and_what_follows_it_hold_up_no_other_queue() {
    let bed = zectx_testkit::TestBed::controlled();
    let rig = Rig::new(&bed);
    for options in queue_modes() {
        println!("{options:?}");
        let (own, follower) = (rig.queue(options), rig.queue(options));
        let stranger = Queue::new(&bed.new_context(bed.devices()), bed.device(), &options).unwrap();
        let jobs = [Work::Launch, Work::LargeCopy, Work::Fill, Work::LargeCopy].map(|work| rig.prepare(work));
        let task = BlockedTask::start(&own);
        let mut last = task.event.clone();
        promptly("a submission behind a host task", || {
            for (job, queue) in jobs.iter().zip([&own, &own, &follower, &follower]) {
                last = job.submit(queue, slice::from_ref(&last));
            }
            last = stranger.marker(slice::from_ref(&last)).unwrap();
            stranger.flush().unwrap();
        });

        use_other_queues(&rig);

        assert!(!is_complete(&last));
        drop(task);
        promptly("the work behind a host task", || last.wait().unwrap());
        jobs.iter().for_each(Job::check);
    }
}

#[test]
fn a_task_may_wait_for_work_that_it_gives_to_another_queue() {
    in_every_mode(|rig, options| {
        for other in queue_kinds() {
            let (own, other) = (rig.queue(options), rig.queue(other));
            let [made, copied] = [(); 2].map(|()| Bytes::host(rig.bed.context(), 64));
            let (go, may_go) = mpsc::channel();
            let task = move || {
                may_go.recv().unwrap();
                other.run(made.fill(&[5]));
                other.finish().unwrap();
            };

            promptly("a host task that waits for another queue", || {
                let task = own.host_callback(&[], task).unwrap();
                let copy = own.track(copied.copy_from(made), &[task]);
                own.flush().unwrap();
                go.send(()).unwrap();
                copy.wait().unwrap();
            });

            assert_eq!(copied.read(), [5; 64]);
        }
    });
}

#[test]
fn tasks_and_copies_alternate_between_two_queues() {
    in_every_mode(|rig, options| {
        let queues = [rig.queue(options), rig.queue(QueueOptions::new())];
        let (host, device) = (Bytes::host(rig.bed.context(), 64), device_bytes(rig.bed, 0, 64));

        promptly("a chain of host tasks", || {
            let mut last = queues[0].marker(&[]).unwrap();
            for round in 0..6 {
                let (one, other) = (&queues[round % 2], &queues[round / 2 % 2]);
                last = one.track(host.copy_from(device), &[last]);
                last = other.host_callback(&[last], move || host.write(&[host.read()[0] + 1; 64])).unwrap();
                last = one.track(device.copy_from(host), &[last]);
                last = other.track(host.fill(&[0xee]), &[last]);
            }
            last.wait().unwrap();
        });

        assert_eq!(read_device(rig.bed, device), [6; 64]);
    });
}

#[test]
fn a_task_does_not_start_before_held_work_on_any_engine() {
    in_every_mode(|rig, options| {
        let queue = rig.queue(options.with_order(Order::InOrder));
        for job in [Work::Launch, Work::LargeCopy].map(|work| rig.prepare(work)) {
            let ((started, has_started), hold) = (mpsc::channel(), rig.bed.hold());
            promptly("a host task behind held work", || {
                job.submit(&queue, &[]);
                let task = queue.host_callback(&[], move || started.send(()).unwrap()).unwrap();
                rig.bed.wait_until_idle();
                assert!(!task.wait_timeout(Duration::from_millis(2)).unwrap() && has_started.try_recv().is_err());

                hold.release();
                task.wait().unwrap();
            });
            job.check();
        }
    });
}
