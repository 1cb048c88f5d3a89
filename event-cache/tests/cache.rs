//! The event cache, on the software driver, which fails a test that misuses a slot or leaks an object.

use std::num::NonZeroU32;
use std::thread;
use std::time::Duration;

use event_cache::{CachedEvent, EventCache, EventKey, Options, Supply};
use level_zero::{Context, Device, Driver, EventMode, ListKind, sys};
use zectx_drivers::{ObjectKind, SoftDriver, SoftOptions};

const REFUSED: sys::ze_result_t = sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;

fn cache(soft: &SoftDriver, events_per_pool: u32, max_idle: usize) -> (EventCache, Vec<Device>) {
    let (driver, mut options) = (Driver::linked(soft.linked()).unwrap(), Options::default());
    (options.events_per_pool, options.max_idle) = (NonZeroU32::new(events_per_pool).unwrap(), max_idle);
    (EventCache::new(&Context::new(&driver).unwrap(), options), driver.devices().unwrap())
}

fn mode(change: impl FnOnce(&mut EventMode)) -> EventMode {
    let mut mode = EventMode::default();
    mode.host_visible = true;
    change(&mut mode);
    mode
}

fn plain(cache: &EventCache) -> Supply {
    cache.supply(&EventKey::new(Vec::new(), mode(|_| ()), None))
}

fn take(supply: &Supply, count: usize) -> Vec<CachedEvent> {
    (0..count).map(|_| supply.acquire().unwrap()).collect()
}

fn live(soft: &SoftDriver) -> (usize, usize) {
    (soft.live(ObjectKind::EventPool), soft.live(ObjectKind::Event))
}

#[test]
fn returned_events_come_back_reset_and_oldest_first() {
    let soft = SoftDriver::default();
    let supply = plain(&cache(&soft, 256, 1024).0);
    let first = take(&supply, 3);
    first.iter().for_each(|event| event.signal().unwrap());
    let handles: Vec<_> = first.into_iter().map(|event| event.raw()).collect();

    let again = take(&supply, 3);

    assert_eq!(Vec::from_iter(again.iter().map(|event| event.raw())), handles);
    assert!(again.iter().all(|event| event.wait(Duration::ZERO) == Ok(false)));
}

#[test]
fn a_counter_based_event_is_reused_without_a_reset() {
    let soft = SoftDriver::default();
    let counter = mode(|mode| mode.counter_based = Some(ListKind::Immediate));
    let supply = cache(&soft, 256, 1024).0.supply(&EventKey::new(Vec::new(), counter, Some(ListKind::Immediate)));

    (0..5).for_each(|_| drop(take(&supply, 1)));

    assert_eq!((soft.calls_to("zeEventCreate"), soft.calls_to("zeEventHostReset")), (1, 0));
}

#[test]
fn the_event_after_a_full_pool_opens_the_next() {
    let soft = SoftDriver::default();
    let supply = plain(&cache(&soft, 256, 1024).0);

    let _full = take(&supply, 256);
    assert_eq!(live(&soft), (1, 256));
    let _next = take(&supply, 1);
    assert_eq!(live(&soft), (2, 257));
}

#[test]
fn each_key_has_events_of_its_own() {
    let soft = SoftDriver::new(SoftOptions::new().devices(2));
    let (cache, devices) = cache(&soft, 4, 1024);
    let modes = [
        mode(|_| ()),
        mode(|mode| mode.host_visible = false),
        mode(|mode| mode.timestamps = true),
        mode(|mode| mode.counter_based = Some(ListKind::Immediate)),
        mode(|mode| mode.counter_based = Some(ListKind::Regular)),
        mode(|mode| mode.interrupt_based = true),
        mode(|mode| (mode.interrupt_based, mode.counter_based) = (true, Some(ListKind::Immediate))),
    ];
    for _ in 0..2 {
        for (mode, seen_by) in
            modes.into_iter().flat_map(|mode| [&devices[..1], &devices[1..], &[]].map(|by| (mode, by)))
        {
            for signaller in [None, Some(ListKind::Immediate)] {
                let event = cache.supply(&EventKey::new(seen_by.to_vec(), mode, signaller)).acquire().unwrap();

                let pool = soft.pool_of(event.raw()).unwrap();
                assert_eq!(pool.devices, Vec::from_iter(seen_by.iter().map(Device::raw)));
                let expected = (mode.host_visible, mode.timestamps, mode.counter_based.is_some());
                assert_eq!((pool.host_visible, pool.timestamps, pool.counter_based), expected);
            }
        }
        assert_eq!(live(&soft), (42, 36), "of a plain event that the host cannot reset, only the slot is kept");
    }
}

#[test]
fn without_caching_slots_are_reused_one_by_one() {
    let soft = SoftDriver::default();
    let supply = plain(&cache(&soft, 4, 0).0);
    let _kept = take(&supply, 3);

    (0..20).for_each(|_| drop(take(&supply, 2)));

    assert_eq!((soft.calls_to("zeEventPoolCreate"), soft.live(ObjectKind::Event)), (2, 3));
}

#[test]
fn a_burst_is_bounded_at_once_and_decays_when_it_is_not_repeated() {
    let soft = SoftDriver::default();
    let (cache, _) = cache(&soft, 10, 50);
    let supply = plain(&cache);

    drop(take(&supply, 200));
    assert_eq!(live(&soft), (6, 50));

    assert!(cache.decay(10));
    drop(take(&supply, 30));
    assert!(cache.decay(10));
    assert_eq!(live(&soft), (3, 30), "what was needed since the last decay stays");
    assert!(!cache.decay(10));
    assert_eq!(live(&soft), (1, 10));
    cache.clear();
    assert_eq!(live(&soft), (0, 0));
}

#[test]
fn a_refusal_is_reported_and_loses_no_slot() {
    for call in ["zeEventPoolCreate", "zeEventCreate", "zeEventHostReset"] {
        let soft = SoftDriver::default();
        let supply = plain(&cache(&soft, 2, 1024).0);
        if call == "zeEventHostReset" {
            drop(take(&supply, 1));
        }
        soft.fail_call(call, 1, REFUSED);

        assert_eq!(supply.acquire().unwrap_err().call(), call);

        let _events = take(&supply, 2);
        assert_eq!(live(&soft), (1, 2));
    }
}

#[test]
fn threads_share_a_supply_without_meeting_in_a_pool() {
    let soft = SoftDriver::default();
    let supply = plain(&cache(&soft, 3, 2).0);

    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..200).for_each(|round| drop(take(&supply, round % 5))));
        }
    });

    assert!(soft.live(ObjectKind::Event) <= 2 && soft.breaches().is_empty());
}

#[test]
fn a_full_cache_keeps_whole_pools_in_whatever_order_events_come_back() {
    let soft = SoftDriver::default();
    let supply = plain(&cache(&soft, 4, 4).0);
    let mut events: Vec<_> = take(&supply, 16).into_iter().enumerate().collect();

    events.sort_by_key(|(position, _)| position % 4);
    drop(events);

    // One empty pool is kept too.
    assert_eq!(live(&soft), (2, 4));
}
