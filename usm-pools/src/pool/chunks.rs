//! Mapped growth: one range of reserved addresses, and the physical chunks that are mapped in it.
//!
//! The addresses are one segment, whose free ranges are all mapped. So a block that fits one is served as in any other
//! segment, and no count is kept for a chunk: it is idle when it lies in a free range. Addresses whose mapping is being
//! changed outside the pool's lock are [`Status::Changing`], and no other thread touches them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range as Span;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chunk_supply::{Fill, Hole, Idle, Supply};
use super::{Locked, Outgoing, Shape};
use crate::ranges::{Range, Status};
use crate::{AddressRange, Chunk};

const LEAST_SPARE: usize = 16 << 20;

pub(super) struct Chunks {
    addresses: Arc<dyn AddressRange>,
    segment: u32,
    base: usize,
    page_bits: u32,
    by_address: BTreeMap<usize, Mapped>,
    /// A bit for each page in which a block has been freed since decay last looked.
    used: Vec<u64>,
}

struct Mapped {
    chunk: Box<dyn Chunk>,
    size: usize,
    /// When decay first saw it idle.
    idle_since: Option<Instant>,
}

/// A chunk that is still mapped, and the changing range that keeps its addresses until it is not.
pub(crate) struct Leaving {
    pub(crate) chunk: Box<dyn Chunk>,
    pub(crate) size: usize,
    pub(crate) range: u32,
}

/// The changing range that will hold a block.
pub(crate) struct Site {
    range: u32,
    fills: Vec<Span<usize>>,
}

/// What has to be mapped, outside the lock, before a block has its memory.
pub(crate) struct MappingPlan {
    pub(crate) addresses: Arc<dyn AddressRange>,
    pub(crate) site: Site,
    pub(crate) fills: Vec<Fill<Leaving>>,
}

/// Where a block could go. The least is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Choice {
    to_map: usize,
    stretch: usize,
    start: usize,
}

impl Chunks {
    fn page(&self) -> usize {
        1 << self.page_bits
    }

    fn pages(&self, start: usize, size: usize) -> Span<usize> {
        (start - self.base) >> self.page_bits..((start + size - 1 - self.base) >> self.page_bits) + 1
    }

    /// Tells decay of a block that is being freed, which is the first `size` bytes of a range.
    #[inline]
    pub(super) fn note_use(&mut self, block: &Range, size: usize) {
        if block.segment != self.segment {
            return;
        }
        let pages = self.pages(block.start, size);
        for word in pages.start / 64..pages.end.div_ceil(64) {
            let below = |page: usize| !u64::MAX.unbounded_shl(page.saturating_sub(word * 64) as u32);
            self.used[word] |= below(pages.end) & !below(pages.start);
        }
    }

    fn was_used(&self, chunk: Idle) -> bool {
        self.pages(chunk.address, chunk.size).any(|page| self.used[page / 64] >> (page % 64) & 1 != 0)
    }

    fn idle_in(&self, range: u32, free: &Range) -> impl Iterator<Item = Idle> {
        let end = free.end();
        let chunks = self.by_address.range(free.start..end);
        chunks
            .map(move |(&address, chunk)| Idle { address, size: chunk.size, range })
            .filter(move |idle| idle.end() <= end)
    }
}

