//! A vector whose entries keep their index, and whose vacant indices are used again.

use std::ops::{Index, IndexMut};

/// The index that stands for no entry in a link.
pub(crate) const NONE: u32 = u32::MAX;

/// A vacated entry keeps its last value, so its owner marks it as vacant where that matters.
pub(crate) struct Table<T> {
    entries: Vec<T>,
    vacant: Vec<u32>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Table<T> {
    /// The index that the next `insert` will use.
    #[inline(always)]
    pub(crate) fn next_id(&self) -> u32 {
        self.vacant.last().copied().unwrap_or(self.entries.len() as u32)
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, value: T) -> u32 {
        if let Some(id) = self.vacant.pop() {
            self[id] = value;
            return id;
        }
        std::hint::cold_path();
        assert!(self.entries.len() < NONE as usize, "a table has fewer than 2^32 entries");
        self.entries.push(value);
        self.entries.len() as u32 - 1
    }

    #[inline]
    pub(crate) fn vacate(&mut self, id: u32) {
        self.vacant.push(id);
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> Option<&T> {
        self.entries.get(id as usize)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        self.entries.get_mut(id as usize)
    }

    /// Every entry, vacated ones too.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.entries)
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        &self.entries[id as usize]
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        &mut self.entries[id as usize]
    }
}
