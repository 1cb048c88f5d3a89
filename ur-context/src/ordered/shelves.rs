//! Waiting blocks, shelved by the power of two of their capacity, oldest first.

use std::collections::VecDeque;
use std::mem;

use super::Stamps;
use crate::context::ContextInner;
use crate::memory::Waiting;

/// How many of a shelf's newest blocks a request looks at, which bounds its time. A miss only costs memory for a while.
const SEARCH_DEPTH: usize = 64;
/// No block has a smaller capacity.
const SMALLEST: usize = 256;

type Shelf = VecDeque<(Waiting, Stamps)>;

#[derive(Default)]
pub(super) struct Shelves {
    shelves: Vec<Shelf>,
    blocks: usize,
}

#[inline]
fn shelf_of(bytes: usize) -> usize {
    (bytes.max(SMALLEST) / SMALLEST).ilog2() as usize
}

impl Shelves {
    pub(super) fn is_empty(&self) -> bool {
        self.blocks == 0
    }

    #[inline]
    pub(super) fn put(&mut self, context: &ContextInner, block: Waiting, stamps: Stamps) {
        let index = shelf_of(block.capacity());
        if index >= self.shelves.len() {
            self.shelves.resize_with(index + 1, Shelf::new);
        }
        let shelf = &mut self.shelves[index];
        self.blocks -= release_front(context, shelf);
        shelf.push_back((block, stamps));
        self.blocks += 1;
    }

    /// The newest block of about `size` bytes that is `usable`.
    #[inline]
    pub(super) fn take(
        &mut self,
        size: usize,
        usable: impl Fn(&Waiting, &Stamps) -> bool,
    ) -> Option<(Waiting, Stamps)> {
        // Rounding up may have put such a block on the next shelf.
        let found = self.shelves.iter_mut().skip(shelf_of(size)).take(2).find_map(|shelf| {
            let depth = shelf.iter().rev().take(SEARCH_DEPTH).position(|(block, stamps)| usable(block, stamps))?;
            if depth == 0 { shelf.pop_back() } else { shelf.remove(shelf.len() - 1 - depth) }
        })?;
        self.blocks -= 1;
        Some(found)
    }

    /// The smallest block that is `usable`, of all that wait.
    pub(super) fn take_smallest(&mut self, usable: impl Fn(&Waiting, &Stamps) -> bool) -> Option<(Waiting, Stamps)> {
        let found = self.shelves.iter_mut().find_map(|shelf| {
            let candidates = shelf.iter().enumerate().filter(|(_, (block, stamps))| usable(block, stamps));
            let (index, _) = candidates.min_by_key(|(_, (block, _))| block.capacity())?;
            shelf.remove(index)
        })?;
        self.blocks -= 1;
        Some(found)
    }

    /// Releases each shelf's oldest blocks, as far as they have retired.
    #[inline]
    pub(super) fn release_oldest(&mut self, context: &ContextInner) {
        if !self.is_empty() {
            self.blocks -= self.shelves.iter_mut().map(|shelf| release_front(context, shelf)).sum::<usize>();
        }
    }

    /// Releases every block that is `done`, and says whether there was one.
    pub(super) fn release_where(&mut self, context: &ContextInner, done: impl Fn(&Stamps) -> bool) -> bool {
        let before = self.blocks;
        for shelf in &mut self.shelves {
            for (block, stamps) in mem::take(shelf) {
                if done(&stamps) {
                    block.release(context);
                    self.blocks -= 1;
                } else {
                    shelf.push_back((block, stamps));
                }
            }
        }
        self.blocks < before
    }

    pub(super) fn stamps(&self) -> impl Iterator<Item = &Stamps> {
        self.shelves.iter().flatten().map(|(_, stamps)| stamps)
    }
}

#[inline]
fn release_front(context: &ContextInner, shelf: &mut Shelf) -> usize {
    let mut released = 0;
    while let Some((block, _)) = shelf.pop_front_if(|(_, stamps)| stamps.are_retired()) {
        block.release(context);
        released += 1;
    }
    released
}
