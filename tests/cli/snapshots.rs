//! PyTorch's memory snapshots in `replay` and `explain`. The expected figures are PyTorch's own, from the same runs.

use crate::explain::holders;
use crate::*;

const PEAK_REQUESTED: u64 = 100_974_728;
/// Each file, and the peak and the last of its reserved bytes.
const SNAPSHOTS: [(&str, [u64; 2]); 3] = [
    ("python.pickle", [111_149_056, 90_177_536]),
    ("all.pickle.gz", [111_149_056, 90_177_536]),
    ("expandable.pickle", [127_926_272, 106_954_752]),
];

fn explained(name: &str) -> Value {
    zectx(&format!("explain tests/fixtures/pytorch/{name} --json")).json()
}

#[test]
fn a_snapshot_is_explained_with_pytorchs_own_figures_even_if_its_history_is_cut() {
    for (name, [peak_reserved, last_reserved]) in SNAPSHOTS {
        let report = explained(name);

        let [place] = list(&report["places"]) else { panic!("{report}") };
        let [failure] = list(&place["failures"]) else { panic!("{report}") };
        let found = [&place["peak"]["bytes"], &place["peak_reserved"], &failure["reserved"], &failure["size"]];
        assert_eq!(found, [PEAK_REQUESTED, peak_reserved, last_reserved, 1 << 40], "{name}");
        assert_eq!([&place["leaks"]["bytes"], &place["leaks"]["blocks"]], [86_122_560, 11], "{name}");
        assert_eq!(failure["call_site"], "<module> (/tmp/job/train.py:23)");
    }
}

#[test]
fn a_snapshots_call_sites_are_the_scripts_lines_or_else_the_operation() {
    for (name, _) in SNAPSHOTS {
        let report = explained(name);
        assert!(
            holders(&report["places"][0]["leaks"]).contains(&("step (/tmp/job/train.py:10)", 3 << 21, 3)),
            "{report}"
        );
    }
    let backward = ("torch::autograd::generated::AddmmBackward0::apply", 32 << 20, 1);
    assert!(holders(&explained("all.pickle.gz")["places"][0]["leaks"]).contains(&backward));
}

#[test]
fn a_snapshot_replays_and_its_failure_is_tried() {
    for (name, _) in SNAPSHOTS {
        let report = on("soft", &format!("replay tests/fixtures/pytorch/{name} --json")).json();

        assert_eq!(report["peak_requested"], PEAK_REQUESTED);
        assert_eq!(
            (list(&report["recorded_failures"]).len(), &report["recorded_failures"][0]["granted"]),
            (1, &false.into())
        );
    }
}

#[test]
fn a_cut_snapshot_is_an_error() {
    let whole = fs::read("tests/fixtures/pytorch/python.pickle").unwrap();
    for subcommand in ["replay -", "explain -"] {
        with_input(zectx(subcommand), &whole[..5000]).fails_with(&["standard input: the pickle is cut short"]);
    }
}
