//! The pools, slots and idle events of one key.
//!
//! Each slot below a pool's `next` is vacant, or holds an event that is lent, idle or being destroyed. At most one pool
//! is empty. Nothing is reset or destroyed under the lock, since the driver may block in that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use level_zero::{Context, Event, EventPool, Result};
use process_sync::{Mutex, ranks};

use crate::{EventKey, Options};

/// Lends events of one kind. Clones share it.
#[derive(Clone, Debug)]
pub struct Supply(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    key: EventKey,
    options: Options,
    /// It also keeps `zeEventCreate` from overlapping on one pool.
    stock: Mutex<Stock>,
    context: Context,
}

#[derive(Debug, Default)]
struct Stock {
    /// Oldest first.
    idle: VecDeque<Slotted>,
    /// The fewest idle events since the last decay: so many were not needed.
    unneeded: usize,
    pools: BTreeMap<u64, Pool>,
    /// The pools with a vacant slot. The oldest is filled first, which lets the others empty.
    with_room: BTreeSet<u64>,
    /// An empty pool that is kept, so that one event coming and going does not create a pool each time.
    spare: Option<u64>,
    pools_made: u64,
}

#[derive(Debug)]
struct Pool {
    native: EventPool,
    next: u32,
    vacant: Vec<u32>,
}

#[derive(Debug)]
struct Slotted {
    event: Event,
    pool: u64,
    slot: u32,
}

impl Supply {
    pub(crate) fn new(context: &Context, key: EventKey, options: Options) -> Self {
        let stock = Mutex::new(ranks::EVENT_STOCK, Stock::default());
        Self(Arc::new(Shared { key, options, stock, context: context.clone() }))
    }

    pub(crate) fn key(&self) -> &EventKey {
        &self.0.key
    }

    /// Lends the event that has been idle longest, or a new one. A plain event has been reset, but do not query it
    /// before a list has taken it, unless only the host signals this key's events.
    ///
    /// # Errors
    ///
    /// The driver refuses to create a pool or an event, or to reset one, which is then destroyed.
    pub fn acquire(&self) -> Result<CachedEvent> {
        let mut stock = self.0.stock.lock();
        let slotted = match stock.idle.pop_front() {
            None => stock.create(&self.0)?,
            Some(slotted) => {
                stock.unneeded = stock.unneeded.min(stock.idle.len());
                drop(stock);
                if self.0.key.mode.counter_based.is_none()
                    // SAFETY: No command needs an idle event.
                    && let Err(error) = unsafe { slotted.event.reset() }
                {
                    self.0.destroy(slotted);
                    return Err(error);
                }
                slotted
            }
        };
        Ok(CachedEvent { slotted: ManuallyDrop::new(slotted), supply: self.clone() })
    }

    pub(crate) fn decay(&self, keep: usize) -> bool {
        self.0.shed(|stock| stock.unneeded.min(stock.idle.len().saturating_sub(keep))) > keep
    }

    pub(crate) fn clear(&self) {
        self.0.shed(|stock| stock.idle.len());
    }
}

impl Shared {
    fn destroy(&self, Slotted { event, pool, slot }: Slotted) {
        drop(event);
        let surplus_pool = self.stock.lock().vacate(pool, slot);
        drop(surplus_pool);
    }

    /// Destroys as many idle events as `count` says, and the empty pool. Gives the number that stay idle.
    fn shed(&self, count: impl FnOnce(&Stock) -> usize) -> usize {
        let mut stock = self.stock.lock();
        let count = count(&stock);
        let (surplus, left) = (stock.take_idle(count), stock.idle.len());
        drop(stock);
        surplus.into_iter().for_each(|slotted| self.destroy(slotted));
        let spare = self.stock.lock().take_spare();
        drop(spare);
        left
    }
}

