//! Recycles Level Zero events, so that a steady workload stops calling `zeEventCreate`.
//!
//! An [`EventCache`] has one [`Supply`] for each [`EventKey`]. A supply lends events, and takes each back when it is
//! dropped. The borrower drops an event only once no command still needs it, so every idle event is free for reuse.
//!
//! ```
//! use event_cache::{EventCache, EventKey, Options};
//! use level_zero::{Context, Driver, EventMode};
//!
//! let soft = zectx_drivers::SoftDriver::default();
//! let driver = Driver::linked(soft.linked())?;
//! let cache = EventCache::new(&Context::new(&driver)?, Options::default());
//!
//! let mut mode = EventMode::default();
//! mode.host_visible = true;
//! let supply = cache.supply(&EventKey::new(driver.devices()?, mode, None));
//! for _ in 0..100 {
//!     supply.acquire()?.signal()?;
//! }
//! assert_eq!(soft.calls_to("zeEventCreate"), 1);
//! # Ok::<(), level_zero::Error>(())
//! ```

mod supply;

use std::num::NonZeroU32;

use level_zero::{Context, Device, EventMode, ListKind};
use process_sync::{Mutex, ranks};
pub use supply::{CachedEvent, Supply};

/// How a cache makes and keeps events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The slots of each pool. Default: 256.
    pub events_per_pool: NonZeroU32,
    /// The most idle events that a supply keeps. With 0, a returned event is destroyed. Default: 1,024.
    pub max_idle: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { events_per_pool: const { NonZeroU32::new(256).unwrap() }, max_idle: 1024 }
    }
}

/// Events that can stand in for one another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventKey {
    devices: Vec<Device>,
    mode: EventMode,
    signaller: Option<ListKind>,
}

impl EventKey {
    /// Events that `devices` can see (none means all), and that lists of one kind signal, or else only the host.
    ///
    /// The signaller is part of the key because, on Ponte Vecchio, a plain event that an in-order immediate list has
    /// signalled survives a reset until such a list takes it again. It would be useless to any other signaller.
    pub fn new(devices: Vec<Device>, mode: EventMode, signaller: Option<ListKind>) -> Self {
        Self { devices, mode, signaller }
    }
}

/// The event supplies of one context. Nothing is made in the driver until an event is asked for.
#[derive(Debug)]
pub struct EventCache {
    context: Context,
    options: Options,
    supplies: Mutex<Vec<Supply>>,
}

impl EventCache {
    /// Makes an empty cache.
    pub fn new(context: &Context, options: Options) -> Self {
        Self { context: context.clone(), options, supplies: Mutex::new(ranks::EVENT_SUPPLIES, Vec::new()) }
    }

    /// The supply of one kind of event. A caller that needs many events keeps it.
    pub fn supply(&self, key: &EventKey) -> Supply {
        let mut supplies = self.supplies.lock();
        supplies
            .iter()
            .find(|supply| supply.key() == key)
            .cloned()
            .unwrap_or_else(|| supplies.push_mut(Supply::new(&self.context, key.clone(), self.options)).clone())
    }

    /// Destroys the events that have been idle since the last call, down to `keep` in each supply, and their pools.
    /// Says whether any supply still has more idle events than that, for a later call to look at.
    pub fn decay(&self, keep: usize) -> bool {
        self.supplies().iter().filter(|supply| supply.decay(keep)).count() > 0
    }

    /// Destroys every idle event and every empty pool.
    pub fn clear(&self) {
        self.supplies().iter().for_each(Supply::clear);
    }

    /// A copy, so that no driver call is made under the lock.
    fn supplies(&self) -> Vec<Supply> {
        self.supplies.lock().clone()
    }
}
