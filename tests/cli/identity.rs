//! Which device is which, in `zectx devices` and in stored results.

use serde_json::json;

use crate::*;

fn pick(device: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| device[key].clone()).collect()
}

#[test]
fn a_device_under_a_mask_is_the_same_physical_one_as_without() {
    const KEYS: [&str; 5] = ["physical_id", "card", "tile", "pci_address", "uuid"];
    for (hierarchy, mask, whole, expected) in [
        ("FLAT", "5,3", "/devices/3", json!(["3", 1, 1, "0000:02:00.0"])),
        ("COMBINED", "4,5", "/devices/4", json!(["4", 2, 0, "0000:03:00.0"])),
        ("COMPOSITE", "2", "/devices/2", json!(["2", 2, null, "0000:03:00.0"])),
        ("COMPOSITE", "1.1", "/devices/1/sub_devices/1", json!(["1.1", 1, 1, "0000:02:00.0"])),
    ] {
        let run = |arguments: &str, mask| {
            on_three_cards(arguments).envs([("ZE_FLAT_DEVICE_HIERARCHY", hierarchy), ("ZE_AFFINITY_MASK", mask)]).json()
        };
        let unmasked = pick(run("devices --json", "").pointer(whole).unwrap(), &KEYS);
        let report = run(&format!("bench {QUICK} --only fill --devices 0 --json"), mask);

        for listing in [&run("devices --json", mask), &report["hardware"][0]] {
            assert_eq!(pick(&listing["devices"][0], &KEYS), unmasked);
            assert_eq!(pick(&listing["devices"][0], &KEYS[..4]), expected);
            assert_eq!(pick(listing, &["mask", "hierarchy"]), json!([mask, hierarchy]));
            assert_eq!(listing["settings"]["ZECTX_SOFT_TILES"], "2");
            humantime::parse_rfc3339(listing["date"].as_str().unwrap()).unwrap();
        }
        let reopened = with_input(zectx("report - --json"), report.to_string()).json();
        assert_eq!(reopened["hardware"], report["hardware"]);
        let text = with_input(zectx("report -"), report.to_string()).text();
        assert!(
            text.contains(&format!("Device {}", expected[0].as_str().unwrap())) && !text.contains("Device 0"),
            "{text}"
        );
    }
}

#[test]
fn the_numa_node_the_link_and_the_peers_are_shown() {
    // As on Intel's cards, the GPU is behind two bridges, and only the outer one knows the real link.
    let sysfs = made_up::sysfs(&[
        ("devices/outer/current_link_speed", "16.0 GT/s PCIe"),
        ("devices/outer/current_link_width", "8"),
        ("devices/outer/max_link_speed", "32.0 GT/s PCIe"),
        ("devices/outer/max_link_width", "16"),
        ("devices/outer/inner/gpu/current_link_speed", "2.5 GT/s PCIe"),
        ("devices/outer/inner/gpu/current_link_width", "1"),
        ("devices/outer/inner/gpu/numa_node", "1"),
        ("bus/pci/devices/0000:02:00.0/numa_node", "-1"),
    ]);
    let slot = sysfs.path().join("bus/pci/devices/0000:01:00.0");
    std::os::unix::fs::symlink("../../../devices/outer/inner/gpu", slot).unwrap();
    let run = |arguments| {
        let mut command = on("soft", arguments);
        command.envs([("ZECTX_SOFT_DEVICES", "3"), ("ZECTX_SOFT_PEERS", "0-2")]).env("ZECTX_SYSFS", sysfs.path()).run()
    };

    let (listing, keys) = (run("devices --json").json(), ["numa_node", "link", "peers"]);
    assert_eq!(pick(&listing["devices"][0], &keys), json!([1, {"generation": 4, "lanes": 8}, ["2"]]));
    assert_eq!(pick(&listing["devices"][1], &keys), json!([null, null, []]));
    assert!(run("devices").text().contains("Gen4 x8 of Gen5 x16"));
}

#[test]
fn results_under_a_mask_name_peers_by_their_physical_numbers() {
    let mut command = on("soft", &format!("bench {QUICK} --only fill --devices 0 --json"));
    let report =
        command.envs([("ZECTX_SOFT_DEVICES", "5"), ("ZECTX_SOFT_PEERS", "all"), ("ZE_AFFINITY_MASK", "1,3,4")]).json();

    let device = &report["hardware"][0]["devices"][0];
    assert_eq!(pick(device, &["peers", "physical_peers"]), json!([["1", "2"], ["3", "4"]]));
    let text = with_input(zectx("report -"), report.to_string()).text();
    assert!(text.lines().any(|line| line.starts_with("Device 1 ") && line.contains(" 3-4 ")), "{text}");
}
