//! Each rule about lists, queues, events, fences and threads, tripped.

use std::ptr::{null, null_mut};
use std::thread;

use level_zero_sys::*;
use zectx_drivers::{Profile, SoftOptions};

use crate::rig::*;

#[test]
fn a_pool_has_slots_that_hold_one_event_each() {
    let rig = Rig::new();
    let pool = rig.pool(VISIBLE, null());
    let create = |index| status!(rig, zeEventCreate(pool, &event_desc(index, 0), &mut null_mut()));
    let event = get!(rig, zeEventCreate(pool, &event_desc(0, 0)));

    refused!(
        rig,
        Argument,
        status!(rig, zeEventPoolCreate(rig.context, &pool_desc(0, 0), 0, null_mut(), &mut null_mut()))
    );
    refused!(rig, Argument, create(2));
    refused!(rig, Events, create(0));
    refused!(rig, Lifetime, status!(rig, zeEventPoolDestroy(pool)));
    ok!(rig, zeEventDestroy(event));
    refused!(rig, Lifetime, status!(rig, zeEventDestroy(event)));
    assert_eq!(create(0), ZE_RESULT_SUCCESS);
}

#[test]
fn the_host_uses_only_what_the_pools_flags_offer() {
    let rig = Rig::new();
    let (hidden, untimed) = (rig.event_with(0, 0), rig.event_with(VISIBLE, 0));

    refused!(rig, Scopes, status!(rig, zeEventQueryStatus(hidden)));
    refused!(rig, Scopes, status!(rig, zeEventHostSignal(hidden)));
    refused!(rig, Scopes, status!(rig, zeEventHostReset(hidden)));
    refused!(rig, Events, status!(rig, zeEventQueryKernelTimestamp(untimed, &mut Default::default())));
}

#[test]
fn a_narrow_scope_serves_neither_other_lists_nor_the_hosts_data() {
    let rig = Rig::new();
    let (list, event) = (rig.immediate(0), rig.event_with(VISIBLE, 0));
    rig.fill(list, rig.on_host(8), 1, event, &[]);
    rig.barrier(list, NO_EVENT, &[event]);

    rig.barrier(rig.immediate(0), NO_EVENT, &[event]);
    reported!(rig, Scopes);
    ok!(rig, zeEventHostSynchronize(event, FOREVER));
    reported!(rig, Scopes);
}

#[test]
fn a_plain_event_is_reused_only_after_a_reset_that_nothing_can_notice() {
    let rig = Rig::new();
    let (signaller, waiter, event) = (rig.immediate(0), rig.immediate(0), rig.event());
    rig.barrier(signaller, event, &[]);
    rig.barrier(waiter, NO_EVENT, &[event]);
    rig.finish(signaller);

    refused!(rig, Events, status!(rig, zeEventHostReset(event)));
    refused!(rig, Lifetime, status!(rig, zeEventDestroy(event)));
    rig.barrier(signaller, event, &[]);
    reported!(rig, Events);
    ok!(rig, zeCommandListAppendEventReset(signaller, event));
    reported!(rig, Events);
}

#[test]
fn an_event_with_the_reset_defect_is_not_read_before_its_next_append() {
    let rig = Rig::new();
    let (list, event) = (rig.immediate(IN_ORDER), rig.event());
    rig.barrier(list, event, &[]);
    rig.finish(list);
    ok!(rig, zeEventHostReset(event));

    assert!(rig.is_signalled(event));
    reported!(rig, Events);
    let _hold = rig.driver.hold();
    rig.barrier(list, event, &[]);
    assert!(!rig.is_signalled(event));
}

#[test]
fn counter_based_events_are_signalled_only_by_their_kind_of_in_order_list() {
    let rig = Rig::new();
    let (event, list) = (rig.counter(1), rig.immediate(IN_ORDER));

    refused!(rig, Events, status!(rig, zeEventHostSignal(event)));
    refused!(rig, Events, status!(rig, zeEventHostReset(event)));
    refused!(rig, Events, status!(rig, zeCommandListAppendEventReset(list, event)));
    refused!(rig, Events, rig.barrier(rig.immediate(0), event, &[]));
    refused!(rig, Events, rig.barrier(rig.regular(ZE_COMMAND_LIST_FLAG_IN_ORDER), event, &[]));
}

