//! What waits for what. Held work makes a missing wait show every time.

use std::sync::Barrier;
use std::thread;

use ur_context::{Command, Order, Place, Queue, QueueOptions, Submission};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::support::*;

#[test]
fn an_in_order_queue_runs_nothing_past_a_held_command() {
    for size in [64, 2 << 20] {
        in_each_controlled_mode(|bed, options| {
            let queue = queue(bed, options.with_order(Order::InOrder));
            let [first, second, third] = [(); 3].map(|()| Bytes::host(bed.context(), size));
            bed.if_monitored(|monitor| monitor.detect_races());
            let hold = bed.hold();
            queue.run(first.fill(&[1]));
            queue.flush().unwrap();
            hold.seal();

            // The larger copies go to a copy engine, and the fill comes back to the compute engine.
            queue.run(second.copy_from(first));
            queue.run(third.copy_from(second));
            let last = queue.track(first.fill(&[2]), &[]);
            queue.flush().unwrap();
            bed.wait_until_idle();
            assert!(!is_complete(&last) && !queue.is_empty().unwrap());

            hold.release();
            last.wait().unwrap();
            assert!(third.read() == vec![1; size] && first.read() == vec![2; size]);
        });
    }
}

#[test]
fn a_queue_is_empty_once_its_last_command_ends_although_a_poll_added_a_marker() {
    for bed in soft_beds(&SoftOptions::new()) {
        let options = QueueOptions::new().with_order(Order::InOrder).with_submission(Submission::Immediate);
        let (queue, bytes) = (queue(&bed, options), Bytes::host(bed.context(), 1));
        let command_hold = bed.monitor().hold();
        let last = queue.track(bytes.fill(&[1]), &[]);
        let marker_hold = bed.monitor().hold();
        assert!(!queue.is_empty().unwrap());

        command_hold.release();
        last.wait().unwrap();
        let is_empty = queue.is_empty().unwrap();
        marker_hold.release();
        assert!(is_empty);
    }
}

#[test]
fn an_out_of_order_queue_runs_a_command_past_a_held_one() {
    for bed in soft_beds(&SoftOptions::new()) {
        let (queue, bytes) = (queue(&bed, out_of_order()), Bytes::host(bed.context(), 2));
        let hold = bed.monitor().hold();
        let held = queue.track(bytes.part(0, 1).fill(&[1]), &[]);
        hold.seal();

        queue.track(bytes.part(1, 1).fill(&[2]), &[]).wait().unwrap();

        assert!(!is_complete(&held));
    }
}

#[test]
fn a_barrier_follows_all_earlier_commands_and_precedes_all_later_ones() {
    for (held_position, size) in [(0, 8), (1, 8), (3, 8), (2, 2 << 20)] {
        in_each_controlled_mode(|bed, options| {
            let queue = queue(bed, options);
            let (source, held) = (Bytes::holding(bed.context(), &vec![7; size]), Bytes::host(bed.context(), size));
            (0..held_position).for_each(|_| queue.run(Bytes::host(bed.context(), 1).fill(&[0])));
            let hold = bed.hold();
            queue.run(held.copy_from(source));
            queue.flush().unwrap();
            hold.seal();

            let marker = queue.marker(&[]).unwrap();
            queue.run(Command::Barrier);
            let sizes = [1, 1, 1, size, 1, 1];
            let copies = sizes.map(|size| Bytes::host(bed.context(), size));
            let later = copies.map(|copy| queue.track(copy.copy_from(held.part(0, copy.size)), &[]));
            queue.flush().unwrap();
            bed.wait_until_idle();
            assert!(!is_complete(&marker) && !later.iter().any(is_complete));

            hold.release();
            queue.finish().unwrap();
            assert!(copies.iter().all(|copy| copy.read() == vec![7; copy.size]));
        });
    }
}

