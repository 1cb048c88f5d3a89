//! Creation, adoption, the valid-device rule and teardown.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ur_context::level_zero::{self, sys};
use ur_context::{Buffer, Context, Error, ErrorKind, Ownership, Place, Platform, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{EngineGroup, ObjectKind, SoftDriver, SoftOptions};

fn two_cards_of_two_tiles() -> TestBed {
    TestBed::soft(SoftOptions::new().devices(2).tiles(2))
}

#[test]
fn a_context_needs_devices_of_one_platform() {
    let (bed, other) = (TestBed::soft(SoftOptions::new()), TestBed::soft(SoftOptions::new()));

    for devices in [vec![], vec![bed.device().clone(), other.device().clone()]] {
        let error = Context::with_config(&devices, bed.config()).unwrap_err();
        assert!(matches!(error, Error::InvalidArgument { argument: "devices", .. }), "{error}");
    }
    assert_eq!(bed.monitor().calls_to("zeContextCreate"), 0);
}

#[test]
fn a_driver_without_devices_says_what_to_check() {
    let driver = SoftDriver::new(SoftOptions::new().devices(0));

    let error = Platform::linked(driver.linked()).unwrap_err();

    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("ZE_AFFINITY_MASK"), "{error}");
}

#[test]
fn a_device_listed_twice_counts_once() {
    let bed = TestBed::new();
    let context = bed.new_context(&[bed.device().clone(), bed.device().clone()]);
    assert_eq!(context.devices(), slice::from_ref(bed.device()));
}

#[test]
fn creating_a_context_makes_nothing_else_in_the_driver() {
    let bed = two_cards_of_two_tiles();
    let before = bed.monitor().total_calls();

    let _context = bed.new_context(bed.devices());

    assert_eq!(bed.monitor().total_calls(), before + 1);
}

#[test]
fn a_root_admits_its_tiles_but_a_tile_admits_no_other() {
    let bed = two_cards_of_two_tiles();
    let [card, other_card] = bed.devices() else { panic!("two cards") };
    let tiles = card.sub_devices();

    let of_card = bed.new_context(slice::from_ref(card));
    assert!(tiles.iter().all(|tile| of_card.admits(tile)));
    assert!(!of_card.admits(other_card));

    let of_tile = bed.new_context(&tiles[..1]);
    assert!(of_tile.admits(&tiles[0]));
    for outsider in [card, &tiles[1], other_card] {
        assert!(matches!(of_tile.allocate(Place::Device(outsider), 1, 0), Err(Error::InvalidDevice { .. })));
        assert!(matches!(Queue::new(&of_tile, outsider, &QueueOptions::new()), Err(Error::InvalidDevice { .. })));
    }
}

#[test]
fn the_common_root_is_the_top_ancestor_at_any_depth() {
    let groups = [EngineGroup::compute(4), EngineGroup::copy(1)];
    let bed = TestBed::soft(SoftOptions::new().devices(2).tiles(2).engine_groups(groups));
    let (card, tiles) = (bed.device(), bed.device().sub_devices());
    let slices = [tiles[0].compute_slices()[1].clone(), tiles[1].compute_slices()[3].clone()];

    assert_eq!(slices[1].compute_slice_index(), Some(3));
    assert_eq!(slices[0].native(), tiles[0].native());
    assert_eq!(bed.new_context(&tiles[1..]).common_root().as_ref(), Some(&tiles[1]));
    assert_eq!(bed.new_context(&tiles).common_root().as_ref(), Some(card));
    assert_eq!(bed.new_context(&slices).common_root().as_ref(), Some(card));
    assert_eq!(bed.new_context(bed.devices()).common_root(), None);
}