#[test]
fn a_device_waits_only_on_events_that_it_can_see() {
    let mut rig = Rig::with(SoftOptions::new().devices(2));
    let pool = get!(rig, zeEventPoolCreate(rig.context, &pool_desc(VISIBLE, 1), 1, &mut rig.device));
    let (private, counter) = (get!(rig, zeEventCreate(pool, &event_desc(0, 0))), rig.counter(1));
    rig.barrier(rig.immediate(IN_ORDER), counter, &[]);
    rig.device = rig.driver.device(1);

    rig.barrier(rig.immediate(0), NO_EVENT, &[private]);
    reported!(rig, Ownership);
    refused!(rig, Ownership, rig.barrier(rig.immediate(0), NO_EVENT, &[counter]));
}

#[test]
fn queues_and_lists_need_a_real_engine_and_flags_that_fit() {
    let rig = Rig::new();
    let queue = |desc| status!(rig, zeCommandQueueCreate(rig.context, rig.device, &desc, &mut null_mut()));
    let list = |desc| status!(rig, zeCommandListCreate(rig.context, rig.device, &desc, &mut null_mut()));

    refused!(rig, Argument, queue(queue_desc(3, 0)));
    refused!(rig, Argument, queue(ze_command_queue_desc_t { index: 1, ..queue_desc(0, 0) }));
    refused!(rig, Lists, queue(queue_desc(0, IN_ORDER)));
    refused!(rig, Argument, list(list_desc(3, 0)));
    refused!(rig, Lists, list(list_desc(0, ZE_COMMAND_LIST_FLAG_IN_ORDER | ZE_COMMAND_LIST_FLAG_RELAXED_ORDERING)));
}

#[test]
fn an_old_driver_has_no_in_order_lists() {
    let rig = Rig::with(SoftOptions::new().profile(Profile::Old));
    let desc = queue_desc(0, IN_ORDER);

    refused!(rig, Version, status!(rig, zeCommandListCreateImmediate(rig.context, rig.device, &desc, &mut null_mut())));
}

#[test]
fn a_queue_runs_only_closed_regular_lists_of_its_own_group_and_device() {
    let mut rig = Rig::with(SoftOptions::new().devices(2));
    let (queue, closed) = (rig.queue(), rig.filling_list(rig.on_host(8), NO_EVENT));
    let copier = get!(rig, zeCommandQueueCreate(rig.context, rig.device, &queue_desc(1, 0)));

    refused!(rig, Lists, rig.execute(queue, rig.regular(0), null_mut()));
    refused!(rig, Lists, rig.execute(queue, rig.immediate(0), null_mut()));
    refused!(rig, Lists, rig.execute(copier, closed, null_mut()));
    refused!(
        rig,
        Argument,
        status!(rig, zeCommandQueueExecuteCommandLists(queue, 0, [closed].as_mut_ptr(), null_mut()))
    );
    rig.device = rig.driver.device(1);
    refused!(rig, Ownership, rig.execute(rig.queue(), closed, null_mut()));
}

#[test]
fn a_closed_list_takes_no_append_close_or_host_wait() {
    let rig = Rig::new();
    let list = rig.filling_list(rig.on_host(8), NO_EVENT);

    refused!(rig, Lists, rig.barrier(list, NO_EVENT, &[]));
    refused!(rig, Lists, status!(rig, zeCommandListClose(list)));
    refused!(rig, Lists, status!(rig, zeCommandListHostSynchronize(list, 0)));
}

