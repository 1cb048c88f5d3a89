use std::ptr::{null, null_mut};

use level_zero_sys::*;

use crate::rig::{FOREVER, Rig};

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn waits_appended_before_their_signals_hold_a_chain_of_lists_until_the_host_signals() {
    let rig = Rig::new();
    let events = [(); 41].map(|()| rig.event());
    let memory = [(); 41].map(|()| rig.on_device(64));
    // More lists than the GPU has hardware queues, last first.
    for link in (1..41).rev() {
        rig.copy(rig.immediate(), memory[link], memory[link - 1], 64, events[link], &[events[link - 1]]);
    }
    let list = rig.immediate();
    rig.fill(list, memory[0], &[7], 64, null_mut(), &[]);
    ze!(rig, zeCommandListHostSynchronize(list, FOREVER));
    assert_eq!(attempt!(rig, zeEventHostSynchronize(events[40], 1_000_000)), ZE_RESULT_NOT_READY);

    ze!(rig, zeEventHostSignal(events[0]));

    ze!(rig, zeEventHostSynchronize(events[40], 60_000_000_000));
    assert_eq!(rig.read(list, memory[40], 64), [7; 64]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_plain_event_stays_signalled_until_the_host_or_a_list_resets_it() {
    let rig = Rig::new();
    let (list, event) = (rig.immediate(), rig.event());
    let is_signalled = || {
        ze!(rig, zeCommandListHostSynchronize(list, FOREVER));
        rig.is_signalled(event)
    };
    assert!(!is_signalled());
    ze!(rig, zeCommandListAppendSignalEvent(list, event));
    assert!(is_signalled());
    ze!(rig, zeEventHostReset(event));
    assert!(!is_signalled());
    ze!(rig, zeEventHostSignal(event));
    assert!(is_signalled());
    ze!(rig, zeCommandListAppendEventReset(list, event));
    assert!(!is_signalled());
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_wait_on_a_counter_based_event_keeps_the_append_that_it_saw() {
    let rig = Rig::new();
    let [producer, consumer, other] = [(); 3].map(|()| rig.immediate());
    let (gate, counter, [from, to]) = (rig.event(), rig.counter_event(), [(); 2].map(|()| rig.on_device(64)));
    assert!(rig.is_signalled(counter));
    rig.fill(producer, from, &[9], 64, counter, &[gate]);
    rig.copy(consumer, to, from, 64, null_mut(), &[counter]);

    ze!(rig, zeCommandListAppendSignalEvent(other, counter));
    ze!(rig, zeEventHostSynchronize(counter, FOREVER));
    ze!(rig, zeEventDestroy(counter));

    assert_eq!(attempt!(rig, zeCommandListHostSynchronize(consumer, 0)), ZE_RESULT_NOT_READY);
    ze!(rig, zeEventHostSignal(gate));
    assert_eq!(rig.read(consumer, to, 64), [9; 64]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_run_of_a_regular_list_sets_its_fence_and_counter_based_event_afresh() {
    let rig = Rig::new();
    let queue = ze!(rig, zeCommandQueueCreate(rig.context, rig.device, &Default::default()), ..);
    let fence = ze!(rig, zeFenceCreate(queue, &Default::default()), ..);
    let (mut list, gate, done, memory) = (rig.regular(), rig.event(), rig.counter_event(), rig.on_device(64));
    rig.fill(list, memory, &[3], 64, done, &[gate]);
    assert_eq!(
        attempt!(rig, zeCommandQueueExecuteCommandLists(queue, 1, &mut list, fence)),
        ZE_RESULT_ERROR_INVALID_ARGUMENT
    );
    ze!(rig, zeCommandListClose(list));

    for _ in 0..2 {
        ze!(rig, zeCommandQueueExecuteCommandLists(queue, 1, &mut list, fence));
        assert_eq!(attempt!(rig, zeFenceQueryStatus(fence)), ZE_RESULT_NOT_READY);
        assert!(!rig.is_signalled(done));
        ze!(rig, zeEventHostSignal(gate));
        ze!(rig, zeFenceHostSynchronize(fence, FOREVER));
        assert!(rig.is_signalled(done));
        ze!(rig, zeFenceReset(fence));
        ze!(rig, zeEventHostReset(gate));
    }
    assert_eq!(rig.read(rig.immediate(), memory, 64), [3; 64]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_commands_times_and_written_timestamps_lie_between_the_clock_readings_around_them() {
    let rig = Rig::new();
    let (list, memory) = (rig.immediate(), rig.on_device(256 << 20));
    let event = rig.event_of(ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP, null());
    let clock = || -> u64 { ze!(rig, zeDeviceGetGlobalTimestamps(rig.device, &mut 0), ..) };
    let mut on_host = 0u64;

    let before = clock();
    rig.fill(list, memory, &[1], 256 << 20, event, &[]);
    ze!(rig, zeCommandListAppendWriteGlobalTimestamp(list, memory.cast(), null_mut(), 0, null_mut()));
    ze!(rig, zeCommandListAppendWriteGlobalTimestamp(list, &mut on_host, null_mut(), 0, null_mut()));
    let on_device = u64::from_ne_bytes(rig.read(list, memory, 8).try_into().unwrap());

    let times: ze_kernel_timestamp_result_t = ze!(rig, zeEventQueryKernelTimestamp(event), ..);
    let order = [before, times.global.kernelStart, times.global.kernelEnd, on_device, on_host, clock()];
    assert!(order.is_sorted() && order[1] < order[2], "{order:?}");
}
