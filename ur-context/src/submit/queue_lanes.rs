//! The lanes of one queue, each opened on first use.
//!
//! Commands go to the home lanes: one if the queue is in order or batched, and otherwise a few in turn. Side lanes run
//! what a home lane should not or cannot: transfers on copy engines and on other devices.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{array, iter};

use level_zero::{ListKind, Ownership};
use process_sync::{Birth, Mutex, MutexGuard};

use super::composite::Staging;
use crate::card::WORD;
use crate::config::{CopyEngines, QueueSettings};
use crate::lane::{EngineId, Lane, LaneRegistry, LaneSpec, Owner};
use crate::memory::Memory;
use crate::threads::HeapCopies;
use crate::timeline::{Stamp, Stamps, Timeline};
use crate::{Device, Engine, Event, NativeQueue, Order, QueueOptions, Result, Submission, ranks};

const HOME_LANES: usize = 4;
/// Unless copy engines were asked for, smaller transfers stay on the compute engine: handing over from one engine to
/// another and back takes longer than they do.
const WORTH_A_COPY_ENGINE: usize = 1 << 20;

/// The first fields are all that a plain copy reads.
#[repr(C)]
pub(crate) struct QueueLanes {
    /// A copy of at most so many bytes runs on a home lane wherever its memory is.
    plain_copy_limit: usize,
    turn: AtomicUsize,
    home_count: usize,
    birth: Birth,
    heap_copies: Option<Arc<HeapCopies>>,
    home: [OnceLock<Arc<Lane>>; HOME_LANES],
    sides: OnceLock<Box<Side>>,
    engines: [EngineId; HOME_LANES],
    /// Held by a submission that involves several lanes, or opens one. It has an out-of-order queue's latest barrier.
    order: Mutex<Option<Stamp>>,
    copies: CopyPolicy,
    staging: Staging,
    /// Whether the caller has the first lane's handle, and may have put work there.
    is_exposed: AtomicBool,
    /// Whether that handle is the caller's to destroy.
    is_borrowed: bool,
    kind: ListKind,
    options: QueueOptions,
    device: Device,
    owner: Arc<Owner>,
    registry: Arc<LaneRegistry>,
    memory: Arc<Memory>,
}

/// Which copies leave the home lanes.
#[derive(Clone, Copy)]
pub(super) struct CopyPolicy {
    /// The driver moves copies to a copy engine by itself.
    pub(super) driver_offloads: bool,
    /// From this size on, we may.
    pub(super) offload_threshold: usize,
    /// Those of pageable memory must go there, whatever their size.
    pub(super) offloads_pageable: bool,
    /// The context has memory that the device may be unable to reach.
    pub(super) needs_routes: bool,
}

/// A list that only grows, so that it is read without a lock.
struct Side {
    lane: Arc<Lane>,
    next: OnceLock<Box<Side>>,
}

pub(super) type OrderLock<'a> = MutexGuard<'a, Option<Stamp>>;

impl CopyPolicy {
    fn new(memory: &Memory, device: &Device, options: &QueueOptions, kind: ListKind) -> Self {
        let (scope, card, is_immediate) = (memory.scope(), device.card(), kind == ListKind::Immediate);
        let settings = &scope.config().queues;
        let may_offload = options.engine == Engine::Default
            && (options.order == Order::OutOfOrder || settings.copy_engine_for_in_order);
        let driver_offloads = may_offload && card.uses_copy_offload(scope.native().driver(), settings);
        // The driver does not offload from the regular lists of every card.
        let is_left_to_driver = driver_offloads && is_immediate;
        let has_engine = EngineId::for_copies(device, settings, is_immediate, 0).is_some();
        let offload_threshold = match settings.copy_engines {
            _ if !may_offload || !has_engine || is_left_to_driver => usize::MAX,
            CopyEngines::Default => WORTH_A_COPY_ENGINE,
            _ => 1,
        };
        let offloads_pageable =
            card.unbinds_pageable_memory_early() && !is_left_to_driver && !matches!(options.engine, Engine::Copy(_));
        Self {
            driver_offloads,
            offload_threshold,
            offloads_pageable,
            needs_routes: !memory.is_all_within_reach(device),
        }
    }

