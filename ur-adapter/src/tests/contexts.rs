//! Contexts: creation, queries, counts and ownership.

use std::sync::atomic::{AtomicU32, Ordering};

use ur_context::level_zero::sys;
use zectx_drivers::ObjectKind;

use super::*;

#[test]
fn creation_checks_its_devices_and_drops_duplicates() {
    let (bed, other) = (Bed::new(), Bed::new());
    let create =
        |devices: &[_]| ur!(Context.pfnCreate(devices.len() as u32, devices.as_ptr(), null(), &mut null_mut()));

    assert_eq!(create(&[]), UR_RESULT_ERROR_INVALID_SIZE);
    assert_eq!(create(&[bed.device, null_mut()]), UR_RESULT_ERROR_INVALID_NULL_HANDLE);
    assert_eq!(create(&[bed.device, other.device]), UR_RESULT_ERROR_INVALID_DEVICE);
    assert_eq!(ur!(Context.pfnCreate(1, null(), null(), &mut null_mut())), UR_RESULT_ERROR_INVALID_NULL_POINTER);

    let context = make!(Context.pfnCreate(2, [bed.device; 2].as_ptr(), null()));
    assert_eq!(info!(u32, Context.pfnGetInfo(context, UR_CONTEXT_INFO_NUM_DEVICES)), 1);
    assert_eq!(info!(ur_device_handle_t, Context.pfnGetInfo(context, UR_CONTEXT_INFO_DEVICES)), bed.device);
    assert_eq!(info!(u8, Context.pfnGetInfo(context, UR_CONTEXT_INFO_USM_MEMCPY2D_SUPPORT)), 0);
    ok!(Context.pfnRelease(context));
}

#[test]
fn the_count_is_the_callers_alone_and_deleters_run_once_at_the_end() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    unsafe extern "C" fn deleter(amount: *mut c_void) {
        CALLS.fetch_add(amount.addr() as u32, Ordering::Relaxed);
    }
    let bed = Bed::controlled();
    let context = make!(Context.pfnCreate(1, &bed.device, null()));
    let queue = make!(Queue.pfnCreate(context, bed.device, null()));
    for amount in [1, 10] {
        ok!(Context.pfnSetExtendedDeleter(context, Some(deleter), std::ptr::without_provenance_mut(amount)));
    }

    ok!(Context.pfnRetain(context));
    assert_eq!(info!(u32, Context.pfnGetInfo(context, UR_CONTEXT_INFO_REFERENCE_COUNT)), 2);
    ok!(Context.pfnRelease(context));
    ok!(Context.pfnRelease(context));
    assert_eq!(ur!(Context.pfnRelease(context)), UR_RESULT_ERROR_INVALID_OPERATION);
    assert_eq!(CALLS.load(Ordering::Relaxed), 0);
    ok!(Queue.pfnRelease(queue));
    assert_eq!(CALLS.load(Ordering::Relaxed), 11);
}

#[test]
fn handles_may_be_released_in_any_order() {
    let bed = Bed::new();
    for order in 0..24 {
        let context = make!(Context.pfnCreate(1, &bed.device, null()));
        let queue = make!(Queue.pfnCreate(context, bed.device, null()));
        let buffer = make!(Mem.pfnBufferCreate(context, 0, 64, null()));
        let event = make!(Enqueue.pfnMemBufferFill(queue, buffer, c"x".as_ptr().cast(), 1, 0, 64, 0, null()));
        let mut releases: Vec<Box<dyn Fn()>> = vec![
            Box::new(move || ok!(Context.pfnRelease(context))),
            Box::new(move || ok!(Queue.pfnRelease(queue))),
            Box::new(move || ok!(Mem.pfnRelease(buffer))),
            Box::new(move || wait_and_release(event)),
        ];

        for index in [order % 4, order / 4 % 3, order / 12, 0] {
            releases.remove(index)();
        }
        assert_eq!(bed.driver.live(ObjectKind::Context), 1);
    }
}

#[test]
fn an_adopted_context_is_destroyed_only_if_it_was_handed_over() {
    let bed = Bed::new();
    let (linked, mut raw) = (bed.driver.linked(), null_mut());
    let description = sys::ze_context_desc_t { stype: sys::ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
    // SAFETY: The driver is live, and the descriptor is tagged.
    unsafe { linked.api().zeContextCreate.unwrap()(linked.handle(), &description, &mut raw) };
    let owned = ur_context_native_properties_t { isNativeHandleOwned: true, ..Default::default() };

    for (properties, left) in [(null(), 2), (&raw const owned, 1)] {
        let context = make!(Context.pfnCreateWithNativeHandle(raw as usize, adapter(), 1, &bed.device, properties));
        let native: usize = make!(Context.pfnGetNativeHandle(context));
        ok!(Context.pfnRelease(context));
        assert_eq!((native, bed.driver.live(ObjectKind::Context)), (raw as usize, left));
    }
}

#[test]
fn driver_results_are_translated_and_kept_with_the_last_error() {
    let bed = Bed::new();
    let pairs = [
        (sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, UR_RESULT_ERROR_OUT_OF_HOST_MEMORY),
        (sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY),
        (sys::ZE_RESULT_ERROR_UNINITIALIZED, UR_RESULT_ERROR_UNINITIALIZED),
        (sys::ZE_RESULT_ERROR_INVALID_ARGUMENT, UR_RESULT_ERROR_INVALID_ARGUMENT),
        (sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, UR_RESULT_ERROR_UNSUPPORTED_FEATURE),
        (sys::ZE_RESULT_ERROR_UNSUPPORTED_SIZE, UR_RESULT_ERROR_INVALID_VALUE),
        (sys::ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT, UR_RESULT_ERROR_INVALID_VALUE),
        (sys::ZE_RESULT_ERROR_NOT_AVAILABLE, UR_RESULT_ERROR_INVALID_OPERATION),
        (sys::ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT, UR_RESULT_ERROR_INVALID_EVENT),
        (sys::ZE_RESULT_ERROR_UNKNOWN, UR_RESULT_ERROR_UNKNOWN),
        (sys::ZE_RESULT_ERROR_DEVICE_LOST, UR_RESULT_ERROR_DEVICE_LOST),
    ];
    for (theirs, ours) in pairs {
        bed.driver.fail_every_call("zeContextCreate", theirs);
        assert_eq!(ur!(Context.pfnCreate(1, &bed.device, null(), &mut null_mut())), ours);
        let (text, code) = last_error();
        assert!(text.starts_with("urContextCreate: zeContextCreate") && code == theirs as i32, "{text}");
        bed.driver.clear_faults();
    }
}

#[test]
fn an_invalid_setting_fails_context_creation_by_name() {
    let name = "contexts::an_invalid_setting_fails_context_creation_by_name";
    in_new_process(
        name,
        |command| _ = command.env("UR_L0_USM_ALLOCATOR", "1;12Q"),
        || {
            let driver = SoftDriver::default();
            let platform = Platform::register(ur_context::Platform::linked(driver.linked()).unwrap());
            let devices = platform.handles(&platform.core.devices());

            assert_eq!(
                ur!(Context.pfnCreate(1, devices.as_ptr(), null(), &mut null_mut())),
                UR_RESULT_ERROR_ADAPTER_SPECIFIC
            );
            assert!(last_error().0.contains("UR_L0_USM_ALLOCATOR") && last_error().0.contains("12Q"));
        },
    );
}
