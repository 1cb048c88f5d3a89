//! A map from addresses to entries, read and extended without locks.
//!
//! Entries come in tables of 4,096 neighbours, which are chained in buckets by a hash of their addresses. A look-up thus
//! follows one pointer, where a tree over all 64 bits would follow four; Intel's device pointers have their top bits
//! set. A table is made when it is first needed and lives as long as the map, so none is freed under a reader.

use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const ENTRIES: usize = 4096;
/// Tables of slabs, which cover the least, seldom share a bucket below 128 GiB.
const BUCKETS: usize = 512;

/// A type whose empty value is all zero bytes.
///
/// # Safety
///
/// All zero bytes are a valid value.
pub(crate) unsafe trait Zeroed: Sync {}

// SAFETY: Zero is the null pointer.
unsafe impl<T> Zeroed for AtomicPtr<T> {}

/// Only the entries change once it is in a bucket.
#[repr(C)]
struct Table<T> {
    /// Which of the address space's tables it is.
    number: usize,
    next: AtomicPtr<Table<T>>,
    entries: [T; ENTRIES],
}

/// One `T` for each `1 << SHIFT` bytes of the address space. An empty one has allocated nothing.
pub(crate) struct SparseMap<T, const SHIFT: u32>(OnceLock<Box<[AtomicPtr<Table<T>>; BUCKETS]>>);

/// The multiplication spreads both neighbouring tables and those of devices whose addresses lie far apart.
#[inline(always)]
fn bucket_of(number: usize) -> usize {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKETS.ilog2())
}

impl<T: Zeroed, const SHIFT: u32> SparseMap<T, SHIFT> {
    pub(crate) const fn new() -> Self {
        Self(OnceLock::new())
    }

    #[inline(always)]
    pub(crate) fn get(&self, address: usize) -> Option<&T> {
        let (number, index) = ((address >> SHIFT) / ENTRIES, (address >> SHIFT) % ENTRIES);
        let mut link = &self.0.get()?[bucket_of(number)];
        loop {
            // SAFETY: A published table lives until the map is dropped.
            let table = unsafe { link.load(Acquire).as_ref() }?;
            if table.number == number {
                return Some(&table.entries[index]);
            }
            std::hint::cold_path();
            link = &table.next;
        }
    }

    #[inline(always)]
    pub(crate) fn get_or_make(&self, address: usize) -> &T {
        self.get(address).unwrap_or_else(|| self.make(address))
    }

    #[cold]
    fn make(&self, address: usize) -> &T {
        // SAFETY: `T: Zeroed`, and zero is a number and a null pointer.
        let mut table = unsafe { Box::<Table<T>>::new_zeroed().assume_init() };
        table.number = (address >> SHIFT) / ENTRIES;
        // SAFETY: Zero is the null pointer.
        let bucket = &self.0.get_or_init(|| unsafe { Box::new_zeroed().assume_init() })[bucket_of(table.number)];
        loop {
            // It is read before the search, so that the exchange fails if the search can have missed a table.
            let first = bucket.load(Acquire);
            if let Some(entry) = self.get(address) {
                return entry;
            }
            table.next.store(first, Relaxed);
            let ours = Box::into_raw(table);
            if bucket.compare_exchange(first, ours, AcqRel, Acquire).is_ok() {
                return self.get(address).expect("its table has just been added");
            }
            // SAFETY: It came from a box, and was not published.
            table = unsafe { Box::from_raw(ours) };
        }
    }
}

impl<T, const SHIFT: u32> Drop for SparseMap<T, SHIFT> {
    fn drop(&mut self) {
        for bucket in self.0.get_mut().into_iter().flat_map(|buckets| buckets.iter_mut()) {
            let mut next = *bucket.get_mut();
            while !next.is_null() {
                // SAFETY: The table came from a box, and only its chain owns it.
                next = *unsafe { Box::from_raw(next) }.next.get_mut();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;
    use std::{ptr, thread};

    use super::*;

    type Map = SparseMap<AtomicPtr<u8>, 16>;

    #[test]
    fn addresses_that_differ_in_any_bit_above_an_entry_have_their_own_entries() {
        let map = Map::new();
        let origin = map.get_or_make(0);
        for bit in 0..usize::BITS {
            assert_eq!(map.get(1 << bit).is_some(), bit < 28, "bit {bit}");
            assert_eq!(ptr::eq(origin, map.get_or_make(1 << bit)), bit < 16, "bit {bit}");
        }
        assert!(ptr::eq(origin, map.get(0).unwrap()));
    }

    #[test]
    fn threads_that_make_more_tables_than_there_are_buckets_agree_on_each_entry() {
        let (map, start) = (Map::new(), Barrier::new(4));
        let make_all = || {
            start.wait();
            (0..2 * BUCKETS).map(|table| ptr::from_ref(map.get_or_make(table << 28)).addr()).collect::<Vec<_>>()
        };
        let found = thread::scope(|scope| [(); 4].map(|()| scope.spawn(make_all)).map(|it| it.join().unwrap()));
        assert!(found.iter().all(|entries| *entries == found[0]));
        assert_eq!(HashSet::<_>::from_iter(&found[0]).len(), 2 * BUCKETS);
    }
}
