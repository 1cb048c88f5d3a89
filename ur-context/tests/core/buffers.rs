//! The safe layer: what it computes, and attempts to break its soundness.

use std::{mem, thread};

use ur_context::level_zero::sys;
use ur_context::{Buffer, Error, MemoryKind, Place, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{MIB, modes, queue};

const KINDS: [MemoryKind; 4] = [MemoryKind::Host, MemoryKind::Device, MemoryKind::Shared, MemoryKind::SharedReadOnly];

fn device_buffer<T: bytemuck::Pod>(bed: &TestBed, len: usize) -> Result<Buffer<T>> {
    Buffer::new(bed.context(), Place::Device(bed.device()), len)
}

#[test]
fn data_survives_a_round_trip_through_every_kind_at_any_length() -> Result<()> {
    let bed = TestBed::new();
    let queue = queue(&bed, &QueueOptions::new())?;
    for len in [0, 1, 1000, MIB / 4, MIB / 4 + 1, MIB - 3] {
        let data: Vec<u32> = (0..len as u32).collect();
        for kind in KINDS {
            let mut buffer = Buffer::new(bed.context(), Place::new(kind, bed.device()), len)?;
            queue.write(&mut buffer, &data)?;
            assert!(queue.read_to_vec(&buffer)? == data, "{len} elements of {kind} memory");
        }
    }
    Ok(())
}

#[test]
fn commands_on_parts_leave_the_rest_alone() -> Result<()> {
    let bed = TestBed::new();
    for options in modes() {
        let queue = queue(&bed, &options)?;
        let (mut a, mut b) = (device_buffer::<[u8; 3]>(&bed, 5)?, device_buffer(&bed, 5)?);
        queue.fill(a.slice_mut(1..4), [1, 2, 3])?;
        queue.write(a.slice_mut(2..=2), &[[9; 3]])?;
        queue.copy(b.slice_mut(..3), a.slice(2..))?;
        assert_eq!(queue.read_to_vec(&b)?, [[9; 3], [1, 2, 3], [0; 3], [0; 3], [0; 3]]);
    }
    Ok(())
}

#[test]
fn a_new_buffer_never_shows_its_last_owners_bytes() -> Result<()> {
    let bed = TestBed::new();
    let queue = queue(&bed, &QueueOptions::new())?;
    for kind in KINDS {
        let recycled = || -> Result<Buffer<u8>> {
            let place = Place::new(kind, bed.device());
            let mut old = Buffer::new(bed.context(), place, 512)?;
            queue.fill(&mut old, 0xAB_u8)?;
            queue.finish()?;
            let address = old.as_ptr();
            drop(old);
            let new = Buffer::new(bed.context(), place, 512)?;
            assert_eq!(new.as_ptr(), address, "the test needs the same memory again");
            Ok(new)
        };
        assert_eq!(queue.read_to_vec(&recycled()?)?, [0; 512]);
        if kind != MemoryKind::Device {
            assert_eq!(recycled()?.host_view()?, [0; 512]);
        }
    }
    Ok(())
}

#[test]
fn a_buffer_that_is_wholly_overwritten_is_not_cleared_first() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    queue(&bed, &QueueOptions::new())?.write(&mut device_buffer(&bed, 4)?, &[1, 2, 3, 4])?;
    assert_eq!(bed.monitor().calls_to("zeCommandListAppendMemoryFill"), 0);
    Ok(())
}

#[test]
fn a_zeroed_allocation_is_zero_in_every_kind() -> Result<()> {
    let bed = TestBed::new();
    let (context, device) = (bed.context(), bed.device());
    for (kind, size) in KINDS.into_iter().flat_map(|kind| [(kind, 100), (kind, 2 * MIB + 1)]) {
        let mut seen = vec![1_u8; size];
        // SAFETY: Each block has `size` bytes, and every command on it is complete on return.
        unsafe {
            let dirty = context.allocate(Place::new(kind, device), size, 0)?.as_ptr();
            context.fill_now(device, dirty, &[0xFF], size)?;
            context.free(dirty)?;
            let zeroed = context.allocate_zeroed(Place::new(kind, device), size, 0)?.as_ptr();
            assert_eq!(zeroed, dirty, "the test needs the same memory again");
            context.copy_now(device, seen.as_mut_ptr(), zeroed, size)?;
            context.free(zeroed)?;
        }
        assert!(seen.iter().all(|&byte| byte == 0), "{size} bytes of {kind} memory");
    }
    Ok(())
}

