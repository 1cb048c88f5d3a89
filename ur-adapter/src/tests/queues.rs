//! Queues, commands on unified shared memory, and events.

use std::sync::mpsc::{Sender, channel};

use zectx_drivers::{ObjectKind, Profile};

use super::*;

const OUT_OF_ORDER: u32 = UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE;
const BATCHED: u32 = UR_QUEUE_FLAG_SUBMISSION_BATCHED;

pub(super) fn status(event: ur_event_handle_t) -> ur_event_status_t {
    info!(u32, Event.pfnGetInfo(event, UR_EVENT_INFO_COMMAND_EXECUTION_STATUS))
}

#[test]
fn commands_follow_their_wait_lists_and_barriers_in_every_mode() {
    for bed in [Bed::anywhere(), Bed::of(SoftDriver::new(SoftOptions::new().profile(Profile::Old)).into())] {
        for flags in [0, OUT_OF_ORDER, BATCHED, OUT_OF_ORDER | BATCHED] {
            let (queue, from, to) = (bed.queue_on(bed.device, flags), bed.device_block(96), bed.device_block(96));
            let filled = make!(Enqueue.pfnUSMFill(queue, from, 3, b"abc".as_ptr().cast(), 96, 0, null()));
            ok!(Enqueue.pfnUSMMemcpy(queue, false, to, from, 96, 1, &filled, null_mut()));
            ok!(Enqueue.pfnEventsWaitWithBarrier(queue, 0, null(), null_mut()));

            assert_eq!(read::<u8>(queue, to, 96), b"abc".repeat(32));
            ok!(Event.pfnRelease(filled));
        }
    }
}

#[test]
fn bad_commands_get_the_specifications_codes() {
    let bed = Bed::anywhere();
    let (queue, block) = (bed.queue(), bed.device_block(64));
    let copy =
        |dst, size, count, waits| ur!(Enqueue.pfnUSMMemcpy(queue, false, dst, block, size, count, waits, null_mut()));
    let fill = |pattern, size| {
        ur!(Enqueue.pfnUSMFill(queue, block, pattern, [0_u8; 8].as_ptr().cast(), size, 0, null(), null_mut()))
    };

    assert_eq!(copy(null_mut(), 8, 0, null()), UR_RESULT_ERROR_INVALID_NULL_POINTER);
    assert_eq!(copy(block, 65, 0, null()), UR_RESULT_ERROR_INVALID_SIZE);
    for (count, waits) in [(1, null()), (1, &null_mut() as *const _)] {
        assert_eq!(copy(block, 8, count, waits), UR_RESULT_ERROR_INVALID_EVENT_WAIT_LIST);
    }
    assert_eq!([fill(0, 8), fill(8, 4), fill(4, 6), fill(1, 65)], [UR_RESULT_ERROR_INVALID_SIZE; 4]);
    assert_eq!(ur!(Enqueue.pfnUSMPrefetch(queue, block, 65, 0, 0, null(), null_mut())), UR_RESULT_ERROR_INVALID_SIZE);
    assert_eq!(ur!(Event.pfnWait(1, null())), UR_RESULT_ERROR_INVALID_NULL_POINTER);
    let both = ur_queue_properties_t { flags: BATCHED | UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE, ..Default::default() };
    assert_eq!(
        ur!(Queue.pfnCreate(bed.context, bed.device, &both, &mut null_mut())),
        UR_RESULT_ERROR_INVALID_QUEUE_PROPERTIES
    );
}

