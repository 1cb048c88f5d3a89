//! `zectx replay`.

use std::fs;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::ptr::{null, null_mut};

use ur_context::Place;
use zectx_testkit::TestBed;

use crate::*;

const HEADER: &str = "Action,Pointer,Size\n";

/// A stored trace, and what other allocators took for it: memory as a multiple of its peak, and driver allocations.
#[derive(Clone, Copy)]
pub(crate) struct Workload {
    name: &'static str,
    rows: u64,
    peak: u64,
    pytorch: (f64, u64),
    expandable: f64,
    intel_allocations: u64,
}

const fn workload(
    name: &'static str,
    [rows, peak]: [u64; 2],
    pytorch: (f64, u64),
    expandable: f64,
    intel: u64,
) -> Workload {
    Workload { name, rows, peak, pytorch, expandable, intel_allocations: intel }
}

pub(crate) const RESNET: Workload = workload("resnet50-train", [16_135, 3_265_422_556], (1.163, 119), 1.024, 3_778);
const WORKLOADS: [Workload; 5] = [
    workload("gpt2-train", [34_371, 6_199_369_072], (1.250, 166), 1.078, 8_910),
    workload("llama-decode", [77_491, 1_207_455_961], (1.278, 42), 1.049, 2_987),
    RESNET,
    workload("bert-checkpointed", [21_288, 5_029_956_652], (1.392, 31), 1.185, 5_311),
    workload("segment-infer", [11_598, 441_377_788], (3.545, 26), 1.335, 2_303),
];

impl Workload {
    /// Asserts that a replay takes at most this multiple of the peak, and this many driver allocations.
    fn stays_within(self, zectx: impl Fn(&str) -> Command, variables: &[(&str, &str)], ratio: f64, allocations: u64) {
        let arguments = format!("replay benches/traces/{}.csv.gz --pooled-only --json", self.name);
        // How much decays depends on the machine's speed, so it is turned off.
        let report = zectx(&arguments).env("ZECTX_DECAY", "off").envs(variables.iter().copied()).json();
        let figure = |key: &str| report[key].as_u64().unwrap();
        assert_eq!((figure("rows"), figure("peak_requested")), (self.rows, self.peak));
        assert!((1.0..=ratio).contains(&(figure("peak_reserved") as f64 / self.peak as f64)), "{report}");
        assert!((1..=allocations).contains(&figure("driver_allocations")), "{report}");
    }
}

pub(crate) fn beats_pytorch(zectx: impl Fn(&str) -> Command, workload: Workload) {
    workload.stays_within(zectx, &[], workload.pytorch.0, 2 * workload.pytorch.1);
}

#[test]
fn each_trace_takes_no_more_memory_than_pytorch_and_at_most_twice_its_driver_allocations() {
    // The figures are those of a large device. On a small one, the pools strand less and so allocate more often.
    WORKLOADS.into_iter().for_each(|workload| beats_pytorch(|arguments| on("soft", arguments), workload));
}

#[test]
fn each_trace_fits_a_device_a_tenth_above_its_peak_with_half_of_intels_allocations() {
    for workload in WORKLOADS {
        let capacity = (workload.peak + workload.peak / 10 + (64 << 20)).to_string();
        let variables = [("ZECTX_SOFT_CAPACITY", &*capacity)];
        workload.stays_within(|arguments| on("soft", arguments), &variables, f64::MAX, workload.intel_allocations / 2);
    }
}

#[test]
fn mapped_growth_reserves_little_above_each_peak_with_a_quarter_of_intels_allocations() {
    for workload in WORKLOADS {
        let ratio = if workload.peak > 1 << 30 { 1.06 } else { workload.expandable };
        workload.stays_within(zectx, &[("ZECTX_GROWTH", "mapped")], ratio, workload.intel_allocations / 4);
    }
}

#[test]
fn a_trace_verifies_while_its_chunks_move() {
    let mut command = zectx("replay benches/traces/segment-infer.csv.gz --pooled-only --verify --json");

    let report = command.env("ZECTX_GROWTH", "mapped").json();

    assert!(report["chunk_moves"].as_u64().unwrap() > 0 && report["verification"]["stamps_checked"] == true);
}

#[test]
fn the_smallest_device_is_one_on_which_the_trace_just_completes() {
    let rows = "allocate,1,40000000\nfree,1,\nallocate,2,33000000\nallocate,3,100\nallocate,4,50000000\n";
    let run = |arguments: &str, capacity: u64, pooling: &str| {
        let mut command = on("soft", arguments);
        command.env("ZECTX_SOFT_CAPACITY", capacity.to_string()).env("UR_L0_USM_ALLOCATOR", pooling);
        with_input(command, [HEADER, rows].concat())
    };

    let smallest = &run("replay - --smallest-device --json", 1 << 30, "1").json()["smallest_device"];

    for (key, pooling) in [("pooled", "1"), ("unpooled", "0")] {
        let capacity = smallest[key].as_u64().unwrap();
        run("replay - --pooled-only", capacity, pooling).text();
        run("replay - --pooled-only", capacity - 65_536, pooling).fails_with(&["out of device memory"]);
    }
}

