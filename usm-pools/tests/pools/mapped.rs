//! Mapped growth.

use std::thread;
use std::time::{Duration, Instant};

use usm_pools::{AllocOptions, Error, Growth};

use crate::{Addresses, GIB, MIB, Rig, pointer, random_size};

fn mapped(provider: Addresses) -> Rig {
    Rig::with(provider, None, |options| options.growth = Growth::Mapped)
}

#[test]
fn idle_chunks_move_to_where_a_larger_block_needs_them() {
    let rig = mapped(Addresses::of_capacity(16 * GIB));
    let [first, _] = [10 * GIB, 2 * MIB].map(|size| rig.allocate(size));
    rig.free(first);

    let block = rig.allocate(11 * GIB);

    assert!(rig.provider.backs(block, 11 * GIB));
    assert!(rig.provider.peak() < 11 * GIB + 11 * GIB / 25);
    let totals = rig.heap.totals();
    assert!(totals.chunk_moves > 0 && totals.chunk_moves == rig.provider.moves() && totals.driver_frees == 0);
}

/// The chunks made and moved in the fifth to fourteenth steps of a training loop. Each layer has an output that stays
/// until the backward pass, a temporary and a gradient.
fn cost_of_later_steps(layers: &[[usize; 3]]) -> (u64, u64) {
    let rig = mapped(Addresses::new());
    let step = || {
        let forward = |&[output, temporary, _]: &[usize; 3]| {
            let [temporary, output] = [temporary, output].map(|size| rig.allocate(size));
            rig.free(temporary);
            output
        };
        let outputs: Vec<_> = layers.iter().map(forward).collect();
        let mut gradient = rig.allocate(100);
        for (output, &[_, _, size]) in outputs.into_iter().zip(layers).rev() {
            rig.free(std::mem::replace(&mut gradient, rig.allocate(size)));
            rig.free(output);
        }
        rig.free(gradient);
        (rig.provider.allocations(), rig.provider.moves())
    };
    let [.., (made, moved)] = [(); 4].map(|()| step());
    let [.., (made_later, moved_later)] = [(); 10].map(|()| step());
    (made_later - made, moved_later - moved)
}

#[test]
fn a_loop_over_equal_layers_stops_making_and_moving_chunks() {
    for layer in [[48, 192, 48], [3, 12, 6], [100, 25, 100]] {
        assert_eq!(cost_of_later_steps(&[layer.map(|size| size * MIB + 1000); 24]), (0, 0), "{layer:?}");
    }
}

#[test]
fn a_loop_over_unrelated_sizes_makes_under_one_chunk_a_step_and_moves_few() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let layers = [(); 4].map(|()| [(); 3].map(|()| random.usize(MIB / 4..128 * MIB))).repeat(10);

        let (made, moved) = cost_of_later_steps(&layers);

        let allocations = 10 * 3 * layers.len() as u64;
        assert!(made < 10 && moved < allocations / 5, "seed {seed}: {made} made and {moved} moved");
    }
}

#[test]
fn a_few_small_blocks_keep_only_small_chunks() {
    let rig = mapped(Addresses::of_capacity(GIB));
    let blocks: Vec<_> = (0..780 * 16).map(|_| rig.allocate(MIB / 16)).collect();
    blocks.iter().enumerate().filter(|(index, _)| index % 100 != 0).for_each(|(_, &block)| rig.free(block));

    assert!(rig.try_allocate(512 * MIB).is_ok());
}

#[test]
fn trim_and_decay_return_the_idle_chunks_between_live_blocks() {
    let (rig, start, delay) = (mapped(Addresses::new()), Instant::now(), Duration::from_secs(4));
    let decay_at = |seconds| rig.heap.decay(&rig.pool, start + Duration::from_secs(seconds), delay, 0).unwrap();
    let blocks = [64 * MIB; 5].map(|size| rig.allocate(size));
    rig.free(blocks[1]);
    assert!((1..64 * MIB).contains(&rig.trim(300 * MIB)));
    rig.trim(0);
    assert!(rig.provider.bytes() < 4 * 65 * MIB + 16 * MIB);

    rig.free(blocks[3]);
    assert_eq!(decay_at(0), 0);
    rig.free(rig.allocate(64 * MIB));
    assert_eq!(decay_at(4), 0, "they were used in between");
    assert!(decay_at(8) > 48 * MIB);

    [0, 2, 4].into_iter().for_each(|index| rig.free(blocks[index]));
    rig.trim(0);
    assert_eq!((rig.provider.bytes(), rig.provider.reservations()), (0, 0));
}

#[test]
fn a_closed_pool_returns_chunks_as_its_blocks_are_freed() {
    let rig = mapped(Addresses::new());
    let blocks = [33 * MIB; 3].map(|size| rig.allocate(size));
    rig.heap.close_pool(&rig.pool).unwrap();

    blocks.into_iter().for_each(|block| rig.free(block));

    assert_eq!((rig.provider.bytes(), rig.provider.reservations()), (0, 0));
}

#[test]
fn a_failure_at_any_call_leaves_the_pool_whole() {
    for call in 1.. {
        let rig = mapped(Addresses::new());
        let [gap, kept] = [40 * MIB, 3 * MIB].map(|size| rig.allocate(size));
        rig.free(gap);
        rig.provider.fail_chunk_call(call);

        let result = rig.try_allocate(70 * MIB);

        if result.is_ok() {
            assert!(call > 10);
            break;
        }
        assert!(matches!(result, Err(Error::Provider(_))));
        assert_eq!(rig.heap.stats(&rig.pool).current.reserved, rig.provider.bytes());
        let block = rig.allocate(70 * MIB);
        assert!(rig.provider.backs(block, 70 * MIB) && rig.provider.backs(kept, 3 * MIB));
        [block, kept].into_iter().for_each(|block| rig.free(block));
        rig.trim(0);
        assert_eq!((rig.provider.bytes(), rig.provider.reservations()), (0, 0));
    }
}

#[test]
fn threads_map_move_and_trim_at_once() {
    let rig = mapped(Addresses::new());
    let work = |seed| {
        let (mut random, mut own) = (fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..1000 {
            let size = MIB + random_size(&mut random, 64 * MIB);
            own.push((rig.allocate(size), size));
            if random.u8(..50) == 0 {
                rig.trim(0);
            }
            while own.len() > random.usize(..40) {
                let (block, size) = own.swap_remove(random.usize(..own.len()));
                assert!(rig.provider.backs(block, size));
                rig.free(block);
            }
        }
        own.into_iter().for_each(|(block, _)| rig.free(block));
    };
    thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || work(seed)))));

    rig.trim(0);
    assert_eq!((rig.provider.bytes(), rig.provider.reservations()), (0, 0));
}

#[test]
fn only_a_block_of_a_plain_segment_can_be_pinned() {
    let rig = mapped(Addresses::new());
    let exclusive = rig.heap.allocate(&rig.pool, 8 * MIB, AllocOptions::new().with_exclusive(true)).unwrap();

    assert!(matches!(rig.heap.pin(pointer(rig.allocate(8 * MIB))), Err(Error::Mapped(_))));
    rig.heap.unpin(rig.heap.pin(exclusive.as_ptr()).unwrap());
}
