//! Copies, regions and fills of random sizes, between all kinds of memory and on every kind of queue. The driver cuts
//! each in its own way for each engine, at limits that no list of cases would guess.
//!
//! `ZECTX_TEST_ROUNDS` makes the run longer.

use std::ops::Range;

use fastrand::Rng;
use ur_context::{Command, Engine, Place, Queue, Region};
use zectx_testkit::TestBed;

use crate::rig::*;
use crate::support::*;

const ARENA: usize = 6 << 20;
/// So many bytes on each side of a destination are compared too.
const GUARD: usize = 80;

/// Heap memory, pinned and shared memory, and that of the first and the last device.
const KINDS: usize = 5;

/// Memory of each kind that holds `data`, and what keeps the heap's alive.
fn arenas(bed: &TestBed, data: &[u8]) -> ([Bytes; KINDS], Vec<u8>) {
    let (last, mut heap) = (bed.devices().last().unwrap(), data.to_vec());
    let places = [Place::Host, Place::Shared(bed.device()), Place::Device(bed.device()), Place::Device(last)];
    let [pinned, shared, near, far] = places.map(|place| Bytes::at(bed.context(), place, ARENA).unwrap());
    for bytes in [pinned, shared, near, far] {
        // SAFETY: Both ranges have the size, and the call waits.
        unsafe { bed.context().copy_now(bed.device(), bytes.start, data.as_ptr(), ARENA) }.unwrap();
    }
    ([Bytes { start: heap.as_mut_ptr(), size: ARENA }, pinned, shared, near, far], heap)
}

/// From 1 to `most`, of any magnitude, and often round or nearly so.
fn length(random: &mut Rng, most: usize) -> usize {
    let power = 1 << random.u32(..=most.ilog2());
    let any = random.usize(power..2 * power);
    [any, any & !15, any & !3, power, power + 2, power - 1][random.usize(..6)].clamp(1, most)
}

/// Where a box lies in an arena.
#[derive(Debug)]
struct Side {
    start: usize,
    row: usize,
    slice: usize,
}

impl Side {
    fn random(random: &mut Rng, [width, rows, slices]: [usize; 3]) -> Self {
        let mut padded =
            |used: usize, room: usize| if random.bool() { used } else { used - 1 + length(random, room - used + 1) };
        let room = ARENA - 2 * GUARD;
        let row = padded(width, room / slices / rows);
        let slice = row * padded(rows, room / slices / row);
        let start = GUARD + padded(1, room - slice * slices + 1) - 1;
        Self { start: if random.bool() { start } else { (start & !63).max(GUARD) }, row, slice }
    }

    fn rows(&self, [width, rows, slices]: [usize; 3]) -> impl Iterator<Item = Range<usize>> {
        let starts = (0..slices).flat_map(move |z| (0..rows).map(move |y| self.start + z * self.slice + y * self.row));
        starts.map(move |start| start..start + width)
    }
}

/// Runs a command directly, or else from a graph.
fn run(queue: &Queue, command: Command<'_>, as_graph: bool) {
    if as_graph {
        queue.capture(|queue| queue.try_run(command, &[])).unwrap().replay(queue).unwrap();
    } else {
        queue.run(command);
    }
    queue.finish().unwrap();
}

#[test]
fn transfers_of_any_shape_change_their_own_bytes_and_no_other() {
    let rounds = std::env::var("ZECTX_TEST_ROUNDS").map_or(150, |rounds| rounds.parse().unwrap());
    let (bed, data, random) = (TestBed::controlled(), noise(ARENA), &mut Rng::with_seed(1));
    let ((sources, _source_heap), (targets, _target_heap)) = (arenas(&bed, &data), arenas(&bed, &data));
    let on_a_copy_engine = [queue_kinds()[0], batched()].map(|options| options.with_engine(Engine::Copy(0)));
    let mut queues: Vec<_> = queue_kinds().into_iter().chain(on_a_copy_engine).map(|it| queue(&bed, it)).collect();
    let exposed = queue(&bed, queue_kinds()[0]);
    exposed.native().unwrap();
    queues.push(exposed);
    let mut models = [(); KINDS].map(|()| data.clone());

    for round in 0..rounds {
        let (from, to, on, dimensions) =
            (random.usize(..KINDS), random.usize(..KINDS), random.usize(..queues.len()), random.usize(..4));
        let (mut extent, mut room) = ([1; 3], ARENA - 2 * GUARD);
        for axis in (0..dimensions.max(1)).map(|step| (step + round) % dimensions.max(1)) {
            extent[axis] = length(random, if axis == 0 { room } else { room.min(80_000 / extent[1] / extent[2]) });
            room /= extent[axis];
        }
        let (src, dst) = (Side::random(random, extent), Side::random(random, extent));
        let (first, model, as_graph) = (
            targets[to].start.wrapping_add(dst.start),
            &mut models[to],
            on < 4 && from.max(to) < KINDS - 1 && random.u8(..5) == 0,
        );
        let what = format!("round {round}, queue {on}, memory {from} to {to}: {extent:?} from {src:?} to {dst:?}");
        println!("{what}");

        // Intel's driver fills no heap memory.
        if dimensions == 0 && to != 0 {
            let pattern = &data[round..][..length(random, extent[0].min(300))];
            let size = extent[0] / pattern.len() * pattern.len();
            run(&queues[on], Command::Fill { dst: first, pattern, size }, as_graph);
            model[dst.start..][..size].copy_from_slice(&pattern.repeat(size / pattern.len()));
        } else {
            let region = &Region::new(extent).with_src([0; 3], src.row, src.slice).with_dst([0; 3], dst.row, dst.slice);
            let source = sources[from].start.wrapping_add(src.start);
            let command = match dimensions {
                0 | 1 => Command::Copy { dst: first, src: source, size: extent[0] },
                _ => Command::CopyRegion { dst: first, src: source, region },
            };
            run(&queues[on], command, as_graph);
            dst.rows(extent).zip(src.rows(extent)).for_each(|(to, from)| model[to].copy_from_slice(&data[from]));
        }

        let seen = dst.start - GUARD..dst.rows(extent).last().unwrap().end + GUARD;
        assert!(read_device(&bed, targets[to].part(seen.start, seen.len())) == model[seen], "{what}");
    }
}
