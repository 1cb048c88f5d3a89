//! `zectx explain`, as text and as JSON.

use serde_json::json;
use ur_context::{Place, TraceDetail};
use zectx_testkit::TestBed;

use crate::*;

pub(crate) const DETAILED: &str = "tests/fixtures/detailed.csv";
const STEP: &str = "step (/home/me/train.py:12)";

/// The name, bytes and blocks of each holder in a list.
pub(crate) fn holders(holdings: &Value) -> Vec<(&str, u64, u64)> {
    let figure = |holder: &Value, key: &str| holder[key].as_u64().unwrap();
    let all = list(&holdings["holders"]).iter();
    all.map(|holder| (holder["name"].as_str().unwrap(), figure(holder, "bytes"), figure(holder, "blocks"))).collect()
}

fn explained(trace: &str) -> Value {
    with_input(zectx("explain - --json"), trace).json()
}

#[test]
fn the_peak_has_its_holders_by_label_and_by_the_users_own_line() {
    let report = zectx("explain --json").arg(DETAILED).json();

    let peak = &report["places"][0]["peak"];
    assert_eq!(distinct(list(&report["places"]), "place"), ["device:0", "host"]);
    assert_eq!(holders(peak), [("key cache", 8 << 20, 1), (STEP, 5 << 20, 2)]);
    assert_eq!(distinct(list(&peak["holders"]), "named_by"), ["label", "call_site"]);
    assert_eq!(
        [&peak["line"], &peak["nanoseconds"], &peak["bytes"], &peak["reserved"]],
        [11, 3_000_000, 13 << 20, 20 << 20]
    );
    let dpnp = "empty (/env/lib/python3.12/site-packages/dpnp/dpnp_container.py:7)";
    let stack = &report["stacks"][peak["holders"][0]["stack"].as_u64().unwrap() as usize];
    assert_eq!(*stack, json!([dpnp, STEP, "<module> (/home/me/train.py:30)", "my app+0x11b3"]));
}

#[test]
fn a_failure_has_its_caller_and_the_holders_of_that_moment() {
    let report = zectx("explain --json").arg(DETAILED).json();

    let [failure] = list(&report["places"][0]["failures"]) else { panic!("{report}") };
    assert_eq!(holders(failure), [("old cache", 8 << 20, 1), (STEP, 2 << 20, 1)]);
    assert_eq!([&failure["line"], &failure["size"], &failure["thread"], &failure["queue"]], [15, 1_u64 << 40, 4712, 3]);
    assert_eq!(failure["call_site"], "my app+0x2200");
    let [remark] = list(&report["remarks"]) else { panic!("{report}") };
    assert!(remark.as_str().unwrap().contains("/nonexistent/my app are shown as offsets"));
}

#[test]
fn leaks_are_the_blocks_left_by_their_context_or_live_at_the_end() {
    let report = zectx("explain --json").arg(DETAILED).json();

    assert_eq!(holders(&report["places"][0]["leaks"]), [(STEP, 2 << 20, 1)]);
    assert_eq!(holders(&report["places"][1]["leaks"]), [("my app+0x2200", 100, 1)]);
}

#[test]
fn the_text_says_the_same_and_sums_up_the_holders_past_the_top() {
    let text = zectx("explain --top 1").arg(DETAILED).text();

    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "device:0, peak on line 11, after 3.00 ms: 13 MiB in 3 blocks, of 20 MiB reserved",
        "8 MiB 62% 1 key cache 5 MiB 38% 2 (1 other holder)",
        "failure on line 15, after 5.00 ms: 1 TiB asked for by my app+0x2200, on thread 4712, for queue 3",
        "host, leaks: 100 B in 1 block",
    ] {
        assert!(words.contains(expected), "no {expected} in {text}");
    }
}

#[test]
fn a_detailed_trace_replays_like_a_plain_one() {
    let report = zectx("replay --json").arg(DETAILED).json();
    assert_eq!(
        (&report["rows"], &report["peak_requested"], &report["remarks"]),
        (&8.into(), &((13 << 20) + 100).into(), &json!([]))
    );
}

#[test]
fn without_stacks_the_holders_are_size_classes() {
    let trace = "Action,Pointer,Size\nallocate,1,3000\nallocate,2,4096\nallocate,3,4097\nfree,1,\nallocate,4,3000\n";

    let peak = &explained(trace)["places"][0]["peak"];

    assert_eq!(holders(peak), [("blocks over 2 KiB up to 4 KiB", 7096, 2), ("blocks over 4 KiB up to 8 KiB", 4097, 1)]);
    assert_eq!([&peak["line"], &peak["nanoseconds"], &peak["reserved"]], [&json!(4), &Value::Null, &Value::Null]);
    assert!(with_input(zectx("explain -"), trace).text().contains("ZECTX_TRACE_DETAIL=stacks"));
}

