//! What each memory setting does to the driver calls.

use ur_context::{Config, Context, ErrorKind, FreePolicy, Place};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Profile, SoftOptions};

use crate::{KIB, KINDS, MIB, allocate, cycle, pointer, with_pool_string};

fn bed_with(pool_string: &str) -> TestBed {
    TestBed::soft(SoftOptions::new()).configure(|_| with_pool_string(pool_string))
}

#[test]
fn a_setting_that_equals_its_default_changes_no_driver_call() {
    let calls = |pool_string| {
        let bed = bed_with(pool_string);
        cycle(bed.context(), Place::Shared(bed.device()), &[64; 4]);
        (bed.monitor().call_counts(), bed.monitor().memory())
    };
    let alone = calls("1;;shared:1M,4,64K");

    assert_eq!(alone.1.bytes, 4 * 64 * KIB);
    assert_eq!(calls("1;;device:,4;shared:1M,4,64K"), alone);
    assert_eq!(calls("1;;shared:1M,4,64K;device:,4"), alone);
}

#[test]
fn with_pooling_off_or_no_capacity_nothing_stays_idle() {
    for pool_string in ["0", ";;,0", "1;0", ";;0"] {
        let bed = bed_with(pool_string);
        for kind in KINDS {
            cycle(bed.context(), Place::new(kind, bed.device()), &[100, 100, 3 * MIB]);
            assert_eq!(bed.monitor().memory().bytes, 0, "{pool_string} {kind}");
        }
    }
}

#[test]
fn only_requests_up_to_max_poolable_are_pooled() {
    for (kind, limit) in KINDS.into_iter().flat_map(|kind| [(kind, 1000), (kind, 4 * MIB)]) {
        let bed = bed_with(&format!(";;{limit}"));
        cycle(bed.context(), Place::new(kind, bed.device()), &[limit]);
        let kept = bed.monitor().memory().bytes;

        cycle(bed.context(), Place::new(kind, bed.device()), &[limit + 1]);

        assert!(kept >= limit && bed.monitor().memory().bytes == kept);
        assert_eq!((bed.monitor().allocation_calls(), bed.monitor().free_calls()), (2, 1), "{kind} {limit}");
    }
}

#[test]
fn slab_min_is_the_least_that_is_taken_from_the_driver() {
    for (kind, size) in KINDS.into_iter().flat_map(|kind| [(kind, 100), (kind, 3 * MIB)]) {
        let bed = bed_with(";;,,100M");
        let block = allocate(bed.context(), Place::new(kind, bed.device()), size);
        assert_eq!(bed.monitor().allocation_at(pointer(block)).unwrap().size, 100 * MIB, "{kind} {size}");
    }
}

#[test]
fn a_free_policy_chooses_the_drivers_call() {
    for (policy, call) in [
        (FreePolicy::Default, "zeMemFree"),
        (FreePolicy::Blocking, "zeMemFreeExt"),
        (FreePolicy::Deferred, "zeMemFreeExt"),
    ] {
        let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_free_policy(policy));
        cycle(bed.context(), Place::Host, &[100]);
        bed.context().trim(0).unwrap();
        assert_eq!((bed.monitor().calls_to(call), bed.monitor().free_calls()), (1, 1));
    }
}

#[test]
fn a_free_policy_that_the_driver_lacks_fails_the_contexts_creation() {
    let bed = TestBed::soft(SoftOptions::new().profile(Profile::Old));

    let result = Context::with_config(bed.devices(), Config::default().with_free_policy(FreePolicy::Deferred));

    assert_eq!(result.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_context_takes_no_memory_until_it_is_asked_for_some() {
    let bed = TestBed::soft(SoftOptions::new().devices(4).tiles(2));

    assert!(bed.context().memory_stats().places.is_empty());
    assert_eq!(bed.monitor().allocation_calls(), 0);
}
