//! The cost of allocating and freeing on the raw layer, over the null driver.
//!
//! After criterion's own output comes a table of ratios between cases of this run, each from its fastest sample, with
//! the project's targets beside them.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use ur_context::{Command, Config, Context, Device, Place, Platform, Queue, QueueOptions};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Case, the case that it is divided by, and the highest ratio that meets the target.
const RATIOS: &[(&str, &str, Option<f64>)] = &[
    ("small pair", "Arc clone and drop", Some(2.0)),
    ("churn, 1000 live", "Arc clone and drop", Some(4.0)),
    ("small pair, two threads", "small pair", Some(1.25)),
    ("churn, two threads", "churn, 1000 live", Some(1.25)),
    ("churn of 1000 in 100000", "churn of 1000 in 10000", Some(2.0)),
    ("large, 1000 in 100000", "large, 1000 in 10000", Some(2.0)),
    // These touch every live block's record in random order, so they also measure the processor's caches.
    ("churn, 100000 live", "churn, 10000 live", Some(2.0)),
    ("large churn, 100000 live", "large churn, 10000 live", Some(2.0)),
    ("pointer query, 100000 live", "pointer query, 10000 live", Some(2.0)),
    ("churn of uniform sizes", "Arc clone and drop", Some(4.0)),
    ("free on another thread", "Arc clone and drop", None),
    ("large pair", "Arc clone and drop", None),
    ("128 blocks of 128 KiB", "Arc clone and drop", None),
    ("host pair", "Arc clone and drop", None),
    ("queue-ordered pair", "Arc clone and drop", None),
    ("the same, behind a copy", "Arc clone and drop", None),
    ("shared pair", "Arc clone and drop", None),
];

#[derive(Clone)]
struct Allocator {
    context: Context,
    device: Device,
}

impl Allocator {
    fn new() -> Self {
        let platform = Platform::linked(zectx_null::open()).expect("the null driver has a device");
        let device = platform.devices().remove(0);
        let context = Context::with_config(std::slice::from_ref(&device), Config::default()).expect("a context");
        Self { context, device }
    }

    #[inline(always)]
    fn allocate_in(&self, place: Place<'_>, size: usize) -> usize {
        self.context.allocate(place, size, 0).expect("a block").addr().get()
    }

    #[inline(always)]
    fn allocate(&self, size: usize) -> usize {
        self.allocate_in(Place::Device(&self.device), size)
    }

    #[inline(always)]
    fn free(&self, block: usize) {
        // SAFETY: Nothing uses the blocks, and each is freed once.
        unsafe { self.context.free(std::ptr::without_provenance_mut(block)) }.expect("a live block");
    }

    #[inline(always)]
    fn pairs(&self, place: Place<'_>, count: u64, size: impl Fn(u64) -> usize) {
        (0..count).for_each(|step| self.free(black_box(self.allocate_in(place, black_box(size(step))))));
    }
}

/// Live blocks, of which each step frees a random one and allocates another of a random size.
#[repr(align(128))] // Two threads' states must not share a cache line.
struct Churn {
    allocator: Allocator,
    live: Vec<usize>,
    sizes: Vec<u32>,
    random: fastrand::Rng,
}

impl Churn {
    const SIZES: usize = 1 << 12;

    fn new(allocator: &Allocator, blocks: usize, seed: u64, size: fn(&mut fastrand::Rng) -> usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let live = (0..blocks).map(|_| allocator.allocate(size(&mut random))).collect();
        let sizes = (0..Self::SIZES).map(|_| size(&mut random) as u32).collect();
        Self { allocator: allocator.clone(), live, sizes, random }
    }

    /// Goes on with a thousand of the blocks, spread over all of them. The others stay live.
    fn narrow(&mut self) {
        self.live = self.live.iter().copied().step_by(self.live.len() / 1000).collect();
    }

