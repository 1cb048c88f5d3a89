//! The steps that write memory: copies, fills, each engine, and a kernel.

use anyhow::Result;
use ur_context::{Command, Engine, QueueOptions, Region};
use zectx_testkit::MemoryType::{self, Device, RegHost, Shared};

use super::bed::{Bed, copy, expect, finish};
use crate::driver;
use crate::kernel::Mix;
use crate::output::{self, counted};

/// Untouched bytes on each side of a destination. The odd number also leaves it unaligned.
const GUARD: usize = 67;
/// Drivers copy small, middling and large blocks in different ways, the largest from 10 MiB.
const SIZES: [usize; 4] = [1, 4099, (1 << 20) + 5, (11 << 20) + 1];

pub(super) fn copies(bed: &mut Bed<'_>) -> Result<()> {
    if bed.is_pair() {
        for size in &SIZES[..3] {
            copy_once(bed, Engine::Default, [Device, Device], *size, Direction::Write)?;
            copy_once(bed, Engine::Default, [Device, Device], *size, Direction::Read)?;
        }
    } else {
        let all = bed.available(&MemoryType::ALL);
        for types in all.iter().flat_map(|&source| all.iter().map(move |&destination| [source, destination])) {
            let sizes = if types.contains(&Device) && !types.contains(&Shared) { &SIZES[..] } else { &SIZES[..3] };
            sizes.iter().try_for_each(|&size| copy_once(bed, Engine::Default, types, size, Direction::Write))?;
        }
    }
    copy_box(bed)
}

/// Whether the owner's memory is a copy's destination or its source.
#[derive(Clone, Copy)]
enum Direction {
    Write,
    Read,
}

fn copy_once(
    bed: &mut Bed<'_>,
    engine: Engine,
    [from, to]: [MemoryType; 2],
    size: usize,
    direction: Direction,
) -> Result<()> {
    let (devices, verb) = match direction {
        Direction::Write => ([bed.device.clone(), bed.owner.clone()], "writing"),
        Direction::Read => ([bed.owner.clone(), bed.device.clone()], "reading"),
    };
    let (verb, amount) = (if bed.is_pair() { verb } else { "copying" }, counted(size, "byte"));
    let on = on_engine(engine);
    bed.doing(format_args!("{verb} {amount} from {from} to {to} memory{on}"))?;
    let (data, mut expected) = (bed.data(size), bed.data(size + 2 * GUARD));
    let (source, mut destination) =
        (bed.buffer_on(&devices[0], from, &data)?, bed.buffer_on(&devices[1], to, &expected)?);
    let queue = bed.queue(QueueOptions::new().with_engine(engine))?;
    let command = Command::Copy { dst: destination.as_ptr().wrapping_add(GUARD), src: source.as_ptr(), size };
    // SAFETY: Both ranges lie in their buffers, which nothing else touches until the queue is finished.
    finish(&[&queue], unsafe { queue.submit(command, &[]) }.map_err(Into::into))?;
    expected[GUARD..][..size].copy_from_slice(&data);
    expect(&mut destination, &expected)
}

fn on_engine(engine: Engine) -> String {
    if engine == Engine::Default { String::new() } else { format!(" on engine {engine:?}") }
}

fn copy_box(bed: &mut Bed<'_>) -> Result<()> {
    const EXTENT: [usize; 3] = [37, 5, 3];
    const ORIGIN: [usize; 3] = [3, 2, 1];
    const ROW: usize = 64;
    const SLICE: usize = 8 * ROW;
    bed.doing("copying a box between 3D arrays")?;
    let (data, mut expected) = (bed.data(EXTENT.iter().product()), bed.data(5 * SLICE));
    let (source, mut destination) = (bed.buffer_on(&bed.device, Device, &data)?, bed.buffer(Device, &expected)?);
    let (queue, region) = (bed.queue(QueueOptions::new())?, Region::new(EXTENT).with_dst(ORIGIN, ROW, SLICE));
    let command = Command::CopyRegion { dst: destination.as_ptr(), src: source.as_ptr(), region: &region };
    // SAFETY: The box lies in both buffers, which nothing else touches until the queue is finished.
    finish(&[&queue], unsafe { queue.submit(command, &[]) }.map_err(Into::into))?;
    for (index, row) in data.chunks(EXTENT[0]).enumerate() {
        let (y, z) = (ORIGIN[1] + index % EXTENT[1], ORIGIN[2] + index / EXTENT[1]);
        expected[z * SLICE + y * ROW + ORIGIN[0]..][..row.len()].copy_from_slice(row);
    }
    expect(&mut destination, &expected)
}

