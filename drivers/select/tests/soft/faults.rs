//! Injected failures and the loss of the device.

use std::thread;

use level_zero_sys::*;

use crate::rig::*;

#[test]
fn the_nth_call_fails_once_and_has_no_effect() {
    let rig = Rig::new();
    rig.driver.fail_call("zeMemAllocDevice", 2, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    rig.driver.fail_any_call(5, ZE_RESULT_ERROR_UNKNOWN);
    rig.on_host(8);

    let results = [(); 5].map(|()| rig.try_device(8, 0));

    assert_eq!(results, [0, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, 0, ZE_RESULT_ERROR_UNKNOWN, 0]);
    assert_eq!(rig.driver.faults_struck(), ["zeMemAllocDevice"; 2]);
    assert_eq!((rig.driver.allocation_calls(), rig.driver.memory().allocations), (6, 4));
}

#[test]
fn a_repeated_fault_stays_with_the_entry_point_that_it_first_struck() {
    let rig = Rig::new();
    rig.driver.fail_any_call_repeatedly(2, 3, ZE_RESULT_ERROR_UNKNOWN);

    let results = [(); 4].map(|()| (rig.on_host(8), rig.try_device(8, 0)).1);

    assert_eq!(results, [ZE_RESULT_ERROR_UNKNOWN, ZE_RESULT_ERROR_UNKNOWN, ZE_RESULT_ERROR_UNKNOWN, 0]);
}

#[test]
fn a_hook_hears_of_each_call() {
    let (rig, (sender, calls)) = (Rig::new(), std::sync::mpsc::channel());
    rig.driver.before_each_call(move |call| sender.send(call).unwrap_or(()));

    rig.free(rig.on_device(8));

    assert_eq!(Vec::from_iter(calls.try_iter()), ["zeMemAllocDevice", "zeMemFree"]);
}

#[test]
fn a_lasting_fault_ends_when_it_is_cleared() {
    let rig = Rig::new();
    rig.driver.fail_every_call("zeMemAllocDevice", ZE_RESULT_ERROR_UNKNOWN);
    assert_eq!([(); 3].map(|()| rig.try_device(8, 0)), [ZE_RESULT_ERROR_UNKNOWN; 3]);

    rig.driver.clear_faults();

    assert_eq!(rig.try_device(8, 0), ZE_RESULT_SUCCESS);
}

#[test]
fn an_object_whose_release_failed_may_be_abandoned_or_released_again() {
    let rig = Rig::new();
    let (abandoned, retried) = (rig.on_device(8), rig.on_device(8));
    rig.driver.fail_every_call("zeMemFree", ZE_RESULT_ERROR_UNKNOWN);
    assert_eq!([rig.free(abandoned), rig.free(retried)], [ZE_RESULT_ERROR_UNKNOWN; 2]);
    rig.driver.clear_faults();

    assert_eq!(rig.free(retried), ZE_RESULT_SUCCESS);
    ok!(rig, zeContextDestroy(rig.context));

    assert!(rig.driver.live_objects().is_empty());
}

#[test]
fn a_lost_device_wakes_its_waiters_drops_its_work_and_still_releases() {
    let rig = Rig::new();
    let (list, mut bytes, hold) = (rig.immediate(0), [0u8; 8], rig.driver.hold());
    let memory = rig.on_device(8);
    assert_eq!(rig.copy(list, bytes.as_mut_ptr().cast(), memory, 8), ZE_RESULT_SUCCESS);
    let waited = list.addr();

    thread::scope(|scope| {
        let waiter = scope.spawn(|| status!(rig, zeCommandListHostSynchronize(waited as List, FOREVER)));
        rig.driver.wait_until_blocked(1);
        rig.driver.lose_device_at(1);
        assert_eq!(rig.try_device(8, 0), ZE_RESULT_ERROR_DEVICE_LOST);
        assert_eq!(waiter.join().unwrap(), ZE_RESULT_ERROR_DEVICE_LOST);
    });

    hold.release();
    rig.driver.wait_until_idle();
    assert_eq!(bytes, [0; 8]);
    assert_eq!(rig.free(memory), ZE_RESULT_SUCCESS);
    ok!(rig, zeCommandListDestroy(list));
    ok!(rig, zeContextDestroy(rig.context));
}

#[test]
#[should_panic = "no entry point zeEventCraete"]
fn a_misspelt_call_is_not_counted_as_zero() {
    Rig::new().driver.calls_to("zeEventCraete");
}
