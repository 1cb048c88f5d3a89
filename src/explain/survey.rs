//! Plays the journal, and looks at the memory at chosen positions.

use std::collections::BTreeMap;

use anyhow::Result;

use super::history::History;
use super::holders::HolderId;
use super::journal::{Action, Change};
use super::map::Map;
use super::tally::{Ranking, Tally};
use crate::trace::Segments;

/// The memory of one place just after one of its changes.
pub(super) struct Moment {
    pub(super) line: u64,
    pub(super) nanoseconds: Option<u64>,
    /// How many allocations and frees the place has had.
    pub(super) steps: u64,
    pub(super) reserved: Option<u64>,
    pub(super) ranking: Ranking,
    pub(super) map: Option<Map>,
}

#[derive(Default)]
struct Memory {
    steps: u64,
    tally: Tally,
    segments: Segments,
    /// The size and holder of each block, by its address. Kept only for maps.
    blocks: Option<BTreeMap<u64, (u64, HolderId)>>,
}

/// The moments at the `wanted` positions, each with its `top` holders, and with a map where the position has `true`.
pub(super) fn survey(history: &History, wanted: &BTreeMap<u64, bool>, top: usize) -> Result<BTreeMap<u64, Moment>> {
    let has_maps = wanted.values().any(|&with_map| with_map);
    let empty = |_| Memory { blocks: has_maps.then(BTreeMap::new), ..Memory::default() };
    let mut memories: Vec<_> = history.places.iter().map(empty).collect();
    let (mut wanted, mut moments) = (wanted.iter().peekable(), BTreeMap::new());
    history.journal.play("finding holders", |position, change| {
        let place = usize::from(change.place);
        let memory = &mut memories[place];
        memory.apply(change);
        let Some((_, &with_map)) = wanted.next_if(|&(&next, _)| next == position) else { return };
        let blocks = memory.blocks.as_ref().filter(|_| with_map);
        let moment = Moment {
            line: change.line,
            nanoseconds: history.has_times.then_some(change.nanoseconds),
            steps: memory.steps,
            reserved: history.places[place].peak_reserved.map(|_| memory.segments.bytes()),
            ranking: memory.tally.rank(top),
            map: blocks.map(|blocks| Map::new(&memory.segments, blocks)),
        };
        moments.insert(position, moment);
    })?;
    Ok(moments)
}

impl Memory {
    fn apply(&mut self, &Change { action, address, size, holder, .. }: &Change) {
        self.steps += u64::from(matches!(action, Action::Allocate | Action::Free));
        match action {
            Action::Allocate | Action::Adopt => {
                self.tally.add(holder, size);
                if let Some(blocks) = &mut self.blocks {
                    blocks.insert(address, (size, holder));
                }
            }
            Action::Free | Action::Disown => {
                self.tally.remove(holder, size);
                if let Some(blocks) = &mut self.blocks {
                    blocks.remove(&address);
                }
            }
            Action::Reserve => self.segments.add(address, size),
            Action::Release => self.segments.release(address, size),
            Action::Fail => {}
        }
    }
}
