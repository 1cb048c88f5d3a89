//! From an address to its block, or to the reason why it has none.

use std::ptr::NonNull;

use super::{Heap, pointer};
use crate::pool::Locked;
use crate::ranges::Status;
use crate::slab::{Slab, SmallBlock};
use crate::thread_index::Lookup;
use crate::{Error, Result};

/// A block that is live or waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockInfo {
    /// Its first byte.
    pub base: NonNull<u8>,
    /// The size that was requested.
    pub size: usize,
    /// The label of its pool.
    pub label: u64,
}

impl Heap {
    /// The block that holds any byte of its requested size.
    pub fn block_info(&self, any_byte: *const u8) -> Option<BlockInfo> {
        self.check_process().ok()?;
        self.block_around(any_byte.addr(), &Lookup::begin())
            .filter(|block| any_byte.addr().wrapping_sub(block.base.addr().get()) < block.size)
    }

    /// The requested bytes from any byte of a slab's block to that block's end. It takes no lock, and so finds no
    /// other block.
    #[inline(always)]
    pub fn small_bytes_from(&self, any_byte: *const u8) -> Option<usize> {
        self.small_bytes_during(any_byte.addr(), &Lookup::begin())
    }

    /// As [`small_bytes_from`](Self::small_bytes_from) for both ends of a copy, in less time than two calls.
    #[inline(always)]
    pub fn small_bytes_from_both(&self, first: *const u8, second: *const u8) -> [Option<usize>; 2] {
        let lookup = Lookup::begin();
        [self.small_bytes_during(first.addr(), &lookup), self.small_bytes_during(second.addr(), &lookup)]
    }

    #[inline(always)]
    fn small_bytes_during(&self, address: usize, lookup: &Lookup) -> Option<usize> {
        let block = self.map.slab(address, lookup)?.block_around(address)?;
        Some(block.size()?.saturating_sub(address.wrapping_sub(block.address())))
    }

    #[inline(always)]
    pub(super) fn live_small_block(&self, address: usize, lookup: &Lookup) -> Option<(Slab, SmallBlock, usize)> {
        let slab = self.map.slab(address, lookup)?;
        let block = slab.block_around(address)?;
        Some((slab, block, block.live_size_at(address)?))
    }

    /// The live block that starts at an address, with its pool locked.
    #[inline(always)]
    pub(super) fn live_large_block<'a>(&'a self, address: usize, lookup: &'a Lookup) -> Result<(Locked<'a>, u32)> {
        let starts_here = |(locked, id): &(Locked<'_>, u32)| {
            locked.range(*id).start == address && locked.range(*id).status != Status::Waiting
        };
        self.large_block_around(address, lookup).filter(starts_here).ok_or_else(|| self.refusal(address, lookup))
    }

    #[inline(always)]
    fn large_block_around<'a>(&'a self, address: usize, lookup: &'a Lookup) -> Option<(Locked<'a>, u32)> {
        if let Some((pool, id)) = self.map.hint(address, lookup) {
            let locked = pool.lock(&self.map);
            if locked.block_holding(id, address).is_some() {
                return Some((locked, id));
            }
        }
        self.search_directory(address, lookup)
    }

    #[inline(never)]
    fn search_directory<'a>(&'a self, address: usize, lookup: &'a Lookup) -> Option<(Locked<'a>, u32)> {
        let (pool, segment) = self.map.segment(address, lookup)?;
        let locked = pool.lock(&self.map);
        locked.search_segment(segment, address).map(|id| (locked, id))
    }

    fn block_around(&self, address: usize, lookup: &Lookup) -> Option<BlockInfo> {
        if let Some(slab) = self.map.slab(address, lookup) {
            let block = slab.block_around(address)?;
            return Some(BlockInfo { base: pointer(block.address()), size: block.size()?, label: slab.pool().label });
        }
        let (locked, id) = self.large_block_around(address, lookup)?;
        let range = locked.range(id);
        Some(BlockInfo { base: pointer(range.start), size: range.requested, label: locked.pool.label })
    }

    /// Why an address cannot be freed.
    #[cold]
    pub(super) fn refusal(&self, address: usize, lookup: &Lookup) -> Error {
        if self
            .map
            .slab(address, lookup)
            .and_then(|slab| slab.block_at(address)?.live_size())
            .is_some_and(|(_, revived)| revived)
        {
            return Error::Revived(address);
        }
        match self.block_around(address, lookup).map(|block| block.base.addr().get()) {
            Some(base) if base != address => Error::Interior { address, base },
            _ if self.map.segment(address, lookup).is_some() => Error::NotLive(address),
            _ => Error::Foreign(address),
        }
    }
}
