//! Driver calls that fail, and devices that are lost.

use std::sync::mpsc;
use std::thread;

use ur_context::level_zero::sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY as REFUSED;
use ur_context::{Command, Context, ErrorKind, Place, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Profile, SoftOptions};

use crate::support::*;

#[test]
fn a_refused_command_does_not_run_and_leaves_the_queue_usable() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let (queue, source, target) =
            (queue(bed, options), Bytes::holding(bed.context(), &[1]), Bytes::host(bed.context(), 24));
        for at in (0..24).step_by(3) {
            bed.monitor().fail_every_call("zeCommandListAppendMemoryCopy", REFUSED);
            let error = queue.try_run(target.part(at, 1).copy_from(source), &[]).unwrap_err();
            assert!(error.to_string().contains("zeCommandListAppendMemoryCopy"), "{error}");
            queue.try_track(target.part(at + 1, 1).copy_from(source), &[]).unwrap_err();

            bed.monitor().clear_faults();
            queue.track(target.part(at + 2, 1).copy_from(source), &[]).wait().unwrap();
        }
        queue.finish().unwrap();
        assert_eq!(target.read(), [0, 0, 1].repeat(8));
    });
}

#[test]
fn a_refused_batch_keeps_its_commands_for_the_next_try() {
    for call in ["zeCommandListClose", "zeCommandQueueExecuteCommandLists"] {
        for bed in soft_beds(&SoftOptions::new()) {
            let (queue, bytes) = (queue(&bed, batched()), Bytes::host(bed.context(), 3));
            bed.monitor().fail_every_call(call, REFUSED);
            let accepted = queue.track(bytes.part(0, 1).fill(&[1]), &[]);

            let refusals =
                [queue.try_run(bytes.part(1, 1).fill(&[2]), &[]), queue.flush(), accepted.wait(), queue.finish()];
            assert!(
                refusals.iter().all(|refusal| refusal.as_ref().is_err_and(|error| error.to_string().contains(call)))
            );

            bed.monitor().clear_faults();
            queue.track(bytes.part(2, 1).fill(&[3]), &[]).wait().unwrap();
            assert_eq!(bytes.read(), [1, 0, 3]);
        }
    }
}

#[test]
fn teardown_ends_and_leaks_nothing_if_a_batch_is_refused_for_good() {
    let bed = TestBed::soft(SoftOptions::new());
    let context = bed.new_context(bed.devices());
    let queue = Queue::new(&context, bed.device(), &batched()).unwrap();
    queue.run(Command::Barrier);
    bed.monitor().fail_every_call("zeCommandQueueExecuteCommandLists", REFUSED);
    queue.marker(&[]).unwrap();

    drop((queue, context));

    assert!(bed.monitor().live_objects().is_empty());
}

#[test]
fn a_failed_fence_query_or_event_reset_is_reported() {
    for (call, options) in [("zeFenceHostSynchronize", batched()), ("zeEventHostReset", QueueOptions::new())] {
        let bed = TestBed::soft(SoftOptions::new().profile(Profile::Old));
        let queue = queue(&bed, options);
        queue.marker(&[]).unwrap().wait().unwrap();

        bed.monitor().fail_call(call, 1, REFUSED);

        assert!(queue.marker(&[]).unwrap_err().to_string().contains(call));
        queue.marker(&[]).unwrap().wait().unwrap();
    }
}

#[test]
fn a_waiter_reports_a_gate_that_the_driver_will_not_open() {
    let bed = TestBed::soft(SoftOptions::new());
    let (exposed, (sender, receiver)) = (queue(&bed, QueueOptions::new()), mpsc::channel::<()>());
    exposed.native().unwrap();
    bed.monitor().fail_every_call("zeEventHostSignal", REFUSED);
    let task = queue(&bed, QueueOptions::new()).host_callback(&[], move || assert!(receiver.recv().is_err())).unwrap();
    let event = exposed.marker(&[task]).unwrap();
    drop(sender);

    assert!(event.wait().unwrap_err().to_string().contains("zeEventHostSignal"));

    bed.monitor().clear_faults();
    event.wait().unwrap();
}

#[test]
fn a_lost_device_wakes_every_waiter_and_teardown_ends() {
    in_each_soft_mode(SoftOptions::new().devices(2), |bed, options| {
        let (first, second) = (queue_on(bed, 0, options), queue_on(bed, 1, options));
        let (sender, receiver) = mpsc::channel();
        let _hold = bed.monitor().hold();
        let held = first.marker(&[]).unwrap();
        let bridged = second.marker(std::slice::from_ref(&held)).unwrap();
        let callback = first
            .host_callback(std::slice::from_ref(&held), || unreachable!("the work before it never finishes"))
            .unwrap();
        held.on_complete(move |outcome| sender.send(outcome).unwrap()).unwrap();

        let outcomes = thread::scope(|scope| {
            let waiters = [
                scope.spawn(|| held.wait()),
                scope.spawn(|| bridged.wait()),
                scope.spawn(|| callback.wait()),
                scope.spawn(|| first.finish()),
            ];
            bed.monitor().wait_until_blocked(1);
            bed.monitor().lose_device();
            waiters.map(|waiter| waiter.join().unwrap())
        });

        let later = [receiver.recv().unwrap(), held.wait(), first.finish(), second.is_empty().map(drop)];
        for outcome in outcomes.into_iter().chain(later) {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::DeviceLost);
        }
    });
}

