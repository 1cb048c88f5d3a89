//! Memory past 4 GiB, and a device that is full. The software driver pays only for the pages that are touched.

use ur_context::level_zero::sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
use ur_context::{Arg, Command, Engine, Growth, Launch, Place, Region, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::Card;

use crate::{GIB, MIB, fill, in_each_mode, kernel, on, on_device, queue, read};

/// Copies two rows of four bytes to `dst` and back, on a copy engine and on the default ones.
fn assert_regions_arrive(bed: &TestBed, options: ur_context::QueueOptions, dst: *mut u8) -> Result<()> {
    let (src, back) = (on_device(bed, 8)?, on_device(bed, 8)?);
    let spread = &Region::new([4, 2, 1]).with_dst([0; 3], 64, 0);
    let gathered = &Region::new([4, 2, 1]).with_src([0; 3], 64, 0);
    for (byte, engine) in [(1, Engine::Copy(0)), (2, Engine::Default)] {
        let queue = queue(bed, options.with_engine(engine))?;
        // SAFETY: Each array holds its box, and lasts as long as the context.
        unsafe {
            let filled = fill(&queue, src, byte, &[])?;
            let there = queue.submit_with_event(Command::CopyRegion { dst, src, region: spread }, &[filled])?;
            queue.submit(Command::CopyRegion { dst: back, src: dst, region: gathered }, &[there])?;
        }
        queue.finish()?;
        assert_eq!(read(bed, bed.device(), dst.wrapping_add(64))?[..4], [byte; 4]);
        assert_eq!(read(bed, bed.device(), back)?, [byte; 8]);
    }
    Ok(())
}

#[test]
fn a_region_copy_reaches_past_4_gib_in_a_block() {
    in_each_mode(&[Card::B580, Card::Max1100], |card, options| {
        let bed = TestBed::soft(on(card));
        assert_regions_arrive(&bed, options, on_device(&bed, 5 * GIB)?.wrapping_add(4 * GIB + MIB))
    });
}

#[test]
fn a_region_copy_reaches_a_block_that_is_made_where_a_huge_one_was() {
    in_each_mode(&[Card::B580], |card, options| {
        let bed = TestBed::soft(on(card));
        // SAFETY: Nothing uses the block.
        unsafe { bed.context().free(on_device(&bed, 8 * GIB)?) }?;
        let blocks = [on_device(&bed, 5 * GIB)?, on_device(&bed, GIB)?, on_device(&bed, GIB)?];
        blocks.into_iter().try_for_each(|block| assert_regions_arrive(&bed, options, block))
    });
}

#[test]
fn a_kernel_addresses_a_block_of_over_4_gib_or_its_launch_is_refused_with_the_remedy() -> Result<()> {
    for card in [Card::A770, Card::Mtl] {
        let bed = TestBed::soft(on(card));
        let (queue, store) = (queue(&bed, Default::default())?, kernel(&bed, "store")?);
        let target = on_device(&bed, 5 * GIB)?.wrapping_add(4 * GIB + MIB);
        let arguments = [Arg::Pointer(target), Arg::value(&0x0707_0707_u32)];

        // SAFETY: The kernel writes one element for each work-item.
        match unsafe { queue.launch(&Launch::new(&store, [2, 1, 1], &arguments)) }.and_then(|()| queue.finish()) {
            Ok(()) => assert_eq!(read(&bed, bed.device(), target)?, [7; 8]),
            Err(refusal) => assert!(refusal.to_string().contains("4GB"), "{refusal}"),
        }

        assert_eq!(bed.monitor().take_breaches(), []);
    }
    Ok(())
}

#[test]
fn a_launch_on_over_4_gib_is_refused_also_if_the_pool_had_the_room() -> Result<()> {
    let bed = TestBed::soft(on(Card::A770)).configure(|config| config.with_growth(Growth::Mapped));
    let (queue, store) = (queue(&bed, Default::default())?, kernel(&bed, "store")?);
    for block in [on_device(&bed, 3 * GIB)?, on_device(&bed, 3 * GIB)?] {
        // SAFETY: Nothing uses the block.
        unsafe { bed.context().free(block) }?;
    }
    let arguments = [Arg::Pointer(on_device(&bed, 5 * GIB)?), Arg::value(&7_u32)];

    // SAFETY: The kernel writes one element for each work-item.
    let refusal = unsafe { queue.launch(&Launch::new(&store, [2, 1, 1], &arguments)) }.unwrap_err();

    assert!(refusal.to_string().contains("4GB"), "{refusal}");
    Ok(())
}

#[test]
fn a_small_block_does_not_lie_in_an_allocation_that_kernels_cannot_address() -> Result<()> {
    let bed = TestBed::soft(on(Card::A770));
    let (queue, store) = (queue(&bed, Default::default())?, kernel(&bed, "store")?);
    // SAFETY: Nothing uses the block.
    unsafe { bed.context().free(on_device(&bed, 6 * GIB)?) }?;

    for block in [on_device(&bed, 3 * GIB)?, on_device(&bed, 2 * GIB)?, on_device(&bed, 64 * MIB)?] {
        // SAFETY: The kernel writes one element for each work-item.
        unsafe { queue.launch(&Launch::new(&store, [2, 1, 1], &[Arg::Pointer(block), Arg::value(&7_u32)])) }?;
    }
    queue.finish()?;

    assert_eq!(bed.monitor().take_breaches(), []);
    Ok(())
}

#[test]
fn idle_host_blocks_do_not_merge_into_more_than_the_driver_grants() -> Result<()> {
    let bed = TestBed::soft(on(Card::A770));
    let on_host = |size| bed.context().allocate(Place::Host, size, 0);
    for block in [on_host(2 * GIB)?, on_host(2 * GIB)?, on_host(2 * GIB)?] {
        // SAFETY: Nothing uses the block.
        unsafe { bed.context().free(block.as_ptr()) }?;
    }

    let block = on_host(3 * GIB)?;

    assert!(bed.monitor().allocation_at(block.as_ptr()).unwrap().size >= 3 * GIB);
    Ok(())
}

#[test]
fn idle_memory_goes_back_before_a_first_submission_and_a_refused_one_is_not_made_again() {
    in_each_mode(&[Card::A770, Card::B580], |card, options| {
        let bed = TestBed::soft(on(card).capacity(GIB as u64)).configure(|config| config.with_decay(None));
        let (context, queue, target) = (bed.context(), queue(&bed, options)?, on_device(&bed, 8)?);
        // SAFETY: Nothing uses the block.
        let leave_idle = |size| unsafe { context.free(on_device(&bed, size)?) };

        leave_idle(900 * MIB)?;
        fill(&queue, target, 1, &[])?.wait()?;
        assert!(context.reserved_bytes() < 100 * MIB);

        leave_idle(200 * MIB)?;
        bed.monitor().fail_call("zeCommandListAppendMemoryFill", 1, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        fill(&queue, target, 2, &[]).unwrap_err();
        assert!(context.reserved_bytes() < 100 * MIB);
        Ok(())
    });
}

#[test]
fn a_nearly_full_device_keeps_its_pools_only_while_much_of_it_is_in_use() -> Result<()> {
    let bed = TestBed::soft(on(Card::B580).capacity(GIB as u64)).configure(|config| config.with_decay(None));
    let (context, blocks) = (bed.context(), (0..120).map(|_| on_device(&bed, 8 * MIB)).collect::<Result<Vec<_>>>()?);
    // SAFETY: Nothing uses the blocks, and each is freed once.
    let free = |blocks: &[*mut u8]| blocks.iter().try_for_each(|&block| unsafe { context.free(block) });

    free(&blocks[..60])?;
    assert!(context.reserved_bytes() >= 960 * MIB);

    free(&blocks[60..])?;
    assert!(context.reserved_bytes() < 256 * MIB);
    Ok(())
}

#[test]
fn idle_memory_makes_way_for_a_shared_block_that_the_device_could_not_take_beside_it() -> Result<()> {
    let options = on(Card::B580).capacity(GIB as u64).overcommit(true);
    let bed = TestBed::soft(options).configure(|config| config.with_decay(None));
    // SAFETY: Nothing uses the block.
    unsafe { bed.context().free(on_device(&bed, 700 * MIB)?) }?;

    bed.context().allocate(Place::Shared(bed.device()), 400 * MIB, 0)?;

    assert_eq!(bed.context().reserved_bytes(), 400 * MIB);
    Ok(())
}