#[test]
fn a_submitted_list_and_its_fence_are_left_alone_until_a_wait() {
    let rig = Rig::new();
    let (queue, list) = (rig.queue(), rig.filling_list(rig.on_host(8), NO_EVENT));
    let fence = rig.fence(queue);
    assert_eq!(rig.execute(queue, list, fence), ZE_RESULT_SUCCESS);

    refused!(rig, Lifetime, status!(rig, zeCommandListReset(list)));
    refused!(rig, Lifetime, status!(rig, zeCommandListDestroy(list)));
    refused!(rig, Lists, rig.execute(queue, list, null_mut()));
    refused!(rig, Fences, status!(rig, zeFenceReset(fence)));
    ok!(rig, zeFenceHostSynchronize(fence, FOREVER));
    refused!(rig, Fences, rig.execute(queue, list, fence));
    ok!(rig, zeFenceReset(fence));
    refused!(rig, Fences, rig.execute(rig.queue(), list, fence));
    refused!(rig, Lifetime, status!(rig, zeCommandQueueDestroy(queue)));
    assert_eq!(rig.execute(queue, list, fence), ZE_RESULT_SUCCESS);
}

#[test]
fn a_list_whose_memory_or_event_is_gone_does_not_run() {
    let rig = Rig::new();
    let (memory, event) = (rig.on_device(8), rig.event());
    let lists = [rig.filling_list(memory, NO_EVENT), rig.filling_list(rig.on_host(8), event)];
    assert_eq!(rig.free(memory), ZE_RESULT_SUCCESS);
    assert_eq!(rig.on_device(8), memory);
    ok!(rig, zeEventDestroy(event));

    for list in lists {
        refused!(rig, Lifetime, rig.execute(rig.queue(), list, null_mut()));
    }
}

#[test]
fn calls_on_one_list_or_pool_do_not_overlap() {
    let rig = Rig::new();
    let (list, pool) = (rig.immediate(0).addr(), rig.pool(VISIBLE, null()).addr());
    let append = |_| rig.barrier(list as List, NO_EVENT, &[]);
    let create = |index| status!(rig, zeEventCreate(pool as _, &event_desc(index, 0), &mut null_mut()));
    let calls: [(_, &(dyn Fn(u32) -> u32 + Sync)); 2] =
        [("zeCommandListAppendBarrier", &append), ("zeEventCreate", &create)];

    for (name, call) in calls {
        thread::scope(|scope| {
            let inside = rig.driver.hold_call(name);
            scope.spawn(|| assert_eq!(call(0), ZE_RESULT_SUCCESS));
            inside.wait_until_entered();
            refused!(rig, Threads, call(1));
        });
    }
}

#[test]
fn an_event_is_not_destroyed_under_a_waiting_thread() {
    let rig = Rig::new();
    let event = rig.event().addr();

    thread::scope(|scope| {
        scope.spawn(|| ok!(rig, zeEventHostSynchronize(event as Event, FOREVER)));
        rig.driver.wait_until_blocked(1);
        let destroyed = status!(rig, zeEventDestroy(event as Event));
        ok!(rig, zeEventHostSignal(event as Event));
        refused!(rig, Threads, destroyed);
    });
}

#[test]
fn commands_on_the_same_bytes_need_an_order() {
    let rig = Rig::new();
    rig.driver.detect_races();
    let (list, memory, done, unrelated) = (rig.immediate(0), rig.on_device(16), rig.event(), rig.event());
    ok!(rig, zeEventHostSignal(unrelated));
    rig.fill(list, memory, 1, NO_EVENT, &[]);
    rig.fill(list, memory.wrapping_byte_add(8), 1, NO_EVENT, &[]);
    rig.barrier(list, NO_EVENT, &[]);
    rig.fill(list, memory, 2, done, &[]);
    rig.fill(list, memory, 3, NO_EVENT, &[done]);
    assert_eq!(rig.driver.breaches(), []);

    rig.barrier(list, NO_EVENT, &[unrelated]);
    rig.fill(list, memory, 4, NO_EVENT, &[]);

    reported!(rig, Ordering);
}
