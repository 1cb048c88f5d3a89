//! All lanes of one context, and the caches that they draw on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{iter, mem};

use cmdlist_cache::{BatchQueue, Lent, ListCache};
use level_zero::{CommandList, CommandQueue, EventMode, ListKind, Ownership, QueueDescriptor};
use process_sync::Mutex;

use super::KEPT_LISTS;
use super::adopted::UnsignalledEvents;
use super::batches::Batches;
use super::engine::EngineId;
use super::event::Event;
use super::lane::Lane;
use super::lists::{Lists, NativeQueue};
use super::options::QueueOptions;
use super::origin::{AnyHandle, Maker, Origin, Owner};
use super::profiled::ProfiledCommands;
use super::signals::{EventCaches, Purpose, Signals};
use super::stream::Stream;
use super::waits::Waiter;
use crate::memory::Reclaim;
use crate::profiler::{Cache, Profiler};
use crate::scope::Scope;
use crate::timeline::{DeviceLoss, Patience, Signal, Source, Stamps, Timeline, Viewer, Watcher, next_id};
use crate::{Device, Result, ranks};

/// How many dropped queues' lanes are looked at when a new lane is about to need a list.
const ORPHANS_PER_LANE: usize = 4;
const SOONEST_TIDYING: Duration = Duration::from_millis(10);

/// What a queue asks of a lane.
#[derive(Clone, Copy)]
pub(crate) struct LaneSpec<'a> {
    pub(crate) device: &'a Device,
    pub(crate) engine: EngineId,
    pub(crate) kind: ListKind,
    /// Whether the driver may move its copies to a copy engine.
    pub(crate) copy_offload: bool,
    pub(crate) options: &'a QueueOptions,
    pub(crate) owner: &'a Arc<Owner>,
}

pub(crate) struct LaneRegistry {
    lanes: Mutex<Lanes>,
    watcher: Arc<Watcher>,
    unsignalled: Arc<UnsignalledEvents>,
    lists: ListCache,
    events: Arc<EventCaches>,
    /// The idle lanes that are kept for new queues, which a tidying starts with.
    spares: Weak<dyn Reclaim>,
    /// By slot.
    losses: Box<[DeviceLoss]>,
    /// Spreads work over engines.
    turns: AtomicU64,
    is_tidying_due: AtomicBool,
    /// Whether a caller's own events may be tied to lists of ours, which then stay.
    keeps_lists: AtomicBool,
    id: u64,
    context: AnyHandle,
    scope: Scope,
}

#[derive(Default)]
struct Lanes {
    /// Every lane that has not closed, by its timeline's id, with its latest command at the last tidying.
    open: BTreeMap<u64, (Arc<Lane>, u64)>,
    /// Those of them whose queue has gone.
    orphans: VecDeque<Arc<Lane>>,
}

impl LaneRegistry {
    pub(crate) fn new(scope: &Scope, context: AnyHandle, spares: Weak<dyn Reclaim>) -> Arc<Self> {
        Arc::new(Self {
            lanes: Mutex::new(ranks::LANE_REGISTRY, Lanes::default()),
            watcher: Watcher::new(),
            unsignalled: Arc::new(UnsignalledEvents::new()),
            lists: ListCache::new(scope.native()),
            events: EventCaches::new(scope),
            spares,
            losses: scope.platform().whole_devices().map(|_| DeviceLoss::default()).collect(),
            turns: AtomicU64::new(0),
            is_tidying_due: AtomicBool::new(false),
            keeps_lists: AtomicBool::new(false),
            id: next_id(),
            context,
            scope: scope.clone(),
        })
    }

    pub(crate) fn watcher(&self) -> &Arc<Watcher> {
        &self.watcher
    }

    pub(crate) fn lists(&self) -> &ListCache {
        &self.lists
    }

    pub(crate) fn loss_of(&self, device: &Device) -> DeviceLoss {
        Arc::clone(&self.losses[device.slot()])
    }

    pub(crate) fn next_turn(&self) -> u64 {
        self.turns.fetch_add(1, Ordering::Relaxed)
    }

