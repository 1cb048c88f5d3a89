//! Lays a report out as tables: a column for each device while they fit, and a summary over them beyond that.

use std::fmt::Write as _;

use super::report::{Case, Measurement, NANOSECONDS, Report, Spread, group_by};
use crate::output::{self, printable};

const MAX_DEVICE_COLUMNS: usize = 6;

pub(super) fn render(report: &Report) -> String {
    let mut text = format!("Driver: {}\n", report.driver);
    if report.results.iter().any(|result| !result.checked && result.case.benchmark != "allocate") {
        text += "Transfers were NOT checked.\n";
    }
    let _ = write!(text, "\n{}\n", hardware(report));
    let (matrix, others): (Vec<_>, Vec<_>) = report.results.iter().partition(|result| result.peer.is_some());
    for (benchmark, results) in group_by(others, |result| result.case.benchmark.clone()) {
        let _ = write!(text, "\n{}\n{}\n", printable(title(&benchmark)), by_device(report, &results));
    }
    for ((process, size), results) in group_by(matrix, |result| (result.process, result.case.size)) {
        let heading = printable(&matrix_title(report, process, size));
        let _ = write!(text, "\n{heading}\n{}\n", matrix_table(&results));
    }
    text + "\nFigures are medians, ± half the interquartile range."
}

pub(super) fn title(benchmark: &str) -> &str {
    match benchmark {
        "allocate" => "Allocate and free",
        "submit" => "Submit a small copy",
        "round_trip" => "Submit a small copy and wait",
        "copy" => "Copy bandwidth",
        "fill" => "Fill bandwidth",
        other => other,
    }
}

pub(super) fn matrix_title(report: &Report, process: usize, size: u64) -> String {
    format!("Device to device in GB/s, {}, on {}", output::bytes(size), report.process_label(process))
}

fn hardware(report: &Report) -> String {
    let devices = report
        .hardware
        .iter()
        .enumerate()
        .flat_map(|(index, process)| process.devices.iter().map(move |device| (index, process, device)));
    let rows = devices.map(|(index, process, device)| {
        let (version, seed) = (process.driver_version.clone(), process.seed.to_string());
        vec![
            report.process_label(index),
            device.id.clone(),
            device.name.clone(),
            version,
            output::bytes(device.memory),
            seed,
        ]
    });
    output::table(&["Host", "Device", "Name", "Driver version", "Memory", "Seed"], 4, rows)
}

fn by_device(report: &Report, results: &[&Measurement]) -> String {
    let columns = group_by(results.iter().copied(), |result| (result.process, result.device.clone()));
    let is_wide = columns.len() > MAX_DEVICE_COLUMNS;
    let mut header = ["Variant", "Memory", "Size"].map(String::from).to_vec();
    if is_wide {
        header.extend([
            format!("Median of {} devices", columns.len()),
            "Best".into(),
            "Worst".into(),
            "Worst device".into(),
        ]);
    } else {
        header.extend(columns.values().map(|results| device_label(report, results[0])));
    }
    let rows = group_by(results.iter().copied(), |result| result.case.clone()).into_iter().map(|(case, results)| {
        let mut row = vec![case.variant.replace('_', " "), case.memory.clone(), output::bytes(case.size)];
        if is_wide {
            row.extend(summary(report, &case, results));
        } else {
            row.extend(columns.keys().map(|(process, device)| {
                cell(results.iter().copied().find(|result| result.process == *process && result.device == *device))
            }));
        }
        row
    });
    output::table(&header, 2, rows)
}

/// The median over devices and the extremes, so that one slow device among many stands out.
fn summary(report: &Report, case: &Case, mut results: Vec<&Measurement>) -> [String; 4] {
    results.sort_by(|a, b| a.spread.median.total_cmp(&b.spread.median));
    if case.unit != NANOSECONDS {
        results.reverse();
    }
    let (best, worst) = (results[0], results[results.len() - 1]);
    let overall = Spread::of(results.iter().map(|result| result.spread.median));
    [
        with_spread(case, &overall),
        value(case, best.spread.median),
        value(case, worst.spread.median),
        device_label(report, worst),
    ]
}

fn matrix_table(results: &[&Measurement]) -> String {
    let peers = group_by(results.iter().copied(), |result| result.peer.clone());
    let matrix_cell = |result: &Measurement| {
        let mark = if is_staged(result) { "*" } else { "" };
        let spread = if peers.len() > MAX_DEVICE_COLUMNS { String::new() } else { percent(&result.spread) };
        format!("{mark}{}{spread}", output::figure(result.spread.median))
    };
    let mut header = vec!["From".to_owned()];
    header.extend(peers.keys().flatten().map(|peer| format!("to {peer}")));
    let rows =
        group_by(results.iter().copied(), |result| result.device.clone()).into_iter().map(|(device, results)| {
            let cells = peers.keys().map(|peer| {
                results.iter().copied().find(|result| result.peer == *peer).map_or("-".into(), matrix_cell)
            });
            [device].into_iter().chain(cells).collect()
        });
    let table = output::table(&header, 1, rows);
    if results.iter().any(|result| is_staged(result)) { table + "\n* through the host" } else { table }
}

pub(super) fn is_staged(result: &Measurement) -> bool {
    result.case.variant == "through_host"
}

fn device_label(report: &Report, result: &Measurement) -> String {
    match report.hardware.len() {
        1 => format!("Device {}", result.device),
        _ => format!("{}: {}", report.process_label(result.process), result.device),
    }
}

fn cell(result: Option<&Measurement>) -> String {
    result.map_or("-".into(), |result| with_spread(&result.case, &result.spread))
}

fn with_spread(case: &Case, spread: &Spread) -> String {
    value(case, spread.median) + &percent(spread)
}

fn percent(spread: &Spread) -> String {
    let percent = if spread.median > 0.0 { 50.0 * (spread.p75 - spread.p25) / spread.median } else { 0.0 };
    format!(" {:>4}", format!("±{percent:.0}%"))
}

fn value(case: &Case, value: f64) -> String {
    if case.unit == NANOSECONDS {
        output::nanoseconds(value)
    } else {
        format!("{} {}", output::figure(value), case.unit)
    }
}
