//! Reusable events, events without a command, and those that the SYCL runtime releases too often.

use std::sync::mpsc::{Sender, channel};

use super::kernels::{another_module, program_of};
use super::queues::status;
use super::*;

fn reusable<D>(bed: &Bed<D>, flags: ur_exp_event_flags_t) -> ur_event_handle_t {
    make!(EventExp.pfnCreateExp(bed.context, bed.device, &ur_exp_event_desc_t { flags, ..Default::default() }))
}

fn signal(queue: ur_queue_handle_t, event: ur_event_handle_t) {
    let mut place = event;
    ok!(Enqueue.pfnEventsWaitWithBarrierExt(queue, null(), 0, null(), &mut place));
    assert_eq!(place, event);
}

fn references(event: ur_event_handle_t) -> u32 {
    info!(u32, Event.pfnGetInfo(event, UR_EVENT_INFO_REFERENCE_COUNT))
}

#[test]
fn a_reusable_event_is_finished_at_first_and_then_follows_its_last_barrier() {
    for flags in [0, UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE, UR_QUEUE_FLAG_SUBMISSION_BATCHED] {
        let bed = Bed::controlled();
        let (producer, consumer, event) = (bed.queue_on(bed.device, flags), bed.queue(), reusable(&bed, 0));
        let (from, to) = (bed.device_block(64), bed.device_block(64));

        for round in 1..4 {
            assert_eq!(status(event), UR_EVENT_STATUS_COMPLETE);
            let hold = bed.driver.hold();
            ok!(Event.pfnRelease(fill(producer, from, round, 64)));
            signal(producer, event);
            ok!(Enqueue.pfnUSMMemcpy(consumer, false, to, from, 64, 1, &event, null_mut()));
            assert_eq!(status(event), UR_EVENT_STATUS_SUBMITTED);
            hold.release();

            assert_eq!(read::<u8>(consumer, to, 64), [round; 64]);
            ok!(Event.pfnWait(1, &event));
        }
        assert_eq!(info!(ur_queue_handle_t, Event.pfnGetInfo(event, UR_EVENT_INFO_COMMAND_QUEUE)), producer);
        assert_eq!(info!(ur_context_handle_t, Event.pfnGetInfo(event, UR_EVENT_INFO_CONTEXT)), bed.context);
        ok!(Event.pfnRetain(event));
        assert_eq!(references(event), 2);
        [event; 2].into_iter().for_each(wait_and_release);
    }
}

#[test]
fn a_wait_keeps_the_barrier_that_the_event_stood_for() {
    let bed = Bed::with(SoftOptions::new().devices(2));
    let (slow, quick, event) = (bed.queue(), bed.queue_on(bed.devices[1], 0), reusable(&bed, 0));
    let (waiter, hold) = (bed.queue_on(bed.devices[1], 0), bed.driver.hold_device(bed.driver.device(0)));
    ok!(Event.pfnRelease(fill(slow, bed.device_block(8), 1, 8)));
    signal(slow, event);
    let after_slow = make!(Enqueue.pfnEventsWait(waiter, 1, &event));

    signal(quick, event);
    wait_and_release(event);

    assert_eq!(status(after_slow), UR_EVENT_STATUS_SUBMITTED);
    hold.release();
    wait_and_release(after_slow);
}

#[test]
fn a_reusable_event_has_times_if_it_or_its_queue_asks_for_them() {
    let bed = Bed::new();
    let (plain, profiled) = (bed.queue(), bed.queue_on(bed.device, UR_QUEUE_FLAG_PROFILING_ENABLE));
    let (timed, untimed) = (reusable(&bed, UR_EXP_EVENT_FLAG_ENABLE_PROFILING), reusable(&bed, 0));
    let end = UR_PROFILING_INFO_COMMAND_END;
    let ask = |event| ur!(Event.pfnGetProfilingInfo(event, end, 0, null_mut(), &mut 0));
    let time_on = |queue, event| {
        wait_and_release(fill(queue, bed.device_block(8), 1, 8));
        signal(queue, event);
        ok!(Event.pfnWait(1, &event));
        info!(u64, Event.pfnGetProfilingInfo(event, end))
    };
    signal(plain, untimed);
    assert_eq!([timed, untimed].map(ask), [UR_RESULT_ERROR_PROFILING_INFO_NOT_AVAILABLE; 2]);
    bed.driver.set_clock(1000, 50);

    let times = [time_on(plain, timed), time_on(plain, timed), time_on(profiled, untimed)];

    assert!(times[0] < times[1] && times[1] < times[2], "{times:?}");
    [timed, untimed].into_iter().for_each(wait_and_release);
}

#[test]
fn a_reusable_events_callback_gets_its_handle() {
    unsafe extern "C" fn report(event: ur_event_handle_t, _: ur_execution_info_t, sender: *mut c_void) {
        // SAFETY: The test hands a boxed sender over.
        unsafe { Box::from_raw(sender.cast::<Sender<(usize, u32)>>()) }.send((event.addr(), status(event))).unwrap();
    }
    let bed = Bed::new();
    let (event, hold, (sender, receiver)) = (reusable(&bed, 0), bed.driver.hold(), channel::<(usize, u32)>());
    signal(bed.queue(), event);

    ok!(Event.pfnSetCallback(event, UR_EXECUTION_INFO_COMPLETE, Some(report), Box::into_raw(Box::new(sender)).cast()));
    ok!(Event.pfnRelease(event));
    hold.release();

    assert_eq!(receiver.recv(), Ok((event.addr(), UR_EVENT_STATUS_COMPLETE)));
    // The callback's thread may hold the context for a moment longer.
    bed.driver.allow_leaks();
}

