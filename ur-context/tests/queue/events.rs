//! Events: their status, their reuse, their profiles and their lives.

use std::time::Duration;

use ur_context::{Command, ErrorKind, Event, Queue, QueueOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{ObjectKind, SoftDriver, SoftOptions};

use crate::support::*;

/// Runs `test` on a driver whose clock counts nanoseconds.
fn with_clock(options: SoftOptions, test: impl FnOnce(&Queue, &SoftDriver), queue: QueueOptions) {
    let driver = SoftDriver::new(options.timer_frequency(1_000_000_000));
    let devices = ur_context::Platform::linked(driver.linked()).unwrap().devices();
    let context = ur_context::Context::with_config(&devices, ur_context::Config::default()).unwrap();
    test(&Queue::new(&context, &devices[0], &queue).unwrap(), &driver);
}

fn times(event: &Event) -> [u64; 3] {
    event.wait().unwrap();
    let profile = event.profile().unwrap().unwrap();
    [profile.submitted, profile.started, profile.ended]
}

#[test]
fn a_reused_event_carries_nothing_over() {
    use zectx_testkit::drivers::Profile::{Current, Old};

    for (options, profile) in queue_kinds().into_iter().flat_map(|options| [(options, Current), (options, Old)]) {
        let test = |queue: &Queue, driver: &SoftDriver| {
            let bytes = Bytes::host(queue.context(), 8);
            driver.set_clock(100, 100);
            assert_eq!(times(&queue.track(bytes.fill(&[1]), &[])), [100, 100, 200]);
            queue.finish().unwrap();

            driver.set_clock(500, 200);
            let hold = driver.hold();
            let reused = queue.track(bytes.fill(&[2]), &[]);
            assert!(!is_complete(&reused));
            assert_eq!(reused.profile().unwrap(), None);

            hold.release();
            assert_eq!(times(&reused), [500, 500, 700]);
            assert_eq!(driver.calls_to("zeEventCreate"), 1);
        };
        with_clock(SoftOptions::new().profile(profile), test, options.with_profiling(true));
    }
}

#[test]
fn a_profile_survives_the_wrap_around_of_both_counters() {
    for start in [(5 << 32) - 50, (1 << 36) - 50] {
        let test = |queue: &Queue, driver: &SoftDriver| {
            let bytes = Bytes::host(queue.context(), 8);
            driver.set_clock(start, 100);
            let hold = driver.hold();
            let events = [(); 2].map(|()| queue.track(bytes.fill(&[1]), &[]));
            hold.release();

            assert_eq!(times(&events[0]), [start, start, start + 100]);
            assert_eq!(times(&events[1]), [start, start + 100, start + 200]);
        };
        with_clock(SoftOptions::new(), test, QueueOptions::new().with_profiling(true));
    }
}

#[test]
fn the_profile_of_a_command_of_several_steps_covers_them_all() {
    let test = |queue: &Queue, driver: &SoftDriver| {
        driver.set_clock(1000, 10);
        let fill = queue.track(Bytes::host(queue.context(), 3 << 16).fill(&[1, 2, 3]), &[]);
        assert_eq!(times(&fill), [1000, 1000, 1000 + 10 * driver.calls_to("zeCommandListAppendMemoryCopy")]);
    };
    with_clock(SoftOptions::new(), test, QueueOptions::new().with_profiling(true));
}

#[test]
fn a_timestamp_has_a_profile_on_any_queue() {
    in_each_mode(|bed, queue| {
        let before = queue.timestamp(&[]).unwrap();
        queue
            .try_run(Bytes::device(bed.context(), bed.device(), 1 << 20).fill(&[1]), std::slice::from_ref(&before))
            .unwrap();
        let after = queue.timestamp(&[]).unwrap();

        let (before, after) = (times(&before), times(&after));
        assert!(before.is_sorted() && after.is_sorted() && before[2] < after[2], "{before:?} {after:?}");
    });
}

#[test]
fn a_queue_without_profiling_gets_no_event_from_a_timestamp_pool() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let is_timed = |event: &Event| bed.monitor().pool_of(event.native().unwrap()).unwrap().timestamps;
        for profiling in [true, false, true, false] {
            let queue = queue(bed, options.with_profiling(profiling));
            queue.timestamp(&[]).unwrap().wait().unwrap();
            let event = queue.marker(&[]).unwrap();
            queue.finish().unwrap();

            assert_eq!(is_timed(&event), profiling);
            assert_eq!(
                event.profile().err().map(|error| error.kind()),
                (!profiling).then_some(ErrorKind::InvalidInput)
            );
        }
    });
}