    fn plain_limit(self, device: &Device) -> usize {
        let looks_at_memory = self.needs_routes || device.card().unbinds_pageable_memory_early();
        if looks_at_memory { 0 } else { self.offload_threshold.min(u32::MAX as usize) - 1 }
    }
}

impl QueueLanes {
    pub(crate) fn new(
        memory: &Arc<Memory>,
        registry: &Arc<LaneRegistry>,
        device: &Device,
        options: QueueOptions,
    ) -> Result<Self> {
        memory.scope().check_device(device)?;
        let settings = &memory.scope().config().queues;
        let kind = match options.submission {
            Submission::Immediate => ListKind::Immediate,
            Submission::Batched => ListKind::Regular,
            Submission::Default => device.card().default_lists(settings),
        };
        let home_count = if options.order == Order::OutOfOrder && kind == ListKind::Immediate { HOME_LANES } else { 1 };
        let first_turn = if settings.compute_engine.is_none() { registry.next_turn() } else { 0 };
        let engine = |lane: usize| EngineId::home(device, options.engine, settings, first_turn + lane as u64);
        let mut engines = [engine(0)?; HOME_LANES];
        for (lane, slot) in engines.iter_mut().enumerate().take(home_count).skip(1) {
            *slot = engine(lane)?;
        }
        let copies = CopyPolicy::new(memory, device, &options, kind);
        Ok(Self {
            plain_copy_limit: copies.plain_limit(device),
            turn: AtomicUsize::new(0),
            home_count,
            birth: Birth::now(),
            heap_copies: device.heap_copies(kind).cloned(),
            home: array::from_fn(|_| OnceLock::new()),
            sides: OnceLock::new(),
            engines,
            order: Mutex::new(ranks::QUEUE_ORDER, None),
            copies,
            staging: Staging::new(),
            is_exposed: AtomicBool::new(false),
            is_borrowed: false,
            kind,
            options,
            device: device.clone(),
            owner: Owner::new(),
            registry: Arc::clone(registry),
            memory: Arc::clone(memory),
        })
    }

    /// Makes a caller's list or driver queue the only home lane. The caller vouches for the handle, whose group of
    /// engines is `ordinal` if that is known.
    pub(crate) unsafe fn adopt(&mut self, native: NativeQueue, ordinal: Option<u32>, ownership: Ownership) {
        let engine = ordinal.and_then(|ordinal| EngineId::in_group(&self.device, ordinal)).unwrap_or(self.engine());
        (self.home_count, self.engines) = (1, [engine; HOME_LANES]);
        (self.is_exposed, self.is_borrowed) = (AtomicBool::new(true), ownership == Ownership::Borrowed);
        // SAFETY: The caller vouches for the handle.
        let lane = unsafe { self.registry.adopt(self.spec(&self.device, engine, false), native, ownership) };
        self.home[0] = OnceLock::from(lane);
    }

    fn spec<'a>(&'a self, device: &'a Device, engine: EngineId, copy_offload: bool) -> LaneSpec<'a> {
        LaneSpec { device, engine, kind: self.kind, copy_offload, options: &self.options, owner: &self.owner }
    }

    #[inline]
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    /// As they were asked for.
    pub(crate) fn options(&self) -> &QueueOptions {
        &self.options
    }

    pub(crate) fn kind(&self) -> ListKind {
        self.kind
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.owner
    }

    pub(super) fn registry(&self) -> &Arc<LaneRegistry> {
        &self.registry
    }

    #[inline]
    pub(super) fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    #[inline]
    pub(super) fn settings(&self) -> &QueueSettings {
        &self.memory.scope().config().queues
    }

    #[inline]
    pub(super) fn copies(&self) -> &CopyPolicy {
        &self.copies
    }

    /// What a copy on a home lane has to go through, unless it is plain to see that it has no end on the heap.
    #[inline(always)]
    pub(crate) fn heap_copies_for(&self, dst: *const u8, src: *const u8) -> Option<&Arc<HeapCopies>> {
        self.heap_copies.as_ref().filter(|_| self.memory.could_be_heap(dst, src))
    }

    pub(super) fn staging(&self) -> &Staging {
        &self.staging
    }

