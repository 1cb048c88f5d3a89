//! The lanes of one queue, each opened on first use.
//!
//! Commands go to the home lanes: one if the queue is in order or batched, and otherwise a few in turn. Side lanes run
//! transfers on copy engines and on other devices.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::{array, iter};

use cmdlist_cache::{BatchQueue, Lent};
use event_cache::EventKey;
use level_zero::{CommandList, CommandQueue, EventMode, ListKind, Ownership, QueueDescriptor};
use process_sync::{Birth, BriefMutex, Mutex};
use smallvec::SmallVec;

use super::batches::Batches;
use super::engine::{self, Unit};
use super::handle::{NativeQueue, QueueInner};
use super::lane::{Core, Lane, Progress};
use super::record::Ring;
use super::stamp::Stamp;
use super::stream::{Lists, Stream};
use super::{Engine, Event, Order, QueueOptions, Shared, Submission, next_id, rank};
use crate::context::ContextInner;
use crate::{Device, Result, sharing};

const HOME_LANES: usize = 4;

/// The first fields are all that a plain copy reads.
#[repr(C)]
pub(super) struct Lanes {
    /// A copy of fewer bytes than this, less one, runs on a home lane wherever its memory is.
    pub(super) plain_copy_limit: usize,
    turn: AtomicUsize,
    /// One less than the number of home lanes.
    mask: usize,
    pub(super) birth: Birth,
    home: [OnceLock<Arc<Lane>>; HOME_LANES],
    sides: OnceLock<Box<Side>>,
    units: [Unit; HOME_LANES],
    /// Held by a submission that involves several lanes, or opens one.
    pub(super) order: Mutex<OrderState>,
    /// A transfer of fewer bytes than this never goes to a copy engine.
    pub(super) offload_threshold: usize,
    /// Whether the context has memory that the device may be unable to reach.
    pub(super) needs_routes: bool,
    /// Whether the caller has the first lane's handle, and may have put work there.
    pub(super) exposed: AtomicBool,
    /// Whether that handle is the caller's to destroy.
    borrowed: bool,
    pub(super) kind: ListKind,
    pub(super) options: QueueOptions,
    pub(super) device: Device,
    pub(super) owner: Arc<Owner>,
}

/// The queue that a set of lanes serves, or served last.
pub(super) struct Owner {
    id: AtomicU64,
    queue: Mutex<Weak<QueueInner>>,
}

impl Owner {
    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.id.load(Ordering::Relaxed)
    }

    pub(super) fn queue(&self) -> Option<Arc<QueueInner>> {
        self.queue.lock().upgrade()
    }

    pub(super) fn set(&self, queue: &Arc<QueueInner>) {
        self.id.store(next_id(), Ordering::Relaxed);
        *self.queue.lock() = Arc::downgrade(queue);
    }
}

#[derive(Default)]
pub(super) struct OrderState {
    /// The latest barrier of an out-of-order queue, which a diverted lane has yet to wait for.
    pub(super) barrier: Option<Stamp>,
}

/// A list that only grows, so that it is read without a lock.
struct Side {
    lane: Arc<Lane>,
    next: OnceLock<Box<Side>>,
}

impl Lanes {
    pub(super) fn new(context: &ContextInner, device: &Device, options: QueueOptions) -> Result<Self> {
        context.check_process()?;
        context.check_device(device)?;
        let settings = &context.config.queues;
        let kind = match options.submission {
            Submission::Immediate => ListKind::Immediate,
            Submission::Default if settings.immediate_lists && !settings.force_batched => ListKind::Immediate,
            _ => ListKind::Regular,
        };
        let mask = if options.order == Order::OutOfOrder && kind == ListKind::Immediate { HOME_LANES - 1 } else { 0 };
        let first_turn = if settings.compute_engine.is_none() { Shared::of(context).next_turn() } else { 0 };
        let unit = |lane: usize| Unit::home(device, options.engine, settings, first_turn + lane as u64);
        let mut units = [unit(0)?; HOME_LANES];
        for (lane, slot) in units.iter_mut().enumerate().take(mask + 1).skip(1) {
            *slot = unit(lane)?;
        }

        let offloads = options.engine == Engine::Default
            && (options.order == Order::OutOfOrder || settings.copy_engine_for_in_order)
            && Unit::for_copies(device, settings, kind == ListKind::Immediate, 0).is_some();
        let offload_threshold = if offloads { engine::offload_threshold(settings) } else { usize::MAX };
        let needs_routes =
            admitted(context).any(|other| other.slot() != device.slot() && !sharing::reaches(device, &other));
        Ok(Self {
            plain_copy_limit: if needs_routes { 0 } else { offload_threshold.min(u32::MAX as usize) - 1 },
            turn: AtomicUsize::new(0),
            mask,
            birth: context.birth,
            home: array::from_fn(|_| OnceLock::new()),
            sides: OnceLock::new(),
            units,
            order: Mutex::new(rank::ORDER, OrderState::default()),
            offload_threshold,
            needs_routes,
            exposed: AtomicBool::new(false),
            borrowed: false,
            kind,
            options,
            device: device.clone(),
            owner: Arc::new(Owner { id: AtomicU64::new(0), queue: Mutex::new(rank::OWNER, Weak::new()) }),
        })
    }

