//! The part of a pool's slabs that its lock guards: which blocks each slab still has to lend.
//!
//! A slab in use has lent at least one block. If it has more to lend it is in one list, of its class and its home.
//! Its home is the thread cache that opened it: threads that draw from different slabs write to different cache lines.

use crate::class::{CLASSES, Class, GRANULE, PAGE};
use crate::pool::Pool;
use crate::slab::{Descriptors, Slab, SmallBlock};
use crate::table::{NONE, Table};

const WORDS: usize = PAGE / GRANULE / 64;

struct Entry {
    slab: Slab,
    /// One bit for each block that it can lend.
    available: [u64; WORDS],
    lent: u32,
    range: u32,
    home: u32,
    previous: u32,
    next: u32,
}

/// The figures of one class.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) slabs: usize,
    pub(crate) peak_slabs: usize,
    /// Blocks that are live, waiting or in a thread's cache.
    pub(crate) lent: usize,
    /// Those that threads have yet to report are left out.
    pub(crate) allocations: u64,
}

pub(crate) struct Slabs {
    entries: Table<Entry>,
    /// The heads of the lists, by home and class.
    partial: Vec<[u32; CLASSES]>,
    /// The heads of the lists of descriptors that are not in use.
    spare: [u32; CLASSES],
    descriptors: Descriptors,
    pub(crate) counts: Vec<Counts>,
}

impl Slabs {
    /// Home 0 is that of threads without a cache.
    pub(crate) fn new() -> Self {
        let (partial, spare) = (vec![[NONE; CLASSES]], [NONE; CLASSES]);
        Self {
            entries: Table::default(),
            partial,
            spare,
            descriptors: Descriptors::default(),
            counts: vec![Counts::default(); CLASSES],
        }
    }

    pub(crate) fn add_home(&mut self) -> u32 {
        self.partial.push([NONE; CLASSES]);
        self.partial.len() as u32 - 1
    }

    /// Starts a slab on a range. The caller lends a block from it at once.
    pub(crate) fn open(&mut self, pool: &Pool, class: Class, home: u32, range: u32, base: usize) -> Slab {
        let mut id = self.spare[class.index()];
        if id == NONE {
            id = self.describe(pool, class);
        }
        let entry = &mut self.entries[id];
        self.spare[class.index()] = entry.next;
        (entry.range, entry.home) = (range, home);
        let slab = entry.slab;
        slab.move_to(base);
        self.link(id);
        let counts = &mut self.counts[class.index()];
        counts.slabs += 1;
        counts.peak_slabs = counts.peak_slabs.max(counts.slabs);
        slab
    }

    fn describe(&mut self, pool: &Pool, class: Class) -> u32 {
        let slab = self.descriptors.add(pool, class);
        let available =
            std::array::from_fn(|word| !u64::MAX.unbounded_shl(slab.blocks().saturating_sub(word * 64) as u32));
        self.entries.insert(Entry { slab, available, lent: 0, range: NONE, home: 0, previous: NONE, next: NONE })
    }

    /// Lends the lowest block of the first slab in a list.
    #[inline]
    pub(crate) fn lend(&mut self, class: Class, home: u32) -> Option<SmallBlock> {
        let id = Some(self.partial[home as usize][class.index()]).filter(|&id| id != NONE)?;
        let entry = &mut self.entries[id];
        let (word, bits) = entry.available.iter_mut().enumerate().find(|(_, bits)| **bits != 0)?;
        let block = entry.slab.block(word * 64 + bits.trailing_zeros() as usize);
        *bits &= *bits - 1;
        entry.lent += 1;
        if entry.lent as usize == entry.slab.blocks() {
            self.unlink(id);
        }
        self.counts[class.index()].lent += 1;
        block
    }

    /// Moves a slab of this class that has blocks to lend to `home`, if any home has one.
    pub(crate) fn rehome_one(&mut self, class: Class, home: u32) {
        if let Some(id) = self.partial.iter().map(|heads| heads[class.index()]).find(|&id| id != NONE) {
            self.unlink(id);
            self.entries[id].home = home;
            self.link(id);
        }
    }

    /// Takes a block back. If it was the slab's last, the slab ends, and its range is returned.
    #[inline]
    pub(crate) fn take_back(&mut self, slab: Slab, block: SmallBlock) -> Option<u32> {
        let (id, index, class) = (slab.id(), slab.index_of(block.address()), slab.class().index());
        let entry = &mut self.entries[id];
        let was_listed = (entry.lent as usize) < slab.blocks();
        debug_assert_eq!(entry.available[index / 64] >> (index % 64) & 1, 0, "the block was not lent");
        entry.available[index / 64] |= 1 << (index % 64);
        entry.lent -= 1;
        self.counts[class].lent -= 1;
        if entry.lent != 0 {
            if !was_listed {
                self.link(id);
            }
            return None;
        }
        if was_listed {
            self.unlink(id);
        }
        self.counts[class].slabs -= 1;
        self.entries[id].next = std::mem::replace(&mut self.spare[class], id);
        Some(self.entries[id].range)
    }

    #[inline]
    fn link(&mut self, id: u32) {
        let entry = &mut self.entries[id];
        let head = std::mem::replace(&mut self.partial[entry.home as usize][entry.slab.class().index()], id);
        (entry.previous, entry.next) = (NONE, head);
        if head != NONE {
            self.entries[head].previous = id;
        }
    }

    #[inline]
    fn unlink(&mut self, id: u32) {
        let Entry { slab, home, previous, next, .. } = self.entries[id];
        if next != NONE {
            self.entries[next].previous = previous;
        }
        match previous {
            NONE => self.partial[home as usize][slab.class().index()] = next,
            _ => self.entries[previous].next = next,
        }
    }
}
