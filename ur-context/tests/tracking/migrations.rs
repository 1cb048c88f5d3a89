//! Parts of one migrating buffer that are used on several devices at once.

use std::ops::Range;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ur_context::{Access, Command, Event, MigratingBuffer, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Hold, Peers, SoftOptions};

use crate::{PATIENCE, is_held_back, modes, queue_on};

const LEFT: Range<usize> = 0..4;
const RIGHT: Range<usize> = 4..8;
const ALL: Range<usize> = 0..8;

fn peers(devices: u32) -> TestBed {
    let bed = TestBed::soft(SoftOptions::new().devices(devices).peers(Peers::All));
    bed.monitor().detect_races();
    bed
}

/// Sets `bytes`, and says that it uses `declared`, which includes them.
fn fill_within(
    queue: &Queue,
    buffer: &MigratingBuffer,
    bytes: Range<usize>,
    value: u8,
    declared: (Range<usize>, Access),
) -> Result<Event> {
    let dst = buffer.address_on(queue.device())?.as_ptr().wrapping_add(bytes.start);
    let command = Command::Fill { dst, pattern: &[value], size: bytes.len() };
    // SAFETY: The command stays within what it declares.
    unsafe { queue.submit_using(command, &[buffer.using(declared.0, declared.1)?], &[]) }
}

fn fill(queue: &Queue, buffer: &MigratingBuffer, bytes: Range<usize>, value: u8) -> Result<Event> {
    fill_within(queue, buffer, bytes.clone(), value, (bytes, Access::Overwrite))
}

/// Brings bytes to the queue's device, as a command that reads them would.
fn fetch(queue: &Queue, buffer: &MigratingBuffer, bytes: Range<usize>) -> Result<Event> {
    // SAFETY: A marker touches no memory.
    unsafe { queue.submit_using(Command::Marker, &[buffer.using(bytes, Access::Read)?], &[]) }
}

fn contents(queue: &Queue, buffer: &MigratingBuffer, waits: &[Event]) -> Result<Vec<u8>> {
    // SAFETY: The view is read between its event and the unmapping.
    unsafe {
        let (view, mapped) = buffer.map(queue, 0..buffer.size(), Access::Read, waits)?;
        mapped.wait()?;
        let bytes = std::slice::from_raw_parts(view.as_ptr(), buffer.size()).to_vec();
        buffer.unmap(queue, view, &[]).map(|_| bytes)
    }
}

/// A buffer of ones that only the queue's device has.
fn ones_on(queue: &Queue) -> Result<MigratingBuffer> {
    let buffer = MigratingBuffer::new(queue.context(), ALL.len())?;
    fill(queue, &buffer, ALL, 1)?.wait()?;
    Ok(buffer)
}

/// Holds the work that `submit` gives to the device, and no other.
fn held(bed: &TestBed, submit: impl FnOnce() -> Result<Event>) -> Result<(Hold, Event)> {
    let hold = bed.monitor().hold();
    let event = submit()?;
    assert!(is_held_back(bed, &event)?);
    hold.seal();
    Ok((hold, event))
}

/// Each thread declares the whole buffer, as one does that writes a box within it.
#[test]
fn two_threads_that_each_write_a_half_on_a_device_of_their_own_lose_neither() -> Result<()> {
    for links in [Peers::All, Peers::None] {
        let bed = TestBed::soft(SoftOptions::new().devices(2).peers(links));
        bed.monitor().detect_races();
        let [first, second] = [queue_on(&bed, 0, QueueOptions::new())?, queue_on(&bed, 1, QueueOptions::new())?];
        let buffer = ones_on(&first)?;
        let appending = bed.monitor().hold_call("zeCommandListAppendMemoryFill");

        let written = thread::scope(|scope| {
            let left = scope.spawn(|| fill_within(&first, &buffer, LEFT, 2, (ALL, Access::Modify)));
            appending.wait_until_entered();
            let (running, ended) = mpsc::channel::<()>();
            let right =
                scope.spawn(|| (fill_within(&second, &buffer, RIGHT, 3, (ALL, Access::Modify)), drop(running)).0);
            // The second call may overtake the first or wait for it. This only gives it the chance.
            let _ = ended.recv_timeout(Duration::from_millis(200));
            appending.release();
            [left, right].map(|thread| thread.join().unwrap()).into_iter().collect::<Result<Vec<_>>>()
        })?;

        assert_eq!(contents(&first, &buffer, &written)?, [2, 2, 2, 2, 3, 3, 3, 3]);
    }
    Ok(())
}

#[test]
fn writers_on_three_devices_that_all_declare_the_whole_buffer_lose_no_byte() -> Result<()> {
    let bed = peers(3);
    let queues = (0..3).map(|device| queue_on(&bed, device, modes()[device])).collect::<Result<Vec<_>>>()?;
    let buffer = &MigratingBuffer::from_bytes(bed.context(), &[0; 3])?;

    for round in 1..=40 {
        let written = thread::scope(|scope| {
            let write = |at: usize| fill_within(&queues[at], buffer, at..at + 1, round, (0..3, Access::Modify));
            [0, 1, 2].map(|at| scope.spawn(move || write(at))).map(|thread| thread.join().unwrap())
        });
        let written = written.into_iter().collect::<Result<Vec<_>>>()?;
        assert_eq!(contents(&queues[usize::from(round) % 3], buffer, &written)?, [round; 3]);
    }
    Ok(())
}

