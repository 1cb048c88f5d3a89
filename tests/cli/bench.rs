//! `zectx bench` in one process.

use crate::*;

fn results<'a>(report: &'a Value, benchmark: &'a str) -> impl Iterator<Item = &'a Value> {
    list(&report["results"]).iter().filter(move |result| result["benchmark"] == benchmark)
}

#[test]
fn every_benchmark_runs_on_every_memory_type_with_its_data_checked() {
    let skip = skipping_kernels_on_the_stand_in();
    let report = zectx(&format!("bench {QUICK} --devices 0 --memory all --json {skip}")).json();

    assert_eq!((&report["format_version"], &report["driver"]["name"]), (&1.into(), &test_driver().into()));
    assert_eq!(distinct(results(&report, "allocate"), "variant"), ["pooled", "unpooled"]);
    for benchmark in ["allocate", "fill"] {
        assert_eq!(distinct(results(&report, benchmark), "memory"), ["reg_host", "device", "shared"]);
    }
    for (benchmark, variants) in [("submit", 4), ("round_trip", 4), ("copy", 3)] {
        assert_eq!(distinct(results(&report, benchmark), "memory"), ["host", "reg_host", "device", "shared"]);
        assert_eq!(distinct(results(&report, benchmark), "variant").len(), variants);
    }
    for result in list(&report["results"]) {
        let figures = ["min", "p25", "median", "p75", "max"].map(|key| result[key].as_f64().unwrap());
        assert!(figures[0] > 0.0 && figures.is_sorted() && result["samples"].as_u64() >= Some(3), "{result}");
        assert_eq!(result["checked"], result["benchmark"] != "allocate");
    }
}

#[test]
fn the_matrix_has_every_pair_and_says_which_go_through_the_host() {
    let arguments = format!("bench {QUICK} --devices 0,1.0,2 --only matrix --json");
    let report = on_three_cards(&arguments).env("ZECTX_SOFT_PEERS", "0-1").json();

    assert_eq!(distinct(list(&report["hardware"][0]["devices"]), "id"), ["0", "1.0", "2"]);
    assert_eq!(results(&report, "matrix").count(), 9);
    for result in results(&report, "matrix") {
        let is_linked = (result["device"] == "2") == (result["peer"] == "2");
        assert_eq!(result["variant"], if is_linked { "direct" } else { "through_host" }, "{result}");
    }
}

#[test]
fn the_table_shows_all_devices_and_labels_the_software_driver() {
    let text = on_three_cards(&format!("bench {QUICK} --only fill,matrix")).text();
    for expected in ["software driver", "Device 0", "Device 2", "to 2", "4 KiB", "GB/s", "±", "* through the host"] {
        assert!(text.contains(expected), "{expected} is missing from:\n{text}");
    }
}

#[test]
fn more_devices_than_columns_are_summarised_and_get_a_row_each() {
    let text = on("soft", &format!("bench {QUICK} --only fill")).env("ZECTX_SOFT_DEVICES", "9").text();
    assert!(text.contains("Median of 9 devices") && text.contains("Worst device"), "{text}");
    assert!((0..9).all(|device| {
        text.lines().any(|line| line.starts_with(&format!("Device {device} ")) && line.contains("GB/s"))
    }));
}

#[test]
fn a_seed_repeats_the_random_memory_type() {
    let drawn = |seed: u64| {
        let report = on("soft", &format!("bench {QUICK} --only copy --memory random --seed {seed} --json")).json();
        assert_eq!(report["hardware"][0]["seed"], seed);
        distinct(list(&report["results"]), "memory").concat()
    };
    let first: Vec<_> = (0..6).map(drawn).collect();
    assert_eq!((0..6).map(drawn).collect::<Vec<_>>(), first);
    assert!(first.iter().any(|memory| *memory != first[0]));
}

#[test]
fn a_wrong_device_type_or_size_lists_what_is_valid() {
    for (arguments, causes) in [
        ("--devices 0,3", &["no device 3", "0, 0.0, 0.1, 1, 1.0, 1.1, 2, 2.0, 2.1"][..]),
        ("--devices 1.2", &["no device 1.2"]),
        ("--devices=-1", &["0,1.0"]),
        ("--memory gpu", &["host", "reg_host", "device", "shared", "random", "all"]),
        ("--memory=device=x", &["device=x"]),
        ("--sizes 12Q", &["12Q", "1.5 GiB"]),
        ("--sizes 0", &["at least 1 byte"]),
        ("--sizes 1.5GiB", &["1.5 GiB", "--max-buffer"]),
        ("--only allocate --memory host", &["nothing to measure"]),
    ] {
        on_three_cards(&format!("bench {arguments}")).fails_with(causes);
    }
}

#[test]
fn the_largest_buffer_caps_the_default_sizes() {
    let report = zectx("bench --time 0 --devices 0 --max-buffer 5k --only fill,matrix --json").json();
    let sizes: Vec<_> = list(&report["results"]).iter().map(|result| result["size"].as_u64().unwrap()).collect();
    assert_eq!(sizes, [4096, 5120, 5120]);
}

#[test]
fn a_driver_that_moves_no_data_is_timed_only_on_request_and_marked_unchecked() {
    on("null", &format!("bench {QUICK}")).fails_with(&["moves no data", "--no-check"]);
    let text = on("null", &format!("bench {QUICK} --no-check")).text();
    assert!(text.contains("NOT checked") && text.contains("software driver"));
}