    /// Calls `step` with a random live block and a random size. Its state is in locals, so that it costs little.
    #[inline(always)]
    fn repeat(&mut self, steps: u64, step: impl Fn(&Allocator, &mut usize, usize)) {
        let (live, sizes, mut random) = (&mut self.live[..], &self.sizes[..Self::SIZES], self.random.fork());
        for _ in 0..steps {
            let bits = random.u64(..) as usize;
            step(&self.allocator, &mut live[((bits >> 32) * live.len()) >> 32], sizes[bits % Self::SIZES] as usize);
        }
    }

    fn run(&mut self, steps: u64) {
        self.repeat(
            steps,
            #[inline(always)]
            |allocator, block, size| {
                allocator.free(*block);
                *block = allocator.allocate(size);
            },
        );
    }

    fn query(&mut self, steps: u64) {
        self.repeat(steps, |allocator, block, _| {
            black_box(allocator.context.block_info(std::ptr::without_provenance(*block + 63)));
        });
    }
}

/// From 64 B to 1 MiB, with each doubling as likely as the next.
fn small_size(random: &mut fastrand::Rng) -> usize {
    (6.0 + 14.0 * random.f64()).exp2() as usize
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// The time that the slower of two threads takes, from a common start.
fn side_by_side(first: impl FnOnce() + Send, second: impl FnOnce()) -> Duration {
    let start = Barrier::new(2);
    thread::scope(|scope| {
        let other = scope.spawn(|| (start.wait(), timed(first)).1);
        start.wait();
        timed(second).max(other.join().expect("the other thread"))
    })
}

/// One thread allocates and another frees, passing the blocks in batches so that the passing costs little.
fn hand_over(allocator: &Allocator, count: u64) -> Duration {
    const BATCH: usize = 256;
    const DEPTH: usize = 4;
    let ring: Vec<_> = (0..BATCH * DEPTH).map(|_| AtomicUsize::new(0)).collect();
    let (made, freed, batches) = (AtomicUsize::new(0), AtomicUsize::new(0), (count as usize).div_ceil(BATCH));
    let stage = |own: &AtomicUsize, other: &AtomicUsize, lead: usize, step: &dyn Fn(&AtomicUsize)| {
        for batch in 0..batches {
            while other.load(Acquire) + lead <= batch {
                thread::yield_now();
            }
            ring[batch % DEPTH * BATCH..][..BATCH].iter().for_each(step);
            own.store(batch + 1, Release);
        }
    };
    side_by_side(
        || stage(&freed, &made, 0, &|slot| allocator.free(slot.load(Relaxed))),
        || stage(&made, &freed, DEPTH, &|slot| slot.store(allocator.allocate(KIB), Relaxed)),
    )
}

struct Cases {
    criterion: Criterion,
    /// Nanoseconds for one operation, in each case's fastest sample.
    fastest: BTreeMap<String, f64>,
}

impl Cases {
    fn measure(&mut self, name: &str, mut run: impl FnMut(u64) -> Duration) {
        let mut group = self.criterion.benchmark_group("memory");
        group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let time = run(count);
                // Shorter runs are criterion's first steps, and mostly the clock.
                if count >= 2000 {
                    let fastest = self.fastest.entry(name.into()).or_insert(f64::INFINITY);
                    *fastest = fastest.min(time.as_nanos() as f64 / count as f64);
                }
                time
            });
        });
    }

    fn print_ratios(&self) {
        for &(case, base, target) in RATIOS {
            let (Some(time), Some(base_time)) = (self.fastest.get(case), self.fastest.get(base)) else { continue };
            let ratio = time / base_time;
            let verdict =
                target.map(|most| format!("at most {most}: {}", if ratio <= most { "met" } else { "MISSED" }));
            println!("{case:28}{time:7.1} ns {ratio:6.2} x {base:28}{}", verdict.unwrap_or_default());
        }
    }
}

