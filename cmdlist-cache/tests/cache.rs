//! The list cache, on the software driver, which fails a test that misuses a list or leaks an object.

use std::sync::Arc;
use std::time::Duration;

use cmdlist_cache::{Batch, BatchQueue, Lent, ListCache};
use level_zero::{CommandList, Context, Device, Driver, Events, Priority, QueueDescriptor, sys};
use zectx_drivers::{ObjectKind, SoftDriver, SoftOptions};

const REFUSED: sys::ze_result_t = sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;

fn cache(soft: &SoftDriver) -> (ListCache, Vec<Device>, Context) {
    let driver = Driver::linked(soft.linked()).unwrap();
    let context = Context::new(&driver).unwrap();
    (ListCache::new(&context), driver.devices().unwrap(), context)
}

fn descriptor(ordinal: u32, index: u32, priority: Priority, in_order: bool) -> QueueDescriptor {
    let mut descriptor = QueueDescriptor::default();
    (descriptor.ordinal, descriptor.index, descriptor.priority, descriptor.in_order) =
        (ordinal, index, priority, in_order);
    descriptor
}

/// A batch of this queue that has run.
fn run_batch(queue: &mut BatchQueue) -> Batch {
    let mut batch = queue.take_idle().unwrap_or_else(|| queue.create().unwrap());
    // SAFETY: The batch is open, and is kept until it has finished.
    unsafe { batch.appender().barrier(Events::NONE).and_then(|()| batch.submit()) }.unwrap();
    assert!(batch.fence().wait(Duration::MAX).unwrap());
    batch
}

#[test]
fn a_list_is_reused_only_for_its_device_and_whole_descriptor() {
    let soft = SoftDriver::new(SoftOptions::new().devices(2));
    let (cache, devices, _) = cache(&soft);
    let descriptors = [
        descriptor(2, 0, Priority::Normal, false),
        descriptor(1, 0, Priority::Normal, false),
        descriptor(2, 1, Priority::Normal, false),
        descriptor(2, 0, Priority::High, false),
        descriptor(2, 0, Priority::Normal, true),
    ];
    for _ in 0..3 {
        for (device, descriptor) in devices.iter().flat_map(|device| descriptors.map(|descriptor| (device, descriptor)))
        {
            let lent = cache.immediate(device, &descriptor).unwrap();
            let mut queue = cache.batch_queue(device, &descriptor).unwrap();
            let batch = run_batch(&mut queue);
            // SAFETY: The batch has finished.
            unsafe { queue.recycle(batch) }.unwrap();

            let list = soft.lists().into_iter().find(|list| list.handle == lent.raw()).unwrap();
            let expected = (device.raw(), descriptor.ordinal, descriptor.index, descriptor.in_order);
            assert_eq!((list.device, list.ordinal, list.index, list.in_order), expected);
        }
        let creations =
            ["zeCommandListCreateImmediate", "zeCommandQueueCreate", "zeCommandListCreate", "zeFenceCreate"];
        assert_eq!(creations.map(|call| soft.calls_to(call)), [10; 4]);
    }
}

#[test]
fn a_fence_that_somebody_still_holds_stays_signalled() {
    let soft = SoftDriver::default();
    let (cache, devices, _) = cache(&soft);
    let mut queue = cache.batch_queue(&devices[0], &QueueDescriptor::default()).unwrap();
    let batch = run_batch(&mut queue);
    let fence = Arc::clone(batch.fence());

    // SAFETY: The batch has finished.
    unsafe { queue.recycle(batch) }.unwrap();

    assert_eq!(fence.wait(Duration::ZERO), Ok(true));
    assert_eq!(queue.take_idle().unwrap().fence().wait(Duration::ZERO), Ok(false));
}

#[test]
fn a_burst_is_bounded_at_once_and_decays_when_it_is_not_repeated() {
    let soft = SoftDriver::default();
    let (cache, devices, _) = cache(&soft);
    let burst = |count| Vec::from_iter((0..count).map(|_| cache.immediate(&devices[0], &QueueDescriptor::default())));
    let live = || (soft.live(ObjectKind::ImmediateList), soft.live(ObjectKind::RegularList));
    let mut queue = cache.batch_queue(&devices[0], &QueueDescriptor::default()).unwrap();
    let batches = Vec::from_iter((0..100).map(|_| run_batch(&mut queue)));
    // SAFETY: The batches have finished.
    batches.into_iter().for_each(|batch| unsafe { queue.recycle(batch) }.unwrap());
    drop((queue, burst(100)));
    assert_eq!(live(), (64, 64));

    assert!(cache.decay(4));
    drop(burst(10));
    assert!(cache.decay(4));
    assert_eq!(live(), (10, 4), "what was needed since the last decay stays");
    assert!(!cache.decay(4));
    assert_eq!(live(), (4, 4));
    cache.clear();
    assert_eq!(live(), (0, 0));
}

#[test]
fn a_batch_that_cannot_be_made_or_reset_is_reported_and_not_kept() {
    for call in ["zeCommandListCreate", "zeFenceCreate", "zeCommandListReset", "zeFenceReset"] {
        let soft = SoftDriver::default();
        let (cache, devices, _) = cache(&soft);
        let mut queue = cache.batch_queue(&devices[0], &QueueDescriptor::default()).unwrap();
        soft.fail_call(call, 1, REFUSED);

        // SAFETY: The batch was never submitted.
        let outcome = queue.create().and_then(|batch| unsafe { queue.recycle(batch) });

        assert_eq!(outcome.unwrap_err().call(), call);
        assert_eq!((soft.live(ObjectKind::RegularList), soft.live(ObjectKind::Fence)), (0, 0));
    }
}

#[test]
fn a_list_that_is_not_the_caches_is_destroyed_when_dropped() {
    let soft = SoftDriver::default();
    let ((cache, devices, context), descriptor) = (cache(&soft), QueueDescriptor::default());

    drop(Lent::uncached(CommandList::immediate(&context, &devices[0], &descriptor).unwrap()));
    cache.immediate(&devices[0], &descriptor).unwrap().disown();

    assert_eq!(soft.live(ObjectKind::ImmediateList), 0);
}

#[test]
fn a_regular_list_comes_back_open_unless_its_reset_fails() {
    let soft = SoftDriver::default();
    let (cache, devices, _) = cache(&soft);
    let record = || {
        let mut list = cache.regular(&devices[0], &QueueDescriptor::default()).unwrap();
        // SAFETY: The list is never run. The driver refuses an append to a closed one.
        unsafe { list.appender().barrier(Events::NONE) }.and_then(|()| list.close()).unwrap();
    };
    (0..3).for_each(|_| record());
    assert_eq!(["zeCommandListCreate", "zeCommandListDestroy"].map(|call| soft.calls_to(call)), [1, 0]);

    soft.fail_call("zeCommandListReset", 1, REFUSED);
    (0..2).for_each(|_| record());
    assert_eq!(["zeCommandListCreate", "zeCommandListDestroy"].map(|call| soft.calls_to(call)), [2, 1]);
}
