//! One self-contained page. Its script draws everything from JSON, which is the only place for the trace's text.

mod plan;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::history::History;
use super::holders::HolderId;
use super::map::Map;
use super::survey::{Moment, survey};
use super::tally::Ranking;
use crate::output::printable;

/// How many holders a moment lists.
const TOP: usize = 20;
/// The most bytes of the page that the holders' names take, and that their stacks take.
const MAX_TEXT_BYTES: usize = 1_500_000;

/// `page.js` has the same types.
#[derive(Serialize)]
struct Page<'a> {
    trace: &'a str,
    is_snapshot: bool,
    remarks: Vec<String>,
    holders: BTreeMap<HolderId, Holder>,
    places: Vec<Place>,
}

#[derive(Serialize)]
struct Holder {
    name: String,
    stack: Vec<String>,
}

#[derive(Serialize)]
struct Place {
    name: String,
    moments: Vec<Shown>,
    leaks: Holdings,
}

#[derive(Serialize)]
struct Shown {
    line: u64,
    nanoseconds: Option<u64>,
    steps: u64,
    reserved: Option<u64>,
    live: Holdings,
    is_peak: bool,
    /// The size that was asked for, and by whom.
    failure: Option<(u64, HolderId)>,
    map: Option<Map>,
}

#[derive(Serialize)]
struct Holdings {
    bytes: u64,
    blocks: u64,
    /// Each with its bytes and blocks.
    holders: Vec<(HolderId, u64, u64)>,
}

impl From<Ranking> for Holdings {
    fn from(Ranking { total, largest, .. }: Ranking) -> Self {
        let holders = largest.into_iter().map(|(holder, amount)| (holder, amount.bytes, amount.blocks)).collect();
        Self { bytes: total.bytes, blocks: total.blocks, holders }
    }
}

pub(super) fn render(trace: &str, history: &mut History) -> Result<String> {
    let places = places(history)?;
    let holders = holders(history, &places)?;
    let page = Page { trace, is_snapshot: history.is_snapshot, remarks: history.remarks(), holders, places };
    let (style, script) = (include_str!("page.css"), include_str!("page.js"));
    Ok(format!(include_str!("page.html"), style = style, script = script, data = script_json(&page)?))
}

/// JSON that cannot end its `script` element. A `<` can stand only in a string, where its escape means the same.
fn script_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?.replace('<', "\\u003c"))
}

fn places(history: &History) -> Result<Vec<Place>> {
    let plans = plan::moments(history)?;
    let mut moments = survey(history, &plans.iter().flatten().map(|(&at, &with_map)| (at, with_map)).collect(), TOP)?;
    let places = history.place_order().into_iter().map(|index| {
        let place = &history.places[index];
        let shown =
            plans[index].keys().filter_map(|position| moments.remove_entry(position)).map(|(position, moment)| {
                let Moment { line, nanoseconds, steps, reserved, ranking, map } = moment;
                let failure = place.failures.iter().find(|failure| failure.position == position);
                let failure = failure.map(|failure| (failure.size, failure.caller));
                Shown {
                    line,
                    nanoseconds,
                    steps,
                    reserved,
                    live: ranking.into(),
                    is_peak: position == place.peak,
                    failure,
                    map,
                }
            });
        Place { name: place.place.to_string(), moments: shown.collect(), leaks: place.leaks.rank(TOP).into() }
    });
    Ok(places.collect())
}

/// The holders that the page refers to, from the largest down for as long as there is room.
fn holders(history: &mut History, places: &[Place]) -> Result<BTreeMap<HolderId, Holder>> {
    let moments = || places.iter().flat_map(|place| &place.moments);
    let lists = moments().map(|moment| &moment.live).chain(places.iter().map(|place| &place.leaks));
    let listed = lists.flat_map(|list| &list.holders).map(|&(holder, bytes, _)| (holder, bytes));
    let callers = moments().filter_map(|moment| moment.failure).map(|(size, caller)| (caller, size));
    let mapped = moments().flat_map(|moment| &moment.map).flat_map(|map| &map.blocks).map(|piece| (piece.of, 0));
    let mut by_size: Vec<_> = listed.chain(callers).chain(mapped).collect();
    by_size.sort_unstable_by_key(|&(holder, bytes)| (Reverse(bytes), holder));

    let (mut holders, mut name_bytes, mut stack_bytes) = (BTreeMap::new(), 0, 0);
    for (id, _) in by_size {
        if name_bytes > MAX_TEXT_BYTES || holders.contains_key(&id) {
            continue;
        }
        let mut holder = Holder { name: printable(history.holders.name(id).1), stack: Vec::new() };
        name_bytes += script_json(&(id, &holder))?.len();
        if let Some(stack) = history.holders.stack(id).filter(|_| stack_bytes < MAX_TEXT_BYTES) {
            let frames = history.holders.describe(stack, &history.stacks);
            holder.stack = frames.iter().take(200).map(|frame| printable(frame)).collect();
            stack_bytes += script_json(&holder.stack)?.len();
        }
        holders.insert(id, holder);
    }
    Ok(holders)
}
