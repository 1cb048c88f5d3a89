//! A trace's steps free only live blocks, add up to its totals, and are the same however the bytes arrive.
#![no_main]

#[allow(dead_code, unused_imports, reason = "only the command reads a trace's notes")]
#[path = "../../src/trace/mod.rs"]
mod trace;

use std::collections::HashMap;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use trace::{Event, OtherLines, Reader, Step, Totals};

/// The steps up to the end or the first error, and the totals if it was the end.
fn read(input: impl Read) -> (Vec<Step>, Option<Totals>) {
    let mut steps = Vec::new();
    let totals = Reader::new(input, OtherLines::Refuse).and_then(|reader| {
        let mut reader = reader.with_details();
        while let Some(event) = reader.next_event()? {
            if let Event::Step { step, .. } = event {
                steps.push(step);
            }
        }
        Ok(reader.totals().clone())
    });
    (steps, totals.inspect_err(zectx_fuzz::check_message).ok())
}

/// Replays the steps, and gives the totals that they come to.
fn replay(steps: &[Step], skipped_rows: u64) -> Totals {
    let mut totals = Totals { rows: steps.len() as u64 + skipped_rows, skipped_rows, ..Totals::default() };
    let (mut live, mut bytes) = (HashMap::new(), 0);
    for step in steps {
        if step.place.is_some() {
            assert_eq!(live.insert(step.slot, step.size), None);
            bytes += step.size;
            totals.allocations += 1;
        } else {
            assert_eq!(live.remove(&step.slot), Some(step.size));
            bytes -= step.size;
            totals.frees += 1;
        }
        totals.peak_requested = totals.peak_requested.max(bytes);
        totals.peak_live_blocks = totals.peak_live_blocks.max(live.len() as u64);
        assert!(step.size > 0 && u64::from(step.slot) < totals.peak_live_blocks);
    }
    totals
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let outcome = read(bytes);
    let (steps, totals) = &outcome;
    assert!(steps.is_sorted_by(|earlier, later| earlier.line < later.line));
    let replayed = replay(steps, totals.as_ref().map_or(0, |totals| totals.skipped_rows));
    let Some(totals) = totals else { return };
    assert_eq!(&replayed, totals);

    let (start, rest) = bytes.split_at(bytes.len() / 2);
    assert_eq!(read(start.chain(rest)), outcome, "a short read changes the trace");
    if !bytes.starts_with(b"\x1f\x8b") {
        let mut packed = GzEncoder::new(Vec::new(), Compression::none());
        packed.write_all(bytes).unwrap();
        assert_eq!(read(&packed.finish().unwrap()[..]), outcome, "gzip changes the trace");
    }
});
