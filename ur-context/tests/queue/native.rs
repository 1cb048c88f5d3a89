//! Driver objects that cross between a caller and the library.

use std::mem::ManuallyDrop;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ur_context::level_zero::{self, CommandList, CommandQueue, EventMode, EventPool, Events, QueueDescriptor};
use ur_context::{Buffer, Context, ErrorKind, Event, NativeQueue, Ownership, Place, Queue, QueueOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{ObjectKind, SoftOptions};

use crate::support::*;

fn plain_event(context: &level_zero::Context) -> (EventPool, level_zero::Event) {
    let mut mode = EventMode::default();
    mode.host_visible = true;
    let pool = EventPool::new(context, &[], mode, 1).unwrap();
    // SAFETY: The pool is new.
    let event = unsafe { pool.create_event(0) }.unwrap();
    (pool, event)
}

/// Ten fills through an adopted queue, behind an adopted event that is signalled only afterwards.
fn fill_through(context: &Context, queue: NativeQueue, gate: &level_zero::Event, ownership: Ownership) {
    // SAFETY: The caller made both handles, and keeps the ownership that it states.
    let (queue, event) = unsafe {
        let queue = Queue::adopt(context, &context.devices()[0], queue, ownership, &QueueOptions::new());
        (queue.unwrap(), Event::adopt(context, gate.raw(), ownership).unwrap())
    };
    let bytes = Bytes::host(context, 10);
    let fills = (0..10).map(|at| queue.track(bytes.part(at, 10 - at).fill(&[at as u8]), std::slice::from_ref(&event)));
    let fills: Vec<_> = fills.collect();
    assert!(!is_complete(&fills[0]) && event.queue().is_none() && event.context() == *context);
    assert_eq!(event.native().unwrap(), gate.raw());

    gate.signal().unwrap();
    queue.finish().unwrap();
    assert_eq!(bytes.read(), Vec::from_iter(0..10));
}

#[test]
fn borrowed_objects_stay_the_callers() {
    let bed = TestBed::new();
    let (native, device) = (level_zero::Context::new(bed.platform().native()).unwrap(), bed.device().native());
    let list = CommandList::immediate(&native, device, &QueueDescriptor::default()).unwrap();
    let driver_queue = CommandQueue::new(&native, device, &QueueDescriptor::default()).unwrap();

    for queue in [NativeQueue::Immediate(list.raw()), NativeQueue::Batched(driver_queue.raw())] {
        let (_pool, event) = plain_event(&native);
        // SAFETY: The native context outlives this one.
        let context = unsafe { Context::adopt(native.raw(), Ownership::Borrowed, &bed.devices()[..1], bed.config()) };
        let context = context.unwrap();
        fill_through(&context, queue, &event, Ownership::Borrowed);

        for options in queue_kinds() {
            let own = Queue::new(&context, bed.device(), &options).unwrap();
            assert!(own.native().unwrap() != queue && own.marker(&[]).unwrap().native().unwrap() != event.raw());
        }
        drop(context);

        // SAFETY: Nothing uses the event any more, and it is waited for.
        unsafe {
            event.reset().unwrap();
            list.appender().barrier(Events { signal: event.raw(), waits: &[] }).unwrap();
        }
        assert!(event.wait(Duration::MAX).unwrap());
    }
}

#[test]
fn objects_that_are_handed_over_are_each_destroyed_once() {
    for (immediate, destroy) in [(true, "zeCommandListDestroy"), (false, "zeCommandQueueDestroy")] {
        for bed in soft_beds(&SoftOptions::new()) {
            let (driver, device, descriptor) =
                (bed.platform().native(), bed.device().native(), QueueDescriptor::default());
            let owner = level_zero::Context::new(driver).unwrap();
            // SAFETY: `owner` outlives every use of the handle. The wrappers below are never dropped, and so get a
            // context that destroys nothing.
            let (native, context) = unsafe {
                let context = Context::adopt(owner.raw(), Ownership::Borrowed, bed.devices(), bed.config());
                (level_zero::Context::adopt(driver, owner.raw(), Ownership::Borrowed), context.unwrap())
            };
            let queue = if immediate {
                NativeQueue::Immediate(
                    ManuallyDrop::new(CommandList::immediate(&native, device, &descriptor).unwrap()).raw(),
                )
            } else {
                NativeQueue::Batched(ManuallyDrop::new(CommandQueue::new(&native, device, &descriptor).unwrap()).raw())
            };
            let event = ManuallyDrop::new(plain_event(&native).1);
            let pool = bed.monitor().pool_of(event.raw()).unwrap().handle;

            fill_through(&context, queue, &event, Ownership::Owned);
            drop(context);

            assert_eq!(bed.monitor().calls_to(destroy), 1);
            assert_eq!(bed.monitor().calls_to("zeEventDestroy"), bed.monitor().calls_to("zeEventCreate"));
            // SAFETY: The pool is ours, and its event is gone.
            assert_eq!(unsafe { native.api().zeEventPoolDestroy.unwrap()(pool) }, 0);
        }
    }
}

#[test]
fn a_borrowed_queue_can_be_destroyed_as_soon_as_its_wrapper_is_dropped() {
    let bed = TestBed::soft(SoftOptions::new());
    let native = CommandQueue::new(bed.context().native(), bed.device().native(), &QueueDescriptor::default()).unwrap();
    let handle = NativeQueue::Batched(native.raw());
    // SAFETY: The driver queue outlives the wrapper.
    let queue = unsafe { Queue::adopt(bed.context(), bed.device(), handle, Ownership::Borrowed, &QueueOptions::new()) };
    let bytes = Bytes::host(bed.context(), 4);

    queue.unwrap().run(bytes.fill(&[8]));

    assert_eq!((bytes.read(), bed.monitor().live(ObjectKind::Fence)), (vec![8; 4], 0));
}

#[test]
fn a_queue_that_is_being_dropped_also_waits_for_a_marker_that_another_queue_asks_of_it() {
    for (bed, is_immediate) in
        [false, true].into_iter().flat_map(|it| soft_beds(&SoftOptions::new()).map(move |bed| (bed, it)))
    {
        let (context, device, descriptor) = (bed.context(), bed.device(), QueueDescriptor::default());
        let list = CommandList::immediate(context.native(), device.native(), &descriptor).unwrap();
        let driver_queue = CommandQueue::new(context.native(), device.native(), &descriptor).unwrap();
        let handle =
            if is_immediate { NativeQueue::Immediate(list.raw()) } else { NativeQueue::Batched(driver_queue.raw()) };
        // SAFETY: Both handles outlive the wrapper.
        let first =
            unsafe { Queue::adopt(context, device, handle, Ownership::Borrowed, &QueueOptions::new()) }.unwrap();
        let second = queue(&bed, QueueOptions::new());
        let [mut source, mut target] = [(); 2].map(|()| Buffer::new(context, Place::Device(device), 4).unwrap());
        let hold = bed.monitor().hold();
        first.fill(&mut source, 7_u8).unwrap();

        thread::scope(|scope| {
            scope.spawn(move || drop(first));
            bed.monitor().wait_until_blocked(1);
            second.copy(&mut target, &source).unwrap();
            hold.release();
        });

        drop((list, driver_queue));
        assert_eq!((second.read_to_vec(&target).unwrap(), bed.monitor().breaches()), (vec![7; 4], Vec::new()));
    }
}

#[test]
fn a_callers_work_on_the_native_list_takes_its_place_in_the_queue() {
    for bed in test_beds() {
        for queue in [queue_kinds()[0], out_of_order()].map(|options| queue(&bed, options)) {
            let [first, second] = [(); 2].map(|()| Bytes::host(bed.context(), 2 << 20));
            queue.run(first.copy_from(Bytes::holding(bed.context(), &noise(2 << 20))));
            let NativeQueue::Immediate(list) = queue.native().unwrap() else { panic!("{queue:?} is immediate") };

            // SAFETY: The queue keeps the list alive, and waits for this copy.
            unsafe {
                let list = CommandList::adopt(bed.context().native(), list, Ownership::Borrowed);
                list.appender().copy(second.start, first.start, first.size, Events::NONE).unwrap();
            }
            queue.finish().unwrap();

            assert!(second.read() == noise(2 << 20));
        }
    }
}

#[test]
fn a_null_handle_is_refused() {
    let bed = TestBed::new();
    let (null, options) = (NativeQueue::Immediate(std::ptr::null_mut()), QueueOptions::new());
    // SAFETY: A null handle is never used.
    let errors = unsafe {
        let queue = Queue::adopt(bed.context(), bed.device(), null, Ownership::Owned, &options);
        [queue.unwrap_err(), Event::adopt(bed.context(), std::ptr::null_mut(), Ownership::Owned).unwrap_err()]
    };
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::InvalidInput; 2]);
}

