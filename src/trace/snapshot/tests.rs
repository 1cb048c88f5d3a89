use std::io;

use serde::Serialize;

use super::super::{Event, OtherLines, Reader};
use super::*;

fn refusal(body: &[u8]) -> String {
    Reader::new(&[b"\x80\x04", body].concat()[..], OtherLines::Refuse).err().expect("a refusal").to_string()
}

#[test]
fn a_pickle_that_would_call_a_function_is_refused() {
    let message = refusal(b"cbuiltins\nprint\n\x8c\x02hi\x85R.");
    assert!(message.contains("opcode 0x63 at byte 2") && message.contains("nothing in it was run"), "{message}");
}

#[test]
fn nesting_is_limited_however_it_is_built() {
    let by_tuples = |depth: usize| [&b"N"[..], &vec![0x85; depth], b"."].concat();
    let by_appends = [vec![b']'; 100_000], vec![b'a'; 99_999]].concat();
    let by_memo: Vec<u8> = (0..40).flat_map(|index| [b'h', index, 0x85, 0x94]).collect();
    for body in [by_tuples(33), by_tuples(1_000_000), by_appends, vec![b'('; 33], [b"N\x94", &by_memo[..]].concat()] {
        assert_eq!(refusal(&body), Refusal::TooDeep.to_string());
    }
    assert!(refusal(&by_tuples(32)).contains("no memory snapshot"));
}

#[test]
fn references_that_multiply_are_refused() {
    let tripling: Vec<u8> = (0..30).flat_map(|index| [b'h', index, b'h', index, b'h', index, 0x87, 0x94]).collect();
    let long_string = [&b"X\0\0\x10\0"[..], &vec![b'x'; 1 << 20], b"\x94](", &b"h\0".repeat(100_000), b"e."].concat();
    let item_by_item = [&b"}"[..], &b"NNs".repeat(1000), b"."].concat();
    let in_lists: Vec<u8> = (0..30).flat_map(|index| [b']', 0x94, b'(', b'h', index, b'h', index, b'e']).collect();
    for body in [[b"N\x94", &tripling[..]].concat(), [b"N\x94", &in_lists[..]].concat(), long_string, item_by_item] {
        assert_eq!(refusal(&body), Refusal::Expands.to_string());
    }
}

#[test]
fn each_other_fault_is_named() {
    for (body, cause) in [
        (&b"]\x94h\0a."[..], "holds itself"),
        (b"]\x94h\0\x85h\0Na.", "changes after it is shared"),
        (b"]2.", "plain data"),
        (b"]\x94\x94.", "damaged"),
        (b"h\x05.", "damaged"),
        (b"Ne.", "damaged"),
        (b"X\xff\xff\xff\xffab", "cut short"),
        (b"}", "cut short"),
        (b"}.", "missing field `segments`"),
        (b"\x8c\x04\x1b[2J.", "a dictionary with segments"),
    ] {
        let message = refusal(body);
        assert!(message.contains(cause) && !message.contains(char::is_control), "{body:?} gave {message}");
    }
}

#[test]
fn size_and_values_are_limited() {
    assert!(matches!(decode(io::repeat(b'N'), 1000), Err(Problem::Snapshot(Refusal::TooLarge))));
    assert_eq!(screen::screen(&mut b"NNN.".to_owned(), 3), Ok(()));
    assert_eq!(screen::screen(&mut b"NNNN.".to_owned(), 3), Err(Refusal::TooManyValues));
}

#[derive(Serialize)]
struct MadeUp {
    segments: Vec<MadeUpSegment>,
    device_traces: Vec<Vec<MadeUpEntry>>,
}

#[derive(Serialize)]
struct MadeUpSegment {
    device: u16,
    address: u64,
    total_size: u64,
    blocks: Vec<MadeUpBlock>,
}

#[derive(Serialize)]
struct MadeUpBlock {
    size: u64,
    state: &'static str,
}

#[derive(Serialize)]
struct MadeUpEntry {
    action: &'static str,
    addr: u64,
    size: u64,
    time_us: u64,
    user_metadata: &'static str,
}

#[test]
fn devices_are_merged_by_time_and_keep_the_high_addresses_of_intels_gpus() {
    const BASE: u64 = 0xff00_0000_0020_0000;
    let entry = |action, time_us, user_metadata| MadeUpEntry { action, addr: BASE, size: 8, time_us, user_metadata };
    let block = |size, state| MadeUpBlock { size, state };
    let blocks = vec![block(512, "inactive"), block(1024, "active_allocated"), block(512, "active_pending_free")];
    let snapshot = MadeUp {
        segments: vec![MadeUpSegment { device: 1, address: BASE, total_size: 2048, blocks }],
        device_traces: vec![
            vec![entry("alloc", 100, "cache"), entry("free_requested", 101, ""), entry("free_completed", 104, "")],
            vec![entry("free_completed", 102, ""), entry("an_action_of_later_releases", 103, "")],
        ],
    };
    let pickle = pickled::to_vec(&snapshot, pickled::SerOptions::new()).unwrap();

    let mut reader = Reader::new(&pickle[..], OtherLines::Refuse).unwrap();
    let events = std::iter::from_fn(|| reader.next_event().unwrap()).map(|event| match event {
        Event::Step { step, address, detail } => {
            let action = step.place.map_or("free".into(), |place| place.to_string());
            format!("{action} +{} {} at {:?}", address - BASE, step.size, detail.nanoseconds)
        }
        Event::Segment(change) => format!("segment +{} {}", change.base - BASE, change.size),
        Event::Label { text, .. } => text,
        other => panic!("{other:?}"),
    });

    let expected = [
        "segment +0 2048",
        "device:1 +0 8 at None",
        "device:1 +512 1024 at None",
        "device:1 +1536 512 at None",
        "device:0 +0 8 at Some(0)",
        "cache",
        "free +0 8 at Some(2000)",
        "free +1536 512 at Some(3000)",
        "free +0 8 at Some(4000)",
    ];
    assert_eq!(events.collect::<Vec<_>>(), expected);
}

#[test]
fn text_that_is_not_utf_8_gets_replacement_characters() {
    let entry = MadeUpEntry { action: "alloc", addr: 1, size: 8, time_us: 0, user_metadata: "caf###.py" };
    let snapshot = MadeUp { segments: Vec::new(), device_traces: vec![vec![entry]] };
    let mut pickle = pickled::to_vec(&snapshot, pickled::SerOptions::new()).unwrap();
    let start = pickle.windows(3).position(|bytes| bytes == b"###").unwrap();
    // This is how Python pickles the byte 0xe9 of a path.
    pickle[start..start + 3].copy_from_slice(b"\xed\xb3\xa9");

    let mut reader = Reader::new(&pickle[..], OtherLines::Refuse).unwrap();

    assert_eq!(reader.next_step().unwrap().unwrap().size, 8);
    assert_eq!(reader.next_event().unwrap(), Some(Event::Label { slot: 0, text: "caf\u{fffd}.py".into() }));
}