impl Stock {
    fn create(&mut self, shared: &Shared) -> Result<Slotted> {
        let slots = shared.options.events_per_pool.get();
        let id = match self.with_room.first() {
            Some(&id) => id,
            None => self.add_pool(EventPool::new(&shared.context, &shared.key.devices, shared.key.mode, slots)?),
        };
        let pool = self.pools.get_mut(&id).expect("a pool with room exists");
        let slot = pool.vacant.last().copied().unwrap_or(pool.next);
        // SAFETY: The slot is vacant or has never been used, and the stock's lock keeps other threads out.
        let event = unsafe { pool.native.create_event(slot) }?;
        if pool.vacant.pop().is_none() {
            pool.next += 1;
        }
        if pool.vacant.is_empty() && pool.next == slots {
            self.with_room.remove(&id);
        }
        self.spare.take_if(|spare| *spare == id);
        Ok(Slotted { event, pool: id, slot })
    }

    /// No pool has room, so there is no spare, and this one is it until it has an event.
    fn add_pool(&mut self, native: EventPool) -> u64 {
        self.pools_made += 1;
        let id = self.pools_made;
        tracing::debug!(pools = self.pools.len() + 1, "created an event pool");
        self.pools.insert(id, Pool { native, next: 0, vacant: Vec::new() });
        self.with_room.insert(id);
        *self.spare.insert(id)
    }

    /// Notes that a slot's event has gone. If that empties its pool, this gives up the one that was empty before.
    fn vacate(&mut self, id: u64, slot: u32) -> Option<Pool> {
        let pool = self.pools.get_mut(&id).expect("a pool outlives its events");
        pool.vacant.push(slot);
        self.with_room.insert(id);
        if pool.vacant.len() < pool.next as usize {
            return None;
        }
        let surplus = self.take_spare();
        self.spare = Some(id);
        surplus
    }

    fn take_spare(&mut self) -> Option<Pool> {
        let id = self.spare.take()?;
        self.with_room.remove(&id);
        self.pools.remove(&id)
    }

    /// Gives up so many idle events, those of the newest pools first, so that whole pools go.
    fn take_idle(&mut self, count: usize) -> VecDeque<Slotted> {
        self.unneeded = self.idle.len() - count;
        if count == 0 {
            return VecDeque::new();
        }
        self.idle.make_contiguous().sort_by_key(|slotted| slotted.pool);
        let taken = self.idle.split_off(self.idle.len() - count);
        self.idle.shrink_to_fit();
        taken
    }
}

/// A lent event, which goes back to its supply when dropped. It dereferences to the [`Event`].
#[derive(Debug)]
pub struct CachedEvent {
    slotted: ManuallyDrop<Slotted>,
    supply: Supply,
}

impl Deref for CachedEvent {
    type Target = Event;

    #[inline]
    fn deref(&self) -> &Event {
        &self.slotted.event
    }
}

impl Drop for CachedEvent {
    fn drop(&mut self) {
        let shared = &*self.supply.0;
        // SAFETY: The field is taken once, and not used again.
        let slotted = unsafe { ManuallyDrop::take(&mut self.slotted) };
        // A thread of the parent may have held the lock.
        if shared.context.driver().is_inherited() {
            return;
        }
        let mut stock = shared.stock.lock();
        // The host cannot reset a plain event that it cannot see, but a new event in the same slot starts unsignalled.
        let mode = shared.key.mode;
        let is_reusable = mode.host_visible || mode.counter_based.is_some();
        if is_reusable && stock.idle.len() < shared.options.max_idle {
            return stock.idle.push_back(slotted);
        }
        // Those of the oldest pools stay, in whatever order they come back, so that the other pools empty.
        let newest = is_reusable.then(|| stock.idle.iter_mut().max_by_key(|idle| idle.pool)).flatten();
        let surplus = match newest.filter(|newest| newest.pool > slotted.pool) {
            Some(newest) => std::mem::replace(newest, slotted),
            None => slotted,
        };
        drop(stock);
        shared.destroy(surplus);
    }
}
