//! The front as a loader and a C program see it, over the null driver.

use std::convert::Infallible;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use level_zero_sys::*;
use zectx_front::api_version;
use zectx_null::Null;

zectx_front::export_driver!(Null, || Ok::<_, Infallible>(Arc::new(Null::new())));

/// Calls an entry point of a linked driver.
macro_rules! ze {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let call = $driver.api().$name.unwrap();
        // SAFETY: Each handle is null or a live driver's, and each pointer is null or valid.
        unsafe { call($($argument),*) }
    }};
}

fn device_and_context(driver: &LinkedDriver) -> (ze_device_handle_t, ze_context_handle_t) {
    let (mut device, mut context) = (null_mut(), null_mut());
    assert_eq!(ze!(driver, zeDeviceGet(driver.handle(), &mut 1, &mut device)), ZE_RESULT_SUCCESS);
    assert_eq!(ze!(driver, zeContextCreate(driver.handle(), &Default::default(), &mut context)), ZE_RESULT_SUCCESS);
    (device, context)
}

#[test]
fn a_loader_of_version_1_4_has_nothing_written_past_its_shorter_tables() {
    type Getter = unsafe extern "C" fn(u32, *mut ()) -> u32;
    let slots_in_1_4: [(Getter, usize); 10] = [
        (zeGetGlobalProcAddrTable, 1),
        (zeGetDriverProcAddrTable, 6),
        (zeGetDeviceProcAddrTable, 18),
        (zeGetCommandQueueProcAddrTable, 4),
        (zeGetCommandListProcAddrTable, 28),
        (zeGetMemProcAddrTable, 10),
        (zeGetEventPoolProcAddrTable, 5),
        (zeGetEventProcAddrTable, 7),
        (zesGetDriverProcAddrTable, 2),
        (zesGetDeviceProcAddrTable, 29),
    ];
    for (getter, slots) in slots_in_1_4 {
        let [old, new] = [4, 18].map(|minor| {
            let mut table = [0usize; 64];
            // SAFETY: No version's table is this long.
            assert_eq!(unsafe { getter(api_version(1, minor), table.as_mut_ptr().cast()) }, ZE_RESULT_SUCCESS);
            table.iter().rposition(|&slot| slot != 0).map_or(0, |last| last + 1)
        });
        assert!(old <= slots && new > slots, "{old} and {new} slots written of {slots}");
    }
}

#[test]
fn an_exported_driver_starts_only_for_gpus_and_lists_itself() {
    let mut global = ze_global_dditable_t::default();
    let ask = |global: &ze_global_dditable_t, flags| {
        let (mut count, mut desc) = (0, ze_init_driver_type_desc_t { flags, ..Default::default() });
        // SAFETY: A null array asks for the count.
        (unsafe { global.pfnInitDrivers.unwrap()(&mut count, null_mut(), &mut desc) }, count)
    };
    // SAFETY: The table is the newest.
    unsafe { zeGetGlobalProcAddrTable(api_version(1, 17), (&raw mut global).cast()) };

    assert_eq!(ask(&global, ZE_INIT_DRIVER_TYPE_FLAG_NPU), (ZE_RESULT_ERROR_UNINITIALIZED, 0));
    assert_eq!(ask(&global, ZE_INIT_DRIVER_TYPE_FLAG_GPU), (ZE_RESULT_SUCCESS, 1));
}

#[test]
fn a_count_is_lowered_to_what_exists_and_limits_what_is_written() {
    let driver = zectx_null::open();
    let (device, context) = device_and_context(&driver);
    for (room, count_after, queues) in [(0, 2, [0, 0, 0]), (1, 1, [1, 0, 0]), (3, 2, [1, 1, 0])] {
        let (mut count, mut groups) = (room, [ze_command_queue_group_properties_t::default(); 3]);
        ze!(driver, zeDeviceGetCommandQueueGroupProperties(device, &mut count, groups.as_mut_ptr()));

        assert_eq!((count, groups.map(|group| group.numQueues)), (count_after, queues));
    }
    ze!(driver, zeContextDestroy(context));
}

#[test]
fn properties_keep_their_chain_and_give_the_timer_in_the_unit_of_their_version() {
    let driver = zectx_null::open();
    let (device, context) = device_and_context(&driver);
    for (stype, timer) in
        [(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES, 1), (ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2, 1_000_000_000)]
    {
        let mut ip =
            ze_device_ip_version_ext_t { stype: ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT, ..Default::default() };
        let next = (&raw mut ip).cast();
        let mut properties = ze_device_properties_t { stype, pNext: next, ..Default::default() };
        ze!(driver, zeDeviceGetProperties(device, &mut properties));

        assert_eq!((properties.stype, properties.pNext, properties.timerResolution), (stype, next, timer));
        assert_ne!(ip.ipVersion, 0);
    }
    ze!(driver, zeContextDestroy(context));
}

#[test]
fn a_malformed_call_is_refused_with_the_specifications_result() {
    let [driver, other] = [(); 2].map(|()| zectx_null::open());
    let [(device, context), (foreign, other_context)] = [&driver, &other].map(device_and_context);
    let plain = ze_device_mem_alloc_desc_t::default();
    let unknown = ze_base_desc_t { stype: ZE_STRUCTURE_TYPE_FENCE_DESC, pNext: null() };
    let chained = ze_device_mem_alloc_desc_t { pNext: (&raw const unknown).cast(), ..plain };
    let allocate = |context, desc, device| ze!(driver, zeMemAllocDevice(context, desc, 64, 0, device, &mut null_mut()));

    assert_eq!(allocate(null_mut(), &plain, device), ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
    assert_eq!(allocate(context, null(), device), ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    assert_eq!(allocate(context, &plain, foreign), ZE_RESULT_ERROR_INVALID_ARGUMENT);
    assert_eq!(allocate(context, &plain, context.cast()), ZE_RESULT_ERROR_INVALID_ARGUMENT);
    assert_eq!(allocate(context, &chained, device), ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
    assert_eq!(
        allocate(context, &ze_device_mem_alloc_desc_t { flags: 8, ..plain }, device),
        ZE_RESULT_ERROR_INVALID_ENUMERATION
    );
    assert_eq!(allocate(context, &plain, device), ZE_RESULT_SUCCESS);
    ze!(driver, zeContextDestroy(context));
    ze!(other, zeContextDestroy(other_context));
}
