use std::collections::HashMap;
use std::io::{self, Read, Write};

use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn read(input: impl Read) -> Result<(Vec<Step>, Totals), Error> {
    let mut reader = Reader::new(input, OtherLines::Refuse)?;
    let steps = std::iter::from_fn(|| reader.next_step().transpose()).collect::<Result<_, _>>()?;
    Ok((steps, reader.totals().clone()))
}

fn totals(text: &str) -> Totals {
    read(text.as_bytes()).unwrap_or_else(|error| panic!("{error} in {text:?}")).1
}

fn refusal(input: impl Read) -> String {
    read(input).expect_err("the trace should be refused").to_string()
}

/// Reads the sizes of a file that has semicolons between its cells.
fn sizes(cells: &[&str]) -> Result<Vec<u64>, String> {
    let rows: String = cells.iter().enumerate().map(|(n, size)| format!("allocate;{n};{size}\n")).collect();
    let (steps, _) = read(format!("Action;Pointer;Size\n{rows}").as_bytes()).map_err(|error| error.to_string())?;
    Ok(steps.iter().map(|step| step.size).collect())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_rmm_log_skips_failures_empty_blocks_and_null_frees() {
    let found = totals(
        "Thread,Time,Action,Pointer,Size,Stream\n\
         71,10:00:00.000001,allocate,0x7f00,100,0\n\
         71,10:00:00.000002,allocate,(nil),0,0\n\
         72,10:00:00.000003,allocate,0x0,0,0x1\n\
         71,10:00:00.000004,allocate failure,(nil),99999999999999,0\n\
         71,10:00:00.000005,allocate,0x7f00,0,0\n\
         71,10:00:00.000006,free,0x7f00,0,0\n\
         71,10:00:00.000007,allocate,0x7f80,20,0\n\
         71,10:00:00.000008,free,(nil),0,0\n\
         71,10:00:00.000009,deallocate,0x7f00,100,0\n",
    );
    let expected =
        Totals { rows: 9, allocations: 2, frees: 1, skipped_rows: 6, peak_requested: 120, peak_live_blocks: 2 };
    assert_eq!(found, expected);
}

#[test]
fn a_pointer_is_only_a_name() {
    let found = totals("Action,Pointer,Size\nallocate,0,5\nfree,0x0,\nallocate,18374966859414962176,7\nallocate,0,1\n");
    assert_eq!((found.allocations, found.frees, found.peak_requested), (3, 1, 8));
}

#[test]
fn hand_edited_traces_give_the_same_totals() {
    let clean = totals("Action,Pointer,Size\nallocate,0xa0,4096\nfree,0xa0,4096\n");
    for text in [
        "sep=;\nSize, action and the rest\n\"A title\nof two lines\";;\n\
         Action;Pointer;Size\nallocate;0xa0;4096\n;;\nfree;0xa0;4096",
        "# Action, Pointer, Size (bytes)\n# step 1, \"warm-up\nallocate, \"0xA0\", 4096\n  \nFREE , 0X00a0 , 4096,,\n",
        ",Action,Pointer,Size,Note\n0,allocate,'0xa0,\"4,096\",\"two\nlines\"\n1,free,=\"0xa0\",4096.0\n",
        "Action,Pointer,Size\nallocate,0xa0,4096\n\u{feff}Action,Pointer,Size\nfree,0xa0,4096\n",
    ] {
        assert_eq!(totals(text), clean, "{text:?}");
    }
}

#[test]
fn formatted_sizes_are_read_exactly() {
    for cell in ["1,048,576", "1.048.576,00", "1\u{202f}048\u{202f}576", "1'048'576", "10,48,576", "1.048576E+06"] {
        assert_eq!(sizes(&[cell]), Ok(vec![1 << 20]), "{cell}");
    }
}

#[test]
fn three_zeros_after_a_mark_follow_the_earlier_rows_or_are_refused() {
    assert_eq!(sizes(&["3.072", "512.000"]), Ok(vec![3072, 512_000]));
    assert_eq!(sizes(&["3072.000", "512.000"]), Ok(vec![3072, 512]));
    assert!(sizes(&["512.000"]).unwrap_err().contains("thousands or decimals"));
    assert_eq!(totals("Action,Pointer,Size\nallocate,1,\"512,000\"").peak_requested, 512_000);
}

#[test]
fn each_malformed_row_is_refused_with_its_line_and_cause() {
    for (row, cause) in [
        ("allocate,0x2,1.54E+08", "lost digits"),
        ("allocate,1.40E+14,8", "lost digits"),
        ("allocate,0x2,1,024", "needs quotes"),
        ("allocate,0x2,-8", "whole number"),
        ("allocate,0x2,1.5", "whole number"),
        ("allocate,0x2,1.55E+1", "whole number"),
        ("allocate,0x2,18446744073709551616", "whole number"),
        ("allocate,0x2,18446744073709551615", "add up"),
        ("allocate,0x2", "no Size"),
        ("allocate,,8", "no Pointer"),
        (",0x2,8", "no Action"),
        ("#REF!,0x2,8", "none of allocate"),
        ("#####,0x2,8", "none of allocate"),
        ("allocate,0xg,8", "hexadecimal"),
        ("allocate,0x1,8", "still live"),
        ("free,0x2,8", "not live"),
        ("free,0x1,many", "whole number"),
        ("\u{1b}[2Jmove,0x1,8", r#""\u{1b}[2Jmove" is none of"#),
        ("allocate,\"0x2,8", "not closed"),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            let text = ["Title", "Action,Pointer,Size", "", "allocate,0x1,8", row, ""].join(end);
            let message = refusal(text.as_bytes());
            assert!(message.starts_with("line 5: ") && message.contains(cause), "{row:?} gave {message}");
        }
    }
}

#[test]
fn a_missing_or_faulty_header_is_named() {
    for (text, cause) in [
        ("", "is empty"),
        ("allocate,0x1,8\n", "no header"),
        ("Title\nAction,Pointer,Size (KiB)\n", "line 2: the header has no Size column"),
        ("Action,Pointer,Size,size\n", "two Size columns"),
        ("PK\u{3}\u{4}", "save the sheet as CSV"),
    ] {
        assert!(refusal(text.as_bytes()).contains(cause), "{text:?}");
    }
}

#[test]
fn endless_input_is_refused_at_a_limit() {
    let header = &b"Action,Pointer,Size\n"[..];
    assert!(refusal(io::repeat(b'x')).starts_with("line 1: the row is longer"));
    assert!(refusal(io::repeat(b'\n')).contains("no header"));
    assert!(refusal(header.chain(io::repeat(b','))).starts_with("line 2: the row is longer"));
    assert!(refusal(header.chain(&b"\""[..]).chain(io::repeat(b'\n'))).starts_with("line 2: a quote"));
}

#[test]
fn a_row_of_the_longest_length_is_read() {
    let row = "allocate,0x1,8";
    let text = format!("Action,Pointer,Size\n{row}{}\n", ",".repeat(MAX_ROW_BYTES - row.len()));
    assert_eq!(totals(&text).allocations, 1);
}

#[test]
fn live_blocks_are_limited_and_freed_ones_do_not_count() {
    let text = "Action,Pointer,Size\nallocate,1,8\nallocate,2,8\nfree,1,8\nallocate,3,8\nallocate,4,8\n";
    let mut reader = Reader::new(text.as_bytes(), OtherLines::Refuse).unwrap();
    reader.max_live_blocks = 2;
    let error = std::iter::repeat_with(|| reader.next_step()).take(5).find_map(Result::err).unwrap();
    assert_eq!(error.to_string(), "line 6: more than the limit of 2 blocks are live at once");
}

#[test]
fn joined_gzip_files_are_read_whole_and_a_cut_one_is_refused() {
    let mut bytes = [gzip(b"Action,Pointer,Size\nallocate,1,8\n"), gzip(b"free,1,8\n")].concat();
    assert_eq!(read(&bytes[..]).unwrap().1.rows, 2);
    bytes.truncate(bytes.len() - 6);
    assert!(refusal(&bytes[..]).contains("cannot read"));
}

#[test]
fn the_place_column_gives_the_kind_and_device() {
    let text = "Action,Pointer,Size,Place\nallocate,1,8,host\nallocate,2,8,Shared_Read_Only: 3\nallocate,3,8,\n";
    let places: Vec<_> = read(text.as_bytes()).unwrap().0.iter().filter_map(|step| step.place).collect();
    let expected = [(Kind::Host, 0), (Kind::SharedReadOnly, 3), (Kind::Device, 0)];
    assert_eq!(places, expected.map(|(kind, device)| Place { kind, device }));
}

/// The choices that a program makes when it saves a table.
#[derive(Clone, Debug)]
struct Style {
    separator: &'static str,
    line_end: &'static str,
    order: Vec<usize>,
    flags: [bool; 6],
}

fn style() -> impl Strategy<Value = Style> {
    let separator = prop::sample::select(vec![",", ";", "\t", "|"]);
    let line_end = prop::sample::select(vec!["\n", "\r\n", "\r", "\n\n"]);
    (separator, line_end, Just(vec![0, 1, 2]).prop_shuffle(), any::<[bool; 6]>())
        .prop_map(|(separator, line_end, order, flags)| Style { separator, line_end, order, flags })
}

fn save(rows: &[[String; 3]], style: &Style) -> Vec<u8> {
    let [title, quotes, spaces, capitals, utf16, compressed] = style.flags;
    let mut text = if title { format!("Run 7, größer{}", style.line_end) } else { String::new() };
    for row in rows {
        let cells = style.order.iter().map(|&column| {
            let cell = if capitals { row[column].to_uppercase() } else { row[column].clone() };
            let cell = if quotes { format!("\"{cell}\"") } else { cell };
            if spaces { format!(" {cell} ") } else { cell }
        });
        text += &(cells.collect::<Vec<_>>().join(style.separator) + style.line_end);
    }
    let marked = format!("\u{feff}{text}");
    let bytes = if utf16 { marked.encode_utf16().flat_map(u16::to_le_bytes).collect() } else { marked.into_bytes() };
    if compressed { gzip(&bytes) } else { bytes }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_trace_in_any_style_matches_a_model(
        touches in prop::collection::vec((1..12_u64, 1..1_u64 << 40), 0..60),
        style in style(),
    ) {
        let mut rows = vec![["Action", "Pointer", "Size"].map(String::from)];
        let (mut live, mut expected, mut peak) = (HashMap::new(), Vec::new(), 0);
        for (name, size) in touches {
            let freed = live.remove(&name);
            if freed.is_none() {
                live.insert(name, size);
            }
            let (action, size) = freed.map_or(("allocate", size), |size| ("free", size));
            rows.push([action.into(), format!("{:#x}", name << 44), size.to_string()]);
            expected.push((freed.is_none(), size));
            peak = peak.max(live.values().sum());
        }

        let (steps, totals) = read(&save(&rows, &style)[..]).unwrap();

        prop_assert_eq!(steps.iter().map(|step| (step.place.is_some(), step.size)).collect::<Vec<_>>(), expected);
        prop_assert_eq!(totals.peak_requested, peak);
        let mut slots = vec![None; totals.peak_live_blocks as usize];
        for step in steps {
            let before = std::mem::replace(&mut slots[step.slot as usize], step.place.map(|_| step.size));
            prop_assert_eq!(before, step.place.is_none().then_some(step.size));
        }
    }

    #[test]
    fn junk_is_read_or_refused_at_a_line_that_exists(
        pieces in prop::collection::vec(prop::sample::select(vec![
            "allocate,", "free,", "0x1,", "8\n", ",", "\"", "\n", "e", "E+", ".", "000", "é", "’", " ", "#",
            "9999999999",
        ]), 0..24),
    ) {
        let text = format!("Action,Pointer,Size\n{}", pieces.concat());
        match read(text.as_bytes()) {
            Ok((steps, totals)) => prop_assert_eq!(steps.len() as u64 + totals.skipped_rows, totals.rows),
            Err(error) => prop_assert!((2..=text.lines().count() as u64).contains(&error.line)),
        }
    }
}

fn totals_and_notes(text: &str, other_lines: OtherLines) -> (Totals, Notes) {
    let mut reader = Reader::new(text.as_bytes(), other_lines).unwrap();
    while reader.next_step().unwrap_or_else(|error| panic!("{error} in {text:?}")).is_some() {}
    (reader.totals().clone(), reader.into_notes())
}

#[test]
fn a_log_that_is_cut_anywhere_in_its_last_row_keeps_its_whole_rows() {
    for (whole, last) in [
        (
            "Thread,Time,Action,Pointer,Size,Stream\n7,1.5,allocate,0xa0,64,0x0\n",
            "7,1.6,allocate,0x30b000000,1048576,0",
        ),
        ("Thread,Time,Action,Pointer,Size,Stream\n7,1.5,allocate,0xa0,64,0x0\n", "7,1.6,free,0xa0,64,0"),
        ("Action,Pointer,Size,Place\nallocate,0xa0,64,host\n", "allocate,0xb0,1048576,host"),
        ("Action,Pointer,Size\nallocate,0xa0,64\n", "allocate,0xb0,1"),
        ("Action,Pointer,Size\nallocate,0xa0,64\n", "free,0xa0,"),
    ] {
        for length in 1..last.len() {
            let (found, notes) = totals_and_notes(&[whole, &last[..length]].concat(), OtherLines::Refuse);
            assert_eq!((found, notes.open_end), (totals(whole), Some(OpenEnd::Cut(3))), "{}", &last[..length]);
        }
        assert_eq!(totals(&[whole, last].concat()).rows, 2, "{last}");
    }
}

#[test]
fn a_size_at_the_very_end_counts_with_a_remark() {
    let (found, notes) = totals_and_notes("Action,Pointer,Size\nallocate,0xa0,104", OtherLines::Refuse);
    assert_eq!((found.peak_requested, notes.open_end), (104, Some(OpenEnd::In(2, Part::Size))));
}

const RMM: &str = "Thread,Time,Action,Pointer,Size,Stream\n7,1,allocate,0xa0,64,0x0\n";
const PLACED: &str = "Action,Pointer,Size,Place\nallocate,0xa0,64,device:12\n";
const QUOTED: &str = "\"Action\",\"Pointer\",\"Size\"\n\"allocate\",\"0xa0\",\"64\"\n";
const POINTER_LAST: &str = "Size,Action,Pointer\n64,allocate,0xa0\n";

fn assert_cut(whole: &str, last: &str, other_lines: OtherLines) {
    let (found, notes) = totals_and_notes(&[whole, last].concat(), other_lines);
    assert_eq!((found, notes.open_end), (totals(whole), Some(OpenEnd::Cut(3))), "{last:?}");
}

#[test]
fn a_row_that_is_cut_in_a_value_is_left_out_whatever_follows() {
    for (whole, last) in [
        (RMM, "7,2,allocate,0xb0,104\n"),
        (RMM, "7,2,allocate,0xb0,104\r\n\r\n,,\r\n# incomplete: the disk is full\r\n"),
        (RMM, "7,2,allocate,0xb0,104Killed\n"),
        (RMM, "7,2,allocate,0xb\n"),
        (RMM, "7,2,free,0xa\n"),
        (PLACED, "allocate,0xb0,104,device"),
        (PLACED, "allocate,0xb0,104,shared"),
        (QUOTED, "\"allocate\",\"0xb0\",\"40"),
        (QUOTED, "\"allocate\",\"0xb0\",\""),
        (POINTER_LAST, "64,free,0xa"),
    ] {
        assert_cut(whole, last, OtherLines::Refuse);
        assert_cut(whole, last, OtherLines::Skip);
    }
}

#[test]
fn a_cut_row_that_runs_into_other_output_is_left_out_on_request() {
    for (whole, last) in [
        (RMM, "7,2,allocate,0xb0,104slurmstepd: error: job 5, step 0, cancelled\nsrun: error\n"),
        (RMM, "7,2,allocate,0xb0,104\nKilled\n"),
        (PLACED, "allocate,0xb0,104Killed\n"),
        (PLACED, "allocate,0xb0,104,device:1Killed\n"),
        (QUOTED, "\"allocate\",\"0xb0\",\"40\nKilled\n"),
    ] {
        assert_cut(whole, last, OtherLines::Skip);
    }
}

#[test]
fn a_last_row_that_may_be_whole_counts_and_any_doubt_is_a_remark() {
    let noted = "Action,Pointer,Size,Note\nallocate,0xa0,64,weights\n";
    for (whole, last, doubt) in [
        (PLACED, "allocate,0xb0,8,device:1", "so was that device"),
        (PLACED, "allocate,0xb0,8\n", "line 3 lacks cells"),
        (PLACED, "free,0xa0,64", "so was that row"),
        (POINTER_LAST, "64,free,0xa0", "so was that pointer"),
        ("Size,Pointer,Action\n64,0xa0,allocate\n", "8,0xb0,allocate", "so was that action"),
        (noted, "allocate,0xb0,8", "so was that size"),
        (noted, "free,0xa0,64", ""),
        (noted, "free,0xa0,", ""),
        (PLACED, "allocate,0xb0,8,device:0", ""),
        (PLACED, "allocate,0xb0,8,host", ""),
        (QUOTED, "\"allocate\",\"0xb0\",\"8\"", ""),
        (RMM, "7,2,free,0xa0,64\n", ""),
    ] {
        let (found, notes) = totals_and_notes(&[whole, last].concat(), OtherLines::Refuse);
        let remarks = notes.remarks().concat();
        assert_eq!(found.rows, 2, "{last:?}");
        assert!(remarks.contains(doubt) && remarks.is_empty() == doubt.is_empty(), "{last:?} gave {remarks:?}");
    }
}

#[test]
fn a_short_row_among_whole_ones_keeps_its_line_and_has_a_remark() {
    let text = format!("{RMM}7,2,allocate,0xb0,104\n\n7,3,free,0xb0,104,0x0\n");

    let lines: Vec<_> = read(text.as_bytes()).unwrap().0.iter().map(|step| step.line).collect();

    assert_eq!(lines, [2, 3, 5]);
    assert!(totals_and_notes(&text, OtherLines::Refuse).1.remarks()[0].starts_with("line 3 lacks cells"));
}

#[test]
fn a_missing_line_end_excuses_no_fault_in_a_whole_cell() {
    assert!(refusal(format!("{PLACED}free,0xb0,8,device:1").as_bytes()).contains("not live"));
}

#[test]
fn a_stray_quote_does_not_pass_the_rows_after_it_off_as_a_cut() {
    assert!(refusal(format!("{PLACED}allocate,\"0xb0,8,host\nfree,0xa0,64,host").as_bytes()).contains("not closed"));
}

#[test]
fn other_lines_may_use_a_rows_words_but_a_faulty_row_is_still_refused() {
    let log = |line: &str| format!("{RMM}{line}\n7,3,free,0xa0,64,0x0\n");
    for line in [
        "mem,gpu0,free,1024,MiB",
        "mem,gpu0,free,1024,MiB,of 2048",
        "mem,gpu0,free,1024",
        "a,b,realloc,done",
        "7,2,allocate,0xb0,104Killed",
    ] {
        let (found, notes) = totals_and_notes(&log(line), OtherLines::Skip);
        assert_eq!((found.rows, notes.other_lines, notes.open_end), (2, 1, None), "{line}");
    }
    for row in ["7,2,allocate,0xb0,many,0x0", "7,2,realloc,0xb0,8,0x0", "7,2,free,0xb0,8,0x0"] {
        let text = log(row);
        let mut reader = Reader::new(text.as_bytes(), OtherLines::Skip).unwrap();
        assert_eq!(reader.next_step().and_then(|_| reader.next_step()).unwrap_err().line, 3, "{row}");
    }
}

#[test]
fn a_device_column_is_read_under_its_usual_names() {
    for (columns, cells, place) in [
        ("Device", "1", "device:1"),
        ("Device_ID", "2.0", "device:2"),
        ("GPU", "GPU 3", "device:3"),
        ("Device,deviceId", "A100,cuda:4", "device:4"),
        ("Place,Device", "shared,5", "shared:5"),
        ("Place,Device", "device:6,0", "device:6"),
    ] {
        let text = format!("Action,Pointer,Size,{columns}\nallocate,1,8,{cells}\n");
        assert_eq!(read(text.as_bytes()).unwrap().0[0].place.unwrap().to_string(), place);
        assert_eq!(totals_and_notes(&text, OtherLines::Refuse).1.remarks(), [""; 0]);
    }
    let (found, notes) = totals_and_notes("Action,Pointer,Size,Device\nallocate,1,8,A100\n", OtherLines::Refuse);
    assert!(found.allocations == 1 && notes.remarks()[0].contains("device on line 2 is no number"));
}

#[test]
fn an_address_may_be_live_once_on_each_device() {
    let both = format!("{PLACED}allocate,0xa0,8,device:1\n");
    let freed_sizes = |rows: &str| {
        read([&both, rows].concat().as_bytes()).unwrap().0[2..].iter().map(|step| step.size).collect::<Vec<_>>()
    };

    assert_eq!(freed_sizes("free,0xa0,,device:1\nfree,0xa0,,device:12\n"), [8, 64]);
    assert_eq!(freed_sizes("free,0xa0,,device:12\nfree,0xa0,,device:1\n"), [64, 8]);
    for rows in ["allocate,0xa0,8,device:12\n", "free,0xa0,,device:12\nallocate,0xa0,8,device:1\n"] {
        assert!(refusal([&both, rows].concat().as_bytes()).contains("still live"));
    }
    assert_eq!(totals(&format!("{PLACED}free,0xa0,64,\n")).frees, 1);
}

#[test]
fn a_programs_other_lines_are_skipped_and_counted_on_request() {
    let (start, long) = ("loading\n".repeat(2000), "=".repeat(3 * MAX_ROW_BYTES));
    let text = format!(
        "{start}Thread,Time,Action,Pointer,Size,Stream\nepoch 1\n7,1,allocate,0xa0,64,0\n\"so far, so good\n{long}\n\
         loss, 0.5, rising, fast\n7,2,free,0xa0,64,0\ndone"
    );

    let (found, notes) = totals_and_notes(&text, OtherLines::Skip);

    assert_eq!((found.rows, notes.other_lines, notes.open_end), (2, 5, None));
    assert!(refusal(&text.as_bytes()[start.len()..]).contains("--skip-other-lines"));
}

#[test]
fn rmms_log_of_2019_is_read_with_its_devices() {
    let header = "Event Type,Device ID,Address,Stream,Size (bytes),Free Memory,Total Memory,Current Allocs,Location\n";
    let text = format!("{header}Alloc,1,0x7f00,0,80,0,0,1,a.py:3\n{header}Free,1,0x7f00,0,0,0,0,0,a.py:4\n");

    let steps = read(text.as_bytes()).unwrap().0;

    let on_device_1 = Some(Place { kind: Kind::Device, device: 1 });
    assert_eq!(steps.iter().map(|step| (step.size, step.place)).collect::<Vec<_>>(), [(80, on_device_1), (80, None)]);
    assert!(refusal(format!("{header}Realloc,0,0x1,0,8,0,0,1,a\n").as_bytes()).contains("Realloc"));
}

const DETAILED: &str = "Action,Pointer,Size,Place,Nanoseconds,Thread,Queue,Stack
# module 1 3FA9 /home/me/my%20app
# stack 7 1+0x11b3 0+0x5 %3Cmodule%3E@/home/me/a%3Ab.py:30
# segment 0xff00 4096 device:1
allocate,0xff00,64,device:1,1520300,4711,3,7
# label 0xff00 key%20cache
# left 0xff00
free,0xff00,64,device:1,1720300,4712,,
# release 0xff00 4096 device:1
";

fn events(text: &str) -> (Vec<Event>, Notes, Stacks) {
    let mut reader = Reader::new(text.as_bytes(), OtherLines::Refuse).unwrap().with_details();
    let events = std::iter::from_fn(|| reader.next_event().unwrap()).collect();
    let (notes, stacks) = reader.finish();
    (events, notes, stacks)
}

#[test]
fn a_detailed_trace_gives_its_stacks_labels_and_segments() {
    let (events, notes, stacks) = events(DETAILED);

    let [Event::Segment(taken), Event::Step { detail, .. }, label, left, _, Event::Segment(released)] = &events[..]
    else {
        panic!("{events:?}")
    };
    assert_eq!((taken.base, taken.size, taken.place.device, taken.is_release), (0xff00, 4096, 1, false));
    assert_eq!(*released, SegmentChange { is_release: true, ..*taken });
    assert_eq!((detail.nanoseconds, detail.thread, detail.queue), (Some(1_520_300), Some(4711), Some(3)));
    assert_eq!([label, left], [&Event::Label { slot: 0, text: "key cache".into() }, &Event::Left { slot: 0 }]);
    let frames = [
        Frame::Address { module: Some(0), address: 0x11b3 },
        Frame::Address { module: None, address: 5 },
        Frame::Named { name: "<module>".into(), file: "/home/me/a:b.py".into(), line: 30, is_python: true },
    ];
    assert_eq!(stacks.frames(detail.stack.unwrap()).collect::<Vec<_>>(), frames);
    assert_eq!(*stacks.module(0), Module { path: "/home/me/my app".into(), build_id: Some("3fa9".into()) });
    assert_eq!(notes.remarks(), [""; 0]);
}

#[test]
fn details_survive_a_spreadsheet() {
    let saved = DETAILED.lines().map(|line| match line.starts_with('#') {
        true => format!("\"{line}\";;;;;;;\r\n"),
        false => line.replace(',', ";").replace("1520300", "1,5203E+06").replace(";3;7", ";3,0;7,0") + "\r\n",
    });
    assert_eq!(events(&saved.collect::<String>()).0, events(DETAILED).0);
}

#[test]
fn faulty_details_are_counted_and_change_no_step() {
    let text = "Action,Pointer,Size,Stack\n# stack of plates\n# label 0x9 x\nallocate,1,8,4\n# segment 0x1 8\n";

    let (events, notes, _) = events(text);

    assert!(matches!(events[..], [Event::Step { step: Step { size: 8, .. }, detail: Detail { stack: None, .. }, .. }]));
    assert!(notes.remarks()[0].ends_with(": 4, first on line 2"));
    assert_eq!(totals_and_notes(text, OtherLines::Refuse).1.remarks(), [""; 0]);
}

#[test]
fn the_memory_of_stacks_is_limited() {
    let mut reader = Reader::new(DETAILED.as_bytes(), OtherLines::Refuse).unwrap().with_details();
    reader.stacks.max_bytes = 200;
    assert!(reader.next_event().unwrap_err().to_string().starts_with("line 3: the distinct stacks take more"));
}
