//! Times a lane's commands for the profiler.
//!
//! Each command gets an event with timestamps, which is read once the command has retired. A recent reading of both
//! clocks puts those on the host's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::engine::EngineId;
use super::op::Op;
use super::origin::Owner;
use super::profile::{nanoseconds, unwrap};
use crate::Device;
use crate::profiler::{Activity, Cache, Profiler, Record, Span, Track};
use crate::timeline::Signal;

/// The clocks are read again after so many nanoseconds, in which they drift apart by a few microseconds at most.
const CLOCK_PERIOD: u64 = 50_000_000;

pub(super) struct ProfiledCommands {
    profiler: &'static Profiler,
    unfinished: VecDeque<(u64, Arc<Signal>, Begun)>,
    clocks: Option<Clocks>,
    /// That of the queue with this id. A lane may serve one queue after another.
    track: Option<(u64, Track)>,
    /// When the last finished command ended.
    last_end: u64,
    owner: Arc<Owner>,
    device: Device,
    engine: EngineId,
}

/// One moment, on the profiler's clock and on the device's.
#[derive(Clone, Copy)]
struct Clocks {
    host: u64,
    ticks: u64,
}

/// A command that is being submitted.
pub(super) struct Begun {
    work: Activity,
    time: u64,
    clocks: Clocks,
    command: u64,
    track: (u64, Track),
}

impl ProfiledCommands {
    pub(super) fn new(profiler: &'static Profiler, owner: &Arc<Owner>, device: &Device, engine: EngineId) -> Box<Self> {
        let (owner, device, unfinished) = (Arc::clone(owner), device.clone(), VecDeque::new());
        Box::new(Self { profiler, unfinished, clocks: None, track: None, last_end: 0, owner, device, engine })
    }

    pub(super) fn count_request(&self, cache: Cache) {
        self.profiler.count_request(cache);
    }

    /// `None` if the command only waits or hints, or if the device's clock cannot be read.
    #[cold]
    pub(super) fn begin(&mut self, op: &Op<'_>) -> Option<Begun> {
        let (work, time) = (op.activity()?, self.profiler.now());
        let clocks = self.clocks.filter(|clocks| time < clocks.host + CLOCK_PERIOD).or_else(|| self.read_clocks())?;
        Some(Begun { work, time, clocks, command: self.profiler.next_command(), track: self.track() })
    }

    /// Of a few readings, the quickest says best when the device's clock was read.
    fn read_clocks(&mut self) -> Option<Clocks> {
        let read = |_| {
            let before = self.profiler.now();
            let (_, ticks) = self.device.native().global_timestamps().ok()?;
            let length = self.profiler.now() - before;
            Some((length, Clocks { host: before + length / 2, ticks }))
        };
        self.clocks = (0..3).filter_map(read).min_by_key(|&(length, _)| length).map(|(_, clocks)| clocks);
        self.clocks
    }

    fn track(&mut self) -> (u64, Track) {
        let queue = self.owner.id();
        self.track.take_if(|&mut (known, _)| known != queue);
        *self.track.get_or_insert_with(|| {
            let EngineId { computes, ordinal, index, .. } = self.engine;
            let owner = if queue == 0 { "transfers".into() } else { format!("queue {queue}") };
            let (device, kind) = (self.device.slot(), if computes { "compute" } else { "copy" });
            (queue, self.profiler.queue_track(format!("{owner}, device {device}, {kind} engine {ordinal}.{index}")))
        })
    }

    /// The lane has taken the command under this number, and it will signal this event.
    #[cold]
    pub(super) fn submitted(&mut self, begun: Begun, number: u64, signal: &Arc<Signal>) {
        let (profiler, command, kind) = (self.profiler, begun.command, begun.work.kind());
        let span = Span { start: begun.time, end: profiler.now() };
        profiler.add(Record::Submission { thread: profiler.thread(), span, command, kind });
        self.unfinished.push_back((number, Arc::clone(signal), begun));
    }

    /// Gives the profiler the commands up to this number, which have retired. It stops at one about which the driver
    /// cannot be asked within `limit`, and says up to which number it has come.
    #[cold]
    pub(super) fn report_through(&mut self, retired: u64, limit: Duration) -> u64 {
        while let Some((number, signal, begun)) = self.unfinished.pop_front_if(|(number, ..)| *number <= retired) {
            let (start, end) = match signal.timestamps_within(limit) {
                Ok(Some(ticks)) => ticks,
                Ok(None) => {
                    self.unfinished.push_front((number, signal, begun));
                    return number - 1;
                }
                // A command that the device never ran has no times.
                Err(_) => continue,
            };
            let span = self.on_the_hosts_clock(&begun, start, end);
            self.last_end = span.end;
            let Begun { work, command, track: (queue, track), .. } = begun;
            self.profiler.add(Record::Command { track, span, command, queue, work });
        }
        retired
    }

    fn on_the_hosts_clock(&self, &Begun { clocks, time, .. }: &Begun, start: u64, end: u64) -> Span {
        let [reading, start, end] = unwrap(clocks.ticks, start, end, self.device.properties().kernel_timestamp_bits);
        // The readings are not exact, but no command starts before its submission, nor before the last has ended.
        let moved = (clocks.host + nanoseconds(start - reading, &self.device)).max(time + 1).max(self.last_end);
        Span { start: moved, end: moved + nanoseconds(end - start, &self.device).max(1) }
    }
}
