//! The one lock order of zectx.
//!
//! A thread may block on a lock only if its rank is above that of every lock the thread holds. A cycle of waiting
//! threads would need one of them to wait downwards, so there is none. Debug builds check each acquisition.

use std::cell::Cell;
use std::marker::PhantomData;

/// A lock's place in the order. Each constant starts a band of sixteen ranks, outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u8);

impl Rank {
    /// Objects of a runtime on top of the queues: the adapter's handles, migrating buffers.
    pub const CLIENTS: Self = Self(0);
    /// What the safe layer knows of buffers and kernels.
    pub const RESOURCES: Self = Self(16);
    /// Queues and their lanes.
    pub const LANES: Self = Self(32);
    /// Cached events and command lists, and blocks that await finished work.
    pub const CACHES: Self = Self(48);
    /// Exports, imports and virtual ranges.
    pub const SHARING: Self = Self(64);
    /// Memory pools, thread caches and the address map.
    pub const POOLS: Self = Self(80);
    /// Locks that guard a driver object or a small table.
    pub const HANDLES: Self = Self(96);
    /// Locks under which no lock of another band is taken.
    pub const LEAVES: Self = Self(112);

    /// A later rank in the same band.
    ///
    /// # Panics
    ///
    /// If that leaves the band.
    pub const fn plus(self, steps: u8) -> Self {
        assert!(self.0 % 16 + steps < 16, "a band has sixteen ranks");
        Self(self.0 + steps)
    }

    /// Records that this thread is about to block on a lock of this rank, for locks other than [`crate::Mutex`].
    ///
    /// # Panics
    ///
    /// In a debug build, if the thread holds a lock of this rank or a later one.
    #[inline]
    #[track_caller]
    pub fn enter(self) -> Held {
        if cfg!(debug_assertions) {
            stall_if_built_to();
            let held = HELD.get();
            assert!(held >> self.0 == 0, "lock order: rank {} taken under rank {}", self.0, held.ilog2());
        }
        self.enter_without_blocking()
    }

    /// Records a lock that was only tried, which cannot deadlock whatever the order.
    #[inline]
    pub(crate) fn enter_without_blocking(self) -> Held {
        let mut bit = 0;
        if cfg!(debug_assertions) {
            bit = (1 << self.0) & !HELD.get();
            HELD.set(HELD.get() | bit);
        }
        Held { rank: (bit != 0).then_some(self), _same_thread: PhantomData }
    }
}

#[inline]
fn stall_if_built_to() {
    if cfg!(jitter) {
        crate::jitter::maybe_stall();
    }
}

thread_local! {
    /// One bit for each rank held. It has no destructor, so it still works while a thread ends.
    static HELD: Cell<u128> = const { Cell::new(0) };
}

/// Marks a rank as held by this thread until it is dropped. It does nothing in a release build.
#[must_use]
pub struct Held {
    rank: Option<Rank>,
    _same_thread: PhantomData<*const ()>,
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        if cfg!(debug_assertions)
            && let Some(Rank(rank)) = self.rank
        {
            HELD.set(HELD.get() & !(1 << rank));
            stall_if_built_to();
        }
    }
}
