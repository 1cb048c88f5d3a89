//! Regions that a copy engine has to cut into parts, in width or in height.

use ur_context::{Command, Engine, Region};
use zectx_testkit::TestBed;

use crate::rig::*;
use crate::support::*;

#[test]
fn wide_and_tall_regions_arrive_whole_on_any_engine() {
    let (bed, data) = (TestBed::controlled(), noise(4099).repeat(600));
    let pinned = Bytes::holding(bed.context(), &data);
    for options in [queue_kinds()[0], batched(), queue_kinds()[0].with_engine(Engine::Copy(0))] {
        let queue = queue(&bed, options);
        for (width, rows, gap) in
            [(32_768, 33, 2), (32_770, 32, 0), (40_001, 27, 1), (1 << 19, 3, 64), (1 << 20, 1, 0), (48, 33_000, 16)]
        {
            let (target, region) =
                (device_bytes(&bed, 0, width * rows), Region::new([width, rows, 1]).with_src([0; 3], width + gap, 0));

            queue
                .track(Command::CopyRegion { dst: target.start, src: pinned.start, region: &region }, &[])
                .wait()
                .unwrap();

            let expected: Vec<_> = data.chunks(width + gap).take(rows).map(|row| &row[..width]).collect();
            assert!(read_device(&bed, target) == expected.concat(), "{options:?}: {rows} rows of {width}");
        }
    }
}

/// Its pattern is uploaded as one long row.
#[test]
fn an_odd_fill_on_a_copy_engine_is_whole() {
    let bed = TestBed::controlled();
    let (queue, target) = (queue(&bed, queue_kinds()[0].with_engine(Engine::Copy(0))), device_bytes(&bed, 0, 300_000));
    for length in [3, 6, 10] {
        let pattern = noise(length);

        queue.track(target.fill(&pattern), &[]).wait().unwrap();

        assert!(read_device(&bed, target) == pattern.repeat(target.size / length), "a pattern of {length}");
    }
}
