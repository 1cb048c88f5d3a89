//! What `explain` found, as JSON and as text.

use anyhow::Result;
use indexmap::IndexSet;
use serde::Serialize;

use super::history::{FailedRequest, History};
use super::holders::{Holders, NamedBy};
use super::survey::{Moment, survey};
use super::tally::{Amount, Ranking};
use crate::output::{self, bytes, count, counted, printable};
use crate::trace::{StackId, Totals};

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) trace: String,
    is_snapshot: bool,
    #[serde(flatten)]
    totals: Totals,
    other_lines: u64,
    pub(super) remarks: Vec<String>,
    places: Vec<PlaceReport>,
    /// The frames of each stack that a holder or a failure refers to.
    stacks: Vec<Vec<String>>,
}

#[derive(Serialize)]
struct PlaceReport {
    place: String,
    peak_reserved: Option<u64>,
    peak: State,
    failures: Vec<Failure>,
    leaks: Holdings,
}

/// The memory of a place at one line.
#[derive(Serialize)]
struct State {
    line: u64,
    nanoseconds: Option<u64>,
    reserved: Option<u64>,
    #[serde(flatten)]
    live: Holdings,
}

#[derive(Serialize)]
struct Failure {
    size: u64,
    call_site: Option<String>,
    stack: Option<usize>,
    thread: Option<u64>,
    queue: Option<u64>,
    #[serde(flatten)]
    state: State,
}

#[derive(PartialEq, Serialize)]
struct Holdings {
    #[serde(flatten)]
    total: Amount,
    holders: Vec<Holder>,
    other_holders: usize,
}

#[derive(PartialEq, Serialize)]
struct Holder {
    name: String,
    named_by: NamedBy,
    #[serde(flatten)]
    amount: Amount,
    stack: Option<usize>,
}

/// Puts names to holders, and numbers the stacks that the report refers to.
struct Names<'a> {
    holders: &'a Holders,
    stacks: IndexSet<StackId>,
}

impl Report {
    pub(super) fn new(trace: String, history: &mut History, top: usize) -> Result<Self> {
        let failures = history.places.iter().flat_map(|place| &place.failures).map(|failure| failure.position);
        let wanted = history.places.iter().map(|place| place.peak).chain(failures).map(|position| (position, false));
        let moments = survey(history, &wanted.collect(), top)?;
        let mut names = Names { holders: &history.holders, stacks: IndexSet::new() };
        let places = history.place_order().into_iter().map(|index| &history.places[index]).map(|place| PlaceReport {
            place: place.place.to_string(),
            peak_reserved: place.peak_reserved,
            peak: names.state(&moments[&place.peak]),
            failures: place.failures.iter().map(|failed| names.failure(failed, &moments[&failed.position])).collect(),
            leaks: names.holdings(&place.leaks.rank(top)),
        });
        let places = places.collect();
        let stacks = names.stacks.into_iter().map(|stack| history.holders.describe(stack, &history.stacks)).collect();
        let (is_snapshot, totals, other_lines) =
            (history.is_snapshot, history.totals.clone(), history.notes.other_lines);
        Ok(Self { trace, is_snapshot, totals, other_lines, remarks: history.remarks(), places, stacks })
    }

    pub(super) fn text(&self) -> String {
        let Totals { rows, allocations, frees, .. } = self.totals;
        let (rows, allocations, frees) = (count(rows), count(allocations), count(frees));
        let mut parts =
            vec![format!("Trace: {}\nRows:  {rows} ({allocations} allocations, {frees} frees)", self.trace)];
        for PlaceReport { place, peak, failures, leaks, .. } in &self.places {
            parts.push(format!("{place}, peak {}: {}{}", self.when(peak), peak.summary(), peak.live.table()));
            let mut before = &peak.live;
            for failure in failures {
                let state = &failure.state;
                let table = if state.live == *before && !before.holders.is_empty() {
                    "\nThe holders are as above.".into()
                } else {
                    state.live.table()
                };
                let (when, request) = (self.when(state), failure.request());
                parts.push(format!("{place}, failure {when}: {request}\nAt that time: {}{table}", state.summary()));
                before = &state.live;
            }
            let title = if self.is_snapshot { "live when the snapshot was taken" } else { "leaks" };
            let total = if leaks.total.blocks == 0 { "none".into() } else { leaks.summary() };
            parts.push(format!("{place}, {title}: {total}{}", leaks.table()));
        }
        if self.stacks.is_empty() && !self.places.is_empty() && !self.is_snapshot {
            parts
                .push("For call sites, record with ZECTX_TRACE_DETAIL=stacks, or =python for a Python program.".into());
        }
        parts.join("\n\n")
    }

