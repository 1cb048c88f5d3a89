//! `zectx check`, on healthy machines and with planted faults.

use crate::*;

const STEPS: [&str; 8] = ["copy", "fill", "engines", "kernel", "events", "host_tasks", "queues", "ipc"];

fn on_two_cards(arguments: &str) -> Command {
    let mut command = on("soft", &format!("check {arguments}"));
    command.envs([("ZECTX_SOFT_DEVICES", "2"), ("ZECTX_SOFT_PEERS", "all"), ("ZECTX_SOFT_CAPACITY", "128M")]);
    command.env("ZECTX_SOFT_ENGINE_GROUPS", "compute:1,copy:2").env_remove("ZE_AFFINITY_MASK");
    command
}

fn steps<'a>(report: &'a Value, outcome: &'a str) -> impl Iterator<Item = &'a Value> + Clone {
    list(&report["steps"]).iter().filter(move |step| step["outcome"] == outcome)
}

fn is_on(step: &Value, device: &str) -> bool {
    step["device"] == device && step["peer"].is_null()
}

#[test]
fn the_driver_under_test_passes() {
    let text = zectx(&format!("check --devices 0 --timeout 120 {}", skipping_kernels_on_the_stand_in())).text();
    for expected in
        ["PASSED", "memory: runs only with --memory", "PCI address", "Linux", "seed", env!("CARGO_PKG_VERSION")]
    {
        assert!(text.contains(expected), "{expected} is missing from:\n{text}");
    }
}

#[test]
fn every_step_passes_on_each_device_and_pair_without_a_race() {
    let report = on_two_cards("--json --timeout 120").env("ZECTX_SOFT_DETECT_RACES", "1").json();
    assert_eq!(report["passed"], true);
    for name in STEPS {
        assert_eq!(steps(&report, "passed").filter(|step| step["step"] == name).count(), 4, "{name}");
    }
}

#[test]
fn what_cannot_run_or_is_skipped_is_shown_as_not_run() {
    let report = on_two_cards("--json --only fill,events,kernel --skip kernel").env("ZECTX_SOFT_PEERS", "none").json();
    let not_run = |name: &'static str| steps(&report, "not_run").filter(move |step| step["step"] == name);
    assert_eq!([not_run("kernel").count(), not_run("events").count(), not_run("fill").count()], [4, 0, 2]);
    assert_eq!(distinct(not_run("fill"), "message"), ["the device cannot reach its peer's memory"]);

    let mut command = on_two_cards("--json --devices 0 --only kernel,fill");
    let report = command.env("ZECTX_SOFT_FAIL", "zeModuleCreate:1:unsupported_feature").json();
    assert!(steps(&report, "not_run").any(|step| step["message"].as_str().unwrap().contains("zeModuleCreate")));
    on_two_cards("--only kernel --skip kernel").fails_with(&["every step"]);
}

#[test]
fn most_of_the_free_memory_is_tested_on_request() {
    let mut command = on_two_cards("--devices 1 --only fill --memory");
    let text = command.env("ZECTX_SOFT_USED_BY_OTHERS", "108M").text();
    assert!(text.contains("memory on device 1: 17 MiB of 20 MiB free"), "{text}");
}

#[test]
fn a_budget_or_a_refusal_beyond_an_estimate_only_makes_the_memory_step_smaller() {
    for (settings, reason) in [
        ([("ZECTX_BUDGET", "32M"), ("ZECTX_SOFT_USED_BY_OTHERS", "0")], "within ZECTX_BUDGET"),
        ([("ZECTX_SOFT_SYSMAN", "denied"), ("ZECTX_SOFT_USED_BY_OTHERS", "96M")], "as the driver refused more"),
    ] {
        let text = on_two_cards("--devices 1 --only fill --memory").envs(settings).text();
        assert!(text.contains(reason), "{text}");
    }
}

#[test]
fn a_driver_may_lack_shared_memory_but_not_copies() {
    let run = |refusal| on_two_cards("--json --devices 0 --only copy,fill").env("ZECTX_SOFT_FAIL", refusal).run();

    let report = run("zeMemAllocShared:1:unsupported_feature").json();
    let copy = steps(&report, "passed").find(|step| step["step"] == "copy").unwrap();
    assert_eq!(copy["message"], "all but shared memory, which the driver lacks");
    let report = run("zeCommandListAppendMemoryCopy:50:unsupported_feature").json_of_failure();
    assert_eq!(distinct(steps(&report, "failed"), "step"), ["copy"]);
}

