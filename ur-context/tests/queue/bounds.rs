//! Driver objects level off, and come down again after a burst.
//!
//! The device is left to catch up at fixed points, without the host seeing it, so the counts do not depend on timing.

use std::thread;
use std::time::{Duration, Instant};

use ur_context::{Command, GraphBuilder, Order, Queue, QueueOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{ObjectKind, SoftOptions};

use crate::support::*;

fn objects(bed: &TestBed) -> usize {
    bed.monitor().live_objects().values().sum()
}

/// Runs `round`, holding its work until it returns, and compares the objects after `usual` rounds and ten times that.
fn levels_off(bed: &TestBed, usual: usize, round: impl Fn()) {
    let run = |rounds| {
        for _ in 0..rounds {
            let hold = bed.monitor().hold();
            round();
            hold.release();
            bed.monitor().wait_until_idle();
        }
        objects(bed)
    };
    let (usual, tenfold) = (run(usual), run(9 * usual));
    // A batch's size and a pool's filling drift for a while, but nothing grows with the length.
    assert!(tenfold <= usual + usual / 2, "{usual} objects, and then {tenfold}: {:?}", bed.monitor().live_objects());
}

#[test]
fn a_queue_that_is_never_waited_on_levels_off() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let [queue, other] = [(); 2].map(|()| queue(bed, options));
        // So many that a batch reaches its largest size.
        levels_off(bed, 130, || {
            for _ in 0..10 {
                let event = queue.marker(&[other.marker(&[]).unwrap()]).unwrap();
                queue.try_run(Command::Marker, &[event]).unwrap();
            }
        });
    });
}

#[test]
fn staging_memory_of_a_queue_that_is_never_waited_on_levels_off() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let (queue, bytes) = (queue(bed, options), Bytes::host(bed.context(), 3));
        for _ in 0..500 {
            queue.run(bytes.fill(&[1, 2, 3]));
            bed.wait_until_idle();
        }
        assert!(bed.context().memory_stats().total().current.live <= 150 * 3, "each fill takes three bytes");
    });
}

#[test]
fn queues_that_are_made_and_dropped_unfinished_level_off() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        levels_off(bed, 20, || {
            let queue = queue(bed, options);
            (0..3).for_each(|_| drop(queue.marker(&[queue.marker(&[]).unwrap()])));
        });
    });
}

#[test]
fn threads_that_come_and_go_level_off() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let shared = queue(bed, options);
        levels_off(bed, 20, || {
            let work = || queue(bed, options).marker(&[shared.marker(&[]).unwrap()]).map(drop);
            thread::scope(|scope| scope.spawn(work).join().unwrap().unwrap());
        });
    });
}

#[test]
fn a_steady_workload_creates_nothing_in_the_driver() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let bed_creations = || {
            let counts = bed.monitor().call_counts();
            counts.into_iter().filter(|(call, _)| call.contains("Create")).map(|(_, count)| count).sum::<u64>()
        };
        let queue = queue(bed, options);
        let rounds = |rounds| {
            for _ in 0..rounds {
                let hold = bed.monitor().hold();
                let events: Vec<_> = (0..50).map(|_| queue.marker(&[]).unwrap()).collect();
                hold.release();
                queue.finish().unwrap();
                drop(events);
            }
            bed_creations()
        };
        assert_eq!(rounds(20), rounds(60));
    });
}

/// Leaves 3,000 events and 40 queues' lists idle.
fn burst(bed: &TestBed, queue: &Queue) {
    let events: Vec<_> = (0..3000).map(|_| queue.marker(&[]).unwrap()).collect();
    let queues: Vec<_> = (0..40).map(|_| crate::support::queue(bed, QueueOptions::new())).collect();
    queues.iter().for_each(|queue| queue.marker(&[]).unwrap().wait().unwrap());
    events[2999].wait().unwrap();
    assert!(bed.monitor().live(ObjectKind::Event) >= 3000 && bed.monitor().live(ObjectKind::ImmediateList) >= 40);
}

fn has_come_down(bed: &TestBed) -> bool {
    let live = |kind| bed.monitor().live(kind);
    live(ObjectKind::Event) <= 300 && live(ObjectKind::EventPool) <= 5 && live(ObjectKind::ImmediateList) <= 9
}

#[test]
fn a_trim_gives_back_what_a_burst_left_behind() {
    for bed in soft_beds(&SoftOptions::new()) {
        let queue = queue(&bed, QueueOptions::new());
        burst(&bed, &queue);

        bed.context().trim(0).unwrap();

        assert!(has_come_down(&bed), "{:?}", bed.monitor().live_objects());
    }
}

#[test]
fn what_a_burst_left_behind_goes_back_with_no_further_call() {
    let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_decay(Duration::from_millis(1)));
    let queue = queue(&bed, QueueOptions::new());
    burst(&bed, &queue);

    let start = Instant::now();
    while !has_come_down(&bed) {
        assert!(start.elapsed() < Duration::from_secs(60), "{:?}", bed.monitor().live_objects());
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn the_lists_of_dropped_graphs_go_back_with_no_further_call() {
    let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_decay(Duration::from_millis(1)));
    let graph = |_| GraphBuilder::new(bed.context(), bed.device(), Order::InOrder).unwrap().finish().unwrap();
    drop((0..40).map(graph).collect::<Vec<_>>());

    let start = Instant::now();
    while bed.monitor().live(ObjectKind::RegularList) > 8 {
        assert!(start.elapsed() < Duration::from_secs(60), "{:?}", bed.monitor().live_objects());
        thread::sleep(Duration::from_millis(5));
    }
}