    #[inline]
    pub(crate) fn is_in_order(&self) -> bool {
        self.options.order == Order::InOrder
    }

    #[inline]
    pub(crate) fn is_exposed(&self) -> bool {
        self.is_exposed.load(Relaxed)
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.is_borrowed
    }

    /// The home lanes' kind of engine.
    #[inline]
    pub(super) fn engine(&self) -> EngineId {
        self.engines[0]
    }

    /// Whether a copy or a fill of this size runs on a home lane wherever its memory is.
    #[inline(always)]
    pub(super) fn is_plain_transfer(&self, size: usize) -> bool {
        size.wrapping_sub(1) < self.plain_copy_limit
    }

    /// Whether a copy needs no plan. See [`Card::mishandles_if_read_only`](crate::card::Card::mishandles_if_read_only).
    #[inline(always)]
    pub(super) fn is_plain_copy(&self, src: *const u8, size: usize) -> bool {
        self.is_plain_transfer(size) && src.addr().is_multiple_of(WORD)
    }

    /// The home lane whose turn it is, if this copy needs no plan and the lane is open.
    #[inline(always)]
    pub(crate) fn lane_for_plain_copy(&self, src: *const u8, size: usize) -> Option<&Lane> {
        if !self.is_plain_copy(src, size) || self.birth.is_inherited() {
            return None;
        }
        let position = self.turn.load(Relaxed) % HOME_LANES;
        let lane = self.home(position)?;
        self.pass_turn(position);
        Some(lane)
    }

    /// Tries a command on its home lane, if that is open and `waits` are all of that lane. Only a command that is taken
    /// uses up a turn.
    #[inline(always)]
    pub(super) fn on_own_lane(
        &self,
        waits: &[Event],
        attempt: impl FnOnce(&Lane) -> Option<Result<(u64, Option<Event>)>>,
    ) -> Option<Result<Option<Event>>> {
        let takes_turn = waits.is_empty() || self.home_count == 1;
        let position = if takes_turn { self.turn.load(Relaxed) % HOME_LANES } else { self.continued_by(waits)? };
        let lane = self.home(position).filter(|_| !self.birth.is_inherited())?;
        let appended = waits.iter().all(|it| Arc::ptr_eq(it.timeline(), lane.timeline())).then(|| attempt(lane))??;
        if takes_turn {
            self.pass_turn(position);
        }
        Some(appended.map(|(_, event)| event))
    }

    /// Gives the turn to the lane after this one. Threads that race here only share a lane.
    #[inline(always)]
    fn pass_turn(&self, position: usize) {
        if self.home_count > 1 {
            self.turn.store(position + 1, Relaxed);
        }
    }

    /// The position of the home lane for a command. One that continues a lane's latest work stays on that lane.
    #[inline]
    pub(super) fn choose(&self, waits: &[Event]) -> usize {
        if self.home_count == 1 {
            return 0;
        }
        self.continued_by(waits).unwrap_or_else(|| {
            let position = self.turn.load(Relaxed) % HOME_LANES;
            self.pass_turn(position);
            position
        })
    }

    /// The position of a home lane whose latest command is among these.
    #[inline]
    fn continued_by(&self, waits: &[Event]) -> Option<usize> {
        waits.iter().filter(|event| event.timeline().submitted() == event.number()).find_map(|event| {
            let has_it = |lane: &Arc<Lane>| Arc::ptr_eq(lane.timeline(), event.timeline());
            self.home.iter().position(|home| home.get().is_some_and(has_it))
        })
    }

    pub(super) fn position_of(&self, lane: &Lane) -> Option<usize> {
        self.home.iter().position(|home| home.get().is_some_and(|home| std::ptr::eq(&**home, lane)))
    }

    #[inline(always)]
    pub(super) fn home(&self, position: usize) -> Option<&Arc<Lane>> {
        self.home[position].get()
    }

    #[inline]
    pub(super) fn homes(&self) -> impl Iterator<Item = &Arc<Lane>> {
        self.home[..self.home_count].iter().filter_map(OnceLock::get)
    }

    #[inline]
    fn sides(&self) -> impl Iterator<Item = &Side> {
        iter::successors(self.sides.get(), |side| side.next.get()).map(|side| &**side)
    }

