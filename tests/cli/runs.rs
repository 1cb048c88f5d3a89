//! Which run `zectx report` puts each process into.

use serde_json::json;

use crate::made_up::{healthy, joined, node, report_files};
use crate::*;

fn runs(report: &Value) -> Vec<u64> {
    list(&report["hardware"]).iter().map(|process| process["run_index"].as_u64().unwrap()).collect()
}

/// One of four ranks on a node, on the device of its number.
fn rank(rank: u32, launch: Option<&str>) -> Value {
    let mut report = healthy("a", 1);
    let process = &mut report["hardware"][0];
    (process["rank"], process["ranks"], process["launch"]) = (rank.into(), 4.into(), launch.into());
    process["devices"][0]["physical_id"] = rank.to_string().into();
    report
}

#[test]
fn the_nodes_of_one_file_stay_in_one_run_also_when_the_report_is_stored() {
    let slow = |host| node(host, 2, |_, _| 0.5);
    let files = [joined([healthy("a", 2), healthy("b", 2)]), joined([slow("c"), slow("d"), slow("b")])];

    let merged = report_files("--json --fail-on-outliers", files).json();

    assert_eq!(runs(&merged), [0, 0, 1, 1, 1]);
    assert_eq!(runs(&report_files("--json", [&merged]).json()), [0, 0, 1, 1, 1]);
}

#[test]
fn a_node_that_was_measured_once_joins_the_run_nearest_in_time() {
    let dated = |(host, month): (&str, u32)| {
        let mut report = healthy(host, 2);
        report["hardware"][0]["date"] = format!("2026-{month:02}-01T00:00:00Z").into();
        report
    };
    let files = [("a", 12), ("b", 1), ("b", 12), ("c", 1)].map(dated);
    assert_eq!(runs(&report_files("--json", files).json()), [1, 0, 1, 0]);
}

#[test]
fn the_ranks_of_a_named_launch_stay_in_one_run_in_any_order() {
    let files = [(3, "y"), (0, "x"), (1, "x"), (1, "y"), (2, "x")].map(|(number, launch)| rank(number, Some(launch)));
    assert_eq!(runs(&report_files("--json", files).json()), [0, 1, 1, 0, 1]);
}

#[test]
fn launches_without_names_of_their_own_are_told_apart_and_each_lacks_its_own_ranks() {
    for launch in [None, Some("job")] {
        for (ranks, missing) in [([0, 1, 2, 1, 2, 3], [3, 0]), ([1, 2, 3, 0, 1, 2], [0, 3])] {
            let files = ranks.map(|number| rank(number, launch));
            let merged = report_files("--json", &files).json();

            assert_eq!(runs(&merged), [0, 0, 0, 1, 1, 1]);
            let gap = |run: usize| json!({"launch": launch, "run": run, "first": missing[run], "last": missing[run]});
            assert_eq!(merged["missing_ranks"], json!([gap(0), gap(1)]));
            assert!(report_files("", files).text().contains(" in run 2"));
        }
    }
    let alternating = [0, 0, 1, 1].map(|number| rank(number, None));
    assert_eq!(runs(&report_files("--json", alternating).json()), [0, 1, 0, 1]);
}
