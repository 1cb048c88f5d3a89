//! `zectx compare`.

use crate::made_up::{confined_rank, healthy, joined, node, with_slow};
use crate::*;

fn compare(before: impl ToString, after: impl ToString, arguments: &str) -> Assert {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("before.json"), before.to_string()).unwrap();
    let mut command = zectx(&format!("compare {arguments}"));
    command.arg(folder.path().join("before.json")).arg("-");
    with_input(command, after.to_string())
}

fn results(report: &mut Value) -> &mut Vec<Value> {
    report["results"].as_array_mut().unwrap()
}

#[test]
fn only_a_change_beyond_the_tolerance_counts_and_only_a_loss_fails() {
    let scaled = |speed| node("a", 2, |_, _| speed);
    for (speed, arguments, code, worse, better) in [
        (1.0, "", 0, 0, 0),
        (0.93, "", 0, 0, 0),
        (0.93, "--tolerance 5", 1, 8, 0),
        (0.8, "", 1, 8, 0),
        (0.8, "--tolerance 30%", 0, 0, 0),
        (1.5, "", 0, 0, 8),
    ] {
        let outcome = compare(scaled(1.0), scaled(speed), &format!("--json {arguments}")).code(code);
        let found: Value = serde_json::from_slice(&outcome.get_output().stdout).unwrap();
        assert_eq!((list(&found["regressions"]).len(), list(&found["improvements"]).len()), (worse, better), "{speed}");
    }
}

#[test]
fn a_change_within_the_spread_of_the_samples_is_none() {
    let mut noisy = node("a", 2, |_, _| 0.8);
    for result in results(&mut noisy) {
        let median = result["median"].as_f64().unwrap();
        (result["p25"], result["p75"]) = ((median * 0.7).into(), (median * 1.3).into());
    }
    assert!(compare(healthy("a", 2), noisy, "").text().contains("No regression: of 8 results"));
}

#[test]
fn nodes_and_devices_are_matched_in_any_order_and_a_lone_node_with_any_other() {
    let found = compare(
        joined([healthy("a", 4), healthy("b", 4), healthy("c", 4)]),
        joined([with_slow("b", 4, &[2]), healthy("a", 4)]),
        "--json",
    );
    let found = found.json_of_failure();
    assert_eq!((distinct(list(&found["regressions"]), "host"), &found["only_before"]), (vec!["b"], &24.into()));
    assert!(list(&found["regressions"]).iter().all(|change| change["device"] == "2" || change["peer"] == "2"));

    let text = compare(healthy("golden", 2), with_slow("new", 2, &[1]), "").code(1).get_output().stdout.clone();
    assert!(
        ["REGRESSED", "copy (upload, device, 4 KiB)", "-50%", "+100%"]
            .iter()
            .all(|part| String::from_utf8_lossy(&text).contains(part))
    );
}

#[test]
fn a_card_that_drops_out_is_named_although_the_next_takes_its_number() {
    let with_uuids = |uuids: &[&str]| {
        let mut report = healthy("a", uuids.len());
        (0..)
            .zip(uuids)
            .for_each(|(index, uuid): (usize, _)| report["hardware"][0]["devices"][index]["uuid"] = (*uuid).into());
        report
    };
    let found = compare(with_uuids(&["x", "y", "z"]), with_uuids(&["y", "z"]), "--json").json_of_failure();
    assert_eq!(found["missing_devices"], serde_json::json!(["device 0 of a"]));
    compare(with_uuids(&["x", "y"]), with_uuids(&["x", "replacement"]), "").success();
}

#[test]
fn cards_that_their_ranks_all_call_0_are_told_apart() {
    let speed = |slot| if slot == 2 { 0.5 } else { 1.0 };
    let run = |slots: &[usize]| joined((0..).zip(slots).map(|(rank, &slot)| confined_rank(rank, slot, speed(slot))));

    assert_eq!(compare(run(&[0, 1, 2, 3]), run(&[2, 3, 1, 0]), "--json").json()["compared"], 12);
    let found = compare(run(&[0, 1, 2, 3]), run(&[0, 2, 3]), "--json").json_of_failure();
    assert_eq!(list(&found["missing_devices"]), ["device 1 of a at 0000:01:00.0"]);
    assert!(list(&found["regressions"]).is_empty());
    let report = with_input(zectx("report - --json"), run(&[2, 3, 1, 0])).json();
    let outliers = |key| distinct(list(&report["outliers"]), key);
    assert_eq!([outliers("device"), outliers("pci_address")], [["2"], ["0000:02:00.0"]]);
}

