//! `zectx affinity`.

use crate::*;

const SHOW: &str = "-- printenv ZE_AFFINITY_MASK";

#[test]
fn the_program_gets_the_mask_of_its_policy_from_each_launchers_local_rank() {
    for (variable, policy, mask) in [
        ("MPI_LOCALRANKID", "CONTIGUOUS_DEVICE", "1\n"),
        ("OMPI_COMM_WORLD_LOCAL_RANK", "contiguous_subdevice", "2.0\n"),
        ("SLURM_LOCALID", "Contiguous-Single-Subdevice", "1.0\n"),
        ("PALS_LOCAL_RANKID", "CONTIGUOUS_MULTI_SUBDEVICE", "1.0,1.1\n"),
    ] {
        assert_eq!(on_three_cards(&format!("affinity --policy {policy} {SHOW}")).env(variable, "4").text(), mask);
    }
}

#[test]
fn outside_the_composite_hierarchy_masks_count_tiles_and_the_hierarchy_is_left_alone() {
    for (policy, mask) in [("DEVICE", "4"), ("SUBDEVICE", "4"), ("SINGLE_SUBDEVICE", "2"), ("MULTI_SUBDEVICE", "2,3")] {
        for hierarchy in [None, Some("FLAT"), Some("COMBINED")] {
            let mut command = on_three_cards(&format!("affinity --local-rank 4 --policy CONTIGUOUS_{policy} -- sh -c"));
            command
                .arg("echo $ZE_AFFINITY_MASK ${ZE_FLAT_DEVICE_HIERARCHY-unset}")
                .env_remove("ZE_FLAT_DEVICE_HIERARCHY");
            command.envs(hierarchy.map(|value| ("ZE_FLAT_DEVICE_HIERARCHY", value)));
            assert_eq!(command.text(), format!("{mask} {}\n", hierarchy.unwrap_or("unset")));
        }
    }
}

#[test]
fn an_inherited_mask_is_narrowed() {
    for (hierarchy, inherited, policy, expected) in [
        ("FLAT", "2,3", "DEVICE", "2 3 2"),
        ("FLAT", " 5, 1,9", "DEVICE", "1 5 1"),
        ("FLAT", "1,2,3", "SUBDEVICE", "1 2 3"),
        ("FLAT", "1,4,5", "SINGLE_SUBDEVICE", "1 4 1"),
        ("COMBINED", "1,4,5", "MULTI_SUBDEVICE", "1 4,5 1"),
        ("COMPOSITE", "2,0.1", "DEVICE", "0.1 2 0.1"),
        ("COMPOSITE", "2,0.1", "SUBDEVICE", "0.1 2.0 2.1"),
        ("COMPOSITE", "1,2", "MULTI_SUBDEVICE", "1.0,1.1 2.0,2.1 1.0,1.1"),
        ("COMPOSITE", "1.1,2.5", "DEVICE", "1.1 1.1 1.1"),
        ("COMPOSITE", "", "DEVICE", "0 1 2"),
    ] {
        let masks = [0, 1, 2].map(|rank| {
            let mut command =
                on_three_cards(&format!("affinity --local-rank {rank} --policy CONTIGUOUS_{policy} {SHOW}"));
            command
                .envs([("ZE_FLAT_DEVICE_HIERARCHY", hierarchy), ("ZE_AFFINITY_MASK", inherited)])
                .text()
                .trim()
                .to_owned()
        });
        assert_eq!(masks.join(" "), expected, "{hierarchy} {inherited} {policy}");
    }
    assert_eq!(on("soft", "affinity --local-rank 0 --device-count 2").env("ZE_AFFINITY_MASK", "2,3").text(), "2\n");
    assert_eq!(on("soft", "affinity --local-rank 2 --device-count 2").env("ZE_AFFINITY_MASK", "1,2,3").text(), "1\n");
    for (inherited, cause) in [("7", "leaves none"), ("gpu0", "gpu0"), ("0.1", "COMPOSITE")] {
        on("soft", "affinity --local-rank 0")
            .env("ZE_FLAT_DEVICE_HIERARCHY", "FLAT")
            .env("ZE_AFFINITY_MASK", inherited)
            .fails_with(&["ZE_AFFINITY_MASK", cause]);
    }
}

