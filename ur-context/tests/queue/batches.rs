//! When batches go to the device, and how large they are.

use std::thread;

use ur_context::{Command, Engine, Event, Queue, QueueOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{ObjectKind, SoftOptions};

use crate::support::*;

fn executed(bed: &TestBed) -> u64 {
    bed.monitor().calls_to("zeCommandQueueExecuteCommandLists")
}

/// How many commands it takes until the queue submits a batch by itself.
fn next_batch_size(bed: &TestBed, queue: &Queue) -> usize {
    let before = executed(bed);
    (1..).find(|_| queue.try_run(Command::Barrier, &[]).is_ok_and(|()| executed(bed) > before)).unwrap()
}

#[test]
fn an_open_batch_goes_whenever_anyone_asks_about_one_of_its_events() {
    let askers: [fn(&TestBed, &Event); 6] = [
        |_, event| event.wait().unwrap(),
        |_, event| assert!(event.status().is_ok()),
        |_, event| thread::scope(|scope| scope.spawn(|| event.wait()).join().unwrap().unwrap()),
        |_, event| event.on_complete(drop).unwrap(),
        |_, event| assert!(event.native().is_ok()),
        |bed, event| queue(bed, QueueOptions::new()).try_run(Command::Marker, std::slice::from_ref(event)).unwrap(),
    ];
    let bed = with_vars(SoftOptions::new(), &[("UR_L0_BATCH_SIZE", "100")]);
    let queue = queue(&bed, batched());
    for (batches, ask) in (0..).zip(askers) {
        let event = queue.marker(&[]).unwrap();
        assert_eq!(executed(&bed), batches);
        ask(&bed, &event);
        assert_eq!(executed(&bed), batches + 1);
    }
}

#[test]
fn a_fixed_size_is_kept_for_each_kind_of_engine() {
    let bed = with_vars(SoftOptions::new(), &[("UR_L0_BATCH_SIZE", "5"), ("UR_L0_COPY_BATCH_SIZE", "3")]);
    for (engine, size) in [(Engine::Default, 5), (Engine::Copy(0), 3)] {
        let queue = queue(&bed, batched().with_engine(engine));
        assert!((0..20).all(|_| next_batch_size(&bed, &queue) == size));
    }
}

#[test]
fn batches_grow_while_they_fill_and_shrink_when_waits_cut_them_short() {
    let bed = TestBed::soft(SoftOptions::new());
    let queue = queue(&bed, batched());
    let mut sizes: Vec<_> = (0..70).map(|_| next_batch_size(&bed, &queue)).collect();
    assert_eq!(sizes[..12], [1, 4, 4, 4, 4, 4, 4, 4, 4, 4, 8, 8], "an idle queue submits at once");
    sizes.dedup();
    assert_eq!(sizes[1..], [4, 8, 16, 32, 64, 128, 256]);

    for _ in 0..30 {
        (0..10).for_each(|_| queue.run(Command::Barrier));
        queue.flush().unwrap();
    }
    queue.flush().unwrap();
    assert!(next_batch_size(&bed, &queue) < 12);

    queue.finish().unwrap();
    assert_eq!(next_batch_size(&bed, &queue), 1);
}

#[test]
fn a_finished_list_is_reused_and_an_unfinished_one_is_not() {
    for threshold in ["-1", "0", "20"] {
        let variables = [("UR_L0_BATCH_SIZE", "1"), ("UR_L0_COMMANDLISTS_CLEANUP_THRESHOLD", threshold)];
        let bed = with_vars(SoftOptions::new(), &variables);
        let (queue, hold) = (queue(&bed, batched()), bed.monitor().hold());
        (0..30).for_each(|_| queue.run(Command::Barrier));
        assert_eq!(bed.monitor().live(ObjectKind::RegularList), 30);

        hold.release();
        bed.monitor().wait_until_idle();
        queue.run(Command::Barrier);

        assert_eq!(bed.monitor().live(ObjectKind::RegularList), 30);
        assert_eq!(bed.monitor().calls_to("zeCommandListReset"), if threshold == "-1" { 1 } else { 30 });
    }
}