#[test]
fn a_commands_event_can_be_signalled_again_and_a_released_one_is_replaced() {
    let bed = Bed::controlled();
    let (queue, block) = (bed.queue(), bed.device_block(8));
    let mut place = fill(queue, block, 1, 8);
    ok!(Event.pfnWait(1, &place));
    let hold = bed.driver.hold();
    ok!(Enqueue.pfnUSMFill(queue, block, 1, b"2".as_ptr().cast(), 8, 0, null(), null_mut()));

    signal(queue, place);

    assert_eq!((status(place), references(place)), (UR_EVENT_STATUS_SUBMITTED, 1));
    hold.release();
    wait_and_release(place);
    ok!(Enqueue.pfnEventsWaitWithBarrierExt(queue, null(), 0, null(), &mut place));
    assert_eq!(references(place), 1);
    wait_and_release(place);
}

#[test]
fn an_event_for_other_processes_is_refused() {
    let (bed, mut place) = (Bed::anywhere(), null_mut());
    let shared = ur_exp_event_desc_t { flags: UR_EXP_EVENT_FLAG_IPC_EXP, ..Default::default() };
    let refused = ur!(EventExp.pfnCreateExp(bed.context, bed.device, &shared, &mut place));
    assert_eq!(refused, UR_RESULT_ERROR_UNSUPPORTED_FEATURE);
}

#[test]
fn a_null_native_handle_gives_a_finished_event_while_the_device_is_busy() {
    let bed = Bed::controlled();
    let (queue, block, _hold) = (bed.queue(), bed.device_block(8), bed.driver.hold());
    ok!(Event.pfnRelease(fill(queue, block, 1, 8)));

    let event = make!(Event.pfnCreateWithNativeHandle(0, bed.context, null()));

    assert_eq!(status(event), UR_EVENT_STATUS_COMPLETE);
    assert_ne!(make!(Event.pfnGetNativeHandle(event)), 0_usize);
    ok!(Event.pfnRelease(event));
}

#[test]
fn an_event_without_times_says_so_before_it_looks_at_the_pointers() {
    let bed = Bed::anywhere();
    let block = bed.device_block(8);
    let ask = |flags| {
        let event = fill(bed.queue_on(bed.device, flags), block, 1, 8);
        let code = ur!(Event.pfnGetProfilingInfo(event, UR_PROFILING_INFO_COMMAND_QUEUED, 0, null_mut(), null_mut()));
        wait_and_release(event);
        code
    };

    assert_eq!(ask(0), UR_RESULT_ERROR_PROFILING_INFO_NOT_AVAILABLE);
    assert_eq!(ask(UR_QUEUE_FLAG_PROFILING_ENABLE), UR_RESULT_ERROR_INVALID_NULL_POINTER);
}

fn program_with_a_global(bed: &Bed) -> ur_program_handle_t {
    let program = program_of(bed, &another_module());
    ok!(Program.pfnBuild(bed.context, program, null()));
    program
}

/// Sets up a `device_global` as the SYCL runtime does, and gives the events of the copy and of the write.
fn set_up_a_global(bed: &Bed, queue: ur_queue_handle_t, program: ur_program_handle_t) -> [ur_event_handle_t; 2] {
    static FIRST_VALUE: u64 = 7;
    let (value, name) = ((&raw const FIRST_VALUE).cast(), c"address".as_ptr());
    let copy = make!(Enqueue.pfnUSMMemcpy(queue, false, bed.device_block(8), value, 8, 0, null()));
    ok!(Event.pfnRetain(copy));
    [copy, make!(Enqueue.pfnDeviceGlobalVariableWrite(queue, program, name, false, 8, 0, value, 0, null()))]
}

#[test]
fn the_events_that_set_up_a_device_global_survive_surplus_releases() {
    let bed = Bed::new();
    let (queue, program, block) =
        (make!(Queue.pfnCreate(bed.context, bed.device, null())), program_with_a_global(&bed), bed.device_block(8));
    let events = set_up_a_global(&bed, queue, program);
    assert_eq!(events.map(references), [2, 1]);

    for _ in 0..3 {
        events.into_iter().for_each(|event| ok!(Event.pfnRelease(event)));
        // These would take over the records of events that had ended.
        for other in (0..300).map(|_| fill(queue, block, 1, 8)) {
            assert!(!events.contains(&other));
            wait_and_release(other);
        }
    }
    ok!(Queue.pfnRelease(queue));
    ok!(Program.pfnRelease(program));

    ok!(Enqueue.pfnEventsWait(bed.queue(), 2, events.as_ptr(), null_mut()));
    assert_eq!(events.map(status), [UR_EVENT_STATUS_COMPLETE; 2]);
    let kinds = events.map(|event| info!(u32, Event.pfnGetInfo(event, UR_EVENT_INFO_COMMAND_TYPE)));
    assert_eq!(kinds, [UR_COMMAND_USM_MEMCPY, UR_COMMAND_DEVICE_GLOBAL_VARIABLE_WRITE]);
}

#[test]
fn later_writes_to_a_global_keep_no_events() {
    let bed = Bed::new();
    let (queue, program) = (bed.queue(), program_with_a_global(&bed));

    for _ in 0..2000 {
        let [copy, write] = set_up_a_global(&bed, queue, program);
        [copy, copy, write].into_iter().for_each(wait_and_release);
    }

    assert!(bed.driver.live(zectx_drivers::ObjectKind::Event) < 1000);
    ok!(Program.pfnRelease(program));
}
