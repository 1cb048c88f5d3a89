//! Who holds a block: its label, or else its call site, or else the class of its size.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::Serialize;

use super::sites::{Sites, shortened};
use crate::output::bytes;
use crate::trace::{StackId, Stacks};

/// Labels after this many distinct ones share one holder.
const MAX_LABELS: usize = 100_000;

/// Counts the holders in the order of their first appearance.
pub(super) type HolderId = u32;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum NamedBy {
    Label,
    CallSite,
    Size,
}

#[derive(Default)]
pub(super) struct Holders {
    /// The size and stack of each holder's largest block that has a stack.
    all: IndexMap<(NamedBy, String), Option<(u64, StackId)>, RandomState>,
    of_stack: HashMap<StackId, Option<HolderId>>,
    of_size_class: HashMap<u32, HolderId>,
    labels: usize,
    has_further_labels: bool,
    sites: Sites,
}

impl Holders {
    /// The holder of a block that has no label.
    pub(super) fn of_block(&mut self, size: u64, stack: Option<StackId>, stacks: &Stacks) -> HolderId {
        let holder = stack.and_then(|stack| self.of_stack(stack, stacks)).unwrap_or_else(|| self.of_size(size));
        self.note_block(holder, size, stack);
        holder
    }

    pub(super) fn of_label(&mut self, text: &str, size: u64, stack: Option<StackId>) -> HolderId {
        let mut key = (NamedBy::Label, shortened(if text.is_empty() { "(empty label)" } else { text }));
        if !self.all.contains_key(&key) {
            if self.labels < MAX_LABELS {
                self.labels += 1;
            } else {
                (key.1, self.has_further_labels) = ("(further labels)".into(), true);
            }
        }
        let holder = self.intern(key);
        self.note_block(holder, size, stack);
        holder
    }

    pub(super) fn name(&self, holder: HolderId) -> (NamedBy, &str) {
        let ((named_by, name), _) = self.all.get_index(holder as usize).expect("holders are never removed");
        (*named_by, name)
    }

    /// The stack of the holder's largest block.
    pub(super) fn stack(&self, holder: HolderId) -> Option<StackId> {
        self.all[holder as usize].map(|(_, stack)| stack)
    }

    pub(super) fn describe(&mut self, stack: StackId, stacks: &Stacks) -> Vec<String> {
        self.sites.describe(stack, stacks)
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        let labels = format!("the labels after the first {MAX_LABELS} are counted together");
        self.sites.remarks().into_iter().chain(self.has_further_labels.then_some(labels)).collect()
    }

    fn of_stack(&mut self, stack: StackId, stacks: &Stacks) -> Option<HolderId> {
        if let Some(&known) = self.of_stack.get(&stack) {
            return known;
        }
        let holder = self.sites.call_site(stack, stacks).map(|site| self.intern((NamedBy::CallSite, site)));
        self.of_stack.insert(stack, holder);
        holder
    }

    /// A class goes up to and including a power of two.
    fn of_size(&mut self, size: u64) -> HolderId {
        let class = (size - 1).max(1).ilog2().max(9);
        if let Some(&known) = self.of_size_class.get(&class) {
            return known;
        }
        let name = match class {
            9 => "blocks up to 1 KiB".into(),
            63 => "blocks over 8 EiB".into(),
            _ => format!("blocks over {} up to {}", bytes(1 << class), bytes(2 << class)),
        };
        let holder = self.intern((NamedBy::Size, name));
        self.of_size_class.insert(class, holder);
        holder
    }

    fn intern(&mut self, key: (NamedBy, String)) -> HolderId {
        let entry = self.all.entry(key);
        let holder = entry.index() as HolderId;
        entry.or_default();
        holder
    }

    fn note_block(&mut self, holder: HolderId, size: u64, stack: Option<StackId>) {
        let largest = &mut self.all[holder as usize];
        if let Some(stack) = stack.filter(|_| largest.is_none_or(|(largest, _)| size > largest)) {
            *largest = Some((size, stack));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_class_includes_its_upper_end() {
        let mut holders = Holders::default();
        for (size, name) in [
            (1, "blocks up to 1 KiB"),
            (1024, "blocks up to 1 KiB"),
            (1025, "blocks over 1 KiB up to 2 KiB"),
            (4 << 20, "blocks over 2 MiB up to 4 MiB"),
            (u64::MAX, "blocks over 8 EiB"),
        ] {
            let holder = holders.of_size(size);
            assert_eq!(holders.name(holder).1, name);
        }
    }

    #[test]
    fn labels_past_the_limit_share_a_holder_and_the_earlier_ones_keep_theirs() {
        let mut holders = Holders { labels: MAX_LABELS - 1, ..Holders::default() };

        let found = ["a", "b", "c", "a"].map(|label| holders.of_label(label, 1, None));

        assert_eq!(found, [0, 1, 1, 0]);
        assert!(holders.remarks()[0].contains("counted together"));
    }
}
