//! Files that earlier releases wrote, and `zectx report`. The fixtures are never changed; a new format adds one.

use std::fs;

use crate::*;

const RESULTS: &str = "tests/fixtures/results-v1.json";

fn stored() -> Value {
    serde_json::from_slice(&fs::read(RESULTS).unwrap()).unwrap()
}

/// The fixture as another run, on another host, would have written it.
fn other_run(host: &str) -> Value {
    let mut report = stored();
    report["hardware"][0]["run"] = "1".into();
    report["hardware"][0]["host"] = host.into();
    report
}

#[test]
fn a_recorded_trace_of_the_first_release_replays() {
    let report = zectx("replay tests/fixtures/recorded-v1.csv --verify --json").json();
    let figures = ["rows", "skipped_rows", "peak_requested"].map(|key| report[key].as_u64().unwrap());
    assert_eq!(figures, [9, 1, 3_216_484]);
}

#[test]
fn results_of_format_1_open_with_nothing_lost() {
    assert_eq!(zectx(&format!("report {RESULTS} --json")).json(), stored());
    assert!(zectx(&format!("report {RESULTS}")).text().contains("Copy bandwidth"));
}

#[test]
fn merged_results_stay_with_their_process() {
    let merged = with_input(zectx(&format!("report {RESULTS} - --json")), other_run("node2").to_string()).json();
    let count = list(&stored()["results"]).len();
    assert_eq!(distinct(list(&merged["hardware"]), "host"), ["node1", "node2"]);
    let processes: Vec<_> = list(&merged["results"]).iter().map(|result| result["process"].as_u64().unwrap()).collect();
    assert_eq!(processes, [vec![0; count], vec![1; count]].concat());
}

#[test]
fn fields_and_benchmarks_of_a_later_release_do_not_stop_a_report() {
    let mut report = stored();
    report["comment"] = "new".into();
    report["results"][0]["benchmark"] = "launch".into();
    assert!(with_input(zectx("report -"), format!("\u{feff}{report}")).text().contains("launch"));
}

fn changed(pointer: &str, value: Value) -> String {
    let mut report = other_run("node2");
    *report.pointer_mut(pointer).unwrap() = value;
    report.to_string()
}

#[test]
fn results_that_cannot_be_merged_are_refused_with_the_cause() {
    for (input, cause) in
        [(changed("/driver/name", "cuda".into()), "do not belong in one report"), (stored().to_string(), "given twice")]
    {
        with_input(zectx(&format!("report {RESULTS} -")), input).fails_with(&[cause]);
    }
}

#[test]
fn a_node_that_found_no_gpu_is_a_failure_among_those_that_did() {
    let folder = tempfile::tempdir().unwrap();
    let bench = |driver| without_hardware(folder.path(), driver, &format!("bench {QUICK} --only fill --json")).json();
    let (broken, [a, b]) = (bench("auto"), ["a", "b"].map(|host| made_up::healthy(host, 2)));
    let expected = made_up::report_files("--json", [&a, &b]).json();

    for files in [[&broken, &a, &b], [&a, &broken, &b]] {
        let report = made_up::report_files("--json", files).json_of_failure();
        assert!(["driver", "hardware", "results"].iter().all(|key| report[key] == expected[key]));
        assert_eq!(distinct(list(&report["failures"]), "host"), distinct(list(&broken["hardware"]), "host"));
    }
    assert_eq!(made_up::report_files("--json", [&broken]).json()["hardware"], broken["hardware"]);
    made_up::report_files("", [&a, &bench("soft")]).fails_with(&["do not belong in one report"]);
}

#[test]
fn a_file_that_cannot_be_read_is_a_failure_among_others_and_an_error_alone() {
    for (input, cause) in [
        (r#"{"format_version": 2}"#.to_owned(), "format version 2"),
        (changed("/results/0/process", 1.into()), "does not list"),
        ("Action,Pointer,Size".into(), "not the output of"),
        (other_run("node2").to_string()[..900].into(), "EOF"),
        (String::new(), "empty"),
    ] {
        let report = with_input(zectx(&format!("report - {RESULTS} --json")), input.clone()).json_of_failure();
        assert_eq!(
            (&report["results"], distinct(list(&report["failures"]), "file")),
            (&stored()["results"], vec!["-"])
        );
        assert!(report["failures"][0]["error"].as_str().unwrap().contains(cause), "{cause}");

        with_input(zectx("report - absent.json"), input).fails_with(&[cause]);
    }
    assert_eq!(
        zectx(&format!("report {RESULTS} absent.json --json")).json_of_failure()["failures"][0]["file"],
        "absent.json"
    );
}

#[test]
fn the_whole_reports_of_a_cut_file_are_kept_but_not_compared() {
    let cut = format!("{}{}", other_run("node2"), &stored().to_string()[..900]);
    assert_eq!(with_input(zectx("report - --json"), cut.clone()).json_of_failure()["results"], stored()["results"]);
    with_input(zectx(&format!("compare {RESULTS} -")), cut).code(2).fails_with(&["EOF"]);
}

#[test]
fn names_in_a_report_stay_text_in_the_table_and_the_plot() {
    let folder = tempfile::tempdir().unwrap();
    let (plot, mut command) = (folder.path().join("plot.svg"), zectx("report - --plot"));
    command.arg(&plot);

    let text = with_input(command, other_run("<script>\u{1b}[2J\u{ffff}\u{fffe}").to_string()).text();

    let svg = fs::read_to_string(plot).unwrap();
    assert!(
        !text.contains('\u{1b}') && !svg.contains(['\u{1b}', '\u{ffff}', '\u{fffe}']) && svg.contains("&lt;script&gt;")
    );
    for panel in ["software driver", "Allocate and free", "Submit a small copy", "Copy bandwidth", "Device to device"] {
        assert!(svg.contains(panel), "{panel}");
    }
}