    /// Makes a caller's list or driver queue the only home lane. The caller vouches for the handle, and `unit` is its
    /// engine.
    pub(super) unsafe fn adopt(&mut self, context: &ContextInner, native: NativeQueue, unit: Unit, own: Ownership) {
        (self.mask, self.units, self.borrowed) = (0, [unit; HOME_LANES], own == Ownership::Borrowed);
        self.exposed = AtomicBool::new(true);
        let mut descriptor = self.descriptor(context, unit);
        // SAFETY: The caller vouches for the handle.
        let lists = unsafe {
            match native {
                NativeQueue::Immediate(list) => {
                    // Nothing says whether the caller's list is in order.
                    descriptor.in_order = false;
                    immediate(context, Lent::uncached(CommandList::adopt(&context.native, list, own)))
                }
                NativeQueue::Batched(queue) => {
                    let queue = CommandQueue::adopt(&context.native, queue, own);
                    batched(context, Lent::uncached(BatchQueue::new(queue, self.device.native(), &descriptor)), unit)
                }
            }
        };
        let lane = self.assemble(context, &self.device, unit, lists, descriptor.in_order);
        lane.with_stream(|stream, _| stream.exposed = true);
        self.home[0] = OnceLock::from(lane);
    }

    #[inline]
    pub(super) fn is_in_order(&self) -> bool {
        self.options.order == Order::InOrder
    }

    /// The home lanes' kind of engine.
    pub(super) fn unit(&self) -> Unit {
        self.units[0]
    }

    /// The position of the home lane whose turn it is.
    #[inline(always)]
    pub(super) fn turn(&self) -> usize {
        self.turn.load(Ordering::Relaxed) % HOME_LANES
    }

    /// Gives the turn to the lane after this one. Threads that race here only share a lane.
    #[inline(always)]
    pub(super) fn pass_turn(&self, position: usize) {
        if self.mask != 0 {
            self.turn.store(position + 1, Ordering::Relaxed);
        }
    }

    /// The position of the home lane for a command. One that continues a lane's latest work stays on that lane.
    #[inline]
    pub(super) fn choose(&self, waits: &[Event]) -> usize {
        if self.mask == 0 {
            return 0;
        }
        let continued = waits.iter().find_map(|event| {
            let lane = event.lane().filter(|lane| lane.submitted() == event.record().number())?;
            self.home.iter().position(|home| home.get().is_some_and(|home| Arc::ptr_eq(home, lane)))
        });
        continued.unwrap_or_else(|| {
            let position = self.turn();
            self.pass_turn(position);
            position
        })
    }

    #[inline(always)]
    pub(super) fn home(&self, position: usize) -> Option<&Arc<Lane>> {
        self.home[position].get()
    }

