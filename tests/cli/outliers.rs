//! What `zectx report` finds by looking at many results: what lags, which ranks are missing, and which runs repeat.

use serde_json::json;

use crate::made_up::{healthy, joined, node, with_slow};
use crate::*;

/// The colour that plots keep for what lags.
const ALARM: &str = "#D7191C";

fn report(arguments: &str, reports: impl IntoIterator<Item = Value>) -> Assert {
    with_input(zectx(&format!("report - {arguments}")), joined(reports))
}

/// Each outlier as its kind, host, device and peer, sorted.
fn outliers(arguments: &str, reports: impl IntoIterator<Item = Value>) -> Vec<String> {
    let report = report(&format!("--json {arguments}"), reports).json();
    let describe = |outlier: &Value| {
        ["kind", "host", "device", "peer"].iter().filter_map(|key| outlier[key].as_str()).collect::<Vec<_>>().join(" ")
    };
    let mut all: Vec<_> = report["outliers"].as_array().into_iter().flatten().map(describe).collect();
    all.sort();
    all
}

fn text_and_plot(reports: impl IntoIterator<Item = Value>) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("plot.svg");
    (report(&format!("--plot {}", plot.display()), reports).text(), fs::read_to_string(plot).unwrap())
}

#[test]
fn a_healthy_node_has_no_mark_anywhere() {
    let (text, svg) = text_and_plot([healthy("a", 12)]);
    assert!(text.contains("No device, link or node lags") && !text.contains('!') && !svg.contains(ALARM), "{text}");
    report("--fail-on-outliers", [healthy("a", 12)]).success();
}

#[test]
fn two_slow_tiles_of_twelve_are_marked_in_the_json_the_table_and_the_plot() {
    let slow = || [with_slow("a", 12, &[4, 5])];
    assert_eq!(outliers("", slow()), ["device a 4", "device a 5"]);
    assert_eq!(outliers("--tolerance 150%", slow()), [""; 0]);
    let flagged = report("--json --fail-on-outliers", slow()).json_of_failure();
    for result in list(&flagged["results"]) {
        assert_eq!(
            result["lags"] == true,
            ["4", "5"].iter().any(|id| result["device"] == *id || result["peer"] == *id)
        );
    }

    let (text, svg) = text_and_plot(slow());
    for device in 0..12 {
        let rows: Vec<_> = text.lines().filter(|line| line.starts_with(&format!("Device {device} "))).collect();
        assert!(rows.len() == 2 && rows.iter().all(|row| row.contains('!') == [4, 5].contains(&device)), "{text}");
    }
    assert!(svg.contains(ALARM) && svg.contains("2 outliers") && svg.contains("Device 4, Device 5"));
}

#[test]
fn the_links_of_slow_devices_lag_also_where_they_are_the_majority() {
    for (tiles, slow) in [(3, &[1][..]), (4, &[0, 3]), (6, &[2, 3])] {
        let node = with_slow("a", tiles, slow);
        let expected: Vec<_> = slow.iter().map(|device| format!("device a {device}")).collect();
        assert_eq!(outliers("", [node.clone()]), expected);
        for result in list(&report("--json", [node]).json()["results"]) {
            let is_slow = slow.iter().map(usize::to_string).any(|id| result["device"] == id || result["peer"] == id);
            assert_eq!(result["lags"] == true, is_slow, "{result}");
        }
    }
}

#[test]
fn a_device_a_link_and_a_node_are_told_apart() {
    let bad_link = node("link", 4, |device, peer| if (device, peer) == (2, Some(1)) { 0.7 } else { 1.0 });
    let odd = [node("slow", 4, |_, _| 0.6), with_slow("card", 4, &[3]), bad_link];
    let nodes: Vec<_> = (0..30).map(|index| healthy(&format!("n{index}"), 4)).chain(odd).collect();
    assert_eq!(outliers("", nodes.clone()), ["device card 3", "link link 1 2", "node slow"]);

    let (text, svg) = text_and_plot(nodes);
    assert!(text.contains("132 devices on 33 nodes") && text.lines().count() < 40, "{text}");
    for name in ["device 3 of card", "link 1-2 of link", "node slow"] {
        assert!(text.contains(name) && svg.contains(name), "{name}");
    }
}

#[test]
fn one_slow_device_of_two_is_found_unless_it_is_another_model_or_the_samples_overlap() {
    let mut pair = with_slow("a", 2, &[1]);
    assert_eq!(outliers("", [pair.clone()]), ["device a 1"]);

    let mut mixed = pair.clone();
    mixed["hardware"][0]["devices"][1]["name"] = "Integrated GPU".into();
    assert_eq!(outliers("", [mixed]), [""; 0]);

    for result in pair["results"].as_array_mut().unwrap() {
        let median = result["median"].as_f64().unwrap();
        (result["p25"], result["p75"]) = ((median / 2.0).into(), (median * 2.0).into());
    }
    assert_eq!(outliers("", [pair]), [""; 0]);
}

