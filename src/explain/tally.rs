//! How much each holder has.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;

use super::holders::HolderId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(super) struct Amount {
    pub(super) bytes: u64,
    pub(super) blocks: u64,
}

impl Amount {
    /// Saturates, since the leaks of contexts that follow each other have no bound.
    pub(super) fn add(&mut self, size: u64) {
        (self.bytes, self.blocks) = (self.bytes.saturating_add(size), self.blocks + 1);
    }

    pub(super) fn remove(&mut self, size: u64) {
        (self.bytes, self.blocks) = (self.bytes - size, self.blocks - 1);
    }
}

#[derive(Default)]
pub(super) struct Tally {
    /// Only holders that have something.
    amounts: HashMap<HolderId, Amount>,
    total: Amount,
}

/// The largest holders, largest first, and the sums over all.
#[derive(Clone)]
pub(super) struct Ranking {
    pub(super) total: Amount,
    pub(super) largest: Vec<(HolderId, Amount)>,
    pub(super) other_holders: usize,
}

impl Tally {
    pub(super) fn add(&mut self, holder: HolderId, size: u64) {
        self.amounts.entry(holder).or_default().add(size);
        self.total.add(size);
    }

    pub(super) fn remove(&mut self, holder: HolderId, size: u64) {
        let amount = self.amounts.get_mut(&holder).expect("a block leaves the holder that has it");
        amount.remove(size);
        if amount.blocks == 0 {
            self.amounts.remove(&holder);
        }
        self.total.remove(size);
    }

    /// Of equal holders, the one that appeared first in the trace comes first.
    pub(super) fn rank(&self, top: usize) -> Ranking {
        let order = |&(holder, amount): &(HolderId, Amount)| (Reverse(amount.bytes), holder);
        let mut all: Vec<_> = self.amounts.iter().map(|(&holder, &amount)| (holder, amount)).collect();
        if all.len() > top {
            all.select_nth_unstable_by_key(top, order);
        }
        let mut largest = all[..top.min(all.len())].to_vec();
        largest.sort_unstable_by_key(order);
        Ranking { total: self.total, other_holders: all.len() - largest.len(), largest }
    }
}
