//! Machines that do not exist: their stored results, and their `/sys`.

use serde_json::json;
use tempfile::TempDir;

use crate::*;

/// The results of a node with two tiles a card, as the first release would have stored them. `speed` takes a device
/// and, in the matrix, its peer, and gives 1 for a healthy one.
pub(crate) fn node(host: &str, tiles: usize, speed: impl Fn(usize, Option<usize>) -> f64) -> Value {
    let mut results = Vec::new();
    let mut add = |[benchmark, variant, unit]: [&str; 3], figure: f64, device: usize, peer: Option<usize>| {
        // Healthy devices differ by a few percent too.
        let speed = speed(device, peer) * (1.0 + 0.01 * ((device * 7 + peer.unwrap_or(0)) % 4) as f64);
        let median = if unit == "ns" { figure / speed } else { figure * speed };
        results.push(json!({
            "benchmark": benchmark, "variant": variant, "memory": "device", "size": 4096, "unit": unit, "process": 0,
            "device": device.to_string(), "peer": peer.map(|peer| peer.to_string()), "samples": 50, "checked": true,
            "median": median, "min": median * 0.9, "p25": median * 0.99, "p75": median * 1.01, "max": median * 1.1,
        }));
    };
    for device in 0..tiles {
        add(["copy", "upload", "GB/s"], 50.0, device, None);
        add(["round_trip", "in_order_immediate", "ns"], 9000.0, device, None);
        (0..tiles).for_each(|peer| {
            add(["matrix", "direct", "GB/s"], if peer == device { 900.0 } else { 20.0 }, device, Some(peer))
        });
    }
    let devices: Vec<_> =
        (0..tiles).map(|id| json!({"id": id.to_string(), "name": "Made-up GPU", "memory": 1 << 30})).collect();
    json!({
        "format_version": 1, "driver": {"name": "system", "software": false}, "results": results,
        "hardware": [{
            "run": format!("{:x}", fastrand::u64(..)), "host": host, "rank": null, "local_rank": null,
            "zectx_version": "0.1.0", "driver_version": "1.3.0", "seed": 1, "devices": devices,
        }],
    })
}

pub(crate) fn healthy(host: &str, tiles: usize) -> Value {
    node(host, tiles, |_, _| 1.0)
}

/// These devices run at half speed, and so do all their links.
pub(crate) fn with_slow(host: &str, tiles: usize, slow: &[usize]) -> Value {
    node(
        host,
        tiles,
        |device, peer| if slow.iter().any(|&slow| slow == device || Some(slow) == peer) { 0.5 } else { 1.0 },
    )
}

/// A rank that has the node's card at `slot`, can see no other, and so calls it 0.
pub(crate) fn confined_rank(rank: usize, slot: usize, speed: f64) -> Value {
    let mut report = node("a", 1, |_, _| speed);
    let process = &mut report["hardware"][0];
    (process["rank"], process["local_rank"], process["launch"]) = (rank.into(), rank.into(), "job".into());
    let device = &mut process["devices"][0];
    device["physical_id"] = "0".into();
    (device["uuid"], device["pci_address"]) = (format!("card{slot}").into(), format!("0000:0{slot}:00.0").into());
    report
}

/// Several reports, as one file holds them.
pub(crate) fn joined(reports: impl IntoIterator<Item = Value>) -> String {
    reports.into_iter().map(|report| report.to_string()).collect()
}

/// Runs `zectx report` on files with these contents, named `0.json` and so on.
pub(crate) fn report_files(arguments: &str, contents: impl IntoIterator<Item = impl ToString>) -> Assert {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), zectx(&format!("report {arguments}")));
    for (index, content) in contents.into_iter().enumerate() {
        let path = folder.path().join(format!("{index}.json"));
        fs::write(&path, content.to_string()).unwrap();
        command.arg(path);
    }
    command.run()
}

pub(crate) fn sysfs(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{content}\n")).unwrap();
    }
    folder
}