#[test]
fn an_event_knows_its_queue_context_command_count_and_status() {
    let bed = Bed::controlled();
    let (queue, block, hold) = (bed.queue(), bed.device_block(64), bed.driver.hold());
    let is_empty = || info!(u8, Queue.pfnGetInfo(queue, UR_QUEUE_INFO_EMPTY));
    let event = fill(queue, block, 1, 64);
    ok!(Event.pfnRetain(event));

    assert_eq!(info!(ur_queue_handle_t, Event.pfnGetInfo(event, UR_EVENT_INFO_COMMAND_QUEUE)), queue);
    assert_eq!(info!(ur_context_handle_t, Event.pfnGetInfo(event, UR_EVENT_INFO_CONTEXT)), bed.context);
    assert_eq!(info!(u32, Event.pfnGetInfo(event, UR_EVENT_INFO_COMMAND_TYPE)), UR_COMMAND_USM_FILL);
    assert_eq!(info!(u32, Event.pfnGetInfo(event, UR_EVENT_INFO_REFERENCE_COUNT)), 2);
    assert_eq!((status(event), is_empty()), (UR_EVENT_STATUS_SUBMITTED, 0));
    hold.release();
    wait_and_release(event);
    assert_eq!((status(event), is_empty()), (UR_EVENT_STATUS_COMPLETE, 1));
    ok!(Event.pfnRelease(event));
}

#[test]
fn profiling_is_in_nanoseconds_on_the_devices_clock_and_needs_the_flag() {
    let bed = Bed::with(SoftOptions::new().timer_frequency(10_000_000));
    bed.driver.set_clock(1000, 50);
    let (plain, block) = (bed.queue(), bed.device_block(64));
    let time = |event, name| info!(u64, Event.pfnGetProfilingInfo(event, name));
    let mut before = 0;
    ok!(Device.pfnGetGlobalTimestamps(bed.device, &mut before, null_mut()));

    let timed = fill(bed.queue_on(bed.device, UR_QUEUE_FLAG_PROFILING_ENABLE), block, 1, 64);
    ok!(Event.pfnWait(1, &timed));
    let stamp = make!(EnqueueExp.pfnTimestampRecordingExp(plain, true, 0, null()));
    let untimed = fill(plain, block, 1, 64);

    let (start, end) = (UR_PROFILING_INFO_COMMAND_START, UR_PROFILING_INFO_COMMAND_END);
    assert_eq!([before, time(timed, start), time(timed, end), time(stamp, end)], [100_000, 100_000, 105_000, 105_000]);
    assert!(time(timed, UR_PROFILING_INFO_COMMAND_SUBMIT) <= time(timed, start));
    let refused = ur!(Event.pfnGetProfilingInfo(untimed, end, 0, null_mut(), &mut 0));
    assert_eq!(refused, UR_RESULT_ERROR_PROFILING_INFO_NOT_AVAILABLE);
    [timed, stamp, untimed].into_iter().for_each(wait_and_release);
}

#[test]
fn a_host_task_runs_between_its_neighbours() {
    unsafe extern "C" fn double(byte: *mut c_void) {
        // SAFETY: The test passes host memory that no command touches meanwhile.
        unsafe { *byte.cast::<u8>() *= 2 };
    }
    let bed = Bed::anywhere();
    let (queue, block) = (bed.queue(), make!(USM.pfnHostAlloc(bed.context, null(), null_mut(), 1)));

    ok!(Event.pfnRelease(fill(queue, block, 21, 1)));
    ok!(EnqueueExp.pfnHostTaskExp(queue, Some(double), block, null(), 0, null(), null_mut()));

    assert_eq!(read::<u8>(queue, block, 1), [42]);
}

#[test]
fn an_events_callback_runs_after_its_completion_and_its_release() {
    unsafe extern "C" fn report(event: ur_event_handle_t, _: ur_execution_info_t, sender: *mut c_void) {
        // SAFETY: The test hands a boxed sender over.
        unsafe { Box::from_raw(sender.cast::<Sender<u32>>()) }.send(status(event)).unwrap();
    }
    let bed = Bed::controlled();
    let (queue, block, hold, (sender, receiver)) =
        (bed.queue(), bed.device_block(8), bed.driver.hold(), channel::<u32>());
    let event = fill(queue, block, 1, 8);

    ok!(Event.pfnSetCallback(event, UR_EXECUTION_INFO_COMPLETE, Some(report), Box::into_raw(Box::new(sender)).cast()));
    ok!(Event.pfnRelease(event));
    assert!(receiver.try_recv().is_err());
    hold.release();

    assert_eq!(receiver.recv(), Ok(UR_EVENT_STATUS_COMPLETE));
    // The callback's thread may hold the context for a moment longer.
    bed.driver.allow_leaks();
}

