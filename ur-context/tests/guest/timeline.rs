//! The timeline file and the summary, which belong to the process.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc;
use std::{env, fs, mem, thread};

use serde_json::Value;
use ur_context::{Arg, Buffer, Kernel, Launch, Module, Order, Place, Queue, QueueOptions, Result, Submission};
use zectx_testkit::TestBed;

use crate::process::{errors_of, file_in, finish_with, folder};

const LAUNCHES: usize = 100;

fn profiled_bed() -> TestBed {
    TestBed::new().configure(|config| config.with_vars(env::vars_os()).unwrap())
}

fn events_in(file: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

fn named<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["name"] == name).collect()
}

/// A slice's start and end, in nanoseconds.
fn span(event: &Value) -> (u64, u64) {
    let [start, length] = ["ts", "dur"].map(|key| (event[key].as_f64().unwrap_or(0.0) * 1000.0).round() as u64);
    (start, start + length)
}

/// On four kinds of queue, each on a thread of its own: a fill, a host task, launches held behind it, and a copy.
fn work_in_every_mode() -> Result<()> {
    let bed = profiled_bed();
    // SAFETY: The driver's own test module.
    let kernel = Kernel::new(&unsafe { Module::new(bed.context(), bed.device(), &bed.test_kernels()) }?, "add_one")?;
    let work = |options: QueueOptions| -> Result<()> {
        let queue = Queue::new(bed.context(), bed.device(), &options)?;
        let mut data = Buffer::<u32>::new(bed.context(), Place::Device(bed.device()), 250)?;
        queue.fill(&mut data, 7)?;
        let (release, released) = mpsc::channel::<()>();
        queue.host_callback(&[], move || assert!(released.recv().is_err()))?;
        for _ in 0..LAUNCHES {
            // SAFETY: The kernel touches one element for each work-item.
            unsafe { queue.launch(&Launch::new(&kernel, [250, 1, 1], &[Arg::write(&mut data)])) }?;
        }
        drop(release);
        assert_eq!(queue.read_to_vec(&data)?, [7 + LAUNCHES as u32; 250]);
        queue.finish()
    };
    for submission in [Submission::Immediate, Submission::Batched] {
        for order in [Order::InOrder, Order::OutOfOrder] {
            let options = QueueOptions::new().with_submission(submission).with_order(order);
            thread::scope(|scope| scope.spawn(|| work(options)).join().unwrap())?;
        }
    }
    Ok(())
}

#[test]
fn the_timeline_has_every_command_after_its_submission_and_before_the_wait_for_it() {
    let folder = folder();
    errors_of(&[("ZECTX_TIMELINE", &file_in(&folder, "run-{rank}.json")), ("RANK", "3")], work_in_every_mode);

    let events = events_in(&file_in(&folder, "run-3.json"));
    let (launches, submissions) = (named(&events, "add_one"), named(&events, "submit kernel"));
    let distinct = |events: &[&Value], path| events.iter().map(|it| it.pointer(path)).collect::<HashSet<_>>().len();
    assert_eq!((launches.len(), submissions.len()), (4 * LAUNCHES, 4 * LAUNCHES));
    assert_eq!((distinct(&launches, "/args/queue"), distinct(&submissions, "/tid")), (4, 4));
    assert!(launches.iter().all(|launch| launch["args"]["items"][0] == 250));
    for name in ["fill", "copy"] {
        assert_eq!(named(&events, name).iter().filter(|command| command["args"]["bytes"] == 1000).count(), 4);
    }

    let ends = |phase| events.iter().filter(move |event| event["ph"] == phase);
    let starts: HashMap<_, _> = ends("s").map(|start| (&start["id"], start)).collect();
    assert_eq!((starts.len(), ends("f").count()), (4 * (LAUNCHES + 2), 4 * (LAUNCHES + 2)));
    for end in ends("f") {
        let (start, is_here) = (starts[&end["id"]], |it: &&Value| (&it["tid"], &it["ts"]) == (&end["tid"], &end["ts"]));
        let command = ends("X").find(is_here).unwrap();
        let finish = named(&events, "finish").into_iter().find(|finish| finish["tid"] == start["tid"]).unwrap();
        // The two clocks are read within a millisecond of each other even on a busy machine.
        assert!(span(start).0 < span(command).0 && span(command).1 < span(finish).1 + 1_000_000, "{command} {finish}");
        assert!(named(&events, "thread_name").iter().any(|name| name["tid"] == end["tid"]));
    }
}