#[test]
fn looking_for_finished_work_appends_nothing_to_a_list_that_the_caller_has() {
    for bed in soft_beds(&SoftOptions::new()) {
        let queue = queue(&bed, QueueOptions::new());
        let mut buffer = Buffer::new(bed.context(), Place::Device(bed.device()), 64).unwrap();
        queue.native().unwrap();
        let hold = bed.monitor().hold();
        queue.fill(&mut buffer, 1_u8).unwrap();
        let barriers = bed.monitor().calls_to("zeCommandListAppendBarrier");

        drop(buffer);
        // It stands in for the service thread, which asks about deferred frees in the same way.
        bed.context().trim(0).unwrap();

        let appended = bed.monitor().calls_to("zeCommandListAppendBarrier") - barriers;
        hold.release();
        assert_eq!(appended, 0);
    }
}

#[test]
fn a_host_callback_may_drop_the_last_handle_of_its_borrowed_queue() {
    let bed = TestBed::controlled();
    let list = CommandList::immediate(bed.context().native(), bed.device().native(), &Default::default()).unwrap();
    let handle = NativeQueue::Immediate(list.raw());
    // SAFETY: The list outlives the wrapper.
    let queue = unsafe { Queue::adopt(bed.context(), bed.device(), handle, Ownership::Borrowed, &QueueOptions::new()) };
    let (queue, (hand_over, handed_over), (done, is_done)) = (queue.unwrap(), mpsc::channel(), mpsc::channel());
    let callback = move || {
        drop(handed_over.recv());
        done.send(()).unwrap();
    };
    let event = queue.host_callback(&[], callback).unwrap();

    hand_over.send(queue).unwrap();

    is_done.recv().unwrap();
    assert!(is_complete(&event));
}
