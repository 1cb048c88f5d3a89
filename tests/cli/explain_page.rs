//! The page of `zectx explain --html`. The tests that open it need Chromium: `chromium`, or what `CHROMIUM` names.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::json;

use crate::explain::DETAILED;
use crate::*;

const MARKUP: &str = "</script><!--<script><img src=x onerror=\"document.title='run'\">&amp;{data}";

fn page_of(trace: impl Into<Vec<u8>>) -> String {
    let file = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    let mut command = zectx("explain - --html");
    command.arg(file.path());
    with_input(command, trace).success();
    fs::read_to_string(file.path()).unwrap()
}

fn data_of(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once('<').unwrap().0).unwrap()
}

fn trace_with_markup() -> String {
    let text = utf8_percent_encode(MARKUP, NON_ALPHANUMERIC);
    format!(
        "Action,Pointer,Size,Stack\n# module 1 - /{text}\n# stack 1 1+0x5 {text}@a.py:1\nallocate,1,8,1\n\
         # label 1 {text}\nallocate failure,0,8,1\n"
    )
}

/// Opens a page, and gives what the body of a function returns there. `probe.js` has its helpers.
fn in_browser(page: &str, body: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("page.html");
    let probe = format!("<script>{}\nprobe(() => {{ {body} }});</script></head>", include_str!("probe.js"));
    fs::write(&path, page.replacen("</head>", &probe, 1)).unwrap();
    let mut browser = Command::new(env::var_os("CHROMIUM").unwrap_or_else(|| "chromium".into()));
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    browser.args(["--disable-component-update", "--disable-sync", "--window-size=1300,1000", "--dump-dom"]);
    browser.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));

    let document = browser.arg(&path).text();

    let result = document.split_once("data-result=\"").and_then(|(_, rest)| rest.split_once('"')).expect("a result").0;
    let result: Value = serde_json::from_str(&percent_decode_str(result).decode_utf8_lossy()).unwrap();
    assert_eq!(result["errors"], json!([]));
    result["value"].clone()
}

#[test]
fn markup_in_a_trace_stays_inside_the_pages_data() {
    let (page, plain) = (page_of(trace_with_markup()), page_of("Action,Pointer,Size\n"));

    assert_eq!(data_of(&page)["holders"]["1"]["name"], MARKUP);
    assert_eq!(page.matches('<').count(), plain.matches('<').count());
}

#[test]
fn a_long_trace_gives_a_bounded_page_that_keeps_a_short_peak() {
    let mut trace = String::from("Action,Pointer,Size\n");
    for block in 1..=20_000_u64 {
        trace += &format!("allocate,{:#x},{}\n", block << 12, 1 + block % 4096);
        trace.extend([7_777, 12_345].contains(&block).then(|| format!("allocate,1,{}\nfree,1,\n", block << 20)));
    }

    let page = page_of(trace);

    let data = data_of(&page);
    let moments = list(&data["places"][0]["moments"]);
    let spikes = moments.iter().filter(|moment| moment["live"]["bytes"].as_u64() > Some(1 << 30));
    assert_eq!(spikes.map(|moment| moment["is_peak"] == true).collect::<Vec<_>>(), [false, true]);
    let maps = moments.iter().filter(|moment| moment["map"].is_object()).count();
    assert!(
        moments.len() <= 602 && (50..100).contains(&maps) && page.len() < 4 << 20,
        "{maps} maps, {} bytes",
        page.len()
    );
}

#[test]
#[ignore = "needs Chromium"]
fn in_a_browser_the_reader_chooses_the_moment_and_the_place() {
    let body = r##"
        const state = () => [text("#when")[0], text("#holders td:last-child summary"), text("#map .block").length];
        const states = [state(), text("#failure")];
        choose("#marks", "peak, line 11");
        states.push(state(), text("#map .block")[2], text("#map .segment")[0]);
        press("#chart", 0.25);
        states.push(state());
        slide("#moment", 1e9);
        states.push(state());
        document.querySelector("#clock").click();
        states.push(text("#chart text").at(-1), text("#chart .layer").length);
        choose("#place", "host");
        return [...states, state(), text("#leaks-title")];"##;

    let states = in_browser(&page_of(fs::read(DETAILED).unwrap()), body);

    let step = "step (/home/me/train.py:12)";
    // A block has a rectangle on each row of the map that it reaches.
    let expected = json!([
        ["At line 15, after 5 ms", ["old cache", step], 5],
        ["An allocation of 1 TiB failed: my app+0x2200"],
        ["The peak, at line 11, after 3 ms", ["key cache", step], 7],
        format!("2 MiB: {step}"),
        "segment at 0xff00000000200000: 20 MiB",
        ["At line 8, after 1 ms", [step], 2],
        ["At line 19, after 7 ms", [], 0],
        "time",
        3,
        ["The peak, at line 10, after 2.5 ms", ["my app+0x2200"], 8],
        ["Leaks: 100 B in 1 block"],
    ]);
    assert_eq!(states, expected);
}

#[test]
#[ignore = "needs Chromium"]
fn in_a_browser_markup_is_shown_as_text_and_nothing_is_loaded() {
    let body = r##"return [document.title, text("img").length, performance.getEntriesByType("resource").length,
        text("#holders summary")[0], text("#holders li")[0]];"##;

    let found = in_browser(&page_of(trace_with_markup()), body);

    assert_eq!(found, json!(["Memory of standard input", 0, 0, MARKUP, format!("{MARKUP} (a.py:1)")]));
}

#[test]
#[ignore = "needs Chromium"]
fn in_a_browser_a_plain_trace_has_a_map_and_an_empty_one_says_so() {
    let plain = in_browser(&page_of(fs::read("tests/fixtures/rmm.csv").unwrap()), r##"return text("#map .block");"##);
    let empty = in_browser(&page_of("Action,Pointer,Size\n"), r##"return text("#remarks li");"##);

    assert!(
        list(&plain).iter().any(|block| block.as_str().unwrap().starts_with("4 MiB: blocks over 2 MiB")),
        "{plain}"
    );
    assert_eq!(empty, json!(["The trace has no allocations."]));
}