/// Takes six bytes on a tour of every way to submit, and gives them back.
fn tour(context: &Context, options: QueueOptions) -> Result<Vec<u8>> {
    let [near, far] = [&context.devices()[0], &context.devices()[1]];
    let (first, second) =
        (Queue::new(context, near, &options)?, Queue::new(context, near, &options.with_profiling(true))?);
    let (third, host) = (Queue::new(context, far, &options)?, Bytes::at(context, Place::Host, 6)?);
    let [a, b] = [Bytes::at(context, Place::Device(near), 6)?, Bytes::at(context, Place::Device(far), 6)?];

    let mut last = first.try_track(a.fill(&[1, 2, 3]), &[])?;
    last = second.try_track(a.part(0, 1).fill(&[9]), &[last])?;
    last.wait()?;
    last.profile()?;
    last = first.try_track(b.copy_from(a), &[last])?;
    last = third.try_track(host.copy_from(b), &[last])?;
    last = first.host_callback(&[last], move || host.part(1, 1).write(&[8]))?;
    first.try_run(a.copy_from(host), &[last])?;
    first.try_run(Command::Barrier, &[])?;
    first.timestamp(&[])?;
    first.finish()?;
    // SAFETY: Both ranges have six bytes, and all other work on them has finished.
    unsafe { context.copy_now(near, host.start, a.start, 6) }?;
    Ok(host.read())
}

/// Strikes at the first driver call of the tour, then at the second, and so on until a run ends before the strike.
fn strike_each_call(strike: impl Fn(&TestBed, u64) + Sync) {
    thread::scope(|scope| {
        for (options, profile) in
            queue_kinds().into_iter().flat_map(|kind| [(kind, Profile::Current), (kind, Profile::Old)])
        {
            let strike = &strike;
            scope.spawn(move || {
                for nth in 1.. {
                    let bed =
                        with_vars(SoftOptions::new().devices(2).profile(profile), &[("UR_L0_USE_COPY_ENGINE", "1")]);
                    let context = bed.new_context(bed.devices());
                    strike(&bed, nth);
                    let outcome = tour(&context, options);
                    drop(context);

                    let (struck, case) =
                        (bed.monitor().faults_struck(), format!("call {nth}, {profile:?}, {options:?}"));
                    assert_eq!(
                        (bed.monitor().breaches(), bed.monitor().live_objects().len()),
                        (vec![], 0),
                        "{struck:?} {case}"
                    );
                    match outcome {
                        Ok(bytes) => assert_eq!(bytes, [9, 8, 3, 1, 2, 3], "{struck:?} {case}"),
                        Err(error) => assert!(!struck.is_empty(), "{error} {case}"),
                    }
                    if struck.is_empty() {
                        return assert!(nth > 50);
                    }
                }
            });
        }
    });
}

#[test]
fn whichever_call_fails_there_is_an_error_or_the_right_bytes() {
    strike_each_call(|bed, nth| bed.monitor().fail_any_call(nth, REFUSED));
}

#[test]
fn wherever_the_device_is_lost_there_is_an_error_or_the_right_bytes() {
    strike_each_call(|bed, nth| bed.monitor().lose_device_at(nth));
}

/// Intel's driver can block for ever in such an append.
#[test]
fn no_queue_appends_to_a_device_once_one_has_found_it_lost() {
    in_each_soft_mode(SoftOptions::new(), |bed, options| {
        let (queues, bytes) = ([0, 0].map(|device| queue_on(bed, device, options)), Bytes::host(bed.context(), 16));
        let copy = || bytes.part(0, 8).copy_from(bytes.part(8, 8));
        queues.iter().for_each(|queue| drop(queue.track(copy(), &[]).wait()));
        let _hold = bed.monitor().hold();
        queues.iter().for_each(|queue| drop(queue.track(copy(), &[])));
        bed.monitor().lose_device();
        assert!(queues[0].finish().is_err());
        let appends = bed.monitor().calls_to("zeCommandListAppendMemoryCopy");

        assert!(queues.iter().all(|queue| queue.try_track(copy(), &[]).is_err()));

        assert_eq!(bed.monitor().calls_to("zeCommandListAppendMemoryCopy"), appends);
    });
}