#[test]
fn the_timeline_has_memory_and_the_calls_that_the_caches_missed() {
    let folder = folder();
    let file = file_in(&folder, "run.json");
    errors_of(&[("ZECTX_TIMELINE", &file)], || {
        let bed = profiled_bed();
        (0..3).try_for_each(|_| Buffer::<u8>::new(bed.context(), Place::Device(bed.device()), 1000).map(drop))
    });

    let events = events_in(&file);
    let counters = named(&events, "device memory, device 0");
    let series = |key: &str| counters.iter().map(|counter| counter["args"][key].as_u64().unwrap()).collect::<Vec<_>>();
    assert_eq!(series("live"), [0, 1000, 0, 1000, 0, 1000, 0, 0]);
    assert!(matches!(series("reserved")[..], [first, .., 0] if first >= 1000), "{counters:?}");
    assert_eq!(["allocate", "free", "zeMemAllocDevice"].map(|name| named(&events, name).len()), [3, 3, 1]);
}

/// Leaves the context, the queue and the fills as they are.
fn submit_fills(count: usize) -> Result<Queue> {
    let bed = profiled_bed();
    let queue = Queue::new(bed.context(), bed.device(), &QueueOptions::new())?;
    let mut data = Buffer::<u8>::new(bed.context(), Place::Device(bed.device()), 64)?;
    (0..count).try_for_each(|_| queue.fill(&mut data, 1))?;
    mem::forget((bed, data, queue.clone()));
    Ok(queue)
}

#[test]
fn the_exit_waits_for_commands_that_the_program_has_not_waited_for() {
    let folder = folder();
    let file = file_in(&folder, "run.json");

    errors_of(&[("ZECTX_TIMELINE", &file)], || submit_fills(10).map(drop));

    assert_eq!(named(&events_in(&file), "fill").len(), 10);
}

#[test]
fn the_file_fills_up_while_the_program_runs_and_opens_after_a_crash() {
    let folder = folder();
    let file = file_in(&folder, "run.json");

    errors_of(&[("ZECTX_TIMELINE", &file)], || {
        finish_with(|| {
            submit_fills(10)?.finish()?;
            let written = || fs::read_to_string(env::var("ZECTX_TIMELINE").unwrap()).unwrap();
            while !written().split_once("\"finish\"").is_some_and(|(_, rest)| rest.ends_with("]\n")) {
                thread::yield_now();
            }
            Ok(())
        })
    });

    assert_eq!(named(&events_in(&file), "fill").len(), 10);
}

#[test]
fn a_full_disk_is_reported_once_and_leaves_a_file_that_opens() {
    let folder = folder();
    let file = file_in(&folder, "run.json");

    // Other drivers keep memory in files, which the limit would refuse too.
    let errors = errors_of(&[("ZECTX_TIMELINE", &file), ("ZECTX_TEST_DRIVER", "soft")], || {
        let queue = submit_fills(0)?;
        let mut data = Buffer::<u8>::new(queue.context(), Place::Device(queue.device()), 64)?;
        queue.fill(&mut data, 0).and_then(|()| queue.finish())?;
        let limit = libc::rlimit { rlim_cur: 20_000, rlim_max: 20_000 };
        // SAFETY: The limit is readable, and nothing here relies on the signal.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::setrlimit(libc::RLIMIT_FSIZE, &raw const limit);
        }
        (0..200).try_for_each(|value| queue.fill(&mut data, value))?;
        queue.finish()
    });

    assert_eq!(errors.matches("is incomplete, and recording has stopped").count(), 1, "{errors}");
    assert!(!events_in(&file).is_empty());
}

#[test]
fn the_summary_has_time_by_kernel_and_hit_rates() {
    let errors = errors_of(&[("ZECTX_SUMMARY", "1")], work_in_every_mode);

    let row = |end: &str| -> Vec<_> {
        errors
            .lines()
            .find(|line| line.ends_with(end))
            .unwrap_or_else(|| panic!("{errors}"))
            .split_whitespace()
            .collect()
    };
    assert_eq!((row("add_one")[2], row("fill")[2]), ("400", "4"));
    // A buffer and a staging block for each queue, from one segment on the device and one on the host.
    assert_eq!(row("memory")[..3], ["75.0%", "8", "2"]);
}

#[test]
fn a_disk_that_is_full_from_the_start_is_reported_and_stops_nothing() {
    let errors = errors_of(&[("ZECTX_TIMELINE", "/dev/full"), ("ZECTX_TRACE", "/dev/full")], || {
        let bed = profiled_bed();
        let queue = Queue::new(bed.context(), bed.device(), &QueueOptions::new())?;
        queue.fill(&mut Buffer::<u8>::new(bed.context(), Place::Device(bed.device()), 64)?, 1)?;
        queue.finish()
    });

    assert_eq!(errors.matches("zectx: there is no room for recording to /dev/full").count(), 2, "{errors}");
}
