//! When work runs, in what order, and what events then say.

use std::ptr::null_mut;
use std::time::Duration;

use level_zero_sys::*;
use zectx_drivers::SoftOptions;

use crate::rig::*;

/// Fills with 1 and then with 2, both held until both are submitted, and gives the byte that stays.
fn survivor(flags: u32, between: impl Fn(&Rig, List)) -> u8 {
    let rig = Rig::new();
    let (list, memory, hold) = (rig.immediate(flags), rig.on_device(8), rig.driver.hold());
    rig.fill(list, memory, 1, NO_EVENT, &[]);
    between(&rig, list);
    rig.fill(list, memory, 2, NO_EVENT, &[]);
    hold.release();
    rig.finish(list);
    rig.byte(memory)
}

#[test]
fn only_the_in_order_flag_or_a_full_barrier_keeps_a_later_command_from_overtaking() {
    let barrier_with_a_wait = |rig: &Rig, list| assert_eq!(rig.barrier(list, NO_EVENT, &[rig.counter(1)]), 0);

    assert_eq!(survivor(0, |_, _| ()), 1);
    assert_eq!(survivor(0, barrier_with_a_wait), 1);
    assert_eq!(survivor(0, |rig, list| assert_eq!(rig.barrier(list, NO_EVENT, &[]), 0)), 2);
    assert_eq!(survivor(IN_ORDER, |_, _| ()), 2);
}

#[test]
fn lists_on_one_queue_overlap_unless_a_barrier_parts_them() {
    for (barrier, survivor) in [(false, 1), (true, 2)] {
        let rig = Rig::new();
        let (queue, memory, hold) = (rig.queue(), rig.on_device(8), rig.driver.hold());
        let (fence, second) = (rig.fence(queue), rig.regular(ZE_COMMAND_LIST_FLAG_IN_ORDER));
        if barrier {
            rig.barrier(second, NO_EVENT, &[]);
        }
        rig.fill(second, memory, 2, NO_EVENT, &[]);
        ok!(rig, zeCommandListClose(second));
        rig.execute(queue, rig.filling_list(memory, NO_EVENT), null_mut());
        rig.execute(queue, second, fence);
        assert_eq!(status!(rig, zeFenceHostSynchronize(fence, 1000)), ZE_RESULT_NOT_READY);

        hold.release();
        ok!(rig, zeFenceHostSynchronize(fence, FOREVER));

        assert_eq!(rig.byte(memory), survivor);
    }
}

#[test]
fn random_delays_keep_every_promised_order() {
    let rig = Rig::with(SoftOptions::new().random_delays(7, Duration::from_micros(50)));
    let (lists, memory) = ([rig.immediate(0), rig.immediate(IN_ORDER)], rig.on_device(8));
    let mut previous = rig.counter(1);

    for round in 0..50 {
        let done = rig.event();
        rig.fill(lists[round % 2], memory, round as u8, done, &[previous]);
        previous = done;
    }

    ok!(rig, zeEventHostSynchronize(previous, FOREVER));
    assert_eq!(rig.byte(memory), 49);
}

#[test]
fn a_hold_catches_only_its_device_its_list_or_what_came_before_its_seal() {
    let mut rig = Rig::with(SoftOptions::new().devices(2));
    let runs = |rig: &Rig, list| {
        let event = rig.event();
        rig.barrier(list, event, &[]);
        rig.is_signalled(event)
    };
    let (first, second) = (rig.immediate(0), rig.immediate(0));
    rig.device = rig.driver.device(1);
    let elsewhere = rig.immediate(0);

    let hold = rig.driver.hold_device(rig.driver.device(0));
    assert_eq!([runs(&rig, first), runs(&rig, elsewhere)], [false, true]);
    hold.seal();
    assert_eq!([runs(&rig, first), runs(&rig, second)], [false, true]);
    hold.release();
    let _hold = rig.driver.hold_list(second);
    assert_eq!([runs(&rig, first), runs(&rig, second)], [true, false]);
}

#[test]
fn a_wait_keeps_the_binding_that_a_counter_based_event_had_at_its_append() {
    let rig = Rig::new();
    let [held, free, waiter] = [(); 3].map(|()| rig.immediate(IN_ORDER));
    let (counter, passed) = (rig.counter(1), rig.event());
    assert!(rig.is_signalled(counter));
    let hold = rig.driver.hold_list(held);
    rig.barrier(held, counter, &[]);
    rig.barrier(waiter, passed, &[counter]);
    assert!(!rig.is_signalled(counter));

    rig.barrier(free, counter, &[]);

    assert!(rig.is_signalled(counter));
    ok!(rig, zeEventDestroy(counter));
    assert!(!rig.is_signalled(passed));
    hold.release();
    assert!(rig.is_signalled(passed));
}