#[test]
fn a_failed_driver_call_costs_one_result_and_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (stored, mut command) =
        (folder.path().join("results.json"), on_three_cards(&format!("bench {QUICK} --only copy --json --output")));
    let outcome = command.arg(&stored).env("ZECTX_SOFT_FAIL", "zeCommandListAppendMemoryCopy:150").run();

    let message = String::from_utf8_lossy(&outcome.get_output().stderr).into_owned();
    assert!(
        message.contains("copy (upload, device, 1 KiB) on device") && message.contains("AppendMemoryCopy"),
        "{message}"
    );
    let report = outcome.json_of_failure();
    assert_eq!((list(&report["results"]).len(), list(&report["failures"]).len()), (3 * 6 - 1, 1));
    assert_eq!(zectx("report --json").arg(&stored).json_of_failure()["failures"], report["failures"]);
}

#[test]
fn a_failure_of_the_very_first_copy_is_named_and_costs_no_result() {
    let mut command = on("soft", &format!("bench {QUICK} --only copy --json"));
    let report = command.env("ZECTX_SOFT_FAIL", "zeCommandListAppendMemoryCopy:1").json_of_failure();

    assert_eq!((list(&report["results"]).len(), distinct(list(&report["failures"]), "device")), (6, vec!["0"]));
}

#[test]
fn a_node_that_measures_nothing_stores_its_failure_in_place_of_older_results() {
    let folder = tempfile::tempdir().unwrap();
    let stored = folder.path().join("node.json");
    fs::write(&stored, made_up::healthy("a", 1).to_string()).unwrap();

    on("soft", "bench --output").arg(&stored).env("ZECTX_SOFT_CORRUPT", "0").fails_with(&["came back changed"]);

    let mut merge = zectx("report --json -");
    merge.arg(&stored);
    let report = with_input(merge, made_up::healthy("b", 1).to_string()).json_of_failure();
    assert_eq!(distinct(list(&report["hardware"]), "host"), ["b"]);
    assert!(report["failures"][0]["error"].as_str().unwrap().contains("came back changed"));
}

#[test]
fn a_device_that_gives_wrong_data_leaves_the_others_results() {
    let report =
        on_three_cards(&format!("bench {QUICK} --only fill --json")).env("ZECTX_SOFT_CORRUPT", "1").json_of_failure();
    assert_eq!(distinct(list(&report["results"]), "device"), ["0", "2"]);
    assert_eq!(distinct(list(&report["failures"]), "device"), ["1"]);
}

#[test]
fn pairs_are_read_written_and_timed_both_ways_and_all_at_once() {
    let report = on_three_cards(&format!("bench {QUICK} --only peers --json")).env("ZECTX_SOFT_PEERS", "0-1").json();
    for (benchmark, count, unit) in
        [("peer_read", 6, "GB/s"), ("peer_duplex", 3, "GB/s"), ("peer_latency", 6, "ns"), ("all_pairs", 3, "GB/s")]
    {
        assert_eq!(
            (results(&report, benchmark).count(), distinct(results(&report, benchmark), "unit")),
            (count, vec![unit])
        );
    }
    for result in results(&report, "peer_read") {
        assert_eq!(result["variant"] == "direct", result["device"] != "2" && result["partner"] != "2", "{result}");
    }
    assert!(list(&report["results"]).iter().all(|result| result["checked"] == true && result["peer"].is_null()));
}

#[test]
fn each_engine_both_directions_and_a_kernel_are_measured() {
    let mut command = on("soft", &format!("bench {QUICK} --only duplex,engines,kernel --json"));
    let report = command.env("ZECTX_SOFT_ENGINE_GROUPS", "compute:1,copy:1,copy:2").json();
    assert_eq!(distinct(list(&report["results"]), "benchmark"), ["kernel_latency", "duplex", "engine", "kernel"]);
    let variants = distinct(results(&report, "engine"), "variant");
    assert_eq!(
        variants[..5],
        ["upload_compute_0", "upload_copy_0", "upload_copy_1", "upload_copy_2", "download_compute_0"]
    );
    assert_eq!(distinct(results(&report, "kernel_latency"), "variant"), ["submit", "round_trip"]);
}

#[test]
fn devices_may_be_given_as_a_range() {
    let report =
        on("soft", &format!("bench {QUICK} --only fill --devices 0-3 --json")).env("ZECTX_SOFT_DEVICES", "5").json();
    assert_eq!(distinct(list(&report["results"]), "device"), ["0", "1", "2", "3"]);
}

#[test]
fn a_trace_that_is_being_recorded_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace.csv");
    fs::write(&trace, "the user's trace").unwrap();
    for arguments in [&format!("bench {QUICK} --only allocate"), "check --only fill,ipc"] {
        on("soft", arguments).env("ZECTX_TRACE", &trace).run().success();
        assert_eq!(fs::read_to_string(&trace).unwrap(), "the user's trace");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn many_software_devices_get_smaller_default_sizes() {
    let report = on("soft", "bench --time 0 --only allocate --json").env("ZECTX_SOFT_DEVICES", "12").json();
    assert_eq!(list(&report["results"]).iter().filter_map(|result| result["size"].as_u64()).max(), Some(4 << 20));
}

#[test]
fn lists_may_have_spaces_and_semicolons() {
    let mut command = on("soft", "bench --time 0 --json --only duplex");
    let report =
        command.args(["--only", "Copy, fill;allocate,", "--skip", "allocate duplex", "--sizes", "1k;2K"]).json();
    assert_eq!(distinct(list(&report["results"]), "benchmark"), ["copy", "fill"]);
    on("soft", "bench --only ,").fails_with(&["--only", "allocate"]);
    on("soft", "bench --only").arg("copy, fil").fails_with(&["'fil'", "allocate"]);
}