#[test]
fn conflicting_uses_on_two_queues_run_in_the_order_of_the_calls() -> Result<()> {
    for options in modes() {
        let bed = TestBed::controlled();
        bed.if_monitored(|monitor| monitor.detect_races());
        let (slow, fast) = (queue(&bed, &options)?, queue(&bed, &options)?);
        let (mut shared, mut before, mut after) =
            (device_buffer::<u32>(&bed, 8)?, device_buffer(&bed, 8)?, device_buffer(&bed, 8)?);

        let hold = bed.hold();
        slow.fill(&mut shared, 1)?;
        slow.copy(&mut before, &shared)?;
        slow.flush()?;
        hold.seal();
        fast.fill(&mut shared, 2)?;
        slow.copy(&mut after, &shared)?;
        fast.flush()?;
        hold.release();

        assert_eq!(fast.read_to_vec(&before)?, [1; 8]);
        assert_eq!(fast.read_to_vec(&after)?, [2; 8]);
    }
    Ok(())
}

#[test]
fn buffers_move_between_devices_that_are_not_peers() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let [first, second] = bed.devices() else { panic!("two devices") };
    let on_first = Queue::new(bed.context(), first, &QueueOptions::new())?;
    let mut near = Buffer::<u16>::new(bed.context(), Place::Device(first), 4)?;
    let mut far = Buffer::<u16>::new(bed.context(), Place::Device(second), 4)?;

    on_first.fill(&mut near, 7)?;
    on_first.copy(far.slice_mut(1..3), near.slice(..2))?;

    assert_eq!(on_first.read_to_vec(&far)?, [0, 7, 7, 0]);
    assert!(on_first.fill(&mut far, 1).unwrap_err().to_string().contains("peer access"));
    Ok(())
}

#[test]
fn a_host_view_waits_for_writes_and_for_reads() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let queue = queue(&bed, &QueueOptions::new())?;
    let (mut host, mut copy) = (Buffer::<u32>::new(bed.context(), Place::Host, 4)?, device_buffer(&bed, 4)?);

    let hold = bed.monitor().hold();
    queue.fill(&mut host, 5)?;
    queue.copy(&mut copy, &host)?;
    thread::scope(|scope| {
        let viewer = scope.spawn(|| host.host_view().map(|view| mem::replace(&mut view[0], 6)));
        bed.monitor().wait_until_blocked(1);
        hold.release();
        assert_eq!(viewer.join().unwrap().unwrap(), 5);
    });

    assert_eq!(queue.read_to_vec(&copy)?, [5; 4]);
    Ok(())
}

#[test]
fn a_buffer_dropped_with_work_in_flight_is_not_reused_until_it_ends() -> Result<()> {
    for options in modes() {
        let bed = TestBed::controlled();
        let queue = queue(&bed, &options)?;
        let mut dropped = Buffer::<u8>::new(bed.context(), Place::Host, 256)?;
        let address = dropped.as_ptr();

        let hold = bed.hold();
        queue.fill(&mut dropped, 9)?;
        drop(dropped);
        bed.context().trim(0)?;
        let mut next = Buffer::<u8>::new(bed.context(), Place::Host, 256)?;
        assert_ne!(next.as_ptr(), address);
        assert_eq!(next.host_view()?, [0; 256]);
        hold.release();
        queue.finish()?;

        drop(next);
        bed.context().trim(0)?;
        bed.if_monitored(|monitor| assert_eq!(monitor.memory().bytes, 0));
    }
    Ok(())
}

#[test]
fn forgetting_the_queue_or_an_event_loses_no_ordering() -> Result<()> {
    let bed = TestBed::controlled();
    bed.driver().allow_leaks();
    for options in modes() {
        let queue = queue(&bed, &options)?;
        let mut buffer = Buffer::<u64>::new(bed.context(), Place::Host, 16)?;
        queue.fill(&mut buffer, 3)?;
        mem::forget(queue.marker(&[])?);
        mem::forget(queue);
        assert_eq!(buffer.host_view()?, [3; 16]);
    }
    Ok(())
}

#[test]
fn a_slice_is_out_of_the_devices_hands_when_a_transfer_returns() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let queue = queue(&bed, &QueueOptions::new())?;
    let mut buffer = device_buffer::<u8>(&bed, 64)?;
    let mut data = [1; 64];

    let hold = bed.monitor().hold();
    queue.write(&mut buffer, &data)?;
    data = [2; 64];
    for wait in ["zeEventHostSynchronize", "zeCommandListHostSynchronize", "zeFenceHostSynchronize"] {
        bed.monitor().fail_every_call(wait, sys::ZE_RESULT_ERROR_UNKNOWN);
    }
    assert!(queue.read(&mut data, &buffer).is_err());
    bed.monitor().clear_faults();
    hold.release();
    queue.finish()?;

    assert_eq!(data, [2; 64]);
    assert_eq!(queue.read_to_vec(&buffer)?, [1; 64]);
    Ok(())
}

