//! Chooses the moments that a page shows, so that its size and the time to make it are bounded.

use std::collections::BTreeMap;

use anyhow::Result;
use indexmap::IndexSet;

use crate::explain::history::{History, PlaceHistory};
use crate::explain::journal::Action;
use crate::explain::map::MAX_PIECES;

/// The most stretches into which one place's steps are cut, and all places' together.
const MAX_STRETCHES: u64 = 600;
const MAX_STRETCHES_IN_PAGE: u64 = 1800;
/// The most pieces of all maps, at up to 60 bytes each.
const MAX_PIECES_IN_PAGE: u64 = 200_000;
/// The most blocks and segments that all maps are made from.
const MAX_MAP_WORK: u64 = 40_000_000;

/// For each place, the positions to look at, and whether each gets a map.
pub(super) fn moments(history: &History) -> Result<Vec<BTreeMap<u64, bool>>> {
    let shares = history.places.len().max(1) as u64;
    let highest = highest_of_stretches(history, MAX_STRETCHES.min(MAX_STRETCHES_IN_PAGE / shares))?;
    let plans = history.places.iter().zip(highest).map(|(place, highest)| {
        let failures: Vec<_> = place.failures.iter().map(|failure| failure.position).collect();
        let maps = affordable_maps(place, shares);
        let mut mapped = IndexSet::from([place.peak]);
        mapped.extend(failures.iter().take(maps.div_ceil(2)).chain([&place.last]));
        let spacing = highest.len().div_ceil(maps.saturating_sub(mapped.len()).max(1)).max(1);
        mapped.extend(highest.iter().step_by(spacing).chain(&failures));
        mapped.truncate(maps);
        let all = highest.iter().chain(&failures).chain([&place.peak, &place.last]);
        all.map(|position| (*position, mapped.contains(position))).collect()
    });
    Ok(plans.collect())
}

/// At least one.
fn affordable_maps(place: &PlaceHistory, shares: u64) -> usize {
    let work = (place.most_blocks + place.most_segments).max(1);
    // A block outside the recorded segments may make a range of its own.
    let pieces = place.most_blocks.min(MAX_PIECES) + work.min(MAX_PIECES);
    (MAX_PIECES_IN_PAGE / pieces).min(MAX_MAP_WORK / work).div_euclid(shares).max(1) as usize
}

/// For each place, where the most bytes are live in each stretch of its steps, so that no peak is lost.
fn highest_of_stretches(history: &History, stretches: u64) -> Result<Vec<Vec<u64>>> {
    #[derive(Clone, Default)]
    struct Search {
        steps: u64,
        live: u64,
        highest: u64,
        positions: Vec<u64>,
    }
    let mut searches = vec![Search::default(); history.places.len()];
    history.journal.play("choosing moments", |position, change| {
        let place = usize::from(change.place);
        let search = &mut searches[place];
        match change.action {
            Action::Allocate => search.live += change.size,
            Action::Free => search.live -= change.size,
            _ => return,
        }
        let is_new_stretch = search.steps.is_multiple_of(history.places[place].steps.div_ceil(stretches));
        search.steps += 1;
        if is_new_stretch || search.live > search.highest {
            search.positions.truncate(search.positions.len() - usize::from(!is_new_stretch));
            search.positions.push(position);
            search.highest = search.live;
        }
    })?;
    Ok(searches.into_iter().map(|search| search.positions).collect())
}
