//! Hands out addresses that never overlap, and finds the allocation behind any of them, without a lock.
//!
//! An arena is split evenly among size classes, which are the powers of two from a page up, and each class into
//! slots of its size. So an address gives its class and slot by arithmetic. As on Intel's driver, an allocation takes
//! at least 64 KiB, and a freed address is the next to be used.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

pub(crate) const PAGE: usize = 64 << 10;

/// From 64 KiB to 2 TiB.
const CLASSES: usize = 26;
/// The most live allocations in a class.
const SLOTS: usize = 1 << 22;
/// Slots are made this many at a time.
const CHUNK: usize = 1 << 12;

#[derive(Default)]
struct Slot {
    /// The requested size, or 0 while the slot is free.
    size: AtomicUsize,
    /// While the slot is free, one more than the index of the next free one, or 0.
    next: AtomicU32,
}

type Chunk = OnceLock<Box<[Slot]>>;

#[repr(align(128))]
#[derive(Default)]
struct Class {
    /// The top of a stack of free slots, like `Slot::next`. The high half counts changes, against the ABA problem.
    free: AtomicU64,
    /// How many slots have ever been used.
    used: AtomicUsize,
    chunks: OnceLock<Box<[Chunk]>>,
}

impl Class {
    fn slot(&self, index: usize) -> Option<&Slot> {
        self.chunks.get()?.get(index / CHUNK)?.get()?.get(index % CHUNK)
    }

    fn pop(&self) -> Option<usize> {
        let unlink = |top: u64| {
            let next = self.slot((top as u32).checked_sub(1)? as usize)?.next.load(Ordering::Relaxed);
            Some(replace_top(top, next))
        };
        let top = self.free.fetch_update(Ordering::AcqRel, Ordering::Acquire, unlink).ok()?;
        Some(top as u32 as usize - 1)
    }

    fn push(&self, index: usize, slot: &Slot) {
        let link = |top: u64| {
            slot.next.store(top as u32, Ordering::Relaxed);
            Some(replace_top(top, index as u32 + 1))
        };
        let _always_ok = self.free.fetch_update(Ordering::AcqRel, Ordering::Acquire, link);
    }

    fn grow(&self, limit: usize) -> Option<usize> {
        let next = |used| (used < limit).then_some(used + 1);
        let index = self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next).ok()?;
        let chunks = self.chunks.get_or_init(|| (0..limit.div_ceil(CHUNK)).map(|_| OnceLock::new()).collect());
        chunks[index / CHUNK].get_or_init(|| (0..limit.min(CHUNK)).map(|_| Slot::default()).collect());
        Some(index)
    }
}

fn replace_top(top: u64, new: u32) -> u64 {
    (top >> 32).wrapping_add(1) << 32 | u64::from(new)
}

/// A range of addresses.
pub(crate) struct Arena {
    base: usize,
    /// Each class has `1 << class_bits` bytes.
    class_bits: u32,
    /// On the heap, since the first allocation may come from a thread with a tiny stack.
    classes: Box<[Class]>,
}

impl Arena {
    /// The bytes of an arena whose classes have `1 << class_bits` each.
    pub(crate) const fn span(class_bits: u32) -> usize {
        CLASSES << class_bits
    }

    /// `base` is a multiple of `1 << class_bits`.
    pub(crate) fn new(base: usize, class_bits: u32) -> Self {
        Self { base, class_bits, classes: (0..CLASSES).map(|_| Class::default()).collect() }
    }

    /// Takes `size` bytes, which is not 0, or gives `None` if their class is full.
    pub(crate) fn allocate(&self, size: usize, alignment: usize) -> Option<usize> {
        let bits = size.max(alignment).max(PAGE).checked_next_power_of_two()?.ilog2();
        let number = (bits - PAGE.ilog2()) as usize;
        let class = self.classes.get(number)?;
        let index = class.pop().or_else(|| class.grow(SLOTS.min(1 << self.class_bits >> bits)))?;
        class.slot(index)?.size.store(size, Ordering::Release);
        Some(self.base + (number << self.class_bits) + (index << bits))
    }

    /// The class, index, slot and slot's first byte that an address falls in.
    fn locate(&self, address: usize) -> Option<(&Class, usize, &Slot, usize)> {
        let offset = address.checked_sub(self.base)?;
        let number = offset >> self.class_bits;
        let class = self.classes.get(number)?;
        let bits = PAGE.ilog2() + number as u32;
        let index = (offset - (number << self.class_bits)) >> bits;
        Some((class, index, class.slot(index)?, address >> bits << bits))
    }

    /// The base and size of the allocation that holds `address`.
    pub(crate) fn find(&self, address: usize) -> Option<(usize, usize)> {
        let (_, _, slot, base) = self.locate(address)?;
        let size = slot.size.load(Ordering::Acquire);
        (address - base < size).then_some((base, size))
    }

    /// Frees the allocation that starts at `address`, if there is one.
    pub(crate) fn free(&self, address: usize) -> Option<()> {
        let (class, index, slot, base) = self.locate(address)?;
        (base == address && slot.size.load(Ordering::Relaxed) != 0).then(|| {
            slot.size.store(0, Ordering::Relaxed);
            class.push(index, slot);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arena() -> Arena {
        Arena::new(0xff00 << 48, 36)
    }

    #[test]
    fn any_byte_of_an_allocation_finds_it_and_the_next_byte_does_not() {
        let arena = arena();
        let base = arena.allocate(100_000, 0).unwrap();

        assert_eq!(arena.find(base + 99_999), Some((base, 100_000)));
        assert_eq!(arena.find(base + 100_000), None);
    }

    #[test]
    fn an_interior_or_second_free_is_refused() {
        let arena = arena();
        let base = arena.allocate(64, 1 << 20).unwrap();

        assert_eq!(base % (1 << 20), 0);
        assert_eq!([arena.free(base + 1), arena.free(base), arena.free(base)], [None, Some(()), None]);
    }

    #[test]
    fn a_full_class_refuses_until_a_slot_is_freed() {
        let arena = arena();
        let halves = [(); 2].map(|()| arena.allocate(32 << 30, 0).unwrap());

        assert_eq!(arena.allocate(32 << 30, 0), None);
        arena.free(halves[0]).unwrap();
        assert_eq!(arena.allocate(32 << 30, 0), Some(halves[0]));
    }

    #[test]
    fn threads_that_churn_never_hold_the_same_address() {
        let arena = arena();
        std::thread::scope(|scope| {
            for size in 1..=4 {
                let arena = &arena;
                scope.spawn(move || {
                    for _ in 0..10_000 {
                        for base in [(); 3].map(|()| arena.allocate(size, 0).unwrap()) {
                            assert_eq!(arena.find(base), Some((base, size)));
                            arena.free(base).unwrap();
                        }
                    }
                });
            }
        });
    }
}
