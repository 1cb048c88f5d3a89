//! Mapped growth, through a context.

use std::time::{Duration, Instant};

use ur_context::level_zero::sys;
use ur_context::{AllocOptions, Command, Context, ErrorKind, Growth, Place, PoolOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Peers, SoftOptions};

use crate::{GIB, MIB, allocate, cycle, free, new_queue, pointer, try_allocate};

fn mapped(bed: TestBed) -> TestBed {
    bed.configure(|config| config.with_growth(Growth::Mapped))
}

/// A pool reserves addresses for several times its device's memory, and valgrind has few.
fn small_devices() -> SoftOptions {
    SoftOptions::new().capacity(GIB as u64)
}

/// Leaves a gap that is too small for the block that it returns, whose chunks are then moved from there.
fn block_of_moved_chunks(context: &Context, place: Place<'_>) -> (usize, usize) {
    let [gap, _] = [40 * MIB, 3 * MIB].map(|size| allocate(context, place, size));
    free(context, gap);
    let size = 45 * MIB + 100;
    let block = allocate(context, place, size);
    assert_ne!(context.memory_stats().total().chunk_moves, 0);
    (block, size)
}

#[test]
fn commands_and_queries_reach_across_chunks_that_were_moved() {
    let bed = mapped(TestBed::new());
    let (context, place, queue) = (bed.context(), Place::Device(bed.device()), new_queue(&bed));
    let (block, size) = block_of_moved_chunks(context, place);
    let [copy, host] = [place, Place::Host].map(|place| pointer(allocate(context, place, size)));

    // SAFETY: All three blocks are live and of this size, and the host reads its own after the queue has finished.
    let bytes = unsafe {
        queue.submit(Command::Fill { dst: pointer(block), pattern: &[1, 2, 3, 4], size }, &[]).unwrap();
        queue.submit(Command::Copy { dst: copy, src: pointer(block), size }, &[]).unwrap();
        queue.submit(Command::Copy { dst: host, src: copy, size }, &[]).unwrap();
        queue.finish().unwrap();
        std::slice::from_raw_parts(host, size)
    };

    assert!(bytes == [1, 2, 3, 4].repeat(size / 4));
    let info = context.block_info(pointer(block + size - 1)).unwrap();
    assert_eq!((info.base.addr().get(), info.size, info.device.as_ref()), (block, size, Some(bed.device())));
}

#[test]
fn a_peer_grant_covers_chunks_that_were_mapped_before_it_and_after() {
    let bed = mapped(TestBed::soft(small_devices().devices(2).peers(Peers::All)));
    let (context, [owner, peer]) = (bed.context(), [0, 1].map(|index| &bed.devices()[index]));
    let before = allocate(context, Place::Device(owner), 100);
    let is_resident =
        |address| [owner, peer].map(|device| bed.monitor().is_resident(pointer(address), device.native().raw()));
    assert_eq!(is_resident(before), [true, false]);

    peer.enable_peer_access(owner).unwrap();

    let (after, size) = block_of_moved_chunks(context, Place::Device(owner));
    assert_eq!([before, after, after + size - 1].map(is_resident), [[true; 2]; 3]);
}

#[test]
fn chunks_count_against_the_budget_and_go_back_on_a_trim() {
    let bed = mapped(TestBed::soft(small_devices())).configure(|config| config.with_budget(65 * MIB));
    let (context, place) = (bed.context(), Place::Device(bed.device()));
    let blocks = [64 * MIB, MIB].map(|size| allocate(context, place, size));

    assert!(try_allocate(context, place, 1).unwrap_err().to_string().contains("budget"));
    assert_eq!(bed.device().free_memory().free, GIB - 65 * MIB);
    blocks.into_iter().for_each(|block| free(context, block));
    assert_eq!((context.trim(0).unwrap(), bed.device().free_memory().free), (65 * MIB, GIB));
}

#[test]
fn idle_chunks_decay() {
    let bed = mapped(TestBed::new()).configure(|config| config.with_decay(Duration::from_millis(5)));
    cycle(bed.context(), Place::Device(bed.device()), &[100, 9 * MIB]);

    let deadline = Instant::now() + Duration::from_secs(60);
    while bed.context().reserved_bytes() != 0 {
        assert!(Instant::now() < deadline, "the chunks never went back");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn the_chunks_of_a_queue_ordered_free_stay_until_the_queue_has_passed_it() {
    let bed = mapped(TestBed::soft(small_devices()));
    let (context, place, queue) = (bed.context(), Place::Device(bed.device()), new_queue(&bed));
    let (block, hold) = (queue.allocate(place, 20 * MIB, 0).unwrap().as_ptr(), bed.monitor().hold());
    // SAFETY: The block is live until the free that follows in queue order.
    unsafe {
        queue.submit(Command::Fill { dst: block, pattern: &[1], size: 20 * MIB }, &[]).unwrap();
        queue.free(block).unwrap();
    }

    cycle(context, place, &[100 * MIB]);
    context.trim(0).unwrap();
    assert!(context.reserved_bytes() >= 20 * MIB);

    hold.release();
    queue.finish().unwrap();
    context.trim(0).unwrap();
    assert_eq!(context.reserved_bytes(), 0);
}

#[test]
fn an_export_is_refused_with_remedies_that_work() {
    let bed = mapped(TestBed::soft(small_devices()));
    let (context, place) = (bed.context(), Place::Device(bed.device()));
    let plain = context.create_pool(&PoolOptions::new().with_growth(Growth::Plain)).unwrap();
    // SAFETY: No other process gets the handle.
    let export = |block: ur_context::Result<std::ptr::NonNull<u8>>| unsafe { context.export_ipc(block?.as_ptr()) };

    let refusal = export(context.allocate(place, 8 * MIB, 0)).unwrap_err().to_string();

    assert!(refusal.contains("exclusive") && refusal.contains("plain"), "{refusal}");
    assert!(export(context.allocate_with(place, 8 * MIB, &AllocOptions::new().with_exclusive(true))).is_ok());
    assert!(export(plain.allocate(place, 8 * MIB, 0)).is_ok());
}

#[test]
fn a_driver_without_virtual_memory_is_refused_when_the_pool_is_made() {
    let bed = TestBed::soft(small_devices());
    let context = bed.context();
    bed.monitor().fail_call("zeVirtualMemQueryPageSize", 1, sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);

    let error = context.create_pool(&PoolOptions::new().with_growth(Growth::Mapped)).unwrap_err();

    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("mapped growth"), "{error}");
}

#[test]
fn a_failed_driver_call_fails_one_allocation_and_leaks_nothing() {
    for call in ["zeVirtualMemReserve", "zePhysicalMemCreate", "zeVirtualMemMap", "zeContextMakeMemoryResident"] {
        let bed = mapped(TestBed::soft(small_devices()));
        let (context, place) = (bed.context(), Place::Device(bed.device()));
        bed.monitor().fail_call(call, if call == "zeVirtualMemReserve" { 1 } else { 3 }, sys::ZE_RESULT_ERROR_UNKNOWN);

        assert!(try_allocate(context, place, 20 * MIB).unwrap_err().to_string().contains(call));

        assert_eq!(context.reserved_bytes(), 0);
        cycle(context, place, &[20 * MIB]);
    }
}
