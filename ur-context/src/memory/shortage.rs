//! The report on an allocation that failed: where the memory is, and what would help.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytesize::ByteSize;
use usm_pools::Growth;

use super::Memory;
use crate::{FreeMemory, MemoryKind, OutOfMemory, Place};

const HOLDERS_SHOWN: usize = 5;

/// The pools are looked at only when it is displayed, so a report that nobody prints costs nothing.
pub(super) struct Shortage<'a> {
    pub(super) memory: &'a Memory,
    pub(super) place: Place<'a>,
    pub(super) error: &'a OutOfMemory,
    pub(super) reading: Option<FreeMemory>,
}

/// Blocks that are listed together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Named(Arc<str>),
    OfSize(usize),
    OfClass(usize),
}

/// The bytes that the error does not tell apart.
struct Shares {
    /// Unused, but in driver allocations that a live block or an export keeps.
    pinned: usize,
    idle: usize,
    other_contexts: usize,
    /// Unknown without a reading from the driver.
    other_processes: Option<usize>,
}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

impl fmt::Display for Shortage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (&OutOfMemory { kind, requested, live, waiting, .. }, shares) = (self.error, self.shares());
        write!(f, "{} ({requested} bytes) requested, but out of {kind} memory", size(requested))?;
        if let Some(device) = self.place.device() {
            write!(f, " on device {}, {}", device.slot(), device.name())?;
        }
        write!(f, "\n  {} live, {} waiting for unfinished work, ", size(live), size(waiting))?;
        write!(f, "{} idle, {} pinned beside live blocks", size(shares.idle), size(shares.pinned))?;
        if let Some(reading) = self.reading {
            let others = shares.other_processes.map_or("an unknown amount".into(), |bytes| size(bytes).to_string());
            write!(
                f,
                "\n  {} in other contexts, {others} in other processes and the driver, ",
                size(shares.other_contexts)
            )?;
            let about = if reading.is_estimate() { "at most " } else { "" };
            write!(f, "{about}{} free of {}", size(reading.free), size(reading.total))?;
        }
        for (position, (holder, (bytes, blocks))) in self.largest_holders().into_iter().enumerate() {
            let (heading, noun) =
                (if position == 0 { "\n  Largest holders:" } else { "" }, if blocks == 1 { "block" } else { "blocks" });
            write!(f, "{heading}\n    {:>10} in {blocks} {noun} ", size(bytes))?;
            match holder {
                Holder::Named(name) => write!(f, "labelled {name:?}"),
                Holder::OfSize(bytes) => write!(f, "of {bytes} bytes"),
                Holder::OfClass(bytes) => write!(f, "of up to {}", size(bytes)),
            }?;
        }
        write!(f, "\n  {}\n  To see who holds it, ", self.advice(&shares))?;
        match self.memory.recorder.as_ref().and_then(|recorder| recorder.detailed_trace()) {
            Some(trace) => write!(f, "run: zectx explain {}", trace.display()),
            None => {
                write!(f, "set ZECTX_TRACE=FILE and ZECTX_TRACE_DETAIL=stacks or python, and run: zectx explain FILE")
            }
        }
    }
}

impl Shortage<'_> {
    fn pools(&self) -> Vec<Arc<usm_pools::Pool>> {
        self.memory.pools_where(|label| label.competes_with(self.place))
    }

    fn shares(&self) -> Shares {
        let idle = self.pools().iter().map(|pool| self.memory.heap.returnable_bytes(pool)).sum();
        let in_process = self.place.device().map_or(0, crate::Device::reserved);
        let measured = self.reading.filter(|reading| !reading.is_estimate());
        Shares {
            pinned: self.error.idle.saturating_sub(idle),
            idle,
            other_contexts: in_process.saturating_sub(self.memory.usage(self.place).reserved),
            other_processes: measured.map(|reading| reading.total.saturating_sub(reading.free + in_process)),
        }
    }

    /// Each with its bytes and its blocks.
    fn largest_holders(&self) -> Vec<(Holder, (usize, usize))> {
        let mut holders = BTreeMap::<Holder, (usize, usize)>::new();
        let mut add = |holder, size: usize, count: usize| {
            let (bytes, blocks) = holders.entry(holder).or_default();
            (*bytes, *blocks) = (*bytes + size * count, *blocks + count);
        };
        if let Some(recorder) = &self.memory.recorder {
            for (size, name) in recorder.live_blocks(|label| label.competes_with(self.place)) {
                add(name.map_or(Holder::OfSize(size), Holder::Named), size, 1);
            }
        } else {
            for pool in self.pools() {
                self.memory
                    .heap
                    .large_block_sizes(&pool)
                    .into_iter()
                    .for_each(|size| add(Holder::OfSize(size), size, 1));
                for class in self.memory.heap.stats(&pool).classes.iter().filter(|class| class.blocks > 0) {
                    add(Holder::OfClass(class.block_size), class.block_size, class.blocks);
                }
            }
        }
        let mut holders: Vec<_> = holders.into_iter().collect();
        holders.sort_by_key(|&(_, totals)| Reverse(totals));
        holders.truncate(HOLDERS_SHOWN);
        holders
    }

    /// The setting that would have let this request through.
    fn advice(&self, shares: &Shares) -> String {
        let OutOfMemory { kind, requested, live, waiting, budget, .. } = *self.error;
        let settings = &self.memory.scope.config().memory;
        let unspent = budget.map(|budget| budget.saturating_sub(self.memory.usage(self.place).reserved));
        let room = unspent.or(self.reading.map(|reading| reading.free)).unwrap_or(0);
        // A sliver would only put the failure off.
        let would_do = |bytes: usize| bytes > live / 16 && room.saturating_add(bytes) >= requested;
        match budget {
            _ if self.reading.is_some_and(|reading| requested > reading.total) => {
                "No setting would help: that is more than the whole device.".into()
            }
            _ if would_do(waiting) => {
                "A longer ZECTX_MEMORY_WAIT would wait for the work that still uses freed blocks.".into()
            }
            _ if would_do(shares.pinned) && kind == MemoryKind::Device && settings.growth == Growth::Plain => {
                "ZECTX_GROWTH=mapped would reuse the pinned memory.".into()
            }
            Some(budget) if settings.budget == Some(budget) => {
                format!("ZECTX_BUDGET allows {}; raise it.", size(budget))
            }
            Some(budget) => format!("The pool's budget allows {}; raise it.", size(budget)),
            None if would_do(shares.pinned) && settings.pooling => {
                "UR_L0_DISABLE_USM_ALLOCATOR=1 would pin no memory, at a cost in speed.".into()
            }
            None if would_do(shares.other_processes.unwrap_or(0) + shares.other_contexts) => {
                "It would fit without what others hold. ZE_AFFINITY_MASK chooses another device.".into()
            }
            None if shares.other_processes.is_none() && room >= requested => {
                "This process would fit, so others or the driver hold the rest. ZE_AFFINITY_MASK chooses another device."
                    .into()
            }
            None => "No setting would make room: the program has to hold less.".into(),
        }
    }
}
