//! Buffers that migrate between devices.

use std::ops::Range;
use std::time::Duration;

use ur_context::level_zero::sys;
use ur_context::{
    Access, Command, Device, Error, Event, MigratingBuffer, Order, Ownership, Place, Queue, QueueOptions, Result,
    Submission,
};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{AllocationKind, Peers, Profile, SoftOptions};

const MIB: usize = 1 << 20;
const COPY: &str = "zeCommandListAppendMemoryCopy";

fn two_linked_devices() -> TestBed {
    TestBed::soft(SoftOptions::new().devices(2).peers(Peers::All))
}

fn queue_on(bed: &TestBed, device: &Device) -> Result<Queue> {
    Queue::new(bed.context(), device, &QueueOptions::new())
}

fn queues(bed: &TestBed) -> Result<[Queue; 2]> {
    Ok([queue_on(bed, &bed.devices()[0])?, queue_on(bed, &bed.devices()[1])?])
}

fn fill(queue: &Queue, buffer: &MigratingBuffer, range: Range<usize>, byte: u8, waits: &[Event]) -> Result<Event> {
    let dst = buffer.address_on(queue.device())?.as_ptr().wrapping_add(range.start);
    let command = Command::Fill { dst, pattern: &[byte], size: range.len() };
    // SAFETY: The command writes just the range that is declared.
    unsafe { queue.submit_using(command, &[buffer.using(range, Access::Overwrite)?], waits) }
}

fn read(queue: &Queue, buffer: &MigratingBuffer, waits: &[Event]) -> Result<Vec<u8>> {
    // SAFETY: The view is read after its event, and before it is unmapped.
    unsafe {
        let (view, mapped) = buffer.map(queue, 0..buffer.size(), Access::Read, waits)?;
        mapped.wait()?;
        let bytes = std::slice::from_raw_parts(view.as_ptr(), buffer.size()).to_vec();
        buffer.unmap(queue, view, &[])?;
        Ok(bytes)
    }
}

/// Brings the bytes to the queue's device, as a command that reads them would.
fn touch(queue: &Queue, buffer: &MigratingBuffer, waits: &[Event]) -> Result<Event> {
    // SAFETY: A marker touches no memory.
    unsafe { queue.submit_using(Command::Marker, &[buffer.using(0..buffer.size(), Access::Read)?], waits) }
}

#[test]
fn a_buffer_keeps_its_first_bytes_where_nothing_overwrote_them() -> Result<()> {
    let bed = TestBed::new();
    let (queue, buffer) = (queue_on(&bed, bed.device())?, MigratingBuffer::from_bytes(bed.context(), b"abcdef")?);

    fill(&queue, &buffer.slice(1..5)?, 1..3, b'-', &[])?;

    assert_eq!(read(&queue, &buffer, &[])?, b"ab--ef");
    Ok(())
}

#[test]
fn only_the_devices_that_use_a_buffer_give_memory_to_it() -> Result<()> {
    let bed = two_linked_devices();
    let buffer = MigratingBuffer::from_bytes(bed.context(), &vec![1; MIB])?;

    touch(&queues(&bed)?[1], &buffer, &[])?.wait()?;

    let used = |device: &Device| bed.monitor().memory_on(device.native().raw(), AllocationKind::Device).bytes > 0;
    assert_eq!(bed.devices().iter().map(used).collect::<Vec<_>>(), [false, true]);
    Ok(())
}

#[test]
fn bytes_migrate_once_for_any_number_of_readers_and_never_to_be_overwritten() -> Result<()> {
    let bed = two_linked_devices();
    let ([first, second], buffer) = (queues(&bed)?, MigratingBuffer::new(bed.context(), 64)?);

    fill(&first, &buffer, 0..64, 1, &[])?.wait()?;
    fill(&second, &buffer, 0..64, 2, &[])?.wait()?;
    assert_eq!(bed.monitor().calls_to(COPY), 0);
    for queue in [&first, &second, &first] {
        touch(queue, &buffer, &[])?.wait()?;
    }

    assert_eq!(bed.monitor().calls_to(COPY), 1);
    assert_eq!(read(&first, &buffer, &[])?, [2; 64]);
    Ok(())
}

