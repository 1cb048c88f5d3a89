//! What is read after each round, and the rule by which it counts as flat.

use std::fs;
use std::io;

use ur_context::Context;
use zectx_drivers::{Monitor, ObjectKind};

/// Each gauge's name, and the rise that it is allowed on top of a percentage, since a small count moves in large steps.
const GAUGES: [(&str, usize); 10] = [
    ("heap used KiB", 0),
    ("heap held KiB", 0),
    ("untrimmed MiB", 0),
    ("trimmed MiB", 32),
    ("allocations", 0),
    ("events", 16),
    ("lists", 8),
    ("other objects", 8),
    ("threads", 4),
    ("open files", 0),
];

#[derive(Default)]
pub(crate) struct Readings(Vec<[usize; GAUGES.len()]>);

impl Readings {
    /// The heap is the whole process's, so it includes the software driver's books. The resident set is no measure here:
    /// it also counts each page of a pool when a block first touches it.
    pub(crate) fn take(&mut self, driver: &Monitor, [untrimmed, trimmed]: [&Context; 2]) -> io::Result<()> {
        // SAFETY: It has no precondition.
        let heap = unsafe { libc::mallinfo2() };
        let objects = driver.live_objects();
        let [allocations, events, immediate, regular] =
            [ObjectKind::Allocation, ObjectKind::Event, ObjectKind::ImmediateList, ObjectKind::RegularList]
                .map(|kind| objects.get(&kind).copied().unwrap_or(0));
        self.0.push([
            (heap.uordblks + heap.hblkhd) >> 10,
            (heap.arena + heap.hblkhd) >> 10,
            untrimmed.reserved_bytes() >> 20,
            trimmed.reserved_bytes() >> 20,
            allocations,
            events,
            immediate + regular,
            objects.values().sum::<usize>() - allocations - events - immediate - regular,
            fs::read_dir("/proc/self/task")?.count(),
            fs::read_dir("/proc/self/fd")?.count(),
        ]);
        Ok(())
    }

    pub(crate) fn print_latest(&self, operations: u64) {
        let values = GAUGES.iter().zip(self.0.last().into_iter().flatten());
        let values: Vec<_> = values.map(|((name, _), value)| format!("{name} {value}")).collect();
        println!("{operations:>11}: {}", values.join(", "));
    }

    /// Prints each gauge's median in each quarter of the run, and names those that keep growing.
    ///
    /// The first quarter is left to fill the caches. A leak then rises in both later steps, whereas a table that
    /// doubles rises in one.
    pub(crate) fn judge(&self) -> Vec<&'static str> {
        println!("{:<15}{:>10}{:>10}{:>10}{:>10}", "median", "quarter 1", "2", "3", "4");
        let mut growing = Vec::new();
        for (index, (name, slack)) in GAUGES.into_iter().enumerate() {
            let [first, second, third, last] = [0, 1, 2, 3].map(|quarter| self.median(index, quarter));
            println!("{name:<15}{first:>10}{second:>10}{third:>10}{last:>10}");
            let rises = |from: usize, to: usize, percent: usize| to > from + from * percent / 100 + slack;
            let is_growing = rises(second, third, 5) && rises(third, last, 5) || rises(second, last, 25);
            growing.extend(is_growing.then_some(name));
        }
        growing
    }

    fn median(&self, gauge: usize, quarter: usize) -> usize {
        let rounds = self.0.len() / 4;
        let mut values: Vec<_> = self.0[quarter * rounds..][..rounds].iter().map(|round| round[gauge]).collect();
        *values.select_nth_unstable(rounds / 2).1
    }
}
