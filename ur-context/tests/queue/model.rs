//! Random copies, fills, kernels and replays of graphs give the same bytes as a sequential run.
//!
//! Each step waits only for the steps that it conflicts with, and in an in-order queue not even for those if they are
//! the queue's own. Threads submit the steps, each as soon as those that it depends on have been submitted.

use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use ur_context::{
    Arg, Command, CopyEngines, Device, Event, GraphBuilder, Kernel, Launch, Module, Order, Place, Queue, QueueOptions,
};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Peers, Profile, SoftOptions};

use crate::support::*;

const WORDS: usize = 48;
const SIZE: usize = 4 * WORDS;
const BUFFERS: usize = 8;
const QUEUES: usize = 6;
const THREADS: usize = 3;
const STEPS: usize = 400;

#[derive(Clone, Debug)]
enum Work {
    Fill {
        dst: usize,
        pattern: Vec<u8>,
    },
    Copy {
        dst: usize,
        src: usize,
    },
    /// The kernel `mix`.
    Mix {
        dst: usize,
        src: usize,
        salt: u32,
    },
    /// A host callback that reverses host memory.
    Reverse {
        dst: usize,
    },
    Barrier,
}

struct Step {
    work: Work,
    queue: usize,
    thread: usize,
    /// The steps whose events it waits for.
    waits: Vec<usize>,
    /// Those, and the steps that its queue's order or barriers make it follow.
    follows: Vec<usize>,
    /// Whether it is recorded into a graph, which is replayed once and dropped at once.
    is_replayed: bool,
    /// What the thread does next: mostly nothing.
    aside: u8,
}

impl Work {
    /// The buffer that it writes, and the other that it reads.
    fn buffers(&self) -> (Option<usize>, Option<usize>) {
        match *self {
            Self::Fill { dst, .. } | Self::Reverse { dst } => (Some(dst), None),
            Self::Copy { dst, src } | Self::Mix { dst, src, .. } => (Some(dst), Some(src)),
            Self::Barrier => (None, None),
        }
    }

    fn apply(&self, memory: &mut [Vec<u8>]) {
        match *self {
            Self::Fill { dst, ref pattern } => memory[dst] = pattern.repeat(SIZE / pattern.len()),
            Self::Copy { dst, src } => memory[dst] = memory[src].clone(),
            Self::Mix { dst, src, salt } => {
                let words = |buffer: usize| memory[buffer].as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
                let mixed =
                    words(dst).zip(words(src)).map(|(a, b)| a.wrapping_mul(31).wrapping_add(b).wrapping_add(salt));
                memory[dst] = mixed.flat_map(u32::to_le_bytes).collect();
            }
            Self::Reverse { dst } => memory[dst].reverse(),
            Self::Barrier => {}
        }
    }
}

/// The device that owns a buffer. The first half are the host's.
fn owner(buffer: usize, devices: usize) -> Option<usize> {
    (buffer >= BUFFERS / 2).then_some(buffer % devices)
}

fn random_work(rng: &mut Rng, device: usize, devices: usize) -> Work {
    let dst = rng.usize(..BUFFERS);
    let src = (dst + rng.usize(1..BUFFERS)) % BUFFERS;
    let is_near = |buffer| owner(buffer, devices).is_none_or(|owner| owner == device);
    match rng.u8(..20) {
        0 => Work::Barrier,
        1 if owner(dst, devices).is_none() => Work::Reverse { dst },
        2 | 3 => Work::Fill { dst, pattern: (0..[1, 3, 4, 16, 96][rng.usize(..5)]).map(|_| rng.u8(..)).collect() },
        6.. if is_near(dst) && is_near(src) => Work::Mix { dst, src, salt: rng.u32(..) },
        _ => Work::Copy { dst, src },
    }
}