#[test]
fn a_two_dimensional_copy_honours_both_pitches() {
    let bed = Bed::anywhere();
    let (from, mut to) = (*b"ab..cd..ef..", [b'-'; 9]);

    ok!(Enqueue.pfnUSMMemcpy2D(
        bed.queue(),
        true,
        to.as_mut_ptr().cast(),
        3,
        from.as_ptr().cast(),
        4,
        2,
        3,
        0,
        null(),
        null_mut()
    ));

    assert_eq!(&to, b"ab-cd-ef-");
}

#[test]
fn prefetch_and_every_advice_are_accepted_for_shared_memory() {
    let bed = Bed::new();
    let queue = bed.queue();
    let block: *mut c_void = make!(USM.pfnSharedAlloc(bed.context, bed.device, null(), null_mut(), 4096));

    wait_and_release(make!(Enqueue.pfnUSMPrefetch(
        queue,
        block,
        4096,
        UR_USM_MIGRATION_FLAG_HOST_TO_DEVICE,
        0,
        null()
    )));
    for advice in (0..32).map(|bit| 1 << bit).filter(|advice| advice & UR_USM_ADVICE_FLAGS_MASK == 0) {
        wait_and_release(make!(Enqueue.pfnUSMAdvise(queue, block, 4096, advice)));
    }

    assert_eq!(bed.driver.calls_to("zeCommandListAppendMemoryPrefetch"), 1);
    assert!(bed.driver.calls_to("zeCommandListAppendMemAdvise") >= 8);
}

#[test]
fn a_hint_about_no_bytes_is_accepted_and_not_passed_on() {
    let bed = Bed::new();
    let (queue, block) = (bed.queue(), bed.device_block(64));

    wait_and_release(make!(Enqueue.pfnUSMPrefetch(queue, block, 0, 0, 0, null())));
    wait_and_release(make!(Enqueue.pfnUSMAdvise(queue, block, 0, UR_USM_ADVICE_FLAG_SET_READ_MOSTLY)));

    let hints = ["zeCommandListAppendMemoryPrefetch", "zeCommandListAppendMemAdvise"];
    assert_eq!(hints.map(|call| bed.driver.calls_to(call)), [0; 2]);
}

#[test]
fn borrowed_native_queues_and_events_work_and_stay_their_owners() {
    for (flags, immediate) in [(UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE, 1), (BATCHED, 0)] {
        let bed = Bed::new();
        let (owner, block, mut kind) = (bed.queue_on(bed.device, flags), bed.device_block(8), -1_i32);
        let stype = UR_STRUCTURE_TYPE_QUEUE_NATIVE_DESC;
        let mut description = ur_queue_native_desc_t { stype, pNativeData: (&raw mut kind).cast(), pNext: null() };
        let native = make!(Queue.pfnGetNativeHandle(owner, &mut description));
        assert_eq!(kind, immediate);
        let properties = ur_queue_native_properties_t { pNext: (&raw mut description).cast(), ..Default::default() };

        let queue = make!(Queue.pfnCreateWithNativeHandle(native, bed.context, bed.device, &properties));
        let event = fill(queue, block, 4, 8);
        let wrapper =
            make!(Event.pfnCreateWithNativeHandle(make!(Event.pfnGetNativeHandle(event)), bed.context, null()));
        assert_eq!(info!(ur_context_handle_t, Event.pfnGetInfo(wrapper, UR_EVENT_INFO_CONTEXT)), bed.context);
        let events = bed.driver.live(ObjectKind::Event);
        wait_and_release(wrapper);
        assert_eq!(bed.driver.live(ObjectKind::Event), events);
        wait_and_release(event);
        ok!(Queue.pfnRelease(queue));

        assert_eq!(read::<u8>(owner, block, 8), [4; 8]);
    }
}

