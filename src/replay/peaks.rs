//! The most bytes that a run of steps has live, in each place and in all together.

use std::collections::BTreeMap;

use crate::trace::{Place, Step};

#[derive(Clone, Copy, Default)]
struct Gauge {
    live: u64,
    peak: u64,
}

#[derive(Default)]
pub(super) struct Peaks {
    total: Gauge,
    places: BTreeMap<Place, Gauge>,
    place_of_slot: Vec<Place>,
}

impl Peaks {
    pub(super) fn record(&mut self, step: &Step) {
        let slot = step.slot as usize;
        self.place_of_slot.resize(self.place_of_slot.len().max(slot + 1), Place::default());
        self.place_of_slot[slot] = step.place.unwrap_or(self.place_of_slot[slot]);
        for gauge in [&mut self.total, self.places.entry(self.place_of_slot[slot]).or_default()] {
            gauge.live = if step.place.is_some() { gauge.live + step.size } else { gauge.live - step.size };
            gauge.peak = gauge.peak.max(gauge.live);
        }
    }

    pub(super) fn total(&self) -> u64 {
        self.total.peak
    }

    pub(super) fn of(&self, place: Place) -> u64 {
        self.places.get(&place).map_or(0, |gauge| gauge.peak)
    }

    pub(super) fn by_place(&self) -> BTreeMap<Place, u64> {
        self.places.iter().map(|(&place, gauge)| (place, gauge.peak)).collect()
    }
}