#[test]
fn a_replay_that_runs_out_still_gives_its_json_and_its_plot() {
    let plot = tempfile::Builder::new().suffix(".svg").tempfile().unwrap();
    let mut command = on("soft", "replay - --json --verify --plot");
    command.arg(plot.path()).env("ZECTX_SOFT_CAPACITY", "1G");

    let report = with_input(command, format!("{HEADER}allocate,1,600000000\nallocate,2,600000000\n")).json_of_failure();

    assert!(report["error"].as_str().unwrap().starts_with("line 3: out of device memory"));
    assert_eq!(report["peak_reserved"], 600_000_000);
    assert!(fs::read_to_string(plot.path()).unwrap().contains("up to the row that failed"));
}

#[test]
fn a_replay_that_runs_out_sets_what_it_reserved_against_what_it_got_through() {
    let run = |arguments: &str| {
        let mut command = on("soft", arguments);
        command.args(["--pooled-only", "--compare", "ZECTX_BUDGET=2G"]).env("ZECTX_BUDGET", "1G");
        with_input(command, format!("{HEADER}allocate,1,600000000\nallocate,2,600000000\n"))
    };

    let (report, outcome) = (run("replay - --json").json_of_failure(), run("replay -").code(1));

    let passes = [&report, &report["places"][0], &report["compared"][0]];
    assert_eq!(passes.map(|pass| &pass["peak_replayed"]), [600_000_000, 600_000_000, 1_200_000_000]);
    assert_eq!(report["peak_requested"], 1_200_000_000);
    let words = String::from_utf8_lossy(&outcome.get_output().stdout).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("Reserved / requested 1.000 1.000") && words.contains("end there: line 3"), "{words}");
}

#[test]
fn the_smallest_device_says_that_it_leaves_out_recorded_failures() {
    let text = |rows: &str| with_input(on("soft", "replay - --smallest-device"), [HEADER, rows].concat()).text();
    assert!(text("allocate,1,64\nallocate failure,0,10485760\n").contains("leaves out the requests of up to 10"));
    assert!(!text("allocate,1,64\n").contains("leaves out"));
}

#[test]
fn a_compared_value_may_have_a_space_before_its_unit() {
    let mut command = on("soft", "replay - --json");
    command.args(["--compare", "ZECTX_BUDGET=32 MB ZECTX_DECAY=off", "--compare", "ZECTX_BUDGET=32 kB"]);

    let report = with_input(command, format!("{HEADER}allocate,1,1000000\n")).json();

    assert!(report["compared"][0]["error"].is_null() && report["compared"][1]["error"].is_string(), "{report}");
}

#[test]
fn recorded_failures_are_tried_again_where_they_happened() {
    let mut command = on("soft", "replay - --json");
    command.env("ZECTX_SOFT_CAPACITY", "1G");
    let rows = "allocate,1,600000000\nallocate failure,0,700000000\nfree,1,\nallocate failure,0,700000000\n";

    let report = with_input(command, [HEADER, rows].concat()).json();

    let tried =
        |line, granted| serde_json::json!({"line": line, "size": 700_000_000, "place": "device:0", "granted": granted});
    assert_eq!(report["recorded_failures"], serde_json::json!([tried(3, false), tried(5, true)]));
    assert_eq!(report["peak_reserved"], 600_000_000);
}

#[test]
fn each_recorded_memory_has_its_own_device_and_its_own_figures() {
    let trace = "Action,Pointer,Size,Place\nallocate,1,800000000,device:3\nallocate,2,700000000,device:6\n\
                 allocate,3,500000000,host\n";
    let mut command = on_three_cards("replay - --json");
    command.env("ZECTX_SOFT_CAPACITY", "1G");

    let report = with_input(command, trace).json();

    let peaks = |place, bytes: u64| {
        let reserved = bytes.next_multiple_of(256);
        serde_json::json!({"place": place, "peak_requested": bytes, "peak_replayed": bytes, "peak_reserved": reserved})
    };
    let expected = [peaks("device:3", 800_000_000), peaks("device:6", 700_000_000), peaks("host", 500_000_000)];
    assert_eq!((&report["places"], &report["remarks"]), (&serde_json::json!(expected), &serde_json::json!([])));
    assert!(
        with_input(on("soft", "replay - --json"), trace).json()["remarks"][0].as_str().unwrap().contains("2 devices")
    );
}