#[test]
fn a_second_reader_waits_for_the_migration_that_the_first_began() -> Result<()> {
    let bed = two_linked_devices();
    let ([owner, early], buffer) = (queues(&bed)?, MigratingBuffer::new(bed.context(), 64)?);
    let late = queue_on(&bed, early.device())?;
    fill(&owner, &buffer, 0..64, 7, &[])?.wait()?;
    let hold = bed.monitor().hold();
    touch(&early, &buffer, &[])?;
    hold.seal();

    let second = touch(&late, &buffer, &[])?;
    bed.monitor().wait_until_idle();

    assert!(!second.wait_timeout(Duration::ZERO)?);
    hold.release();
    assert_eq!(read(&late, &buffer, &[])?, [7; 64]);
    Ok(())
}

#[test]
fn slices_are_written_on_two_devices_at_once() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let ([first, second], buffer) = (queues(&bed)?, MigratingBuffer::from_bytes(bed.context(), b"......")?);
    let hold = bed.monitor().hold_device(first.device().native().raw());

    let held = fill(&first, &buffer.slice(0..2)?, 0..2, b'a', &[])?;
    fill(&second, &buffer.slice(3..6)?, 0..2, b'b', &[])?.wait()?;
    hold.release();

    assert_eq!(read(&second, &buffer, &[held])?, b"aa.bb.");
    Ok(())
}

#[test]
fn a_dropped_buffers_memory_waits_for_its_work() -> Result<()> {
    let bed = TestBed::controlled();
    let (queue, buffer) = (queue_on(&bed, bed.device())?, MigratingBuffer::new(bed.context(), 4 * MIB)?);
    let hold = bed.hold();
    fill(&queue, &buffer, 0..4 * MIB, 1, &[])?;
    // SAFETY: The view is never touched.
    unsafe { buffer.map(&queue, 0..4 * MIB, Access::Modify, &[]) }?;

    drop(buffer);

    assert_eq!(bed.context().trim(0)?, 0);
    hold.release();
    queue.finish()?;
    bed.context().trim(0)?;
    assert_eq!(bed.context().reserved_bytes(), 0);
    Ok(())
}

#[test]
fn a_write_that_fails_loses_no_bytes() -> Result<()> {
    let bed = two_linked_devices();
    let ([first, second], buffer) = (queues(&bed)?, MigratingBuffer::new(bed.context(), 8)?);
    fill(&first, &buffer, 0..8, 1, &[])?.wait()?;

    bed.monitor().fail_every_call("zeCommandListAppendMemoryFill", sys::ZE_RESULT_ERROR_UNKNOWN);
    assert!(fill(&second, &buffer, 0..8, 2, &[]).is_err());

    assert_eq!(read(&second, &buffer, &[])?, [1; 8]);
    Ok(())
}

#[test]
fn wrong_sizes_ranges_and_contexts_are_refused() -> Result<()> {
    let bed = TestBed::new();
    let (buffer, other) = (MigratingBuffer::new(bed.context(), 8)?, bed.new_context(bed.devices()));

    assert!(matches!(MigratingBuffer::new(bed.context(), 0), Err(Error::InvalidSize { .. })));
    assert!(buffer.slice(4..9).is_err() && buffer.slice(4..4).is_err() && buffer.slice(4..8)?.slice(0..5).is_err());
    let refusal = touch(&Queue::new(&other, bed.device(), &QueueOptions::new())?, &buffer, &[]).unwrap_err();
    assert!(refusal.to_string().contains("another context"));
    Ok(())
}

