//! The blocks that have stamps: those that wait, and those lent to a next owner who inherited the stamps.
//!
//! A loop that frees a block and takes it again is the common case, so the block touched last has a place of its own.
//! It changes state there without moving, and without its stamps being cloned.

use std::collections::HashMap;
use std::mem;
use std::ptr::NonNull;

use super::Stamps;
use super::shelves::Shelves;
use crate::context::ContextInner;
use crate::memory::Waiting;

#[derive(Default)]
pub(super) struct Blocks {
    last: Last,
    last_stamps: Stamps,
    shelves: Shelves,
    /// By address.
    lent: HashMap<usize, Stamps>,
}

#[derive(Default)]
enum Last {
    #[default]
    None,
    Waiting(Waiting),
    Lent(usize),
}

impl Blocks {
    #[inline]
    pub(super) fn any_waits(&self) -> bool {
        matches!(self.last, Last::Waiting(_)) || !self.shelves.is_empty()
    }

    /// Keeps a block until what it inherited, and what `add_uses` adds to that, has retired.
    #[inline(always)]
    pub(super) fn put(&mut self, context: &ContextInner, block: Waiting, add_uses: impl FnOnce(&mut Stamps)) {
        let address = block.as_ptr().addr().get();
        if !matches!(self.last, Last::Lent(last) if last == address) {
            self.vacate(context);
            if block.was_revived() {
                self.last_stamps = self.lent.remove(&address).unwrap_or_default();
            }
        }
        add_uses(&mut self.last_stamps);
        if self.last_stamps.are_retired() {
            (self.last, self.last_stamps) = Default::default();
            block.release(context);
        } else {
            self.last = Last::Waiting(block);
        }
    }

    /// Lends out a waiting block that is `usable`. On a miss, blocks that are known to be done go back to the pools.
    #[inline(always)]
    pub(super) fn lend(
        &mut self,
        context: &ContextInner,
        size: usize,
        usable: impl Fn(&Waiting, &Stamps) -> bool,
    ) -> Option<NonNull<u8>> {
        let block = match mem::take(&mut self.last) {
            Last::Waiting(block) if usable(&block, &self.last_stamps) => block,
            other => {
                self.last = other;
                self.vacate(context);
                let found = self.shelves.take(size, usable);
                if found.is_none() {
                    self.shelves.release_oldest(context);
                }
                let block;
                (block, self.last_stamps) = found?;
                block
            }
        };
        Some(self.revive(context, block, size))
    }

    /// Lends out the smallest waiting block that is `usable`, however long the search takes.
    pub(super) fn lend_smallest(
        &mut self,
        context: &ContextInner,
        size: usize,
        usable: impl Fn(&Waiting, &Stamps) -> bool,
    ) -> Option<NonNull<u8>> {
        let block;
        (block, self.last_stamps) = self.waiting(context).take_smallest(usable)?;
        Some(self.revive(context, block, size))
    }

    /// For the block whose stamps are `last_stamps`.
    #[inline(always)]
    fn revive(&mut self, context: &ContextInner, block: Waiting, size: usize) -> NonNull<u8> {
        let pointer = block.revive(context, size);
        self.last = Last::Lent(pointer.addr().get());
        pointer
    }

    /// Hands a lent block's stamps over to an owner who tracks them from now on.
    pub(super) fn take_inherited(&mut self, address: usize) -> Stamps {
        if matches!(self.last, Last::Lent(last) if last == address) {
            self.last = Last::None;
            return mem::take(&mut self.last_stamps);
        }
        self.lent.remove(&address).unwrap_or_default()
    }

    /// Every waiting block.
    pub(super) fn waiting(&mut self, context: &ContextInner) -> &mut Shelves {
        self.vacate(context);
        &mut self.shelves
    }

    fn vacate(&mut self, context: &ContextInner) {
        match mem::take(&mut self.last) {
            Last::None => {}
            Last::Waiting(block) => self.shelves.put(context, block, mem::take(&mut self.last_stamps)),
            Last::Lent(address) => _ = self.lent.insert(address, mem::take(&mut self.last_stamps)),
        }
    }
}
