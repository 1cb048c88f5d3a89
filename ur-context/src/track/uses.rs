//! The commands that may still touch some memory, by byte range.
//!
//! The parts do not overlap, and bytes in no part have no unfinished use. A call takes logarithmic time, plus that for
//! the parts within its range.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::timeline::Stamps;

/// Parts whose commands have finished are dropped when there are this many, and then whenever their number doubles.
const FIRST_PRUNING: usize = 32;

/// What a command does to some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Touch {
    Read,
    Write,
}

#[derive(Default)]
pub(crate) struct Uses {
    /// By first byte.
    parts: BTreeMap<usize, Part>,
    /// How many parts were left at the last pruning.
    survivors: usize,
}

#[derive(Clone, Default)]
struct Part {
    end: usize,
    writes: Stamps,
    reads: Stamps,
}

impl Uses {
    /// Adds to `after` the commands that must finish before these bytes can be touched in this way.
    pub(crate) fn add_conflicts(&self, range: &Range<usize>, touch: Touch, after: &mut Stamps) {
        let before_end = self.parts.range(..range.end).rev();
        for (_, part) in before_end.take_while(|(_, part)| part.end > range.start && !range.is_empty()) {
            after.merge(&part.writes);
            if touch == Touch::Write {
                after.merge(&part.reads);
            }
        }
    }

    /// Every command that may still touch any of the memory.
    pub(crate) fn all(&self) -> Stamps {
        let mut all = Stamps::default();
        self.add_conflicts(&(0..usize::MAX), Touch::Write, &mut all);
        all
    }

    /// Notes a use, beside those that these bytes already have.
    pub(crate) fn add(&mut self, range: &Range<usize>, touch: Touch, stamps: &Stamps) {
        self.split_at(range.start);
        self.split_at(range.end);
        let mut start = range.start;
        while start < range.end {
            let gap_end = self.parts.range(start..range.end).next().map_or(range.end, |(&next, _)| next);
            let part = self.parts.entry(start).or_insert_with(|| Part { end: gap_end, ..Part::default() });
            match touch {
                Touch::Read => part.reads.merge(stamps),
                Touch::Write => part.writes.merge(stamps),
            }
            start = part.end;
        }
        self.prune();
    }

    /// Notes a write that follows all its [conflicts](Self::add_conflicts), and so stands for them from now on.
    pub(crate) fn supersede(&mut self, range: &Range<usize>, stamps: &Stamps) {
        self.split_at(range.start);
        self.split_at(range.end);
        self.parts.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.add(range, Touch::Write, stamps);
    }

    /// Makes sure that no part has bytes on both sides of `at`.
    fn split_at(&mut self, at: usize) {
        if let Some((_, part)) = self.parts.range_mut(..at).next_back().filter(|(_, part)| part.end > at) {
            let rest = part.clone();
            part.end = at;
            self.parts.insert(at, rest);
        }
    }

    fn prune(&mut self) {
        if self.parts.len() >= FIRST_PRUNING.max(2 * self.survivors) {
            self.parts.retain(|_, part| !(part.writes.are_settled() && part.reads.are_retired()));
            self.survivors = self.parts.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timeline::{Stamp, Timeline};

    #[test]
    fn conflicts_are_those_of_a_list_of_each_bytes_uses() {
        const SIZE: usize = 120;
        for seed in 0..20 {
            let (mut random, mut uses) = (fastrand::Rng::with_seed(seed), Uses::default());
            let mut model: Vec<Vec<(u64, Touch)>> = vec![Vec::new(); SIZE];
            for _ in 0..200 {
                let start = random.usize(..SIZE);
                let range = start..SIZE.min(start + random.usize(..12));
                let touch = if random.bool() { Touch::Read } else { Touch::Write };

                let mut after = Stamps::default();
                uses.add_conflicts(&range, touch, &mut after);

                let conflicts = |&&(_, earlier): &&(u64, Touch)| touch == Touch::Write || earlier == Touch::Write;
                let expected = model[range.clone()].iter().flatten().filter(conflicts).map(|&(id, _)| id);
                let found = after.iter().map(|stamp| stamp.timeline().id());
                assert_eq!(found.collect::<std::collections::BTreeSet<_>>(), expected.collect(), "seed {seed}");

                let timeline = Timeline::of_one(Box::default());
                let stamps = Stamp::new(&timeline, 1).into();
                if touch == Touch::Write && random.bool() {
                    uses.supersede(&range, &stamps);
                    model[range.clone()].iter_mut().for_each(Vec::clear);
                } else {
                    uses.add(&range, touch, &stamps);
                }
                model[range].iter_mut().for_each(|byte| byte.push((timeline.id(), touch)));
            }
        }
    }
}