    fn when(&self, state: &State) -> String {
        let time = state.nanoseconds.map(|time| format!(", after {}", output::nanoseconds(time as f64)));
        format!("{} {}{}", if self.is_snapshot { "at event" } else { "on line" }, state.line, time.unwrap_or_default())
    }
}

impl Names<'_> {
    fn stack(&mut self, stack: Option<StackId>) -> Option<usize> {
        stack.map(|stack| self.stacks.insert_full(stack).0)
    }

    fn holdings(&mut self, ranking: &Ranking) -> Holdings {
        let holders = ranking.largest.iter().map(|&(holder, amount)| {
            let (named_by, name) = self.holders.name(holder);
            Holder { name: name.into(), named_by, amount, stack: self.stack(self.holders.stack(holder)) }
        });
        Holdings { total: ranking.total, holders: holders.collect(), other_holders: ranking.other_holders }
    }

    fn state(&mut self, moment: &Moment) -> State {
        let Moment { line, nanoseconds, reserved, .. } = *moment;
        State { line, nanoseconds, reserved, live: self.holdings(&moment.ranking) }
    }

    fn failure(&mut self, &FailedRequest { size, caller, detail, .. }: &FailedRequest, moment: &Moment) -> Failure {
        let (named_by, name) = self.holders.name(caller);
        let call_site = (named_by == NamedBy::CallSite).then(|| name.into());
        let (thread, queue) = (detail.thread, detail.queue);
        Failure { size, call_site, stack: self.stack(detail.stack), thread, queue, state: self.state(moment) }
    }
}

impl Failure {
    fn request(&self) -> String {
        let mut text = format!("{} asked for", bytes(self.size));
        text.extend(self.call_site.as_ref().map(|site| format!(" by {}", printable(site))));
        text.extend(self.thread.map(|thread| format!(", on thread {thread}")));
        text.extend(self.queue.map(|queue| format!(", for queue {queue}")));
        text
    }
}

impl State {
    fn summary(&self) -> String {
        self.live.summary()
            + &self.reserved.map(|reserved| format!(", of {} reserved", bytes(reserved))).unwrap_or_default()
    }
}

impl Holdings {
    fn summary(&self) -> String {
        format!("{} in {}", bytes(self.total.bytes), counted(self.total.blocks as usize, "block"))
    }

    /// The holders, each line after a line end. Names come last, since they may be long.
    fn table(&self) -> String {
        let line =
            |size: &str, share: &str, blocks: &str, name: &str| format!("\n{size:>12}{share:>7}{blocks:>11}  {name}");
        let row = |amount: Amount, name: &str| {
            let share = format!("{:.0}%", 100.0 * amount.bytes as f64 / self.total.bytes as f64);
            line(&bytes(amount.bytes), &share, &count(amount.blocks), &printable(name))
        };
        let mut text = if self.holders.is_empty() { String::new() } else { line("Size", "Share", "Blocks", "Holder") };
        let mut rest = self.total;
        for Holder { name, amount, .. } in &self.holders {
            text += &row(*amount, name);
            rest = Amount { bytes: rest.bytes.saturating_sub(amount.bytes), blocks: rest.blocks - amount.blocks };
        }
        text.extend(
            (self.other_holders != 0).then(|| row(rest, &format!("({})", counted(self.other_holders, "other holder")))),
        );
        text
    }
}