#[test]
fn devices_that_cannot_be_matched_are_an_error_and_no_pass() {
    let old_rank = |rank: usize| {
        let mut report = healthy("a", 1);
        report["hardware"][0]["rank"] = rank.into();
        report
    };
    let (old, new) = (joined([0, 1].map(old_rank)), joined([0, 1].map(|rank| confined_rank(rank, rank, 1.0))));
    compare(&old, new, "").code(2).fails_with(&["does not say which devices of a"]);
    compare(&old, joined([0, 1].map(|rank| confined_rank(rank, 0, 1.0))), "").success();

    let run = |hierarchy| {
        on_three_cards(&format!("bench {QUICK} --only fill --json")).env("ZE_FLAT_DEVICE_HIERARCHY", hierarchy).text()
    };
    let [cards, tiles] = ["COMPOSITE", "FLAT"].map(run);
    for [before, after] in [[&cards, &tiles], [&tiles, &cards]] {
        compare(before, after, "").code(2).fails_with(&["whole cards and the other tiles"]);
    }
}

#[test]
fn a_node_that_is_gone_is_named_and_a_new_one_is_no_regression() {
    let nodes = |hosts: &[&str]| joined(hosts.iter().map(|host| healthy(host, 2)));
    let found = compare(nodes(&["a", "b", "c"]), nodes(&["c", "a"]), "--json").json_of_failure();
    assert_eq!(list(&found["missing_nodes"]), ["b"]);
    let outcome = compare(nodes(&["a", "b"]), nodes(&["a"]), "").code(1);
    assert!(String::from_utf8_lossy(&outcome.get_output().stdout).contains("Missing nodes\nb\n"));
    compare(nodes(&["a"]), nodes(&["a", "b"]), "").success();
}

#[test]
fn what_a_node_lacks_against_another_is_found_by_uuid_or_slot_and_put_down_to_it() {
    let with = |key: &str, host: &str, values: &[&str]| {
        let mut report = healthy(host, values.len());
        for (index, &value) in values.iter().enumerate() {
            report["hardware"][0]["devices"][index][key] = value.into();
        }
        report
    };
    for (key, expected) in
        [("uuid", "device 1 of new, as numbered on good"), ("pci_address", "device 1 of new at y, as numbered on good")]
    {
        let good = with(key, "good", &["x", "y", "z"]);
        let found = compare(&good, with(key, "new", &["x", "z"]), "--json").json_of_failure();
        assert_eq!(list(&found["missing_devices"]), [expected]);
        compare(&good, with(key, "laid-out-otherwise", &["y", "z", "w"]), "").success();
    }
}

#[test]
fn a_link_that_now_goes_through_the_host_and_a_failed_case_are_regressions() {
    let mut staged = node("a", 2, |device, peer| if (device, peer) == (0, Some(1)) { 0.3 } else { 1.0 });
    results(&mut staged)[3]["variant"] = "through_host".into();
    assert_eq!(list(&compare(healthy("a", 2), staged, "--json").json_of_failure()["regressions"]).len(), 1);

    let mut failed = healthy("a", 2);
    failed["failures"] = serde_json::json!([{"error": "device lost"}]);
    compare(healthy("a", 2), &failed, "").code(1);
    compare(failed, healthy("a", 2), "").success();
}

#[test]
fn what_cannot_be_compared_exits_with_2_and_names_the_cause() {
    let (mut other_driver, mut other_sizes) = (healthy("a", 1), healthy("a", 1));
    other_driver["driver"]["name"] = "cuda".into();
    results(&mut other_sizes).iter_mut().for_each(|result| result["size"] = 1.into());
    for (after, arguments, cause) in [
        (other_driver.to_string(), "", "cannot be compared"),
        (other_sizes.to_string(), "", "no case"),
        (joined([healthy("a", 1), healthy("a", 1)]), "", "2 runs"),
        ("{".into(), "", "not the output of"),
        (String::new(), "--tolerance 0.1", "write 10% or 0.1%"),
        (String::new(), "--tolerance=-5", "percentage"),
    ] {
        compare(healthy("a", 1), after, arguments).code(2).fails_with(&[cause]);
    }
    zectx("compare absent.json absent.json").run().code(2).fails_with(&["absent.json"]);
}

#[test]
fn results_of_the_first_release_are_compared_with_todays() {
    let mut command = on("soft", "bench --time 0 --sizes 4k,64k --only fill --json");
    let (old, today) =
        (fs::read_to_string("tests/fixtures/results-v1.json").unwrap(), command.env("ZECTX_SOFT_DEVICES", "2").text());
    assert_eq!(compare(old, today, "--json --tolerance 1000000").json()["compared"], 4);
}
