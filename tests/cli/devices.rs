//! `zectx devices` and `zectx config`, and what all subcommands share.

use std::fs;

use crate::*;

#[test]
fn every_device_has_a_name_engines_and_free_memory() {
    let listing = zectx("devices --json").json();
    assert_eq!(listing["driver"]["name"], test_driver());
    assert!(!list(&listing["devices"]).is_empty());
    for device in list(&listing["devices"]) {
        assert!(zectx("devices").text().contains(device["name"].as_str().unwrap()));
        assert!(distinct(list(&device["engines"]), "kind").contains(&"compute"));
        assert!((1..=device["total_memory"].as_u64().unwrap()).contains(&device["free_memory"].as_u64().unwrap()));
    }
}

#[test]
fn tiles_are_listed_under_their_card_with_the_numbers_that_select_them() {
    let listing = on_three_cards("devices --json").json();
    assert_eq!(distinct(list(&listing["devices"]), "id"), ["0", "1", "2"]);
    assert_eq!(distinct(list(&listing["devices"][1]["sub_devices"]), "id"), ["1.0", "1.1"]);
    assert!(on_three_cards("devices").text().contains("\n  2.1 "));
}

#[test]
fn an_estimate_of_free_memory_is_marked_and_a_reading_is_not() {
    for (profile, is_estimate) in [("current", false), ("old", true)] {
        let run = |arguments| on("soft", arguments).env("ZECTX_SOFT_PROFILE", profile).run();
        assert_eq!(run("devices --json").json()["devices"][0]["free_memory_is_estimate"], is_estimate);
        assert_eq!(run("devices").text().contains("estimate"), is_estimate);
    }
}

#[test]
fn without_hardware_auto_says_that_it_takes_the_software_driver_and_system_fails() {
    let folder = tempfile::tempdir().unwrap();
    let run = |driver| without_hardware(folder.path(), driver, "devices --json").run();

    let auto = run("auto");
    assert!(String::from_utf8_lossy(&auto.get_output().stderr).contains("software driver"));
    assert_eq!(auto.json()["driver"]["software"], true);
    run("system").fails_with(&["libze_loader.so.1", "install"]);
    run("cuda").fails_with(&["libcuda"]);
    run("soft").success().stderr("");
}

#[test]
fn a_driver_without_devices_says_so() {
    on("soft", "devices").env("ZECTX_SOFT_DEVICES", "0").fails_with(&["lists no GPU"]);
}

#[test]
fn an_unknown_driver_is_an_error_that_lists_the_known_ones() {
    on("gpu", "devices").fails_with(&["auto", "system", "soft", "cuda"]);
}

#[test]
fn config_shows_each_value_and_its_source() {
    let variables = [("SYCL_PI_LEVEL_ZERO_BATCH_SIZE", " 7"), ("UR_L0_DEVICE_SCOPE_EVENTS", "2"), ("ZECTX_BUDGET", "")];
    let listing = zectx("config --json").envs(variables).json();
    let setting = |name: &str| list(&listing["settings"]).iter().find(|setting| setting["name"] == name).unwrap();
    assert_eq!(setting("UR_L0_BATCH_SIZE")["value"], "7");
    assert_eq!(setting("UR_L0_BATCH_SIZE")["source"], "SYCL_PI_LEVEL_ZERO_BATCH_SIZE");
    assert_eq!(setting("ZECTX_BUDGET")["source"], "default");
    assert!(setting("UR_L0_DEVICE_SCOPE_EVENTS")["note"].as_str().unwrap().contains("no effect"));
    assert!(zectx("config").envs(variables).text().contains("SYCL_PI_LEVEL_ZERO_BATCH_SIZE"));
}

#[test]
fn config_and_check_show_what_each_card_uses_and_why() {
    let run = |arguments, card, forced| {
        let mut command = on("soft", arguments);
        command.envs([("ZECTX_SOFT_CARD", card), ("UR_L0_USE_DRIVER_COUNTER_BASED_EVENTS", forced)]).run()
    };
    let events = |card, forced| {
        let listing = run("config --json", card, forced).json();
        list(&listing["devices"][0]["choices"]).iter().find(|choice| choice["setting"] == "events").unwrap().clone()
    };
    let (cautious, fast, forced) = (events("a770", ""), events("b580", ""), events("b580", "0"));
    assert!(cautious["choice"] != fast["choice"] && cautious["choice"] == forced["choice"]);
    assert!(forced["reason"].as_str().unwrap().contains("setting"));
    for arguments in ["config", "check --only fill"] {
        assert!(run(arguments, "a770", "").text().contains(cautious["reason"].as_str().unwrap()));
    }
    let listing = on("soft", "config --json").env("ZECTX_SOFT_DEVICES", "0").json();
    assert!(list(&listing["devices"]).is_empty() && !list(&listing["settings"]).is_empty());
}

#[test]
fn a_variable_that_is_no_setting_gets_one_warning_and_stops_nothing() {
    let warnings = |name| {
        let outcome = on("soft", &format!("bench {QUICK} --only allocate")).env(name, "1").run().success();
        String::from_utf8(outcome.get_output().stderr.clone()).unwrap()
    };
    for (name, advice) in [
        ("ZECTX_BUGDET", "mean ZECTX_BUDGET?"),
        ("zectx_decay", "mean ZECTX_DECAY?"),
        ("UR_L0_SERIALIZE", "zectx config"),
    ] {
        let text = warnings(name);
        assert!(text.lines().count() == 1 && text.contains(name) && text.contains(advice), "{text}");
    }
    assert_eq!(["SYCL_PI_LEVEL_ZERO_BATCH_SIZE", "ZECTX_SOFT_TILES", "UR_LOG_LOADER"].map(warnings), [""; 3]);
}

#[test]
fn an_invalid_setting_is_named() {
    for arguments in ["config", "bench", "replay tests/fixtures/rmm.csv"] {
        zectx(arguments).env("ZECTX_BUDGET", "12Q").fails_with(&["ZECTX_BUDGET", "12Q"]);
    }
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_full_disk_is() {
    for arguments in ["devices", "config --json", "replay tests/fixtures/rmm.csv", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        on("auto", arguments).stdout(writer.try_clone().unwrap()).stderr(writer).run().success();
    }
    zectx("config").stdout(fs::File::create("/dev/full").unwrap()).fails_with(&["cannot write to standard output"]);
}