/// What a fill or a kernel is tried on. Neither can use the heap.
fn context_memory(bed: &mut Bed<'_>) -> Vec<MemoryType> {
    if bed.is_pair() { vec![Device] } else { bed.available(&[Device, RegHost, Shared]) }
}

pub(super) fn fills(bed: &mut Bed<'_>) -> Result<()> {
    bed.require_access()?;
    for memory in context_memory(bed) {
        for (length, repeats, offset) in
            [(1, 4099, GUARD), (2, 7, 64), (3, 1001, GUARD), (4, 1 << 19, 64), (16, 99, 64), (128, 513, 128)]
        {
            fill_once(bed, Engine::Default, memory, length, repeats, offset)?;
        }
    }
    Ok(())
}

fn fill_once(
    bed: &mut Bed<'_>,
    engine: Engine,
    memory: MemoryType,
    length: usize,
    repeats: usize,
    offset: usize,
) -> Result<()> {
    let (size, on) = (length * repeats, on_engine(engine));
    bed.doing(format_args!("filling {} of {memory} memory with a pattern of {length}{on}", counted(size, "byte")))?;
    let (pattern, mut expected) = (bed.data(length), bed.data(offset + size + GUARD));
    let (mut buffer, queue) = (bed.buffer(memory, &expected)?, bed.queue(QueueOptions::new().with_engine(engine))?);
    let command = Command::Fill { dst: buffer.as_ptr().wrapping_add(offset), pattern: &pattern, size };
    // SAFETY: The range lies in the buffer, which nothing else touches until the queue is finished.
    finish(&[&queue], unsafe { queue.submit(command, &[]) }.map_err(Into::into))?;
    expected[offset..][..size].copy_from_slice(&pattern.repeat(repeats));
    expect(&mut buffer, &expected)
}

pub(super) fn engines(bed: &mut Bed<'_>) -> Result<()> {
    // Above what Intel's driver copies with the processor, which would leave the engine untried.
    const SIZE: usize = (256 << 10) + 3;
    let compute = bed.device.queue_groups().iter().filter(|group| group.compute).map(|group| group.engines).sum();
    for engine in (0..compute).map(Engine::Compute).chain((0..driver::copy_engines(&bed.device)).map(Engine::Copy)) {
        copy_once(bed, engine, [Device, Device], SIZE, Direction::Write)?;
        if !bed.is_pair() {
            copy_once(bed, engine, [RegHost, Device], SIZE, Direction::Write)?;
            copy_once(bed, engine, [Device, RegHost], SIZE, Direction::Write)?;
            fill_once(bed, engine, Device, 1, SIZE, GUARD)?;
        }
    }
    Ok(())
}

pub(super) fn kernel(bed: &mut Bed<'_>) -> Result<()> {
    const SIZE: usize = 1 << 20;
    bed.require_access()?;
    if bed.is_pair() {
        bed.device.enable_peer_access(&bed.owner)?;
    }
    bed.doing("building the kernel")?;
    let (kernel, queue) = (Mix::build(&bed.context, &bed.device)?, bed.queue(QueueOptions::new())?);
    for memory in context_memory(bed) {
        bed.doing(format_args!("launching the kernel on {} of {memory} memory", output::bytes(SIZE as u64)))?;
        let (data, salts) = (bed.data(SIZE), [(); 3].map(|()| bed.seed() as u32));
        let zeros = vec![0; SIZE];
        let (input, source) = (bed.buffer(RegHost, &data)?, bed.buffer(memory, &zeros)?);
        let (target, output) = (bed.buffer(memory, &zeros)?, bed.buffer(RegHost, &zeros)?);
        // With no wait of the host between them, the copies also show whether engines see each other's writes.
        // SAFETY: All four buffers have the size, and only this in-order queue touches them until it is finished.
        let submit = || unsafe {
            queue.submit(copy(&source, &input), &[])?;
            salts.iter().try_for_each(|&salt| kernel.submit(&queue, [target.as_ptr(), source.as_ptr()], SIZE, salt))?;
            Ok(queue.submit(copy(&output, &target), &[])?)
        };
        finish(&[&queue], submit())?;
        Mix::check(output.host(), &data, &salts)?;
    }
    Ok(())
}