    #[inline]
    pub(super) fn homes(&self) -> impl Iterator<Item = &Arc<Lane>> {
        self.home[..=self.mask].iter().filter_map(OnceLock::get)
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
    pub(super) fn stamps(&self) -> SmallVec<[Stamp; 2]> {
        let mut stamps = SmallVec::new();
        self.all().filter_map(Lane::latest).for_each(|stamp| stamps.push(stamp));
        stamps
    }

    /// A home lane, opened if need be. The caller holds the order lock.
    pub(super) fn open_home(&self, context: &ContextInner, position: usize) -> Result<&Arc<Lane>> {
        if let Some(lane) = self.home(position) {
            return Ok(lane);
        }
        let lane = self.open(context, &self.device, self.units[position])?;
        Ok(self.home[position].get_or_init(|| lane))
    }

    /// A side lane, opened if need be. The caller holds the order lock.
    pub(super) fn open_side(&self, context: &ContextInner, device: &Device, unit: Unit) -> Result<&Arc<Lane>> {
        if let Some(side) = self.sides().find(|side| side.lane.device == *device && side.lane.unit == unit) {
            return Ok(&side.lane);
        }
        let side = Box::new(Side { lane: self.open(context, device, unit)?, next: OnceLock::new() });
        Ok(&self.sides().last().map_or(&self.sides, |last| &last.next).get_or_init(|| side).lane)
    }

    fn descriptor(&self, context: &ContextInner, unit: Unit) -> QueueDescriptor {
        let mut descriptor = QueueDescriptor::default();
        (descriptor.ordinal, descriptor.index, descriptor.priority) = (unit.ordinal, unit.index, self.options.priority);
        descriptor.in_order = context.config.queues.in_order_lists && context.native.driver().has_in_order_lists();
        descriptor
    }

    fn open(&self, context: &ContextInner, device: &Device, unit: Unit) -> Result<Arc<Lane>> {
        let (shared, descriptor) = (Shared::of(context), self.descriptor(context, unit));
        shared.close_some_orphans();
        let lists = match self.kind {
            ListKind::Immediate => immediate(context, shared.lists.immediate(device.native(), &descriptor)?),
            ListKind::Regular => batched(context, shared.lists.batch_queue(device.native(), &descriptor)?, unit),
        };
        Ok(self.assemble(context, device, unit, lists, descriptor.in_order))
    }

    fn assemble(&self, context: &ContextInner, device: &Device, unit: Unit, lists: Lists, in_order: bool) -> Arc<Lane> {
        let (shared, settings, driver) = (Shared::of(context), &context.config.queues, context.native.driver());
        let mut event_mode = EventMode::default();
        event_mode.host_visible = true;
        event_mode.timestamps = self.options.profiling;
        event_mode.interrupt_based = self.options.low_power_waits && driver.has_interrupt_events();
        event_mode.counter_based =
            (in_order && settings.counter_based_events && driver.has_counter_events()).then_some(self.kind);
        let peers = admitted(context).filter(|peer| peer.slot() != device.slot() && sharing::reaches(peer, device));
        let audience: Vec<_> = iter::once(device.clone()).chain(peers).map(|peer| peer.native().clone()).collect();

        let supply = shared.events.supply(&EventKey::new(audience.clone(), event_mode, Some(self.kind)));
        let stream = Some(Stream::new(lists, in_order, supply, settings));
        let core = Core { limit: 0, appender: MaybeUninit::uninit(), horizon: 0, ring: Ring::new(), stream };
        let lane = Arc::new(Lane {
            progress: Progress::new(self.kind),
            core: BriefMutex::new(rank::LANE, core),
            diverted: AtomicBool::new(true),
            fault: OnceLock::new(),
            birth: self.birth,
            id: next_id(),
            owner: Arc::clone(&self.owner),
            context: context.downgrade(),
            watcher: Arc::clone(&shared.watcher),
            device: device.clone(),
            unit,
            kind: self.kind,
            audience,
            event_mode,
        });
        shared.register(&lane);
        lane
    }

    pub(super) fn flush(&self) -> Result<()> {
        self.all().try_for_each(|lane| lane.flush_through(lane.submitted()))
    }

    /// Waits for every lane, even if one fails, and reports the first failure.
    pub(super) fn finish(&self) -> Result<()> {
        let mut outcome = self.flush();
        for lane in self.all() {
            let number = lane.submitted();
            let finished = lane.noting_loss(lane.finish(number)).and_then(|()| Ok(lane.check_fault(number)?));
            if outcome.is_ok() && finished.is_err() {
                outcome = finished;
            }
        }
        // A queue that is finished after every command needs only one lane.
        self.turn.store(0, Ordering::Relaxed);
        outcome
    }

    /// Says whether another queue could take the lanes over, now that theirs has gone.
    pub(super) fn prepare_for_reuse(&mut self, context: &ContextInner) -> bool {
        self.order.get_mut().barrier = None;
        // Queues that take the engines in turn would otherwise all inherit the first.
        let keeps_its_engine = context.config.queues.compute_engine.is_some();
        keeps_its_engine && !*self.exposed.get_mut() && self.all().all(|lane| lane.is_reusable())
    }

    /// Hands the lanes to the context. A handle that is the caller's is not used after this returns.
    pub(super) fn release(self, context: &ContextInner) {
        for (position, lane) in self.all().enumerate() {
            lane.detach_events();
            if self.borrowed && position == 0 {
                lane.watcher.end_host_task_on(lane);
                lane.wait_and_close();
            }
            Shared::of(context).take_over(context, lane);
        }
    }
}

/// One device for each native handle that may be used with the context.
fn admitted(context: &ContextInner) -> impl Iterator<Item = Device> {
    let platform = &context.platform;
    let is_used =
        |device: &Device| context.admits(device) || context.devices.iter().any(|listed| listed.slot() == device.slot());
    (0..platform.slots()).map(|slot| platform.device_at(slot)).filter(is_used)
}

fn immediate(context: &ContextInner, list: Lent<CommandList>) -> Lists {
    Lists::Immediate { list: Arc::new(list), waitable: context.native.driver().has_list_waits() }
}

fn batched(context: &ContextInner, queue: Lent<BatchQueue>, unit: Unit) -> Lists {
    let settings = &context.config.queues;
    let size = if unit.computes { settings.batch_size } else { settings.copy_batch_size };
    Lists::Batched(Batches::new(queue, size, settings.list_cleanup_threshold))
}