fn pairs(cases: &mut Cases) {
    let shared = Arc::new(0_u64);
    cases.measure("Arc clone and drop", |count| timed(|| (0..count).for_each(|_| drop(black_box(&shared).clone()))));
    let allocator = Allocator::new();
    let (device, large) = (&allocator.device, |step| [4 * MIB, 64 * MIB, 9 * MIB, 33 * MIB][step as usize % 4]);
    let small_pairs = |count| allocator.pairs(Place::Device(device), count, |_| KIB);
    cases.measure("small pair", |count| timed(|| small_pairs(count)));
    cases.measure("large pair", |count| timed(|| allocator.pairs(Place::Device(device), count, large)));
    cases.measure("host pair", |count| timed(|| allocator.pairs(Place::Host, count, |_| KIB)));
    cases.measure("shared pair", |count| timed(|| allocator.pairs(Place::Shared(device), count, |_| KIB)));
    cases.measure("small pair, two threads", |count| side_by_side(|| small_pairs(count), || small_pairs(count)));
    let queue = Queue::new(&allocator.context, &allocator.device, &QueueOptions::new()).expect("a queue");
    let ordered_pair = |_| {
        let block = queue.allocate(Place::Device(&allocator.device), KIB, 0).expect("a block");
        // SAFETY: Nothing uses the block.
        unsafe { queue.free(block.as_ptr()) }.expect("a live block");
    };
    cases.measure("queue-ordered pair", |count| timed(|| (0..count).for_each(ordered_pair)));
    let scratch = std::ptr::without_provenance_mut::<u8>(allocator.allocate(KIB));
    let behind_a_copy = |step: u64| {
        if step.is_multiple_of(1024) {
            // SAFETY: Both ranges are in the block, and the null driver touches neither.
            unsafe { queue.submit(Command::Copy { dst: scratch, src: scratch.wrapping_add(8), size: 8 }, &[]) }
                .expect("a copy");
        }
        ordered_pair(step);
    };
    cases.measure("the same, behind a copy", |count| timed(|| (0..count).for_each(behind_a_copy)));
    cases.measure("free on another thread", |count| hand_over(&allocator, count));
    let burst =
        |_| [128 * KIB; 128].map(|size| allocator.allocate(size)).into_iter().for_each(|block| allocator.free(block));
    cases.measure("128 blocks of 128 KiB", |count| timed(|| (0..count.div_ceil(128)).for_each(burst)));
}

fn churns(cases: &mut Cases) {
    let fresh = |blocks, size| Churn::new(&Allocator::new(), blocks, 1, size);
    let mut churn = fresh(1000, small_size);
    cases.measure("churn, 1000 live", |count| timed(|| churn.run(count)));
    let mut churn = fresh(1000, |random| random.usize(64..=MIB));
    cases.measure("churn of uniform sizes", |count| timed(|| churn.run(count)));

    let allocator = Allocator::new();
    let on_its_own_thread = || Churn::new(&allocator, 1000, 2, small_size);
    let mut other = thread::scope(|scope| scope.spawn(on_its_own_thread).join().expect("the other thread"));
    let mut churn = Churn::new(&allocator, 1000, 1, small_size);
    cases.measure("churn, two threads", |count| side_by_side(|| other.run(count), || churn.run(count)));

    for blocks in [10_000, 100_000] {
        let mut churn = fresh(blocks, small_size);
        cases.measure(&format!("churn, {blocks} live"), |count| timed(|| churn.run(count)));
        cases.measure(&format!("pointer query, {blocks} live"), |count| timed(|| churn.query(count)));
        churn.narrow();
        cases.measure(&format!("churn of 1000 in {blocks}"), |count| timed(|| churn.run(count)));
        let mut churn = fresh(blocks, |random| random.usize(MIB + 1..=4 * MIB));
        cases.measure(&format!("large churn, {blocks} live"), |count| timed(|| churn.run(count)));
        churn.narrow();
        cases.measure(&format!("large, 1000 in {blocks}"), |count| timed(|| churn.run(count)));
    }
}

fn main() {
    let criterion =
        Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    let mut cases = Cases { criterion: criterion.configure_from_args(), fastest: BTreeMap::new() };
    pairs(&mut cases);
    churns(&mut cases);
    cases.criterion.final_summary();
    cases.print_ratios();
}
