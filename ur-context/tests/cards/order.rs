//! An event never completes before what it follows, and the bytes agree.

use std::{ptr, slice, thread};

use ur_context::level_zero::sys::ze_command_list_handle_t;
use ur_context::{Advice, Command, Engine, NativeQueue, Order, Place, Queue, Region};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::rig::*;
use crate::support::*;

/// The driver emits nothing for most of these, so first in a regular list their counter has its value from the start.
#[test]
fn a_command_that_does_no_work_follows_earlier_batches_and_its_wait_list() {
    in_every_mode(|rig, options| {
        let (queue, other) = (rig.queue(options), rig.queue(options));
        let shared = Bytes::at(rig.bed.context(), Place::Shared(rig.bed.device()), 4096).unwrap();
        let (start, size) = (shared.start.cast_const(), shared.size);
        // The driver's move of it to the device would be held.
        queue.track(shared.fill(&[1]), &[]).wait().unwrap();
        for (command, follows_its_queue) in [
            (Command::Marker, true),
            (Command::Barrier, true),
            (Command::Timestamp, true),
            (Command::Prefetch { start, size }, options.order == Order::InOrder),
            (Command::Advise { start, size, advice: Advice::SetReadMostly }, options.order == Order::InOrder),
            (Command::Copy { dst: ptr::null_mut(), src: ptr::null(), size: 0 }, options.order == Order::InOrder),
        ] {
            for (work, earlier_queue) in [(Work::Launch, &queue), (Work::LargeCopy, &queue), (Work::LargeCopy, &other)]
            {
                let (job, hold) = (rig.prepare(work), rig.bed.hold());
                let held = job.submit(earlier_queue, &[]);
                hold.seal();
                let is_implied = follows_its_queue && *earlier_queue == queue;

                let event = queue.track(command, if is_implied { &[] } else { slice::from_ref(&held) });
                queue.flush().unwrap();
                rig.bed.wait_until_idle();

                assert!(!promptly("a poll", || is_complete(&event)), "{command:?} overtook {work:?}");
                hold.release();
                event.wait().unwrap();
                job.check();
            }
        }
    });
}

/// Each event is the only one that is late in its turn, wherever it stands in the list.
#[test]
fn a_command_follows_every_event_of_a_long_wait_list() {
    let bed = TestBed::soft(SoftOptions::new());
    let bytes = Bytes::host(bed.context(), 40);
    for (options, late) in queue_kinds().into_iter().flat_map(|options| [0, 17, 39].map(|late| (options, late))) {
        let (queues, waiter): (Vec<_>, _) =
            ((0..40).map(|_| queue(&bed, queue_kinds()[0])).collect(), queue(&bed, options));
        let mut holds: Vec<_> = queues.iter().map(|queue| bed.monitor().hold_list(immediate_list(queue))).collect();
        let fills =
            |(index, queue): (usize, &Queue)| [(); 2].map(|()| queue.track(bytes.part(index, 1).fill(&[1]), &[]));
        let waits: Vec<_> = queues.iter().enumerate().flat_map(fills).collect();

        let event = waiter.track(Command::Barrier, &waits);
        waiter.flush().unwrap();
        let last_hold = holds.swap_remove(late);
        drop(holds);
        bed.wait_until_idle();

        assert!(!is_complete(&event), "{options:?} overtook queue {late}");
        last_hold.release();
        event.wait().unwrap();
    }
}

fn immediate_list(queue: &Queue) -> ze_command_list_handle_t {
    let NativeQueue::Immediate(list) = queue.native().unwrap() else { panic!("the queue is batched") };
    list
}

/// Intel's driver aborts if the waits of one append overflow its buffer.
#[test]
fn a_wait_list_of_100_000_events_is_taken() {
    in_every_mode(|rig, options| {
        let (queue, other, bytes) = (rig.queue(options), rig.queue(queue_kinds()[0]), device_bytes(rig.bed, 0, 64));
        // The driver's first launch and fill make their own copies, which would be held.
        let job = rig.prepare(Work::Launch);
        job.submit(&queue, &[other.track(bytes.fill(&[1]), &[])]).wait().unwrap();
        let hold = rig.bed.hold();
        let fills: Vec<_> = (0..20).map(|_| other.track(bytes.fill(&[1]), &[])).collect();
        let event = job.submit(&queue, &fills.iter().cycle().take(100_000).cloned().collect::<Vec<_>>());

        hold.release();
        event.wait().unwrap();
        job.check();
    });
}

/// With plain events on an in-order list, the driver can give a region copy the counter value of its predecessor.
#[test]
fn an_event_does_not_complete_with_the_command_before_it() {
    in_every_mode(|rig, options| {
        let queue = rig.queue(options);
        let kinds = [Work::Fill, Work::Launch, Work::DeviceCopy, Work::RegionCopy];
        let pairs = kinds.into_iter().flat_map(|earlier| kinds.map(|later| (earlier, later)));
        for (earlier, later) in pairs {
            let (first, second) = (rig.prepare(earlier), rig.prepare(later));
            let finished = first.submit(&queue, &[]);
            rig.bed.wait_until_idle();
            let hold = rig.bed.hold();

            let events = [second.submit(&queue, &[]), queue.marker(&[]).unwrap()];
            queue.flush().unwrap();
            rig.bed.wait_until_idle();

            let complete = promptly("a poll", || events.each_ref().map(is_complete));
            assert_eq!(complete, [false; 2], "{later:?} and a marker, after {earlier:?}");
            hold.release();
            [&finished, &events[0]].iter().for_each(|event| event.wait().unwrap());
            [first, second].iter().for_each(Job::check);
        }
    });
}

