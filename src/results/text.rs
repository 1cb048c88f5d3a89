//! Lays a report out as text: the hardware, a section for each benchmark, and then what failed or lags.

use std::fmt::Write as _;

use super::report::{Case, Measurement, group_by};
use super::tables::{self, MAX_DEVICE_COLUMNS, MAX_DEVICE_ROWS};
use super::{Review, hardware};
use crate::output::{self, count, counted, printable};

/// How many outliers, failures or gaps are listed.
const MAX_LISTED: usize = 50;

pub(super) fn render(review: &Review) -> String {
    let (report, roster) = (&review.report, &review.roster);
    let mut text = format!("Driver: {}\n", report.driver);
    if report.results.iter().any(|result| !result.checked && result.case.benchmark != "allocate") {
        text += "Transfers were NOT checked.\n";
    }
    let processes = group_by(0..report.hardware.len(), |&process| roster.run(process));
    for (run, results) in review.runs().into_iter().enumerate() {
        if roster.runs > 1 {
            let _ = writeln!(text, "\n== Run {} of {} ==", run + 1, roster.runs);
        }
        let _ = writeln!(text, "{}", hardware::describe(report, roster, processes.get(&run).map_or(&[], |list| list)));
        for (heading, body) in sections(review, results) {
            let _ = write!(text, "\n{}\n{body}\n", printable(&heading));
        }
    }
    text + "\nFigures are medians, ± half the interquartile range.\n" + &findings(review)
}

pub(super) fn title(benchmark: &str) -> &str {
    match benchmark {
        "allocate" => "Allocate and free",
        "submit" => "Submit a small copy",
        "round_trip" => "Submit a small copy and wait",
        "copy" => "Copy bandwidth",
        "fill" => "Fill bandwidth",
        "duplex" => "Upload and download at once",
        "engine" => "Bandwidth of each engine",
        "kernel_latency" => "Launch a kernel",
        "kernel" => "A kernel's memory bandwidth",
        "matrix" => "Device to device",
        "peer_read" => "Read from a peer",
        "peer_duplex" => "Both directions of a pair at once",
        "peer_latency" => "Small copy to a peer",
        "all_pairs" => "Sent by each device, all pairs at once",
        other => other,
    }
}

pub(super) fn matrix_title(case: &Case, process: &str) -> String {
    let unit = if case.is_time() { String::new() } else { format!(" in {}", case.unit) };
    format!("{}{unit}, {}, on {process}", title(&case.benchmark), output::bytes(case.size))
}

/// Each table with its heading.
fn sections(review: &Review, results: Vec<&Measurement>) -> Vec<(String, String)> {
    let (roster, devices) = (&review.roster, tables::count_devices(&results));
    let mut sections = Vec::new();
    for ((benchmark, is_pair), results) in group_by(results, |result| (result.case.benchmark, result.other().is_some()))
    {
        let heading = title(&benchmark).to_owned();
        if devices > MAX_DEVICE_ROWS {
            sections.push((heading, tables::summary(roster, &results)));
        } else if is_pair {
            for ((process, ..), cells) in
                group_by(results, |result| (result.process, result.case.size, result.case.unit))
            {
                sections.push((
                    matrix_title(&cells[0].case, &roster.process_label(process)),
                    tables::matrix(roster, &cells),
                ));
            }
        } else if devices > MAX_DEVICE_COLUMNS {
            sections.push((heading, tables::summary(roster, &results) + &tables::device_rows(roster, &results)));
        } else {
            sections.push((heading, tables::device_columns(roster, &results)));
        }
    }
    sections
}

fn findings(review: &Review) -> String {
    let (mut text, percent) = (String::new(), output::percent(review.arguments.tolerance));
    if !review.outliers.is_empty() {
        let rows = review.outliers.iter().take(MAX_LISTED).map(|outlier| {
            let worst = &outlier.worst;
            vec![
                outlier.label.clone(),
                outlier.pci_address.map_or("-".into(), |address| address.to_string()),
                worst.case.to_string(),
                worst.case.value(worst.median),
                worst.case.value(worst.typical),
                format!("{:.0}%", worst.speed * 100.0),
                count(outlier.lagging_results as u64),
            ]
        });
        let table = output::table(
            &["Outlier", "PCI address", "Worst case", "Measured", "Typical", "Speed", "Results"],
            3,
            rows,
        );
        let heading = counted(review.outliers.len(), "outlier");
        let _ = writeln!(text, "\n{heading}, marked ! above, more than {percent} behind their fellows\n{table}");
        text += &left_out(review.outliers.len());
    } else if review.report.results.iter().any(|result| !result.speed.is_nan()) {
        let _ = writeln!(text, "\nNo device, link or node lags its fellows by more than {percent}.");
    }
    text += &(list("Missing", &review.missing_ranks) + &list("Short of devices", &review.short_nodes));
    text + &list("Failed", &review.report.failures)
}

pub(super) fn list(heading: &str, items: &[impl ToString]) -> String {
    let lines: String = items.iter().take(MAX_LISTED).map(|item| printable(&item.to_string()) + "\n").collect();
    if items.is_empty() { lines } else { format!("\n{heading}\n{lines}{}", left_out(items.len())) }
}

fn left_out(total: usize) -> String {
    match total.saturating_sub(MAX_LISTED) {
        0 => String::new(),
        more => format!("and {} more, which --json lists\n", count(more as u64)),
    }
}
