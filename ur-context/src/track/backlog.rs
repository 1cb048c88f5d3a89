//! The releases that await one timeline.
//!
//! They are kept by the power of two of their size, so that a request finds a block, and then by number, so that the
//! finished ones are found without looking at the others. One that awaits several timelines is in one backlog at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::memory::Waiting;
use crate::timeline::{Stamps, Timeline};

/// How many of a bin's newest blocks a request looks at, which bounds its time. A miss only costs memory for a while.
const SEARCH_DEPTH: usize = 64;
/// No block has a smaller capacity.
const SMALLEST: usize = 256;

pub(super) enum Item {
    Block(Waiting),
    /// Dropping it destroys a driver object.
    Object(#[expect(dead_code, reason = "it is kept only to be dropped later")] Box<dyn Send>),
}

/// Something to release, and the work that may still use it.
pub(super) struct Release {
    pub(super) item: Item,
    pub(super) stamps: Stamps,
}

pub(super) struct Backlog {
    timeline: Arc<Timeline>,
    /// Objects are in the first bin.
    bins: Vec<VecDeque<(u64, Release)>>,
    len: usize,
    /// No release here awaits this command, or an earlier one.
    cleared_through: u64,
}

#[inline]
fn bin_of(bytes: usize) -> usize {
    1 + (bytes.max(SMALLEST) / SMALLEST).ilog2() as usize
}

impl Release {
    fn block(&self) -> Option<&Waiting> {
        match &self.item {
            Item::Block(block) => Some(block),
            Item::Object(_) => None,
        }
    }
}

impl Backlog {
    pub(super) fn new(timeline: &Arc<Timeline>) -> Self {
        Self { timeline: Arc::clone(timeline), bins: Vec::new(), len: 0, cleared_through: 0 }
    }

    pub(super) fn timeline(&self) -> &Arc<Timeline> {
        &self.timeline
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The last command that anything here awaits.
    pub(super) fn last_awaited(&self) -> u64 {
        self.bins.iter().filter_map(VecDeque::back).map(|&(number, _)| number).max().unwrap_or(0)
    }

    /// Adds a release that awaits this command, which has not retired.
    pub(super) fn push(&mut self, number: u64, release: Release) {
        let index = release.block().map_or(0, |block| bin_of(block.capacity()));
        if index >= self.bins.len() {
            self.bins.resize_with(index + 1, VecDeque::new);
        }
        let bin = &mut self.bins[index];
        match bin.back() {
            Some(&(last, _)) if last > number => {
                bin.insert(bin.partition_point(|&(at, _)| at <= number), (number, release))
            }
            _ => bin.push_back((number, release)),
        }
        self.len += 1;
    }

    /// Gives `take` each release whose command on this timeline has retired.
    pub(super) fn take_retired(&mut self, mut take: impl FnMut(Release)) {
        let retired = self.timeline.retired();
        if retired > self.cleared_through {
            self.cleared_through = retired;
            for bin in &mut self.bins {
                while let Some((_, release)) = bin.pop_front_if(|(number, _)| *number <= retired) {
                    self.len -= 1;
                    take(release);
                }
            }
        }
    }

    /// The newest block of about `size` bytes that is `usable`.
    #[inline]
    pub(super) fn take_like(&mut self, size: usize, usable: impl Fn(&Waiting, &Stamps) -> bool) -> Option<Release> {
        let is_usable = |(_, release): &(u64, Release)| release.block().is_some_and(|it| usable(it, &release.stamps));
        // Rounding up may have put such a block in the next bin.
        let (_, found) = self.bins.iter_mut().skip(bin_of(size)).take(2).find_map(|bin| {
            let depth = bin.iter().rev().take(SEARCH_DEPTH).position(is_usable)?;
            bin.remove(bin.len() - 1 - depth)
        })?;
        self.len -= 1;
        Some(found)
    }

    /// The smallest block that is `usable`, however long the search takes.
    pub(super) fn take_smallest(&mut self, usable: impl Fn(&Waiting, &Stamps) -> bool) -> Option<Release> {
        let capacity =
            |release: &Release| release.block().filter(|it| usable(it, &release.stamps)).map(Waiting::capacity);
        let (_, found) = self.bins.iter_mut().find_map(|bin| {
            let candidates =
                bin.iter().enumerate().filter_map(|(index, (_, release))| Some((capacity(release)?, index)));
            let (_, index) = candidates.min()?;
            bin.remove(index)
        })?;
        self.len -= 1;
        Some(found)
    }

    pub(super) fn into_releases(self) -> impl Iterator<Item = Release> {
        self.bins.into_iter().flatten().map(|(_, release)| release)
    }
}