impl Locked<'_> {
    pub(crate) fn has_addresses(&self) -> bool {
        self.state.chunks.is_some()
    }

    /// Takes `size` reserved bytes for the pool's own, or sets them aside if another thread's came first.
    pub(crate) fn add_addresses(&mut self, addresses: Arc<dyn AddressRange>, size: usize) {
        if self.has_addresses() {
            return self.state.outgoing.push(Outgoing::Addresses(addresses));
        }
        let (base, page_bits) = (addresses.base().as_ptr().expose_provenance(), addresses.page_size().ilog2());
        let segment = self.add_unmapped_segment(base, size);
        let (by_address, used) = (BTreeMap::new(), Vec::new());
        self.state.chunks = Some(Box::new(Chunks { addresses, segment, base, page_bits, by_address, used }));
    }

    fn chunks_mut(&mut self) -> &mut Chunks {
        self.state.chunks.as_mut().expect("addresses stay while any of them is mapped or changing")
    }

    fn mapped_ranges(&self) -> impl Iterator<Item = (u32, &Range)> {
        self.state.chunks.iter().flat_map(|chunks| self.state.ranges.chain(self.segment(chunks.segment).first))
    }

    /// In order of address.
    fn idle_chunks(&self) -> Vec<Idle> {
        let Some(chunks) = &self.state.chunks else { return Vec::new() };
        let free = self.mapped_ranges().filter(|(_, range)| range.status == Status::Free);
        free.flat_map(|(id, range)| chunks.idle_in(id, range)).collect()
    }

    /// Chooses a block's addresses and the chunks to map there, and sets aside the idle chunks that new ones replace.
    /// `None` if the addresses, the memory or the budget have no room.
    pub(crate) fn plan_mapping(&mut self, shape: &Shape) -> Option<MappingPlan> {
        let plan = self.try_planning(shape);
        self.release_addresses_if_unused();
        plan
    }

    fn try_planning(&mut self, shape: &Shape) -> Option<MappingPlan> {
        let (addresses, starts) = (self.state.chunks.as_ref()?.addresses.clone(), self.possible_starts(shape));
        let (peak, ceiling) = (self.peak_with(shape), self.reserved().saturating_add(self.state.source.headroom()));
        // A little to spare ends most moves.
        let target = (peak + (peak / 32).max(LEAST_SPARE)).min(ceiling);
        let supply_at = |start: usize| {
            let mut idle = self.idle_chunks();
            idle.retain(|chunk| chunk.end() <= start || start + shape.size <= chunk.address);
            let mut supply = Supply::new(idle, self.reserved(), target, addresses.page_size());
            let fills = supply.fill(&self.holes_under(start, shape.size, addresses.page_size()), peak, shape);
            (start, fills, supply)
        };
        let cheapest = supply_at(starts.iter().min()?.start);
        // Idle chunks that are too large for a hole between blocks all fit after the last block.
        let after_all = starts.last().filter(|_| !cheapest.2.replaced.is_empty()).map(|last| supply_at(last.start));
        let (start, fills, supply) = after_all.filter(|(_, _, supply)| supply.replaced.is_empty()).unwrap_or(cheapest);
        if supply.reserved > ceiling {
            return None;
        }

        let moved = fills.iter().filter_map(|fill| fill.moved);
        let mut leaving = self.take_chunks(moved.chain(supply.replaced).collect());
        let mut take = |idle: Idle| leaving.remove(&idle.address).expect("each chosen chunk has been taken");
        let fills: Vec<_> = fills
            .into_iter()
            .map(|Fill { address, size, moved }| Fill { address, size, moved: moved.map(&mut take) })
            .collect();
        self.state.outgoing.extend(leaving.into_values().map(Outgoing::Chunk));

        let spans: Vec<_> = fills.iter().map(|fill| fill.address..fill.address + fill.size).collect();
        let from = spans.first().map_or(start, |first| first.start.min(start));
        let to = spans.last().map_or(0, |last| last.end).max(start + shape.size);
        let first = self.mapped_ranges().next()?.0;
        let range = self.state.ranges.begin_change(first, from, to - from);
        Some(MappingPlan { addresses, site: Site { range, fills: spans }, fills })
    }

    fn holes_under(&self, start: usize, size: usize, page: usize) -> Vec<Hole> {
        let unmapped = self.mapped_ranges().map(|(_, range)| range).filter(|range| range.status == Status::Unmapped);
        let hole = |range: &Range| Hole {
            start: range.start.max(start / page * page),
            needed_to: range.end().min((start + size).next_multiple_of(page)),
            end: range.end(),
        };
        unmapped.filter(|range| range.start < start + size && start < range.end()).map(hole).collect()
    }

    /// For each stretch between blocks that holds a request, the end of it with fewer bytes to map.
    fn possible_starts(&self, shape: &Shape) -> Vec<Choice> {
        let ranges: Vec<&Range> = self.mapped_ranges().map(|(_, range)| range).collect();
        // The last page is never mapped, so that the segment is never one free range, as an idle plain one is.
        let last_page =
            ranges.last().zip(self.state.chunks.as_ref()).map_or(0, |(last, chunks)| last.end() - chunks.page());
        let stretches = ranges.split(|range| !matches!(range.status, Status::Free | Status::Unmapped));
        let choices = stretches.filter_map(|stretch| {
            let (from, to) = (stretch.first()?.start, stretch.last()?.end().min(last_page));
            let lowest = from.checked_next_multiple_of(shape.align)?;
            let highest =
                Some(to.checked_sub(shape.size)? & !(shape.align - 1)).filter(|&highest| highest >= lowest)?;
            let to_map = |start: usize| {
                let overlap = |hole: &&Range| hole.end().min(start + shape.size).saturating_sub(hole.start.max(start));
                stretch.iter().filter(|range| range.status == Status::Unmapped).map(overlap).sum::<usize>()
            };
            let starts = [lowest, if to == last_page { lowest } else { highest }];
            starts.into_iter().map(|start| Choice { to_map: to_map(start), stretch: to - from, start }).min()
        });
        choices.collect()
    }

    /// Takes idle chunks out of their free ranges, and gives them by address.
    fn take_chunks(&mut self, mut chunks: Vec<Idle>) -> BTreeMap<usize, Leaving> {
        // The lower part of a range that is cut keeps its id.
        chunks.sort_unstable_by_key(|chunk| Reverse(chunk.address));
        let take = |Idle { address, size, range }| {
            let chunk = self.chunks_mut().by_address.remove(&address).expect("an idle chunk is mapped").chunk;
            self.map.clear_hints(address, size, self.pool);
            (address, Leaving { chunk, size, range: self.state.ranges.begin_change(range, address, size) })
        };
        chunks.into_iter().map(take).collect()
    }

    /// Makes the block of a plan whose `chunks`, one for each fill, are all mapped.
    pub(crate) fn finish_mapping(&mut self, site: Site, chunks: Vec<Box<dyn Chunk>>, shape: &Shape) -> usize {
        let all = self.chunks_mut();
        for (fill, chunk) in site.fills.iter().zip(chunks) {
            let words = all.pages(fill.start, fill.len()).end.div_ceil(64);
            all.used.resize(words.max(all.used.len()), 0);
            all.by_address.insert(fill.start, Mapped { chunk, size: fill.len(), idle_since: None });
        }
        let free = self.state.ranges.give_back(site.range);
        self.allocate_from(free, shape)
    }

    /// Undoes a plan of which nothing is mapped.
    pub(crate) fn cancel_mapping(&mut self, site: Site) {
        let mut range = self.state.ranges.give_back(site.range);
        for fill in site.fills {
            let hole = self.state.ranges.begin_change(range, fill.start, fill.len());
            range = self.state.ranges.mark_unmapped(hole);
        }
        self.release_addresses_if_unused();
    }

    /// For when the chunk of a changing range has left.
    pub(crate) fn note_unmapped(&mut self, range: u32) {
        // A heap that ends has forgotten its ranges.
        if self.has_addresses() {
            self.state.ranges.mark_unmapped(range);
            self.release_addresses_if_unused();
        }
    }

    fn release_addresses_if_unused(&mut self) {
        let first = self.mapped_ranges().next().map(|(_, first)| *first);
        if first.is_some_and(|first| first.status == Status::Unmapped && first.covers_segment()) {
            self.abandon_chunks();
        }
    }

    /// Sets the addresses aside, with every chunk and whatever it holds.
    pub(super) fn abandon_chunks(&mut self) {
        let Some(chunks) = self.state.chunks.take() else { return };
        let range = self.remove_unmapped_segment(chunks.segment);
        let leave = |Mapped { chunk, size, .. }| Outgoing::Chunk(Leaving { chunk, size, range });
        self.state.outgoing.extend(chunks.by_address.into_values().map(leave));
        self.state.outgoing.push(Outgoing::Addresses(chunks.addresses));
    }

    /// Sets the highest of these chunks aside, up to at least `bytes` in all if there are enough.
    fn detach_chunks(&mut self, mut idle: Vec<Idle>, bytes: usize) -> usize {
        let (mut chosen, mut detached) = (Vec::new(), 0);
        while let Some(chunk) = idle.pop_if(|_| detached < bytes) {
            detached += chunk.size;
            chosen.push(chunk);
        }
        let leaving = self.take_chunks(chosen);
        self.state.outgoing.extend(leaving.into_values().map(Outgoing::Chunk));
        detached
    }

    pub(super) fn shed_chunks(&mut self, bytes: usize) -> usize {
        self.detach_chunks(self.idle_chunks(), bytes)
    }

    /// Sets aside the chunks that lie in one free range.
    #[cold]
    pub(super) fn shed_chunks_in(&mut self, free: u32) {
        let idle = self.state.chunks.iter().flat_map(|chunks| chunks.idle_in(free, &self.state.ranges[free])).collect();
        self.detach_chunks(idle, usize::MAX);
    }

    /// Sets aside up to about `bytes` of the chunks that have been idle for `delay`.
    pub(super) fn shed_stale_chunks(&mut self, now: Instant, delay: Duration, bytes: usize) {
        let mut idle = self.idle_chunks();
        let Some(chunks) = &mut self.state.chunks else { return };
        idle.retain(|&chunk| {
            let was_used = chunks.was_used(chunk);
            let since = &mut chunks.by_address.get_mut(&chunk.address).expect("an idle chunk is mapped").idle_since;
            since.take_if(|_| was_used);
            now.duration_since(*since.get_or_insert(now)) >= delay
        });
        chunks.used.fill(0);
        self.detach_chunks(idle, bytes);
    }
}