#[test]
fn a_write_waits_for_a_migration_that_reads_the_same_bytes_of_its_replica() -> Result<()> {
    for options in modes() {
        for access in [Access::Overwrite, Access::Modify] {
            let bed = peers(2);
            let [owner, reader] = [queue_on(&bed, 0, options)?, queue_on(&bed, 1, options)?];
            let buffer = ones_on(&owner)?;
            let (hold, fetched) = held(&bed, || fetch(&reader, &buffer, ALL))?;

            let written = fill_within(&owner, &buffer, RIGHT, 2, (RIGHT, access))?;

            assert!(is_held_back(&bed, &written)?, "{access:?} on {options:?}");
            hold.release();
            assert_eq!(contents(&reader, &buffer, &[fetched, written])?, [1, 1, 1, 1, 2, 2, 2, 2]);
        }
    }
    Ok(())
}

#[test]
fn a_write_waits_for_a_migration_that_writes_the_same_bytes_of_its_replica() -> Result<()> {
    let bed = peers(2);
    let queue = |device| queue_on(&bed, device, QueueOptions::new());
    let [owner, reader, writer] = [queue(0)?, queue(1)?, queue(1)?];
    let buffer = ones_on(&owner)?;
    let (hold, fetched) = held(&bed, || fetch(&reader, &buffer, ALL))?;

    let written = fill(&writer, &buffer, RIGHT, 2)?;

    assert!(is_held_back(&bed, &written)?);
    hold.release();
    assert_eq!(contents(&owner, &buffer, &[fetched, written])?, [1, 1, 1, 1, 2, 2, 2, 2]);
    Ok(())
}

#[test]
fn a_migration_waits_for_one_that_still_reads_the_bytes_that_it_replaces() -> Result<()> {
    let bed = peers(3);
    let queue = |device| queue_on(&bed, device, QueueOptions::new());
    let [owner, reader, writer] = [queue(0)?, queue(1)?, queue(2)?];
    let buffer = ones_on(&owner)?;
    let (hold, _) = held(&bed, || fetch(&reader, &buffer, ALL))?;
    fill(&writer, &buffer, RIGHT, 2)?;

    let brought_back = fetch(&owner, &buffer, RIGHT)?;

    assert!(is_held_back(&bed, &brought_back)?);
    hold.release();
    assert_eq!(contents(&owner, &buffer, &[brought_back])?, [1, 1, 1, 1, 2, 2, 2, 2]);
    Ok(())
}

/// Every pair of a held use of the left half and a use of the right one, on the device that has the bytes or another.
#[test]
fn work_on_one_part_never_waits_for_work_on_another() -> Result<()> {
    let uses =
        [0, 1].into_iter().flat_map(|device| [Access::Read, Access::Modify, Access::Overwrite].map(|a| (device, a)));
    let uses: Vec<(usize, Access)> = uses.collect();
    for (&left, &right) in uses.iter().flat_map(|left| uses.iter().map(move |right| (left, right))) {
        let bed = peers(2);
        let owner = queue_on(&bed, 0, QueueOptions::new())?;
        let [first, second] = [queue_on(&bed, left.0, modes()[0])?, queue_on(&bed, right.0, modes()[0])?];
        let buffer = ones_on(&owner)?;
        let submit = |queue: &Queue, half: Range<usize>, access| match access {
            Access::Read => fetch(queue, &buffer, half),
            _ => fill_within(queue, &buffer, half.clone(), 2, (half, access)),
        };
        let (hold, slow) = held(&bed, || submit(&first, LEFT, left.1))?;

        let quick = submit(&second, RIGHT, right.1)?;

        assert!(!is_held_back(&bed, &quick)?, "{right:?} waits for {left:?}");
        hold.release();
        let expected = [left, right].map(|(_, access)| [if access == Access::Read { 1 } else { 2 }; 4]);
        assert_eq!(contents(&owner, &buffer, &[slow, quick])?, expected.concat());
    }
    Ok(())
}

#[test]
fn a_submission_for_one_part_does_not_wait_for_a_driver_call_for_another() -> Result<()> {
    for call in ["zeCommandListAppendMemoryCopy", "zeCommandListAppendMemoryFill"] {
        let bed = peers(2);
        let [owner, other] = [queue_on(&bed, 0, QueueOptions::new())?, queue_on(&bed, 1, QueueOptions::new())?];
        let buffer = ones_on(&owner)?;
        let (appending, (done, is_done)) = (bed.monitor().hold_call(call), mpsc::channel());

        thread::scope(|scope| {
            scope.spawn(|| fill_within(&other, &buffer, LEFT, 2, (LEFT, Access::Modify)).unwrap());
            appending.wait_until_entered();
            scope.spawn(|| done.send(fill(&owner, &buffer, RIGHT, 3).and_then(|written| written.wait())));
            let outcome = is_done.recv_timeout(PATIENCE);
            appending.release();
            outcome.unwrap_or_else(|_| panic!("it waits for {call}"))
        })?;

        assert_eq!(contents(&other, &buffer, &[])?, [2, 2, 2, 2, 3, 3, 3, 3]);
    }
    Ok(())
}

#[test]
fn each_scattered_piece_takes_one_copy_however_many_came_before() -> Result<()> {
    const PIECES: usize = 300;
    let bed = TestBed::soft(SoftOptions::new().devices(2).peers(Peers::All));
    let [owner, reader] = [queue_on(&bed, 0, QueueOptions::new())?, queue_on(&bed, 1, QueueOptions::new())?];
    let buffer = MigratingBuffer::new(bed.context(), 2 * PIECES)?;
    fill(&owner, &buffer, 0..2 * PIECES, 1)?.wait()?;

    for piece in (0..PIECES).chain(0..PIECES) {
        fetch(&reader, &buffer, 2 * piece..2 * piece + 1)?;
    }

    assert!(bed.monitor().calls_to("zeCommandListAppendMemoryCopy") <= PIECES as u64);
    assert_eq!(contents(&reader, &buffer, &[])?, [1; 2 * PIECES]);
    Ok(())
}