#[test]
fn a_slow_device_is_found_whichever_of_its_fellows_has_scattered_samples() {
    for noisy in ["0", "1", "2", "3"] {
        let mut node = with_slow("a", 5, &[4]);
        let results = node["results"].as_array_mut().unwrap();
        results.retain(|result| result["benchmark"] == "copy");
        results.iter_mut().filter(|result| result["device"] == noisy).for_each(|result| result["p25"] = 1.into());
        assert_eq!(outliers("", [node]), ["device a 4"], "{noisy}");
    }
}

/// A node on which the pairs that `is_staged` picks, by their lower and higher number, go through the host.
fn partly_linked(host: &str, tiles: usize, is_staged: impl Fn(usize, usize) -> bool) -> Value {
    let is_staged = |a: usize, b: Option<usize>| b.is_some_and(|b| a != b && is_staged(a.min(b), a.max(b)));
    let mut report = node(host, tiles, |device, peer| if is_staged(device, peer) { 0.2 } else { 1.0 });
    for result in report["results"].as_array_mut().unwrap() {
        let [device, peer] = ["device", "peer"].map(|key| result[key].as_str().map(|id| id.parse().unwrap()));
        if is_staged(device.unwrap(), peer) {
            result["variant"] = "through_host".into();
        }
    }
    report
}

#[test]
fn a_link_through_the_host_lags_on_a_lone_node_only_if_that_is_otherwise_fully_linked() {
    for tiles in [4, 12] {
        let broken = || [partly_linked("a", tiles, |a, b| (a, b) == (0, 3))];
        assert_eq!(outliers("", broken()), ["link a 0 3"]);
        let flagged = report("--json --fail-on-outliers", broken()).json_of_failure();
        assert_eq!(flagged["outliers"][0]["worst"]["variant"], "through_host");
    }
    for (shape, node) in [
        ("no links", partly_linked("a", 4, |_, _| true)),
        ("bridges", partly_linked("a", 4, |a, b| a / 2 != b / 2)),
        ("a card apart", partly_linked("a", 8, |_, b| b == 7)),
        ("a chain", partly_linked("a", 3, |a, b| b - a > 1)),
        ("a ring", partly_linked("a", 4, |a, b| b - a == 2)),
        ("all but the opposite one", partly_linked("a", 8, |a, b| b - a == 4)),
    ] {
        assert_eq!(outliers("", [node]), [""; 0], "{shape}");
    }
}

#[test]
fn a_link_through_the_host_is_judged_by_the_same_pair_on_other_nodes() {
    let bridged = |host| partly_linked(host, 4, |a, b| a / 2 != b / 2);
    assert_eq!(outliers("", [bridged("a"), partly_linked("b", 4, |a, b| (a, b) != (0, 1))]), ["link b 2 3"]);
    assert_eq!(outliers("", [bridged("a"), bridged("b"), healthy("c", 4)]), [""; 0]);
    assert_eq!(outliers("", ["a", "b"].map(|host| partly_linked(host, 4, |a, b| (a, b) == (0, 3)))), [""; 0]);
}

