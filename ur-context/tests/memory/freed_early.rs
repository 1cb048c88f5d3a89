//! A plain free of a block that work still uses, which SYCL forbids and code ported from CUDA does.

use ur_context::{Command, MemoryKind, Place};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{MIB, allocate, free, new_queue, pointer};

#[test]
fn a_block_that_intels_adapter_does_not_pool_outlasts_the_work_in_flight() {
    for (kind, size) in [(MemoryKind::Device, 4 * MIB + 1), (MemoryKind::Host, 2 * MIB + 1), (MemoryKind::Shared, 64)] {
        let bed = TestBed::soft(SoftOptions::new());
        let (context, place, queue) = (bed.context(), Place::new(kind, bed.device()), new_queue(&bed));
        let (block, hold) = (allocate(context, place, size), bed.monitor().hold());
        // SAFETY: The free below keeps the block for this command, which is what is tested.
        unsafe { queue.submit(Command::Fill { dst: pointer(block), pattern: &[1], size }, &[]) }.unwrap();

        free(context, block);

        context.trim(0).unwrap();
        assert!(allocate(context, place, size).abs_diff(block) >= size, "{kind}");
        assert_eq!(context.memory_stats().of(place).current.waiting, size);
        hold.release();
        queue.finish().unwrap();
        assert_eq!(context.memory_stats().of(place).current.waiting, 0);
    }
}

#[test]
fn a_pool_takes_back_the_blocks_of_finished_work_before_it_grows() {
    for (kind, size) in [(MemoryKind::Device, 64 * MIB), (MemoryKind::Shared, 64)] {
        let bed = TestBed::soft(SoftOptions::new());
        let (context, place, queue) = (bed.context(), Place::new(kind, bed.device()), new_queue(&bed));
        for _ in 0..20 {
            let block = allocate(context, place, size);
            // SAFETY: The free below keeps the block for this command.
            unsafe { queue.submit(Command::Fill { dst: pointer(block), pattern: &[1], size: 64 }, &[]) }.unwrap();
            free(context, block);
            queue.flush().unwrap();
            bed.monitor().wait_until_idle();
        }

        assert_eq!(context.memory_stats().of(place).driver_allocations, 1, "{kind}");
    }
}

#[test]
fn a_block_is_reusable_at_once_if_it_is_small_or_no_work_is_in_flight() {
    let bed = TestBed::soft(SoftOptions::new());
    let (context, place, queue) = (bed.context(), Place::Device(bed.device()), new_queue(&bed));
    let is_reused = |size| {
        let block = allocate(context, place, size);
        free(context, block);
        allocate(context, place, size) == block
    };
    let (scratch, hold) = (pointer(allocate(context, place, 100)), bed.monitor().hold());
    // SAFETY: The block is never freed.
    unsafe { queue.submit(Command::Fill { dst: scratch, pattern: &[1], size: 100 }, &[]) }.unwrap();
    assert!(is_reused(4 * MIB));

    hold.release();
    queue.finish().unwrap();

    assert!(is_reused(64 * MIB));
}