fn random_steps(rng: &mut Rng, queues: &[Queue], devices: usize, has_graphs: bool) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    let (mut writers, mut readers) = ([None; BUFFERS], [const { Vec::new() }; BUFFERS]);
    let (mut barriers, mut queue) = ([None; QUEUES], 0);
    for index in 0..STEPS {
        queue = if rng.bool() { queue } else { rng.usize(..QUEUES) };
        let work = random_work(rng, queue % devices, devices);
        let (written, read) = work.buffers();
        let mut follows: Vec<usize> = written.into_iter().chain(read).filter_map(|buffer| writers[buffer]).collect();
        if let Some(buffer) = written {
            follows.append(&mut readers[buffer]);
            writers[buffer] = Some(index);
        }
        read.into_iter().for_each(|buffer| readers[buffer].push(index));

        let is_in_order = queues[queue].options().order == Order::InOrder;
        let is_implied =
            |earlier: usize| steps[earlier].queue == queue && (is_in_order || Some(earlier) < barriers[queue]);
        let waits = follows.iter().copied().filter(|&earlier| !is_implied(earlier)).collect();
        follows.extend(barriers[queue]);
        if matches!(work, Work::Barrier) {
            follows.extend((0..index).filter(|&earlier| steps[earlier].queue == queue));
            barriers[queue] = Some(index);
        }
        let is_replayed = has_graphs && matches!(work, Work::Mix { .. }) && rng.u8(..4) == 0;
        steps.push(Step {
            work,
            queue,
            thread: rng.usize(..THREADS),
            waits,
            follows,
            is_replayed,
            aside: rng.u8(..60),
        });
    }
    steps
}

/// For each submitted step: its event, for as long as so many later steps have yet to wait for it.
type Submitted = Vec<Option<(Option<Event>, usize)>>;

struct Execution<'a> {
    steps: &'a [Step],
    queues: &'a [Queue],
    buffers: &'a [Bytes],
    kernels: &'a [Kernel],
    submitted: Mutex<Submitted>,
    changed: Condvar,
}

impl Execution<'_> {
    fn submit_all_of(&self, thread: usize) {
        for (index, step) in self.steps.iter().enumerate().filter(|(_, step)| step.thread == thread) {
            let is_early = |submitted: &mut Submitted| step.follows.iter().any(|&earlier| submitted[earlier].is_none());
            let limit = Duration::from_secs(60);
            let (mut submitted, _) =
                self.changed.wait_timeout_while(self.submitted.lock().unwrap(), limit, is_early).unwrap();
            let take = |&earlier: &usize| {
                let (event, waiters) = submitted[earlier].as_mut().expect("another thread has failed");
                *waiters -= 1;
                // The last waiter lets go at once, so that events are reused as early as they may be.
                if *waiters == 0 { event.take() } else { event.clone() }.unwrap()
            };
            let waits: Vec<Event> = step.waits.iter().map(take).collect();
            drop(submitted);

            let waiters = self.steps.iter().flat_map(|later| &later.waits).filter(|&&earlier| earlier == index).count();
            let event = self.submit(step, &waits, waiters > 0);
            drop(waits);
            self.submitted.lock().unwrap()[index] = Some((event.clone().filter(|_| waiters > 0), waiters));
            self.changed.notify_all();
            match (step.aside, event) {
                (0, _) => self.queues[step.queue].finish().unwrap(),
                (1, _) => self.queues[step.queue].flush().unwrap(),
                (2, Some(event)) => event.wait().unwrap(),
                (3, Some(event)) => assert!(event.status().is_ok()),
                _ => {}
            }
        }
    }

    fn submit(&self, step: &Step, waits: &[Event], wants_event: bool) -> Option<Event> {
        let (queue, buffers) = (&self.queues[step.queue], self.buffers);
        let submit = |command: Command<'_>| {
            if step.is_replayed {
                let mut builder = GraphBuilder::new(queue.context(), queue.device(), Order::InOrder).unwrap();
                // SAFETY: The buffers outlive the queues' work.
                unsafe { builder.add(command, &[]) }.unwrap();
                Some(builder.finish().unwrap().replay_with_event(queue, waits).unwrap())
            } else if wants_event {
                Some(queue.track(command, waits))
            } else {
                queue.try_run(command, waits).map(|()| None).unwrap()
            }
        };
        match step.work {
            Work::Fill { dst, ref pattern } => submit(buffers[dst].fill(pattern)),
            Work::Copy { dst, src } => submit(buffers[dst].copy_from(buffers[src])),
            Work::Mix { dst, src, salt } => {
                let args = [Arg::Pointer(buffers[dst].start), Arg::Pointer(buffers[src].start), Arg::value(&salt)];
                submit(Command::Launch(&Launch::new(
                    &self.kernels[step.queue % self.kernels.len()],
                    [WORDS, 1, 1],
                    &args,
                )))
            }
            Work::Reverse { dst } => {
                let bytes = buffers[dst];
                Some(
                    queue
                        .host_callback(waits, move || bytes.write(&Vec::from_iter(bytes.read().into_iter().rev())))
                        .unwrap(),
                )
            }
            Work::Barrier => submit(Command::Barrier),
        }
    }
}

