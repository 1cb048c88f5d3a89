//! The tables of one benchmark. Which of them is shown depends on the number of devices.

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use ustr::Ustr;

use super::report::{Case, Measurement, Spread, group_by};
use super::roster::{Reach, Roster};
use crate::output;

pub(super) const MAX_DEVICE_COLUMNS: usize = 6;
/// With more devices than this, a report shows only their spread and the outliers.
pub(super) const MAX_DEVICE_ROWS: usize = 64;
const MAX_CASE_COLUMNS: usize = 5;

pub(super) fn count_devices(results: &[&Measurement]) -> usize {
    let ids =
        results.iter().flat_map(|result| [Some(result.device), result.other()].map(|id| Some((result.process, id?))));
    ids.flatten().collect::<HashSet<_>>().len()
}

/// A row for each case, and a column for each device.
pub(super) fn device_columns(roster: &Roster, results: &[&Measurement]) -> String {
    let columns: IndexSet<_> = results.iter().map(|result| (result.process, result.device)).collect();
    let mut header = ["Variant", "Memory", "Size"].map(String::from).to_vec();
    header.extend(columns.iter().map(|&(process, id)| roster.device_label(process, id)));
    let rows = group_by(results, |result| result.case).into_iter().map(|(case, results)| {
        let find = |column: &(usize, Ustr)| results.iter().find(|result| (result.process, result.device) == *column);
        case_cells(&case)
            .into_iter()
            .chain(columns.iter().map(|column| cell(find(column).map(|result| **result))))
            .collect()
    });
    output::table(&header, 2, rows)
}

/// Tables with a row for each device and a few cases each, every one after an empty line.
pub(super) fn device_rows(roster: &Roster, results: &[&Measurement]) -> String {
    let has_sizes = results.iter().any(|result| result.case.size != results[0].case.size);
    let mut text = String::new();
    for ((memory, variant), results) in group_by(results, |r| (r.case.memory, has_sizes.then_some(r.case.variant))) {
        let cases: Vec<_> = group_by(results, |result| result.case).into_iter().collect();
        for columns in cases.chunks(MAX_CASE_COLUMNS) {
            let corner = variant.map(|variant| format!("{}, ", words(variant))).unwrap_or_default() + &memory;
            let name = |case: &Case| if has_sizes { output::bytes(case.size) } else { words(case.variant) };
            let header: Vec<_> = [corner].into_iter().chain(columns.iter().map(|(case, _)| name(case))).collect();
            let devices = group_by(columns.iter().flat_map(|(_, results)| results), |r| (r.process, r.device));
            let rows = devices.into_iter().map(|((process, id), results)| {
                let cells =
                    columns.iter().map(|(case, _)| cell(results.iter().map(|r| ***r).find(|r| r.case == *case)));
                [roster.device_label(process, id)].into_iter().chain(cells).collect()
            });
            text += &format!("\n\n{}", output::table(&header, 1, rows));
        }
    }
    text
}

/// A row for each case, with the median over devices and the extremes.
pub(super) fn summary(roster: &Roster, results: &[&Measurement]) -> String {
    let what = if results[0].other().is_some() { "pair" } else { "device" };
    let median = format!("Median of {}", output::counted(count_devices(results), "device"));
    let header = ["Variant", "Memory", "Size", &median, "Best", "Worst", &format!("Worst {what}"), "Lagging"];
    let cases = group_by(results.iter().copied(), |result| (result.case, roster.reach(result)));
    let rows = cases.into_iter().map(|((case, reach), results)| {
        let speed = |result: &Measurement| case.speed(result.spread.median, 1.0);
        let worst = results.iter().min_by(|a, b| speed(a).total_cmp(&speed(b))).expect("a group has a result");
        let overall = Spread::of(results.iter().map(|result| result.spread.median));
        let mut row = case_cells(&case).to_vec();
        row[0] += match reach {
            Some(Reach::SameDevice) => ", within a device",
            Some(Reach::SameCard) => ", within a card",
            _ => "",
        };
        row.extend([
            case.value(overall.median) + &percent(&overall),
            case.value(if case.is_time() { overall.min } else { overall.max }),
            format!("{}{}", mark(worst), case.value(worst.spread.median)),
            roster.label(worst),
            output::count(results.iter().filter(|result| result.lags).count() as u64),
        ]);
        row
    });
    output::table(&header, 2, rows)
}

/// The devices along both sides of one process's matrix.
pub(super) fn axis(cells: &[&Measurement]) -> IndexSet<Ustr> {
    cells.iter().map(|cell| cell.device).chain(cells.iter().filter_map(|cell| cell.other())).collect()
}

/// A matrix's figure, which has its unit only if that varies.
pub(super) fn matrix_figure(cell: &Measurement) -> String {
    if cell.case.is_time() { output::nanoseconds(cell.spread.median) } else { output::figure(cell.spread.median) }
}

/// The words for the device of a row and for that of a column.
pub(super) fn directions(case: &Case) -> [&'static str; 2] {
    match case.benchmark.as_str() {
        "peer_read" => ["reader", "from"],
        "peer_duplex" => ["between", "and"],
        _ => ["from", "to"],
    }
}

pub(super) fn matrix(roster: &Roster, cells: &[&Measurement]) -> String {
    let (axis, [row_word, column_word]) = (axis(cells), directions(&cells[0].case));
    let number = |id: &Ustr| roster.device(cells[0].process, *id).number;
    let by_pair: HashMap<_, _> = cells.iter().map(|cell| ((cell.device, cell.other()), *cell)).collect();
    let text = |cell: &&Measurement| {
        let spread = if axis.len() > MAX_DEVICE_COLUMNS { String::new() } else { percent(&cell.spread) };
        format!("{}{}{}{spread}", mark(cell), if cell.is_staged() { "*" } else { "" }, matrix_figure(cell))
    };
    let mut header = vec![row_word[..1].to_uppercase() + &row_word[1..]];
    header.extend(axis.iter().map(|id| format!("{column_word} {}", number(id))));
    let rows = axis.iter().map(|device| {
        let cells = axis.iter().map(|other| by_pair.get(&(*device, Some(*other))).map_or("-".into(), text));
        [number(device).to_string()].into_iter().chain(cells).collect()
    });
    let table = output::table(&header, 1, rows);
    if cells.iter().any(|cell| cell.is_staged()) { table + "\n* through the host" } else { table }
}

pub(super) fn words(name: Ustr) -> String {
    name.replace('_', " ")
}

fn case_cells(case: &Case) -> [String; 3] {
    [words(case.variant), case.memory.to_string(), output::bytes(case.size)]
}

fn cell(result: Option<&Measurement>) -> String {
    result.map_or("-".into(), |result| {
        format!("{}{}{}", mark(result), result.case.value(result.spread.median), percent(&result.spread))
    })
}

fn mark(result: &Measurement) -> &'static str {
    if result.lags { "! " } else { "" }
}

fn percent(spread: &Spread) -> String {
    let percent = if spread.median > 0.0 { 50.0 * (spread.p75 - spread.p25) / spread.median } else { 0.0 };
    format!(" {:>4}", format!("±{percent:.0}%"))
}
