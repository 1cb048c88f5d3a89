//! What each command does to memory, and which commands are refused.

use std::ptr;

use ur_context::{Advice, Command, Engine, ErrorKind, Place, Priority, QueueOptions, Region};
use zectx_testkit::TestBed;

use crate::support::*;

#[test]
fn copies_of_any_size_arrive_in_every_mode() {
    in_each_mode(|bed, queue| {
        for size in [1, 4097, 3 << 20] {
            let (source, back) = (Bytes::holding(bed.context(), &noise(size)), Bytes::host(bed.context(), size));
            let device = Bytes::device(bed.context(), bed.device(), size);

            let there = queue.track(device.copy_from(source), &[]);
            queue.try_run(back.copy_from(device), &[there]).unwrap();
            queue.finish().unwrap();

            assert!(back.read() == noise(size), "{size} bytes");
        }
    });
}

#[test]
fn a_fill_takes_a_pattern_of_any_size_at_any_address_and_touches_nothing_else() {
    in_each_mode(|bed, queue| {
        let cases = [(1, 0, 7), (4, 0, 9), (4, 1, 9), (3, 0, 100_000), (128, 0, 3), (256, 0, 5), (70_001, 5, 3)];
        for (length, offset, repeats) in cases {
            let (pattern, size) = (&noise(length + 1)[1..], length * repeats);
            let (device, back) =
                (Bytes::device(bed.context(), bed.device(), size + 8), Bytes::host(bed.context(), size + 8));

            let cleared = queue.track(device.fill(&[0xee]), &[]);
            let filled = queue.track(device.part(offset, size).fill(pattern), &[cleared]);
            queue.track(back.copy_from(device), &[filled]).wait().unwrap();

            let expected = [vec![0xee; offset], pattern.repeat(repeats), vec![0xee; 8 - offset]].concat();
            assert!(back.read() == expected, "{repeats} x {length} bytes at offset {offset}");
        }
    });
}

#[test]
fn a_copy_engine_fills_with_patterns_that_it_cannot_do_itself() {
    let bed = TestBed::controlled();
    let (queue, bytes) =
        (queue(&bed, QueueOptions::new().with_engine(Engine::Copy(0))), Bytes::host(bed.context(), 64));

    queue.track(bytes.fill(&[9; 4]), &[]).wait().unwrap();
    bed.if_monitored(|monitor| {
        assert_eq!(monitor.calls_to("zeCommandListAppendMemoryCopy"), 0, "equal bytes are a one-byte pattern")
    });
    assert_eq!(bytes.read(), [9; 64]);

    queue.track(bytes.fill(&[1, 2, 3, 4]), &[]).wait().unwrap();
    assert_eq!(bytes.read(), [1, 2, 3, 4].repeat(16));
}

#[test]
fn a_region_copy_moves_its_box_and_nothing_else() {
    in_each_mode(|bed, queue| {
        for extent @ [width, rows, slices] in [[5, 1, 1], [5, 3, 1], [5, 3, 2], [1, 1, 3]] {
            let (source, target) = (Bytes::holding(bed.context(), &noise(1024)), Bytes::host(bed.context(), 1024));
            let region = Region::new(extent).with_src([2, 1, 1], 16, 128).with_dst([1, 2, 0], 8, 64);

            let command = Command::CopyRegion { dst: target.start, src: source.start, region: &region };
            queue.track(command, &[]).wait().unwrap();

            let (mut expected, source) = (vec![0; 1024], source.read());
            for (z, y) in (0..slices).flat_map(|z| (0..rows).map(move |y| (z, y))) {
                let (from, to) = (2 + (y + 1) * 16 + (z + 1) * 128, 1 + (y + 2) * 8 + z * 64);
                expected[to..to + width].copy_from_slice(&source[from..from + width]);
            }
            assert_eq!(target.read(), expected, "{extent:?}");
        }
    });
}

#[test]
fn a_region_whose_rows_are_more_than_four_gibibytes_apart_is_copied() {
    let bed = TestBed::controlled();
    let (queue, pitch) = (queue(&bed, QueueOptions::new()), (1 << 32) + 16);
    let (wide, source) =
        (Bytes::device(bed.context(), bed.device(), pitch + 4), Bytes::holding(bed.context(), b"abcdefgh"));
    let back = Bytes::host(bed.context(), 4);

    let region = Region::new([4, 2, 1]).with_dst([0; 3], pitch, 0);
    queue.run(Command::CopyRegion { dst: wide.start, src: source.start, region: &region });
    queue.track(back.copy_from(wide.part(pitch, 4)), &[]).wait().unwrap();

    assert_eq!(back.read(), b"efgh");
}

