//! Allocation and free in a queue's order.

use std::ptr::NonNull;
use std::thread;

use ur_context::{Buffer, Command, Error, MemoryKind, Order, Place, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{AllocationKind, HeldWork, Monitor, SoftOptions};

use crate::{MIB, in_order_modes, modes, queue};

const SIZES: [usize; 3] = [100, 128 << 10, 8 * MIB];

/// Allocates a block on `queue`, fills it in held work, and enqueues its free.
fn free_behind_held_fill(
    bed: &TestBed,
    queue: &Queue,
    place: Place<'_>,
    size: usize,
) -> Result<(NonNull<u8>, HeldWork)> {
    let block = queue.allocate(place, size, 0)?;
    if let Place::Shared(device) = place {
        // Intel's driver moves it to the device within its first command's append, by a copy that a hold would stop.
        // SAFETY: The block is new, and has `size` bytes.
        unsafe { bed.context().fill_now(device, block.as_ptr(), &[0], size) }?;
    }
    let hold = bed.hold();
    // SAFETY: The block has `size` bytes, and only this queue uses it.
    unsafe {
        queue.submit(Command::Fill { dst: block.as_ptr(), pattern: &[1], size }, &[])?;
        queue.free(block.as_ptr())?;
    }
    queue.flush()?;
    hold.seal();
    Ok((block, hold))
}

#[test]
fn a_block_freed_in_order_is_reused_at_once_on_that_queue_only() -> Result<()> {
    let kinds = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared];
    for (options, kind) in in_order_modes().flat_map(|options| kinds.map(|kind| (options, kind))) {
        for size in SIZES {
            let bed = TestBed::controlled();
            let (a, b, place) = (queue(&bed, &options)?, queue(&bed, &options)?, Place::new(kind, bed.device()));
            let (block, _hold) = free_behind_held_fill(&bed, &a, place, size)?;

            assert_ne!(b.allocate(place, size, 0)?, block);
            assert_ne!(bed.context().allocate(place, size, 0)?, block);
            let allocation_calls = || bed.driver().monitor().map(Monitor::allocation_calls);
            let before = allocation_calls();
            assert_eq!(a.allocate(place, size, 0)?, block);
            assert_eq!(allocation_calls(), before);
        }
    }
    Ok(())
}

#[test]
fn an_out_of_order_queue_reuses_a_block_only_once_it_is_done() -> Result<()> {
    let bed = TestBed::controlled();
    let (queue, place) =
        (queue(&bed, &QueueOptions::new().with_order(Order::OutOfOrder))?, Place::Device(bed.device()));
    let (block, hold) = free_behind_held_fill(&bed, &queue, place, 8 * MIB)?;

    assert_ne!(queue.allocate(place, 8 * MIB, 0)?, block);
    hold.release();
    queue.finish()?;
    assert_eq!(queue.allocate(place, 8 * MIB, 0)?, block);
    Ok(())
}

#[test]
fn a_waiting_block_serves_only_requests_that_it_suits() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let (queue, place) = (queue(&bed, &QueueOptions::new())?, Place::Device(bed.device()));
    let own_pool = bed.context().create_pool(&Default::default())?;
    let (block, _hold) = free_behind_held_fill(&bed, &queue, place, 4096)?;

    assert_ne!(queue.allocate(place, 4097, 0)?, block);
    assert_ne!(queue.allocate(Place::Host, 4096, 0)?, block);
    assert_ne!(queue.allocate(Place::Device(&bed.devices()[1]), 4096, 0)?, block);
    assert_ne!(queue.allocate_from(&own_pool, place, 4096, 0)?, block);
    assert_ne!(queue.allocate(place, 4096, 2 << block.addr().trailing_zeros().min(26)).ok(), Some(block));
    assert!(matches!(queue.allocate(place, 0, 0), Err(Error::InvalidSize { .. })));
    assert!(matches!(queue.allocate(place, 4096, 3), Err(Error::InvalidAlignment { .. })));

    assert_eq!(queue.allocate(place, 4000, 0)?, block);
    assert_eq!(bed.context().block_info(block.as_ptr()).map(|info| info.size), Some(4000));
    Ok(())
}

#[test]
fn a_waiting_block_cannot_be_freed_again() -> Result<()> {
    let bed = TestBed::controlled();
    let queue = queue(&bed, &QueueOptions::new())?;
    for size in SIZES {
        let (block, _hold) = free_behind_held_fill(&bed, &queue, Place::Device(bed.device()), size)?;
        // SAFETY: Both frees are refused.
        unsafe {
            assert!(matches!(queue.free(block.as_ptr()), Err(Error::InvalidPointer { .. })));
            assert!(matches!(bed.context().free(block.as_ptr()), Err(Error::InvalidPointer { .. })));
        }
    }
    Ok(())
}

#[test]
fn the_next_owner_of_a_block_inherits_its_unfinished_work() -> Result<()> {
    for (size, on_other_queue) in SIZES.into_iter().flat_map(|size| [(size, false), (size, true)]) {
        let bed = TestBed::controlled();
        let (a, b) = (queue(&bed, &QueueOptions::new())?, queue(&bed, &QueueOptions::new())?);
        let place = Place::Device(bed.device());
        let (block, _hold) = free_behind_held_fill(&bed, &a, place, size)?;
        assert_eq!(a.allocate(place, size, 0)?, block);

        // SAFETY: This owner never used the block.
        unsafe { if on_other_queue { b.free(block.as_ptr()) } else { bed.context().free(block.as_ptr()) } }?;

        assert_eq!(bed.context().trim(0)?, 0);
        assert_ne!(b.allocate(place, size, 0)?, block);
    }
    Ok(())
}