#[test]
fn a_regular_list_makes_its_counter_based_event_pending_on_every_run() {
    let rig = Rig::new();
    let (queue, list, counter) = (rig.queue(), rig.regular(ZE_COMMAND_LIST_FLAG_IN_ORDER), rig.counter(2));
    rig.fill(list, rig.on_device(8), 1, counter, &[]);
    ok!(rig, zeCommandListClose(list));
    assert!(!rig.is_signalled(counter));

    for _ in 0..2 {
        let hold = rig.driver.hold();
        assert_eq!(rig.execute(queue, list, null_mut()), ZE_RESULT_SUCCESS);
        assert!(!rig.is_signalled(counter));
        hold.release();
        assert!(rig.is_signalled(counter));
    }
}

#[test]
fn an_immediate_list_runs_regular_ones_between_its_wait_and_its_signal() {
    let rig = Rig::new();
    let (memory, mut start, end) = (rig.on_device(8), rig.event(), rig.event());
    let mut list = rig.filling_list(memory, NO_EVENT);

    ok!(rig, zeCommandListImmediateAppendCommandListsExp(rig.immediate(IN_ORDER), 1, &mut list, end, 1, &mut start));

    assert!(!rig.is_signalled(end));
    ok!(rig, zeEventHostSignal(start));
    ok!(rig, zeEventHostSynchronize(end, FOREVER));
    assert_eq!(rig.byte(memory), 1);
    ok!(rig, zeCommandListDestroy(list));
}

#[test]
fn timestamps_follow_the_set_clock_wrap_and_go_stale() {
    for stale in [true, false] {
        let rig = Rig::with(SoftOptions::new().kernel_timestamp_bits(8).stale_timestamps(stale));
        let (list, memory, event) = (rig.immediate(0), rig.on_device(8), rig.event());
        let times = || {
            let mut times = ze_kernel_timestamp_result_t::default();
            let ready = status!(rig, zeEventQueryKernelTimestamp(event, &mut times)) == ZE_RESULT_SUCCESS;
            ready.then_some((times.global.kernelStart, times.global.kernelEnd))
        };
        rig.driver.set_clock(100, 100);
        rig.fill(list, memory, 1, event, &[]);
        rig.finish(list);
        ok!(rig, zeEventHostReset(event));
        assert_eq!(times(), stale.then_some((100, 200)));

        rig.fill(list, memory, 1, event, &[]);
        rig.finish(list);

        assert_eq!(times(), Some((200, 300 - 256)));
    }
}

#[test]
fn a_region_copy_moves_only_its_box() {
    let rig = Rig::new();
    let (list, target, mut source) = (rig.immediate(IN_ORDER), rig.on_device(8), Vec::from_iter(0..64u8));
    let region =
        |origin| ze_copy_region_t { originX: origin, originY: origin, originZ: origin, width: 2, height: 2, depth: 2 };
    let from = source.as_mut_ptr().cast();

    ok!(
        rig,
        zeCommandListAppendMemoryCopyRegion(
            list,
            target,
            &region(0),
            2,
            4,
            from,
            &region(1),
            4,
            16,
            NO_EVENT,
            0,
            null_mut()
        )
    );
    rig.finish(list);

    assert_eq!(rig.read::<u8>(target, 8), [21, 22, 25, 26, 37, 38, 41, 42]);
}

#[test]
fn the_monitor_describes_lists_and_pools() {
    let rig = Rig::new();
    let (_idle, list, event) = (rig.regular(0), rig.immediate(IN_ORDER), rig.counter(1));

    rig.fill(list, rig.on_device(8), 1, event, &[]);

    let (used, pool) = (rig.driver.last_used_list().unwrap(), rig.driver.pool_of(event).unwrap());
    assert_eq!((used.handle, used.device, used.in_order, used.commands), (list, rig.device, true, 1));
    assert_eq!(rig.driver.lists().iter().map(|list| list.immediate).collect::<Vec<_>>(), [false, true]);
    assert_eq!((pool.slots, pool.events, pool.counter_based, pool.timestamps), (2, 1, true, false));
}