#[test]
fn a_place_may_have_nothing_but_a_failure_and_a_trace_nothing_at_all() {
    let place = &explained("Action,Pointer,Size,Place\nallocate failure,0,64,shared:2\n")["places"][0];
    assert_eq!(
        [&place["place"], &place["peak"]["bytes"], &place["failures"][0]["size"]],
        [&json!("shared:2"), &json!(0), &json!(64)]
    );
    assert_eq!(explained("Action,Pointer,Size\n")["places"], json!([]));
}

#[test]
fn labels_and_frames_cannot_steer_a_terminal() {
    let trace = "Action,Pointer,Size,Stack\n# module 1 - /%1B%5B2J\n# stack 1 1+0x5\n# stack 2 %1B%5B2J@%0A:1\n\
                 allocate,1,8,1\nallocate,2,8,\n# label 2 %1B%5B2J%0D%C2%9B\nallocate failure,0,8,2\n";

    let outcome = with_input(zectx("explain -"), trace).success();

    let shown = String::from_utf8([&outcome.get_output().stdout[..], &outcome.get_output().stderr].concat()).unwrap();
    assert!(
        shown.matches("\u{fffd}[2J").count() >= 4 && !shown.contains(|c: char| c.is_control() && c != '\n'),
        "{shown:?}"
    );
    assert_eq!(holders(&explained(trace)["places"][0]["peak"])[1].0, "\u{1b}[2J\r\u{9b}");
}

#[test]
fn an_address_is_named_from_its_module_only_if_that_is_the_recorded_build() {
    let module = |build_id: &str| format!("# module 1 {build_id} tests/fixtures/libsolver.so");
    let trace = |id| format!("Action,Pointer,Size,Stack\n{}\n# stack 1 1+0x347 1+0x32d\nallocate,1,8,1\n", module(id));

    let (same, other) = (explained(&trace("358b23dcd292759839687b99fc41b9e643b445d5")), explained(&trace("00ff")));

    // The first address is in SYCL's template, and the second in a function that was inlined.
    let frames = ["grid (/app/solver.cpp:11)", "solver::start (/app/solver.cpp:15)"];
    assert_eq!(holders(&same["places"][0]["peak"])[0].0, frames[0]);
    assert_eq!((&same["stacks"], &same["remarks"]), (&json!([frames]), &json!([])));
    assert_eq!(holders(&other["places"][0]["peak"])[0].0, "libsolver.so+0x347");
    assert!(other["remarks"][0].as_str().unwrap().contains("another build"));
}

#[test]
fn a_module_that_is_no_library_gives_offsets_and_a_remark() {
    for (path, cause) in [("tests/fixtures", "no regular file"), (DETAILED, "no program or library")] {
        let report =
            explained(&format!("Action,Pointer,Size,Stack\n# module 1 - {path}\n# stack 1 1+0x5\nallocate,1,8,1\n"));
        assert!(report["remarks"][0].as_str().unwrap().contains(cause), "{report}");
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let places: String = (0..200).map(|device| format!("allocate,{device},8,device:{device}\n")).collect();
    with_input(zectx("explain -"), format!("Action,Pointer,Size,Place\n{places}"))
        .fails_with(&["line 130", "128 places"]);
    with_input(zectx("explain -"), "Action,Pointer,Size\nfree,0x2,8\n").fails_with(&["line 2", "not live"]);
    zectx("explain absent.csv").fails_with(&["cannot open absent.csv"]);
    zectx("explain absent.csv --html trace.csv").fails_with(&[".html"]);
    zectx("explain absent.csv --html absent/page.html").fails_with(&["no folder absent"]);
}

/// Records a program that labels one block, leaks another, and then asks for too much.
fn explained_recording() -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let bed = TestBed::new()
        .configure(|config| config.with_trace_file(Some(file.path().into())).with_trace_detail(TraceDetail::Stacks));
    let (context, place) = (bed.new_context(bed.devices()), Place::Device(bed.device()));
    let labelled = context.allocate(place, 3 << 20, 0).unwrap().as_ptr();
    context.label(labelled, "key, \"cache\"");
    context.allocate(place, 5000, 0).unwrap();
    context.allocate(place, 1 << 45, 0).unwrap_err();
    // SAFETY: The block is this context's, and nothing uses it.
    unsafe { context.free(labelled) }.unwrap();
    drop(context);
    zectx("explain --json").arg(file.path()).json()
}

#[test]
fn a_programs_recording_has_its_label_its_segments_and_its_leak() {
    let report = explained_recording();

    let place = &report["places"][0];
    assert_eq!(holders(&place["peak"])[0], ("key, \"cache\"", 3 << 20, 1));
    assert!(place["peak"]["reserved"].as_u64() > Some(3 << 20));
    assert_eq!([&place["leaks"]["bytes"], &place["failures"][0]["size"]], [5000, 1_u64 << 45]);
    assert_eq!(report["remarks"], json!([]));
}

#[test]
#[ignore = "needs this test's program to have its symbols"]
fn a_rust_programs_call_site_is_its_own_function() {
    let report = explained_recording();

    let site = holders(&report["places"][0]["leaks"])[0].0;
    assert!(
        site.starts_with("cli::explain::explained_recording (") && site.contains("tests/cli/explain.rs:"),
        "{site}"
    );
}