#[test]
fn a_buffer_that_took_a_busy_block_waits_before_another_queue_uses_it() -> Result<()> {
    let bed = TestBed::controlled();
    bed.if_monitored(|monitor| monitor.detect_races());
    let (a, b) = (queue(&bed, &QueueOptions::new())?, queue(&bed, &QueueOptions::new())?);
    let (block, hold) = free_behind_held_fill(&bed, &a, Place::Host, 256)?;
    let mut buffer = Buffer::<u8>::for_queue(&a, Place::Host, 256)?;
    assert_eq!(buffer.as_ptr(), block.as_ptr());

    b.fill(&mut buffer, 2)?;
    hold.release();
    a.finish()?;

    assert_eq!(buffer.host_view()?, [2; 256]);
    Ok(())
}

#[test]
fn memory_with_unfinished_work_never_goes_back_to_the_driver() -> Result<()> {
    const SIZE: usize = 4 * MIB;
    for (options, action) in modes().flat_map(|options| (0..4).map(move |action| (options, action))) {
        let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_release_threshold(0));
        let (context, place) = (bed.context(), Place::Device(bed.device()));
        let (queue, other) = (queue(&bed, &options)?, queue(&bed, &options)?);
        let (block, mut seen) = (queue.allocate(place, SIZE, 0)?.as_ptr(), vec![0_u8; SIZE]);
        // SAFETY: The block is idle, and has `SIZE` bytes.
        unsafe { context.fill_now(bed.device(), block, &[7], SIZE) }?;
        let frees = bed.monitor().free_calls();

        let hold = bed.monitor().hold();
        // SAFETY: Both sides have `SIZE` bytes, and `seen` is left alone until the queue has finished.
        unsafe {
            queue.submit(Command::Copy { dst: seen.as_mut_ptr(), src: block, size: SIZE }, &[])?;
            queue.free(block)?;
        }
        queue.flush()?;
        hold.seal();
        thread::scope(|scope| -> Result<()> {
            match action {
                0 => _ = context.trim(0)?,
                1 => _ = other.allocate(place, SIZE, 0)?,
                2 => other.finish()?,
                _ => {
                    scope.spawn(|| queue.finish().unwrap());
                    bed.monitor().wait_until_blocked(1);
                }
            }
            assert_eq!(bed.monitor().free_calls(), frees);
            hold.release();
            Ok(())
        })?;
        queue.finish()?;

        assert!(seen.iter().all(|&byte| byte == 7));
    }
    Ok(())
}

#[test]
fn exhaustion_reclaims_frees_whose_work_has_finished() -> Result<()> {
    for options in modes() {
        let bed = TestBed::soft(SoftOptions::new().capacity(64 * MIB as u64));
        let (queue, place) = (queue(&bed, &options)?, Place::Device(bed.device()));
        let (_, hold) = free_behind_held_fill(&bed, &queue, place, 40 * MIB)?;
        assert!(matches!(bed.context().allocate(place, 48 * MIB, 0), Err(Error::OutOfMemory(_))));

        hold.release();
        bed.monitor().wait_until_idle();

        bed.context().allocate(place, 48 * MIB, 0)?;
    }
    Ok(())
}

#[test]
fn a_loop_that_runs_ahead_of_the_device_needs_one_block() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, place) = (queue(&bed, &QueueOptions::new())?, Place::Device(bed.device()));
    let _hold = bed.monitor().hold();

    for _ in 0..200 {
        queue.fill(Buffer::<u8>::for_queue(&queue, place, 2 * MIB)?.slice_mut(..1), 1)?;
    }

    assert!(bed.monitor().memory_of(AllocationKind::Device).peak_bytes <= 32 * MIB);
    Ok(())
}

#[test]
fn a_queue_takes_a_much_larger_block_of_its_own_rather_than_run_out_of_memory() -> Result<()> {
    for (options, kind) in
        in_order_modes().flat_map(|options| [(options, MemoryKind::Device), (options, MemoryKind::Shared)])
    {
        for size in [100, 20 * MIB] {
            let bed = TestBed::controlled().configure(|config| config.with_budget(40 * MIB));
            let (a, b, place) = (queue(&bed, &options)?, queue(&bed, &options)?, Place::new(kind, bed.device()));
            let (block, _hold) = free_behind_held_fill(&bed, &a, place, 40 * MIB)?;

            assert!(matches!(b.allocate(place, size, 0), Err(Error::OutOfMemory(_))));
            assert_eq!(a.allocate(place, size, 0)?, block);

            // SAFETY: This owner never used the block.
            unsafe { bed.context().free(block.as_ptr()) }?;
            assert_eq!(bed.context().trim(0)?, 0);
        }
    }
    Ok(())
}

#[test]
fn a_context_whose_work_cannot_be_waited_for_keeps_its_memory() -> Result<()> {
    for options in modes() {
        let bed = TestBed::soft(SoftOptions::new());
        bed.driver().allow_leaks();
        let context = bed.new_context(bed.devices());
        let queue = Queue::new(&context, bed.device(), &options)?;
        let mut buffer = Buffer::<u8>::new(&context, Place::Host, 100)?;
        let hold = bed.monitor().hold();
        queue.fill(&mut buffer, 1)?;
        queue.flush()?;
        for call in ["zeCommandListHostSynchronize", "zeEventHostSynchronize", "zeFenceHostSynchronize"] {
            bed.monitor().fail_every_call(call, level_zero::sys::ZE_RESULT_ERROR_UNKNOWN);
        }

        drop((buffer, queue, context));

        assert_eq!(bed.monitor().free_calls(), 0);
        hold.release();
        bed.monitor().wait_until_idle();
    }
    Ok(())
}
