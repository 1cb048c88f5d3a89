//! What the soak measures, and how much of it is allowed at each stage.

use std::{array, fs, io};

use zectx_drivers::{Monitor, ObjectKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The most after any round.
    Busy,
    /// The workers and the context that never decays have gone. The other still has its shared queue and its kernels,
    /// and has been left to decay. What it leaked, or what decay misses, shows here.
    Settled,
    /// Both contexts have gone.
    Ended,
}

const STAGES: [Stage; 3] = [Stage::Busy, Stage::Settled, Stage::Ended];

/// Each gauge's name, and its cap at each stage. No cap depends on the length of the run.
const GAUGES: [(&str, [usize; STAGES.len()]); 9] = [
    ("heap KiB", [32 << 10, 12 << 10, 2 << 10]),
    ("memory MiB", [4 << 10, 0, 0]),
    ("allocations", [1024, 0, 0]),
    ("events", [8192, 2560, 0]),
    ("immediate lists", [256, 64, 0]),
    ("driver queues", [128, 32, 0]),
    ("batches", [2048, 256, 0]),
    ("threads", [32, 8, 8]),
    ("open files", [0, 0, 0]),
];

/// One value for each of the gauges.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading([usize; GAUGES.len()]);

impl Reading {
    /// The heap is the whole process's, so it includes the software driver's books. The resident set is no measure here:
    /// it also counts each page of a pool when a block first touches it.
    pub(crate) fn take(driver: &Monitor) -> io::Result<Self> {
        // SAFETY: It has no precondition.
        let heap = unsafe { libc::mallinfo2() };
        Ok(Self([
            (heap.uordblks + heap.hblkhd) >> 10,
            driver.memory().bytes.div_ceil(1 << 20),
            driver.live(ObjectKind::Allocation),
            driver.live(ObjectKind::Event),
            driver.live(ObjectKind::ImmediateList),
            driver.live(ObjectKind::Queue),
            driver.live(ObjectKind::RegularList),
            fs::read_dir("/proc/self/task")?.count(),
            fs::read_dir("/proc/self/fd")?.count(),
        ]))
    }

    pub(crate) fn since(self, start: Self) -> Self {
        Self(array::from_fn(|gauge| self.0[gauge].saturating_sub(start.0[gauge])))
    }

    pub(crate) fn max(self, other: Self) -> Self {
        Self(array::from_fn(|gauge| self.0[gauge].max(other.0[gauge])))
    }

    /// The gauges that exceed their caps.
    pub(crate) fn excesses(self, stage: Stage) -> Vec<(Stage, &'static str)> {
        let over = GAUGES.iter().zip(self.0).filter(|((_, caps), value)| *value > caps[stage as usize]);
        over.map(|((name, _), _)| (stage, *name)).collect()
    }

    pub(crate) fn print_heading() {
        println!("{:>12}{}", "operations", GAUGES.map(|(name, _)| format!("{name:>16}")).concat());
    }

    pub(crate) fn print(self, label: &str) {
        println!("{label:>12}{}", self.0.map(|value| format!("{value:>16}")).concat());
    }

    /// Prints the reading above its caps, and gives the gauges that exceed them.
    pub(crate) fn judge(self, stage: Stage) -> Vec<(Stage, &'static str)> {
        self.print(&format!("{stage:?}"));
        Self(GAUGES.map(|(_, caps)| caps[stage as usize])).print("cap");
        self.excesses(stage)
    }
}