fn mix_kernel(bed: &TestBed, device: &Device) -> Kernel {
    // SAFETY: The module is the driver's own.
    Kernel::new(&unsafe { Module::new(bed.context(), device, &bed.test_kernels()) }.unwrap(), "mix").unwrap()
}

/// Changes the settings that pick a way to submit, so that any eight seeds in a row cover each combination.
fn vary(bed: TestBed, seed: u64) -> TestBed {
    bed.configure(|config| {
        let copy_engines = if seed & 4 == 0 { CopyEngines::Default } else { CopyEngines::Range(0..=2) };
        // Counter-based events are never forced on, since some cards give wrong results with them.
        let config = if seed & 3 == 2 { config.with_counter_based_events(false) } else { config };
        let config = config.with_in_order_lists(seed & 3 != 3);
        config.with_copy_engines(copy_engines).with_copy_engine_for_fill(true).with_event_caching(seed % 7 != 6)
    })
}

fn check_random_graph(bed: &TestBed, seed: u64, has_graphs: bool) {
    println!("seed {seed}");
    let (context, devices, mut rng) =
        (bed.context(), &bed.devices()[..bed.devices().len().min(2)], Rng::with_seed(seed));
    let options = |queue: usize| -> QueueOptions {
        queue_kinds()[(queue / 2 + seed as usize + queue % 2) % 4]
            .with_profiling(queue == 5)
            .with_low_power_waits(queue == 4)
    };
    let queues: Vec<_> = (0..QUEUES).map(|queue| queue_on(bed, queue % devices.len(), options(queue))).collect();
    let kernels: Vec<_> = devices.iter().map(|device| mix_kernel(bed, device)).collect();
    let place = |buffer| owner(buffer, devices.len()).map_or(Place::Host, |owner| Place::Device(&devices[owner]));
    let buffers: Vec<_> = (0..BUFFERS).map(|buffer| Bytes::at(context, place(buffer), SIZE).unwrap()).collect();
    let mut expected: Vec<Vec<u8>> = (0..BUFFERS).map(|_| (0..SIZE).map(|_| rng.u8(..)).collect()).collect();
    for (buffer, contents) in buffers.iter().zip(&expected) {
        // SAFETY: Both ranges have the size.
        unsafe { context.copy_now(&devices[0], buffer.start, contents.as_ptr(), SIZE) }.unwrap();
    }

    let steps = random_steps(&mut rng, &queues, devices.len(), has_graphs);
    let submitted = Mutex::new(vec![None; STEPS]);
    let run = Execution {
        steps: &steps,
        queues: &queues,
        buffers: &buffers,
        kernels: &kernels,
        submitted,
        changed: Condvar::new(),
    };
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let run = &run;
            scope.spawn(move || run.submit_all_of(thread));
        }
    });
    queues.iter().for_each(|queue| queue.finish().unwrap());

    steps.iter().for_each(|step| step.work.apply(&mut expected));
    for (index, (buffer, expected)) in buffers.iter().zip(expected).enumerate() {
        let mut found = vec![0; SIZE];
        // SAFETY: Both ranges have the size.
        unsafe { context.copy_now(&devices[0], found.as_mut_ptr(), buffer.start, SIZE) }.unwrap();
        assert_eq!(found, expected, "buffer {index}, seed {seed}");
    }
}

fn check_soft_driver(profile: Profile) {
    for seed in 0..16 {
        let shape = SoftOptions::new().devices(2).peers(if seed < 8 { Peers::None } else { Peers::All });
        let bed = vary(TestBed::soft(shape.profile(profile).random_delays(seed, Duration::from_micros(200))), seed);
        bed.monitor().detect_races();
        check_random_graph(&bed, seed, profile == Profile::Current);
    }
}

#[test]
fn random_graphs_match_a_sequential_run_on_a_current_driver() {
    check_soft_driver(Profile::Current);
}

#[test]
fn random_graphs_match_a_sequential_run_on_an_old_driver() {
    check_soft_driver(Profile::Old);
}

#[test]
fn random_graphs_match_a_sequential_run_on_the_test_driver() {
    (16..24).for_each(|seed| check_random_graph(&vary(TestBed::new(), seed), seed, true));
}
