//! `zectx bench` and `zectx affinity` as several ranks.

use std::fs;
use std::path::Path;
use std::process::{Output, Stdio};

use crate::*;

const OPEN_MPI: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"];
const SRUN: [&str; 3] = ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"];

/// One of four ranks, two on each of two nodes.
fn rank_of_four(variables: [&str; 3], rank: u32, folder: &Path, arguments: &str) -> Command {
    let mut command = on_three_cards(&format!("bench {QUICK} --only fill --json {arguments}"));
    command.arg("--gather").arg(folder).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.envs(variables.into_iter().zip([rank, rank % 2, 4].map(|number| number.to_string())));
    command
}

/// Starts the ranks, the last one first, and gives their outputs by rank.
fn launch(rank: impl Fn(u32) -> Command) -> [Output; 4] {
    let mut children = [3, 2, 1, 0].map(|number| rank(number).spawn().unwrap());
    children.reverse();
    children.map(|child| child.wait_with_output().unwrap())
}

/// Each process's devices, which must also be the ones in its results.
fn devices_by_rank(report: &Value) -> Vec<String> {
    let devices = list(&report["hardware"]).iter().enumerate().map(|(index, process)| {
        let results = list(&report["results"]).iter().filter(|result| result["process"] == index);
        assert_eq!(process["rank"], index);
        assert_eq!(distinct(results, "device"), distinct(list(&process["devices"]), "id"));
        distinct(list(&process["devices"]), "id").join(",")
    });
    devices.collect()
}

#[test]
fn ranks_take_devices_by_local_rank_and_only_rank_0_reports() {
    for (variables, arguments, expected) in [
        (OPEN_MPI, "", ["0", "1", "0", "1"]),
        (SRUN, "--policy CONTIGUOUS_SUBDEVICE", ["0.0", "0.1", "0.0", "0.1"]),
        (SRUN, "--policy CONTIGUOUS_MULTI_SUBDEVICE", ["0.0,0.1", "1.0,1.1", "0.0,0.1", "1.0,1.1"]),
        (OPEN_MPI, "--devices 2,1.1", ["2", "1.1", "2", "1.1"]),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let [first, others @ ..] = launch(|rank| rank_of_four(variables, rank, folder.path(), arguments));

        assert_eq!(devices_by_rank(&first.assert().json()), expected);
        assert!(others.into_iter().all(|output| output.assert().text().is_empty()));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}

#[test]
fn files_of_a_killed_launch_do_not_disturb_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let stale = folder.path().join(".zectx-bench");
    fs::create_dir(&stale).unwrap();
    for name in ["call", "abc.ready.1", "abc.done.2", "def.go.0"] {
        fs::write(stale.join(name), "abc").unwrap();
    }
    let [first, ..] = launch(|rank| rank_of_four(OPEN_MPI, rank, folder.path(), ""));
    assert_eq!(devices_by_rank(&first.assert().json()).len(), 4);
}

fn numbers(entries: &Value, key: &str) -> Vec<u64> {
    list(entries).iter().map(|entry| entry[key].as_u64().unwrap()).collect()
}

#[test]
fn a_failed_rank_shows_in_the_exit_code_and_the_others_results_are_kept() {
    for (failing, kept) in [(2, [0, 1, 3]), (0, [1, 2, 3])] {
        let folder = tempfile::tempdir().unwrap();
        let [first, second, ..] = launch(|rank| {
            let mut command = rank_of_four(SRUN, rank, folder.path(), "");
            command.env("ZECTX_SOFT_DEVICES", if rank == failing { "0" } else { "3" });
            command
        });
        let cause = format!("rank {failing} failed: the Level Zero driver lists no GPU");
        assert!(String::from_utf8_lossy(&first.stderr).contains(&cause));
        let report = first.assert().json_of_failure();
        assert_eq!(
            (numbers(&report["hardware"], "rank"), numbers(&report["failures"], "rank")),
            (kept.into(), vec![failing.into()])
        );
        assert!(report["missing_ranks"].is_null());
        second.assert().success();
    }
}

#[test]
fn a_rank_that_never_starts_or_has_another_driver_costs_only_its_own_results() {
    let folder = tempfile::tempdir().unwrap();
    let mut odd = on("null", &format!("bench {QUICK} --only fill --no-check --gather"));
    odd.arg(folder.path()).envs(SRUN.into_iter().zip(["3", "1", "4"]));
    let mut others = [rank_of_four(SRUN, 1, folder.path(), ""), odd].map(|mut command| command.spawn().unwrap());

    let report = rank_of_four(SRUN, 0, folder.path(), "--wait 4").json_of_failure();

    assert_eq!((numbers(&report["hardware"], "rank"), numbers(&report["failures"], "rank")), (vec![0, 1], vec![2, 3]));
    assert!(others.iter_mut().all(|child| child.wait().unwrap().success()));
}