#[test]
fn wrong_bytes_fail_every_step_of_their_device_and_none_of_the_other() {
    let mut command = on_two_cards("--json --devices 1 --memory");
    let report = command.envs([("ZECTX_SOFT_CORRUPT", "1"), ("ZECTX_SOFT_CAPACITY", "16M")]).json_of_failure();
    assert_eq!(distinct(steps(&report, "failed"), "step"), [&STEPS[..], &["memory"]].concat());
    assert!(
        steps(&report, "failed").all(|step| step["message"].as_str().unwrap().contains("wrong data")),
        "{report:#}"
    );

    let report = on_two_cards("--json --only fill").env("ZECTX_SOFT_CORRUPT", "1").json_of_failure();
    assert!(steps(&report, "passed").any(|step| is_on(step, "0")) && report["passed"] == false);
}

#[test]
fn a_hang_is_a_finding_and_the_other_device_is_still_checked() {
    let report =
        on_two_cards("--json --only fill,kernel,events --timeout 3").env("ZECTX_SOFT_HANG", "0").json_of_failure();
    assert_eq!(distinct(steps(&report, "failed"), "message"), ["hung: no progress for 3s"]);
    assert!(steps(&report, "failed").all(|step| is_on(step, "0")));
    assert!(distinct(steps(&report, "failed"), "doing")[0].starts_with("filling"));
    assert!(distinct(steps(&report, "not_run"), "message").contains(&"device 0 keeps hanging"));
    assert_eq!(steps(&report, "passed").filter(|step| is_on(step, "1")).count(), 3);
}

#[test]
fn a_lost_device_fails_and_the_report_is_stored() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = on_two_cards("--devices 0 --only events,queues --output");
    let outcome = command.arg(folder.path().join("check.json")).env("ZECTX_SOFT_LOSE_DEVICE_AT", "200").run().code(1);
    assert!(String::from_utf8_lossy(&outcome.get_output().stdout).contains("DEVICE_LOST"));
    let report: Value = serde_json::from_slice(&fs::read(folder.path().join("check.json")).unwrap()).unwrap();
    assert_eq!(distinct(steps(&report, "failed"), "step"), ["events", "queues"]);
}

#[test]
fn a_machine_without_a_working_driver_or_without_the_device_fails() {
    let folder = tempfile::tempdir().unwrap();
    for (mut command, cause) in [
        (without_hardware(folder.path(), "auto", "check --json"), "no GPU driver works"),
        (on_two_cards("--json --devices 0-2"), "no device 2"),
    ] {
        let report = command.json_of_failure();
        assert!(
            report["steps"][0]["message"].as_str().unwrap().contains(cause) && report["date"].is_string(),
            "{report}"
        );
    }
}

#[test]
fn under_a_mask_findings_name_the_physical_device() {
    let masked = |arguments| {
        let mut command = on_two_cards(arguments);
        command.envs([("ZECTX_SOFT_DEVICES", "4"), ("ZE_AFFINITY_MASK", "2,3"), ("ZECTX_SOFT_CORRUPT", "3")]);
        command
    };
    let report = masked("--only fill --json").json_of_failure();
    assert_eq!(["device", "peer"].map(|key| distinct(list(&report["steps"]), key)), [["2", "3"], ["3", "2"]]);
    assert!(steps(&report, "failed").all(|step| step["device"] == "3" || step["peer"] == "3"));
    assert!(steps(&report, "passed").any(|step| is_on(step, "2")));

    let output = masked("--only fill --devices 1").run().code(1).get_output().clone();
    assert!(String::from_utf8_lossy(&output.stdout).contains("without the mask: 1 above is 3"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("fill on device 3"));
}

#[test]
fn lists_of_steps_may_have_spaces() {
    let report = on_two_cards("--json --devices 0").args(["--only", "fill, events ipc", "--skip", " ipc"]).json();
    assert_eq!(distinct(steps(&report, "passed"), "step"), ["start", "fill", "events"]);
}

#[test]
fn a_misspelt_setting_is_warned_of_once() {
    let outcome = on_two_cards("--only fill").env("ZECTX_BUGDET", "1").run().success();
    assert_eq!(String::from_utf8_lossy(&outcome.get_output().stderr).matches("did you mean ZECTX_BUDGET").count(), 1);
}
