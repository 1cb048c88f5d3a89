//! Running out while freed memory only waits for submitted work.

use std::thread;
use std::time::Duration;

use ur_context::{Command, Error, Order, Place, Queue, QueueOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{KIB, MIB, allocate, new_queue, pointer, try_allocate};

fn waiting_for(limit: Duration) -> TestBed {
    TestBed::soft(SoftOptions::new().capacity(64 * MIB as u64)).configure(|config| config.with_memory_wait(limit))
}

/// Leaves most of the device to a block that is freed behind a command.
fn free_behind_a_fill(bed: &TestBed, queue: &Queue) {
    let block = pointer(allocate(bed.context(), Place::Device(bed.device()), 48 * MIB));
    // SAFETY: The block is live until the free that follows in queue order.
    unsafe {
        queue.submit(Command::Fill { dst: block, pattern: &[1], size: KIB }, &[]).unwrap();
        queue.free(block).unwrap();
    }
}

#[test]
fn an_allocation_waits_for_the_work_and_holds_up_no_other() {
    let bed = waiting_for(Duration::from_secs(600));
    let (context, place, queue) = (bed.context(), Place::Device(bed.device()), new_queue(&bed));
    let (monitor, hold) = (bed.monitor(), bed.monitor().hold());
    free_behind_a_fill(&bed, &queue);
    let before = monitor.calls_to("zeMemAllocDevice");

    thread::scope(|scope| {
        let waiter = scope.spawn(|| try_allocate(context, place, 48 * MIB));
        // Its third refusal comes after everything that needs no wait has been tried.
        while monitor.calls_to("zeMemAllocDevice") < before + 3 {
            thread::yield_now();
        }
        allocate(context, place, 100);
        assert!(!waiter.is_finished());

        hold.release();

        assert!(waiter.join().unwrap().is_ok());
    });
}

#[test]
fn the_wait_ends_at_its_limit_in_an_error_that_counts_the_waiting_bytes() {
    for limit in [Duration::ZERO, Duration::from_millis(20)] {
        let bed = waiting_for(limit);
        let (queue, hold) = (new_queue(&bed), bed.monitor().hold());
        free_behind_a_fill(&bed, &queue);

        let result = try_allocate(bed.context(), Place::Device(bed.device()), 48 * MIB);

        hold.release();
        let Err(Error::OutOfMemory(error)) = result else { panic!("{result:?}") };
        assert_eq!((error.live, error.waiting), (0, 48 * MIB));
    }
}

#[test]
fn an_out_of_order_queue_takes_a_block_of_its_own_work_instead_of_failing() {
    let bed = waiting_for(Duration::ZERO);
    bed.monitor().detect_races();
    let queue = Queue::new(bed.context(), bed.device(), &QueueOptions::new().with_order(Order::OutOfOrder)).unwrap();
    let hold = bed.monitor().hold();

    for byte in 0..6 {
        let block = queue.allocate(Place::Device(bed.device()), 48 * MIB, 0).unwrap().as_ptr();
        // SAFETY: The block is live until the free that follows in queue order.
        unsafe {
            queue.submit(Command::Fill { dst: block, pattern: &[byte], size: KIB }, &[]).unwrap();
            queue.free(block).unwrap();
        }
    }

    hold.release();
    queue.finish().unwrap();
    assert_eq!(bed.monitor().take_breaches().len(), 0);
}