#[test]
fn a_cut_log_among_other_lines_replays_with_remarks() {
    let log = "Thread,Time,Action,Pointer,Size,Stream\n7,1,allocate,0xa0,64,0\nepoch 1\n7,2,allocate,0x30b000000,104";
    with_input(zectx("replay -"), log).fails_with(&["line 3", "--skip-other-lines"]);

    let report = with_input(zectx("replay - --skip-other-lines --json"), log).json();

    assert_eq!((&report["peak_requested"], &report["other_lines"]), (&64.into(), &1.into()));
    assert!(report["remarks"][0].as_str().unwrap().contains("middle of line 4"));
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

#[test]
fn settings_are_compared_side_by_side_also_when_the_first_runs_out() {
    let trace = format!("{HEADER}allocate,1,600000000\nallocate failure,0,500000000\nallocate,2,300000000\n");
    let run = |arguments: &str| {
        let mut command = on("soft", arguments);
        command.args(["--compare", "ZECTX_BUDGET=2G ZECTX_DECAY=off", "--compare", "ZECTX_BUDGET=1G"]);
        command.args(["--compare", "ZECTX_BUDGET=1M"]).env("ZECTX_BUDGET", "700M");
        with_input(command, trace.as_str())
    };

    let report = run("replay - --json").json_of_failure();
    let text = String::from_utf8(run("replay - --pooled-only").code(1).get_output().stdout.clone()).unwrap();

    let outcome = |pass: &Value| (pass["error"].is_null(), pass["recorded_failures"][0]["granted"].as_bool());
    let outcomes: Vec<_> = [&report].into_iter().chain(list(&report["compared"])).map(outcome).collect();
    assert_eq!(outcomes, [(false, Some(false)), (true, Some(true)), (true, Some(false)), (false, None)]);
    assert_eq!(report["compared"][1]["settings"], "ZECTX_BUDGET=1G");
    assert_eq!(report["compared"][1]["places"][0]["peak_reserved"], 900_000_000);
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("Completes no yes yes no Recorded failures that fitted 0 of 1 1 of 1 0 of 1 -"), "{text}");
}

#[test]
fn compared_settings_get_their_own_smallest_device_and_leave_the_exit_code_alone() {
    let mut command = on("soft", "replay tests/fixtures/rmm.csv --json --smallest-device");

    let report = command.args(["--compare", "UR_L0_USM_ALLOCATOR=0", "--compare", "ZECTX_BUDGET=64k"]).json();

    let [unpooled, starved] = list(&report["compared"]) else { panic!("{report}") };
    assert_eq!(unpooled["smallest_device"].as_u64().unwrap(), report["smallest_device"]["unpooled"]);
    assert_eq!(unpooled["driver_allocations"], report["allocations"]);
    assert!(starved["smallest_device"].is_null() && starved["error"].is_string());
}

#[test]
fn settings_that_would_do_nothing_or_record_are_refused() {
    for (settings, cause) in [
        ("ZECTX_BUGDET=1G", "ZECTX_BUGDET is no setting"),
        ("ZECTX_BUDGET=lots", "\"lots\""),
        ("mapped", "NAME=VALUE"),
        ("", "NAME=VALUE"),
        ("ZECTX_TRACE=other.csv", "never recorded"),
    ] {
        zectx("replay tests/fixtures/rmm.csv --compare").arg(settings).fails_with(&[cause]);
    }
}

#[test]
fn the_plot_keeps_places_apart_and_marks_recorded_failures() {
    let plot = tempfile::Builder::new().suffix(".svg").tempfile().unwrap();
    let mut command = on_three_cards("replay - --plot");
    command.arg(plot.path());
    let rows = "allocate,1,104857600,device:0\nallocate failure,0,64,device:1\nallocate,2,209715200,device:1\n\
                allocate,3,314572800,host\n";

    with_input(command, format!("Action,Pointer,Size,Place\n{rows}")).success();

    let svg = fs::read_to_string(plot.path()).unwrap();
    let in_order = [
        "driver, peak 100 MiB",
        "device:0, MiB",
        "driver, peak 200 MiB",
        "failed when recorded: 1, of which 1 fitted",
        "device:1, MiB",
        "program, peak 300 MiB",
        "host, MiB",
    ];
    assert!(in_order.map(|text| svg.find(text).unwrap_or_else(|| panic!("no {text}"))).is_sorted());
}

#[test]
fn of_all_the_passes_that_run_out_only_the_replay_itself_says_why() {
    let mut command = on("soft", "replay - --smallest-device --compare ZECTX_BUDGET=1M");
    command.env("ZECTX_SOFT_CAPACITY", "1G");
    let rows = "allocate,1,600000000\nallocate failure,0,700000000\nallocate,2,500000000\n";

    let outcome = with_input(command, [HEADER, rows].concat()).code(1);

    let messages = String::from_utf8_lossy(&outcome.get_output().stderr);
    let reports: Vec<_> = messages.lines().filter(|line| line.contains("requested, but")).collect();
    assert!(matches!(reports[..], [report] if report.contains("500000000")), "{messages}");
}
