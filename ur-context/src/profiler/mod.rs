//! The process's profiler, which writes the timeline file and the summary.
//!
//! A thread only adds a [`Record`] to a list. The service thread takes the list a moment later and writes it out. If it
//! falls behind, whoever adds a record does that instead, so the list stays bounded.

mod chrome;
mod json_file;
mod names;
mod record;
mod summary;

use std::cell::Cell;
use std::mem;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use process_sync::unranked::Mutex;
use process_sync::{Birth, PerProcess};

use self::chrome::ChromeTrace;
use self::names::Names;
pub(crate) use self::record::{Activity, Record, Span, Track};
pub(crate) use self::summary::Cache;
use self::summary::Summary;
use crate::config::RecordingSettings;
use crate::threads::Scheduler;
use crate::timeline::Timeline;
use crate::{Error, Result};

/// What a crash can lose.
const WRITE_DELAY: Duration = Duration::from_millis(50);
/// With this many records the service thread is called at once, and with the second number it is not waited for.
const MANY_RECORDS: usize = 1 << 12;
const MOST_RECORDS: usize = 1 << 16;
/// How long the exit waits for work that stands still.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(2);

static PROFILER: PerProcess<Profiler> = PerProcess::new();

/// Its locks have no rank, since records come from under any lock. The output's comes first, and none follows them.
pub(crate) struct Profiler {
    start: Instant,
    output: Mutex<Output>,
    records: Mutex<Vec<Record>>,
    /// Those of the profiled lanes, whose last commands the exit waits for.
    timelines: Mutex<Vec<Weak<Timeline>>>,
    commands: AtomicU64,
    queue_tracks: AtomicU32,
    /// By [`Cache`].
    requests: [AtomicU64; Cache::ALL.len()],
    is_exiting: AtomicBool,
    service: Scheduler,
    timeline_file: Option<PathBuf>,
}

struct Output {
    trace: Option<ChromeTrace>,
    summary: Option<Summary>,
    names: Names,
    /// The list that takes records next.
    spare: Vec<Record>,
}

/// A call of the program's, which is recorded when this is dropped.
pub(crate) struct HostCall {
    profiler: &'static Profiler,
    name: &'static str,
    bytes: Option<usize>,
    start: u64,
}

impl Profiler {
    /// Starts the profiler, if the settings ask for it and it is not running yet.
    pub(crate) fn start(settings: &RecordingSettings) -> Result<()> {
        static STARTING: PerProcess<Mutex<()>> = PerProcess::new();
        if !Self::is_wanted(settings) {
            return Ok(());
        }
        let _starting = STARTING.get_or_init(Mutex::default).lock();
        if let Some(running) = PROFILER.get() {
            if settings.timeline_file.is_some() && settings.timeline_file != running.timeline_file {
                return Err(Error::invalid(
                    "timeline file",
                    "a process has one, which its first profiled context chose",
                ));
            }
            if settings.summary {
                running.output.lock().summary.get_or_insert_default();
            }
            return Ok(());
        }
        let trace = settings.timeline_file.as_deref().map(ChromeTrace::create).transpose()?;
        let summary = settings.summary.then(Summary::default);
        PROFILER.get_or_init(|| Self {
            start: Instant::now(),
            output: Mutex::new(Output { trace, summary, names: Names::default(), spare: Vec::new() }),
            records: Mutex::default(),
            timelines: Mutex::default(),
            commands: AtomicU64::new(0),
            queue_tracks: AtomicU32::new(0),
            requests: Default::default(),
            is_exiting: AtomicBool::new(false),
            service: Scheduler::housekeeping(),
            timeline_file: settings.timeline_file.clone(),
        });
        level_zero::observe_costly_calls(|name, start| {
            _ = PROFILER.get().inspect(|it| it.add_driver_call(name, start))
        });
        extern "C" fn at_exit() {
            PROFILER.get().into_iter().for_each(Profiler::finish);
        }
        // SAFETY: The handler is a plain function, and a shared library that holds it is never unloaded. It is registered
        // after the driver's, and so runs before them.
        unsafe { libc::atexit(at_exit) };
        Ok(())
    }

    fn is_wanted(settings: &RecordingSettings) -> bool {
        settings.timeline_file.is_some() || settings.summary
    }

