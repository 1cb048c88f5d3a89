//! `zectx bench` in one process.

use crate::*;

fn results<'a>(report: &'a Value, benchmark: &'a str) -> impl Iterator<Item = &'a Value> {
    list(&report["results"]).iter().filter(move |result| result["benchmark"] == benchmark)
}

#[test]
fn every_benchmark_runs_on_every_memory_type_with_its_data_checked() {
    let report = zectx(&format!("bench {QUICK} --devices 0 --memory all --json")).json();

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
fn more_devices_than_fit_are_summarised() {
    let text = on("soft", &format!("bench {QUICK} --only fill")).env("ZECTX_SOFT_DEVICES", "9").text();
    assert!(text.contains("Median of 9 devices") && text.contains("Worst device"), "{text}");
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
fn a_failed_driver_call_on_one_device_ends_the_run_and_names_the_case() {
    let mut command = on_three_cards(&format!("bench {QUICK} --only copy"));
    command.env("ZECTX_SOFT_FAIL", "zeCommandListAppendMemoryCopy:150");
    command.fails_with(&["copy (upload, device, 1 KiB) on device", "zeCommandListAppendMemoryCopy"]);
}

#[test]
fn many_software_devices_get_smaller_default_sizes() {
    let report = on("soft", "bench --time 0 --only allocate --json").env("ZECTX_SOFT_DEVICES", "12").json();
    assert_eq!(list(&report["results"]).iter().filter_map(|result| result["size"].as_u64()).max(), Some(4 << 20));
}
