//! The pools behind one [`Pool`](super::Pool): one for the host, and three for each native device, made on first use.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use usm_pools::{Account, Strategy};

use super::source::{Source, translate};
use super::{PoolOptions, Registry, exhaustion, report};
use crate::config::MemorySettings;
use crate::context::ContextInner;
use crate::{Device, MemoryKind, Place, Platform, Result};

pub(super) const DEFAULT_ID: u64 = 0;
const KINDS: [MemoryKind; 4] = [MemoryKind::Host, MemoryKind::Device, MemoryKind::Shared, MemoryKind::SharedReadOnly];
/// Not `usize::MAX`, which is how callers say "keep everything".
const NO_THRESHOLD: usize = usize::MAX - 1;

fn threshold_word(bytes: Option<usize>) -> usize {
    bytes.map_or(NO_THRESHOLD, |bytes| if bytes == NO_THRESHOLD { usize::MAX } else { bytes })
}

type Route = OnceLock<Arc<usm_pools::Pool>>;

/// Says whose pool a block is in. The heap carries it as a number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Label {
    pub(super) set: u64,
    pub(super) kind: MemoryKind,
    pub(super) slot: usize,
}

impl Label {
    #[inline(always)]
    pub(super) fn new(set: u64, place: Place<'_>) -> Self {
        Self { set, kind: place.kind(), slot: place.device().map_or(0, Device::slot) }
    }

    #[inline(always)]
    pub(super) fn pack(self) -> u64 {
        self.set << 20 | (self.slot as u64) << 2 | self.kind as u64
    }

    pub(super) fn unpack(bits: u64) -> Self {
        Self { set: bits >> 20, kind: KINDS[bits as usize % 4], slot: (bits as usize % (1 << 20)) >> 2 }
    }

    pub(super) fn device(self, platform: &Platform) -> Option<Device> {
        (self.kind != MemoryKind::Host).then(|| platform.device_at(self.slot))
    }
}

pub(super) struct PoolSet {
    pub(super) id: u64,
    /// Empty for the default set, which ends with its context.
    context: Weak<ContextInner>,
    options: PoolOptions,
    host: Route,
    /// By device index and kind. Only a device that the context admits has an entry, so finding one is the check.
    /// Devices that share a native handle have the same pools.
    routes: Box<[[Route; 4]]>,
    threshold: AtomicUsize,
}

impl PoolSet {
    pub(super) fn new(
        id: u64,
        context: Weak<ContextInner>,
        platform: &Platform,
        options: PoolOptions,
        settings: &MemorySettings,
    ) -> Self {
        let threshold = threshold_word(options.release_threshold.or(settings.release_threshold)).into();
        let routes = (0..platform.device_count()).map(|_| Default::default()).collect();
        Self { id, context, options, host: Route::new(), routes, threshold }
    }

    pub(super) fn threshold(&self) -> Option<usize> {
        Some(self.threshold.load(Relaxed)).filter(|&bytes| bytes != NO_THRESHOLD)
    }

    pub(super) fn set_threshold(&self, bytes: Option<usize>) {
        self.threshold.store(threshold_word(bytes), Relaxed);
    }

    #[inline(always)]
    fn route(&self, context: &ContextInner, place: Place<'_>) -> Option<&Route> {
        let Some(device) = place.device() else { return Some(&self.host) };
        let routes = self.routes.get(device.index()).filter(|_| *device.platform() == context.platform)?;
        Some(&routes[place.kind() as usize])
    }

    /// The pool for a place, if the place has been used.
    #[inline(always)]
    pub(super) fn existing(&self, context: &ContextInner, place: Place<'_>) -> Option<&Arc<usm_pools::Pool>> {
        self.route(context, place)?.get()
    }

    #[inline]
    pub(super) fn pool(&self, context: &ContextInner, place: Place<'_>) -> Result<&Arc<usm_pools::Pool>> {
        self.existing(context, place).map_or_else(|| self.first_use(context, place), Ok)
    }

    #[cold]
    fn first_use(&self, context: &ContextInner, place: Place<'_>) -> Result<&Arc<usm_pools::Pool>> {
        context.check_process()?;
        place.device().map_or(Ok(()), |device| context.check_device(device))?;
        exhaustion::enrol(context);
        let route = self.route(context, place).expect("the device is of this platform");
        let label = Label::new(self.id, place);
        let mut registry = context.memory.registry.lock();
        let pool = match pools_where(context, |other| other == label).pop() {
            Some(pool) => pool,
            None => {
                let options = self.options_for(label, context);
                report::new_pool(context, label, &options);
                let (source, account) = (Source::new(context, label)?, registry.account(context, place));
                context.memory.heap.add_pool(Arc::new(source), account, options).map_err(translate)?
            }
        };
        Ok(route.get_or_init(|| pool))
    }

    fn options_for(&self, label: Label, context: &ContextInner) -> usm_pools::PoolOptions {
        let settings = &context.config.memory;
        let limits = &settings.limits[label.kind as usize];
        let mut options = usm_pools::PoolOptions::default();
        options.strategy = match label.kind {
            _ if !settings.pooling || !self.options.pooling => Strategy::Proxy,
            // The driver migrates whole allocations, so one block would drag its neighbours along.
            MemoryKind::Shared => Strategy::Whole,
            _ => Strategy::Disjoint,
        };
        options.max_poolable = self.options.max_poolable.or(limits.max_poolable).unwrap_or(usize::MAX);
        options.min_segment = self.options.slab_min.or(limits.slab_min).unwrap_or(0);
        options.keep_idle = limits.capacity != Some(0);
        options.idle_limit = settings.total_idle;
        options.budget = self.options.budget;
        options.scarce = label.kind != MemoryKind::Device;
        // The hot path knows a device only by its slot, which cannot tell a listed slice from its unlisted siblings.
        let admits_whole_device = label.device(&context.platform).is_none_or(|device| context.admits(&device));
        options.hot_path = admits_whole_device && !context.memory.watches_frees;
        options.label = label.pack();
        options
    }
}

impl Drop for PoolSet {
    fn drop(&mut self) {
        if let Some(context) = self.context.upgrade() {
            super::pool::close(&context, self.id);
        }
    }
}

impl Registry {
    /// A device's own and shared memory are on one account.
    fn account(&mut self, context: &ContextInner, place: Place<'_>) -> Arc<Account> {
        let slot = place.device().map(Device::slot);
        if let Some((_, account)) = self.accounts.iter().find(|(known, _)| *known == slot) {
            return account.clone();
        }
        let capacity = place.device().map(|device| device.properties().total_memory as usize);
        let account = Arc::new(Account::new(capacity, place.device().and(context.config.memory.budget)));
        self.accounts.push((slot, account.clone()));
        account
    }
}

/// Every pool of the context that is open or still holds memory.
pub(super) fn all_pools(context: &ContextInner) -> impl Iterator<Item = (Label, Arc<usm_pools::Pool>)> + use<> {
    context.memory.heap.pools().into_iter().map(|(label, pool)| (Label::unpack(label), pool))
}

pub(super) fn pools_where(context: &ContextInner, wanted: impl Fn(Label) -> bool) -> Vec<Arc<usm_pools::Pool>> {
    all_pools(context).filter(|(label, _)| wanted(*label)).map(|(_, pool)| pool).collect()
}