#[test]
fn hints_and_empty_commands_wait_and_signal_like_any_other() {
    in_each_mode(|bed, queue| {
        let shared = Bytes::at(bed.context(), Place::Shared(bed.device()), 4096).unwrap();
        let (start, size) = (shared.start.cast_const(), shared.size);
        let commands = [
            Command::Prefetch { start, size },
            Command::Advise { start, size, advice: Advice::SetReadMostly },
            Command::Advise { start, size, advice: Advice::ClearReadMostly },
            Command::Copy { dst: ptr::null_mut(), src: ptr::null(), size: 0 },
        ];
        for (value, command) in (1..).zip(commands) {
            let filled = queue.track(shared.fill(&[value]), &[]);
            queue.track(command, &[filled]).wait().unwrap();
            assert_eq!(shared.read(), [value; 4096], "{command:?}");
        }
    });
}

/// It looks at no data, so it also runs on a driver that only simulates a device.
#[test]
fn the_driver_accepts_every_command_in_every_mode() {
    in_each_mode(|bed, plain| {
        let (context, options, large) = (bed.context(), plain.options(), 1 << 20);
        let (host, shared) =
            (Bytes::host(context, large), Bytes::at(context, Place::Shared(bed.device()), 4096).unwrap());
        let blocks: Vec<_> = bed.devices().iter().map(|device| Bytes::device(context, device, large)).collect();
        let (near, far, start) = (blocks[0], blocks[blocks.len() - 1], shared.start.cast_const());
        let [flat, deep] = [1, 2].map(|slices| Region::new([4, 3, slices]).with_src([1, 1, 0], 8, 64));
        let commands = [
            near.copy_from(host),
            near.part(0, 64).fill(&[1, 2, 3, 4]),
            near.part(1, 63).fill(&[1, 2, 3]),
            far.part(4096, 64).copy_from(near.part(0, 64)),
            Command::CopyRegion { dst: host.start, src: near.start, region: &flat },
            Command::CopyRegion { dst: host.start, src: near.start, region: &deep },
            Command::Prefetch { start, size: 4096 },
            Command::Advise { start, size: 4096, advice: Advice::BiasCached },
            Command::Barrier,
            Command::Timestamp,
        ];
        let special = queue(bed, options.with_profiling(true).with_low_power_waits(true).with_priority(Priority::High));

        let mut last = plain.host_callback(&[], || ()).unwrap();
        for (command, queue) in commands.repeat(4).into_iter().zip([plain, &special, plain].into_iter().cycle()) {
            last = queue.track(command, &[last]);
        }
        (0..300).for_each(|_| plain.try_run(Command::Marker, std::slice::from_ref(&last)).unwrap());
        [plain, &special].iter().for_each(|queue| queue.finish().unwrap());

        assert!(is_complete(&last) && plain.is_empty().unwrap() && special.is_empty().unwrap());
    });
}

#[test]
fn a_malformed_command_is_refused_by_name_and_the_queue_goes_on() {
    let bed = TestBed::new();
    let (queue, bytes) = (queue(&bed, QueueOptions::new()), Bytes::host(bed.context(), 64));
    let (dst, src) = (bytes.start, bytes.start.wrapping_add(32).cast_const());
    let narrow = Region::new([8, 2, 1]).with_dst([0; 3], 4, 0);
    let thin = Region::new([4, 2, 2]).with_src([0; 3], 4, 7);
    let vast = Region::new([4, 2, 1]).with_src([0, usize::MAX / 2, 0], 4, 0);
    queue.run(bytes.fill(&[0]));

    for (command, named) in [
        (Command::Copy { dst: ptr::null_mut(), src, size: 1 }, "destination: the pointer is null"),
        (Command::Copy { dst, src: ptr::null(), size: 1 }, "source: the pointer is null"),
        (Command::Copy { dst, src, size: usize::MAX }, "end of the address space"),
        (bytes.fill(&[]), "pattern"),
        (bytes.fill(&[1, 2, 3]), "3 bytes do not divide the 64"),
        (Command::Prefetch { start: ptr::null(), size: 1 }, "null"),
        (Command::CopyRegion { dst, src, region: &narrow }, "too small"),
        (Command::CopyRegion { dst, src, region: &thin }, "too small"),
        (Command::CopyRegion { dst, src, region: &vast }, "end of the address space"),
    ] {
        let error = queue.try_run(command, &[]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(named), "{command:?}: {error}");
    }

    queue.track(bytes.fill(&[5]), &[]).wait().unwrap();
    assert_eq!(bytes.read(), [5; 64]);
}

#[test]
fn initial_copies_and_fills_are_complete_on_return() {
    let bed = TestBed::new();
    let (context, device) = (bed.context(), bed.device());
    let (block, mut back) = (Bytes::device(context, device, 12), [0; 12]);

    // SAFETY: Each range has twelve bytes.
    unsafe {
        context.fill_now(device, block.start, b"abc", 12).unwrap();
        context.copy_now(device, back.as_mut_ptr(), block.start, 12).unwrap();
    }

    assert_eq!(&back, b"abcabcabcabc");
}