#[test]
fn a_policy_of_sub_devices_stays_within_an_inherited_mask() {
    for (hierarchy, mask, expected) in [("FLAT", "2,3", "3"), ("COMPOSITE", "1.1,2", "2.0")] {
        let mut command = on_three_cards(&format!("bench {QUICK} --only fill --json --policy CONTIGUOUS_SUBDEVICE"));
        command.envs([("ZE_FLAT_DEVICE_HIERARCHY", hierarchy), ("ZE_AFFINITY_MASK", mask), ("PALS_LOCAL_RANKID", "1")]);
        assert_eq!(distinct(list(&command.json()["hardware"][0]["devices"]), "physical_id"), [expected]);
    }
}

#[test]
fn ranks_that_never_come_are_named() {
    let folder = tempfile::tempdir().unwrap();
    rank_of_four(SRUN, 0, folder.path(), "--wait 0").fails_with(&["rank 1, 2, 3", "--gather"]);
    rank_of_four(SRUN, 1, folder.path(), "--wait 0").fails_with(&["rank 0", "--gather"]);
}

#[test]
fn ranks_without_a_shared_folder_store_results_that_merge_later() {
    let folder = tempfile::tempdir().unwrap();
    let mut report = zectx("report --json");
    for rank in 0..4 {
        if rank == 3 {
            let outcome = report.run();
            assert!(String::from_utf8_lossy(&outcome.get_output().stderr).contains("rank 3 is missing"));
            assert_eq!(numbers(&outcome.json()["missing_ranks"], "first"), [3]);
        }
        let mut command = rank_of_four(SRUN, rank, Path::new("absent"), "");
        command.arg("--output").arg(folder.path().join("{rank}.json")).run().success();
        report.arg(folder.path().join(format!("{rank}.json")));
    }
    assert_eq!(devices_by_rank(&report.json()), ["0", "1", "0", "1"]);
}

#[test]
fn the_rank_and_the_process_id_are_filled_into_every_files_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let mut expected = Vec::new();
    for (rank, plot) in [(0, "{rank}.svg"), (1, "{rank}.svg"), (2, "of-rank-0.svg")] {
        let mut bench = rank_of_four(SRUN, rank, Path::new("absent"), "");
        let child = bench.arg("--output").arg(path("{rank}-{pid}.json")).arg("--plot").arg(path(plot)).spawn().unwrap();
        expected.push(format!("{rank}-{}.json", child.id()));
        child.wait_with_output().unwrap().assert().success();
    }
    let mut check = on("soft", "check --devices 0 --only fill --output");
    check.arg(path("check-{rank}-{pid}.json")).envs(SRUN.into_iter().zip(["3", "1", "4"])).stdout(Stdio::null());
    let mut child = check.spawn().unwrap();
    expected.extend([format!("check-3-{}.json", child.id()), "0.svg".into(), "1.svg".into()]);
    assert!(child.wait().unwrap().success());

    assert!(expected.iter().all(|name| path(name).exists()), "{expected:?}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), expected.len());
}

fn mpiexec(arguments: &str) -> Command {
    let words: Vec<OsString> = ["mpiexec", "-n", "4"].map(OsString::from).into_iter().chain(program()).collect();
    let mut command = command(&words, "soft", arguments);
    command.envs(THREE_CARDS).stdin(Stdio::null());
    command
}

#[test]
#[ignore = "needs mpiexec"]
fn mpiexec_gives_one_report_for_all_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let report =
        mpiexec(&format!("bench {QUICK} --policy CONTIGUOUS_SUBDEVICE --json --gather")).arg(folder.path()).json();
    assert_eq!(devices_by_rank(&report), ["0.0", "0.1", "1.0", "1.1"]);
}

#[test]
#[ignore = "needs mpiexec"]
fn mpiexec_gives_each_rank_of_any_program_its_mask() {
    let text = mpiexec("affinity --policy CONTIGUOUS_SUBDEVICE -- printenv ZE_AFFINITY_MASK").text();
    let mut masks: Vec<_> = text.lines().collect();
    masks.sort_unstable();
    assert_eq!(masks, ["0.0", "0.1", "1.0", "1.1"]);
}