#[test]
fn the_diagonal_does_not_set_the_matrixs_colours() {
    let with_diagonal = |speed| node("a", 3, |device, peer| if peer == Some(device) { speed } else { 1.0 });
    let shades = |speed| {
        let svg = text_and_plot([with_diagonal(speed)]).1;
        svg.lines().filter(|line| line.starts_with("<rect")).map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(shades(1.0), shades(10.0));
}

#[test]
fn runs_on_the_same_devices_are_never_blended() {
    let runs = || [healthy("a", 8), node("a", 8, |_, _| 0.5)];
    let outcome = report("", runs());
    assert!(String::from_utf8_lossy(&outcome.get_output().stderr).contains("zectx compare"));
    let text = outcome.text();
    assert!(text.contains("Run 2 of 2") && text.contains("Median of 8 devices") && !text.contains("Median of 16"));
    assert_eq!(outliers("", runs()), [""; 0]);
}

#[test]
fn a_gap_in_the_ranks_of_the_first_release_is_reported() {
    let ranks = || {
        [0, 1, 4].map(|rank| {
            let mut report = healthy("a", 1);
            report["hardware"][0]["rank"] = rank.into();
            report
        })
    };
    assert!(report("", ranks()).text().contains("ranks 2 to 3 are missing"));
    let flagged = report("--json --fail-on-outliers", ranks()).json_of_failure();
    assert_eq!(flagged["missing_ranks"], json!([{"launch": null, "first": 2, "last": 3}]));
}

#[test]
fn a_node_with_fewer_devices_than_its_fellows_is_named() {
    let nodes = || [healthy("a", 4), healthy("b", 2), healthy("c", 4)];
    assert!(report("", nodes()).text().contains("node b has 2 devices (Made-up GPU) where its fellows have 4"));
    let flagged = report("--json --fail-on-outliers", nodes()).json_of_failure();
    assert_eq!(flagged["short_nodes"], json!([{"host": "b", "name": "Made-up GPU", "devices": 2, "typical": 4}]));
}

#[test]
fn a_node_with_another_model_or_fewer_ranks_is_not_short_of_devices() {
    let mut other = healthy("b", 1);
    other["hardware"][0]["devices"][0]["name"] = "Another GPU".into();
    report("--fail-on-outliers", [healthy("a", 4), other]).success();

    let ranks = [("a", 0), ("a", 1), ("b", 2)].map(|(host, rank)| {
        let mut report = healthy(host, 1);
        report["hardware"][0]["rank"] = rank.into();
        report["hardware"][0]["devices"][0]["physical_id"] = (rank % 2).to_string().into();
        report
    });
    report("--fail-on-outliers", ranks).success();
}

#[test]
fn the_table_and_the_plot_grow_no_faster_than_the_results() {
    let mut wide = healthy("a", 1);
    let cell = wide["results"][2].clone();
    let moved = |id: usize| {
        let mut cell = cell.clone();
        (cell["device"], cell["peer"]) = (id.to_string().into(), (id + 1).to_string().into());
        cell
    };
    wide["results"] = (0..3000).map(moved).collect();
    let (text, svg) = text_and_plot([wide]);
    assert!(text.contains("3,001 devices") && text.len() + svg.len() < 100_000, "{text}");
}

/// The texts of a plot, in the order in which they are drawn.
fn labels(svg: &str) -> Vec<&str> {
    svg.lines().filter(|line| !line.starts_with('<')).collect()
}

#[test]
fn a_device_that_failed_has_its_row_in_the_plot() {
    let folder = tempfile::tempdir().unwrap();
    let (plot, mut command) =
        (folder.path().join("plot.svg"), on_three_cards(&format!("bench {QUICK} --only fill --plot")));
    command.arg(&plot).env("ZECTX_SOFT_CORRUPT", "1").run().code(1);

    let svg = fs::read_to_string(plot).unwrap();
    let rows: Vec<_> =
        labels(&svg).into_iter().filter(|text| text.starts_with("Device ") || *text == "failed").collect();
    assert_eq!(rows[..4], ["Device 0", "failed", "Device 1", "Device 2"]);
}

#[test]
fn failures_and_lost_devices_are_named_in_the_plot_of_a_cluster() {
    let mut broken = healthy("broken", 4);
    let case = json!({"benchmark": "matrix", "variant": "direct", "memory": "device", "size": 1, "unit": "GB/s"});
    broken["failures"] = json!([
        {"host": "broken", "device": "1", "peer": "2", "case": case, "error": "wrong data"},
        {"host": "dead", "rank": 7, "error": "no GPU"},
    ]);
    let nodes = (0..20).map(|index| healthy(&format!("n{index}"), 4)).chain([broken, healthy("short", 3)]);
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("plot.svg");
    report(&format!("--plot {}", plot.display()), nodes).code(1);

    let drawn = labels(&fs::read_to_string(plot).unwrap()).join("|");
    assert!(
        drawn.contains("only 3 of 4 devices|node short|failed|dead rank 7|1 case failed|broken: 1 to 2"),
        "{drawn}"
    );
}

#[test]
fn the_worst_card_of_a_cluster_is_not_crowded_out_of_the_panels_by_milder_cases() {
    let mild = (0..9).map(|index| node(&format!("mild{index}"), 4, |device, _| if device == 0 { 0.8 } else { 1.0 }));
    let nodes = mild.chain((0..9).map(|index| healthy(&format!("n{index}"), 4))).chain([with_slow("worst", 4, &[2])]);

    let svg = text_and_plot(nodes).1;

    assert_eq!(labels(&svg).iter().filter(|text| text.starts_with("worst: 2, mild")).count(), 2);
    assert!(labels(&svg).iter().any(|text| text.starts_with("Device to device") && text.ends_with("on worst")));
}

#[test]
fn a_bar_shows_the_spread_over_devices() {
    let quartiles = |step: f64| {
        let svg = text_and_plot([node("a", 8, |device, _| 1.0 + step * device as f64)]).1;
        let line = svg.lines().find(|line| line.contains(r##"stroke="#0072B2" stroke-width="3""##)).unwrap();
        let points = line.split("points=\"").nth(1).unwrap();
        let numbers: Vec<i32> = points.split([',', ' ']).take(3).map(|number| number.parse().unwrap()).collect();
        numbers[2] - numbers[0]
    };
    assert!(quartiles(0.1) > 5 * quartiles(0.0));
}

#[test]
fn a_long_host_name_is_shortened_to_fit_its_panel() {
    let svg = text_and_plot([healthy(&format!("node17.{}.example", "rack".repeat(50)), 2)]).1;
    let title = labels(&svg).into_iter().find(|text| text.starts_with("Device to device")).unwrap();
    assert!(title.contains("on node17.") && title.ends_with(".example") && title.chars().count() < 80, "{title}");
}

#[test]
fn a_planted_delay_shows_in_its_cards_figures() {
    let mut command = on("soft", "bench --time 0 --sizes 1k --max-buffer 1k --only fill --json");
    let report = command.envs([("ZECTX_SOFT_DEVICES", "2"), ("ZECTX_SOFT_SLOW", "1:10000")]).json();
    let slow = list(&report["results"]).iter().find(|result| result["device"] == "1").unwrap();
    assert!(slow["max"].as_f64().unwrap() <= 1024.0 / 1e7, "{slow}");
}