#[test]
fn an_adopted_context_is_destroyed_only_if_it_is_ours() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let native = level_zero::Context::new(bed.platform().native())?;
    let use_adopted = |raw, ownership| -> Result<()> {
        // SAFETY: The handle is live, and is given away only once nothing else will destroy it.
        let context = unsafe { Context::adopt(raw, ownership, bed.devices(), bed.config()) }?;
        assert_eq!(context.native().raw(), raw);
        let queue = Queue::new(&context, bed.device(), &QueueOptions::new())?;
        queue.fill(&mut Buffer::new(&context, Place::Device(bed.device()), 64)?, 1_u32)
    };

    use_adopted(native.raw(), Ownership::Borrowed)?;
    assert_eq!(bed.monitor().live_objects(), [(ObjectKind::Context, 1)].into());

    use_adopted(native.raw(), Ownership::Owned)?;
    std::mem::forget(native);
    assert_eq!(bed.monitor().calls_to("zeContextDestroy"), 1);
    Ok(())
}

#[test]
fn a_failed_adoption_leaves_the_handle_with_its_owner() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let native = level_zero::Context::new(bed.platform().native())?;

    // SAFETY: Neither call can succeed.
    unsafe {
        assert!(Context::adopt(native.raw(), Ownership::Owned, &[], bed.config()).is_err());
        assert!(Context::adopt(std::ptr::null_mut(), Ownership::Owned, bed.devices(), bed.config()).is_err());
    }

    assert_eq!(bed.monitor().calls_to("zeContextDestroy"), 0);
    Ok(())
}

#[test]
fn handles_may_be_dropped_in_any_order() -> Result<()> {
    let bed = TestBed::controlled();
    let mut rng = fastrand::Rng::with_seed(1);
    for options in (0..12).flat_map(|_| crate::modes()) {
        let context = bed.new_context(bed.devices());
        let queue = Queue::new(&context, bed.device(), &options)?;
        let kernel = crate::test_kernel(&bed, &context, bed.device(), "add_one")?;
        let mut buffer = Buffer::<u32>::new(&context, Place::Device(bed.device()), 64)?;
        crate::kernels::add_one(&queue, &kernel, &mut buffer)?;
        let event = queue.marker(&[])?;

        let mut handles: Vec<Box<dyn Send>> =
            vec![Box::new(context), Box::new(queue), Box::new(kernel), Box::new(buffer), Box::new(event)];
        rng.shuffle(&mut handles);
        drop(handles);

        bed.if_monitored(|monitor| assert_eq!(monitor.live_objects(), [].into()));
    }
    Ok(())
}

#[test]
fn deleters_run_once_at_the_final_release() {
    let bed = TestBed::new();
    let calls = Arc::new(AtomicUsize::new(0));
    let context = bed.new_context(bed.devices());
    let counted = Arc::clone(&calls);
    context.on_release(move || _ = counted.fetch_add(1, Ordering::Relaxed));

    drop(context.clone());
    assert_eq!(calls.load(Ordering::Relaxed), 0);
    drop(context);
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

#[test]
fn a_release_destroys_everything_and_then_reports_the_first_error() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let used_context = || -> Result<Context> {
        let context = bed.new_context(bed.devices());
        let queue = Queue::new(&context, bed.device(), &QueueOptions::new())?;
        queue.read_to_vec(&Buffer::<u8>::new(&context, Place::Device(bed.device()), 64)?)?;
        Ok(context)
    };

    let context = used_context()?;
    bed.monitor().fail_call("zeCommandListDestroy", 1, sys::ZE_RESULT_ERROR_UNKNOWN);
    bed.monitor().fail_call("zeContextDestroy", 1, sys::ZE_RESULT_ERROR_INVALID_ARGUMENT);
    let error = context.release().unwrap_err();
    assert_eq!(error.to_string(), "zeCommandListDestroy returned ZE_RESULT_ERROR_UNKNOWN");
    assert_eq!(bed.monitor().live_objects(), [].into());

    // A driver that has shut down has nothing left to destroy.
    let context = used_context()?;
    bed.monitor().fail_call("zeContextDestroy", 1, sys::ZE_RESULT_ERROR_UNINITIALIZED);
    context.release()
}