    #[inline]
    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Lane>> {
        self.homes().chain(self.sides().map(|side| &side.lane))
    }

    #[inline]
    pub(crate) fn timelines(&self) -> impl Iterator<Item = &Arc<Timeline>> {
        self.all().map(|lane| lane.timeline())
    }

    /// Adds the unfinished commands so far to `stamps`. It takes no lock and makes no driver call.
    #[inline]
    pub(crate) fn add_unfinished_to(&self, stamps: &mut Stamps) {
        self.timelines().for_each(|timeline| stamps.add_unfinished(timeline));
    }

    pub(super) fn lock_order(&self) -> OrderLock<'_> {
        self.order.lock()
    }

    pub(super) fn open_home(&self, _: &OrderLock<'_>, position: usize) -> Result<&Arc<Lane>> {
        if let Some(lane) = self.home(position) {
            return Ok(lane);
        }
        let lane = self.registry.open(self.spec(&self.device, self.engines[position], self.copies.driver_offloads))?;
        Ok(self.home[position].get_or_init(|| lane))
    }

    pub(super) fn open_side(
        &self,
        _: &OrderLock<'_>,
        device: &Device,
        engine: EngineId,
        kind: ListKind,
    ) -> Result<&Arc<Lane>> {
        let suits = |lane: &&Arc<Lane>| lane.device() == device && lane.engine() == engine && lane.kind() == kind;
        if let Some(lane) = self.sides().map(|side| &side.lane).find(suits) {
            return Ok(lane);
        }
        let lane = self.registry.open(LaneSpec { kind, ..self.spec(device, engine, false) })?;
        let side = Box::new(Side { lane, next: OnceLock::new() });
        Ok(&self.sides().last().map_or(&self.sides, |last| &last.next).get_or_init(|| side).lane)
    }

    /// The first home lane's handle, which the caller may use from now on.
    pub(crate) fn expose(&self) -> Result<NativeQueue> {
        self.is_exposed.store(true, Relaxed);
        self.open_home(&self.lock_order(), 0).inspect(|lane| self.registry.note_exposure(lane))?.expose()
    }

    /// Makes what the caller has appended to the native handle count among the queue's unfinished commands.
    #[inline]
    pub(crate) fn mark_callers_work(&self) -> Result<()> {
        self.home(0).filter(|_| self.is_exposed()).map_or(Ok(()), |lane| lane.mark_end_anew())
    }

    pub(crate) fn flush(&self) -> Result<()> {
        self.all().try_for_each(|lane| lane.flush())
    }

    pub(crate) fn is_empty(&self) -> Result<bool> {
        self.all().try_fold(true, |is_empty, lane| Ok(lane.is_empty()? && is_empty))
    }

    /// Waits for every lane, even if one fails, and reports the first failure.
    pub(crate) fn finish(&self) -> Result<()> {
        let mut first_failure = None;
        // Outcomes are looked at in place: moving one that has just been written stalls the processor.
        let mut note = |error| _ = first_failure.get_or_insert(error);
        self.flush().unwrap_or_else(&mut note);
        for lane in self.all() {
            let number = lane.timeline().submitted();
            match lane.finish(number) {
                Ok(()) => lane.timeline().report_to_finish(number).unwrap_or_else(&mut note),
                Err(error) => note(error),
            }
        }
        // A queue that is finished after every command needs only one lane.
        self.turn.store(0, Relaxed);
        if let Some(error) = first_failure { Err(error) } else { Ok(()) }
    }

    /// Says whether another queue could take the lanes over, now that theirs has gone.
    pub(super) fn prepare_for_reuse(&mut self) -> bool {
        *self.order.get_mut() = None;
        // Queues that take the engines in turn would otherwise all inherit the first.
        let keeps_its_engine = self.settings().compute_engine.is_some();
        keeps_its_engine && !self.is_exposed() && self.all().all(|lane| lane.is_reusable())
    }

    /// Hands the lanes to the context. A handle that is the caller's is not used after this returns.
    pub(crate) fn release(&self) {
        for (position, lane) in self.all().enumerate() {
            self.registry.take_over(lane, self.is_borrowed && position == 0);
        }
    }
}