#[test]
fn writes_that_run_ahead_of_the_device_do_not_pile_up_pinned_memory() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let queue = queue(&bed, &QueueOptions::new())?;
    let (mut buffer, data) = (device_buffer::<u8>(&bed, MIB)?, vec![1; MIB]);

    let hold = bed.monitor().hold();
    thread::scope(|scope| {
        let writer = scope.spawn(|| (0..100).try_for_each(|_| queue.write(&mut buffer, &data)));
        bed.monitor().wait_until_blocked(1);
        let staged = bed.context().memory_stats().of(Place::Host).current.waiting;
        hold.release();
        assert!((32 * MIB..=34 * MIB).contains(&staged), "{staged} bytes");
        writer.join().unwrap()
    })
}

#[test]
fn a_lost_device_gives_no_host_view() -> Result<()> {
    let bed = TestBed::controlled();
    let mut buffer = Buffer::<u8>::new(bed.context(), Place::Host, 64)?;
    let _hold = bed.hold();
    queue(&bed, &QueueOptions::new())?.fill(&mut buffer, 1)?;

    bed.driver().lose_device();

    assert_eq!(buffer.host_view().unwrap_err().kind(), ur_context::ErrorKind::DeviceLost);
    Ok(())
}

#[test]
fn threads_may_read_one_buffer_through_their_own_queues() -> Result<()> {
    let bed = TestBed::new();
    let mut buffer = device_buffer::<u32>(&bed, 256)?;
    for round in 0..8 {
        thread::scope(|scope| {
            for options in modes() {
                let (bed, buffer) = (&bed, &buffer);
                scope.spawn(move || {
                    assert_eq!(queue(bed, &options).unwrap().read_to_vec(buffer).unwrap(), [round; 256])
                });
            }
        });
        queue(&bed, &QueueOptions::new())?.fill(&mut buffer, round + 1)?;
    }
    Ok(())
}

#[test]
fn elements_get_their_alignment() -> Result<()> {
    #[derive(Clone, Copy)]
    #[repr(C, align(4096))]
    struct Page([u8; 4096]);
    // SAFETY: It is only bytes, with no padding.
    unsafe impl bytemuck::Zeroable for Page {}
    // SAFETY: It is `Copy`, has no padding, and any bytes are valid.
    unsafe impl bytemuck::Pod for Page {}

    let bed = TestBed::new();
    let _neighbour = Buffer::<u8>::new(bed.context(), Place::Host, 300)?;
    for len in [0, 1, 3] {
        assert!(Buffer::<Page>::new(bed.context(), Place::Host, len)?.host_view()?.as_ptr().is_aligned());
    }
    Ok(())
}

#[test]
fn what_would_be_unsound_is_refused() -> Result<()> {
    let bed = TestBed::new();
    let queue = queue(&bed, &QueueOptions::new())?;
    let (mut four, five) = (device_buffer::<u32>(&bed, 4)?, device_buffer::<u32>(&bed, 5)?);
    let mut foreign = Buffer::<u32>::new(&bed.new_context(bed.devices()), Place::Host, 4)?;
    let message = |result: Result<()>| result.unwrap_err().to_string();

    assert!(message(four.host_view().map(drop)).contains("cannot view device memory"));
    assert!(message(queue.copy(&mut four, &five)).contains("5 elements into 4"));
    assert!(message(queue.write(&mut four, &[0; 5])).contains("5 elements into 4"));
    assert!(message(queue.read(&mut [0; 4], &five)).contains("5 elements into 4"));
    assert!(message(queue.copy(&mut four, &foreign)).contains("another context"));
    assert!(message(queue.fill(&mut foreign, 0)).contains("another context"));
    assert!(message(device_buffer::<()>(&bed, 1).map(drop)).contains("no size"));
    assert!(matches!(device_buffer::<u64>(&bed, usize::MAX / 8 + 2), Err(Error::InvalidSize { .. })));
    Ok(())
}

#[test]
#[should_panic(expected = "out of bounds for a buffer of 4 elements")]
fn a_range_that_wraps_around_is_out_of_bounds() {
    let bed = TestBed::new();
    device_buffer::<u32>(&bed, 4).unwrap().slice(1..=usize::MAX);
}