/// Each command waits only for the writes that it overlaps, so the migrations have to order themselves.
#[test]
fn random_writes_and_reads_over_devices_give_the_bytes_of_a_sequential_run() -> Result<()> {
    const SIZE: usize = 96;
    for seed in 0..12_u64 {
        let mut random = fastrand::Rng::with_seed(seed);
        let options = SoftOptions::new().devices(3).random_delays(seed, Duration::from_micros(200));
        let options = options.peers(if seed % 2 == 0 { Peers::All } else { Peers::None });
        let bed = TestBed::soft(options.profile(if seed % 3 == 0 { Profile::Old } else { Profile::Current }));
        bed.monitor().detect_races();
        let mut any_queue = |device| {
            let order = if random.bool() { Order::InOrder } else { Order::OutOfOrder };
            let submission = if random.bool() { Submission::Immediate } else { Submission::Batched };
            Queue::new(bed.context(), device, &QueueOptions::new().with_order(order).with_submission(submission))
        };
        let queues = bed.devices().iter().chain(bed.devices()).map(&mut any_queue).collect::<Result<Vec<_>>>()?;
        let mut model = [0; SIZE];
        let buffer = MigratingBuffer::from_bytes(bed.context(), &model)?;
        let mut earlier: Vec<(Range<usize>, Event)> = Vec::new();

        for step in 1..=60 {
            let (queue, start) = (&queues[random.usize(..queues.len())], random.usize(..SIZE));
            let range = start..SIZE.min(start + random.usize(1..32));
            let overlapping = earlier.iter().filter(|(other, _)| other.start < range.end && range.start < other.end);
            let waits: Vec<Event> = overlapping.map(|(_, event)| event.clone()).collect();
            match random.u8(..5) {
                0 => assert_eq!(read(queue, &buffer.slice(range.clone())?, &waits)?, model[range], "seed {seed}"),
                1 => earlier.push((range.clone(), touch(queue, &buffer.slice(range)?, &waits)?)),
                _ => {
                    model[range.clone()].fill(step);
                    earlier.push((range.clone(), fill(queue, &buffer, range, step, &waits)?));
                }
            }
        }
        let all: Vec<Event> = earlier.into_iter().map(|(_, event)| event).collect();
        assert_eq!(read(&queues[0], &buffer, &all)?, model, "seed {seed}");
    }
    Ok(())
}

#[test]
fn the_last_drop_waits_for_a_borrowed_allocation_even_if_the_copy_back_fails() -> Result<()> {
    let bed = two_linked_devices();
    let [owner, other] = queues(&bed)?;
    let block = bed.context().allocate(Place::Device(owner.device()), 64, 0)?;
    // SAFETY: The block goes with the context.
    let buffer = unsafe { MigratingBuffer::adopt(bed.context(), block, Ownership::Borrowed) }?;
    fill(&other, &buffer, 0..32, 1, &[])?.wait()?;
    let hold = bed.monitor().hold();
    let held = fill(&owner, &buffer, 32..64, 2, &[])?;
    bed.monitor().fail_every_call(COPY, sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);

    std::thread::scope(|scope| {
        let dropper = scope.spawn(|| {
            drop(buffer);
            held.wait_timeout(Duration::ZERO)
        });
        bed.monitor().wait_until_blocked(1);
        hold.release();
        assert!(dropper.join().unwrap().unwrap());
    });
    Ok(())
}

#[test]
fn a_shared_allocation_is_used_in_place_on_its_device() -> Result<()> {
    let bed = TestBed::new();
    let queue = Queue::new(bed.context(), bed.device(), &QueueOptions::new())?;
    let block = bed.context().allocate(Place::Shared(bed.device()), 64, 0)?;
    // SAFETY: The block goes with the context.
    let buffer = unsafe { MigratingBuffer::adopt(bed.context(), block, Ownership::Borrowed) }?;

    fill(&queue, &buffer, 0..64, 3, &[])?.wait()?;

    // SAFETY: The host can read shared memory, and the fill has finished.
    assert_eq!(unsafe { block.cast::<[u8; 64]>().read() }, [3; 64]);
    Ok(())
}