    /// Notes that a caller has the handle of a lane's list or driver queue.
    pub(crate) fn note_exposure(&self, lane: &Lane) {
        if lane.kind() == ListKind::Immediate && lane.device().card().ties_events_to_lists() {
            self.keeps_lists.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn open(&self, spec: LaneSpec<'_>) -> Result<Arc<Lane>> {
        self.close_orphans(ORPHANS_PER_LANE);
        spec.device.make_room_for_a_first_use();
        let (device, descriptor) = (spec.device.native(), self.descriptor(spec));
        let lists = match spec.kind {
            ListKind::Immediate => self.immediate(self.lists.immediate(device, &descriptor)?),
            ListKind::Regular => self.batched(self.lists.batch_queue(device, &descriptor)?, spec),
        };
        Ok(self.register(spec, lists, Some(descriptor.in_order)))
    }

    /// A lane over a list or a driver queue of the caller's, who vouches for the handle.
    pub(crate) unsafe fn adopt(&self, spec: LaneSpec<'_>, native: NativeQueue, ownership: Ownership) -> Arc<Lane> {
        let (context, descriptor) = (self.scope.native(), self.descriptor(spec));
        let lane = match native {
            NativeQueue::Immediate(list) => {
                // SAFETY: The caller vouches for the handle.
                let list = unsafe { CommandList::adopt(context, list, ownership) };
                self.register(spec, self.immediate(Lent::uncached(list)), None)
            }
            NativeQueue::Batched(queue) => {
                // SAFETY: The caller vouches for the handle.
                let queue = unsafe { CommandQueue::adopt(context, queue, ownership) };
                let queue = Lent::uncached(BatchQueue::new(queue, spec.device.native(), &descriptor));
                self.register(spec, self.batched(queue, spec), Some(descriptor.in_order))
            }
        };
        lane.mark_exposed();
        lane
    }

    /// An event of the caller's. It is a timeline of one command, which every device of the context can see.
    pub(crate) fn adopt_event(&self, native: level_zero::Event, ownership: Ownership) -> Event {
        let viewers = self.scope.whole_devices().map(|device| self.viewer(&device)).collect();
        let timeline = Timeline::of_one(viewers);
        let maker = Maker::Caller((ownership == Ownership::Owned).then(|| Arc::clone(&self.unsignalled)));
        Event::detached(Signal::adopted(native, self.scope.platform()), &Arc::new(self.origin(&timeline, maker)), 1)
    }

    fn descriptor(&self, spec: LaneSpec<'_>) -> QueueDescriptor {
        let mut descriptor = QueueDescriptor::default();
        (descriptor.ordinal, descriptor.index) = (spec.engine.ordinal, spec.engine.index);
        (descriptor.priority, descriptor.copy_offload) = (spec.options.priority, spec.copy_offload);
        descriptor.in_order =
            spec.device.card().uses_in_order_lists(self.scope.native().driver(), &self.scope.config().queues);
        descriptor
    }

    fn immediate(&self, list: Lent<CommandList>) -> Lists {
        Lists::Immediate { list: Arc::new(list), is_waitable: self.scope.native().driver().has_list_waits() }
    }

    fn batched(&self, queue: Lent<BatchQueue>, spec: LaneSpec<'_>) -> Lists {
        let settings = &self.scope.config().queues;
        let size = if spec.engine.computes { settings.batch_size } else { settings.copy_batch_size };
        Lists::Batched(Batches::new(queue, size, settings.list_cleanup_threshold))
    }

    fn viewer(&self, device: &Device) -> Viewer {
        Viewer { context: self.id, slot: device.slot() }
    }

    fn origin(&self, timeline: &Arc<Timeline>, maker: Maker) -> Origin {
        Origin {
            timeline: Arc::clone(timeline),
            watcher: Arc::clone(&self.watcher),
            context: self.context.clone(),
            maker,
        }
    }

    /// `in_order` is `None` for a caller's list, of which nothing says whether it is in order.
    fn register(&self, spec: LaneSpec<'_>, lists: Lists, in_order: Option<bool>) -> Arc<Lane> {
        let LaneSpec { device, engine, kind, options, owner, .. } = spec;
        let (settings, driver, card) = (&self.scope.config().queues, self.scope.native().driver(), device.card());
        let is_in_order = in_order == Some(true);
        let is_converting = in_order != Some(false) && kind == ListKind::Immediate && card.converts_plain_events();
        let modes = [Purpose::Command, Purpose::Profile, Purpose::Barrier].map(|purpose| {
            let (mut mode, timestamps) = (EventMode::default(), purpose == Purpose::Profile);
            (mode.host_visible, mode.timestamps) = (true, timestamps);
            mode.interrupt_based = options.low_power_waits && driver.has_interrupt_events();
            let is_special = purpose == Purpose::Barrier || mode.interrupt_based;
            let stays_plain = is_special && kind == ListKind::Regular && card.mishandles_some_counters_in_batches();
            mode.counter_based =
                (is_in_order && !stays_plain && card.uses_counter_events(driver, settings, kind, timestamps))
                    .then_some(kind);
            mode.shareable = is_converting && mode.counter_based.is_none();
            mode
        });
        let peers = self.scope.whole_devices().filter(|peer| peer.slot() != device.slot() && peer.reaches(device));
        let audience = iter::once(device.clone()).chain(peers);
        let (viewers, natives): (Vec<_>, _) = audience.map(|peer| (self.viewer(&peer), peer.native().clone())).unzip();
        let signals = Signals::new(&self.events, natives, kind, modes, is_converting);

        let (loss, profiler) = (self.loss_of(device), Profiler::of(&self.scope.config().recording));
        let profiled = profiler.map(|profiler| ProfiledCommands::new(profiler, owner, device, engine));
        let lane = Arc::new_cyclic(|this: &Weak<Lane>| {
            let source: Weak<dyn Source> = this.clone();
            let timeline = Timeline::new(source, viewers.into(), kind, card.polls_miss_hangs(), loss);
            let stream = Stream::new(lists, is_in_order, signals, profiled, &timeline, device, settings);
            let origin = self.origin(&timeline, Maker::Lane { device: device.clone(), owner: Arc::clone(owner) });
            let sees_peers_timed_events = card.shares_timed_events();
            let waiter = Waiter { timeline, viewer: self.viewer(device), kind, sees_peers_timed_events };
            Lane::new(this, (waiter, origin), (device, engine), stream, options.profiling, settings)
        });
        if let Some(profiler) = profiler {
            profiler.follow(lane.timeline());
            if kind == ListKind::Immediate {
                profiler.count_request(Cache::Lists);
            }
        }
        self.lanes.lock().open.insert(lane.timeline().id(), (Arc::clone(&lane), 0));
        lane
    }

    /// Every lane that has not closed, those of dropped queues included.
    fn all(&self) -> Vec<Arc<Lane>> {
        self.lanes.lock().open.values().map(|(lane, _)| Arc::clone(lane)).collect()
    }

    /// Waits for the commands so far on the lanes of some devices, even if one fails, and reports the first failure.
    pub(crate) fn finish_where(&self, is_wanted: impl Fn(&Device) -> bool) -> Result<()> {
        let mut lanes = self.all();
        lanes.retain(|lane| is_wanted(lane.device()));
        let latest: Vec<u64> = lanes.iter().map(|lane| lane.timeline().submitted()).collect();
        let mut outcome = lanes.iter().try_for_each(|lane| lane.flush());
        for (lane, number) in lanes.iter().zip(latest) {
            outcome = outcome.and(lane.finish(number).and_then(|()| lane.timeline().report_news(number)));
        }
        outcome
    }

    /// Their unfinished work. It makes no driver call.
    pub(crate) fn in_flight(&self) -> Stamps {
        let mut stamps = Stamps::default();
        self.lanes.lock().open.values().for_each(|(lane, _)| stamps.add_unfinished(lane.timeline()));
        stamps
    }

    /// Closes a lane whose queue has gone: now or once its work has finished or, if `waits`, after waiting for that.
    pub(crate) fn take_over(self: &Arc<Self>, lane: &Arc<Lane>, waits: bool) {
        lane.detach_events();
        self.abandon_if_lost(false);
        // A lane whose work may still run stays listed, so that the context's end leaks what that work uses.
        if waits && lane.wait_and_close().is_err() {
            return;
        }
        let is_closed = lane.try_close(Patience::Wait);
        let mut lanes = self.lanes.lock();
        if !is_closed || lanes.open.len() > KEPT_LISTS {
            self.tidy_later();
        }
        if is_closed {
            lanes.open.remove(&lane.timeline().id());
        } else {
            lanes.orphans.push_back(Arc::clone(lane));
        }
    }

    /// Looks at up to `most` orphans in turn, and says whether any is left.
    fn close_orphans(&self, most: usize) -> bool {
        let mut lanes = self.lanes.lock();
        for _ in 0..most.min(lanes.orphans.len()) {
            let Some(lane) = lanes.orphans.pop_front() else { break };
            drop(lanes);
            let is_closed = lane.try_close(Patience::GiveUp);
            lanes = self.lanes.lock();
            if is_closed {
                lanes.open.remove(&lane.timeline().id());
            } else {
                lanes.orphans.push_back(lane);
            }
        }
        !lanes.orphans.is_empty()
    }

    /// Has the service thread give back what a burst left behind, after the delay that idle memory has.
    pub(crate) fn tidy_later(self: &Arc<Self>) {
        if let Some(delay) = self.scope.config().memory.decay
            && !self.is_tidying_due.load(Ordering::Relaxed)
            && !self.is_tidying_due.swap(true, Ordering::Relaxed)
        {
            let registry = Arc::clone(self);
            let tidy = move || {
                registry.is_tidying_due.store(false, Ordering::Relaxed);
                if registry.tidy(true) {
                    registry.tidy_later();
                }
            };
            if !self.scope.housekeeping().after(delay.max(SOONEST_TIDYING), tidy) {
                self.is_tidying_due.store(false, Ordering::Relaxed);
            }
        }
    }

    /// Says whether there may be more to give back. With `only_unused`, it spares events used since the last time.
    fn tidy(&self, only_unused: bool) -> bool {
        self.spares.upgrade().inspect(|spares| spares.release_finished());
        let mut has_more = self.close_orphans(usize::MAX);
        let note = |(lane, tidied_at): &mut (Arc<Lane>, u64)| {
            (Arc::clone(lane), mem::replace(tidied_at, lane.timeline().submitted()))
        };
        let lanes: Vec<_> = self.lanes.lock().open.values_mut().map(note).collect();
        for (lane, tidied_at) in lanes {
            has_more |= lane.tidy(if only_unused { tidied_at } else { u64::MAX });
        }
        let kept_lists = if self.keeps_lists.load(Ordering::Relaxed) { usize::MAX } else { KEPT_LISTS };
        has_more | self.events.decay() | self.lists.decay(kept_lists)
    }

    /// Waits for all work, and closes every lane. The watching thread still does its part meanwhile. It fails if the
    /// driver will not say whether some work has finished.
    pub(crate) fn drain(&self) -> Result<()> {
        self.abandon_if_lost(true);
        let close = |lane: &Arc<Lane>| {
            let outcome = lane.wait_and_close();
            self.abandon_if_lost(true);
            outcome
        };
        let outcomes: Vec<_> = self.all().iter().map(close).collect();
        self.watcher.close();
        outcomes.into_iter().collect()
    }

    /// Stops destroying driver objects if that could take for ever, and the context has no use for a sound device: it has
    /// none, or it `is_ending`. It makes no driver call until a lane has met a loss.
    fn abandon_if_lost(&self, is_ending: bool) {
        let is_known_lost = |device: &Device| device.lineage().any(|it| self.losses[it.slot()].get().is_some());
        let is_lost = |device: Device| is_known_lost(&device) || device.ask_about_loss().is_err();
        let is_slow = |device: Device| is_known_lost(&device) && device.card().destroys_slowly_once_lost();
        if self.losses.iter().any(|loss| loss.get().is_some())
            && self.scope.whole_devices().any(is_slow)
            && (is_ending || self.scope.whole_devices().all(is_lost))
        {
            self.scope.native().abandon();
        }
    }
}

impl Reclaim for LaneRegistry {
    /// Frees the staging memory of finished commands, and gives back the events and lists that a burst left behind.
    fn release_finished(&self) {
        // The first pass learns what is idle, and the second lets it go.
        if self.tidy(false) {
            self.tidy(false);
        }
    }
}

impl Drop for LaneRegistry {
    fn drop(&mut self) {
        self.unsignalled.clear();
    }
}
