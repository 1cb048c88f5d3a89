//! The Level Zero provider, on the software driver.

use level_zero::{Context, Driver, FreePolicy, sys};
use usm_pools::{Error, Growth, LevelZeroProvider};
use zectx_drivers::{AllocationKind, Peers, Profile, SoftDriver, SoftOptions};

use crate::{KIB, MIB, Rig};

fn context_on(soft: &SoftDriver) -> (Context, Vec<level_zero::Device>) {
    let driver = Driver::linked(soft.linked()).unwrap();
    (Context::new(&driver).unwrap(), driver.devices().unwrap())
}

#[test]
fn each_constructor_gives_its_own_type_of_memory() {
    let soft = SoftDriver::new(SoftOptions::new());
    let (context, devices) = context_on(&soft);
    for (provider, kind) in [
        (LevelZeroProvider::host(&context), AllocationKind::Host),
        (LevelZeroProvider::device(&context, &devices[0]).ordinal(0), AllocationKind::Device),
        (LevelZeroProvider::shared(&context, &devices[0]), AllocationKind::Shared),
    ] {
        let rig = Rig::with(provider, None, |_| {});
        assert_eq!(soft.allocation_at(crate::pointer(rig.allocate(1))).unwrap().kind, kind);
    }
}

#[test]
fn new_memory_is_resident_on_each_device_or_is_freed() {
    let soft = SoftDriver::new(SoftOptions::new().devices(2).peers(Peers::All));
    let (context, devices) = context_on(&soft);
    let rig = Rig::with(LevelZeroProvider::device(&context, &devices[0]).resident_on(&devices), None, |_| {});
    soft.fail_call("zeContextMakeMemoryResident", 2, sys::ZE_RESULT_ERROR_UNKNOWN);

    assert!(matches!(rig.try_allocate(MIB), Err(Error::Provider(_))));
    assert_eq!(soft.memory().bytes, 0);

    let block = crate::pointer(rig.allocate(MIB));
    assert!(devices.iter().all(|device| soft.is_resident(block, device.raw())));
}

#[test]
fn the_page_size_is_probed_once_and_leaves_nothing_allocated() {
    let soft = SoftDriver::new(SoftOptions::new());
    let (context, devices) = context_on(&soft);
    let provider = LevelZeroProvider::device(&context, &devices[0]);

    assert_eq!([provider.page_size().unwrap(), provider.page_size().unwrap()], [64 * KIB; 2]);
    assert_eq!((soft.allocation_calls(), soft.memory().bytes), (1, 0));
}

#[test]
fn a_free_policy_that_the_driver_lacks_is_refused_at_once() {
    let soft = SoftDriver::new(SoftOptions::new().profile(Profile::Old));
    let (context, _) = context_on(&soft);

    let error = LevelZeroProvider::host(&context).free_policy(FreePolicy::Blocking).unwrap_err();

    assert!(error.to_string().contains("zeMemFreeExt"), "{error}");
}

/// The only test that maps on a driver, since the limit counts over the whole process.
#[test]
fn pools_beyond_the_limit_on_addresses_grow_plainly() {
    let soft = SoftDriver::new(SoftOptions::new());
    let (context, devices) = context_on(&soft);
    let used_pool = || {
        let provider = LevelZeroProvider::device(&context, &devices[0]);
        let rig = Rig::with(provider, None, |options| options.growth = Growth::Mapped);
        rig.allocate(100);
        rig
    };

    let pools = [(); 20].map(|()| used_pool());
    assert_eq!((soft.calls_to("zeVirtualMemReserve"), soft.calls_to("zeMemAllocDevice")), (15, 5));

    drop(pools);
    used_pool();
    assert_eq!(soft.calls_to("zeVirtualMemReserve"), 16);
}