#[test]
fn a_queue_is_not_empty_while_the_callers_own_work_on_its_list_runs() {
    let bed = Bed::new();
    let (owner, block) = (bed.queue(), bed.device_block(8));
    let native = make!(Queue.pfnGetNativeHandle(owner, null_mut()));
    let is_empty = || info!(u8, Queue.pfnGetInfo(owner, UR_QUEUE_INFO_EMPTY)) != 0;
    ok!(Queue.pfnFinish(owner));
    let (outsider, hold) =
        (make!(Queue.pfnCreateWithNativeHandle(native, bed.context, bed.device, null())), bed.driver.hold());

    let event = fill(outsider, block, 1, 8);

    assert!(!is_empty());
    hold.release();
    wait_and_release(event);
    bed.driver.wait_until_idle();
    assert!(is_empty());
    ok!(Queue.pfnRelease(outsider));
}

#[test]
fn a_lost_device_is_reported_and_everything_can_still_be_released() {
    let bed = Bed::controlled();
    let (queue, block, _hold) = (bed.queue(), bed.device_block(8), bed.driver.hold());
    let event = fill(queue, block, 1, 8);

    bed.driver.lose_device();

    assert_eq!(ur!(Event.pfnWait(1, &event)), UR_RESULT_ERROR_DEVICE_LOST);
    assert_eq!(ur!(Queue.pfnFinish(queue)), UR_RESULT_ERROR_DEVICE_LOST);
    ok!(Event.pfnRelease(event));
}

#[test]
fn a_native_handle_goes_back_in_without_a_descriptor_in_every_mode() {
    let bed = Bed::anywhere();
    let block = bed.device_block(8);
    for (flags, byte) in [0, OUT_OF_ORDER, BATCHED, OUT_OF_ORDER | BATCHED].into_iter().zip(1..) {
        let owner = bed.queue_on(bed.device, flags);
        let native = make!(Queue.pfnGetNativeHandle(owner, null_mut()));

        for properties in [null(), &ur_queue_native_properties_t::default() as *const _] {
            let queue = make!(Queue.pfnCreateWithNativeHandle(native, bed.context, bed.device, properties));
            wait_and_release(fill(queue, block, byte, 8));
            ok!(Queue.pfnRelease(queue));
        }

        assert_eq!(read::<u8>(owner, block, 8), [byte; 8]);
    }
}

#[test]
fn a_wait_on_several_events_submits_all_their_batches_before_it_blocks() {
    let bed = Bed::new();
    let (batched, hold) = (bed.queue_on(bed.device, BATCHED), bed.driver.hold());
    // The first command of an idle queue goes at once, and the second stays in an open batch.
    let events = [bed.queue(), batched, batched].map(|queue| fill(queue, bed.device_block(8), 1, 8));
    let driver = &bed.driver;

    let submitted = std::thread::scope(|scope| {
        let observer = scope.spawn(move || {
            driver.wait_until_blocked(1);
            let submitted = driver.calls_to("zeCommandQueueExecuteCommandLists");
            hold.release();
            submitted
        });
        ok!(Event.pfnWait(3, events.as_ptr()));
        observer.join().unwrap()
    });

    assert_eq!(submitted, 2);
    events.into_iter().for_each(wait_and_release);
}

#[test]
fn the_last_release_of_a_queue_waits_for_its_work_but_not_for_ever() {
    let bed = Bed::controlled();
    let block = bed.device_block(8);
    let (queue, hold) = (make!(Queue.pfnCreate(bed.context, bed.device, null())), bed.driver.hold());
    let (event, start) = (fill(queue, block, 1, 8), std::time::Instant::now());

    ok!(Queue.pfnRelease(queue));

    assert!(start.elapsed() >= crate::queue::LONGEST_RELEASE);
    assert_ne!(status(event), UR_EVENT_STATUS_COMPLETE);
    hold.release();
    wait_and_release(event);
}
