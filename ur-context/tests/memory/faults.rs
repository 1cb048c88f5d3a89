//! A failure at each driver call in turn. The test bed fails the test on a leak or a breach.

use ur_context::level_zero::sys;
use ur_context::{AllocOptions, Context, Error, Place, PoolOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Monitor, SoftOptions};

use crate::{KINDS, MIB, try_allocate, try_free};

/// Takes every path to the driver, carries on after errors, and returns them.
fn workload(bed: &TestBed) -> Vec<Error> {
    let context = match Context::with_config(bed.devices(), bed.config()) {
        Ok(context) => context,
        Err(error) => return vec![error],
    };
    let (pool, mut errors) = (context.create_pool(&PoolOptions::new()).unwrap(), Vec::new());
    let plain = AllocOptions::new();
    for place in KINDS.map(|kind| Place::new(kind, bed.device())) {
        let requests = [
            (100, plain),
            (3 * MIB, plain),
            (40 * MIB, plain),
            (100, plain.with_exclusive(true)),
            (100, plain.with_align(64 * MIB)),
        ];
        for (size, options) in requests {
            let block = context.allocate_with(place, size, &options);
            errors.extend(block.and_then(|block| try_free(&context, block.addr().get())).err());
        }
        errors.extend(pool.allocate(place, 100, 0).err());
    }
    errors.extend(context.trim(0).err());
    let stats = context.memory_stats();
    assert_eq!((stats.reserved, stats.total().current.reserved), (bed.monitor().memory().bytes, stats.reserved));
    drop(pool);
    errors.extend(context.release().err());
    errors
}

fn at_each_call(inject: impl Fn(&Monitor, u64), check: impl Fn(&[&str], &[Error])) {
    for nth in 1.. {
        let bed = TestBed::soft(SoftOptions::new());
        inject(bed.monitor(), nth);
        let errors = workload(&bed);
        let struck = bed.monitor().faults_struck();
        if struck.is_empty() {
            return assert!(nth > 30 && errors.is_empty(), "{nth} calls, {errors:?}");
        }
        check(&struck, &errors);
    }
}

#[test]
fn a_failed_call_is_reported_once_with_its_own_name_and_code() {
    let code = sys::ZE_RESULT_ERROR_UNKNOWN;
    at_each_call(
        |monitor, nth| monitor.fail_any_call(nth, code),
        |struck, errors| match errors {
            [Error::Driver(error)] => assert_eq!((error.call(), error.result()), (struck[0], code)),
            // An outgrown segment is returned on the way to a request, which succeeds all the same.
            _ => assert_eq!((struck, errors.len()), (&["zeMemFree"][..], 0), "{errors:?}"),
        },
    );
}

#[test]
fn a_passing_shortage_is_not_seen_by_the_caller() {
    at_each_call(
        |monitor, nth| monitor.fail_any_call(nth, sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY),
        |struck, errors| {
            let was_allocating = struck[0].starts_with("zeMemAlloc") || struck[0] == "zeContextMakeMemoryResident";
            assert!(!was_allocating || errors.is_empty(), "{struck:?} {errors:?}");
        },
    );
}

#[test]
fn a_lost_device_is_reported_as_such_and_everything_is_still_released() {
    at_each_call(Monitor::lose_device_at, |_, errors| {
        assert!(errors.iter().all(|error| error.kind() == ur_context::ErrorKind::DeviceLost), "{errors:?}");
    });
}

#[test]
fn memory_that_cannot_be_made_resident_is_freed() {
    let bed = TestBed::soft(SoftOptions::new());
    bed.monitor().fail_every_call("zeContextMakeMemoryResident", sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);

    let result = try_allocate(bed.context(), Place::Device(bed.device()), 100);

    assert!(
        matches!(result, Err(Error::OutOfMemory(error)) if error.cause.unwrap().call() == "zeContextMakeMemoryResident")
    );
    assert_eq!((bed.monitor().memory().bytes, bed.context().reserved_bytes()), (0, 0));
}
