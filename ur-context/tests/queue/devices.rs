//! Work that spans devices or contexts.

use ur_context::{Command, ErrorKind, Queue, QueueOptions, Region};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Peers, SoftOptions};

use crate::support::*;

#[test]
fn a_wait_across_devices_keeps_its_order_and_needs_the_host_only_without_a_link() {
    for peers in [Peers::None, Peers::All] {
        in_each_soft_mode(SoftOptions::new().devices(2).peers(peers.clone()), |bed, options| {
            let (first, second) = (queue_on(bed, 0, options), queue_on(bed, 1, options));
            let [made, copied] = [(); 2].map(|()| Bytes::host(bed.context(), 8));
            let hold = bed.monitor().hold_device(bed.device().native().raw());

            let filled = first.track(made.fill(&[3]), &[]);
            let copy = second.track(copied.copy_from(made), &[filled]);
            second.flush().unwrap();
            bed.monitor().wait_until_idle();
            assert!(!is_complete(&copy));
            assert_eq!(bed.monitor().calls_to("zeCommandListAppendMemoryCopy"), u64::from(peers == Peers::All));

            hold.release();
            copy.wait().unwrap();
            assert_eq!(copied.read(), [3; 8]);
        });
    }
}

#[test]
fn a_held_command_goes_ahead_although_nobody_waits() {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let hold = bed.monitor().hold_device(bed.device().native().raw());
    let (first, second) = (queue_on(&bed, 0, QueueOptions::new()), queue_on(&bed, 1, QueueOptions::new()));
    let (sender, receiver) = std::sync::mpsc::channel();
    let behind = second.marker(&[first.marker(&[]).unwrap()]).unwrap();
    behind.on_complete(move |outcome| sender.send(outcome).unwrap()).unwrap();

    hold.release();

    receiver.recv().unwrap().unwrap();
}

#[test]
fn a_command_waits_for_an_event_of_another_context() {
    in_each_mode(|bed, queue| {
        let other = bed.new_context(&bed.devices()[..1]);
        let producer = Queue::new(&other, bed.device(), &queue.options()).unwrap();
        let (sender, receiver) = std::sync::mpsc::channel::<()>();
        let held = producer.host_callback(&[], move || assert!(receiver.recv().is_err())).unwrap();

        let behind = queue.marker(std::slice::from_ref(&held)).unwrap();
        assert!(!is_complete(&behind));

        drop(sender);
        behind.wait().unwrap();
        assert!(is_complete(&held));
    });
}

#[test]
fn a_copy_between_devices_without_a_link_goes_through_the_host_and_blocks_nobody() {
    in_each_soft_mode(SoftOptions::new().devices(3), |bed, options| {
        let (context, devices, size) = (bed.context(), bed.devices(), 4096);
        for runner in 0..3 {
            let queue = queue_on(bed, runner, options);
            let (source, back) = (Bytes::holding(context, &noise(size)), Bytes::host(context, size));
            let [a, b] = [0, 1].map(|owner| Bytes::device(context, &devices[owner], size));
            let hold = bed.monitor().hold();

            let mut last = queue.track(a.copy_from(source), &[]);
            for command in [b.copy_from(a), b.part(8, 6).fill(&[1, 2]), back.copy_from(b)] {
                last = queue.track(command, &[last]);
            }
            assert!(!is_complete(&last));

            hold.release();
            last.wait().unwrap();
            assert!(back.read() == [&noise(size)[..8], &[1, 2, 1, 2, 1, 2], &noise(size)[14..]].concat());
        }
    });
}

#[test]
fn a_large_copy_through_the_host_needs_little_of_its_memory_and_gives_that_back() {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let (context, size) = (bed.context(), (70 << 20) + 3);
    let (queue, host) = (queue(&bed, QueueOptions::new()), Bytes::holding(context, &noise(size)));
    let [a, b] = [0, 1].map(|owner| Bytes::device(context, &bed.devices()[owner], size));
    let live = || context.memory_stats().total().current.live;
    let before = live();
    bed.monitor().detect_races();

    let hold = bed.monitor().hold();
    [a.copy_from(host), b.copy_from(a), host.fill(&[0]), host.copy_from(b)]
        .into_iter()
        .for_each(|step| queue.run(step));
    assert_eq!(live() - before, 32 << 20);
    hold.release();
    queue.finish().unwrap();

    assert!(host.read() == noise(size));
    assert_eq!(live(), before);
}

#[test]
fn a_region_is_copied_between_devices_without_a_link() {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let (queue, host) = (queue(&bed, QueueOptions::new()), Bytes::holding(bed.context(), b"ab..cd..ef..gh.."));
    let [a, b] = [0, 1].map(|owner| Bytes::device(bed.context(), &bed.devices()[owner], 16));
    let region = Region::new([2, 2, 2]).with_src([0; 3], 4, 8).with_dst([1, 0, 0], 3, 8);

    [a.copy_from(host), b.fill(b"-")].into_iter().for_each(|command| queue.run(command));
    queue.run(Command::CopyRegion { dst: b.start, src: a.start, region: &region });
    queue.track(host.copy_from(b), &[]).wait().unwrap();

    assert_eq!(host.read(), b"-ab-cd---ef-gh--");
}

#[test]
fn a_card_and_its_tiles_work_on_each_others_memory_and_events() {
    in_each_soft_mode(SoftOptions::new().tiles(2), |bed, options| {
        let devices = [bed.device().sub_devices(), vec![bed.device().clone()]].concat();
        let queues: Vec<_> =
            devices.iter().map(|device| Queue::new(bed.context(), device, &options).unwrap()).collect();
        let mut bytes = Bytes::holding(bed.context(), b"on a journey");
        let mut last = Vec::new();
        for (queue, owner) in queues.iter().flat_map(|queue| devices.iter().map(move |owner| (queue, owner))) {
            let next = Bytes::device(bed.context(), owner, 12);
            (last, bytes) = (vec![queue.track(next.copy_from(bytes), &last)], next);
        }

        let back = Bytes::host(bed.context(), 12);
        queues[0].track(back.copy_from(bytes), &last).wait().unwrap();
        assert_eq!(back.read(), b"on a journey");
    });
}

#[test]
fn a_device_outside_the_context_gets_no_queue() {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let context = bed.new_context(&bed.devices()[..1]);

    let error = Queue::new(&context, &bed.devices()[1], &QueueOptions::new()).unwrap_err();

    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_copy_is_refused_if_the_driver_will_not_say_who_owns_an_end() {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let queue = queue_on(&bed, 0, QueueOptions::new());
    let (block, mut heap) = (Bytes::holding(bed.context(), &[7; 8]), [0u8; 8]);
    let copy = Command::Copy { dst: heap.as_mut_ptr(), src: block.start, size: 8 };
    bed.monitor().fail_call("zeMemGetAllocProperties", 1, level_zero::sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);

    // SAFETY: Both ranges have eight bytes, and the queue is finished before either is touched.
    let [refused, taken] = [(); 2].map(|()| unsafe { queue.submit(copy, &[]) });
    queue.finish().unwrap();

    assert!(refused.unwrap_err().to_string().contains("zeMemGetAllocProperties"));
    assert_eq!(taken.map(|()| heap).unwrap(), [7; 8]);
}
