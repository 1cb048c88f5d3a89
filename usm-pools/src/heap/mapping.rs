//! Mapped growth's calls to the provider, which are made with no lock held.

use std::sync::atomic::Ordering::Relaxed;

use super::{Heap, pointer};
use crate::pool::{Fill, LARGEST_CHUNK, Leaving, MappingPlan, Pool, Shape, Source};
use crate::{AddressRange, Chunk, Result};

/// A pool reserves addresses for this many times the memory that it can have, since live blocks never move.
const ADDRESS_FACTOR: usize = 4;
/// What a memory of unknown size is taken to have, and the most that counts of any.
const LARGEST_MEMORY: usize = 256 << 30;

impl Heap {
    /// Serves a request by mapping chunks. `None` if only a plain segment could serve it.
    pub(super) fn grow_by_mapping(&self, pool: &Pool, source: &Source, shape: &Shape) -> Result<Option<usize>> {
        let _transfer = source.account.transfer();
        let mut locked = pool.lock(&self.map);
        if !locked.has_addresses() {
            drop(locked);
            let size = (source.capacity().min(LARGEST_MEMORY) * ADDRESS_FACTOR + 1).next_multiple_of(LARGEST_CHUNK);
            let addresses = match source.provider.reserve(size) {
                Err(error) if error.is_exhaustion() => return Ok(None),
                result => result?,
            };
            locked = pool.lock(&self.map);
            locked.add_addresses(addresses, size);
        }
        let plan = locked.plan_mapping(shape);
        self.unlock_quietly(locked);
        let Some(MappingPlan { addresses, site, fills }) = plan else { return Ok(None) };

        let vacated: Vec<u32> = fills.iter().filter_map(|fill| Some(fill.moved.as_ref()?.range)).collect();
        let chunks = self.map_all(pool, source, &*addresses, fills);
        drop(addresses);
        let mut locked = pool.lock(&self.map);
        vacated.iter().for_each(|&range| locked.note_unmapped(range));
        let result = match chunks {
            Ok(chunks) => {
                tracing::debug!(chunks = chunks.len(), moved = vacated.len(), shape.requested, "a pool mapped chunks");
                locked.count_moves(vacated.len());
                self.totals.chunk_moves.fetch_add(vacated.len() as u64, Relaxed);
                Ok(Some(locked.finish_mapping(site, chunks, shape)))
            }
            Err(error) => {
                locked.cancel_mapping(site);
                Err(error)
            }
        };
        self.unlock_quietly(locked);
        result
    }

    /// Maps a chunk for each fill. After a failure all of them have gone back, those that were to be moved too.
    fn map_all(
        &self,
        pool: &Pool,
        source: &Source,
        addresses: &dyn AddressRange,
        fills: Vec<Fill<Leaving>>,
    ) -> Result<Vec<Box<dyn Chunk>>> {
        // All at once, or two threads could each take half of what one of them needs.
        let new_bytes = fills.iter().filter(|fill| fill.moved.is_none()).map(|fill| fill.size).sum();
        let mut result = source.charge(new_bytes);
        let mut unspent = if result.is_ok() { new_bytes } else { 0 };
        let mut chunks = Vec::new();
        for Fill { address, size, moved } in fills {
            let mut chunk = match moved {
                Some(Leaving { chunk, .. }) => chunk,
                None if result.is_err() => continue,
                None => match addresses.make_chunk(size) {
                    Ok(chunk) => {
                        self.count_reserved(&mut pool.lock(&self.map), size);
                        unspent -= size;
                        chunk
                    }
                    Err(error) => {
                        result = Err(error);
                        continue;
                    }
                },
            };
            // SAFETY: The addresses are unmapped and this plan's alone, and a chunk that is moved holds no block.
            result = result.and_then(|()| unsafe { chunk.map_at(pointer(address)) });
            chunks.push((chunk, size));
        }
        source.refund(unspent);
        match result {
            Ok(()) => Ok(chunks.into_iter().map(|(chunk, _)| chunk).collect()),
            Err(error) => {
                chunks.into_iter().for_each(|(chunk, size)| self.return_chunk(pool, source, chunk, size));
                Err(error)
            }
        }
    }
}
