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
fn an_earlier_mask_is_replaced_and_hides_no_device() {
    assert_eq!(on_three_cards(&format!("affinity --local-rank 2 {SHOW}")).env("ZE_AFFINITY_MASK", "0").text(), "2\n");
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