#[test]
fn the_innermost_launcher_gives_the_local_rank() {
    for inner in ["LOCAL_RANK", "FLUX_TASK_LOCAL_ID", "MPI_LOCALRANKID"] {
        assert_eq!(on_three_cards("affinity").envs([("SLURM_LOCALID", "0"), (inner, "2")]).text(), "2\n");
        assert_eq!(on_three_cards("affinity").envs([("SLURM_LOCALID", "2"), (inner, "0")]).text(), "0\n");
    }
}

#[test]
fn without_a_gpu_driver_no_mask_is_made_up() {
    let folder = tempfile::tempdir().unwrap();
    let run = |driver| without_hardware(folder.path(), driver, "affinity --local-rank 1").run();
    run("auto").fails_with(&["no GPU driver works", "--driver soft"]);
    assert_eq!(run("soft").text(), "0\n");
}

/// The value of one line in the status of a process.
fn status_line<'a>(status: &'a str, key: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim()
}

#[test]
fn binding_takes_the_nearest_cores_among_those_of_the_job() {
    let own = fs::read_to_string("/proc/self/status").unwrap();
    let core = status_line(&own, "Cpus_allowed_list:").rsplit([',', '-']).next().unwrap();
    // Card 0 is on node 1000, which has one of our cores. Card 1 is on 1001, which has none, and is nearest to 1000.
    let sysfs = made_up::sysfs(&[
        ("bus/pci/devices/0000:01:00.0/numa_node", "1000"),
        ("bus/pci/devices/0000:02:00.0/numa_node", "1001"),
        ("bus/pci/devices/0000:03:00.0/numa_node", "-1"),
        ("devices/system/node/online", "999-1001"),
        ("devices/system/node/node999/cpulist", "0-1023"),
        ("devices/system/node/node1000/cpulist", &format!("{core},60000-60003")),
        ("devices/system/node/node1001/cpulist", "60004"),
        ("devices/system/node/node1001/distance", "32 21 10"),
    ]);
    let cores = |arguments: &str| {
        let mut command = on_three_cards(&format!("affinity {arguments} -- cat /proc/self/status"));
        status_line(&command.env("ZECTX_SYSFS", sysfs.path()).text(), "Cpus_allowed_list:").to_owned()
    };
    assert_eq!([cores("--bind --local-rank 0"), cores("--bind --local-rank 1")], [core; 2]);
    assert_eq!([cores("--bind --local-rank 2"), cores("--local-rank 0")], [status_line(&own, "Cpus_allowed_list:"); 2]);
}

#[test]
#[ignore = "needs a kernel with NUMA that lets this process set its memory policy"]
fn binding_sets_the_programs_memory_policy() {
    let files = [("bus/pci/devices/0000:01:00.0/numa_node", "0"), ("devices/system/node/node0/cpulist", "0-1023")];
    let mut command = on_three_cards("affinity --bind --local-rank 0 -- cat /proc/self/numa_maps");
    let sysfs = made_up::sysfs(&files);
    assert!(command.env("ZECTX_SYSFS", sysfs.path()).text().contains(" bind:0 "));
}

#[test]
fn given_counts_need_no_driver_and_each_comes_from_its_own_option() {
    let arguments =
        "affinity --json --policy CONTIGUOUS_SUBDEVICE --device-count 12 --subdevice-count 4 --local-rank 47";
    assert_eq!(on_three_cards(arguments).env("ZECTX_SOFT_DEVICES", "0").json()["mask"], "11.3");
}

#[test]
fn what_is_missing_or_wrong_is_named() {
    on_three_cards(&format!("affinity {SHOW}")).fails_with(&["MPI_LOCALRANKID", "SLURM_LOCALID", "--local-rank"]);
    on_three_cards("affinity --local-rank 0 --policy round_robin").fails_with(&["CONTIGUOUS_MULTI_SUBDEVICE"]);
    on_three_cards("affinity --local-rank 0 --device-count 0").fails_with(&["--device-count"]);
    on("soft", "affinity --local-rank 0 --policy CONTIGUOUS_SUBDEVICE").fails_with(&["--subdevice-count"]);
    on("soft", "affinity --local-rank 0").env("ZE_FLAT_DEVICE_HIERARCHY", "tree").fails_with(&["tree", "COMPOSITE"]);
}

#[test]
fn the_programs_arguments_and_exit_code_pass_through_untouched() {
    let mut command = zectx("affinity --local-rank 0 -- sh -c");
    command.args([r#"printf '%s|' "$@"; exit 7"#, "sh", "--json", "a b", "$(true)"]);
    command.run().code(7).stdout("--json|a b|$(true)|");
    zectx("affinity --local-rank 0 -- ./absent").run().code(127);
}
