//! `zectx replay`.

use std::fs;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::ptr::{null, null_mut};

use ur_context::Place;
use zectx_testkit::TestBed;

use crate::*;

const HEADER: &str = "Action,Pointer,Size\n";

/// A stored trace with its rows and peak, and the memory and driver allocations that PyTorch's default allocator took.
pub(crate) struct Workload(&'static str, u64, u64, f64, u64);

const GPT2: Workload = Workload("gpt2-train", 34_371, 6_199_369_072, 1.250, 166);
const LLAMA: Workload = Workload("llama-decode", 77_491, 1_207_455_961, 1.278, 42);
pub(crate) const RESNET: Workload = Workload("resnet50-train", 16_135, 3_265_422_556, 1.163, 119);

pub(crate) fn beats_pytorch(zectx: impl Fn(&str) -> Command, workload: Workload) {
    let Workload(name, rows, requested, ratio, driver_allocations) = workload;
    // How much decays depends on the machine's speed, so it is turned off.
    let arguments = format!("replay benches/traces/{name}.csv.gz --pooled-only --json");
    let report = zectx(&arguments).env("ZECTX_DECAY", "off").json();
    let figure = |key: &str| report[key].as_u64().unwrap();
    assert_eq!((figure("rows"), figure("peak_requested")), (rows, requested));
    assert!((1.0..=ratio).contains(&(figure("peak_reserved") as f64 / requested as f64)), "{report}");
    assert!((1..=2 * driver_allocations).contains(&figure("driver_allocations")), "{report}");
}

#[test]
fn gpt2_training_takes_no_more_memory_than_pytorch() {
    beats_pytorch(zectx, GPT2);
}

#[test]
fn llama_decoding_takes_no_more_memory_than_pytorch() {
    beats_pytorch(zectx, LLAMA);
}

#[test]
fn resnet_training_takes_no_more_memory_than_pytorch() {
    beats_pytorch(zectx, RESNET);
}

#[test]
fn an_rmm_log_replays_beside_a_pass_with_a_driver_call_for_each_block() {
    let report = zectx("replay tests/fixtures/rmm.csv --json").json();
    assert_eq!((&report["rows"], &report["skipped_rows"]), (&12.into(), &3.into()));
    assert_eq!(report["peak_requested"], 4_195_328);
    assert_eq!(report["unpooled"]["driver_allocations"], report["allocations"]);
    assert!(report["driver_allocations"].as_u64() < report["allocations"].as_u64());
    assert!(report["verification"].is_null());
}

#[test]
fn a_trace_saved_by_a_spreadsheet_gives_the_same_figures_from_standard_input() {
    let text = fs::read_to_string("tests/fixtures/rmm.csv").unwrap();
    let saved =
        format!("\u{feff}Lauf 7;;\n\n{text}").replace(',', ";").replace("4194304", "4.194.304").replace('\n', "\r\n");
    let bytes: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (clean, again) =
        (zectx("replay tests/fixtures/rmm.csv --json").json(), with_input(zectx("replay - --json"), bytes).json());
    for key in ["rows", "peak_requested", "peak_reserved", "driver_allocations"] {
        assert_eq!(again[key].as_u64().unwrap(), clean[key], "{key}");
    }
}

#[test]
fn verification_covers_blocks_of_every_size_and_changes_no_figure() {
    // More blocks are live, and are freed in a row, than the verifier has stamps in flight.
    let size = |block: u64| if block.is_multiple_of(100) { (2 << 20) + block } else { block };
    let rows =
        |action: &str, last: u64| (1..=last).map(|n| format!("{action},{n:#x},{}\n", size(n))).collect::<String>();
    let trace = [HEADER, &rows("allocate", 1100), &rows("free", 1090), &rows("allocate", 20)].concat();
    let run = |arguments| with_input(zectx(arguments), trace.as_str()).json();

    let (verified, plain) = (run("replay - --pooled-only --json --verify"), run("replay - --pooled-only --json"));

    assert_eq!(verified["verification"], serde_json::json!({"blocks": 1120, "stamps_checked": true}));
    assert_eq!(verified["peak_reserved"], plain["peak_reserved"]);
}

#[test]
fn a_driver_that_moves_no_data_cannot_verify() {
    let outcome = on("null", "replay tests/fixtures/rmm.csv --verify").run().code(1);
    assert!(String::from_utf8_lossy(&outcome.get_output().stderr).contains("cannot verify"));
    assert!(!String::from_utf8_lossy(&outcome.get_output().stdout).contains("Verified"));
}

#[test]
fn a_bad_row_is_an_error_with_its_line() {
    for (rows, cause) in [("allocate,0x1,8\nfree,0x2,8\n", "not live"), ("\nallocate,0x1,eight\n", "\"eight\"")] {
        with_input(zectx("replay - --json"), [HEADER, rows].concat()).fails_with(&["standard input: line 3", cause]);
    }
    zectx("replay absent.csv").fails_with(&["cannot open absent.csv"]);
}

#[test]
fn running_out_of_memory_is_an_error_with_its_line() {
    for size in [2 << 30, u64::MAX - 8] {
        let mut command = on("soft", "replay -");
        command.env("ZECTX_SOFT_CAPACITY", "1G");
        with_input(command, format!("{HEADER}allocate,0x1,8\nallocate,0x2,{size}\n")).fails_with(&["line 3"]);
    }
}

#[test]
fn a_trace_that_fits_only_with_pooling_still_gives_the_pooled_figures() {
    let mut command = on("soft", "replay - --json");
    command.env("ZECTX_SOFT_CAPACITY", "16M");
    let rows: String = (1..=1000).map(|block| format!("allocate,{block:#x},256\n")).collect();

    let report = with_input(command, [HEADER, &rows].concat()).json();

    assert_eq!(report["peak_requested"], 256_000);
    assert!(
        report["unpooled"].is_null() && report["unpooled_error"].as_str().unwrap().contains("out of device memory")
    );
}

#[test]
fn a_header_alone_is_an_empty_replay() {
    assert_eq!(with_input(zectx("replay - --verify --json"), HEADER).json()["peak_reserved"], 0);
}

#[test]
fn a_programs_recording_replays_and_is_not_overwritten_by_the_replay() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("recorded.csv");
    let bed = TestBed::new().configure(|config| config.with_trace_file(Some(path.clone())));
    let (context, device) = (bed.context(), bed.device());
    let places = [(Place::Host, 100), (Place::Device(device), 3 << 20), (Place::Shared(device), 5000)];
    for block in places.map(|(place, size)| context.allocate(place, size, 0).unwrap()) {
        // SAFETY: The block is this context's, and nothing uses it.
        unsafe { context.free(block.as_ptr()) }.unwrap();
    }
    drop(bed);
    let recorded = fs::read(&path).unwrap();

    let report = zectx("replay --verify --json").arg(&path).env("ZECTX_TRACE", &path).json();

    assert_eq!((&report["rows"], &report["peak_requested"]), (&6.into(), &((3 << 20) + 5100).into()));
    assert_eq!(fs::read(&path).unwrap(), recorded);
}