#[test]
fn a_command_waits_for_an_event_of_a_queue_of_any_kind() {
    in_each_controlled_mode(|bed, options| {
        for other in queue_kinds() {
            let (producer, consumer) = (queue(bed, other), queue(bed, options));
            let [made, copied] = [(); 2].map(|()| Bytes::host(bed.context(), 8));
            let hold = bed.hold();
            let filled = producer.track(made.fill(&[3]), &[]);
            producer.flush().unwrap();
            hold.seal();

            let copy = consumer.track(copied.copy_from(made), &[filled]);
            consumer.flush().unwrap();
            bed.wait_until_idle();
            assert!(!is_complete(&copy));

            hold.release();
            copy.wait().unwrap();
            assert_eq!(copied.read(), [3; 8]);
        }
    });
}

#[test]
fn a_waiting_thread_blocks_nobody_else() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let (queue, bytes) = (queue(bed, options), Bytes::host(bed.context(), 2));
        let hold = bed.monitor().hold();
        let held = queue.track(bytes.part(0, 1).fill(&[1]), &[]);
        thread::scope(|scope| {
            let waiters = [scope.spawn(|| queue.finish()), scope.spawn(|| held.wait())];
            bed.monitor().wait_until_blocked(2);

            queue.run(bytes.part(1, 1).fill(&[2]));
            assert!(!is_complete(&held));
            Bytes::at(bed.context(), Place::Device(bed.device()), 1 << 20).unwrap();
            Queue::new(bed.context(), bed.device(), &options).unwrap().run(Command::Marker);
            assert!(!waiters.iter().any(|waiter| waiter.is_finished()));

            hold.release();
            waiters.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
        });
        queue.finish().unwrap();
        assert_eq!(bytes.read(), [1, 2]);
    });
}

/// On each of 200 fresh contexts, 16 threads start together and submit so many fills with events.
fn use_fresh_contexts(fills: impl Fn(usize) -> usize) {
    let beds =
        [true, false].map(|counters| TestBed::new().configure(|config| config.with_counter_based_events(counters)));
    for round in 0..200 {
        let (bed, fills) = (&beds[round % 2], fills(round));
        let (context, start) = (bed.new_context(&bed.devices()[..1]), Barrier::new(16));
        thread::scope(|scope| {
            for thread in 0..16 {
                let (context, start) = (&context, &start);
                scope.spawn(move || {
                    start.wait();
                    let queue = Queue::new(context, bed.device(), &queue_kinds()[thread % 4]).unwrap();
                    let bytes = Bytes::host(context, fills);
                    let events: Vec<_> =
                        (0..fills).map(|at| queue.track(bytes.part(at, 1).fill(&[at as u8]), &[])).collect();
                    events.iter().rev().for_each(|event| event.wait().unwrap());
                    assert_eq!(bytes.read(), Vec::from_iter(0..fills as u8));
                });
            }
        });
    }
}

#[test]
fn first_use_from_many_threads_is_safe() {
    use_fresh_contexts(|round| if round < 8 { 100 } else { 2 });
}

#[test]
#[ignore = "needs an optimised build, or a few minutes"]
fn first_use_from_many_threads_is_safe_with_100_fills_on_every_context() {
    use_fresh_contexts(|_| 100);
}

#[test]
fn threads_that_share_an_in_order_queue_never_overlap_on_it() {
    for bed in controlled_beds() {
        bed.if_monitored(|monitor| monitor.detect_races());
        let (queue, bytes) = (queue(&bed, QueueOptions::new()), Bytes::host(bed.context(), 3 << 19));
        let source = Bytes::holding(bed.context(), &vec![4; bytes.size]);
        thread::scope(|scope| {
            for command in [0, 1, 2, 3] {
                let queue = &queue;
                scope.spawn(move || {
                    for _ in 0..25 {
                        queue.run(match command {
                            0 => bytes.copy_from(source),
                            1 => bytes.part(0, 6).fill(&[1, 2, 3]),
                            _ => bytes.part(0, 6).copy_from(source.part(0, 6)),
                        });
                    }
                });
            }
        });
        queue.finish().unwrap();
        bed.if_monitored(|monitor| assert!(monitor.breaches().is_empty()));
        assert!([vec![4; 6], vec![1, 2, 3, 1, 2, 3]].contains(&bytes.part(0, 6).read()));
    }
}
