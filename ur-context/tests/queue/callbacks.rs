//! Users' code that runs in a queue's order, or after an event.

use std::sync::mpsc;
use std::thread;

use ur_context::{Queue, QueueOptions};
use zectx_testkit::TestBed;

use crate::support::*;

#[test]
fn a_host_callback_sees_earlier_commands_and_later_ones_see_it() {
    in_each_mode(|bed, queue| {
        let [bytes, copied] = [(); 2].map(|()| Bytes::host(bed.context(), 4));
        let mut last = queue.track(bytes.fill(&[0]), &[]);
        for _ in 0..5 {
            let add_one = move || bytes.write(&bytes.read().iter().map(|byte| byte + 1).collect::<Vec<_>>());
            last = queue.host_callback(&[last], add_one).unwrap();
            last = queue.track(copied.copy_from(bytes), &[last]);
        }
        queue.finish().unwrap();
        assert_eq!(copied.read(), [5; 4]);
    });
}

#[test]
fn a_host_callback_starts_after_held_work_and_holds_back_later_work() {
    in_each_controlled_mode(|bed, options| {
        let queue = queue(bed, options.with_order(ur_context::Order::InOrder));
        let ((started, has_started), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel::<()>());
        let (bytes, hold) = (Bytes::host(bed.context(), 1), bed.hold());
        queue.run(bytes.fill(&[1]));
        queue.flush().unwrap();
        hold.seal();
        let callback = move || {
            started.send(bytes.read()).unwrap();
            may_go_on.recv().unwrap_err();
        };
        queue.host_callback(&[], callback).unwrap();
        let later = queue.track(bytes.fill(&[2]), &[]);
        assert!(!is_complete(&later));

        hold.release();
        assert_eq!(has_started.recv().unwrap(), [1]);
        bed.wait_until_idle();
        assert!(!is_complete(&later));

        drop(go_on);
        later.wait().unwrap();
    });
}

#[test]
fn a_callback_may_block_on_a_callback_of_another_queue() {
    let bed = TestBed::new();
    let [first, second] = [(); 2].map(|()| queue(&bed, QueueOptions::new()));
    let (sender, receiver) = mpsc::channel();

    let outer = first.host_callback(&[], move || {
        let inner = second.host_callback(&[], move || sender.send(thread::current().name().map(String::from)).unwrap());
        inner.unwrap().wait().unwrap();
    });

    outer.unwrap().wait().unwrap();
    assert_eq!(receiver.try_recv().unwrap().unwrap(), "zectx-callback");
}

#[test]
fn a_callback_that_panics_does_not_stop_its_queue() {
    let bed = TestBed::new();
    let (queue, bytes) = (queue(&bed, QueueOptions::new()), Bytes::host(bed.context(), 1));

    queue.host_callback(&[], || panic!("on purpose")).unwrap();
    queue.track(bytes.fill(&[1]), &[]).wait().unwrap();

    assert_eq!(bytes.read(), [1]);
}

#[test]
fn a_callback_may_drop_the_last_handle_of_its_context() {
    let bed = TestBed::new();
    let context = bed.new_context(&bed.devices()[..1]);
    let queue = Queue::new(&context, bed.device(), &QueueOptions::new()).unwrap();
    let ((hand_over, handed_over), (done, is_done)) = (mpsc::channel::<Queue>(), mpsc::channel());
    let callback = move || {
        drop(handed_over.recv());
        done.send(()).unwrap();
    };
    queue.host_callback(&[], callback).unwrap();

    drop(context);
    hand_over.send(queue).unwrap();

    is_done.recv().unwrap();
}

#[test]
fn each_completion_callback_runs_once_after_its_event() {
    in_each_controlled_mode(|bed, options| {
        let (queue, bytes, (sender, receiver)) = (queue(bed, options), Bytes::host(bed.context(), 20), mpsc::channel());
        let hold = bed.hold();
        for at in 0..20 {
            let (byte, sender) = (bytes.part(at, 1), sender.clone());
            let report = move |outcome: ur_context::Result<()>| sender.send((outcome.is_ok(), byte.read()[0])).unwrap();
            queue.track(byte.fill(&[at as u8 + 1]), &[]).on_complete(report).unwrap();
        }
        drop(sender);
        assert!(receiver.try_recv().is_err());

        hold.release();
        let mut reports: Vec<_> = receiver.iter().collect();
        reports.sort();
        assert_eq!(reports, Vec::from_iter((1..=20).map(|byte| (true, byte))));
    });
}