#[test]
fn the_bytes_of_a_region_copy_are_there_when_its_event_is() {
    in_every_mode(|rig, options| {
        let (queue, extent) = (rig.queue(options), [4099, 16, 4]);
        let size = extent.iter().product();
        let (source, target) = (device_bytes(rig.bed, 0, 2 * size), Bytes::host(rig.bed.context(), size));
        let region = Region::new(extent).with_src([0; 3], 4100, 16 * 4100);
        for byte in 1..6 {
            let filled = queue.track(source.fill(&[byte]), &[]);
            let copy = Command::CopyRegion { dst: target.start, src: source.start, region: &region };

            queue.track(copy, &[filled]).wait().unwrap();

            assert!(target.read() == vec![byte; size]);
        }
    });
}

/// Two tiles split each command, and each copy reads what the other tile has written.
#[test]
fn tiles_finish_one_batch_before_either_starts_the_next() {
    const HALF: usize = 128 << 10;
    in_every_mode(|rig, options| {
        let queue = rig.queue(options.with_order(Order::InOrder));
        let (bytes, back) = (device_bytes(rig.bed, 0, 2 * HALF), Bytes::host(rig.bed.context(), 8 * HALF));
        for round in 0..8 {
            queue.run(bytes.fill(&[round as u8 + 1]));
            queue.flush().unwrap();
            queue.run(Command::Barrier);
            queue.run(back.part(round * HALF, HALF).copy_from(bytes.part(round % 2 * HALF, HALF)));
            queue.flush().unwrap();
        }
        queue.finish().unwrap();

        assert!(back.read() == (1..=8).map(|byte| vec![byte; HALF]).collect::<Vec<_>>().concat());
    });
}

/// The driver unbinds the heap's pages once the first tile has finished with them.
#[test]
fn copies_from_and_to_the_heap_arrive_whole() {
    in_every_mode(|rig, options| {
        let queue = rig.queue(options);
        for size in [4096, 300 << 10, 5 * LARGE] {
            let (mut source, mut back) = (noise(size), vec![0; size]);
            let [from, to] = [&mut source, &mut back].map(|heap| Bytes { start: heap.as_mut_ptr(), size });
            let (device, pinned) = (device_bytes(rig.bed, 0, size), Bytes::host(rig.bed.context(), size));

            promptly("copies through the heap", || {
                let mut last = queue.track(pinned.copy_from(from), &[]);
                for command in [device.copy_from(from), to.copy_from(device), to.copy_from(pinned)] {
                    last = queue.track(command, &[last]);
                }
                last.wait().unwrap();
            });

            assert!(back == source && read_device(rig.bed, device) == source, "{size} bytes");
            // SAFETY: Their commands have finished.
            [device, pinned].iter().for_each(|bytes| unsafe { rig.bed.context().free(bytes.start) }.unwrap());
        }
    });
}

/// That unbinding happens in a successful poll of any event of the engine.
#[test]
fn polls_do_not_take_the_heap_from_copies_in_flight() {
    const SIZE: usize = 256 << 10;
    in_every_mode(|rig, options| {
        let (queue, mut source) = (rig.queue(options), noise(16 * SIZE));
        let from = Bytes { start: source.as_mut_ptr(), size: source.len() };
        let to = Bytes::host(rig.bed.context(), from.size);

        promptly("polled copies from the heap", || {
            let (mut waits, mut events) = (Vec::new(), Vec::new());
            for at in (0..from.size).step_by(SIZE) {
                events.push(queue.marker(&waits).unwrap());
                // With a wait list the driver does not stage the copy.
                waits =
                    vec![queue.track(to.part(at, SIZE).copy_from(from.part(at, SIZE)), &events[events.len() - 1..])];
            }
            for event in events.iter().chain(&waits) {
                while !is_complete(event) {
                    thread::yield_now();
                }
            }
        });

        assert!(to.read() == source);
    });
}

/// A regular list's counter returns to zero when the list is reused, and a timestamp's slot when its event is.
#[test]
fn an_engine_that_lags_still_sees_an_event_whose_queue_has_long_gone_on() {
    in_every_mode(|rig, options| {
        for lagging in [options, batched()].map(|options| rig.queue(options.with_engine(Engine::Copy(0)))) {
            let queue = rig.queue(options);
            let [first, second, made] = [Work::LargeCopy, Work::LargeCopy, Work::Launch].map(|work| rig.prepare(work));
            let hold = rig.bed.hold();
            let held = first.submit(&lagging, &[]);
            hold.seal();

            let last = promptly("work beside a held copy engine", || {
                let last = second.submit(&lagging, &[held, made.submit(&queue, &[])]);
                for _ in 0..12 {
                    queue.finish().unwrap();
                    made.submit(&queue, &[]).wait().unwrap();
                }
                last
            });
            hold.release();

            promptly("a wait for an event of long ago", || last.wait().unwrap());
            second.check();
        }
    });
}
