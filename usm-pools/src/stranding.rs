//! The bound on the memory that pooling can cost a program.
//!
//! A segment goes back only when it holds no block, so its last block strands the rest of it. Which block will be the
//! last is not known, so each segment has *at risk* all of itself but its smallest block. Pools keep the sum of that
//! within a limit, whatever the program frees later.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Lets the pools of a tiny memory share a few segments too.
const CONSTANT: usize = 8 << 20;

/// The most that live blocks may ever strand of one memory: an eighth of it, and 8 MiB.
///
/// Pools of any number of heaps are under it together if each [`Account`](crate::Account) is
/// [given](crate::Account::with_stranding_limit) it.
#[derive(Debug)]
pub struct StrandingLimit {
    limit: usize,
    granted: AtomicUsize,
}

/// What a pool wants to put bytes at risk for. A use that spares more driver calls for each byte may go further.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// Room ahead for a program that only allocates. Such blocks tend to stay, and so would their risk.
    Loading,
    /// A segment that is mostly for later blocks.
    Roomy,
    /// A block that is at least as large as what it puts at risk.
    Snug,
    Slabs,
}

impl StrandingLimit {
    /// The limit for a memory, or a budget, of this many bytes.
    pub fn for_memory(size: usize) -> Self {
        Self { limit: size / 8 + CONSTANT, granted: 0.into() }
    }

    fn limit_for(&self, purpose: Purpose) -> usize {
        let sixteenths = match purpose {
            Purpose::Loading => 6,
            Purpose::Roomy => 13,
            Purpose::Snug => 15,
            Purpose::Slabs => 16,
        };
        self.limit / 16 * sixteenths
    }

    pub(crate) fn room(&self, purpose: Purpose) -> usize {
        self.limit_for(purpose).saturating_sub(self.granted.load(Relaxed))
    }

    pub(crate) fn try_grant(&self, bytes: usize, purpose: Purpose) -> bool {
        let within_limit = |granted: usize| Some(granted + bytes).filter(|&total| total <= self.limit_for(purpose));
        self.granted.fetch_update(Relaxed, Relaxed, within_limit).is_ok()
    }

    pub(crate) fn take_back(&self, bytes: usize) {
        self.granted.fetch_sub(bytes, Relaxed);
    }
}
