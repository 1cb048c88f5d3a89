//! The command on Intel's real driver, which simulates its GPUs and moves no data:
//!
//! `tools/with-intel-driver --devices 2 --tiles 2 cargo test -p zectx --test cli intel_driver -- --ignored`

use crate::*;

fn on_intel(hierarchy: &str, arguments: &str) -> Command {
    assert!(env::var_os("INTEL_DRIVER_RUNNER").is_some(), "run this test under tools/with-intel-driver");
    let mut command = on("auto", arguments);
    command.env("ZE_FLAT_DEVICE_HIERARCHY", hierarchy);
    command.envs([("ZE_ENABLE_VALIDATION_LAYER", "1"), ("ZE_ENABLE_PARAMETER_VALIDATION", "1")]);
    command
}

#[test]
#[ignore = "needs tools/with-intel-driver --devices 2 --tiles 2"]
fn auto_takes_the_real_driver_and_lists_its_tiles() {
    let listing = on_intel("COMPOSITE", "devices --json").json();
    assert_eq!(listing["driver"]["name"], "system");
    assert_eq!(distinct(list(&listing["devices"][1]["sub_devices"]), "id"), ["1.0", "1.1"]);
    assert_eq!(list(&on_intel("FLAT", "devices --json").json()["devices"]).len(), 4);
}

#[test]
#[ignore = "needs tools/with-intel-driver --devices 2 --tiles 2"]
fn a_real_trace_takes_no_more_memory_or_driver_calls_than_pytorch() {
    replay::beats_pytorch(|arguments| on_intel("FLAT", arguments), replay::RESNET);
}

#[test]
#[ignore = "needs tools/with-intel-driver --devices 2 --tiles 2"]
fn verification_finds_out_that_no_data_moves() {
    let outcome = on_intel("FLAT", "replay tests/fixtures/recorded-v1.csv --verify --json").run().code(1);
    let report: Value = serde_json::from_slice(&outcome.get_output().stdout).unwrap();
    assert!(String::from_utf8_lossy(&outcome.get_output().stderr).contains("cannot verify"));
    assert_eq!(report["verification"]["stamps_checked"], false);
    assert_eq!(report["unpooled"]["driver_allocations"], report["allocations"]);
}

#[test]
#[ignore = "needs tools/with-intel-driver --devices 2 --tiles 2"]
fn the_driver_accepts_every_benchmark() {
    let bench = |options: &str| on_intel("FLAT", &format!("bench {QUICK} {options} --no-check --json")).json();
    assert_eq!(distinct(list(&bench("--memory device")["results"]), "peer"), ["0", "1", "2", "3"]);
    for memory in ["reg_host", "shared"] {
        assert_eq!(distinct(list(&bench(&format!("--memory {memory}"))["results"]), "device"), ["0", "1", "2", "3"]);
    }
    // The driver crashes now and then if threads copy heap memory at once, in the race that docs/cards.md describes.
    assert_eq!(distinct(list(&bench("--memory host --devices 0 --only copy")["results"]), "device"), ["0"]);
}

#[test]
#[ignore = "needs tools/with-intel-driver --devices 2 --tiles 2"]
fn the_driver_accepts_every_policys_mask_in_every_hierarchy() {
    for (policy, tiles) in [("DEVICE", 1), ("SUBDEVICE", 1), ("SINGLE_SUBDEVICE", 1), ("MULTI_SUBDEVICE", 2)] {
        for hierarchy in ["FLAT", "COMBINED", "COMPOSITE"] {
            let mut command = on_intel(hierarchy, &format!("affinity --local-rank 3 --policy CONTIGUOUS_{policy} --"));
            let listing = command.args(program()).args(["devices", "--driver", "system", "--json"]).json();
            assert_eq!(list(&listing["devices"]).len(), if hierarchy == "COMPOSITE" { 1 } else { tiles });
        }
    }
}

#[test]
#[ignore = "needs tools/with-intel-driver --devices 2 --tiles 2"]
fn a_loader_without_a_driver_says_so() {
    on("system", "devices").env("ZE_ENABLE_ALT_DRIVERS", "/absent.so").fails_with(&["no GPU driver", "install"]);
}