#[test]
fn recorded_devices_take_the_listed_ones_in_turn() {
    let run = |devices: &str| {
        let mut command = on_three_cards(&format!("replay - --verify --devices {devices}"));
        command.env("ZECTX_SOFT_CAPACITY", "2G");
        with_input(command, "Action,Pointer,Size,Place\nallocate,1,800000000,device:0\nallocate,2,800000000,device:1\n")
    };
    assert!(run("0.1,2.0").text().contains("Verified 2 blocks"));
    run("0.1").fails_with(&["line 3", "out of device memory"]);
}

#[test]
fn the_plot_shows_both_peaks_and_keeps_the_files_name_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, plot) = (folder.path().join("<b>&.csv"), folder.path().join("plot.svg"));
    fs::copy("tests/fixtures/rmm.csv", &trace).unwrap();

    zectx("replay").arg(trace).arg("--plot").arg(&plot).run().success();

    let svg = fs::read_to_string(plot).unwrap();
    assert!(svg.contains("requested by the program, peak 4 MiB") && svg.contains("reserved from the driver, peak"));
    assert!(svg.contains("&lt;b&gt;&amp;.csv") && svg.trim_end().ends_with("</svg>"));
}

#[test]
fn a_plot_that_cannot_be_written_is_refused_before_the_replay() {
    zectx("replay tests/fixtures/rmm.csv --plot absent/plot.svg").fails_with(&["no folder absent"]);
    zectx("replay tests/fixtures/rmm.csv --plot plot.csv").fails_with(&[".svg"]);
}

#[test]
fn progress_shows_on_a_terminal_and_nowhere_else() {
    let [mut screen, mut terminal] = [0; 2];
    // SAFETY: The call only writes the two descriptors, which nothing else owns.
    let [mut screen, terminal] = unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut terminal, null_mut(), null(), null()), 0);
        [screen, terminal].map(|descriptor| fs::File::from_raw_fd(descriptor))
    };
    let arguments = "replay tests/fixtures/rmm.csv --json";

    zectx(arguments).env("TERM", "xterm").stderr(terminal).json();

    // Reading a terminal that nobody has open any more ends in an error.
    let mut shown = Vec::new();
    screen.read_to_end(&mut shown).unwrap_err();
    assert!(String::from_utf8_lossy(&shown).contains("replaying"));
    zectx(arguments).env("TERM", "xterm").run().success().stderr("");
}
