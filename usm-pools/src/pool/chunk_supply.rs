//! Decides, by arithmetic alone, where each chunk for a block comes from: an idle one is moved, or a new one is made.

use super::Shape;

/// The most that is mapped in one piece, unless a page is larger.
pub(crate) const LARGEST_CHUNK: usize = 32 << 20;
/// A new chunk is the geometric mean of this and the pool's peak: 4 MiB from 100 MiB, and 16 MiB from 1.6 GiB. So as a
/// pool grows, a chunk that is partly used wastes an ever smaller part of it, and yet the chunks stay few.
const CHUNK_SCALE: usize = 160 << 10;

/// An idle chunk, and the free range that it lies in.
#[derive(Clone, Copy)]
pub(super) struct Idle {
    pub(super) address: usize,
    pub(super) size: usize,
    pub(super) range: u32,
}

impl Idle {
    pub(super) fn end(&self) -> usize {
        self.address + self.size
    }
}

/// Unmapped addresses that a block needs from their start. The last chunk may reach further, up to their end.
pub(super) struct Hole {
    pub(super) start: usize,
    pub(super) needed_to: usize,
    pub(super) end: usize,
}

/// Addresses that get a chunk: one that is moved, or else a new one.
pub(crate) struct Fill<C> {
    pub(crate) address: usize,
    pub(crate) size: usize,
    pub(crate) moved: Option<C>,
}

pub(super) struct Supply {
    /// In order of address. Of equals the highest goes first, since blocks prefer low addresses.
    idle: Vec<Idle>,
    /// Idle chunks that fit no hole, and go back so that new ones can be made.
    pub(super) replaced: Vec<Idle>,
    /// What the pool will reserve.
    pub(super) reserved: usize,
    /// Chunks are moved, and not made, if that keeps `reserved` from passing this.
    target: usize,
    page: usize,
}

impl Supply {
    pub(super) fn new(idle: Vec<Idle>, reserved: usize, target: usize, page: usize) -> Self {
        Self { idle, replaced: Vec::new(), reserved, target, page }
    }

    /// Covers the holes under a request, in a pool whose live bytes have reached `peak`.
    pub(super) fn fill(&mut self, holes: &[Hole], peak: usize, shape: &Shape) -> Vec<Fill<Idle>> {
        // Most chunks of a very large block are wholly used, whatever their size.
        let usual = peak.saturating_mul(CHUNK_SCALE).isqrt().max((shape.size / 4).min(peak / 80));
        // One small block would keep all of a large chunk.
        let usual = if shape.class.is_some() { self.page } else { usual.min(LARGEST_CHUNK).max(self.page) };
        let mut missing: usize = holes.iter().map(|hole| hole.needed_to - hole.start).sum();
        let mut fills = Vec::new();
        for hole in holes {
            let mut address = hole.start;
            while address < hole.needed_to {
                let (needed, room) = (hole.needed_to - address, hole.end - address);
                let moved = if self.reserved + missing > self.target { self.take_idle(room) } else { None };
                let size = moved.map_or_else(|| self.make(needed, usual.min(room)), |chunk| chunk.size);
                fills.push(Fill { address, size, moved });
                address += size;
                missing -= size.min(needed);
            }
        }
        fills
    }

    /// The largest that fits, which leaves the small ones for small holes.
    fn take_idle(&mut self, room: usize) -> Option<Idle> {
        let fitting = self.idle.iter().enumerate().filter(|(_, chunk)| chunk.size <= room);
        let (index, _) = fitting.max_by_key(|(_, chunk)| chunk.size)?;
        Some(self.idle.remove(index))
    }

    /// The size of a new chunk. It is a power of two, so that small ones can stand in for any larger one.
    fn make(&mut self, needed: usize, most: usize) -> usize {
        let mut size = 1 << most.ilog2();
        while size > needed.max(self.page) && self.reserved + size > self.target {
            size /= 2;
        }
        while let Some(chunk) = self.idle.pop_if(|_| self.reserved + size > self.target) {
            self.reserved -= chunk.size;
            self.replaced.push(chunk);
        }
        self.reserved += size;
        size
    }
}