#[test]
fn an_event_that_something_still_waits_on_is_not_reused() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        for other in queue_kinds() {
            let (a, b, bytes) = (queue(bed, options), queue(bed, other), Bytes::host(bed.context(), 102));
            let [hold_b, hold_a] = [(&b, 100), (&a, 101)].map(|(queue, at)| {
                let hold = bed.monitor().hold();
                let event = queue.track(bytes.part(at, 1).fill(&[1]), &[]);
                queue.flush().unwrap();
                hold.seal();
                (hold, event)
            });
            let barrier = b.barrier(std::slice::from_ref(&hold_a.1)).unwrap();
            b.flush().unwrap();
            hold_a.0.release();
            hold_a.1.wait().unwrap();
            drop(hold_a.1);

            (0..100).for_each(|at| a.track(bytes.part(at, 1).fill(&[2]), &[]).wait().unwrap());
            // Had the event been signalled anew, the barrier would now wait for these.
            let later = bed.monitor().hold();
            (0..8).for_each(|at| drop(a.track(bytes.part(at, 1).fill(&[3]), &[])));
            a.flush().unwrap();
            later.seal();
            hold_b.0.release();

            assert!(barrier.wait_timeout(Duration::from_secs(30)).unwrap());
        }
    });
}

#[test]
fn an_event_in_an_open_batch_is_not_signalled_anew() {
    for bed in soft_beds(&SoftOptions::new()) {
        let bed = bed.configure(|config| config.with_batch_size(100));
        let (a, b) = (queue(&bed, QueueOptions::new()), queue(&bed, batched()));
        let barrier = b.barrier(&[a.marker(&[]).unwrap()]).unwrap();
        a.finish().unwrap();

        let hold = bed.monitor().hold();
        a.marker(&[]).unwrap();
        hold.seal();

        assert!(barrier.wait_timeout(Duration::from_secs(30)).unwrap());
    }
}

#[test]
fn the_events_of_a_dropped_queue_are_not_reused_before_its_work_ends() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let _hold = bed.monitor().hold();
        let native_event_of_a_new_queue = || queue(bed, options).marker(&[]).unwrap().native().unwrap();

        assert_ne!(native_event_of_a_new_queue(), native_event_of_a_new_queue());
    });
}

#[test]
fn a_held_event_keeps_its_meaning_while_others_come_and_go() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let queue = queue(bed, options);
        let kept = queue.marker(&[]).unwrap();
        let native = kept.native().unwrap();
        for _ in 0..100 {
            let event = queue.marker(&[]).unwrap();
            assert!(event != kept && event.native().unwrap() != native);
            event.wait().unwrap();
        }

        let _hold = bed.monitor().hold();
        assert!(!is_complete(&queue.marker(&[]).unwrap()));
        assert!(is_complete(&kept));
    });
}

#[test]
fn a_wait_with_a_limit_gives_up_on_held_work_and_succeeds_later() {
    in_each_controlled_mode(|bed, options| {
        let (queue, hold) = (queue(bed, options), bed.hold());
        let event = queue.track(Bytes::host(bed.context(), 1).fill(&[1]), &[]);

        assert!(!event.wait_timeout(Duration::from_millis(1)).unwrap());
        hold.release();
        assert!(event.wait_timeout(Duration::from_secs(30)).unwrap());
    });
}

#[test]
fn an_event_outlives_its_queue_and_keeps_its_context_alive() {
    in_each_controlled_mode(|bed, options| {
        let context = bed.new_context(bed.devices());
        let (queue, bytes) = (Queue::new(&context, bed.device(), &options).unwrap(), Bytes::host(&context, 8));
        let hold = bed.hold();
        let event = queue.track(bytes.fill(&[6]), &[]);
        assert_eq!((event.queue().as_ref(), event.queue_id()), (Some(&queue), Some(queue.id())));
        assert_eq!(event.context(), context);

        drop((context, queue));
        assert!(event.queue().is_none() && !is_complete(&event));
        hold.release();
        event.wait().unwrap();
        assert_eq!(bytes.read(), [6; 8]);

        drop(event);
        bed.if_monitored(|monitor| assert!(monitor.live_objects().is_empty()));
    });
}

