//! A map from addresses to leaves, read and extended without locks.
//!
//! Four levels of twelve bits cover all 64 address bits for leaves of 64 KiB and up; Intel's device pointers have
//! their top bits set. A node is made when it is first needed and lives as long as the map, so none is freed under a
//! reader.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

const BITS: u32 = 12;
const FAN_OUT: usize = 1 << BITS;

/// A type whose empty value is all zero bytes.
///
/// # Safety
///
/// All zero bytes are a valid value.
pub(crate) unsafe trait Zeroed: Sync {}

// SAFETY: Zero is the null pointer.
unsafe impl<T> Zeroed for AtomicPtr<T> {}

/// Owns a node, once there is one.
struct Link<T>(AtomicPtr<[T; FAN_OUT]>);

// SAFETY: Zero is the null pointer.
unsafe impl<T> Zeroed for Link<T> {}

impl<T: Zeroed> Link<T> {
    #[inline(always)]
    fn get(&self, index: usize) -> Option<&T> {
        // SAFETY: A published node lives until the link is dropped.
        unsafe { self.0.load(Acquire).as_ref() }.map(|node| &node[index % FAN_OUT])
    }

    #[cold]
    fn get_or_make(&self, index: usize) -> &T {
        if self.0.load(Acquire).is_null() {
            // SAFETY: `T: Zeroed`.
            let node = Box::into_raw(unsafe { Box::<[T; FAN_OUT]>::new_zeroed().assume_init() });
            if self.0.compare_exchange(ptr::null_mut(), node, AcqRel, Acquire).is_err() {
                // SAFETY: Another thread's node was published, and ours was not.
                drop(unsafe { Box::from_raw(node) });
            }
        }
        self.get(index).expect("the node has just been made")
    }
}

impl<T> Drop for Link<T> {
    fn drop(&mut self) {
        let node = *self.0.get_mut();
        if !node.is_null() {
            // SAFETY: The node came from a box, and only this link owns it.
            drop(unsafe { Box::from_raw(node) });
        }
    }
}

/// One `T` for each `1 << SHIFT` bytes of the address space.
pub(crate) struct Radix<T, const SHIFT: u32>(Link<Link<Link<Link<T>>>>);

impl<T: Zeroed, const SHIFT: u32> Radix<T, SHIFT> {
    pub(crate) const fn new() -> Self {
        const { assert!(SHIFT + 4 * BITS >= usize::BITS) };
        Self(Link(AtomicPtr::new(ptr::null_mut())))
    }

    #[inline(always)]
    pub(crate) fn get(&self, address: usize) -> Option<&T> {
        let key = address >> SHIFT;
        self.0.get(key >> (3 * BITS))?.get(key >> (2 * BITS))?.get(key >> BITS)?.get(key)
    }

    #[inline(always)]
    pub(crate) fn get_or_make(&self, address: usize) -> &T {
        let key = address >> SHIFT;
        self.get(address).unwrap_or_else(|| {
            self.0
                .get_or_make(key >> (3 * BITS))
                .get_or_make(key >> (2 * BITS))
                .get_or_make(key >> BITS)
                .get_or_make(key)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_that_differ_in_any_bit_above_the_leaf_have_their_own_leaves() {
        let map = Radix::<AtomicPtr<u8>, 16>::new();
        let origin = map.get_or_make(0);
        for bit in 0..usize::BITS {
            assert_eq!(ptr::eq(origin, map.get_or_make(1 << bit)), bit < 16, "bit {bit}");
        }
    }
}