    /// The profiler, for a context whose settings have started it.
    pub(crate) fn of(settings: &RecordingSettings) -> Option<&'static Self> {
        PROFILER.get().filter(|_| Self::is_wanted(settings))
    }

    /// Begins a call, if the process is being profiled.
    #[inline]
    pub(crate) fn host_call(name: &'static str) -> Option<HostCall> {
        PROFILER.get().map(|profiler| profiler.begin_call(name, None))
    }

    #[cold]
    pub(crate) fn begin_call(&'static self, name: &'static str, bytes: Option<usize>) -> HostCall {
        HostCall { profiler: self, name, bytes, start: self.now() }
    }

    /// In nanoseconds since the profiler started.
    pub(crate) fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    /// The number that ties a command to its submission.
    pub(crate) fn next_command(&self) -> u64 {
        self.commands.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn count_request(&self, cache: Cache) {
        self.requests[cache as usize].fetch_add(1, Relaxed);
    }

    /// The calling thread's track.
    pub(crate) fn thread(&'static self) -> Track {
        thread_local! {
            static TRACK: Cell<Option<(Birth, Track)>> = const { Cell::new(None) };
        }
        if let Some((_, track)) = TRACK.get().filter(|(birth, _)| !birth.is_inherited()) {
            return track;
        }
        let track = Track::of_this_thread();
        TRACK.set(Some((Birth::now(), track)));
        let name = rustix::thread::name().unwrap_or_default().to_string_lossy().into_owned();
        self.add(Record::TrackName { track, name });
        track
    }

    /// A new track for commands.
    pub(crate) fn queue_track(&'static self, name: String) -> Track {
        let track = Track::of_queue(self.queue_tracks.fetch_add(1, Relaxed));
        self.add(Record::TrackName { track, name });
        track
    }

    /// Has the exit wait for a lane's commands.
    pub(crate) fn follow(&self, timeline: &Arc<Timeline>) {
        let mut timelines = self.timelines.lock();
        if timelines.len() == timelines.capacity() {
            timelines.retain(|timeline| timeline.strong_count() > 0);
        }
        timelines.push(Arc::downgrade(timeline));
    }

    fn add_driver_call(&'static self, name: &'static str, start: Instant) {
        let span = Span { start: start.duration_since(self.start).as_nanos() as u64, end: self.now() };
        self.add(Record::DriverCall { thread: self.thread(), span, name });
    }

    pub(crate) fn add(&'static self, record: Record) {
        let mut records = self.records.lock();
        records.push(record);
        let count = records.len();
        drop(records);
        let is_left_to_service = match count {
            _ if self.is_exiting.load(Relaxed) => false,
            1 => self.service.after(WRITE_DELAY, || self.write()),
            MANY_RECORDS => self.service.after(Duration::ZERO, || self.write()),
            _ => count < MOST_RECORDS,
        };
        if !is_left_to_service {
            self.write();
        }
    }

    fn write(&self) {
        let Output { trace, summary, names, spare } = &mut *self.output.lock();
        mem::swap(spare, &mut self.records.lock());
        for record in spare.drain(..) {
            trace.iter_mut().for_each(|trace| trace.add(&record, names));
            summary.iter_mut().for_each(|summary| summary.add(&record, names));
        }
        trace.iter_mut().for_each(ChromeTrace::flush);
    }

    /// Later exit handlers may still add records, which are then written one by one.
    fn finish(&self) {
        let timelines = mem::take(&mut *self.timelines.lock());
        timelines.iter().filter_map(Weak::upgrade).for_each(|timeline| await_commands(&timeline));
        self.is_exiting.store(true, Relaxed);
        self.write();
        if let Some(summary) = self.output.lock().summary.take() {
            summary.print(self.requests.each_ref().map(|count| count.load(Relaxed)));
        }
    }
}

/// Has a lane report the commands that it has so far, unless they make no progress.
fn await_commands(timeline: &Timeline) {
    let (last, Some(lane)) = (timeline.submitted(), timeline.source()) else { return };
    let mut progress = (timeline.retired(), Instant::now());
    while lane.poll(last).is_ok() && !timeline.has_retired(last) && progress.1.elapsed() < PATIENCE_AT_EXIT {
        thread::sleep(Duration::from_micros(200));
        if timeline.retired() != progress.0 {
            progress = (timeline.retired(), Instant::now());
        }
    }
    lane.collect();
}

impl Drop for HostCall {
    #[cold]
    fn drop(&mut self) {
        let &mut Self { profiler, name, bytes, start } = self;
        let span = Span { start, end: profiler.now() };
        profiler.add(Record::HostCall { thread: profiler.thread(), span, name, bytes });
    }
}