#[test]
fn a_new_queue_is_never_mistaken_for_one_that_was_dropped() {
    in_each_controlled_mode(|bed, options| {
        for command in [Command::Marker, Command::Timestamp] {
            let old = queue(bed, options);
            let (event, id) = (old.track(command, &[]), old.id());
            old.finish().unwrap();
            drop(old);

            for _ in 0..2 {
                let new = queue(bed, options);
                let marker = new.marker(&[]).unwrap();
                assert!(new.id() != id && marker.queue_id() == Some(new.id()) && marker.queue().as_ref() == Some(&new));
                assert_eq!((event.queue(), event.queue_id()), (None, Some(id)));
                new.finish().unwrap();
            }
        }
    });
}

#[test]
fn the_last_release_waits_for_the_work_of_dropped_queues() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let (context, mut target) = (bed.new_context(bed.devices()), [0; 8]);
        let (queue, hold) = (Queue::new(&context, bed.device(), &options).unwrap(), bed.monitor().hold());
        (0..8).for_each(|at| {
            queue.run(Command::Copy { dst: &raw mut target[at], src: Bytes::holding(&context, &[9]).start, size: 1 });
        });
        drop(queue);

        std::thread::scope(|scope| {
            scope.spawn(|| drop(context));
            bed.monitor().wait_until_blocked(1);
            hold.release();
        });

        assert_eq!(target, [9; 8]);
    });
}

#[test]
fn a_raw_handle_counts_and_starts_with_the_embedders_word() {
    let bed = TestBed::new();
    let event = queue(&bed, QueueOptions::new()).marker(&[]).unwrap();
    event.set_tag(0x1234, 7);

    let raw = event.clone().into_raw();
    assert_eq!(event.reference_count(), 2);
    // SAFETY: The pointer is a live handle's, and is turned back once.
    let (word, back) = unsafe { (raw.cast::<usize>().read(), Event::from_raw(raw)) };

    assert_eq!((word, back.tag()), (0x1234, (0x1234, 7)));
    drop(back);
    assert_eq!(event.reference_count(), 1);
}

#[test]
fn with_caching_off_each_event_is_destroyed_once_it_is_done_with() {
    let bed = with_vars(SoftOptions::new(), &[("UR_L0_DISABLE_EVENTS_CACHING", "1")]);
    let queue = queue(&bed, QueueOptions::new());

    (0..10).for_each(|_| queue.marker(&[]).unwrap().wait().unwrap());

    assert_eq!(bed.monitor().calls_to("zeEventCreate"), 10);
    assert_eq!(bed.monitor().live(ObjectKind::Event), 0);
}

#[test]
fn low_power_waits_get_interrupt_based_events_where_the_driver_has_them() {
    use zectx_testkit::drivers::Profile::{Current, Old};

    for (profile, low_power) in [(Current, true), (Current, false), (Old, true)] {
        let bed = TestBed::soft(SoftOptions::new().profile(profile));
        let event = queue(&bed, QueueOptions::new().with_low_power_waits(low_power)).marker(&[]).unwrap();
        event.wait().unwrap();

        let pool = bed.monitor().pool_of(event.native().unwrap()).unwrap();
        assert_eq!((pool.interrupt_based, pool.counter_based), (low_power && profile == Current, profile == Current));
    }
}

#[test]
fn the_variables_choose_the_kind_of_list_and_event() {
    for (name, value, expected) in [
        ("UR_L0_MAX_NUMBER_OF_EVENTS_PER_EVENT_POOL", "0", (true, true, true, 256)),
        ("UR_L0_MAX_NUMBER_OF_EVENTS_PER_EVENT_POOL", "16", (true, true, true, 16)),
        ("UR_L0_USE_DRIVER_COUNTER_BASED_EVENTS", "0", (true, true, false, 256)),
        ("UR_L0_USE_DRIVER_INORDER_LISTS", "0", (true, false, false, 256)),
        ("UR_L0_USE_IMMEDIATE_COMMANDLISTS", "0", (false, true, true, 256)),
    ] {
        let bed = with_vars(SoftOptions::new(), &[(name, value)]);
        let event = queue(&bed, QueueOptions::new()).track(Bytes::host(bed.context(), 1).fill(&[1]), &[]);

        let pool = bed.monitor().pool_of(event.native().unwrap()).unwrap();
        let list = bed.monitor().last_used_list().unwrap();
        assert_eq!((list.immediate, list.in_order, pool.counter_based, pool.slots), expected, "{name}={value}");
    }
}
